"""The options that say how files are to be read."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from sympatry.cli.terminal import typed


def column_names(arguments: list[str] | None) -> list[str]:
    return [name.strip() for names in arguments or () for name in typed(names).split(",")]


@Parameter(name="*", group="Reading")
@dataclass(frozen=True)
class Reading:
    """How files are read, where they do not show it themselves.

    Parameters
    ----------
    encoding
        Such as cp932 or cp1250, if names come out garbled.
    decimal
        The decimal mark, if numbers such as 1,234 leave it in doubt.
    species_in_rows
        The species table has a row for each species.
    long
        The species table has a row for each site and species: its columns of sites, species and values.
    unlisted
        In a long table, the value of a pair that has no row: 0, or nan for unobserved.
    """

    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    species_in_rows: bool | None = None
    long: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    unlisted: float | None = None

    def of_files(self) -> dict[str, Any]:
        return {"encoding": self.encoding, "decimal": self.decimal}

    def of_species(self) -> dict[str, Any]:
        long = column_names(self.long) or None
        return {"species_in_rows": self.species_in_rows, "long": long, "unlisted": self.unlisted}
