"""The steps of a sweep. Each is a Newton step for many independent blocks at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.invariance import Laws, Shift
from sympatry.engines.variational.elimination import Elimination, own_inverse
from sympatry.engines.variational.expectation import Expectation, second_moment
from sympatry.engines.variational.population import EXTRA_SPECIES, Population, score_terms
from sympatry.engines.variational.state import State
from sympatry.model.community import Community
from sympatry.numerics.batched import apply, inverses

_LONGEST_STEP = 3.0


def _limit(community: Community, step: Floats) -> Floats:
    """The share of each block's step to try first. A curved likelihood cannot be trusted far."""
    if community.observations.family.is_normal:
        return np.ones(len(step))
    return np.asarray(_LONGEST_STEP / np.abs(step).max(1, initial=_LONGEST_STEP))


@dataclass(frozen=True)
class Step:
    """A step for each of some independent blocks."""

    moved: Callable[[Floats], State]
    """The state after each block has taken its share of its step."""
    value: Callable[[Expectation], Floats]
    """Each block's part of the objective."""
    share: Floats

    def whole(self) -> State:
        return self.moved(self.share)

    def guarded(self, start: Expectation, expect: Callable[[State], Expectation]) -> tuple[Expectation, bool]:
        """Shorten the step of each block that it would harm. Also says whether the whole step was good."""
        before, share = self.value(start), self.share
        floor = before - 1e-7 - 1e-11 * np.abs(before)
        for halvings in range(9):
            trial = expect(self.moved(share))
            failed = ~(self.value(trial) >= floor)
            if not failed.any():
                break
            share = np.where(failed, share / 2 ** (1 + halvings) if halvings < 6 else 0, share)
        return trial, halvings == 0


def _between(share: Floats, old: Floats, new: Floats) -> Floats:
    return old + share[:, None, None] * (new - old)


def for_species(community: Community, now: Expectation, population: Population) -> Step:
    state, slopes = now.state, now.for_species()
    inverse = own_inverse(slopes.curvature + population.by_species, community.own)
    step = apply(inverse, slopes.gradient - population.pulls(population.deviations(state)))
    covariance = state.covariance
    if community.pooled:
        covariance = own_inverse(slopes.damping + population.by_species, community.own) if now.classic else inverse

    def moved(share: Floats) -> State:
        effects = state.effects + share[:, None] * step
        return replace(state, effects=effects, covariance=_between(share, state.covariance, covariance))

    return Step(moved, lambda at: at.by_species + population.species_terms(at.state), _limit(community, step))


def for_tied(community: Community, now: Expectation, population: Population, base: State | None = None) -> Step:
    """Step gamma, with every species' deviations adjusting, for the columns that only gamma can move.

    Taken from a `base` that has the species' own step, it completes the joint Newton step.
    """
    state, slopes = now.state, now.for_species()
    system = Elimination(community, slopes.curvature, population)
    pull = population.pulls(population.deviations(state))
    gradient = community.traits.T @ pull - state.gamma * population.gamma_precision
    gradient = gradient[community.free] + np.einsum("jc,jcf->f", slopes.gradient - pull, system.response)
    gamma_step = np.zeros_like(state.gamma)
    gamma_step[community.free] = np.linalg.solve(system.schur, gradient)
    step, start = system.response @ gamma_step[community.free], base or state

    def moved(share: Floats) -> State:
        return replace(start, effects=start.effects + share * step, gamma=start.gamma + share * gamma_step)

    def value(at: Expectation) -> Floats:
        total = (at.by_species + population.species_terms(at.state)).sum(keepdims=True)
        return np.asarray(total + population.gamma_term(at.state.gamma))

    return Step(moved, value, _limit(community, gamma_step.reshape(1, -1)))


def _holding_force(covariates: Floats, inverse: Floats, free_scores: Floats) -> Floats:
    """The Lagrange force on each unit that keeps a Newton step's scores orthogonal to the covariates."""
    (units, count), rank = covariates.shape, inverse.shape[1]
    weighted = (covariates[:, :, None] * inverse.reshape(units, 1, -1)).reshape(units, -1)
    system = (covariates.T @ weighted).reshape(count, count, rank, rank).swapaxes(1, 2)
    multipliers = np.linalg.solve(system.reshape(count * rank, count * rank), (covariates.T @ free_scores).ravel())
    return np.asarray(covariates @ multipliers.reshape(count, rank))


def for_level(community: Community, now: Expectation, position: int, shift: Shift) -> Step:
    """Scores stay orthogonal to the covariates, as they are at any unpooled optimum.

    Pooling would otherwise pay them to drift along the covariates until coefficients and loadings are uncorrelated.
    New sites have no such drift, so their predictions would be biased.
    """
    state, slopes = now.state, now.for_rows()
    level, scores, covariance = community.levels[position], state.scores[position], state.score_covariance[position]
    own = slice(level.columns.start - len(community.covariates), level.columns.stop - len(community.covariates))
    inverse = inverses(level.total(slopes.curvature[:, own, own]) + np.eye(level.rank))
    step = apply(inverse, level.total(slopes.gradient[:, own]) - scores)
    force = _holding_force(shift.unit_covariates, inverse, scores + step)
    step -= apply(inverse, force)
    if now.classic:
        inverse = inverses(level.total(slopes.damping[:, own, own]) + np.eye(level.rank))

    def moved(share: Floats) -> State:
        return state.with_level(position, scores + share[:, None] * step, _between(share, covariance, inverse))

    def value(at: Expectation) -> Floats:
        means, spread = at.state.scores[position], at.state.score_covariance[position]
        return np.asarray(level.total(at.by_row) + score_terms(means, spread) - np.einsum("gh,gh->g", force, means))

    return Step(moved, value, _limit(community, step))


def transformed(community: Community, state: State, position: int, matrix: Floats) -> State:
    """Multiply a level's loadings by a matrix and its scores by the inverse, which leaves eta as it is."""
    columns, inverse = community.levels[position].columns, np.linalg.inv(matrix)
    change = np.eye(community.width)
    change[columns, columns] = matrix
    state = state.with_level(
        position, state.scores[position] @ inverse.T, inverse @ state.score_covariance[position] @ inverse.T
    )
    covariance = change.T @ state.covariance @ change
    return replace(state, effects=state.effects @ change, gamma=state.gamma @ change, covariance=covariance)


def settle(community: Community, state: State, population: Population, shifts: list[Shift]) -> State:
    """Make the moves that leave the likelihood unchanged: gamma, and each level's shift and scale."""
    laws = Laws(community, state.gamma, population.precision, population.gamma_precision)
    if community.pooled and state.cavity is None:
        laws.regress(state.effects)
    state = replace(state.shaped(state.flat()), gamma=laws.gamma)
    for position, (level, shift) in enumerate(zip(community.levels, shifts, strict=True)):
        columns, scores, change = level.columns, state.scores[position], np.eye(community.width)
        change[: len(community.covariates), columns] = -shift.centre(state.effects, scores, state.gamma)
        state = replace(state, covariance=change @ state.covariance @ change.T)

        scatter, count = second_moment(scores, state.score_covariance[position]), float(level.size)
        if level.shared:
            weight = population.gamma_precision[columns] * state.gamma[0, columns] ** 2
            scatter *= 2 * count / (count + np.sqrt(count**2 + 4 * weight * scatter))
        elif community.pooled:
            scatter += community.prior.loading_scale * population.precision[columns, columns]
            count += EXTRA_SPECIES
        values, vectors = np.linalg.eigh(scatter / count)
        state = transformed(community, state, position, vectors * np.sqrt(values) @ vectors.T)
    return state
