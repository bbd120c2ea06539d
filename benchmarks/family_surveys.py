"""Real surveys beside gllvm and Hmsc: python benchmarks/family_surveys.py [fits | counts] [--no-peers]

With the peers this takes twenty minutes.
"""

import json
import sys
import time
import warnings
from itertools import product
from typing import NamedTuple

from harness import DATA, cpu_seconds, has_r, kept, run_r, show

# isort: split
import numpy as np
import pandas as pd
from community import slow_ess
from scipy.special import logsumexp

import sympatry as sy

# gllvm's default optimiser takes over a quarter of an hour on each of the large tables.
QUICK = {"sd.errors": False, "optim.method": "L-BFGS-B", "diag.iter": 0, "maxit": 3000, "max.iter": 3000}


class Case(NamedTuple):
    folder: str
    covariates: dict
    ours: dict
    theirs: dict
    offset: str | None = None
    least: int = 1
    """The occurrences that a species needs to be in the comparison without pooling."""

    def read(self, least=1):
        survey = sy.read_survey(DATA / self.folder / "species.csv", sites=DATA / self.folder / "sites.csv")
        design = pd.DataFrame({name: survey.sites.eval(code) for name, code in self.covariates.items()})
        design = (design - design.mean()) / design.std()
        if self.offset:
            design["offset"] = np.log(survey.sites[self.offset] / survey.sites[self.offset].mean())
        return survey.species.loc[:, (survey.species > 0).sum() >= least], design

    def model(self, latent="latent(2)", **options):
        return sy.Model(
            "~ " + " + ".join([*self.covariates, *["offset(offset)"] * bool(self.offset), latent]), **options
        )


KELP = {"fronds": "log1p(KELP_FRONDS)", "rocky": "PERCENT_ROCKY"}
CASES = {
    "skabbholmen": Case(
        "skabbholmen",
        {"elevation": "Elevation"},
        {"family": "ordinal", "link": "probit", "cutoffs": "common"},
        {"family": "ordinal", "zeta.struc": "common", "sd.errors": False},
    ),
    "kelp_ordered_beta": Case(
        "kelpforest", KELP, {"family": "ordered_beta"}, {"family": "orderedBeta", "link": "logit", **QUICK}, least=20
    ),
    "microbial": Case(
        "microbial",
        {"pH": "pH"},
        {"family": "negative_binomial"},
        {"family": "negative.binomial", **QUICK},
        "total_reads",
    ),
    "kelp_hurdle": Case(
        "kelpforest",
        KELP,
        {"family": "hurdle_beta"},
        {"family": "betaH", "link": "logit", "method": "EVA", **QUICK},
        least=20,
    ),
    "birds": Case(
        "finnish_birds",
        {"spring": "AprMay", "summer": "JunJul"},
        {"family": "poisson_lognormal"},
        {"family": "negative.binomial", **QUICK},
        "Effort",
    ),
}


def gllvm_answer(name):
    case = CASES[name]
    return kept(name, lambda: run_r("gllvm_families.R", *case.read(case.least), json.dumps(case.theirs), limit=600))


def hmsc_answer():
    species, design = CASES["birds"].read()
    routes = pd.read_csv(DATA / "finnish_birds" / "sites.csv", index_col=0).loc[design.index, ["Route"]]
    return kept("hmsc_birds", lambda: run_r("hmsc.R", species, design, routes, 1500, 1000, 3, "lognormal poisson", "-"))


def marginal(family, theta, beta, loadings, species, design):
    """The log-likelihood with both factors integrated out: adaptive quadrature, from the best point of a grid.

    A hurdle has the coefficients and loadings of the amounts, and then those of the presences.
    """
    y, theta = species.to_numpy().T, theta[:, None]
    fixed = beta @ np.c_[np.ones(len(design)), design.drop(columns="offset", errors="ignore")].T
    fixed = fixed + np.asarray(design.get("offset", 0))

    def cells(scores):
        eta = fixed + loadings @ scores.T
        if not family.has_parts:
            return np.nan_to_num(family.slopes(y, eta, theta))
        amounts = family.amount.slopes(np.where(y > 0, y, np.nan), eta[: len(y)], theta)
        return np.nan_to_num(np.hstack([amounts, family.binary.slopes(np.sign(y), eta[len(y) :], theta[..., :0])]))

    def joint(scores):
        return cells(scores)[0].sum(0) - (scores**2).sum(1) / 2

    grid = np.array(list(product(np.linspace(-3, 3, 9), repeat=2)))
    mode = grid[np.argmax([joint(point[None]) for point in grid], axis=0)]
    for _ in range(40):
        _, score, bend = cells(mode)
        precision = np.einsum("ji,ja,jb->iab", np.maximum(bend, 0), loadings, loadings) + np.eye(2)
        step = np.linalg.solve(precision, (score.T @ loadings - mode)[..., None])[..., 0]
        mode += step / np.maximum(2 * np.abs(step).max(1, keepdims=True), 1)
    root, (nodes, weights) = np.linalg.cholesky(np.linalg.inv(precision)), np.polynomial.hermite_e.hermegauss(15)
    logs = np.log(weights / weights.sum()) + nodes**2 / 2
    terms = [joint(mode + root @ nodes[pair]) + logs[pair].sum() for pair in map(list, product(range(15), repeat=2))]
    return float(logsumexp(terms, axis=0).sum() + np.log(np.linalg.det(root)).sum())


