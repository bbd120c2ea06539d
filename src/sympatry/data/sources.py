"""A file, with what its content cannot say about itself, and its bytes or text."""

import gzip
import os
import zlib
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from sympatry.errors import SympatryError
from sympatry.limits import MAX_FILE_BYTES, check_memory

# With every encoding to choose from, a detector takes a short Swedish table for Czech or Chinese.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp932"]
_PIECE = 2**24
_COPIES = 5  # the bytes, the text, the parser's buffers and the columns

Source = TypeVar("Source")


@dataclass(frozen=True)
class File:
    """A path that can stand wherever a table's path can, with options for reading it.

    sheet: a sheet of a workbook, or an object in an R file. The path "book.xlsx#sites" says the same.
    encoding: such as "cp932" or "cp1250", where detection gets it wrong.
    decimal: "." or ",", where the file's own numbers leave 1,234 in doubt.
    """

    path: str | PathLike[str]
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise SympatryError(f"decimal must be '.' or ',', not {self.decimal!r}.")

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path) + ("" if self.sheet is None else f"#{self.sheet}")

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()


def as_file(source: str | PathLike[str]) -> File:
    file = source if isinstance(source, File) else File(source)
    path = os.path.expanduser(file.path)
    for mark in (i for i, character in enumerate(path) if character == "#"):
        if file.sheet is None and os.path.isfile(path[:mark]) and not os.path.exists(path):
            return replace(file, path=path[:mark], sheet=path[mark + 1 :])
    return replace(file, path=path)


def with_options(source: Source, **options: Any) -> Source | File:
    """A file takes those of the options that it does not have already. Any other source needs none."""
    if not isinstance(source, str | PathLike) or all(value is None for value in options.values()):
        return source
    file = as_file(source)
    return replace(file, **{name: value for name, value in options.items() if getattr(file, name) is None})


def read_bytes(file: File) -> bytes:
    pieces: list[bytes] = []
    try:
        with open(file, "rb") as raw:
            stream = gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw  # noqa: SIM115
            while piece := stream.read(_PIECE):
                pieces.append(piece)
                if (size := sum(map(len, pieces))) > MAX_FILE_BYTES:
                    raise SympatryError(f"it holds more than the limit of {MAX_FILE_BYTES / 1e9:g} GB.")
                check_memory(_COPIES * size, "reading it", "Use a part of it.")
    except SympatryError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SympatryError(f"{getattr(error, 'strerror', None) or error}.") from error
    if not pieces:
        raise SympatryError("it is empty.")
    return b"".join(pieces)


def decode(content: bytes, encoding: str | None) -> str:
    """Text with plain line ends, the last line's included."""
    import chardet

    encoding = encoding or chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content))["encoding"]
    way_on = "Save it as UTF-8, or name its encoding, as in encoding='cp932'."
    try:
        text = content.decode(encoding).removeprefix("\ufeff") if encoding else "\0"
    except LookupError as error:
        raise SympatryError(f"there is no encoding {encoding!r}. {way_on}") from error
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise SympatryError(f"line {line} is not text in the encoding {encoding}. {way_on}") from error
    if "\0" in text or "\1" in text:
        raise SympatryError(f"it is not a text file in a known encoding. {way_on}")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def read_text(source: str | PathLike[str]) -> str:
    file = as_file(source)
    return decode(read_bytes(file), file.encoding)
