"""What a search is asked, and the candidates that it tries."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfdr import checks
from jaxfdr.analytic.batteries import has_known_risk
from jaxfdr.draws import key_for
from jaxfdr.errors import InputError
from jaxfdr.models.base import SIZES, Model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.noise import Independent, Noise, StudentT
from jaxfdr.models.priors import Prior
from jaxfdr.models.sets import SIGNS, Constraint
from jaxfdr.models.vetting import vet_model
from jaxfdr.montecarlo.gradients import whole_batteries
from jaxfdr.procedures.adaptive import WeightedBH
from jaxfdr.procedures.base import Battery, Procedure, Thresholding, require_procedure
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.procedures.selectors import SingleStepRule, StepDownRule, StepUpRule
from jaxfdr.procedures.vetting import vet_procedure

#: The non-zero atoms of a prior.
ATOMS = 3
LONGEST_VECTOR = 100_000
#: The largest |mean| that a model can hold.
LARGEST_MEAN = 1e9


def oracle_risks(means: Any) -> Any:
    """The oracle's risk for each mean, in NumPy or JAX."""
    return (means**2).clip(max=1)


def _ignores_signs(procedure: Procedure) -> bool:
    """Whether it decides on |z| alone and estimates symmetrically. Only a `Battery` is shown z itself."""
    sees_z = isinstance(procedure, Battery) and type(procedure) is not WeightedBH
    return procedure.sides == 2 and has_known_risk(procedure) and not sees_z


