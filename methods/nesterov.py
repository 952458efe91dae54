"""Nesterov's method with constant momentum: yₖ = xₖ + β(xₖ − xₖ₋₁), xₖ₊₁ = yₖ − η∇f(yₖ).

It reports x. `optax.sgd(η, momentum=β, nesterov=True)` stores the look-ahead point y.
"""

from momentumscan.methods.method import Guarantee, Point
from momentumscan.methods.momentum import get_default_step, make_family_method


def get_standard_beta(mu: Point, L: Point) -> Point:
    """(√L−√μ)/(√L+√μ)"""
    return (L**0.5 - mu**0.5) / (L**0.5 + mu**0.5)


def get_optimal_step(mu: Point, L: Point) -> Point:
    """4/(3L+μ)"""
    return 4 / (3 * L + mu)


def get_optimal_beta(mu: Point, L: Point) -> Point:
    """(√(3κ+1)−2)/(√(3κ+1)+2)"""
    return get_standard_beta(4 * mu, 3 * L + mu)


def is_standard(step: Point, beta: Point, mu: Point, L: Point) -> Point:
    return (mu > 0) & (step == get_default_step(L)) & (beta == get_standard_beta(mu, L))


nesterov = make_family_method(
    {"step": get_default_step, "beta": get_standard_beta},
    gamma="beta",
    name="nesterov",
    summary="Nesterov's method with constant momentum.",
    tunings={
        "step": {"standard": get_default_step, "optimal": get_optimal_step},
        "beta": {"standard": get_standard_beta, "optimal": get_optimal_beta},
    },
    textbook={"step": get_default_step, "beta": get_standard_beta},
    guarantees=[Guarantee("textbook tuning", "strongly convex", is_standard)],
    counterpart="nesterov",
)
