"""Nesterov's worst function in the world: k gradients taken from 0 can reach only the first k coordinates."""

import jax.numpy as jnp
import numpy as np

from momentumscan.problems.problem import Point, Problem, check_count, get_sharpness_from_L


def value(x: Point) -> Point:
    return jnp.sum(jnp.diff(jnp.pad(x, 1)) ** 2) / 8 - x[0] / 4


def grad(x: Point) -> Point:
    before, after = jnp.pad(x[:-1], (1, 0), constant_values=1), jnp.pad(x[1:], (0, 1))
    return (2 * x - before - after) / 4


def worst_case(dim: int = 101) -> Problem:
    """Nesterov's lower-bound quadratic, (x₁² + Σ(xᵢ − xᵢ₊₁)² + xₙ²)/8 − x₁/4, from 0; L is just under 1.

    Args:
        dim: The number of coordinates n, at least 2.
    """
    dim = check_count("dim", dim, 2)
    angle = np.pi / (2 * (dim + 1))
    return Problem(
        value,
        name="worst_case",
        function_class="quadratic",
        grad=grad,
        defaults={},
        mu=float(np.sin(angle) ** 2),
        L=float(np.cos(angle) ** 2),
        sharpness=get_sharpness_from_L,
        dim=dim,
        minimiser=np.arange(dim, 0, -1) / (dim + 1),
        minimum=-dim / (8 * (dim + 1)),
        start=np.zeros(dim),
    )
