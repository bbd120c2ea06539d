"""The coefficients of several models of one response."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sympatry.evaluation.outcome import Evaluation
from sympatry.plots.effects import of_term, without_intercepts
from sympatry.plots.style import GREY, LINE, axes, legend, name_rows, room_for, series, showing


def coefficients(evaluation: Evaluation, term: str | None = None, ax: Axes | None = None) -> Axes:
    """Each term's estimate and interval in every model that has it."""
    table, models = evaluation.coefficients(), list(evaluation.results)
    table = without_intercepts(table) if term is None else of_term(table, term)
    rows, terms = pd.factorize(table["term"])
    ax = axes(ax, 5 + room_for(terms) + room_for(models), 1.1 + LINE * (len(models) + 0.5) * len(terms))
    ax.axvline(0, color=GREY, linewidth=0.8)
    entries: list[tuple[str, Artist]] = []
    for number, (model, shift) in enumerate(zip(models, np.linspace(-0.5, 0.5, len(models) + 2)[1:-1], strict=True)):
        own = (table["model"] == model).to_numpy()
        style: dict[str, Any] = series(number)
        ax.hlines(rows[own] + shift, table["lower"][own], table["upper"][own], style["color"], linewidth=1.3)
        entries.append((model, ax.plot(table["estimate"][own], rows[own] + shift, linestyle="", **style)[0]))
    name_rows(ax, list(terms))
    legend(ax, entries)
    ax.set_xlabel("Coefficient, with 95 % interval")
    return showing(ax, table)
