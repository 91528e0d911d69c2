"""A least-squares fit that grows one column at a time, by Gram-Schmidt."""

import numpy as np
from scipy import linalg

from jaxfdr.procedures.partial_tests import NOTHING_LEFT

# Below this share, a length found by subtraction has lost too many digits, and is found directly.
_CANCELLED = 1e-4
_FAINTEST_SUBSAMPLED = 0.02


class GrowingFit:
    """Holds an orthonormal basis of the accepted columns, one in each row, and nothing of the rest."""

    def __init__(self, y: np.ndarray, intercept: bool, subsample: np.ndarray | None) -> None:
        self.residual, self.basis = y.copy(), np.empty((0, len(y)))
        self._triangle, self._projections = np.empty((0, 0)), np.empty(0)
        self._intercept, self._subsample, self._perfect = intercept, subsample, NOTHING_LEFT * (y @ y)
        if intercept:
            self.add(np.ones(len(y)))

    @property
    def freedom(self) -> int:
        """The degrees of freedom that one more column would leave."""
        return len(self.residual) - len(self.basis) - 1

    @property
    def is_perfect(self) -> bool:
        return bool(self.residual @ self.residual <= self._perfect)

    def coefficients(self) -> np.ndarray:
        return linalg.solve_triangular(self._triangle, self._projections) if len(self.basis) else np.empty(0)

    def new_parts(self, columns: np.ndarray) -> np.ndarray:
        """What the basis leaves of each row of `columns`. A second pass removes the rounding."""
        for _ in range(2):
            columns = columns - columns @ self.basis.T @ self.basis
        return columns

    def add(self, column: np.ndarray) -> None:
        new = self.new_parts(column)
        self.basis = np.vstack([self.basis, new / linalg.norm(new)])
        self._triangle = np.column_stack([np.pad(self._triangle, ((0, 1), (0, 0))), self.basis @ column])
        self._projections = np.append(self._projections, self.basis[-1] @ self.residual)
        self.residual = self.residual - self._projections[-1] * self.basis[-1]
        if self._subsample is not None:
            self._small_basis = linalg.orth(self.basis[:, self._subsample].T)

    def effects(self, columns: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """The residual's inner product with each column's new part at length 1; NaN if it has none."""
        if self._subsample is None or len(self.basis) <= self._intercept:
            products = columns @ np.vstack([self.residual, self.basis]).T
            inner, left = products[:, 0], squares - np.einsum("ij,ij->i", products[:, 1:], products[:, 1:])
        else:
            inner, left = columns @ self.residual, self._left_by_subsample(columns, squares)
        doubtful = np.flatnonzero(~(left > _CANCELLED * squares))
        new = self.new_parts(columns[doubtful])
        inner[doubtful], left[doubtful] = new @ self.residual, np.einsum("ij,ij->i", new, new)
        return inner / np.sqrt(np.where(left > NOTHING_LEFT * squares, left, np.nan))

    def _left_by_subsample(self, columns: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """VIF regression (Lin, Foster and Ungar 2011): 1 - R² of each column on the model, from a few rows.

        It is 0 where those rows say too little, which sends that column to the exact test.
        """
        few, rank = columns[:, self._subsample], self._small_basis.shape[1]
        spread = ((few - self._intercept * few.mean(1, keepdims=True)) ** 2).sum(1)
        unexplained = (few**2).sum(1) - ((few @ self._small_basis) ** 2).sum(1)
        size, rows = few.shape[1], columns.shape[1]
        if 2 * rank > size:
            return np.zeros(len(columns))
        # Adjusted for the chance fit, which is larger in the subsample than in the whole.
        chance = (
            (size - rank) / (size - self._intercept) * (rows - self._intercept) / (rows - len(self.basis))
        )
        share = np.minimum(
            unexplained / np.where(spread > _CANCELLED * squares * size / rows, spread, np.inf) / chance, 1
        )
        centred = squares - self._intercept * columns.sum(1) ** 2 / rows
        return np.where(share > _FAINTEST_SUBSAMPLED, share * centred, 0)
