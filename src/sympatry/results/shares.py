"""Shares of variance, for any kind of model: what each set of covariates explains alone, and what they do together."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.tables import as_names
from sympatry.errors import SympatryError, check_choice
from sympatry.results.fixed_terms import FixedTerms
from sympatry.results.summaries import value_columns

Groups: TypeAlias = Mapping[str, str | Iterable[str]] | None
Parts: TypeAlias = dict[str, list[str]]
"""The terms of each part."""
SHARED, RESIDUAL = "shared by covariates", "residual"


def fixed_parts(terms: FixedTerms, groups: Groups) -> Parts:
    """Terms of the same covariates, as x and I(x**2) are, make one part."""
    owners: dict[str, str] = {}
    if not isinstance(groups, Mapping | None):
        raise SympatryError("groups= names sets of covariates, as in groups={'climate': ['rain', 'heat']}.")
    for group, members in (groups or {}).items():
        names = as_names(members)
        for name in names:
            check_choice("term or covariate", name, [*terms, *(one for reads, _ in terms.values() for one in reads)])
        for term, (reads, _) in terms.items():
            if (term in names or reads <= set(names)) and owners.setdefault(term, str(group)) != str(group):
                raise SympatryError(f"{term} is in both {owners[term]!r} and {group!r}. Leave it out of one.")
    parts: Parts = {}
    for term, (reads, _) in terms.items():
        alike = " + ".join(other for other in terms if terms[other][0] == reads and other not in owners)
        parts.setdefault(owners.get(term, alike), []).append(term)
    return parts


def basis_of(columns: Floats, scaled: bool = True) -> Floats:
    """Orthonormal columns with the same span. Unless `scaled`, a column that is all but zero spans nothing."""
    sizes = np.linalg.norm(columns, axis=0) * scaled
    vectors, values, _ = np.linalg.svd(columns / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return np.asarray(vectors[:, values > 1e-9])


def left_of(columns: Floats, others: Floats) -> Floats:
    """What is left of columns after a regression on others."""
    basis = basis_of(others)
    return np.asarray(columns - basis @ (basis.T @ columns))


def root_of(columns: Floats) -> Floats:
    """R such that the variance of `columns @ b` over the rows is |R b|², for centred columns."""
    return np.asarray(np.linalg.qr(columns, mode="r") / np.sqrt(len(columns)))


def centred(design: Floats) -> Floats:
    return np.asarray((design - design.mean(0)) * (np.ptp(design, axis=0) > 0))


def _fixed_roots(design: Floats, terms: FixedTerms, parts: list[Ints]) -> list[Floats]:
    """`root_of` what only each part explains, and then of all parts together.

    An interaction first hands its main effects what they can explain of it, so that centring a covariate or
    changing a reference level changes no share.
    """
    pure = design.copy()
    for reads, columns in terms.values():
        if lower := [others for within, others in terms.values() if within < reads]:
            pure[:, columns] = left_of(design[:, columns], design[:, np.concatenate(lower)])
    alone = [left_of(design, np.delete(pure, columns, axis=1)) for columns in parts]
    return [root_of(columns) for columns in (*alone, design)]


def part_names(parts: Parts, others: Iterable[str]) -> list[str]:
    """Those of `fixed_variances`, and then the others."""
    names = [*parts, *[SHARED] * (len(parts) > 1), *others]
    if len(set(names)) < len(names):
        raise SympatryError("A group has the name of another part of the partition. Rename it.")
    return names


def fixed_variances(design: Floats, terms: FixedTerms, parts: Parts, beta: Floats) -> Floats:
    """Over the rows, for coefficients in the last axis: of each part along a new first one, and what several share."""
    columns = [np.array([c for term in own if term in terms for c in terms[term][1]], int) for own in parts.values()]
    flat, values = beta.reshape(-1, beta.shape[-1]), np.zeros((len(parts) + (len(parts) > 1), *beta.shape[:-1]))
    for number, root in enumerate(_fixed_roots(centred(design), terms, columns)[: len(values)]):
        scaled = flat @ root.T
        values[number] = np.einsum("ic,ic->i", scaled, scaled).reshape(beta.shape[:-1])
    if len(parts) > 1:
        values[-1] -= values[:-1].sum(0)
    absent = [number for number, own in enumerate(columns) if not len(own)]
    values[absent + [-1] * (len(parts) - len(absent) < 2 <= len(parts))] = 0  # which they are, but for rounding
    return values


def share_table(
    responses: list[str], names: list[str], variances: Floats, residual: bool = True, average: bool = False
) -> pd.DataFrame:
    """From (draws, responses, parts). Unless `residual`, the last part is left out."""
    if not residual:
        if len(names) == 1:
            raise SympatryError("The model has no term, so all of the variance is residual.")
        names, variances = names[:-1], variances[..., :-1]
    shares = variances / np.maximum(variances.sum(2, keepdims=True), 1e-300)
    if average:
        return pd.DataFrame({"part": names, **value_columns(shares.mean(1))})
    keys = {"response": np.repeat(responses, len(names)), "part": names * len(responses)}
    return pd.DataFrame(keys | value_columns(shares))
