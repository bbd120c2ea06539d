"""Steps for a level's scores, and the changes of their basis that leave the likelihood as it is."""

from dataclasses import replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.invariance import Laws, Shift
from sympatry.engines.variational.expectation import Derivatives, Expectation, latent_variances, second_moment
from sympatry.engines.variational.fields import shape_prior
from sympatry.engines.variational.population import EXTRA_SPECIES, Population
from sympatry.engines.variational.state import State
from sympatry.engines.variational.steps import FIELD_SLACK, Step, between, first_share
from sympatry.model.community import Community
from sympatry.model.lattice import along_nodes
from sympatry.model.level import Level
from sympatry.numerics.batched import apply, inverses


def _in_scores(community: Community, now: Expectation, position: int) -> Derivatives:
    """By unit. For features, the chain rule through their mean and covariance."""
    level, slopes, skipped = community.levels[position], now.for_rows(), len(community.covariates)
    own = slice(level.columns.start - skipped, level.columns.stop - skipped)
    gradient, curvature = slopes.gradient[:, own], slopes.curvature[:, own, own]
    if not level.has_features:
        curvature = level.total(curvature)
        damping = level.total(slopes.damping[:, own, own]) if now.classic else curvature
        return Derivatives(level.total(gradient), curvature, damping)
    multiples = level.multiples(now.state.scores[position])
    gradient, curvature = gradient.reshape(multiples.shape), curvature.reshape(*multiples.shape, *multiples.shape[1:])
    half = np.einsum("iahbk,ibk->iahk", curvature, multiples)
    by_row, bend = np.einsum("iah,iah->ih", gradient, multiples), np.einsum("iahk,iah->ihk", half, multiples)
    if not level.quadratic:
        return Derivatives(level.total(by_row), *[level.total(bend)] * 2)
    covariance = now.state.score_covariance[position][level.index]
    by_row += 2 * np.einsum("ihk,ikh->ih", level.of_bends(half), covariance)
    bend += 4 * level.of_bends(level.of_bends(curvature), 2) * covariance
    bend += 2 * level.of_bends(gradient)[:, None] * np.eye(level.rank)
    values, axes = np.linalg.eigh(np.nan_to_num(level.total(bend)))
    floored = axes * np.maximum(values, -0.3 * (level.lattice is None))[:, None] @ axes.swapaxes(1, 2)
    return Derivatives(level.total(by_row), floored, floored)


def _holding_force(covariates: Floats, inverse: Floats, free_scores: Floats) -> Floats:
    """The Lagrange force on each unit that keeps a Newton step's scores orthogonal to the covariates."""
    (units, count), rank = covariates.shape, inverse.shape[1]
    weighted = (covariates[:, :, None] * inverse.reshape(units, 1, -1)).reshape(units, -1)
    system = (covariates.T @ weighted).reshape(count, count, rank, rank).swapaxes(1, 2)
    multipliers = np.linalg.solve(system.reshape(count * rank, count * rank), (covariates.T @ free_scores).ravel())
    return np.asarray(covariates @ multipliers.reshape(count, rank))


def for_level(community: Community, now: Expectation, position: int, shift: Shift) -> Step:
    """Species' own nodes that give way to the scores follow their step, which is then one block."""
    step, state = _for_scores(community, now, position, shift), now.state
    each = next((each for each in now.predictor.yieldings if each.nesting.position == position), None)
    if each is None or (own := state.own) is None:
        return step

    def moved(share: Floats) -> State:
        new = step.moved(share * step.share)
        return replace(new, own=own.given_way(each, new.scores[position] - state.scores[position]))

    def value(at: Expectation) -> Floats:
        return np.asarray(step.value(at).sum(keepdims=True) + (at.state.own or own).terms(state.covariance).sum())

    return Step(moved, value, np.ones(1), FIELD_SLACK)


