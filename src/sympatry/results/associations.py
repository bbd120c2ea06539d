"""Correlations between species, of several kinds. Each is an inner product of one vector a species, in each draw."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.tables import as_names
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError, check_choice
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.partitioning import variances
from sympatry.results.scenarios import At, checked, read_rows, typical, typical_places
from sympatry.results.shares import centred, root_of
from sympatry.results.summaries import value_columns

if TYPE_CHECKING:
    from sympatry.results.community import CommunityResult

KINDS = ("residual", "environmental", "total", "partial")
_HELD_CELLS = 2**22


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-150))


def _latent(result: "CommunityResult", draws: Draws, term: str | None, at: At) -> Floats:
    """Vectors whose inner products are the covariances that latent terms give a new unit."""
    row = read_rows(result, pd.DataFrame(typical_places(result) | typical(result) | checked(result, at), [0]))
    positions = result.latent_positions(term)
    # A constrained term has no residual part. Asked for alone, it gives the correlations that its axes imply.
    effects, parts = result.term_effects(row, draws), []
    for position in [k for k in positions if result.random[k].residual] or positions:
        effect = replace(effects[position], sds=np.ones((1, effects[position].factors, 1)))
        effect = effect if result.random[position].on else replace(effect, values=0 * effect.values)
        parts.append(effect.slopes(np.zeros(1))[..., 0])
        if effect.quadratic:
            parts.append(np.sqrt(2) * effect.bends()[..., 0])
    return np.concatenate(parts, axis=2)


def _environmental(result: "CommunityResult", draws: Draws) -> Floats:
    """Likewise for the covariates' part of eta over the fitted rows, with what they explain of constrained factors."""
    design = centred(result.setup.training.covariates)
    parts = [draws["beta"][..., : design.shape[1]] @ root_of(design).T] if design.any() else []
    if ordinated := [position for position, term in enumerate(result.random) if term.on]:
        # As in the partition, these are taken to be independent of the other covariates.
        effects = result.term_effects(result.setup.training.as_new(*ordinated), draws)
        for effect in (effects[position] for position in ordinated):
            columns = effect.columns(effect.values).swapaxes(1, 2)
            roots = np.linalg.qr(columns - columns.mean(1, keepdims=True), mode="r") / np.sqrt(columns.shape[1])
            parts.append(effect.loadings @ roots.swapaxes(1, 2))
    return np.concatenate([np.zeros((*draws["beta"].shape[:2], 0)), *parts], axis=2)


def _partial(loadings: Floats, noise: Floats) -> Floats:
    """By Woodbury's identity, the precision of (loadings loadings' + noise) is 1 / noise less a matrix of low rank."""
    floor = 1e-12 * (loadings**2).sum(2) + 1e-300
    vectors, sizes, _ = np.linalg.svd(loadings / np.sqrt(np.maximum(noise, floor))[..., None], full_matrices=False)
    vectors *= (sizes / np.hypot(1, sizes))[:, None]
    return np.asarray(vectors / np.sqrt(np.maximum(1 - (vectors**2).sum(2, keepdims=True), 1e-15)))


def _vectors(result: "CommunityResult", term: str | None, kind: str, at: At) -> Floats:
    draws = result.parameter_draws()
    if kind == "environmental":
        if term is not None or at:
            raise SympatryError("Environmental associations are of all covariates over the fitted rows. Give no term.")
        if not (environmental := _environmental(result, draws)).size:
            raise SympatryError("The model has no covariate, so there are no environmental associations.")
        return _unit(environmental)
    latent = _latent(result, draws, term, at)
    if kind == "partial":
        values = variances(result)[1]
        own = [k - len(result.random) - 1 for k, one in enumerate(result.random) if one.loadings == "own"]
        return _partial(latent, values[..., [*own, -1]].sum(2))
    if kind == "total" and not any(result.random[k].residual for k in result.latent_positions(term)):
        latent = latent[..., :0]
    return _unit(latent if kind == "residual" else np.concatenate([latent, _environmental(result, draws)], axis=2))


def _estimate(result: "CommunityResult", term: str | None, kind: str, at: At) -> Floats:
    """One vector a species, whose inner products are the estimates."""
    check_choice("association of kind", kind, KINDS)
    if kind == "residual" and not checked(result, at):
        terms = [result.random[position] for position in result.latent_positions(term)]
        if not any(one.quadratic or one.varying for one in terms):
            return result.latent_directions(term)
    vectors = _vectors(result, term, kind, at)
    return np.asarray(vectors.swapaxes(0, 1).reshape(vectors.shape[1], -1) / np.sqrt(len(vectors)))


def associations(
    result: "CommunityResult", term: str | None = None, kind: str = "residual", at: At = None
) -> pd.DataFrame:
    """Correlations between species on the link scale, species by species.

    term: one latent term, by its label or its group. By default, all of them together.
    kind: "residual" is of the latent terms, "environmental" of the covariates' effects and "total" of both.
        "partial" is residual, given all other species and with the family's own noise counted.
    at: the covariates' values, for associations that change with them. By default they are typical.
    """
    with one_blas_thread():
        directions = _estimate(result, term, kind, at)
        correlations = np.clip(directions @ directions.T, -1, 1)
    np.fill_diagonal(correlations, 1)
    return pd.DataFrame(correlations, result.responses, result.responses)


def species_positions(responses: list[str], species: str | Iterable[str] | None) -> Ints:
    if species is None:
        return np.arange(len(responses))
    names = list(dict.fromkeys(as_names(species)))
    for name in names:
        check_choice("species", name, responses)
    return np.array([responses.index(name) for name in names], int)


def association_pairs(
    result: "CommunityResult",
    term: str | None = None,
    kind: str = "residual",
    at: At = None,
    species: Iterable[str] | None = None,
) -> pd.DataFrame:
    """`associations` as a row for each pair of species, or of those named, with a 95 % interval.

    `support` is the probability that the association is positive.
    """
    chosen, names = species_positions(result.responses, species), np.array(result.responses)
    if len(chosen) < 2:
        raise SympatryError("An association is between two species. Name at least two.")
    with one_blas_thread():
        directions, vectors = _estimate(result, term, kind, at)[chosen], _vectors(result, term, kind, at)[:, chosen]
        parts, step = [], max(_HELD_CELLS // (len(vectors) * len(chosen)), 1)
        for start in range(0, len(chosen) - 1, step):
            block = slice(start, start + step)
            first, second = np.triu_indices(len(chosen[block]), 1, len(chosen) - start)
            draws = (vectors[:, block] @ vectors[:, start:].swapaxes(1, 2))[:, first, second]
            estimate = (directions[block] @ directions[start:].T)[first, second]
            keys = {"species": names[chosen[start + first]], "with": names[chosen[start + second]]}
            parts.append(pd.DataFrame(keys | value_columns(draws.clip(-1, 1), estimate.clip(-1, 1), support=True)))
    return pd.concat(parts, ignore_index=True)
