"""Batteries for trials, whose hypotheses are put in an order or a graph before the data are seen."""

import dataclasses
from abc import abstractmethod
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked, real
from jaxfdr.procedures.array_scores import ArrayScores
from jaxfdr.procedures.base import RATES, Battery, Tests
from jaxfdr.procedures.decide import score_values

MOST_NODES = 200
_MOST_TABLED_NODES = 12
_ROUNDING = 1e-12  # of a sum of weights


class _Ordered(Battery):
    """Trials have few tests, so these rules vectorise only across batteries."""

    alpha: eqx.AbstractVar[float]

    sees_signs: ClassVar[bool] = False
    broadcasts: ClassVar[bool] = True

    @abstractmethod
    def reject_columns(self, tests: Tests) -> Array:
        """The decisions on tests that are shaped (tests, batteries)."""

    def reject(self, tests: Tests) -> Array:
        return self.reject_columns(Tests(tests.pvalues[:, None], tests.z[:, None], signed=False))[:, 0]

    def rate(self, n: Any) -> Any:
        return self.alpha


def _first(marks: Array) -> Array:
    """The first marked row of each column, or the number of rows."""
    return jnp.where(marks, _places(len(marks)), len(marks)).min(0, keepdims=True)


def _places(n: int) -> Array:
    return jnp.arange(n, dtype=jnp.int32)[:, None]


class FixedSequence(_Ordered):
    """Makes the tests in their given order, each at level alpha, and stops at the first that fails."""

    alpha: float = real(RATES, default=0.05)

    def reject_columns(self, tests: Tests) -> Array:
        scores = ArrayScores(score_values(tests, self.sides), self.sides, not tests.signed)
        return _places(len(tests.pvalues)) < _first(scores.values < scores.cutoff(jnp.asarray(self.alpha)))

    def report(self, tests: Tests) -> dict[str, Array]:
        return {"adjusted": lax.cummax(jnp.nan_to_num(tests.pvalues))}


class Graphical(_Ordered):
    """The graphical procedure of Bretz, Maurer, Brannath and Posch (2009).

    Test i starts at the level alpha × weights[i]. Once it rejects, the share transitions[i][j] of its level
    passes to test j, and edges that led to it lead on to its successors.
    """

    alpha: float = real(RATES)
    weights: np.ndarray = checked(checks.vector, "[0, inf)")
    transitions: np.ndarray = checked(checks.matrix, "[0, inf)")

    def __check_init__(self) -> None:
        if checks.is_traced((self.weights, self.transitions)):
            return
        n, sums = len(self.weights), self.transitions.sum(1)
        if n > MOST_NODES:
            raise InputError(f"Graphical can have at most {MOST_NODES} weights, not {n:,}.")
        if self.transitions.shape != (n, n):
            raise InputError(
                f"Graphical has {n} weights, so its transitions must have {n} rows of {n} numbers, "
                f"not {len(sums)} of {self.transitions.shape[1]}."
            )
        if (total := self.weights.sum()) > 1 + _ROUNDING:
            raise InputError(f"Graphical's weights sum to {total:.13g}, but can sum to at most 1.")
        for row in np.flatnonzero(self.transitions.diagonal()):
            raise InputError(
                f"Graphical's transitions[{row}][{row}] is {self.transitions[row, row]:g}, but the diagonal "
                "must be 0, as a test cannot pass its level to itself."
            )
        for row in np.flatnonzero(sums > 1 + _ROUNDING):
            raise InputError(
                f"The row transitions[{row}] of Graphical sums to {sums[row]:.13g}, but can sum to at most 1."
            )

    def require_length(self, n: int) -> None:
        if len(self.weights) != n:
            raise InputError(f"Graphical has {len(self.weights)} weights for {n:,} tests.")

    def _graph(self, n: int) -> Array:
        """A row of transitions for each test, and then the weights. A last column holds what a row loses."""
        self.require_length(n)
        rows = jnp.vstack([jnp.array(self.transitions, float), jnp.array(self.weights, float)])
        lost = 1 - rows.sum(1, keepdims=True)
        return jnp.hstack([rows, jnp.where(lost > 1e-15, lost, 0)])

    def without(self, missing: np.ndarray) -> "Graphical":
        """A missing test passes its level on, as if the graph had been drawn without it."""
        if not missing.any():
            return self
        kept = np.flatnonzero(~missing)
        weights, transitions = map(np.asarray, _bypassing(self._graph(len(missing)), missing))
        return dataclasses.replace(self, weights=weights[kept], transitions=transitions[np.ix_(kept, kept)])

    def reject_columns(self, tests: Tests) -> Array:
        pvalues, alpha = tests.pvalues, self.alpha * (1 + _ROUNDING)
        # A missing test is removed whatever its weight, and any other needs a weight above 0.
        needed = jnp.where(jnp.isnan(pvalues), 0, jnp.maximum(pvalues * (1 / alpha), 1e-307))
        remove = _removed_by_table if len(pvalues) <= _MOST_TABLED_NODES else _removed_in_turn
        return remove(self._graph(len(pvalues)), needed)

    def report(self, tests: Tests) -> dict[str, Array]:
        """Raises alpha until the next test rejects, removes that test, and repeats."""
        n, missing, pvalues = len(tests.pvalues), jnp.isnan(tests.pvalues), jnp.nan_to_num(tests.pvalues)

        def remove_next(state: tuple[Array, Array], _: None) -> tuple[Any, tuple[Array, Array]]:
            graph, done = state
            weights = graph[-1, :n]
            needed = jnp.where(weights > 0, jnp.minimum(pvalues / jnp.where(weights > 0, weights, 1), 1), 1)
            needed = jnp.where(done, 2, jnp.where(missing, -1, needed))
            node = _first((needed == needed.min())[:, None])[0, 0]  # argmin compiles only where float64 is on
            return (_removed(graph, graph[node], node), done.at[node].set(True)), (node, needed[node])

        order, needed = lax.scan(remove_next, (self._graph(n), jnp.zeros(n, bool)), length=n)[1]
        return {"adjusted": jnp.empty_like(needed).at[order].set(lax.cummax(needed))}


