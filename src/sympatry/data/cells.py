"""What one cell means: a number, a missing value or a label."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

# A dash and "none" are absent on purpose: in a species table they mean zero as often as unobserved.
_MISSING = ("na", "n/a", "n.a.", "nan", "null", "missing", "<na>")
_NOT_AVAILABLE = ("#N/A", "#PUUTTUU!", "#SAKNAS!", "#N/D", "#NV")  # in Excel's languages
MISSING = frozenset(
    {
        "",
        ".",
        "?",
        "NaN",
        "N/a",
        "None",
        *_NOT_AVAILABLE,
        *_MISSING,
        *map(str.upper, _MISSING),
        *map(str.title, _MISSING),
    }
)
TRUTH = dict.fromkeys(["true", "tosi", "sant", "verdadeiro", "wahr"], 1.0)
TRUTH |= dict.fromkeys(["false", "epätosi", "falskt", "falso", "falsch"], 0.0)
"""In lower case, as spreadsheets write them in several languages."""
ANSWERS = [("no", "yes"), ("n", "y"), ("f", "t"), ("ei", "kyllä"), ("nej", "ja"), ("não", "sim"), ("absent", "present")]
ANSWERS += [("false", "true"), ("いいえ", "はい"), ("無", "有")]
"""Pairs of words that are levels in any letter case, and 0 and 1 where numbers are needed."""
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Anything that was meant as a number, whether or not it can be read safely: 1,234 or 12 % or 1 200 or (3).
NUMBER_LIKE = re.compile(r"\(?[-+\u2212\uff0d]?[$€£]?[.,]?\d[\d.,\uff0e'\u2019\s]*([eE][-+]?\d+)?\s*[%€]?[-)]?")
ZERO_PADDED = re.compile(r"0[0-9]+")
# 1,234 and 1.234 are a thousand times apart in different countries.
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.00?")


def tidy(text: str) -> str:
    """Text without stray spaces, and with accents encoded one way."""
    return unicodedata.normalize("NFC", text.strip().replace("\xa0", " "))


def label(value: object) -> str:
    """The one spelling of an id or a level, so that 7, 7.0 and "7" are the same and "007" is not."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = tidy(str(value))
    if text.endswith(" 00:00:00"):  # a date is written without its midnight
        return text.removesuffix(" 00:00:00")
    return text.partition(".")[0] if text.endswith("0") and _WHOLE_WITH_POINT.fullmatch(text) else text


def labels_of(values: list[Any]) -> list[str]:
    """The `label` of each. Long lists of ids seldom need any change, which one look at them all can tell."""
    if set(map(type, values)) == {int}:
        return list(map(str, values))
    if set(map(type, values)) == {str} and list(map(str.strip, values)) == values:
        whole = "\n".join([*values, ""])
        if unicodedata.is_normalized("NFC", whole) and not any(
            end in whole for end in (".0\n", ".00\n", ":00\n", "\xa0")
        ):
            return values
    return list(map(label, values))


def answer_pair(labels: list[str]) -> tuple[str, str] | None:
    """The words for no and yes, if the labels are nothing else."""
    words = {text.lower() for text in labels[:20]} - {""}
    return next((pair for pair in ANSWERS if words and words <= set(pair)), None)


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Numbers in numerical order, then the words."""
    return sorted(labels, key=lambda text: (float(text) if NUMBER.fullmatch(text) else np.inf, text))
