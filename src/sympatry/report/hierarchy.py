"""The sections of a fitted model of one response, and of a comparison of such models."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from sympatry.data.columns import Columns, holds_numbers
from sympatry.errors import SympatryError
from sympatry.evaluation.fields import field, term_position
from sympatry.evaluation.one_response import OneResponseEvaluation
from sympatry.evaluation.predictive_checks import predictive_check
from sympatry.graph.drawing import draw
from sympatry.graph.hierarchy import hierarchy_graph
from sympatry.model.structures.groups import Groups
from sympatry.plots.places import Line, locate
from sympatry.plots.style import on_scale
from sympatry.report import answers
from sympatry.report.blocks import Chart, Section, Table
from sympatry.results.hierarchy import HierarchyResult

_MEANINGS = {
    "sd(gp": "The sd of a gp term is that of one place, and its range says how far places are alike.",
    "sd(car": "The sd of a car term is that of an area around its neighbours' mean, were it to have one neighbour.",
    "sd(bym2": "The sd of a bym2 term is that of a typical area, and its rho is the spatial share of the variance.",
    "sd(rw": "The sd of a random walk is that of one step of unit length.",
    "rho(ar1": "The rho of an ar1 term is the correlation of values one unit of time apart.",
    "rho(car": "The rho of a car term runs from independent areas at 0 to the intrinsic model at 1.",
}


def model_graph(result: HierarchyResult) -> Iterator[Section]:
    caption = (
        "Grey squares are data, white squares are constants, and circles are unknowns. The dashed circle follows "
        "exactly from what points to it. A blue frame repeats what is inside it."
    )
    graph = hierarchy_graph(result.model, result.setup, result.bayesian)
    yield Section("Graph", [Chart(caption, partial(draw, graph))])


def curves(result: HierarchyResult) -> Iterator[Section]:
    columns = result.model.parsed.columns
    if len(columns) == 1 and not result.random_terms and holds_numbers(Columns(result.table).cells(columns[0])):
        caption = "The band is for the mean, not for an observation."
        yield Section("Fitted curve", [Chart(caption, partial(result.plot.fitted, columns[0]))])
    else:
        yield from answers.curves(result)


def variation(result: HierarchyResult) -> Iterator[Section]:
    parameters = result.parameters()
    if parameters.empty:
        return
    notes = [text for start, text in _MEANINGS.items() if parameters.index.str.startswith(start).any()]
    notes += dict.fromkeys(f"{one.name}: {one.meaning}" for one in result.family.parameters)
    groups = [isinstance(structure, Groups) for structure in result.setup.structures]
    notes += [f"A group term's sd says how far its groups differ, {on_scale(result.family)}."] * any(groups)
    blocks: list[str | Table] = [" ".join(notes), Table("Parameters", parameters.reset_index())]
    if groups and all(groups):
        text = "The intraclass correlation is a term's share of the variance that the covariates leave."
        blocks += [text, Table("Intraclass correlation", result.icc().reset_index())]
    yield Section("Variation", blocks)


def _group_section(result: HierarchyResult, label: str, effects: list[str]) -> Section:
    caption = "How far each group differs from the average in {}. Grey intervals cover zero."
    charts = [Chart(caption.format(name), partial(result.plot.group_effects, label, name)) for name in effects]
    if "Intercept" in effects:
        caption = (
            "Shrinkage. Pooling pulls the estimate from a group's own rows towards the average, and pulls harder "
            "where those rows say less."
        )
        charts.append(Chart(caption, partial(result.plot.shrinkage, label)))
    table = Table("Effects of each group", result.group_effects(label).drop(columns="term"))
    return Section(f"Groups: {label}", [*charts, table])


def _field_section(result: HierarchyResult, position: int, label: str) -> Section:
    try:
        along = isinstance(locate(result, position), Line)
    except SympatryError:
        note = "There is no map, because the table has no coordinates named x and y, or longitude and latitude."
        chart = Chart("Each area's effect. Grey intervals cover zero.", partial(result.plot.group_effects, label))
        return Section(f"Field: {label}", [note, chart, Table("Effects", field(result, label, "effect"))])
    if along:
        band, draws = partial(result.plot.field, label), partial(result.plot.field_draws, term=label)
        charts = [
            Chart("The fitted field. The band is for the mean, not for an observation.", band),
            Chart("Three fields that the data allow. Each is rougher than their mean.", draws),
        ]
    else:
        effect = partial(result.plot.field, label, "effect")
        charts = [
            Chart("Red areas lie above what the rest of the model predicts, and blue ones below.", effect),
            Chart(
                "How uncertain each area's effect is. Yellow areas are the least certain.", partial(effect, show="se")
            ),
        ]
    table = Table("Expected values" if along else "Effects", field(result, label, "expected" if along else "effect"))
    return Section(f"Field: {label}", [*charts, table])


def random_terms(result: HierarchyResult) -> Iterator[Section]:
    for position, structure in enumerate(result.setup.structures):
        if isinstance(structure, Groups):
            yield _group_section(result, structure.label, structure.effects)
        else:
            yield _field_section(result, position, structure.label)


def predictive_checks(result: HierarchyResult) -> Iterator[Section]:
    caption = "Fifty data sets simulated from the fitted model. If it suits the data, the black line runs among them."
    text = (
        "Lower and upper hold 95 % of the simulated data sets, and p is the share of them above the observed value. "
        "A p near 0 or 1 marks something that the model cannot reproduce."
    )
    if result.random_terms and not (result.bayesian or result.family.has_units):
        text += " A fit by likelihood draws its effects from a normal approximation, so confirm such a p by MCMC."
    table = Table("Observed and simulated statistics", predictive_check(result))
    yield Section("Predictive check", [Chart(caption, result.plot.posterior_predictive), text, table])


def fields_side_by_side(evaluation: OneResponseEvaluation) -> Iterator[Section]:
    with suppress(SympatryError):  # only fields along a line can share a chart
        models = evaluation.with_field().values()
        terms = [(result, term_position(result, label)) for result, label in models]
        if len(terms) < 2 or all(isinstance(result.setup.structures[k], Groups) for result, k in terms):
            return
        if all(isinstance(line := locate(*term), Line) and line.names is None for term in terms):
            table = evaluation.fields()
            where = table["rows"].gt(0).map({True: "observed", False: "not observed"}).rename("units")
            widths = (table["upper"] - table["lower"]).groupby([where, table["model"]], sort=False).mean()
            caption = "Each model's expected value with its 95 % interval."
            blocks = Chart(caption, evaluation.plot.fields), Table("Intervals", widths.reset_index(name="mean width"))
            yield Section("Fields side by side", blocks)
