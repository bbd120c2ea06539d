"""Writes files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sympatry.errors import SympatryError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path beside `path`, which takes its place only if the block finishes."""
    path = path.expanduser()
    temporary = path.parent / f".{path.name}.{os.getpid()}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise SympatryError(f"Could not write {str(path)!r}: {reason}. Any earlier file there is unchanged.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
