"""Small runs of every sampler, for tests of checkpoints and clusters."""

import numpy as np
import pandas as pd
import small_survey

import sympatry as sy


def related(counts):
    tables = small_survey.tables(species=6, sites=45, counts=counts)
    tables["traits"]["genus"] = list("aabbcc")
    return sy.read_survey(**tables, tree=["genus"])


def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "g": np.arange(60) % 6, "set": np.arange(60) // 3})
    return table.assign(y=rng.poisson(np.exp(table["x"] / 2 + table["g"] / 5)), used=np.arange(60) % 3 == 0)


def with_a_leader():
    """One species is all but the factor itself."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(80, 1)) + rng.normal(size=(80, 4)) * [0.1, 1, 1, 1]
    return sy.read_survey(pd.DataFrame(y, columns=list("abcd")).rename_axis("site"))


# Between them, these hold every kind of state that a chain can have.
CASES = {
    "probit with a tree": lambda: (sy.Model("~ x + latent(2)", "binomial", "probit", "~ height"), related(False)),
    "dispersed counts": lambda: (
        sy.Model("~ x + shared(half) + shared(1 | mire) + latent(1, by=mire)", "negative_binomial", phylogeny=False),
        related(True),
    ),
    "fields, own effects and selection": lambda: (
        sy.Model(
            "~ select(half) + (1 | mire) + latent(1, by=gp(x)) + latent(1, quadratic=TRUE)",
            "poisson",
            phylogeny="per_covariate",
        ),
        related(True),
    ),
    "a leader": lambda: (sy.Model("~ 1 + latent(1)", "gaussian"), with_a_leader()),
    "one response": lambda: (sy.Model("y ~ x + (1 | g)", "poisson"), rows()),
    "selection": lambda: (sy.Selection("used ~ x", choice_set="set"), rows()),
}
SETTINGS = {"chains": 2, "warmup": 60, "seed": 3, "jobs": 1}


def betas(posterior):
    return getattr(posterior, "engine", posterior).chains["beta"]


def assert_same_draws(first, second):
    first, second = (getattr(each, "engine", each) for each in (first, second))
    assert (first.chains.keys(), first.thin) == (second.chains.keys(), second.thin)
    for name, values in first.chains.items():
        np.testing.assert_array_equal(values, second.chains[name], name)
