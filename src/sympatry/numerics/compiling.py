"""How functions are handed to Numba: with which options, and cached under which name."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
OPTIONS: dict[str, Any] = {"fastmath": {"nsz", "arcp", "contract", "reassoc"}, "error_model": "numpy"}


@cache
def _digest(*paths: str) -> str:
    return hashlib.sha1(b"".join(Path(path).read_bytes() for path in paths)).hexdigest()[:10]


def _helpers_of(function: Callable[..., Any]) -> set[str]:
    """The package's source files that a function reaches through its globals and its closure."""
    found, seen, waiting = set(), set(), [function]
    while waiting:
        current = waiting.pop()
        found.add(inspect.getfile(current))
        cells = [cell.cell_contents for cell in current.__closure__ or ()]
        for used in cells + [current.__globals__.get(name) for name in current.__code__.co_names]:
            inner = getattr(used, "py_func", getattr(used, "_defn", used))
            if inspect.isfunction(inner) and inner.__module__.startswith("sympatry") and inner not in seen:
                seen.add(inner)
                waiting.append(inner)
    return found


def cached(decorator: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Compile with an on-disk cache, where there is a folder to keep one in."""
    # Numba notices edits to a function's own file only, so its helpers' files go into the cache's name.
    function.__qualname__ += "_" + _digest(*sorted(_helpers_of(function)))
    try:
        return decorator(cache=True, **OPTIONS, **options)(function)
    except RuntimeError as error:
        if "cannot cache" not in str(error):
            raise
        return decorator(**OPTIONS, **options)(function)


def compiled(function: Function) -> Function:
    """A function that Python calls. Its helpers must be defined above it."""
    return cast(Function, cached(numba.njit, function, nogil=True, no_cfunc_wrapper=True))


def helper(function: Function) -> Function:
    """A function that only compiled code calls."""
    return cast(Function, extending.register_jitable(**OPTIONS)(function))


def intrinsic(definition: Callable[..., Any]) -> Any:
    """An operation that writes its own LLVM instructions."""
    return extending.intrinsic(definition)


def inlined(function: Function) -> Function:
    """A helper that is written into its caller, so that the caller's loop can vectorise."""
    return cast(Function, extending.register_jitable(forceinline=True, **OPTIONS)(function))
