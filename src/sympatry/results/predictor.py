"""Prediction, a few rows and a few draws at a time, so that memory holds little but the answer."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib import parallel_config

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.runner import Draws
from sympatry.families.law import Law
from sympatry.model.presence import stacked
from sympatry.model.rows import Rows
from sympatry.numerics.chances import add_chances
from sympatry.numerics.threads import one_blas_thread
from sympatry.parallel import run_each
from sympatry.results import unimodal
from sympatry.results.additive import Additive
from sympatry.results.conditioning import CACHED_CELLS, Belief, Conditioning, linked_rows
from sympatry.results.estimated import Estimated
from sympatry.results.hurdles import unstacked
from sympatry.results.summaries import limits
from sympatry.results.targets import Target

CONDITIONAL_DRAWS = 250
NEW_EXCESS, _KNOWN_EXCESS = 0.5, 2.0  # how far the log of a mean over draws may exceed their mean log
_CHUNK_CELLS, _HELD_CELLS, _CHUNKS_AT_ONCE = 2**16, 2**23, 128


def drawn_predictor(result: Additive, rows: Rows, draws: Draws, rng: np.random.Generator) -> Floats:
    """eta, with each new unit drawn once for all its rows and all species."""
    eta = result.fixed_effect(rows, draws) + rows.offset
    for effect in result.term_effects(rows, draws):
        eta += effect.draw(rng, eta.shape[1])
    return eta


def drawn_with_law(result: Additive, rows: Rows, draws: Draws, rng: np.random.Generator) -> tuple[Floats, Law]:
    """`drawn_predictor`, and the law given that. A hurdle's presences get the same draw of each new unit."""
    both = stacked(rows)
    return unstacked(drawn_predictor(result, both, draws, rng), result.law(both, draws))


class _Mean:
    """Over draws. Under a log link it can rest on a few wild ones, and for a new unit it is often infinite."""

    def __init__(self, target: Target, rows: Rows, law: Law) -> None:
        self.target, self.count = target, 0
        self.total, self.logs = np.zeros((2, len(law.log_link), len(rows.offset)))
        self.capped = law.log_link & (target.type != "link" and not target.of_presence)
        self.excess = np.where(np.any([units < 0 for units in rows.units], axis=0), NEW_EXCESS, _KNOWN_EXCESS)
        self.quick = target.type != "link" and target.is_chance(law) and law.family.link.name in ("probit", "logit")

    def add(self, law: Law, eta: Floats, variance: Floats, exact: bool = False) -> Floats:
        """Returns the draws' values, which may take the place of eta in memory."""
        if exact or not self.quick:
            return self.add_values(self.target.expected(law, eta, variance))
        self.count += len(eta)
        return add_chances(law.family.link.name, eta, variance, self.total)

    def add_values(self, values: Floats) -> Floats:
        self.total, self.count = self.total + values.sum(0), self.count + len(values)
        if self.capped.any():
            self.logs += np.log(np.maximum(values, 1e-300)).sum(0)
        return values

    def value(self) -> Floats:
        mean = self.total / self.count
        if self.count == 1 or not self.capped.any():
            return mean
        return np.where(self.capped, np.minimum(mean, np.exp(self.logs / self.count + self.excess)), mean)


