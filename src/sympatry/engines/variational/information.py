"""The covariance of the estimates, from the bound's Hessian with the units eliminated.

Eliminating units leaves blockdiag(H_j) - R R' over the species. Appending R's columns as further common parameters
restores a matrix that is block diagonal but for them and gamma, and that is inverted through its Schur complement.
On a large table R keeps only the directions in which species act together; each species' own part of the remainder
is put back exactly, and the rest, of order 1 / species, is dropped.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import combinations, product

import numpy as np
from scipy import linalg

from sympatry.arrays import Floats
from sympatry.engines.variational import theta
from sympatry.engines.variational.elimination import Elimination
from sympatry.engines.variational.expectation import Integrator
from sympatry.engines.variational.population import Population
from sympatry.engines.variational.relatives import Nodes, Relatives
from sympatry.engines.variational.second_derivatives import SecondDerivatives
from sympatry.engines.variational.state import State
from sympatry.errors import SympatryError
from sympatry.model.structures.canonical import Canonical
from sympatry.numerics.batched import inverse_roots, log_determinants
from sympatry.numerics.threads import side_by_side

EFFORT = {"pooled": (3e8, 1), "classic": (1e9, 3), "unpooled": (3e10, 3)}
"""The multiplications up to which nothing is dropped, and the Krylov steps that find the directions beyond that.
The less loadings are shrunk, the more strongly species are coupled."""
_FEW_SPECIES = 40
COLLAPSED = 1e-4
"""A latent variance this small is a loading of zero, with no direction."""


def _stacked(blocks: Floats) -> Floats:
    return blocks.reshape(blocks.shape[0] * blocks.shape[1], blocks.shape[2])


def _orthonormal(vectors: Floats) -> Floats:
    values, axes = np.linalg.eigh(vectors.T @ vectors)
    kept = values > 1e-11 * values[-1]
    return np.asarray(vectors @ (axes[:, kept] / np.sqrt(values[kept])))


class Information:
    def __init__(self, integrator: Integrator, state: State) -> None:
        self.community, self.state = integrator.community, state
        self.population = Population(self.community, state)
        for observed in (True, False):  # the first fails off a strict maximum, as when a variance is heading for zero
            with suppress(np.linalg.LinAlgError):
                self._invert(SecondDerivatives(integrator, state, observed))
                return
        raise SympatryError("The data are too few to identify this model. Use fewer factors or terms, or pooling=True.")

    def _together(self, width: int) -> Floats:
        """(species, width, directions): a column of effects changing in step with a loading or a trait."""
        community = self.community
        patterns = np.c_[self.state.effects[:, len(community.covariates) :], community.traits]
        directions = patterns[:, None, :, None] * np.eye(width)[:, None]
        return np.asarray(directions.reshape(community.species, width, -1))

    def _eliminate_units(self, derivatives: SecondDerivatives) -> tuple[Floats, Floats, Floats]:
        """H, R, and the diagonal blocks of what R R' leaves out."""
        species, width, units = self.community.species, derivatives.width, derivatives.units
        count, by_species = units.of_rows.shape[1], np.zeros((species, width, width))
        work = species * width * units.size * min(species * width, units.size)
        kind = "pooled" if self.community.pooled else "classic" if derivatives.integrator.classic else "unpooled"
        exact_work, krylov_steps = EFFORT[kind]
        exact = work <= exact_work or species <= _FEW_SPECIES
        together = np.empty((0, 0, 0)) if exact else self._together(width)

        def first_pass(tiles: list[slice]) -> tuple[Floats, Floats]:
            by_row = np.zeros((self.community.rows, count, count))
            blocks = derivatives.across(tiles, (by_species, by_row))
            if exact:
                return by_row, np.concatenate([block for _, block in blocks], axis=1)
            return by_row, np.asarray(
                sum(block.reshape(units.size, -1) @ _stacked(together[tile]) for tile, block in blocks)
            )

        by_row, parts = zip(*side_by_side(first_pass, derivatives.tile_lanes()), strict=True)
        self.units = units.factor(np.sum(by_row, axis=0), derivatives.of_divergence())
        if np.isnan(self.units.log_determinants[0]):
            raise np.linalg.LinAlgError
        blocks, left_out = by_species + np.tril(by_species, -1).swapaxes(1, 2), np.zeros_like(by_species)
        blocks += derivatives.beside_cells()
        if exact:
            coupling = self.units.whiten(np.concatenate(parts, axis=1)).reshape(units.size, species * width).T
            if units.size > species * width:
                gram = coupling @ coupling.T
                coupling = np.linalg.cholesky(gram + np.diag(gram.diagonal() * 1e-11 + 1e-100))
            return blocks, coupling.reshape(species, width, coupling.shape[1]), left_out
        reach, basis = self.units.whiten(reduce(np.add, parts)), np.empty((units.size, 0))
        del by_row, parts
        inverse = Elimination(self.community, blocks + np.eye(width), self.population).within
        coupling = np.empty((species, width, 0))

        def krylov_pass(last: bool, tiles: list[slice]) -> Floats:
            latest, further = slice(-reach.shape[1], None), np.zeros((units.size, min(reach.shape[1], basis.shape[1])))
            for tile, block in derivatives.across(tiles):
                flat = self.units.whiten(block).reshape(units.size, -1)
                coupling[tile] = (flat.T @ basis).reshape(*block.shape[1:], basis.shape[1])
                left_out[tile] = block.transpose(1, 2, 0) @ block.swapaxes(0, 1)
                if not last:
                    further += flat @ _stacked(inverse[tile] @ coupling[tile, :, latest])
            return further

        for step in range(krylov_steps):
            basis = np.hstack([basis, _orthonormal(reach - basis @ (basis.T @ reach))])
            coupling = np.empty((species, width, basis.shape[1]))
            reach = reduce(
                np.add, side_by_side(partial(krylov_pass, step + 1 == krylov_steps), derivatives.tile_lanes())
            )
        return blocks, coupling, left_out - coupling @ coupling.swapaxes(1, 2)

    def _loading_patterns(self) -> Floats | None:
        """The fit takes no information about shifts and scales from the species' law, so neither may its errors.

        Regressing on what the traits leave of the loadings makes that law indifferent to them.
        """
        community = self.community
        if not (community.pooled and community.latent_levels):
            return None
        loadings = self.state.effects[:, community.latent_levels[0].columns.start :]
        left = loadings - community.traits[:, 1:] @ np.linalg.lstsq(community.traits[:, 1:], loadings)[0]
        patterns, sizes, _ = np.linalg.svd(left, full_matrices=False)
        return np.asarray(patterns[:, sizes**2 > COLLAPSED * community.species])

    def _eliminate_species(self, blocks: Floats) -> tuple[Elimination, Nodes | None]:
        community, cavity, patterns = self.community, self.state.cavity, self._loading_patterns()
        if cavity is None or community.kinship is None:
            return Elimination(community, blocks, self.population, patterns), None
        relatives = Relatives(community, community.kinship)
        return relatives.eliminate(blocks, self.population, cavity.rho, np.linalg.inv(cavity.spread), patterns)

    @staticmethod
    def _through_nodes(nodes: Nodes, whitened: Floats) -> Floats:
        return np.asarray(nodes.response @ nodes.values(whitened)[nodes.kinship.tree.node])

    def _invert(self, derivatives: SecondDerivatives) -> None:
        community, state = self.community, self.state
        self.derivatives, width = derivatives, community.width
        blocks, coupling, left_out = self._eliminate_units(derivatives)
        if community.dispersed:
            blocks[:, width:, width:] = theta.information(derivatives.integrator, state)
        system, self.nodes = self._eliminate_species(blocks)
        follows = -system.within @ coupling
        flat = _stacked(coupling).T
        common, mixed = np.eye(len(flat)) + flat @ _stacked(follows), flat @ _stacked(system.response)

        # Turning scores and loadings together changes nothing, so the angles are pinned.
        self.rotation_volume = 0.0
        for generator, is_turn in self._generators():
            turn = np.einsum("jc,jcf->f", state.effects @ generator, coupling[:, :width])
            common += np.outer(turn, turn) / (turn @ turn + 1e-100)
            self.rotation_volume += (
                is_turn * float(np.log1p(turn @ turn / (self._stiffness(generator) + 1 / np.pi))) / 2
            )

        schur = np.block([[system.schur, mixed.T], [mixed, common]])
        response = np.concatenate([system.response, follows], axis=2)
        if self.nodes:
            forces = [
                system.reduced[:, :, system.column] * system.multiples[:, None],
                system.follow.swapaxes(1, 2) @ coupling,
            ]
            whitened = self.nodes.whitened(np.concatenate(forces, axis=2)[:, : community.specific])
            schur -= whitened.T @ whitened
            response -= self._through_nodes(self.nodes, whitened)
        lower = np.linalg.cholesky(schur + 1e-9 * np.diag(schur.diagonal() + 1) * (not derivatives.observed))
        self.root = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False).T
        """Common parameters are this times standard normals."""
        self.loadings = (_stacked(response) @ self.root).reshape(response.shape)
        self.within = self._eliminate_species(blocks - left_out)[0].within
        if not np.isfinite(self.within).all() or not np.isfinite(self.loadings).all():
            raise np.linalg.LinAlgError
        self.free_count = len(system.schur)
        self._schur_root = lower

    def _generators(self) -> Iterator[tuple[Floats, bool]]:
        """Changes of the effects that scores can undo: turns; or any mixing, if they have no prior or few nodes.

        Each comes with whether the log-likelihood integrates over it.
        """
        for position, level in enumerate(self.community.levels):
            law, factors = self.state.fields.get(position), range(level.rank)
            flat = law is not None and law.spread.all_flat
            unscaled = flat or (law is not None and isinstance(law.spread.lattice.structures[0], Canonical))
            for a, b in product(factors, factors) if unscaled else combinations(factors, 2):
                if level.quadratic and a != b:
                    continue
                matrix, generator = np.zeros((level.rank,) * 2), np.zeros((self.community.width,) * 2)
                matrix[b, a] = -(not unscaled)
                matrix[a, b] = 1
                generator[level.columns, level.columns] = level.expanded(matrix)
                generator[level.bends] *= 2
                yield generator, not flat

    def _stiffness(self, generator: Floats) -> float:
        """How much the species' law resists turning two factors' loadings."""
        speed, deviations = self.state.effects @ generator, self.population.deviations(self.state)
        precision = self.population.precision
        return float(abs(np.sum(speed @ precision * speed) + np.sum(deviations @ precision * (speed @ generator))))

    def _given_common(self) -> Floats:
        """Each species' covariance, given the common parameters."""
        if self.nodes is None:
            return self.within
        return self.within + self.nodes.response @ self.nodes.covariances()[1] @ self.nodes.response.swapaxes(1, 2)

    def species_covariance(self) -> Floats:
        """(species, parameters, parameters): effects, then theta."""
        return np.asarray(self._given_common() + self.loadings @ self.loadings.swapaxes(1, 2))

    def _padding(self) -> Floats:
        """Ones for the tied columns, which have no variance of their own."""
        return np.diag(self.within[0].diagonal() == 0).astype(float)

    def log_volume(self) -> float:
        """Half the log determinant of all species' deviations at fixed gamma, with the factors free to turn.

        It leaves out their dependence through a tree, which the bound has already.
        """
        rest = self._schur_root[self.free_count :]
        apart = log_determinants(self._given_common() + self._padding()).sum()
        return float(apart - np.linalg.slogdet(rest @ rest.T)[1]) / 2 + self.rotation_volume

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, list[Floats]]:
        """Joint draws, along the first axis, of the errors in species' parameters and in scores or nodes."""
        common = rng.standard_normal((len(self.root), count))
        own_root = np.linalg.inv(inverse_roots(self.within + self._padding())) * (self.within[0].diagonal() > 0)
        species = self.loadings @ common + own_root @ rng.standard_normal((*own_root.shape[:2], count))
        if self.nodes:
            species += self._through_nodes(self.nodes, rng.standard_normal((self.nodes.factor.size, count)))
        pull = np.zeros((self.units.size, count))
        for tile, block in self.derivatives.across(self.community.observations.tiles(2**14)) if len(pull) else ():
            pull -= block.reshape(len(pull), -1) @ _stacked(species[tile])
        units = self.units.colour(self.units.whiten(pull) + rng.standard_normal(pull.shape))
        levels = zip(self.community.levels, self.derivatives.units.places, strict=True)
        scores = [units[places[:, : level.rank]].transpose(2, 0, 1) for level, places in levels]
        return species.transpose(2, 0, 1), scores
