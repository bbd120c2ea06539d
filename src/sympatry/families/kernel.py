"""Turns a family's formula for one cell into a vectorised loop that every engine calls by its address.

Because engines see only an address, each is compiled once, however many families there are. A kernel reads a run of
cells (y, weight, extra, eta), whose meaning is the family's own, and the `values` that it made from one species' theta.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.np.unsafe.ndarray import to_fixed_tuple

from sympatry.arrays import Floats, Ints
from sympatry.numerics.compiling import cached, compiled, inlined, intrinsic

Values: TypeAlias = tuple[float, ...]
Triple: TypeAlias = tuple[float, float, float]
Cell: TypeAlias = Callable[[float, float, float, Values], Triple]
"""(y, eta, extra, values) to the log density (less `Family.constant`), the score and the curvature (minus the second
derivative)."""

SCORE, DENSITY, CURVATURE = 0, 1, 2
"""How much a kernel computes; each includes those before it."""


def as_kernel(loop: Callable[..., None], precision: str) -> Any:
    """Compile a function of (size, wanted, y, weight, extra, eta, values, density, score, curvature)."""
    signature = types.void(types.int64, types.int64, *[types.CPointer(getattr(types, precision))] * 8)
    return cached(partial(numba.cfunc, signature), loop)


@dataclass(frozen=True)
class Kernel:
    cell: Cell
    count: int = 1
    """How many values `cell` takes."""

    @property
    def name(self) -> str:
        return self.cell.__name__

    def loop(self) -> Callable[..., None]:
        cell, count = self.cell, self.count

        def loop(
            size: int,
            wanted: int,
            y: Any,
            weight: Any,
            extra: Any,
            eta: Any,
            given: Any,
            out0: Any,
            out1: Any,
            out2: Any,
        ) -> None:
            values = to_fixed_tuple(numba.carray(given, count), count)  # in registers, where no store can change them
            if wanted == SCORE:
                for i in range(size):
                    out1[i] = weight[i] * cell(y[i], eta[i], extra[i], values)[1]
            elif wanted == DENSITY:
                for i in range(size):
                    value, slope, _ = cell(y[i], eta[i], extra[i], values)
                    out0[i], out1[i] = weight[i] * value, weight[i] * slope
            else:
                for i in range(size):
                    value, slope, bend = cell(y[i], eta[i], extra[i], values)
                    out0[i], out1[i], out2[i] = weight[i] * value, weight[i] * slope, weight[i] * bend

        return loop

    def address(self, precision: str = "float64") -> int:
        return int(_compiled(self, precision).address)


def named(name: str, cell: Cell) -> Cell:
    """For a formula that is built from others, whose compiled code needs a name of its own."""
    cell.__name__ = cell.__qualname__ = name
    return inlined(cell)


@cache
def _compiled(kernel: Kernel, precision: str) -> Any:
    loop = kernel.loop()
    loop.__qualname__ = f"{kernel.name}_{precision}"
    return as_kernel(loop, precision)


class Kernels:
    """One for each species. Each process makes its own, since neither a built formula nor an address can be sent."""

    def __init__(self, make: Callable[[], Sequence[Kernel]]) -> None:
        self._make = make

    def __getstate__(self) -> dict[str, object]:
        return {"_make": self._make}

    @cached_property
    def _distinct(self) -> tuple[list[Kernel], Ints]:
        distinct = list(dict.fromkeys(kernels := self._make()))
        return distinct, np.array([distinct.index(kernel) for kernel in kernels])

    def addresses(self, precision: str = "float64") -> Ints:
        distinct, index = self._distinct
        return np.array([kernel.address(precision) for kernel in distinct]).take(index)


@intrinsic
def run_kernel(
    typing: Any, address: Any, wanted: Any, y: Any, weight: Any, extra: Any, eta: Any, values: Any, out: Any
) -> Any:
    """Evaluate one contiguous run of cells into out's rows: log density, score and curvature."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def view(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, arguments[position])

        outputs = view(7)
        width = builder.extract_value(outputs.shape, 1)
        passed = [
            view(2).nitems,
            context.cast(builder, arguments[1], wanted, types.int64),
            *(view(position).data for position in range(2, 7)),
            *(builder.gep(outputs.data, [builder.mul(width, width.type(row))]) for row in range(3)),
        ]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), passed)
        return context.get_dummy_value()

    if all(array.layout == "C" and array.dtype == y.dtype for array in (y, weight, extra, eta, values, out)):
        return types.void(address, wanted, y, weight, extra, eta, values, out), generate
    return None


@compiled
def _evaluate(
    kernels: Ints, wanted: int, cells: tuple[Floats, Floats, Floats], eta: Floats, values: Floats, out: Floats
) -> None:
    y, weight, extra = cells
    for j in range(len(eta)):
        run_kernel(
            kernels[j], wanted, y[j % len(y)], weight[j % len(weight)], extra[j % len(extra)], eta[j], values[j], out[j]
        )


def evaluate(kernels: Ints, wanted: int, cells: tuple[Floats, Floats, Floats], eta: Floats, values: Floats) -> Floats:
    """(3, species, rows). A table of `cells` with fewer rows than there are species is used over and over."""
    out = np.empty((len(eta), 3, eta.shape[1]), eta.dtype)
    _evaluate(kernels, wanted, cells, np.ascontiguousarray(eta), values, out)
    return out.swapaxes(0, 1)
