"""The chance that a site is occupied, as against that of a detection there."""

import numpy as np
import pandas as pd

from sympatry.arguments import check_coverage
from sympatry.arrays import Floats
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError
from sympatry.results.additive import Additive
from sympatry.results.scenarios import At, New, covariates, new_table, read_rows, typical
from sympatry.results.summaries import limits


def occupancy(result: Additive, new: New = None, interval: float | None = None, *, at: At = None) -> pd.DataFrame:
    """The chance that each species occupies each site, whether or not it is detected.

    A fitted site is judged by its own visits too, so a species that was detected there has a chance of one. The rows of
    `new` need only the columns of the main formula. With `interval`, the columns are as those of `predict`.
    """
    check_coverage(interval)
    if result.model.visits is None:
        raise SympatryError("occupancy() is for family='occupancy'. For another family, use predict(of='presence').")
    family, fitted = result.setup.family, new is None and not at
    if fitted:
        rows, index = result.setup.training[family.first_rows], pd.Index(result.setup.responses.visits.sites.labels)
        index = index.rename(result.model.visits)
    else:
        table, usual = new_table(result, new, at), typical(result)
        unused = {name: usual[name] for name in covariates(result) if name not in result.model.parsed.columns}
        rows, index = read_rows(result, table.assign(**unused)), table.index

    def chances(draws: Draws) -> Floats:
        occupied: Floats = family.link.expected(*result.linear_predictor(rows, draws))
        if not fitted:
            return occupied
        unseen = occupied * np.exp([family.log_missed(theta) for theta in result.theta_of(draws["parameters"])])
        return np.where(family.detected, 1, unseen / (unseen + (1 - occupied) + 1e-300))

    draws = result.some_draws(int(np.clip(2**25 // (len(index) * len(result.responses)), 100, 1000)))
    drawn = np.concatenate([chances(batch).astype(np.float32) for batch in result.batches(rows, draws)])
    parts = [drawn.mean(0, dtype=float), *(limits(drawn, interval) if interval else ())]
    tables = [pd.DataFrame(part.T, index, result.responses, dtype=float) for part in parts]
    return pd.concat(tables, axis=1, keys=["estimate", "lower", "upper"]) if interval else tables[0]
