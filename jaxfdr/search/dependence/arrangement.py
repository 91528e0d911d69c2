"""The points of the search over groups."""

from typing import Any, NamedTuple

import numpy as np

#: The most groups that a move may make. Scores pad every point to this many, so that all compile as one.
MOST_GROUPS = 5
MOST_FACTORS = 2


class Arrangement(NamedTuple):
    """`sizes[g]` tests in a row have `means[g]`, and a row of `loadings` with a column for each factor."""

    sizes: np.ndarray
    means: np.ndarray
    loadings: np.ndarray

    @staticmethod
    def of(sizes: Any, means: Any, loadings: Any = None) -> "Arrangement":
        """`loadings` has a number or a row for each group."""
        table = np.zeros((len(sizes), 0)) if loadings is None else np.reshape(loadings, (len(sizes), -1))
        return Arrangement(np.array(sizes, float), np.array(means, float), np.array(table, float))

    @property
    def factors(self) -> int:
        return self.loadings.shape[1]

    def taken(self, groups: Any) -> "Arrangement":
        """These groups, in this order. One may come twice."""
        return Arrangement(*(each[groups] for each in self))

    def changed(self, group: Any, **values: Any) -> "Arrangement":
        """A copy in which the fields of `group`, an index or a mask, have these values."""
        copy = Arrangement(*(each.copy() for each in self))
        for field, value in values.items():
            getattr(copy, field)[group] = value
        return copy

    def with_factors(self, count: int) -> "Arrangement":
        """The same, with idle factors added until there are at least `count`."""
        return self._replace(loadings=np.pad(self.loadings, [(0, 0), (0, max(0, count - self.factors))]))

    def resized(self, group: int, size: float, payer: int) -> "Arrangement":
        """With that size for one group, as far as the group `payer` can make up the difference."""
        both = self.sizes[[group, payer]].sum()
        size = min(max(size, 0), both)
        return self.changed([group, payer], sizes=[size, both - size])

    def split(self, group: int, size: float, first: bool) -> "Arrangement":
        """With `size` tests of a group set apart, in front of it if `first` and otherwise behind."""
        parts = [size, self.sizes[group] - size]
        doubled = self.taken(np.sort(np.append(np.arange(len(self.sizes)), group)))
        return doubled.changed([group, group + 1], sizes=parts if first else parts[::-1])
