"""Space, trees and ordination beside gllvm and Hmsc: python benchmarks/terms.py [fits | samplers | growth] [--no-peers]

With the peers this takes about half an hour.
"""

import sys
import warnings

from harness import DATA, HERE, cpu_seconds, has_r, kept, run_r, show

# isort: split
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from community import PROBIT, slow_ess

import sympatry as sy

sys.path.append(str(HERE.parent / "tests"))
from simulation import random_tree

LIMIT = 400  # CPU seconds, after which gllvm is stopped
BEETLE = ["pH", "Moist", "Management", "Elevation", "Org", "Canopyheight"]
NEGATIVE_BINOMIAL = {"family": "negative_binomial"}


def read(name, covariates=(), rows=None, related=False):
    """With the covariates standardised, as gllvm's manual advises."""
    folder = DATA / name
    extra = {"traits": folder / "traits.csv", "tree": folder / "tree.nwk"} if related else {}
    survey = sy.read_survey(folder / "species.csv", sites=folder / "sites.csv", **extra)
    survey = survey.take(survey.sites.eval(rows).to_numpy()) if rows else survey
    return survey.assign(
        **{name: (values - values.mean()) / values.std() for name, values in survey.sites[list(covariates)].items()}
    )


def birds(related=False):
    return read("finnish_birds", ["AprMay", "DJF"], "Year == 2014", related).presence()


def vegetation():
    return read("norberg_vegetation", rows="split == 'train'")


def fit_cases():
    beetles, on = read("beetle", BEETLE), " + ".join(BEETLE)
    yield "beetles", "concurrent", beetles, BEETLE, f"latent(2, on={on})", NEGATIVE_BINOMIAL, "-"
    yield "beetles", "constrained", beetles, BEETLE, f"latent(2, on={on}, residual=FALSE)", NEGATIVE_BINOMIAL, "-"
    yield "beetles", "quadratic", beetles, BEETLE, "latent(2, quadratic=TRUE)", NEGATIVE_BINOMIAL, "-"
    spiders = read("spider_mvabund")
    yield "spiders", "quadratic", spiders, ["moss"], "latent(2, quadratic=TRUE)", {"family": "poisson"}, "-"
    places = birds().sites[["x", "y"]] / 100
    yield "birds", "spatial", birds(), ["AprMay", "DJF"], "AprMay + DJF + latent(2, by=gp(x, y))", PROBIT, places
    yield "birds", "phylogeny", birds(True), ["AprMay", "DJF"], "AprMay + DJF", PROBIT, DATA / "finnish_birds/tree.nwk"


def time_fits(peer):
    for name, term, survey, covariates, formula, family, extra in fit_cases():
        arguments = survey.species, survey.sites[covariates], family.get("link", family["family"]), term, extra
        answer = peer and kept(
            f"gllvm {name} {term}", lambda given=arguments: run_r("gllvm_terms.R", *given, limit=LIMIT)
        )
        theirs = float(answer["seconds"] if answer else LIMIT if peer else np.nan)
        row = {"data": name, "term": term, "gllvm": theirs if answer or not peer else f"over {LIMIT}"}
        for label, pooling in {"default": True, "unpooled": False}.items():
            if pooling or term != "phylogeny":
                model = sy.Model(f"~ {formula}", **family, pooling=pooling)
                fit, seconds = cpu_seconds(lambda model=model, survey=survey: model.fit(survey, jobs=1), 3)
                row |= {label: seconds, f"{label} ratio": theirs / seconds}
        yield row | {"our bound": fit.bound, "gllvm's": float(answer["bound"] if answer else np.nan)}


def rates(beta, loadings, ranges, rho, seconds):
    """Arrays are (chain, draw, ...). The range is that of the factor with the larger loadings."""
    found = dict(zip(("coefficients", "associations"), slow_ess(beta, loadings), strict=True))
    leading = np.take_along_axis(ranges, (loadings**2).sum(2).argmax(2)[..., None], 2)[..., 0]
    # A range that has hardly moved has at most one effective draw for each move, whatever the estimate says.
    found["range"] = min(array_stats.ess(leading), np.count_nonzero(np.diff(leading)) + 1)
    found |= {"rho": array_stats.ess(rho)} if np.ptp(rho) else {}
    return {name: float(ess / seconds) for name, ess in found.items()}


