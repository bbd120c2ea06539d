"""Calls everything that comes after a fit, and checks what must hold whatever the model."""

import numpy as np
import pytest

import sympatry as sy


def finite(table):
    assert len(table)
    assert np.isfinite(table.select_dtypes("number").to_numpy()).all()
    if "lower" in table:
        assert (table["lower"] <= table["upper"]).to_numpy().all()
    return table


def predictions(result, new):
    amounts, y = result.has_absences, result.observed()
    assert amounts or not (y == 0).any().all()
    expected = finite(result.predict(new))
    for type in ("expected", "link", "observation"):
        table = finite(result.predict(new, type, 0.9))
        assert type == "link" or np.allclose(table["estimate"], expected)
    assert result.predict_draws(new).shape[1:] == expected.shape
    assert np.allclose(result.predict(new, of="total")["total"], expected.sum(axis=1))
    if amounts:
        richness = finite(result.predict(new, "observation", 0.9, of="richness"))
        assert ((richness >= 0) & (richness <= y.shape[1] + 1e-5)).all(axis=None)
    assert finite(result.simulate(3, new, seed=1)).shape == (len(new), 3 * y.shape[1])
    assert (result.extrapolation(result.table) == 0).all(axis=None)


def effects(result):
    curve = finite(result.gradient("x", points=3))
    assert len(curve) == 3 * len(result.responses)
    assert "zone" in curve.attrs["held"]
    finite(result.gradient("x", "zone", of="total", others="follow", points=2))
    assert finite(result.contrast("zone"))["support"].between(0, 1).all()
    shares = finite(result.partition())
    assert shares.groupby("response")["estimate"].sum().to_numpy() == pytest.approx(1)
    assert {term.label for term in result.random} < set(shares["part"])


def checks(result, by):
    residuals = result.residuals()
    assert (residuals.isna() == result.observed().isna()).all(axis=None)
    assert 0.5 < np.nanstd(residuals) < 2
    finite(result.worm())
    assert result.moran(["east", "north"])["p_value"].between(0, 1).all()
    assert finite(sy.predictive_check(result, 20))["p"].between(0, 1).all()
    loo, waic = result.loo(draws=30), result.waic(draws=30)
    assert np.isfinite([loo.elpd, loo.se, waic.elpd]).all()
    assert loo.parameters > 0
    assert 0 < result.test("x", by, resamples=19).p_value <= 1


def community(result, new):
    y = result.observed()
    given = y.iloc[: len(new), 1:].set_axis(new.index)
    finite(result.predict(new, "observation", 0.9, given=given))
    finite(result.predict(new, "observation", 0.9, given=given, of="total"))
    if result.has_absences:
        pairs = finite(result.cooccurrence(new))
        assert (pairs <= np.diag(pairs) + 1e-9).all(axis=None)
        finite(result.predict(new, "observation", 0.5, of="traits"))
    finite(result.association_pairs(kind="environmental"))
    if result.model.traits:
        assert finite(result.trait_shares())["estimate"].between(0, 1).all()
    if result.latent_terms:
        for kind in ("residual", "total", "partial"):
            pairs, matrix = finite(result.association_pairs(kind=kind)), result.associations(kind=kind)
            assert pairs["estimate"].to_numpy() == pytest.approx(matrix.to_numpy()[np.triu_indices(len(matrix), 1)])
        assert (finite(result.ordination(errors=True, arrows="x"))["se1"] >= 0).all()


def every_answer(result, new, by=None):
    """The model reads x and zone, and its table has east and north."""
    predictions(result, new)
    effects(result)
    checks(result, by)
    if len(result.responses) > 1:
        community(result, new)
