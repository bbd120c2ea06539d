"""Simulated choices with known coefficients."""

import numpy as np
import pandas as pd

TRUTH = {"x": 0.8, "z": -0.5}


def simulate(seed=0, animals=8, sets=30, size=5, sd=0.0):
    """One used point a set. Set ids are reused between animals, and `sd` is that of their slopes on x."""
    rng, shape = np.random.default_rng(seed), (animals, sets, size)
    x, z = rng.standard_normal((2, *shape))
    utility = rng.normal(TRUTH["x"], sd, (animals, 1, 1)) * x + TRUTH["z"] * z + rng.gumbel(size=shape)
    animal, stratum, _ = np.indices(shape)
    columns = {"animal": animal, "set": stratum, "used": 1 * (utility == utility.max(2, keepdims=True)), "x": x, "z": z}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return table.assign(animal="a" + table["animal"].astype(str))


def with_shared_pool(seed=0, animals=12, used=40, available=1500, sd=0.0):
    """Available x is standard normal, so an animal with slope b uses x that is normal with mean b."""
    rng = np.random.default_rng(seed)
    x = rng.normal(TRUTH["x"], sd, animals).repeat(used) + rng.standard_normal(animals * used)
    own = pd.DataFrame({"animal": np.repeat([f"a{i}" for i in range(animals)], used), "used": 1, "x": x})
    return pd.concat([own, pd.DataFrame({"used": 0, "x": rng.standard_normal(available)})], ignore_index=True)


def estimates(result, column="estimate"):
    return result.coefficients()[column].to_numpy()
