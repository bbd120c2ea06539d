"""The families of responses, by name."""

from sympatry.errors import SympatryError, listing, suggestion
from sympatry.families.base import Family
from sympatry.families.binomial import Binomial
from sympatry.families.gaussian import Gaussian
from sympatry.families.links import LINKS
from sympatry.families.negative_binomial import NegativeBinomial
from sympatry.families.poisson import Poisson

__all__ = ["FAMILIES", "Family", "find_family"]

_KINDS: tuple[type[Family], ...] = (Binomial, Poisson, NegativeBinomial, Gaussian)
FAMILIES = {kind.name: kind for kind in _KINDS}


def find_family(name: str, link: str | None = None) -> Family:
    if name in ("probit", "logit"):
        raise SympatryError(f"{name!r} is a link, not a family. Use family='binomial', link={name!r}.")
    if not isinstance(name, str) or name not in FAMILIES:
        raise SympatryError(f"There is no family {name!r}. {suggestion(str(name), FAMILIES)}")
    kind = FAMILIES[name]
    if link is not None and link not in kind.links:
        raise SympatryError(f"The {name} family has no link {link!r}. It takes {listing(kind.links)}.")
    return kind(LINKS[link or kind.links[0]])
