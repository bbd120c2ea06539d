"""A survey: species by site, with the tables of sites and traits aligned to it."""

import warnings
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints, Mask
from sympatry.data.cells import label
from sympatry.data.columns import Columns, as_factor, holds_numbers
from sympatry.data.ids import ROW_NAME_HEADERS, check_ids_are_not_measurements, id_column, indexed, match
from sympatry.data.neighbour_sources import read_neighbours
from sympatry.data.neighbours import Neighbours
from sympatry.data.tables import TableSource, as_names, load_table, with_categories
from sympatry.data.totals import names_a_total
from sympatry.data.trees import Relatedness, read_tree
from sympatry.errors import SympatryError, SympatryWarning, listing, suggestion


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """Aligned tables. `read_survey` makes one; the methods return new ones and warn of what they remove."""

    species: pd.DataFrame
    """Sites by species, as floats. NaN is unobserved."""
    sites: pd.DataFrame
    """The same rows in the same order."""
    traits: pd.DataFrame | None = None
    """One row for each column of `species`, in the same order."""
    neighbours: Neighbours | None = None
    tree: Relatedness | None = None
    site_file: Path | None = None

    def __repr__(self) -> str:
        traits = "" if self.traits is None else f"; trait columns {listing(self.traits.columns)}"
        columns = listing(self.sites.columns) or "none"
        sites, species = self.species.shape
        return f"<Survey of {sites} sites and {species} species; site columns {columns}{traits}>"

    def check_labels(self, columns: Iterable[str]) -> None:
        """Refuse groups whose labels became one when the site file was read as numbers."""
        decimal = [name for name in columns if name in self.sites and self.sites[name].dtype.kind == "f"]
        if not decimal or self.site_file is None or not self.site_file.is_file():
            return
        spelt, read = load_table(self.site_file, decimal), load_table(self.site_file, [])
        for name in decimal:
            if name in read and len(as_factor(spelt[name]).labels) > len(as_factor(read[name]).labels):
                raise SympatryError(
                    f"The column {name!r} has labels that are equal as numbers, such as 1.1 and 1.10. "
                    f"To keep those groups apart, read the survey with categorical={name!r}."
                )

    def presence(self) -> "Survey":
        """Turn abundances into 1 where above zero and 0 elsewhere. Unobserved cells stay unobserved."""
        return replace(self, species=(self.species > 0).astype(float).where(self.species.notna()))

    def take(self, rows: Ints | Mask | list[int] | slice) -> "Survey":
        """The sites at these positions, with no message."""
        traits = None if self.traits is None else self.traits.copy(deep=False)
        return replace(self, species=self.species.iloc[rows], sites=self.sites.iloc[rows], traits=traits)

    def subset(self, site_mask: Iterable[bool]) -> "Survey":
        """Keep the sites where the mask is true. A Series is matched by site id."""
        return self._keep_sites(_as_mask(site_mask, self.sites.index, "site"), "")

    def drop_missing(self, columns: str | Iterable[str]) -> "Survey":
        """Remove the sites that lack a value in any of these site columns."""
        names = as_names(columns)
        keep = np.ones(len(self.sites), dtype=bool)
        for name in names:
            keep &= ~Columns(self.sites).missing(name)
        return self._keep_sites(keep, f" with no value of {listing(names)}")

    def assign(self, **columns: Any | Callable[[pd.DataFrame], Any]) -> "Survey":
        """Add or replace site columns, as `DataFrame.assign` does. A Series is matched by site id."""
        sites = self.sites
        for name, given in columns.items():
            values = given(sites) if callable(given) else given
            if isinstance(values, pd.Series):
                values = _aligned(values, sites.index, "site")
            try:
                sites = sites.assign(**{name: values})
            except ValueError as error:
                raise SympatryError(f"The column {name!r} needs one value for each of {len(sites)} sites.") from error
        return replace(self, sites=sites)

    def keep_species(
        self,
        names_or_mask: str | Iterable[str] | Iterable[bool] | None = None,
        min_occurrences: int = 0,
        lump_as: str | None = None,
    ) -> "Survey":
        """Keep the chosen species that occur at enough sites. `lump_as` names a new column that sums the rest."""
        keep = self._chosen_species(names_or_mask) & ((self.species > 0).sum().to_numpy() >= min_occurrences)
        if not keep.any():
            raise SympatryError("No species would be left. Choose more species, or lower min_occurrences.")
        if keep.all():
            return self
        species, removed = self.species.loc[:, keep], self.species.loc[:, ~keep]
        if lump_as is not None:
            if lump_as in species.columns:
                raise SympatryError(f"A species is already called {lump_as!r}. Give lump_as another name.")
            total = removed.sum(axis=1, skipna=False)
            # The sum of presences is a presence, or the table would no longer suit its family.
            if ((self.species == 0) | (self.species == 1) | self.species.isna()).all(axis=None):
                total = total.mask((removed == 1).any(axis=1), 1.0)
            species = pd.concat([species, total.rename(lump_as)], axis=1)
        action = "Removed" if lump_as is None else f"Lumped as {lump_as!r}"
        message = f"{action} {removed.shape[1]} of {len(keep)} species: {listing(removed.columns)}."
        warnings.warn(message, SympatryWarning, stacklevel=2)
        traits = None if self.traits is None else self.traits.reindex(species.columns)
        tree = None if self.tree is None else self.tree.take(np.flatnonzero(keep))
        return replace(self, species=species, traits=traits, tree=tree.with_stranger() if tree and lump_as else tree)

    def _chosen_species(self, choice: str | Iterable[Any] | None) -> Mask:
        known = self.species.columns
        if choice is None:
            return np.ones(len(known), dtype=bool)
        items = [choice] if isinstance(choice, str) or not isinstance(choice, Iterable) else list(choice)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            return _as_mask(choice if isinstance(choice, pd.Series) else items, known, "species")
        names = as_names(items)
        if unknown := [name for name in names if name not in known]:
            raise SympatryError(f"There is no species {listing(unknown)}. {suggestion(unknown[0], known)}")
        return known.isin(names)

    def _keep_sites(self, keep: Mask, reason: str) -> "Survey":
        if not keep.any():
            raise SympatryError(f"No site would be left after removing those{reason or ' outside the mask'}.")
        if not keep.all():
            removed = self.sites.index[~keep]
            message = f"Removed {len(removed)} of {len(keep)} sites{reason}: {listing(removed)}."
            warnings.warn(message, SympatryWarning, stacklevel=3)
        return self.take(keep)


