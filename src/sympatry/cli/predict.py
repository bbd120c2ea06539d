"""`sympatry predict`."""

import ast
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sympatry.cli.one_response import units_of
from sympatry.cli.outputs import check_outputs
from sympatry.cli.terminal import cautions_once, typed
from sympatry.errors import SympatryError

if TYPE_CHECKING:
    import pandas as pd

    from sympatry.results.base import Result

_PICTURES = (".png", ".svg", ".pdf", ".html")


def _ids(new: PathLike[str], table: "pd.DataFrame", fitted: "pd.DataFrame", units: list[str]) -> "pd.DataFrame":
    """The column named as the fit's ids, or else a first column of units, or of labels that are no covariate."""
    from sympatry.data.columns import Columns
    from sympatry.data.ids import id_column
    from sympatry.data.tables import load_table

    known = fitted.index.name
    column = str(known if known is not None and known in table else id_column(table, None))
    cells = Columns(table).cells(column)
    if column != known and column not in units and (column in fitted or cells.dtype.kind == "f" or not cells.is_unique):
        return table[[]]
    # Read again as text, because as numbers the ids 1.10 and 1.1 would be one.
    return Columns(load_table(new, as_text=[column])).cells(column).to_frame(column or "site")


def flat_table(
    result: "Result", new: PathLike[str], table: "pd.DataFrame", predicted: "pd.DataFrame", x: str | None, y: str | None
) -> "pd.DataFrame":
    """Predictions under one row of headers, after the rows' ids and coordinates."""
    import pandas as pd

    from sympatry.data.columns import Columns
    from sympatry.results.answers import Answers

    if predicted.columns.nlevels > 1:
        names = [key[1] if key[0] == "estimate" else f"{key[1]}_{key[0]}" for key in predicted.columns]
        predicted = predicted.set_axis(names, axis=1)
    before = _ids(new, table, result.table, units_of(result))
    if isinstance(result, Answers):
        axes = [x, y] if x and y else result.coordinates(table) or ()
        before = before.assign(**{name: Columns(table).cells(name) for name in axes})
    return pd.concat([before, predicted], axis=1)


def _settings(arguments: list[str], fitted: "pd.DataFrame") -> dict[str, Any]:
    from sympatry.data.columns import holds_numbers

    values: dict[str, Any] = {}
    for argument in map(typed, arguments):
        name, _, text = (part.strip() for part in argument.partition("="))
        if not name or not text or name in values:
            raise SympatryError(f"--at takes COLUMN=VALUE, once for each column, such as effort=100, not {argument!r}.")
        try:
            values[name] = float(text) if name in fitted and holds_numbers(fitted[name]) else text
        except ValueError as error:
            raise SympatryError(f"--at {name} needs a number, not {text!r}.") from error
    return values


@contextmanager
def _in_flags() -> Iterator[None]:
    """Advice that names arguments of Python names the flags."""

    def flags(match: re.Match[str]) -> str:
        return " ".join(f"--at {shlex.quote(f'{name}={value}')}" for name, value in ast.literal_eval(match[1]).items())

    try:
        yield
    except SympatryError as error:
        text = re.sub(r"at=(\{.*?\})(?=, which| predicts)", flags, str(error)).replace("skip=True", "--skip")
        raise SympatryError(text.replace("x='east', y='north'", "--x east --y north")) from error


def _write_picture(draw: Callable[..., object], out: Path, title: str, introduction: str) -> None:
    from sympatry.files import replacing
    from sympatry.plots.style import Fitted
    from sympatry.report import write_joint_report
    from sympatry.report.blocks import Chart, Section

    if out.suffix.lower() == ".html":
        write_joint_report({}, out, title, introduction, [Section("Map", [Chart("", draw)])])
        return
    draw(ax=(figure := Fitted()).add_subplot())
    with replacing(out) as temporary:
        figure.savefig(temporary, format=out.suffix[1:].lower(), dpi=200)


