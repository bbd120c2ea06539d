"""`SUR`: a system of regressions as the user states it."""

import time
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sympatry.api import finished
from sympatry.arrays import Floats
from sympatry.data.cells import label
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.errors import SympatryError, check_choice, listing, within
from sympatry.results.base import rows_of
from sympatry.results.storage import Stored
from sympatry.sur.blocks import BlockedFit
from sympatry.sur.covariance import DIVISORS, dependent
from sympatry.sur.equations import Equation, parse_equations
from sympatry.sur.estimation import METHODS
from sympatry.sur.fit import SURFit
from sympatry.sur.restrictions import as_texts
from sympatry.sur.result import SURResult
from sympatry.sur.uncertainty import ERRORS


class SUR:
    """Seemingly unrelated regressions: one equation for each response, with errors correlated within a row.

    equations: formulas by name, such as {"height": "height ~ p95", "volume": "sqrt(volume) ~ p80 + std"}.
        With `by`, also such a dict for each block.
    restrictions: text such as "volume_std = diameter_std". A coefficient is called equation_term.
    weights: a column, to which the variance of a row's errors is inversely proportional.
    covariance: the errors' covariance, if it is known: a DataFrame by name, or a matrix in the equations' order.
    divisor: of the residuals' cross products: "geomean", "n", "max" or "theil".
    errors: "classical", "robust", or "clustered", which is the default if `cluster` names a column.
    by: a column of blocks, each of which gets a system of its own.
    """

    def __init__(
        self,
        equations: Mapping[str, str] | Mapping[Any, Mapping[str, str]],
        *,
        restrictions: str | Iterable[str] = (),
        weights: str | None = None,
        covariance: pd.DataFrame | ArrayLike | None = None,
        divisor: str = "geomean",
        errors: str | None = None,
        cluster: str | None = None,
        by: str | None = None,
    ) -> None:
        for option, column in {"weights": weights, "cluster": cluster, "by": by}.items():
            if column is not None and not (isinstance(column, str) and column):
                raise SympatryError(f"{option}= takes the name of a column. Add the values to the table first.")
        self.weights, self.cluster, self.by, self.divisor = weights, cluster, by, divisor
        self.errors = errors or ("clustered" if cluster else "classical")
        check_choice("divisor", divisor, DIVISORS)
        check_choice("kind of errors", self.errors, ERRORS)
        if (self.errors == "clustered") != (cluster is not None):
            raise SympatryError("errors='clustered' and cluster=, the column of clusters, go together.")
        self.parsed = _by_block(equations, by)
        """The equations of each block, or under an empty name those of all."""
        self.block_names = [name for name in self.parsed if name]
        self.names = [equation.name for equation in next(iter(self.parsed.values()))]
        self.restrictions = as_texts(restrictions)
        self.covariance = None if covariance is None else _known_covariance(covariance, self.names)

    def fit(self, data: TableSource | Survey, method: str = "auto") -> SURResult:
        """Estimate by "fgls" (one step), "iterated", "gls" (with a known covariance), "ols" or "wls".

        "auto" is "gls" if the model has a covariance, and otherwise "fgls".
        """
        started = time.perf_counter()
        check_choice("method", method, ["auto", *METHODS])
        method = method if method != "auto" else "fgls" if self.covariance is None else "gls"
        if (method == "gls") != (self.covariance is not None):
            raise SympatryError("method='gls' and a known covariance= go together. The other methods estimate it.")
        # pandas copies on write, so this costs nothing and later changes to the user's table leave the fit alone.
        return finished(self.estimated(rows_of(data).copy(deep=False), method), started)

    def estimated(self, table: pd.DataFrame, method: str) -> SURResult:
        """The fit, with no warnings."""
        return BlockedFit(self, self.by, table, method) if self.by else SURFit(self, self.parsed[""], table, method)

    def texts(self) -> dict[str, dict[str, str]]:
        return {block: {one.name: one.formula.text for one in equations} for block, equations in self.parsed.items()}

    def for_block(self, name: str) -> "SUR":
        if self.block_names and name not in self.parsed:
            raise SympatryError(f"There are equations only for {listing(self.block_names)}. Add this block's.")
        alone = copy(self)
        alone.by, alone.block_names, alone.parsed = None, [], {"": self.parsed[name if self.block_names else ""]}
        return alone

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults, as plain values."""
        options = {
            "equations": self.texts() if self.block_names else self.texts()[""],
            "restrictions": list(self.restrictions),
            "weights": self.weights,
            "covariance": None if self.covariance is None else self.covariance.tolist(),
            "divisor": self.divisor != "geomean" and self.divisor,
            "errors": self.errors == "robust" and self.errors,
            "cluster": self.cluster,
            "by": self.by,
        }
        return {name: value for name, value in options.items() if value}

    def option_lines(self) -> list[str]:
        errors = f"clustered by {self.cluster}" if self.cluster else self.errors
        return [
            *(f"Restriction: {text}" for text in self.restrictions),
            *([f"Weights: {self.weights}"] if self.weights else []),
            f"Standard errors: {errors}; divisor of the residual covariance: {self.divisor}",
        ]

    def __repr__(self) -> str:
        return f"SUR({', '.join(f'{name}={value!r}' for name, value in self.arguments().items())})"


def _by_block(equations: Mapping[Any, Any], by: str | None) -> dict[str, list[Equation]]:
    if not isinstance(equations, Mapping) or not any(isinstance(value, Mapping) for value in equations.values()):
        return {"": parse_equations(equations)}
    if by is None:
        raise SympatryError("These equations are given by block, so name the column of blocks with by=.")
    parsed: dict[str, list[Equation]] = {}
    for block, texts in equations.items():
        with within("block", label(block)):
            own = {equation.name: equation for equation in parse_equations(texts)}
            first = next(iter(parsed.values()), list(own.values()))
            responses = [{one.name: one.transform.response for one in some} for some in (first, own.values())]
            if responses[0] != responses[1]:
                raise SympatryError(
                    f"Every block needs the equations {listing(responses[0])}, for the same responses. "
                    "Their terms and transformations may differ."
                )
            parsed[label(block)] = [own[equation.name] for equation in first]
    return parsed


def _known_covariance(given: pd.DataFrame | ArrayLike, names: list[str]) -> Floats:
    form = f"covariance= must have a row and a column of numbers for each of the equations {listing(names)}"
    try:
        values = np.array(given.loc[names, names] if isinstance(given, pd.DataFrame) else given, float)
    except (KeyError, TypeError, ValueError) as error:
        raise SympatryError(f"{form}.") from error
    if values.shape != (len(names), len(names)) or not np.isfinite(values).all():
        raise SympatryError(f"{form}.")
    if not np.allclose(values, values.T, atol=0) or (np.diag(values) <= 0).any() or dependent(values).any():
        raise SympatryError("covariance= must be symmetric and positive definite. Check its values.")
    return values


def restore(stored: Stored) -> SURResult:
    """Fitting again is as quick as reading, and the saved estimates confirm that it is the same fit."""
    result = SUR(**stored.facts["model"]).estimated(stored.tables["rows"], stored.facts["method"])
    saved, found = stored.arrays("estimates"), result.coefficients()["estimate"].to_numpy()
    if found.shape != saved["se"].shape or not np.allclose(found, saved["estimate"], 1e-6, 1e-4 * saved["se"] + 1e-12):
        raise SympatryError("The saved estimates do not follow from the saved data. Fit the model again.")
    return result
