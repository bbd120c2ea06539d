"""Turns sections into HTML."""

import base64
import io
import math
import platform
import warnings
from datetime import date
from importlib.metadata import version
from typing import Any

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from sympatry import __version__
from sympatry.evaluation.measures import MEASURES
from sympatry.plots.style import Fitted
from sympatry.report.blocks import Chart, Section, Table

_UNFOLDED_ROWS, _MOST_ROWS = 15, 5000
_HEADERS = {name: measure.title for name, measure in MEASURES.items()} | {
    "se": "SE",
    "p_value": "p",
    "p_adjusted": "adjusted p",
    "moran": "Moran's I",
    "difference_se": "its SE",
    "fitted_as": "fitted as",
    "mcelroy_r2": "McElroy R²",
    "loglik": "log-likelihood",
    "aic": "AIC",
    "null_deviance": "Null deviance",
    "chi_squared": "χ²",
    "rank_correlation": "rank correlation",
    "boyce": "Boyce index",
    "rank_by_luck": "rank by luck",
    "chance_by_luck": "chance by luck",
    "log_chance": "log chance",
    "breusch_pagan": "Breusch-Pagan χ²",
    "rmse_mean": "mean RMSE of folds",
    "rmse_se": "its SE",
    "rmse_percent": "RMSE %",
    "change_percent": "change %",
    "change_se": "its SE",
    "ess": "ESS",
    "rhat": "R-hat",
    "least_ess": "least ESS",
    "largest_rhat": "largest R-hat",
    "seconds_per_fold": "seconds a fold",
    "folds_converged": "folds converged",
}


def _picture(chart: Chart) -> str:
    """The chart as the address of an SVG image. Pyplot and the user's settings are left as they were."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", {"svg.fonttype": "none"}]), warnings.catch_warnings():
        # The browser draws the text, with fonts that have the letters that matplotlib's lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Fitted()
        chart.draw(ax=figure.add_subplot())
        figure.savefig(svg, format="svg", dpi=150, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(escape(value))
    if math.isnan(value):
        return "&ndash;"
    size = abs(value)
    return format(
        value, ".3f" if 0.01 <= size < 10 else ".1f" if 10 <= size < 100 else ".0f" if 100 <= size < 1e7 else ".2g"
    )


def _grid(table: Table) -> Markup:
    """Built here rather than in the template, which is several times slower for each cell."""
    headers, columns = [], []
    for name, column in table.frame.head(_MOST_ROWS).items():
        kind = ' class="n"' if column.dtype.kind in "iuf" else ""
        headers.append(f"<th{kind}>{escape(_HEADERS.get(str(name), name))}</th>")
        columns.append([f"<td{kind}>{_cell(value)}</td>" for value in column.tolist()])
    rows = "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in zip(*columns, strict=True))
    return Markup(f"<table><thead><tr>{''.join(headers)}</tr></thead><tbody>{rows}</tbody></table>")


def render(title: str, introduction: str, cautions: list[str], parts: list[tuple[str, list[Section]]]) -> str:
    environment = Environment(loader=PackageLoader("sympatry.report", ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"picture": _picture, "grid": _grid, "kind": lambda block: type(block).__name__}
    versions = {"sympatry": __version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in ("numpy", "scipy", "numba", "pandas", "matplotlib")}
    return environment.get_template("page.html").render(
        title=title,
        introduction=introduction,
        cautions=cautions,
        parts=parts,
        versions=versions,
        today=date.today(),
        unfolded_rows=_UNFOLDED_ROWS,
        most_rows=_MOST_ROWS,
    )