@dataclass(frozen=True)
class Predictor:
    result: Additive
    target: Target
    over_new_units: bool = True
    """Whether draws are of the mean over all new units, rather than of the mean in one."""

    def _central(self, rows: Rows) -> Floats | None:
        """A likelihood fit's estimate, which needs no draws."""
        if not isinstance(self.result, Estimated):
            return None
        mean = _Mean(self.target, rows, self.result.law(rows))
        for eta, variance, law in self.result.central_predictors(rows):
            mean.add(law, *self.target.moments(self.result, rows, eta, variance), exact=True)
        return mean.value()

    def _one_unit(self, rows: Rows, batch: Draws, belief: Belief | None, rng: np.random.Generator) -> Floats:
        """Values with new units drawn, and not averaged over."""
        if belief is None:
            eta, law = drawn_with_law(self.result, rows, batch, rng)
        elif belief.drawn is None:
            eta, law = belief.eta + np.sqrt(belief.variance) * rng.standard_normal(belief.eta.shape), belief.law
        else:
            eta, law = belief.drawn
        if self.target.type == "observation":
            return self.target.observed(law.draw(rng, eta))
        return self.target.expected(law, eta, np.zeros(1))

    def _curved(self, rows: Rows, y: Floats | None, rng: np.random.Generator | None) -> tuple[Floats, Floats]:
        result, target, rng = self.result, self.target, rng or np.random.default_rng(0)
        mean, drawn = _Mean(target, rows, result.law(rows)), []
        for batch in result.batches(rows, result.some_draws(unimodal.DRAWS)):
            values, eta, law = unimodal.over_points(result, target, rows, batch, y, rng)
            mean.add_values(values)
            drawn.append(target.observed(law.draw(rng, eta)) if target.type == "observation" else values)
        if target.type == "observation" and y is None:  # simulated data sets need no points, so all draws can serve
            pairs = (drawn_with_law(result, rows, batch, rng) for batch in result.batches(rows, result.some_draws()))
            drawn = [target.observed(law.draw(rng, eta)) for eta, law in pairs]
        return mean.value(), np.concatenate(drawn)

    def of_chunk(
        self, rows: Rows, y: Floats | None = None, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        """The estimate (names, rows), and with a generator the draws too. `y` holds the cells that are given."""
        result, target = self.result, self.target

        def combined(values: Floats) -> Floats:
            if y is not None and not target.of_each:
                values = np.where(np.isnan(y), values, target.observed(y))
            return target.combine(values)

        if unimodal.curved_terms(result, rows):
            estimate, values = self._curved(rows, y, rng)
            return combined(estimate), combined(values) if rng else np.empty(0)
        central = self._central(rows) if y is None else None
        if central is not None and rng is None:
            return combined(central), np.empty(0)
        condition = None if y is None else Conditioning(result, rows, y)
        single = rng if target.type == "observation" or not self.over_new_units else None
        mean, drawn = _Mean(target, rows, result.law(rows)), []
        draws = result.some_draws(CONDITIONAL_DRAWS if condition else None)
        # The quick loop takes so little time a cell that larger batches pay, though they leave the cache.
        for batch in result.batches(rows, draws, CACHED_CELLS if condition else 2**19 if mean.quick else 2**17):
            belief = condition(batch, None if target.of_each else single) if condition else None
            if single:
                drawn.append(combined(self._one_unit(rows, batch, belief, single)))
            if central is None or not single:
                law = belief.law if belief else result.law(rows, batch)
                eta, variance = target.moments(result, rows, *result.linear_predictor(rows, batch))
                if belief:
                    limit = np.where(law.log_link, variance, np.inf)
                    eta, variance = belief.eta, np.minimum(belief.variance, limit)
                values = mean.add(law, eta, variance)
                drawn += [combined(values)] if rng and not single else []
        return combined(mean.value() if central is None else central), np.concatenate(drawn) if drawn else np.empty(0)

    def _parts(self, rows: Rows, linked: bool, drawing: bool) -> list[slice | Ints]:
        step = _CHUNK_CELLS // len(self.result.responses)
        if drawing:
            step = min(step, _HELD_CELLS // (len(self.result.parameter_draws()["beta"]) * len(self.target.names)))
        step = max(step, 1)
        if not linked:
            return [slice(start, start + step) for start in range(0, len(rows.offset), step)]
        links = linked_rows(rows)
        chunk = ((np.bincount(links).cumsum() - 1) // step)[links]
        order = np.argsort(chunk, kind="stable")
        return list(np.split(order, np.flatnonzero(np.diff(chunk[order])) + 1))

    def chunks(
        self,
        rows: Rows,
        y: Floats | None = None,
        interval: float | None = None,
        seed: int | None = None,
        jobs: int | None = None,
    ) -> Iterator[tuple[slice | Ints, Floats, Floats]]:
        """Some rows and their estimates; with a seed also their draws, or the ends of an interval of those."""
        parts = self._parts(rows, y is not None, seed is not None)
        task = partial(self._task, interval, seed)
        for start in range(0, len(parts), _CHUNKS_AT_ONCE):
            some = list(enumerate(parts[start : start + _CHUNKS_AT_ONCE], start))
            items = [(number, rows[part], None if y is None else y[:, part]) for number, part in some]
            # The limit is the whole process's, so threads that each set and undid it would undo one another's.
            with one_blas_thread(), parallel_config(n_jobs=jobs) if jobs else nullcontext():
                answers = list(run_each(task, items))
            yield from ((part, *answer) for (_, part), answer in zip(some, answers, strict=True))

    def _task(
        self, interval: float | None, seed: int | None, item: tuple[int, Rows, Floats | None]
    ) -> tuple[Floats, Floats]:
        # Each chunk has its own stream, so that it is the same on any worker. None is that of a fit's parameter draws.
        rng = None if seed is None else np.random.default_rng([seed, item[0], 1])
        with one_blas_thread():
            estimate, draws = self.of_chunk(*item[1:], rng)
        return estimate, limits(draws, interval) if interval else draws
