"""Draws of a derived quantity as columns of a table."""

import numpy as np

from sympatry.arrays import Floats


def limits(draws: Floats, coverage: float = 0.95) -> Floats:
    """The ends of the central interval, along the first axis. They are values that were drawn."""
    ordered = np.array(draws.reshape(len(draws), -1).T, order="C")
    ordered.sort()
    # A further draw falls between the k-th smallest and the k-th largest of n with chance 1 - 2k / (n + 1).
    # Undefined draws, such as the mean trait of an empty site, are sorted last and do not count.
    count = (~np.isnan(ordered)).sum(1) if np.isnan(ordered[:, -1]).any() else len(draws)
    k, each = np.maximum(np.rint((count + 1) * (1 - coverage) / 2), 1).astype(int), np.arange(len(ordered))
    return np.array([ordered[each, k - 1], ordered[each, count - k]]).reshape(2, *draws.shape[1:])


def value_columns(draws: Floats, estimate: Floats | None = None, support: bool = False) -> dict[str, Floats]:
    """Flat columns estimate, se, lower and upper (95 %); and support, the probability of being above zero."""
    lower, upper = limits(draws)
    columns = {"estimate": draws.mean(0) if estimate is None else estimate, "se": draws.std(0)}
    columns |= {"lower": lower, "upper": upper}
    if support:
        columns["support"] = (1 + np.sign(draws).mean(0)) / 2
    return {name: values.ravel() for name, values in columns.items()}
