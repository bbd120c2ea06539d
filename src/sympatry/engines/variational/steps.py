"""The steps of a sweep. Each is a Newton step for many independent blocks at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.variational.elimination import Elimination, own_inverse
from sympatry.engines.variational.expectation import Expectation
from sympatry.engines.variational.population import Population
from sympatry.engines.variational.state import State
from sympatry.model.community import Community
from sympatry.numerics.batched import apply

FIELD_SLACK = 1e-3
"""An incomplete factor gives a change of the objective only to about this."""
_LONGEST_STEP = 3.0


def first_share(community: Community, step: Floats) -> Floats:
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
    slack: float = 1e-7
    """How far a block's objective may fall, for errors in computing it."""

    def whole(self) -> State:
        return self.moved(self.share)

    def guarded(self, start: Expectation, expect: Callable[[State], Expectation]) -> tuple[Expectation, bool]:
        """Shorten the step of each block that it would harm. Also says whether the whole step was good."""
        before, share = self.value(start), self.share
        floor = before - self.slack - 1e-11 * np.abs(before)
        for halvings in range(9):
            trial = expect(self.moved(share))
            failed = ~(self.value(trial) >= floor)
            if not failed.any():
                break
            share = np.where(failed, share / 2 ** (1 + halvings) if halvings < 6 else 0, share)
        return trial, halvings == 0


def between(share: Floats, old: Floats, new: Floats) -> Floats:
    return old + share[:, None, None] * (new - old)


def for_species(community: Community, now: Expectation, population: Population) -> Step:
    state, slopes = now.state, now.for_species()
    inverse = own_inverse(slopes.curvature + population.by_species, community.own)
    step = apply(inverse, slopes.gradient - population.pulls(population.deviations(state)))
    covariance = state.covariance
    if community.pooled:
        apart = slopes.damping is not slopes.curvature
        covariance = own_inverse(slopes.damping + population.by_species, community.own) if apart else inverse

    def moved(share: Floats) -> State:
        effects = state.effects + share[:, None] * step
        own = now.own_step.taken(share, effects) if now.own_step else None
        return replace(state, effects=effects, covariance=between(share, state.covariance, covariance), own=own)

    share = first_share(community, step if now.own_step is None else np.c_[step, now.own_step.step[..., 0]])
    share /= np.maximum(
        share * (step[:, community.bends] / -state.effects[:, community.bends]).max(1, initial=0) / 0.8, 1
    )
    slack = FIELD_SLACK if state.own and not state.own.lattice.field.fill else 1e-7
    return Step(moved, lambda at: at.by_species + population.species_terms(at.state), share, slack)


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

    return Step(moved, value, first_share(community, gamma_step.reshape(1, -1)))
