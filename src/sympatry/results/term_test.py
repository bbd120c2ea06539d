"""A resampling test of one term on all responses together, which needs no refit.

Each response gets a working regression on the other terms. Its scores for the term are summed within clusters of rows
and studentised, and the signs of whole clusters are flipped, alike for all responses (the wild score bootstrap of Kline
and Santos 2012). That keeps any dependence within a cluster and between species.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sympatry.arguments import whole_number
from sympatry.arrays import Floats, Ints
from sympatry.data.coordinates import compact_blocks, positions
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.families import Law
from sympatry.formula import Design, Units
from sympatry.formula.expressions import columns_of
from sympatry.formula.terms import term_name
from sympatry.numerics.threads import one_blas_thread
from sympatry.parallel import run_each
from sympatry.results.additive import Additive
from sympatry.results.criteria import nested, units_by
from sympatry.results.fixed_terms import FixedTerms
from sympatry.results.hurdles import observed_parts, plain_laws
from sympatry.results.residuals import one_predictor
from sympatry.results.shares import basis_of, left_of
from sympatry.results.working_regression import flipped_statistics, working_fit

_ENOUGH, _FEWEST, _BLOCKS = 10, 6, 16  # clusters. With five, no p-value could be below 1/16.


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
            lines += [
                f"Species with an adjusted p of at most 0.05: {(self.by_species['p_adjusted'] <= 0.05).sum()}",
                "",
            ]
            lines.append(leading.to_string(index=False, float_format="{:.4g}".format))
        return "\n".join(lines)


class UnknownTermError(SympatryError):
    """A study tests each term in those of its models that have it."""


class _Part(NamedTuple):
    species: slice
    law: Law
    y: Floats
    level: Floats
    """A typical eta."""
    tested: Floats
    others: Floats


def terms_with(terms: FixedTerms, name: str) -> list[str]:
    """The terms that read this covariate; or this term, and the interactions that contain it.

    A column stands for any coding of it, so a:b finds a:C(b, ref="before") and poly(a, 2):b.
    """
    wanted = set("".join(str(name).split()).split(":"))
    return [
        term
        for term, (reads, _) in terms.items()
        if name in reads or wanted <= {"".join(part.split()) for part in (*reads, *term.split(":"))}
    ]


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
        areal = [t.label for t in result.random if t.areal]
        if areal:
            raise SympatryError(
                f"The areas of {areal[0]} depend on one another. Name a column of larger regions as by=."
            )

        def holds_term(index: Ints) -> bool:
            """Whether some part of the term varies only between these groups."""
            means = np.column_stack([np.bincount(index, column) / np.bincount(index) for column in tested.T])
            return bool(basis_of(tested - means[index], scaled=False).shape[1] < tested.shape[1])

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


def _parts(result: Additive, term: str) -> tuple[list[str], list[_Part]]:
    """The names of what is tested, and the regressions in which it is. A hurdle has two for each species."""
    rows, y = result.setup.training, result.observed().to_numpy(float).T
    start = one_predictor(result, np.random.default_rng(0))[0][0] - rows.offset
    law, level = result.law(rows), np.median(start, axis=1, keepdims=True) + rows.offset
    halves = [(rows, law, y, level)]
    if rows.presence:
        levels = level, 0 * level + rows.presence.offset - rows.presence.offset.mean()
        seen = observed_parts(result.setup.family, y)
        halves = list(zip((rows, rows.presence), plain_laws(law), seen, levels, strict=True))
    names, known, parts = list[str](), list[str](), []
    for presence, (own, law, y, level) in enumerate(halves):
        terms, ordinated = result.fixed_terms(bool(presence)), own.covariates[:, :0]
        for on in (one.on for one in result.random if one.on):
            design, first = Design.learn(on, result.table), own.covariates.shape[1] + ordinated.shape[1]
            for one in on.terms:
                columns = first + np.flatnonzero(np.array(design.terms) == term_name(one))
                terms[term_name(one)] = frozenset(columns_of(one)), columns
            ordinated = np.hstack([ordinated, design.values])
        found, known = terms_with(terms, term), known + list(terms)
        names += found
        for species, values in result.species_designs(own) if found else ():
            values, columns = np.hstack([values, ordinated]), np.concatenate([terms[name][1] for name in found])
            tested, others = basis_of(values[:, columns]), np.delete(values, columns, axis=1)
            parts.append(_Part(species, law.take(species), y[species], level[species], tested, others))
    if not names:
        traits = set(str(term).split(":")) & set(result.model.trait_terms.columns)
        advice = f" {listing(traits)} is a trait: trait_effects() has its effects, with intervals." * bool(traits)
        raise UnknownTermError(f"The model has no term {term!r}. {suggestion(str(term), known)}{advice}")
    return list(dict.fromkeys(names)), parts


def _of_one(
    tested: Floats, others: Floats, sums: sparse.csr_array, signs: Floats, cells: tuple[Floats, Floats]
) -> Floats:
    return flipped_statistics(tested, others, *cells, sums, signs)


def test(result: Additive, term: str, by: str | None = None, resamples: int = 1999, seed: int = 0) -> TermTest:
    """Test whether a term affects any response, given the others. Interactions that contain it are tested with it.

    by: a column whose groups are independent of one another. By default it follows from the model's random terms.
    """
    count, y, size = whole_number("resamples", resamples, 19), result.observed(), np.sqrt(len(result.table))
    with one_blas_thread(), np.errstate(all="ignore"):
        names, parts = _parts(result, term)
        name, index, across, indicators = _clusters(result, max((part.tested for part in parts), key=np.size), by)
        clusters, values = int(index.max()) + 1, np.zeros((y.shape[1], count + 1))
        signs = np.random.default_rng(whole_number("seed", seed, 0)).choice([-1.0, 1.0], (count + 1, clusters))
        signs[0], sums = 1, sparse.csr_array((np.ones(len(index)), (index, np.arange(len(index)))))
        for part in parts:
            others = basis_of(np.hstack([part.others, indicators, np.ones((len(index), 1))])) * size
            tested = basis_of(left_of(part.tested, others), scaled=False) * size
            if not tested.shape[1] and part.tested.shape[1]:
                raise SympatryError(
                    f"{listing(names)} varies only between groups of {listing(across)}. Give one as by=."
                )
            if clusters < max(_FEWEST, tested.shape[1] + 2):
                raise SympatryError(
                    f"{listing(names)} is replicated only in {clusters} groups of {name}, too few to test it."
                )
            if tested.shape[1]:
                cells = list(zip(*working_fit(part.law, part.y, part.level, others), strict=True))
                values[part.species] += list(run_each(partial(_of_one, tested, others, sums, signs), cells))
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
