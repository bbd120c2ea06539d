"""The mean and variance of eta in any rows under a fit's variational law, with no draws of the species' effects."""

from dataclasses import replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.variational.expectation import Predictor
from sympatry.engines.variational.fields import FieldLaw
from sympatry.engines.variational.state import State
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.rows import Rows
from sympatry.results.community_fields import field_values, own_values

_PROBES = 32  # draws of a field's errors, which tell how they carry over to new units


def _probes(law: FieldLaw) -> Floats:
    """(probes, stack, coupled, nodes)"""
    noise = np.random.default_rng(0).standard_normal((*law.nodes.shape, _PROBES))
    return law.spread.factor.colour(noise).transpose(3, 0, 2, 1)


def _raw(law: FieldLaw) -> Floats:
    free = law.spread.free
    return law.spread.lattice.shapes.raw(free.reshape(free.shape[0] * free.shape[1], -1))


def _field_moments(law: FieldLaw, rows: Rows, position: int) -> tuple[Floats, Floats]:
    """Of each row's factors."""
    lattice, units = law.spread.lattice, rows.units[position]
    if lattice.has_own_units and (units >= 0).all():
        return law.means[0, units], law.spread.unit_covariance[0, units]
    nodes = np.concatenate([law.nodes.swapaxes(1, 2), _probes(law)[:, 0] * ~(lattice.flat & law.spread.flat)])
    values, raw = np.empty((len(nodes), nodes.shape[1], len(units))), _raw(law)
    added, located = np.empty(values.shape[1:]), dict(enumerate(rows.located[position]))
    for factor in range(len(raw)):
        values[:, factor], variance = field_values(
            lattice, located, units, nodes[:, factor], np.tile(raw[factor], (len(nodes), 1))
        )
        added[factor] = variance[0]
    covariance = np.einsum("shi,ski->ihk", values[1:], values[1:]) / _PROBES + added.T[:, None] * np.eye(len(raw))
    if lattice.has_own_units:
        covariance[units >= 0] = law.spread.unit_covariance[0, units[units >= 0]]
    return values[0].T, covariance


def _own_values(
    setup: CommunitySetup, law: FieldLaw, rows: Rows, nodes: Floats, without: tuple[int, ...]
) -> tuple[Floats, Floats]:
    """What each set of (sets, species, nodes) gives the rows, and the variance that new units add."""
    shape = nodes.shape[1], len(rows.offset)
    values, variance = np.zeros((len(nodes), *shape)), np.zeros(shape)
    for position in sorted(set(range(len(setup.levels), len(setup.random))) - set(without)):
        for number, given in enumerate(nodes):
            mean, added = own_values(setup, position, rows.located[position][0], rows.units[position], given, _raw(law))
            values[number] += mean
        variance += added
    return values, variance


def _own_moments(
    setup: CommunitySetup, state: State, rows: Rows, design: Floats, without: tuple[int, ...]
) -> tuple[Floats, Floats]:
    """What species' own effects add, given the (species, rows, columns) design."""
    assert state.own is not None
    law, width = state.own.field, design.shape[2]
    nodes = np.concatenate([law.nodes.transpose(2, 0, 1), state.own.lean.transpose(2, 0, 1), _probes(law)[:, :, 0]])
    values, variance = _own_values(setup, law, rows, nodes, without)
    lean = values[1 : 1 + width].transpose(1, 2, 0)
    variance += (values[1 + width :] ** 2).mean(0) + np.einsum(
        "jic,jic->ji", lean @ state.covariance, lean - 2 * design
    )
    return values[0], variance


def central_moments(
    setup: CommunitySetup, fitted: State, rows: Rows, without: tuple[int, ...] = ()
) -> tuple[Floats, Floats]:
    """(species, rows). A new unit is one more, with the prior as its law, or in a field the kriged one.

    The random terms in `without` are left out.
    """
    state, levels = replace(fitted, fields={}, own=None), []
    for position, level in enumerate(setup.levels):
        index, scores, covariance = rows.units[position], fitted.scores[position], fitted.score_covariance[position]
        if position in fitted.fields:
            scores, covariance = _field_moments(fitted.fields[position], rows, position)
            index = np.arange(len(index))
        else:
            scores, covariance = np.r_[scores, np.zeros((1, level.rank))], np.r_[covariance, np.eye(level.rank)[None]]
        if position in without:
            scores, covariance = 0 * scores, 0 * covariance
        varying = None if level.varying is None else rows.slopes[position].T
        state = state.with_level(position, scores, covariance)
        levels.append(replace(level, index=index, varying=varying))
    covariates, local = setup.working_design(rows)
    community = replace(
        setup.community, covariates=covariates, local=local, offset=np.zeros(len(rows.offset)), levels=tuple(levels)
    )
    predictor = Predictor(community, state)
    mean, variance = predictor.moments(slice(None))
    if fitted.own:
        design = community.in_columns(np.tile(predictor.design.T, (community.species, 1, 1)), slice(None))
        added = _own_moments(setup, fitted, rows, design, without)
        mean, variance = mean + added[0], variance + added[1]
        for each in fitted.own.yieldings:
            position = each.nesting.position
            share = _own_values(setup, fitted.own.field, rows, each.share[None], without)[0][0]
            share *= rows.units[position] >= 0
            variance += ((1 - share) ** 2 - 1) * predictor.latent_variance(levels[position])
    units = setup.scale.units[:, None]
    return units * mean + rows.offset + setup.scale.centres[:, None], units**2 * np.maximum(variance, 0)
