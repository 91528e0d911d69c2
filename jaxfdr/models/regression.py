"""A linear model whose candidate columns arrive one at a time."""

from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from jaxfdr import checks
from jaxfdr.draws import Draws
from jaxfdr.errors import InputError
from jaxfdr.models.base import Model, require_model
from jaxfdr.models.noise import Independent, Noise
from jaxfdr.spec import Word, checked, whole

LARGEST_DESIGN = 1 << 24


def _design(name: str, value: Any) -> Noise | Word:
    if isinstance(value, str):
        return Word(checks.choice("design", value, ["orthonormal"]))
    return checks.instance(name, value, Noise, '"orthonormal", or a noise such as AR1(rho=0.5)')


class Regression(Model):
    """y = X β + sigma × noise, with `rows` observations. Streams select the columns of X, in order.

    `coefficients` is any model of means, and gives β. Each row of X is a fresh draw of `design`, divided
    by √rows so that β is on the scale of a z-score; or the columns are "orthonormal". Tests are partial
    t-tests, or z-tests with `known_sigma`. The risk is E |X β̂ - X β|² for the least-squares refit.
    """

    coefficients: Model = eqx.field()
    rows: int = whole("[2, 1e6]", static=True)
    design: Any = checked(_design, default=Independent())
    known_sigma: bool = checked(checks.flag, default=False, kw_only=True, static=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        inner = require_model(self.coefficients)
        if inner.sigma != 1 or type(inner.noise) is not Independent or inner.responds_to_noise():
            raise InputError(
                "Regression's coefficients must be plain means; give noise and sigma to Regression."
            )
        if self.n * self.rows > LARGEST_DESIGN:
            raise InputError(f"Regression's design can have at most {LARGEST_DESIGN:,} entries.")
        if isinstance(self.design, Word) and self.rows < self.n:
            raise InputError(
                f"An orthonormal design of {self.n} columns needs as many rows, not {self.rows}."
            )
        if isinstance(self.design, Noise) and self.design.size not in (None, self.n):
            raise InputError(
                f"The design describes {self.design.size} columns, but there are {self.n} coefficients."
            )

    @property
    def n(self) -> int:
        return self.coefficients.n

    @property
    def noise_size(self) -> int:
        return self.rows

    @property
    def fixed(self) -> bool:  # type: ignore[override]
        return self.coefficients.fixed

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        raise InputError("A Regression works in simulate alone, and with stream procedures.")

    def marginal(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self.coefficients.marginal()
