"""Selection functions fitted by likelihood: deviance, tests and AIC; and the fit that has no random terms."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, special

from sympatry.arrays import Floats, Ints, Mask
from sympatry.errors import SympatryError
from sympatry.formula.terms import Term, term_name
from sympatry.model.scaling import constant_in
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.modelled import COLUMNS
from sympatry.results.storage import Stored
from sympatry.selection.estimation import Estimate, estimate, maximise, sandwich
from sympatry.selection.locations import Locations
from sympatry.selection.points import NO_ANIMAL
from sympatry.selection.result import SelectionResult
from sympatry.selection.subsets import TermSelection, removable


def _test(statistic: float, df: int) -> dict[str, float]:
    return {"chi_squared": statistic, "df": df, "p_value": special.chdtrc(df, max(statistic, 0)) if df else np.nan}


class SelectionFit(SelectionResult):
    loglik: float
    parameter_count: int
    held: Mask
    """The coefficients that `priors` fixes."""

    def coefficients(self) -> pd.DataFrame:
        se = np.sqrt(self.covariance.diagonal())
        reach = special.stdtrit(self.degrees, 0.975) * se
        keys = {"response": str(self.model.response), "term": pd.Index(self.terms, dtype=str)}
        statistics = self.beta, se, self.beta - reach, self.beta + reach
        return pd.DataFrame(keys | dict(zip(COLUMNS, statistics, strict=False)))

    @property
    def deviance(self) -> float:
        return -2 * self.loglik

    @property
    def aic(self) -> float:
        return self.deviance + 2 * self.parameter_count

    @cached_property
    def _constant(self) -> Floats:
        """The coefficients that amount to an intercept, as a factor's levels do in `0 + cover`; or zeros."""
        return np.zeros(len(self.terms)) if self.model.choice_set else constant_in(self.locations.design.values)

    @cached_property
    def _null(self) -> Estimate:
        intercept = bool(self._constant.any())
        return maximise(self.points, np.ones((int(intercept), len(self.points.rows))), intercept)

    @property
    def null_deviance(self) -> float:
        """With no selection: an intercept alone, or equal chances within each set."""
        return -2 * self._null.loglik

    def goodness(self) -> pd.DataFrame:
        names = ["loglik", "deviance", "null_deviance", "aic"]
        return pd.DataFrame([{"parameters": self.parameter_count} | {name: getattr(self, name) for name in names}])

    def _wald(self, chosen: Mask) -> dict[str, float]:
        """That these coefficients select nothing. p is from Hotelling's distribution if the animals set the errors."""
        contrasts = np.eye(len(chosen))[chosen]
        if self._constant.any() and np.allclose(self._constant[~chosen], 0):  # they are tested against one another
            contrasts = linalg.null_space(self._constant[None, chosen]).T @ contrasts
        covariance, count = contrasts @ self.covariance @ contrasts.T, len(contrasts)
        se, degrees = np.sqrt(covariance.diagonal()), self.degrees[chosen].min(initial=np.inf)
        spare = degrees - min(count, np.isfinite(self.degrees[chosen]).sum()) + 1
        if not count or spare < 1 or not se.all():
            return _test(np.nan, count)
        z = contrasts @ self.beta / se
        test = _test(float(z @ np.linalg.lstsq(covariance / np.outer(se, se), z)[0]), count)
        if np.isfinite(spare):
            test["p_value"] = special.fdtrc(count, spare, test["chi_squared"] * spare / (count * degrees))
        return test

    def _overall_tests(self) -> dict[str, dict[str, float]]:
        nested = not self.beta[self.held].any()
        gain = self.null_deviance - self.deviance if nested else np.nan
        ratio = _test(gain, self.parameter_count - len(self._null.beta))
        return {"likelihood ratio": ratio, "Wald": self._wald(np.array(self.terms, str) != "Intercept")}

    def tests(self) -> pd.DataFrame:
        """Chi-squared tests of no selection at all. Only Wald's uses clustered or robust errors."""
        return pd.DataFrame([{"test": name, **test} for name, test in self._overall_tests().items()])

    @property
    def held_terms(self) -> list[Term]:
        """Those with a fixed coefficient, which no smaller model leaves out."""
        names = np.array(self.locations.design.terms)[self.held]
        return [term for term in self.model.parsed.fixed.terms if term_name(term) in names]

    def with_terms(self, terms: Iterable[Term]) -> "SelectionFit":
        """The fit with only these fixed terms. An intercept stays, even if it was the levels of one that goes."""
        kept = list(terms)
        names = np.array(self.locations.design.terms)[~np.isclose(self._constant, 0)]
        intercept = not set(names) <= set(map(term_name, kept))
        return self.model.with_terms(kept, intercept).estimated(self.table)

    def drop_one(self) -> pd.DataFrame:
        """For each term that no other contains: the AIC without it, its likelihood ratio test, and Wald's p."""
        rows, terms = [], self.model.parsed.fixed.terms
        for term in (term for term in removable(terms) if term not in self.held_terms):
            without = self.with_terms(other for other in terms if other != term)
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
        self.errors = asked or ("clustered" if len(locations.animals) > 1 else self.model.unclustered_errors)
        with one_blas_thread():
            values = points.take(locations.design.values)
            found = estimate(points, values, self.terms, locations.intercept)
            self.beta, self.covariance, self.loglik = found.beta, found.covariance, found.loglik
            self.converged, self.parameter_count = found.converged, len(self.terms)
            self.held = np.zeros(len(self.terms), bool)
            if self.errors == "classical":
                return
            covariance, count = sandwich(points, values, found, by_animal=self.errors == "clustered")
        if count > 1:
            self.covariance, self.degrees[:] = covariance, count - 1 if self.errors == "clustered" else np.inf
        elif asked:
            raise SympatryError(f"errors={asked!r} needs at least two animals or sets. Give errors='classical'.")
        else:
            self.errors = "classical"

    def parameters(self) -> pd.DataFrame:
        return pd.DataFrame(index=pd.Index([], dtype=str, name="parameter"), columns=COLUMNS[:4], dtype=float)

    def _overall_tests(self) -> dict[str, dict[str, float]]:
        points, intercept = self.locations.points, self.locations.intercept
        values = points.take(self.locations.design.values)
        if intercept:  # centring leaves the test as it is, and keeps it accurate
            values[1:] -= values[1:].mean(1, keepdims=True)
        _, score, information = points.expand(values, self._constant * self._null.beta.sum())
        statistic = float(score @ np.linalg.solve(information, score))
        return super()._overall_tests() | {"score": _test(statistic, len(values) - len(self._null.beta))}

    def _fitted(self) -> Floats:
        return np.asarray((self.locations.design.values @ self.beta)[self.points.rows] + self.points.offset)

    def fit_description(self) -> list[str]:
        degrees = len(np.unique(self.points.animal[self.points.animal != NO_ANIMAL])) - 1
        errors = {
            "clustered": f"clustered by {self.model.animal}, with t intervals on {degrees} degrees of freedom",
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
