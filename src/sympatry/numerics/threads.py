"""Keeps BLAS to one thread. Its products here are thin, so more threads only slow them and change their rounding."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any, cast

import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> Any:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    return cast(AbstractContextManager[object], _controller().limit(limits=1, user_api="blas"))
