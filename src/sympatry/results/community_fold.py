"""A community fitted to the rows outside a fold. It only predicts that fold, and does no more work than that takes."""

from functools import cached_property, partial

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.community import CommunityChain
from sympatry.engines.mcmc.diagnostics import WORST_RHAT, ess_and_rhat
from sympatry.engines.mcmc.groundwork import Groundwork
from sympatry.engines.mcmc.runner import Draws, run_chains
from sympatry.engines.variational.ascent import maximise_again
from sympatry.model.rows import Rows
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.community_estimates import on_users_scale
from sympatry.results.community_fit import CommunityFit
from sympatry.results.community_posterior import CommunityPosterior

LEAST_ESS, SHARE = 100, 0.99
"""With that, a prediction's Monte Carlo variance is a hundredth of its posterior variance."""
_ROWS, _CELLS = 10, 500


class FitFold(CommunityFit):
    """It starts from the fit to all rows, and has no standard errors."""

    @classmethod
    def started_from(cls, whole: CommunityFit, rows: Ints) -> "FitFold":
        setup = whole.setup_for(rows)
        with one_blas_thread():
            return cls(whole.model, setup, whole.method, maximise_again(setup.community, whole.optimum, rows))

    @cached_property
    def _theta(self) -> Floats:
        layout = self.setup.responses.layout
        return layout.theta(layout.parameters(self.optimum.state.theta, self.setup.scale.units))


class PosteriorFold(CommunityPosterior):
    """Its convergence is that of a sample of the held-out predictions."""

    watched: Rows

    @classmethod
    def started_from(cls, whole: CommunityPosterior, rows: Ints) -> "PosteriorFold":
        setup, others = whole.setup_for(rows), np.delete(np.arange(len(whole.table)), rows)
        watched = setup.rows(whole.table.iloc[np.random.default_rng(0).permutation(others)[:_ROWS]])

        def judge(working: Draws, thin: int) -> PosteriorFold:
            fold = cls(whole.model, setup, on_users_scale(setup, working), whole.run, thin)
            fold.watched = watched
            return fold

        with one_blas_thread():
            return run_chains(whole.run, partial(CommunityChain, Groundwork(setup.community)), judge)

    @property
    def ridge_shortfall(self) -> float:
        return self.shortfall

    @cached_property
    def shortfall(self) -> float:
        rows, draws = self.watched, {name: self.pooled(name) for name in self.chains}
        cells = np.random.default_rng(0).permutation(len(rows.offset) * len(self.responses))[:_CELLS]
        means = [
            self.law(rows, batch)
            .expected(*self.supported(rows, *self.linear_predictor(rows, batch)))
            .reshape(len(batch["beta"]), -1)[:, cells]
            for batch in self.batches(rows, draws)
        ]
        ess, rhat = ess_and_rhat(np.concatenate(means).reshape(self.run.chains, -1, len(cells)))
        if not np.isfinite(ess).any():
            return np.inf
        return float(
            max(
                LEAST_ESS / np.nanquantile(ess, 1 - SHARE),
                (np.nanquantile(np.minimum(rhat, 10), SHARE) - 1) / (WORST_RHAT - 1),
            )
        )
