"""What `worst_case` and `tune` are asked, and the points of their built-in space of means."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Scoring
from jaxfdr.core.named_metrics import require_metric
from jaxfdr.models.evidence import SIZES
from jaxfdr.models.fixed import Spikes
from jaxfdr.models.noise import Independent, require_noise
from jaxfdr.models.sets import SIGNS, Constraint, Unconstrained
from jaxfdr.montecarlo.gradients import whole_batteries
from jaxfdr.numerics.draws import key_for
from jaxfdr.planner import RECIPES, is_orderless, plan_simulation
from jaxfdr.procedures.base import Form, Procedure
from jaxfdr.procedures.vetting import require_procedure
from jaxfdr.search.objective import scoring_of
from jaxfdr.search.space import Space

DEPENDENCES = ("none", "equicorrelated", "factor")
#: The non-zero atoms of a prior.
ATOMS = 3
LONGEST_VECTOR = 100_000
#: Past that length, a set with room for more spikes than these is searched by groups.
MANY_SPIKES = 1000
#: The largest |mean| that a model can hold.
LARGEST_MEAN = 1e9
#: The objectives that have an adaptive value, and so an upper bound.
RISK_METRICS = ("inflation", "risk")
#: The oracle's risk for each mean, in NumPy or JAX.
oracle_risks: Callable[[Any], Any] = Scoring().oracle_loss_of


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


class Problem:
    """The checked arguments of `worst_case`. Without `over`, the adversary is the strongest there can be."""

    def __init__(
        self,
        procedure: Any,
        n: Any,
        over: Any = None,
        within: Any = None,
        objective: Any = "inflation",
        versus: Any = None,
        noise: Any = None,
        engine: str = "auto",
        signs: str = "both",
        dependence: str = "none",
        signal: Any = None,
        least: Any = None,
    ) -> None:
        self.n = checks.whole("n", n, SIZES)
        self.metric = require_metric(objective, self.n)
        is_space = isinstance(over, Space)
        if is_space and (within, noise, signs, dependence, signal) != (None, None, "both", "none", None):
            raise InputError(
                "A space of your own makes its own models, so within, noise, signs, dependence and signal "
                "do not apply."
            )
        self.procedure: Procedure = require_procedure(procedure, self.n)
        self.within = checks.instance("within", within or Unconstrained(), Constraint, "a set such as Box(2)")
        self.versus: Procedure | None = None if versus is None else require_procedure(versus, self.n)
        self.noise = require_noise("noise", noise or Independent())
        self.engine = checks.choice("engine", engine, ("auto", "simulation"))
        self.signs = checks.choice("signs", signs, SIGNS)
        can_adapt = within is None and self.metric.name in RISK_METRICS and self.noise.law == Independent.law
        self.dependence = checks.choice("dependence", dependence, DEPENDENCES)
        self.signal = checks.optional("signal", signal, checks.real, "(0, 1e9]")
        self.least = self.metric.is_benefit if least is None else checks.flag("least", least)
        if dependence != "none" or signal is not None:
            self._require_groups(over, noise)
            over = "groups"
        if self.least and self.metric.is_benefit and signal is None and not is_space:
            raise InputError(
                f"The least {self.metric.name} belongs to means next to 0; give signal=, the size of each "
                "non-zero mean."
            )
        can_adapt &= not self.least
        if over is None:
            is_chain = self.procedure.form is Form.WEALTH_CHAIN
            over = "adaptive" if can_adapt and is_chain and noise is None else "means"
        self.over = (
            over if is_space else checks.choice("over", over, ("means", "groups", "prior", "adaptive"))
        )
        if versus is not None and self.metric.name != "inflation":
            raise InputError(
                f"versus takes the oracle's place in the inflation, so it cannot go with {self.metric.name}."
            )
        if over == "adaptive" and not (can_adapt and self.allows_exact):
            raise InputError(
                "An adaptive worst case is an exact risk or inflation, with independent noise and no set."
            )
        if self.n > LONGEST_VECTOR and not (self.orderless or is_space):
            raise InputError(
                f"n can be at most {LONGEST_VECTOR:,} where the order of the tests matters, or a procedure "
                "needs every p-value and not just counts of them."
            )
        # Settled once, so that every procedure that `tune` tries has the same kind of points.
        is_large = self.n > LONGEST_VECTOR and self.most_spikes > MANY_SPIKES
        self.is_grouped = self.over == "means" and is_large and self.is_countable()

    def _require_groups(self, over: Any, noise: Any) -> None:
        if over not in (None, "means", "groups"):
            raise InputError(
                f"dependence and signal search groups of fixed means, so over cannot be {over!r}."
            )
        if self.dependence != "none" and noise is not None:
            raise InputError("Give noise to fix the dependence, or dependence to search it, but not both.")
        if self.signal is not None and self.within.tallest(self.n) < math.inf:
            raise InputError("signal fixes the size of the means, so within can only be an L0Ball.")

    def is_countable(self) -> bool:
        """Whether the counts path is quick for any groups of means."""
        procedures: list[Any] = self.procedures
        with jax.enable_x64(True):
            # With a common factor or a largest size, a penalised rule can need most scores one by one.
            for rule in (each for each in procedures if each.form is Form.PENALIZED):
                if not self.noise.law.independent or rule.largest_size(float(self.n)) is not None:
                    return False
            model = Spikes(
                self.n, self.n if self.dependence != "none" else self.most_spikes, 1.0, noise=self.noise
            )
            try:
                plan_simulation(model, procedures, scoring_of(self.metric), 1, "counts")
            except InputError:
                return False
        return True

    def with_procedure(self, procedure: Procedure) -> "Problem":
        """The same question of another procedure. So nothing that depends on the procedure may be cached."""
        problem = copy.copy(self)
        problem.procedure = require_procedure(procedure, self.n)
        return problem

    @property
    def procedures(self) -> list[Procedure]:
        return [self.procedure] if self.versus is None else [self.procedure, self.versus]

    @property
    def orderless(self) -> bool:
        return is_orderless(self.noise.law, self.procedures)

    @property
    def ignores_signs(self) -> bool:
        """Whether every procedure decides on |z| alone, and estimates symmetrically."""
        return all(
            each.sides == 2 and each.has_known_risk and not each.sees_signs for each in self.procedures
        )

    @property
    def signed(self) -> bool:
        """Whether to try negative means. They add nothing if neither noise nor procedure tells them apart."""
        symmetric = self.ignores_signs and self.noise.law.independent and self.dependence != "equicorrelated"
        return self.signs == "both" and not symmetric

    @property
    def keeps_far_means(self) -> bool:
        """Whether the procedure is known to estimate every far mean well, which bounds its risk."""
        rejects = self.procedure.form in RECIPES and (self.procedure.sides == 2 or not self.signed)
        return rejects and self.procedure.has_known_risk

    @cached_property
    def noise_signs(self) -> np.ndarray:
        """A sign for each test that makes its noise correlate positively with that of the tests before it.

        They are read off draws, as that is all that a user's noise offers.
        """
        lanes = min(4096, (1 << 24) // self.n)
        draws = whole_batteries(jnp.asarray(key_for(0, 0)), jnp.asarray(0), lanes, self.n)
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
