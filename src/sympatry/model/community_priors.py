"""Priors of the community model. They apply to the working scale: see `community_scale`."""

from dataclasses import dataclass
from typing import NamedTuple


class Shrinkage(NamedTuple):
    """Loading h of a species is Student t with scale (delta_1 ... delta_h) ** -0.5; a delta is gamma(shape, rate)."""

    degrees: float
    first_shape: float
    later_shape: float
    learnt: bool = True
    """Whether the deltas are sampled, or stay at one."""
    first_rate: float = 1.0
    later_rate: float = 1.0


@dataclass(frozen=True)
class CommunityPrior:
    name: str = "default"
    whiten: bool = True
    """Design and trait columns are made uncorrelated with unit variance; otherwise scaled one by one unless 0/1."""
    mean_sd: float = 2.5
    """Gamma ~ normal(0, mean_sd). Without pooling, the sampler gives every coefficient twice this sd."""
    spread_scale: float = 0.5
    """The covariance of species' deviations ~ inverse Wishart(spread_scale I, columns + 1)."""
    shrinkage: Shrinkage | None = None
    """The sampler's prior for loadings. With None they are pooled jointly with the coefficients."""
    loading_scale: float = 0.1
    """Stands for spread_scale in the loadings' columns."""
    loading_sd: float = 1.0
    """The scale of a shared group effect's sd, of the loadings' mean, and of loadings that are not pooled."""
    theta_sd: float = 3.0
    """The community's mean log dispersion ~ normal(0, theta_sd), or each species' own without pooling."""
    theta_spread: tuple[float, float] = (4.0, 3.0)
    """Shape and rate of the gamma prior on the precision of log dispersions among species."""
    log_sd_sd: float = 1.5
    """The typical log sd of species' own group effects ~ normal(log(1/2), log_sd_sd); unpooled, each species' own."""
    sd_spread: tuple[float, float] = (3.0, 0.6)
    """Shape and rate of the gamma prior on the precision of those log sds among species."""
    bend_precision: tuple[float, float] = (1.5, 0.2)
    """Shape and rate of the gamma prior on tau, where a quadratic loading D has density tau D exp(-tau D**2 / 2)."""
    gridded_ranges: bool = False
    """Whether the sampler gives a range Hmsc's grid prior."""
    no_signal: float | None = None
    """The prior chance that rho is zero, the rest being even over its grid. With None, zero is like any other value."""
    residual_precision: tuple[float, float] | None = None
    """Shape and rate of a gamma prior on each Gaussian species' 1 / sigma**2, in place of pooling."""

    def loadings_law(self, pooled: bool, apart: bool, spare: bool) -> Shrinkage | None:
        """The sampler's prior for loadings; None if they are pooled jointly with the coefficients.

        They are kept `apart` from those with a tree, since rho is to speak of the coefficients alone, and when they
        are quadratic or vary. With `spare` factors they are always shrunk.
        """
        if not (pooled or spare):
            return UNPOOLED_LOADINGS
        return self.shrinkage or (SPARE_LOADINGS if spare else SHRUNK_LOADINGS if apart else None)


UNPOOLED_LOADINGS = Shrinkage(30.0, 1.0, 1.0, learnt=False)
SHRUNK_LOADINGS = Shrinkage(30.0, 0.5, 1.5, first_rate=0.005, later_rate=0.2)
"""Loadings of any size above 0.1 are at home. A term with few units would otherwise take its scale from the prior."""
SPARE_LOADINGS = SHRUNK_LOADINGS._replace(later_shape=2.0, later_rate=0.05)
HMSC = CommunityPrior(
    name="hmsc",
    whiten=False,
    mean_sd=1.0,
    spread_scale=1.0,
    shrinkage=Shrinkage(3.0, 50.0, 50.0),
    gridded_ranges=True,
    no_signal=0.5,
    residual_precision=(1.0, 0.01),
)
COMMUNITY_PRIORS = {prior.name: prior for prior in (CommunityPrior(), HMSC)}
