"""Every family by both engines, beside the probit and gllvm: python benchmarks/families.py [FAMILY...] [--no-peers]

--large takes tables of 1,600 sites by 100 species, without gllvm.

The tables are simulated, 400 sites by 50 species with two covariates and two factors. With gllvm this takes a quarter
of an hour, although each of its runs is stopped at a time limit, which makes its ratio a lower bound.
"""

import json
import sys
import time
import warnings
from typing import NamedTuple

from harness import has_r, kept, run_r, show

# isort: split
import numpy as np
import pandas as pd

import sympatry as sy
from sympatry.families import find_family

LARGE = "--large" in sys.argv
SITES, SPECIES = (1600, 100) if LARGE else (400, 50)
TRIALS, VISITS = 10, 4
ITERATIONS = 50 if LARGE else 150
"""Of warm-up, and as many kept."""


class Case(NamedTuple):
    family: str
    values: tuple = ()
    """The parameters of every species."""
    theirs: dict | None = None
    link: str | None = None
    trials: int | None = None
    limit: int = 50
    """CPU seconds for gllvm."""


def gllvm(family, link="logit", **options):
    return {"family": family, "link": link, **options}


CASES = {
    "probit": Case("binomial", (), gllvm("binomial", "probit"), "probit", limit=30),
    "logit": Case("binomial", (), gllvm("binomial"), limit=30),
    "cloglog": Case("binomial", (), gllvm("binomial", "cloglog"), "cloglog", limit=30),
    "binomial_trials": Case("binomial", (), gllvm("binomial", Ntrials=TRIALS), trials=TRIALS, limit=30),
    "beta_binomial": Case("beta_binomial", (5,), gllvm("beta.binomial", method="LA", Ntrials=TRIALS), trials=TRIALS),
    "zero_inflated_binomial": Case("zero_inflated_binomial", (0.25,), gllvm("ZIB", Ntrials=TRIALS), trials=TRIALS),
    "zero_n_inflated_binomial": Case(
        "zero_n_inflated_binomial", (0.2, 0.1), gllvm("ZNIB", Ntrials=TRIALS), trials=TRIALS
    ),
    "poisson": Case("poisson", (), gllvm("poisson"), limit=30),
    "negative_binomial": Case("negative_binomial", (0.5,), gllvm("negative.binomial")),
    "negative_binomial1": Case("negative_binomial1", (1.5,), gllvm("negative.binomial1")),
    "poisson_lognormal": Case("poisson_lognormal", (0.7,)),
    "zero_inflated_poisson": Case("zero_inflated_poisson", (0.25,), gllvm("ZIP")),
    "zero_inflated_negative_binomial": Case("zero_inflated_negative_binomial", (0.25, 0.5), gllvm("ZINB")),
    "truncated_poisson": Case("truncated_poisson"),
    "truncated_negative_binomial": Case("truncated_negative_binomial", (0.5,)),
    "gaussian": Case("gaussian", (0.7,), gllvm("gaussian"), limit=30),
    "student_t": Case("student_t", (0.7, 5)),
    "gamma": Case("gamma", (2,), gllvm("gamma"), limit=30),
    "exponential": Case("exponential", (), gllvm("exponential"), limit=30),
    "lognormal": Case("lognormal", (0.7,)),
    "tweedie": Case("tweedie", (1.5, 1.4), gllvm("tweedie", Power=1.4)),
    "beta": Case("beta", (8,), gllvm("beta", method="EVA"), limit=15),
    "ordered_beta": Case("ordered_beta", (8, 0, 3), gllvm("orderedBeta"), limit=20),
    "ordinal_logit": Case("ordinal", (0.7, 1.4, 2.1), gllvm("ordinal"), limit=20),
    "ordinal_probit": Case("ordinal", (0.5, 1, 1.5), gllvm("ordinal", "probit"), "probit", limit=20),
    "ordinal_10_classes": Case("ordinal", tuple(0.3 * np.arange(1, 9))),
    "hurdle_beta": Case("hurdle_beta", (8,), gllvm("betaH", method="EVA"), limit=25),
    "hurdle_gamma": Case("hurdle_gamma", (2,)),
    "hurdle_negative_binomial": Case("hurdle_negative_binomial", (0.5,)),
    "occupancy": Case("occupancy"),
}


