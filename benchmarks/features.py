"""Answers, plots and commands: python benchmarks/features.py [python | others | commands] [--no-peers]

The tables are simulated. `--counts` takes negative binomial ones, without peers. With the peers it takes ten minutes.
"""

import resource
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

from harness import HERE, cpu_seconds, has_r, run_r, show

# isort: split
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import sympatry as sy

sys.path.append(str(HERE.parent / "tests"))
from simulation import random_tree

SIZES, DRAWS = {"small": (130, 24), "large": (1700, 110)}, 200
COUNTS = "--counts" in sys.argv
FAMILY = {"family": "negative_binomial"} if COUNTS else {"family": "binomial", "link": "probit"}
FORMULA = "~ a + b + kind + latent(2)"


def tables(rows, species):
    rng = np.random.default_rng(rows)
    sites = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["a", "b", "x", "y"]).rename_axis("site")
    sites = sites.assign(kind=rng.choice(["dry", "wet"], rows), plot=[f"p{k}" for k in np.arange(rows) // 10])
    design = np.c_[np.ones(rows), sites[["a", "b"]], sites["kind"] == "wet", rng.normal(size=(rows, 2))]
    eta = design @ rng.normal(0, 0.5, (6, species)) - 0.5
    y = rng.poisson(rng.gamma(2, np.exp(eta) / 2)) if COUNTS else 1 * (eta > rng.normal(size=eta.shape))
    y = pd.DataFrame(y, sites.index).add_prefix("sp")
    traits = pd.DataFrame({"size": rng.normal(size=species)}, y.columns.rename("species"))
    return {"species": y, "sites": sites, "traits": traits, "tree": random_tree(rng, species)[0]}


def drawn(result, name, *arguments):
    def task():
        getattr(result.plot, name)(*arguments)
        plt.gcf().canvas.draw()
        plt.close("all")

    return task


def community_tasks(result, survey, folder):
    sites = survey.sites.reset_index(drop=True)
    answers = ["coefficients", "summary", "associations", "association_pairs", "partition", "ordination", "residuals"]
    answers += ["trait_effects", "cooccurrence", "simulate"]
    tasks = {name: getattr(result, name) for name in answers} | {
        "waic": partial(result.waic, draws=DRAWS),
        "loo": partial(result.loo, draws=DRAWS),
        "predict": partial(result.predict, sites),
        "predict(interval=)": partial(result.predict, sites, interval=0.95),
        "predict(given=)": partial(result.predict, sites, given=survey.species.iloc[:, ::2].reset_index(drop=True)),
        "gradient": partial(result.gradient, "a"),
        "contrast": partial(result.contrast, "kind"),
        "moran": partial(result.moran, ("x", "y")),
        "test": partial(result.test, "a"),
        "predictive_check": partial(sy.predictive_check, result),
    }
    plots = dict.fromkeys(("coefficients", "associations", "ordination", "partition", "residuals", "qq"), ())
    plots |= {"trait_effects": (), "gradient": ("a",)} | ({"trace": ()} if hasattr(result, "draws") else {})
    tasks |= {f"plot.{name}": drawn(result, name, *arguments) for name, arguments in plots.items()}
    return tasks | {
        "report": partial(result.report, folder / "report.html"),
        "save": partial(result.save, folder / "fit.nc"),
        "load": partial(sy.load, folder / "fit.nc"),
    }


def python(peers, folder):
    """Each task is timed on its first call, since results keep what they have worked out."""
    model, rows = sy.Model(FORMULA, **FAMILY, traits="~ size"), {}
    for size, shape in ({"to compile": (40, 8)} | SIZES).items():
        survey = sy.read_survey(**tables(*shape))
        results = {"gllvm": model.fit(survey, jobs=1), "Hmsc": model.sample(survey, 1, DRAWS, seed=1, jobs=1)}
        for peer, result in results.items():
            given = survey.species, survey.sites[["a", "b", "kind"]], survey.traits, DRAWS
            theirs = run_r(f"{peer.lower()}_features.R", *given) if peer in peers and size in SIZES else {}
            tasks = community_tasks(result, survey, folder)
            if peer == "Hmsc":
                tasks["diagnostics"] = lambda r=result: type(r)(r.model, r.setup, r.chains, r.run, 1).diagnostics()
            for name, task in tasks.items():
                seconds = cpu_seconds(task, 1, warm=False)[1]
                if size in SIZES:
                    row = rows.setdefault((peer, name), {"after": "sample" if peer == "Hmsc" else "fit", "task": name})
                    row |= {size: seconds, f"{size}, ratio": theirs[name] / seconds if name in theirs else ""}
    return sorted(rows.values(), key=lambda row: (row["after"], row["large, ratio"] or np.inf, -row["large"]))


def one_table(rows):
    rng = np.random.default_rng(rows)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    table = table.assign(group=np.arange(rows) // 20, choice=np.arange(rows) // 5)
    eta = table["a"] / 2 + rng.normal(0, 0.5, rows)[table["group"]]
    utility = (table["a"] + rng.gumbel(size=rows)).groupby(table["choice"])
    used = 1 * (utility.rank(ascending=False) == 1)
    return table.assign(n=rng.poisson(np.exp(eta)), u=eta + table["c"], v=table["b"] + table["c"], used=used)


def others(peers, folder):
    models = {
        "one response": sy.Model("n ~ a + b + (1 | group)", "poisson"),
        "SUR": sy.SUR({"u": "u ~ a", "v": "v ~ b"}),
        "selection": sy.Selection("used ~ a + b", choice_set="choice"),
    }
    for kind, model in models.items():
        rows = {}
        for size, count in {"to compile": 100, "small": 600, "large": 60_000}.items():
            result = model.fit(table := one_table(count))
            tasks = {
                "summary": result.summary,
                "predict": partial(result.predict, table),
                "residuals": result.residuals,
                "cross_validate": partial(sy.cross_validate, result, folds=5),
                "report": partial(result.report, folder / "report.html"),
                "save": partial(result.save, folder / "fit.nc"),
                "load": partial(sy.load, folder / "fit.nc"),
            }
            for name, task in tasks.items():
                seconds = cpu_seconds(task, 1, warm=False)[1]
                rows.setdefault(name, {"model": kind, "task": name}).update({size: seconds} if size in SIZES else {})
        yield from rows.values()


def process_seconds(command, folder):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def commands(peers, folder):
    """Whole processes, with a full Numba cache. Each peer's row only loads it."""
    fit = ["fit", "species.csv", "--sites", "sites.csv", "--formula", FORMULA, "--force"]
    fit += [word for pair in FAMILY.items() for word in (f"--{pair[0]}", pair[1])] + ["--jobs", "1"]
    words = {
        "--version": ["--version"],
        "check": ["check", "species.csv", "sites.csv", "traits.csv"],
        "fit": [*fit, "--out", "fitted"],
        "fit --method mcmc": [*fit, "--out", "sampled", "--method", "mcmc", "--seed", "1"],
        "predict": ["predict", "fitted/fit.nc", "sites.csv", "--out", "predicted.csv", "--force"],
        "run": ["run", "study.toml", "--force"],
    }
    lines = {f"sympatry {name}": [sys.executable, "-m", "sympatry", *given] for name, given in words.items()}
    lines |= {f"library({peer})": ["Rscript", "-e", f"library({peer})"] for peer in peers}
    study = "folds = 5\njobs = 1\n[data]\nspecies = 'species.csv'\nsites = 'sites.csv'\n[models.one]\n"
    (folder / "study.toml").write_text(
        study + "".join(f"{k} = '{v}'\n" for k, v in (FAMILY | {"formula": FORMULA}).items())
    )
    rows = {name: {"command": name} for name in lines}
    for size, shape in ({"to compile": (40, 8)} | SIZES).items():
        for name, table in tables(*shape).items():
            if name != "tree":
                table.to_csv(folder / f"{name}.csv")
        for name, line in lines.items():
            seconds = process_seconds(line, folder)
            rows[name] |= {size: seconds} if size in SIZES else {}
    return rows.values()


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    plt.switch_backend("agg")
    found = [] if "--no-peers" in sys.argv or COUNTS else [peer for peer in ("gllvm", "Hmsc") if has_r(peer)]
    parts = {"python": python, "others": others, "commands": commands}
    for part in [name for name in parts if name in sys.argv] or parts:
        with tempfile.TemporaryDirectory() as folder:
            show(list(parts[part](found, Path(folder))))
