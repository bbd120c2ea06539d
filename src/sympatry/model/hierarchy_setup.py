"""Joins a one-response model to its table: designs and structures for the results, a `Hierarchy` for the engines."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints, Mask
from sympatry.data.columns import Columns
from sympatry.data.magnitudes import check_magnitudes, largest
from sympatry.data.neighbours import Neighbours
from sympatry.errors import SympatryError, listing
from sympatry.formula import Design, check_rank
from sympatry.model import hierarchy_priors as priors
from sympatry.model.distributions import Distribution
from sympatry.model.family_priors import family_parameters
from sympatry.model.field import Field
from sympatry.model.hierarchy import CoefficientPriors, Hierarchy
from sympatry.model.hyperparameters import Hyperparameters
from sympatry.model.likelihood import IndependentRows, Likelihood
from sympatry.model.observations import Observations
from sympatry.model.response import observation_sizes, read_response
from sympatry.model.rows import Rows, number_groups, total_offset
from sympatry.model.scaling import constant_in, standardiser
from sympatry.model.separation import separating_direction
from sympatry.model.specification import Specification
from sympatry.model.structures import Parameter, build_structure
from sympatry.model.structures.groups import Groups


def _check_supported(model: Specification) -> None:
    wrong = [term.label for term in model.parsed.random if term.loadings != "own"]
    wrong += ["shared()"] * bool(model.parsed.shared.terms) + ["traits="] * (model.traits is not None)
    wrong += ["pooling=False"] * (not model.pooling) + ["priors='hmsc'"] * (model.priors == "hmsc")
    wrong += ["select()"] * bool(model.parsed.selected) + ["per_species()"] * bool(model.parsed.per_species)
    wrong += ["phylogeny=True"] * bool(model.phylogeny)
    if wrong:
        raise SympatryError(f"{listing(wrong)} is for a species table, but {model.formula!r} has one response.")


class HierarchySetup:
    """The user's coefficients are `origin + change @ beta`, where beta is whitened and starts at zero.

    Rows that are `hidden` count as unobserved, which is how a fold is held out.
    """

    def __init__(
        self, model: Specification, table: pd.DataFrame, neighbours: Neighbours | None, hidden: Mask | None = None
    ) -> None:
        _check_supported(model)
        self.model, self.table, self.neighbours, self.hidden = model, table.copy(deep=False), neighbours, hidden
        self.response = read_response(model, table)
        self.design, offset = Design.learn(model.parsed.fixed, table), total_offset(model.parsed, table)
        self.terms, seen = self.design.names, ~np.isnan(self.response.y)
        check_magnitudes(largest(self.design.values), self.terms)
        check_magnitudes(largest(self.response.y[seen, None]), [str(model.parsed.response)])
        check_rank(self.design.values if seen.all() else self.design.values[seen], self.terms)
        family = model.law.adapted(self.response.y[None])
        if hidden is not None:
            self.response = replace(self.response, y=np.where(hidden, np.nan, self.response.y))
        self.seen = ~np.isnan(self.response.y)
        self.observations = Observations(family, self.response.y[None], self.response.weights, self.response.trials)
        level, theta = self.observations.start
        self.level, self.scale = float(level[0]), 1.0
        """A typical eta, and the size of a large effect on it."""
        if model.law.has_units:
            self.scale = float(np.std((self.response.y - offset)[self.seen]) or np.exp(theta[0, 0]))

        self.structures = [build_structure(term, table, neighbours, self.scale) for term in model.parsed.random]
        for structure in self.structures:
            self._check_identified(
                structure.label, isinstance(structure, Groups) and structure.width == 1, structure.index
            )
        self.training = Rows(
            self.design.values,
            offset,
            self.response.weights if model.law.is_normal else self.response.trials,
            [structure.index for structure in self.structures],
            [structure.slopes for structure in self.structures],
        )
        self._assign_priors()
        self._whiten()
        self._check_distinct()
        if not (self.free.any() or self.structures or any(p.prior.fixed is None for p in self.parameters)):
            raise SympatryError(f"{model.formula!r} leaves nothing to estimate. Add a term, or fix fewer values.")

    def _check_identified(self, label: str, independent: bool, index: Ints) -> None:
        if not independent or np.bincount(index[self.seen]).max() > 1 or self.hidden is not None or "(1 |" not in label:
            return
        family = self.model.law
        if family.has_units and (self.response.weights == 1).all() and "sigma" not in (self.model.priors or ()):
            raise SympatryError(f"{label} has one row a group, so it cannot be told from sigma. Leave it out.")
        if family.has_trials and (self.response.trials[self.seen] == 1).all():
            raise SympatryError(f"{label} has one row a group, and 0/1 data say nothing of its sd. Leave it out.")

    def _check_distinct(self) -> None:
        """Refuse a group intercept that the fixed terms, or another group intercept, already provide."""
        intercepts = [s for s in self.structures if isinstance(s, Groups) and s.effects[0] == "Intercept"]
        intercepts = [s for s in intercepts if s.parameters[0].name not in self.given]
        for first, second in combinations(intercepts, 2):
            count = len(first.units)
            if len(second.units) == count == len(pd.unique(first.index * count + second.index)):
                raise SympatryError(f"{first.label} and {second.label} group the rows in the same way. Keep one.")
        for groups in intercepts:
            if len(groups.units) <= self.covariates.shape[1]:
                members = np.eye(len(groups.units))[groups.index]
                if np.allclose(self.covariates @ np.linalg.lstsq(self.covariates, members)[0], members, atol=1e-7):
                    raise SympatryError(
                        f"The fixed terms already give each group of {groups.label} its own mean, so its sd cannot be "
                        "estimated. Keep one or the other."
                    )

    def _assign_priors(self) -> None:
        family, groups = self.observations.family, [structure.parameters for structure in self.structures]
        weight = np.sqrt(self.response.weights[self.seen].mean()) if family.is_normal else 1.0
        groups.append(family_parameters(family, self.observations.start[1][0], self.scale * weight))
        names = self.terms + [parameter.name for group in groups for parameter in group]
        self.given = priors.match_priors(self.model.priors if isinstance(self.model.priors, Mapping) else {}, names)
        for parameter in groups[-1]:
            if parameter.note and parameter.name in self.given and self.given[parameter.name].fixed is not None:
                raise SympatryError(f"{parameter.name} cannot be fixed: a prior for it is {parameter.note}.")
        for structure in self.structures:
            structure.adapt(self.given)
        self.parameters: list[Parameter] = [p for group in groups for p in priors.with_priors(group, self.given)]
        for name in set(self.terms) & set(self.given):
            priors.check_coefficient_prior(name, self.given[name])

    def _whiten(self) -> None:
        values, offset = self.design.values, self.training.offset
        fixed = [self.given[name].fixed if name in self.given else None for name in self.terms]
        self.free = np.array([value is None for value in fixed], bool)
        self.origin = np.array([value or 0.0 for value in fixed])
        self.intercept = self.model.parsed.fixed.intercept and bool(self.free[0])
        columns = values if self.free.all() else values[:, self.free]
        self.change = np.zeros((len(self.terms), columns.shape[1]))
        self.change[self.free] = standardiser(columns, self.intercept, whiten=True)
        self.covariates = values @ self.change
        rest = offset + values @ self.origin
        self.constant = constant_in(columns)
        self.level -= float(rest[self.seen].mean())
        self.origin[self.free] = self.level * self.constant
        if not self.model.law.has_units:
            return
        # Starting from least squares keeps the sums of squares from cancelling.
        seen = self.covariates if self.seen.all() else self.covariates[self.seen]
        left = (self.response.y - rest)[self.seen] - self.level * self.constant.any()
        start = np.linalg.lstsq(seen.T @ seen, left @ seen, rcond=1e-10)[0]
        self.origin += self.change @ start
        share = float(np.sqrt(np.mean((left - seen @ start) ** 2))) / self.scale
        if share < 1e-10 and self.parameters[-self.model.law.size].prior.fixed is None:
            raise SympatryError(f"The formula fits {self.response.name!r} exactly, so sigma cannot be estimated.")
        self.parameters = [
            replace(p, start=p.start * max(share, 1e-10)) if p.high == np.inf and p.name != "df" else p
            for p in self.parameters
        ]

    @cached_property
    def coefficient_priors(self) -> tuple[list[str], CoefficientPriors]:
        """The name of what each prior is for, and the priors on beta."""
        names = [name for name, free in zip(self.terms, self.free, strict=True) if free]
        rows, origins = self.change[self.free], self.origin[self.free]
        # Without an intercept, columns that sum to one share its task.
        sds = priors.default_sds(rows, self.scale)
        sds = np.hypot(sds, priors.INTERCEPT_SCALES * self.scale * self.constant)
        defaults = [priors.default_normal(self.level * share, sd) for share, sd in zip(self.constant, sds, strict=True)]
        if self.intercept and "Intercept" not in self.given and len(names) > 1:
            means = self.design.values[:, self.free].mean(0)
            names[0], rows[0], origins[0] = priors.CENTRED_INTERCEPT, means @ rows, means @ origins
            defaults[0] = priors.default_normal(self.level, priors.INTERCEPT_SCALES * self.scale)
        chosen = [self.given.get(name, default) for name, default in zip(names, defaults, strict=True)]
        return names, CoefficientPriors(rows, origins, chosen)

    def priors_in_force(self, bayesian: bool) -> dict[str, Distribution]:
        """A likelihood fit heeds only fixed values."""
        fixed = {name: prior for name, prior in self.given.items() if prior.fixed is not None}
        if not bayesian:
            return fixed
        names, coefficients = self.coefficient_priors
        own = {parameter.name: parameter.prior for parameter in self.parameters}
        return dict(zip(names, coefficients.distributions, strict=True)) | fixed | own

    @cached_property
    def field(self) -> Field:
        return Field(self.structures, len(self.table))

    @cached_property
    def likelihood(self) -> Likelihood:
        offset = self.training.offset + self.design.values @ self.origin
        return IndependentRows(self.observations, self.covariates, offset, self.field)

    def hierarchy(self, bayesian: bool) -> Hierarchy:
        hyperparameters = Hyperparameters(self.structures, self.parameters, bayesian, self.observations.family)
        return Hierarchy(self.likelihood, self.field, hyperparameters, self.coefficient_priors[1])

    def coefficients(self, beta: Floats) -> Floats:
        return np.asarray(self.origin + beta @ self.change.T)

    def separated(self, among: Mask) -> list[str]:
        """Those of some coefficients that can run off to infinity together without lowering the likelihood."""
        columns = self.design.values[self.seen][:, among]
        sizes = np.maximum(np.abs(columns).max(0), 1e-300)
        direction = separating_direction(columns / sizes, *self.observations.family.ends(self.response.y[self.seen]))
        return [] if direction is None else np.array(self.terms)[among][np.abs(direction) > 1e-7].tolist()

    def check_proper(self) -> None:
        flat = np.array([name in self.given and self.given[name].name == "flat" for name in self.terms], bool)
        if flat.any() and (names := self.separated(flat)):
            raise SympatryError(
                f"The posterior is improper: {listing(names)} can grow without limit, because of separation in "
                f"{self.response.name!r} (a covariate splits its zeros from its other values), and flat priors do "
                "not stop them. Give them proper priors, or leave priors= out."
            )
        counts = [
            len(np.unique(structure.index[self.seen])) for structure in self.structures for _ in structure.parameters
        ]
        own = [parameter.name for parameter in self.observations.family.parameters]
        for parameter, count in zip(self.parameters, [*counts, *[int(self.seen.sum())] * len(own)], strict=True):
            if parameter.prior.name != "flat" or parameter.high < np.inf:
                continue
            needed = 2 + (int(flat.sum()) if parameter.name == "sigma" else int(flat.any()))
            if count < needed or (parameter.name in own and parameter.name != "sigma"):
                raise SympatryError(
                    f"The posterior is improper: the data cannot keep {parameter.name} finite under a flat prior. "
                    "Give it a proper prior, or leave it at its default."
                )

    def rows(self, table: pd.DataFrame, weighted: bool = False) -> Rows:
        located = [structure.locate(table) for structure in self.structures]
        sizes = observation_sizes(self.model, table) if weighted else np.ones(len(table))
        Columns(table).require("trials or weights", ~(sizes >= 0))
        offset = total_offset(self.model.parsed, table)
        units, terms = [index for index, _ in located], self.model.parsed.random
        groups = [number_groups(table, term.unit_columns, index) for term, index in zip(terms, units, strict=True)]
        return Rows(self.design.matrix(table), offset, sizes, units, [slopes for _, slopes in located], groups)

    def linear_predictor(self, rows: Rows, draws: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """For each draw, eta (draws, 1, rows) and the variance that new units add."""
        eta, variance, start = draws["beta"][:, 0] @ rows.covariates.T + rows.offset, np.zeros((1, 1)), 0
        for k, structure in enumerate(self.structures):
            values = draws["parameters"][:, start : (start := start + len(structure.parameters))]
            mean, added = structure.contribution(rows.units[k], rows.slopes[k], draws[f"effects_{k}"], values)
            eta, variance = eta + mean, variance + added
        return eta[:, None], variance[:, None]
