"""Leave-one-out cross-validation by importance sampling, and WAIC (Vehtari, Gelman and Gabry 2017)."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from sympatry.arguments import whole_number
from sympatry.arrays import Floats, Ints
from sympatry.errors import SympatryError, SympatryWarning, listing
from sympatry.formula import Units
from sympatry.numerics.pareto import smoothed_log_weights
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.additive import Additive
from sympatry.results.conditioning import CACHED_CELLS, Conditioning

WORST_SHAPE = 0.7


def nested(inner: Ints, outer: Ints) -> bool:
    """Whether each unit of one grouping of the rows lies within one unit of another."""
    owner = np.zeros(inner.max() + 1, int)
    owner[inner] = outer
    return bool((owner[inner] == outer).all())


def units_by(table: pd.DataFrame, by: str | None) -> Units:
    if not isinstance(by, str | None):
        raise SympatryError(f"by is the name of one column, not {by!r}.")
    return Units.learn([] if by is None else [by], table)


@dataclass(frozen=True, repr=False)
class Criterion:
    name: str
    unit: str
    """What is left out."""
    integrated: list[str]
    """The terms whose values in that unit are integrated out."""
    pointwise: pd.DataFrame
    """For each unit, its `elpd` and `parameters`; and `pareto_k`, which says whether importance sampling works."""

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over the units. Higher is better."""
        return float(self.pointwise["elpd"].sum())

    @property
    def se(self) -> float:
        return float(self.pointwise["elpd"].std() * np.sqrt(len(self.pointwise)))

    @property
    def parameters(self) -> float:
        """The effective number of parameters."""
        return float(self.pointwise["parameters"].sum())

    @property
    def unreliable(self) -> list[str]:
        return list(self.pointwise.index[self.pointwise["pareto_k"] > WORST_SHAPE])

    def cautions(self) -> list[str]:
        message = (
            f"{self.name} is unreliable for {len(self.unreliable)} of {len(self.pointwise)} units, which sway the fit "
            f"too much (Pareto k above {WORST_SHAPE}): {listing(self.unreliable, 4)}. cross_validate refits instead."
        )
        return [message] * bool(self.unreliable)

    def __repr__(self) -> str:
        integrated = f", with its values of {' and '.join(self.integrated)} integrated out" * bool(self.integrated)
        lines = [
            f"{self.name}, leaving out {self.unit}{integrated}",
            f"elpd {self.elpd:.1f} (SE {self.se:.1f}), {self.parameters:.1f} effective parameters",
        ]
        return "\n".join(lines + [f"Caution: {caution}" for caution in self.cautions()])


def _integrated(result: Additive, index: Ints, by: str | None) -> list[int]:
    positions = [
        k for k, units in enumerate(result.setup.training.units) if nested(units, index) and result.can_forget(k)
    ]
    for k in positions:
        term = result.random[k]
        linked = any(part.structure != "independent" for part in term.parts)
        if linked and not nested(index, result.setup.training.units[k]):
            raise SympatryError(
                f"A group of {by} holds several units of {term.label}, which would inform one another when it is left "
                f"out. Use cross_validate(result, by={by!r})."
            )
    return positions


def log_likelihoods(result: Additive, by: str | None, draws: int) -> tuple[pd.DataFrame, list[str]]:
    """Observed units by draws, and the terms that are integrated out."""
    if result.model.weights is not None and not result.family.has_units:
        raise SympatryError("With weights=, a row is not one observation to leave out. Use cross_validate.")
    units = units_by(result.table, by)
    positions = _integrated(result, units.index, by)
    rows, y = result.setup.training.as_new(*positions), result.observed().to_numpy(float).T
    condition, chosen = Conditioning(result, rows, y, scoring=True), result.some_draws(whole_number("draws", draws, 2))
    with one_blas_thread():
        by_row = np.concatenate([condition(batch).evidence for batch in result.batches(rows, chosen, CACHED_CELLS)])
    table = pd.DataFrame(by_row.T).groupby(units.index).sum(skipna=False)
    table.index = pd.Index(units.labels, name=by)
    observed = np.bincount(units.index, ~np.isnan(y).all(0)) > 0
    return table[observed], [result.random[k].label for k in positions]


def criterion_of(table: pd.DataFrame, name: str, unit: str, integrated: list[str]) -> Criterion:
    """From the log-likelihoods of units by draws."""
    values: Floats = np.clip(np.nan_to_num(table.to_numpy(), nan=-np.inf), -1e100, None)
    within = logsumexp(values, axis=1) - np.log(values.shape[1])
    weights, shape = smoothed_log_weights(-values)
    elpd = within - values.var(1, ddof=1) if name == "WAIC" else logsumexp(weights + values, axis=1)
    pointwise = pd.DataFrame({"elpd": elpd, "parameters": within - elpd, "pareto_k": shape}, table.index)
    criterion = Criterion(name, unit, integrated, pointwise)
    for caution in criterion.cautions():
        warnings.warn(caution, SympatryWarning, stacklevel=4)
    return criterion


def _criterion(result: Additive, name: str, by: str | None, draws: int) -> Criterion:
    table, integrated = log_likelihoods(result, by, draws)
    return criterion_of(table, name, "one row" if by is None else f"one group of {by}", integrated)


def loo(result: Additive, by: str | None = None, draws: int = 1000) -> Criterion:
    """How well each row, or each group of the column `by`, is predicted without it, from at most `draws` draws.

    All species of a unit are left out together, and random terms' values that belong to it alone are integrated out.
    """
    return _criterion(result, "PSIS-LOO", by or result.model.visits, draws)


def waic(result: Additive, by: str | None = None, draws: int = 1000) -> Criterion:
    """As `loo`, by the widely applicable information criterion. -2 times its `elpd` is on the scale of AIC."""
    return _criterion(result, "WAIC", by or result.model.visits, draws)
