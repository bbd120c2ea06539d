"""A community sampled by MCMC."""

from functools import partial

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.community import CommunityChain
from sympatry.engines.mcmc.diagnostics import ess_and_rhat
from sympatry.engines.mcmc.groundwork import Groundwork
from sympatry.engines.mcmc.runner import Draws, Run, run_chains
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.specification import Specification
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.community import CommunityResult
from sympatry.results.community_estimates import on_users_scale
from sympatry.results.sampled import Sampled
from sympatry.results.storage import Stored

MOST_PAIRS = 2000


def _pairs(species: int) -> tuple[Ints, Ints]:
    """Every pair of species, or a fixed sample of them."""
    count = species * (species - 1) // 2
    chosen = np.sort(np.random.default_rng(0).choice(count, min(count, MOST_PAIRS), replace=False))
    second = ((1 + np.sqrt(1 + 8 * chosen)) // 2).astype(int)
    return chosen - second * (second - 1) // 2, second


class CommunityPosterior(CommunityResult, Sampled):
    most_predicting = 1000

    def __init__(self, model: Specification, setup: CommunitySetup, chains: Draws, run: Run, thin: int) -> None:
        self.describe(model, setup)
        self.keep(chains, run, thin)
        identified = ("beta", "gamma", "V", "parameters", "latent_variance", "implied_")
        self.monitored = tuple(name for name in chains if name.startswith(identified))

    @classmethod
    def of(cls, model: Specification, setup: CommunitySetup, run: Run) -> "CommunityPosterior":
        def judge(working: Draws, thin: int) -> CommunityPosterior:
            return cls(model, setup, on_users_scale(setup, working), run, thin)

        with one_blas_thread():
            return run_chains(run, partial(CommunityChain, Groundwork(setup.community)), judge)

    def _fit_again(self, setup: CommunitySetup) -> "CommunityPosterior":
        return self.of(self.model, setup, self.run)

    def _monitors(self) -> list[tuple[str, list[str], Floats]]:
        monitors, species = super()._monitors(), self.setup.species
        first, second = _pairs(len(species))
        for position, factors in self.factors.items():
            loadings = np.ascontiguousarray(self.chains["loadings"][..., factors].transpose(2, 3, 0, 1))
            covariances = np.array([(loadings[a] * loadings[b]).sum(0) for a, b in zip(first, second, strict=True)])
            term = f" in {self.setup.random[position].label}" if len(self.factors) > 1 else ""
            names = [f"{species[a]}, {species[b]}{term}" for a, b in zip(first, second, strict=True)]
            monitors.append(("association", names, ess_and_rhat(np.moveaxis(covariances, 0, 2))))
            if self.setup.levels[position].has_features:
                sizes = (self.chains[f"further_{position}"] ** 2).sum(-1)
                monitors.append((f"further loadings{term}", species, ess_and_rhat(sizes)))
        return monitors

    def _directions(self, factors: Ints) -> Floats:
        loadings = self.parameter_draws()["loadings"][..., factors]
        directions = loadings / np.linalg.norm(loadings, axis=2, keepdims=True) / np.sqrt(len(loadings))
        return np.asarray(directions.swapaxes(0, 1).reshape(loadings.shape[1], -1))

    def _configuration(self, position: int) -> tuple[Floats, Floats]:
        """The means over draws, once each is turned to face their common mean (generalised Procrustes)."""
        draws = self.parameter_draws()
        loadings = draws["loadings"][..., self.factors[position]]
        target = loadings[0]
        for _ in range(3):
            target = (loadings @ (turns := self.setup.levels[position].facing(loadings, target))).mean(0)
        return (draws[f"scores_{position}"] @ turns).mean(0), target

    def fit_description(self) -> list[str]:
        return self.run_description()

    def stored(self) -> Stored:
        return self.store("community posterior", self.run_facts(), {"posterior": self.stored_draws()})

    @classmethod
    def restore(cls, model: Specification, setup: CommunitySetup, stored: Stored) -> "CommunityPosterior":
        return cls(model, setup, stored.arrays("posterior"), Run(**stored.facts["run"]), stored.facts["thin"])
