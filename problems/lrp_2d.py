"""The function of Lessard, Recht and Packard, with a second coordinate of lower curvature."""

import jax.numpy as jnp

from momentumscan.problems.lrp import grad as phi_grad
from momentumscan.problems.lrp import value as phi
from momentumscan.problems.problem import Point, Problem, get_sharpness_from_L


def value(w: Point) -> Point:
    return phi(w[0], 25.0) + w[1] ** 2 / 8


def grad(w: Point) -> Point:
    return jnp.stack([phi_grad(w[0], 25.0), w[1] / 4])


def lrp_2d() -> Problem:
    """φ(w₁) + w₂²/8, where φ is lrp with κ = 25; μ = 1/4, L = 25, and the minimiser is 0."""
    return Problem(
        value,
        name="lrp_2d",
        grad=grad,
        defaults={},
        mu=0.25,
        L=25.0,
        sharpness=get_sharpness_from_L,
        is_asymptotically_quadratic=True,
        dim=2,
        minimiser=(0.0, 0.0),
        start=(3.0, 4.0),
    )
