"""Runs chains for a set number of draws or until they have converged."""

import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from sympatry.arguments import whole_number
from sympatry.engines.mcmc.checkpoints import Checkpoint, Progress
from sympatry.engines.mcmc.diagnostics import LEAST_ESS
from sympatry.engines.mcmc.shared import Shared
from sympatry.engines.mcmc.team import Chain, Draws, Show, Team, progress_bar
from sympatry.errors import SympatryError
from sympatry.limits import check_memory

__all__ = ["Draws", "Run", "chosen_seed", "run_chains"]

MOST_ITERATIONS = 32_000
"""A chain, after warm-up, when running until converged."""
MAX_CHAINS, MAX_ITERATIONS = 1000, 10**9
_FIRST_DRAWS, _MOST_KEPT, _MOST_BYTES = 2000, 8000, 6e8  # over all chains
_FAR_SHORT = 6


class Judged(Protocol):
    @property
    def shortfall(self) -> float: ...

    @property
    def ridge_shortfall(self) -> float:
        """Of the quantities that costlier moves would help."""


Outcome = TypeVar("Outcome", bound=Judged)


@dataclass(frozen=True)
class Run:
    chains: int
    draws: int | None
    warmup: int
    seed: int
    jobs: int | None
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        for name, least in {"chains": 1, "draws": 1, "warmup": 0, "seed": 0, "jobs": 1}.items():
            value = None if (name, getattr(self, name)) == ("jobs", -1) else getattr(self, name)
            optional = value is None and name in ("draws", "jobs")
            object.__setattr__(self, name, None if optional else whole_number(name, value, least))
        if self.chains > MAX_CHAINS or max(self.warmup, self.draws or 0) > MAX_ITERATIONS:
            raise SympatryError(f"The limits are {MAX_CHAINS:,} chains, and {MAX_ITERATIONS:,} of draws or of warmup.")
        if self.checkpoint:
            self.checkpoint.claim(seed=self.seed, chains=self.chains, warmup=self.warmup)


def chosen_seed(seed: int | None, checkpoint: Checkpoint | None) -> int:
    """The user's, else that of the run to be continued, else a new one."""
    if seed is not None:
        return seed
    return int(checkpoint.earlier["seed"]) if checkpoint and checkpoint.earlier else secrets.randbits(32)


def run_chains(
    run: Run, new_chain: Callable[[np.random.Generator], Chain], judge: Callable[[Draws, int], Outcome]
) -> Outcome:
    """`judge` turns (chain, draw, ...) arrays and their thinning into a result, which says how far it falls short.

    Each chain has its own stream of random numbers, so the draws do not depend on `jobs`. `new_chain` is a partial
    whose arguments hold all that the chains share.
    """
    shared = Shared(new_chain)
    _check_room(run, new_chain)
    if run.checkpoint and run.checkpoint.earlier:
        progress, chains = run.checkpoint.restore(shared)
    else:
        progress, chains = Progress(), [new_chain(rng) for rng in np.random.default_rng(run.seed).spawn(run.chains)]
    with progress_bar() as show:
        sitting = _Sitting(run, Team(chains, shared, run.jobs), progress, show)
        return sitting.until_converged(judge) if run.draws is None else judge(sitting.exactly(run.draws), progress.thin)


def _check_room(run: Run, new_chain: Callable[[np.random.Generator], Chain]) -> None:
    if run.draws and (count := run.draws * run.chains) > _MOST_KEPT:
        with np.errstate(all="ignore"):
            size = sum(values.nbytes for values in new_chain(np.random.default_rng(0)).draw(1, 1).values())
        # Once as sampled, once on the user's scale, and once more while they are summarised.
        check_memory(3.0 * size * count, f"Keeping {count:,} draws", "Ask for fewer, or leave out draws=.")


@dataclass
class _Sitting:
    """A run, or what is left of one."""

    run: Run
    team: Team
    progress: Progress
    show: Show
    unsaved: bool = False

    def exactly(self, draws: int) -> Draws:
        progress, count = self.progress, max(draws - self.progress.count, 0)
        # A short last batch uses the random numbers differently, so a longer run must continue from before it.
        short = count % self.team.draws_a_batch(progress.thin)
        progress.pending = None
        self._advance(count - short)
        self._save()
        self._advance(short, saving=False)
        return {name: np.ascontiguousarray(values[:, :draws]) for name, values in progress.draws().items()}

    def until_converged(self, judge: Callable[[Draws, int], Outcome]) -> Outcome:
        progress, chains = self.progress, self.run.chains
        first = math.ceil(_FIRST_DRAWS / min(chains, 8))
        if progress.pending is None:
            progress.pending = max(first - progress.count, 0)
        while True:
            self._advance(progress.pending)
            outcome = judge(progress.draws(), progress.thin)
            if outcome.shortfall <= 1 or progress.done >= MOST_ITERATIONS:
                self._save()
                return outcome
            shortfall, on_ridges = outcome.shortfall, outcome.ridge_shortfall
            del outcome
            lag = on_ridges * progress.done * chains / LEAST_ESS
            if on_ridges > _FAR_SHORT and all(chain.escalate(lag) for chain in self.team.chains):
                # The new moves need tuning, and the slow draws would only drag down those to come.
                progress.warmed, progress.done, progress.thin, progress.pending, progress.parts = 0, 0, 1, first, []
                continue
            aim = min(progress.done * float(np.clip(1.25 * shortfall, 1.5, 4)), MOST_ITERATIONS)
            size = sum(values[0, 0].nbytes for values in progress.draws().values())
            while aim / progress.thin > max(np.clip(_MOST_BYTES / size, _FIRST_DRAWS, _MOST_KEPT) / chains, 500):
                progress.parts = [{name: values[:, 1::2] for name, values in progress.draws().items()}]
                progress.thin *= 2
            progress.pending = math.ceil((aim - progress.done) / progress.thin)

    def _advance(self, count: int, saving: bool = True) -> None:
        progress, run = self.progress, self.run
        planned = run.warmup + progress.done + count * progress.thin
        for warmed, draws in self.team.advance(progress.warmed, run.warmup, count, progress.thin):
            before = progress.count
            progress.parts += [draws] if draws else []
            progress.warmed += warmed
            progress.done += (progress.count - before) * progress.thin
            if progress.pending is not None:
                progress.pending -= progress.count - before
            self.unsaved = True
            if saving and run.checkpoint and run.checkpoint.due:
                self._save()
            self.show(progress.warmed + progress.done, planned)

    def _save(self) -> None:
        if self.run.checkpoint and self.unsaved:
            self.run.checkpoint.save(self.progress, self.team.chains, self.team.shared)
        self.unsaved = False
