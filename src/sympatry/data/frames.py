"""Tables whose columns already have types: Parquet files, and the frames of polars and Arrow."""

from typing import Any

import numpy as np
import pandas as pd

from sympatry.errors import SympatryError
from sympatry.limits import check_cells

PARQUET_SIGNATURE = b"PAR1"


def read_parquet(content: bytes) -> pd.DataFrame:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(content))
        check_cells(file.metadata.num_rows, file.metadata.num_columns, "a table")
        table = from_arrow(file.read(use_pandas_metadata=True))
    except (pa.ArrowException, OSError) as error:
        raise SympatryError(f"it is a damaged Parquet file ({error}).") from error
    return (
        table.reset_index(drop=True)
        if table.index.name is None and table.index.dtype.kind == "i"
        else with_row_names(table)
    )


def from_arrow(frame: Any) -> pd.DataFrame:
    import pyarrow as pa

    arrow = pa.table(frame)
    table: pd.DataFrame = arrow.to_pandas(date_as_object=False)
    for field in arrow.schema:
        # polars keeps a Categorical's levels as it met them, which must not decide the reference level.
        if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
            table[field.name] = table[field.name].astype(object)
    return table


def with_row_names(table: pd.DataFrame) -> pd.DataFrame:
    """The index as the first column, where a CSV file would have it, and with plain types."""
    plain = {
        name: cells.to_numpy(float, na_value=np.nan) if cells.hasnans else cells.to_numpy()
        for name, cells in table.items()
        if cells.dtype.kind in "iufb" and not isinstance(cells.dtype, np.dtype) and table.columns.is_unique
    }
    if plain:
        table = pd.DataFrame({name: plain.get(name, cells) for name, cells in table.items()}, table.index)
    if table.index.name in table.columns:
        return table.reset_index(drop=True)
    return table.reset_index(names=[name or "" for name in table.index.names], allow_duplicates=True)
