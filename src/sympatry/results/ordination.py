"""The uncertainty of an ordination, and the directions of covariates in it."""

from collections.abc import Iterable
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.columns import Columns, Factor
from sympatry.data.tables import as_names
from sympatry.numerics.threads import one_blas_thread

if TYPE_CHECKING:
    from sympatry.results.community import CommunityResult


def finest_position(result: "CommunityResult", term: str | None) -> int:
    levels = result.setup.levels
    return max(result.latent_positions(term), key=lambda k: levels[k].size)


def _aligned(result: "CommunityResult", position: int, target: Floats) -> tuple[Floats, Floats]:
    """Draws of the scores and the loadings, each turned so that its loadings face the target (Procrustes)."""
    draws = result.parameter_draws()
    loadings = draws["loadings"][..., result.factors[position]]
    turns = result.setup.levels[position].facing(loadings, target)
    return draws[f"scores_{position}"] @ turns, loadings @ turns


def _error_columns(draws: Floats) -> dict[str, Floats]:
    errors = draws - draws.mean(0)
    covariance = np.einsum("sua,sub->abu", errors, errors) / len(errors)
    sds = np.sqrt(np.einsum("aau->au", covariance))
    columns = {f"se{axis + 1}": sd for axis, sd in enumerate(sds)}
    for a, b in combinations(range(len(sds)), 2):
        columns[f"cor{a + 1}_{b + 1}"] = covariance[a, b] / np.maximum(sds[a] * sds[b], 1e-300)
    return columns


def _covariate_columns(table: pd.DataFrame, names: list[str]) -> dict[str, Floats]:
    """Numbers as they are, and a factor as an indicator of each level."""
    columns: dict[str, Floats] = {}
    for name in names:
        values = Columns(table, "site").read(name)
        if isinstance(values, Factor):
            columns |= {f"{name}: {level}": 1.0 * (values.codes == code) for code, level in enumerate(values.names)}
        else:
            Columns(table, "site").require(name, np.isnan(values))
            columns[name] = values
    return columns


def _correlations(scores: Floats, units: Ints, covariates: Floats) -> Floats:
    """From scores (..., units, axes) and covariates (covariates, rows) to (..., covariates, axes), over the units."""
    means = np.array([np.bincount(units, column, scores.shape[-2]) for column in covariates])
    counts = np.bincount(units, minlength=scores.shape[-2])
    means, scores = means[:, counts > 0] / counts[counts > 0], scores[..., counts > 0, :]
    means, scores = means - means.mean(1, keepdims=True), scores - scores.mean(-2, keepdims=True)
    sizes = np.linalg.norm(means, axis=1)[:, None] * np.linalg.norm(scores, axis=-2, keepdims=True)
    return np.asarray(means @ scores / np.maximum(sizes, 1e-150))


def ordination(
    result: "CommunityResult", term: str | None = None, errors: bool = False, arrows: str | Iterable[str] = ()
) -> pd.DataFrame:
    """Units' scores and species' loadings on the principal axes of one latent term, by default the finest.

    errors: True adds their standard errors (se1, ...) and the correlations of those (cor1_2, ...), over draws that
        are turned to face the estimate.
    arrows: site columns to add as rows of kind "covariate", with their correlation with each axis.
    """
    position = finest_position(result, term)
    table = result.principal_axes(position)
    axes = [name for name in table.columns if name.startswith("axis")]
    scores, loadings = (table.loc[table["kind"] == kind, axes].to_numpy() for kind in ("site", "species"))
    with one_blas_thread():
        draws = list(_aligned(result, position, loadings)) if errors else []
        if columns := _covariate_columns(result.table, as_names(arrows)):
            units, values = result.setup.levels[position].index, np.array(list(columns.values()))
            added = pd.DataFrame(_correlations(scores, units, values), columns=axes)
            table = pd.concat([table, added.assign(kind="covariate", name=list(columns))], ignore_index=True)
            draws += [_correlations(draws[0], units, values)] if errors else []
    return table.assign(**_error_columns(np.concatenate(draws, axis=1))) if errors else table
