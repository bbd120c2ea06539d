"""Poisson counts with two factors beside glmmTMB's rr() and pyPLNmodels: python benchmarks/counts.py

PEER_PYTHON may name another interpreter that has pyPLNmodels.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from harness import HERE, cpu_seconds, has_r, kept, run_r, show

# isort: split
import numpy as np
from terms import read

import sympatry as sy

LIMIT = 30  # CPU seconds, after which the peer is stopped


def pln(tables):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.csv") for number in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        command = [os.environ.get("PEER_PYTHON", sys.executable), HERE / "peers" / "pln.py", *paths]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"pyPLNmodels is left out: {done.stderr.splitlines()[-1]}", flush=True)
        return {"seconds": np.nan}
    return json.loads(done.stdout.splitlines()[-1])


def compare(name, covariates, rows, peer):
    survey = read(name, covariates, rows)
    arguments = survey.species, survey.sites[covariates]
    answer = peer and kept(
        f"glmmTMB {name} {len(survey.sites)}", lambda: run_r("glmmtmb_rr.R", *arguments, limit=LIMIT)
    )
    theirs = float(answer["seconds"] if answer else LIMIT if peer else np.nan)
    row = {"data": name, "sites": len(survey.sites), "glmmTMB": theirs if answer or not peer else f"over {LIMIT}"}
    for label, pooling in {"default": True, "unpooled": False}.items():
        model = sy.Model(f"~ {' + '.join(covariates)} + latent(2)", "poisson", pooling=pooling)
        fit, seconds = cpu_seconds(lambda model=model: model.fit(survey, jobs=1), 3)
        row |= {label: seconds, f"{label} ratio": theirs / seconds}
    other = pln(arguments)
    row |= {"pyPLNmodels": other["seconds"], "its ratio": other["seconds"] / row["default"]}
    return row | {"our log-likelihood": fit.loglik, "glmmTMB's": float(answer["loglik"] if answer else np.nan)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    peer = "--no-peers" not in sys.argv and has_r("glmmTMB")
    cases = [("spider_mvabund", ["moss"], None), ("finnish_birds", ["AprMay", "DJF"], "Year == 2014")]
    cases += [("finnish_birds", ["AprMay", "DJF"], None)]
    show([compare(*case, peer) for case in cases])