def our_estimates(fit):
    beta = fit.coefficients()["estimate"].to_numpy().reshape(len(fit.responses), -1)
    loadings = fit.optimum.state.effects[:, beta.shape[1] :]
    if fit.family.has_parts:
        beta, loadings = np.vstack(np.hsplit(beta, 2)), np.vstack([loadings[:, :2], loadings[:, :2] + loadings[:, 2:]])
    return fit.theta(), beta, loadings


def their_estimates(family, answer, species):
    beta, loadings = np.array(answer["beta"]), np.array(answer["loadings"])
    if family.name == "ordinal":
        values = np.tile(answer["zeta"][1:], (species, 1))
    else:
        values = np.array(answer["phi"])[:species, None]
    if family.name == "ordered_beta":  # the table has no ones, so no upper cut-off is best
        values = np.c_[values, np.array(answer["zeta"])[:, 0]]
    if family.name == "poisson_lognormal":  # gllvm lacks it: the same mean and variance as its negative binomial
        values = np.sqrt(np.log1p(values))
        beta[:, :1] -= values**2 / 2
    return family.theta_from(values), beta, loadings


def compare_fits(name, case, peer):
    survey = sy.read_survey(*case.read())
    default, seconds = cpu_seconds(lambda: case.model(family=case.ours["family"]).fit(survey), 1)
    row = {"data": name, "table": "{} x {}".format(*survey.species.shape), "default, s": seconds}
    tables = case.read(case.least)
    fit, seconds = cpu_seconds(lambda: case.model(**case.ours, pooling=False).fit(sy.read_survey(*tables)), 1)
    row |= {"converged": default.converged and fit.converged, "species": len(fit.responses), "unpooled, s": seconds}
    row |= {"loglik": f"{fit.loglik:.1f}", "scored": f"{marginal(fit.family, *our_estimates(fit), *tables):.1f}"}
    if peer and (answer := gllvm_answer(name)):
        theirs = marginal(fit.family, *their_estimates(fit.family, answer, len(fit.responses)), *tables)
        row |= {"gllvm, scored": f"{theirs:.1f}", "gllvm, s": answer["seconds"], "gllvm converged": answer["converged"]}
    return row


def compare_samplers(peer):
    """Hmsc has no offsets, so effort is a covariate for both."""
    species, design = CASES["birds"].read()
    routes = pd.read_csv(DATA / "finnish_birds" / "sites.csv", dtype=str, index_col=0)["Route"]
    survey, theirs = (
        sy.read_survey(species, design.assign(route=routes).rename(columns={"offset": "effort"})),
        np.full(2, np.nan),
    )
    if peer:
        answer = hmsc_answer()
        draws = np.reshape(answer["draws"], (1, 1000, species.shape[1], -1))
        theirs = slow_ess(draws[..., :-2], draws[..., -2:]) / answer["seconds"]
    for priors in ("hmsc", "default"):
        model = sy.Model("~ spring + summer + effort + latent(2, by=route)", "poisson_lognormal", priors=priors)
        model.sample(survey, 1, 10, 5, seed=1, jobs=1)
        start = time.process_time()
        post = model.sample(survey, 2, 1500, seed=1, jobs=1)
        seconds = time.process_time() - start
        ours = slow_ess(*(post.draws.posterior[part].values for part in ("beta", "loadings"))) / seconds
        for kind, rate, their_rate in zip(("coefficients", "associations"), ours, theirs, strict=True):
            yield {
                "priors": priors,
                "quantity": kind,
                "ESS a second": rate,
                "Hmsc": their_rate,
                "ratio": rate / their_rate,
            }


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    gllvm, hmsc = ("--no-peers" not in sys.argv and has_r(package) for package in ("gllvm", "Hmsc"))
    if "counts" not in sys.argv:
        show([compare_fits(name, case, gllvm) for name, case in CASES.items()])
    if "fits" not in sys.argv:
        show(list(compare_samplers(hmsc)))
