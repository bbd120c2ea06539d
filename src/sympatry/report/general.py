"""The sections that results of every kind have."""

from collections.abc import Iterator
from functools import partial

from sympatry.engines.mcmc.diagnostics import LEAST_ESS, USUAL_RHAT, USUAL_SHARE, WORST_RHAT
from sympatry.plots.convergence import QUANTITIES, trace
from sympatry.plots.style import on_scale
from sympatry.report.answers import scrolling
from sympatry.report.blocks import Chart, Lines, Section, Table
from sympatry.results.base import Result
from sympatry.results.hierarchy import HierarchyResult
from sympatry.results.sampled import Sampled


def overview(result: Result) -> Iterator[Section]:
    yield Section("Model and data", [Lines(result.description())])


def convergence(result: Sampled) -> Iterator[Section]:
    kinds = result.diagnostics().replace({"quantity": QUANTITIES}).groupby("quantity", sort=False)
    table = kinds.agg(count=("name", "size"), least_ess=("ess", "min"), largest_rhat=("rhat", "max")).reset_index()
    rule = (
        f"The chains have {'' if result.converged else 'not '}converged. The rule is that every quantity has an "
        f"effective sample size (ESS) of at least {LEAST_ESS} and an R-hat of at most {WORST_RHAT}, and that "
        f"{100 * USUAL_SHARE:.0f} % have an R-hat of at most {USUAL_RHAT}."
    )
    chart = Chart(f"R-hat by kind of quantity. Dots mark the largest, and the dashes {USUAL_RHAT}.", result.plot.rhat)
    traces = Chart("The quantities that mixed worst. The chains should overlap, with no drift.", partial(trace, result))
    yield Section("Convergence", [rule, chart, Table("Mixing", table), traces])


def estimates(result: Result) -> Iterator[Section]:
    coefficients = result.coefficients()
    responses = coefficients["response"].nunique()
    text = f"Effects are {on_scale(result.family)}, per unit of each covariate. "
    if example := next((term for term in coefficients["term"] if "[T." in term and ":" not in term), None):
        text += f"A term such as {example} is the difference of that level from the reference level. "
    text += "Lower and upper are the ends of a 95 % interval."
    caption = "Red effects are positive and blue ones negative."
    if responses == 1:
        caption += " Grey intervals cover zero."
    caption += scrolling(responses)
    # One intercept makes no chart, and a model of one response explains its parameters in a section of their own.
    charts = [Chart(caption, result.plot.coefficients)] * (responses > 1 or any(coefficients["term"] != "Intercept"))
    others = (
        [] if isinstance(result, HierarchyResult) else [Table("Other parameters", result.parameters().reset_index())]
    )
    yield Section("Coefficients", [text, *charts, Table("Coefficients", coefficients), *others])
