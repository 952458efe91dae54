"""The three-parameter family that includes gradient descent, heavy ball, Nesterov's method and triple momentum.

    yₖ = xₖ + γvₖ,   vₖ₊₁ = βvₖ − η∇f(yₖ),   xₖ₊₁ = xₖ + vₖ₊₁

η is `step`, β is `beta` and γ is `lookahead`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from momentumscan.methods.method import Guarantee, Method, Oracle, Parameters, Point

STABILITY_MARGIN = 1 - 1e-6  # a factor on stability limits, which covers rounding errors


class State(NamedTuple):
    x: Point
    v: Point


def init(x: Point, previous: Point, p: Parameters) -> State:
    return State(x, x - previous)


def make_family_method(defaults: Mapping[str, Any], *, gamma: str | None = None, **fields: Any) -> Method:
    """Make the method of the family whose γ is the parameter named `gamma`. A missing β or γ is zero."""

    def get_lookahead(state: State, p: Parameters) -> Point:
        return state.x + p[gamma] * state.v if gamma else state.x

    def step(state: State, oracle: Oracle, p: Parameters) -> State:
        v = -(p.step * oracle.grad(get_lookahead(state, p)))
        if "beta" in defaults:
            v += p.beta * state.v
        return State(state.x + v, v)

    def is_stable(p: Parameters, curvature: Point) -> Point:
        """β < 1 and ηλ(1 + 2γ) < 2(1 + β), where λ is `curvature`."""
        beta, lookahead = p.beta if "beta" in defaults else 0, p[gamma] if gamma else 0
        return (beta < 1) & (p.step * curvature * (1 + 2 * lookahead) < 2 * (1 + beta) * STABILITY_MARGIN)

    limits = {name: "[0, 2]" if name == "beta" else "[0, inf)" for name in defaults}
    fields |= {"hidden_state": False, "proximal": False, "isotropic": True, "stable": is_stable}
    fields["family"] = {"step": "step", "beta": "beta" if "beta" in defaults else 0.0, "lookahead": gamma or 0.0}
    return Method(init, step, defaults, limits=limits, lookahead=get_lookahead if gamma else None, **fields)


def get_default_step(L: Point) -> Point:
    """1/L"""
    return 1 / L


def in_ghadimi_region(step: Point, beta: Point, mu: Point, L: Point) -> Point:
    """0 < η < 2/L and 0 ≤ β < (μη/2 + √(μ²η²/4 + 4(1 − ηL/2)))/2: heavy ball converges (arXiv:1412.7457)."""
    max_beta = (mu * step / 2 + abs((mu * step) ** 2 / 4 + 4 * (1 - step * L / 2)) ** 0.5) / 2
    return (mu > 0) & (step > 0) & (step * L < 2) & (beta >= 0) & (beta < max_beta)


def _is_converging_heavy_ball(step: Point, beta: Point, lookahead: Point, mu: Point, L: Point) -> Point:
    return in_ghadimi_region(step, beta, mu, L) & (lookahead == 0)


DESCENT = Guarantee("descent: η < 2/L", "convex", lambda step, L: (step > 0) & (step * L < 2))
GHADIMI = Guarantee("Ghadimi–Feyzmahdavian–Johansson region", "strongly convex", in_ghadimi_region)

momentum = make_family_method(
    {"step": get_default_step, "beta": None, "lookahead": 0.0},
    gamma="lookahead",
    name="momentum",
    summary="The whole family: step, momentum and look-ahead are all free.",
    guarantees=[GHADIMI._replace(covers=_is_converging_heavy_ball)],
)
