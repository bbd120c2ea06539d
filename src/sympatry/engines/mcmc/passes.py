"""The sampler's passes over the table. Each species' predictor, kernel and gradient are done while in the cache."""

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.families.kernel import SCORE, run_kernel
from sympatry.model.community import Community, Level
from sympatry.numerics.compiling import compiled, inlined
from sympatry.numerics.elementary import like

_LANES = 32  # rows are padded to a multiple of this, so that no loop ends in scalar code
_RUN = 2048  # rows at a time, so that their part of the design stays in the cache


@inlined
def _four(design: Floats, first: int) -> tuple[Floats, Floats, Floats, Floats]:
    return design[first], design[first + 1], design[first + 2], design[first + 3]


@compiled
def _pass(
    kernels: Ints,
    wanted: int,
    table: tuple[Floats, Floats, Floats, Floats, Floats],
    effects: Floats,
    values: Floats,
    columns: tuple[int, int],
    density: Floats,
    gradient: Floats,
) -> None:
    """Adds to the sums by row, for the scores in `columns`; or by species, if that range is empty."""
    y, weight, extra, offset, design = table
    size, width = y.shape[1], effects.shape[1]
    eta, out, padded = np.empty(size, y.dtype), np.zeros((3, size), y.dtype), np.zeros(len(design), y.dtype)
    cell_density, score, zero = out[0], out[1], like(offset[0], 0)
    for j in range(len(y)):
        for c in range(width):
            padded[c] = effects[j, c]
        for c in range(0, width, 4):
            a0, a1, a2, a3 = _four(design, c)
            b0, b1, b2, b3 = _four(padded, c)
            if c == 0:
                for i in range(size):
                    eta[i] = offset[i] + b0 * a0[i] + b1 * a1[i] + b2 * a2[i] + b3 * a3[i]
            else:
                for i in range(size):
                    eta[i] += b0 * a0[i] + b1 * a1[i] + b2 * a2[i] + b3 * a3[i]
        run_kernel(
            kernels[j],
            wanted,
            y[j],
            weight[min(j, len(weight) - 1)],
            extra[min(j, len(extra) - 1)],
            eta,
            values[j],
            out,
        )
        if columns[1] > columns[0]:
            for c in range(columns[0], columns[1]):
                sums, loading = gradient[c - columns[0]], padded[c]
                for i in range(size):
                    sums[i] += loading * score[i]
            if wanted != SCORE:
                for i in range(size):
                    density[i] += cell_density[i]
            continue
        for c in range(0, width, 4):
            a0, a1, a2, a3 = _four(design, c)
            s0 = s1 = s2 = s3 = zero
            for i in range(size):
                s0, s1, s2, s3 = (
                    s0 + score[i] * a0[i],
                    s1 + score[i] * a1[i],
                    s2 + score[i] * a2[i],
                    s3 + score[i] * a3[i],
                )
            for step, total in enumerate((s0, s1, s2, s3)):
                gradient[j, c + step] += total
        if wanted != SCORE:
            whole = 0.0
            for i in range(size):
                whole += cell_density[i]
            density[j] += whole


@compiled
def _add_to_units(index: Ints, by_row: tuple[Floats, Floats], density: Floats, gradient: Floats) -> None:
    for i, unit in enumerate(index):
        density[unit] += by_row[0][i]
        for h in range(gradient.shape[1]):
            gradient[unit, h] += by_row[1][h, i]


def _runs(values: Floats, precision: str, repeat: bool = False) -> list[Floats]:
    """Split the last axis into contiguous runs, the last padded with zeros or by repeating its end."""
    rows = values.shape[-1]
    padded = np.zeros((*values.shape[:-1], -(-rows // _LANES) * _LANES), precision)
    padded[..., :rows], padded[..., rows:] = values, values[..., -1:] * repeat
    return [np.ascontiguousarray(padded[..., start : start + _RUN]) for start in range(0, rows, _RUN)]


class Table:
    """The responses as the passes read them. Chains share one."""

    def __init__(self, community: Community) -> None:
        observations = community.observations
        self.family, self.kernels = observations.family, observations.kernels
        self.precision = "float32" if self.family.suits_single_precision(observations.data) else "float64"
        y, extra = (_runs(part, self.precision, repeat=True) for part in (observations.y, observations.extra))
        weight, offset = (_runs(part, self.precision) for part in (observations.weight, community.offset))
        self.runs: list[tuple[Floats, Floats, Floats, Floats]] = list(zip(y, weight, extra, offset, strict=True))


class Likelihood:
    """The log-likelihood, less its normaliser, and its gradient, under one chain's design."""

    def __init__(self, table: Table, design: Floats) -> None:
        self.table, (self.width, self.rows) = table, design.shape
        self.designs = _runs(np.pad(design, ((0, -self.width % 4), (0, 0))), table.precision)
        self._known: tuple[Floats, Ints, Floats] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_known": None}

    def _kernels(self, theta: Floats) -> tuple[Ints, Floats]:
        """Each species' kernel, and the values to give it. Theta is replaced when it moves, never changed in place."""
        if self._known is None or self._known[0] is not theta:
            values = np.array(self.table.family.kernel_values(theta), self.table.precision, order="C")
            self._known = theta, self.table.kernels.addresses(self.table.precision), values
        return self._known[1:]

    def set_scores(self, level: Level, scores: Floats) -> None:
        for number, design in enumerate(self.designs):
            index = level.index[number * _RUN : (number + 1) * _RUN]
            design[level.columns, : len(index)] = scores.T.take(index, axis=1)

    def design(self) -> Floats:
        return np.concatenate(self.designs, axis=1)[: self.width, : self.rows]

    def by_species(self, effects: Floats, theta: Floats, wanted: int) -> tuple[Floats, Floats]:
        kernels, values = self._kernels(theta)
        density, gradient = np.zeros(len(effects)), np.zeros((len(effects), len(self.designs[0])), self.table.precision)
        for run, design in zip(self.table.runs, self.designs, strict=True):
            _pass(kernels, wanted, (*run, design), effects, values, (0, 0), density, gradient)
        return density, gradient[:, : self.width].astype(float)

    def by_unit(self, level: Level, effects: Floats, theta: Floats, wanted: int) -> tuple[Floats, Floats]:
        (kernels, values), columns = self._kernels(theta), level.columns
        density, gradient = np.zeros(level.size), np.zeros((level.size, level.rank))
        for number, (run, design) in enumerate(zip(self.table.runs, self.designs, strict=True)):
            by_row = np.zeros(design.shape[1]), np.zeros((level.rank, design.shape[1]), design.dtype)
            _pass(kernels, wanted, (*run, design), effects, values, (columns.start, columns.stop), *by_row)
            _add_to_units(level.index[number * _RUN : (number + 1) * _RUN], by_row, density, gradient)
        return density, gradient
