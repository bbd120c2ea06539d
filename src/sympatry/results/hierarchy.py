"""What a fitted one-response model answers, whichever engine fitted it."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.formula import Design, RandomTerm, describe_columns
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.model.rows import Rows
from sympatry.model.specification import Specification
from sympatry.model.structures.areas import Areal
from sympatry.model.structures.groups import Groups
from sympatry.results.answers import Answers
from sympatry.results.community_terms import Effect
from sympatry.results.hierarchy_terms import one_response_effect
from sympatry.results.hypotheses import holds
from sympatry.results.modelled import COLUMNS
from sympatry.results.prediction import Request
from sympatry.results.predictor import Predictor
from sympatry.results.storage import Labelled, Stored, used_columns
from sympatry.results.stored_neighbours import with_neighbours
from sympatry.results.targets import find_target


class HierarchyResult(Answers):
    setup: HierarchySetup
    bayesian: bool
    draws_new_units = True

    def describe(self, model: Specification, setup: HierarchySetup) -> None:
        self.model, self.setup, self.family = model, setup, setup.observations.family
        self.labels = {"response": [setup.response.name], "term": setup.terms}
        self.labels["parameter"] = [parameter.name for parameter in setup.parameters]
        self.dimensions = {"beta": ("response", "term"), "parameters": ("parameter",)}
        for position, structure in enumerate(setup.structures):
            self.labels |= {f"unit_{position}": structure.units, f"effect_{position}": structure.effects}
            self.dimensions[f"effects_{position}"] = (f"unit_{position}", f"effect_{position}")
        self.hierarchy = setup.hierarchy(self.bayesian)

    @abstractmethod
    def fit_description(self) -> list[str]: ...

    @abstractmethod
    def _fit_again(self, model: Specification, setup: HierarchySetup) -> "HierarchyResult": ...

    @abstractmethod
    def derived(self, function: Callable[[Floats], Floats]) -> Floats:
        """The estimate, se and interval of a function of the parameters' values (draws, parameters)."""

    @property
    def table(self) -> pd.DataFrame:
        return self.setup.table

    def observed(self) -> pd.DataFrame:
        return pd.DataFrame({self.setup.response.name: self.setup.response.y}, self.table.index)

    def theta_of(self, parameters: Floats) -> Floats:
        return self.setup.likelihood.theta(parameters)[..., None, :]

    def weights(self) -> Floats:
        return self.setup.response.weights * self.setup.response.trials

    def refit(self, rows: Ints) -> "HierarchyResult":
        """The other rows stay in the model as unobserved, so their areas and times keep their places."""
        hidden = np.ones(len(self.table), bool)
        hidden[rows] = False
        return self._fit_again(self.model, HierarchySetup(self.model, self.table, self.setup.neighbours, hidden))

    def given(self, values: dict[str, float]) -> "HierarchyResult":
        """The same model fitted again with some coefficients or parameters fixed, by name."""
        priors = dict(self.model.priors) if isinstance(self.model.priors, Mapping) else {}
        priors |= {name: f"fixed({value!r})" for name, value in zip(values, map(float, values.values()), strict=True)}
        model = replace(self.model, priors=priors)
        return self._fit_again(model, HierarchySetup(model, self.table, self.setup.neighbours, self.setup.hidden))

    def linear_predictor(self, rows: Rows, draws: Draws) -> tuple[Floats, Floats]:
        return self.setup.linear_predictor(rows, draws)

    @property
    def random(self) -> list[RandomTerm]:
        return list(self.model.parsed.random)

    @property
    def designs(self) -> list[Design]:
        return [self.setup.design]

    def fixed_effect(self, rows: Rows, draws: Draws, columns: Ints | None = None) -> Floats:
        chosen = slice(None) if columns is None else columns
        return np.asarray(draws["beta"][:, 0, chosen] @ rows.covariates[:, chosen].T)[:, None]

    def term_effects(self, rows: Rows, draws: Draws) -> list[Effect]:
        terms = enumerate(zip(self.setup.structures, self.hierarchy.hyperparameters.parts, strict=True))
        return [
            one_response_effect(structure, k, rows, draws[f"effects_{k}"], draws["parameters"][:, part])
            for k, (structure, part) in terms
        ]

    def can_forget(self, position: int) -> bool:
        """Draws hold only the sum of a bym2 term's two parts, which does not give an area's law from the others'."""
        structure = self.setup.structures[position]
        return isinstance(structure, Groups) or structure.width == 1

    @property
    def random_terms(self) -> list[str]:
        return [structure.label for structure in self.setup.structures]

    def positions(self, term: str | None) -> list[int]:
        """The random terms with this label or this grouping column; or all."""
        if not self.random_terms:
            raise SympatryError("The model has no group or spatial term. Add one to its formula, such as (1 | site).")
        found = [position for position, one in enumerate(self.random) if term is None or one.is_called(term)]
        if not found:
            raise SympatryError(f"The model has no random term {term!r}. {suggestion(str(term), self.random_terms)}")
        return found

    def group_effects(self, term: str | None = None) -> pd.DataFrame:
        """Each group's, area's or time's deviation on the scale of eta, with the number of rows observed in it."""
        tables = []
        for position in self.positions(term):
            structure, table = self.setup.structures[position], self.tabulate(f"effects_{position}")
            table.columns = pd.Index(["unit", "effect", *table.columns[2:]])
            counts = np.bincount(structure.index[self.setup.seen], minlength=len(structure.units))
            table.insert(2, "rows", np.repeat(counts, len(structure.effects)))
            table.insert(0, "term", structure.label)
            tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def icc(self) -> pd.DataFrame:
        """Each group term's share of the variance of eta that the fixed terms leave, averaged over the rows.

        The residual is sigma**2; the link's own variance for a binomial; log(1 + 1 / mean + dispersion) for counts.
        """
        setup, parts = self.setup, self.hierarchy.hyperparameters.parts
        groups = [structure for structure in setup.structures if isinstance(structure, Groups)]
        if not groups or len(groups) < len(setup.structures):
            raise SympatryError("An intraclass correlation needs a model whose random terms are all like (1 | group).")
        level = setup.observations.start[0][0]

        def shares(values: Floats) -> Floats:
            moments = [group.slopes.T @ group.slopes / len(group.slopes) for group in groups]
            terms = zip(groups, parts, moments, strict=True)
            variances = np.array([(g.covariance(values[:, part]) * moment).sum((1, 2)) for g, part, moment in terms])
            residual = self.family.link_variance(np.full(len(values), level), self.hierarchy.theta(values))
            return np.asarray((variances / (variances.sum(0) + residual)).T)

        return pd.DataFrame(
            dict(zip(COLUMNS, self.derived(shares), strict=False)), pd.Index(self.random_terms, name="term")
        )

    def probability(self, hypothesis: str) -> float:
        """The probability of a comparison of coefficients and parameters, such as "month < 0" or "a - b > 0.5"."""
        draws = self.all_draws()
        names = self.labels["term"] + self.labels["parameter"]
        values = np.hstack([draws["beta"][:, 0], draws["parameters"]])
        return float(holds(hypothesis, dict(zip(names, values.T, strict=True))).mean())

    def exceedance(
        self, threshold: float, new: TableSource | Survey | None = None, type: str = "expected", offset: bool = True
    ) -> "pd.Series[float]":
        """Each row's probability of being above a threshold. With `offset=False` a count's value is a relative risk."""
        request = Request.read(self, new, None, sized=type == "observation")
        rows = request.rows if offset else replace(request.rows, offset=np.zeros(len(request.table)))
        chunks = Predictor(self, find_target(self, "species", type), False).chunks(rows, seed=0)
        chances = [(draws[:, 0] > threshold).mean(0) for _, _, draws in chunks]
        return pd.Series(np.concatenate(chances), request.table.index, name="probability")

    def description(self) -> list[str]:
        setup, unobserved = self.setup, int((~self.setup.seen).sum())
        lines = [
            f"Model: {self.model.formula}",
            f"Family: {self.family.describe()}",
            f"Data: {len(self.table)} rows"
            + (f", {unobserved} of them unobserved and predicted" if unobserved else ""),
            *(f"  {line}" for line in describe_columns(self.model.parsed, self.table)),
        ]
        for structure in setup.structures:
            if isinstance(structure, Areal):
                graph, empty = structure.graph, len(structure.units) - len(np.unique(structure.index))
                lines.append(
                    f"  Neighbours of {structure.label}: "
                    f"areas {graph.size}, of them with no rows {empty} and islands {(graph.neighbours == 0).sum()}; "
                    f"pairs of neighbours {len(graph.first)}; connected parts {len(graph.connected)}"
                )
        priors, notes = setup.priors_in_force(self.bayesian), {p.name: p.note for p in setup.parameters}
        lines += ["Priors:" if self.bayesian else "Fixed:"] * bool(priors)
        lines += [f"  {name}{notes.get(name, '')} ~ {prior}" for name, prior in priors.items()]
        if unused := [name for name in setup.given if name not in priors]:
            lines.append(f"A fit by likelihood does not use the priors of {listing(unused)}; sample() does.")
        return lines + self.fit_description()

    def store(self, kind: str, facts: dict[str, Any], groups: dict[str, dict[str, Labelled]]) -> Stored:
        model, setup = self.model, self.setup
        assert model.parsed.response is not None
        extra = [name for name in (model.trials, model.weights) if isinstance(name, str)]
        tables = {
            "rows": used_columns(
                self.table, dict.fromkeys([*model.parsed.response.columns, *model.parsed.columns, *extra])
            )
        }
        if setup.hidden is not None:
            groups = groups | {"fold": {"hidden": (("row",), setup.hidden)}}
        return with_neighbours(
            Stored(kind, facts | {"model": model.arguments(), "seconds": self.seconds}, tables, groups, self.labels),
            setup.neighbours,
        )
