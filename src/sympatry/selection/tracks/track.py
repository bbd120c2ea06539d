"""A track: its regular bursts, its steps, and the steps or points that were available to it."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sympatry.arguments import whole_number
from sympatry.arrays import Floats
from sympatry.errors import SympatryError, SympatryWarning, listing
from sympatry.selection.tracks.areas import draw_points, home_range, read_area
from sympatry.selection.tracks.movement import MovementKernel, movement_columns

Duration: TypeAlias = str | float | timedelta
_LEAST_BURST = 3  # fixes, which make the first step that has a turn
_IRREGULAR = 1.9  # the longest step's duration over the shortest's; one missed fix doubles it


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else whole_number("seed", seed, 0))


def _wrapped(angles: Any) -> Any:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _bursts(clock: Floats, interval: float, tolerance: float) -> tuple[list[int], list[bool]]:
    """The fixes to keep, each the nearest to one interval after the last, and whether each starts a burst."""
    firsts = np.searchsorted(clock, clock + interval - tolerance).tolist()
    lasts = np.searchsorted(clock, clock + interval + tolerance, "right").tolist()
    kept, starts, here, new = [], [], 0, True
    while here < len(clock):
        kept.append(here)
        starts.append(new)
        first, last = max(firsts[here], here + 1), lasts[here]
        new = first >= last
        here = first if new else first + int(np.abs(clock[first:last] - clock[here] - interval).argmin())
    return kept, starts


@dataclass(frozen=True, eq=False)
class Track:
    """`read_track` makes one. `fixes` has the columns animal, time, x, y and burst, in order of animal and time."""

    fixes: pd.DataFrame = field(repr=False)
    resampled: bool = False

    def __repr__(self) -> str:
        animals, bursts = (self.fixes[name].nunique() for name in ("animal", "burst"))
        return f"<Track: {len(self.fixes)} fixes of {animals} animal(s) in {bursts} burst(s)>"

    @property
    def _dated(self) -> bool:
        return self.fixes["time"].dtype.kind == "M"

    @property
    def _clock(self) -> Floats:
        times = self.fixes["time"]
        return ((times - times.min()).dt.total_seconds() if self._dated else times).to_numpy(float)

    def _duration(self, name: str, given: Duration) -> float:
        value = np.nan
        if not self._dated and isinstance(given, Real):
            value = float(given)
        elif self._dated and (isinstance(given, timedelta | np.timedelta64) or any(map(str.isalpha, str(given)))):
            with suppress(ValueError):
                value = pd.Timedelta(given).total_seconds()
        if not value >= 0:
            form = "a duration, such as '2h' or '15min'" if self._dated else "a number, in the units of the times"
            raise SympatryError(f"{name} must be {form}, not {given!r}.")
        return value

    def resample(self, interval: Duration, tolerance: Duration | None = None) -> "Track":
        """Keep bursts of three or more fixes that are `interval` apart, give or take `tolerance` (a tenth of it)."""
        step = self._duration("interval", interval)
        slack = step / 10 if tolerance is None else self._duration("tolerance", tolerance)
        if not slack < step:
            raise SympatryError("interval must be above zero, and above tolerance.")
        clock, parts = self._clock, []
        for rows in self.fixes.groupby("animal").indices.values():
            kept, starts = _bursts(clock[rows], step, slack + 1e-9 * step)
            parts.append(self.fixes.iloc[np.asarray(rows)[kept]].assign(burst=starts))
        fixes = pd.concat(parts, ignore_index=True)
        bursts = fixes["burst"].cumsum()
        long = bursts.map(bursts.value_counts()) >= _LEAST_BURST
        if not long.any():
            raise SympatryError(f"No three fixes in a row are {interval} apart. Try another interval or tolerance.")
        if long.sum() < len(self.fixes):
            message = (
                f"Kept {long.sum()} of {len(self.fixes)} fixes: {len(self.fixes) - len(fixes)} fall between the "
                f"intervals, and {(~long).sum()} are in bursts too short for a turn."
            )
            if lost := sorted(set(fixes["animal"]) - set(fixes["animal"][long])):
                message += f" Nothing is left of {listing(lost)}."
            warnings.warn(message, SympatryWarning, stacklevel=2)
        return Track(fixes[long].assign(burst=fixes["burst"][long].cumsum()).reset_index(drop=True), resampled=True)

    def steps(self) -> pd.DataFrame:
        """Each step within a burst. Angles are radians, anticlockwise; a turn needs this step and the last to move."""
        following = self.fixes.groupby("burst")[["time", "x", "y"]].shift(-1)
        steps = self.fixes[["animal", "burst", "time"]].assign(
            time_end=following["time"],
            x_start=self.fixes["x"],
            y_start=self.fixes["y"],
            x=following["x"],
            y=following["y"],
        )[following["x"].notna()]
        east, north = steps["x"] - steps["x_start"], steps["y"] - steps["y_start"]
        steps["step_length"] = np.hypot(east, north)
        steps["heading"] = np.where(steps["step_length"] > 0, np.arctan2(north, east), np.nan)
        steps["turn"] = _wrapped(steps.groupby("burst")["heading"].diff())
        return steps.reset_index(drop=True)

    def _regular_steps(self) -> pd.DataFrame:
        steps = self.steps()
        durations = steps["time_end"] - steps["time"]
        if not self.resampled and len(steps) and durations.max() > _IRREGULAR * durations.min():
            raise SympatryError(
                f"Steps take from {durations.min()} to {durations.max()}, so their lengths cannot be compared. "
                f"Call resample() first; the median interval is {durations.median()}."
            )
        return steps

    def movement_kernel(self) -> MovementKernel:
        """Gamma step lengths and von Mises turns, by maximum likelihood from all animals' steps that move."""
        steps = self._regular_steps()
        return MovementKernel.of(steps["step_length"].to_numpy(), steps["turn"].to_numpy())

    def available_steps(
        self, count: int = 10, kernel: MovementKernel | None = None, seed: int | None = None
    ) -> pd.DataFrame:
        """Each used step with `count` others from the same start, drawn from the kernel. `step` is the choice set."""
        count, steps, rng = whole_number("count", count, 1), self._regular_steps(), _generator(seed)
        if not isinstance(kernel := kernel or self.movement_kernel(), MovementKernel):
            raise SympatryError("kernel= takes a MovementKernel, such as track.movement_kernel().")
        turned = steps["turn"].notna()
        if not turned.any():
            raise SympatryError("No step has a turn, which needs three fixes in a row at different places.")
        message = (
            f"{(~turned).sum()} of {len(steps)} steps have no turn and are left out: the first of each burst, and "
            f"those at or after a standstill ({(steps['step_length'] == 0).sum()} have no length)."
        )
        warnings.warn(message, SympatryWarning, stacklevel=2)
        table = steps.loc[steps.index[turned].repeat(count + 1)].reset_index(drop=True)
        drawn = table.index % (count + 1) > 0
        table.insert(2, "step", table.index // (count + 1) + 1)
        table.insert(3, "used", (~drawn).astype(int))
        (lengths, turns), taken = kernel.draw(rng, int(drawn.sum())), table[drawn]
        headings = _wrapped(taken["heading"] - taken["turn"] + turns)
        ends = taken["x_start"] + lengths * np.cos(headings), taken["y_start"] + lengths * np.sin(headings)
        table.loc[drawn, ["x", "y", "step_length", "heading", "turn"]] = np.c_[*ends, lengths, headings, turns]
        return table.assign(**movement_columns(table["step_length"].to_numpy(), table["turn"].to_numpy()))

    def available_points(self, count: int = 10, area: Any = None, seed: int | None = None) -> pd.DataFrame:
        """The fixes as used points, with `count` uniform available points for each.

        By default each animal's lie in the convex polygon around its fixes. With an `area` (corners, a shapely polygon
        or a GeoDataFrame) they belong to no animal, so that all share them.
        """
        count, rng = whole_number("count", count, 1), _generator(seed)
        used = self.fixes.drop(columns="burst").assign(used=1)
        if area is not None:
            parts = [draw_points(read_area(area), count * len(used), rng)]
        else:
            parts = [
                draw_points(home_range(fixes, str(animal)), count * len(fixes), rng).assign(animal=animal)
                for animal, fixes in used.groupby("animal")
            ]
        return pd.concat([used, pd.concat(parts).assign(used=0)], ignore_index=True)
