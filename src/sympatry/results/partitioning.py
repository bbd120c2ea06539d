"""Where each response's variance comes from, over the fitted rows and on the scale of eta."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError
from sympatry.model.rows import Rows
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.additive import Additive
from sympatry.results.community_terms import Effect
from sympatry.results.hurdles import part_of
from sympatry.results.shares import (
    RESIDUAL,
    Groups,
    basis_of,
    centred,
    fixed_parts,
    fixed_variances,
    part_names,
    root_of,
    share_table,
)
from sympatry.results.summaries import value_columns

_CELLS = 2**20


def _moments(effect: Effect) -> tuple[Floats, Floats]:
    """The mean and the variance (draws, species) of a term's values over the rows."""
    if not effect.factors:
        return effect.own_mean.mean(2), effect.own_mean.var(2)
    columns = np.array(effect.columns(effect.values), float, order="C")
    means = columns.mean(2, keepdims=True)
    covariance = columns @ columns.swapaxes(1, 2) / columns.shape[2] - means * means.swapaxes(1, 2)
    variance = np.einsum("sja,sja->sj", effect.loadings @ covariance, effect.loadings)
    return (effect.loadings @ means)[..., 0], np.maximum(variance, 0)


def mean_predictor(result: Additive, rows: Rows, draws: Draws) -> Floats:
    """The covariates' and the offset's part of eta (draws, responses), averaged over the rows."""
    parts = [draws["beta"][:, species] @ design.mean(0) for species, design in result.species_designs(rows)]
    return np.asarray(np.hstack(parts) + rows.offset.mean())


def _noise(result: Additive, draws: Draws, level: Floats, spread: Floats) -> Floats:
    """The family's own variance on the link scale, at each response's mean over the rows (Nakagawa et al. 2017)."""
    rows = result.setup.training
    law = result.law(rows[np.argsort(rows.offset, kind="stable")[[len(rows.offset) // 2]]], draws)
    typical = level + spread / 2 * law.log_link[:, 0]
    if any(term.quadratic for term in result.random):  # eta is then skewed to the left, and that mean far too high
        seen = np.log(np.fmax(result.observed().mean().to_numpy(float), 0.5 / len(rows.offset)))
        typical = np.where(law.log_link[:, 0], seen, typical)
    noise = law.link_variance(typical[..., None])[..., 0]
    # A Gaussian row's weight divides its variance. Trials do not count: the share is of one trial's variance.
    return np.asarray(noise * (np.mean(1 / rows.weight[rows.weight > 0]) if result.family.has_units else 1))


def variances(result: Additive, groups: Groups = None, presence: bool = False) -> tuple[list[str], Floats]:
    """The names of the parts, the residual last, and their variances (draws, responses, parts)."""
    rows, draws, terms = result.setup.training, result.parameter_draws(), result.fixed_terms(presence)
    rows, beta, parts = rows.presence if presence else rows, draws["beta"], fixed_parts(terms, groups)
    names = part_names(parts, [*(term.label for term in result.random), RESIDUAL])
    values, count = np.zeros((len(names), *beta.shape[:2])), len(names) - len(result.random) - 1
    for species, design in result.species_designs(rows):
        values[:count, :, species] = fixed_variances(design, terms, parts, beta[:, species])
    own, level = any(term.loadings == "own" for term in result.random), mean_predictor(result, rows, draws)
    step = max(_CELLS // (len(rows.offset) * (beta.shape[1] if own else 4)), 1)
    for batch in (slice(start, start + step) for start in range(0, len(beta), step)):
        effects = result.term_effects(rows, {name: part[batch] for name, part in draws.items()})
        for number, effect in enumerate(effects, count):
            mean, values[number, batch] = _moments(effect)
            level[batch] += mean
    if presence:
        values[-1] = [one.link.variance for one in result.setup.family.binary.each(beta.shape[1])]
    else:
        values[-1] = _noise(result, draws, level, values[:-1].sum(0))
    return names, np.moveaxis(values, 0, 2)


def partition(
    result: Additive, groups: Groups = None, residual: bool = True, average: bool = False, presence: bool = False
) -> pd.DataFrame:
    """Each response's shares of variance on the link scale, which sum to one, with 95 % intervals.

    A covariate's share is what no other could explain. What correlated covariates explain together is a part of its
    own, which is negative where their effects cancel. Each random term and the family's own noise follow.

    groups: sets of covariates or terms to count as one, by name.
    residual: False leaves the noise out, as Hmsc does.
    average: True gives the mean shares over the responses.
    presence: True partitions a hurdle's presences, and not its amounts.
    """
    species = part_of(result, presence)[1]
    with one_blas_thread():
        names, values = variances(result, groups, presence)
    return share_table([result.responses[j] for j in species], names, values[:, species], residual, average)


def trait_shares(result: Additive) -> pd.DataFrame:
    """How much of the differences between species the traits explain: in each coefficient, and in all together.

    It is the adjusted R² of a regression of the species' values on their traits. The intercept is taken at the
    covariates' means, and "all terms" is of the species' responses to the covariates over the fitted rows.
    """
    if result.model.traits is None:
        raise SympatryError("The model has no traits. Give Model a formula for them, such as traits='~ height'.")
    setup, draws = result.setup, result.parameter_draws()
    names = result.labels["specific_term"]
    beta, root = draws["beta"][..., : len(names)].copy(), root_of(centred(setup.training.covariates)[:, : len(names)])
    responses = beta @ root.T
    if names[0] == "Intercept":
        beta[..., 0] = mean_predictor(result, setup.training, draws)
    basis = basis_of(setup.traits.values - setup.traits.values.mean(0))
    species, spare = len(basis), len(basis) - basis.shape[1] - 1
    if spare < 1:
        raise SympatryError("There are as many trait columns as species, so the traits explain everything.")
    values = np.concatenate([beta, responses], axis=2)
    values -= values.mean(1, keepdims=True)
    sums = np.array([(values**2).sum(1), ((basis.T @ values) ** 2).sum(1)])
    together = [sums[..., len(names) :].sum(2, keepdims=True)] * bool(root.any())
    total, explained = np.concatenate([sums[..., : len(names)], *together], axis=2)
    shares = np.clip(1 - (1 - explained / np.maximum(total, 1e-300)) * (species - 1) / spare, 0, 1)
    table = pd.DataFrame({"term": names + ["all terms"] * len(together), **value_columns(shares)})
    return table.drop(np.flatnonzero(~setup.applies.all(0))).reset_index(drop=True)
