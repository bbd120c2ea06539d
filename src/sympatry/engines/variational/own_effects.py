"""Each species' own group or field effects, jointly normal with its coefficients and loadings.

Given its effects, a species' nodes are normal around `nodes - lean @ (effects - their mean)`. Were the two taken as
independent, a coefficient that the groups can mimic would seem far better known than it is.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.variational.fields import FieldLaw, shape_prior
from sympatry.engines.variational.yielding import Nesting, Yielding, nestings
from sympatry.model.community import Community
from sympatry.model.lattice import Lattice, along_nodes

_LEAST_SD = 1e-3
_DRAWS_AT_ONCE = 32


@dataclass(frozen=True)
class OwnLaw:
    field: FieldLaw
    lean: Floats
    """(species, nodes, columns)"""
    anchor: Floats
    """The effects' mean. A state moves the nodes whenever its effects differ from this."""
    sd_precision: Floats
    """Of each log sd among species; zero without pooling."""
    sd_variance: Floats
    """(species, sds): of the log sds' errors."""
    sd_tilt: Floats
    """(species, sds): a slope that moves each pooled log sd from its mode to its mean, by the third derivative."""
    nestings: tuple[Nesting, ...]

    @classmethod
    def start(cls, community: Community, lattice: Lattice, effects: Floats) -> "OwnLaw":
        field = FieldLaw.start(lattice, False, np.zeros((community.species, lattice.units, 1)), 10.0)
        count, lean = int(lattice.sds.sum()), np.zeros((community.species, lattice.size, community.width))
        of_sds = np.full(count, 4.0 * community.pooled), np.full((community.species, count), 0.1)
        return cls(field, lean, effects, *of_sds, np.zeros_like(of_sds[1]), nestings(community, lattice))

    @cached_property
    def yieldings(self) -> list[Yielding]:
        return [Yielding(nesting, self.field) for nesting in self.nestings]

    def given_way(self, each: Yielding, step: Floats) -> "OwnLaw":
        """After this step in a level's scores."""
        lean = self.lean.copy()
        lean[..., each.level.columns] += each.share[..., None] * step[each.nesting.unit]
        nodes = self.field.nodes + each.moves(self.anchor, step)[..., None]
        return replace(self, lean=lean, field=self.field.changed(nodes))

    @property
    def lattice(self) -> Lattice:
        return self.field.spread.lattice

    @property
    def free(self) -> Floats:
        return self.field.spread.free[:, 0]

    def parts(self) -> list[Floats]:
        return [self.lean, *self.field.parts()]

    def shaped(self, effects: Floats, lean: Floats, *field: Floats) -> "OwnLaw":
        return replace(self, anchor=effects, lean=lean, field=self.field.changed(*field))

    def following(self, effects: Floats) -> "OwnLaw":
        nodes = self.field.nodes - self.lean @ (effects - self.anchor)[..., None]
        return replace(self, field=self.field.changed(nodes), anchor=effects)

    def cell_moments(self, species: slice) -> tuple[Floats, Floats]:
        """What the nodes add to the mean of eta, and at fixed effects to its variance."""
        moments = self.field.means[species, :, 0], self.field.spread.unit_covariance[species, :, 0, 0]
        return moments[0].take(self.lattice.index, axis=1), moments[1].take(self.lattice.index, axis=1)

    def draws(self, rng: np.random.Generator, effects: Floats, errors: list[Floats]) -> Floats:
        """(draws, species, nodes), given draws of the effects and of the errors in each level's scores."""
        draws = np.empty((len(effects), *self.lean.shape[:2]), np.float32)
        for start in range(0, len(effects), _DRAWS_AT_ONCE):
            part = slice(start, start + _DRAWS_AT_ONCE)
            moved = (effects[part] - self.anchor).transpose(1, 2, 0)
            noise = self.field.spread.factor.colour(rng.standard_normal((*self.lean.shape[:2], moved.shape[2])))
            draws[part] = (self.field.nodes + noise - self.lean @ moved).transpose(2, 0, 1)
            for each in self.yieldings:
                draws[part] += each.moves(effects[part], errors[each.nesting.position][part])
        return draws

    def _lean_pull(self) -> Floats:
        return np.concatenate(
            [self.field.spread.times(column[..., None]) for column in self.lean.transpose(2, 0, 1)], 2
        )

    @cached_property
    def stiffness(self) -> Floats:
        """The precision that the nodes' prior gives each species' effects."""
        return np.asarray(self.lean.swapaxes(1, 2) @ self._lean_pull())

    def _sd_deviations(self) -> Floats:
        log_sds = self.free[:, self.lattice.sds]
        return np.asarray(log_sds - log_sds.mean(0))

    def terms(self, covariance: Floats) -> Floats:
        """Minus each species' divergence, with pooled log sds integrated out by Laplace's method."""
        return np.asarray(
            self.field.terms - np.einsum("jab,jab->j", self.stiffness, covariance) / 2 + self._pooled_terms()
        )

    def _pooled_terms(self) -> Floats:
        if not self.sd_precision.any():
            return np.zeros(1)
        volume = np.log(self.sd_variance * self.sd_precision)
        return np.asarray((volume - self.sd_precision * self._sd_deviations() ** 2).sum(1) / 2)

    def _shape_prior(self) -> tuple[Floats, Floats, Floats]:
        return shape_prior(self.lattice, np.where(self.lattice.sds, self.lattice.shapes.start, self.free[:1]))

    def penalty(self, community: Community) -> float:
        shape, rate = community.prior.sd_spread
        pooled = self.sd_precision[self.sd_precision > 0]
        tilted = (self.sd_tilt * (self.free - self.lattice.shapes.start)[:, self.lattice.sds]).sum()
        return float(self._shape_prior()[0][0] + (shape * np.log(pooled) - rate * pooled).sum() + tilted)

    def refreshed(self, community: Community, old: "OwnLaw") -> float:
        """What renewing the law of the log sds since `old` has added to the objective, which is no gain or loss."""
        stale = replace(self, sd_precision=old.sd_precision, sd_variance=old.sd_variance, sd_tilt=old.sd_tilt)
        renewed = (self._pooled_terms() - stale._pooled_terms()).sum()
        return float(renewed + self.penalty(community) - stale.penalty(community))

    def _system(self, covariance: Floats, latent: list[Floats]) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Newton's system for the common parameters (mean log sds, and shapes), with species' deviations eliminated.

        Gives their gradient and information, each species' own step and covariance at fixed common parameters, and
        `sd_tilt`. `latent` has the variance of the latent errors that each of the `yieldings` gives way to.
        """
        lattice, sds = self.lattice, self.lattice.sds
        weighted, moments = self.lean @ covariance, np.zeros((len(covariance), len(lattice.first)))
        for column in np.flatnonzero(covariance.any((0, 1))):
            moments += weighted[:, lattice.first, column] * self.lean[:, lattice.second, column]
        for each, variance in zip(self.yieldings, latent, strict=True):
            moments += each.moments(variance)
        gradient, information, third_derivative = self.field.slopes(moments[..., None, None])
        tilt = third_derivative[:, sds] * self.sd_variance / 2 * self.sd_precision.any()
        gradient[:, sds] += tilt
        # Near zero the bound is linear in a variance, and so bends in its log sd by twice its slope.
        np.einsum("jaa->ja", information)[:] += 2 * np.maximum(-gradient, 0) * sds
        precision, deviations = np.zeros(len(sds)), np.zeros_like(gradient)
        precision[sds], deviations[:, sds] = np.maximum(self.sd_precision, 0.3), self._sd_deviations()
        among = np.outer(sds, sds)
        within = np.linalg.inv(np.where(among, information + np.diag(precision), np.eye(len(sds)))) * among
        own_step = np.einsum("jab,jb->ja", within, gradient - deviations * precision * self.sd_precision.any())
        _, slope, bend = self._shape_prior()
        common = (gradient - np.einsum("jab,jb->ja", information, own_step)).sum(0) + slope[0] * ~sds
        reduced = (information - information @ within @ information).sum(0) + np.diag(bend[0] * ~sds + 1e-6)
        return common, reduced, own_step, np.stack([within, within @ information]), tilt

    def uncertainty(self, covariance: Floats, latent: list[Floats]) -> tuple[Floats, Floats, Floats]:
        """The covariance of the common parameters, of each species' given those, and how each species' follow them."""
        _, information, _, (within, lag), _ = self._system(covariance, latent)
        return np.linalg.inv(information + 0.1 * np.eye(len(information))), within, np.eye(len(information)) - lag

    def tuned(self, community: Community, covariance: Floats, latent: list[Floats]) -> "OwnLaw":
        """After a Newton step in the sds and the shapes."""
        gradient, information, own_step, (within, lag), tilt = self._system(covariance, latent)
        sds, common = self.lattice.sds, np.linalg.solve(information + 0.5 * np.eye(len(gradient)), gradient)
        common /= max(np.abs(common).max() / 0.7, 1)
        free = self.free + np.clip(common + own_step - lag @ common, -1, 1)
        free[:, sds] = np.maximum(free[:, sds], self.lattice.shapes.start[sds] + np.log(_LEAST_SD))
        field = self.field.changed(self.field.nodes, free=free[:, None]).rebalanced(self.field.pull)
        law = replace(self, field=field, sd_variance=np.einsum("jaa->ja", within)[:, sds], sd_tilt=tilt)
        law = replace(law, lean=self.lean + field.spread.factor.solve(self._lean_pull() - law._lean_pull()))
        if not community.pooled:
            return law
        shape, rate = community.prior.sd_spread
        learnt = (1 - law.sd_variance * self.sd_precision).sum(0)
        return replace(law, sd_precision=(learnt + 2 * shape) / ((law._sd_deviations() ** 2).sum(0) + 2 * rate))


class OwnStep:
    """Newton's step for the nodes, and what eliminating them takes from the derivatives in the species' effects.

    Each argument is a sum over a unit's rows: of the score, the curvature, and the curvature times the design.
    """

    def __init__(self, law: OwnLaw, score: Floats, curvature: Floats, cross: Floats) -> None:
        self.law, to_nodes = law, law.lattice.to_nodes
        self.target = law.field.changed(law.field.nodes, sites=np.maximum(curvature, 0)[..., None, None])
        forces = np.concatenate(
            [along_nodes(to_nodes, cross), along_nodes(to_nodes, score[..., None]) - law.field.pull], 2
        )
        solved = self.target.spread.factor.solve(forces.copy())
        self.lean, self.step = np.ascontiguousarray(solved[..., :-1]), solved[..., -1:]
        taken = forces[..., :-1].swapaxes(1, 2) @ solved
        self.gradient, self.curvature = taken[..., -1], taken[..., :-1]

    def taken(self, share: Floats, effects: Floats) -> OwnLaw:
        """With each species' share of the step, as its effects move to these."""
        law, share = replace(self.law, anchor=effects), share[:, None, None]
        nodes = law.field.nodes + share * self.step - self.lean @ (effects - self.law.anchor)[..., None]
        if (share == 1).all():
            return replace(law, field=self.target.changed(nodes), lean=self.lean)
        old = law.field.spread.sites
        sites = old + share[..., None] * (self.target.spread.sites - old)
        return replace(law, field=law.field.changed(nodes, sites), lean=law.lean + share * (self.lean - law.lean))
