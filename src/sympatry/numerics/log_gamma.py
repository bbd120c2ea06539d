"""Branch-free log-gamma functions and their first two derivatives, for compiled loops.

Gamma(x) is Gamma(x + 4) over x (x + 1) (x + 2) (x + 3), and Stirling's series is right to 1e-9 from 4 up.
"""

import math

from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import like, log, wide_log1p

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


@inlined
def _small_terms(x: float) -> tuple[float, float, float, float]:
    """The product, the series, and all of digamma and trigamma but log(x + 4)."""
    one, two, three = like(x, 1), like(x, 2), like(x, 3)
    pair, slope = x * (x + three), x + x + three
    product = pair * (pair + two)
    inverse, r = one / product, one / (x + like(x, 4))
    harmonic, s = two * slope * (pair + one) * inverse, r * r
    squares = harmonic * harmonic - two * (slope * slope + two * (pair + one)) * inverse
    series = like(x, 1 / 1260) - s * (like(x, 1 / 1680) - s * like(x, 1 / 1188))
    first = like(x, 1 / 252) - s * (like(x, 1 / 240) - s * like(x, 1 / 132))
    second = like(x, 1 / 42) - s * (like(x, 1 / 30) - s * like(x, 5 / 66))
    series = r * (like(x, 1 / 12) - s * (like(x, 1 / 360) - s * series))
    first = -r * like(x, 0.5) - s * (like(x, 1 / 12) - s * (like(x, 1 / 120) - s * first))
    second = r + s * (like(x, 0.5) + r * (like(x, 1 / 6) - s * (like(x, 1 / 30) - s * second)))
    return product, series, first - harmonic, second + squares


@inlined
def log_gamma(x: float) -> tuple[float, float, float]:
    product, series, first, second = _small_terms(x)
    shifted = x + like(x, 4)
    logarithm = log(shifted)
    value = (shifted - like(x, 0.5)) * logarithm - shifted + like(x, _LOG_ROOT_2PI) + series - log(product)
    return value, logarithm + first, second


@inlined
def log_rising(x: float, count: float) -> tuple[float, float, float]:
    """log Gamma(x + count) / Gamma(x) and its derivatives in x, without the cancellation of a large x."""
    low, high, shifted = _small_terms(x), _small_terms(x + count), x + like(x, 4)
    growth = wide_log1p(count / shifted)
    value = (shifted - like(x, 0.5)) * growth + count * (log(shifted + count) - like(x, 1))
    return value + high[1] - low[1] + log(low[0] / high[0]), growth + high[2] - low[2], high[3] - low[3]
