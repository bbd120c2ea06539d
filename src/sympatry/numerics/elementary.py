"""Branch-free exp, log and normal tails for compiled loops, in single or double precision.

The C library's versions stop a loop from vectorising. These are polynomials, interpolated when first compiled.
Each keeps the precision of its argument, so constants go through `like`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from sympatry.arrays import Floats
from sympatry.numerics.compiling import inlined, intrinsic

_MANTISSA_BITS = {32: 23, 64: 52}
_MILLS_SCALE = 0.25
_LOG_2 = math.log(2)
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


@intrinsic
def like(typing: Any, model: Any, value: Any) -> Any:
    """The value in the precision of the model."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[1], value, model)

    return model(model, value), generate


def _polynomial(function: Callable[[Floats], Floats], domain: tuple[float, float], degrees: dict[int, int]) -> Any:
    """A compiled approximation of a smooth function, with a degree for each precision."""

    def define(typing: Any, x: Any) -> Any:
        series = np.polynomial.Chebyshev.interpolate(function, degrees[x.bitwidth], domain)
        coefficients = series.convert(kind=np.polynomial.Polynomial).coef.astype(float)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            def horner(terms: Floats, at: Any) -> Any:
                total = context.get_constant(x, terms[-1])
                for term in terms[-2::-1]:
                    total = builder.fadd(builder.fmul(total, at), context.get_constant(x, term))
                return total

            # Even and odd powers make two short chains, which the processor overlaps.
            square = builder.fmul(arguments[0], arguments[0])
            odd = builder.fmul(horner(coefficients[1::2], square), arguments[0])
            return builder.fadd(horner(coefficients[::2], square), odd)

        return x(x), generate

    return intrinsic(define)


def _scaled_mills(centred: Floats) -> Floats:
    from scipy.special import erfcx

    u = centred + 0.5
    ratio: Floats = math.sqrt(math.pi / 2) * erfcx((1 / u - 1) / _MILLS_SCALE / math.sqrt(2)) / u
    return ratio


_power_of_two = _polynomial(np.exp2, (-0.5, 0.5), {32: 5, 64: 11})
_atanh_ratio = _polynomial(lambda z: 2 * np.arctanh(np.sqrt(z)) / np.sqrt(z), (0, 1 / 9), {32: 4, 64: 9})
_mills = _polynomial(_scaled_mills, (-0.5, 0.5), {32: 9, 64: 19})


@intrinsic
def _whole_power_of_two(typing: Any, exponent: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, shift = ir.IntType(exponent.bitwidth), _MANTISSA_BITS[exponent.bitwidth]
        whole = builder.fptosi(arguments[0], ir.IntType(32))
        biased = builder.add(builder.sext(whole, bits), bits(2 ** (exponent.bitwidth - shift - 2) - 1))
        return builder.bitcast(builder.shl(biased, bits(shift)), arguments[0].type)

    return exponent(exponent), generate


@intrinsic
def _binary_exponent(typing: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, shift = ir.IntType(x.bitwidth), _MANTISSA_BITS[x.bitwidth]
        biased = builder.lshr(builder.bitcast(arguments[0], bits), bits(shift))
        exponent = builder.sub(biased, bits(2 ** (x.bitwidth - shift - 2) - 1))
        return builder.sitofp(builder.trunc(exponent, ir.IntType(32)), arguments[0].type)

    return x(x), generate


@intrinsic
def _largest_exponent(typing: Any, x: Any) -> Any:
    # Half the format's range, so that products of two results are neither infinite nor (slow) subnormal numbers.
    limit = {32: 60.0, 64: 500.0}[x.bitwidth]
    return x(x), lambda context, builder, signature, arguments: context.get_constant(x, limit)


@inlined
def select(condition: bool, chosen: float, otherwise: float) -> float:
    return chosen if condition else otherwise


@inlined
def exp(x: float) -> float:
    """exp(x), held between 2**-60 and 2**60 in single precision and 2**-500 and 2**500 in double."""
    limit = _largest_exponent(x)
    power = x * like(x, 1 / _LOG_2)
    power = select(power < limit, power, limit)
    power = select(power > -limit, power, -limit)
    whole = np.rint(power)
    value: float = _power_of_two(power - whole) * _whole_power_of_two(whole)
    return value


@inlined
def log1p(x: float) -> float:
    """log(1 + x) for x between -1/2 and 1."""
    ratio = x / (like(x, 2) + x)
    value: float = ratio * _atanh_ratio(ratio * ratio)
    return value


@inlined
def log(x: float) -> float:
    """log(x) for a positive, finite x."""
    exponent = _binary_exponent(x * like(x, 1.5))
    value: float = log1p(x * _whole_power_of_two(-exponent) - like(x, 1)) + exponent * like(x, _LOG_2)
    return value


@inlined
def mills_ratio(t: float) -> float:
    """Phi(-|t|) / phi(t)"""
    u = like(t, 1) / (like(t, 1) + like(t, _MILLS_SCALE) * abs(t))
    value: float = u * _mills(u - like(t, 0.5))
    return value


@inlined
def log_normal_density(t: float) -> float:
    value: float = like(t, -0.5) * t * t - like(t, _LOG_ROOT_2PI)
    return value


@inlined
def log_normal_cdf(t: float) -> tuple[float, float]:
    """log Phi(t), and its derivative phi(t) / Phi(t)."""
    zero, one, mills, log_density = like(t, 0), like(t, 1), mills_ratio(t), log_normal_density(t)
    density = exp(log_density)
    rest = select(t < zero, mills, one - density * mills)
    return log(rest) + select(t < zero, log_density, zero), select(t < zero, one, density) / rest


@inlined
def log_logistic(t: float) -> tuple[float, float, float, float]:
    """log F(t), log F(-t), F(t) and F(-t) for the logistic function F."""
    zero, one = like(t, 0), like(t, 1)
    small = exp(-abs(t))
    excess, larger = log1p(small), one / (one + small)
    below = t < zero
    return (
        select(below, t, zero) - excess,
        select(below, zero, -t) - excess,
        select(below, small, one) * larger,
        select(below, one, small) * larger,
    )


@inlined
def wide_log1p(x: float) -> float:
    """log(1 + x) for any finite x from zero up."""
    whole = like(x, 1) + x
    exponent = _binary_exponent(whole * like(x, 1.5))
    rest = select(exponent == 0, x, whole * _whole_power_of_two(-exponent) - like(x, 1))
    value: float = log1p(rest) + exponent * like(x, _LOG_2)
    return value


_decay_ratio = _polynomial(lambda x: -np.expm1(-x) / x, (0, 0.5), {32: 4, 64: 9})


@inlined
def decay(x: float) -> tuple[float, float]:
    """exp(-x) and 1 - exp(-x), each to full precision, for x from zero up."""
    left, half = exp(-x), like(x, 0.5)
    return left, select(x < half, x * _decay_ratio(select(x < half, x, half)), like(x, 1) - left)
