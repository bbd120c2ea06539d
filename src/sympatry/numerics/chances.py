"""Probabilities of presence for many draws, averaged over a normal eta. This loop is nearly all of a map's time.

Tails are taken in single precision, which is right to a millionth of the smaller of p and 1 - p.
"""

from typing import Any

import numpy as np

from sympatry.arrays import Floats
from sympatry.numerics.compiling import compiled, inlined
from sympatry.numerics.elementary import exp, log_normal_density, mills_ratio, select
from sympatry.numerics.quadrature import nodes_needed, normal_rule


@inlined
def _normal_cdf(t: float) -> float:
    single: Any = np.float32(t)
    tail = np.float64(mills_ratio(abs(single)) * exp(log_normal_density(single)))
    return select(t < 0, tail, 1 - tail)


@compiled
def _probit(eta: Floats, scale: Floats, total: Floats) -> None:
    for s in range(len(eta)):
        for j in range(eta.shape[1]):
            cells, scales, sums = eta[s, j], scale[s % len(scale), j % scale.shape[1]], total[j]
            if len(scales) == 1:
                common = scales[0]
                for i in range(len(cells)):
                    cells[i] = value = _normal_cdf(cells[i] * common)
                    sums[i] += value
            else:
                for i in range(len(cells)):
                    cells[i] = value = _normal_cdf(cells[i] * scales[i])
                    sums[i] += value


@compiled
def _logit(eta: Floats, sd: Floats, nodes: Floats, weights: Floats, total: Floats) -> None:
    centres, spreads, tails = np.empty((3, eta.shape[2]), np.float32)
    for s in range(len(eta)):
        for j in range(eta.shape[1]):
            cells, sds, sums = eta[s, j], sd[s % len(sd), j % sd.shape[1]], total[j]
            for i in range(len(cells)):
                centres[i], spreads[i], tails[i] = abs(cells[i]), sds[i if len(sds) > 1 else 0], 0
            for k in range(len(nodes)):
                node, weight = nodes[k], weights[k]
                for i in range(len(cells)):
                    tails[i] += weight / (np.float32(1) + exp(centres[i] + node * spreads[i]))
            for i in range(len(cells)):
                cells[i] = value = select(cells[i] < 0, np.float64(tails[i]), 1 - np.float64(tails[i]))
                sums[i] += value


def add_chances(link: str, eta: Floats, variance: Floats, total: Floats) -> Floats:
    """Overwrites eta (draws, species, rows) with the probabilities, and adds their sum over draws to `total`."""
    eta, variance = np.ascontiguousarray(eta, float), np.array(variance, float, order="C", ndmin=3)
    if link == "probit":
        _probit(eta, (1 + variance) ** -0.5, total)
    else:
        nodes, weights = normal_rule(int(nodes_needed(variance.max() / 2)))
        _logit(eta, np.sqrt(variance), nodes.astype(np.float32), weights.astype(np.float32), total)
    return eta
