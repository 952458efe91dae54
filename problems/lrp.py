"""The function on which Lessard, Recht and Packard showed that Polyak's heavy ball can cycle."""

import jax.numpy as jnp

from momentumscan.problems.problem import Point, Problem


def value(w: Point, kappa: Point) -> Point:
    correction = jnp.where(w < 1, 0, jnp.where(w < 2, (w - 1) ** 2 / 2, w - 1.5))
    return kappa * w**2 / 2 - (kappa - 1) * correction


def grad(w: Point, kappa: Point) -> Point:
    return jnp.where(w < 1, kappa * w, jnp.where(w < 2, w + (kappa - 1), kappa * w - (kappa - 1)))


def get_sharpness(kappa: Point) -> Point:
    return kappa


def lrp() -> Problem:
    """Curvature κ everywhere but on [1, 2], where it is 1; μ = 1, L = κ, and the minimiser is 0."""
    return Problem(
        value,
        name="lrp",
        grad=grad,
        defaults={"kappa": 25.0},
        limits={"kappa": "[1, inf)"},
        mu=1.0,
        L=lambda kappa: kappa,
        sharpness=get_sharpness,
        is_asymptotically_quadratic=True,
        dim=1,
        minimiser=0.0,
        start=3.3,
        pieces=lambda kappa: ((1, 2), (kappa, 1, kappa)),
    )