def _for_scores(community: Community, now: Expectation, position: int, shift: Shift) -> Step:
    """Scores stay orthogonal to the covariates, as they are at any unpooled optimum.

    Pooling would otherwise pay them to drift along the covariates until coefficients and loadings are uncorrelated.
    New sites have no such drift, so their predictions would be biased.
    """
    state, slopes = now.state, _in_scores(community, now, position)
    if position in state.fields:
        return _for_field(community, state, position, slopes, shift)
    level, scores, covariance = community.levels[position], state.scores[position], state.score_covariance[position]
    inverse = inverses(slopes.curvature + np.eye(level.rank))
    step = apply(inverse, slopes.gradient - scores)
    force = _holding_force(shift.unit_covariates, inverse, scores + step)
    step -= apply(inverse, force)
    if now.classic:
        inverse = inverses(slopes.damping + np.eye(level.rank))

    def moved(share: Floats) -> State:
        return state.with_level(position, scores + share[:, None] * step, between(share, covariance, inverse))

    def value(at: Expectation) -> Floats:
        held = np.einsum("gh,gh->g", force, at.state.scores[position])
        return np.asarray(level.total(at.by_row) + at.state.level_terms(position) - held)

    return Step(moved, value, first_share(community, step))


def _for_field(community: Community, state: State, position: int, slopes: Derivatives, shift: Shift) -> Step:
    """Orthogonality is here in the prior's metric."""
    law = state.fields[position]
    target, lattice = law.changed(law.nodes, sites=slopes.curvature[None]), law.spread.lattice
    gradient = (along_nodes(lattice.to_nodes, slopes.gradient[None]) - law.pull).reshape(-1, 1)
    normals = np.einsum("hnk,hg->nhkg", shift.pulls(law.spread.prior[0].T), np.eye(law.nodes.shape[2]))
    normals = normals.reshape(len(gradient), -1)
    solved = target.spread.factor.solve(np.c_[gradient, normals])
    multipliers = np.linalg.solve(normals.T @ solved[:, 1:], normals.T @ (law.nodes.ravel() + solved[:, 0]))
    step, force = (solved[:, 0] - solved[:, 1:] @ multipliers).reshape(law.nodes.shape), normals @ multipliers

    def moved(share: Floats) -> State:
        if share[0] == 1:
            return state.with_field(position, target.changed(law.nodes + step))
        sites = law.spread.sites + share * (target.spread.sites - law.spread.sites)
        return state.with_field(position, law.changed(law.nodes + share * step, sites))

    def value(at: Expectation) -> Floats:
        held = force @ at.state.fields[position].nodes.ravel()
        return np.asarray(at.by_row.sum() + at.state.level_terms(position) - held)

    return Step(moved, value, first_share(community, along_nodes(lattice.to_units, step).reshape(1, -1)), FIELD_SLACK)


def transformed(community: Community, state: State, position: int, matrix: Floats, free: Floats | None = None) -> State:
    """Multiply a level's loadings by a matrix and its scores by the inverse. A field may get new parameters too."""
    level, inverse, change = community.levels[position], np.linalg.inv(matrix), np.eye(community.width)
    change[level.columns, level.columns] = level.expanded(matrix)
    if law := state.fields.get(position):
        state = state.with_field(
            position, law.changed(law.nodes @ inverse.T, matrix.T @ law.spread.sites @ matrix, free)
        )
    else:
        covariance = inverse @ state.score_covariance[position] @ inverse.T
        state = state.with_level(position, state.scores[position] @ inverse.T, covariance)
    return state.recoded(change.T, state.effects @ change, state.gamma @ change)


def _resistance(community: Community, state: State, population: Population, level: Level) -> tuple[Floats, float]:
    """As scores are multiplied by A, the loadings' prior changes by `count` log|A| - tr(A `scatter` A') / 2."""
    if not community.pooled or level.shared:
        return np.zeros((level.rank, level.rank)), 0.0
    blocks = population.precision[level.linear, level.linear].reshape(level.copies, level.rank, level.copies, -1)
    scatter = community.prior.loading_scale * np.einsum("ahak->hk", blocks)
    if level.quadratic:  # the bends scale as the square, which is taken to first order
        bends = population.precision[level.bends, level.bends].reshape(blocks.shape)
        scatter = scatter + 2 * community.prior.loading_scale * np.einsum("ahak->hk", bends)
    return scatter, EXTRA_SPECIES * level.copies * (1 + 2 * level.quadratic)


def _symmetric_root(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(values) @ vectors.T)


