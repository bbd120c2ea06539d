"""Whether tests and intervals keep their levels: python benchmarks/calibration.py [test | intervals | loo] [SURVEYS]"""

import sys
import warnings

from harness import HERE, show

# isort: split
sys.path.insert(0, str(HERE.parent / "tests"))

import numpy as np
from null_surveys import FORMULA, quadrats
from scipy import special
from simulation import KINDS, simulate

import sympatry as sy

SURVEYS = next((int(word) for word in sys.argv[1:] if word.isdigit()), 1000)


def level_of_the_test():
    """Quadrats in sites over years, where neither the treatment, its interaction nor the noise does anything."""
    terms = {"between sites": "treatment", "before-after-control-impact": "treatment:period", "within sites": "noise"}
    for kind, sites, species in (
        ("probit", 24, 30),
        ("negative_binomial", 24, 12),
        ("poisson", 12, 12),
        ("gaussian", 60, 12),
    ):
        model, p, false = sy.Model(f"{FORMULA} + noise", **KINDS[kind]), [], []
        for seed in range(SURVEYS):
            fit = model.fit(quadrats(kind, seed, sites, species=species))
            tests = [fit.test(term, resamples=199, seed=seed) for term in terms.values()]
            p.append([test.p_value for test in tests])
            false.append([test.by_species["p_adjusted"].min() for test in tests])
        rates = dict(zip(terms, 100 * np.mean(np.array(p) <= 0.05, 0), strict=True))
        yield {"family": kind, "sites": sites, **rates, "any species": 100 * np.mean(np.array(false) <= 0.05)}


def coverage():
    """Of 90 % intervals in 40 new groups, from 40 fitted ones. A count on a limit is covered in part."""
    formula, known = (
        "~ x + zone + offset(log(effort)) + shared(1 | group) + latent(2, by=group)",
        np.arange(320) % 80 < 40,
    )
    for kind in ("gaussian", "negative_binomial", "probit"):
        model, found = sy.Model(formula, **KINDS[kind]), {"fit": [], "sample": []}
        for seed in range(SURVEYS // 25):
            truth = simulate(kind, seed, rows=320, groups=80, by_group=True, shared_sd=0.4, effort=True)
            train, new = truth.survey.take(known), truth.survey.take(~known)
            of, y = ("richness", new.species.sum(axis=1).to_frame()) if kind == "probit" else ("species", new.species)
            rng = np.random.default_rng(seed)
            for method, result in {
                "fit": model.fit(train),
                "sample": model.sample(train, 2, 250, seed=seed, jobs=1),
            }.items():
                table = result.predict(new, "observation", 0.9, of=of)
                draws, seen = result.predict_draws(new, "observation", of=of).to_numpy(), y.to_numpy()
                place = (draws < seen).mean(0) + rng.random(seen.shape) * (draws == seen).mean(0)
                within = (table["lower"].to_numpy() <= seen) & (seen <= table["upper"].to_numpy())
                found[method].append([np.mean(np.abs(place - 0.5) <= 0.45), within.mean()])
        for method, values in found.items():
            shares = dict(zip(("ties shared", "limits included"), 100 * np.mean(values, 0), strict=True))
            yield {"family": kind, "of": of, "method": method, **shares}


def loo_and_refits():
    """Each group is left out in turn, and its density taken by a fine grid over its two factors."""
    nodes = np.linspace(-5, 5, 41)
    z = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    for by, rows in ((None, 60), ("group", 120)):
        survey = simulate("poisson", rows=rows, species=5, groups=40, by_group=bool(by), effort=True).survey
        model = sy.Model(f"~ x + offset(log(effort)) + latent(2{', by=group' * bool(by)})", "poisson")
        labels, brute = np.asarray(survey.sites[by] if by else survey.sites.index), []
        results = {"sample": model.sample(survey, seed=1, jobs=1), "fit": model.fit(survey)}
        for unit in np.unique(labels):
            post, left = model.sample(survey.take(labels != unit), 2, 400, seed=1, jobs=1), survey.take(labels == unit)
            fixed = np.c_[np.ones(len(left.sites)), left.sites["x"]] @ post.pooled("beta").swapaxes(1, 2)
            eta = (fixed + np.log(left.sites[["effort"]].to_numpy()))[..., None] + (post.pooled("loadings") @ z.T)[
                :, None
            ]
            y = left.species.to_numpy()[..., None]
            logs = (y * eta - np.exp(eta) - special.gammaln(y + 1)).sum((1, 2)) + special.log_softmax(
                -(z**2).sum(1) / 2
            )
            brute.append(special.logsumexp(logs) - np.log(len(logs)))
        for method, result in results.items():
            loo = result.loo(by)
            row = {"left out": by or "row", "method": method, "refits": f"{sum(brute):.1f}", "loo": f"{loo.elpd:.1f}"}
            yield row | {
                "waic": f"{result.waic(by).elpd:.1f}",
                "parameters": loo.parameters,
                "unreliable": len(loo.unreliable),
            }


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    parts = {"test": level_of_the_test, "intervals": coverage, "loo": loo_and_refits}
    for part in [name for name in parts if name in sys.argv] or parts:
        show(list(parts[part]()))
