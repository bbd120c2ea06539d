import time
from itertools import combinations

import geopandas
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from shapely import Point, box

import sympatry as sy

AREAS = ["north", "east", "south", "west", "isle"]
PAIRS = [("north", "east"), ("east", "south"), ("south", "west"), ("east", "west")]
SITES = pd.DataFrame({"area": AREAS, "y": [1, 4, 2, 7, 3]})
MATRIX = pd.DataFrame([[int((a, b) in PAIRS or (b, a) in PAIRS) for b in AREAS] for a in AREAS], AREAS, AREAS)
STANDARDISED = MATRIX.div(MATRIX.sum(axis=1).clip(1), axis=0)
EDGES = pd.DataFrame(PAIRS, columns=["from", "to"])


def pairs(neighbours):
    return {frozenset(neighbours.areas[end] for end in edge) for edge in neighbours.edges}


def read(source, sites=SITES):
    return sy.read_survey(sites=sites, neighbours=source).neighbours


@pytest.fixture
def file(tmp_path):
    def write(source):
        if not isinstance(source, str):
            return source
        (path := tmp_path / "neighbours.csv").write_text(source)
        return path

    return write


FORMS = {
    "edges": EDGES,
    "pairs both ways": PAIRS + [pair[::-1] for pair in PAIRS],
    "array of pairs": np.array(PAIRS),
    "edge file": EDGES.to_csv(index=False),
    "edge file with row numbers": EDGES.to_csv(),
    "edges with notes": EDGES.assign(note="river", weight=1).iloc[:, ::-1].to_csv(index=False),
    "names last, in other case": MATRIX.rename(columns=str.upper).assign(area=AREAS).to_csv(index=False),
    "shuffled matrix": MATRIX.iloc[::-1, [2, 0, 1, 4, 3]],
    "array": MATRIX.to_numpy(bool),
    "nested lists": MATRIX.to_numpy().tolist(),
    "frame without names": pd.DataFrame(MATRIX.to_numpy()),
    "sparse": sparse.csr_matrix(MATRIX.to_numpy()),
    "matrix file": MATRIX.iloc[::-1].to_csv(),
    "header only": MATRIX.iloc[::-1, ::-1].to_csv(index=False),
    "header and row numbers": MATRIX.reset_index(drop=True).to_csv(),
    "R's columns": MATRIX.iloc[::-1, ::-1].set_axis(["V1", "V2", "V3", "V4", "V5"], axis=1).to_csv(),
    "standardised": STANDARDISED.to_numpy(),
    "standardised and rounded": STANDARDISED.round(2).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_graph(form, file):
    neighbours = read(file(FORMS[form]))
    assert sorted(neighbours.areas) == sorted(AREAS)
    assert pairs(neighbours) == set(map(frozenset, PAIRS))
    assert len(neighbours.edges) == 4


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([*PAIRS, ("nort", "west")], "name 'nort'.*Did you mean 'north'"),
        ([*PAIRS, ("west", "west")], "own neighbour: 'west'"),
        ("north,east\neast,south\nsouth,west\n", "header should be"),
        ("north,isle\neast,south\nsouth,west\n", "header should be"),
        (pd.DataFrame(PAIRS[1:], columns=PAIRS[0]), "header should be"),
        ("1,2\n2,3\n3,4\n", "Add a header"),
        ("from,to\nnorth,east\nisle,\n", "lacks an area in data rows '2'"),
        (EDGES.assign(weight=0.5), "may hold weights"),
        (MATRIX.assign(isle=[1, 0, 0, 0, 0]), "not symmetric: it has 'north to isle'"),
        (MATRIX.rename(columns={"south": "suoth"}), "'south' has no column. Did you mean 'suoth'"),
        (MATRIX.rename(columns={"isle": "ile"}, index={"isle": "ile"}), "do not have 'isle'.*Did you mean 'ile'"),
        (MATRIX * 2.5, "has 2.5 for 'north' and 'east'"),
        (MATRIX.where(MATRIX > 0), "has nothing for"),
        (np.zeros((4, 4)), "each of the 5 sites"),
        ([("north", "east"), ("west",)], "pairs of areas"),
        ([], "pairs of areas"),
    ],
)
def test_mistakes_are_named(source, message, file):
    with pytest.raises(sy.SympatryError, match=message):
        sy.Model("y ~ car(area)", "poisson").fit(sy.read_survey(sites=SITES, neighbours=file(source)))


