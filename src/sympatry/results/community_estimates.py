"""From the engines' working scale to the quantities that a community result reports."""

import math

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.engines.mcmc.runner import Draws
from sympatry.engines.variational.expectation import latent_variances
from sympatry.engines.variational.information import Information
from sympatry.engines.variational.levels import field_system
from sympatry.model.community import Community
from sympatry.model.community_setup import CommunitySetup
from sympatry.results.community_fields import canonical_slopes, field_parameters, with_sds_times
from sympatry.results.estimated import log_wald, wald
from sympatry.results.family_parameters import theta_count, theta_estimates

_OF_LEVELS = ("scores", "nodes", "shapes")
_FIELD_DRAWS = 1000


def primary_columns(community: Community) -> Ints:
    """The latent levels' loadings, without those that vary or bend."""
    return np.array([level.start + h for level in community.latent_levels for h in range(level.rank)], int)


def plain_shared(community: Community) -> list[int]:
    return [level.start for level in community.levels if level.shared and level.lattice is None]


def _in_order(community: Community, working: Draws) -> Draws:
    """Factors with parameters of their own can trade places, so each draw's are sorted by the first of those."""
    for position, level in enumerate(community.levels):
        if level.lattice is not None and level.has_shapes and level.rank > 1:
            order = np.argsort(-working[f"shapes_{position}"][..., level.lattice.shapes.free[0]], kind="stable")
            effects, working = working["effects"].copy(), dict(working)
            for start in range(level.start, level.columns.stop, level.rank):
                block = slice(start, start + level.rank)
                effects[..., block] = np.take_along_axis(effects[..., block], order[..., None, :], -1)
            for name in {f"scores_{position}", f"nodes_{position}"} & set(working):
                working[name] = np.take_along_axis(working[name], order[..., None, :], -1)
            working[f"shapes_{position}"] = np.take_along_axis(working[f"shapes_{position}"], order[..., None], -2)
            working["effects"] = effects
    return working


def _standardised(setup: CommunitySetup, working: Draws) -> Draws:
    """A constrained ordination's few coefficients hardly fix its scale, so each draw's scores get unit covariance."""
    for position, level in enumerate(setup.levels):
        if not setup.random[position].residual:
            nodes, effects = working[f"nodes_{position}"], working["effects"].copy()
            scatter = nodes.swapaxes(-1, -2) @ nodes / nodes.shape[-2]
            values, axes = np.linalg.eigh(scatter * np.eye(level.rank) if level.quadratic else scatter)
            root, inverse = (
                axes * np.maximum(values, 1e-20)[..., None, :] ** power @ axes.swapaxes(-1, -2) for power in (0.5, -0.5)
            )
            for start in range(level.start, level.columns.stop, level.rank):
                block = slice(start, start + level.rank)
                effects[..., block] = effects[..., block] @ (root if start < level.linear.stop else root**2)
            moved = {name: working[name] @ inverse for name in (f"scores_{position}", f"nodes_{position}")}
            working = working | moved | {"effects": effects}
    return working


def _random_values(setup: CommunitySetup, working: Draws, effects: Floats) -> Draws:
    """`effects` are in the response's units. Scores and nodes stay at unit scale, but for species' own."""
    named, units = dict[str, Floats](), setup.scale.units
    for position, level in enumerate(setup.levels):
        named |= {name: working[name] for name in (f"{kind}_{position}" for kind in _OF_LEVELS) if name in working}
        if level.shared:
            named[f"scale_{position}"] = np.abs(effects[..., 0, level.start])
            for name in {f"scores_{position}", f"nodes_{position}"} & set(named):
                named[name] = np.where(effects[..., :1, level.columns] < 0, -named[name], named[name])
        if level.has_features:
            named[f"further_{position}"] = effects[..., level.start + level.rank : level.columns.stop]
        if level.lattice and setup.random[position].on:
            slopes = canonical_slopes(level.lattice, named[f"nodes_{position}"])
            named[f"implied_{position}"] = effects[..., level.start : level.start + level.rank] @ slopes.swapaxes(
                -1, -2
            )
    if setup.own_lattice:
        named["nodes_own"] = working["nodes_own"] * units[:, None].astype(working["nodes_own"].dtype)
        named["shapes_own"] = with_sds_times(setup.own_lattice, working["shapes_own"], units)
    return named


