"""Writes files whole or not at all."""

import errno
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sympatry.errors import SympatryError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path beside `path`, which takes its place only if the block finishes."""
    target = Path(os.path.realpath(path.expanduser()))  # a link keeps pointing at the file
    temporary = target.parent / f".{target.name}.{os.getpid()}.part"
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is a folder or a device, not a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "")
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers(target)
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())  # or a power cut could keep the new name and lose the content
        with suppress(OSError):
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise SympatryError(f"Could not write {str(path)!r}: {reason}. Any earlier file there is unchanged.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _remove_leftovers(target: Path) -> None:
    """Of writers that were killed."""
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.*.part"):
        import psutil

        writer = leftover.name[len(target.name) + 2 : -len(".part")]
        with suppress(OSError, OverflowError):
            if writer.isdecimal() and not psutil.pid_exists(int(writer)):
                leftover.unlink()
