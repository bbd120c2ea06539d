"""What follows a fit: python benchmarks/answers.py [hmsc | million | folds] [--no-peers]

Without an argument it runs all three. Each figure is CPU time on one thread.
"""

import resource
import subprocess
import sys
import time
import warnings
from functools import partial

from harness import DATA, cpu_seconds, has_r, run_r, show

# isort: split
import numpy as np
import pandas as pd
from community import CASES

import sympatry as sy

DRAWS = 500


def once(function):
    start = time.process_time()
    return function(), time.process_time() - start


def birds():
    """Presences in 2014, and the grid's cells of the habitats that were surveyed."""
    folder = DATA / "finnish_birds"
    survey, grid = sy.read_survey(folder / "species.csv", sites=folder / "sites.csv"), pd.read_csv(folder / "grid.csv")
    grid = grid[grid["Habitat"] != "Ma"].assign(Route=lambda cells: -1 - cells.index)
    return survey.presence().subset(survey.sites["Year"] == 2014), grid, ["Habitat", "AprMay"], "Route"


def peatland():
    survey = CASES["peatland"].read()
    return (
        survey,
        survey.sites.assign(mire="new " + survey.sites["mire"].astype(str)),
        CASES["peatland"].covariates,
        "mire",
    )


def beside_hmsc(peer):
    for name, (survey, new, covariates, group) in {"birds": birds(), "peatland": peatland()}.items():
        design = pd.get_dummies(pd.concat([survey.sites[covariates], new[covariates]]), drop_first=True).astype(float)
        theirs, fitted = dict.fromkeys(["prediction", "partition"], np.nan), len(survey.sites)
        if peer:
            tables = survey.species, design[:fitted], survey.sites[[group]], design[fitted:], new[[group]]
            theirs = run_r("hmsc_after.R", *tables, DRAWS)
        model = sy.Model(f"~ {' + '.join(covariates)} + latent(2, by={group})", "binomial", "probit", priors="hmsc")
        post = model.sample(survey, chains=1, draws=DRAWS, seed=1, jobs=1)
        for task, work in {
            "prediction": lambda post=post, new=new: post.predict(new),
            "partition": post.partition,
        }.items():
            ours = cpu_seconds(work)[1]
            yield {
                "data": name,
                "task": task,
                "seconds": ours,
                "Hmsc": float(theirs[task]),
                "ratio": theirs[task] / ours,
            }


def million(method):
    """Run in a process of its own, so that the peak is its own."""
    rng = np.random.default_rng(0)

    def sites(count):
        return pd.DataFrame(rng.uniform(-1, 1, (count, 5)), columns=list("abcde")).rename_axis("site")

    fitted = sites(1000) * 1.1
    eta = fitted @ rng.normal(size=(5, 100)) + rng.normal(size=(1000, 2)) @ rng.normal(0, 0.5, (2, 100))
    survey = sy.read_survey((eta + rng.normal(size=eta.shape) > 0).astype(int).add_prefix("sp"), fitted)
    model = sy.Model("~ a + b + c + d + e + latent(2)", "binomial", "probit")
    result = model.fit(survey) if method == "fit" else model.sample(survey, chains=2, draws=DRAWS, seed=1, jobs=1)
    cells, start = sites(10**6), time.process_time()
    assert result.predict(cells).shape == (10**6, 100)
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)


def memory():
    for method in ("fit", "sample"):
        seconds, peak = map(float, subprocess.check_output([sys.executable, __file__, "--million", method]).split())
        yield {"a million cells by 100 species, after": method, "seconds": seconds, "peak GB": peak}


def folds():
    """Sampling is timed once, after a short run that compiles."""
    for name, case in CASES.items():
        survey = case.read()
        model = case.model(f"latent(2, by={case.group})" if case.group else "latent(2)")
        model.sample(survey, chains=1, draws=2, warmup=2).predict(survey.sites)
        for method, run in {"fit": model.fit, "sample": partial(model.sample, seed=1, jobs=1)}.items():
            timed = cpu_seconds if method == "fit" else once
            result, whole = timed(partial(run, survey))
            checked = timed(lambda one=result, by=case.group: sy.cross_validate(one, 5, by, jobs=1).scores())[1]
            yield {"data": name, "method": method, "once": whole, "5 folds": checked, "ratio": checked / whole}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    if "--million" in sys.argv:
        sys.exit(million(sys.argv[-1]))
    parts = {
        "hmsc": lambda: beside_hmsc("--no-peers" not in sys.argv and has_r("Hmsc")),
        "million": memory,
        "folds": folds,
    }
    for part in [name for name in parts if name in sys.argv] or parts:
        show(list(parts[part]()))