class Candidate(NamedTuple):
    """Spikes at `positions`, with a count of 1 each; or the non-zero atoms of a prior, with no positions."""

    heights: np.ndarray
    counts: np.ndarray
    positions: np.ndarray | None

    @staticmethod
    def of_means(means: np.ndarray) -> "Candidate":
        positions = np.flatnonzero(means)
        return Candidate(means[positions], np.ones(len(positions)), positions)

    def means(self, n: int) -> np.ndarray:
        means = np.zeros(n)
        means[self.positions] = self.heights
        return means


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """Maximise the risk of `procedure`, or (1 + risk) / (1 + the risk of `versus` or of the oracle)."""

    procedure: Procedure
    n: int
    over: str
    within: Constraint
    objective: str
    versus: Procedure | None
    noise: Noise
    engine: str
    signs: str

    @staticmethod
    def checked(
        procedure: Any,
        n: Any,
        over: str,
        within: Any,
        objective: str,
        versus: Any,
        noise: Any,
        engine: str,
        signs: str = "both",
    ) -> "Problem":
        problem = Problem(
            procedure=require_procedure(procedure),
            n=checks.whole("n", n, SIZES),
            over=checks.choice("over", over, ("means", "prior", "adaptive")),
            within=checks.optional("within", within, checks.instance, Constraint, "a set such as Box(2)")
            or Constraint(),
            objective=checks.choice("objective", objective, ("inflation", "risk")),
            versus=None if versus is None else require_procedure(versus),
            noise=checks.optional("noise", noise, checks.instance, Noise, "one such as AR1(0.5)")
            or Independent(),
            engine=checks.choice("engine", engine, ("auto", "simulation")),
            signs=checks.choice("signs", signs, SIGNS),
        )
        vet_model(Spikes(problem.n, 0, 0, noise=problem.noise))
        for each in problem.procedures:
            vet_procedure(each, problem.n)
        if versus is not None and objective == "risk":
            raise InputError(
                "versus takes the oracle's place in the inflation, so it cannot go with objective risk."
            )
        if over == "adaptive" and (within is not None or not problem.allows_exact):
            raise InputError("An adaptive worst case is exact, with independent noise and no set.")
        if problem.n > LONGEST_VECTOR and not problem.orderless:
            raise InputError(f"Where the order of tests matters, n can be at most {LONGEST_VECTOR:,}.")
        return problem

    @cached_property
    def procedures(self) -> list[Procedure]:
        return [self.procedure] if self.versus is None else [self.procedure, self.versus]

    @cached_property
    def orderless(self) -> bool:
        return self.noise.exchangeable and all(isinstance(each, Thresholding) for each in self.procedures)

    @cached_property
    def ignores_signs(self) -> bool:
        return all(map(_ignores_signs, self.procedures))

    @cached_property
    def signed(self) -> bool:
        """Whether to try negative means. They add nothing if neither noise nor procedure tells them apart."""
        symmetric = self.ignores_signs and type(self.noise) in (Independent, StudentT)
        return self.signs == "both" and not symmetric

    @cached_property
    def keeps_far_means(self) -> bool:
        """Whether the procedure is known to estimate every far mean well, which bounds its risk."""
        kinds = SingleStepRule, StepUpRule, StepDownRule, AlphaInvesting
        rejects = isinstance(self.procedure, kinds) and (self.procedure.sides == 2 or not self.signed)
        return rejects and has_known_risk(self.procedure)

    @cached_property
    def noise_signs(self) -> np.ndarray:
        """A sign for each test that makes its noise correlate positively with that of the tests before it.

        They are read off draws, as that is all that a user's noise offers.
        """
        draws = whole_batteries(
            jnp.asarray(key_for(0, 0)), jnp.asarray(0), min(4096, (1 << 24) // self.n), self.n
        )
        noise = np.asarray(self.noise.draw(draws, self.noise.init(draws))[0])
        signs = np.ones(self.n)
        recent = np.zeros(draws.lanes)
        for test in range(self.n):
            signs[test] = -1 if noise[test] @ recent < 0 else 1
            recent = 0.8 * recent + signs[test] * noise[test]
        return signs

    @property
    def is_prior(self) -> bool:
        return self.over == "prior"

    @property
    def allows_exact(self) -> bool:
        return self.engine == "auto" and type(self.noise) is Independent

    @property
    def most_spikes(self) -> int:
        return self.within.most_spikes(self.n)

    def value(self, risks: Any, heights: Any, counts: Any) -> Any:
        """The objective, from the risk of each of `procedures`."""
        if self.objective == "risk":
            return risks[0]
        rival = counts @ oracle_risks(heights) if self.versus is None else risks[1]
        return (1 + risks[0]) / (1 + rival)

    def shrunk(self, heights: Any, counts: Any) -> tuple[Any, Any]:
        """A member of the set, in NumPy or JAX."""
        counts = counts / (counts.sum() / self.n).clip(min=1)
        sizes, counts = self.within.shrink(abs(heights).clip(max=LARGEST_MEAN), counts, self.n)
        return (sizes * (1 - 2 * (heights < 0)) if self.signed else sizes), counts

    def feasible(self, candidate: Candidate) -> Candidate:
        """The candidate moved into the set, in a standard form."""
        heights, counts, positions = candidate
        if positions is None:
            return Candidate(*self.shrunk(heights, counts), None)
        positions, first = np.unique(positions.clip(0, self.n - 1), return_index=True)
        heights = heights[first]
        tallest = np.sort(np.argsort(-abs(heights), kind="stable")[: min(self.most_spikes, LONGEST_VECTOR)])
        kept = tallest[heights[tallest] != 0]
        heights, counts = self.shrunk(heights[kept], np.ones(len(kept)))
        if self.n > LONGEST_VECTOR and len(kept):  # too long to spell out, so the spikes must be equal
            heights = np.full_like(heights, np.copysign(abs(heights).min(), heights.sum()))
        return Candidate(heights, counts, np.arange(len(kept)) if self.orderless else positions[kept])

    def model(self, candidate: Candidate) -> Model:
        heights, counts, positions = candidate
        if positions is None:
            weights = np.append(max(0, 1 - counts.sum() / self.n), counts / self.n).clip(max=1)
            return Prior(self.n, np.append(0, heights), weights, noise=self.noise)
        if self.orderless and len(np.unique(heights)) <= 1:
            return Spikes(self.n, len(heights), heights[:1].sum(), noise=self.noise)
        return Means(candidate.means(self.n), noise=self.noise)
