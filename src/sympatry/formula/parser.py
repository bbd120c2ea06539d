"""Text to syntax trees, with R's precedence. Nothing here or later runs the text as code."""

import math
import re
import unicodedata
from typing import NamedTuple

from sympatry.errors import SympatryError
from sympatry.formula.expressions import BINARY, NAME, UNARY, Expr

MAX_LENGTH = 20_000
MAX_NESTING = 50

_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#.*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>{NAME.pattern})
    |(?P<quoted>`[^`]+`)
    |(?P<string>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|\|\||[<>=!]=|%in%|%%|%/%|[-+*/:^|&!<>=~(),])
    |(?P<other>.)""",
    re.VERBOSE,
)
_TRUTH = {"TRUE": True, "True": True, "FALSE": False, "False": False}
# T and F may be columns, so they are truth values only in arguments that take one.
_SWITCHES = ("raw", "center", "scale", "intercept", "residual", "quadratic", "lonlat")


class Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_sides(text: str) -> tuple[Expr | None, Expr]:
    """The trees to the left and right of the tilde. Text with no tilde is a right side."""
    if len(text) > MAX_LENGTH:
        raise SympatryError(f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    parser = _Parser(unicodedata.normalize("NFC", text))
    above_bar = BINARY["|"] + 1
    one_sided = parser.accept("~")
    left, right = None, parser.expression(above_bar)
    if not one_sided and parser.accept("~"):
        left, right = right, parser.expression(above_bar)
    if parser.next.text in ("|", "||"):
        raise parser.error("A group term needs parentheses around it, as in (1 | site)")
    if parser.next.kind != "end":
        raise parser.error("Expected an operator such as +. A column name with spaces or signs goes in `backticks`")
    return left, right


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        found = [Token(str(match.lastgroup), match[0], match.start()) for match in _TOKEN.finditer(text)]
        # A stack, with the next token last.
        self.tokens = [Token("end", "", len(text)), *(token for token in reversed(found) if token.kind != "space")]

    @property
    def next(self) -> Token:
        return self.tokens[-1]

    def accept(self, symbol: str) -> bool:
        return self.next.text == symbol and bool(self.tokens.pop())

    def error(self, problem: str) -> SympatryError:
        token = self.next
        where = "its end" if token.kind == "end" else f"{token.text!r} (character {token.position + 1})"
        shown = self.text[max(0, token.position - 100) : token.position + 100]
        return SympatryError(f"Cannot read the formula {shown!r} at {where}. {problem}.")

    def expression(self, least: int = 0, depth: int = 0) -> Expr:
        """Read operators that bind at least as tightly as `least`."""
        left = self._operand(depth)
        summing = False
        while True:
            operator = "**" if self.next.text == "^" else self.next.text
            power = BINARY.get(operator, -1)
            if power < least:
                return left
            self.tokens.pop()
            # Later steps loop over a chain of + and -, but recurse into any other.
            depth += not summing
            summing = operator in ("+", "-")
            right = self.expression(power if operator == "**" else power + 1, depth + 1)
            if power == BINARY["<"] == BINARY.get(self.next.text):
                raise self.error("Comparisons cannot be chained: for 0 < x < 1, write 0 < x & x < 1")
            left = Expr("operator", operator, (left, right))

    def _operand(self, depth: int) -> Expr:
        if depth > MAX_NESTING:
            raise self.error(f"It is nested too deeply: the limit is {MAX_NESTING} levels")
        kind, text, _ = self.next
        if text == ".":
            raise self.error("A dot for all other columns is not supported: name the columns")
        if kind in ("end", "other") or (kind == "symbol" and text != "(" and text not in UNARY):
            raise self.error("Expected a column, a number or a function")
        if kind == "number" and not math.isfinite(float(text.rstrip("L"))):
            raise self.error("The number is too large")
        self.tokens.pop()
        if kind == "number":
            digits = text.rstrip("L")
            return Expr("constant", "", value=int(digits.lstrip("0") or 0) if digits.isdigit() else float(digits))
        if kind == "string":
            return Expr("constant", "", value=text[1:-1])
        if kind == "quoted":
            return Expr("column", text[1:-1])
        if kind == "name":
            if self.accept("("):
                return self._call(text, depth + 1)
            if text == "pi":
                return Expr("constant", text, value=math.pi)
            return Expr("constant", "", value=_TRUTH[text]) if text in _TRUTH else Expr("column", text)
        if text in UNARY:
            return Expr("operator", text, (self.expression(UNARY[text], depth + 1),))
        inner = self.expression(0, depth + 1)
        if not self.accept(")"):
            raise self.error("Expected a closing parenthesis")
        return inner

    def _call(self, function: str, depth: int) -> Expr:
        arguments: list[Expr] = []
        keywords: dict[str, Expr] = {}
        while not self.accept(")"):
            if (arguments or keywords) and not self.accept(","):
                raise self.error("Expected a comma or a closing parenthesis")
            if self.next.kind == "name" and self.tokens[-2].text == "=":
                if self.next.text in keywords:
                    raise self.error("This argument is given twice")
                key = self.tokens.pop().text
                self.tokens.pop()
                value = self.expression(0, depth)
                short_truth = key in _SWITCHES and value.code in ("T", "F")
                keywords[key] = Expr("constant", "", value=value.code == "T") if short_truth else value
            else:
                arguments.append(self.expression(0, depth))
        return Expr("call", function, tuple(arguments), tuple(keywords.items()))