def test_names_keep_their_spelling(file):
    sites = pd.DataFrame({"area": ["1.1", "1.10", "007", "7"]})
    assert pairs(read(file("a,b\n1.1,007\n1.10,7\n"), sites)) == {frozenset(["1.1", "007"]), frozenset(["1.10", "7"])}
    assert pairs(read(file(",X7,X8,X9\n7,0,0,1\n8,0,0,0\n9,1,0,0\n"), sites)) == {frozenset("79")}
    assert pairs(read(file(",p,q\np,0,1\nq,1,0\n"), sites)) == {frozenset("pq")}


def test_areas_need_no_rows_and_rows_need_no_ids():
    visits = pd.DataFrame({"area": ["north", "east", "west"] * 2, "y": [1, 5, 9, 0, 6, 12]})
    with pytest.warns(sy.SympatryWarning, match="'south'.*no rows"):
        fit = sy.Model("y ~ car(area)").fit(sy.read_survey(sites=visits, neighbours=EDGES))
    effects = fit.group_effects().set_index("unit")
    assert effects["rows"].to_dict() == {"north": 2, "east": 2, "west": 2, "south": 0}
    assert effects.at["south", "estimate"] == pytest.approx(effects.loc[["east", "west"], "estimate"].mean())
    with pytest.raises(sy.SympatryError, match="need ids"):
        read(np.zeros((6, 6)), visits)


def test_a_slip_in_one_visit_is_not_a_silent_island():
    with pytest.warns(sy.SympatryWarning) as caught:
        read(EDGES, pd.DataFrame({"area": [*AREAS, "sout", "east"]}))
    assert [str(one.message) for one in caught] == ["No edge names 'sout', so it is an island. Did you mean 'south'?"]


def test_row_numbers_are_not_taken_for_areas():
    sites = pd.DataFrame({"row": range(1, 7), "area": [1, 2, 3, 4, 4, 1]})
    assert read([(1, 2), (2, 3), (3, 4)], sites).areas == ["1", "2", "3", "4"]


def test_declared_areas_may_be_unsurveyed_leaves():
    with pytest.raises(sy.SympatryError, match="from_edges"):
        read(EDGES, SITES[1:])
    assert pairs(read(sy.Neighbours.from_edges(EDGES, AREAS), SITES[1:])) == set(map(frozenset, PAIRS))
    with pytest.raises(sy.SympatryError, match=r"'north'.*Did you mean 'nort'"):
        sy.Neighbours.from_edges(EDGES, ["nort", *AREAS[1:]])


@pytest.mark.parametrize(("diagonals", "reach"), [(False, 1), (True, 1.5)])
def test_a_grid_joins_cells_within_reach(diagonals, reach):
    cells = {str(number + 1): complex(*divmod(number, 4)) for number in range(12)}
    near = {frozenset(two) for two in combinations(cells, 2) if abs(cells[two[0]] - cells[two[1]]) <= reach}
    assert pairs(sy.Neighbours.grid(3, 4, diagonals=diagonals)) == near


def test_a_line_keeps_its_order():
    assert pairs(sy.Neighbours.line(["c", "a", "b"])) == {frozenset("ca"), frozenset("ab")}
    assert pairs(sy.Neighbours.line(np.int64(3))) == {frozenset("12"), frozenset("23")}
    for wrong in (0, 2.5, "plot", ["a", "a"]):
        with pytest.raises(sy.SympatryError):
            sy.Neighbours.line(wrong)


def test_polygons_that_touch_are_neighbours(tmp_path):
    shapes = [box(-1, 1, 0, 2), box(0, 0, 2, 1), box(1, -1, 2, 0), box(0, -1, 1, 0), box(5, 5, 6, 6)]
    polygons = geopandas.GeoDataFrame({"code": range(5), "area": AREAS}, geometry=shapes, crs=3067)[::-1]
    polygons.to_file(tmp_path / "areas.gpkg")
    for source in (polygons, polygons.set_index("area").geometry, tmp_path / "areas.gpkg"):
        assert pairs(read(source)) == set(map(frozenset, PAIRS))
    with pytest.raises(sy.SympatryError, match="not polygons"):
        read(polygons.set_geometry([Point(0, 0)] * 5))
    with pytest.raises(sy.SympatryError, match="no such file"):
        read(tmp_path / "absent.shp")


def test_a_hundred_thousand_areas_are_quick(file):
    size = 100_000
    names = np.char.add("a", np.arange(size).astype(str))
    sites, path = (
        pd.DataFrame({"area": names}),
        file(pd.DataFrame({"a": names[:-1], "b": names[1:]}).to_csv(index=False)),
    )
    started = time.process_time()
    for source in (path, sparse.eye(size, k=1) + sparse.eye(size, k=-1)):
        assert len(read(source, sites).edges) == size - 1
    assert time.process_time() - started < 10
