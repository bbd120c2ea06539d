"""One chain of the community model: species given units, units given species, then the moves that cost no pass."""

from dataclasses import replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.invariance import Laws, Shift
from sympatry.engines.mcmc.dispersion import Dispersion, proposals
from sympatry.engines.mcmc.factors import local_precisions, mix_factors, rescale, wishart
from sympatry.engines.mcmc.hamiltonian import Hamiltonian, NormalPrior
from sympatry.engines.mcmc.masses import Masses
from sympatry.engines.mcmc.passes import Likelihood, Table
from sympatry.engines.mcmc.runner import Draws
from sympatry.engines.mcmc.signal import GRID, Signal
from sympatry.engines.variational.ascent import maximise
from sympatry.engines.variational.population import Population
from sympatry.model.community import Community, common_information
from sympatry.numerics.batched import apply, inverse_roots

_OVERDISPERSION = 1.5


class Groundwork:
    """What all chains of one run share: a rough variational fit, and what follows from it and from the data."""

    def __init__(self, community: Community) -> None:
        community = replace(community, flat=False)
        fit = maximise(replace(community, kinship=None), rough=True)
        self.start, self.precision = fit.state, Population(community, fit.state).precision
        self.table, self.masses = Table(community), Masses(community, fit)
        self.theta_proposals = proposals(community, fit)
        self.signal = Signal(community, community.kinship) if community.kinship else None
        shrinkage = community.prior.loadings_law(community.pooled, self.signal is not None)
        # Unless coefficients and loadings may be correlated, scores drift along the covariates to make them not so.
        self.community = replace(community, shrinkage=shrinkage, joint=shrinkage is None)
        self.shifts = [Shift(self.community, level) for level in community.levels]


