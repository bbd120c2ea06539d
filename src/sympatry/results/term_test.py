"""A resampling test of one term on all responses together, which needs no refit.

Each response gets a working regression on the other terms. Its scores for the term are summed within clusters of rows
and studentised, and the signs of whole clusters are flipped, alike for all responses (the wild score bootstrap of Kline
and Santos 2012). That keeps any dependence within a cluster and between species.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from sympatry.arrays import Floats, Ints
from sympatry.data.coordinates import compact_blocks, positions
from sympatry.engines.mcmc.runner import whole_number
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.families import Law
from sympatry.formula import Units
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.additive import Additive
from sympatry.results.criteria import nested, units_by
from sympatry.results.partitioning import basis_of, left_of
from sympatry.results.residuals import one_predictor
from sympatry.results.two_parts import plain_laws

_ENOUGH, _FEWEST, _BLOCKS = 10, 6, 16  # clusters. With five, no p-value could be below 1/16.
_RIDGE = 1e-3  # keeps the working regression of a species finite where covariates separate it


@dataclass(frozen=True, repr=False)
class TermTest:
    terms: list[str]
    """The term, and the interactions that contain it."""
    statistic: float
    """The sum of the responses' statistics."""
    p_value: float
    by_species: pd.DataFrame
    """`p_adjusted` holds the chance of any false rejection to its level (Westfall and Young's step-down)."""
    resampling: str

    def __repr__(self) -> str:
        lines = [
            f"Test of {' + '.join(self.terms)}: statistic {self.statistic:.4g}, p = {self.p_value:.3g}",
            self.resampling,
        ]
        if len(self.by_species) > 1:
            leading = self.by_species.nlargest(10, "statistic")
            lines += [f"{(self.by_species['p_adjusted'] <= 0.05).sum()} species have an adjusted p of at most 0.05", ""]
            lines.append(leading.to_string(index=False, float_format="{:.4g}".format))
        return "\n".join(lines)


def _tested(result: Additive, term: str) -> tuple[list[str], Ints]:
    terms, found = result.fixed_terms(), result.terms_with(term)
    if not found:
        raise SympatryError(f"The model has no term {term!r}. {suggestion(str(term), terms)}")
    return found, np.concatenate([terms[name][1] for name in found])


def _groupings(result: Additive) -> dict[str, Ints]:
    """What the random terms say of dependence between rows. Places and times that are linked count in blocks."""
    visits = result.model.visits
    groupings = {visits: Units.learn([visits], result.table).index} if visits else {}
    for term in result.random:
        for part in (part for part in term.parts if part.grouping):
            name, index = ":".join(part.grouping), Units.learn(part.grouping, result.table).index
            if part.measured and index.max() >= 2 * _BLOCKS:
                blocks = compact_blocks(positions(result.table, part.grouping), _BLOCKS, part.grouping)
                name, index = f"blocks of {' and '.join(part.grouping)}", blocks
            groupings[name] = index
    return groupings


def _clusters(result: Additive, tested: Floats, by: str | None) -> tuple[str, Ints, list[str], Floats]:
    """The clusters' name and index; and the groupings that cut across them, with their indicators."""
    groupings, rows = _groupings(result), np.arange(len(tested))
    if by is not None:
        name, index = by, units_by(result.table, by).index
    else:
        areal = [t.label for t in result.random for part in t.parts if part.structure in ("car", "bym2")]
        if areal:
            raise SympatryError(
                f"The areas of {areal[0]} depend on one another. Name a column of larger regions as by=."
            )

        def holds_term(index: Ints) -> bool:
            """Whether some part of the term varies only between these groups."""
            means = np.column_stack([np.bincount(index, column) / np.bincount(index) for column in tested.T])
            return basis_of(tested - means[index], scaled=False).shape[1] < tested.shape[1]

        # A term that varies only between groups has them as its replicates, however few they are.
        options = {name: index for name, index in groupings.items() if holds_term(index)}
        if options:
            name = min(options, key=lambda name: options[name].max())
        else:
            options = {name: index for name, index in groupings.items() if index.max() + 1 >= _ENOUGH} | {"rows": rows}
            outer = [
                n for n, i in options.items() if not any(o.max() < i.max() and nested(i, o) for o in options.values())
            ]
            name = max(outer, key=lambda name: options[name].max())
        index = options[name]
    across = [other for other, units in groupings.items() if not nested(units, index)]
    indicators = [np.eye(groupings[other].max() + 1)[groupings[other]] for other in across]
    return name, index, across, np.hstack([np.empty((len(rows), 0)), *indicators])


def _working_fit(law: Law, y: Floats, level: Floats, others: Floats) -> tuple[Floats, Floats]:
    """Each cell's score and weight in a regression on the other terms alone, with the fit's family and dispersions."""
    seen = ~np.isnan(y)
    beta = np.zeros((len(y), others.shape[1]))

    def at(beta: Floats) -> tuple[Floats, Floats, Floats]:
        density, score, curvature = np.where(seen, law.slopes(y, (level + beta @ others.T)[None])[:, 0], 0)
        return density.sum(1) - ridge * (beta**2).sum(1) / 2, score, np.maximum(curvature, score**2 / 1e3)

    ridge = np.zeros(len(y))
    ridge = _RIDGE * np.minimum(at(beta)[2].mean(1), 1) + 1e-300
    value, score, weight = at(beta)
    for _ in range(40):
        information = np.array([(others.T * own) @ others for own in weight]) + ridge[:, None, None] * np.eye(
            beta.shape[1]
        )
        step = np.linalg.solve(information, (score @ others - ridge[:, None] * beta)[..., None])[..., 0]
        for _ in range(30):
            trial, score, weight = at(beta + step)
            if not (worse := ~(trial >= value - 1e-9 * np.abs(value))).any():
                break
            step[worse] /= 2
        beta, gain, value = beta + step, (trial - value).max(), trial
        if gain < 1e-3:
            break
    return score, weight


