"""Selection functions fitted by likelihood: deviance, tests and AIC; and the fit that has no random terms."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from sympatry.arrays import Floats, Ints, Mask
from sympatry.errors import SympatryError
from sympatry.formula.terms import term_name
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.estimated import wald
from sympatry.results.modelled import COLUMNS
from sympatry.results.storage import Stored
from sympatry.selection.estimation import Estimate, estimate, maximise, sandwich
from sympatry.selection.locations import Locations
from sympatry.selection.result import SelectionResult
from sympatry.selection.subsets import TermSelection, removable


def _test(statistic: float, df: int) -> dict[str, float]:
    return {"chi_squared": statistic, "df": df, "p_value": special.chdtrc(df, max(statistic, 0)) if df else np.nan}


class SelectionFit(SelectionResult):
    loglik: float
    parameter_count: int

    @property
    def deviance(self) -> float:
        return -2 * self.loglik

    @property
    def aic(self) -> float:
        return self.deviance + 2 * self.parameter_count

    @cached_property
    def _null(self) -> Estimate:
        intercept = self.locations.intercept
        return maximise(self.points, np.ones((int(intercept), len(self.points.rows))), intercept)

    @property
    def null_deviance(self) -> float:
        """With no selection: an intercept alone, or equal chances within each set."""
        return -2 * self._null.loglik

    def goodness(self) -> pd.DataFrame:
        names = ["loglik", "deviance", "null_deviance", "aic"]
        return pd.DataFrame([{"parameters": self.parameter_count} | {name: getattr(self, name) for name in names}])

    def _wald(self, chosen: Mask) -> dict[str, float]:
        """With clustered errors, p is from Hotelling's distribution, which allows for how few the animals are."""
        se, count = np.sqrt(self.covariance.diagonal()[chosen]), int(chosen.sum())
        if not count or count > self.degrees or not se.all():
            return _test(np.nan, count)
        z, correlation = self.beta[chosen] / se, self.covariance[np.ix_(chosen, chosen)] / np.outer(se, se)
        test = _test(float(z @ np.linalg.lstsq(correlation, z)[0]), count)
        if np.isfinite(spare := self.degrees - count + 1):
            test["p_value"] = special.fdtrc(count, spare, test["chi_squared"] * spare / (count * self.degrees))
        return test

    def _overall_tests(self) -> dict[str, dict[str, float]]:
        ratio = _test(self.null_deviance - self.deviance, self.parameter_count - self.locations.intercept)
        return {"likelihood ratio": ratio, "Wald": self._wald(np.array(self.terms, str) != "Intercept")}

    def tests(self) -> pd.DataFrame:
        """Chi-squared tests of no selection at all. Only Wald's uses clustered or robust errors."""
        return pd.DataFrame([{"test": name, **test} for name, test in self._overall_tests().items()])

    def drop_one(self) -> pd.DataFrame:
        """For each term that no other contains: the AIC without it, its likelihood ratio test, and Wald's p."""
        rows, terms = [], self.model.parsed.fixed.terms
        for term in removable(terms):
            without = self.model.with_terms(other for other in terms if other != term).estimated(self.table)
            test = _test(without.deviance - self.deviance, self.parameter_count - without.parameter_count)
            own = self._wald(np.array(self.locations.design.terms) == term_name(term))
            rows.append({"term": term_name(term), "aic": without.aic, **test, "wald_p": own["p_value"]})
        return pd.DataFrame(rows, columns=["term", "aic", "chi_squared", "df", "p_value", "wald_p"])

    def select_terms(self, method: str = "stepwise", keep: str | Iterable[str] = ()) -> TermSelection:
        """Choose among the fixed terms by AIC: "stepwise" from this model, or over "all" subsets."""
        return TermSelection(self, method, keep)

    def refit(self, rows: Ints) -> "SelectionFit":
        return self.model.estimated(self.table.iloc[rows])

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        # A difference of 2 in AIC matters however large AIC is, so four significant digits will not do.
        goodness = self.goodness().set_index("parameters").map("{:.2f}".format).reset_index()
        return super().summary_tables() | {"Fit": goodness, "Tests of no selection": self.tests()}


