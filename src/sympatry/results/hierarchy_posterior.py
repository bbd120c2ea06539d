"""One response, sampled by MCMC."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.diagnostics import ess_and_rhat
from sympatry.engines.mcmc.hierarchy import Groundwork, HierarchyChain
from sympatry.engines.mcmc.runner import Draws, Run, run_chains
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.model.specification import Specification
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.hierarchy import HierarchyResult
from sympatry.results.sampled import Sampled, summarise
from sympatry.results.storage import Stored

MOST_MONITORED = 100
"""Of each term's effects. They are drawn together, so a sample of them shows how all mix."""


class HierarchyPosterior(HierarchyResult, Sampled):
    bayesian = True
    most_predicting = 4000
    monitored = ("beta", "parameters")

    def __init__(self, model: Specification, setup: HierarchySetup, chains: Draws, run: Run, thin: int) -> None:
        self.describe(model, setup)
        self.keep(chains, run, thin)

    @classmethod
    def of(cls, model: Specification, setup: HierarchySetup, run: Run) -> "HierarchyPosterior":
        def judge(working: Draws, thin: int) -> HierarchyPosterior:
            return cls(model, setup, working | {"beta": setup.coefficients(working["beta"][:, :, None])}, run, thin)

        setup.check_proper()
        with one_blas_thread():
            return run_chains(run, partial(HierarchyChain, Groundwork(setup.hierarchy(bayesian=True))), judge)

    def _fit_again(self, model: Specification, setup: HierarchySetup) -> "HierarchyPosterior":
        return self.of(model, setup, self.run)

    def _monitors(self) -> list[tuple[str, list[str], Floats]]:
        monitors = super()._monitors()
        for position, structure in enumerate(self.setup.structures):
            effects = self.chains[f"effects_{position}"]
            count = effects[0, 0].size
            chosen = np.sort(np.random.default_rng(0).choice(count, min(count, MOST_MONITORED), replace=False))
            units, kinds = np.unravel_index(chosen, effects.shape[2:])
            names = [f"{structure.units[g]}, {structure.effects[e]}" for g, e in zip(units, kinds, strict=True)]
            monitors.append((structure.label, names, ess_and_rhat(effects[:, :, units, kinds])))
        return monitors

    def all_draws(self) -> Draws:
        return {name: self.pooled(name) for name in self.chains}

    def derived(self, function: Callable[[Floats], Floats]) -> Floats:
        draws = function(self.pooled("parameters"))
        return np.concatenate([summarise(draws), ess_and_rhat(draws.reshape(self.run.chains, -1, draws.shape[1]))])

    def fit_description(self) -> list[str]:
        return self.run_description()

    def stored(self) -> Stored:
        return self.store("one-response posterior", self.run_facts(), {"posterior": self.stored_draws()})

    @classmethod
    def restore(cls, model: Specification, setup: HierarchySetup, stored: Stored) -> "HierarchyPosterior":
        return cls(model, setup, stored.arrays("posterior"), Run(**stored.facts["run"]), stored.facts["thin"])