def read_survey(
    species: TableSource | None = None,
    sites: TableSource | None = None,
    traits: TableSource | None = None,
    tree: object = None,
    neighbours: object = None,
    id: str | None = None,
    categorical: str | Iterable[str] = (),
) -> Survey:
    """Read the tables of a survey, from paths or DataFrames, and join them by name.

    Site ids are the `id` column, else a DataFrame's named index, else the first column. The site and
    trait columns named in `categorical` become factors even if they hold numbers.
    """
    if species is None and (sites is None or traits is not None or tree is not None):
        raise SympatryError("A survey needs a species table, or a site table alone.")
    factors = as_names(categorical)
    site_table = None if sites is None else load_table(sites, factors)
    if species is None:
        assert sites is not None and site_table is not None
        column = id_column(site_table, id)
        # Areas may be visited many times, and then the rows need no ids.
        if neighbours is not None and id is None and column is not None and not _are_ids(site_table, column):
            site_table = site_table.reset_index(drop=True)
        else:
            site_table = indexed(site_table, sites, column, "site table")
        responses = pd.DataFrame(index=site_table.index, columns=pd.Index([], dtype=str), dtype=float)
    else:
        responses = _read_species(species, id, site_table)
        if sites is None or site_table is None:
            site_table = pd.DataFrame(index=responses.index)
        else:
            column = id_column(site_table, id, [responses.index.name])
            site_table = indexed(site_table, sites, column, "site table")
            site_table = site_table.iloc[match(responses.index, site_table.index, "sites", "site table")]
    site_table = _with_ids(site_table, responses.index)

    trait_table = None if traits is None else _read_traits(traits, responses.columns, factors)
    trait_names = () if trait_table is None else trait_table.columns
    # A name that neither table has is left for the site table to refuse.
    site_factors = [name for name in factors if name in site_table.columns or name not in trait_names]
    graph = None if neighbours is None else read_neighbours(neighbours, site_table)
    file = None if sites is None or isinstance(sites, pd.DataFrame) else Path(sites).expanduser().resolve()
    site_table = with_categories(site_table, site_factors)
    related = None if tree is None else read_tree(tree, responses.columns, trait_table)
    return Survey(responses.set_axis(site_table.index), site_table, trait_table, graph, related, file)


