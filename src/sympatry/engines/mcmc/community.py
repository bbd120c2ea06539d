"""One chain of the community model: species given units, units given species, then the moves that cost no pass."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.invariance import Laws
from sympatry.engines.mcmc import idle, unimodal
from sympatry.engines.mcmc.dispersion import Dispersion
from sympatry.engines.mcmc.factors import Resistance, local_precisions, rescale, wishart
from sympatry.engines.mcmc.groundwork import Groundwork
from sympatry.engines.mcmc.hamiltonian import Hamiltonian, NormalPrior
from sympatry.engines.mcmc.leaders import Following
from sympatry.engines.mcmc.own_effects import OwnEffects
from sympatry.engines.mcmc.passes import Likelihood
from sympatry.engines.mcmc.runner import Draws
from sympatry.engines.mcmc.selection import Selection
from sympatry.engines.mcmc.signal import GRID
from sympatry.engines.mcmc.structured import StructuredLevel
from sympatry.engines.mcmc.together import Together
from sympatry.families.kernel import DENSITY
from sympatry.model.community import common_information
from sympatry.model.level import Level
from sympatry.numerics.batched import apply, inverse_roots

_OVERDISPERSION = 1.5
_SMALL_TABLE = 20_000
_SHORTEST_JOURNEY, _LONGEST_JOURNEY = 5.0, 50.0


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
        """Under a shrinkage prior, the precision of each loading, and the log precision in each factor's first
        column and in its bend's."""
        for level in community.latent_levels if community.shrinkage else ():
            precisions = groundwork.precision.diagonal()[level.start : level.start + level.rank]
            self.log_tau[level.start : level.start + level.rank] = np.log(precisions) * community.pooled
            self.laws.precision[level.columns] = self.laws.precision[:, level.columns] = 0
        self.species_moves = Hamiltonian(community.species, leaps=3, angle=2.3)
        self.unit_moves = [Hamiltonian(level.size, leaps=2, angle=2.0) for level in community.levels]
        self.tied_moves = Hamiltonian(1, leaps=2, angle=1.6)
        self.tied = community.free & ~community.own
        self.small = community.observations.y.size < _SMALL_TABLE
        self.ones = np.ones(community.species)
        self.fields = {k: StructuredLevel(k, law, rng, _OVERDISPERSION) for k, law in start.fields.items()}
        self.following = {k: Following(k, len(known)) for k, known in enumerate(groundwork.leaders) if known}
        self.own = start.own and OwnEffects(community, start.own, rng, _OVERDISPERSION)
        self.selection = Selection(community, self.likelihood) if community.selected else None
        self.together = Together(self, _SHORTEST_JOURNEY) if len(community.bends) else None
        self.escalated = False
        self._scatter()
        if signal := groundwork.signal:
            self.laws.correlations = [signal.correlations[rng.integers(len(GRID))] for _ in self._signal_columns()]

    def _scatter(self) -> None:
        """Start further from the fit than a posterior draw would be, so that R-hat can tell chains apart."""
        information = self.groundwork.masses.of_species(self.likelihood.design(), self.dispersion.theta)
        root = self.species_root(information, self._species_prior())
        change = _OVERDISPERSION * apply(root.swapaxes(1, 2), self.rng.standard_normal(self.effects.shape))
        change[:, self.community.bends] = 0
        if self.own:
            self.likelihood.set_own(self.own.cells())
        for position, covariance in enumerate(self.groundwork.start.score_covariance):
            if position in self.fields:
                self.set_scores(position, self.fields[position].scores)
                continue
            noise = apply(np.linalg.cholesky(covariance), self.rng.standard_normal(covariance.shape[:2]))
            self.set_scores(position, self.scores[position] + _OVERDISPERSION * noise)
        # Under a log link, a poorly known species could land where no trajectory leads back.
        with np.errstate(all="ignore"):
            floor = self.species_target(self.effects, DENSITY)[0] - 5 * self.community.width
            for _ in range(6):
                change[~(self.species_target(self.effects + change, DENSITY)[0] > floor)] /= 3
        self.effects += change

    def set_scores(self, position: int, scores: Floats) -> None:
        self.scores[position] = scores
        self.likelihood.set_scores(self.community.levels[position], scores)

    def _species_prior(self) -> NormalPrior:
        """Draw the loadings' precisions and a tree's nodes, given which species are independent and normal."""
        community, laws, size = self.community, self.laws, self.community.specific
        if shrinkage := community.shrinkage:
            for level in community.latent_levels:
                log_tau = np.tile(self.log_tau[level.start : level.start + level.rank], level.copies)
                self.local[:, level.linear] = local_precisions(
                    self.rng, self.effects[:, level.linear], log_tau, shrinkage
                )
        if len(bends := community.bends):
            self.local[:, bends] = unimodal.bend_precisions(self.rng, self.effects[:, bends], community.prior)
            self.log_tau[bends] = np.log(self.local[0, bends])
        mean = community.traits @ laws.gamma
        if not laws.correlations:
            return NormalPrior(mean, laws.precision, self.local, self.ones)
        root = inverse_roots(laws.precision[None, :size, :size])[0]
        noise = self.rng.standard_normal((laws.correlations[0].kinship.nodes, size)) @ root
        diagonal, common = self.local.copy(), laws.precision.copy()
        for correlation, columns in zip(laws.correlations, self._signal_columns(), strict=True):
            mean[:, columns] += correlation.anchors((self.effects - mean)[:, columns], noise[:, columns])
            if community.signal_by_column:
                diagonal[:, columns], common[columns, columns] = correlation.weights * common[columns, columns], 0
        selected = community.selected_columns
        diagonal[:, selected], common[selected, selected] = 1, 0
        return NormalPrior(mean, common, diagonal, laws.correlations[0].weights[:, 0].copy())

    def _signal_columns(self) -> list[slice]:
        size = self.community.specific
        return [slice(c, c + 1) for c in range(size)] if self.community.signal_by_column else [slice(0, size)]

    def species_root(self, information: Floats, prior: NormalPrior) -> Floats:
        """The inverse root of each species' mass among its own columns."""
        own, bends = self.community.own, self.community.bends
        included, mass = self.likelihood.included, prior.precisions()
        mass += information if included is None else information * included[:, None] * included[..., None]
        if len(bends):
            mass[:, bends, bends] += 3 * prior.diagonal[:, bends]
        if own.all():
            return inverse_roots(mass)
        return inverse_roots(np.where(np.outer(own, own), mass, np.eye(len(own)))) * own

    def species_target(self, effects: Floats, wanted: int) -> tuple[Floats, Floats]:
        return self.with_bends(effects, *self.likelihood.by_species(effects, self.dispersion.theta, wanted))

    def with_bends(self, effects: Floats, density: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """Adds to the likelihood the part of the bends' prior that is not normal."""
        if len(bends := self.community.bends):
            density += np.log(effects[:, bends]).sum(1)
            gradient[:, bends] += 1 / effects[:, bends]
        return density, gradient

    def _move_species(self, information: Floats, rate: float) -> None:
        prior, theta, bends = self._species_prior(), self.dispersion.theta, self.community.bends
        root = self.species_root(information, prior)
        self.effects, density = self.species_moves.move(self.rng, self.effects, self.species_target, prior, root, rate)
        if len(bends):
            density -= np.log(self.effects[:, bends]).sum(1)
        if self.selection:
            density = self.selection.move(self.rng, self.likelihood, self.effects, theta, density)
        if self.community.dispersed:
            self.effects = self.dispersion.move(self.rng, self.likelihood, self.effects, density, prior, rate)
        if self.own:
            self.own.shift(self, prior)
        if self.together:
            self.together.move(self, prior, rate)
        for position, (constant, ones) in self.groundwork.constants.items():
            self._recentre(position, prior, constant, ones)

    def _recentre(self, position: int, prior: NormalPrior, constant: Floats, ones: Floats) -> None:
        level, field = self.community.levels[position], self.fields.get(position)
        values, pulls = (self.scores[position] if field is None else field.nodes), np.tile(ones, (level.rank, 1))
        pulls = pulls if field is None else field.lattice.multiply(field.priors, pulls)
        forces = np.array([pulls @ ones, (pulls * values.T).sum(1)])
        values = values + np.outer(ones, unimodal.recentre(self.rng, level, self.effects, prior, constant, forces))
        if field:
            field.nodes = values
        self.set_scores(position, values if field is None else field.scores)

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
            return self.likelihood.by_unit(level, scores, self.effects, theta, wanted)

        prior = NormalPrior.standard(level.size, level.rank)
        root = inverse_roots(self.groundwork.masses.of_units(position, self.effects, theta) + prior.common)
        moved = self.unit_moves[position].move(self.rng, start, target, prior, root, rate)
        scores = moved[0]
        if level.quadratic:
            scores = unimodal.jumped(self.rng, *moved, target, self.community.observations.y.size)
        if position in self.following:
            scores = self.following[position].move(self, scores, moved[1].sum(), rate)
        self.set_scores(position, self._slide(position, scores))

    def _slide(self, position: int, scores: Floats) -> Floats:
        """Move a level's scores, and the effects with them, along the ridges of the likelihood."""
        level, shrinkage = self.community.levels[position], self.community.shrinkage
        self.groundwork.shifts[position].draw(self.effects, scores, self.laws, self.rng)
        if level.shared or not shrinkage:
            return rescale(self.rng, level, self.effects, scores, self.laws)
        scatters = np.tile(scores.T @ scores, (level.rank, 1, 1))
        return np.asarray(scores @ self.mix(level, scatters, level.size, np.ones(level.rank)).T)

    def resistance(self, level: Level) -> Resistance:
        return Resistance.of(level, self.effects, self.log_tau, self.laws)

    def _multiply_loadings(self, level: Level, matrix: Floats, inverse: Floats) -> None:
        self.effects[:, level.columns] = self.effects[:, level.columns] @ level.expanded(matrix)
        if level.shared or self.community.joint:
            self.laws.rescale(level.columns, matrix, inverse)

    def grow_factor(self, level: Level, factor: int, log_size: float) -> None:
        """Multiply one factor's loadings, with the precisions that follow them."""
        sizes = np.exp(log_size * np.eye(level.rank)[factor])
        self._multiply_loadings(level, np.diag(sizes), np.diag(1 / sizes))
        if self.community.shrinkage and self.community.shrinkage.learnt and not level.shared:
            self.log_tau[level.start + factor] -= 2 * log_size
        if level.quadratic:
            self.log_tau[level.bends][factor :: level.rank] -= 4 * log_size

    def mix(self, level: Level, scatters: Floats, units: int, stiffness: Floats) -> Floats:
        """Change a level's basis at random. Returns the matrix by which each unit's scores must be multiplied."""
        if not level.quadratic:
            mixer = self.resistance(level).mixer(self.rng, scatters, units, stiffness)
            self._multiply_loadings(level, np.linalg.inv(mixer), mixer)
            return mixer
        return np.diag([unimodal.rescale(self, level, h, scatters[h, h, h], units) for h in range(level.rank)])

    def _draw_population(self) -> None:
        community, laws, signal = self.community, self.laws, self.groundwork.signal
        laws.regress(self.effects, self.rng)
        for number, block in enumerate(self._signal_columns() if signal else [slice(None)]):
            columns = community.pooled_columns[block]
            deviations: Floats = (self.effects - community.traits @ laws.gamma)[:, columns]
            weighted = deviations
            if signal:
                laws.correlations[number] = signal.move(self.rng, laws.correlations[number], deviations)
                weighted = laws.correlations[number].solve(deviations)
            scatter = deviations.T @ weighted + np.diag(community.spread_scales[columns])
            laws.precision[columns[:, None], columns] = wishart(self.rng, scatter, len(columns) + 1 + len(deviations))
        if community.idle is not None and not signal:
            idle.redraw(self.rng, laws, self.effects, community.idle)

    def step(self, rate: float) -> None:
        """One iteration. `rate` is how fast step sizes adapt, and zero after warm-up."""
        community = self.community
        information = self.groundwork.masses.of_species(self.likelihood.design(), self.dispersion.theta)
        if self.tied.any():
            self._move_tied(information, rate)
        self._move_species(information, rate)
        # On a small table a field's move costs several of the species', so those are repeated.
        for _ in range(2 * (bool(self.fields) and community.pooled and not community.dispersed and self.small)):
            self._draw_population()
            self._move_species(information, rate)
        for position in range(len(community.levels)):
            if position in self.fields:
                self.fields[position].move(self, rate)
            else:
                self._move_units(position, rate)
        if self.own:
            self.own.move(self, rate)
        if community.pooled:
            self._draw_population()

    def _record(self) -> Draws:
        columns = self.community.pooled_columns
        record = {
            "effects": self.likelihood.counted(self.effects),
            "gamma": self.laws.gamma,
            "precision": self.laws.precision[columns][:, columns],
        }
        record |= {f"scores_{position}": scores for position, scores in enumerate(self.scores)}
        for position, field in self.fields.items():
            record[f"shapes_{position}"] = field.lattice.sampled_shapes.raw(field.free)
            record |= {} if field.lattice.units_are_nodes else {f"nodes_{position}": field.nodes}
        if self.own:
            record |= {"nodes_own": self.own.nodes, "shapes_own": self.own.lattice.sampled_shapes.raw(self.own.free)}
        if self.selection:
            record["included"] = self.selection.included(self.likelihood)
        if self.laws.correlations:
            record["rho"] = np.array([correlation.rho for correlation in self.laws.correlations])
        return record | {"theta": self.dispersion.theta}

    def escalate(self, lag: float) -> bool:
        if self.escalated or not self.community.latent_levels:
            return False
        # Taking turns is a random walk along a ridge, which a straight journey crosses in the root of that time.
        self.together = Together(self, float(np.clip(3 * np.sqrt(lag), _SHORTEST_JOURNEY, _LONGEST_JOURNEY)))
        self.escalated = True
        return True

    def warm(self, rates: Floats) -> None:
        for rate in rates:
            self.step(rate)

    def draw(self, count: int, thin: int) -> Draws:
        draws = {
            name: np.empty((count, *value.shape), np.float32 if name.startswith(("scores", "nodes")) else float)
            for name, value in self._record().items()
        }
        for number in range(count):
            for _ in range(thin):
                self.step(0.0)
            for name, value in self._record().items():
                draws[name][number] = value
        return draws
