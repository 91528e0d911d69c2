"""A least-squares fit that grows one column at a time, by Gram-Schmidt."""

import numpy as np
import scipy  # loads scipy.linalg on first use, which keeps it out of every command's start

from jaxfdr.numerics.partial_tests import NOTHING_LEFT

# Below this share, a length found by subtraction has lost too many digits, and is found directly.
_CANCELLED = 1e-4
_FAINTEST_SUBSAMPLED = 0.02


def row_squares(rows: np.ndarray) -> np.ndarray:
    """The sum of squares of each row, with no temporary array."""
    return np.einsum("ij,ij->i", rows, rows)


class GrowingFit:
    """Holds an orthonormal basis of the accepted columns, one in each row, and nothing of the rest."""

    def __init__(self, y: np.ndarray, intercept: bool, subsample: np.ndarray | None) -> None:
        self.residual = y.copy()
        self.basis = np.empty((0, len(y)))
        self._triangle = np.empty((0, 0))
        self._projections = np.empty(0)
        self._intercept = intercept
        self._subsample = subsample
        self._perfect_squares = NOTHING_LEFT * (y @ y)
        if intercept:
            self.add(np.ones(len(y)))

    @property
    def freedom(self) -> int:
        """The degrees of freedom that one more column would leave."""
        return len(self.residual) - len(self.basis) - 1

    @property
    def is_perfect(self) -> bool:
        return bool(self.residual @ self.residual <= self._perfect_squares)

    def coefficients(self) -> np.ndarray:
        if not len(self.basis):
            return np.empty(0)
        return scipy.linalg.solve_triangular(self._triangle, self._projections)

    def new_parts(self, columns: np.ndarray) -> np.ndarray:
        """What the basis leaves of each row of `columns`. A second pass removes the rounding."""
        for _ in range(2):
            columns = columns - columns @ self.basis.T @ self.basis
        return columns

    def add(self, column: np.ndarray) -> None:
        new = self.new_parts(column)
        self.basis = np.vstack([self.basis, new / scipy.linalg.norm(new)])
        self._triangle = np.column_stack([np.pad(self._triangle, ((0, 1), (0, 0))), self.basis @ column])
        self._projections = np.append(self._projections, self.basis[-1] @ self.residual)
        self.residual = self.residual - self._projections[-1] * self.basis[-1]
        if self._subsample is not None:
            self._small_basis = scipy.linalg.orth(self.basis[:, self._subsample].T)

    def effects(self, columns: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """The residual's inner product with each column's new part at length 1; NaN if it has none."""
        if self._subsample is None or len(self.basis) <= self._intercept:
            products = columns @ np.vstack([self.residual, self.basis]).T
            inner = products[:, 0]
            left = squares - row_squares(products[:, 1:])
        else:
            inner = columns @ self.residual
            left = self._left_by_subsample(columns, squares)
        doubtful = np.flatnonzero(~(left > _CANCELLED * squares))
        new = self.new_parts(columns[doubtful])
        inner[doubtful] = new @ self.residual
        left[doubtful] = row_squares(new)
        return inner / np.sqrt(np.where(left > NOTHING_LEFT * squares, left, np.nan))

    def _left_by_subsample(self, columns: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """VIF regression (Lin, Foster and Ungar 2011): 1 - R² of each column on the model, from a few rows.

        It is 0 where those rows say too little, which sends that column to the exact test.
        """
        few = columns[:, self._subsample]
        rows = columns.shape[1]
        size, rank = self._small_basis.shape
        if 2 * rank > size:
            return np.zeros(len(columns))
        spread = ((few - self._intercept * few.mean(1, keepdims=True)) ** 2).sum(1)
        spread = np.where(spread > _CANCELLED * squares * size / rows, spread, np.inf)
        unexplained = (few**2).sum(1) - ((few @ self._small_basis) ** 2).sum(1)
        # Chance explains more of a column in the subsample than in the whole.
        left_in_few = (size - rank) / (size - self._intercept)
        left_in_all = (rows - len(self.basis)) / (rows - self._intercept)
        share = np.minimum(unexplained / spread * left_in_all / left_in_few, 1)
        centred = squares - self._intercept * columns.sum(1) ** 2 / rows
        return np.where(share > _FAINTEST_SUBSAMPLED, share * centred, 0)
