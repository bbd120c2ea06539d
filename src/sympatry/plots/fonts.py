"""Lends Japanese, Chinese and Korean letters to plots, since matplotlib's own font has none."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

# What Windows, macOS and Linux come with.
FALLBACKS = ["Yu Gothic", "Meiryo", "Microsoft YaHei", "Malgun Gothic", "Hiragino Sans", "Arial Unicode MS"]
FALLBACKS += ["Noto Sans CJK JP", "Noto Sans JP", "IPAexGothic", "IPAGothic", "Droid Sans Fallback"]


def in_any_script(plot: Callable[..., Axes], /, *arguments: Any, **options: Any) -> Axes:
    ax = plot(*arguments, **options)
    installed = set(fontManager.get_font_names())
    if fallbacks := [name for name in FALLBACKS if name in installed]:
        for text in ax.figure.findobj(Text):
            if not text.get_text().isascii():
                text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
    return ax
