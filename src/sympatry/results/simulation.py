"""Whole data sets drawn from a fitted model, and the chance that species occur together."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from sympatry.arguments import check_coverage, whole_number
from sympatry.arrays import Floats, Ints
from sympatry.errors import SympatryError
from sympatry.model.presence import stacked
from sympatry.model.rows import Rows
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.additive import Additive
from sympatry.results.associations import species_positions
from sympatry.results.community_terms import Effect
from sympatry.results.hurdles import unstacked
from sympatry.results.prediction import Request
from sympatry.results.predictor import drawn_with_law
from sympatry.results.scenarios import At, New
from sympatry.results.summaries import limits
from sympatry.results.targets import find_target

_DRAWS, _REPEATS, _MOST_WORK = 250, 64, 2**24


def replicates(result: Additive, rows: Rows, count: int, seed: int | None) -> Iterator[Floats]:
    """(draws, responses, rows), a few at a time."""
    rng = np.random.default_rng(None if seed is None else [whole_number("seed", seed, 0), 2])
    available, count = result.all_draws(), whole_number("draws", count, 1)
    chosen = rng.choice(len(available["beta"]), count, replace=count > len(available["beta"]))
    for batch in result.batches(rows, {name: values[chosen] for name, values in available.items()}):
        eta, law = drawn_with_law(result, rows, batch, rng)
        yield law.draw(rng, eta)


def simulate(
    result: Additive, draws: int = 100, new: New = None, seed: int | None = None, *, at: At = None
) -> pd.DataFrame:
    """Data sets from the predictive distribution, for the fitted rows or new ones.

    For one response they are rows by draws. For a community the columns are (draw, species), so that `[0]` is a species
    table. Known groups keep what was learnt, and a new group is drawn once for all its rows and species.
    """
    request = Request.read(result, new, at, sized=True)
    with one_blas_thread():
        values = np.concatenate(list(replicates(result, request.rows, draws, seed)))
    paired = pd.MultiIndex.from_product([range(draws), result.responses], names=["draw", None])
    columns = paired if result.model.parsed.response is None else None
    return pd.DataFrame(values.reshape(-1, values.shape[2]).T, request.table.index, columns, copy=False)


def _of_species(effect: Effect, chosen: Ints) -> Effect:
    parts = {name: getattr(effect, name) for name in ("loadings", "own_mean", "own_variance")}
    return replace(effect, **{name: part[:, chosen] for name, part in parts.items() if part.shape[1] > 1})


def cooccurrence(
    result: Additive,
    new: New = None,
    species: Iterable[str] | None = None,
    interval: float | None = None,
    *,
    at: At = None,
) -> pd.DataFrame:
    """The probability that species are present together, with their associations counted.

    With `species`, each row's probability that all of them are present. Without, each pair's mean over the rows,
    species by species, with the probability of each alone on the diagonal. New units are integrated over by simulation.
    """
    check_coverage(interval)
    find_target(result, "presence", "expected")
    chosen, request = species_positions(result.responses, species), Request.read(result, new, at, sized=True)
    if len(chosen) < 2:
        raise SympatryError("Co-occurrence is of two species or more.")
    if interval and species is None:
        raise SympatryError("An interval is for some species together. Name them with species=.")
    rows, draws, rng = request.rows, result.some_draws(_DRAWS), np.random.default_rng(3)
    unknown = any((units < 0).any() for units in rows.units)
    # A mean over many rows and draws needs few repeats, but each draw of one row needs them all.
    work = len(rows.offset) * len(result.responses) * len(draws["beta"])
    repeats = 1 if not unknown else _REPEATS * 4 if interval else int(np.clip(_MOST_WORK // work, 2, _REPEATS))
    pairs, together, both = np.zeros((len(chosen), len(chosen))), [], stacked(rows)
    with one_blas_thread():
        for batch in result.batches(rows, draws):
            law, effects = result.law(both, batch).take(chosen), result.term_effects(both, batch)
            fixed, total = result.fixed_effect(both, batch)[:, chosen] + both.offset, np.zeros(1)
            effects = [_of_species(effect, chosen) for effect in effects]
            for _ in range(repeats):
                eta, given = unstacked(fixed + sum(effect.draw(rng, len(chosen)) for effect in effects), law)
                chances = given.presence(eta)
                if species is None:
                    flat = chances.swapaxes(0, 1).reshape(len(chosen), -1)
                    pairs += flat @ flat.T + np.diag((flat * (1 - flat)).sum(1))
                else:
                    total = total + chances.prod(1) / repeats
            together.append(total)
    if species is None:
        return pd.DataFrame(
            pairs / (repeats * len(rows.offset) * len(draws["beta"])), result.responses, result.responses
        )
    values = np.concatenate(together)
    ends = dict(zip(("lower", "upper"), limits(values, interval), strict=True)) if interval else {}
    return pd.DataFrame({"estimate": values.mean(0), **ends}, request.table.index)
