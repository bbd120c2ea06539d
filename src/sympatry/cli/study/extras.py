"""What a study may ask of its models beyond their fit: tests of terms, PSIS-LOO and predictions for a table."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from sympatry.cli.predict import flat_table
from sympatry.cli.study.reading import Study
from sympatry.cli.terminal import announce
from sympatry.errors import SympatryError, check_choice, listing, within
from sympatry.evaluation import compare
from sympatry.plots.maps import draw_map
from sympatry.report.blocks import Chart, Section, Table
from sympatry.results.answers import Answers
from sympatry.results.base import Result, rows_of
from sympatry.results.scenarios import settable
from sympatry.results.term_test import UnknownTermError

_MOST_MAPS = 6


@dataclass
class Extras:
    study: Study
    out: Path
    tables: dict[Path, pd.DataFrame] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)

    def _path(self, model: str, file: str) -> Path:
        return self.out / "models" / self.study.folders[model] / file

    def add(self, groups: list[dict[str, Result]]) -> None:
        study = self.study
        fitted = {name: one for group in groups for name, one in group.items() if isinstance(one, Answers)}
        if (study.tests or study.loo or study.predict) and not fitted:
            raise SympatryError('tests, loo and [predict] are for models of kind "model", and the study has none.')
        if study.tests:
            self._test(fitted)
        if study.loo:
            self._loo([{name: fitted[name] for name in group if name in fitted} for group in groups])
        for column in study.predict.get("at", ()):
            check_choice(
                "column of a model called", column, [name for one in fitted.values() for name in settable(one)]
            )
        for name, result in fitted.items() if study.predict else ():
            announce(f"Predicting with {name}.")
            with within("predictions of the model", name):
                self._predict(name, result, dict(study.predict))

    def _test(self, fitted: dict[str, Answers]) -> None:
        rows, blocks = [], []
        for term in self.study.tests:
            tests = {}
            for name, result in fitted.items():
                with within("model", name), suppress(UnknownTermError):
                    tests[name] = result.test(term, self.study.by, seed=self.study.seed)
            if not tests:
                raise SympatryError(f"tests names {term!r}, which is in none of the models {listing(fitted)}.")
            for name, test in tests.items():
                row = {"model": name, "term": " + ".join(test.terms), "statistic": test.statistic}
                rows.append(row | {"p_value": test.p_value, "resampling": test.resampling})
                path, table = self._path(name, "tests.csv"), test.by_species.assign(term=" + ".join(test.terms))
                self.tables[path] = pd.concat([self.tables.get(path), table])
                if len(table) > 1:
                    blocks.append(Table(f"{name}: {term}, by species", test.by_species.sort_values("p_adjusted")))
        self.tables[self.out / "tests.csv"] = table = pd.DataFrame(rows)
        text = "Whether a term affects any species, given the others. Adjusted p-values allow for testing them all."
        self.sections.append(Section("Tests of terms", [text, Table("Tests", table), *blocks]))

    def _loo(self, groups: list[dict[str, Answers]]) -> None:
        announce("Computing PSIS-LOO.")
        units = f"groups of {self.study.by}" if self.study.by else "rows"
        tables = [compare(group, None).criteria(self.study.by) for group in groups if group]
        self.tables[self.out / "loo.csv"] = pd.concat(tables)
        text = (
            f"The expected log predictive density (elpd) of {units} "
            "that are left out one at a time; higher is better. A difference within two of its standard errors is "
            "unclear. Unreliable counts the units for which the approximation fails."
        )
        self.sections.append(Section("Leave-one-out", [text, *(Table("PSIS-LOO", table) for table in tables)]))

    def _predict(self, name: str, result: Answers, options: dict[str, Any]) -> None:
        path = options.pop("table")
        table, (x, y) = rows_of(path, result.table), (options.pop(axis, None) for axis in "xy")
        options["at"] = {key: value for key, value in options.get("at", {}).items() if key in settable(result)}
        predicted = result.predict(table, **options)
        self.tables[self._path(name, "predictions.csv")] = flat_table(result, path, table, predicted, x, y)
        estimates = predicted["estimate"] if "interval" in options else predicted
        blocks: list[str | Chart] = [
            f"The predictions for {path.name} are in {self._path(name, 'predictions.csv').relative_to(self.out)}."
        ]
        if (x and y) or result.coordinates(table):
            draw = partial(
                draw_map,
                result,
                table,
                of=options.get("of", "species"),
                type=options.get("type", "expected"),
                x=x,
                y=y,
                at=options["at"],
            )
            blocks += [Chart("", partial(draw, estimates[response])) for response in estimates.columns[:_MOST_MAPS]]
            blocks += [f"These are the first {_MOST_MAPS} of {estimates.shape[1]}."] * (estimates.shape[1] > _MOST_MAPS)
        self.sections.append(Section(f"Predictions: {name}", blocks))
