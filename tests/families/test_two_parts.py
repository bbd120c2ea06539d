"""Hurdles and occupancy, against likelihoods written out by hand."""

import numpy as np
import pandas as pd
import pytest
from every_answer import every_answer
from reference_laws import Case
from scipy import optimize, special, stats
from simulation import grid

import sympatry as sy
from sympatry.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")

HURDLES = {name: Case(kind.kind.name, kind.kind.links[0]) for name, kind in FAMILIES.items() if "hurdle" in name}
Z = np.linspace(-7, 7, 281)
SHARES = stats.norm.pdf(Z) * (Z[1] - Z[0])


def survey_of(y, sites):
    species = pd.DataFrame(y).add_prefix("sp").rename_axis("site")
    traits = pd.DataFrame({"size": np.linspace(-1, 1, y.shape[1])}, species.columns.rename("species"))
    return sy.read_survey(species, sites.rename_axis("site"), traits)


def places(rng, rows):
    sites = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x", "w", "east", "north"])
    return sites.assign(zone=np.where(np.arange(rows) % 2, "wet", "dry"), effort=rng.uniform(500, 2000, rows))


def hurdle_survey(case, rows=300, species=16, loading=0.0, seed=0):
    """Amounts rise with x, presence falls with w, and one factor acts on both, more on presence."""
    rng = np.random.default_rng(seed)
    sites, beta = places(rng, rows), rng.normal([0.5, 0.5, 0.3, -1], [0.3, 0.1, 0.3, 0.5], (species, 4))
    loadings, scores = rng.normal(0, [[loading], [2 * loading]], (2, species)), rng.normal(size=(rows, 1))
    amounts = case.table(rng, beta[:, 0] + sites[["x"]].to_numpy() * beta[:, 1] + scores * loadings[0])
    present = special.expit(beta[:, 2] + sites[["w"]].to_numpy() * beta[:, 3] + scores * loadings[1])
    y = amounts * (rng.random(present.shape) < present)
    y[0, 0] = np.nan
    return survey_of(y, sites), beta


def test_every_family_with_parts_is_covered():
    assert {name for name, kind in FAMILIES.items() if kind.has_parts} == {*HURDLES, "occupancy"}


