"""Selection functions beside xlogit, survival and glmmTMB: python benchmarks/selection.py [--no-peers] [--small]

Each is timed from a table in memory to coefficients with their standard errors. --small leaves out 10 million rows.
"""

import sys
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec

from harness import DATA, cpu_seconds, has_r, run_r, show

# isort: split
import numpy as np
import pandas as pd

import sympatry as sy

OTTER_TERMS = ["reservoir", "residual", "width", "step_length"]


def real(name, scaled):
    path = DATA / name / f"{name}.csv"
    if not path.exists():
        print(f"{path} is absent, so the {name} are left out.")
        return None
    table = pd.read_csv(path)
    return table.assign(**{column: (table[column] - table[column].mean()) / table[column].std() for column in scaled})


def ten_million_rows():
    """A million sets of ten, of 100 animals, with four covariates."""
    rng, sets = np.random.default_rng(1), 1_000_000
    x = rng.standard_normal((4, sets * 10)).round(4)
    utility = (np.array([0.5, -0.3, 0.8, 0]) @ x + rng.gumbel(size=sets * 10)).reshape(sets, 10)
    stratum = np.arange(sets).repeat(10)
    columns = {
        "animal": stratum // 10_000,
        "stratum": stratum,
        "used": (utility == utility.max(1)[:, None]).ravel() * 1,
    }
    return pd.DataFrame(columns | {f"x{j}": column for j, column in enumerate(x)})


def by_xlogit(table, terms, repeats):
    from xlogit import MultinomialLogit

    # It needs sorted sets with numbered alternatives, which is not timed.
    table = table.sort_values("stratum", kind="stable")
    alternatives = table.groupby("stratum").cumcount()

    def fit():
        model = MultinomialLogit()
        model.fit(table[terms], table["used"], terms, alts=alternatives, ids=table["stratum"], verbose=0)
        return model.coeff_

    estimates, seconds = cpu_seconds(fit, repeats)
    return {"version": version("xlogit"), "seconds": seconds, "estimates": estimates}


def measure(name, model, table, peers, repeats):
    coefficients, seconds = cpu_seconds(lambda: model.fit(table).coefficients(), repeats)
    rows = [{"data": name, "package": "sympatry", "CPU seconds": seconds}]
    for peer, fit in peers.items():
        if peer not in INSTALLED:
            continue
        try:
            answer = fit()
        except (MemoryError, RuntimeError) as error:
            print(f"{peer} failed on {name}: {error}", flush=True)
            continue
        gap = float(np.abs(answer["estimates"] - coefficients["estimate"]).max())
        times = {"CPU seconds": float(answer["seconds"]), "times ours": answer["seconds"] / seconds}
        rows.append({"data": name, "package": f"{peer} {answer['version']}", **times, "estimates differ by": gap})
    show(rows)


def conditional(name, table, terms, repeats):
    formula = f"used ~ {' + '.join(terms)}"
    peers = {
        "xlogit": partial(by_xlogit, table, terms, repeats),
        "survival": partial(run_r, "selection.R", table, "clogit", f"{formula} + strata(stratum)", repeats),
    }
    measure(name, sy.Selection(formula, choice_set="stratum", animal="animal"), table, peers, max(repeats, 3))


def slopes(terms):
    return " + ".join(f"(0 + {term} | animal)" for term in terms)


def installed():
    if "--no-peers" in sys.argv:
        return []
    if not find_spec("xlogit"):
        print("xlogit is not installed, so it is left out.")
    return ["xlogit"] * bool(find_spec("xlogit")) + [package for package in ("survival", "glmmTMB") if has_r(package)]


def main():
    if (otters := real("otters", ["width", "step_length"])) is not None:
        conditional("otters", otters, OTTER_TERMS, 21)
        fixed, random = f"used ~ {' + '.join(OTTER_TERMS)}", slopes(OTTER_TERMS[:3])
        peer = partial(run_r, "selection.R", otters, "poisson", f"{fixed} - 1 + (1 | stratum) + {random}", 3)
        model = sy.Selection(f"{fixed} + {random}", choice_set="stratum", animal="animal")
        measure("otters, random slopes", model, otters, {"glmmTMB": peer}, 11)
    if (goats := real("goats", ["elevation"])) is not None:
        formula = f"used ~ tasp + elevation + (1 | animal) + {slopes(['tasp', 'elevation'])}"
        peer = partial(run_r, "selection.R", goats, "binomial", formula, 3)
        measure("goats, logistic, random slopes", sy.Selection(formula, animal="animal"), goats, {"glmmTMB": peer}, 11)
    if "--small" not in sys.argv:
        conditional("10,000,000 rows", ten_million_rows(), [f"x{j}" for j in range(4)], 1)


INSTALLED = installed()

if __name__ == "__main__":
    main()
