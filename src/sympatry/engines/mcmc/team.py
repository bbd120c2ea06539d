"""Advances chains side by side: in threads or processes, or one by one when that is sooner."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from joblib import Parallel, cpu_count, delayed

from sympatry.arrays import Floats
from sympatry.numerics.threads import one_blas_thread

Draws: TypeAlias = dict[str, Floats]
Show: TypeAlias = Callable[[int, int], None]
"""Takes the iterations done and those planned."""

WORTH_SHARING = {True: 0.1, False: 2.5}
"""The seconds of work from which threads (for compiled chains) or processes repay their start."""
_SECONDS_A_STRETCH = 1.5  # between looks at the progress bar and the keyboard


class Chain(Protocol):
    batch: int
    """Iterations are always run in batches of this size, so that how they are shared out changes nothing."""
    compiled: bool
    """Whether whole batches run in compiled code, so that threads can run chains side by side."""

    def warm(self, rates: Floats) -> None:
        """One iteration for each rate of adaptation."""

    def draw(self, count: int, thin: int) -> Draws:
        """Each quantity at every `thin`-th iteration, along a first axis of length `count`."""


class _Batch(NamedTuple):
    rates: Floats
    draws: int
    thin: int


@contextmanager
def progress_bar() -> Iterator[Show]:
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        yield lambda done, planned: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Sampling")
        yield lambda done, planned: bar.update(task, completed=done, total=planned)


def _run(chain: Chain, batches: list[_Batch]) -> tuple[Chain, list[Draws], float]:
    parts, started = [], time.perf_counter()
    # A proposal may overflow; its density is then not a number and it is refused.
    with one_blas_thread(), np.errstate(all="ignore"):
        for rates, count, thin in batches:
            if count:
                parts.append(chain.draw(count, thin))
            else:
                chain.warm(rates)
    return chain, parts, (time.perf_counter() - started) / len(batches)


class Team:
    def __init__(self, chains: list[Chain], jobs: int | None, show: Show) -> None:
        self.chains, self.jobs, self.show = chains, min(len(chains), jobs or cpu_count()), show
        self.done, self.sharing = 0, False
        self.seconds_a_batch: float | None = None

    def advance(self, warmup: int, count: int, thin: int) -> list[list[Draws]]:
        """Each chain's draws, in parts."""
        size, threaded = self.chains[0].batch, self.chains[0].compiled
        rates, step = (np.arange(warmup) + 5.0) ** -0.6, max(size // thin, 1)
        batches = [_Batch(rates[start : start + size], 0, 1) for start in range(0, warmup, size)]
        batches += [_Batch(rates[:0], min(step, count - start), thin) for start in range(0, count, step)]
        planned = self.done + warmup + count * thin
        parts: list[list[Draws]] = [[] for _ in self.chains]
        while batches:
            # The first batch runs here: it compiles the kernels for any workers, and tells what a batch costs.
            length = 1
            if self.seconds_a_batch is not None:
                length += int(_SECONDS_A_STRETCH * self.jobs / len(self.chains) / self.seconds_a_batch)
                self.sharing |= self.seconds_a_batch * len(batches) * len(self.chains) > WORTH_SHARING[threaded]
            stretch, batches = batches[:length], batches[length:]
            parallel = Parallel(
                self.jobs if self.sharing else 1, prefer="threads" if threaded else "processes", max_nbytes=None
            )
            chains, drawn, seconds = zip(*parallel(delayed(_run)(chain, stretch) for chain in self.chains), strict=True)
            self.chains, self.seconds_a_batch = list(chains), min(seconds) + 1e-6
            for earlier, new in zip(parts, drawn, strict=True):
                earlier += new
            self.done += sum(len(batch.rates) + batch.draws * batch.thin for batch in stretch)
            self.show(self.done, planned)
        return parts
