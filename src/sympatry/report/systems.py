"""The sections of seemingly unrelated regressions, and of their comparison."""

from collections.abc import Iterator
from functools import partial

from sympatry.evaluation.systems import SystemEvaluation
from sympatry.report.blocks import Chart, Lines, Section, Table
from sympatry.sur.estimation import APART
from sympatry.sur.result import SURResult


def sections(evaluation: SystemEvaluation) -> Iterator[Section]:
    if len(evaluation.results) > 1:
        yield from _side_by_side(evaluation)
    accuracy = evaluation.accuracy()
    rows = "rows that were held out" if evaluation.folds is not None else "the fitted rows, which flatters every model"
    text = (
        f"RMSE is the root mean squared error of predicting {rows}. RMSE % is relative to the response's mean, and "
        "bias is predicted minus observed. On the original scale, predictions are corrected for the bias of the "
        "back-transformation."
    )
    original, transformed = (part.drop(columns="scale") for _, part in accuracy.groupby("scale"))
    blocks = original.groupby("block", sort=False) if "block" in original else [("", original)]
    tables = [
        Table(f"On the original scale{f', in {name}' * bool(name)}", part.drop(columns="block", errors="ignore"))
        for name, part in blocks
    ]
    tables.append(Table("On the scale on which each equation is fitted", transformed))
    yield Section("Accuracy", [text, Lines(evaluation.description()[:1]), *tables, Table("Fits", evaluation.fits())])


def _side_by_side(evaluation: SystemEvaluation) -> Iterator[Section]:
    model, against = evaluation.pair()
    case = "one response" + " in one block" * ("block" in evaluation.case)
    caption = (
        f"Left of zero, {model} predicts better. Bars reach two standard errors, estimated from the folds; where one "
        "crosses zero, the difference may be chance."
    )
    yield Section(
        f"{model} against {against}",
        [
            f"{evaluation.verdict()} RMSE is the root mean squared error, and a case is {case}.",
            Chart(caption, evaluation.plot.rmse),
            Table(f"Cases in which {model} is lower", evaluation.wins()),
            Table("RMSE side by side", evaluation.rmse()),
        ],
    )
    errors = evaluation.standard_errors()
    if len(errors):
        unlike = (evaluation.systems[model].estimator in APART) != (evaluation.systems[against].estimator in APART)
        text = (
            "Fitting together treats the residual covariance as known, so its standard errors are nearly always the "
            "lower, and with few rows too low. Judge predictions by the RMSE above."
        )
        chart = Chart(
            f"Each point is a coefficient. Left of 1, {model} has the lower error.", evaluation.plot.standard_errors
        )
        yield Section(
            "Errors of the coefficients", [*[text] * unlike, chart, Table("Standard errors side by side", errors)]
        )


def estimates(result: SURResult) -> Iterator[Section]:
    text = (
        "All of these are on the scale on which each equation is fitted. Sigma is the standard deviation of the "
        "residuals, and McElroy's R² sums up the whole system. A small p of the Breusch-Pagan test says that the "
        "equations' errors are correlated, without which fitting together gains nothing."
    )
    yield Section("Fit", [text, Table("Equations", result.goodness()), Table("System", result.system_statistics())])
    text = "Coefficients are on the scale of each equation. Lower and upper are the ends of a 95 % interval."
    tables = [
        Table(f"Coefficients{f' in {name}' * bool(name)}", fit.coefficients()) for name, fit in result.blocks.items()
    ]
    yield Section("Coefficients", [text, *tables])


def system_residuals(result: SURResult) -> Iterator[Section]:
    if len(result.responses) > 1:
        charts = [
            Chart(f"Block {name}" if name else "All rows", partial(result.plot.residual_correlation, name))
            for name in result.blocks
        ]
        text = "How far the equations err together on the same row."
        table = Table("Standard deviations and correlations", result.parameters().reset_index())
        yield Section("Residual correlations", [text, *([] if result.estimator in APART else charts), table])
    text = (
        "Points should follow the diagonal in the first and the Q-Q plot, and show no pattern in the others. A curve "
        "suggests a missing term, a funnel another transformation or weights, and a point far to the right in the "
        "last plot a row that moves the coefficients much."
    )
    charts = [Chart(f"The equation for {name}", partial(result.plot.diagnostics, name)) for name in result.responses]
    yield Section("Residuals", [text, *charts])
