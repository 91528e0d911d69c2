"""The selector as a step of a scikit-learn pipeline. scikit-learn is imported only when it calls."""

import dataclasses
from typing import Any

import numpy as np

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.procedures.base import Stream
from jaxfdr.selection.candidates import interactions, select
from jaxfdr.selection.selector import DEFAULT_PROCEDURE
from jaxfdr.selection.tables import as_numbers


@dataclasses.dataclass(eq=False)
class StreamingRegressor:
    """A regressor, and a transformer to the chosen features. A `degree` above 1 offers `interactions`."""

    procedure: Stream = DEFAULT_PROCEDURE
    degree: int = 1
    intercept: bool = True
    subsample: int | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **parameters: Any) -> "StreamingRegressor":
        for name, value in parameters.items():
            setattr(self, checks.choice("parameter", name, self.get_params()), value)
        return self

    def fit(self, X: Any, y: Any) -> "StreamingRegressor":
        candidates = X if self.degree == 1 else interactions(X, self.degree)
        self.selector_ = select(
            candidates, y, self.procedure, intercept=self.intercept, subsample=self.subsample
        )
        self.coef_ = self.selector_.coefficients
        self.intercept_ = self.selector_.intercept
        self.n_features_in_ = np.shape(X)[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        if not hasattr(self, "selector_"):
            raise InputError("Call fit first.")
        if np.shape(X)[1:] != (self.n_features_in_,):
            raise InputError(f"X must have the {self.n_features_in_} columns that it had in fit.")
        return self.selector_.transform(X)

    def fit_transform(self, X: Any, y: Any) -> np.ndarray:
        return self.fit(X, y).transform(X)

    def predict(self, X: Any) -> np.ndarray:
        return self.transform(X) @ self.coef_ + self.intercept_

    def score(self, X: Any, y: Any) -> float:
        """R²."""
        y = as_numbers(y, "y")
        return float(1 - np.mean((y - self.predict(X)) ** 2) / y.var())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([str(name) for name in self.selector_.features], dtype=object)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags, TransformerTags

        return Tags("regressor", TargetTags(required=True), TransformerTags(), regressor_tags=RegressorTags())
