"""The function of `roots_of_unity`, for one fixed polygon. `counterexample` returns it for `dim=2`."""

import math

import jax.numpy as jnp
import numpy as np

from momentumscan.problems.problem import Point, Problem, check_count
from momentumscan.problems.roots_of_unity import MAX_VERTICES, project_to_polygon


def polygon(vertices: int, corner: tuple[float, float], mu: float, L: float) -> Problem:
    """L‖x‖²/2 − (L − μ)·dist(x, C)²/2, where C is the regular polygon around 0 with a vertex at `corner`.

    Args:
        vertices: The number of vertices of C, from 3 to 10,000.
        corner: One vertex, as (x, y).
        mu: The strong convexity constant. The gradient is μx + (L − μ)·proj_C(x).
        L: The smoothness constant.
    """
    vertices = check_count("vertices", vertices, 3, MAX_VERTICES)
    if not 0 <= mu <= L < math.inf or np.shape(corner) != (2,) or not np.isfinite(corner).all():
        raise ValueError(f"a polygon needs 0 ≤ mu ≤ L and a corner in the plane, not {mu=}, {L=} and {corner=}")
    angle = math.atan2(corner[1], corner[0])
    first_vertex = math.cos(angle), math.sin(angle), math.hypot(*corner)

    def value(x: Point) -> Point:
        nearest = project_to_polygon(x, first_vertex, vertices)
        return jnp.sum(mu * x**2 / 2 + (L - mu) * nearest * (x - nearest / 2))

    return Problem(
        value,
        name="polygon",
        grad=lambda x: mu * x + (L - mu) * project_to_polygon(x, first_vertex, vertices),
        defaults={},
        mu=mu,
        L=L,
        dim=2,
        minimiser=(0.0, 0.0),
        start=(1.0, 0.0),
    )
