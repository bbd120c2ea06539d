"""The sections of selection functions, and of their comparison."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from sympatry.evaluation.selection import SelectionEvaluation
from sympatry.plots.effects import without_intercepts
from sympatry.report import general
from sympatry.report.blocks import Chart, Lines, Section, Table
from sympatry.selection.fit import SelectionFit
from sympatry.selection.mixed import SelectionPosterior
from sympatry.selection.result import SelectionResult

_MOST_CHARTS = 8


def _curves(subject: SelectionResult | SelectionEvaluation, covariates: list[str]) -> Iterator[Section]:
    text = (
        "Each chart changes one covariate and keeps the others typical: at their mean, or commonest level, among the "
        "available points. Zero is that typical point, and 0.7 is twice as likely to be chosen. Bands and bars are "
        "95 % intervals."
    )
    charts = [Chart(name, partial(subject.plot.curve, name)) for name in covariates[:_MOST_CHARTS]]
    if charts:
        yield Section("Selection along each covariate", [text, *charts])


def _estimates_table(evaluation: SelectionEvaluation) -> Table:
    table = evaluation.side_by_side()
    cells = {
        name: [
            f"{b:#.3g} ({se:#.2g})" if np.isfinite(b) else ""
            for b, se in table[[f"estimate {name}", f"se {name}"]].values
        ]
        for name in evaluation.results
    }
    return Table("Estimates (standard errors)", pd.concat([table["term"], pd.DataFrame(cells)], axis=1))


def sections(evaluation: SelectionEvaluation) -> Iterator[Section]:
    scores, several = evaluation.scores(), len(evaluation.results) > 1
    if several and "rank" in scores:
        text = (
            "Chance is the geometric mean, over the used points, of the chance that a model's w gives the used point "
            "among its set. The difference is in its log, from the best model, with a standard error over the folds."
        )
        yield Section("Which predicts better", [evaluation.verdict(), text, Table("Ranking", evaluation.ranking())])
    if several:
        text = (
            "A coefficient is the change in log w for one unit of its term. Above zero is selection; below, avoidance. "
            "A term with [T.level] is that level of a factor against its reference level."
        )
        chart = Chart("Intercepts are not part of w, and are left out.", evaluation.plot.coefficients)
        yield Section("Coefficients side by side", [text, chart, _estimates_table(evaluation)])
        yield from _curves(evaluation, evaluation.covariates)
        first, *others = evaluation.results
        text = (
            "Each dot is a location, with log w centred on the available points. On the red line the two models "
            "agree. A narrow cloud that is steeper or flatter ranks habitat alike, with stronger or weaker selection."
        )
        charts = [Chart(f"{name} against {first}", partial(evaluation.plot.log_w, name, first)) for name in others]
        yield Section("One model against the other", [text, *charts])
    text = (
        "Predictive power is for the held-out folds, and explanatory power for the fitted rows. The rank correlation "
        "and the Boyce index are near 1 when use rises steadily with w, and near 0 when w says nothing."
    )
    if "rank" in scores:
        text += " Rank is the used point's mean place in its set, where 1 is first."
    chart = Chart("Above 1, a class of habitat is used more than it is available.", evaluation.plot.calibration)
    tables = [Table("Scores", scores.drop(columns="log_chance_by_luck", errors="ignore"))]
    yield Section("Validation", [text, Lines(evaluation.description()[:1]), chart, *tables])
    text = (
        "Deviance and AIC compare only models with the same likelihood. A logistic model explains whether each row "
        "is used, and discrete choice which row of each set is."
    )
    fits = evaluation.fits().drop(columns=["method", "seconds_per_fold", "folds_converged"], errors="ignore")
    yield Section("Deviance and AIC", [text, Table("Fits", fits)])


def convergence(result: SelectionPosterior) -> Iterator[Section]:
    return general.convergence(result.engine)


def estimates(result: SelectionResult) -> Iterator[Section]:
    ratio = "the odds of use are" if result.model.census else "w is"
    text = (
        f"Selection strength is exp of a coefficient: how many times higher {ratio} with one unit more of the term, "
        "or than at a factor's reference level. Lower and upper are the ends of a 95 % interval."
    )
    tables = [
        Table("Coefficients", result.coefficients().drop(columns="response")),
        Table("Relative selection strength", result.selection_strength()),
        Table("Variation between groups", result.parameters().reset_index()),
    ]
    yield Section("Coefficients", [text, *tables])
    if isinstance(result, SelectionFit):
        text = (
            "The tests are of no selection at all. Only Wald's uses the model's standard errors: the others take all "
            "choices to be independent, so they overstate the evidence when animals differ."
        )
        yield Section("Fit", [text, Table("Deviance", result.goodness()), Table("Tests", result.tests())])


def habitat(result: SelectionResult) -> Iterator[Section]:
    yield from _curves(result, list(result.typical))
    if len(result.locations.animals) > 1 and result.terms:
        table = result.by_animal()
        text = (
            "Each animal is fitted alone. Red is selection, blue avoidance, and grey an interval that covers zero. "
            "An animal far from the dashed line differs from the population."
        )
        terms = without_intercepts(table)["term"].unique()[:_MOST_CHARTS]
        charts = [Chart(term, partial(result.plot.by_animal, term)) for term in terms]
        missing = Table("Estimates that are missing", table.loc[table["reason"] != "", ["animal", "term", "reason"]])
        yield Section("Each animal", [text, *charts, missing, Table("Own estimates", table.drop(columns="reason"))])
    text = (
        "If the model is right, about 95 % of the dots lie in the band. A slope or a bend that leaves it suggests a "
        "missing term, or one of the wrong shape."
    )
    yield Section("Residuals", [text, Chart("Worm plot of randomised quantile residuals", result.plot.worm)])