def on_users_scale(setup: CommunitySetup, working: Draws) -> Draws:
    """Any leading axes are kept."""
    community, scale, working = setup.community, setup.scale, _standardised(setup, _in_order(setup.community, working))
    effects = working["effects"] * scale.multiples[:, None] if (scale.multiples != 1).any() else working["effects"]
    named = {"beta": scale.species_coefficients(effects)}
    if "gamma" in working and community.free[1:].any():
        named["gamma"] = scale.gamma(working["gamma"])
    if "gamma" in working and community.pooled:
        typical, selected = scale.trait_values.mean(0) @ working["gamma"], community.selected_columns
        typical[..., selected] = effects[..., selected].mean(-2)
        named["community"] = scale.coefficients(typical)
    else:
        named["community"] = named["beta"].mean(-2, where=setup.applies)
    effects = effects if scale.unit == 1 else scale.unit * effects
    named |= _random_values(setup, working, effects) | ({"included": working["included"]} if community.selected else {})
    parameters: list[Floats] = [np.abs(effects[..., 0, plain_shared(community)])]
    if community.pooled:
        change = scale.unit * scale.covariates[: setup.specific, : setup.specific]
        spread = change @ np.linalg.inv(working["precision"])[..., : setup.specific, : setup.specific] @ change.T
        named["V"] = np.broadcast_to(spread, (*effects.shape[:-2], *change.shape))
        parameters.append(np.sqrt(np.einsum("...cc->...c", named["V"])))
    if community.kinship:
        parameters.append(np.broadcast_to(working["rho"], (*effects.shape[:-2], working["rho"].shape[-1])))
    parameters += field_parameters(setup, named)
    parameters.append(community.observations.layout.parameters(working["theta"], scale.units))
    named["parameters"] = np.concatenate(parameters, axis=-1)
    if community.latent_levels:
        named["loadings"] = effects.take(primary_columns(community), axis=-1)
        named["latent_variance"] = np.einsum("...h,...h->...", named["loadings"], named["loadings"])
    return named


def fitted_laws(information: Information) -> Draws:
    cavity = information.state.cavity
    return {"precision": information.population.among_pooled()} | ({"rho": cavity.rho} if cavity else {})


def working_values(information: Information) -> Draws:
    """A fit's estimates, as a sampler would record them."""
    state = information.state
    working = {"effects": state.effects, "gamma": state.gamma, "theta": state.theta} | fitted_laws(information)
    working |= {f"scores_{position}": scores for position, scores in enumerate(state.scores)}
    for position, law in state.fields.items():
        working[f"shapes_{position}"] = law.spread.lattice.shapes.raw(law.spread.free[0])
        working |= {} if law.spread.lattice.units_are_nodes else {f"nodes_{position}": law.nodes[0]}
    if state.own:
        working |= {
            "nodes_own": state.own.field.nodes[..., 0],
            "shapes_own": state.own.lattice.shapes.raw(state.own.free),
        }
    return working


