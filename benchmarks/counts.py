"""Poisson counts with two factors beside glmmTMB's rr(): python benchmarks/counts.py"""

import warnings

from harness import cpu_seconds, has_r, kept, run_r, show

# isort: split
import numpy as np
from terms import read

import sympatry as sy

LIMIT = 60  # CPU seconds, after which the peer is stopped


def compare(name, covariates, rows, peer):
    survey = read(name, covariates, rows)
    arguments = survey.species, survey.sites[covariates]
    answer = peer and kept(f"glmmTMB {name}", lambda: run_r("glmmtmb_rr.R", *arguments, limit=LIMIT))
    theirs = float(answer["seconds"] if answer else LIMIT if peer else np.nan)
    row = {"data": name, "glmmTMB": theirs if answer or not peer else f"over {LIMIT}"}
    for label, pooling in {"default": True, "unpooled": False}.items():
        model = sy.Model(f"~ {' + '.join(covariates)} + latent(2)", "poisson", pooling=pooling)
        fit, seconds = cpu_seconds(lambda model=model: model.fit(survey, jobs=1), 3)
        row |= {label: seconds, f"{label} ratio": theirs / seconds}
    return row | {"our log-likelihood": fit.loglik, "glmmTMB's": float(answer["loglik"] if answer else np.nan)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    peer = has_r("glmmTMB")
    cases = [("spider_mvabund", ["moss"], None), ("finnish_birds", ["AprMay", "DJF"], "Year == 2014")]
    show([compare(*case, peer) for case in cases])
