"""Reads a study file, and the data that it names."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sympatry.cli.study.keys import SWITCH, TABLE, TEXT, TEXTS, WHOLE, Value, check_keys
from sympatry.cli.study.kinds import Fitter, prepare, selections_among
from sympatry.data.sources import read_text, with_options
from sympatry.data.survey import Survey, read_survey
from sympatry.data.tables import as_names, load_table, read_table
from sympatry.errors import SympatryError, within
from sympatry.selection.model import Selection, text_columns

_STUDY = {"title": TEXT, "out": TEXT, "by": TEXT, "seed": WHOLE, "jobs": WHOLE, "data": TABLE, "models": TABLE} | {
    "folds": Value((int, str), "a whole number, or a column's name in quotes")
}
_STUDY |= {"blocks": TEXTS, "conditional": SWITCH, "tests": TEXTS, "loo": SWITCH, "predict": TABLE}
_PREDICT = dict.fromkeys(["table", "of", "type", "x", "y"], TEXT) | {"at": TABLE, "skip": SWITCH}
_PREDICT["interval"] = Value((float,), "a coverage, such as 0.95")
_FILES = ("table", "species", "sites", "traits", "tree", "neighbours")
_DATA = dict.fromkeys([*_FILES, "id"], TEXT) | {"categorical": TEXTS, "presence": SWITCH, "min_occurrences": WHOLE}
_OF_FILES = {"encoding": TEXT, "decimal": TEXT}
_DATA |= _OF_FILES | {"species_in_rows": SWITCH, "long": TEXTS, "unlisted": Value((int, float), "0 or nan")}


@dataclass(frozen=True)
class Study:
    title: str
    out: Path
    data: dict[str, Any]
    models: dict[str, Fitter]
    folders: dict[str, str]
    """Where each model's files go, within `out`."""
    folds: int | str | None
    by: str | None
    seed: int
    jobs: int | None
    selections: list[Selection]
    blocks: list[str]
    conditional: bool
    tests: list[str]
    loo: bool
    predict: dict[str, Any]

    def read_data(self) -> Survey | pd.DataFrame:
        options = dict(self.data)
        if "table" in options:
            table = options.pop("table")
            if "neighbours" in options:
                return read_survey(sites=table, **options)
            as_text = [*text_columns(self.selections), *as_names(options.get("categorical", ()))]
            table = with_options(table, **{key: options.pop(key, None) for key in _OF_FILES})
            return read_table(load_table(table, as_text), **options)
        presence, least = options.pop("presence", False), options.pop("min_occurrences", 0)
        survey = read_survey(**options)
        survey = survey.presence() if presence else survey
        return survey.keep_species(min_occurrences=least) if least else survey


def read_study(path: Path) -> Study:
    with within("study file", str(path)):
        try:
            top = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise SympatryError(
                f"It is not valid TOML: {error}. Text goes in straight quotes, and paths take forward slashes."
            ) from error
        check_keys(top, _STUDY, ["data", "models"])
        with within("table", "data"):
            check_keys(data := top["data"], _DATA)
            if not data.keys() & {"table", "species", "sites"}:
                raise SympatryError('Name the data: table = "plots.csv", or species and sites for a survey.')
            if "table" in data and (others := sorted(data.keys() - {"table", "categorical", "neighbours", *_OF_FILES})):
                raise SympatryError(f"{others[0]} is for a survey, so it cannot go with table. Leave one of them out.")
        with within("table", "predict"):
            check_keys(predict := top.get("predict", {}), _PREDICT, ["table"] * ("predict" in top))
        if top.get("conditional") and "folds" not in top:
            raise SympatryError("conditional is for cross-validation. Add folds = 5.")
        if not top["models"]:
            raise SympatryError("It has no models. Add one under a heading such as [models.first].")
        models = {}
        for name, table in top["models"].items():
            with within("model", name):
                models[name] = prepare(table)
        folders = {name: re.sub(r"\W+", "-", name).strip("-") for name in models}
        if len({folder.casefold() for folder in folders.values() if folder}) < len(folders):
            raise SympatryError("The models' names become folders, so they must differ in their letters or digits.")

    def located(name: str) -> Path:
        return path.parent / Path(name).expanduser()

    files = {key: located(data[key]) for key in _FILES if key in data}
    out = located(top.get("out", f"{path.stem}-results"))
    selections = selections_among(top["models"].values())
    options = top.get("folds"), top.get("by"), top.get("seed", 0), top.get("jobs")
    further = as_names(top.get("blocks", ())), top.get("conditional", False), as_names(top.get("tests", ()))
    predict = predict and predict | {"table": located(predict["table"])}
    title, loo = top.get("title", path.stem), top.get("loo", False)
    return Study(title, out, data | files, models, folders, *options, selections, *further, loo, predict)
