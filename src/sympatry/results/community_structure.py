"""Tables of what a community's special terms estimate: group effects, ordination on covariates, optima, selection."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, suggestion
from sympatry.results.community_fields import canonical_slopes, nodes_of
from sympatry.results.hurdles import part_of
from sympatry.results.sampled import summarise

if TYPE_CHECKING:
    from sympatry.results.community import CommunityResult

LEAST_SHARE = 0.05
"""A factor is in use if it has this share of its term's variance."""


def _table(draws: Floats, robust: bool = False, **labels: list[str]) -> pd.DataFrame:
    """One row for each combination of the labels. A `robust` estimate is the median, with a spread to match."""
    statistics = summarise(draws).reshape(4, -1)
    if robust:
        low, statistics[0], high = np.quantile(draws.reshape(len(draws), -1), [0.1587, 0.5, 0.8413], axis=0)
        statistics[1] = (high - low) / 2
    table = pd.MultiIndex.from_product(list(labels.values()), names=list(labels)).to_frame(index=False)
    return table.assign(**dict(zip(("estimate", "se", "lower", "upper"), statistics, strict=True)))


class CommunityStructure:
    @property
    def _result(self) -> "CommunityResult":
        return cast("CommunityResult", self)

    def _only(self, term: str | None, positions: list[int], lacking: str) -> int:
        result = self._result
        known = {result.setup.random[position].label: position for position in positions}
        if not known:
            raise SympatryError(f"The model has no {lacking}.")
        matches = [position for position in positions if term is None or result.random[position].is_called(term)]
        if len(matches) != 1:
            raise SympatryError(f"Name one term with term=. {suggestion(str(term or ''), known)}")
        return matches[0]

    def _turns(self, position: int) -> tuple[Floats, list[str]]:
        """For each draw, the turn to the axes of `ordination`; and their names."""
        result, table = self._result, self._result.principal_axes(position)
        target = table[table["kind"] == "species"].drop(columns=["kind", "name"])
        loadings = result.parameter_draws()["loadings"][..., result.factors[position]]
        return result.setup.levels[position].facing(loadings, target.to_numpy()), list(target.columns)

    def group_effects(self, term: str | None = None) -> pd.DataFrame:
        """The effects of one shared or per-species term at each of its groups, areas, places or times."""
        result, setup, draws = self._result, self._result.setup, self._result.parameter_draws()
        others = [position for position in range(len(setup.random)) if position not in result.factors]
        position = self._only(term, others, "group or structured term outside latent()")
        part, own = setup.parts[position], position >= len(setup.levels)
        lattice = setup.own_lattice if own else setup.levels[position].lattice
        if lattice is None:
            values, units, effects = draws[f"scores_{position}"][:, None], part.labels, ["Intercept"]
        else:
            nodes = draws["nodes_own"] if own else nodes_of(lattice, draws, position)
            structure, places = part.structures[0], lattice.field.units[(position - len(setup.levels)) * own]
            values, units, effects = (
                nodes.take(places, axis=2) @ structure.combination,
                structure.units,
                structure.effects,
            )
        if own:
            return _table(values, response=setup.species, unit=units, effect=effects)
        return _table(values[:, 0] * draws[f"scale_{position}"][:, None, None], unit=units, effect=effects)

    def canonical_coefficients(self, term: str | None = None) -> pd.DataFrame:
        """How each axis of `ordination` changes with each covariate of on=, in the covariate's own units."""
        result = self._result
        position = self._only(term, [k for k in result.factors if result.setup.random[k].on], "latent term with on=")
        (turns, axes), lattice = self._turns(position), result.setup.levels[position].lattice
        assert lattice is not None
        slopes = canonical_slopes(lattice, result.parameter_draws()[f"nodes_{position}"]) @ turns
        return _table(slopes, term=result.labels[f"covariate_{position}"], axis=axes)

    def optima(self, term: str | None = None, presence: bool = False) -> pd.DataFrame:
        """Where on each axis of a quadratic ordination each species peaks, and its tolerance, in sds of the scores.

        Both are ratios with long tails, so the estimate is the median of the draws. A hurdle's are of its amounts,
        or with `presence` of its presences.
        """
        result, draws = self._result, self._result.parameter_draws()
        quadratic = [k for k in result.factors if result.setup.random[k].quadratic]
        position = self._only(term, quadratic, "latent term with quadratic=TRUE")
        turns, axes = self._turns(position)
        rows, species = part_of(result, presence)
        effect = result.term_effects(rows[:1], draws)[position]
        effect = replace(effect, values=0 * effect.values, sds=np.ones_like(effect.sds))
        bends = np.maximum(effect.bends()[..., 0] @ turns**2, 1e-12)
        values = np.stack([effect.slopes(np.zeros(1))[..., 0] @ turns / (2 * bends), (2 * bends) ** -0.5], 3)
        names = [result.responses[j] for j in species]
        return _table(values[:, species], robust=True, response=names, axis=axes, quantity=["optimum", "tolerance"])

    def factor_shares(self) -> pd.DataFrame:
        """Each principal axis's share of its latent term's variance, summed over species."""
        result, tables = self._result, []
        for position in result.latent_positions(None):
            loadings = (
                result.parameter_draws()["loadings"][..., result.factors[position]] / result.setup.scale.units[:, None]
            )
            sizes = np.linalg.eigvalsh(loadings.swapaxes(1, 2) @ loadings)[:, None, ::-1]
            axes = [f"axis{number + 1}" for number in range(sizes.shape[2])]
            tables.append(
                _table(sizes / sizes.sum(2, keepdims=True), term=[result.setup.random[position].label], axis=axes)
            )
        return pd.concat(tables, ignore_index=True)

    def factors_in_use(self, label: str) -> str:
        shares = self.factor_shares().set_index("term").loc[[label], "estimate"]
        listed = ", ".join(f"{share:.0%}" for share in shares)
        used = (shares >= LEAST_SHARE).sum()
        return f"{len(shares)} factor(s), with shares {listed}; {used} of them have {LEAST_SHARE:.0%} or more"

    def inclusion(self) -> pd.DataFrame:
        """The probability that each species has each term of select(): species by terms."""
        result = self._result
        if not result.model.parsed.selected:
            raise SympatryError("The model selects no term. Wrap terms in its formula, as in select(pH + moisture).")
        index = pd.Index(result.setup.species, name="response")
        return pd.DataFrame(result.statistics("included")[0], index, result.labels["selected_term"])
