"""How species are related: from a Newick tree, taxonomy columns or a correlation matrix."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.cells import label
from sympatry.data.columns import Columns, holds_numbers
from sympatry.data.ids import match
from sympatry.data.newick import parse_newick
from sympatry.data.r_files import SUFFIXES as R_SUFFIXES
from sympatry.data.r_files import r_tree
from sympatry.data.sources import as_file, read_bytes, read_text
from sympatry.data.tables import load_table
from sympatry.errors import SympatryError, listing, within
from sympatry.limits import check_memory

_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xls", ".ods", ".parquet")
_SHORTEST = 1e-7  # of the tree's depth; a shorter inner branch is no branch


@dataclass(frozen=True, eq=False, repr=False)
class Relatedness:
    """A correlation matrix C, as standardised values `reach * z[node] + sqrt(own) * noise`, one for each species.

    The hidden values z are a tree's inner nodes, and are normal with a sparse precision.
    """

    node: Ints
    reach: Floats
    own: Floats
    first: Ints
    second: Ints
    precision: Floats
    """At (first, second), with first <= second. Eliminating the nodes in their order causes no fill."""

    def take(self, species: Ints) -> "Relatedness":
        return replace(self, node=self.node[species], reach=self.reach[species], own=self.own[species])

    def with_stranger(self) -> "Relatedness":
        """With one more species, related to none."""
        return replace(self, node=np.r_[self.node, 0], reach=np.r_[self.reach, 0], own=np.r_[self.own, 1])


def read_tree(source: Any, species: "pd.Index[str]", traits: pd.DataFrame | None) -> Relatedness:
    """`source` is a Newick file or text, a correlation matrix (a DataFrame or CSV file), or a list of trait columns."""
    if isinstance(source, list | tuple):
        return _from_taxonomy(source, traits)
    if is_newick_text(source):
        parents, lengths, names = parse_newick(source)
    elif isinstance(source, str | PathLike) and not str(as_file(source).path).lower().endswith(_TABLES):
        with within("file", str(file := as_file(source))):
            if file.suffix not in R_SUFFIXES:
                parents, lengths, names = parse_newick(read_text(file))
            elif isinstance(phylo := r_tree(file, read_bytes(file)), dict):
                parents, lengths, names = _from_phylo(phylo)
            else:
                return _from_matrix(load_table(file, [], "tree"), species)
    else:
        return _from_matrix(load_table(source, [], "tree"), species)
    if np.isnan(lengths[1:]).any():
        raise SympatryError("Some branches of the tree have no length. Give them lengths, or use taxonomy columns.")
    tips = np.array(list(names))[_positions(species, list(names.values()), "tree")]
    return _from_branches(parents, lengths, tips, species)


def is_newick_text(source: object) -> bool:
    return isinstance(source, str) and source.lstrip().startswith(("(", "[")) and not os.path.isfile(source)


def _from_phylo(phylo: dict[str, Any]) -> tuple[Ints, Floats, dict[int, str]]:
    """As `parse_newick` gives a tree. ape numbers the tips from one, then the root, then the other nodes."""
    tips, edges = list(map(str, phylo["tip.label"])), np.asarray(phylo["edge"], int).reshape(-1, 2).tolist()
    children: dict[int, list[tuple[int, float]]] = {}
    for (parent, child), length in zip(edges, phylo.get("edge.length", repeat(np.nan)), strict=False):
        children.setdefault(parent, []).append((child, length))
    nodes, parents, lengths = [len(tips) + 1], [-1], [np.nan]
    for position, node in enumerate(nodes):
        for child, length in children.pop(node, ()):
            nodes.append(child)
            parents.append(position)
            lengths.append(length)
    if any(length < 0 or length >= 1e100 for length in lengths):
        raise SympatryError("A branch length of the tree is negative or infinite.")
    return np.array(parents), np.array(lengths), {i: tips[n - 1] for i, n in enumerate(nodes) if 0 < n <= len(tips)}


def _positions(species: "pd.Index[str]", names: list[str], title: str) -> Ints:
    offered = pd.Index([label(name) for name in names])
    if offered.has_duplicates:
        raise SympatryError(
            f"The {title} has {listing(offered[offered.duplicated()])} more than once. Keep one of each."
        )
    return match(species, offered, "species", title, allow_extra=True)


def _from_branches(parents: Ints, lengths: Floats, tips: Ints, species: "pd.Index[str]") -> Relatedness:
    """Brownian motion from the root, keeping only the nodes at which the wanted tips' lineages part."""
    depth, lineages = np.zeros(len(parents)), np.bincount(tips, minlength=len(parents))
    for node in range(1, len(parents)):
        depth[node] = depth[parents[node]] + lengths[node]
    for node in range(len(parents) - 1, 0, -1):
        lineages[parents[node]] += lineages[node] > 0
    if (rooted := depth[tips] <= 1e-100 * depth[tips].max()).any():
        raise SympatryError(f"The tree puts {listing(species[rooted])} at its root. Give them branch lengths.")
    depth /= depth[tips].max()
    above, kept = np.zeros(len(parents), int), [0]
    for node in range(1, len(parents)):
        above[node] = parent = above[parents[node]]
        if lineages[node] > 1 and depth[node] - depth[kept[parent]] > _SHORTEST:
            above[node] = len(kept)
            kept.append(node)
    # Numbered from the leaves up. The root is zero by definition, so it is a node that nothing reaches.
    inner, last = np.array(kept[1:], int), len(kept) - 1
    child, parent = last - above[inner], last - above[parents[inner]]
    weight, depths = 1 / (depth[inner] - depth[kept][last - parent]), depth[kept][above[tips]]
    linked = parent < last
    diagonal = np.bincount(np.r_[child, parent[linked], last], np.r_[weight, weight[linked], 1.0]).astype(float)
    first, second = (np.r_[np.arange(last + 1), ends[linked]] for ends in (child, parent))
    reach, own = (depths > 0) / np.sqrt(depth[tips]), 1 - depths / depth[tips]
    return Relatedness(last - above[tips], reach, own, first, second, np.r_[diagonal, -weight[linked]])


