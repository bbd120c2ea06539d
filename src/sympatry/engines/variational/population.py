"""The laws that species and units are drawn from, at their best for a state, and their terms in the bound."""

from copy import copy

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.variational.expectation import second_moment
from sympatry.engines.variational.fields import RIDGE, shape_prior
from sympatry.engines.variational.state import State
from sympatry.engines.variational.theta_law import ThetaLaw
from sympatry.model.community import Community
from sympatry.numerics.batched import apply, inverse_roots, log_determinants

EXTRA_SPECIES = 1.0
"""The deviations' covariance is estimated as if this many more species had the prior's scale as their scatter."""


class Population:
    """The covariance of species' deviations, and the mean and variance of their theta.

    Weak priors keep these off zero. They are the `penalty`, which the optimiser counts and the bound does not.
    """

    def __init__(self, community: Community, state: State) -> None:
        self.community = community
        self.theta = ThetaLaw(community, state)
        self.covariance = np.eye(community.width) / RIDGE
        flat = community.flat and not community.pooled
        self.gamma_precision = np.full(community.width, RIDGE) if flat else community.gamma_precision.copy()
        self.gamma_precision[community.selected_columns] = 1
        self.penalty = self.theta.penalty + (state.own.penalty(community) if state.own else 0)
        self.penalty += sum(
            shape_prior(law.spread.lattice, law.spread.free[0])[0].sum() for law in state.fields.values()
        )
        self.by_species: Floats
        """The prior precision of a species' deviations: `precision`, or with a tree one matrix for each species."""
        if community.pooled:
            self._pool(state)
        else:
            self.precision = self.by_species = np.diag(self.gamma_precision * community.own)

    def _pool(self, state: State) -> None:
        community, species = self.community, self.community.species
        own, scales = community.own, community.spread_scales
        scatter = second_moment(self.deviations(state), state.covariance)
        self.covariance = np.eye(community.width)
        for columns in (slice(0, community.specific), *(level.linear for level in community.latent_levels)):
            block = scatter[columns, columns] + np.diag(scales[columns])
            self.covariance[columns, columns] = block / (species + EXTRA_SPECIES)
        bends = community.bends
        self.covariance[bends, bends] = (scatter[bends, bends] + scales[bends]) / (2 * species + EXTRA_SPECIES)
        if state.cavity:
            self.covariance[: community.specific, : community.specific] = state.cavity.spread
        root = inverse_roots(self.covariance[None])[0]
        self.precision = root.T @ root * own
        log_determinant = 2 * np.log(root.diagonal()).sum()
        self.log_normaliser = (log_determinant + own.sum()) / 2
        self.penalty += (EXTRA_SPECIES * log_determinant - scales @ self.precision.diagonal()) / 2
        self.by_species = self.precision
        if state.cavity:
            self.by_species = self.with_coefficients(state.cavity.precisions).by_species
            self.log_normaliser = (
                log_determinants(self.by_species + np.diag(~own)) + own.sum()
            ) / 2 + state.cavity.gap / species

    def among_pooled(self) -> Floats:
        return self.precision[self.community.pooled_columns][:, self.community.pooled_columns]

    def deviations(self, state: State) -> Floats:
        deviations = state.effects - self.community.traits @ state.gamma
        if state.cavity:
            deviations[:, : self.community.specific] -= state.cavity.means
        return deviations

    def pulls(self, deviations: Floats) -> Floats:
        return deviations @ self.precision if self.by_species.ndim == 2 else apply(self.by_species, deviations)

    def with_coefficients(self, precisions: Floats) -> "Population":
        """With each species' own prior precision for its coefficients."""
        other, size = copy(self), self.community.specific
        other.by_species = np.tile(self.precision, (len(precisions), 1, 1))
        other.by_species[:, :size, :size] = precisions
        return other

    def species_terms(self, state: State) -> Floats:
        """Minus each species' divergence from the population, with theta integrated out by Laplace's method."""
        deviations = self.deviations(state)
        terms: Floats = np.einsum("jc,jc->j", self.pulls(deviations), deviations) / -2
        if self.community.pooled:
            entropy = log_determinants(state.covariance + np.diag(~self.community.own))
            trace = (state.covariance * self.by_species).sum((1, 2))
            terms += (entropy - trace) / 2 + self.log_normaliser
        if len(bends := self.community.bends):
            scales = np.sqrt(2 * np.pi * self.precision[bends, bends]) if self.community.pooled else 1
            terms += self.community.barrier * np.log(state.effects[:, bends] * scales).sum(1)
        if state.own:
            terms += state.own.terms(state.covariance)
        return terms + self.theta.terms(state)

    def gamma_term(self, gamma: Floats) -> float:
        return float((gamma**2).sum(0) @ self.gamma_precision) / -2
