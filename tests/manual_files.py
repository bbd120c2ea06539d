"""Small simulated files with the names and the columns that the manual's examples use."""

from pathlib import Path

import numpy as np
import pandas as pd
import rasterio

from sympatry.demos import find_demo

SPECIES = ["Carex", "Drosera", "Eriophorum", "Ledum", "Linnaea", "Picea", "Rubus", "Sphagnum"]
TREE = "(((Carex:1,Eriophorum:1):2,((Drosera:1,Rubus:1):1,(Ledum:1,Linnaea:1):1):1):1,(Picea:3,Sphagnum:3):1);"
_CELLS = 12


def _raster(path, rng, **ranges):
    place = {
        "width": _CELLS,
        "height": _CELLS,
        "crs": "EPSG:3067",
        "transform": rasterio.Affine(1e3, 0, -6e3, 0, -1e3, 6e3),
    }
    with rasterio.open(path, "w", driver="GTiff", count=len(ranges), dtype="float64", **place) as raster:
        raster.write(np.array([rng.uniform(*limits, (_CELLS, _CELLS)) for limits in ranges.values()]))
        raster.descriptions = tuple(ranges)


def _survey(rng):
    """Twelve mires of three plots, each visited twice."""
    row = np.arange(72)
    sites = pd.DataFrame(
        {
            "mire": [f"m{number}" for number in row // 6],
            "plot": [f"p{number}" for number in row // 2],
            "treatment": np.where(row // 6 % 2, "drained", "pristine"),
            "period": np.where(row % 2, "after", "before"),
            "fertility": np.where(row // 12 % 2, "rich", "poor"),
            "observer": rng.choice(["first", "second"], 72),
            "Habitat": rng.choice(["Br", "Co"], 72),
            "Route": row // 6,
            "soil_class": row % 3,
            "Effort": rng.uniform(5000, 7000, 72),
        }
        | {
            name: rng.uniform(4, 7, 36).repeat(2)
            for name in ("pH", "forest", "elevation", "rain", "x", "y", "east", "north")
        }
        | {name: rng.uniform(4, 7, 72) for name in ("depth", "kelp", "wind", "effort", "AprMay")},
        pd.Index([f"s{number}" for number in row], name="site"),
    )
    liability = np.outer(sites["pH"] - 5.5, rng.normal(0, 0.5, 8)) + rng.normal(0, 0.7, (12, 2))[row // 6] @ rng.normal(
        size=(2, 8)
    )
    species = pd.DataFrame(1 * (liability > rng.normal(size=(72, 8))), sites.index, SPECIES)
    species.to_csv("species.csv")
    sites.to_csv("sites.csv")
    traits = {"species": SPECIES, "height": rng.uniform(0.1, 2, 8), "guild": ["herb", "shrub"] * 4}
    pd.DataFrame(traits).to_csv("traits.csv", index=False)
    Path("tree.nwk").write_text(TREE)
    with pd.ExcelWriter("survey.xlsx") as book:
        species.to_excel(book, sheet_name="Cover")
        sites.to_excel(book, sheet_name="Plots")
    for name in ("new_sites.csv", "new_plots.csv"):
        sites[:6].to_csv(name)
    sites[:6].to_excel("new.xlsx", sheet_name="2030")
    sites[::2].drop(columns=["Effort", "mire", "Route"]).replace({"Br": "Ma"}).to_csv("grid.csv", index=False)
    (species.T * rng.poisson(30, (8, 72))).rename_axis("taxon").to_csv("otus.csv")
    sites[["pH"]].to_csv("samples.csv")
    for name in ("elevation", "rain"):
        _raster(f"{name}.tif", rng, **{name: (4, 7)})


def _one_response(rng):
    school, ses = np.arange(200) // 10, rng.normal(size=200)
    math = 12 + rng.normal(0, 2, 20)[school] + rng.normal(2, 1, 20)[school] * ses + rng.normal(size=200)
    pd.DataFrame({"math": math, "ses": ses, "school": school}).to_csv("pupils.csv", index=False)
    plots = find_demo("forest").simulate()["plots"][:40].assign(plot=np.arange(40))
    plots["y"] = plots["count"] = rng.poisson(np.exp(2 + np.sin(plots["plot"] / 5)))
    plots.to_csv("plots.csv", index=False)
    pd.DataFrame({"from": np.arange(39), "to": np.arange(1, 40)}).to_csv("edges.csv", index=False)
    _raster("laser.tif", rng, p95=(14, 18), p90=(12, 14), p80=(10, 12), vr=(0.5, 0.8), std=(3, 5))


def _tracks(rng):
    east, north = rng.normal(0, 200, (2, 4, 60)).cumsum(-1).reshape(2, -1)
    times = np.tile(pd.date_range("2024-05-01", periods=60, freq="2h"), 4)
    pd.DataFrame({"id": np.repeat(list("abcd"), 60), "east": east, "north": north, "time": times}).to_csv(
        "fixes.csv", index=False
    )
    _raster("forest.tif", rng, forest=(0, 1))


def write_files():
    """Into the working folder. The peatland demo keeps its commonest species and three quadrats of each mire."""
    rng = np.random.default_rng(1)
    for write in (_survey, _one_response, _tracks):
        write(rng)
    peatland = {name: table[table["site"].str[-2:] <= "03"] for name, table in find_demo("peatland").simulate().items()}
    species = peatland["species"].set_index("site")
    peatland["species"] = species[species.sum().nlargest(12).index].reset_index()
    owls = find_demo("habitat").simulate()["owls"]
    demos = {"sympatry-demo": peatland | {"owls": owls[owls["night"] <= 10]}, "plots": find_demo("spatial").simulate()}
    for folder, tables in demos.items():
        Path(folder).mkdir()
        for name, table in tables.items():
            table.to_csv(f"{folder}/simulated_{name}.csv", index=False)