@pytest.mark.parametrize("name", HURDLES)
def test_without_shared_terms_a_hurdle_is_its_two_parts(name):
    case, offset = HURDLES[name], " + offset(log(effort))"
    survey = hurdle_survey(case, species=2)[0]
    fit = sy.Model("~ x" + offset * ("beta" not in name), name, presence="~ w" + offset, pooling=False).fit(survey)
    total, table = 0, fit.coefficients().set_index("response")
    for species, y in survey.species.items():
        sites = survey.sites.assign(amount=y.where(y > 0), present=np.sign(y))
        amount = sy.Model("amount ~ x" + offset * ("beta" not in name), case.family).fit(sites)
        present = sy.Model("present ~ w" + offset, "binomial").fit(sites)
        apart, total = (
            pd.concat([amount.coefficients(), present.coefficients()]),
            total + amount.loglik + present.loglik,
        )
        np.testing.assert_allclose(table.loc[species, ["estimate", "se"]], apart[["estimate", "se"]], atol=2e-3)
        np.testing.assert_allclose(
            fit.predict()[species], amount.predict().iloc[:, 0] * present.predict().iloc[:, 0], rtol=5e-3
        )
    assert table.loc["sp0", "term"].tolist() == ["Intercept", "x", "presence(Intercept)", "presence(w)"]
    assert fit.loglik == pytest.approx(total, abs=5e-3)
    assert stats.kstest(fit.residuals().stack().dropna(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("name", ["hurdle_gamma", "hurdle_beta", "hurdle_poisson"])
def test_the_parts_share_their_factors_in_likelihood_and_prediction(name):
    case = HURDLES[name]
    survey = hurdle_survey(case, 150, 8, loading=0.5)[0]
    fit = sy.Model("~ x + latent(1)", name, presence="~ w", pooling=False).fit(survey)
    beta, (own, further) = grid(fit).to_numpy(), fit.optimum.state.effects[:, -2:].T
    x, w, y = (table.to_numpy() for table in (survey.sites[["x"]], survey.sites[["w"]], survey.species))
    amount = case.law(beta[:, 0] + x * beta[:, 1] + Z[:, None, None] * own, np.exp(fit.theta()))
    present = special.expit(beta[:, 2] + w * beta[:, 3] + Z[:, None, None] * (own + further))
    cells = np.where(y > 0, np.log(present) + amount.log_density(np.where(y > 0, y, np.nanmax(y))), np.log1p(-present))
    by_site = np.log(SHARES @ np.exp(np.where(np.isnan(y), 0, cells).sum(2)))
    assert fit.loglik == pytest.approx(by_site.sum(), abs=0.01)
    mean, both = (
        np.tensordot(SHARES, v, 1) for v in (present * amount.moments()[0], present[..., 0] * present[..., 1])
    )
    np.testing.assert_allclose(fit.predict(survey.sites), mean, rtol=2e-3)
    np.testing.assert_allclose(fit.predict(survey.sites, of="presence"), np.tensordot(SHARES, present, 1), atol=1e-3)
    assert fit.cooccurrence(survey.sites).iloc[0, 1] == pytest.approx(both.mean(), abs=0.01)
    simulated = fit.simulate(200, survey.sites, seed=1).to_numpy().reshape(150, 200, 8)
    assert (simulated[..., :2] > 0).all(2).mean() == pytest.approx(both.mean(), abs=0.015)
    assert -1.5 < (fit.loo(draws=60).elpd - fit.loglik) / fit.parameter_count < -0.6


def test_each_part_is_pooled_on_its_own_by_both_engines(tmp_path):
    survey, beta = hurdle_survey(HURDLES["hurdle_gamma"], loading=0.4)
    survey = survey_of(1e6 * survey.species.to_numpy(), survey.sites)
    beta[:, 0] += np.log(1e6)
    model = sy.Model("~ x + latent(1)", "hurdle_gamma", presence="~ w")
    fit, post = model.fit(survey), model.sample(survey, 2, 300, seed=1, jobs=1)
    for result in (fit, post):
        assert 0.6 < np.sqrt(np.mean(((grid(result) - beta) / grid(result, "se")).to_numpy() ** 2)) < 1.4
        np.testing.assert_allclose(result.community_effects()["estimate"], beta.mean(0), atol=0.1)
        spreads = result.parameters()["estimate"]
        assert spreads["sd(presence(w) | species)"] > 2 * spreads["sd(x | species)"]
    assert (np.abs(grid(fit) - grid(post)) < 0.6 * grid(post, "se")).all(axis=None)
    assert np.abs(np.log(fit.predict(survey.sites[:9]) / post.predict(survey.sites[:9]))).mean(axis=None) < 0.04
    post.save(tmp_path / "hurdle.nc")
    pd.testing.assert_frame_equal(
        sy.load(tmp_path / "hurdle.nc").predict(survey.sites[:9]), post.predict(survey.sites[:9])
    )


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("latent(1, by=gp(east, north)) + shared(1 | zone)", {}),
        ("(1 | plot) + shared(w) + latent(1, varying=w)", {}),
        ("select(w) + latent(1, on=east + north)", {}),
        ("latent(1)", {"pooling": False, "traits": "~ size"}),
    ],
)
def test_a_hurdle_takes_every_kind_of_term(terms, options):
    survey, beta = hurdle_survey(HURDLES["hurdle_gamma"], 120, 8, loading=0.2)
    model = sy.Model(f"~ x + {terms}", "hurdle_gamma", presence="~ w", **options)
    survey = survey.assign(plot=np.arange(120) % 15)
    for result in (model.fit(survey), model.sample(survey, 1, 60, 60, seed=1, jobs=1)):
        if "traits" not in options:
            errors = (grid(result)[["x", "presence(w)"]] - beta[:, [1, 3]]) / grid(result, "se")[["x", "presence(w)"]]
            assert np.sqrt((errors**2).mean(axis=None)) < 1.6
        shares = result.predict(of="presence").mean()
        np.testing.assert_allclose(shares, (survey.species > 0).mean(), atol=0.06)


