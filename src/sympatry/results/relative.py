"""Effects on each taxon relative to the others, which is all that sequence reads can show."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, check_choice
from sympatry.results.additive import Additive
from sympatry.results.estimated import Estimated, wald

_CENTRES: dict[str, Callable[..., Floats]] = {"median": np.median, "mean": np.mean}


def relative_effects(result: Additive, centre: str = "median") -> pd.DataFrame:
    """Each taxon's coefficients less those of the typical taxon, with `p_value` and its false-discovery rate `q_value`.

    Reads are shares of a total that the sequencer sets, so a taxon that blooms makes all others seem to decline.
    The "median" is right if most taxa do not respond; the "mean" gives the effect on the centred log ratio. Each
    term's tests are adjusted together, by Benjamini and Hochberg's method.
    """
    from scipy.stats import false_discovery_control

    check_choice("centre", centre, _CENTRES)
    if len({family.link.name for family in result.family.each(len(result.responses))}) > 1:
        raise SympatryError("Relative effects compare species' coefficients, so all species need the same link.")
    own = [
        c for c, name in enumerate(result.labels["specific_term"]) if name not in ("Intercept", "presence(Intercept)")
    ]
    own = [c for c in own if result.setup.applies[:, c].all()]
    if not own:
        raise SympatryError(
            "Relative effects need a covariate with an effect for each species. Add one to the formula."
        )
    finite = ~np.isin(result.responses, getattr(result, "unbounded", []))
    if finite.sum() < 3:
        raise SympatryError("Relative effects need at least three species with finite coefficients.")
    (estimate, se), draws = result.statistics("beta")[:2, :, own], result.parameter_draws()["beta"][..., own]
    centred = draws - _CENTRES[centre](draws[:, finite], axis=1, keepdims=True)
    if isinstance(result, Estimated):  # its draws only say how centring changes the exact error
        estimate, se = estimate - _CENTRES[centre](estimate[finite], axis=0), se * centred.std(0) / draws.std(0)
    else:
        estimate, se = centred.mean(0), centred.std(0, ddof=1)
    p = 2 * special.ndtr(-np.abs(estimate) / np.maximum(se, 1e-300))
    columns = [*wald(estimate, se), p, false_discovery_control(p, axis=0)]
    keys = pd.MultiIndex.from_product(
        [result.responses, np.array(result.labels["term"])[own]], names=["response", "term"]
    )
    names = ["estimate", "se", "lower", "upper", "p_value", "q_value"]
    return pd.DataFrame({name: values.ravel() for name, values in zip(names, columns, strict=True)}, keys).reset_index()
