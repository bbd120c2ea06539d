"""The families of responses, by name."""

import inspect
import pkgutil
from collections.abc import Mapping
from importlib import import_module

from sympatry.errors import SympatryError, listing, suggestion
from sympatry.families.base import Family, Responses
from sympatry.families.law import Law
from sympatry.families.links import LINKS
from sympatry.families.mixed import Mixed
from sympatry.families.parameters import FamilyParameter

__all__ = ["FAMILIES", "Family", "FamilyParameter", "Law", "Mixed", "Responses", "find_families", "find_family"]


def discover() -> dict[str, type[Family]]:
    """Every family in this folder that has a name, so that a new one needs only its own file."""
    modules = [import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
    kinds = [kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)]
    named = [kind for kind in kinds if issubclass(kind, Family) and "name" in vars(kind) and kind is not Mixed]
    return {kind.name: kind for kind in sorted(named, key=lambda kind: kind.name)}


FAMILIES = discover()


def find_family(name: str, link: str | None = None) -> Family:
    if name in ("probit", "logit", "cloglog"):
        raise SympatryError(f"{name!r} is a link, not a family. Use family='binomial', link={name!r}.")
    if not isinstance(name, str) or name not in FAMILIES:
        raise SympatryError(f"There is no family {name!r}. {suggestion(str(name), FAMILIES)}")
    kind = FAMILIES[name]
    if link is not None and link not in kind.links:
        raise SympatryError(f"The {name} family has no link {link!r}. It takes {listing(kind.links)}.")
    return kind(LINKS[link or kind.links[0]])


def find_families(given: str | Mapping[str, str], link: str | Mapping[str, str] | None) -> dict[str, Family]:
    """One family, or those of a dict by species. `link` is a dict by family, or serves those that take it."""
    names = [given] if not isinstance(given, Mapping) else list(given.values())
    if not names:
        raise SympatryError("family= names no family. Give one, or a dict from species to families.")
    kinds = {family.name: family for family in map(find_family, names)}
    if isinstance(link, Mapping):
        if unknown := [name for name in link if name not in kinds]:
            raise SympatryError(f"link= names {listing(unknown)}, but the model's families are {listing(kinds)}.")
        return {name: find_family(name, link.get(name)) for name in kinds}
    takers = [name for name, kind in kinds.items() if link in kind.links] or list(kinds)
    return {name: find_family(name, link if name in takers else None) for name in kinds}