def _parts(result: Additive, names: list[str]) -> list[tuple[Law, Floats, Floats, Floats]]:
    """A law, its responses, a typical eta, and further columns to allow for. A hurdle has two, and both are tested."""
    rows, y = result.setup.training, result.observed().to_numpy(float).T
    start = one_predictor(result, np.random.default_rng(0))[0][0] - rows.offset
    law, level, none = result.law(rows), np.median(start, axis=1, keepdims=True) + rows.offset, rows.covariates[:, :0]
    if not rows.presence:
        return [(law, y, level, none)]
    (amounts, presences), offset = plain_laws(law, y), rows.presence.offset
    rest = rows.presence.covariates[:, ~np.isin(result.setup.column_terms, [f"presence({name})" for name in names])]
    return [(*amounts, level, none), (*presences, offset - offset.mean(), rest)]


def _statistics(
    tested: Floats, others: Floats, score: Floats, weight: Floats, sums: sparse.csr_array, signs: Floats
) -> Floats:
    """One response's statistic under each row of signs. Each flip is projected off the other terms again."""
    information = (others.T * weight) @ others
    inverse = np.linalg.inv(
        information + (1e-9 * information.diagonal().max(initial=0) + 1e-300) * np.eye(len(information))
    )
    tested = tested - others @ (inverse @ ((others.T * weight) @ tested))
    own, rest = sums @ (tested * score[:, None]), sums @ (others * score[:, None])
    shifts = signs @ rest @ inverse
    flipped = np.array(
        [
            signs * own[:, column] - shifts @ (sums @ (others * (weight * tested[:, column])[:, None])).T
            for column in range(tested.shape[1])
        ]
    ).swapaxes(0, 1)
    totals, spreads = flipped.sum(2), flipped @ flipped.swapaxes(1, 2)
    spreads += (1e-9 * np.trace(spreads[0]) + 1e-100) * np.eye(tested.shape[1])
    return np.asarray((totals * np.linalg.solve(spreads, totals[..., None])[..., 0]).sum(1))


def test(result: Additive, term: str, by: str | None = None, resamples: int = 1999, seed: int = 0) -> TermTest:
    """Test whether a term affects any response, given the others. Interactions that contain it are tested with it.

    by: a column whose groups are independent of one another. By default it follows from the model's random terms.
    """
    names, columns = _tested(result, term)
    design, count = result.setup.training.covariates, whole_number("resamples", resamples, 19)
    y = result.observed()
    with one_blas_thread(), np.errstate(all="ignore"):
        name, index, across, indicators = _clusters(result, basis_of(design[:, columns]), by)
        others = np.hstack([np.delete(design, columns, axis=1), indicators, np.ones((len(design), 1))])
        tested = basis_of(left_of(basis_of(design[:, columns]), others), scaled=False) * np.sqrt(len(design))
        clusters = int(index.max()) + 1
        if not tested.shape[1]:
            raise SympatryError(f"{listing(names)} varies only between groups of {listing(across)}. Give one as by=.")
        if clusters < max(_FEWEST, tested.shape[1] + 2):
            raise SympatryError(
                f"{listing(names)} is replicated only in {clusters} groups of {name}, too few to test it."
            )
        signs = np.random.default_rng(whole_number("seed", seed, 0)).choice([-1.0, 1.0], (count + 1, clusters))
        signs[0], sums = 1, sparse.csr_array((np.ones(len(index)), (index, np.arange(len(index)))))
        values = np.zeros((y.shape[1], count + 1))
        for law, responses, level, further in _parts(result, names):
            basis = basis_of(np.hstack([others, further])) * np.sqrt(len(design))
            cells = zip(*_working_fit(law, responses, level, basis), strict=True)
            values += [_statistics(tested, basis, *own, sums, signs) for own in cells]
    values *= (y.nunique() > 1).to_numpy()[:, None]
    observed, order = values[:, :1] * (1 - 1e-6), np.argsort(values[:, 0])
    adjusted = (np.maximum.accumulate(values[order]) >= observed[order]).mean(1)
    table = pd.DataFrame(
        {"response": result.responses, "statistic": values[:, 0], "p_value": (values >= observed).mean(1)}
    )
    table["p_adjusted"] = np.maximum.accumulate(adjusted[::-1])[::-1][np.argsort(order)]
    what = (
        f"{clusters} rows"
        if name == "rows"
        else f"{clusters} {'' if name.startswith('blocks of') else 'groups of '}{name}"
    )
    how = f"{count} sign flips of {what}" + f", with an effect of each {' and '.join(across)}" * bool(across)
    return TermTest(
        names, float(values[:, 0].sum()), float((values.sum(0) >= observed.sum()).mean()), table, f"{how}; seed {seed}"
    )
