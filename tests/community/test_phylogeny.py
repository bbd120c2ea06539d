"""Trees as correlation matrices, and both engines with one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from simulation import KINDS, grid, law, random_tree

import sympatry as sy
from sympatry.data.trees import read_tree
from sympatry.model.kinship import Correlation, Kinship


def matrix_of(tree, rho=1.0):
    correlation = Correlation(Kinship(tree), rho)
    matrix = np.linalg.inv(correlation.solve(np.eye(len(tree.node))))
    assert correlation.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-6)
    return matrix


def names(count):
    return pd.Index([f"sp{number}" for number in range(count)])


@pytest.mark.parametrize("rho", [0.0, 0.4, 1.0])
def test_a_pruned_tree_and_its_matrix_give_the_brownian_correlation(rho):
    text, exact = random_tree(np.random.default_rng(0), 25)
    kept = [7, 3, 20, 11, 12, 0]
    wanted = rho * exact[np.ix_(kept, kept)] + (1 - rho) * np.eye(6)
    matrix = pd.DataFrame(exact, names(25), names(25)).iloc[::-1]
    for source in (text, matrix, matrix.assign(name=matrix.index, note="x").reset_index(drop=True)):
        np.testing.assert_allclose(matrix_of(read_tree(source, names(25)[kept], None), rho), wanted, atol=1e-7)


def test_newick_as_programs_write_it(tmp_path):
    text = "[&R] (('Parus major':1,Parus_ater:1,(x:0.5,y:3):0)0.98:1[&rate=2],\n 'it''s':2e0)root:5;\n"
    (tmp_path / "tree.nwk").write_text(text, encoding="utf-8-sig")
    tree = read_tree(tmp_path / "tree.nwk", pd.Index(["Parus_major", "Parus ater", "y", "it's"]), None)
    far = 1 / np.sqrt(8)
    np.testing.assert_allclose(
        matrix_of(tree), [[1, 0.5, far, 0], [0.5, 1, far, 0], [far, far, 1, 0], [0, 0, 0, 1]], atol=1e-9
    )


def test_a_ladder_of_thousands_of_tips():
    text = "(" * 4999 + "sp0:1" + "".join(f",sp{tip}:{tip}):1" for tip in range(1, 5000)) + ";"
    np.testing.assert_allclose(matrix_of(read_tree(text, names(5000)[[0, 1000]], None))[0, 1], 3999 / 4999)


def test_taxonomy():
    traits = pd.DataFrame({"genus": ["a", "a", "b", "c", None], "family": list("AAABB")}, names(5))
    shared = matrix_of(read_tree(["genus", "family"], names(5), traits)) * 3
    np.testing.assert_allclose(shared[[0, 0, 0, 3], [1, 2, 3, 4]], [2, 1, 0, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(sp0:1,spp1:1);", "Only in the species table: 'sp1'.*Is 'sp1' the same as 'spp1'"),
        ("(sp0,sp1);", "no length"),
        ("(sp0:1,sp1:1,sp1:2);", "'sp1' more than once"),
        ("(sp0:1,sp1:-1);", "negative"),
        ("(sp0:1,sp1:1);(sp0:1,sp1:1);", "more than one tree"),
        ("((sp0:1,sp1:1);", "for every"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(sy.SympatryError, match=message):
        read_tree(text, names(2), None)


@given(st.lists(st.sampled_from([*"((()),,:;'[] ", "sp0:1", "sp1:2", ":0", ":1", "x"]), max_size=14))
def test_any_text_is_a_tree_or_a_clear_error(parts):
    try:
        tree = read_tree("(" + "".join(parts), names(2), None)
    except sy.SympatryError:
        return
    np.testing.assert_allclose(matrix_of(tree, 0.5).diagonal(), 1)


def related_survey(kind, seed, species, rows, rho=0.7, rank=0):
    rng = np.random.default_rng(seed)
    text, correlation = random_tree(rng, species)
    root = np.linalg.cholesky(rho * correlation + (1 - rho) * np.eye(species))
    beta = [0, 0.3] + root @ rng.normal(0, [0.8, 0.5], (species, 2))
    sites = pd.DataFrame({"x": rng.normal(size=rows)}).rename_axis("site")
    eta = np.c_[np.ones(rows), sites] @ beta.T + rng.normal(size=(rows, rank)) @ rng.normal(0, 0.5, (rank, species))
    y = pd.DataFrame(law(kind, eta).rvs(random_state=rng), sites.index, names(species), float)
    y["sp0"] = np.nan
    return sy.read_survey(y, sites, tree=text), beta, correlation


def test_a_gaussian_fit_is_the_dense_normal_model():
    survey, _, correlation = related_survey("gaussian", 1, 30, 25)
    fit = sy.Model("~ x", "gaussian").fit(survey)
    x, seen = np.c_[np.ones(25), survey.sites["x"]], survey.species.T.notna().to_numpy().ravel()
    parameters, mean = fit.parameters()["estimate"], np.tile(fit.community_effects()["estimate"], 30)
    design, y = np.kron(np.eye(30), x)[seen], survey.species.T.to_numpy().ravel()[seen]
    noise = np.diag(np.repeat(parameters.filter(like="sigma") ** 2, 25)[seen])
    spread = fit.parameter_draws()["V"][0]

    def prior(rho):
        return np.kron(rho * correlation + (1 - rho) * np.eye(30), spread)

    def merit(rho):
        """With the community's means integrated out, and the weak prior."""
        covariance = design @ (prior(rho) + np.kron(np.ones((30, 30)), 100 * np.eye(2))) @ design.T + noise
        return stats.multivariate_normal(design @ mean, covariance).logpdf(y) + np.log(rho * (1 - rho)) / 2

    rho = parameters["rho"]
    assert fit.converged
    assert merit(rho) > max(merit(rho - 0.01), merit(rho + 0.01))
    gain = prior(rho) @ design.T @ np.linalg.inv(design @ prior(rho) @ design.T + noise)
    np.testing.assert_allclose(fit.coefficients()["estimate"], mean + gain @ (y - design @ mean), atol=2e-3)
    errors = np.sqrt((prior(rho) - gain @ design @ prior(rho)).diagonal())
    np.testing.assert_allclose(fit.coefficients()["se"], errors, rtol=0.06)  # ours allow for the mean's error too


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.95])
def test_the_interval_of_the_signal_is_that_of_the_dense_restricted_likelihood(rho):
    """Large counts measure each species' level all but exactly."""
    rng = np.random.default_rng(1)
    text, correlation = random_tree(rng, 60)
    levels = np.linalg.cholesky(rho * correlation + (1 - rho) * np.eye(60)) @ rng.normal(size=60)
    counts = pd.DataFrame(rng.poisson(np.exp(levels), (3000, 60)), columns=names(60)).rename_axis("site")
    fit = sy.Model("~ 1", "poisson").fit(sy.read_survey(counts, tree=text))

    def profile(rho):
        def loss(log_variance):
            variance = np.exp(log_variance)
            covariance = variance * (rho * correlation + (1 - rho) * np.eye(60)) + np.diag(1 / counts.sum()) + 2.5**2
            prior = -(log_variance + 0.5 / variance) / 2
            return -stats.multivariate_normal(cov=covariance).logpdf(np.log(counts.mean())) - prior

        return -optimize.minimize_scalar(loss, bounds=(-3, 3)).fun

    values = np.array([profile(rho) for rho in np.linspace(0, 1, 101)])
    inside = np.flatnonzero(values > values.max() - stats.chi2.ppf(0.95, 1) / 2) / 100
    np.testing.assert_allclose(fit.parameters().loc["rho", ["lower", "upper"]], inside[[0, -1]], atol=0.02)


