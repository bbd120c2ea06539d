"""A family's parameters in a model of one response, with their default priors."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.families import Family, FamilyParameter
from sympatry.model.distributions import Distribution
from sympatry.model.structures.base import Parameter, sd_parameter

_THETA_SD = 3.0


def _default(parameter: FamilyParameter) -> Distribution:
    if parameter.high < np.inf:
        return Distribution("uniform", (parameter.low, parameter.high))
    law = "normal" if parameter.low == -np.inf else "lognormal"
    return Distribution(law, (parameter.centre, _THETA_SD * parameter.width))


def family_parameters(family: Family, theta: Floats, unit: float) -> list[Parameter]:
    """`theta` is a rough estimate, and `unit` the size of a large effect on a response that has units."""
    found = []
    for parameter, start in zip(family.parameters, theta, strict=True):
        value, (low, high) = float(parameter.value(start)), parameter.reach or (parameter.low, parameter.high)
        if parameter.name in ("sigma", "dispersion"):
            usual = sd_parameter(parameter.name, unit if parameter.has_units else max(value, 1.0))
            prior, value = usual.prior, usual.start if family.is_normal else value
        else:
            prior = _default(parameter)
        found.append(Parameter(parameter.name, prior, value, low, high, note=parameter.stands_for))
    return found