def visited(sites=150, species=12, loading=0.0, seed=1):
    """One to five visits a site, in no order. Returns the survey, the coefficients, and where each species is."""
    rng = np.random.default_rng(seed)
    plot = rng.permutation(np.repeat(np.arange(sites), rng.integers(1, 6, sites)))
    table = places(rng, sites).iloc[plot].reset_index(drop=True).assign(plot=plot, wind=rng.normal(5, 2, len(plot)))
    beta = rng.normal([0.3, 0.8, 1.5, -0.35], [0.5, 0.3, 0.3, 0.05], (species, 4))
    x = table.groupby("plot")[["x"]].first().to_numpy()
    eta = beta[:, 0] + x * beta[:, 1] + rng.normal(size=(sites, 1)) * rng.normal(0, loading, species)
    there = rng.random(eta.shape) < special.expit(eta)
    detection = special.expit(beta[:, 2] + table[["wind"]].to_numpy() * beta[:, 3])
    y = np.where(rng.random(detection.shape) < 0.03, np.nan, there[plot] & (rng.random(detection.shape) < detection))
    return survey_of(y, table), beta, there


def site_terms(values, y, sites):
    """For each site, the chance of its visits and of being occupied; and of its visits and being empty."""
    chance = special.expit(values[2] + values[3] * sites["wind"])
    history = (chance**y * (1 - chance) ** (1 - y)).groupby(sites["plot"]).prod()
    occupied = special.expit(values[0] + values[1] * sites["x"].groupby(sites["plot"]).first())
    return occupied * history, (1 - occupied) * (y.groupby(sites["plot"]).sum() == 0)


OCCUPANCY = {"family": "occupancy", "visits": "plot", "detection": "~ wind"}


