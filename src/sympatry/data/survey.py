"""A survey: species by site, with the tables of sites and traits aligned to it."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from typing import Any, cast

import numpy as np
import pandas as pd

from sympatry.arrays import Ints, Mask
from sympatry.data.cells import label
from sympatry.data.columns import Columns, as_factor, holds_numbers
from sympatry.data.ids import id_column, indexed, match
from sympatry.data.neighbour_sources import read_neighbours
from sympatry.data.neighbours import Neighbours
from sympatry.data.sources import File, as_file, with_options
from sympatry.data.species import Arrangement, from_matrix, is_matrix, read_species
from sympatry.data.tables import TableSource, as_names, load_table, with_categories
from sympatry.data.trees import Relatedness, is_newick_text, read_tree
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
    site_file: File | None = None
    totals: "pd.Series[float] | None" = None
    """Each site's total before species were first removed."""

    def __repr__(self) -> str:
        traits = "" if self.traits is None else f"; trait columns {listing(self.traits.columns)}"
        columns = listing(self.sites.columns) or "none"
        others = "; a tree" * (self.tree is not None) + "; neighbours" * (self.neighbours is not None)
        sites, species = self.species.shape
        return f"<Survey of {sites} sites and {species} species; site columns {columns}{traits}{others}>"

    def check_labels(self, columns: Iterable[str]) -> None:
        """Refuse groups whose labels became one when the site file was read as numbers."""
        decimal = [name for name in columns if name in self.sites and self.sites[name].dtype.kind == "f"]
        if not decimal or self.site_file is None or not os.path.isfile(self.site_file):
            return
        spelt, read = (load_table(self.site_file, names, "sites") for names in (decimal, []))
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
        totals = None if self.totals is None else self.totals.iloc[rows]
        return replace(self, species=self.species.iloc[rows], sites=self.sites.iloc[rows], traits=traits, totals=totals)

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

    def _totals(self) -> "pd.Series[float]":
        return self.species.sum(axis=1) if self.totals is None else self.totals

    def with_depth(self, name: str = "depth") -> "Survey":
        """Add a site column of total reads for `offset(log(depth))`. Species that were removed since still count."""
        if name in self.sites:
            raise SympatryError(f"The sites already have a column {name!r}. Use that, or give with_depth another name.")
        if (empty := ~(self._totals() > 0)).any():
            raise SympatryError(
                f"There are no reads at {listing(self.sites.index[empty])}, so the log of their depth does not exist. "
                "Remove those sites with subset()."
            )
        return self.assign(**{name: self._totals().to_numpy()})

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
        tree = tree.with_stranger() if tree and lump_as else tree
        return replace(self, species=species, traits=traits, tree=tree, totals=self._totals())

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
    species: "TableSource | np.ndarray[Any, Any] | None" = None,
    sites: TableSource | None = None,
    traits: TableSource | None = None,
    tree: object = None,
    neighbours: object = None,
    id: str | None = None,
    categorical: str | Iterable[str] = (),
    *,
    species_in_rows: bool | None = None,
    long: Sequence[str] | None = None,
    unlisted: float | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Survey:
    """Read the tables of a survey, from files or frames, and join them by name.

    id: the column of site ids; else they are a DataFrame's named index, or the first column.
    categorical: site and trait columns that are factors even if they hold numbers.
    species_in_rows, long: the layout of the species table, where the names do not show it. `long` names its columns
        of sites, species and values, and `unlisted` is the value of a pair that has no row: 0 or NaN.
    encoding, decimal: as in `File`, for all the files.
    """
    if species is None and (sites is None or traits is not None or tree is not None):
        raise SympatryError("A survey needs a species table, or a site table alone.")
    given: list[Any] = [species, sites, traits, neighbours]
    species, sites, traits, neighbours = (with_options(each, encoding=encoding, decimal=decimal) for each in given)
    tree = tree if is_newick_text(tree) else with_options(tree, encoding=encoding, decimal=decimal)
    factors = as_names(categorical)
    site_table = None if sites is None else load_table(sites, factors, "sites")
    trait_table = None if traits is None else load_table(traits, factors, "traits")
    said, listed, responses = Arrangement(id, species_in_rows, long, unlisted), False, None
    if species is not None and not is_matrix(species):
        responses, listed = read_species(cast(TableSource, species), said, site_table, trait_table)
    if sites is not None and site_table is not None:
        column = id_column(site_table, id, [] if responses is None else [responses.index.name])
        # Areas may be visited many times, and a matrix has no ids to match. Then the rows need none.
        if responses is None and (neighbours is not None or species is not None) and _lacks_ids(site_table, id, column):
            site_table = site_table.reset_index(drop=True)
        else:
            site_table = indexed(site_table, sites, column, "site table")
    if traits is not None and trait_table is not None:
        trait_table = indexed(trait_table, traits, _trait_ids(trait_table, responses), "trait table")

    if responses is None and species is not None:
        responses = from_matrix(species, *(None if each is None else each.index for each in (site_table, trait_table)))
    elif responses is None:
        assert site_table is not None
        responses = pd.DataFrame(index=site_table.index, columns=pd.Index([], dtype=str), dtype=float)
    elif site_table is not None:
        responses = _at_all_sites(responses, site_table.index, unlisted) if listed else responses
        site_table = site_table.iloc[match(responses.index, site_table.index, "sites", "site table")]
    site_table = _with_ids(pd.DataFrame(index=responses.index) if site_table is None else site_table, responses.index)
    if trait_table is not None:
        order = match(responses.columns, trait_table.index, "species", "trait table", allow_extra=listed)
        trait_table = _with_ids(trait_table.iloc[order], responses.columns)
        trait_table = with_categories(trait_table, [name for name in factors if name in trait_table.columns])

    trait_names = () if trait_table is None else trait_table.columns
    # A name that neither table has is left for the site table to refuse.
    site_factors = [name for name in factors if name in site_table.columns or name not in trait_names]
    graph = None if neighbours is None else read_neighbours(neighbours, site_table)
    file = None
    if isinstance(sites, str | PathLike):
        file = replace(file := as_file(sites), path=os.path.abspath(file))
    site_table = with_categories(site_table, site_factors)
    related = None if tree is None else read_tree(tree, responses.columns, trait_table)
    return Survey(responses.set_axis(site_table.index), site_table, trait_table, graph, related, file)


def _lacks_ids(table: pd.DataFrame, id: str | None, column: str | None) -> bool:
    if id is not None or column is None:
        return False
    cells = Columns(table).cells(column)
    return not cells.is_unique or cells.hasnans


def _trait_ids(table: pd.DataFrame, responses: pd.DataFrame | None) -> str | None:
    words = () if responses is None else (pair for pair in table.items() if not holds_numbers(pair[1]))
    naming = (header for header, cells in words if responses is not None and responses.columns.isin(cells).all())
    return id_column(table, None, list(islice(naming, 1)))


def _at_all_sites(responses: pd.DataFrame, sites: "pd.Index[str]", unlisted: float | None) -> pd.DataFrame:
    """A long table's sites in the site table's order, with those at which it lists nothing."""
    places = match(responses.index, sites, "sites", "site table", allow_extra=True)
    if len(places) < len(sites) and unlisted is None:
        raise SympatryError(
            f"The long species table has no row for the sites {listing(sites.delete(places))}. If they were surveyed "
            "and found empty, say unlisted=0. Otherwise remove them from the site table."
        )
    ordered = responses.set_axis(places).reindex(range(len(sites)), fill_value=unlisted or 0.0)
    return ordered.set_axis(sites.rename(responses.index.name))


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
