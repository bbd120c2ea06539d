"""Maximum likelihood without random terms, by Newton's method on whitened columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.data.magnitudes import check_magnitudes
from sympatry.errors import SympatryError, listing
from sympatry.formula import check_rank
from sympatry.model.scaling import standardiser
from sympatry.selection.points import NO_ANIMAL, Matched, Points

_MOST_STEPS = 200
_NO_RISE = 1e-10  # twice the rise in log-likelihood that a step promises; the step is then 1e-5 standard errors
_STILL_MOVING = 0.1  # in eta. Under separation every step moves it by about one, however little it gains.


@dataclass(frozen=True)
class Estimate:
    beta: Floats
    covariance: Floats
    """The inverse of the information."""
    loglik: float
    converged: bool
    unbounded: Mask
    """The coefficients that run off to infinity."""


def check_estimable(points: Points, values: Floats, names: Sequence[str]) -> None:
    check_magnitudes(sizes := np.maximum(values.max(1), -values.min(1)), names)
    if isinstance(points, Matched) and not sizes.all():
        constant = np.array(names)[sizes == 0]
        raise SympatryError(
            f"{listing(constant)} is constant within every choice set, so it cannot affect which point is used. "
            "Leave its main effect out. It can stay in an interaction with a covariate that varies, as in x + x:sex."
        )
    try:
        check_rank(values.T, names)
    except SympatryError as error:
        if not isinstance(points, Matched):
            raise
        raise SympatryError(f"Within the choice sets, where only differences count: {error}") from error


def _whitening(values: Floats, intercept: bool) -> Floats:
    """Cross products are several times faster than `standardiser`, but lose half the digits of collinear columns."""
    products = values @ values.T / values.shape[1]
    sizes = np.sqrt(products.diagonal())
    if np.linalg.eigvalsh(cosines := products / np.outer(sizes, sizes)).min(initial=1) < 1e-8:
        return standardiser(values.T, intercept, whiten=True)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(cosines)).T / sizes[:, None])


def maximise(points: Points, values: Floats, intercept: bool) -> Estimate:
    change = _whitening(values, intercept)
    working, beta = change.T @ values, np.zeros(len(values))
    if intercept:
        share = np.average(points.used, weights=points.weight)
        beta[0] = np.log(share / (1 - share)) - points.offset.mean()
    loglik, score, information = points.expand(working, beta)
    for _ in range(_MOST_STEPS):
        sizes, axes = np.linalg.eigh(information)
        inverse = axes / np.maximum(sizes, 1e-15 * sizes.max(initial=1e-200)) @ axes.T
        step = inverse @ score
        if converged := bool(step @ score < _NO_RISE):
            break
        for _ in range(60):
            trial = points.expand(working, beta + step)
            if trial[0] >= loglik - 1e-12 * abs(loglik):
                break
            step /= 2
        beta, (loglik, score, information) = beta + step, trial
    covariance, unbounded = change @ inverse @ change.T, np.zeros(len(beta), bool)
    # No whitened value exceeds the root of the number of points, so a short step spares a pass over them.
    if np.abs(step).sum() * len(points.used) ** 0.5 > _STILL_MOVING and np.abs(step @ working).max() > _STILL_MOVING:
        unbounded = np.sqrt(covariance.diagonal()) > 1e2 * np.linalg.norm(change, axis=1)
    return Estimate(change @ (beta + step), covariance, loglik, converged, unbounded)


def separation_cause(points: Points, values: Floats, names: Sequence[str], unbounded: Mask) -> str:
    suspects = np.flatnonzero(unbounded).tolist()
    suspects = [c for c in suspects if names[c] != "Intercept"] or suspects
    alone = [c for c in suspects if points.splits(values[c]) or points.splits(-values[c])]
    what = listing(names[c] for c in alone) if alone else f"a combination of {listing(names[c] for c in suspects)}"
    return f"Perfect separation: {what} splits used points from available ones, so there is no finite estimate."


def estimate(points: Points, values: Floats, names: Sequence[str], intercept: bool) -> Estimate:
    check_estimable(points, values, names)
    found = maximise(points, values, intercept)
    if found.unbounded.any():
        raise SympatryError(
            f"{separation_cause(points, values, names, found.unbounded)} Leave the term out, merge a level that is "
            "never or always used (it may be the reference level), or use sample(), whose weak priors keep it finite."
        )
    return found


def sandwich(points: Points, values: Floats, found: Estimate, by_animal: bool) -> tuple[Floats, int]:
    """The covariance from the scores of animals, times G / (G - 1), or else of sets or rows; and their number G."""
    residuals = points.weight * (points.used - points.chances(found.beta @ values + points.offset))
    if not by_animal:
        spread = found.covariance @ points.independent_sums(values * residuals)
        return spread @ spread.T, spread.shape[1]
    firsts = np.flatnonzero(np.r_[True, points.animal[1:] != points.animal[:-1]])
    sums, pooled = np.add.reduceat(values * residuals, firsts, axis=1), int(points.animal[0] == NO_ANIMAL)
    own, count = sums[:, pooled:], len(firsts) - pooled
    sampling: Floats = np.zeros((len(values), 0))
    if pooled:
        # Each animal takes the share of the pool that its used points need; the pool's own sampling error is added.
        totals, pool = np.add.reduceat(residuals, firsts), slice(firsts[1])
        own = own + np.outer(sums[:, 0], totals[1:] / totals[1:].sum())
        sampling = (values[:, pool] - sums[:, :1] / totals[0]) * residuals[pool]
    root = found.covariance @ np.hstack([own * np.sqrt(count / max(count - 1, 1)), sampling])
    return root @ root.T, count
