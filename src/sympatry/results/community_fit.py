"""A community fitted by variational likelihood."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.runner import Draws
from sympatry.engines.variational import marginal
from sympatry.engines.variational.ascent import Optimum, maximise
from sympatry.engines.variational.expectation import Integrator, Predictor
from sympatry.engines.variational.information import COLLAPSED, Information
from sympatry.engines.variational.state import Cavity, State
from sympatry.errors import SympatryError, listing
from sympatry.families import Law
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.rows import Rows
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.community import CommunityResult, supported_variance
from sympatry.results.community_estimates import fitted_laws, on_users_scale, parameter_count, tabulated
from sympatry.results.estimated import NORMAL_DRAWS, Estimated
from sympatry.results.family_parameters import theta_draws
from sympatry.results.storage import Stored, unlabelled

if TYPE_CHECKING:
    from sympatry.api import Model

_UNBOUNDED_SE = 20.0  # on the working scale; a finite estimate's is rarely above 3


class CommunityFit(CommunityResult, Estimated):
    def __init__(self, model: "Model", setup: CommunitySetup, method: str, optimum: Optimum) -> None:
        self.describe(model, setup)
        self.method, self.optimum, self.converged = method, optimum, optimum.converged
        self.parameter_count = parameter_count(setup.community)
        self._jacobian = -float((~np.isnan(setup.y)).sum(0) @ np.log(setup.scale.units))
        self.bound = optimum.bound + self._jacobian
        """The maximised lower bound on the log-likelihood."""
        self.unbounded: list[str] = []
        """The species with a coefficient that the data do not keep finite."""

    @classmethod
    def of(cls, model: "Model", setup: CommunitySetup, method: str) -> "CommunityFit":
        probit = setup.family.name == "binomial" and setup.family.link.name == "probit"
        if method == "classic" and not probit and setup.family.name not in ("poisson", "gaussian"):
            raise SympatryError("method='classic' is a bound for the probit link. Use link='probit', or leave it out.")
        if method == "classic" and setup.tree is not None:
            raise SympatryError("method='classic' cannot use a tree. Leave it out, or set phylogeny=False.")
        with one_blas_thread():
            fit = cls(model, setup, method, maximise(setup.community, method == "classic" and probit))
            covariance = fit.information.species_covariance()
            finite = np.einsum("jcc->jc", covariance)[:, : setup.specific].max(1) < _UNBOUNDED_SE**2
            fit.estimates = tabulated(setup, fit.information, covariance, finite)
        fit.unbounded = [setup.species[j] for j in np.flatnonzero(~finite)]
        return fit

    def _fit_again(self, setup: CommunitySetup) -> "CommunityFit":
        return self.of(self.model, setup, self.method)

    @cached_property
    def information(self) -> Information:
        with np.errstate(all="ignore"):
            return Information(self.optimum.integrator, self.optimum.state)

    def _marginal(self) -> tuple[float, str]:
        with one_blas_thread():
            if self.model.pooling:
                value, how = marginal.pooled_log_likelihood(self.optimum, self.information)
            else:
                value, how = marginal.log_likelihood(self.setup.community, self.optimum.state)
        return value + self._jacobian, how

    def central_predictors(self, rows: Rows) -> Iterator[tuple[Floats, Floats, Law]]:
        """eta under the variational law, in which a new unit is one more with the standard normal as its law."""
        community, state, scale = self.setup.community, self.optimum.state, self.setup.scale
        for position, level in enumerate(community.levels):
            scores, covariance = state.scores[position], state.score_covariance[position]
            scores, covariance = np.r_[scores, np.zeros((1, level.rank))], np.r_[covariance, np.eye(level.rank)[None]]
            state = state.with_level(position, scores, covariance)
        levels = tuple(replace(level, index=units) for level, units in zip(community.levels, rows.units, strict=True))
        covariates, units = (rows.covariates @ scale.covariates).T, scale.units[:, None]
        community = replace(community, covariates=covariates, offset=np.zeros(len(rows.offset)), levels=levels)
        mean, variance = Predictor(community, state).moments(slice(None))
        log_link = self.law(rows).log_link
        for position, level in enumerate(levels):
            if log_link.any() and (new := level.index < 0).any():
                loadings, fitted = state.effects[None, :, level.columns], self.optimum.state
                unsupported = (loadings**2).sum(2) - supported_variance(
                    loadings, fitted.scores[position][None], fitted.score_covariance[position]
                )
                variance -= unsupported.T * new * log_link
        yield (
            (units * mean + rows.offset + scale.centres[:, None])[None],
            (units**2 * np.maximum(variance, 0))[None],
            self.law(rows),
        )

    @cached_property
    def _normal_draws(self) -> Draws:
        state, community = self.optimum.state, self.setup.community
        with one_blas_thread():
            species, scores = self.information.draw(NORMAL_DRAWS, np.random.default_rng(0))
        draws: Draws = {"effects": state.effects + species[..., : community.width]}
        draws["theta"] = theta_draws(community, state.theta, species[..., community.width :])
        draws |= fitted_laws(self.information)
        draws |= {f"scores_{position}": state.scores[position] + error for position, error in enumerate(scores)}
        return on_users_scale(self.setup, draws)

    def parameter_draws(self) -> Draws:
        return self._normal_draws

    def _columns(self) -> Ints:
        return np.arange(self.setup.community.width - len(self.labels["factor"]), self.setup.community.width)

    def _noise(self) -> Floats:
        """The variance beside which a species' latent variance is large or small."""
        in_units = self.setup.responses.layout.of_kinds("has_units")
        return np.asarray(np.exp(2 * (self.optimum.state.theta * in_units).sum(1)))

    def _directions(self, factors: Ints) -> Floats:
        state, columns = self.optimum.state, self._columns()[factors]
        loadings = state.effects[:, columns]
        variance = (loadings**2 + state.covariance[:, columns, columns]).sum(1, keepdims=True)
        return np.asarray(loadings / np.sqrt(np.where(variance > COLLAPSED * self._noise()[:, None], variance, np.inf)))

    def _configuration(self, position: int) -> tuple[Floats, Floats]:
        state = self.optimum.state
        return state.scores[position], self.setup.scale.units[:, None] * state.effects[
            :, self.setup.levels[position].columns
        ]

    def fit_description(self) -> list[str]:
        bound = "the classic bound" if self.method == "classic" else "variational likelihood"
        verdict = "Converged" if self.converged else "NOT converged"
        return [
            f"Fitted by {bound} in {self.seconds:.3g} s",
            f"{verdict} after {self.optimum.sweeps} sweeps: bound {self.bound:.2f}, {self.parameter_count} parameters",
        ]

    def cautions(self) -> list[str]:
        cautions, state = [], self.optimum.state
        remedy = "Use fewer factors" + ("." if self.model.pooling else ", or pooling=True.")
        if not self.converged:
            cautions.append(f"The fit did not converge in {self.optimum.sweeps} sweeps. {remedy}")
        if self.unbounded:
            cautions.append(
                f"Some coefficients of {listing(self.unbounded)} have no finite estimate, because covariates separate "
                "their presences from their absences or they have too few records. Community effects leave them out. "
                "With pooling=True all are finite."
            )
        for position in self.factors:
            if (state.effects[:, self.setup.levels[position].columns] ** 2).sum(1) @ (
                1 / self._noise()
            ) < COLLAPSED * len(state.effects):
                way_on = " The classic bound shrinks loadings: try the default method." * (self.method == "classic")
                cautions.append(f"All loadings of {self.setup.random[position].label} are zero.{way_on}")
        return cautions

    def stored(self) -> Stored:
        optimum, state = self.optimum, self.optimum.state
        arrays: dict[str, Any] = {name: value for name, value in vars(state).items() if isinstance(value, np.ndarray)}
        arrays |= {f"scores_{position}": value for position, value in enumerate(state.scores)}
        arrays |= {f"score_covariance_{position}": value for position, value in enumerate(state.score_covariance)}
        arrays["nodes"] = optimum.integrator.nodes
        groups = {"estimates": self.stored_estimates(), "working": unlabelled(arrays)}
        groups |= {"cavity": unlabelled(vars(state.cavity))} if state.cavity else {}
        facts = {"method": self.method, "classic": optimum.integrator.classic, "unbounded": self.unbounded}
        facts |= {"bound": optimum.bound, "sweeps": optimum.sweeps, "converged": optimum.converged}
        return self.store("community fit", facts, groups)

    @classmethod
    def restore(cls, model: "Model", setup: CommunitySetup, stored: Stored) -> "CommunityFit":
        facts, arrays = stored.facts, stored.arrays("working")
        integrator = Integrator(setup.community, facts["classic"], arrays.pop("nodes"))
        for name in ("scores", "score_covariance"):
            arrays[name] = [arrays.pop(f"{name}_{position}") for position in range(len(setup.levels))]
        if cavity := stored.arrays("cavity"):
            arrays["cavity"] = Cavity(**{name: values[()] for name, values in cavity.items()})
        optimum = Optimum(State(**arrays), facts["bound"], facts["sweeps"], facts["converged"], integrator)
        fit = cls(model, setup, facts["method"], optimum)
        fit.estimates, fit.unbounded = stored.arrays("estimates"), facts["unbounded"]
        return fit
