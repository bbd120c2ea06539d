"""Starting values from the principal axes of residuals. None depends on the order of rows, species or terms."""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.linalg import eigh

from sympatry.arrays import Floats, Ints
from sympatry.engines.variational.fields import FieldLaw
from sympatry.engines.variational.own_effects import OwnLaw
from sympatry.engines.variational.state import State
from sympatry.engines.variational.theta_law import first_law
from sympatry.model.community import Community
from sympatry.model.lattice import along_nodes
from sympatry.model.level import Level
from sympatry.numerics.threads import lanes, side_by_side

_SPARE_AXES, _CELLS_A_LANE = 4, 1_000_000


def _axes(residuals: Floats, count: int) -> Floats:
    """The leading left singular vectors, scaled to unit variance; zero beyond the rank."""
    units, species = residuals.shape
    long = residuals if species < units else residuals.T
    parts = [long[lane] for lane in lanes(len(long), long.size, _CELLS_A_LANE, most=4)]
    gram = reduce(np.add, side_by_side(lambda part: part.T @ part, parts))
    values, vectors = eigh(gram, subset_by_index=(max(len(gram) - count, 0), len(gram) - 1))
    kept = values > 1e-9 * max(values[-1], 1e-9)
    if species < units:
        vectors = residuals @ vectors / np.sqrt(np.where(kept, values, 1))
    axes = np.zeros((units, count))
    axes[:, : len(values)] = (vectors * kept)[:, ::-1] * np.sqrt(units)
    return axes * np.where((axes**3).sum(0) < 0, -1, 1)


def _residuals(community: Community, eta: Floats, theta: Floats) -> Floats:
    """Pearson residuals with their tails pulled in, less what the covariates explain: (rows, species)."""
    observations = community.observations
    residuals = np.empty((community.rows, community.species))
    offset, inverse = community.offset - community.offset.mean(), np.linalg.pinv(community.covariates)

    def fill(tile: slice) -> None:
        block = np.arcsinh(observations.residuals(eta[tile, None] + offset, theta, tile))
        block -= block @ inverse @ community.covariates
        residuals[:, tile] = (block / (block.std(1, keepdims=True) + 1e-9)).T

    side_by_side(fill, observations.tiles())
    return residuals


def _coarseness(level: Level) -> tuple[int, bool, bool]:
    return level.size, not level.shared, level.lattice is None


def _smoothed(level: Level, means: Floats) -> Floats:
    """What the level's structure would keep of each column, were it noisy."""
    assert level.lattice is not None
    spread = FieldLaw.start(level.lattice, False, np.zeros((1, level.size, 1)), 2.0).spread
    forces = along_nodes(level.lattice.to_nodes, spread.sites[..., 0] * means)
    return np.asarray(along_nodes(level.lattice.to_units, spread.factor.solve(forces))[0])


def _scores(community: Community, residuals: Floats, count: int) -> list[list[Floats]]:
    """Sets of scores for all levels. Coarser levels take their share of the residuals first."""
    rng = np.random.default_rng(0)
    options: dict[int, list[Floats]] = {}
    for position, level in sorted(enumerate(community.levels), key=lambda item: _coarseness(item[1])):
        means = residuals
        if not np.array_equal(level.index, np.arange(level.size)):
            means = level.total(residuals)
            means /= np.maximum(np.bincount(level.index, minlength=level.size), 1)[:, None]
        if level.lattice is not None:
            means = _smoothed(level, means)
        if level.shared:
            common = means.mean(1, keepdims=True)
            options[position] = [common / (common.std() + 1e-9)] * count
            residuals -= common[level.index]
            continue
        axes = _axes(means, level.rank + _SPARE_AXES * (count > 1))
        leading = axes[:, : level.rank].copy()
        mixtures = np.linalg.qr(rng.standard_normal((count - 1, axes.shape[1], level.rank)))[0]
        options[position] = [leading, *(axes @ mixtures)]
        if len(options) < len(community.levels):
            residuals -= leading[level.index] @ (leading.T @ means / level.size)
    return [[options[position][number] for position in sorted(options)] for number in range(count)]


