"""The selector as a scikit-learn estimator. Nothing else in jaxfdr imports scikit-learn."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxfdr.procedures.base import Stream
from jaxfdr.selection.candidates import interactions, select
from jaxfdr.selection.selector import DEFAULT_PROCEDURE
from jaxfdr.selection.tables import Product

try:
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, RegressorMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "StreamingRegressor needs scikit-learn 1.6 or later: pip install scikit-learn."
    ) from error


class StreamingRegressor(RegressorMixin, TransformerMixin, BaseEstimator):
    """A regressor, and a transformer to the chosen features. A `degree` above 1 offers `interactions`.

    `procedure` defaults to that of `select`. `coef_` has one value for each of `get_feature_names_out()`.
    """

    def __init__(
        self,
        procedure: Stream | None = None,
        degree: int = 1,
        intercept: bool = True,
        subsample: int | None = None,
    ) -> None:
        self.procedure = procedure
        self.degree = degree
        self.intercept = intercept
        self.subsample = subsample

    def fit(self, X: Any, y: Any) -> Self:
        """Selects among the columns of X, and fits y on the chosen features by least squares."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=3)
        if hasattr(self, "feature_names_in_"):
            X = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
        self.selector_ = select(
            X if self.degree == 1 else interactions(X, self.degree),
            y,
            DEFAULT_PROCEDURE if self.procedure is None else self.procedure,
            intercept=self.intercept,
            subsample=self.subsample,
        )
        self.coef_ = self.selector_.coefficients
        self.intercept_ = self.selector_.intercept
        return self

    def _validated(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "selector_")
        return validate_data(self, X, reset=False)

    def transform(self, X: Any) -> np.ndarray:
        """The chosen features of X, as the columns of a matrix."""
        X = self._validated(X)
        return self.selector_.transform(X)

    def predict(self, X: Any) -> np.ndarray:
        """The fitted model's prediction for each row of X."""
        X = self._validated(X)
        return self.selector_.predict(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        # The mixin checks and names the input columns, which is all that is wanted of it.
        """The names of the chosen features."""
        inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)

        def spell(feature: Hashable) -> str:
            if isinstance(feature, Product):
                return str(Product(map(spell, feature)))
            return str(inputs[feature] if isinstance(feature, int) else feature)

        return np.array([spell(feature) for feature in self.selector_.features], dtype=object)