def time_samplers(peer):
    related = birds(True)
    cases = {
        "birds": (related, ["AprMay", "DJF"], "Full", related.traits[["Mass"]], DATA / "finnish_birds/tree.nwk", 5000),
        "vegetation": (vegetation(), ["PC1", "PC2", "PC3", "PC4"], "NNGP", "-", "-", 1500),
    }
    for name, (survey, covariates, method, traits, tree, count) in cases.items():
        theirs, places = {}, survey.sites[["x", "y"]]
        if peer:
            arguments = survey.species, survey.sites[covariates], places, method, traits, tree, count // 6, count
            answer = kept(f"hmsc {name}", lambda given=arguments: run_r("hmsc_terms.R", *given))
            draws = np.reshape(answer["draws"], (1, count, survey.species.shape[1], -1))
            shapes = np.array([answer["range"]]), np.array([answer["rho"]])
            theirs = rates(draws[..., :-2], draws[..., -2:], *shapes, answer["seconds"])
        for priors in ("hmsc", "default"):
            formula, traits_of = (
                f"~ {' + '.join(covariates)} + latent(2, by=gp(x, y))",
                None if tree == "-" else "~ Mass",
            )
            model = sy.Model(formula, **PROBIT, traits=traits_of, priors=priors)
            model.sample(survey, chains=1, draws=5, warmup=5)
            post, seconds = cpu_seconds(lambda m=model, s=survey: m.sample(s, 1, 2000, seed=1, jobs=1), 1, warm=False)
            drawn = post.draws.posterior
            named = pd.Index(drawn["parameter"].values)
            ranges, rho = (drawn["parameters"].values[..., named.str.startswith(kind)] for kind in ("range", "rho"))
            for kind, rate in rates(
                drawn["beta"].values, drawn["loadings"].values, ranges, rho.sum(-1), seconds
            ).items():
                row = {"data": name, "priors": priors, "quantity": kind, "ESS a second": rate}
                yield row | {"Hmsc": theirs.get(kind, np.nan), "ratio": rate / theirs.get(kind, np.nan)}


def simulated(places, species, related):
    """Presences, with two smooth factors made of random waves, so that no dense covariance is needed."""
    rng = np.random.default_rng(0)
    sites = pd.DataFrame(rng.random((places, 3)) * np.sqrt(places), columns=["east", "north", "x"]).rename_axis("site")
    waves = rng.standard_t(1, (2, 2, 200)) / 8
    fields = np.cos(sites[["east", "north"]].to_numpy() @ waves + rng.uniform(0, 7, (2, 1, 200))).sum(2).T / 10
    tree, correlation = random_tree(rng, species)
    beta = 0.5 * (np.linalg.cholesky(0.6 * correlation + 0.4 * np.eye(species)) @ rng.normal(size=(species, 2)))
    eta = (
        beta[:, 0]
        + np.outer(sites["x"] / sites["x"].std() - 1.7, beta[:, 1])
        + fields @ rng.normal(0, 0.6, (2, species))
    )
    y = pd.DataFrame(1 * (eta > rng.normal(size=eta.shape)), sites.index).add_prefix("sp")
    return sy.read_survey(y, sites=sites, tree=tree if related else None)


def time_growth():
    sizes = {"places": [(2000, 50), (20_000, 50)], "tips": [(200, 300), (200, 3000)]}
    for kind, pair in sizes.items():
        model = sy.Model("~ x + " + ("latent(2, by=gp(east, north))" if kind == "places" else "latent(2)"), **PROBIT)
        surveys = [simulated(*size, related=kind == "tips") for size in pair]
        runs = {
            "fit": lambda survey, model=model: model.fit(survey, jobs=1),
            "400 iterations": lambda survey, model=model: model.sample(survey, 1, 200, seed=1, jobs=1),
        }
        for label, run in runs.items():
            small = cpu_seconds(lambda run=run, surveys=surveys: run(surveys[0]), 1)[1]
            large = cpu_seconds(lambda run=run, surveys=surveys: run(surveys[1]), 1, warm=False)[1]
            yield {"ten times the": kind, "run": label, "small": small, "large": large, "ratio": large / small}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    wanted = {"fits", "samplers", "growth"} & set(sys.argv) or {"fits", "samplers", "growth"}
    if "fits" in wanted:
        show(list(time_fits("--no-peers" not in sys.argv and has_r("gllvm"))))
    if "samplers" in wanted:
        show(list(time_samplers("--no-peers" not in sys.argv and has_r("Hmsc"))))
    if "growth" in wanted:
        show(list(time_growth()))
