"""Advances chains side by side: in threads, processes or a cluster, or one by one when that is sooner."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.shared import Shared
from sympatry.numerics.threads import one_blas_thread
from sympatry.parallel import available, run_all

Draws: TypeAlias = dict[str, Floats]
Show: TypeAlias = Callable[[int, int], None]
"""Takes the iterations done and those planned."""

WORTH_SHARING = {True: 0.1, False: 2.5}
"""The seconds of work from which threads (for compiled chains) or processes repay their start."""
_SECONDS_A_STRETCH = 1.5  # between looks at the progress bar and the keyboard
_UNPACKED: dict[str, Shared] = {}
"""In a worker, the groundwork of its latest run."""


class Chain(Protocol):
    batch: int
    """Iterations are always run in batches of this size, so that how they are shared out changes nothing."""
    compiled: bool
    """Whether whole batches run in compiled code, so that threads can run chains side by side."""

    def warm(self, rates: Floats) -> None:
        """One iteration for each rate of adaptation."""

    def escalate(self, lag: float) -> bool:
        """Take up costlier moves, since some quantity needs this many iterations an effective draw. False if none."""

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


class _Stretch(NamedTuple):
    parts: list[Draws]
    seconds_a_batch: float


def _run(chain: Chain, batches: list[_Batch]) -> _Stretch:
    parts, started = [], time.perf_counter()
    # A proposal may overflow; its density is then not a number and it is refused.
    with one_blas_thread(), np.errstate(all="ignore"):
        for rates, count, thin in batches:
            if count:
                parts.append(chain.draw(count, thin))
            else:
                chain.warm(rates)
    return _Stretch(parts, (time.perf_counter() - started) / len(batches))


def _run_in_worker(
    token: str, parcel: bytes | None, state: bytes, batches: list[_Batch]
) -> tuple[bytes, _Stretch] | None:
    """None asks for the parcel: this worker is new, or has served another run since."""
    if (shared := _UNPACKED.get(token)) is None:
        if parcel is None:
            return None
        _UNPACKED.clear()
        shared = _UNPACKED[token] = Shared.unpack(parcel)
    stretch = _run(chain := shared.loads(state), batches)
    return shared.dumps(chain), stretch


def _joined(stretches: list[_Stretch]) -> Draws:
    joined = {}
    for name in stretches[0].parts[0] if stretches[0].parts else ():
        values = np.concatenate([part[name] for stretch in stretches for part in stretch.parts])
        joined[name] = values.reshape(len(stretches), len(values) // len(stretches), *values.shape[1:])
    return joined


class Team:
    def __init__(self, chains: list[Chain], shared: Shared, jobs: int | None) -> None:
        self.chains, self.shared = chains, shared
        self.prefer = "threads" if chains[0].compiled else "processes"
        workers, self.same_memory = (1, True) if jobs == 1 else available(self.prefer)
        self.jobs, self.sharing, self.delivered = min(len(chains), jobs or workers), False, False
        self.on_cluster = jobs != 1 and not available("threads")[1]
        """Even one worker or one chain then belongs there, and not on the machine that sends the work."""
        self.seconds_a_batch: float | None = None

    def draws_a_batch(self, thin: int) -> int:
        return max(self.chains[0].batch // thin, 1)

    def advance(self, warmed: int, warmup: int, count: int, thin: int) -> Iterator[tuple[int, Draws]]:
        """Finish the warm-up, then draw. After each stretch, gives its iterations of warm-up and its draws."""
        size, step = self.chains[0].batch, self.draws_a_batch(thin)
        warming, drawing = range(warmed, warmup, size), range(0, count, step)

        def planned() -> Iterator[_Batch]:
            for start in warming:
                yield _Batch((np.arange(start, min(start + size, warmup)) + 5.0) ** -0.6, 0, 1)
            for start in drawing:
                yield _Batch(np.zeros(0), min(step, count - start), thin)

        batches, left = planned(), len(warming) + len(drawing)
        while left:
            # The first batch runs here: it compiles the kernels for any workers, and tells what a batch costs.
            length = 1
            if self.seconds_a_batch is not None:
                length += int(_SECONDS_A_STRETCH * self.jobs / len(self.chains) / self.seconds_a_batch)
                worth = self.seconds_a_batch * left * len(self.chains) > WORTH_SHARING[self.same_memory]
                self.sharing |= worth and (self.jobs > 1 or self.on_cluster)
            stretch = list(islice(batches, length))
            done = self._run_all(stretch)
            left, self.seconds_a_batch = left - len(stretch), min(each.seconds_a_batch for each in done) + 1e-6
            yield sum(len(batch.rates) for batch in stretch), _joined(done)

    def _run_all(self, batches: list[_Batch]) -> list[_Stretch]:
        if not self.sharing:
            return [_run(chain, batches) for chain in self.chains]
        if self.same_memory:
            return run_all((partial(_run, chain, batches) for chain in self.chains), self.jobs, self.prefer)
        done: dict[int, _Stretch] = {}
        while waiting := [i for i in range(len(self.chains)) if i not in done]:
            send = partial(_run_in_worker, self.shared.token, None if self.delivered else self.shared.parcel)
            tasks = (partial(send, self.shared.dumps(self.chains[i]), batches) for i in waiting)
            answers = run_all(tasks, max(self.jobs, 2), self.prefer)  # with one job, joblib would run them here
            self.delivered = all(answers)
            for i, answer in zip(waiting, answers, strict=True):
                if answer:
                    self.chains[i], done[i] = self.shared.loads(answer[0]), answer[1]
        return [done[i] for i in range(len(self.chains))]
