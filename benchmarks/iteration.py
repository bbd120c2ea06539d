"""What an iteration of the sampler costs, against its passes over the table: python benchmarks/iteration.py"""

import time

from harness import cpu_seconds, show

# isort: split
import numpy as np
from community import CASES
from scale import simulated

from sympatry.engines.mcmc import passes
from sympatry.engines.mcmc.community import CommunityChain
from sympatry.engines.mcmc.groundwork import Groundwork
from sympatry.families.kernel import DENSITY, SCORE
from sympatry.model.community_setup import CommunitySetup


def timed(owner, name, clock):
    """Add the CPU time of every call of a function to the clock."""
    function = getattr(owner, name)

    def wrapper(*arguments):
        start = time.process_time()
        result = function(*arguments)
        clock[0] += time.process_time() - start
        return result

    setattr(owner, name, wrapper)


def costs(name, model, survey, clock):
    chain = CommunityChain(Groundwork(CommunitySetup(model, survey).community), np.random.default_rng(0))
    chain.warm(np.full(20, 0.2))
    row, cells = {"table": name}, survey.species.size
    for label, wanted in {"score": SCORE, "density": DENSITY}.items():
        seconds = cpu_seconds(
            lambda w=wanted: chain.likelihood.by_species(chain.effects, chain.dispersion.theta, w), 21
        )[1]
        row[f"ns a cell, {label}"] = 1e9 * seconds / cells
    for products in ("of_species", "of_units"):
        timed(chain.groundwork.masses, products, clock)
    count, clock[0] = int(np.clip(2e7 // cells, 10, 200)), 0.0
    seconds = cpu_seconds(lambda: chain.draw(count, 1), 1, warm=False)[1]
    return row | {"ms an iteration": 1e3 * seconds / count, "overhead, %": 100 * (1 - clock[0] / seconds)}


if __name__ == "__main__":
    clock = [0.0]
    timed(passes, "_pass", clock)
    tables = {name: (case.model("latent(2)"), case.read()) for name, case in CASES.items()}
    show([costs(name, *case, clock) for name, case in (tables | {"5,000 by 300": simulated(5000, 300)}).items()])
