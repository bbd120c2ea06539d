"""The sections of a fitted community."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from sympatry.errors import SympatryError
from sympatry.evaluation.predictive_checks import predictive_check
from sympatry.graph.community import community_graph
from sympatry.plots.style import on_scale
from sympatry.report.blocks import Chart, Section, Table
from sympatry.results.community import CommunityResult
from sympatry.results.sampled import Sampled

_PAIRS = 25
_SAMPLED_ONLY = ("shrinkage", "phylogenetic", "sd of shared")


def effects(result: CommunityResult) -> Iterator[Section]:
    over = "the population from which the species come" if result.model.pooling else "these species"
    chart = Chart(f"Each term's mean effect over {over}. Grey intervals cover zero.", result.plot.community_effects)
    yield Section("Community effects", [chart, Table("Community effects", result.community_effects())])
    if result.model.traits:
        caption = "Red: species with more of the trait (row) respond more positively to the covariate (column)."
        table = Table("Trait effects", result.trait_effects())
        blocks: list[Chart | Table] = [Chart(caption, result.plot.trait_effects), table]
        with suppress(SympatryError):  # too few species for so many traits
            blocks.append(Table("Share of the differences between species that traits explain", result.trait_shares()))
        yield Section("Trait effects", blocks)


def priors(result: CommunityResult) -> Iterator[Section]:
    if not isinstance(result, Sampled) and not result.model.pooling:
        yield Section("Priors", ["There are none: this is a fit by likelihood, with each species on its own."])
        return
    text = f"These are the {result.setup.prior.name} priors. They apply to standardised covariates and traits."
    if not isinstance(result, Sampled):
        text += " A fit by likelihood takes them as weak penalties, and its loadings are normal."
    nodes = community_graph(result.model, result.setup).nodes
    known = [(node.label, prior.label) for node in nodes for prior in node.parents if prior.kind == "constant"]
    rows = [(" of ".join(name.split("\n")), prior) for name, prior in known]
    if not isinstance(result, Sampled):
        rows = [row for row in rows if not row[0].startswith(_SAMPLED_ONLY)]
    yield Section("Priors", [text, Table("Priors", pd.DataFrame(rows, columns=["unknown", "prior"]).drop_duplicates())])


def _strongest_pairs(result: CommunityResult, term: str) -> pd.DataFrame:
    """By the size of the estimate, which for a species with small or uncertain loadings is near zero."""
    matrix = result.associations(term)
    first, second = np.triu_indices(len(matrix), 1)
    order = np.argsort(-matrix.to_numpy()[first, second], kind="stable")
    kept = order if len(order) <= 2 * _PAIRS else np.r_[order[:_PAIRS], order[-_PAIRS:]]
    pairs = pd.DataFrame({"species": matrix.index[first[kept]], "with": matrix.index[second[kept]]})
    return pairs.merge(result.association_pairs(term, species=matrix.index[np.unique([first[kept], second[kept]])]))


def special_terms(result: CommunityResult) -> Iterator[Section]:
    for term in result.random:
        if term.on:
            text = "How each axis of the ordination changes with each covariate, in the covariate's own units."
            table = Table("Canonical coefficients", result.canonical_coefficients(term.label))
            yield Section(f"Covariates of {term.label}", [text, table])
        if term.quadratic:
            caption = "Where each species peaks on the first axis. One without a dot peaks far beyond the sites."
            chart = Chart(caption, partial(result.plot.optima, term.label))
            yield Section(f"Optima: {term.label}", [chart, Table("Optima and tolerances", result.optima(term.label))])
        if term.loadings == "shared":
            text = f"How far each unit differs from the average for all species alike, {on_scale(result.family)}."
            yield Section(f"Groups: {term.label}", [text, Table("Effects", result.group_effects(term.label))])
    if result.model.parsed.selected:
        chart = Chart("The probability that each species has each term of select().", result.plot.inclusion)
        yield Section("Selection of terms", [chart, Table("Inclusion probabilities", result.inclusion().reset_index())])


def predictive_checks(result: CommunityResult) -> Iterator[Section]:
    text = (
        "Data sets were simulated from the fitted model (seed 0). Lower and upper hold 95 %, and p is the share "
        "above the observed value. A p near 0 or 1 marks something that the model cannot reproduce."
    )
    chart = Chart("A bar for each species. It should cross the grey line.", result.plot.predictive_check)
    yield Section(
        "Predictive check", [text, Table("Observed and simulated statistics", predictive_check(result)), chart]
    )


def latent_structure(result: CommunityResult) -> Iterator[Section]:
    for term in result.latent_terms:
        title = "Ordination and associations" + f": {term}" * (len(result.latent_terms) > 1)
        pairs = _strongest_pairs(result, term)
        if not pairs["estimate"].any():
            yield Section(title, [f"The loadings of {term} are zero, so there is nothing to draw."])
            continue
        shares = result.factor_shares()
        biplot = (
            f"The units of {term} (sites, or groups of them) and the species, on the principal axes. Beyond what the "
            "covariates explain, a species is more common at the sites that lie in its direction from the centre. "
            "Loadings are scaled to fit, and the longest are named and ringed by their 95 % regions."
        )
        matrix = (
            "Red pairs occur together more often than the covariates explain, and blue pairs less often. An unmeasured "
            "covariate can cause this as well as an interaction, and few factors push correlations towards ±1. "
            "In the table, support is the probability that a correlation is positive."
        )
        yield Section(
            title,
            [
                Chart(biplot, partial(result.plot.ordination, term)),
                Table("Each axis's share of the term's variance", shares[shares["term"] == term].drop(columns="term")),
                Chart(matrix, partial(result.plot.associations, term)),
                Table("The most positive and most negative pairs", pairs),
            ],
        )
