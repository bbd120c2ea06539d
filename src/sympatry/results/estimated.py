"""What every likelihood fit of a `Model` has: estimates with Wald intervals, and information criteria."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sympatry.arrays import Floats
from sympatry.families import Law
from sympatry.model.rows import Rows
from sympatry.results.modelled import Modelled
from sympatry.results.storage import Labelled

Z = 1.959963984540054
NORMAL_DRAWS = 1000
"""How many draws from the fitted normal stand behind an interval of a prediction."""


def wald(estimate: Floats, se: Floats, quantile: float = Z) -> Floats:
    return np.array([estimate, se, estimate - quantile * se, estimate + quantile * se])


def log_wald(estimate: Floats, relative_se: Floats) -> Floats:
    """For a positive quantity, whose interval is symmetric on the log scale."""
    reach = np.exp(np.minimum(Z * relative_se, 300))
    return np.array([estimate, estimate * relative_se, estimate / reach, estimate * reach])


def limited_wald(estimate: Floats, se: Floats, low: Floats, high: Floats) -> Floats:
    """For a quantity above `low`, symmetric on the log scale; or between two limits, on the logit scale."""
    bounded = np.isfinite(high)
    span = np.where(bounded, high - low, 1)
    share = np.clip((estimate - low) / span, 1e-300, np.where(bounded, 1 - 1e-15, np.inf))
    rest = 1 - share * bounded
    odds = log_wald(share / rest, se / (span * share * rest))[2:]
    return np.array([estimate, se, *(low + span * odds / (1 + odds * bounded))])


class Estimated(Modelled):
    estimates: dict[str, Floats]
    parameter_count: int
    """What AIC counts: the parameters that are not integrated out."""

    @abstractmethod
    def _marginal(self) -> tuple[float, str]: ...

    @abstractmethod
    def central_predictors(self, rows: Rows) -> Iterator[tuple[Floats, Floats, Law]]:
        """The normal laws of eta, each with the response's law given eta, whose equal mixture is the prediction."""

    def statistics(self, name: str) -> Floats:
        return self.estimates[name]

    @cached_property
    def _likelihood(self) -> tuple[float, str]:
        return self._marginal()

    @property
    def loglik(self) -> float:
        """The marginal log-likelihood, computed when first asked for."""
        return self._likelihood[0]

    @property
    def loglik_method(self) -> str:
        return self._likelihood[1]

    @property
    def observations(self) -> int:
        """The observed cells."""
        return int(self.observed().notna().to_numpy().sum())

    def _criterion(self, penalty: float) -> float:
        return -2 * self.loglik + penalty * self.parameter_count

    @property
    def aic(self) -> float:
        return self._criterion(2)

    @property
    def aicc(self) -> float:
        spare = self.observations - self.parameter_count - 1
        return self._criterion(2 * self.observations / spare) if spare > 0 else np.inf

    @property
    def bic(self) -> float:
        return self._criterion(float(np.log(self.observations)))

    def stored_estimates(self) -> dict[str, Labelled]:
        return {name: (("statistic", *self.dimensions[name]), self.statistics(name)) for name in self.estimates}
