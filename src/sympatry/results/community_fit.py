"""A community fitted by variational likelihood."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.runner import Draws
from sympatry.engines.variational import marginal
from sympatry.engines.variational.ascent import Optimum, maximise
from sympatry.engines.variational.expectation import Integrator
from sympatry.engines.variational.inclusion import Inclusion
from sympatry.engines.variational.information import COLLAPSED, Information
from sympatry.engines.variational.signal_interval import signal_intervals
from sympatry.engines.variational.start import blank
from sympatry.engines.variational.state import Cavity, State
from sympatry.errors import SympatryError, listing
from sympatry.families import Law
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.lattice import along_nodes
from sympatry.model.rows import Rows
from sympatry.model.specification import Specification
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.community import CommunityResult
from sympatry.results.community_central import central_moments
from sympatry.results.community_estimates import (
    fitted_laws,
    on_users_scale,
    parameter_count,
    primary_columns,
    tabulated,
    working_values,
)
from sympatry.results.estimated import NORMAL_DRAWS, Estimated, Z, wald
from sympatry.results.family_parameters import theta_draws
from sympatry.results.storage import Stored, unlabelled

_BESIDE_PARTS = "theta_information", "theta_variance"
_OWN_BESIDE_PARTS = "sd_precision", "sd_variance", "sd_tilt"
_UNBOUNDED_SE = 20.0  # on the working scale; a finite estimate's is rarely above 3


class CommunityFit(CommunityResult, Estimated):
    def __init__(self, model: Specification, setup: CommunitySetup, method: str, optimum: Optimum) -> None:
        self.describe(model, setup)
        self.method, self.optimum, self.converged = method, optimum, optimum.converged
        self.parameter_count = parameter_count(setup.community) - (0 if model.pooling else setup.idle_effects)
        self._jacobian = -float((~np.isnan(setup.y)).sum(0) @ np.log(setup.scale.units))
        self.bound = optimum.bound + self._jacobian
        """The maximised lower bound on the log-likelihood."""
        self.unbounded: list[str] = []
        """The species with a coefficient that the data do not keep finite."""

    @classmethod
    def of(cls, model: Specification, setup: CommunitySetup, method: str) -> "CommunityFit":
        probit = setup.family.name == "binomial" and setup.family.link.name == "probit"
        if method == "classic" and not probit and setup.family.name not in ("poisson", "gaussian"):
            raise SympatryError("method='classic' is a bound for the probit link. Use link='probit', or leave it out.")
        if method == "classic" and setup.tree is not None:
            raise SympatryError("method='classic' cannot use a tree. Leave it out, or set phylogeny=False.")
        if method == "classic" and not setup.community.plain:
            raise SympatryError("method='classic' is for plain latent and shared group terms. Leave it out.")
        with one_blas_thread():
            fit = cls(model, setup, method, maximise(setup.community, method == "classic" and probit))
            (state, averaged), working = fit._averaged, working_values(fit.information)
            covariance = fit.information.species_covariance() if averaged is None else averaged
            if setup.community.selected:
                working |= {"effects": state.effects, "included": fit._inclusion.chances}
            variances = np.einsum("jcc->jc", covariance)[:, : len(setup.terms)] * setup.applies
            finite = variances[:, : setup.specific].max(1) < _UNBOUNDED_SE**2
            fit.estimates = tabulated(setup, fit.information, working, covariance, finite)
            if setup.community.selected:
                fit.estimates["included"] = wald(fit._inclusion.chances, 0 * fit._inclusion.chances)
        fit.unbounded = [setup.species[j] for j in np.flatnonzero(~finite)]
        return fit

    def _fit_again(self, setup: CommunitySetup) -> "CommunityFit":
        return self.of(self.model, setup, self.method)

    def statistics(self, name: str) -> Floats:
        table, cavity = self.estimates[name], self.optimum.state.cavity
        # The profile of rho costs a good part of a fit, so it waits until it is asked for.
        if name == "parameters" and cavity and (waiting := np.isin(table[0], cavity.rho) & np.isnan(table[1])).any():
            with one_blas_thread():
                lower, upper = signal_intervals(self.optimum, Z**2 / 2)
            table[1:, waiting] = (upper - lower) / (2 * Z), lower, upper
        return table

    @cached_property
    def information(self) -> Information:
        with np.errstate(all="ignore"):
            return Information(self.optimum.integrator, self.optimum.state)

    def _marginal(self) -> tuple[float, str]:
        with one_blas_thread():
            if self.model.pooling:
                value, how = marginal.pooled_log_likelihood(self.optimum, self.information)
            else:
                value, how = marginal.log_likelihood(self.optimum.integrator, self.optimum.state)
        return value + self._jacobian + (self._inclusion.gain if self.setup.community.selected else 0), how

    def central_predictors(self, rows: Rows) -> Iterator[tuple[Floats, Floats, Law]]:
        law = self.law(rows)
        mean, variance = central_moments(self.setup, self._averaged[0], rows)
        yield mean[None], variance[None], law

    def training_logs(self, without: tuple[int, ...]) -> Floats:
        mean, variance = central_moments(self.setup, self._averaged[0], self.setup.training, without)
        return np.asarray(logsumexp(mean if without else mean + variance / 2, axis=1))

    def central_moments(self, rows: Rows) -> tuple[Floats, Floats]:
        scale = self.setup.scale
        mean, variance = central_moments(self.setup, self._averaged[0], rows)
        return mean[None] + (0 if rows.presence else scale.presence_centre - scale.centre), variance[None]

    @cached_property
    def _inclusion(self) -> Inclusion:
        return Inclusion(self.setup.community, self.optimum.state.effects, self.information.species_covariance())

    @cached_property
    def _averaged(self) -> tuple[State, Floats | None]:
        """The state, and with selection its average over subsets of terms with the covariance that goes with that."""
        return (
            self._inclusion.averaged(self.optimum.state)
            if self.setup.community.selected
            else (self.optimum.state, None)
        )

    @cached_property
    def _normal_draws(self) -> Draws:
        state, community, rng = self.optimum.state, self.setup.community, np.random.default_rng(0)
        with one_blas_thread():
            species, units = self.information.draw(NORMAL_DRAWS, rng)
        draws = {
            name: np.broadcast_to(at, (NORMAL_DRAWS, *at.shape))
            for name, at in working_values(self.information).items()
            if "shapes" in name
        }
        draws |= {"effects": state.effects + species[..., : community.width]} | fitted_laws(self.information)
        draws["effects"][..., community.bends] = np.abs(draws["effects"][..., community.bends])
        draws["theta"] = theta_draws(community, state.theta, species[..., community.width :])
        if community.selected:
            draws["effects"], draws["included"] = self._inclusion.conditioned(rng, draws["effects"])
        for position, errors in enumerate(units):
            law = state.fields.get(position)
            draws[f"scores_{position}"] = values = (law.nodes[0] if law else state.scores[position]) + errors
            if law:
                draws[f"scores_{position}"] = along_nodes(law.spread.lattice.to_units, values)
                draws |= {} if law.spread.lattice.units_are_nodes else {f"nodes_{position}": values}
        if state.own:
            in_scores: list[Floats] = [draws[f"scores_{k}"] - means for k, means in enumerate(state.scores)]
            draws["nodes_own"] = state.own.draws(rng, draws["effects"], in_scores)
        return on_users_scale(self.setup, draws)

    def parameter_draws(self) -> Draws:
        return self._normal_draws

    def _noise(self) -> Floats:
        """The variance beside which a species' latent variance is large or small."""
        in_units = self.setup.responses.layout.of_kinds("has_units")
        return np.asarray(np.exp(2 * (self.optimum.state.theta * in_units).sum(1)))

    def _directions(self, factors: Ints) -> Floats:
        state, columns = self.optimum.state, primary_columns(self.setup.community)[factors]
        loadings = state.effects[:, columns]
        variance = (loadings**2 + state.covariance[:, columns, columns]).sum(1, keepdims=True)
        return np.asarray(loadings / np.sqrt(np.where(variance > COLLAPSED * self._noise()[:, None], variance, np.inf)))

    def _configuration(self, position: int) -> tuple[Floats, Floats]:
        point = on_users_scale(self.setup, working_values(self.information) | {"included": np.zeros(0)})
        return point[f"scores_{position}"], point["loadings"][:, self.factors[position]]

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
        arrays: dict[str, Any] = {f"part_{number}": part for number, part in enumerate(state.parts())}
        arrays |= {name: getattr(state, name) for name in _BESIDE_PARTS}
        arrays |= {name: getattr(state.own, name) for name in _OWN_BESIDE_PARTS if state.own}
        arrays["nodes"] = optimum.integrator.nodes
        groups = {"estimates": self.stored_estimates(), "working": unlabelled(arrays)}
        groups |= {"cavity": unlabelled(vars(state.cavity))} if state.cavity else {}
        facts = {"method": self.method, "classic": optimum.integrator.classic, "unbounded": self.unbounded}
        facts |= {"bound": optimum.bound, "sweeps": optimum.sweeps, "converged": optimum.converged}
        return self.store("community fit", facts, groups)

    @classmethod
    def restore(cls, model: Specification, setup: CommunitySetup, stored: Stored) -> "CommunityFit":
        facts, arrays = stored.facts, stored.arrays("working")
        integrator = Integrator(setup.community, facts["classic"], arrays.pop("nodes"))
        state = blank(setup.community)
        state = state.assembled([arrays[f"part_{number}"] for number in range(len(state.parts()))])
        own = state.own and replace(state.own, **{name: arrays[name] for name in _OWN_BESIDE_PARTS})
        cavity = {name: values[()] for name, values in stored.arrays("cavity").items()}
        state = replace(
            state,
            own=own,
            cavity=Cavity(**cavity) if cavity else None,
            **{name: arrays[name] for name in _BESIDE_PARTS},
        )
        optimum = Optimum(state, facts["bound"], facts["sweeps"], facts["converged"], integrator)
        fit = cls(model, setup, facts["method"], optimum)
        fit.estimates, fit.unbounded = stored.arrays("estimates"), facts["unbounded"]
        return fit
