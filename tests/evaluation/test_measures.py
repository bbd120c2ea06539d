import numpy as np
import pytest
from scipy import stats

from sympatry.evaluation.measures import MEASURES, Cells
from sympatry.families import find_family


def measured(name, y, predicted, weight, family):
    with np.errstate(all="ignore"):
        return MEASURES[name].compute(Cells(y, predicted, weight, find_family(family, None), np.zeros(len(y))))


def pairwise_auc(y, p):
    differences = p[y == 1][:, None] - p[y == 0]
    return np.mean((differences > 0) + (differences == 0) / 2)


DEFINITIONS = [
    ("tjur_r2", "binomial", lambda y, p: p[y == 1].mean() - p[y == 0].mean()),
    ("auc", "binomial", pairwise_auc),
    ("deviance", "binomial", lambda y, p: -2 * stats.bernoulli.logpmf(y, p).sum()),
    ("deviance", "poisson", lambda y, p: 2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, p)).sum()),
    ("spearman", "poisson", lambda y, p: stats.spearmanr(y, p).statistic),
    ("presence_auc", "poisson", lambda y, p: pairwise_auc(y > 0, p)),
    ("present_spearman", "poisson", lambda y, p: stats.spearmanr(y[y > 0], p[y > 0]).statistic),
    ("rmse", "gaussian", lambda y, p: np.sqrt(np.mean((y - p) ** 2))),
    ("r2", "gaussian", lambda y, p: 1 - np.mean((y - p) ** 2) / y.var()),
]


@pytest.mark.parametrize(("name", "family", "definition"), DEFINITIONS)
def test_a_measure_is_its_definition_on_rows_repeated_by_their_weights(name, family, definition):
    rng = np.random.default_rng(0)
    predicted = rng.integers(1, 9, (5, 60)) / 10  # with many ties
    y = (rng.binomial(1, predicted) if family == "binomial" else rng.poisson(3 * predicted)).astype(float)
    weight = rng.integers(0, 4, y.shape)
    expected = [definition(a.repeat(w), b.repeat(w)) for a, b, w in zip(y, predicted, weight, strict=True)]
    assert measured(name, y, predicted, weight.astype(float), family) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["tjur_r2", "auc"])
def test_shares_of_trials_count_as_their_successes_and_failures(name):
    successes, trials, p = np.array([0, 2, 3, 1]), np.array([2, 5, 3, 4]), np.array([0.2, 0.5, 0.7, 0.5])
    y = np.concatenate([np.arange(n) < k for k, n in zip(successes, trials, strict=True)])
    definition = next(definition for known, _, definition in DEFINITIONS if known == name)
    found = measured(name, (successes / trials)[None], p[None], trials[None] * 1.0, "binomial")
    assert found == pytest.approx([definition(y, p.repeat(trials))])


@pytest.mark.parametrize("name", MEASURES)
def test_an_undefined_measure_is_missing(name):
    y, weight = np.array([[0.0] * 3, [1.0] * 3, [0.0] * 3]), np.array([[0.1] * 3, [0.1] * 3, [0.0] * 3])
    values = measured(name, y, np.tile([0.1, 0.2, 0.3], (3, 1)), weight, "binomial")
    needs_variation = name not in ("rmse", "deviance")
    assert np.isnan(values).tolist() == [needs_variation, needs_variation, True]
