"""Communities beside gllvm, Hmsc and jSDM: python benchmarks/community.py [fits | samplers [DATA]] [--no-peers]

With the peers this takes an hour and a half. HPC_PYTHON names an interpreter that has Hmsc-HPC.
"""

import os
import sys
import warnings
from typing import NamedTuple

from harness import DATA, cpu_seconds, has_r, run_r, show

# isort: split
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import sympatry as sy

PROBIT = {"family": "binomial", "link": "probit"}


class Case(NamedTuple):
    folder: str
    covariates: list[str]
    family: dict
    group: str | None = None

    def read(self):
        survey = sy.read_survey(DATA / self.folder / "species.csv", sites=DATA / self.folder / "sites.csv")
        return survey.take((survey.sites["split"] == "train").to_numpy()) if "split" in survey.sites else survey

    def model(self, random, **options):
        return sy.Model(f"~ {' + '.join(self.covariates)} + {random}", **self.family, **options)

    def design(self, survey):
        """Standardised, as gllvm's manual advises."""
        design = pd.get_dummies(survey.sites[self.covariates], drop_first=True).astype(float)
        return design.apply(lambda column: (column - column.mean()) / column.std() if column.nunique() > 2 else column)


CASES = {
    "peatland": Case("peatland_simulated", ["mire_type", "fertility", "treatment", "wetness"], PROBIT, "mire"),
    "vegetation": Case("norberg_vegetation", ["PC1", "PC2", "PC3", "PC4"], PROBIT),
    "beetles": Case("beetle", ["pH", "Moist", "Management"], {"family": "negative_binomial"}),
}
FITS = {"default": ({}, "auto"), "unpooled": ({"pooling": False}, "auto"), "classic": ({"pooling": False}, "classic")}


def slow_ess(beta, loadings):
    """5th percentile of ArviZ's bulk ESS over coefficients and over associations, from (chain, draw, species, .)."""
    rng = np.random.default_rng(0)
    first, second = rng.integers(loadings.shape[2], size=(2, 600))
    covariances = (loadings[:, :, first] * loadings[:, :, second]).sum(-1)
    coefficients = beta.reshape(*beta.shape[:2], -1)
    coefficients = coefficients[..., rng.permutation(coefficients.shape[-1])[:600]]
    return np.array([np.quantile(array_stats.ess(np.moveaxis(x, 2, 0)), 0.05) for x in (coefficients, covariances)])


def time_fits(name, case, peer):
    survey, theirs = case.read(), np.nan
    if peer:
        groups = survey.sites[[case.group]] if case.group else "-"
        family = case.family.get("link", case.family["family"])
        theirs = run_r("gllvm.R", survey.species, case.design(survey), family, groups)["seconds"]
    random = f"shared(1 | {case.group}) + latent(2)" if case.group else "latent(2)"
    for label, (options, method) in FITS.items():
        if method != "classic" or case.family is PROBIT:
            model = case.model(random, **options)
            ours = cpu_seconds(lambda model=model, method=method: model.fit(survey, method, jobs=1).coefficients())[1]
            yield {"data": name, "fit": label, "seconds": ours, "gllvm": float(theirs), "ratio": theirs / ours}


def peers_rates(case, survey, peers, lengths=(3000, 2000, 10)):
    """One chain of each: its warm-up, its draws and their thinning."""
    tables, groups = (survey.species, case.design(survey)), survey.sites[[case.group or "site"]]
    for peer, python in peers.items():
        if peer != "jSDM":
            answer = run_r("hmsc.R", *tables, groups, *lengths, "probit", python)
        elif case.group:  # it has no factors by group
            continue
        else:
            answer = run_r("jsdm.R", *tables, *lengths)
        draws = answer["draws"].reshape(1, lengths[1], survey.species.shape[1], -1)
        yield peer, slow_ess(draws[..., :-2], draws[..., -2:]) / answer["seconds"]


def time_samplers(name, case, peers):
    survey = case.read()
    theirs = dict(peers_rates(case, survey, peers))
    for priors in ("hmsc", "default"):
        model = case.model(f"latent(2, by={case.group})" if case.group else "latent(2)", priors=priors)
        model.sample(survey, chains=1, draws=5, warmup=5)
        post, seconds = cpu_seconds(lambda m=model: m.sample(survey, draws=5000, seed=1, jobs=1), 1, warm=False)
        ours = slow_ess(*(post.draws.posterior[part].values for part in ("beta", "loadings"))) / seconds
        for k, kind in enumerate(("coefficients", "associations")):
            row = {"data": name, "priors": priors, "quantity": kind, "ESS a second": ours[k]}
            for peer, rates in theirs.items():
                row |= {peer: rates[k], f"ratio to {peer}": ours[k] / rates[k]}
            yield row


def samplers():
    found = {package: "-" for package in ("Hmsc", "jSDM") if has_r(package)}
    if "Hmsc" in found and "HPC_PYTHON" in os.environ:
        return found | {"Hmsc-HPC": os.environ["HPC_PYTHON"]}
    print("Hmsc-HPC is left out: it needs Hmsc and HPC_PYTHON.")
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    alone = "--no-peers" in sys.argv
    if "samplers" not in sys.argv:
        gllvm = not alone and has_r("gllvm")
        show([row for name, case in CASES.items() for row in time_fits(name, case, gllvm)])
    if "fits" not in sys.argv:
        peers = {} if alone else samplers()
        for name in [name for name in CASES if name in sys.argv] or ["peatland", "vegetation"]:
            show(list(time_samplers(name, CASES[name], peers)))
