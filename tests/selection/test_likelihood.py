"""Against enumeration, closed forms, quadrature and known truth."""

from contextlib import nullcontext
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from selection.simulated_choices import TRUTH, estimates, simulate, with_shared_pool

import sympatry as sy
from sympatry.selection.hierarchy import SelectionSetup
from sympatry.selection.locations import Locations

CHOICE = sy.Selection("used ~ x + z", "set", "animal")
CLASSICAL = sy.Selection("used ~ x + z", "set", "animal", errors="classical")


def ragged(seed, sets=40, beta=(0.8, -0.5)):
    """Sets of 2 to 6 with any number used, drawn from the exact law, in shuffled rows."""
    rng, parts = np.random.default_rng(seed), []
    for number in range(sets):
        size = rng.integers(2, 7)
        values, used = rng.standard_normal((size, 2)), np.zeros(size)
        subsets = np.array(list(combinations(range(size), rng.integers(1, size))))
        used[rng.choice(subsets, p=special.softmax((values @ beta)[subsets].sum(1)))] = 1
        parts.append(np.c_[np.full(size, number % 4), np.full(size, number // 4), used, values])
    return pd.DataFrame(rng.permutation(np.vstack(parts)), columns=["animal", "set", "used", "x", "z"])


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_exact_likelihood_matches_enumeration(seed):
    table = ragged(seed)
    fit, loglik, information, scores = CLASSICAL.fit(table), 0, 0, np.zeros((4, 2))
    for (animal, _), rows in table.groupby(["animal", "set"]):
        values = rows[["x", "z"]].to_numpy()
        sums, seen = np.sum(list(combinations(values, int(rows["used"].sum()))), 1), rows["used"].to_numpy() @ values
        loglik += seen @ fit.beta - special.logsumexp(sums @ fit.beta)
        chances = special.softmax(sums @ fit.beta)
        information += np.cov(sums.T, aweights=chances, ddof=0)
        scores[int(animal)] += seen - chances @ sums
    inverse = np.linalg.inv(information)
    assert fit.loglik == pytest.approx(loglik, abs=1e-8)
    assert scores.sum(0) == pytest.approx(0, abs=1e-7)
    assert fit.covariance == pytest.approx(inverse, rel=1e-4, abs=1e-7)
    assert CHOICE.fit(table).covariance == pytest.approx(inverse @ scores.T @ scores @ inverse * 4 / 3, 1e-4, 1e-7)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_two_alternatives_are_logistic_regression_on_differences(seed):
    table = simulate(seed, size=2)
    first, second = (table[start::2].reset_index() for start in (0, 1))
    differences = first.assign(x=first["x"] - second["x"], z=first["z"] - second["z"])
    choice = CLASSICAL.fit(table)
    for other in sy.Selection("used ~ 0 + x + z"), sy.Model("used ~ 0 + x + z", "binomial"):
        logistic = other.fit(differences)
        assert estimates(choice) == pytest.approx(estimates(logistic), rel=1e-5)
        assert estimates(choice, "se") == pytest.approx(estimates(logistic, "se"), rel=1e-5)
        assert choice.loglik == pytest.approx(logistic.loglik)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.floats(-8, 8))
def test_order_units_and_set_constants_change_nothing(seed, power):
    table, unit = simulate(seed), 10**power
    moved = table.assign(x=(table["x"] + 1e5 * table["set"]) * unit, set="s" + table["set"].astype(str))
    fit, other = CHOICE.fit(table), CHOICE.fit(moved.sample(frac=1, random_state=seed))
    assert estimates(other, "upper") * [unit, 1] == pytest.approx(estimates(fit, "upper"), rel=1e-6)


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.sampled_from(["set", None]))
def test_separation_is_found_exactly_when_a_linear_programme_finds_it(seed, choice_set):
    table = simulate(seed, animals=1, sets=3 + seed % 5, size=3).round(seed % 3)
    values, used = table[["x", "z"]].to_numpy(), table["used"].to_numpy()
    signed = (
        values[used == 1].repeat(3, 0) - values if choice_set else np.c_[used * 0 + 1, values] * (2 * used - 1)[:, None]
    )
    assume(np.linalg.matrix_rank(signed) == signed.shape[1])
    separated = optimize.linprog(-signed.sum(0), -signed, np.zeros(len(signed)), bounds=(-1, 1)).fun < -1e-7
    with pytest.raises(sy.SympatryError, match="separation") if separated else nullcontext():
        assert sy.Selection("used ~ x + z", choice_set).fit(table).converged


def test_a_large_set_matches_the_conditional_odds_ratio():
    cells = [[900, 300], [1500, 3300]]  # B(m) is about exp(3500)
    table = pd.DataFrame(np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], np.ravel(cells), 0), columns=["used", "x"])
    fit = sy.Selection("used ~ x", "set").fit(table.assign(set=1))
    assert np.exp(fit.beta[0]) == pytest.approx(stats.contingency.odds_ratio(cells).statistic, rel=1e-6)
    assert fit.null_deviance / 2 == pytest.approx(special.gammaln([6001, 1201, 4801]) @ [1, -1, -1])


