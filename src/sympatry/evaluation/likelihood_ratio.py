"""The likelihood-ratio test of one fit against a larger one."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from sympatry.errors import SympatryError, listing
from sympatry.evaluation.comparing import places_among
from sympatry.results.additive import Additive
from sympatry.results.base import Result
from sympatry.results.estimated import Estimated
from sympatry.results.shares import basis_of, left_of
from sympatry.selection.fit import FixedFit
from sympatry.sur.fit import SURFit


def _likelihood(result: Result) -> tuple[float, int]:
    if isinstance(result, Estimated | SURFit | FixedFit):
        return result.loglik, result.parameter_count
    raise SympatryError(
        "A likelihood-ratio test takes two results of fit(): of a Model, a SUR without blocks or a Selection without "
        "random slopes. After sampling, use loo()."
    )


def _check_nested(small: Result, large: Result) -> bool:
    """Whether the smaller model lies on the edge of the larger one, as when a variance is zero."""
    order = places_among("smaller", small, "larger", large)
    if not (isinstance(small, Additive) and isinstance(large, Additive)):
        terms = [set(result.coefficients()[["response", "term"]].itertuples(index=False)) for result in (small, large)]
        if type(small) is not type(large) or terms[0] - terms[1]:
            raise SympatryError("The models are not nested: each has a term that the other lacks. Compare them by AIC.")
        return False
    if small.model.pooling != large.model.pooling:
        raise SympatryError("A pooled and an unpooled fit are not nested. Compare them by cross-validation.")
    ours, theirs = small.setup.training, large.setup.training[order]
    left = left_of(basis_of(np.c_[ours.covariates, ours.offset - theirs.offset]), theirs.covariates)
    if np.abs(left).max(initial=0) > 1e-6 or small.family.link.name != large.family.link.name:
        raise SympatryError(
            "The models are not nested: their links, offsets or covariates differ. Compare them by AIC."
        )
    units = {(term.loadings, term.unit_columns) for term in large.random}
    if lacking := [term.label for term in small.random if (term.loadings, term.unit_columns) not in units]:
        raise SympatryError(f"The models are not nested: the larger lacks {listing(lacking)}. Compare them by AIC.")
    same_terms = [term.label for term in small.random] == [term.label for term in large.random]
    pooled = small.model.parsed.response is None and small.model.pooling
    spreads = pooled and len(small.designs[0].names) != len(large.designs[0].names)
    return not same_terms or spreads or small.family.name != large.family.name


def likelihood_ratio(first: Result, second: Result) -> pd.DataFrame:
    """Test the fit with fewer parameters against the other, by the chi-squared law. One must be a case of the other.

    `boundary` says that the smaller sets a variance to zero, where that law is only a guide: it is conservative for one
    variance, and liberal for a latent factor. With many species and few sites it is liberal too: prefer `test`.
    """
    (small, (low, fewer)), (large, (high, more)) = sorted(
        ((result, _likelihood(result)) for result in (first, second)), key=lambda pair: pair[1][1]
    )
    boundary = _check_nested(small, large)
    if fewer == more:
        raise SympatryError(
            f"Both fits have {more} parameters, so neither is a case of the other. Compare them by AIC."
        )
    statistic = max(2 * (high - low), 0.0)
    row = {"chi_squared": statistic, "df": more - fewer, "p_value": float(chdtrc(more - fewer, statistic))}
    return pd.DataFrame([row | {"boundary": boundary}])