def _from_taxonomy(columns: Sequence[str], traits: pd.DataFrame | None) -> Relatedness:
    """Each rank, from the highest down to the species, is a branch of length one."""
    if traits is None or not columns:
        raise SympatryError(
            "A list given as tree= names taxonomy columns of the trait table, such as ['family', 'genus']."
        )
    source, parents, nodes = Columns(traits, "species"), [-1], np.zeros(len(traits), int)
    ranks = sorted(
        (source.factor(name) for name in columns), key=lambda rank: len(rank.labels) + (rank.codes < 0).sum()
    )
    unique = np.arange(len(traits))
    for codes in [*(rank.codes for rank in ranks), unique]:
        # A species whose rank is not known shares it with no other.
        keys = nodes * 2 * len(traits) + np.where(codes < 0, len(traits) + unique, codes)
        _, first, position = np.unique(keys, return_index=True, return_inverse=True)
        parents, nodes = parents + nodes[first].tolist(), len(parents) + position
    return _from_branches(np.array(parents), np.ones(len(parents)), nodes, traits.index)


def _from_matrix(table: pd.DataFrame, species: "pd.Index[str]") -> Relatedness:
    if table.shape[1] > len(table):  # the rows' names are in a column: the first that holds text
        words = (name for name, cells in table.items() if not holds_numbers(cells))
        table = table.set_index(next(words, table.columns[0]))
    check_memory(80.0 * len(species) ** 2, "A correlation matrix of these species", "Give a tree in its place.")
    rows, columns = (_positions(species, list(names), "correlation matrix") for names in (table.index, table.columns))
    matrix = np.column_stack([Columns(table).numbers(label(name)) for name in table.columns[columns]])[rows]
    if not (np.allclose(matrix, matrix.T, atol=1e-6) and np.allclose(matrix.diagonal(), 1, atol=1e-6)):
        raise SympatryError("A correlation matrix of species must be full and symmetric, with ones on its diagonal.")
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -1e-5:
        raise SympatryError("The matrix of species has a negative eigenvalue, so it is not a correlation matrix.")
    own, (first, second) = max(values[0], 0) * 0.99, np.triu_indices(len(matrix))
    precision = vectors / np.maximum(values - own, 1e-7) @ vectors.T
    size = len(matrix)
    return Relatedness(np.arange(size), np.ones(size), np.full(size, own), first, second, precision[first, second])