def test_raw_powers_of_years_fit_like_centred_ones():
    table = simulate().assign(year=lambda t: 2000 + 3 * t["x"])
    for options in {}, {"choice_set": "set", "animal": "animal"}:
        raw, centred = (sy.Selection(f"used ~ {x} + I({x}^2)", **options).fit(table) for x in ("year", "x"))
        assert raw.loglik == pytest.approx(centred.loglik, abs=1e-6)


def test_a_known_offset_moves_its_coefficient():
    table = ragged(1)
    for options in {}, {"choice_set": "set"}:
        plain, moved = (sy.Selection(f"used ~ x{end}", animal="animal", **options) for end in ("", " + offset(2 * x)"))
        assert moved.fit(table).beta[-1] == pytest.approx(plain.fit(table).beta[-1] - 2)


def test_sampling_fractions_recover_the_probability_of_use():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 1, 400_000)
    available = rng.random(len(x)) < 0.2
    used = ~available & (rng.random(len(x)) < np.exp(-2.5 + 2 * x)) & (rng.random(len(x)) < 0.4)
    table = pd.DataFrame({"used": used, "x": x})[used | available]
    for weights in None, 50:
        fit = sy.Selection("used ~ x", sampling_fractions=(0.4, 0.2), weights=weights).fit(table)
        predicted = fit.predict(pd.DataFrame({"x": [0, 1]}))["used"].tolist()
        assert predicted == pytest.approx(np.exp([-2.5, -0.5]), rel=0.04)
    with pytest.warns(sy.SympatryWarning, match="exceeds 1"):
        sy.Selection("used ~ x", sampling_fractions=(0.04, 0.2)).fit(table)


@pytest.mark.parametrize("pooled", [False, True])
def test_clustered_intervals_cover_where_classical_ones_do_not(pooled):
    options, covered = {} if pooled else {"choice_set": "set"}, []
    for seed in range(150):
        table = with_shared_pool(seed, 8, 100, sd=0.4) if pooled else simulate(seed, sets=150, sd=0.4)
        formula = "used ~ x" if pooled else "used ~ z + x"
        fits = [sy.Selection(formula, animal="animal", errors=e, **options).fit(table) for e in (None, "classical")]
        covered.append([estimates(fit, "lower")[-1] < TRUTH["x"] < estimates(fit, "upper")[-1] for fit in fits])
    clustered, classical = np.mean(covered, 0)
    assert 0.89 < clustered < 0.99
    assert classical < 0.7


@pytest.mark.parametrize("choice_set", ["set", None])
def test_the_engines_get_exact_derivatives(choice_set):
    model = sy.Selection("used ~ x + z + (0 + x + z | animal)", choice_set, "animal")
    for table in ragged(2, 60), simulate(animals=3):
        likelihood, rng = SelectionSetup(Locations(model, table)).likelihood, np.random.default_rng(0)
        size, field = likelihood.covariates.shape[1], likelihood.field
        x, root = rng.normal(0, 0.5, size + field.size), rng.standard_normal((field.size, field.size))
        covariance = (root @ root.T / field.size)[field.layout.first, field.layout.second]

        def measures(x, likelihood=likelihood, size=size, weights=field.times * covariance):
            at = likelihood.expand(x[:size], x[size:], 0.0)
            return np.r_[at.value, at.among_u @ weights, at.beta_slope, at.u_slope]

        slopes = np.array([measures(x + step) - measures(x - step) for step in np.eye(len(x)) * 1e-5]) / 2e-5
        at, hessian = likelihood.expand(x[:size], x[size:], 0.0), -slopes[:, 2:]
        assert slopes[:, 0] == pytest.approx(measures(x)[2:], abs=1e-5)
        assert slopes[:, 1] == pytest.approx(
            np.r_[likelihood.trace_slopes(x[:size], x[size:], 0, covariance)], abs=1e-3
        )
        assert hessian[:size] == pytest.approx(np.c_[at.among_beta, at.across], abs=1e-5)
        assert hessian[size + field.layout.first, size + field.layout.second] == pytest.approx(at.among_u, abs=1e-5)


