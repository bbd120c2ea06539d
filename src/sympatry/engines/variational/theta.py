"""The family's parameters in the variational fit: the bound's derivatives in them, and their step."""

from dataclasses import dataclass, replace

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.engines.variational.cutoffs import Cutoffs
from sympatry.engines.variational.elimination import own_inverse
from sympatry.engines.variational.expectation import Expectation, Integrator
from sympatry.engines.variational.population import Population
from sympatry.engines.variational.state import State
from sympatry.engines.variational.steps import Step
from sympatry.model.community import Community, common_information
from sympatry.numerics.batched import apply, semidefinite
from sympatry.numerics.threads import side_by_side

_STEP = 0.01  # of the finite differences
_RELUCTANCE = 0.01  # a precision that keeps effects which the data hardly determine from following theta far


@dataclass(frozen=True)
class Slopes:
    """Of each species' expected log-likelihood."""

    gradient: Floats
    information: Floats
    """(species, slots, slots): minus the second derivative."""
    across: Floats
    """(species, columns, slots): the same between effects and theta, through the mean of eta."""


def _has_many_cutoffs(integrator: Integrator) -> bool:
    family = integrator.community.observations.family
    return family.name == "ordinal" and family.size > 2


def slopes(integrator: Integrator, here: Expectation) -> Slopes:
    if _has_many_cutoffs(integrator):
        return Slopes(*Cutoffs(integrator, here.state.theta).slopes(here))
    return slopes_one_by_one(integrator, here)


def slopes_one_by_one(integrator: Integrator, here: Expectation) -> Slopes:
    theta, predictor = here.state.theta, here.predictor
    size, normaliser = theta.shape[1], integrator.community.observations.normaliser
    steps, pairs = _STEP * np.eye(size), integrator.community.observations.family.coupled()
    thetas = [theta + move for move in (*steps, *-steps, *(steps[a] + steps[b] for a, b in pairs))]
    rises = np.array([normaliser(moved) for moved in thetas]) - here.by_species - here.charge
    pulls = np.empty((2 * size, *here.state.effects.shape))

    def add(tiles: list[slice]) -> None:
        for tile in tiles:
            mean, variance = predictor.moments(tile)
            for number, moved in enumerate(thetas):
                cells = integrator.cells(mean, variance, moved, tile)
                rises[number, tile] += cells.density.sum(1)
                if number < 2 * size:
                    pulls[number, tile] = predictor.against(cells.score, tile)

    side_by_side(add, integrator.tile_lanes())
    above, below, both = np.split(rises, [size, 2 * size])
    information = -(above + below).T[:, None] * np.eye(size)
    for (a, b), rise in zip(pairs, both, strict=True):
        information[:, a, b] = information[:, b, a] = above[a] + above[b] - rise
    across = (pulls[size:] - pulls[:size]).transpose(1, 2, 0) / (2 * _STEP)
    return Slopes((above - below).T / (2 * _STEP), information / _STEP**2, across)


def information(integrator: Integrator, state: State) -> Floats:
    return semidefinite(slopes(integrator, Expectation(integrator, state)).information)


def cell_slopes(integrator: Integrator, mean: Floats, variance: Floats, theta: Floats, tile: slice) -> Floats:
    """Minus each cell's second derivative in a slot and in eta's mean, then its variance: (2 slots, species, rows)."""
    low, high = integrator.community.observations.theta_range
    free = ((low + 1e-6 < theta) & (theta < high - 1e-6))[tile]
    if _has_many_cutoffs(integrator):
        cells = Cutoffs(integrator, theta).cell_slopes(mean, variance, tile) * free.T[:, None, :, None]
        return cells.reshape(-1, *mean.shape)
    cells = np.empty((theta.shape[1], 2, *mean.shape))
    for slot, step in enumerate(_STEP * np.eye(theta.shape[1])):
        below, above = (integrator.cells(mean, variance, moved, tile) for moved in (theta - step, theta + step))
        cells[slot] = (below.score - above.score) / (2 * _STEP), (above.damping - below.damping) / (4 * _STEP)
        cells[slot] *= free[:, slot, None]
    return cells.reshape(-1, *mean.shape)


def _safe_inverse(information: Floats, gradient: Floats, free: Mask) -> Floats:
    """Among the free entries. Its step is at most one on each axis, as that of a value heading for zero would be."""
    among = free[:, None] & free[:, :, None]
    values, axes = np.linalg.eigh(np.where(among, information, np.eye(free.shape[1])))
    values = np.maximum(np.abs(values), np.abs(apply(axes.swapaxes(1, 2), gradient * free)) + 1e-9)
    return np.asarray((axes / values[:, None]) @ axes.swapaxes(1, 2) * among)


def _newton(community: Community, theta: Floats, gradient: Floats, information: Floats) -> Floats:
    layout, (low, high) = community.observations.layout, community.observations.theta_range

    def unblocked(pull: Floats) -> Mask:
        return ~(((theta <= low + 1e-9) & (pull < 0)) | ((theta >= high - 1e-9) & (pull > 0)))

    within = _safe_inverse(information, gradient, layout.own & unblocked(gradient))
    step = apply(within, gradient)
    if layout.shared.any():
        members, slots = layout.common()
        follow = np.eye(theta.shape[1]) - within @ information
        left = apply(follow.swapaxes(1, 2), gradient)
        pull = (left[:, slots] * members).sum(0)[None]
        free = (unblocked(layout.agreed(left))[:, slots] * members).sum(0, keepdims=True) > 0
        common = apply(_safe_inverse(common_information(information @ follow, members, slots)[None], pull, free), pull)
        step += apply(follow, (members * common) @ np.eye(theta.shape[1])[slots])
    return np.clip(theta + step, low, high) - theta


def for_theta(integrator: Integrator, state: State, population: Population) -> Step:
    """A Newton step in which the effects follow, since a cut-off or an excess of zeros trades against the intercept."""
    community, law = integrator.community, population.theta
    here = Expectation(integrator, state, species=True)
    mine, theirs = slopes(integrator, here), here.for_species()
    stiffness = theirs.curvature + population.by_species + _RELUCTANCE * np.eye(community.width)
    drag = -own_inverse(stiffness, community.own) @ mine.across
    gradient = mine.gradient - law.precision * (state.theta - law.mean)
    gradient += apply(drag.swapaxes(1, 2), theirs.gradient - population.pulls(population.deviations(state)))
    bend = mine.information + mine.across.swapaxes(1, 2) @ drag + law.precision[:, None] * np.eye(gradient.shape[1])
    step = _newton(community, state.theta, np.nan_to_num(gradient), np.nan_to_num(bend))
    if law.pooled:
        known, variance = law.posterior(semidefinite(mine.information))
        state = replace(state, theta_information=known, theta_variance=variance)
    follows, together = apply(drag, step), law.layout.shared.any()

    def moved(share: Floats) -> State:
        return replace(
            state, theta=state.theta + share[:, None] * step, effects=state.effects + share[:, None] * follows
        )

    def value(at: Expectation) -> Floats:
        terms = at.by_species + population.species_terms(replace(state, theta=at.state.theta, effects=at.state.effects))
        return np.asarray(terms.sum(keepdims=True) if together else terms)

    return Step(moved, value, np.ones(1 if together else len(step)))
