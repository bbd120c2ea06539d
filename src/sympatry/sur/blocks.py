"""A separate system for each block of the rows."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pandas as pd

from sympatry.arrays import Ints
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, listing, suggestion, within
from sympatry.formula import Units
from sympatry.sur.fit import SURFit
from sympatry.sur.result import SURResult

if TYPE_CHECKING:
    from sympatry.sur.model import SUR

_OF_ONE_SYSTEM = (
    "breusch_pagan",
    "leverage",
    "mcelroy_r2",
    "r2",
    "residual_correlation",
    "residual_covariance",
    "test",
    "vcov",
)


class BlockedFit(SURResult):
    """Its tables have a column `block`. Tests and covariance matrices are those of `blocks[name]`."""

    def __init__(self, model: "SUR", by: str, table: pd.DataFrame, estimator: str) -> None:
        super().__init__(model, table, estimator)
        self.by, self.units = by, Units.learn([by], table)
        if unknown := [name for name in model.block_names if name not in self.units.labels]:
            raise SympatryError(
                f"There are equations for the block {listing(unknown)}, but {by!r} is never that. "
                f"{suggestion(unknown[0], self.units.labels)}"
            )
        self._blocks = {}
        for number, name in enumerate(self.units.labels):
            with within("block", name):
                alone = model.for_block(name)
                self._blocks[name] = SURFit(alone, alone.parsed[""], table.loc[self.units.index == number], estimator)
        self.converged = all(fit.converged for fit in self._blocks.values())

    @property
    def blocks(self) -> dict[str, SURFit]:
        return self._blocks

    def __getattr__(self, name: str) -> NoReturn:
        if name in _OF_ONE_SYSTEM:
            raise SympatryError(f"Each block has its own {name}. Use fit.blocks[{next(iter(self.blocks))!r}].{name}.")
        raise AttributeError(f"A fit by blocks has no attribute {name!r}.")

    def divide(self, table: pd.DataFrame) -> Iterator[tuple[SURFit, Ints, pd.DataFrame]]:
        factor = Columns(table).factor(self.by)
        if unknown := [name for name in factor.labels if name not in self.blocks]:
            raise SympatryError(
                f"{self.by} is {listing(unknown)} in some rows, but no system was fitted for that block. "
                f"{suggestion(unknown[0], self.blocks)} To use one block's system everywhere, take it from .blocks."
            )
        for code, name in enumerate(factor.labels):
            rows = np.flatnonzero(factor.codes == code)
            yield self.blocks[name], rows, table.iloc[rows]

    def for_each_block(self, tabulate: Callable[[SURFit], pd.DataFrame]) -> pd.DataFrame:
        tables = {name: tabulate(fit) for name, fit in self.blocks.items()}
        return pd.concat(tables, names=["block"]).reset_index("block")

    def coefficients(self) -> pd.DataFrame:
        return self.for_each_block(SURFit.coefficients).reset_index(drop=True)

    def parameters(self) -> pd.DataFrame:
        return self.for_each_block(SURFit.parameters)

    def goodness(self) -> pd.DataFrame:
        return self.for_each_block(SURFit.goodness).reset_index(drop=True)

    def system_statistics(self) -> pd.DataFrame:
        return self.for_each_block(SURFit.system_statistics).reset_index(drop=True)

    @property
    def loglik(self) -> float:
        return sum(fit.loglik for fit in self.blocks.values())

    @property
    def aic(self) -> float:
        return sum(fit.aic for fit in self.blocks.values())

    def description(self) -> list[str]:
        lines = [f"Fitted to {len(self.table):,} rows, separately for each {self.by}: {self.method}"]
        alike: dict[tuple[str, ...], list[str]] = {}
        for name, fit in self.blocks.items():
            alike.setdefault(tuple(fit.equation_lines()), []).append(f"{name} ({len(fit.table):,} rows)")
        for equations, names in alike.items():
            lines += [", ".join(names), *equations]
        return lines + self.model.option_lines()

    def cautions(self) -> list[str]:
        return [f"In the block {name!r}: {note}" for name, fit in self.blocks.items() for note in fit.cautions()]
