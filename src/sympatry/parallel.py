"""Runs tasks through joblib: on this machine, or on whatever cluster joblib has been given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TypeVar

from sympatry.errors import SympatryError, from_extra

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_SECONDS_TO_CONNECT = 10


def run_all(tasks: Iterable[Callable[[], Answer]], jobs: int | None, prefer: str = "threads") -> list[Answer]:
    """The tasks' answers, in order. Make each with `functools.partial`.

    A task carries its own arguments, because joblib would leave large ones on a single Dask worker, to die with it.
    """
    from joblib import Parallel, delayed

    if not available("threads")[1]:
        tasks = (partial(_alone, task) for task in tasks)
    # Arrays are not mapped from files, since Numba would compile every kernel again for read-only ones.
    return list(Parallel(jobs, prefer=prefer, batch_size=1, max_nbytes=None)(delayed(task)() for task in tasks))


def run_each(function: Callable[[Item], Answer], items: Sequence[Item]) -> Iterator[Answer]:
    """`map`, over as many workers as joblib has been given. Each gets one run of items, and so `function` once."""
    from joblib import effective_n_jobs

    workers = min(effective_n_jobs(None), len(items))
    if workers < 2:
        return map(function, items)
    runs = (items[len(items) * i // workers : len(items) * (i + 1) // workers] for i in range(workers))
    return chain.from_iterable(run_all((partial(_each, function, run) for run in runs), workers))


def _each(function: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    return list(map(function, items))


def _alone(task: Callable[[], Answer]) -> Answer:
    """A worker runs a fold's chains itself. Were it to wait for other workers, its death would orphan their tasks."""
    from joblib import parallel_config

    with parallel_config(backend="sequential"):
        return task()


def available(prefer: str) -> tuple[int, bool]:
    """How many tasks can run at once, and whether they share this process's memory."""
    from joblib.parallel import get_active_backend

    backend, _ = get_active_backend(prefer=prefer)
    workers = int(backend.effective_n_jobs(-1))
    return workers, bool(getattr(backend, "supports_sharedmem", False))


@contextmanager
def cluster(scheduler: str | None) -> Iterator[None]:
    """Within the block, chains, folds and chunks of predictions run on the Dask scheduler at this address, if any."""
    if scheduler is None:
        yield
        return
    from joblib import parallel_config

    with from_extra("dask"):
        from distributed import Client
        from joblib._dask import DaskDistributedBackend

    class Remote(DaskDistributedBackend):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int) -> int:
            """Told of fewer than two workers, as while a queue starts or replaces them, joblib would work here."""
            return max(int(super().effective_n_jobs(n_jobs)), 2)

    try:
        client = Client(scheduler, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise SympatryError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}") from error
    with client, parallel_config(Remote(client=client, wait_for_workers_timeout=0), n_jobs=-1):
        yield
