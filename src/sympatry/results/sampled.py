"""What every posterior has: summaries of its draws, and the verdict on their convergence."""

from dataclasses import asdict, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.engines.mcmc import diagnostics
from sympatry.engines.mcmc.runner import Draws, Run
from sympatry.errors import listing
from sympatry.results.modelled import Modelled
from sympatry.results.storage import Labelled, dataset

if TYPE_CHECKING:
    import xarray as xr


def summarise(draws: Floats) -> Floats:
    """Mean, sd and 95 % interval, from (draws, ...) to (4, ...)."""
    by_quantity = np.ascontiguousarray(draws.reshape(len(draws), draws[0].size).T, float)
    spread = by_quantity.std(1, ddof=1) if len(draws) > 1 else np.full(len(by_quantity), np.nan)
    tails = np.quantile(np.sort(by_quantity), [0.025, 0.975], axis=1, overwrite_input=True)
    return np.array([by_quantity.mean(1), spread, *tails]).reshape(4, *draws.shape[1:])


class Sampled(Modelled):
    method = "MCMC"
    most_predicting: int
    """Predictions use at most this many draws, evenly spaced."""
    monitored: tuple[str, ...]
    """The identified quantities on which convergence is judged."""

    def keep(self, chains: Draws, run: Run, thin: int) -> None:
        # The checkpoint is of this run alone, and not of the folds that repeat its settings.
        self.chains, self.run, self.thin = chains, replace(run, checkpoint=None), thin
        self._mixing: dict[str, Floats] = {}
        self._statistics: dict[str, Floats] = {}

    def pooled(self, name: str) -> Floats:
        """A quantity's draws from all chains, along one axis."""
        values = self.chains[name]
        return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])

    def mixing(self, name: str) -> Floats:
        if name not in self._mixing:
            self._mixing[name] = diagnostics.ess_and_rhat(self.chains[name])
        return self._mixing[name]

    def statistics(self, name: str) -> Floats:
        if name not in self._statistics:
            self._statistics[name] = np.concatenate([summarise(self.pooled(name)), self.mixing(name)])
        return self._statistics[name]

    def parameter_draws(self) -> Draws:
        step = -(-len(self.pooled("beta")) // self.most_predicting)
        return {name: self.pooled(name)[::step] for name in self.chains}

    def _monitors(self) -> list[tuple[str, list[str], Floats]]:
        """Each kind of monitored quantity, with its members' names and their (2, members) ESS and R-hat."""
        monitors = []
        for name in self.monitored:
            axes = [list(map(str, self.labels[dimension])) for dimension in self.dimensions[name]]
            monitors.append((name, list(map(", ".join, product(*axes))), self.mixing(name).reshape(2, -1)))
        return monitors

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        monitors = self._monitors()
        ess, rhat = np.concatenate([mixing for _, _, mixing in monitors], axis=1)
        kinds = [kind for kind, names, _ in monitors for _ in names]
        names = [name for _, names, _ in monitors for name in names]
        return pd.DataFrame({"quantity": kinds, "name": names, "ess": ess, "rhat": rhat})

    def diagnostics(self) -> pd.DataFrame:
        """Bulk ESS and rank R-hat of every quantity on which convergence is judged."""
        return self._diagnostics.copy()

    @cached_property
    def shortfall(self) -> float:
        return diagnostics.shortfall(self._diagnostics["ess"].to_numpy(), self._diagnostics["rhat"].to_numpy())

    @property
    def ridge_shortfall(self) -> float:
        """Leaves out the families' parameters, which a journey of scores and loadings does not move."""
        table = self._diagnostics.query("quantity != 'parameters'")
        return diagnostics.shortfall(table["ess"].to_numpy(), table["rhat"].to_numpy())

    @property
    def converged(self) -> bool:  # type: ignore[override]
        return self.shortfall <= 1

    def run_description(self) -> list[str]:
        (chains, draws), table = self.chains["beta"].shape[:2], self._diagnostics
        thinned = f" (every {self.thin} iterations)" if self.thin > 1 else ""
        return [
            f"Sampled in {self.seconds:.3g} s: {chains} chains of {draws} draws{thinned} after {self.run.warmup} of "
            f"warm-up, seed {self.run.seed}",
            f"{'Converged' if self.converged else 'NOT converged'}: least ESS {table['ess'].min():.0f} and largest "
            f"R-hat {table['rhat'].max():.3f} over {len(table)} quantities",
        ]

    def cautions(self) -> list[str]:
        if self.converged:
            return []
        table = self._diagnostics.sort_values("ess")
        names, ess, rhat = table["quantity"] + "[" + table["name"] + "]", table["ess"], table["rhat"]
        failures = {
            f"ESS is below {diagnostics.LEAST_ESS}": ess < diagnostics.LEAST_ESS,
            f"R-hat is above {diagnostics.WORST_RHAT}": rhat > diagnostics.WORST_RHAT,
        }
        if (rhat > diagnostics.USUAL_RHAT).mean() > 1 - diagnostics.USUAL_SHARE:
            failures[f"R-hat is above {diagnostics.USUAL_RHAT}"] = rhat > diagnostics.USUAL_RHAT
        found = [f"{what} for {listing(names[failed], 4)}" for what, failed in failures.items() if failed.any()]
        advice = (
            "Leave out draws= to run until converged"
            if self.run.draws
            else "Ask for more draws=, or simplify the model"
        )
        return [f"The chains have not converged: {'; '.join(found) or 'too few draws to judge'}. {advice}."]

    def stored_draws(self) -> dict[str, Labelled]:
        return {name: (("chain", "draw", *self.dimensions[name]), values) for name, values in self.chains.items()}

    def run_facts(self) -> dict[str, Any]:
        return {"run": asdict(self.run), "thin": self.thin}

    @cached_property
    def draws(self) -> "xr.DataTree":
        """The posterior, as ArviZ reads it."""
        import xarray as xr

        chains, draws = self.chains["beta"].shape[:2]
        labels = self.labels | {"chain": list(range(chains)), "draw": list(range(draws))}
        present = {name: labelled for name, labelled in self.stored_draws().items() if labelled[1].size}
        return xr.DataTree.from_dict({"posterior": dataset(present, labels)})
