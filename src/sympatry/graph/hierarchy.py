"""The graph of a model of one response."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations

from sympatry.errors import SympatryError
from sympatry.formula import RandomTerm
from sympatry.formula.terms import term_name
from sympatry.graph.nodes import RESPONSE, Graph, Node, columns_node, plate, unknown
from sympatry.model.distributions import Distribution
from sympatry.model.hierarchy_priors import CENTRED_INTERCEPT, match_priors
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.model.specification import Specification

_MOST_COEFFICIENTS = 5


def _shape(part: RandomTerm) -> str | None:
    """A structure's parameter beside its sd."""
    has_rho = part.structure in ("bym2", "ar1") or part.options.get("type", "intrinsic") != "intrinsic"
    return "rho" if has_rho else "range" if part.structure == "gp" else None


def _parameter_names(term: RandomTerm) -> list[str]:
    """As far as a formula tells: without data, a factor's slopes count as one."""
    if term.structure != "independent":
        kinds = [_shape(part) for part in term.parts]
        return [f"{kind}({term.label})" for kind in ("sd", *dict.fromkeys(filter(None, kinds)))]
    effects, group = [term_name(slope) for slope in term.slopes.with_intercept], ":".join(term.grouping)
    pairs = combinations(effects, 2) if term.correlated else ()
    return [*(f"sd({effect} | {group})" for effect in effects), *(f"cor({a}, {b} | {group})" for a, b in pairs)]


def _stated_priors(model: Specification, names: list[str]) -> dict[str, Distribution]:
    priors: dict[str, Distribution] = {}
    for name, text in model.priors.items() if isinstance(model.priors, Mapping) else ():
        with suppress(SympatryError):  # it may be for a factor's level, which only the data can name
            priors |= match_priors({name: text}, names)
    return priors


def hierarchy_graph(model: Specification, setup: HierarchySetup | None, bayesian: bool = True) -> Graph:
    formula, family = model.parsed, model.law if setup is None else setup.observations.family
    own = [parameter.name for parameter in family.parameters]
    assert formula.response is not None
    if setup is None:
        terms = [term_name(term) for term in formula.fixed.with_intercept]
        parameters = [_parameter_names(term) for term in formula.random]
        priors = _stated_priors(model, [*terms, *(n for names in parameters for n in names), *own])
    else:
        terms, priors = setup.terms, setup.priors_in_force(bayesian)
        parameters = [[parameter.name for parameter in structure.parameters] for structure in setup.structures]

    def parameter(name: str) -> Node:
        if name == "Intercept" and CENTRED_INTERCEPT in priors:
            return unknown(name, f"{priors[CENTRED_INTERCEPT]}\nat mean covariates")
        prior = priors.get(name)
        fixed = None if prior is None else prior.fixed
        return unknown(name, prior) if fixed is None else Node(f"{name}\n= {fixed:g}", "constant")

    graph, rows = Graph(), plate("rows", None if setup is None else len(setup.table))
    if len(terms) > _MOST_COEFFICIENTS:
        stated = {str(priors[name]) for name in terms if name in priors}
        alike = len(stated) == 1 and all(name in priors for name in terms)
        prior = stated.pop() if alike else "a prior for each" if stated else None
        effects = [
            graph.branch(unknown("coefficient", prior, (plate("terms", None if setup is None else len(terms)),)))
        ]
    else:
        effects = [graph.branch(parameter(name)) for name in terms]
    for position, (term, names) in enumerate(zip(formula.random, parameters, strict=True)):
        parents = [parameter(name) for name in names]
        parents += [Node("neighbours", "data")] * (term.areal)
        units = plate(":".join(term.grouping), None if setup is None else len(setup.structures[position].units))
        effects.append(graph.branch(Node(term.label, "unknown", parents, (units,))))
    centre = (effects[0].column + effects[-1].column) / 2 if effects else -1.0
    if formula.columns:
        effects.append(graph.put(columns_node(formula.columns, (rows,)), centre - 1.2, RESPONSE))
    paired = formula.response.is_call("cbind")
    response = graph.respond(
        model, str(formula.response.arguments[0] if paired else formula.response), effects, centre, rows
    )
    response.parents += [graph.branch(parameter(name)) for name in own]
    sizes = {"trials": "sum of the two" if paired else model.trials, "weights": model.weights}
    if given := [f"{name}: {value}" for name, value in sizes.items() if value is not None]:
        response.parents.append(graph.put(columns_node(given, (rows,)), centre + 1.2, RESPONSE))
    return graph
