"""The sequence gamma, whose shares sum to at most 1 and say how a stream spreads its budget over time."""

import hashlib
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.functions import name_of
from jaxfdr.core.probing import blaming
from jaxfdr.core.spec import spell
from jaxfdr.numerics.elementary import exp2, log
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.memory import Memory, memory_for_table, weights_for_table

#: A function is evaluated once, for this many shares.
TABULATED = 10**6
_ROUNDING, _SINGLE_ROUNDING = 1e-9, 1e-6


def logarithmic_shares(j: Any) -> Any:
    """The j-th share under LOND, LORD and the fallback rule."""
    xp = j.__array_namespace__()
    log_j = np.log(j) if xp is np else log(j)
    return 0.07720838 * xp.maximum(log_j, np.log(2)) * xp.exp(-xp.sqrt(log_j)) / j


def power_shares(j: Any) -> Any:
    """The same under the other rules."""
    return 0.4374901658 * (j**-1.6 if j.__array_namespace__() is np else exp2(log(j) * (-1.6 / np.log(2))))


def _rounded_up(n: int) -> int:
    """Lengths come in steps of a fifth or so, as each compiles anew."""
    step = 1 << max(n.bit_length() - 3, 0)
    return -(-n // step) * step


class Gamma(eqx.Module):
    """A user's shares, up to the last that is not 0. `weights` give them as a sum of exponentials, if any do.

    Shares that came from a function keep its `name`.
    """

    table: Any
    weights: Any = None
    name: str | None = eqx.field(static=True, default=None)

    #: The weights are fitted to the whole table, so `solve` and `tune` cannot move a part of either.
    observed_fields: ClassVar = ("table", "weights")

    def __call__(self, j: Array) -> Array:
        return jnp.asarray(self.table, float).at[j.astype(jnp.uint32) - 1].get(mode="fill", fill_value=0)

    def first(self, n: int) -> "Gamma":
        """Without shares that n tests cannot reach, so that an engine need not copy them."""
        return Gamma(self.table[: _rounded_up(n)], self.weights, self.name)

    def memory(self, n: int) -> Memory:
        """How to recall rewards for n tests. Decaying totals serve only until the shares drop to 0."""
        length, reached = len(self.table), n if self.name is None else min(n, TABULATED)
        if self.weights is not None and len(self.weights) < reached <= length:
            return memory_for_table(length)
        return Memory(min(_rounded_up(n), length))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.table, dtype, copy=copy)

    def __repr__(self) -> str:
        if self.name is None or checks.is_traced(self.table):
            return spell(self.table)
        # The digest keeps two functions of one name from sharing a label.
        return f"<{self.name}, sha256 {hashlib.sha256(np.float32(self.table).tobytes()).hexdigest()[:12]}>"


def _tabulated(name: str, function: Callable[[Any], Any]) -> Any:
    j = np.arange(1.0, TABULATED + 1)
    with blaming(name), np.errstate(all="ignore"), jax.enable_x64(True), jax.core.eval_context():
        try:
            shares = function(j.copy())
        except (TypeError, ValueError):  # it is written for one number, with `math` or `if`
            shares = None
        return np.asarray(shares if np.shape(shares) == j.shape else list(map(function, j.tolist())))


def _require_shares(name: str, table: np.ndarray, must_fall: bool) -> None:
    if len(bad := np.flatnonzero(~(table >= 0))):
        fault = "negative" if table[bad[0]] < 0 else "not a number"
        raise InputError(f"{name} must be at least 0, but share {bad[0] + 1:,} is {fault} ({table[bad[0]]}).")
    with np.errstate(over="ignore"):
        sums = np.cumsum(table)
    if sums[-1] > 1 + _ROUNDING:
        first = np.argmax(sums > 1 + _ROUNDING) + 1
        raise InputError(
            f"{name} must sum to at most 1, but it passes 1 at share {first:,}, "
            f"and its {len(table):,} shares sum to {sums[-1]:.10g}."
        )
    if not sums[-1]:
        raise InputError(f"{name} must have a share above 0.")
    if must_fall and len(rises := np.flatnonzero(table[1:] > table[:-1] * (1 + _ROUNDING))):
        j = rises[0]
        raise InputError(
            f"{name} must not increase, or the error rate is not controlled, "
            f"but it rises from {table[j]:.6g} to {table[j + 1]:.6g} at share {j + 2:,}."
        )


class Sharing(Procedure):
    """Takes `gamma`: a list, after whose end the shares are 0, or a function of j = 1, 2, ..."""

    gamma: Any = eqx.field(default=None, kw_only=True)

    usual_shares: ClassVar[Callable[[Any], Any]]
    #: Whether its guarantee needs shares that never increase.
    needs_falling_shares: ClassVar[bool] = False
    #: Whether it spreads each reward by the shares, and so must sum them over its past.
    spreads_rewards: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is None or (isinstance(self.gamma, Gamma) and checks.is_traced(self.gamma)):
            return
        self.gamma = Gamma(jnp.asarray(self.gamma)) if checks.is_traced(self.gamma) else self._checked_gamma()

    def _checked_gamma(self) -> Gamma:
        name, given = f"{type(self).__name__}'s gamma", self.gamma
        label = given.name if isinstance(given, Gamma) else name_of(given) if callable(given) else None
        shares = _tabulated(name, given) if callable(given) and not isinstance(given, Gamma) else given
        table = checks.flat_array(shares)
        if table is None or table.dtype.kind not in "iuf" or not len(table):
            raise InputError(
                f"{name} must be a flat list of numbers, or a function that gives one for each j."
            )
        is_single, table = table.dtype == np.float32, table.astype(np.float64)
        if is_single and 1 < table.sum() < 1 + _SINGLE_ROUNDING:
            table /= table.sum()
        _require_shares(name, table, self.needs_falling_shares)
        table = table[: np.flatnonzero(table)[-1] + 1]
        table.flags.writeable = False
        weights = getattr(given, "weights", None) if isinstance(given, Gamma) else None
        if weights is None and self.spreads_rewards:
            weights = weights_for_table(table)
        return Gamma(table, weights, label)

    def share(self, j: Array) -> Array:
        """The j-th share, counted from 1."""
        return type(self).usual_shares(j.astype(float)) if self.gamma is None else self.gamma(j)

    def require_shares(self, count: int) -> None:
        """Refuses to go past the shares that a function has given."""
        if count > TABULATED and self.gamma is not None and self.gamma.name is not None:
            raise InputError(
                f"{type(self).__name__}'s gamma is a function, which is evaluated for {TABULATED:,} shares; "
                f"for {count:,}, give them as a list."
            )
