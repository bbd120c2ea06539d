"""Species tables with a row for each site and species."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from sympatry.arrays import Ints
from sympatry.data.cells import label
from sympatry.data.columns import Columns, as_factor, holds_numbers
from sympatry.data.ids import ID_HEADERS, ROW_NAME_HEADERS, loosely
from sympatry.data.totals import names_a_total
from sympatry.errors import SympatryError, listing
from sympatry.limits import check_cells

SPECIES_HEADERS = frozenset(
    {"species", "sp", "spp", "taxon", "taxa", "otu", "asv", "laji", "art", "espécie", "especie", "種", "種名", "和名"}
    | {f"{kind} {word}" for kind in ("species", "taxon", "otu", "asv") for word in ("id", "name", "code")}
    | {"scientific name", "scientificname"}
)
_VALUE_HEADERS = ("value", "count", "abundance", "cover", "biomass", "presence", "n")
_MOST_COLUMNS = 30


def long_columns(
    table: pd.DataFrame, given: Sequence[str] | None, id: str | None, likely: list[Hashable]
) -> list[str] | None:
    """The columns of sites, of species and (unless the rows are presences) of values; None for a wide table."""
    if given is not None:
        if isinstance(given, str) or len(set(given)) != len(given) or len(given) not in (2, 3):
            raise SympatryError("long= names the columns of sites, species and values: ['plot', 'taxon', 'cover'].")
        return [label(name) for name in given]
    headers = [label(header) for header in table.columns[:_MOST_COLUMNS] if header not in ROW_NAME_HEADERS]
    if len(headers) > 3 and table.shape[1] <= _MOST_COLUMNS:  # dates, observers and remarks may stand beside them
        roles = [id] if id else [*ID_HEADERS, *(f"{name} id" for name in ID_HEADERS)], SPECIES_HEADERS, _VALUE_HEADERS
        found = [[name for name in headers if name in role or loosely(name) in role] for role in roles]
        headers = [names[0] for names in found] if all(len(names) == 1 for names in found) else []
    if len(headers) not in (2, 3) or len(set(headers)) < len(headers):
        return None
    cells = {name: Columns(table).cells(name) for name in headers}
    named = [name for name in headers if loosely(name) in SPECIES_HEADERS and name != id]
    sited = [name for name in headers if name == id or (id is None and name in likely)]
    sited += [name for name in headers if name.lower().removesuffix("_id") in ID_HEADERS]
    site = next((name for name in [*sited, *headers] if name not in named[:1]), headers[0])
    rest = [name for name in headers if name != site]
    # A column of numbers with one stray word is a species of a wide table.
    words = [name for name in rest if not holds_numbers(cells[name]) and _mostly_words(table, name)]
    if not (species := [name for name in named if name in rest and (name in words or name == rest[0])] or words):
        return None
    if cells[site].is_unique and not (species[0] in named and species[0] in words and sited):
        return None
    return [site, species[0], *(name for name in rest if name != species[0])]


def _mostly_words(table: pd.DataFrame, name: str) -> bool:
    sample = Columns(table).cells(name).iloc[:200].dropna().astype(str)
    return bool(2 * sample.str.contains(r"[^-+0-9., ]").sum() > len(sample))


def widen(table: pd.DataFrame, columns: list[str], unlisted: float | None) -> pd.DataFrame:
    """Sites and species in the order of their first rows. A pair with no row is `unlisted`, by default zero."""
    if unlisted is not None and not (isinstance(unlisted, int | float) and (unlisted == 0 or np.isnan(unlisted))):
        raise SympatryError(f"unlisted is 0 for absent, or float('nan') for unobserved, not {unlisted!r}.")
    source = Columns(table)
    (row, sites), (column, species) = (_positions(source, name) for name in columns[:2])
    values = source.numbers(columns[2]) if len(columns) == 3 else np.ones(len(table))
    if np.isinf(values).any():
        raise SympatryError(f"{columns[2]!r} is infinite for {source.rows(np.isinf(values))}. Correct those cells.")
    check_cells(len(sites), len(species), "A species table")
    pairs = pd.Index(column * len(sites) + row)
    if len(columns) == 3 and pairs.has_duplicates:
        first = int(pairs.duplicated().argmax())
        raise SympatryError(
            f"The long species table has {species[column[first]]!r} more than once at {sites[row[first]]!r}: see "
            f"{source.rows(pairs == pairs[first])}. Add such rows up, or give each visit its own id."
        )
    lacking = len(sites) * len(species) - len(pairs)
    if unlisted is None and 0 < lacking < np.count_nonzero(values == 0):
        raise SympatryError(
            f"The long species table lists its zeros, yet has no row for {lacking:,} pairs of a site and a species. "
            "Say what they are: unlisted=0 if absent, or unlisted=float('nan') if unobserved."
        )
    wide = np.full((len(species), len(sites)), unlisted or 0.0)
    wide[column, row] = values
    return pd.DataFrame(wide.T, pd.Index(sites, name=columns[0]), pd.Index(species), copy=False)


def _positions(source: Columns, name: str) -> tuple[Ints, list[str]]:
    factor = as_factor(source.cells(name))
    if (factor.codes < 0).any():
        raise SympatryError(f"The long species table has no {name!r} for {source.rows(factor.codes < 0)}. Fill it in.")
    if totals := [level for level in factor.labels if names_a_total(level)]:
        raise SympatryError(f"The rows {listing(totals)} of the long species table hold totals. Remove them.")
    factor = source.factor(name)  # refuses names that differ only by case
    positions, order = pd.factorize(factor.codes)
    return positions, [factor.labels[code] for code in order]