def test_the_posterior_of_random_slopes_matches_quadrature():
    table = simulate(3, animals=6, sets=12, size=4, sd=0.7)
    priors = {"x": "normal(0, 1)", "sd(x | animal)": "uniform(0, 3)"}
    post = sy.Selection("used ~ x + (0 + x | animal)", "set", "animal", priors=priors).sample(table, draws=3000, seed=1)
    slopes, means, sds = np.linspace(-8, 10, 901), np.linspace(-2, 4, 61), (np.arange(60) + 0.5) / 20
    eta = table["x"].to_numpy().reshape(6, 12, 4, 1) * slopes
    own = np.exp((special.log_softmax(eta, 2) * table["used"].to_numpy().reshape(6, 12, 4, 1)).sum((1, 2)))
    density = (stats.norm.pdf(slopes, means[:, None, None], sds[:, None]) @ own.T).prod(2) * stats.norm.pdf(means)[
        :, None
    ]
    density /= density.sum()
    assert post.converged
    for grid, weights, row in (means, density.sum(1), post.coefficients()), (sds, density.sum(0), post.parameters()):
        spread = np.sqrt(np.cov(grid, aweights=weights, ddof=0))
        assert row[["estimate", "se"]].iloc[0].tolist() == pytest.approx([grid @ weights, spread], abs=0.08 * spread)


@pytest.mark.parametrize("choice_set", ["set", None])
def test_sampling_without_random_terms_agrees_with_the_fit(choice_set):
    table, model = ragged(4, 600), sy.Selection("used ~ x + z", choice_set, "animal", errors="classical")
    fit, post = model.fit(table), model.sample(table, seed=1)
    assert (estimates(post) - estimates(fit)) / estimates(fit, "se") == pytest.approx(0, abs=0.2)
    assert estimates(post, "se") == pytest.approx(estimates(fit, "se"), rel=0.12)


def test_sampled_logistic_slopes_agree_with_the_fit():
    table = with_shared_pool(animals=30, used=100, available=300, sd=0.5)
    model = sy.Selection("used ~ x + (0 + x | animal)", animal="animal")
    fit, post = model.fit(table), model.sample(table, seed=1)
    assert (estimates(post) - estimates(fit)) / estimates(fit, "se") == pytest.approx(0, abs=0.2)
    assert estimates(post, "se")[1] == pytest.approx(estimates(fit, "se")[1], rel=0.1)
    realised = np.random.default_rng(0).normal(TRUTH["x"], 0.5, 30).std()
    assert post.converged
    assert (
        post.parameters().loc["sd(x | animal)", "lower"] < realised < post.parameters().loc["sd(x | animal)", "upper"]
    )


def test_logistic_slopes_are_not_shrunk_by_the_intercept():
    model = sy.Selection("used ~ x + (0 + x | animal)", animal="animal")
    fits = [model.fit(with_shared_pool(seed, 30, 100, 300, 0.5)) for seed in range(25)]
    assert np.mean([fit.parameters().loc["sd(x | animal)", "estimate"] for fit in fits]) == pytest.approx(
        0.5, abs=0.025
    )
    table = with_shared_pool(available=300)
    unselected = model.fit(table.assign(x=np.random.default_rng(1).standard_normal(len(table))))
    assert 0 <= unselected.null_deviance - unselected.deviance < stats.chi2.ppf(0.99, 2)


