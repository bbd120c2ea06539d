"""Measures of how well predictions match observations, for all responses at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.families import Family


@dataclass(frozen=True)
class Cells:
    """Tables of responses by rows. An unobserved cell has weight zero and y zero."""

    y: Floats
    predicted: Floats
    weight: Floats
    family: Family
    theta: Floats


def _mean(values: Floats, weight: Floats) -> Floats:
    return np.asarray((values * weight).sum(1) / weight.sum(1))


def _varies(values: Floats, weight: Floats) -> Floats:
    """One for a response whose observed cells differ, else NaN. Rounding can give a constant a tiny variance."""
    seen = weight > 0
    return np.where(values.max(1, where=seen, initial=-np.inf) > values.min(1, where=seen, initial=np.inf), 1.0, np.nan)


def _weight_below(values: Floats, weight: Floats) -> Floats:
    """For each cell, the weight of the response's smaller values plus half that of its equal ones: a mid-rank."""
    order = np.argsort(values, axis=1)
    ordered, mass = np.take_along_axis(values, order, 1), np.take_along_axis(weight, order, 1)
    through, edge = mass.cumsum(1), np.ones((len(values), 1), bool)
    rises = ordered[:, 1:] > ordered[:, :-1]
    before_ties = np.maximum.accumulate(np.where(np.hstack([edge, rises]), through - mass, 0), 1)
    after_ties = np.minimum.accumulate(np.where(np.hstack([rises, edge]), through, np.inf)[:, ::-1], 1)[:, ::-1]
    below = np.empty(values.shape)
    np.put_along_axis(below, order, (before_ties + after_ties) / 2, 1)
    return below


def tjur_r2(cells: Cells) -> Floats:
    return _mean(cells.predicted, cells.weight * cells.y) - _mean(cells.predicted, cells.weight * (1 - cells.y))


def auc(cells: Cells) -> Floats:
    absent = cells.weight * (1 - cells.y)
    return np.asarray(_mean(_weight_below(cells.predicted, absent), cells.weight * cells.y) / absent.sum(1))


def presence_auc(cells: Cells) -> Floats:
    return auc(replace(cells, y=1.0 * (cells.y > 0)))


def spearman_where_present(cells: Cells) -> Floats:
    return spearman(replace(cells, weight=cells.weight * (cells.y > 0)))


def deviance(cells: Cells) -> Floats:
    seen = cells.weight > 0
    each = cells.weight * cells.family.deviance(cells.y, cells.predicted, cells.theta[:, None])
    return np.where(seen.any(1), each.sum(1, where=seen), np.nan)


def rmse(cells: Cells) -> Floats:
    return np.sqrt(_mean((cells.y - cells.predicted) ** 2, cells.weight))


def _variance(values: Floats, weight: Floats) -> Floats:
    return _mean((values - _mean(values, weight)[:, None]) ** 2, weight) * _varies(values, weight)


def r2(cells: Cells) -> Floats:
    return 1 - rmse(cells) ** 2 / _variance(cells.y, cells.weight)


def spearman(cells: Cells) -> Floats:
    weight = cells.weight
    first, second = (_weight_below(v, weight) - weight.sum(1, keepdims=True) / 2 for v in (cells.y, cells.predicted))
    return np.asarray(_mean(first * second, weight) / np.sqrt(_variance(first, weight) * _variance(second, weight)))


@dataclass(frozen=True)
class Measure:
    title: str
    meaning: str
    compute: Callable[[Cells], Floats]
    """One value for each response; NaN where it is undefined."""
    suits: Callable[[Sequence[Family]], bool]
    """Whether it means the same for models of all these families."""


def _all_binary(families: Sequence[Family]) -> bool:
    return all(family.values == "0 or 1" for family in families)


def _have_zeros(families: Sequence[Family]) -> bool:
    """Amounts that are often exactly zero. A table of mixed families has no one kind of response."""
    amounts = [one for one in families if one.name not in ("mixed", "ordinal") and not one.has_units]
    return (
        len(amounts) == len(families)
        and not _all_binary(amounts)
        and all(one.valid(np.zeros((1, 1))).all() for one in amounts)
    )


def same_kind(families: Sequence[Family]) -> bool:
    """Whether they take the same values, so that their densities and deviances compare."""
    return len({frozenset(one.values for one in family.each(1)) for family in families}) == 1


MEASURES = {
    "tjur_r2": Measure(
        "Tjur R²", "mean prediction at presences minus that at absences; higher is better", tjur_r2, _all_binary
    ),
    "auc": Measure("AUC", "the chance that a presence ranks above an absence; 0.5 is guessing", auc, _all_binary),
    "spearman": Measure(
        "Rank correlation",
        "Spearman's, of observed and predicted; higher is better",
        spearman,
        lambda families: not _all_binary(families) and not all(family.has_units for family in families),
    ),
    "presence_auc": Measure(
        "Presence AUC",
        "the chance that a site with the species ranks above one without; 0.5 is guessing",
        presence_auc,
        _have_zeros,
    ),
    "present_spearman": Measure(
        "Rank correlation where present",
        "Spearman's, at the sites with the species; higher is better",
        spearman_where_present,
        _have_zeros,
    ),
    "r2": Measure(
        "R²",
        "one minus the squared error over the variance; higher is better",
        r2,
        lambda families: all(family.has_units for family in families),
    ),
    "rmse": Measure("RMSE", "root mean squared error; lower is better", rmse, lambda f: not _all_binary(f)),
    "deviance": Measure(
        "Deviance",
        "summed over the rows; lower is better",
        deviance,
        same_kind,
    ),
}
