"""Gradient descent: xₖ₊₁ = xₖ − η∇f(xₖ). It is `optax.sgd(η)`."""

from momentumscan.methods.long_steps import chebyshev, silver, silver_convex
from momentumscan.methods.method import Point
from momentumscan.methods.momentum import DESCENT, get_default_step, make_family_method


def get_optimal_step(mu: Point, L: Point) -> Point:
    """2/(L+μ)"""
    return 2 / (L + mu)


gd = make_family_method(
    {"step": get_default_step},
    name="gd",
    summary="Gradient descent.",
    tunings={"step": {"standard": get_default_step, "optimal": get_optimal_step, "polyak": get_optimal_step}},
    schedules={"step": {"chebyshev": chebyshev, "silver": silver, "silver_convex": silver_convex}},
    textbook={"step": get_optimal_step},
    guarantees=[DESCENT],
    counterpart="sgd",
)
