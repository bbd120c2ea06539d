"""The families of responses, by name."""

from collections.abc import Mapping

from sympatry.errors import SympatryError, listing, suggestion
from sympatry.families import hurdle, inflated, positive, truncated
from sympatry.families.base import Family, Responses
from sympatry.families.beta import Beta
from sympatry.families.beta_binomial import BetaBinomial
from sympatry.families.binomial import Binomial
from sympatry.families.gaussian import Gaussian
from sympatry.families.law import Law
from sympatry.families.links import LINKS
from sympatry.families.mixed import Mixed
from sympatry.families.negative_binomial import NegativeBinomial
from sympatry.families.negative_binomial1 import NegativeBinomial1
from sympatry.families.occupancy import Occupancy
from sympatry.families.ordered_beta import OrderedBeta
from sympatry.families.ordinal import Ordinal
from sympatry.families.parameters import FamilyParameter
from sympatry.families.poisson import Poisson
from sympatry.families.poisson_lognormal import PoissonLognormal
from sympatry.families.student_t import StudentT
from sympatry.families.tweedie import Tweedie

__all__ = ["FAMILIES", "Family", "FamilyParameter", "Law", "Mixed", "Responses", "find_families", "find_family"]

_KINDS: tuple[type[Family], ...] = (
    Binomial,
    BetaBinomial,
    inflated.ZeroInflatedBinomial,
    inflated.ZeroNInflatedBinomial,
    Poisson,
    NegativeBinomial,
    NegativeBinomial1,
    PoissonLognormal,
    inflated.ZeroInflatedPoisson,
    inflated.ZeroInflatedNegativeBinomial,
    truncated.TruncatedPoisson,
    truncated.TruncatedNegativeBinomial,
    Gaussian,
    StudentT,
    positive.Gamma,
    positive.Exponential,
    positive.Lognormal,
    Tweedie,
    Beta,
    OrderedBeta,
    Ordinal,
    hurdle.HurdlePoisson,
    hurdle.HurdleNegativeBinomial,
    hurdle.HurdleGamma,
    hurdle.HurdleExponential,
    hurdle.HurdleLognormal,
    hurdle.HurdleBeta,
    Occupancy,
)
FAMILIES = {kind.name: kind for kind in _KINDS}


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
