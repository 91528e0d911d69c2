"""A linear model whose candidate columns arrive one at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betainc

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import Keyword, checked, real, whole
from jaxfdr.models.base import SIGMAS, Model
from jaxfdr.models.evidence import InteractiveModel, MeanLaw, NoiseLaw
from jaxfdr.models.noise import Independent, Noise, require_noise
from jaxfdr.numerics.draws import DESIGN_PART, MEAN_PART, NOISE_PART, Draws
from jaxfdr.numerics.partial_tests import NOTHING_LEFT, partial_pvalue

LARGEST_DESIGN = 1 << 24


def _design(name: str, value: Any) -> Noise | Keyword:
    if isinstance(value, str):
        return Keyword(checks.choice("design", value, ["orthonormal"]))
    return checks.instance(name, value, Noise, '"orthonormal", or a noise such as AR1(rho=0.5)')


def _whole(source: Model | Noise, draws: Draws, size: int) -> Array:
    """All `size` values of a model or noise, shaped (lanes, size)."""
    here = draws.covering(size)
    values, _ = source.draw(here, source.init(here))
    return jnp.broadcast_to(values, (here.rows, here.lanes))[:size].T.astype(float)


class _Fit(NamedTuple):
    """A least-squares fit. The columns are kept orthogonal to those accepted, and `squares` are their sums.

    A column with no more than `collinear` left, or a residual with no more than `perfect`, has nothing.
    """

    columns: Array
    squares: Array
    residual: Array
    freedom: Array
    noise: Array
    collinear: Array
    perfect: Array


class Regression(InteractiveModel):
    """y = X β + sigma × noise, with `rows` observations. Streams select the columns of X, in order.

    `coefficients` is any model of means, and gives β. Each row of X is a fresh draw of `design`, divided
    by √rows so that β is on the scale of a z-score; or the columns are "orthonormal". Tests are partial
    t-tests, or z-tests with `known_sigma`. The risk is E |X β̂ - X β|² for the least-squares refit.
    """

    coefficients: Model = checked(checks.instance, Model, "a model such as Spikes(n=50, count=5, height=6)")
    rows: int = whole("[2, 1e6]", static=True)
    design: Any = checked(_design, default=Independent())
    noise: Noise = checked(require_noise, default=Independent(), kw_only=True)
    sigma: float = real(SIGMAS, default=1.0, kw_only=True)
    known_sigma: bool = checked(checks.flag, default=False, kw_only=True, static=True)

    has_loss: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.coefficients.sigma != 1 or not self.coefficients.noise_law.is_standard:
            raise InputError(
                "Regression's coefficients must be plain means; give noise and sigma to Regression."
            )
        if self.working_size > LARGEST_DESIGN:
            raise InputError(f"Regression's design can have at most {LARGEST_DESIGN:,} entries.")
        if isinstance(self.design, Noise):
            self.design.require_size(self.n)
        elif self.rows < self.n:
            raise InputError(
                f"An orthonormal design of {self.n} columns needs as many rows, not {self.rows}."
            )
        self.noise.require_size(self.rows)

    @property
    def n(self) -> int:
        return self.coefficients.n

    @property
    def working_size(self) -> int:
        return self.n * self.rows

    @property
    def mean_law(self) -> MeanLaw:
        return self.coefficients.mean_law

    @property
    def noise_law(self) -> NoiseLaw:
        return NoiseLaw(moments=self.noise.law.moments)

    def marginal(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self.coefficients.marginal()

    def replicates(self, draws: Draws, n: int) -> tuple[Array, tuple[Array, Array]]:
        noise = _whole(self.noise, draws.part(NOISE_PART), self.rows)
        keys = draws.part(DESIGN_PART).lane_keys()
        return _whole(self.coefficients, draws.part(MEAN_PART), n) / self.sigma, (noise, keys)

    def first_state(self, effects: Array, drawn: tuple[Array, Array], draws: Draws) -> _Fit:
        noise, key = drawn
        columns = jnp.eye(len(effects), self.rows)
        if isinstance(self.design, Noise):  # its observations are the lanes, under the replicate's own key
            own = dataclasses.replace(draws, key=key, replicates=jnp.arange(self.rows, dtype=jnp.uint32))
            columns = _whole(self.design, own, len(effects)).T / self.rows**0.5
        y, squares = effects @ columns + noise, (columns**2).sum(1)
        return _Fit(
            columns,
            squares,
            y,
            jnp.array(self.rows - 1.0),
            noise,
            NOTHING_LEFT * squares,
            NOTHING_LEFT * (y @ y),
        )

    def pvalues(self, state: _Fit, sides: int) -> Callable[[Array], Array]:
        left = state.residual @ state.residual
        testable = (state.squares > state.collinear) & (
            self.known_sigma | (state.freedom > 0) & (left > state.perfect)
        )
        effects = jnp.where(testable, state.columns @ state.residual / jnp.sqrt(state.squares), 0)
        setting = left, jnp.maximum(state.freedom, 1), 1.0 if self.known_sigma else None, sides, betainc
        return lambda test: jnp.where(testable[test], partial_pvalue(effects[test], *setting), jnp.nan)

    def after(self, state: _Fit, test: Array, rejected: Array) -> _Fit:
        new = jnp.where(rejected, state.columns[test] / jnp.sqrt(state.squares[test]), 0)
        columns = state.columns - jnp.outer(state.columns @ new, new)
        residual = state.residual - (state.residual @ new) * new
        return _Fit(columns, (columns**2).sum(1), residual, state.freedom - rejected, *state[4:])

    def loss(self, state: _Fit) -> Array:
        return (state.noise - state.residual) ** 2
