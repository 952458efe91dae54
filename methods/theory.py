"""Closed-form results. Numbers may be NumPy arrays, which broadcast.

A rate is the factor by which each step multiplies the distance to the minimiser, asymptotically.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from momentumscan.methods import BUILT_IN, momentum
from momentumscan.methods.formula import evaluate_formula, format_formula
from momentumscan.methods.method import Theory

METHODS = tuple(name for name, method in BUILT_IN.items() if method.family)

_ROUNDING = 8 * np.finfo(float).eps

__all__ = ["agd_bound", "cycles", "ghadimi", "max_step", "rate", "spectral_radius", "stable", "tuning"]


def spectral_radius(step: ArrayLike, beta: ArrayLike, curvature: ArrayLike, lookahead: ArrayLike = 0) -> Any:
    """Return the rate of the three-parameter family on λx²/2: the largest |z| with z² − tz + d = 0.

    Here d = β − ηλγ and t = 1 − ηλ + d. Roots that differ by no more than rounding count as a double root, since
    every textbook tuning has one, and there a 1-ulp error in the step would change the eighth digit of the rate.

    Args:
        curvature: λ. The other arguments are those of `rate`.
    """
    step, beta, curvature, gamma = _to_arrays(step, beta, curvature, lookahead)
    a = step * curvature
    d = beta - a * gamma
    d = np.where(abs(d) <= _ROUNDING * abs(beta), 0, d)
    t = 1 - a + d
    unit = np.ldexp(1.0, np.maximum(np.frexp(np.maximum(abs(t), abs(a)))[1] - 1, 0))  # so that no square overflows
    t, discriminant = abs(t) / unit, (t / unit) ** 2 - 4 * (d / unit / unit)
    tolerance = _ROUNDING * (t * ((1 + abs(a)) / unit) + 2 * abs(beta) / unit / unit) * (d > 0)
    return np.where(discriminant <= tolerance, np.sqrt(abs(d)), (t + np.sqrt(abs(discriminant))) / 2 * unit)[()]


def rate(
    method: str, step: ArrayLike, beta: ArrayLike, mu: ArrayLike, L: ArrayLike, lookahead: ArrayLike | None = None
) -> Any:
    """Return the worst rate on quadratics with curvatures in [μ, L]. It is attained at μ or at L.

    Args:
        method: "gd", "ista", "heavy_ball", "nesterov", "momentum" or "triple_momentum".
        step: The step size η.
        beta: The momentum β.
        mu: The smallest curvature μ.
        L: The largest curvature.
        lookahead: γ, for "momentum" and "triple_momentum". By default it is the method's own.
    """
    if lookahead is None and method in METHODS and (rule := BUILT_IN[method].theory["textbook"].get("lookahead")):
        lookahead = evaluate_formula(rule, {"beta": beta, "mu": mu, "L": L})
    beta, gamma = _get_beta_gamma(method, beta, lookahead)
    return np.maximum(spectral_radius(step, beta, mu, gamma), spectral_radius(step, beta, L, gamma))


def max_step(method: str, beta: ArrayLike, L: ArrayLike, lookahead: ArrayLike | None = None) -> Any:
    """Return the stability boundary on quadratics, 2(1+β)/((1+2γ)L), or NaN for β > 1. Arguments as in `rate`."""
    beta, gamma = _get_beta_gamma(method, beta, lookahead)
    return np.where(beta <= 1, 2 * (1 + beta) / (1 + 2 * gamma), np.nan) / np.asarray(L, float)


def stable(method: str, step: ArrayLike, beta: ArrayLike, L: ArrayLike, lookahead: ArrayLike | None = None) -> Any:
    """Return whether the method converges on every quadratic with curvatures in (0, L]. Arguments as in `rate`."""
    step, L = _to_arrays(step, L)
    beta, gamma = _get_beta_gamma(method, beta, lookahead)
    return (step > 0) & (step * L < max_step(method, beta, 1, gamma)) & ((beta < 1) | (gamma > 0))


def tuning(method: str, mu: ArrayLike, L: ArrayLike, rule: str | None = None) -> dict[str, np.ndarray]:
    """Return the textbook `step` and `beta`, any other parameters, and their `rate` on quadratics.

    That is 2/(L+μ) for gradient descent, Polyak's tuning for heavy ball, and otherwise the method's defaults.

    Args:
        rule: Another named tuning, such as "optimal" for "nesterov". The other arguments are those of `rate`.

    >>> {name: round(float(value), 4) for name, value in tuning("heavy_ball", 1, 25).items()}
    {'step': 0.1111, 'beta': 0.4444, 'rate': 0.6667}
    """
    _get_beta_gamma(method, 0, 0)
    textbook, named = BUILT_IN[method].theory["textbook"], BUILT_IN[method].tunings
    if not textbook:
        raise ValueError(f"{method} has no textbook tuning: pass another method, such as heavy_ball")
    choices = [name for rules in named.values() for name in rules]
    if rule is not None and rule not in choices:
        raise ValueError(f"{method} has no tuning {rule!r}. The choices are {', '.join(sorted({*choices})) or 'none'}")
    chosen = {name: format_formula(rules[rule]) for name, rules in named.items() if rule and rule in rules}
    return evaluate_textbook(BUILT_IN[method].theory | {"textbook": textbook | chosen}, mu, L)


def evaluate_textbook(theory: Theory, mu: ArrayLike, L: ArrayLike) -> dict[str, np.ndarray]:
    """Return the textbook tuning of any method's theory, and in the three-parameter family its `rate` too."""

    class Tuning(dict[str, np.ndarray]):
        def __missing__(self, name: str) -> np.ndarray:  # its formulas may refer to each other
            value = evaluate_formula(theory["textbook"][name], self) if name in theory["textbook"] else np.nan
            return value + np.zeros(self["L"].shape)

    values = Tuning(zip(("mu", "L"), np.broadcast_arrays(*_to_arrays(mu, L)), strict=True))
    parameters = {name: values[name] for name in theory["textbook"]}
    if not theory["family"]:
        return parameters
    step, beta, gamma = (evaluate_formula(theory["family"][name], values) for name in ("step", "beta", "lookahead"))
    fixed = {"beta": 0 * values["L"]} if theory["family"]["beta"] == format_formula(0) else {}
    with np.errstate(all="ignore"):
        return parameters | fixed | {"rate": rate("momentum", step, beta, mu, L, gamma)}


