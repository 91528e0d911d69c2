"""A plain function as a procedure."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
from jax import Array

from jaxfdr.core.functions import name_of, require_function, takes
from jaxfdr.core.spec import checked
from jaxfdr.procedures.base import Battery, Form, Tests


class Function(Battery):
    """A function from one battery's p-values to a boolean for each. Wrap it in this only to give `sides`.

    One written in `jax.numpy` is compiled and batched, and any other runs on the host. A randomised rule
    takes a second parameter: `rng` for a NumPy generator, or `key` for a JAX key.
    """

    function: Callable[..., Any] = checked(require_function, static=True)
    _compiles: bool = eqx.field(default=False, kw_only=True, repr=False, static=True)

    sees_signs: ClassVar[bool] = False

    @property
    def form(self) -> Form:  # type: ignore[override]
        return Form.WHOLE if self._compiles else Form.HOST

    def reject(self, tests: Tests) -> Array:
        randomness = {"key": tests.key} if takes(self.function, "key") else {}
        return self.function(tests.pvalues, **randomness)

    def __repr__(self) -> str:
        name = name_of(self.function)
        return name if self.sides == 2 else f"Function({name}, sides=1)"
