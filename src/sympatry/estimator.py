"""A `Model` as a scikit-learn regressor, for its pipelines, searches and splitters. It needs the extra `sklearn`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from sympatry.api import Model
from sympatry.arrays import Floats
from sympatry.data.survey import read_survey
from sympatry.errors import SympatryError, from_extra

with from_extra("sklearn"):
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted

_RESPONSE = "response_"


def _named(values: Any, prefix: str) -> pd.DataFrame:
    """As scikit-learn has it, rows go by position. An array's columns are x0, x1 and so on."""
    table = pd.DataFrame(values).reset_index(drop=True)
    named = isinstance(values, pd.DataFrame) and all(isinstance(name, str) for name in table.columns)
    return table if named else table.set_axis([f"{prefix}{number}" for number in range(table.shape[1])], axis=1)


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts expected values, which for presences are probabilities. The fitted result is `result_`.

    formula: the right side alone. By default it is the sum of all columns of X.
    method: as `Model.fit` takes it, or "mcmc", which uses `random_state` as its seed.
    options: further arguments of `Model`, such as {"pooling": False}.
    """

    def __init__(
        self,
        formula: str | None = None,
        family: str = "gaussian",
        link: str | None = None,
        method: str = "auto",
        options: Mapping[str, Any] | None = None,
        random_state: int | None = None,
    ) -> None:
        self.formula, self.family, self.link = formula, family, link
        self.method, self.options, self.random_state = method, options, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.categorical = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """A y with several columns is a species table."""
        sites, responses = _named(X, "x"), _named(y, "y")
        if len(sites) != len(responses):
            raise SympatryError(f"X has {len(sites)} rows, but y has {len(responses)}.")
        formula = self.formula or "~ " + " + ".join(f"`{name}`" for name in sites.columns)
        if not formula.lstrip().startswith("~"):
            raise SympatryError(f"The formula starts with ~, since y is the response, and {formula!r} does not.")
        data: Any
        if responses.shape[1] == 1:
            formula, data = f"{_RESPONSE} {formula}", sites.assign(**{_RESPONSE: responses.iloc[:, 0]})
        else:
            data = read_survey(responses.rename_axis("row_"), sites.rename_axis("row_"))
        model = Model(formula, self.family, self.link, **(self.options or {}))
        self.result_ = (
            model.sample(data, seed=self.random_state) if self.method == "mcmc" else model.fit(data, self.method)
        )
        self.n_features_in_, self._flat = sites.shape[1], np.ndim(y) == 1
        return self

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        values = self.result_.predict(_named(X, "x")).to_numpy(copy=True)
        return values[:, 0] if self._flat else values
