"""Which entries of theta (species, slots) are parameters, and which species share each."""

from collections.abc import Mapping, Sequence

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.families import Family, FamilyParameter


class ThetaLayout:
    """`groups` gives each species' group, for the kinds of `FamilyParameter.sharing` that are not by species.

    Species that share a parameter each hold a copy of it in theta. A slot that a species' family lacks stays at zero.
    """

    def __init__(self, family: Family, species: Sequence[str], groups: Mapping[str, Sequence[str]] = {}) -> None:
        self.family, families, shape = family, family.each(len(species)), (len(species), family.size)
        self.place: Ints = np.full(shape, -1)
        """Each entry's position among the parameters."""
        self.kind: Ints = np.zeros(shape, int)
        """Its position in `kinds`. A kind is one parameter of one family, and is pooled over species."""
        self.own: Mask = np.zeros(shape, bool)
        self.kinds: list[FamilyParameter] = []
        self.names: list[str] = []
        distinct, groups = dict.fromkeys(families), {**groups, "common": [""] * len(species)}
        for member in distinct:
            rows = [j for j, other in enumerate(families) if other is member]
            for slot, parameter in enumerate(member.parameters):
                own = parameter.sharing not in groups
                labels = [species[j] if own else groups[parameter.sharing][j] for j in rows]
                if len(distinct) > 1 and not own:
                    labels = [f"{label}, {member.name}" if label else member.name for label in labels]
                places = {label: len(self.names) + number for number, label in enumerate(dict.fromkeys(labels))}
                self.place[rows, slot] = [places[label] for label in labels]
                self.kind[rows, slot], self.own[rows, slot] = len(self.kinds), own
                self.kinds.append(parameter)
                self.names += [f"{parameter.name}[{label}]" if label else parameter.name for label in places]
        self.used: Mask = self.place >= 0
        self.shared: Mask = self.used & ~self.own
        first = np.flatnonzero(self.used)[np.unique(self.place[self.used], return_index=True)[1]]
        self.first = np.unravel_index(first, shape) if family.size else (first, first)
        """The species and slot of each parameter's first copy."""

    def of_kinds(self, attribute: str) -> Floats:
        """An attribute of `FamilyParameter` for each entry."""
        return np.asarray(np.array([getattr(kind, attribute) for kind in self.kinds], float)[self.kind] * self.used)

    def by_kind(self, values: Floats) -> Floats:
        """Sums over the species that have their own."""
        return np.bincount(self.kind[self.own], values[self.own], len(self.kinds)).astype(float)

    def common(self) -> tuple[Floats, Ints]:
        """The shared parameters: who has each (species, count), and its slot."""
        places = np.unique(self.place[self.shared])
        slots = self.first[1][places]
        return (self.place[:, slots] == places).astype(float), slots

    def agreed(self, theta: Floats, choose: np.ufunc | None = None) -> Floats:
        """With each shared parameter's copies at their mean, or at the one that `choose` picks."""
        if not self.shared.any():
            return theta * self.used
        places, values = self.place[self.used], theta[self.used]
        result = np.bincount(places, values) / np.bincount(places)
        if choose:
            choose.at(result, places, values)
        return np.asarray(result[self.place] * self.used)

    def parameters(self, theta: Floats, units: Floats) -> Floats:
        """The values that `names` name, along a last axis. `units` is each species' own."""
        values = self.family.reported(theta) * units[:, None] ** self.of_kinds("has_units")
        return values[..., self.first[0], self.first[1]]

    def theta(self, parameters: Floats) -> Floats:
        """On the user's scale, from values whose last axis ends with those of `names`."""
        return self.family.theta_from(parameters[..., parameters.shape[-1] - len(self.names) :][..., self.place])
