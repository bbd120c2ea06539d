"""Community fits beside gllvm and Hmsc: python benchmarks/community.py [fits | samplers] [--no-peers]

With the peers this takes most of an hour. Without them it prints only our own figures.
"""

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


def time_samplers(name, case, peer):
    survey, theirs = case.read(), np.full(2, np.nan)
    if peer:
        groups = survey.sites[[case.group or "site"]]
        answer = run_r("hmsc.R", survey.species, case.design(survey), groups, 3000, 2000, 10)
        draws = answer["draws"].reshape(1, 2000, survey.species.shape[1], -1)
        theirs = slow_ess(draws[..., :-2], draws[..., -2:]) / answer["seconds"]
    for priors in ("hmsc", "default"):
        model = case.model(f"latent(2, by={case.group})" if case.group else "latent(2)", priors=priors)
        model.sample(survey, chains=1, draws=5, warmup=5)
        post, seconds = cpu_seconds(lambda m=model: m.sample(survey, draws=5000, seed=1, jobs=1), 1, warm=False)
        ours = slow_ess(*(post.draws.posterior[part].values for part in ("beta", "loadings"))) / seconds
        for kind, rate, their_rate in zip(("coefficients", "associations"), ours, theirs, strict=True):
            row = {"data": name, "priors": priors, "quantity": kind}
            yield row | {"ESS a second": rate, "Hmsc": their_rate, "ratio": rate / their_rate}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    gllvm, hmsc = ("--no-peers" not in sys.argv and has_r(package) for package in ("gllvm", "Hmsc"))
    if "samplers" not in sys.argv:
        show([row for name, case in CASES.items() for row in time_fits(name, case, gllvm)])
    if "fits" not in sys.argv:
        show([row for name in ("peatland", "vegetation") for row in time_samplers(name, CASES[name], hmsc)])
