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
_RUN = 1024  # rows at a time, so that their part of the design stays in the cache
_LINE = 64  # bytes of a cache line


@inlined
def _aligned(rows: int, length: int, model: Floats) -> Floats:
    """Zeros whose rows start on cache lines, which makes the loops over them half as fast again."""
    length += _PADDING  # or the rows would compete for the same places in the cache
    room = np.zeros(rows * length + _LINE, model.dtype)
    skipped = (_LINE - np.int64(room.ctypes.data) % _LINE) // room.itemsize
    return room[skipped : skipped + rows * length].reshape(rows, length)


@inlined
def _of(table: Floats, species: int, start: int, stop: int) -> Floats:
    """One row may serve all species."""
    return table[min(species, len(table) - 1), start:stop]


@inlined
def _add(sums: Floats, multiple: float, values: Floats, size: int) -> None:
    for i in range(size):
        sums[i] += multiple * values[i]


@inlined
def _copy(target: Floats, values: Floats) -> None:
    for i in range(len(values)):
        target[i] = values[i]


@inlined
def _predict(eta: Floats, offset: Floats, effects: Floats, design: Floats) -> None:
    for c in range(0, len(design), 4):
        a0, a1, a2, a3 = design[c], design[c + 1], design[c + 2], design[c + 3]
        b0, b1, b2, b3 = effects[c], effects[c + 1], effects[c + 2], effects[c + 3]
        if c == 0:
            for i in range(len(offset)):
                eta[i] = offset[i] + b0 * a0[i] + b1 * a1[i] + b2 * a2[i] + b3 * a3[i]
        else:
            for i in range(len(offset)):
                eta[i] += b0 * a0[i] + b1 * a1[i] + b2 * a2[i] + b3 * a3[i]


@inlined
def _add_products(sums: Floats, design: Floats, score: Floats, size: int) -> None:
    for c in range(0, len(design), 4):
        a0, a1, a2, a3 = design[c], design[c + 1], design[c + 2], design[c + 3]
        s0 = s1 = s2 = s3 = like(score[0], 0)
        for i in range(size):
            s0, s1, s2, s3 = s0 + score[i] * a0[i], s1 + score[i] * a1[i], s2 + score[i] * a2[i], s3 + score[i] * a3[i]
        for step, total in enumerate((s0, s1, s2, s3)):
            if c + step < len(sums):
                sums[c + step] += total


