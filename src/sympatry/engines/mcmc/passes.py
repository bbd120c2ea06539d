"""The sampler's passes over the table. Each species' predictor, kernel and gradient are done while in the cache."""

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.families.kernel import SCORE, run_kernel
from sympatry.model.community import Community
from sympatry.model.level import Level
from sympatry.numerics.compiling import compiled, inlined
from sympatry.numerics.elementary import like
from sympatry.numerics.threads import lanes, side_by_side

_CELLS_A_LANE = 400_000
_PADDING = 32  # rows are padded to a multiple of this, so that no loop ends in scalar code
_RUN = 2048  # rows at a time, so that their part of the design stays in the cache


@inlined
def _four(design: Floats, first: int) -> tuple[Floats, Floats, Floats, Floats]:
    return design[first], design[first + 1], design[first + 2], design[first + 3]


@compiled
def _pass(
    kernels: Ints,
    wanted: int,
    table: tuple[Floats, Floats, Floats, Floats, Floats, Floats],
    effects: Floats,
    values: Floats,
    columns: tuple[int, int, int],
    sums: tuple[Floats, Floats, Floats],
) -> None:
    """Adds to the density and gradient by row, for the first two `columns`; or by species, if that range is empty.

    Local covariates are written into the design from the third of `columns` on. Scores are kept if there is room.
    """
    (y, weight, extra, local, offsets, design), (density, gradient, scores) = table, sums
    size, width = y.shape[1], effects.shape[1]
    eta, out, padded = np.empty(size, y.dtype), np.zeros((3, size), y.dtype), np.zeros(len(design), y.dtype)
    cell_density, score, zero = out[0], out[1], like(offsets[0, 0], 0)
    for j in range(len(y)):
        offset = offsets[min(j, len(offsets) - 1)]
        for v in range(len(local)):
            for i in range(size):
                design[columns[2] + v, i] = local[v, j, i]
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
        if len(scores):
            for i in range(size):
                scores[j, i] = score[i]
        if columns[1] > columns[0]:
            for c in range(columns[0], columns[1]):
                by_row, loading = gradient[c - columns[0]], padded[c]
                for i in range(size):
                    by_row[i] += loading * score[i]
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
    padded = np.zeros((*values.shape[:-1], -(-rows // _PADDING) * _PADDING), precision)
    padded[..., :rows], padded[..., rows:] = values, values[..., -1:] * repeat
    return [np.ascontiguousarray(padded[..., start : start + _RUN]) for start in range(0, rows, _RUN)]


class Table:
    """The responses as the passes read them. Chains share one."""

    def __init__(self, community: Community) -> None:
        observations = community.observations
        self.family, self.kernels = observations.family, observations.kernels
        self.precision = "float32" if self.family.suits_single_precision(observations.data) else "float64"
        y, extra = (_runs(part, self.precision, repeat=True) for part in (observations.y, observations.extra))
        given = np.empty((0, 1, community.rows)) if community.local is None else community.local
        weight, local = (_runs(part, self.precision) for part in (observations.weight, given))
        self.runs: list[tuple[Floats, Floats, Floats, Floats]] = list(zip(y, weight, extra, local, strict=True))
        # Local covariates are written into the one design, so their species must take turns.
        self.lanes = lanes(community.species, observations.y.size * (community.local is None), _CELLS_A_LANE)
        self.offset, self.local_columns = community.offset, community.local_columns


class Likelihood:
    """The log-likelihood, less its normaliser, and its gradient, under one chain's design."""

    def __init__(self, table: Table, design: Floats) -> None:
        self.table, (self.width, self.rows) = table, design.shape
        self.designs = _runs(np.pad(design, ((0, -self.width % 4), (0, 0))), table.precision)
        self.set_own(np.zeros((1, self.rows)))
        self.included: Mask | None = None
        """(species, columns): with selection, the effects that count."""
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
        features = level.features(scores)
        for number, design in enumerate(self.designs):
            run = features[:, number * _RUN : (number + 1) * _RUN]
            design[level.columns, : run.shape[1]] = run

    def set_own(self, cells: Floats) -> None:
        """What species' own group and field effects add to eta."""
        self.own, self.offsets = cells, _runs(cells + self.table.offset, self.table.precision)

    def design(self) -> Floats:
        design = np.concatenate(self.designs, axis=1)[: self.width, : self.rows]
        design[self.table.local_columns] = 0
        return design

    def counted(self, effects: Floats) -> Floats:
        return effects if self.included is None else effects * self.included

    def _run(
        self,
        given: tuple[Floats, Ints, Floats],
        wanted: int,
        columns: slice,
        number: int,
        lane: slice,
        sums: list[Floats],
    ) -> None:
        """For one run of rows and one lane of species. `given` holds the effects, the kernels and their values."""
        (effects, kernels, values), (y, weight, extra, local), offsets = (
            given,
            self.table.runs[number],
            self.offsets[number],
        )
        if len(self.table.lanes) > 1:
            y, effects, kernels, values = y[lane], effects[lane], kernels[lane], values[lane]
            weight, extra, offsets = (part if len(part) == 1 else part[lane] for part in (weight, extra, offsets))
        places, scores = (
            (columns.start, columns.stop, self.table.local_columns.start),
            sums[2] if len(sums) > 2 else sums[1][:0],
        )
        _pass(
            kernels,
            wanted,
            (y, weight, extra, local, offsets, self.designs[number]),
            effects,
            values,
            places,
            (sums[0], sums[1], scores),
        )

    def _over_rows(self, effects: Floats, theta: Floats, wanted: int, scores: list[Floats]) -> tuple[Floats, Floats]:
        given = self.counted(effects), *self._kernels(theta)
        density, gradient = np.zeros(len(effects)), np.zeros((len(effects), len(self.designs[0])), self.table.precision)

        def run_lane(lane: slice) -> None:
            for number in range(len(self.designs)):
                sums = [part[lane] for part in (density, gradient, *scores[number : number + 1])]
                self._run(given, wanted, slice(0, 0), number, lane, sums)

        side_by_side(run_lane, self.table.lanes)
        return density, gradient

    def by_species(self, effects: Floats, theta: Floats, wanted: int) -> tuple[Floats, Floats]:
        density, gradient = self._over_rows(effects, theta, wanted, [])
        return density, self.counted(gradient[:, : self.width].astype(float))

    def by_cell(self, effects: Floats, theta: Floats, wanted: int) -> tuple[Floats, Floats]:
        """Each species' log-likelihood, and each cell's score."""
        runs = [np.empty_like(run[0]) for run in self.table.runs]
        return self._over_rows(effects, theta, wanted, runs)[0], np.concatenate(runs, axis=1)[:, : self.rows]

    def by_unit(
        self, level: Level, scores: Floats, effects: Floats, theta: Floats, wanted: int
    ) -> tuple[Floats, Floats]:
        """At these scores, which stay in the design."""
        self.set_scores(level, scores)
        density, gradient = np.zeros(level.size), np.zeros((level.size, level.rank))
        multiples = level.multiples(scores).transpose(1, 2, 0) if level.has_features else None
        given = self.counted(effects), *self._kernels(theta)

        def run_lane(lane: slice) -> list[list[Floats]]:
            sums = [[np.zeros(run.shape[1]), np.zeros(run[level.columns].shape, run.dtype)] for run in self.designs]
            for number, by_row in enumerate(sums):
                self._run(given, wanted, level.columns, number, lane, by_row)
            return sums

        first, *others = side_by_side(run_lane, self.table.lanes)
        for number, (design, by_row) in enumerate(zip(self.designs, first, strict=True)):
            for lane in others:
                by_row = [by_row[0] + lane[number][0], by_row[1] + lane[number][1]]
            run, slopes = slice(number * _RUN, (number + 1) * _RUN), by_row[1]
            if multiples is not None:
                own = multiples[..., run]
                slopes = (slopes[:, : own.shape[2]].reshape(own.shape) * own).sum(0).astype(design.dtype, order="C")
            _add_to_units(level.index[run], (by_row[0], slopes), density, gradient)
        return density, gradient
