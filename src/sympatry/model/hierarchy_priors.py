"""Matches the user's priors to a one-response model's parameters by name, and supplies the defaults."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.model.distributions import Distribution, parse_distribution
from sympatry.model.structures import Parameter

SLOPE_SCALES, INTERCEPT_SCALES = 2.5, 5.0
"""A default prior's sd, in large effects on eta."""
CENTRED_INTERCEPT = "Intercept, at the covariates' means"


def _squeezed(name: str) -> str:
    return "".join(name.replace("(Intercept)", "Intercept").replace("^", "**").split())


def match_priors(given: Mapping[str, str], names: list[str]) -> dict[str, Distribution]:
    """Spaces do not matter, and "rho" will do where there is only one."""
    known = {_squeezed(name): name for name in names}
    if len(rhos := [name for name in names if name.startswith("rho(")]) == 1:
        known.setdefault("rho", rhos[0])
    matched = {}
    for name, text in given.items():
        if _squeezed(str(name)) not in known:
            offer = suggestion(str(name), names)
            everything = f" Its parameters are {listing(names, 20)}." if offer.startswith("Did") else ""
            raise SympatryError(
                f"There is a prior for {name!r}, but the model has no such parameter. {offer}{everything}"
            )
        matched[known[_squeezed(str(name))]] = parse_distribution(text, str(name))
    return matched


def with_priors(parameters: list[Parameter], given: Mapping[str, Distribution]) -> list[Parameter]:
    """For the parameters of one structure. An LKJ prior on any of its correlations is for their whole matrix."""
    correlations = [parameter.name for parameter in parameters if parameter.extra_shape is not None]
    chosen = {given[name] for name in correlations if name in given}
    if len(correlations) > 1 and chosen:
        if len(chosen) > 1 or next(iter(chosen)).name != "lkj":
            raise SympatryError(f"{listing(correlations)} form one matrix, so they take one prior, lkj(shape).")
        given = {**given, **dict.fromkeys(correlations, chosen.pop())}
    return [_checked(replace(p, prior=given[p.name])) if p.name in given else p for p in parameters]


def _checked(parameter: Parameter) -> Parameter:
    prior, low, high = parameter.prior, parameter.low, parameter.high
    if prior.fixed is not None:
        suits = low < prior.fixed < high or (prior.fixed == 0 and parameter.name.startswith(("rho(car", "rho(ar1")))
    elif prior.name == "lkj":
        suits = parameter.extra_shape is not None
    elif prior.name == "gamma_precision":
        suits = high == np.inf
    else:
        suits = max(low, prior.support[0]) < min(high, prior.support[1])
    if not suits:
        raise SympatryError(f"{parameter.name} lies between {low:g} and {high:g}, so it cannot have the prior {prior}.")
    return parameter


def check_coefficient_prior(name: str, prior: Distribution) -> None:
    if not prior.is_bell:
        raise SympatryError(
            f"The coefficient {name!r} cannot have the prior {prior}. Use normal, student_t, uniform, flat or fixed."
        )


def default_normal(mean: float, sd: float) -> Distribution:
    """Rounded, so that what the summary prints is the prior exactly."""
    return Distribution(
        "normal", (float(f"{round(mean, 3 - int(np.floor(np.log10(sd)))) + 0:.6g}"), float(f"{sd:.3g}"))
    )


def default_sds(working_to_user: Floats, scale: float) -> Floats:
    """Each slope's sd is so many large effects per sd of its covariate, given the other covariates."""
    return np.asarray(SLOPE_SCALES * scale * np.linalg.norm(working_to_user, axis=1))
