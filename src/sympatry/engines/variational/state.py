"""The variational law: independent normals for each species' effects and each unit's scores."""

from dataclasses import dataclass, replace

import numpy as np

from sympatry.arrays import Floats


@dataclass(frozen=True)
class Cavity:
    """With a tree: the normal prior that all other species imply for each one's coefficients."""

    means: Floats
    """Less `traits @ gamma`."""
    precisions: Floats
    spread: Floats
    """V"""
    rho: float
    rho_se: float
    gap: float
    """What the bound gains over its value with these as independent priors."""
    next_spread: Floats
    next_rho: float


@dataclass(frozen=True)
class State:
    effects: Floats
    """(species, columns)"""
    covariance: Floats
    """(species, columns, columns): zero in columns that are parameters rather than random effects."""
    gamma: Floats
    scores: list[Floats]
    """For each level, (units, factors)."""
    score_covariance: list[Floats]
    theta: Floats
    """(species, slots): the family's parameters."""
    theta_information: Floats
    """Minus the second derivative of each species' log-likelihood in theta."""
    theta_variance: Floats
    cavity: Cavity | None = None

    def with_level(self, position: int, scores: Floats, covariance: Floats) -> "State":
        all_scores, all_covariance = list(self.scores), list(self.score_covariance)
        all_scores[position], all_covariance[position] = scores, covariance
        return replace(self, scores=all_scores, score_covariance=all_covariance)

    def _parts(self) -> list[Floats]:
        return [self.effects, self.covariance, self.gamma, self.theta, *self.scores, *self.score_covariance]

    def flat(self) -> Floats:
        return np.concatenate([part.ravel() for part in self._parts()])

    def shaped(self, flat: Floats) -> "State":
        """The inverse of `flat`."""
        parts, start = [], 0
        for part in self._parts():
            parts.append(flat[start : start + part.size].reshape(part.shape))
            start += part.size
        effects, covariance, gamma, theta, *levels = parts
        scores, spreads = levels[: len(self.scores)], levels[len(self.scores) :]
        return replace(
            self,
            effects=effects,
            covariance=covariance,
            gamma=gamma,
            theta=theta,
            scores=scores,
            score_covariance=spreads,
        )