def test_a_shared_pool_is_every_animals_own():
    table = with_shared_pool(sd=0.5, used=150)
    pool, used = table[table["used"] == 0], table[table["used"] == 1]
    copied = pd.concat([used, *(pool.assign(animal=name) for name in used["animal"].unique())])
    fit = sy.Selection("used ~ x + (0 + x | animal)", animal="animal").fit(table)
    wanted = sy.Model(
        "used ~ x + (0 + x | animal) + (1 | animal)", "binomial", priors={"sd(Intercept | animal)": "fixed(1000)"}
    ).fit(copied)
    assert estimates(fit) == pytest.approx(estimates(wanted), abs=1e-3)
    assert fit.loglik == pytest.approx(wanted.loglik, abs=1e-4)
    assert fit.likelihood != sy.Selection("used ~ x", animal="animal").fit(table).likelihood
    assert "Added (1 | animal)" in fit.summary()
    rows = copied[copied["animal"] == "a3"]
    alone = optimize.minimize(
        lambda b: -special.log_expit((2 * rows["used"] - 1) * (b[0] + b[1] * rows["x"])).sum(), [0, 0]
    )
    assert fit.by_animal().query("animal == 'a3'")["estimate"].tolist() == pytest.approx(alone.x, abs=1e-4)


@pytest.mark.parametrize(("choice_set", "weights"), [("set", None), (None, None), (None, 1000)])
def test_residuals_are_normal_only_if_the_model_is_right(choice_set, weights):
    table = ragged(5, 2000, (2, 0)) if choice_set else with_shared_pool(used=300, available=4000)
    options = {"choice_set": choice_set, "animal": "animal", "weights": weights}
    right = sy.Selection("used ~ x", **options).fit(table)
    assert stats.kstest(right.residuals(), "norm").pvalue > 0.05
    assert right.worm().eval("lower < deviation < upper").mean() > 0.85
    wrong = sy.Selection("used ~ 1 + offset(-2 * x)", **options).fit(table)
    assert wrong.worm().eval("lower < deviation < upper").mean() < 0.5


def test_the_worm_band_holds_95_percent_of_order_statistics():
    band = CHOICE.fit(simulate()).worm()
    draws = np.sort(np.random.default_rng(0).standard_normal((2000, len(band)))) - band["normal"].to_numpy()
    assert (np.abs(draws) < band["upper"].to_numpy()).mean() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("weights", [None, 1000])
def test_errors_with_random_slopes_match_the_spread_over_shared_pools(weights):
    model = sy.Selection("used ~ x + (0 + x | animal)", animal="animal", weights=weights)
    slopes = pd.concat(model.fit(with_shared_pool(seed, 15, 60, 300, 0.2)).coefficients()[1:] for seed in range(80))
    assert slopes["se"].mean() == pytest.approx(slopes["estimate"].std(), rel=0.2)
    assert ((slopes["lower"] < TRUTH["x"]) & (slopes["upper"] > TRUTH["x"])).mean() > 0.88


def test_an_animals_own_interval_carries_the_pools_error():
    table = with_shared_pool(animals=6, used=3000, available=200, sd=0.3)
    fit = sy.Selection("used ~ x + (0 + x | animal)", animal="animal", weights=1000).fit(table)
    own = fit.selection_strength({"x": 1, "animal": "a0"}, {"x": 0}, log=True)
    alone = sy.Selection("used ~ x", weights=1000, errors="robust").fit(table[table["animal"].fillna("a0") == "a0"])
    assert (own["upper"] - own["lower"]).item() / 3.92 == pytest.approx(estimates(alone, "se")[1], rel=0.3)


def test_default_errors_with_weights_match_the_spread_over_samples():
    rng, model, rows = np.random.default_rng(0), sy.Selection("used ~ x", weights=1000), []
    used = np.repeat([1, 0], 300)
    for _ in range(300):
        # Tilting a standard normal by exp(0.5 x) shifts its mean to 0.5.
        table = pd.DataFrame({"used": used, "x": rng.normal(0.5 * used)})
        rows.append(model.fit(table).coefficients().iloc[1][["estimate", "se"]].astype(float))
    slopes, errors = np.transpose(rows)
    assert errors.mean() == pytest.approx(slopes.std(), rel=0.12)
    assert 0.92 <= (np.abs(slopes - 0.5) < 1.96 * errors).mean() <= 0.98
