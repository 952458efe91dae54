"""Rosenbrock's curved valley, chained in more than two dimensions."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from momentumscan.problems.problem import Point, Problem, check_count


def value(x: Point, b: Point) -> Point:
    return jnp.sum(b * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def grad(x: Point, b: Point) -> Point:
    coupling = 2 * b * (x[1:] - x[:-1] ** 2)
    return jnp.pad(2 * (x[:-1] - 1) - 2 * x[:-1] * coupling, (0, 1)) + jnp.pad(coupling, (1, 0))


def rosenbrock(dim: int = 2) -> Problem:
    """Σ b(xᵢ₊₁ − xᵢ²)² + (1 − xᵢ)², which is not convex; μ and L are those at its minimiser, (1, …, 1).

    Args:
        dim: The number of coordinates, at least 2.
    """
    dim = check_count("dim", dim, 2)

    def get_eigenvalue(b: Any, index: int) -> Any:
        """Return the Hessian's eigenvalue at the minimiser with this index, in increasing order."""
        from scipy.linalg import eigvalsh_tridiagonal

        diagonal = np.r_[8 * b + 2, np.full(dim - 2, 10 * b + 2), 2 * b]
        return eigvalsh_tridiagonal(diagonal, np.full(dim - 1, -4 * b), "i", (index, index))[0]

    def get_L(b: Any) -> Any:
        return 5 * b + 1 + np.hypot(3 * b + 1, 4 * b) if dim == 2 else get_eigenvalue(float(b), dim - 1)

    return Problem(
        value,
        name="rosenbrock",
        function_class="nonconvex",
        grad=grad,
        defaults={"b": 100.0},
        limits={"b": "(0, inf)"},
        mu=lambda b: 4 * b / get_L(b) if dim == 2 else get_eigenvalue(float(b), 0),
        L=get_L,
        dim=dim,
        minimiser=np.ones(dim),
        start=np.resize([-1.2, 1.0], dim),
        notes=("μ and L are the curvatures at the minimiser: far from it, the textbook tunings have no guarantee",),
    )
