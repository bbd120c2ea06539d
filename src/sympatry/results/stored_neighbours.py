"""A graph of areas in a saved fit."""

from dataclasses import replace

import pandas as pd

from sympatry.data.neighbours import Neighbours
from sympatry.results.storage import Stored


def with_neighbours(stored: Stored, neighbours: Neighbours | None) -> Stored:
    if neighbours is None:
        return stored
    return replace(
        stored,
        facts=stored.facts | {"areas_declared": neighbours.declared},
        tables=stored.tables | {"areas": pd.DataFrame(index=pd.Index(neighbours.areas))},
        groups=stored.groups | {"neighbours": {"edges": (("pair", "end"), neighbours.edges)}},
    )


def neighbours_of(stored: Stored) -> Neighbours | None:
    if "areas" not in stored.tables:
        return None
    areas, edges = stored.tables["areas"].index.tolist(), stored.arrays("neighbours")["edges"]
    return Neighbours(areas, edges, stored.facts["areas_declared"])