def test_the_signal_is_covered_and_is_not_put_at_zero_when_weak():
    truths, model = np.repeat([0.1, 0.3, 0.5, 0.8, 0.95], 20), sy.Model("~ x", **KINDS["probit"])
    surveys = (related_survey("probit", seed, 40, 60, rho)[0] for seed, rho in enumerate(truths))
    found = pd.DataFrame([model.fit(survey).parameters().loc["rho"] for survey in surveys])
    assert ((found["lower"] <= truths) & (truths <= found["upper"])).mean() >= 0.9
    assert found["estimate"].min() > 0.01 and abs((found["estimate"] - truths).mean()) < 0.04


def test_the_bound_counts_the_tree_once():
    """With large counts the likelihood is all but quadratic, so the bound is the dense normal evidence."""
    rng = np.random.default_rng(0)
    text, correlation = random_tree(rng, 20)
    counts = rng.poisson(np.exp(7 + np.linalg.cholesky(correlation) @ rng.normal(0, 0.3, 20)), (2, 20))
    fit = sy.Model("~ 1", "poisson").fit(
        sy.read_survey(pd.DataFrame(counts, columns=names(20)).rename_axis("site"), tree=text)
    )
    (sd, rho), means = fit.parameters()["estimate"], counts.mean(0)
    spread = sd**2 * (rho * correlation + (1 - rho) * np.eye(20)) + np.diag(1 / (2 * means))
    exact = stats.poisson.logpmf(counts, means).sum() + np.log(np.pi / means).sum() / 2
    exact += stats.multivariate_normal(np.full(20, fit.community_effects()["estimate"].item()), spread).logpdf(
        np.log(means)
    )
    assert [fit.bound, fit.loglik] == pytest.approx([exact, exact], abs=0.03)


@pytest.mark.parametrize("rho", [0.0, 0.8])
@pytest.mark.parametrize("engine", ["fit", "sample"])
def test_the_signal_and_the_coefficients_are_recovered(engine, rho, tmp_path):
    survey, beta, _ = related_survey("probit", 2, 150, 120, rho, rank=1)
    model = sy.Model("~ x + latent(1)", **KINDS["probit"])
    result = model.fit(survey) if engine == "fit" else model.sample(survey, seed=1)
    assert result.converged
    assert result.parameters()["estimate"]["rho"] == pytest.approx(rho, abs=0.17)
    assert result.parameters()["upper"]["rho"] - result.parameters()["lower"]["rho"] < 0.45
    assert 0.9 < ((grid(result, "lower") < beta) & (beta < grid(result, "upper"))).mean(axis=None) < 0.99
    result.save(tmp_path / "fit.nc")
    opened = sy.load(tmp_path / "fit.nc")
    assert opened.summary() == result.summary()
    pd.testing.assert_frame_equal(*(each.predict(survey.sites[:3], interval=0.9) for each in (opened, result)))