def _onward(row: Array, node: Any) -> Array:
    """The shares in which a test passes its level on, once all that returns to it has been passed on again.

    The divisor is the usual 1 - g_ij g_ji, but as a sum, in which no very light edge cancels.
    """
    columns = jnp.arange(len(row))
    row = jnp.where(columns == node, 0, row)
    total = row.sum()
    return jnp.where(total > 0, row / jnp.where(total > 0, total, 1), columns == len(row) - 1)


def _removed(rows: Array, row: Array, node: Any) -> Array:
    """Rows of the graph without that node, whose own `row` says where its column goes."""
    passed = rows[:, node][:, None] * _onward(row, node)[None]
    return jnp.where(jnp.arange(len(row))[None] == node, 0, rows + passed)


@jax.jit
def _bypassing(graph: Array, missing: Array) -> tuple[Array, Array]:
    """The weights and transitions once the missing tests are removed."""

    def remove(node: Array, graph: Array) -> Array:
        return jnp.where(missing[node], _removed(graph, graph[node], node), graph)

    graph = lax.fori_loop(0, len(missing), remove, graph)
    return graph[-1], jax.vmap(_onward)(graph[:-1], jnp.arange(len(missing)))


def _weights_of_every_subset(graph: Array) -> Array:
    """Row s holds the weights once the tests whose bits are set in s are removed."""
    graphs = graph[None]
    for node in range(len(graph) - 1):
        row, later = graphs[:, 0], graphs[:, 1:]
        graphs = jnp.concatenate([later, jax.vmap(_removed, (0, 0, None))(later, row, node)])
    return graphs[:, 0]


def _removed_by_table(graph: Array, needed: Array) -> Array:
    """The tests that come to have the weight that they need. All batteries share one table of weights."""
    n, table = len(needed), _weights_of_every_subset(graph).T

    def widen(_: Any, subsets: Array) -> Array:
        for node in range(n):
            passes = needed[node] <= table[node].at[subsets].get(mode="promise_in_bounds")
            subsets |= passes.astype(jnp.uint32) << node
        return subsets

    subsets = lax.fori_loop(0, n, widen, jnp.zeros(needed.shape[1], jnp.uint32))
    return (subsets[None] >> _places(n).astype(jnp.uint32)) & 1 == 1


def _removed_in_turn(graph: Array, needed: Array) -> Array:
    """The same for a larger graph. A row is brought up to date only when its own test is removed."""
    n, batteries = needed.shape

    def passed_on(rows: Array, nodes: Array, changes: Array) -> Array:
        return rows + jnp.take_along_axis(rows, nodes, 0, mode="promise_in_bounds") * changes

    def remove_next(state: Any) -> Any:
        turn, nodes, weights, removed, past_nodes, past_changes = state
        rows = lax.fori_loop(
            0, turn, lambda k, rows: passed_on(rows, past_nodes[k], past_changes[k]), graph.T[:, nodes[0]]
        )
        # A battery that has finished takes the last column for its node, which moves no weight.
        is_node = _places(n + 1) == nodes
        changes = jnp.where(nodes < n, jax.vmap(_onward, 1, 1)(rows, nodes) - is_node, 0)
        weights, removed = passed_on(weights, nodes, changes), removed | is_node[:n]
        past = past_nodes.at[turn].set(nodes), past_changes.at[turn].set(changes)
        return turn + 1, _first((needed <= weights[:n]) & ~removed), weights, removed, *past

    weights = jnp.broadcast_to(graph[-1][:, None], (n + 1, batteries))
    past = jnp.zeros((n, 1, batteries), jnp.int32), jnp.zeros((n, n + 1, batteries))
    start = 0, _first(needed <= weights[:n]), weights, jnp.zeros(needed.shape, bool), *past
    return lax.while_loop(lambda state: jnp.any(state[1] < n), remove_next, start)[3]
