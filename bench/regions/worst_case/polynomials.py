"""Operations on batches of small polynomials. Each row holds one polynomial's coefficients, by increasing power."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]  # of floats, complex numbers or Fractions


def evaluate_at(polynomials: Array, x: Array) -> Array:
    """Evaluate each polynomial at its own row of `x`, or at the single row that `x` has."""
    value: Array = polynomials[:, -1:] + 0 * x
    for power in reversed(range(polynomials.shape[1] - 1)):
        value *= x
        value += polynomials[:, power, None]
    return value


def convolve(a: Array, b: Array) -> Array:
    result = np.zeros((len(a), a.shape[1] + b.shape[1] - 1), np.result_type(a, b))
    for power in range(a.shape[1]):
        result[:, power : power + b.shape[1]] += a[:, power, None] * b
    return result


def get_derivative(polynomials: Array) -> Array:
    return np.roll(polynomials * np.arange(polynomials.shape[1]), -1, axis=1)


def compose_affine(polynomials: Array, offset: Any, factor: Any = 1) -> Array:
    """Return the coefficients of p(offset + factor·x), for floats or Fractions."""
    result, degree = polynomials.copy(), polynomials.shape[1] - 1
    for first in range(degree):
        for power in reversed(range(first, degree)):
            result[:, power] += offset * result[:, power + 1]
    for power in range(1, degree + 1):
        result[:, power] *= factor**power
    return result


def find_roots(polynomials: Array) -> Array:
    """Return the complex roots. A leading coefficient of 0 gives a root that is very large."""
    tiny = 1e-30 * abs(polynomials).max(axis=1, keepdims=True) + 1e-300
    monic = polynomials[:, :-1] / np.where(abs(polynomials[:, -1:]) > tiny, polynomials[:, -1:], tiny)
    degree = monic.shape[1]
    if degree == 1:
        return -monic + 0j
    if degree == 2:
        constant, half = monic[:, 0], monic[:, 1] / 2
        discriminant = half**2 - constant
        # Textbook tunings have a double root, where a 1-ulp error in the step size changes the eighth digit.
        discriminant[abs(discriminant) <= 8 * np.finfo(float).eps * half**2] = 0
        larger = -half - np.copysign(1, half) * np.sqrt(discriminant + 0j)
        return np.stack([larger, constant / np.where(larger == 0, 1, larger)], axis=1)
    companion = np.tile(np.eye(degree, k=-1), (len(monic), 1, 1))
    companion[:, :, -1] = -monic
    return np.linalg.eigvals(companion) + 0j


def is_schur_stable(polynomials: Array) -> Array:
    """Return whether all roots lie strictly inside the unit circle, by Schur's test. It is exact on fractions."""
    inside = np.ones(len(polynomials), bool)
    while polynomials.shape[1] > 1:
        first, last = polynomials[:, :1], polynomials[:, -1:]
        inside &= (abs(first) < abs(last))[:, 0]
        polynomials = (last * polynomials - first * polynomials[:, ::-1])[:, 1:]
    return inside
