"""`Model`: the one entry to every community, hierarchical and spatial model."""

import secrets
import time
from typing import TypeVar

from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.engines.mcmc.runner import Run
from sympatry.errors import SympatryError, suggestion
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.specification import Specification
from sympatry.results.base import Result
from sympatry.results.community_fit import CommunityFit
from sympatry.results.community_posterior import CommunityPosterior

Finished = TypeVar("Finished", bound=Result)

COMMUNITY_METHODS = ("auto", "variational", "classic")
WARMUP = 200


def finished(result: Finished, started: float) -> Finished:
    result.seconds = time.perf_counter() - started
    result.warn()
    return result


class Model(Specification):
    """A formula with a family, which `fit` estimates by likelihood and `sample` by MCMC. It cannot be changed.

    formula: terms as in R. Each has its own effect for each species, unless it is wrapped in `shared()`.
    family, link: "binomial" (logit or probit), "poisson", "negative_binomial" or "gaussian".
    traits: a formula of species' traits, on which the mean of their coefficients depends.
    pooling: whether species' coefficients and loadings come from a common law. False is the classic GLLVM.
    priors: "hmsc" for those of Hmsc.
    """

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Model cannot be changed. Make a new one.")

    def _setup(self, data: Survey | TableSource) -> CommunitySetup:
        if not isinstance(data, Survey):
            raise SympatryError(
                f"{self.formula!r} names no response, so it models a species table. Read one with read_survey(), "
                "or name a column before the ~."
            )
        return CommunitySetup(self, data)

    def fit(self, data: Survey | TableSource, method: str = "auto") -> CommunityFit:
        """Estimate by likelihood, with standard errors. `method="classic"` is the probit bound of Hui et al. (2017)."""
        started, setup = time.perf_counter(), self._setup(data)
        if method not in COMMUNITY_METHODS:
            raise SympatryError(
                f"A species table has no method {method!r}. {suggestion(str(method), COMMUNITY_METHODS)}"
            )
        return finished(CommunityFit.of(self, setup, "variational" if method == "auto" else method), started)

    def sample(
        self,
        data: Survey | TableSource,
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        seed: int | None = None,
        jobs: int | None = None,
    ) -> CommunityPosterior:
        """Sample the posterior: until converged, or for exactly `draws` a chain. `jobs` does not change the draws."""
        started, setup = time.perf_counter(), self._setup(data)
        seed = secrets.randbits(32) if seed is None else seed
        run = Run(chains, draws, WARMUP if warmup is None else warmup, seed, jobs)
        return finished(CommunityPosterior.of(self, setup, run), started)
