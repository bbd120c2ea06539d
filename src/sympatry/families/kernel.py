"""Turns a family's formula for one cell into a vectorised loop that every engine calls by its address.

Because engines see only an address, each is compiled once, however many families there are.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types

from sympatry.numerics.compiling import cached, intrinsic

Cell: TypeAlias = Callable[[float, float, float], tuple[float, float, float]]
"""(y, eta, theta) to the log density (less its part free of eta), the score and the curvature (minus the second
derivative)."""

SCORE, DENSITY, CURVATURE = 0, 1, 2
"""How much a kernel computes; each includes those before it."""


@cache
def _kernel(cell: Cell, precision: str) -> Any:
    def loop(
        size: int, wanted: int, y: Any, weight: Any, eta: Any, theta: Any, density: Any, score: Any, curvature: Any
    ) -> None:
        if wanted == SCORE:
            for i in range(size):
                score[i] = weight[i] * cell(y[i], eta[i], theta)[1]
        elif wanted == DENSITY:
            for i in range(size):
                value, slope, _ = cell(y[i], eta[i], theta)
                density[i], score[i] = weight[i] * value, weight[i] * slope
        else:
            for i in range(size):
                value, slope, bend = cell(y[i], eta[i], theta)
                density[i], score[i], curvature[i] = weight[i] * value, weight[i] * slope, weight[i] * bend

    real = getattr(types, precision)
    run = types.CPointer(real)
    loop.__qualname__ = f"{cell.__name__}_{precision}"
    return cached(partial(numba.cfunc, types.void(types.int64, types.int64, run, run, run, real, run, run, run)), loop)


def kernel_address(cell: Cell, precision: str) -> int:
    return int(_kernel(cell, precision).address)


@intrinsic
def run_kernel(typing: Any, address: Any, wanted: Any, y: Any, weight: Any, eta: Any, theta: Any, out: Any) -> Any:
    """Evaluate one contiguous run of cells into out's rows: log density, score and curvature."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def view(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, arguments[position])

        outputs = view(6)
        width = builder.extract_value(outputs.shape, 1)
        values = [
            view(2).nitems,
            context.cast(builder, arguments[1], wanted, types.int64),
            view(2).data,
            view(3).data,
            view(4).data,
            context.cast(builder, arguments[5], theta, y.dtype),
            *(builder.gep(outputs.data, [builder.mul(width, width.type(row))]) for row in range(3)),
        ]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    if all(array.layout == "C" and array.dtype == y.dtype for array in (y, weight, eta, out)):
        return types.void(address, wanted, y, weight, eta, theta, out), generate
    return None