def simulate(case):
    """The species table and the covariates."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((SITES, 4))
    if case.family == "occupancy":
        x = x[: SITES // VISITS].repeat(VISITS, axis=0)

    def draw(name, values=(), link=None):
        family = find_family(name, link)
        level = 0.7 if family.link.name == "log" else -0.3
        eta = rng.normal(level, 0.6, (SPECIES, 1)) + rng.normal(0, 0.45, (SPECIES, 4)) @ x.T
        family = family.adapted(np.arange(len(values) + 2.0)[None])
        return family.draw(rng, eta, family.theta_from(np.array(values, float)), np.full(1, case.trials or 1)).T

    sites = pd.DataFrame({"a": x[:, 0], "b": x[:, 1]})
    if case.family == "occupancy":
        sites = sites.assign(plot=np.arange(SITES) // VISITS, wind=rng.standard_normal(SITES))
        seen = rng.random((SITES, SPECIES)) < 0.5 - 0.2 * np.tanh(sites[["wind"]].to_numpy())
        y = draw("binomial")[::VISITS].repeat(VISITS, axis=0) * seen
    elif case.family.startswith("hurdle_"):
        part = case.family.removeprefix("hurdle_")
        y = draw("truncated_" * ("binomial" in part) + part, case.values) * draw("binomial")
    else:
        y = draw(case.family, case.values, case.link)
    return pd.DataFrame(np.rint(y * case.trials) if case.trials else y).add_prefix("sp"), sites


def gllvm_answer(name):
    case = CASES[name]
    return kept(name, lambda: run_r("gllvm_families.R", *simulate(case), json.dumps(case.theirs), limit=case.limit))


def runs(name):
    """Functions that fit and that sample the family's table, both compiled."""
    case = CASES[name]
    survey = sy.read_survey(*(table.rename_axis("site") for table in simulate(case)))
    visits = {"visits": "plot", "detection": "~ wind"} if case.family == "occupancy" else {}
    model = sy.Model("~ a + b + latent(2)", case.family, case.link, trials=case.trials, **visits)
    model.fit(survey), model.sample(survey, 1, 10, 5, seed=1, jobs=1)
    return lambda: model.fit(survey), lambda: model.sample(survey, 1, ITERATIONS, ITERATIONS, seed=1, jobs=1)


def beside(function, yardstick, repeats):
    """The median CPU seconds, and the median ratio to a yardstick that is timed in turn with it."""
    times = np.empty((repeats, 2))
    for repeat, which in np.ndindex(times.shape):
        start = time.process_time()
        (function, yardstick)[which]()
        times[repeat, which] = time.process_time() - start
    return float(np.median(times[:, 0])), float(np.median(times[:, 0] / times[:, 1]))


def measure(name, probit, peer):
    case, (fit, sample), row = CASES[name], runs(name), {"family": name}
    row["fit, s"], row["fit / probit"] = beside(fit, probit[0], 1 if LARGE else 5)
    row["sample, s"], row["sample / probit"] = beside(sample, probit[1], 1 if LARGE else 3)
    if peer and case.theirs:
        answer = gllvm_answer(name)
        theirs, sign = (case.limit, "> ") if answer is None else (answer["seconds"], "")
        row |= {"gllvm, s": f"{sign}{theirs:.0f}", "times gllvm": f"{sign}{theirs / row['fit, s']:.0f}"}
    return row


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    peer, probit = not (LARGE or "--no-peers" in sys.argv) and has_r("gllvm"), runs("probit")
    show([measure(name, probit, peer) for name in [name for name in CASES if name in sys.argv] or CASES])