@compiled
def _pass(
    table: tuple[Floats, Floats, Floats, Floats, Floats, Floats, Ints, Floats],
    effects: Floats,
    places: tuple[int, int, int, int, int, int],
    sums: tuple[Floats, Floats, Floats, Floats, Floats],
) -> None:
    """For one lane of species, fill each of the sums that is not empty.

    Each lane has its own sums by row, for as many columns from `first` on as there is room for. Local covariates take
    the design's place from column `local_start` on.
    """
    y, weight, extra, local, offsets, columns, kernels, values = table
    species_density, species_gradient, row_density, row_gradient, by_cell = sums
    wanted, lane, low, high, first, local_start = places
    width, moved, longest = -(-len(columns) // 4) * 4, row_gradient.shape[1], min(y.shape[1], _RUN)
    room, padded = _aligned(width + moved + 4, longest, y), np.zeros(width, y.dtype)
    design, slopes, eta, out = room[:width], room[width : width + moved], room[-4], room[-3:]
    totals, density, score = _aligned(1, longest, row_density)[0], out[0], out[1]
    for start in range(0, y.shape[1], _RUN):
        stop = min(start + _RUN, y.shape[1])
        size, slopes[:], totals[:] = stop - start, 0, 0
        for c in range(len(columns)):
            _copy(design[c], columns[c, start:stop])
        for j in range(low, high):
            for v in range(len(local)):
                _copy(design[local_start + v], local[v, j, start:stop])
            for c in range(len(columns)):
                padded[c] = effects[j, c]
            _predict(eta, _of(offsets, j, start, stop), padded, design)
            cells = _of(y, j, start, stop), _of(weight, j, start, stop), _of(extra, j, start, stop)
            run_kernel(kernels[j], wanted, cells[0], cells[1], cells[2], eta, values[j], out)
            for c in range(moved):
                _add(slopes[c], padded[first + c], score, size)
            if len(row_density) and wanted != SCORE:
                _add(totals, 1.0, density, size)
            if len(species_density):
                _add_products(species_gradient[j], design, score, size)
            if len(species_density) and wanted != SCORE:
                whole = 0.0
                for i in range(size):
                    whole += density[i]
                species_density[j] += whole
            if len(by_cell):
                _copy(by_cell[j, start:stop], score[:size])
        for c in range(moved):
            _copy(row_gradient[lane, c, start:stop], slopes[c, :size])
        if len(row_density):
            _copy(row_density[lane, start:stop], totals[:size])


@compiled
def _add_to_units(index: Ints, by_row: Floats, first: int, sums: Floats) -> None:
    """From (lanes, columns, rows), and the column `first` on, to (units, columns). The first lane is overwritten."""
    for c in range(sums.shape[1]):
        total = by_row[0, first + c]
        for lane in range(1, len(by_row)):
            _add(total, like(total[0], 1), by_row[lane, first + c], len(total))
        for i in range(len(index)):
            sums[np.uint64(index[i]), c] += total[i]


@compiled
def _spread(index: Ints, scores: Floats, design: Floats, first: int) -> None:
    for c in range(scores.shape[1]):
        for i in range(len(index)):
            design[first + c, i] = scores[np.uint64(index[i]), c]


def _padded(values: Floats, precision: str, repeat: bool = False) -> Floats:
    """Pad the last axis with zeros, or by repeating its end."""
    rows = values.shape[-1]
    padded = np.zeros((*values.shape[:-1], -(-rows // _PADDING) * _PADDING), precision)
    padded[..., :rows], padded[..., rows:] = values, values[..., -1:] * repeat
    return padded


class Table:
    """The responses as the passes read them. Chains share one."""

    def __init__(self, community: Community) -> None:
        observations = community.observations
        self.family, self.kernels = observations.family, observations.kernels
        self.precision = "float32" if self.family.suits_single_precision(observations.data) else "float64"
        y, extra = (_padded(part, self.precision, repeat=True) for part in (observations.y, observations.extra))
        given = np.empty((0, 1, community.rows)) if community.local is None else community.local
        weight, local = (_padded(part, self.precision) for part in (observations.weight, given))
        self.cells = y, weight, extra, local
        self.lanes = lanes(community.species, observations.y.size, _CELLS_A_LANE)
        self.offset, self.local_columns = community.offset, community.local_columns
        self.no_sums = (
            *(np.empty((0,) * axes) for axes in (1, 2, 2)),
            *(np.empty((0,) * axes, self.precision) for axes in (3, 2)),
        )


class Likelihood:
    """The log-likelihood, less its normaliser, and its gradient, under one chain's design."""

    def __init__(self, table: Table, design: Floats) -> None:
        self.table, (self.width, self.rows) = table, design.shape
        self.columns = _padded(design, table.precision)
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
            addresses = self._known[1] if self._known else self.table.kernels.addresses(self.table.precision)
            self._known = theta, addresses, values
        return self._known[1:]

    def set_scores(self, level: Level, scores: Floats) -> None:
        if level.has_features:
            self.columns[level.columns, : self.rows] = level.features(scores)
        else:
            _spread(level.index, np.ascontiguousarray(scores), self.columns, level.start)

    def set_own(self, cells: Floats) -> None:
        """What species' own group and field effects add to eta."""
        self.own, self.offsets = cells, _padded(cells + self.table.offset, self.table.precision)

    def design(self) -> Floats:
        return self.columns[:, : self.rows].copy()

    def counted(self, effects: Floats) -> Floats:
        return effects if self.included is None else effects * self.included

    def predictor(self, effects: Floats, species: int) -> Floats:
        """One species' eta."""
        counted, local = self.counted(effects)[species], self.table.cells[3][:, species % self.table.cells[3].shape[1]]
        eta = counted @ self.columns + counted[self.table.local_columns] @ local
        return np.asarray(eta + self.offsets[species % len(self.offsets)])[: self.rows]

    def _run(self, effects: Floats, theta: Floats, wanted: int, sums: tuple[Floats, ...], first: int = 0) -> None:
        table, effects = self.table, self.counted(effects)
        given = *table.cells, self.offsets, self.columns, *self._kernels(theta)

        def run_lane(lane: int) -> None:
            places = wanted, lane, table.lanes[lane].start, table.lanes[lane].stop, first, table.local_columns.start
            _pass(given, effects, places, sums)  # type: ignore[arg-type]

        side_by_side(run_lane, range(len(table.lanes)))

    def _by_row(self, columns: int) -> Floats:
        return np.empty((len(self.table.lanes), columns, self.columns.shape[1]), self.columns.dtype)

    def _of_level(self, level: Level, scores: Floats, by_row: Floats, first: int) -> Floats:
        """The gradient in a level's scores, from that in its columns, which start at `first` in `by_row`."""
        if level.has_features:
            multiples = level.multiples(scores).transpose(1, 2, 0)
            slopes = by_row[:, first : first + len(multiples) * level.rank, : self.rows].sum(0).reshape(multiples.shape)
            by_row, first = (slopes * multiples).sum(0)[None].astype(by_row.dtype, order="C"), 0
        gradient = np.zeros(scores.shape)
        _add_to_units(level.index, by_row, first, gradient)
        return gradient

    def by_species(self, effects: Floats, theta: Floats, wanted: int) -> tuple[Floats, Floats]:
        density, gradient = np.zeros(len(effects)), np.zeros(effects.shape)
        self._run(effects, theta, wanted, (density, gradient, *self.table.no_sums[2:]))
        return density, self.counted(gradient)

    def by_cell(self, effects: Floats, theta: Floats, wanted: int) -> tuple[Floats, Floats]:
        """Each species' log-likelihood, and each cell's score."""
        density, scores = np.zeros(len(effects)), np.empty_like(self.table.cells[0])
        self._run(effects, theta, wanted, (density, np.zeros(effects.shape), *self.table.no_sums[2:4], scores))
        return density, scores[:, : self.rows]

    def by_unit(
        self, level: Level, scores: Floats, effects: Floats, theta: Floats, wanted: int
    ) -> tuple[Floats, Floats]:
        """At these scores, which stay in the design."""
        self.set_scores(level, scores)
        by_row, empty = self._by_row(level.columns.stop - level.start), self.table.no_sums
        row_density, density = np.zeros(by_row.shape[::2]), np.zeros((level.size, 1))
        self._run(effects, theta, wanted, (*empty[:2], row_density, by_row, empty[4]), level.start)
        if wanted != SCORE:
            _add_to_units(level.index, row_density.reshape(len(by_row), 1, -1), 0, density)
        return density[:, 0], self._of_level(level, scores, by_row, 0)

    def by_all(
        self, levels: tuple[Level, ...], scores: list[Floats], effects: Floats, theta: Floats, wanted: int
    ) -> tuple[Floats, Floats, list[Floats]]:
        """From one pass, what `by_species` gives, and the gradient in each level's scores."""
        for level, values in zip(levels, scores, strict=True):
            self.set_scores(level, values)
        first, empty = levels[0].start, self.table.no_sums
        density, gradient, by_row = np.zeros(len(effects)), np.zeros(effects.shape), self._by_row(self.width - first)
        self._run(effects, theta, wanted, (density, gradient, empty[2], by_row, empty[4]), first)
        pairs = zip(levels, scores, strict=True)
        return density, self.counted(gradient), [self._of_level(*pair, by_row, pair[0].start - first) for pair in pairs]