class FixedFit(SelectionFit):
    method = "maximum likelihood"

    def __init__(self, locations: Locations) -> None:
        super().__init__(locations)
        points, asked = locations.points, self.model.errors
        self.errors = asked or ("clustered" if locations.animals else "classical")
        with one_blas_thread():
            values = points.take(locations.design.values)
            found = estimate(points, values, self.terms, locations.intercept)
            self.beta, self.covariance, self.loglik = found.beta, found.covariance, found.loglik
            self.converged, self.parameter_count = found.converged, len(self.terms)
            if self.errors == "classical":
                return
            covariance, count = sandwich(points, values, found, by_animal=self.errors == "clustered")
        if count > 1:
            self.covariance, self.degrees = covariance, count - 1 if self.errors == "clustered" else np.inf
        elif asked:
            raise SympatryError(f"errors={asked!r} needs at least two animals or sets. Give errors='classical'.")
        else:
            self.errors = "classical"

    def coefficients(self) -> pd.DataFrame:
        statistics = wald(self.beta, np.sqrt(self.covariance.diagonal()), special.stdtrit(self.degrees, 0.975))
        keys = {"response": str(self.model.response), "term": pd.Index(self.terms, dtype=str)}
        return pd.DataFrame(keys | dict(zip(COLUMNS, statistics, strict=False)))

    def parameters(self) -> pd.DataFrame:
        return pd.DataFrame(index=pd.Index([], dtype=str, name="parameter"), columns=COLUMNS[:4], dtype=float)

    def _overall_tests(self) -> dict[str, dict[str, float]]:
        points, intercept = self.locations.points, self.locations.intercept
        values = points.take(self.locations.design.values)
        if intercept:  # centring leaves the test as it is, and keeps it accurate
            values[1:] -= values[1:].mean(1, keepdims=True)
        _, score, information = points.expand(values, np.r_[self._null.beta, np.zeros(len(values) - intercept)])
        statistic = float(score @ np.linalg.solve(information, score))
        return super()._overall_tests() | {"score": _test(statistic, len(values) - intercept)}

    def _fitted(self) -> Floats:
        return np.asarray((self.locations.design.values @ self.beta)[self.points.rows] + self.points.offset)

    def fit_description(self) -> list[str]:
        errors = {
            "clustered": f"clustered by {self.model.animal}, with t intervals on {self.degrees} degrees of freedom",
            "robust": f"robust, by {'choice set' if self.model.choice_set else 'row'}",
            "classical": f"classical, which takes all {'sets' if self.model.choice_set else 'rows'} to be independent",
        }
        verdict = "Converged" if self.converged else "NOT converged"
        return [f"Standard errors: {errors[self.errors]}", f"{verdict} by {self.method} in {self.seconds:.3g} s"]

    def cautions(self) -> list[str]:
        return super().cautions() + ["The fit did not converge. Use fewer terms, or sample()."] * (not self.converged)

    def stored(self) -> Stored:
        arrays = {"beta": self.beta, "se": np.sqrt(self.covariance.diagonal())}
        estimates = {name: (("term",), values) for name, values in arrays.items()}
        return self.store(Stored("", {}, {}, {"estimates": dict(estimates)}, {"term": self.terms}))

    @classmethod
    def restore(cls, locations: Locations, stored: Stored) -> "FixedFit":
        """Fitting again is as quick as reading, and the saved estimates confirm that it is the same fit."""
        fit, saved = cls(locations), stored.arrays("estimates")
        if (
            fit.beta.shape != saved["beta"].shape
            or (np.abs(fit.beta - saved["beta"]) > 1e-3 * saved["se"] + 1e-9).any()
        ):
            raise SympatryError("The saved estimates do not follow from the saved data. Fit the model again.")
        return fit
