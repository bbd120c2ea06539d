"""The sections of a fitted community."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from sympatry.report.blocks import Chart, Section, Table
from sympatry.results.community import CommunityResult

_PAIRS = 25


def effects(result: CommunityResult) -> Iterator[Section]:
    over = "the population from which the species come" if result.model.pooling else "these species"
    chart = Chart(f"Each term's mean effect over {over}. Grey intervals cover zero.", result.plot.community_effects)
    yield Section("Community effects", [chart, Table("Community effects", result.community_effects())])
    if result.model.traits:
        caption = "Red: species with more of the trait (row) respond more positively to the covariate (column)."
        table = Table("Trait effects", result.trait_effects())
        yield Section("Trait effects", [Chart(caption, result.plot.trait_effects), table])


def _strongest_pairs(correlations: pd.DataFrame) -> pd.DataFrame:
    first, second = np.triu_indices(len(correlations), 1)
    values, names = correlations.to_numpy()[first, second], correlations.index
    order = np.argsort(-values, kind="stable")
    kept = order if len(order) <= 2 * _PAIRS else np.r_[order[:_PAIRS], order[-_PAIRS:]]
    return pd.DataFrame({"species": names[first[kept]], "with": names[second[kept]], "correlation": values[kept]})


def latent_structure(result: CommunityResult) -> Iterator[Section]:
    for term in result.latent_terms:
        title = "Ordination and associations" + f": {term}" * (len(result.latent_terms) > 1)
        pairs = _strongest_pairs(result.associations(term))
        if not pairs["correlation"].any():
            yield Section(title, [f"The loadings of {term} are zero, so there is nothing to draw."])
            continue
        biplot = (
            f"The units of {term} (sites, or groups of them) and the species, on the principal axes. Beyond what the "
            "covariates explain, a species is more common at the sites that lie in its direction from the centre. "
            "Loadings are scaled to fit, and the longest are named."
        )
        matrix = (
            "Red pairs occur together more often than the covariates explain, and blue pairs less often. An unmeasured "
            "covariate can cause this as well as an interaction, and few factors push correlations towards ±1."
        )
        yield Section(
            title,
            [
                Chart(biplot, partial(result.plot.ordination, term)),
                Chart(matrix, partial(result.plot.associations, term)),
                Table("The most positive and most negative pairs", pairs),
            ],
        )
