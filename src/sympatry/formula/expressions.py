"""The syntax tree of a formula, and the canonical text that names its parts."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Constant: TypeAlias = bool | int | float | str

# R's order of operators. A higher number binds more tightly.
BINARY = {"|": 1, "||": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, "%in%": 7, "%%": 7, "%/%": 7, ":": 8, "**": 10}
BINARY |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 4)
UNARY = {"!": 3, "-": 9, "+": 9}
# Any non-ASCII character but spaces and typographic marks, because \w leaves out the vowel signs of many scripts.
_LETTER = r"[^\x00-\xbf\s\xd7\xf7\u2000-\u22ff]|[A-Za-z_.\xb5]"
NAME = re.compile(rf"(?!\.[0-9])(?:{_LETTER})(?:{_LETTER}|[0-9])*")
_RESERVED = (".", "pi", "TRUE", "True", "FALSE", "False")


@dataclass(frozen=True)
class Expr:
    """A column, a constant, a call or an operator. `str` gives its canonical name; equal text means equal trees."""

    kind: Literal["column", "constant", "call", "operator"] = field(compare=False)
    name: str = field(compare=False)
    """The column, function or operator; `^` is spelt `**`."""
    arguments: tuple["Expr", ...] = field(default=(), compare=False, repr=False)
    keywords: tuple[tuple[str, "Expr"], ...] = field(default=(), compare=False, repr=False)
    value: Constant | None = field(default=None, compare=False, repr=False)
    code: str = field(init=False)
    """Text that parses back to this tree."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", self._write())

    def __str__(self) -> str:
        return self.name if self.kind == "column" else self.code

    @property
    def children(self) -> tuple["Expr", ...]:
        return self.arguments + tuple(value for _, value in self.keywords)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, in order of appearance."""
        return columns_of([self])

    def walk(self) -> Iterator["Expr"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += node.children[::-1]

    def is_call(self, *names: str) -> bool:
        return self.kind == "call" and self.name in names

    def is_binary(self, *names: str) -> bool:
        return self.kind == "operator" and len(self.arguments) == 2 and self.name in names

    def summands(self) -> list[tuple[str, "Expr"]]:
        """The parts of a chain of + and -, each with its sign. A loop, since such chains can be long."""
        parts, node = [], self
        while node.is_binary("+", "-"):
            parts.append((node.name, node.arguments[1]))
            node = node.arguments[0]
        return [("+", node), *reversed(parts)]

    def _write(self) -> str:
        if self.kind == "column":
            return self.name if NAME.fullmatch(self.name) and self.name not in _RESERVED else f"`{self.name}`"
        if isinstance(self.value, str):
            return f'"{self.value}"' if "'" in self.value else f"'{self.value}'"
        if self.kind == "constant":
            return self.name or repr(self.value)
        if self.kind == "call":
            parts = [item.code for item in self.arguments] + [f"{key}={item.code}" for key, item in self.keywords]
            return f"{self.name}({', '.join(parts)})"
        if len(self.arguments) == 1:
            return self.name + self.arguments[0]._within(UNARY[self.name])
        power, (left, right) = BINARY[self.name], self.arguments
        left_power, right_power = (power + 1, power) if self.name == "**" else (power, power + 1)
        joint = ":" if self.name == ":" else f" {self.name} "
        return left._within(left_power) + joint + right._within(right_power)

    def _within(self, power: int) -> str:
        if self.kind == "operator" and (UNARY if len(self.arguments) == 1 else BINARY)[self.name] < power:
            return f"({self.code})"
        return self.code


def columns_of(expressions: Iterable[Expr]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.name for expr in expressions for node in expr.walk() if node.kind == "column"))


def literal(expr: Expr) -> Constant | None:
    """The value of a constant, which may be negative; None for anything else."""
    if expr.kind == "operator" and expr.name == "-" and len(expr.arguments) == 1:
        value = expr.arguments[0].value
        return -value if isinstance(value, int | float) else None
    return expr.value
