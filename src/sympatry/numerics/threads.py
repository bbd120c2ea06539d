"""Shares a pass over a large table among the cores, and keeps BLAS to one thread.

BLAS's products here are thin, so more threads only slow them and change their rounding. A table is always cut into
the same lanes, so no result depends on how many cores there are.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

from sympatry.arrays import Floats

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_LANES, _CELLS_A_PRODUCT = 8, 1_000_000
# Until it has once freed a block this large, glibc hands each tile's temporary arrays back to the system, and faulting
# them in again takes a third of a first fit's time.
np.empty(30 * 2**20, np.uint8)


class _Pool(NamedTuple):
    executor: ThreadPoolExecutor
    helpers: int


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


@cache
def _controller() -> Any:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    return cast(AbstractContextManager[object], _controller().limit(limits=1, user_api="blas"))


def lanes(count: int, cells: int, cells_a_lane: int, most: int = _MOST_LANES) -> list[slice]:
    """Cuts `count` items, of so many cells in all, into a power of two of even runs."""
    number = 2 ** int(np.log2(max(min(cells // cells_a_lane, count, most), 1)))
    return [slice(*ends) for ends in pairwise(count * lane // number for lane in range(number + 1))]


@contextmanager
def threads(jobs: int | None) -> Iterator[None]:
    """Within the block, lanes run on this many threads, or on all cores. Workers run theirs in turn."""
    from joblib import cpu_count

    count = min(cpu_count() if jobs in (None, -1) else jobs, _MOST_LANES)
    with ThreadPoolExecutor(count) as executor:
        token = _pool.set(_Pool(executor, count - 1) if count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)


def side_by_side(function: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    pool = _pool.get()
    if pool is None or len(items) < 2:
        return list(map(function, items))
    answers: list[Any] = [None] * len(items)
    waiting = iter(enumerate(items))

    @np.errstate(**np.geterr())
    def work() -> None:
        for number, item in waiting:
            answers[number] = function(item)

    # This thread works too, and each helper is woken once: waking one takes as long as a small lane.
    helpers = [pool.executor.submit(work) for _ in range(min(pool.helpers, len(items) - 1))]
    try:
        work()
    finally:
        deque(waiting, 0)
        wait(helpers)
    for helper in helpers:
        helper.result()
    return answers


def product(table: Floats, other: Floats) -> Floats:
    """`table @ other`, with a large table's rows shared among the cores."""
    parts = lanes(len(table), table.size, _CELLS_A_PRODUCT)
    return table @ other if len(parts) == 1 else np.concatenate(side_by_side(lambda rows: table[rows] @ other, parts))
