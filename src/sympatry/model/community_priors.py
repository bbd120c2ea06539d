"""Priors of the community model. They apply to the working scale: see `scaling`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CommunityPrior:
    name: str = "default"
    whiten: bool = True
    """Design and trait columns are made uncorrelated with unit variance; otherwise scaled one by one unless 0/1."""
    mean_sd: float = 2.5
    """Gamma ~ normal(0, mean_sd). Without pooling, the sampler gives every coefficient twice this sd."""
    spread_scale: float = 0.2
    """V ~ inverse Wishart(spread_scale I, columns + 1)."""
    tail_degrees: float = 6.0
    """nu: loading h of a species is Student t with nu degrees of freedom and scale (delta_1 ... delta_h) ** -0.5."""
    shrinkage_shapes: tuple[float, float] = (2.0, 3.0)
    """delta_1 ~ gamma(first, 1), and each later delta ~ gamma(second, 1)."""
    shared_sd: float = 1.0
    """The sd of a shared group effect ~ half-normal(shared_sd)."""
    theta_sd: float = 3.0
    """The community's mean log dispersion ~ normal(0, theta_sd), or each species' own without pooling."""
    theta_spread: tuple[float, float] = (1.0, 0.25)
    """Shape and rate of the gamma prior on the precision of log dispersions among species."""
    residual_precision: tuple[float, float] | None = None
    """Shape and rate of a gamma prior on each Gaussian species' 1 / sigma**2, in place of pooling."""


HMSC = CommunityPrior(
    name="hmsc",
    whiten=False,
    mean_sd=1.0,
    spread_scale=1.0,
    tail_degrees=3.0,
    shrinkage_shapes=(50.0, 50.0),
    residual_precision=(1.0, 0.01),
)
COMMUNITY_PRIORS = {prior.name: prior for prior in (CommunityPrior(), HMSC)}
