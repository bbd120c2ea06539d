"""One-response models beside JAGS, PyMC with nutpie, and lme4: python benchmarks/hierarchical.py [PART ...]

The parts are samplers, fits and lattice; by default all, which takes about ten minutes.
"""

import importlib.util
import resource
import subprocess
import sys
import time
import warnings

from harness import DATA, cpu_seconds, has_r, run_r, show

# isort: split
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import sympatry as sy
from sympatry.model.structures.areas import Graph

ESS = 1000


def read(name):
    table, edges = pd.read_csv(DATA / name / f"{name}.csv"), DATA / name / "edges.csv"
    return table, pd.read_csv(edges) - 1 if edges.exists() else pd.DataFrame({"from": [0], "to": [1]})


def disease_map(counts, exposure, covariates, edges):
    graph = Graph(len(counts), edges.to_numpy())
    columns = {f"x{number}": (x - x.mean()) / x.std() for number, x in enumerate(covariates)}
    table = pd.DataFrame({"y": counts, "offset": np.log(exposure), **columns})
    table = table.assign(unit=table.index, part=graph.part, scaling=graph.typical_variances())
    priors = dict.fromkeys(["Intercept", *columns], "normal(0, 10)")
    priors |= {"sd(bym2(unit))": "half_normal(1)", "rho": "beta(0.5, 0.5)"}
    return (
        "bym2",
        sy.Model(f"y ~ {' + '.join(columns)} + offset(offset) + bym2(unit)", "poisson", priors=priors),
        table,
        edges,
    )


def cases():
    pupils, edges = read("math_schools")
    priors = dict.fromkeys(["sigma", "sd(Intercept | unit)"], "gamma_precision(0.01, 0.01)") | {
        "Intercept": "uniform(0, 1000)"
    }
    table = pd.DataFrame({"y": pupils["math"], "unit": pd.factorize(pupils["school"])[0]})
    yield "schools", "schools", sy.Model("y ~ (1 | unit)", priors=priors), table, edges
    plots, edges = read("kubo_plots")
    model = sy.Model(
        "y ~ car(unit)", "poisson", priors={"Intercept": "normal(0, 100)", "sd(car(unit))": "uniform(0, 10000)"}
    )
    yield "Kubo", "line", model, plots[["y"]].assign(unit=plots.index), edges
    lip, edges = read("scotland_lip")
    yield "Scotland", *disease_map(lip["observed"], lip["expected"], [lip["aff"]], edges)
    city, edges = read("nyc_injuries")
    covariates = [np.log(city["income"]), city["private_vehicle"], np.log(city["traffic"]), city["fragmentation"]]
    yield "New York", *disease_map(city["count"], city["population"], covariates, edges)


def least_ess(*parts):
    """ArviZ's bulk ESS of the slowest quantity of one chain, from arrays whose first axis is the draws."""
    return min(array_stats.ess(np.reshape(part, (len(part), -1)).T[:, None]).min() for part in parts)


def ours(model, table, edges):
    """A long run tells how many draws are needed, and then a run of that length is timed."""
    neighbours = sy.Neighbours.of(range(table["unit"].max() + 1), *edges.to_numpy().T)
    survey = sy.read_survey(sites=table.rename_axis("row"), neighbours=neighbours)
    draws = model.sample(survey, chains=1, draws=8000, seed=1).draws.posterior
    needed = int(8000 * ESS / least_ess(*(values[0].values for values in draws.values())))
    return cpu_seconds(lambda: model.sample(survey, chains=1, draws=needed, seed=2), 3)[1]


def jags(kind, table, edges):
    count = 20_000 if len(table) < 1000 else 5000
    answer = run_r("jags.R", kind, table, edges, 500, count)
    return answer["warming"] + answer["sampling"] * ESS / least_ess(answer["draws"].reshape(-1, count).T)


def pymc_model(kind, table, edges):
    import pymc as pm
    import pytensor.tensor as pt

    def intrinsic(parts):
        """A unit intrinsic CAR, summing to zero in each part, in the form that the Stan and PyMC examples advise."""
        members = [np.flatnonzero(parts == part) for part in np.unique(parts)]
        pieces = [
            pm.ZeroSumNormal(f"u{n}", sigma=1e3, shape=len(m), initval=np.zeros(len(m)))
            if len(m) > 1
            else pm.Normal(f"u{n}", shape=1)
            for n, m in enumerate(members)
        ]
        field = pt.concatenate(pieces)[np.argsort(np.concatenate(members))]
        pm.Potential("edges", -0.5 * pt.sum((field[edges["from"].to_numpy()] - field[edges["to"].to_numpy()]) ** 2))
        return field

    with pm.Model() as model:
        if kind == "schools":
            mu, (tau, between) = (
                pm.Uniform("mu", 0, 1000, initval=12),
                (pm.Gamma(name, 0.01, 0.01, initval=0.1) for name in "ab"),
            )
            theta = pm.Normal("effect", mu, tau=between, shape=table["unit"].nunique())
            pm.Normal("y", theta[table["unit"].to_numpy()], tau=tau, observed=table["y"])
        elif kind == "line":
            effect = pm.Deterministic(
                "effect", pm.Uniform("s", 0, 10000, initval=0.3) * intrinsic(np.zeros(len(table)))
            )
            pm.Poisson("y", pt.exp(pm.Normal("b", 0, 100) + effect), observed=table["y"])
        else:
            x, rho = np.c_[np.ones(len(table)), table.filter(regex="^x")], pm.Beta("rho", 0.5, 0.5)
            smooth = pt.sqrt(rho / table["scaling"].to_numpy()) * intrinsic(table["part"].to_numpy())
            effect = pm.Deterministic(
                "effect", pm.HalfNormal("sigma") * (smooth + pt.sqrt(1 - rho) * pm.Normal("v", shape=len(table)))
            )
            pm.Poisson(
                "y",
                pt.exp(table["offset"].to_numpy() + x @ pm.Normal("b", 0, 10, shape=x.shape[1]) + effect),
                observed=table["y"],
            )
    return model


