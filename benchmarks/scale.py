"""Large tables, each in a process of its own: python benchmarks/scale.py [birds | rows | species | cores] [--sample]

Times are CPU seconds, but for `cores`, which needs a quiet machine. Memory is the process's peak, the table included.
"""

import json
import resource
import subprocess
import sys
import time
import warnings

from harness import DATA, show

# isort: split
import numpy as np
import pandas as pd
from community import CASES, PROBIT

import sympatry as sy


def birds():
    folder = DATA / "bbs_birds"
    traits = pd.read_csv(folder / "traits.csv", index_col=0).select_dtypes("number").dropna(axis=1).iloc[:, :2]
    survey = sy.read_survey(folder / "species.csv.gz", folder / "sites.csv.gz", traits, folder / "tree.nwk")
    formula = "~ poly(Altitude, 2) + Ydays + Year + latent(2, by=gp(Longitude, Latitude))"
    return sy.Model(formula, **PROBIT, traits="~ " + " + ".join(f"`{name}`" for name in traits)), survey


def simulated(rows, species):
    rng = np.random.default_rng(0)
    design, effects = rng.normal(size=(rows, 5)), rng.normal(0, 0.5, (5, species))
    level, y = rng.normal(-0.8, 0.6, species), np.empty((rows, species), np.int8)
    for start in range(0, rows, 1000):
        eta = level + design[start : start + 1000] @ effects
        y[start : start + 1000] = eta > rng.normal(size=eta.shape)
    sites = pd.DataFrame(design[:, :3], columns=["a", "b", "c"]).rename_axis("site")
    survey = sy.read_survey(pd.DataFrame(y, sites.index).add_prefix("sp"), sites=sites)
    return sy.Model("~ a + b + c + latent(2)", **PROBIT), survey


def measure(case, engine, jobs):
    """Runs in the child process."""
    peatland = CASES["peatland"]
    builders = {"birds": birds, "peatland": lambda: (peatland.model("shared(1 | mire) + latent(2)"), peatland.read())}
    model, survey = builders[case]() if case in builders else simulated(*map(int, case.split("x")))

    def run(data, **options):
        return model.fit(data, jobs=jobs) if engine == "fit" else model.sample(data, seed=1, jobs=jobs, **options)

    small = survey.take(slice(None, None, max(len(survey.sites) // 200, 1))).keep_species(survey.species.columns[:30])
    run(small, draws=2, warmup=2)
    cpu, clock = time.process_time(), time.perf_counter()
    result = run(survey, **({"draws": 100, "warmup": 100, "chains": int(engine)} if engine.isdigit() else {}))
    cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    row = {"seconds": cpu, "clock": clock, "µs a cell": 1e6 * cpu / survey.species.size, "GB": peak}
    print(json.dumps(row | {"converged": "" if engine.isdigit() else bool(result.converged)}))


def measured(case, engine="fit", jobs=1):
    """`engine` is "fit", "sample", or a number of chains of 200 iterations."""
    command = [sys.executable, __file__, "--child", case, engine, str(jobs)]
    row = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {
        "table": case,
        "run": f"{engine} chain(s) of 200 iterations" if engine.isdigit() else engine,
        "jobs": jobs,
    } | row


def pairs(name, sample):
    if name == "birds":
        return [("peatland",), ("birds",), *[("birds", "sample")] * sample]
    if name == "rows":
        return [("10000x1000",), ("100000x1000",)]
    if name == "species":
        return [(case, engine) for engine in ("fit", "1") for case in ("200x2000", "200x20000")] + [
            ("200x20000", "sample")
        ] * sample
    runs = [("10000x500", engine) for engine in ("fit", "1", "sample")] + [("20000x2000", "fit")]
    return [(*run, jobs) for run in runs for jobs in (1, 2)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    if "--child" in sys.argv:
        measure(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        every = ["birds", "rows", "species", "cores"]
        for name in [name for name in every if name in sys.argv] or every:
            show([measured(*case) for case in pairs(name, "--sample" in sys.argv)])
