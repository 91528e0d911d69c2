"""Batteries that read their threshold off the shape of all the sorted p-values."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxfdr.core.spec import real
from jaxfdr.numerics.minorant import Minorant
from jaxfdr.procedures.base import RATES, TIE, Battery, Tests
from jaxfdr.procedures.selectors import least_from_here_on


class _SortingRule(Battery):
    """Its methods take the p-values in order, of which the first n are not NaN."""

    q: float = real(RATES, default=0.05)

    sees_signs: ClassVar[bool] = False

    @abstractmethod
    def _candidates(self, ascending: Array, n: Array, rounding: float) -> Array:
        """Marks ranks, of which the last is the last to reject."""

    @abstractmethod
    def _adjusted(self, ascending: Array, n: Array, rounding: float) -> Array: ...

    def rate(self, n: Any) -> Any:
        return self.q

    def reject(self, tests: Tests) -> Array:
        ascending = tests.sorted_pvalues
        candidates = self._candidates(ascending, _present(ascending), tests.rounding)
        return tests.pvalues <= jnp.where(candidates, ascending, -1).max()

    def report(self, tests: Tests) -> dict[str, Array]:
        order = jnp.argsort(tests.pvalues)
        adjusted = self._adjusted(tests.pvalues[order], _present(tests.pvalues), tests.rounding)
        return {"adjusted": jnp.empty_like(adjusted).at[order].set(adjusted)}


def _present(pvalues: Array) -> Array:
    return jnp.sum(~jnp.isnan(pvalues), dtype=jnp.int32)


def _mirror(pvalues: Array, rounding: float) -> Array:
    """1 - p, lowered so that rounding cannot part 0.3 from 0.7. A half lies on neither side."""
    return 1 - pvalues - (TIE - 1 + 2 * rounding)


class BarberCandes(_SortingRule):
    """Rejects each p <= t, for the largest t < 1/2 with (1 + #{p >= 1 - t}) / #{p <= t} <= q.

    The large p-values mirror the small null ones, and so count them (Barber and Candès 2015).
    """

    def _candidates(self, ascending: Array, n: Array, rounding: float) -> Array:
        # Rank k passes if fewer than q k mirror it, that is if the one that many from the top does not.
        fewer = jnp.floor(jnp.arange(1.0, len(ascending) + 1) * (self.q * TIE)).astype(jnp.int32)
        opposite = ascending.at[jnp.maximum(n - fewer, 0)].get(mode="clip")
        return (fewer > 0) & (_mirror(jnp.maximum(opposite, ascending), rounding) > ascending)

    def _adjusted(self, ascending: Array, n: Array, rounding: float) -> Array:
        mirrors = _mirror(ascending, rounding)
        mirrored = n - jnp.searchsorted(-mirrors, -ascending)
        shares = (1 + mirrored) / jnp.arange(1.0, len(ascending) + 1)
        return least_from_here_on(jnp.where(mirrors > ascending, shares, 1))


class SupportLine(_SortingRule):
    """Rejects the k smallest p-values, for the largest k that maximises q k / n - p_(k).

    This bounds the local FDR of the last rejection (Soloff, Xiang and Fithian 2024). The adjusted values
    are local FDRs under Grenander's estimate of the density, as in statsmodels' `lfdr`.
    """

    def _candidates(self, ascending: Array, n: Array, rounding: float) -> Array:
        lines = jnp.arange(1.0, len(ascending) + 1) * (self.q / n)
        gains = lines - ascending
        return gains + (TIE - 1 + rounding) * lines >= jnp.nanmax(gains, initial=0)

    def _adjusted(self, ascending: Array, n: Array, rounding: float) -> Array:
        hull = Minorant.of(ascending)
        return n * hull.rises / hull.runs
