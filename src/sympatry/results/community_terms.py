"""What one random term adds to a community's linear predictor, for draws of the parameters."""

from dataclasses import dataclass, field

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.runner import Draws
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.level import bend_weights, with_features
from sympatry.model.rows import Rows
from sympatry.results.community_fields import field_values, nodes_of, own_values


def _nothing() -> Floats:
    return np.zeros((1, 1, 1))


@dataclass(frozen=True)
class Effect:
    """A row's factors are `values + sds * z`, where z is standard normal and common to all species.

    Results broadcast against (draws, species, rows), and z is (draws, factors, rows).
    """

    label: str
    units: Ints
    """Rows with the same number are in the same unit, known or new, and so share their z."""
    loadings: Floats
    """(draws, species or 1, columns): on the factors, then on any further columns made of them."""
    values: Floats
    """(draws, factors, rows): what was learnt of the factors, at known units or by kriging."""
    sds: Floats
    """(draws or 1, factors, rows): zero at known units."""
    varying: Floats | None = None
    """(covariates, rows): each multiplies the factors to make further columns."""
    quadratic: bool = False
    """Whether the last columns are minus the factors' squares."""
    own_mean: Floats = field(default_factory=_nothing)
    own_variance: Floats = field(default_factory=_nothing)
    """Of a part that is independent between species."""

    @property
    def factors(self) -> int:
        return int(self.values.shape[1])

    def columns(self, factors: Floats) -> Floats:
        return with_features(factors, self.varying, self.quadratic)

    def at(self, z: Floats) -> Floats:
        """The term's part of eta, with what is independent between species at its mean."""
        if not self.factors:
            return self.own_mean
        return np.asarray(self.loadings @ self.columns(self.values + self.sds * z))

    @property
    def _by_block(self) -> Floats:
        return self.loadings.reshape(*self.loadings.shape[:2], -1, self.factors).swapaxes(2, 3)

    def bends(self) -> Floats:
        """The loadings on minus the squares: (draws, species, factors, rows or 1)."""
        weights = bend_weights(self.varying)
        return np.asarray(self._by_block[..., -len(weights) :] @ weights)

    def slopes(self, z: Floats) -> Floats:
        """The derivative of `at`: (draws, species or 1, factors, rows)."""
        rank = self.factors
        slopes = self.loadings[:, :, :rank, None]
        if self.varying is not None:
            slopes = slopes + self._by_block[..., 1 : 1 + len(self.varying)] @ self.varying
        if self.quadratic:
            slopes = slopes - 2 * self.bends() * (self.values + self.sds * z)[:, None]
        return np.asarray(slopes * self.sds[:, None])

    def mean(self) -> Floats:
        if self.factors and not self.quadratic and not self.values.any():
            return _nothing()
        mean = self.at(np.zeros(1))
        return mean - (self.bends() * self.sds[:, None] ** 2).sum(2) if self.quadratic else mean

    def variance(self) -> Floats:
        if not self.sds.any():
            return self.own_variance
        if not self.quadratic and self.varying is None:
            alike = (self.sds == self.sds[..., :1]).all()
            return np.asarray(self.loadings**2 @ (self.sds[..., :1] if alike else self.sds) ** 2)
        variance = (self.slopes(np.zeros(1)) ** 2).sum(2)
        if self.quadratic:
            variance += 2 * ((self.bends() * self.sds[:, None] ** 2) ** 2).sum(2)
        return np.asarray(variance)

    def draw(self, rng: np.random.Generator, species: int) -> Floats:
        """One value for each draw, with rows of one new unit alike, and species as associated as the term has them."""
        distinct, units = np.unique(self.units, return_inverse=True)
        draws = len(self.loadings) if self.factors else len(self.own_mean)
        drawn = self.at(rng.standard_normal((draws, self.factors, len(distinct)))[..., units])
        if self.own_variance.any():
            noise = rng.standard_normal((draws, species, len(distinct)))[..., units]
            drawn = drawn + np.sqrt(self.own_variance) * noise
        return drawn


def term_effect(setup: CommunitySetup, position: int, factors: slice | None, rows: Rows, draws: Draws) -> Effect:
    """`factors` is a latent term's part of the loadings."""
    units, named = rows.units[position], (setup.random[position].label, rows.groups[position])
    if position >= len(setup.levels):
        own = own_values(setup, position, rows.located[position][0], units, draws["nodes_own"], draws["shapes_own"])
        none = np.zeros((len(own[0]), 0, len(units)))
        return Effect(*named, np.zeros((len(none), 1, 0)), none, none, own_mean=own[0], own_variance=own[1])
    level = setup.levels[position]
    loadings = draws[f"scale_{position}"][:, None, None] if factors is None else draws["loadings"][..., factors]
    if level.has_features:
        loadings = np.concatenate([loadings, draws[f"further_{position}"]], axis=2)
    if level.lattice is None or (level.lattice.has_own_units and (units >= 0).all()):
        values = (draws[f"scores_{position}"][:, units] * (units >= 0)[:, None]).swapaxes(1, 2)
        sds: Floats = np.broadcast_to((units < 0).astype(float), (1, *values.shape[1:]))
    else:
        located, nodes = dict(enumerate(rows.located[position])), nodes_of(level.lattice, draws, position)
        values, variances = field_values(level.lattice, located, units, nodes, draws[f"shapes_{position}"])
        sds = np.sqrt(variances)
    return Effect(
        *named, loadings, values, sds, None if level.varying is None else rows.slopes[position].T, level.quadratic
    )
