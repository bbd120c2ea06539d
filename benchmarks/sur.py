"""SUR beside linearmodels and systemfit: python benchmarks/sur.py [--no-peers]

Each is timed from formulas and a table in memory to coefficients with their standard errors.
"""

import sys
import tracemalloc
from importlib.metadata import version
from importlib.util import find_spec

from harness import DATA, cpu_seconds, has_r, run_r, show

# isort: split
import numpy as np
import pandas as pd

import sympatry as sy

FINLAND = {
    "height": "height ~ f_p95",
    "volume": "sqrt(volume) ~ f_p80 + I(f_p90 * vr) + f_std",
    "diameter": "diameter ~ f_p80 + I(f_p80 * vr) + f_std",
}


def million_rows():
    """Ten equations, each with three of twenty covariates."""
    rng, rows = np.random.default_rng(1), 1_000_000
    table, equations = {f"x{j}": rng.normal(10, 3, rows) for j in range(20)}, {}
    common = rng.standard_normal(rows)
    for i in range(10):
        terms = [f"x{(2 * i + j) % 20}" for j in range(3)]
        table[f"y{i}"] = sum(rng.normal() * table[term] for term in terms) + common + rng.standard_normal(rows)
        equations[f"y{i}"] = f"y{i} ~ {' + '.join(terms)}"
    return pd.DataFrame(table), equations


def ours(table, equations):
    return sy.SUR(equations).fit(table).coefficients()["estimate"].to_numpy()


def by_linearmodels(table, equations, repeats):
    from linearmodels.system import SUR

    formulas = {name: text.replace("~", "~ 1 +").replace("sqrt", "np.sqrt") for name, text in equations.items()}

    def fit():
        result = SUR.from_formula(formulas, table).fit(method="gls", cov_type="unadjusted", debiased=True)
        return result.params.to_numpy(), result.std_errors

    (estimates, _), seconds = cpu_seconds(fit, repeats)
    return {"version": version("linearmodels"), "seconds": seconds, "estimates": estimates}


def by_systemfit(table, equations, repeats):
    return run_r("systemfit.R", table, ";".join(equations.values()), repeats)


def measure(name, table, equations, peers, repeats):
    estimates, seconds = cpu_seconds(lambda: ours(table, equations), max(repeats, 5))
    tracemalloc.start()
    ours(table, equations)
    memory = 1 + tracemalloc.get_traced_memory()[1] / table.memory_usage().sum()
    tracemalloc.stop()
    rows = [{"data": name, "package": "sympatry", "CPU seconds": seconds, "peak memory over the data's": float(memory)}]
    for peer, fit in peers.items():
        try:
            answer = fit(table, equations, repeats)
        except (MemoryError, RuntimeError) as error:
            print(f"{peer} failed on {name}: {error}", flush=True)
            continue
        # Sorted, because the peers order the terms differently.
        gap = np.abs(np.sort(answer["estimates"]) / np.sort(estimates) - 1).max()
        times = {"CPU seconds": float(answer["seconds"]), "times ours": answer["seconds"] / seconds}
        rows.append({"data": name, "package": f"{peer} {answer['version']}", **times, "estimates differ by": gap})
    show(rows)


def main():
    peers = {}
    if "--no-peers" not in sys.argv:
        if find_spec("linearmodels"):
            peers["linearmodels"] = by_linearmodels
        else:
            print("linearmodels is not installed, so it is left out.")
        if has_r("systemfit"):
            peers["systemfit"] = by_systemfit
    plots = DATA / "forest_finland" / "forest_finland.csv"
    if plots.exists():
        measure("826 plots, 3 equations", pd.read_csv(plots), FINLAND, peers, 51)
    else:
        print(f"{plots} is absent, so the Finnish plots are left out.")
    measure("1,000,000 rows, 10 equations", *million_rows(), peers, 1)


if __name__ == "__main__":
    main()
