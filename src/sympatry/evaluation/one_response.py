"""A comparison of models of one response."""

import pandas as pd

from sympatry.errors import SympatryError
from sympatry.evaluation.fields import field, term_position
from sympatry.evaluation.outcome import Evaluation
from sympatry.results.hierarchy import HierarchyResult


class OneResponseEvaluation(Evaluation):
    def with_field(self, term: str | None = None) -> dict[str, tuple[HierarchyResult, str]]:
        """The models with an intercept for the same units, and each one's term. Terms in space or time come first."""
        found = [
            (name, result, random)
            for name, result in self.results.items()
            if isinstance(result, HierarchyResult)
            for random in result.model.parsed.random
            if random.slopes.intercept and term in (None, random.label, ":".join(random.grouping))
        ]
        if not found:
            raise SympatryError(f"No model has a random intercept{f' for {term!r}' * (term is not None)}.")
        grouping = min(found, key=lambda one: one[2].structure == "independent")[2].grouping
        return {
            name: (result, result.random_terms[term_position(result, ":".join(grouping))])
            for name, result, random in found
            if random.grouping == grouping
        }

    def fields(self, term: str | None = None, type: str = "expected") -> pd.DataFrame:
        """`sympatry.field` of each model that has one for the same units."""
        tables = {name: field(result, label, type) for name, (result, label) in self.with_field(term).items()}
        return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)
