"""A model that the user draws, one replicate at a time."""

from collections.abc import Callable
from typing import Any, ClassVar

from jaxfdr.core import checks
from jaxfdr.core.functions import name_of, require_function
from jaxfdr.core.spec import checked, whole
from jaxfdr.models.evidence import BaseModel


class Generated(BaseModel):
    """`function(rng)` returns one replicate: n p-values, and n booleans that say which tests are null.

    `rng` is a NumPy generator that depends only on the seed and the replicate.
    There are no means, and so no risk. With `evalues=True` it returns n e-values too, as a third array.
    """

    function: Callable[..., Any] = checked(require_function, static=True)
    n: int = whole("[1, 1.6e7]", static=True)
    evalues: bool = checked(checks.flag, default=False, kw_only=True, static=True)

    is_interactive: ClassVar[bool] = False
    is_hosted: ClassVar[bool] = True

    @property
    def has_evalues(self) -> bool:  # type: ignore[override]
        return self.evalues

    def __repr__(self) -> str:
        return f"Generated({name_of(self.function)}, n={self.n}{', evalues=True' * self.evalues})"
