"""What a search is asked, and the candidates that it tries."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Metric, Scoring, require_metric
from jaxfdr.models.base import Model
from jaxfdr.models.evidence import SIZES
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.noise import Independent, Noise, require_noise
from jaxfdr.models.priors import Prior
from jaxfdr.models.sets import SIGNS, Constraint, Unconstrained
from jaxfdr.montecarlo.gradients import whole_batteries
from jaxfdr.numerics.draws import key_for
from jaxfdr.planner import RECIPES, is_orderless
from jaxfdr.procedures.base import Form, Procedure
from jaxfdr.procedures.vetting import require_procedure
from jaxfdr.search.space import Space

#: The non-zero atoms of a prior.
ATOMS = 3
LONGEST_VECTOR = 100_000
#: The largest |mean| that a model can hold.
LARGEST_MEAN = 1e9
#: The objectives that have an adaptive value, and so an upper bound.
RISK_METRICS = ("inflation", "risk")
_SCORING = Scoring()


def oracle_risks(means: Any) -> Any:
    """The oracle's risk for each mean, in NumPy or JAX."""
    return _SCORING.oracle_loss_of(means)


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
    """Maximise `metric` for `procedure`. With `versus`, that procedure takes the oracle's place."""

    procedure: Procedure
    n: int
    over: str | Space
    within: Constraint
    metric: Metric
    versus: Procedure | None
    noise: Noise
    engine: str
    signs: str

    @staticmethod
    def checked(
        procedure: Any,
        n: Any,
        over: Any = None,
        within: Any = None,
        objective: Any = "inflation",
        versus: Any = None,
        noise: Any = None,
        engine: str = "auto",
        signs: str = "both",
    ) -> "Problem":
        """Without `over`, the adversary is the strongest that the setting allows."""
        n, metric = checks.whole("n", n, SIZES), require_metric(objective)
        can_adapt = (
            within is None
            and metric.name in RISK_METRICS
            and (noise is None or getattr(noise, "law", None) == Independent.law)
        )
        if over is None:
            is_chain = require_procedure(procedure).form is Form.WEALTH_CHAIN
            over = "adaptive" if can_adapt and is_chain and noise is None else "means"
        if isinstance(over, Space) and (within, noise, signs) != (None, None, "both"):
            raise InputError(
                "A space of your own makes its own models, so within, noise and signs do not apply."
            )
        problem = Problem(
            procedure=require_procedure(procedure, n),
            n=n,
            over=over
            if isinstance(over, Space)
            else checks.choice("over", over, ("means", "prior", "adaptive")),
            within=checks.instance("within", within or Unconstrained(), Constraint, "a set such as Box(2)"),
            metric=metric,
            versus=None if versus is None else require_procedure(versus, n),
            noise=require_noise("noise", noise or Independent()),
            engine=checks.choice("engine", engine, ("auto", "simulation")),
            signs=checks.choice("signs", signs, SIGNS),
        )
        if versus is not None and metric.name != "inflation":
            raise InputError(
                f"versus takes the oracle's place in the inflation, so it cannot go with {metric.name}."
            )
        if over == "adaptive" and not (can_adapt and problem.allows_exact):
            raise InputError(
                "An adaptive worst case is an exact risk or inflation, with independent noise and no set."
            )
        if problem.n > LONGEST_VECTOR and not (problem.orderless or isinstance(over, Space)):
            raise InputError(f"Where the order of tests matters, n can be at most {LONGEST_VECTOR:,}.")
        return problem

    @cached_property
    def procedures(self) -> list[Procedure]:
        return [self.procedure] if self.versus is None else [self.procedure, self.versus]

    @cached_property
    def orderless(self) -> bool:
        return is_orderless(self.noise.law, self.procedures)

    @cached_property
    def ignores_signs(self) -> bool:
        """Whether every procedure decides on |z| alone, and estimates symmetrically."""
        return all(
            each.sides == 2 and each.has_known_risk and not each.sees_signs for each in self.procedures
        )

    @cached_property
    def signed(self) -> bool:
        """Whether to try negative means. They add nothing if neither noise nor procedure tells them apart."""
        symmetric = self.ignores_signs and self.noise.law.independent
        return self.signs == "both" and not symmetric

    @cached_property
    def keeps_far_means(self) -> bool:
        """Whether the procedure is known to estimate every far mean well, which bounds its risk."""
        rejects = self.procedure.form in RECIPES and (self.procedure.sides == 2 or not self.signed)
        return rejects and self.procedure.has_known_risk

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
        return self.engine == "auto" and self.noise.law.is_standard

    @property
    def most_spikes(self) -> int:
        return self.within.most_spikes(self.n)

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
