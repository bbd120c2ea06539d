"""Saves one small fit of each kind, and the numbers that it must give, in the folder of today's format version.

Run `python tests/saved/write.py` when the format version is raised. Released versions' folders are never rewritten.
"""

import gzip
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import sympatry as sy
from sympatry.results.storage import FORMAT_VERSION

SAMPLING = {"chains": 2, "draws": 6, "warmup": 30, "seed": 1, "jobs": 1}


def simulated():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"höjd": rng.normal(size=36).round(2), "plot": [f"{i % 6:03}" for i in range(36)]})
    rows = rows.assign(state=["NA", "None"] * 18, set=np.arange(36) // 3, used=1 * (np.arange(36) % 3 == 0))
    eta = rows[["höjd"]].to_numpy() * [0.5, -0.4, 0.2, 0.7] + np.tile(rng.normal(0, 0.6, (6, 4)), (6, 1))
    species = pd.DataFrame(rng.poisson(np.exp(eta + 0.5)), columns=["Carex", "Åkerö", "ミズゴケ", "Pinus"])
    rows = rows.assign(count=species["Carex"], h=(eta[:, 0] + 5).round(2), v=np.exp(eta[:, 1]).round(2))
    return rows.rename_axis("site"), species.rename_axis("site")


def results():
    rows, species = simulated()
    traits = pd.DataFrame({"name": species.columns, "mass": [1, 2, 4, 3], "genus": list("aabb")})
    survey = sy.read_survey(species, rows, traits, tree=["genus"])
    community = sy.Model("~ höjd + latent(1, by=plot)", "poisson", traits="~ mass")
    areas = sy.read_survey(sites=rows, neighbours=sy.Neighbours.line(sorted(set(rows["plot"]))))
    one = sy.Model("count ~ scale(höjd) + state + car(plot)", "poisson")
    selection = sy.Selection("used ~ höjd", choice_set="set")
    mixed = sy.Selection("used ~ höjd + (0 + höjd | state)")
    return {
        "community_fit": community.fit(survey),
        "community_posterior": community.sample(survey, **SAMPLING),
        "one_response_fit": one.fit(areas),
        "one_response_posterior": one.sample(areas, **SAMPLING),
        "sur": sy.SUR({"h": "h ~ höjd + state", "v": "sqrt(v) ~ höjd"}).fit(rows),
        "selection_fit": selection.fit(rows),
        "selection_mixed_fit": mixed.fit(rows),
        "selection_posterior": selection.sample(rows, **SAMPLING),
    }, rows[:3]


def main():
    folder = Path(__file__).with_name(f"format_{FORMAT_VERSION}")
    folder.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as scratch:
        fitted, new = results()
        for name, result in fitted.items():
            result.save(path := Path(scratch, "fit.nc"))
            # Zipped, since so small a netCDF file is nearly all padding.
            (folder / f"{name}.nc.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
            # From the result in memory, and not from the file.
            coefficients = result.coefficients()
            expected = {column: coefficients[column].tolist() for column in ("response", "term", "estimate", "se")}
            expected |= {"new": new.to_dict("list"), "predicted": result.predict(new).to_numpy().tolist()}
            (folder / f"{name}.json").write_text(json.dumps(expected, allow_nan=False) + "\n")


if __name__ == "__main__":
    main()
