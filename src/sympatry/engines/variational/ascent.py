"""Maximises the bound: sweeps of block steps, extrapolated by Anderson's method whenever that does better."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sympatry.arrays import Ints
from sympatry.engines.invariance import Shift
from sympatry.engines.variational import levels, steps
from sympatry.engines.variational.expectation import Expectation, Integrator
from sympatry.engines.variational.population import Population
from sympatry.engines.variational.relatives import Relatives
from sympatry.engines.variational.start import resumed, starts
from sympatry.engines.variational.state import State
from sympatry.engines.variational.theta import for_theta
from sympatry.engines.variational.theta_law import refreshed
from sympatry.model.community import Community
from sympatry.numerics.anderson import Anderson

TOLERANCE = 3e-4
_FOLD_TOLERANCE = 0.01  # a fold only predicts, which the last slow steps hardly change
_RELATIVE_TOLERANCE = 1e-8  # a larger table has more parameters to share what is left to gain
MOST_SWEEPS = 1000
_AGREEING_STARTS = 4  # once so many have reached the best optimum, no more are tried
_STRUCTURED_SLACK = 0.01  # fields' parameters move by rules that are right only to first order
_CELLS_FOR_STARTS = 10_000  # small tables have more local optima, and get this many cells' worth of starts


@dataclass(frozen=True)
class Optimum:
    state: State
    bound: float
    sweeps: int
    converged: bool
    integrator: Integrator


class _Climb:
    def __init__(
        self, community: Community, classic: bool, shifts: list[Shift], start: State, nodes: Ints | None = None
    ) -> None:
        self.community, self.shifts = community, shifts
        self.integrator = Integrator(community, classic, np.full(community.species, 3) if nodes is None else nodes)
        self.anderson = Anderson()
        self.sweeps, self.gains = 0, [np.inf, np.inf]
        self.slack = _STRUCTURED_SLACK * community.structured
        self.stuck = self.trusted = False
        """Whether the last guarded sweep needed no guard, so that only the end of the next need be checked."""
        self._move_to(start)

    def _terms(self, at: Expectation, population: Population) -> tuple[float, float]:
        """The objective, and the bound within it."""
        state = at.state
        likelihood = at.by_species.sum() + state.score_terms
        species = population.species_terms(state).sum()
        own = state.own.terms(state.covariance).sum() if state.own else 0
        objective = likelihood + species + population.penalty + population.gamma_term(state.gamma)
        return float(objective), float(likelihood + (species if self.community.pooled else own))

    def _move_to(self, state: State) -> None:
        self.now = Expectation(self.integrator, state, species=True)
        self.population = Population(self.community, state)
        self.objective, self.bound = self._terms(self.now, self.population)

    def _guarded_sweep(self) -> State:
        """Cannot lower the objective, but takes a pass over the table to check each step."""
        community, population, at, whole = self.community, self.population, self.now, []

        def take(step: steps.Step, species: bool = False, rows: bool = False) -> Expectation:
            trial, good = step.guarded(at, partial(Expectation, self.integrator, species=species, rows=rows))
            whole.append(good)
            return trial

        tied = not community.own.all()
        at = take(steps.for_species(community, at, population), species=tied, rows=not tied)
        if tied:
            at = take(steps.for_tied(community, at, population), rows=True)
        for position, shift in enumerate(self.shifts):
            at = take(levels.for_level(community, at, position, shift), rows=position + 1 < len(self.shifts))
        if community.dispersed:
            at = take(for_theta(self.integrator, at.state, population))
        self.trusted = all(whole) and self.sweeps > 0
        return at.state

    def _trusting_sweep(self) -> State:
        community, population = self.community, self.population
        state = steps.for_species(community, self.now, population).whole()
        if not community.own.all():
            state = steps.for_tied(community, self.now, population, state).whole()
        for position, shift in enumerate(self.shifts):
            state = levels.for_level(community, Expectation(self.integrator, state, rows=True), position, shift).whole()
        return for_theta(self.integrator, state, population).whole() if community.dispersed else state

    def _leaps(self, before: State, after: State, floor: float) -> bool:
        """Move to the extrapolation of the sweeps, if the objective there is above the floor."""
        leap = self.anderson.extrapolate(before.heeded(), after.heeded(), after.flat())
        if leap is None:
            return False
        state, bends = after.shaped(leap), self.community.bends
        np.clip(state.theta, *self.community.observations.theta_range, out=state.theta)
        state.effects[:, bends] = np.maximum(state.effects[:, bends], after.effects[:, bends] / 4)
        self._move_to(state)
        if not self.objective >= floor:
            self.anderson.forget()
        return self.objective >= floor

    def _sweep(self) -> None:
        start, before, trusted = (self.now, self.population, self.objective, self.bound), self.objective, self.trusted
        swept = self._trusting_sweep() if trusted else self._guarded_sweep()
        self.sweeps += 1
        if np.isfinite(swept.flat()).all():
            population = Population(self.community, swept)
            floor = before - refreshed(start[0].state, swept) - 1e-10 * abs(before) - self.slack
            settled = levels.settle(self.community, swept, population, self.shifts)
            if settled.own and swept.own:
                floor += settled.own.refreshed(self.community, swept.own)
            if not self._leaps(start[0].state, settled, floor):
                self._move_to(settled)
            if self.objective >= floor or not trusted:
                self.gains.append(abs(self.objective - before))
                self._choose_nodes()
                return
        (self.now, self.population, self.objective, self.bound), self.trusted = start, False
        if not trusted:  # the same sweep would only fail again
            self.stuck, self.gains = True, [np.inf, np.inf]

    def _choose_nodes(self) -> None:
        nodes, needed = self.integrator.nodes, self.now.nodes_needed
        if self.gains[-1] < 1:  # near the end rules only grow, or two of them could take turns for ever
            needed = np.maximum(needed, nodes)
        if self.integrator.uses_nodes and (needed != nodes).any():
            self.integrator.nodes = needed
            self._move_to(self.now.state)

    def borrow(self, relatives: Relatives, tolerance: float) -> None:
        """Climb on with a tree, renewing before each sweep what the species tell each other."""
        self.gains, self.anderson = [np.inf, np.inf], Anderson()
        while self.sweeps < MOST_SWEEPS and not (self.stuck or self.converged(tolerance)):
            before = self.objective - relatives.next_gain_beyond
            self.now.state = relatives.refreshed(self.now.state, self.now.for_species(), self.population)
            self.population = Population(self.community, self.now.state)
            self.objective, self.bound = self._terms(self.now, self.population)
            self._sweep()
            self.gains[-1] = max(self.gains[-1], abs(self.objective - before))

    def converged(self, tolerance: float) -> bool:
        return max(self.gains[-2:]) < tolerance + self.slack / 10 + _RELATIVE_TOLERANCE * abs(self.objective)

    def optimum(self, tolerance: float) -> Optimum:
        state = levels.on_principal_axes(self.community, self.now.state)
        return Optimum(state, self.bound, self.sweeps, self.converged(tolerance), self.integrator)

    def run(self, tolerance: float, most_sweeps: int) -> None:
        while self.sweeps < most_sweeps and not (self.stuck or self.converged(tolerance)):
            self._sweep()


def maximise(community: Community, classic: bool = False, rough: bool = False) -> Optimum:
    """Climb from each start until the best is plain, and from that one to the top. A rough fit stops early."""
    shifts = [Shift(community, level) for level in community.levels]
    most = int(np.clip(_CELLS_FOR_STARTS // community.observations.y.size, 1, 3 if community.structured else 20))
    # Trial points may overflow or leave the positive definite cone; their objective is then NaN and they are refused.
    with np.errstate(all="ignore"):
        climbs: list[_Climb] = []
        for start in starts(community, most):
            climbs.append(_Climb(community, classic, shifts, start))
            climbs[-1].run(0.05, 100)
            best = max(climbs, key=lambda climb: climb.objective)
            if sum(climb.objective > best.objective - 0.2 for climb in climbs) >= _AGREEING_STARTS:
                break
        if community.kinship:
            best.borrow(Relatives(community, community.kinship), TOLERANCE)
        elif not rough:
            best.run(TOLERANCE, MOST_SWEEPS)
    return best.optimum(TOLERANCE)


def maximise_again(community: Community, whole: Optimum, rows: Ints) -> Optimum:
    """For some rows of a table that has been fitted, starting from that fit."""
    shifts, before = [Shift(community, level) for level in community.levels], whole.integrator
    with np.errstate(all="ignore"):
        start = resumed(community, before.community, whole.state, rows)
        climb = _Climb(community, before.classic, shifts, start, before.nodes.copy())
        if community.kinship:
            climb.borrow(Relatives(community, community.kinship), _FOLD_TOLERANCE)
        else:
            climb.run(_FOLD_TOLERANCE, MOST_SWEEPS)
    return climb.optimum(_FOLD_TOLERANCE)
