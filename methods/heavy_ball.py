"""Polyak's heavy ball (1964): xₖ₊₁ = xₖ − η∇f(xₖ) + β(xₖ − xₖ₋₁). It is `optax.sgd(η, momentum=β)`."""

from momentumscan.methods.method import Point
from momentumscan.methods.momentum import GHADIMI, make_family_method


def get_polyak_step(mu: Point, L: Point) -> Point:
    """4/(√L+√μ)²"""
    return 4 / (L**0.5 + mu**0.5) ** 2


def get_polyak_beta(mu: Point, L: Point) -> Point:
    """((√L−√μ)/(√L+√μ))²"""
    return ((L**0.5 - mu**0.5) / (L**0.5 + mu**0.5)) ** 2


def get_balanced_step(beta: Point, mu: Point, L: Point) -> Point:
    """2(1+β)/(L+μ)

    Polyak's step at his β, and stable on quadratics at any other.
    """
    return 2 * (1 + beta) / (L + mu)


heavy_ball = make_family_method(
    {"step": get_balanced_step, "beta": get_polyak_beta},
    name="heavy_ball",
    summary="Polyak's heavy ball.",
    tunings={"step": {"polyak": get_polyak_step, "balanced": get_balanced_step}, "beta": {"polyak": get_polyak_beta}},
    textbook={"step": get_polyak_step, "beta": get_polyak_beta},
    guarantees=[GHADIMI],
    counterpart="sgd",
)
