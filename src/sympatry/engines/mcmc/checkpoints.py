"""A run's progress in one file of arrays and JSON, from which it continues as if it had never stopped."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from sympatry import __version__
from sympatry.data.columns import as_factor, holds_numbers
from sympatry.engines.mcmc.shared import Shared, members
from sympatry.engines.mcmc.snapshots import Capture, Restoration
from sympatry.engines.mcmc.team import Chain, Draws
from sympatry.errors import SympatryError
from sympatry.files import replacing

_SHARE_OF_TIME = 0.05  # that saving may take
_COUNTS = ("warmed", "done", "thin", "pending")


class OtherRunError(SympatryError):
    """The file is a sound checkpoint, but of another run."""


@dataclass
class Progress:
    warmed: int = 0
    done: int = 0
    """Iterations of each chain after warm-up."""
    thin: int = 1
    pending: int | None = None
    """When running until converged, the draws still to come before the next verdict."""
    parts: list[Draws] = field(default_factory=list)
    """Arrays (chain, draw, ...) that follow one another."""

    @property
    def count(self) -> int:
        return sum(next(iter(part.values())).shape[1] for part in self.parts)

    def draws(self) -> Draws:
        if len(self.parts) > 1:
            # One quantity at a time, so that the draws are never held twice.
            names = list(self.parts[0])
            self.parts = [{name: np.concatenate([part.pop(name) for part in self.parts], axis=1) for name in names}]
        return self.parts[0] if self.parts else {}


class Checkpoint:
    def __init__(self, path: str | PathLike[str], model: dict[str, Any], data: object) -> None:
        """`model` is its arguments, and `data` is tables and arrays, nested in any way."""
        if not isinstance(path, str | PathLike):
            raise SympatryError(f"checkpoint must be the path of a file, not {path!r}.")
        self.path, self._due = Path(path).expanduser(), 0.0
        arguments = json.dumps(model, sort_keys=True, default=str)
        self.identity: dict[str, Any] = {"version": __version__, "model": arguments, "data": _fingerprint(data)}
        self.earlier: dict[str, Any] | None = None
        if os.path.exists(self.path) and os.path.getsize(self.path):
            with self._opened() as (header, _):
                self.earlier = {name: header["identity"][name] for name in [*self.identity, "seed", "chains", "warmup"]}

    def claim(self, **settings: int) -> None:
        """Refuse to continue a run that had other data, another model or other settings."""
        self.identity |= settings
        for name, value in self.identity.items():
            if self.earlier is not None and (before := self.earlier[name]) != value:
                whose = {"data": "other data", "model": f"another model, {before}", "version": f"sympatry {before}"}
                raise OtherRunError(
                    f"The checkpoint {str(self.path)!r} is of a run with {whose.get(name, f'{name}={before}')}. "
                    "Repeat that run's arguments to continue it, or give another path to start a new one."
                )

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, progress: Progress, chains: list[Chain], shared: Shared) -> None:
        started, capture = time.monotonic(), Capture(shared)
        header = {"identity": self.identity, "chains": capture.add(chains), "nodes": capture.nodes}
        draws = progress.draws()
        header |= {name: getattr(progress, name) for name in _COUNTS} | {"draws": list(draws)}
        arrays: dict[str, Any] = capture.arrays | {f"draws_{i}": values for i, values in enumerate(draws.values())}
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            np.savez(file, sympatry_checkpoint=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
        self._due = started + (time.monotonic() - started) / _SHARE_OF_TIME

    def restore(self, shared: Shared) -> tuple[Progress, list[Chain]]:
        with self._opened() as (header, arrays):
            draws = {name: arrays[f"draws_{i}"] for i, name in enumerate(header["draws"])}
            progress = Progress(**{name: header[name] for name in _COUNTS}, parts=[draws] if draws else [])
            return progress, Restoration(shared, header["nodes"], arrays).get(header["chains"])

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                yield json.loads(arrays["sympatry_checkpoint"].tobytes()), arrays
        except (OSError, EOFError, BadZipFile, LookupError, TypeError, ValueError, RuntimeError) as error:
            raise SympatryError(
                f"{str(self.path)!r} is not a checkpoint of sympatry, or it is damaged. It is left as it is: "
                "remove it, or give another path."
            ) from error


def _fingerprint(data: object) -> str:
    digest = hashlib.sha256()

    def add(thing: Any) -> None:
        if isinstance(thing, pd.DataFrame):
            add([thing.index.tolist(), thing.columns.tolist(), *(_content(cells) for _, cells in thing.items())])
        elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            digest.update(np.ascontiguousarray(thing).reshape(-1).view(np.uint8).data)
        elif parts := members(thing):
            for part in parts.values():
                add(part)
        else:
            digest.update(f"{thing!s}\0".encode(errors="replace"))

    add(data)
    return digest.hexdigest()


def _content(cells: "pd.Series[Any]") -> Any:
    """What a model would read, whatever type holds it."""
    if holds_numbers(cells):
        values = cells.to_numpy(float, na_value=np.nan)
        return np.where(np.isnan(values), np.nan, values)
    factor = as_factor(cells if isinstance(cells.dtype, pd.CategoricalDtype) else cells.astype(str))
    return factor.codes, factor.labels
