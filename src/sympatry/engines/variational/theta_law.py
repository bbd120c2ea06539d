"""The normal laws that species' family parameters are drawn from, at their best for a state."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.variational.state import State
from sympatry.model.community import Community
from sympatry.numerics.batched import inverses, log_determinants

HELD = 1e12
"""The precision that stands for certainty, in an entry of theta that is not its species' own to vary."""


class ThetaLaw:
    """Each kind of parameter has its own mean and variance. Those that species share, or do not pool, have no prior."""

    def __init__(self, community: Community, state: State) -> None:
        self.layout = layout = community.observations.layout
        self.pooled = community.pooled and bool(layout.own.any())
        self.mean, self.precision = np.zeros((2, *state.theta.shape))
        self.penalty = 0.0
        if self.pooled:
            shape, rate = community.prior.theta_spread
            rates = rate * np.array([kind.width for kind in layout.kinds]) ** 2
            counts = layout.by_kind(np.ones(state.theta.shape))
            self.mean = (layout.by_kind(state.theta) / np.maximum(counts, 1))[layout.kind]
            squares = layout.by_kind((state.theta - self.mean) ** 2 + np.einsum("jaa->ja", state.theta_variance))
            precisions = (counts + 2 * shape) / (squares + 2 * rates)
            self.precision = precisions[layout.kind] * layout.own
            self.penalty = float((shape * np.log(precisions) - rates * precisions) @ (counts > 0))

    def _padded(self) -> Floats:
        """The precisions as matrices, with ones for the entries that are not pooled, so that those add nothing."""
        return np.where(self.layout.own, self.precision, 1)[:, None] * np.eye(self.mean.shape[1])

    def posterior(self, information: Floats) -> tuple[Floats, Floats]:
        """The information about what is pooled, and the covariance that it leaves."""
        information = information * self.layout.own[:, None] * self.layout.own[:, :, None]
        return information, inverses(information + self._padded())

    def terms(self, state: State) -> Floats | float:
        """Minus each species' divergence, with theta integrated out by Laplace's method."""
        if not self.pooled:
            return 0.0
        prior, variance = self._padded(), state.theta_variance
        excess = np.einsum("jab,jab->j", variance, state.theta_information + prior) - variance.shape[1]
        volume = log_determinants(variance) + np.log(np.einsum("jaa->ja", prior)).sum(1)
        return np.asarray((volume - excess - (self.precision * (state.theta - self.mean) ** 2).sum(1)) / 2)

    def in_information(self) -> Floats:
        """The prior precision of each entry, where shared parameters are counted among the common ones."""
        return np.where(self.layout.own, self.precision, HELD)

    def log_determinant(self, state: State) -> float:
        """Of all species' covariances, on the same terms as `in_information`."""
        return float(log_determinants(state.theta_variance).sum() - np.log(HELD) * (~self.layout.own).sum())


def first_law(community: Community) -> tuple[Floats, Floats]:
    """The information and covariance of theta in a starting state."""
    own = community.observations.layout.own
    variance = np.where(own, 0.5, 1)[:, None] * np.eye(own.shape[1])
    return np.zeros_like(variance), variance


def refreshed(before: State, after: State) -> float:
    """How far renewing theta's information has lowered the objective, which is neither a gain nor a failure."""
    return float(np.vdot(after.theta_information - before.theta_information, after.theta_variance)) / 2
