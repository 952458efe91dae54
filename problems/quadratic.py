"""Quadratics with their minimum, 0, at 0."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from momentumscan.problems.matrix import from_matrix, from_spectrum
from momentumscan.problems.problem import Point, Problem, check_count, get_sharpness_from_L


def quadratic(spectrum: Any = None, matrix: Any = None, dim: int | None = None) -> Problem:
    """xᵀAx/2. By default in the plane, with curvature L = 1 along `angle` (in degrees) and μ = 1/κ across it.

    Args:
        spectrum: The diagonal of A, as numbers or a .npy file.
        matrix: A itself, symmetric: an array, a SciPy sparse matrix, or a Matrix Market, .npy or .npz file.
        dim: The length of a diagonal that is spaced evenly in the logarithm from 1/κ to 1.
    """
    given = [name for name, each in (("spectrum", spectrum), ("matrix", matrix), ("dim", dim)) if each is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} each describe the whole quadratic: pass only one")
    if spectrum is not None:
        problem = from_spectrum(spectrum)
    elif matrix is not None:
        problem = from_matrix(matrix)
    else:
        problem = _make_rotated() if dim is None else _make_log_spaced(check_count("dim", dim, 2))
    return replace(problem, function_class="quadratic")


def value(x: Point, mu: Point, steep_axis: Point) -> Point:
    along, across = steep_axis[0] * x[0] + steep_axis[1] * x[1], steep_axis[0] * x[1] - steep_axis[1] * x[0]
    return (along**2 + mu * across**2) / 2


def grad(x: Point, mu: Point, steep_axis: Point) -> Point:
    return mu * x + (1 - mu) * (steep_axis @ x) * steep_axis


def _get_steep_axis(angle: Point) -> Point:
    return np.stack([np.cos(np.radians(angle)), np.sin(np.radians(angle))], axis=-1)


def _make_rotated() -> Problem:
    return Problem(
        value,
        name="quadratic",
        grad=grad,
        defaults={"kappa": 25.0, "angle": 25.0},
        limits={"kappa": "[1, inf)"},
        constants={"steep_axis": _get_steep_axis},
        mu=lambda kappa: 1 / kappa,
        L=1.0,
        sharpness=get_sharpness_from_L,
        dim=2,
        minimiser=(0.0, 0.0),
        start=(-3.0, 4.0),
    )


# These are not closures: the tracing cache needs the same function object in every scan.
def _diagonal_value(x: Point, diagonal: Point) -> Point:
    return jnp.sum(diagonal * x**2) / 2


def _diagonal_grad(x: Point, diagonal: Point) -> Point:
    return diagonal * x


def _make_log_spaced(dim: int) -> Problem:
    powers = np.linspace(-1, 0, dim)
    return Problem(
        _diagonal_value,
        name="quadratic",
        grad=_diagonal_grad,
        defaults={"kappa": 25.0},
        limits={"kappa": "[1, inf)"},
        constants={"diagonal": lambda kappa: np.asarray(kappa, float)[..., None] ** powers},
        mu=lambda kappa: 1 / kappa,
        L=1.0,
        sharpness=get_sharpness_from_L,
        dim=dim,
        minimiser=np.zeros(dim),
        start=np.ones(dim),
    )
