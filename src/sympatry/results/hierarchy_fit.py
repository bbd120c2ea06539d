"""One response, fitted by Laplace's approximation or by REML."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.engines.laplace.conditional import colour, covariance_entries
from sympatry.engines.laplace.objective import Objective
from sympatry.engines.laplace.optimiser import Estimate, maximise, nearly_flat
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError, listing
from sympatry.families import Law
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.model.rows import Rows
from sympatry.model.specification import Specification
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.estimated import NORMAL_DRAWS, Estimated, Z, limited_wald, wald
from sympatry.results.family_parameters import with_limits
from sympatry.results.hierarchy import HierarchyResult
from sympatry.results.storage import Labelled, Stored

_SUSPECT_SE = 30.0  # of a whitened coefficient; it sends a fit to the exact test of separation
_MOST_DRAWN = 2e7  # latent values, over all draws
_STEP = 1e-5


class HierarchyFit(HierarchyResult, Estimated):
    bayesian = False

    def __init__(self, model: Specification, setup: HierarchySetup, method: str) -> None:
        self.describe(model, setup)
        self.method = method
        self.parameter_count = self.hierarchy.size + len(self.hierarchy.hyperparameters.free)
        self.unbounded: list[str] = []

    @classmethod
    def of(cls, model: Specification, setup: HierarchySetup, method: str) -> "HierarchyFit":
        if method == "reml" and not model.law.is_normal:
            raise SympatryError("method='reml' is for a Gaussian response. Leave method out.")
        fit = cls(model, setup, method)
        with one_blas_thread():
            estimate = maximise(fit.hierarchy, method == "reml")
            fit.free, fit.beta = estimate.point.free, estimate.point.x[: fit.hierarchy.size]
            fit.covariance, fit.converged = estimate.covariance, estimate.converged
            fit.bound = fit._on_users_scale(estimate, method == "reml")
            fit._tabulate(estimate)
        if (fit.covariance.diagonal()[len(fit.free) :] > _SUSPECT_SE**2).any() and not model.law.has_units:
            fit.unbounded = setup.separated(setup.free)
        return fit

    free: Floats
    beta: Floats
    covariance: Floats
    """Of `free` and `beta`, on the working scale."""
    bound: float
    """The maximised objective: the log-likelihood, or after REML the restricted one."""
    unlearnt: list[Floats]
    """For each random term, the covariance of the effects of units that have no observed row, and else zero."""

    def _on_users_scale(self, estimate: Estimate, restricted: bool) -> float:
        whitening = np.linalg.slogdet(self.setup.change[self.setup.free])[1] if restricted else 0.0
        return float(estimate.point.value + whitening)

    def _tabulate(self, estimate: Estimate) -> None:
        setup, field, point, count = self.setup, self.hierarchy.field, estimate.point, len(self.free)
        se = np.sqrt(((setup.change @ self.covariance[count:, count:]) * setup.change).sum(1))
        spare = self.observations - self.hierarchy.size
        # Only a plain linear model has an exact t distribution.
        plain = self.method == "reml" and not field.size and count and spare > 0
        beta = wald(setup.coefficients(self.beta), se, special.stdtrit(spare, 0.975) if plain else Z)
        self.estimates = {"beta": beta[:, None], "parameters": self._parameter_table()}
        given_beta = covariance_entries(field.layout, point.law, True) if self.method == "reml" else point.covariance
        self.unlearnt = []
        terms = zip(
            setup.structures,
            field.effects(point.x[len(self.beta) :]),
            field.effect_covariances(given_beta),
            strict=True,
        )
        for position, (structure, modes, covariances) in enumerate(terms):
            self.estimates[f"effects_{position}"] = wald(
                modes, np.sqrt(np.maximum(np.einsum("gee->ge", covariances), 0))
            )
            unseen = np.bincount(structure.index[setup.seen], minlength=len(modes)) == 0
            self.unlearnt.append(covariances * unseen[:, None, None])

    def _delta(self, function: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """A function of the parameters' values at the estimate, and its standard error."""
        count = len(self.free)
        around = self.free + np.r_[np.zeros((1, count)), np.eye(count) * _STEP]
        values = function(self.hierarchy.hyperparameters.values(around))
        slopes = (values[1:] - values[0]) / _STEP
        return values[0], np.sqrt((self.covariance[:count, :count] @ slopes * slopes).sum(0))

    def _parameter_table(self) -> Floats:
        estimate, se = self._delta(lambda values: values)
        limits = [(p.low, p.high) for p in self.setup.parameters[: len(estimate) - self.family.size]]
        return with_limits(estimate, se, np.array(limits + [p.limits for p in self.family.parameters]))

    def derived(self, function: Callable[[Floats], Floats]) -> Floats:
        estimate, se = self._delta(function)
        return limited_wald(estimate, se, np.zeros_like(se), np.ones_like(se))

    def _fit_again(self, model: Specification, setup: HierarchySetup) -> "HierarchyFit":
        return self.of(model, setup, self.method)

    def _marginal(self) -> tuple[float, str]:
        """After REML the model is fitted again by maximum likelihood, so that AIC can compare fixed terms."""
        how = "exact" if self.family.is_normal or not self.hierarchy.field.size else "Laplace"
        if self.method != "reml":
            return self.bound, how
        with one_blas_thread():
            return self._on_users_scale(maximise(self.hierarchy, False), False), how

    @property
    def observations(self) -> int:
        return int(self.setup.seen.sum())

    def central_predictors(self, rows: Rows) -> Iterator[tuple[Floats, Floats, Law]]:
        eta, variance = self.linear_predictor(rows, {name: values[:1] for name, values in self.estimates.items()})
        for covariances, index, slopes in zip(self.unlearnt, rows.units, rows.slopes, strict=True):
            if covariances.any():
                loads = slopes[:, : covariances.shape[1]] * (index >= 0)[:, None]
                variance = variance + np.einsum("iab,ia,ib->i", covariances[index], loads, loads)
        yield eta, variance, self.law(rows)

    @cached_property
    def _normal_draws(self) -> Draws:
        """beta and the parameters from their fitted normal, and u given beta at the parameters' estimates."""
        hierarchy, rng, count = self.hierarchy, np.random.default_rng(0), len(self.free)
        number = int(np.clip(_MOST_DRAWN / (hierarchy.field.size + 1), NORMAL_DRAWS / 5, 4 * NORMAL_DRAWS))
        with one_blas_thread(), np.errstate(all="ignore"):
            point = Objective(hierarchy, nearly_flat(hierarchy))(self.free, self.beta)
            variances, axes = np.linalg.eigh(self.covariance)
            errors = rng.standard_normal((number, len(axes))) * np.sqrt(np.maximum(variances, 0)) @ axes.T
            x = rng.standard_normal((number, len(point.x)))
            x[:, : hierarchy.size] = np.linalg.solve(point.law.root.T, errors[:, count:].T).T
            for row in x:
                colour(hierarchy.field.layout, point.law, 0.0, row.copy(), row)
        x += point.x + point.skew
        # An sd estimated as zero has no useful error on the log scale, and stays where it is.
        errors[:, :count] *= self.covariance.diagonal()[:count] < 4
        draws = {"beta": self.setup.coefficients(x[:, None, : hierarchy.size])}
        draws["parameters"] = hierarchy.hyperparameters.values(self.free + errors[:, :count])
        return draws | {
            f"effects_{k}": values for k, values in enumerate(hierarchy.field.effects(x[:, hierarchy.size :]))
        }

    def parameter_draws(self) -> Draws:
        return self._normal_draws

    def _at_limits(self) -> list[str]:
        values, names = self.hierarchy.hyperparameters.plain(self.free[None])[0], []
        for parameter, value in zip(self.setup.parameters, values, strict=True):
            span = parameter.start if parameter.high == np.inf else parameter.high - parameter.low
            if parameter.prior.fixed is None and min(value - parameter.low, parameter.high - value) < 1e-3 * span:
                names.append(parameter.name)
        return names

    def fit_description(self) -> list[str]:
        how = "REML" if self.method == "reml" else "maximum likelihood" + " (Laplace)" * (self.loglik_method != "exact")
        objective = "restricted log-likelihood" if self.method == "reml" else "log-likelihood"
        verdict = "Converged" if self.converged else "NOT converged"
        lines = [
            f"Fitted by {how} in {self.seconds:.3g} s",
            f"{verdict}: {objective} {self.bound:.2f}, {self.parameter_count} parameters",
        ]
        if names := self._at_limits():
            lines.append(f"At the limit of its range: {listing(names)}. sample() gives a sound interval there.")
        return lines

    def cautions(self) -> list[str]:
        cautions = [] if self.converged else ["The fit did not converge. Use fewer random terms, or sample()."]
        if self.unbounded:
            cautions.append(
                f"{listing(self.unbounded)} have no finite estimate, because of separation: a covariate splits the "
                "response's zeros from its other values. sample() keeps them finite with weak priors."
            )
        return cautions

    def stored(self) -> Stored:
        working: dict[str, Labelled] = {"free": (("free_axis",), self.free), "beta": (("beta_axis",), self.beta)}
        working["covariance"] = (("first_axis", "second_axis"), self.covariance)
        for k, covariances in enumerate(self.unlearnt):
            working[f"unlearnt_{k}"] = ((f"unit_{k}", f"effect_{k}", f"other_effect_{k}"), covariances)
        facts = {"method": self.method, "bound": self.bound, "converged": self.converged, "unbounded": self.unbounded}
        return self.store("one-response fit", facts, {"estimates": self.stored_estimates(), "working": working})

    @classmethod
    def restore(cls, model: Specification, setup: HierarchySetup, stored: Stored) -> "HierarchyFit":
        facts, working = stored.facts, stored.arrays("working")
        fit = cls(model, setup, facts["method"])
        fit.bound, fit.converged, fit.unbounded = facts["bound"], facts["converged"], facts["unbounded"]
        fit.free, fit.beta, fit.covariance = working["free"], working["beta"], working["covariance"]
        fit.estimates = stored.arrays("estimates")
        fit.unlearnt = [working[f"unlearnt_{position}"] for position in range(len(setup.structures))]
        return fit
