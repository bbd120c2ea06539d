"""Measurements with outliers: eta plus sigma times Student's t, whose degrees of freedom are above two."""

import numpy as np
from scipy import special

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses
from sympatry.families.gaussian import spread
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import like, wide_log1p


@inlined
def student_t(y: float, eta: float, extra: float, values: Values) -> Triple:
    sharpness, power, one = values[0], values[1], like(y, 1)
    square = sharpness * (y - eta) ** 2
    share = one / (one + square)
    pull = (power + power) * sharpness * share
    return values[2] - power * wide_log1p(square), pull * (y - eta), pull * (one - square) * share


def _values(theta: Floats) -> tuple[Floats, Floats]:
    return np.exp(theta[..., 0]), 2 + np.exp(theta[..., 1])


class StudentT(Family):
    name = "student_t"
    links = ("identity",)
    values = "a finite number"
    parameters = (
        FamilyParameter("sigma", "The scale of an observation around its mean.", has_units=True),
        FamilyParameter(
            "df", "Degrees of freedom: the fewer, the more outliers.", low=2, sharing="common", centre=1.5, width=0.5
        ),
    )
    has_units = True
    log_concave = False

    def valid(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(student_t, 3)

    def kernel_values(self, theta: Floats) -> Floats:
        sigma, df = _values(theta)
        rest = -special.betaln(df / 2, 0.5) - np.log(sigma) - np.log(df) / 2
        return np.column_stack([1 / (df * sigma**2), (df + 1) / 2, rest])

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        """From the median and the median distance to it, which outliers do not move."""
        mean, log_sd, _ = spread(data)
        seen = np.where((data.weights > 0) | ~data.weights.any(1, keepdims=True), data.y, np.nan)
        middle = np.nanmedian(seen, axis=1)
        distance = 1.4 * np.nanmedian(np.abs(seen - middle[:, None]), axis=1)
        log_sigma = np.log(np.where(distance > 0, distance, np.exp(log_sd[:, 0])))
        return middle, np.column_stack([log_sigma, np.full(len(mean), 1.5)])

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        theta = self.start(data)[1] * [1, 0]
        return theta + np.array([-8, -4]), theta + np.array([8, 7])

    def smoothness(self, theta: Floats) -> Floats:
        sigma, df = _values(theta)
        return sigma**2 * df / 8

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        sigma, df = _values(theta)
        return sigma**2 * df / (df - 2) * np.ones_like(eta)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        sigma, df = _values(theta)
        return np.asarray(special.stdtr(df, (y - eta) / sigma))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        eta, sigma, df = np.broadcast_arrays(eta, *_values(theta))
        return np.asarray(eta + sigma * rng.standard_t(df))

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        sigma, df = _values(theta)
        return np.asarray((df + 1) * np.log1p(((y - mean) / sigma) ** 2 / df))