def _are_ids(table: pd.DataFrame, column: str) -> bool:
    cells = Columns(table).cells(column)
    return cells.is_unique and not cells.hasnans


def _read_traits(source: TableSource, species: "pd.Index[str]", factors: list[str]) -> pd.DataFrame:
    table = load_table(source, factors)
    naming = (header for header, cells in table.items() if not holds_numbers(cells) and species.isin(cells).all())
    table = indexed(table, source, id_column(table, None, list(islice(naming, 1))), "trait table")
    table = _with_ids(table.iloc[match(species, table.index, "species", "trait table")], species)
    return with_categories(table, [name for name in factors if name in table.columns])


def _read_species(source: TableSource, id: str | None, sites: pd.DataFrame | None) -> pd.DataFrame:
    table = load_table(source, [])
    column = id_column(table, id, [] if sites is None else _likely_id_headers(sites))
    table = indexed(table, source, column, "species table")
    if id is None and column and sites is None:
        check_ids_are_not_measurements(table.index.tolist(), column)
    table.columns = pd.Index([label(header) for header in table.columns])
    if table.index.name in table.columns:
        table = table.drop(columns=table.index.name)
    names = table.columns
    if not len(names):
        raise SympatryError("The species table has ids but no species. It needs one column for each species.")
    if "" in names:
        raise SympatryError("A column of the species table has values but no name. Name it or remove it.")
    if names.has_duplicates:
        repeated = listing(names[names.duplicated()].unique())
        raise SympatryError(f"The species table has more than one column for {repeated}. Merge or rename them.")
    if totals := [name for name in names[[0, -1]].unique() if names_a_total(name)]:
        raise SympatryError(f"The column {listing(totals)} of the species table holds totals. Remove it.")
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iufb" for dtype in table.dtypes):
        values = table.to_numpy(dtype=float)
    else:
        values = _species_as_numbers(table)
    if np.isinf(values).any():
        row, position = np.argwhere(np.isinf(values))[0]
        raise SympatryError(f"Species {names[position]!r} is infinite at site {table.index[row]!r}. Correct that cell.")
    return pd.DataFrame(values, index=table.index, columns=names, copy=True)


def _likely_id_headers(sites: pd.DataFrame) -> list[Hashable]:
    return [sites.index.name, *[header for header in sites.columns if header not in ROW_NAME_HEADERS][:1]]


def _species_as_numbers(table: pd.DataFrame) -> Floats:
    try:
        return np.column_stack([Columns(table, "site").numbers(name) for name in table.columns])
    except SympatryError as error:
        raise SympatryError(f"In the species table, every column but the ids must be a species. {error}") from error


def _with_ids(table: pd.DataFrame, ids: "pd.Index[str]") -> pd.DataFrame:
    """Index a table by the species table's spelling of its ids, and keep them as a column for formulas."""
    name = table.index.name if table.index.name is not None else ids.name
    own = table.index
    table = table.set_axis(ids.rename(name))
    if name is not None and name not in table.columns:
        table = pd.concat([pd.DataFrame({name: own}, index=table.index), table], axis=1)
    return table


def _aligned(values: "pd.Series[Any]", index: "pd.Index[str]", noun: str) -> "pd.Series[Any]":
    if values.index.equals(index):
        return values
    values = values.set_axis([label(name) for name in values.index])
    if values.index.has_duplicates or not index.isin(values.index).all():
        raise SympatryError(
            f"A Series is matched by name, and this one does not have exactly one value for each {noun} "
            f"({listing(index, 3)}). Build it from the survey's own tables, or pass a list in their order."
        )
    return values.reindex(index)


def _as_mask(given: Iterable[Any], index: "pd.Index[str]", noun: str) -> Mask:
    mask = np.asarray(_aligned(given, index, noun) if isinstance(given, pd.Series) else given)
    if mask.dtype != bool or mask.shape != index.shape:
        raise SympatryError(f"The mask must have one True or False for each {noun}, {len(index)} in all.")
    return mask