def test_occupancy_is_the_maximum_of_its_likelihood():
    survey = visited(species=1)[0]
    fit, y = sy.Model("~ x", **OCCUPANCY, pooling=False).fit(survey), survey.species["sp0"]

    def loss(values):
        return -np.log(sum(site_terms(values, y, survey.sites))).sum()

    best, ours = optimize.minimize(loss, np.zeros(4)), pd.concat([fit.coefficients(), fit.parameters()])
    steps = 1e-3 * np.eye(4)
    bend = [[sum(s * t * loss(best.x + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps] for b in steps]
    assert fit.parameters().index.tolist() == ["detection(Intercept)[sp0]", "detection(wind)[sp0]"]
    np.testing.assert_allclose(ours["estimate"], best.x, atol=5e-3)
    np.testing.assert_allclose(ours["se"], np.linalg.inv(np.array(bend) / 4e-6).diagonal() ** 0.5, rtol=0.02)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-3)
    there, empty = site_terms(best.x, y, survey.sites)
    np.testing.assert_allclose(fit.occupancy()["sp0"], there / (there + empty), atol=0.02)
    new = pd.DataFrame({"x": [-1.0, 1.0]})
    occupied = special.expit(best.x[0] + best.x[1] * new["x"])
    np.testing.assert_allclose(fit.occupancy(new, 0.9)["estimate", "sp0"], occupied, atol=0.015)
    np.testing.assert_allclose(
        fit.predict(new, at={"wind": 4})["sp0"], occupied * special.expit(best.x[2:] @ [1, 4]), atol=2e-3
    )
    criterion = fit.loo()
    assert len(criterion.pointwise) <= 150
    assert criterion.elpd == pytest.approx(fit.loglik - 4, abs=1.5)


def test_both_engines_see_through_missed_detections(tmp_path):
    survey, beta, there = visited(loading=0.8)
    model = sy.Model("~ x + latent(1)", **OCCUPANCY)
    fit, post = model.fit(survey), model.sample(survey, 2, 300, seed=1, jobs=1)
    assert (survey.species.groupby(survey.sites["plot"]).max().mean(axis=None)) < there.mean() - 0.1
    for result in (fit, post):
        detection = result.parameters().filter(like="detection", axis=0)
        estimate, se = (
            np.c_[grid(result, name), detection[name].to_numpy().reshape(2, -1).T] for name in ("estimate", "se")
        )
        assert np.sqrt(np.mean(((estimate - beta) / se) ** 2)) < 1.4
        assert result.occupancy().mean(axis=None) == pytest.approx(there.mean(), abs=0.03)
        assert len(result.ordination().query("kind == 'site'")) == 150
    assert stats.kstest(post.residuals().stack().dropna(), "norm").pvalue > 1e-3
    detected = post.simulate(20, seed=1).groupby(survey.sites["plot"]).max().mean(axis=None)
    assert detected == pytest.approx(survey.species.groupby(survey.sites["plot"]).max().mean(axis=None), abs=0.03)
    fit.save(tmp_path / "visits.nc")
    pd.testing.assert_frame_equal(sy.load(tmp_path / "visits.nc").occupancy(), fit.occupancy())
    assert (sy.cross_validate(fit, 2).folds.groupby(survey.sites["plot"]).nunique() == 1).all()


def test_one_response_from_a_plain_table(tmp_path):
    for survey, options in (
        (visited(species=1)[0], OCCUPANCY),
        (hurdle_survey(HURDLES["hurdle_gamma"], species=1)[0], {"family": "hurdle_gamma"}),
    ):
        table, model = survey.sites.assign(y=survey.species["sp0"]).reset_index(drop=True), sy.Model("y ~ x", **options)
        fit, post = model.fit(table), model.sample(table, 2, 400, seed=1, jobs=1)
        np.testing.assert_allclose(grid(fit), grid(sy.Model("~ x", **options, pooling=False).fit(survey)))
        assert (np.abs(grid(fit) - grid(post)) < 0.5 * grid(post, "se")).all(axis=None)
        fit.save(tmp_path / "one.nc")
        np.testing.assert_allclose(sy.load(tmp_path / "one.nc").predict(table), fit.predict(table))


def test_everything_after_the_fit():
    survey = hurdle_survey(HURDLES["hurdle_gamma"], 60, 6, loading=0.4)[0]
    every_answer(sy.Model("~ x + zone + latent(1)", "hurdle_gamma", presence="~ w").fit(survey), survey.sites[:5])
    survey = visited(40, 6, loading=0.8)[0]
    every_answer(sy.Model("~ x + zone + latent(1)", **OCCUPANCY).fit(survey), survey.sites[:5])


def test_a_term_is_tested_in_both_parts_of_a_hurdle():
    fit = sy.Model("~ x + w + zone", "hurdle_gamma").fit(hurdle_survey(HURDLES["hurdle_gamma"], 100, 6)[0])
    assert (
        max(fit.test(term, resamples=199).p_value for term in ("x", "w"))
        < 0.01
        < fit.test("zone", resamples=199).p_value
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ wind", OCCUPANCY, "'wind' differs between the visits to plot .* Move it to detection="),
        ("~ x", OCCUPANCY | {"visits": "wind"}, "Every 'wind' has one row"),
        ("~ x", OCCUPANCY | {"detection": "~ (1 | zone)"}, "detection= takes plain terms"),
        ("~ x", {"family": "occupancy"}, "goes with visits="),
        ("~ x", {"family": "binomial", "detection": "~ wind"}, "goes with visits="),
        ("~ x", {"family": "gamma", "presence": "~ w"}, "second formula of a hurdle"),
        ("~ x", {"family": {"sp0": "occupancy", "*": "poisson"}}, "cannot be mixed"),
        ("~ x", {"family": {f"sp{j}": "binomial" for j in range(3)} | {"*": "hurdle_gamma"}}, "names every species"),
        ("sp0 ~ x + (1 | zone)", {"family": "hurdle_gamma"}, "share nothing"),
    ],
)
def test_mistakes(formula, options, message):
    with pytest.raises(sy.SympatryError, match=message):
        sy.Model(formula, **options).fit(visited(20, 3)[0])
