"""One t-test for each feature, from a few observations of all the features."""

import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import betainc

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked, derived, real, whole
from jaxfdr.models.base import Model
from jaxfdr.models.evidence import Evidence, EvidenceModel, MeanLaw, NoiseLaw, NullLaw, Signals
from jaxfdr.models.groups import CountLaw
from jaxfdr.numerics import student
from jaxfdr.numerics.draws import MEAN_PART, NOISE_PART, SPREAD_PART, Draws

MOST_DRAWN_SAMPLES = 10_000
# Drawn samples of any number up to one of these share their compiled code.
_ROOMS = (16, 64, 256, 1024, 4096, MOST_DRAWN_SAMPLES)


class StudentLaw(NullLaw):
    """Student's t with `df` degrees of freedom."""

    df: float = real("[1, 1e10]")
    _series: Any = derived()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._series = student.z_score_series(self.df)

    def sf(self, statistics: Array) -> Array:
        tail = betainc(self.df / 2, 0.5, self.df / (self.df + statistics**2)) / 2
        return jnp.where(statistics > 0, tail, 1 - tail)

    def cdf(self, statistics: Array) -> Array:
        return self.sf(-statistics)

    def z_scores(self, statistics: Array) -> Array:
        return student.z_score(self._series, self.df, statistics.astype(jnp.float32))


class _TTests(EvidenceModel):
    """The means of `effects` are in standard deviations, and its noise is that of one observation.

    Normal noise with at most one common factor for each test needs only sufficient statistics, at any number
    of samples. Under any other noise every observation is drawn.
    """

    effects: Model = checked(checks.instance, Model, "a model such as Spikes(n=1000, count=50, height=2)")
    samples: int = whole("[2, 1e9]")
    _law: Any = derived()
    _chi_squares: Any = derived()
    _room: int = eqx.field(default=0, kw_only=True, repr=False, static=True)

    arms: eqx.AbstractClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        df = self.arms * (self.samples - 1)
        self._law = StudentLaw(df)
        self._chi_squares = student.chi_square_series(df), student.chi_square_series(df - 1)
        drawn = 0 if self.effects.noise.has_one_factor else self.samples
        if drawn > MOST_DRAWN_SAMPLES:
            raise InputError(
                f"Under {type(self.effects.noise).__name__} noise every observation is drawn, "
                f"so samples can be at most {MOST_DRAWN_SAMPLES:,}."
            )
        self._room = drawn and next(room for room in _ROOMS if room >= drawn)

    @property
    def draws_per_test(self) -> int:
        return self.arms * self.samples if self._room else 1

    @property
    def _copies(self) -> Array:
        """The number of each observation, by arm. Those past `samples` in an arm are never drawn."""
        return jnp.arange(self.arms)[:, None] * self.samples + jnp.arange(self._room)[None]

    @property
    def n(self) -> int:
        return self.effects.n

    @property
    def null_law(self) -> NullLaw:
        return self._law

    @property
    def mean_law(self) -> MeanLaw:
        return self.effects.mean_law

    @property
    def noise_law(self) -> NoiseLaw:
        return self.effects.noise_law

    def is_shared(self) -> bool:
        return self.effects.is_shared()

    def marginal(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self.effects.marginal()

    def signals(self) -> Signals | None:
        signals = self.effects.signals()
        return signals and signals._replace(source=dataclasses.replace(self, effects=signals.source))  # type: ignore[arg-type]

    def count_law(self) -> CountLaw | None:
        law = self.effects.count_law() if self.noise_law.independent else None
        return law and law._replace(means=law.means * (self.samples / self.arms) ** 0.5, df=self._law.df)

    def first_state(self, draws: Draws) -> tuple[Any, Any]:
        noise, here = self.effects.noise, draws.part(NOISE_PART)
        if not self._room:
            return self.effects.init(draws.part(MEAN_PART)), noise.init(here)
        return self.effects.init(draws.part(MEAN_PART)), jax.vmap(
            jax.vmap(lambda k: noise.init(here.copy(k)))
        )(self._copies)

    def observe(self, draws: Draws, state: tuple[Any, Any]) -> tuple[Evidence, tuple[Any, Any]]:
        effects, mean_state = self.effects.draw(draws.part(MEAN_PART), state[0])
        effects = jnp.atleast_2d(effects) * (1 / self.effects.sigma)
        noise, squares, noise_state = (self._observed if self._room else self._sufficient)(draws, state[1])
        shifts = (effects * jnp.sqrt(self.samples / self.arms)).astype(jnp.float32)
        t = (shifts + noise) * lax.rsqrt(squares * jnp.float32(1 / self._law.df))
        return Evidence(t, effects), (mean_state, noise_state)

    def _sufficient(self, draws: Draws, state: Any) -> tuple[Array, Array, Any]:
        """The noise of the standardised mean, the sum of squares about the means, and the next state."""
        noise, state = self.effects.noise.draw(draws.part(NOISE_PART), state)
        here, (whole, all_but_one) = draws.part(SPREAD_PART), self._chi_squares
        if self.noise_law.independent:
            return noise, student.chi_square(whole, here.normal()), state
        # A feature's residuals are loading × (the factor's) + own × (its own), in df dimensions.
        # Turn the axes so that the factor's lie along the first: only their length is then shared.
        loading, block = self.effects.noise.one_factor(draws)
        own = jnp.sqrt(jnp.maximum(1 - loading * loading, 0)).astype(jnp.float32)
        length = here.by_block(block, 2, lambda normal: jnp.sqrt(student.chi_square(whole, normal)))
        along = jnp.asarray(loading, jnp.float32) * length + own * here.normal(1)
        return noise, along * along + own * own * student.chi_square(all_but_one, here.normal()), state

    def _observed(self, draws: Draws, states: Any) -> tuple[Array, Array, Any]:
        """The same from every observation, by Welford's update, in which nothing cancels."""
        size, zeros = self.samples, jnp.zeros((draws.rows, draws.lanes), jnp.float32)

        def add(sums: tuple[Array, Array], copy: Array, state: Any) -> Any:
            mean, squares = sums
            noise, state = self.effects.noise.draw(draws.part(NOISE_PART).copy(copy), state)
            gap, share = noise.astype(jnp.float32) - mean, jnp.float32(1 / (copy % size + 1))
            return (mean + share * gap, squares + (1 - share) * gap * gap), state

        def arm(observations: tuple[Array, Any]) -> Any:
            def step(sums: tuple[Array, Array], observation: tuple[Array, Any]) -> Any:
                is_drawn = observation[0] < observations[0][0] + size
                return lax.cond(is_drawn, add, lambda sums, _, state: (sums, state), sums, *observation)

            return lax.scan(step, (zeros, zeros), observations)

        (means, squares), states = lax.map(arm, (self._copies, states))
        scale = jnp.sqrt(size / self.arms).astype(jnp.float32)
        return (means[0] - means[1:].sum(0)) * scale, squares.sum(0), states


class OneSample(_TTests):
    """A t-test of each feature's mean, from `samples` observations.

    `effects` gives the means, in standard deviations, and the noise of one observation.
    """

    arms: ClassVar[int] = 1


class TwoSample(_TTests):
    """A pooled t-test for each feature, with `samples` observations in each arm.

    `effects` gives the differences between the arms, in standard deviations, and the noise of one
    observation.
    """

    arms: ClassVar[int] = 2