def predict(
    fit: Path,
    new: Path,
    /,
    *,
    out: Path | None = None,
    interval: float | None = None,
    type: Literal["expected", "link", "observation"] = "expected",
    of: Literal["species", "presence", "richness", "total", "traits"] | None = None,
    at: list[str] | None = None,
    given: Path | None = None,
    skip: bool = False,
    response: str | None = None,
    x: str | None = None,
    y: str | None = None,
    jobs: int | None = None,
    force: bool = False,
    scheduler: str | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
) -> None:
    """Predict species, responses or richness at new sites: as CSV, a GeoTIFF or a picture of a map.

    Parameters
    ----------
    fit
        A saved fit, such as fit.nc.
    new
        A table with the columns that the formula uses, or a GeoTIFF with bands of those names.
    out
        The file to write: a table, a map (.png, .svg, .pdf or .html) or a GeoTIFF. Unless given, the table is printed.
    interval
        A coverage such as 0.95, to add the columns NAME_lower and NAME_upper.
    type
        link gives the linear predictor, and observation the interval of a new observation.
    of
        What to predict. The default is each species, but richness for a picture.
    at
        COLUMN=VALUE gives every row that value. Repeat it for more columns.
    given
        A partly filled species table of the same sites. Each cell is predicted from the others.
    skip
        Leave rows empty that lack a value, or have a level that the model was fitted without.
    response
        The species or trait that a picture shows.
    x
        The column of east coordinates, if it is not named as usual.
    y
        The column of north coordinates.
    jobs
        How many chunks of rows are predicted at once.
    force
        Replace that file if it exists.
    scheduler
        The address of a Dask scheduler on which to predict the chunks.
    encoding
        Of the tables, such as cp932, if names come out garbled.
    decimal
        Their decimal mark, if numbers such as 1,234 leave it in doubt.
    """
    from sympatry.data.rasters import is_raster
    from sympatry.data.sources import with_options
    from sympatry.loading import load
    from sympatry.parallel import cluster
    from sympatry.report.spreadsheet import csv_text, write_csv
    from sympatry.results.answers import Answers
    from sympatry.results.base import rows_of
    from sympatry.sur.result import SURResult

    pictured = out is not None and out.suffix.lower() in _PICTURES
    if out is not None:
        check_outputs([out.expanduser()], force)
    if is_raster(new) != (out is not None and is_raster(out)) or (is_raster(new) and given):
        raise SympatryError(
            "A raster is predicted into a GeoTIFF, as with --out map.tif, and only a table takes --given."
        )
    if (response and not pictured) or (pictured and interval):
        raise SympatryError("--response is for a picture, such as --out map.png, and --interval is not.")
    source, known = (with_options(path, encoding=encoding, decimal=decimal) for path in (new, given))
    assert source is not None
    with cautions_once(), _in_flags(), cluster(scheduler):
        result = load(fit)
        options: dict[str, Any] = {
            "of": of,
            "at": _settings(at or [], result.table),
            "given": known,
            "skip": skip,
            "jobs": jobs,
        }
        options = {name: value for name, value in options.items() if value}
        if not isinstance(result, Answers) and (options or pictured):
            raise SympatryError(
                f"{'A picture' if pictured else '--' + next(iter(options))} is for a community or a hierarchical model."
            )
        if out is not None and is_raster(new):
            if isinstance(result, Answers):
                result.predict_raster(new, out, type, interval, **options)
            elif isinstance(result, SURResult) and interval is None and type == "expected":
                result.predict_raster(new, out)
            else:
                raise SympatryError("A selection function takes a table, and a SUR's raster no --interval or --type.")
        elif out is not None and pictured:
            draw = partial(result.plot.map, source, response and typed(response), type=type, x=x, y=y, **options)
            _write_picture(draw, out, f"Predictions for {new.name}", ". ".join(result.description()[:2]) + ".")
        else:
            table = rows_of(source, result.table)
            table = flat_table(result, source, table, result.predict(table, type, interval, **options), x, y)
            if isinstance(result, Answers):
                beyond = result.extrapolation(source, options.get("at")).abs().max(axis=1)
                if beyond.any():
                    table.insert(table.shape[1], "extrapolation", beyond, allow_duplicates=True)
            if out is None:
                sys.stdout.write(csv_text(table))
                return
            write_csv(table, out)
        print(f"Wrote {out}.")
