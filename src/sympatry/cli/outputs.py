"""Finds out before the work starts whether its results can be written."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import TypeVar

from sympatry.errors import SympatryError

Sampled = TypeVar("Sampled")

CHECKPOINT = "checkpoint.npz"


def resuming(sample: Callable[[Path], Sampled], checkpoint: Path, force: bool) -> Sampled:
    """The checkpoint of the same run is continued. That of another is replaced only with --force."""
    from sympatry.engines.mcmc.checkpoints import OtherRunError

    try:
        return sample(checkpoint)
    except OtherRunError as error:
        if not force:
            raise SympatryError(f"{error} Or add --force to replace it.") from error
    try:
        checkpoint.expanduser().unlink()
    except OSError as error:
        raise SympatryError(f"Cannot replace {str(checkpoint)!r}: {error.strerror}.") from error
    return sample(checkpoint)


def check_outputs(paths: list[Path], force: bool) -> None:
    """Creates nothing, so that a later mistake leaves no empty folder."""
    for path in paths:
        try:
            if path.is_dir():
                raise SympatryError(f"{str(path)!r} is a folder, where a file must go. Choose another --out.")
            if path.exists() and not force:
                raise SympatryError(
                    f"{str(path)!r} already exists. Choose another --out, or add --force to replace it."
                )
            TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
        except OSError as error:
            raise SympatryError(
                f"Cannot write in {str(path.parent)!r}: {error.strerror}. Choose another --out."
            ) from error
