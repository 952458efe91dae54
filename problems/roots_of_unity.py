"""The function on which Goujaud, Taylor and Dieuleveut (arXiv:2307.11291) make heavy ball cycle on a polygon.

With the plane as ℂ, μ = 1, L = κ and ω = exp(2πi/K), let C be the regular polygon with vertices mωᵗ, where

    m = (1 + β − μη − ω − β/ω) / ((L − μ)η).

Then ψ(x) = L‖x‖²/2 − (L − μ)·dist(x, C)²/2, and ∇ψ(x) = μx + (L − μ)·proj_C(x). Whatever η and β are, C is convex
and contains 0, so ψ is μ-strongly convex and L-smooth with minimiser 0.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from momentumscan.problems.problem import Point, Problem, check_count

MAX_VERTICES = 10_000
MAX_LINEAR_SEARCH = 16  # up to this many edges are compared one by one, which is cheaper than trigonometry
MAX_RADIUS = 1e30  # the radius of C where η = 0 or L = μ; finite in float32


def _find_edge_normal(u: Point, v: Point, vertices: int) -> tuple[Point, Point]:
    """Return the outward normal of the edge that faces (u, v), where the first vertex is on the u axis."""
    sector = 2 * math.pi / vertices
    if vertices > MAX_LINEAR_SEARCH:
        angle = (jnp.floor(jnp.arctan2(v, u) / sector) + 0.5) * sector
        return jnp.cos(angle), jnp.sin(angle)
    (c, s), *others = ((math.cos((t + 0.5) * sector), math.sin((t + 0.5) * sector)) for t in range(vertices))
    best: tuple[Point, ...] = c, s, c * u + s * v
    for c, s in others:
        radial = c * u + s * v
        best = tuple(jnp.where(radial > best[2], new, old) for new, old in zip((c, s, radial), best, strict=True))
    return best[0], best[1]


def project_to_polygon(x: Point, polygon: Point, vertices: int) -> Point:
    """Return the nearest point of C, whose first vertex is `polygon` = (cos, sin, radius)."""
    cos, sin, radius = polygon
    u, v = cos * x[0] + sin * x[1], cos * x[1] - sin * x[0]
    (c, s), half = _find_edge_normal(u, v, vertices), math.pi / vertices
    half_edge = radius * math.sin(half)
    radial = jnp.minimum(c * u + s * v, radius * math.cos(half))
    tangential = jnp.clip(c * v - s * u, -half_edge, half_edge)
    u, v = c * radial - s * tangential, s * radial + c * tangential
    return jnp.stack([cos * u - sin * v, sin * u + cos * v])


def roots_of_unity(vertices: int = 3) -> Problem:
    """A function with μ = 1 and L = κ, built for each run's step and beta to make heavy ball cycle on a polygon.

    Args:
        vertices: K, from 3 to 10,000. The default start is x₀ = 1 with x₋₁ = 1/ω, so a run on the cycle has xₜ = ωᵗ.
    """
    vertices = check_count("vertices", vertices, 3, MAX_VERTICES)
    omega = np.exp(2j * np.pi / vertices)

    def get_first_vertex(kappa: Any, step: Any = None, beta: Any = 0.0, momentum: Any = None) -> Any:
        if callable(step) or callable(momentum):
            raise ValueError("roots_of_unity depends on step and momentum: pass numbers for them, not a schedule")
        step, beta = 1 / kappa if step is None else step, beta if momentum is None else momentum  # optax's name
        numerator, denominator = 1 + beta - step - omega - beta / omega, (kappa - 1) * step
        angle, radius = np.angle(numerator), np.fmin(np.abs(numerator) / denominator, MAX_RADIUS)
        return np.stack(np.broadcast_arrays(np.cos(angle), np.sin(angle), radius), axis=-1)

    def value(x: Point, kappa: Point, polygon: Point) -> Point:
        nearest = project_to_polygon(x, polygon, vertices)
        return jnp.sum(x**2 / 2 + (kappa - 1) * nearest * (x - nearest / 2))

    def grad(x: Point, kappa: Point, polygon: Point) -> Point:
        return x + (kappa - 1) * project_to_polygon(x, polygon, vertices)

    return Problem(
        value,
        name="roots_of_unity",
        grad=grad,
        defaults={"kappa": 25.0},
        limits={"kappa": "[1, inf)"},
        constants={"polygon": get_first_vertex},
        mu=1.0,
        L=lambda kappa: kappa,
        dim=2,
        minimiser=(0.0, 0.0),
        start=(1.0, 0.0),
        previous=(float(omega.real), float(-omega.imag)),
    )