def _field_estimates(setup: CommunitySetup, information: Information, point: Draws) -> list[Floats]:
    """Intervals are quantiles of the normal law of the free parameters, carried to the reported ones."""
    community, state, rng, drawn = setup.community, information.state, np.random.default_rng(0), {}

    def errors(covariance: Floats) -> Floats:
        noise = rng.standard_normal((*covariance.shape[:-1], _FIELD_DRAWS // 2))
        values, axes = np.linalg.eigh(covariance)
        noise /= np.sqrt((noise**2).mean(-1, keepdims=True))
        paired: Floats = axes * np.sqrt(np.clip(values, 0, 25))[..., None, :] @ np.concatenate([noise, -noise], -1)
        return np.moveaxis(paired, -1, 0)

    for position, law in state.fields.items():
        free, rank = law.spread.free[0], community.levels[position].rank
        precision = field_system(community, state, information.population, position)[1]
        moves = errors(np.linalg.inv(precision + 0.1 * np.eye(len(precision))))
        if law.spread.all_flat:  # the spread of fixed effects, as an estimate of that of others like them
            moves = errors(np.eye(len(precision)) / (2 * law.spread.lattice.rank))
        moved = (free + moves[:, rank**2 :].reshape(_FIELD_DRAWS, -1, rank).swapaxes(1, 2)).reshape(
            _FIELD_DRAWS * rank, -1
        )
        drawn[f"shapes_{position}"] = law.spread.lattice.shapes.raw(moved).reshape(_FIELD_DRAWS, rank, -1)
        drawn[f"scale_{position}"] = point.get(f"scale_{position}", 1) * np.exp(moves[:, 0])
    if own := state.own:
        common, within, follow = own.uncertainty(state.covariance, latent_variances(community, state))
        moved = own.free + np.einsum("jab,sb->sja", follow, errors(common)) + errors(within)
        raw = own.lattice.shapes.raw(moved.reshape(-1, moved.shape[2])).reshape(moved.shape)
        drawn["shapes_own"] = with_sds_times(own.lattice, raw, setup.scale.units)
    pairs = zip(field_parameters(setup, point), field_parameters(setup, drawn), strict=True)
    return [np.array([value, draws.std(0), *np.quantile(draws, [0.025, 0.975], axis=0)]) for value, draws in pairs]


def _sd(covariance: Floats, change: Floats) -> Floats:
    """The sd of `change @ x` from the covariance of x, or of its leading part."""
    size = change.shape[1]
    return np.asarray(np.sqrt(np.maximum(((change @ covariance[..., :size, :size]) * change).sum(-1), 0)))


def tabulated(
    setup: CommunitySetup, information: Information, working: Draws, covariance: Floats, finite: Mask
) -> dict[str, Floats]:
    """Estimates, standard errors and intervals of a likelihood fit.

    `covariance` is of each species' parameters, and `finite` marks the species whose coefficients have a maximum.
    """
    community, scale, state = setup.community, setup.scale, information.state
    specific, change = setup.specific, scale.unit * scale.covariates
    point = on_users_scale(setup, working)
    estimates = {"beta": wald(point["beta"], scale.multiples[:, None] * _sd(covariance, change))}

    gamma_errors = np.zeros((information.root.shape[1], *state.gamma.shape))
    gamma_errors[:, community.free] = information.root[: community.free.sum()].T
    if "gamma" in point:
        estimates["gamma"] = wald(point["gamma"], np.linalg.norm(scale.slopes(scale.traits @ gamma_errors), axis=0))
    if community.pooled:
        se = np.linalg.norm(scale.slopes(scale.trait_values.mean(0) @ gamma_errors), axis=0)
        se[community.selected_columns] = (
            np.linalg.norm(estimates["beta"][1][:, community.selected_columns], axis=0) / community.species
        )
    else:
        se = np.zeros(len(change))
        for among in np.unique(setup.applies, axis=1).T:
            counted, terms = among & finite if (among & finite).any() else among, (among == setup.applies.T).all(1)
            shares = scale.multiples * counted / counted.sum()
            together = np.tensordot(shares, information.loadings, 1)
            point["community"][terms] = point["beta"][counted].mean(0)[terms]
            se[terms] = _sd(np.tensordot(shares**2, information.within, 1) + together @ together.T, change[terms])
    estimates["community"] = wald(point["community"], se)

    shared = plain_shared(community)
    sds = wald(point["parameters"][: len(shared)], scale.units[0] * np.sqrt(covariance[0, shared, shared]))
    parts = [np.maximum(sds, 0)]
    if community.pooled:
        # Fisher's information for a log sd, which a species supplies as far as its own data outweigh the prior.
        learnt = 1 - _sd(state.covariance, change[:specific, :specific]) ** 2 / point["V"].diagonal()
        parts.append(log_wald(np.sqrt(point["V"].diagonal()), (2 * (learnt**2).sum(0) + 2) ** -0.5))
    if state.cavity:
        parts.append(wald(state.cavity.rho, np.nan * state.cavity.rho))  # `CommunityFit.statistics` completes these
    parts += _field_estimates(setup, information, point)
    among_theta = covariance[:, community.width :, community.width :]
    parts.append(theta_estimates(community.observations.layout, state.theta, among_theta, scale.units))
    estimates["parameters"] = np.hstack(parts)

    if community.latent_levels:
        columns, loadings = primary_columns(community), point["loadings"]
        among = columns[:, None], columns
        se = 2 * scale.units * np.sqrt(np.einsum("ja,jab,jb->j", loadings, covariance[:, *among], loadings))
        expected = point["latent_variance"] + scale.units**2 * np.einsum("jhh->j", state.covariance[:, *among])
        estimates["latent_variance"] = log_wald(expected, se / np.maximum(expected, 1e-300))
    return estimates


def parameter_count(community: Community) -> int:
    """The parameters that are not integrated out, less the angles of the factors, which are arbitrary."""
    count = int(community.free.sum()) + theta_count(community)
    if community.pooled:
        size = community.specific
        count += 2 * size if community.signal_by_column else size * (size + 1) // 2 + (community.kinship is not None)
        count += len(community.bends) + len(community.selected)
        count += sum(math.comb(level.rank * level.copies + 1, 2) for level in community.latent_levels)
    else:
        count += community.species * int(community.own.sum() - community.own[community.selected_columns].sum())
    for level in community.levels:
        lattice = level.lattice
        if lattice is not None and lattice.flat.all():
            count += level.rank * (lattice.rank - (1 if level.quadratic else level.rank))
            continue
        count -= level.turns * math.comb(level.rank, 2)
        count += level.rank * (len(lattice.shapes.free) + int(lattice.flat.sum())) if lattice else 0
    if lattice := community.own_lattice:
        count += len(lattice.sds) + int(lattice.sds.sum()) * (1 if community.pooled else community.species - 1)
    return count
