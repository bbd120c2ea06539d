"""Past a limit, the refusal comes before the allocation."""

import gzip
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sympatry as sy
from sympatry.data import sources

ROWS = pd.DataFrame({"x": np.sin(np.arange(3000)), "y": np.cos(np.arange(3000)), "g": np.arange(3000) % 700})


def one(formula="y ~ x"):
    return sy.Model(formula)


def many_levels():
    survey = sy.read_survey(np.random.default_rng(0).integers(0, 2, (3000, 500)), ROWS[["g"]])
    return sy.Model("~ C(g)", "binomial").fit(survey)


TOO_MUCH = {
    "limit of 1,000,000,000 cells": lambda: sy.read_survey(sparse.coo_array((10**6, 10**6))),
    "40,000 rows and 40,000 columns": lambda: sy.read_survey(
        pd.DataFrame({"a": range(40_000), "b": range(40_000)}), long=["a", "b"]
    ),
    "500,000 rows and 1,000 columns would need about 12.0 GB": lambda: sy.read_survey(
        sparse.coo_array((500_000, 1000))
    ),
    "700 coefficients and loadings for each of 500 species would need": many_levels,
    "10,000 columns": lambda: one("y ~ C(x):C(g)").fit(ROWS),
    "limit is 20,000": lambda: one("y ~ " + "x + " * 6000 + "x"),
    "nested too deeply": lambda: one("y ~ " + "(" * 5000 + "x" + ")" * 5000),
    "more than 2,000 terms": lambda: one("y ~ " + " * ".join(f"x{i}" for i in range(40))),
    "4,000,000,000 draws would need": lambda: one("y ~ x + (1 | g)").sample(ROWS, draws=10**9),
    "1,000 chains": lambda: one().sample(ROWS, chains=10**9),
    "of draws or of warmup": lambda: one().sample(ROWS, warmup=10**15),
}


@pytest.fixture(scope="module", autouse=True)
def compiled():
    one("y ~ x + (1 | g)").sample(ROWS)


@pytest.mark.parametrize("message", TOO_MUCH)
def test_too_much_is_refused_before_it_is_made(message, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=8e9))
    tracemalloc.start()
    try:
        with pytest.raises(sy.SympatryError, match=message):
            TOO_MUCH[message]()
        assert tracemalloc.get_traced_memory()[1] < 2e8
    finally:
        tracemalloc.stop()


def test_a_small_file_that_unzips_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 2 * 10**7)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"0,1\n" * 2**18) * 1000)
    with pytest.raises(sy.SympatryError, match="more than the limit"):
        sy.read_table(tmp_path / "t.csv.gz")
