"""The graph of a model of a species table. Its default priors are on the standardised scale of the engines."""

import numpy as np

from sympatry.formula import RandomTerm
from sympatry.graph.nodes import EFFECTS, RESPONSE, Graph, Node, Plate, columns_node, plate, unknown
from sympatry.model.community_priors import COMMUNITY_PRIORS, UNPOOLED_LOADINGS
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.specification import Specification


def community_graph(model: Specification, setup: CommunitySetup | None) -> Graph:
    formula, prior, graph = model.parsed, COMMUNITY_PRIORS[str(model.priors or "default")], Graph()
    species = plate("species", None if setup is None else len(setup.species))
    sites = plate("sites", None if setup is None else len(setup.y))

    def known(text: str) -> str | None:
        return None if setup is None and model.priors is None else text

    def units(term: RandomTerm) -> tuple[Plate, ...]:
        count = (
            None if setup is None else next(len(part.labels) for part in setup.parts if part.term.label == term.label)
        )
        return (plate(":".join(term.unit_columns) or "sites", count),)

    related = bool(model.phylogeny) if setup is None else setup.tree is not None
    apart = related or any(term.quadratic or term.varying for term in formula.random)
    spare = any(term.loadings == "latent" and not term.rank for term in formula.random)
    shrinkage = prior.loadings_law(model.pooling, apart, spare)
    weak = known(f"normal(0, {prior.mean_sd * (1 if model.pooling else 2):g})")
    scales = f"{prior.spread_scale:g} I"
    if any(term.loadings == "latent" for term in formula.random) and not shrinkage:
        scales += f"; loadings {prior.loading_scale:g} I"
    mean = unknown("trait effects" if model.traits else "community mean", weak)
    spread = unknown("covariance among species", known(f"inverse Wishart({scales})"))
    own = unknown("coefficients", None if model.pooling or model.traits else weak, (species,))
    own.parents += [mean, spread] if model.pooling else [mean] * bool(model.traits)
    if related:
        own.parents.append(unknown("phylogenetic signal", known("grid from 0 to 1")))
    if model.traits:
        graph.width += 1
        own.parents.append(graph.put(columns_node(model.trait_terms.columns, (species,)), 0, EFFECTS))
    effects = [graph.branch(own)]
    for term in formula.random:
        if term.loadings == "own":
            parents = [unknown(f"sd of {term.label}")]
            effects.append(graph.branch(Node(term.label, "unknown", parents, (species, *units(term)))))
        elif term.loadings == "latent":
            law = known(f"student_t({UNPOOLED_LOADINGS.degrees:g}, 0, {prior.loading_sd:g})")
            loadings = unknown(f"loadings\n{term.label}", None if model.pooling else law, (species,))
            if model.pooling and shrinkage:
                loadings.parents.append(
                    unknown("shrinkage of factors", f"gamma({shrinkage.first_shape:g}, {shrinkage.first_rate:g})")
                )
            elif model.pooling:
                loadings.parents += [unknown("mean of loadings", known(f"normal(0, {prior.loading_sd:g})")), spread]
            effects.append(graph.branch(loadings))
    centre = (effects[0].column + effects[-1].column) / 2
    left = min(node.column for node in graph.nodes if species in node.plates) - 1.35
    response = graph.respond(model, "response", effects, centre, sites, species)
    for name, parameter in {p.name.partition("(")[0]: p for law in model.laws.values() for p in law.parameters}.items():
        scale = "logit" if parameter.high < np.inf else "log" if parameter.low > -np.inf else "value"
        law = known(f"{scale}: normal({parameter.centre:g}, {prior.theta_sd * parameter.width:g})")
        sharing = "common" if parameter.sharing == "common" else getattr(model, parameter.sharing, None)
        if parameter.has_units and prior.residual_precision:
            dispersion = unknown(name, "gamma_precision({:g}, {:g})".format(*prior.residual_precision), (species,))
        elif sharing not in (None, "species"):
            dispersion = unknown(name if sharing == "common" else f"{name} by group", law)
        elif model.pooling:
            shape, rate = prior.theta_spread
            among = known(f"gamma_precision({shape:g}, {rate * parameter.width**2:g})")
            parents = [unknown(f"typical {name}", law), unknown(f"sd of {scale} {name}", among)]
            dispersion = Node(name, "unknown", parents, (species,))
        else:
            dispersion = unknown(name, law, (species,))
        response.parents.append(graph.branch(dispersion))

    # What all species share stands to the right of their plate.
    graph.width += 0.2
    if formula.shared.terms:
        effects.append(graph.branch(unknown("shared coefficients", weak)))
    for term in formula.random:
        if term.loadings == "latent":
            law = "normal(0, 1)" if term.structure == "independent" and not term.on else "structured, unit variance"
            effects.append(graph.branch(unknown(f"scores\n{term.label}", law, units(term))))
        elif term.loadings == "shared":
            sd = unknown(f"sd of {term.label}", known(f"half_normal({prior.loading_sd:g})"))
            effects.append(graph.branch(Node(term.label, "unknown", [sd], units(term))))
    if formula.columns:
        effects.append(graph.put(columns_node(formula.columns, (sites,)), left, RESPONSE))
    return graph
