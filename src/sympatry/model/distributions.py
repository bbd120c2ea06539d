"""Priors written as text, such as "normal(0, 10)"."""

import re
from dataclasses import dataclass

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, suggestion

ARGUMENTS = {
    "normal": ("mean", "sd"),
    "student_t": ("degrees", "mean", "scale"),
    "cauchy": ("mean", "scale"),
    "uniform": ("lower", "upper"),
    "flat": (),
    "half_normal": ("sd",),
    "half_cauchy": ("scale",),
    "half_student_t": ("degrees", "scale"),
    "exponential": ("rate",),
    "lognormal": ("log_mean", "log_sd"),
    "gamma_precision": ("shape", "rate"),
    "beta": ("a", "b"),
    "lkj": ("shape",),
    "fixed": ("value",),
}
_SIGNED = ("mean", "log_mean", "lower", "upper", "value")
_NORMAL_DEGREES = 1e14


@dataclass(frozen=True)
class Distribution:
    """Each is cut to its parameter's range. Densities leave out their constants."""

    name: str
    arguments: tuple[float, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{value:.6g}' for value in self.arguments)})" if self.arguments else self.name

    @property
    def fixed(self) -> float | None:
        return self.arguments[0] if self.name == "fixed" else None

    @property
    def support(self) -> tuple[float, float]:
        if self.name == "uniform":
            return self.arguments[0], self.arguments[1]
        positive = self.name.startswith("half") or self.name in ("exponential", "lognormal", "gamma_precision", "beta")
        return 0.0 if positive else -np.inf, 1.0 if self.name == "beta" else np.inf

    @property
    def is_bell(self) -> bool:
        return self.name not in ("lognormal", "gamma_precision", "beta", "lkj")

    @property
    def is_normal(self) -> bool:
        return self.name in ("normal", "flat")

    @property
    def bell(self) -> tuple[float, float, float, float]:
        """As a Student t (degrees, mean, 1 / scale) times exp(-rate x), which is all that a coefficient may have."""
        given = dict(zip(ARGUMENTS[self.name], self.arguments, strict=True))
        degrees = given.get("degrees", 1.0 if self.name.endswith("cauchy") else _NORMAL_DEGREES)
        return degrees, given.get("mean", 0.0), 1 / given.get("sd", given.get("scale", np.inf)), given.get("rate", 0.0)

    def log_density(self, x: Floats) -> Floats:
        """Within the support."""
        if self.is_bell:
            degrees, mean, sharpness, rate = self.bell
            return np.asarray(-(degrees + 1) / 2 * np.log1p(((x - mean) * sharpness) ** 2 / degrees) - rate * x)
        first, last = self.arguments[0], self.arguments[-1]
        if self.name == "gamma_precision":  # of the sd x
            return np.asarray(-(2 * first + 1) * np.log(x) - last / x**2)
        if self.name == "lognormal":
            return np.asarray(-np.log(x) - ((np.log(x) - first) / last) ** 2 / 2)
        if self.name == "beta":
            return np.asarray(special.xlogy(first - 1, x) + special.xlog1py(last - 1, -x))
        return np.asarray((first - 1) * np.log1p(-(x**2)))

    def draw(self, rng: np.random.Generator, size: int, low: float = -np.inf, high: float = np.inf) -> Floats:
        from scipy import stats

        low, high = max(low, self.support[0]), min(high, self.support[1])
        if self.fixed is not None:
            return np.full(size, self.fixed)
        if self.name == "gamma_precision":
            return np.maximum(rng.gamma(self.arguments[0], 1 / self.arguments[1], size), 1e-200) ** -0.5
        if self.name in ("beta", "lkj"):
            law = stats.beta(self.arguments[0], self.arguments[-1], *((-1, 2) if self.name == "lkj" else (0, 1)))
        elif self.name == "lognormal":
            law = stats.lognorm(self.arguments[1], scale=np.exp(self.arguments[0]))
        elif self.name in ("uniform", "flat"):
            if not np.isfinite(high - low):
                raise SympatryError("A flat prior cannot be drawn from. Give every parameter a proper prior.")
            law = stats.uniform(low, high - low)
        else:
            degrees, mean, sharpness, rate = self.bell
            law = stats.expon(0, 1 / rate) if rate else stats.t(degrees, mean, 1 / sharpness)
        return np.asarray(law.isf(rng.uniform(law.sf(high), law.sf(low), size)))


def parse_distribution(text: object, parameter: str) -> Distribution:
    match = re.fullmatch(r"\s*([\w-]+)\s*(?:\((.*)\))?\s*", text) if isinstance(text, str) else None
    if not match:
        raise SympatryError(f"The prior of {parameter!r} must be text such as 'normal(0, 10)', not {text!r}.")
    name = match[1].lower().replace("-", "_")
    if name not in ARGUMENTS:
        raise SympatryError(f"There is no distribution {match[1]!r} for {parameter!r}. {suggestion(name, ARGUMENTS)}")
    wanted = ARGUMENTS[name]
    try:
        arguments = tuple(map(float, match[2].split(","))) if (match[2] or "").strip() else ()
        given = dict(zip(wanted, arguments, strict=True))
    except ValueError:
        raise SympatryError(f"Write the prior of {parameter!r} as {name}({', '.join(wanted)}), with numbers.") from None
    for key, value in given.items():
        if not (abs(value) < 1e100 and (key in _SIGNED or value > 1e-100)) or (
            key == "upper" and value <= given["lower"]
        ):
            needed = "above the lower limit" if key == "upper" else "finite" if key in _SIGNED else "positive"
            raise SympatryError(f"In the prior {text!r} of {parameter!r}, {key} must be {needed}.")
    return Distribution(name, arguments)
