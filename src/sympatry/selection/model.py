"""`Selection`: a resource selection function as the user states it."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from sympatry.api import WARMUP, finished
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource, load_table
from sympatry.engines.mcmc.checkpoints import Checkpoint
from sympatry.engines.mcmc.runner import Run, chosen_seed
from sympatry.errors import SympatryError, check_choice, listing
from sympatry.formula import Expr, Formula, parse_formula
from sympatry.formula.terms import Term
from sympatry.model.distributions import parse_distribution
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.results.storage import Stored
from sympatry.selection.fit import FixedFit, SelectionFit
from sympatry.selection.locations import Locations
from sympatry.selection.mixed import MixedFit, SelectionPosterior
from sympatry.selection.result import SelectionResult

ERRORS = ("clustered", "classical", "robust")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))


def _code(variables: Iterable[Expr]) -> str:
    """A term as a formula spells it. Labels leave out the backticks."""
    return ":".join(variable.code for variable in variables)


@dataclass(frozen=True, repr=False)
class Selection:
    """The resource selection function w(x) = exp(x' beta), from rows that are used (1) or available (0).

    choice_set: the column that matches used points with their alternatives, for discrete choice (conditional logit).
        Without it the model is a logistic regression.
    animal: the column of animals. Set ids count within an animal. In the logistic model it may be empty in available
        rows, which all animals then share.
    errors: "clustered" by animal (the default with `animal`), "robust" by set or row (the default with
        `weights` on available points), or "classical".
    weights: for the logistic model, one number for the available points, or a column.
    census: the zeros are known to be unused, so that the logistic probability is the probability of use.
    sampling_fractions: (P_u, P_a), the chances that a used and that an available unit was sampled.
    priors: text by name, as for `Model`. `fit` heeds only "fixed(value)".
    """

    formula: str
    choice_set: str | None = None
    animal: str | None = None
    errors: str | None = None
    weights: str | float | None = None
    census: bool = False
    sampling_fractions: Sequence[float] | None = None
    priors: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        for option in ("choice_set", "animal"):
            if (column := getattr(self, option)) is not None and not (isinstance(column, str) and column):
                raise SympatryError(f"{option}= takes the name of one column. Add the values to the table first.")
        if self.priors is not None:
            if not isinstance(self.priors, Mapping):
                raise SympatryError("priors= is a dict of text by name, such as {'width': 'normal(0, 1)'}.")
            object.__setattr__(self, "priors", dict(self.priors))
        self._check_formula()
        self._check_errors()
        self._check_design()

    def _check_formula(self) -> None:
        if self.response.is_call("cbind"):
            raise SympatryError("The response is one column of 1 (used) and 0 (available), with a row for each point.")
        wrong = [term.label for term in self.parsed.random if (term.loadings, term.structure) != ("own", "independent")]
        wrong += ["select()"] * bool(self.parsed.selected) + ["per_species()"] * bool(self.parsed.per_species)
        if wrong := wrong + ["shared()"] * bool(self.parsed.shared.terms):
            raise SympatryError(f"Selection takes group terms such as (0 + x | animal), but not {listing(wrong)}.")

    def _check_errors(self) -> None:
        if self.errors is None:
            return
        check_choice("kind of errors", self.errors, ERRORS)
        if self.errors == "clustered" and self.animal is None:
            raise SympatryError("errors='clustered' needs animal=, the column of animals.")
        if self.errors != "classical" and self.parsed.random:
            raise SympatryError("Random terms already allow for differences between animals. Leave errors= out.")

    def _check_design(self) -> None:
        if not isinstance(self.census, bool):
            raise SympatryError(f"census must be True or False, not {self.census!r}.")
        if self.weights is not None and not isinstance(self.weights, str):
            if not (_is_number(self.weights) and self.weights > 0):
                raise SympatryError("weights= is a number above zero for the available points, or a column's name.")
            object.__setattr__(self, "weights", float(self.weights))
        if (given := self.sampling_fractions) is not None:
            pair = list(given) if isinstance(given, list | tuple | np.ndarray) else []
            if len(pair) != 2 or not all(map(_is_number, pair)) or not (0 < pair[0] <= 1 and 0 < pair[1] < 1):
                raise SympatryError(
                    f"sampling_fractions is (P_u, P_a), two chances above 0 with P_a below 1, not {given!r}. "
                    "If every unit was surveyed, give census=True in its place."
                )
            object.__setattr__(self, "sampling_fractions", tuple(map(float, pair)))
            if self.census or not self.parsed.fixed.intercept:
                raise SympatryError(
                    "sampling_fractions corrects the intercept of used-available data, so it needs an intercept "
                    "and cannot go with census=True."
                )
        logistic = [name for name in ("weights", "census", "sampling_fractions") if getattr(self, name)]
        if self.choice_set and logistic:
            raise SympatryError(f"{logistic[0]}= is for the logistic model. Leave it out, or leave out choice_set=.")

    @property
    def unclustered_errors(self) -> str:
        """The default without animals. Classical errors would count a weighted available point as that many."""
        return "robust" if self.weights is not None and not self.census else "classical"

    @cached_property
    def parsed(self) -> Formula:
        return parse_formula(self.formula)

    @property
    def response(self) -> Expr:
        if self.parsed.response is None:
            raise SympatryError("Name the column of used (1) and available (0) before the ~, as in 'used ~ width'.")
        return self.parsed.response

    @property
    def kind(self) -> str:
        return "discrete choice" if self.choice_set else "logistic"

    @property
    def id_columns(self) -> list[str]:
        groups = [name for term in self.parsed.random for name in term.grouping]
        return [name for name in dict.fromkeys([self.animal, self.choice_set, *groups]) if name]

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.parsed.columns if name not in self.id_columns]

    @property
    def columns(self) -> list[str]:
        """All that a fit reads."""
        weights = [self.weights] if isinstance(self.weights, str) else []
        return list(dict.fromkeys([*self.response.columns, *self.parsed.columns, *self.id_columns, *weights]))

    def with_terms(self, terms: Iterable[Term], intercept: bool) -> "Selection":
        """The same model with only these fixed terms, and the priors that a fit heeds."""
        parts = ([] if intercept or self.choice_set else ["0"]) + [_code(term) for term in terms]
        parts += [f"offset({expr.code})" for expr in self.parsed.offsets]
        for random in self.parsed.random:
            slopes = " + ".join([str(int(random.slopes.intercept)), *map(_code, random.slopes.terms)])
            groups = _code(Expr("column", name) for name in random.grouping)
            parts.append(f"({slopes} {'|' if random.correlated else '||'} {groups})")
        given = (self.priors or {}).items()
        priors = {name: text for name, text in given if parse_distribution(text, name).fixed is not None}
        return replace(self, formula=f"{self.response.code} ~ {' + '.join(parts) or '1'}", priors=priors or None)

    def _read(self, data: TableSource | Survey) -> pd.DataFrame:
        # pandas copies on write, so the copy costs nothing.
        return (data.sites if isinstance(data, Survey) else load_table(data, text_columns([self]))).copy(deep=False)

    def estimated(self, table: pd.DataFrame) -> SelectionFit:
        """The fit, with no warnings."""
        locations = Locations(self, table)
        return MixedFit.of(locations) if self.parsed.random or self.priors else FixedFit(locations)

    def fit(self, data: TableSource | Survey) -> SelectionFit:
        """Estimate by maximum likelihood; random terms are integrated out by Laplace's approximation."""
        started = time.perf_counter()
        return finished(self.estimated(self._read(data)), started)

    def sample(
        self,
        data: TableSource | Survey,
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        seed: int | None = None,
        jobs: int | None = None,
        checkpoint: str | PathLike[str] | None = None,
    ) -> SelectionPosterior:
        """Sample the posterior: until converged, or for exactly `draws` a chain. `checkpoint` is as in `Model`."""
        started, table = time.perf_counter(), self._read(data)
        kept = None if checkpoint is None else Checkpoint(checkpoint, self.arguments(), table)
        warmup = WARMUP[HierarchySetup] if warmup is None else warmup
        run = Run(chains, draws, warmup, chosen_seed(seed, kept), jobs, kept)
        return finished(SelectionPosterior.of(Locations(self, table), run), started)

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults, as plain values."""
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}

    def __hash__(self) -> int:
        return hash((self.formula, self.choice_set, self.animal))

    def __repr__(self) -> str:
        return f"Selection({', '.join(f'{name}={value!r}' for name, value in self.arguments().items())})"


def text_columns(models: Sequence[Selection]) -> list[str]:
    """The ids that keep their spelling when a file is read. As numbers, 1.10 and 1.1 would be one."""
    covariates = {name for model in models for name in model.parsed.fixed.columns}
    return [name for model in models for name in model.id_columns if name not in covariates]


def restore(stored: Stored) -> SelectionResult:
    locations = Locations(Selection(**stored.facts["selection"]), stored.tables["rows"])
    if "run" in stored.facts:
        return SelectionPosterior.restore(locations, stored)
    return MixedFit.restore(locations, stored) if "working" in stored.groups else FixedFit.restore(locations, stored)
