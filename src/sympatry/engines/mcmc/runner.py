"""Runs chains for a set number of draws or until they have converged."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from sympatry.engines.mcmc.team import Chain, Draws, Team, progress_bar
from sympatry.errors import SympatryError

__all__ = ["Draws", "Run", "run_chains", "whole_number"]

MOST_ITERATIONS = 32_000
"""A chain, after warm-up, when running until converged."""
_FIRST_DRAWS, _MOST_KEPT, _MOST_BYTES = 2000, 8000, 6e8  # over all chains


class Judged(Protocol):
    @property
    def shortfall(self) -> float: ...


Outcome = TypeVar("Outcome", bound=Judged)


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise SympatryError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


@dataclass(frozen=True)
class Run:
    chains: int
    draws: int | None
    warmup: int
    seed: int
    jobs: int | None

    def __post_init__(self) -> None:
        for name, least in {"chains": 1, "draws": 1, "warmup": 0, "seed": 0, "jobs": 1}.items():
            value = None if (name, getattr(self, name)) == ("jobs", -1) else getattr(self, name)
            optional = value is None and name in ("draws", "jobs")
            object.__setattr__(self, name, None if optional else whole_number(name, value, least))


def _joined(chains: list[list[Draws]]) -> Draws:
    joined = {name: np.concatenate([part[name] for parts in chains for part in parts]) for name in chains[0][0]}
    return {
        name: values.reshape(len(chains), len(values) // len(chains), *values.shape[1:])
        for name, values in joined.items()
    }


def run_chains(
    run: Run, new_chain: Callable[[np.random.Generator], Chain], judge: Callable[[Draws, int], Outcome]
) -> Outcome:
    """`judge` turns (chain, draw, ...) arrays and their thinning into a result, which says how far it falls short.

    Each chain has its own stream of random numbers, so the draws do not depend on `jobs`.
    """
    chains = [new_chain(rng) for rng in np.random.default_rng(run.seed).spawn(run.chains)]
    warmup, thin, count, done = run.warmup, 1, run.draws or math.ceil(_FIRST_DRAWS / min(run.chains, 8)), 0
    kept: Draws = {}
    with progress_bar() as show:
        team = Team(chains, run.jobs, show)
        while True:
            new = _joined(team.advance(warmup, count, thin))
            kept = {name: np.concatenate([kept[name], new[name]], axis=1) for name in kept} or new
            warmup, done = 0, done + count * thin
            outcome = judge(kept, thin)
            if run.draws or outcome.shortfall <= 1 or done >= MOST_ITERATIONS:
                return outcome
            aim = min(done * float(np.clip(1.25 * outcome.shortfall, 1.5, 4)), MOST_ITERATIONS)
            del outcome, new
            size = sum(values[0, 0].nbytes for values in kept.values())
            while aim / thin * run.chains > np.clip(_MOST_BYTES / size, _FIRST_DRAWS, _MOST_KEPT) and aim / thin > 500:
                kept, thin = {name: values[:, 1::2] for name, values in kept.items()}, thin * 2
            count = math.ceil((aim - done) / thin)