def nutpie(kind, table, edges):
    import nutpie

    compiled = nutpie.compile_pymc_model(pymc_model(kind, table, edges))
    nutpie.sample(compiled, chains=1, tune=5, draws=5, progress_bar=False)
    start = time.process_time()
    trace = nutpie.sample(compiled, chains=1, cores=1, draws=4000, seed=1, progress_bar=False)
    seconds = time.process_time() - start
    warming, sampling = (float(trace[group]["n_steps"].sum()) for group in ("warmup_sample_stats", "sample_stats"))
    watched = {"mu", "a", "b", "s", "rho", "sigma", "effect"} & set(trace["posterior"].data_vars)
    ess = least_ess(*(trace["posterior"][name].values[0] for name in watched))
    return seconds * (warming + sampling * ESS / ess) / (warming + sampling)


def samplers():
    peers = {"JAGS": jags} if has_r("rjags") else {}
    if importlib.util.find_spec("pymc") and importlib.util.find_spec("nutpie"):
        peers["nutpie"] = nutpie
    else:
        print("PyMC with nutpie is not installed, so it is left out.")
    for name, kind, model, table, edges in cases():
        seconds, theirs = ours(model, table, edges), {peer: run(kind, table, edges) for peer, run in peers.items()}
        yield {
            "data": name,
            f"seconds to ESS {ESS}": seconds,
            **theirs,
            "ratio": min(theirs.values(), default=np.nan) / seconds,
        }


def fits():
    rng, rows = np.random.default_rng(1), 1_000_000
    table = pd.DataFrame(
        {"g": rng.integers(10_000, size=rows), "h": rng.integers(200, size=rows), "x": rng.normal(size=rows)}
    )
    intercepts, slopes = rng.normal(size=(2, 10_000))[:, table["g"]]
    table["y"] = (
        2
        + intercepts
        + (0.5 + 0.3 * slopes) * table["x"]
        + rng.normal(size=200)[table["h"]] / 2
        + rng.normal(size=rows)
    )
    pupils, peer = read("math_schools")[0], has_r("lme4")
    jobs = [("schools", pupils, f"math ~ ses + ({terms} | school)") for terms in ("1", "1 + ses")]
    jobs += [("a million rows", table, f"y ~ x + {terms}") for terms in ("(1 + x | g)", "(1 | g) + (1 | h)")]
    for name, data, formula in jobs:
        repeats = 9 if len(data) < rows else 1
        fit, seconds = cpu_seconds(lambda data=data, formula=formula: sy.Model(formula).fit(data), repeats)
        theirs = run_r("lme4.R", data, formula, repeats) if peer else {"seconds": np.nan, "loglik": np.nan}
        row = {
            "data": name,
            "formula": formula.replace("|", r"\|"),
            "seconds": seconds,
            "lme4": float(theirs["seconds"]),
        }
        yield row | {"ratio": theirs["seconds"] / seconds, "log-likelihood gained": fit.bound - theirs["loglik"]}


def fit_lattice(term, rows=250, columns=400):
    rng, (row, column) = np.random.default_rng(1), np.divmod(np.arange(rows * columns), columns)
    x = rng.normal(size=len(row))
    eta = 1 + x / 3 + np.sin(row / 15) * np.cos(column / 20) / 2 + rng.normal(0, 0.2, len(row))
    table = pd.DataFrame({"area": np.arange(len(row)) + 1, "x": x, "y": rng.poisson(np.exp(eta))})
    fit = sy.Model(f"y ~ x + {term}", "poisson").fit(
        sy.read_survey(sites=table, neighbours=sy.Neighbours.grid(rows, columns))
    )
    print(fit.converged, fit.seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def lattice():
    """Each in a process of its own, for its peak memory (as Linux reports it)."""
    for term in ("car(area)", "bym2(area)"):
        code = f"import hierarchical as h; h.fit_lattice({term!r}, 5, 5); h.fit_lattice({term!r})"
        printed = subprocess.run(
            [sys.executable, "-c", code], cwd=sys.path[0], capture_output=True, text=True, check=True
        )
        converged, seconds, memory = printed.stdout.split()[-3:]
        yield {"100,000 areas": term, "converged": converged, "seconds": float(seconds), "peak GB": float(memory)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    parts = {"samplers": samplers, "fits": fits, "lattice": lattice}
    for part in [name for name in parts if name in sys.argv] or parts:
        show(list(parts[part]()))
