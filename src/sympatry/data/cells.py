"""What one cell means: a number, a missing value or a label."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

# A dash is absent on purpose: in a species table it means zero as often as unobserved.
MISSING = frozenset({"", ".", "?", "NA", "na", "N/A", "n/a", "n.a.", "#N/A", "NaN", "nan", "NULL", "null", "None"})
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Anything that was meant as a number, whether or not it can be read safely: 1,234 or 12 % or 1 200.
NUMBER_LIKE = re.compile(r"[-+\u2212]?[$€£]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?\s*[%€]?")
ZERO_PADDED = re.compile(r"0[0-9]+")
# 1,234 and 1.234 are a thousand times apart in different countries.
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.00?")


def tidy(text: str) -> str:
    """Text without stray spaces, and with accents encoded one way."""
    return unicodedata.normalize("NFC", text.strip())


def label(value: object) -> str:
    """The one spelling of an id or a level, so that 7, 7.0 and "7" are the same and "007" is not."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = tidy(str(value))
    if text.endswith(" 00:00:00"):  # a date is written without its midnight
        return text.removesuffix(" 00:00:00")
    return text.partition(".")[0] if text.endswith("0") and _WHOLE_WITH_POINT.fullmatch(text) else text


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Numbers in numerical order, then the words."""
    return sorted(labels, key=lambda text: (float(text) if NUMBER.fullmatch(text) else np.inf, text))