def _with_scores(community: Community, state: State, scores: list[Floats]) -> State:
    for position, (level, values) in enumerate(zip(community.levels, scores, strict=True)):
        state = state.with_level(position, values, state.score_covariance[position])
        if level.lattice is not None:
            state = state.with_field(position, FieldLaw.start(level.lattice, community.flat, values[None], 10.0))
    return state


def blank(community: Community) -> State:
    """Species at their overall level, and every score at zero."""
    observations, species = community.observations, community.species
    eta, theta = observations.start
    effects, gamma = np.zeros((species, community.width)), np.zeros(community.free.shape)
    constant = np.linalg.lstsq(community.covariates.T, np.ones(community.rows))[0]
    effects[:, : len(constant)] = np.outer(eta - community.offset.mean(), constant * community.own[: len(constant)])
    for level in community.levels:
        gamma[0, level.columns] = 0.3 * min(1 / community.traits[:, 0].max(), 1) * level.shared
        effects[:, level.columns] = community.traits @ gamma[:, level.columns]
    effects[:, community.bends] = 0.1
    if community.pooled:
        gamma[1:] = np.linalg.lstsq(community.traits[:, 1:], effects)[0] * community.free[1:]
    covariance = np.tile(np.diag(0.1 * community.own * community.pooled), (species, 1, 1))
    spreads: list[Floats] = [np.tile(0.2 * np.eye(level.rank), (level.size, 1, 1)) for level in community.levels]

    own = OwnLaw.start(community, community.own_lattice, effects) if community.own_lattice else None
    scores: list[Floats] = [np.zeros((level.size, level.rank)) for level in community.levels]
    return _with_scores(
        community, State(effects, covariance, gamma, scores, spreads, theta, *first_law(community), own=own), scores
    )


def starts(community: Community, most: int) -> list[State]:
    """Up to `most` different states: the first takes each level's leading axes, the others mixtures of more."""
    residuals, state = _residuals(community, *community.observations.start), blank(community)
    sets = _scores(community, residuals, most if community.latent_levels else 1)
    return [_with_scores(community, state, scores) for scores in sets]


def resumed(community: Community, whole: Community, fitted: State, rows: Ints) -> State:
    """For a community of some rows of a `whole` one, a start from the fit to that."""
    state, change = blank(community), np.eye(community.width)
    if community.rows > len(rows):  # a hurdle's table has its rows twice
        rows = np.r_[rows, rows + whole.rows // 2]
    # The two are whitened differently. Covariates that differ by species are not in the common design.
    common = np.flatnonzero(community.covariates.any(1))
    change[np.ix_(common, common)] = np.linalg.lstsq(
        community.covariates[common].T, whole.covariates[common][:, rows].T
    )[0]
    gamma = fitted.gamma @ change.T * community.free
    effects = np.where(community.own, fitted.effects @ change.T, community.traits @ gamma)
    covariance = change @ fitted.covariance @ change.T * np.outer(community.own, community.own)
    state = replace(state, effects=effects, covariance=covariance, gamma=gamma)
    if state.own:
        state = replace(state, own=OwnLaw.start(community, state.own.field.spread.lattice, effects))
    if community.observations.layout.names == whole.observations.layout.names:
        theta = np.clip(fitted.theta, *community.observations.theta_range)
        state = replace(
            state, theta=theta, theta_information=fitted.theta_information, theta_variance=fitted.theta_variance
        )
    for position, (level, larger) in enumerate(zip(community.levels, whole.levels, strict=True)):
        scores, spreads = state.scores[position].copy(), state.score_covariance[position].copy()
        scores[level.index] = fitted.scores[position][larger.index[rows]]
        spreads[level.index] = fitted.score_covariance[position][larger.index[rows]]
        state = state.with_level(position, scores, spreads)
    return _with_scores(community, state, state.scores)