def field_system(community: Community, state: State, population: Population, position: int) -> tuple[Floats, Floats]:
    """The gradient and information in the entries of A, and then in each free parameter of each factor."""
    level, law = community.levels[position], state.fields[position]
    (gradient,), (information,), _ = law.slopes(mixing=True)
    (scatter, count), rank = _resistance(community, state, population, level), level.rank
    _, slope, bend = shape_prior(law.spread.lattice, law.spread.free[0])
    gradient += np.r_[(count * np.eye(rank) - scatter).ravel(), slope.T.ravel()]
    information += np.diag(np.r_[np.zeros(rank**2), bend.T.ravel()])
    information[: rank**2, : rank**2] += np.kron(np.eye(rank), scatter + count * np.eye(rank))
    if level.shared:
        weight = population.gamma_precision[level.start] * state.gamma[0, level.start] ** 2
        gradient[0], information[0, 0] = gradient[0] + weight, information[0, 0] + 2 * weight
    return gradient, information


def _tuned(community: Community, state: State, population: Population, position: int) -> State:
    """A Newton step in a field's scale, turn and shapes together, since range and variance lie on a ridge."""
    level, law = community.levels[position], state.fields[position]
    gradient, information = field_system(community, state, population, position)
    rank, step = level.rank, np.zeros_like(gradient)
    moving = np.r_[np.eye(rank).ravel() + (not level.quadratic), np.ones(law.spread.free.size)] > 0
    step[moving] = np.linalg.solve((information + 0.3 * np.eye(len(step)))[np.ix_(moving, moving)], gradient[moving])
    step /= max(np.abs(step[: rank**2]).max() / 0.4, np.abs(step).max(), 1)
    half = step[: rank**2].reshape(rank, rank) / 2
    matrix = np.linalg.solve(np.eye(rank) + half, np.eye(rank) - half)
    state = transformed(community, state, position, matrix, law.spread.free + step[rank**2 :].reshape(-1, rank).T)
    return state.with_field(position, state.fields[position].rebalanced(law.pull @ matrix))


def _centred(community: Community, state: State, position: int, shift: Shift) -> State:
    effects, gamma, law = state.effects.copy(), state.gamma.copy(), state.fields.get(position)
    values, change = (state.scores[position] if law is None else law.nodes[0]).copy(), np.eye(community.width)
    lost = shift.centre(effects, values, gamma, None if law is None else law.spread.prior[0].T)
    change[: len(community.covariates), community.levels[position].columns] = -lost
    state = state.recoded(change, effects, gamma)
    if law is None:
        return state.with_level(position, values, state.score_covariance[position])
    return state.with_field(position, law.changed(values[None]))


def _settled(community: Community, state: State, population: Population, position: int, shift: Shift) -> State:
    """With the level's shift and scale, and a field's parameters, at or near their best."""
    level, law = community.levels[position], state.fields.get(position)
    if shift.directions.size:
        state = _centred(community, state, position, shift)
    if law and not law.spread.all_flat:
        return _tuned(community, state, population, position)
    scatter, count = second_moment(state.scores[position], state.score_covariance[position]), float(level.size)
    if level.shared and law is None:
        weight = population.gamma_precision[level.columns] * state.gamma[0, level.columns] ** 2
        scatter *= 2 * count / (count + np.sqrt(count**2 + 4 * weight * scatter))
    elif law is None:
        added, extra = _resistance(community, state, population, level)
        scatter, count = scatter + added, count + extra
    scatter = (np.diag(scatter.diagonal()) if level.quadratic else scatter) / count
    return transformed(community, state, position, _symmetric_root(scatter + 1e-12 * np.eye(level.rank)))


def settle(community: Community, state: State, population: Population, shifts: list[Shift]) -> State:
    """Make the moves that need no pass over the table: gamma, each level's shift and scale, and fields' parameters."""
    if community.pooled and state.cavity is None:
        laws = Laws(community, state.gamma, population.precision, population.gamma_precision)
        laws.regress(state.effects)
        state = replace(state, gamma=laws.gamma)
    if state.own:
        state = replace(state, own=state.own.tuned(community, state.covariance, latent_variances(community, state)))
    for position, shift in enumerate(shifts):
        state = _settled(community, state, population, position, shift)
    return state


def on_principal_axes(community: Community, state: State) -> State:
    """Factors that cannot be turned are only put in order: of their first parameter, or else of their size."""
    for position, level in enumerate(community.levels):
        loadings, law = state.effects[:, level.start : level.start + level.rank], state.fields.get(position)
        free = None if law is None else law.spread.free
        order = np.argsort(-(free[0, :, 0] if free is not None and free.size else (loadings**2).sum(0)))
        turn = np.eye(level.rank)[:, order] @ level.axes(loadings[:, order], level.turns)
        state = transformed(community, state, position, turn, None if free is None else free[:, order])
    return state
