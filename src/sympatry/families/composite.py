"""Kernels whose loop does more than apply one formula to every cell."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from sympatry.families.kernel import CURVATURE, SCORE, Cell, Kernel


@dataclass(frozen=True)
class Lookup(Kernel):
    """`extra` is a place in the values, and the cell gets the value there and the next."""

    def loop(self) -> Callable[..., None]:
        cell = self.cell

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
            for i in range(size):  # apart, because a loop that looks values up cannot vectorise
                place = np.int32(extra[i])
                out0[i], out1[i] = given[place], given[place + 1]
            if wanted == SCORE:
                for i in range(size):
                    out1[i] = weight[i] * cell(y[i], eta[i], extra[i], (out0[i], out1[i]))[1]
            else:
                for i in range(size):
                    value, slope, bend = cell(y[i], eta[i], extra[i], (out0[i], out1[i]))
                    out0[i], out1[i], out2[i] = weight[i] * value, weight[i] * slope, weight[i] * bend

        return loop


@dataclass(frozen=True)
class SparseLookup(Kernel):
    """As `Lookup` with one value, for a table in which most cells have no weight. Only the others are computed."""

    def loop(self) -> Callable[..., None]:
        cell = self.cell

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
            places, found = np.empty(size + 1, np.uint32), 0
            for i in range(size):
                places[found], out0[i], out1[i], out2[i] = i, 0, 0, 0
                found += weight[i] > 0
            room = np.empty((3, -(-found // 8) * 8), numba.carray(y, 1).dtype)
            first, second, third = room[0], room[1], room[2]
            for k in range(len(first)):
                i = places[min(k, found - 1)]
                first[k], second[k], third[k] = y[i], eta[i], given[np.int32(extra[i])]
            for k in range(len(first)):
                first[k], second[k], third[k] = cell(first[k], second[k], first[k], (third[k],))
            for k in range(found):
                i = places[k]
                out0[i], out1[i], out2[i] = weight[i] * first[k], weight[i] * second[k], weight[i] * third[k]

        return loop


@dataclass(frozen=True, kw_only=True)
class Selective(Kernel):
    """`cell` serves every cell. A dearer formula is added for those `chosen`, gathered so that it vectorises."""

    chosen: Callable[[float, float, float], bool]
    """Of y, weight and extra."""
    dear: Cell

    @property
    def name(self) -> str:
        return f"{self.cell.__name__}_and_{self.dear.__name__}"

    def loop(self) -> Callable[..., None]:
        cell, count, chosen, dear = self.cell, self.count, self.chosen, self.dear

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
            values = to_fixed_tuple(numba.carray(given, count), count)
            if wanted == CURVATURE:
                for i in range(size):
                    value, slope, bend = cell(y[i], eta[i], extra[i], values)
                    out0[i], out1[i], out2[i] = weight[i] * value, weight[i] * slope, weight[i] * bend
            else:
                for i in range(size):
                    value, slope, _ = cell(y[i], eta[i], extra[i], values)
                    out0[i], out1[i] = weight[i] * value, weight[i] * slope
            places, found = np.empty(size + 1, np.uint32), 0
            for i in range(size):
                places[found] = i
                found += chosen(y[i], weight[i], extra[i])
            padded = -(-found // 8) * 8  # so that no cell is left to scalar code
            room = np.empty((3, padded), numba.carray(y, 1).dtype)
            first, second, third = room[0], room[1], room[2]
            for k in range(padded):
                i = places[min(k, found - 1)]
                first[k], second[k], third[k] = y[i], eta[i], extra[i]
            if wanted == SCORE:
                for k in range(padded):
                    second[k] = dear(first[k], second[k], third[k], values)[1]
            elif wanted == CURVATURE:
                for k in range(padded):
                    first[k], second[k], third[k] = dear(first[k], second[k], third[k], values)
            else:
                for k in range(padded):
                    first[k], second[k], _ = dear(first[k], second[k], third[k], values)
            for k in range(found):
                i = places[k]
                out0[i] += weight[i] * first[k]
                out1[i] += weight[i] * second[k]
                if wanted == CURVATURE:
                    out2[i] += weight[i] * third[k]

        return loop
