"""Runs chains side by side, for a set number of draws or until they have converged."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
from joblib import Parallel, cpu_count, delayed

from sympatry.arrays import Floats
from sympatry.errors import SympatryError

Draws: TypeAlias = dict[str, Floats]

MOST_ITERATIONS = 32_000
"""A chain, after warm-up, when running until converged."""
_FIRST_DRAWS, _MOST_KEPT, _MOST_BYTES = 2000, 8000, 6e8  # over all chains


class Chain(Protocol):
    batch: int
    """How many iterations to run between looks at the progress bar and the keyboard."""

    def warm(self, rates: Floats) -> None:
        """One iteration for each rate of adaptation."""

    def draw(self, count: int, thin: int) -> Draws:
        """Each quantity at every `thin`-th iteration, along a first axis of length `count`."""


class Judged(Protocol):
    @property
    def shortfall(self) -> float: ...


Outcome = TypeVar("Outcome", bound=Judged)


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise SympatryError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


@dataclass(frozen=True)
class Run:
    chains: int
    draws: int | None
    warmup: int
    seed: int
    jobs: int | None

    def __post_init__(self) -> None:
        for name, least in {"chains": 1, "draws": 1, "warmup": 0, "seed": 0, "jobs": 1}.items():
            value = None if (name, getattr(self, name)) == ("jobs", -1) else getattr(self, name)
            optional = value is None and name in ("draws", "jobs")
            object.__setattr__(self, name, None if optional else whole_number(name, value, least))


class _Progress:
    def __init__(self) -> None:
        self.stop = Event()
        self.advance: Callable[[int], None] = lambda iterations: None
        self.aim: Callable[[int], None] = lambda total: None


@contextmanager
def _progress() -> Iterator[_Progress]:
    progress = _Progress()
    try:
        if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
            yield progress
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Sampling")
            progress.advance = lambda iterations: bar.advance(task, iterations)
            progress.aim = lambda total: bar.update(task, total=total)
            yield progress
    finally:
        progress.stop.set()  # after Ctrl-C, the chains' threads must not run on


def _advance(chain: Chain, warmup: int, count: int, thin: int, progress: _Progress) -> list[Draws]:
    rates, parts, step = (np.arange(warmup) + 5.0) ** -0.6, [], max(chain.batch // thin, 1)
    # A proposal may overflow; its density is then not a number and it is refused.
    with np.errstate(all="ignore"):
        for start in range(0, warmup, chain.batch):
            if not progress.stop.is_set():
                chain.warm(rates[start : start + chain.batch])
                progress.advance(min(chain.batch, warmup - start))
        for start in range(0, count, step):
            if not progress.stop.is_set():
                parts.append(chain.draw(min(step, count - start), thin))
                progress.advance(min(step, count - start) * thin)
    return parts


def _joined(chains: list[list[Draws]]) -> Draws:
    joined = {name: np.concatenate([part[name] for parts in chains for part in parts]) for name in chains[0][0]}
    return {
        name: values.reshape(len(chains), len(values) // len(chains), *values.shape[1:])
        for name, values in joined.items()
    }


def run_chains(
    run: Run, new_chain: Callable[[np.random.Generator], Chain], judge: Callable[[Draws, int], Outcome]
) -> Outcome:
    """`judge` turns (chain, draw, ...) arrays and their thinning into a result, which says how far it falls short.

    Each chain has its own stream of random numbers, so the draws do not depend on `jobs`.
    """
    chains = [new_chain(rng) for rng in np.random.default_rng(run.seed).spawn(run.chains)]
    jobs = min(run.chains, run.jobs or cpu_count())
    warmup, thin, count, done = run.warmup, 1, run.draws or math.ceil(_FIRST_DRAWS / min(run.chains, 8)), 0
    kept: Draws = {}
    with _progress() as progress, Parallel(jobs, require="sharedmem") as parallel:
        while True:
            progress.aim(run.chains * (run.warmup + done + count * thin))
            new = _joined(parallel(delayed(_advance)(chain, warmup, count, thin, progress) for chain in chains))
            kept = {name: np.concatenate([kept[name], new[name]], axis=1) for name in kept} or new
            warmup, done = 0, done + count * thin
            outcome = judge(kept, thin)
            if run.draws or outcome.shortfall <= 1 or done >= MOST_ITERATIONS:
                return outcome
            aim = min(done * float(np.clip(1.25 * outcome.shortfall, 1.5, 4)), MOST_ITERATIONS)
            del outcome, new
            size = sum(values[0, 0].nbytes for values in kept.values())
            while aim / thin * run.chains > np.clip(_MOST_BYTES / size, _FIRST_DRAWS, _MOST_KEPT) and aim / thin > 500:
                kept, thin = {name: values[:, 1::2] for name, values in kept.items()}, thin * 2
            count = math.ceil((aim - done) / thin)