def ghadimi(step: ArrayLike, beta: ArrayLike, mu: ArrayLike, L: ArrayLike) -> Any:
    """Return whether heavy ball converges linearly on every L-smooth, μ-strongly convex function.

    The condition, of Ghadimi, Feyzmahdavian and Johansson (arXiv:1412.7457), is sufficient only:

        0 < η < 2/L   and   0 ≤ β < (μη/2 + √(μ²η²/4 + 4(1 − ηL/2)))/2

    The arguments are those of `rate`.
    """
    return momentum.in_ghadimi_region(*_to_arrays(step, beta, mu, L))


def cycles(step: ArrayLike, beta: ArrayLike, mu: ArrayLike, L: ArrayLike, vertices: ArrayLike | None = None) -> Any:
    """Return whether heavy ball is stable on quadratics, yet cycles on a regular polygon for some such function.

    The condition is that of Goujaud, Taylor and Dieuleveut (arXiv:2307.11291). With q = μ/L and c = cos(2π/K),

        (μη)² − 2(β − c + q(1 − βc))μη + 2q(1 − c)(1 + β² − 2βc) ≤ 0.

    Args:
        vertices: K. By default any K ≥ 3. The other arguments are those of `rate`.
    """
    step, beta, mu, L = _to_arrays(step, beta, mu, L)
    a, q = step * L, mu / L
    slope = a * (1 + q * beta) - (1 - beta) ** 2

    def has_cycle(K: np.ndarray) -> Any:
        s = 2 * np.sin(np.pi / K) ** 2  # 1 − c, in which the polynomial over q does not cancel at large K
        return 4 * beta * s**2 - 2 * slope * s + a * (q * a + 2 * (1 - beta) * (1 - q)) <= 0

    if vertices is not None:
        (vertices,) = _to_arrays(vertices)
        if np.any(vertices < 3) or np.any(vertices % 1):
            raise ValueError(f"vertices must be whole numbers from 3 up, not {vertices}")
        return stable("heavy_ball", step, beta, L) & has_cycle(vertices)
    # The polynomial is convex in s, so only the two K around its minimum need testing.
    with np.errstate(all="ignore"):
        best = np.maximum(np.pi / np.arcsin(np.sqrt(np.clip(slope / (8 * beta), 1e-300, 1))), 3)
    return stable("heavy_ball", step, beta, L) & (has_cycle(np.floor(best)) | has_cycle(np.ceil(best)))


def agd_bound(iteration: ArrayLike, L: ArrayLike, distance: ArrayLike) -> Any:
    """Return 2L‖x₀ − x*‖²/(k+1)², which bounds f(xₖ) − f* on a convex function for AGD and FISTA.

    Args:
        iteration: k, in a run without restarts.
        L: The smoothness constant, for the step 1/L. For a smaller step η, pass 1/η.
        distance: ‖x₀ − x*‖.
    """
    iteration, L, distance = _to_arrays(iteration, L, distance)
    return 2 * L * distance**2 / (iteration + 1) ** 2


def _get_beta_gamma(method: str, beta: ArrayLike, lookahead: ArrayLike | None) -> list[np.ndarray]:
    """Return the method's β and γ in the three-parameter family."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if lookahead is None and "lookahead" in BUILT_IN[method].textbook:
        raise ValueError(f"{method}'s look-ahead depends on μ and L: pass lookahead=")
    given = {"beta": beta, "lookahead": 0 if lookahead is None else lookahead}
    beta, gamma = (evaluate_formula(BUILT_IN[method].theory["family"][name], given) for name in given)
    return _to_arrays(beta + np.zeros(np.shape(given["beta"])), gamma)


def _to_arrays(*values: ArrayLike) -> list[np.ndarray]:
    return [np.asarray(value, float) for value in values]
