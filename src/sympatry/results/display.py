"""A summary as a terminal and a notebook show it."""

from html import escape

import pandas as pd

_NUMBER = "{:.4g}".format


def terminal_text(lines: list[str], cautions: list[str], tables: dict[str, pd.DataFrame], most: int | None) -> str:
    parts = ["\n".join(lines), *(f"Caution: {caution}" for caution in cautions)]
    for title, table in tables.items():
        if len(table):
            cut = most is not None and len(table) > most
            shown = table.to_string(index=False, float_format=_NUMBER, max_rows=most, min_rows=20)
            parts.append(title + f" ({len(table):,} rows)" * cut + f"\n{shown}")
    return "\n\n".join(parts)


def notebook_html(lines: list[str], cautions: list[str], tables: dict[str, pd.DataFrame]) -> str:
    """Long tables start folded. The classes keep MathJax from reading dollar signs in names."""
    parts = [f"<pre>{escape(chr(10).join(lines))}</pre>"]
    parts += [f"<p><strong>Caution.</strong> {escape(caution)}</p>" for caution in cautions]
    for title, table in tables.items():
        if len(table):
            shown = table.to_html(index=False, float_format=_NUMBER, max_rows=200, border=0)
            heading = f"<summary><strong>{escape(title)}</strong> ({len(table):,} rows)</summary>"
            parts.append(f"<details{' open' * (len(table) <= 20)}>{heading}{shown}</details>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
