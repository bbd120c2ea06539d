"""Intervals of the default fit against a known truth, over species drawn from the community's distribution."""

import numpy as np
import pytest
from simulation import KINDS, grid, simulate

import sympatry as sy

DESIGNS = {
    "latent(2)": {},
    "latent(2, by=group)": {"by_group": True},
    "shared(1 | group) + latent(2)": {"shared_sd": 0.5},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("terms", DESIGNS)
@pytest.mark.slow
def test_intervals_cover_92_to_98_percent(kind, terms):
    model, covered = sy.Model(f"~ x + zone + {terms}", **KINDS[kind]), []
    for seed in range(40):
        truth = simulate(kind, seed, rows=200, species=30, groups=40, **DESIGNS[terms])
        fit = model.fit(truth.survey)
        assert fit.converged
        covered.append((grid(fit, "lower") < truth.beta) & (truth.beta < grid(fit, "upper")))
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("pooling", [True, False])
def test_community_and_trait_effects_are_covered(pooling):
    model, errors = sy.Model("~ x + zone + latent(1)", "poisson", traits="~ size", pooling=pooling), []
    for seed in range(60):
        spread = 1.0 if pooling else 0.0  # without pooling, the traits explain the slopes exactly
        truth = simulate("poisson", seed, species=40, rank=1, trait_effect=0.2, slope_spread=spread)
        table = model.fit(truth.survey).trait_effects().set_index(["trait", "term"])
        keys = [("Intercept", "x"), ("size", "x"), ("Intercept", "zone[T.wet]"), ("size", "zone[T.wet]")]
        errors.append((table.loc[keys, "estimate"] - [0.1, 0.2, 0.2, 0]) / table.loc[keys, "se"])
    assert np.abs(np.mean(errors, axis=0)).max() < 0.45
    assert 0.85 < np.std(errors) < 1.15
