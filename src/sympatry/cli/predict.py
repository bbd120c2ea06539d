"""`sympatry predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from sympatry.cli.outputs import check_outputs
from sympatry.cli.terminal import cautions_once
from sympatry.errors import SympatryError

if TYPE_CHECKING:
    import pandas as pd


def _ids(new: Path, table: "pd.DataFrame", fitted: "pd.DataFrame") -> "pd.DataFrame":
    """The column named as the fit's ids, or else a first column that tells the rows apart and is no covariate."""
    from sympatry.data.columns import Columns
    from sympatry.data.ids import id_column
    from sympatry.data.tables import load_table

    known = fitted.index.name
    column = str(known if known is not None and known in table else id_column(table, None))
    cells = Columns(table).cells(column)
    if column != known and (column in fitted or cells.dtype.kind == "f" or not cells.is_unique):
        return table[[]]
    # Read again as text, because as numbers the ids 1.10 and 1.1 would be one.
    return Columns(load_table(new, as_text=[column])).cells(column).to_frame(column or "site")


def predict(fit: Path, new: Path, /, *, out: Path | None = None, force: bool = False) -> None:
    """Predict the expected value of each species at new sites, as CSV.

    Parameters
    ----------
    fit
        A saved fit, such as fit.nc.
    new
        A CSV file with the columns that the formula uses. For a SUR, also a GeoTIFF with bands of those names.
    out
        The file to write. Unless given, the table is printed.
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
            print(f"Wrote {result.predict_raster(new, out)}.")
            return
        table = pd.concat([_ids(new, read_table(new), result.table), result.predict(new)], axis=1)
        if out is None:
            sys.stdout.write(csv_text(table))
        else:
            write_csv(table, out)
            print(f"Wrote {out}.")
