"""Proximal gradient descent: xₖ₊₁ = prox(xₖ − η∇f(xₖ))."""

from momentumscan.methods.method import Method, Oracle, Parameters, Point
from momentumscan.methods.momentum import DESCENT, STABILITY_MARGIN, get_default_step


def init(x: Point, previous: Point, p: Parameters) -> Point:
    return x


def step(x: Point, oracle: Oracle, p: Parameters) -> Point:
    return oracle.prox(x - p.step * oracle.grad(x), p.step)


ista = Method(
    init,
    step,
    {"step": get_default_step},
    name="ista",
    summary="Proximal gradient descent, for non-smooth penalties.",
    limits={"step": "[0, inf)"},
    hidden_state=False,
    stable=lambda p, curvature: p.step * curvature < 2 * STABILITY_MARGIN,
    isotropic=True,
    family={"step": "step"},
    textbook={"step": get_default_step},
    guarantees=[DESCENT],
    counterpart="sgd",
)
