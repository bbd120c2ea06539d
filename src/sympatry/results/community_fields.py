"""A community's fields on the user's scale: their parameters, and their values in any rows."""

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.runner import Draws
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.lattice import Lattice
from sympatry.model.structures.canonical import Canonical
from sympatry.model.structures.groups import Groups


def _decoded(lattice: Lattice, raw: Floats) -> Floats:
    return lattice.shapes.decoded(raw.reshape(-1, raw.shape[-1])).reshape(raw.shape)


def with_sds_times(lattice: Lattice, raw: Floats, sizes: Floats) -> Floats:
    return np.where([parameter.is_sd for parameter in lattice.shapes.parameters], raw * sizes[..., None], raw)


def field_names(setup: CommunitySetup) -> list[str]:
    names: list[str] = []
    for term, part, level in zip(setup.random, setup.parts, setup.levels, strict=False):
        if level.lattice is None:
            continue
        own = [parameter.name for parameter in level.lattice.shapes.parameters]
        if level.shared:
            grouped = isinstance(part.structures[0], Groups)
            names += [f"sd({term.label})"] if part.fixed else [f"shared({name})" if grouped else name for name in own]
        else:
            numbers = [f"[{h + 1}]" for h in range(level.rank)] if level.rank > 1 else [""]
            names += [own[k] + number for k in level.lattice.shapes.free for number in numbers]
    if setup.own_lattice:
        parameters = setup.own_lattice.shapes.parameters
        names += [parameter.name for parameter in parameters]
        names += [f"{parameter.name}[{name}]" for parameter in parameters if parameter.is_sd for name in setup.species]
    return names


def field_parameters(setup: CommunitySetup, named: Draws) -> list[Floats]:
    """The values of `field_names` in the last axis, from `shapes_*` and `scale_*`. A typical sd is a geometric mean."""
    values = []
    for position, level in enumerate(setup.levels):
        if lattice := level.lattice:
            raw = named[f"shapes_{position}"]
            raw = with_sds_times(lattice, raw, named[f"scale_{position}"][..., None]) if level.shared else raw
            reported = _decoded(lattice, raw)[..., slice(None) if level.shared else lattice.shapes.free]
            values.append(reported.swapaxes(-1, -2).reshape(*raw.shape[:-2], -1))
    if lattice := setup.own_lattice:
        raw, typical = named["shapes_own"], named["shapes_own"][..., 0, :].copy()
        typical[..., lattice.sds] = np.exp(np.log(raw[..., lattice.sds]).mean(-2))
        each = _decoded(lattice, raw)[..., lattice.sds].swapaxes(-1, -2)
        values += [_decoded(lattice, typical), each.reshape(*raw.shape[:-2], -1)]
    return values


def canonical_slopes(lattice: Lattice, nodes: Floats) -> Floats:
    """(..., covariates, factors) on the user's scale, from (..., nodes, factors)."""
    canonical = lattice.structures[-1]
    assert isinstance(canonical, Canonical)
    return np.asarray(canonical.change[1:] @ nodes.take(lattice.field.units[-1][0], axis=-2))


def nodes_of(lattice: Lattice, draws: Draws, position: int) -> Floats:
    """(draws, factors, nodes)"""
    if lattice.units_are_nodes:
        return draws[f"scores_{position}"].swapaxes(1, 2).take(np.argsort(lattice.places[:, 0]), axis=2)
    return draws[f"nodes_{position}"].swapaxes(1, 2)


def field_values(
    lattice: Lattice, located: dict[int, Floats], units: Ints, nodes: Floats, raw: Floats
) -> tuple[Floats, Floats]:
    """The mean and variance (..., rows) that some of the structures give, from (..., nodes) and their parameters.

    A row whose unit was fitted but is -1 in `units` is forgotten: its value is then as the other nodes predict it.
    """
    shape, nodes, raw = nodes.shape[:-1], nodes.reshape(-1, nodes.shape[-1]), raw.reshape(-1, raw.shape[-1])
    values, (mean, variance) = lattice.shapes.decoded(raw), np.zeros((2, len(nodes), len(units)))
    for number, place in located.items():
        structure, index, places = lattice.structures[number], place[:, 0].astype(int), lattice.field.units[number]
        forgotten = (units < 0) & (index >= 0) & (not isinstance(structure, Canonical))
        if isinstance(structure, Groups):
            index, forgotten = np.where(forgotten, -1, index), forgotten & False
        effects = nodes.take(places, axis=1) @ structure.combination
        added = structure.contribution(index, place[:, 1:], effects, values[:, lattice.shapes.parts[number]])
        mean, variance = mean + added[0], variance + added[1]
        if forgotten.any():
            entries, first = lattice.precision(raw)[0], places[index[forgotten], 0]
            precisions = entries[:, lattice.diagonal[first]]
            mean[:, forgotten] -= lattice.multiply(entries, nodes.astype(float))[:, first] / precisions
            variance[:, forgotten] += 1 / precisions
    return mean.reshape(*shape, -1), variance.reshape(*shape, -1)


def own_values(
    setup: CommunitySetup, position: int, located: Floats, units: Ints, nodes: Floats, raw: Floats
) -> tuple[Floats, Floats]:
    """`field_values` for one term that each species has of its own."""
    assert setup.own_lattice is not None
    return field_values(setup.own_lattice, {position - len(setup.levels): located}, units, nodes, raw)
