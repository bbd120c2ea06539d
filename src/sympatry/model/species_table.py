"""Reads a survey's species table as a model's responses: their families, trials and shared parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Mask
from sympatry.data.columns import Columns
from sympatry.data.survey import Survey
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.families import Family, Responses
from sympatry.families.mixed_hurdles import Hurdles, hurdles_in, mixture
from sympatry.families.occupancy import Occupancy
from sympatry.model.checks import check_trials, check_values, shares_of
from sympatry.model.observations import Observations
from sympatry.model.specification import EVERY_OTHER, Specification
from sympatry.model.theta_layout import ThetaLayout
from sympatry.model.visits import VisitTable


def _for_each(argument: str, given: Mapping[str, Any], species: list[str], needed: Mask | None = None) -> list[Any]:
    """From a dict by species, in which "*" stands for all that are not named."""
    known = {*species, EVERY_OTHER}
    if unknown := [name for name in given if name not in known]:
        raise SympatryError(
            f"{argument}= names {listing(unknown)}, which the table lacks. {suggestion(str(unknown[0]), species)}"
        )
    lacking = [name for j, name in enumerate(species) if name not in given and (needed is None or needed[j])]
    if lacking and EVERY_OTHER not in given:
        raise SympatryError(f"{argument}= leaves out {listing(lacking)}. Name them, or add '*' for all the others.")
    return [given.get(name, given.get(EVERY_OTHER)) for name in species]


def _groups(argument: str, given: str | Mapping[str, str], survey: Survey, species: list[str]) -> list[str]:
    if isinstance(given, Mapping):
        return [str(group) for group in _for_each(argument, given, species)]
    if given == "common":
        return [""] * len(species)
    columns = [] if survey.traits is None else [str(name) for name in survey.traits.columns]
    if survey.traits is None or given not in columns:
        raise SympatryError(
            f"{argument}= is 'species', 'common', a column of the traits or a dict from species to groups, not "
            f"{given!r}. {suggestion(given, ['species', 'common', *columns])}"
        )
    if (empty := survey.traits[given].isna().to_numpy()).any():
        raise SympatryError(
            f"{argument}={given!r} is empty for {listing(np.array(species)[empty])}. Give each a group."
        )
    return [str(group) for group in survey.traits[given]]


class SpeciesTable:
    def __init__(self, model: Specification, survey: Survey, design_rows: pd.DataFrame) -> None:
        self.model, self.species = model, survey.species.columns.tolist()
        family: Family = model.law
        if isinstance(model.family, Mapping):
            family = mixture([model.laws[name] for name in _for_each("family", model.family, self.species)])
            if model.law.has_parts and not family.has_parts:
                raise SympatryError("family= gives '*' a hurdle, but names every species. Leave '*' out.")
        self.hurdles = hurdles_in(family, len(self.species))
        families = family.each(len(self.species))
        self.counted = np.array([member.has_trials for member in families])
        self.measured = np.array([member.has_units for member in families])
        self.trials = self.trials_in(survey.sites)
        for member in dict.fromkeys(families):
            check_trials(member, self.trials)
        y = np.array(survey.species.to_numpy(float).T, order="C")
        if model.trials is not None:
            y[self.counted] = shares_of(
                y[self.counted],
                np.broadcast_to(self.trials, y.shape)[self.counted],
                [name for name, counted in zip(self.species, self.counted, strict=True) if counted],
                Columns(survey.sites, "site"),
            )
        checked = y if model.trials is None else np.where(self.counted[:, None] & ~np.isnan(y), 0, y)
        check_values(family, checked.T, self.species, survey.sites, "site")
        self.trials = np.nan_to_num(self.trials, nan=1)
        self.visits: VisitTable | None = None
        if model.visits is not None and model.second_formula:
            self.visits = VisitTable(model.visits, model.second_formula, survey.sites, design_rows)
            family = Occupancy(family.link, self.visits.with_detections(y))
        self.y, self.family = y, family.adapted(y)
        """Species by rows; with trials, the share of successes."""
        sharing = {"dispersion": model.dispersion, "cutoffs": model.cutoffs}
        groups = {
            argument: _groups(argument, given, survey, self.species)
            for argument, given in sharing.items()
            if given not in (None, "species") and given is not None
        }
        self.layout = ThetaLayout(self.family, self.species, groups)
        named = model.trials.values() if isinstance(model.trials, Mapping) else [model.trials]
        self.site_columns = [name for name in (*named, model.visits) if isinstance(name, str)]
        self.site_columns += model.second_formula.columns if model.second_formula else ()
        self.trait_columns = [
            name for name in sharing.values() if isinstance(name, str) and name not in ("species", "common")
        ]

    def trials_in(self, table: pd.DataFrame, needed: bool = True) -> Floats:
        """(rows,), or (species, rows) if species differ. Unless they are needed, the table may lack them."""

        def column(given: str | int | None) -> Floats:
            if isinstance(given, str):
                return Columns(table, "site").numbers(given) if needed or given in table else np.ones(len(table))
            return np.full(len(table), float(1 if given is None else given))

        given = self.model.trials
        if isinstance(given, Mapping):
            each = _for_each("trials", given, self.species, self.counted)
            return np.array([column(one if counted else 1) for one, counted in zip(each, self.counted, strict=True)])
        return (
            column(given) if self.counted.all() or given is None else np.where(self.counted[:, None], column(given), 1)
        )

    def start(self, offset: Floats) -> tuple[Floats, Floats]:
        """Each species' typical eta, and for a response with units its log sd around the offset."""
        y = self.y - offset * self.measured[:, None] if self.measured.any() else self.y
        level, theta = self.family.start(Responses.of(self.family, y, None, self.trials))
        return level, (theta * self.layout.of_kinds("has_units")).sum(1)

    def alike(self, log_units: Floats) -> Floats:
        """Species that share a sigma must share their unit too."""
        in_units = self.layout.of_kinds("has_units")
        return np.asarray((self.layout.agreed(log_units[:, None] * in_units) * in_units).sum(1))

    def presence_levels(self) -> Floats:
        """Of the species that have a hurdle."""
        assert isinstance(self.family, Hurdles)
        return self.family.presence_level(Responses.of(self.family, self.y, None, None))[self.hurdles]

    def stack(self, observations: Observations, offset: Floats, presence_offset: Floats) -> Floats:
        """The offset of a hurdle's two parts. Both start from one eta, halfway between what each would choose."""
        amounts, theta = observations.start
        eta = amounts.copy()
        eta[self.hurdles] = (amounts[self.hurdles] + self.presence_levels()) / 2
        observations.start = eta, theta
        return np.concatenate([offset, presence_offset])

    def observations(self, offset: Floats, centres: Floats, units: Floats) -> tuple[Observations, Floats]:
        """On the working scale, with the offset that goes with it."""
        y = self.y
        working = np.zeros_like(offset) if self.measured.all() else offset + centres[~self.measured][0]
        if self.measured.any():
            y = np.where(self.measured[:, None], (y - offset - centres[:, None]) / units[:, None] + working, y)
        return Observations(self.family, y, trials=self.trials, layout=self.layout), working
