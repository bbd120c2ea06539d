"""One fitted system of equations."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from sympatry.arrays import Floats, Ints
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, check_choice, listing
from sympatry.formula import Units, describe_columns
from sympatry.sur import goodness, hypotheses
from sympatry.sur.covariance import adding_up, chosen, correlation, dependent, most_likely
from sympatry.sur.equations import Equation
from sympatry.sur.estimation import APART, MOST_ITERATIONS, estimate
from sympatry.sur.parameters import covariance_parameters
from sympatry.sur.restrictions import as_texts, parse_restrictions
from sympatry.sur.result import SURResult
from sympatry.sur.system import System
from sympatry.sur.uncertainty import classical_root, cluster_counts, robust_root

if TYPE_CHECKING:
    from sympatry.sur.model import SUR

_FEW = 10
_NEARLY_SINGULAR = 1e-4


class SURFit(SURResult):
    def __init__(self, model: "SUR", equations: Sequence[Equation], table: pd.DataFrame, estimator: str) -> None:
        super().__init__(model, table, estimator)
        self.system = system = System(equations, table, model.weights)
        self.restrictions = parse_restrictions(model.restrictions, system.labels)
        self.known = model.covariance if estimator == "gls" else None
        self.estimate = estimate(system, estimator, self.restrictions, model.divisor, self.known)
        self.converged, self.iterations = self.estimate.converged, self.estimate.iterations
        self.error_covariance = self.estimate.covariance if self.known is None else self.known
        self.free_coefficients = len(system.owner) - len(self.restrictions)
        self.residual_df = float(system.observations.sum() - self.free_coefficients)
        self.df: Floats = (system.observations - system.sizes).astype(float)
        """Of each equation's t statistics. As in systemfit, restricted equations have those of the whole system."""
        if len(self.restrictions):
            self.df[:] = self.residual_df
        if model.errors == "classical":
            self.root = classical_root(system, self.estimate, estimator)
            if self.known is not None:
                self.df[:] = self.residual_df = np.inf
        else:
            self.root = robust_root(system, self.estimate, self._clusters())

    def _clusters(self) -> Ints | None:
        """The cluster of each row. Clusters, not rows, then give the degrees of freedom."""
        if self.model.cluster is None:
            return None
        clusters = Units.learn([self.model.cluster], self.table).index
        self.df = cluster_counts(self.system, clusters) - 1.0
        self.residual_df = float(self.df.min())
        if not self.residual_df:
            raise SympatryError(
                f"All rows of {chosen(self.responses, self.df == 0)} have the same {self.model.cluster!r}. "
                "Clustered errors need several clusters: leave cluster= out."
            )
        return clusters

    @property
    def blocks(self) -> dict[str, "SURFit"]:
        return {"": self}

    def divide(self, table: pd.DataFrame) -> Iterator[tuple["SURFit", Ints, pd.DataFrame]]:
        if len(table):
            yield self, np.arange(len(table)), table

    def coefficients(self) -> pd.DataFrame:
        """On the scale on which each equation is fitted, with the p-value of a two-sided t test."""
        value, se, df = self.estimate.coefficients, np.linalg.norm(self.root, axis=1), self.df[self.system.owner]
        reach = se * stdtrit(df, 0.975)
        names = {"response": [self.responses[i] for i in self.system.owner], "term": self.system.terms}
        limits = {"lower": value - reach, "upper": value + reach}
        p_value = 2 * stdtr(df, -np.abs(value) / np.where(se > 0, se, np.nan))
        return pd.DataFrame({**names, "estimate": value, "se": se, **limits, "p_value": p_value})

    def parameters(self) -> pd.DataFrame:
        """sigma(equation) and cor(equation, equation), of the residuals."""
        return covariance_parameters(self.system, self.estimate)

    def vcov(self) -> pd.DataFrame:
        """The covariance of the coefficients, by the names that restrictions use."""
        return pd.DataFrame(self.root @ self.root.T, self.system.labels, self.system.labels)

    def residual_covariance(self, used: bool = False) -> pd.DataFrame:
        """Of the final residuals; or the covariance that was `used` to weight the equations."""
        values = self.estimate.solution.weighting if used else self.estimate.covariance
        return pd.DataFrame(values, self.responses, self.responses)

    def residual_correlation(self) -> pd.DataFrame:
        """Missing for two responses that no row has together."""
        values = np.where(self.system.pairs > 0, correlation(self.estimate.covariance), np.nan)
        return pd.DataFrame(values, self.responses, self.responses)

    @property
    def r2(self) -> "pd.Series[float]":
        return pd.Series(goodness.r2(self.system, self.estimate), self.responses, name="r2")

    @property
    def mcelroy_r2(self) -> float:
        return goodness.mcelroy_r2(self.system, self.estimate)

    @cached_property
    def loglik(self) -> float:
        """Of the transformed responses, at the covariance that suits the residuals best or at the known one."""
        covariance = most_likely(self.system, self.estimate.products) if self.known is None else self.known
        return goodness.loglik(self.system, self.estimate, covariance)

    @property
    def parameter_count(self) -> int:
        """As systemfit counts them."""
        size = len(self.responses)
        return self.free_coefficients + {"ols": 1, "wls": size, "gls": 0}.get(self.estimator, size * (size + 1) // 2)

    @property
    def aic(self) -> float:
        return 2 * (self.parameter_count - self.loglik)

    def test(self, restrictions: str | Iterable[str], kind: str = "wald_f") -> hypotheses.Outcome:
        """Test linear restrictions by "wald_f", "wald_chisq", "theil_f" or "likelihood_ratio"."""
        check_choice("test", kind, hypotheses.TESTS)
        if not (texts := as_texts(restrictions)):
            raise SympatryError("Give at least one restriction to test.")
        return hypotheses.TESTS[kind](self, parse_restrictions((*self.model.restrictions, *texts), self.system.labels))

    def breusch_pagan(self) -> hypotheses.Outcome:
        """Test that the equations' errors are uncorrelated, in which case SUR gains nothing."""
        return hypotheses.breusch_pagan(self.system)

    def goodness(self) -> pd.DataFrame:
        sides = [str(equation.left) for equation in self.system.equations]
        table = pd.DataFrame({"response": self.responses, "fitted_as": sides, "rows": self.system.observations})
        return table.assign(r2=self.r2.to_numpy(), sigma=np.sqrt(np.diag(self.estimate.covariance)))

    def system_statistics(self) -> pd.DataFrame:
        row = {"mcelroy_r2": self.mcelroy_r2, "loglik": self.loglik, "aic": self.aic}
        if np.triu(self.system.pairs > 1, 1).any():
            test = self.breusch_pagan()
            row |= {"breusch_pagan": test.statistic, "df": test.df, "p_value": test.p_value}
        return pd.DataFrame([row])

    def leverage(self) -> pd.DataFrame:
        """The diagonal of each equation's own hat matrix."""
        weights = 1 if self.system.weights is None else self.system.weights[:, None]
        return pd.DataFrame(self._distances() * weights, self.table.index, self.responses)

    def _distances(self) -> Floats:
        values = [(self.system.orthonormal(i) ** 2).sum(1) for i in range(len(self.responses))]
        return np.where(self.system.seen, np.transpose(values), np.nan)

    @cached_property
    def _farthest(self) -> Floats:
        return np.asarray(np.nanmax(self._distances(), axis=0))

    def extrapolation(self, equation: int, x: Floats) -> Floats:
        """The leverage of rows of a design over the largest among the fitted rows."""
        span = self.system.spans[equation]
        return np.asarray(((x @ self.system.basis[span, span]) ** 2).sum(1) / self._farthest[equation])

    def equation_lines(self) -> list[str]:
        lines = []
        for equation, seen in zip(self.system.equations, self.system.seen.T, strict=True):
            lacking = f" (missing in {(~seen).sum():,} rows)" * (not seen.all())
            lines.append(f"  {equation.name}: {equation.formula.text}{lacking}")
        return lines

    def description(self) -> list[str]:
        steps = f", {self.iterations} iterations" * (self.estimator == "iterated")
        read = [
            f"  {line}"
            for equation, seen in zip(self.system.equations, self.system.seen.T, strict=True)
            for line in describe_columns(equation.formula, self.table.loc[seen])
        ]
        head = f"Fitted to {len(self.table):,} rows: {self.method}{steps}"
        return [head, *self.equation_lines(), *self.model.option_lines(), "Covariates:", *dict.fromkeys(read)]

    def cautions(self) -> list[str]:
        system, notes = self.system, []
        if not self.converged:
            notes.append(f"The estimates still changed after {MOST_ITERATIONS} iterations. Use method='fgls'.")
        if not system.patterns.any(1).all():
            notes.append(f"The fit has no response to use for {Columns(self.table).rows(system.seen.sum(1) == 0)}.")
        if self.model.cluster and self.residual_df + 1 < _FEW:
            notes.append(f"Clustered errors are unreliable with only {self.residual_df + 1:.0f} clusters.")
        if self.estimator in (*APART, "gls"):
            return notes
        sparse = [
            f"{self.responses[i]} and {self.responses[j]}"
            for i, j in combinations(range(len(self.responses)), 2)
            if system.pairs[i, j] < min(_FEW, system.observations[i], system.observations[j])
        ]
        if sparse:
            notes.append(f"Fewer than {_FEW} rows have both of {listing(sparse)}, so their correlation is a guess.")
        # A total that was rounded is not exactly the sum of its parts.
        close = dependent(self.estimate.covariance, _NEARLY_SINGULAR, 0.05) | adding_up(system, _NEARLY_SINGULAR, 0.05)
        if close.any():
            notes.append(
                f"The equations {chosen(self.responses, close)} nearly determine one another, so the standard "
                "errors may be far too small. If one response is computed from the others, leave it out."
            )
        return notes
