"""The sections that explain and check any fitted `Model`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from sympatry.data.columns import Columns
from sympatry.errors import SympatryError
from sympatry.report.blocks import Chart, Section, Table
from sympatry.results.answers import Answers
from sympatry.results.scenarios import covariates, is_factor, needed
from sympatry.results.shares import SHARED

_MOST_CURVES, _MOST_LEVELS, _ROWS_IN_VIEW = 8, 12, 45


def scrolling(rows: int) -> str:
    return f" Scroll within the chart to see all {rows} species." * (rows > _ROWS_IN_VIEW)


def data(result: Answers) -> Iterator[Section]:
    y, source = result.observed(), Columns(result.table)
    responses = pd.DataFrame({"response": y.columns, "observed rows": y.count().to_numpy()})
    if result.has_absences:
        responses["above zero"] = (y > 0).sum().to_numpy()
    responses = responses.assign(mean=y.mean().to_numpy(), smallest=y.min().to_numpy(), largest=y.max().to_numpy())
    numbers = {name: source.numbers(name) for name in needed(result) if not is_factor(result, name)}
    ranges = [(name, x.mean(), x.std(), x.min(), x.max()) for name, x in numbers.items()]
    factors = {name: source.factor(name) for name in needed(result) if name not in numbers}
    counts = [(name, *pair) for name, f in factors.items() for pair in zip(f.names, np.bincount(f.codes), strict=True)]
    tables = [
        Table("Responses", responses),
        Table("Numeric covariates", pd.DataFrame(ranges, columns=["column", "mean", "sd", "smallest", "largest"])),
        Table("Factors", pd.DataFrame(counts, columns=["column", "level", "rows"])),
    ]
    yield Section("Data", tables)


def partition(result: Answers) -> Iterator[Section]:
    if not result.fixed_terms() and not result.random:
        return
    mean = result.partition(average=True)
    text = (
        "Shares of the variance over the fitted rows, on the link scale. A covariate's share is what no other "
        "could explain, and the residual is the family's own noise."
    )
    if SHARED in set(mean["part"]):
        text += " What correlated covariates explain together is shared, and negative where their effects cancel."
    blocks: list[str | Chart | Table] = [text, Table("Mean shares" if len(result.responses) > 1 else "Shares", mean)]
    if len(result.responses) > 1:
        caption = "Each species' shares, the best explained first. A negative share lies left of zero." + scrolling(
            len(result.responses)
        )
        blocks += [Chart(caption, result.plot.partition), Table("Shares of each species", result.partition())]
    yield Section("Variance partitioning", blocks)


def curves(result: Answers) -> Iterator[Section]:
    names = [n for n in covariates(result) if not is_factor(result, n) or result.table[n].nunique() <= _MOST_LEVELS]
    several = len(result.responses) > 1
    of = "richness" if several and result.has_absences else "species"
    charts = [Chart("", partial(result.plot.gradient, name, of=of)) for name in names[:_MOST_CURVES]]
    subject = "The expected number of species" if of == "richness" else "Expected values"
    text = f"{subject} as one covariate changes and the others are held fixed, with 95 % intervals for the mean."
    text += " The species that change most are named." * (several and of == "species")
    text += f" These are the first {_MOST_CURVES} of {len(names)} covariates." * (len(names) > _MOST_CURVES)
    if charts:
        yield Section("Richness along the covariates" if of == "richness" else "Response curves", [text, *charts])


def residuals(result: Answers) -> Iterator[Section]:
    text = "If the model is right, randomised quantile residuals (seed 0) are standard normal, whatever the family."
    captions = {
        "qq": "The points should follow the line. The band is so narrow for a large table that any real data leave it.",
        "worm": "The same, less the line. A slope means a wrong variance, and a curve a wrong skew.",
        "residuals": "The binned means should stay near zero. A trend or a curve means a missing term.",
    }
    blocks: list[str | Chart | Table] = [
        text,
        *(Chart(text, getattr(result.plot, name)) for name, text in captions.items()),
    ]
    if len(result.responses) > 1:
        caption = "By site. About 95 % should lie in the band. If fewer do, sites differ in all species alike."
        blocks.append(Chart(caption, partial(result.plot.residuals, "site")))
        caption = "By species, the most spread first." + scrolling(len(result.responses))
        blocks.append(Chart(caption, partial(result.plot.residuals, "species")))
    with suppress(SympatryError):  # the rows have no places
        table = result.moran().sort_values("p_value")
        count = f"{(table['p_adjusted'] <= 0.05).sum()} of {len(table)} responses"
        blocks.append(
            f"Moran's I asks whether residuals are alike at neighbouring places or times. It finds that for {count}, "
            "at an adjusted p of 0.05. Where it does, the intervals above are too narrow."
        )
        blocks.append(Table("Moran's I", table))
    yield Section("Residuals", blocks)
