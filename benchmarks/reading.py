"""Reading a survey beside pandas.read_csv, at its own size and at ten times that; and the cost of checkpoints.

python benchmarks/reading.py
"""

import gzip
import os
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

from harness import DATA, cpu_seconds, show

# isort: split
import pandas as pd

import sympatry as sy

BIRDS = DATA / "bbs_birds"


def peak_megabytes(function):
    """Of Python and NumPy. The parser's own buffers are not counted."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def user_seconds(function, repeats=5):
    """CPU time less the system's, which here is mostly that of handing out fresh memory."""
    start = os.times().user
    for _ in range(repeats):
        function()
    return (os.times().user - start) / repeats


def repeated(name, times, folder):
    """The unzipped file, with its rows repeated under new ids."""
    header, *lines = gzip.decompress((BIRDS / f"{name}.csv.gz").read_bytes()).splitlines(keepends=True)
    path = folder / f"{name}{times}.csv"
    path.write_bytes(header + b"".join(b"c%d" % copy + line for copy in range(times) for line in lines))
    return path


def reading(title, species, sites):
    paths = species, sites, BIRDS / "traits.csv"
    survey, ours = cpu_seconds(read := partial(sy.read_survey, *paths))
    theirs = cpu_seconds(lambda: [pd.read_csv(path) for path in paths])[1]
    sizes = {"Files": title, "Sites": f"{len(survey.species):,}"}
    return sizes | {
        "read_survey, s": ours,
        "Its user time, s": user_seconds(read),
        "pandas, s": theirs,
        "Ratio": ours / theirs,
        "Peak, MB": peak_megabytes(read),
    }


def checkpoints(folder):
    survey = sy.read_survey(*(DATA / "peatland_simulated" / f"{name}.csv" for name in ("species", "sites")))
    model, times = sy.Model("~ treatment + latent(2, by=mire)", "binomial", "probit"), {}
    for title, draws, path in ("", 1, None), ("Without", 1500, None), ("With", 1500, folder / "run.npz"):
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            model.sample(survey, draws=draws, seed=1, jobs=1, checkpoint=path)
        times[f"{title} a checkpoint, s"] = time.process_time() - start
    return dict(list(times.items())[1:]) | {"File, MB": path.stat().st_size / 1e6}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for name, title in ("species", "Presences"), ("counts", "Counts"):
            rows.append(reading(f"{title}, gzip", BIRDS / f"{name}.csv.gz", BIRDS / "sites.csv.gz"))
            rows += [reading(title, *(repeated(each, n, Path(scratch)) for each in (name, "sites"))) for n in (1, 10)]
        show(rows)
        show([checkpoints(Path(scratch))])
