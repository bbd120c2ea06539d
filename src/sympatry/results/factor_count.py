"""Chooses the number of factors of each latent term that names none."""

from contextlib import suppress

import numpy as np

from sympatry.engines.variational.ascent import maximise
from sympatry.errors import SympatryError
from sympatry.model.community_setup import CommunitySetup
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.community_estimates import parameter_count

MOST_FACTORS, SPARE_FACTORS = 10, 2


def _criterion(setup: CommunitySetup) -> float:
    """BIC on the bound, with the rows as the sample. With pooling, the bound has already paid for the loadings."""
    community = setup.community
    return float(-2 * maximise(community, rough=True).bound + np.log(community.rows) * parameter_count(community))


def _with_one_more(setup: CommunitySetup, label: str) -> CommunitySetup | None:
    if (rank := setup.ranks.get(label, 1)) < MOST_FACTORS:
        with suppress(SympatryError):  # more factors than species, units or covariates allow
            return CommunitySetup(setup.model, setup.survey, ranks=setup.ranks | {label: rank + 1})
    return None


def with_factors_chosen(setup: CommunitySetup, spare: bool) -> CommunitySetup:
    """Add factors while the criterion falls. A sampler gets `spare` ones too, which its prior shrinks if unneeded."""
    growing = setup.open_terms
    with one_blas_thread():
        best = _criterion(setup) if growing else 0
        while growing:
            label, *growing = growing
            if (larger := _with_one_more(setup, label)) and (value := _criterion(larger)) < best:
                setup, best, growing = larger, value, [*growing, label]
    for label in setup.open_terms * SPARE_FACTORS * spare:
        setup = _with_one_more(setup, label) or setup
    return setup
