"""`sympatry predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sympatry.cli.one_response import units_of
from sympatry.cli.outputs import check_outputs
from sympatry.cli.terminal import cautions_once
from sympatry.errors import SympatryError

if TYPE_CHECKING:
    import pandas as pd


def _ids(new: Path, table: "pd.DataFrame", fitted: "pd.DataFrame", units: list[str]) -> "pd.DataFrame":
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


def predict(
    fit: Path,
    new: Path,
    /,
    *,
    out: Path | None = None,
    interval: float | None = None,
    type: Literal["expected", "link", "observation"] = "expected",
    force: bool = False,
) -> None:
    """Predict the expected value of each species or response at new sites, as CSV.

    Parameters
    ----------
    fit
        A saved fit, such as fit.nc.
    new
        A CSV file with the columns that the formula uses. For a SUR, also a GeoTIFF with bands of those names.
    out
        The file to write. Unless given, the table is printed.
    interval
        A coverage such as 0.95, to add the columns NAME_lower and NAME_upper.
    type
        link gives the linear predictor, and observation the interval of a new observation.
    force
        Replace that file if it exists.
    """
    import pandas as pd

    from sympatry.data.rasters import is_raster
    from sympatry.data.tables import read_table
    from sympatry.loading import load
    from sympatry.report.spreadsheet import csv_text, write_csv
    from sympatry.sur.result import SURResult

    if out is not None:
        check_outputs([out.expanduser()], force)
    with cautions_once():
        result = load(fit)
        if is_raster(new):
            if out is None or not isinstance(result, SURResult):
                raise SympatryError("A raster is predicted by a SUR, into a GeoTIFF: add --out map.tif.")
            if interval is not None or type != "expected":
                raise SympatryError("--interval and --type are for a table. Leave them out for a raster.")
            print(f"Wrote {result.predict_raster(new, out)}.")
            return
        predicted = result.predict(new, type, interval)
        if interval is not None:
            names = [key[1] if key[0] == "estimate" else f"{key[1]}_{key[0]}" for key in predicted.columns]
            predicted = predicted.set_axis(names, axis=1)
        table = pd.concat([_ids(new, read_table(new), result.table, units_of(result)), predicted], axis=1)
        if out is None:
            sys.stdout.write(csv_text(table))
        else:
            write_csv(table, out)
            print(f"Wrote {out}.")
