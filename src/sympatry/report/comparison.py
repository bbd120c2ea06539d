"""The sections of a comparison or a cross-validation."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from sympatry.evaluation import Evaluation
from sympatry.evaluation.measures import MEASURES
from sympatry.evaluation.one_response import OneResponseEvaluation
from sympatry.plots.effects import without_intercepts
from sympatry.report.blocks import Chart, Lines, Section, Table

_MARKS = {"negative": " ▼", "covers zero": "", "positive": " ▲"}


def sections(evaluation: Evaluation) -> Iterator[Section]:
    several, single = len(evaluation.results) > 1, isinstance(evaluation, OneResponseEvaluation)

    def table(title: str, frame: pd.DataFrame) -> Table:
        return Table(title, frame if several else frame.drop(columns="model"))

    measures = {name: MEASURES[name] for name in evaluation.measures}
    powers = "Explanatory power is the match to the rows that were fitted, and flatters a flexible model."
    if evaluation.folds is not None:
        powers += " Predictive power is the match to rows that were held out: judge a model by that."
    if "conditional" in evaluation.powers:
        powers += " Conditional power is the same when the other species at the held-out sites are known."
    yield Section(
        "Performance",
        [
            powers,
            table(
                "Scores" if single else "Mean over the responses for which each measure is defined", evaluation.scores()
            ),
            " ".join(f"{measure.title}: {measure.meaning}." for measure in measures.values()),
            table("Fits and their times", evaluation.fits()),
            Lines(evaluation.description()),
            *[table("Each response", evaluation.by_species())] * (not single),
        ],
    )
    if evaluation.has_prevalence:
        charts = [
            Chart(f"{measure.title}: {measure.meaning}.", partial(evaluation.plot.prevalence, name))
            for name, measure in measures.items()
        ]
        intro = "Species are ranked by the share of sites at which they occur, and averaged in equal groups."
        yield Section("Rare and common species", [intro, *charts, table("By group", evaluation.by_prevalence())])
    caption = "All predictions, sorted into up to ten bins of equal size. A calibrated model follows the grey diagonal."
    yield Section("Calibration", [Chart(caption, evaluation.plot.calibration), table("Bins", evaluation.calibration())])
    if several:
        yield _side_by_side(evaluation)


def _side_by_side(evaluation: Evaluation) -> Section:
    table = evaluation.coefficients()
    cells = zip(table["estimate"], table["lower"], table["upper"], table["sign"], strict=True)
    table["cell"] = [f"{value:.3g} ({lower:.3g}, {upper:.3g}){_MARKS[sign]}" for value, lower, upper, sign in cells]
    wide = table.pivot(index=["response", "term"], columns="model", values="cell").reindex(
        columns=list(evaluation.results)
    )
    wide = wide.reindex(pd.MultiIndex.from_frame(table[["response", "term"]].drop_duplicates()))
    estimates = Table("Estimates and 95 % intervals (▲ positive, ▼ negative)", wide.reset_index(allow_duplicates=True))
    if isinstance(evaluation, OneResponseEvaluation):
        charts = [Chart("Each term in every model that has it.", evaluation.plot.coefficients)]
        return Section("Coefficients side by side", [*charts * any(table["term"] != "Intercept"), estimates])
    charts = [Chart("How many 95 % intervals lie below zero, cover it or lie above it.", evaluation.plot.signs)]
    effects = without_intercepts(table)
    shared = effects[effects.duplicated(["response", "term"], keep=False)]
    if len(shared):
        # The most precise model goes along the axis, because another's estimates may be all but infinite.
        against = str(shared.groupby("model")["se"].mean().fillna(float("inf")).idxmin())
        caption = "One point for each coefficient that two models share. On the grey line they agree."
        charts.append(Chart(caption, partial(evaluation.plot.coefficients, against=against)))
    return Section(
        "Coefficients side by side",
        [
            *charts,
            Table("Signs" + " by prevalence group (1 is the rarest)" * evaluation.has_prevalence, evaluation.signs()),
            estimates,
        ],
    )