class CommunityChain:
    batch = 25
    compiled = False

    def __init__(self, groundwork: Groundwork, rng: np.random.Generator) -> None:
        community, start = groundwork.community, groundwork.start
        self.community, self.groundwork, self.rng = community, groundwork, rng
        self.effects, self.scores = start.effects.copy(), list(start.scores)
        self.laws = Laws(community, start.gamma, groundwork.precision, community.gamma_precision)
        self.dispersion = Dispersion(community, start.theta, groundwork.theta_proposals)
        self.likelihood = Likelihood(groundwork.table, community.design(self.scores))
        self.local, self.log_tau = np.zeros_like(self.effects), np.zeros(community.width)
        """Under a shrinkage prior, the precision of each loading, and the log precision of each factor."""
        for level in community.latent_levels if community.shrinkage else ():
            self.log_tau[level.columns] = np.log(groundwork.precision.diagonal()[level.columns]) * community.pooled
            self.laws.precision[level.columns] = self.laws.precision[:, level.columns] = 0
        self.species_moves = Hamiltonian(community.species, leaps=3, angle=2.3)
        self.unit_moves = [Hamiltonian(level.size, leaps=2, angle=2.0) for level in community.levels]
        self.tied_moves = Hamiltonian(1, leaps=2, angle=1.6)
        self.tied = community.free & ~community.own
        self.ones = np.ones(community.species)
        self._scatter()
        if groundwork.signal:
            self.laws.correlation = groundwork.signal.correlations[rng.integers(len(GRID))]

    def _scatter(self) -> None:
        """Start further from the fit than a posterior draw would be, so that R-hat can tell chains apart."""
        root = self._species_root(
            self.groundwork.masses.of_species(self.likelihood.design(), self.dispersion.theta), self.ones
        )
        self.effects += _OVERDISPERSION * apply(root.swapaxes(1, 2), self.rng.standard_normal(self.effects.shape))
        for position, covariance in enumerate(self.groundwork.start.score_covariance):
            noise = apply(np.linalg.cholesky(covariance), self.rng.standard_normal(covariance.shape[:2]))
            self._set_scores(position, self.scores[position] + _OVERDISPERSION * noise)

    def _set_scores(self, position: int, scores: Floats) -> None:
        self.scores[position] = scores
        self.likelihood.set_scores(self.community.levels[position], scores)

    def _species_root(self, information: Floats, weight: Floats) -> Floats:
        """Draw the loadings' precisions, and return the inverse root of each species' mass among its own columns."""
        community, own = self.community, self.community.own
        if community.shrinkage:
            for level in community.latent_levels:
                loadings, log_tau = self.effects[:, level.columns], self.log_tau[level.columns]
                self.local[:, level.columns] = local_precisions(self.rng, loadings, log_tau, community.shrinkage)
        mass = information + weight[:, None, None] * self.laws.precision
        np.einsum("jcc->jc", mass)[:] += self.local
        if own.all():
            return inverse_roots(mass)
        return inverse_roots(np.where(np.outer(own, own), mass, np.eye(len(own)))) * own

    def _prior_means(self) -> tuple[Floats, Floats]:
        """Each species' prior mean, and its multiple of the precision. Given a tree's nodes, they are independent."""
        mean, correlation, size = (
            self.community.traits @ self.laws.gamma,
            self.laws.correlation,
            self.community.specific,
        )
        if correlation is None:
            return mean, self.ones
        root = inverse_roots(self.laws.precision[None, :size, :size])[0]
        noise = self.rng.standard_normal((correlation.kinship.nodes, size)) @ root
        mean[:, :size] += correlation.anchors((self.effects - mean)[:, :size], noise)
        return mean, correlation.weights[:, 0]

    def _move_species(self, information: Floats, rate: float) -> None:
        mean, weight = self._prior_means()
        root, theta = self._species_root(information, weight), self.dispersion.theta
        prior = NormalPrior(mean, self.laws.precision, self.local, weight)

        def target(effects: Floats, wanted: int) -> tuple[Floats, Floats]:
            return self.likelihood.by_species(effects, theta, wanted)

        self.effects, density = self.species_moves.move(self.rng, self.effects, target, prior, root, rate)
        if self.community.dispersed:
            self.effects = self.dispersion.move(self.rng, self.likelihood, self.effects, density, prior, rate)

    def _move_tied(self, information: Floats, rate: float) -> None:
        """Move the entries of gamma that act on the table directly."""
        community, tied = self.community, self.tied

        def effects_at(values: Floats) -> Floats:
            self.laws.gamma[tied] = values[0]
            return np.where(community.own, self.effects, community.traits @ self.laws.gamma)

        def target(values: Floats, wanted: int) -> tuple[Floats, Floats]:
            density, gradient = self.likelihood.by_species(effects_at(values), self.dispersion.theta, wanted)
            return density.sum(keepdims=True), (community.traits.T @ gradient)[tied][None]

        trait, column = np.nonzero(tied)
        start, precision = self.laws.gamma[tied][None], np.diag(community.gamma_precision[column])
        root = inverse_roots((common_information(information, community.traits[:, trait], column) + precision)[None])
        prior = NormalPrior(np.zeros_like(start), precision, np.zeros_like(start), np.ones(1))
        self.effects = effects_at(self.tied_moves.move(self.rng, start, target, prior, root, rate)[0])

    def _move_units(self, position: int, rate: float) -> None:
        level, theta, start = self.community.levels[position], self.dispersion.theta, self.scores[position]

        def target(scores: Floats, wanted: int) -> tuple[Floats, Floats]:
            self.likelihood.set_scores(level, scores)
            return self.likelihood.by_unit(level, self.effects, theta, wanted)

        zeros, identity = np.zeros_like(start), np.eye(level.rank)
        root = inverse_roots(self.groundwork.masses.of_units(position, self.effects, theta) + identity)
        moved = self.unit_moves[position].move(
            self.rng, start, target, NormalPrior(zeros, identity, zeros, np.ones(level.size)), root, rate
        )
        self._set_scores(position, self._slide(position, moved[0]))

    def _slide(self, position: int, scores: Floats) -> Floats:
        """Move a level's scores, and the effects with them, along the ridges of the likelihood."""
        level, shrinkage = self.community.levels[position], self.community.shrinkage
        self.groundwork.shifts[position].draw(self.effects, scores, self.laws, self.rng)
        if level.shared or not shrinkage:
            return rescale(self.rng, level, self.effects, scores, self.laws)
        loadings, log_tau = self.effects[:, level.columns], self.log_tau[level.columns]
        self.effects[:, level.columns], scores = mix_factors(self.rng, loadings, scores, log_tau, shrinkage)
        return scores

    def _draw_population(self) -> None:
        community, columns = self.community, self.community.pooled_columns
        self.laws.regress(self.effects, self.rng)
        deviations = (self.effects - community.traits @ self.laws.gamma)[:, columns]
        if self.groundwork.signal and self.laws.correlation:
            self.laws.correlation = self.groundwork.signal.move(self.rng, self.laws.correlation, deviations)
        scatter = deviations.T @ self.laws.decorrelated(deviations) + np.diag(community.spread_scales[columns])
        self.laws.precision[columns[:, None], columns] = wishart(self.rng, scatter, len(columns) + 1 + len(deviations))

    def step(self, rate: float) -> None:
        """One iteration. `rate` is how fast step sizes adapt, and zero after warm-up."""
        community = self.community
        information = self.groundwork.masses.of_species(self.likelihood.design(), self.dispersion.theta)
        if self.tied.any():
            self._move_tied(information, rate)
        self._move_species(information, rate)
        for position in range(len(community.levels)):
            self._move_units(position, rate)
        if community.pooled:
            self._draw_population()

    def _record(self) -> Draws:
        columns = self.community.pooled_columns
        record = {
            "effects": self.effects,
            "gamma": self.laws.gamma,
            "precision": self.laws.precision[columns][:, columns],
        }
        record |= {f"scores_{position}": scores for position, scores in enumerate(self.scores)}
        if self.laws.correlation:
            record["rho"] = np.array([self.laws.correlation.rho])
        return record | {"theta": self.dispersion.theta}

    def warm(self, rates: Floats) -> None:
        for rate in rates:
            self.step(rate)

    def draw(self, count: int, thin: int) -> Draws:
        draws = {
            name: np.empty((count, *value.shape), np.float32 if name.startswith("scores") else float)
            for name, value in self._record().items()
        }
        for number in range(count):
            for _ in range(thin):
                self.step(0.0)
            for name, value in self._record().items():
                draws[name][number] = value
        return draws
