"""Build a function on which one tuning cycles. Its curvature is μ around each cycle point, so the cycle attracts."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from momentumscan.bench.regions.exact.rational import round_to_fraction
from momentumscan.bench.regions.worst_case.polynomials import Array, compose_affine, evaluate_at
from momentumscan.bench.regions.worst_case.transfer import Transfer, get_circle_offset
from momentumscan.problems import Problem, piecewise
from momentumscan.problems.polygon import polygon

CYCLE_AMPLITUDE = 3  # in one dimension; it is within the default range of `failure_strip`


class CyclingFunction(NamedTuple):
    """`factory(**arguments)`, with gradient μy + (L − μ)·nonlinearity(y). Points in the plane are complex numbers."""

    factory: Callable[..., Problem]
    arguments: dict[str, Any]
    nonlinearity: Callable[[Array], Array]
    points: Array  # at which the cycle evaluates the gradient, in order
    clearance: float  # the minimum distance from `points` to a change of curvature


def build_in_plane(tuning: Transfer, mu: float, L: float, period: int, turns: int) -> CyclingFunction:
    """Return a `polygon` function for which each point of the cycle projects onto a vertex."""
    offset, half = get_circle_offset(np.array([2 * np.pi * turns / period])), np.pi / period
    P, Q = evaluate_at(tuning.P, offset).item(), evaluate_at(tuning.Q, offset).item()
    corner = Q / (P + Q)

    def project_to_polygon(y: Array) -> Array:
        normal = corner / abs(corner) * np.exp(2j * half * (np.floor(np.angle(y / corner) / (2 * half)) + 0.5))
        rotated, half_edge = y / normal, abs(corner) * np.sin(half)
        radial = np.minimum(rotated.real, half_edge / np.tan(half))
        return np.asarray(normal * (radial + 1j * rotated.imag.clip(-half_edge, half_edge)))

    arguments = {"vertices": period, "corner": (corner.real, corner.imag), "mu": mu, "L": L}
    points = np.exp(2j * half * (turns * np.arange(period) % period))
    clearance = abs(1 - corner) * np.sin(half - abs(np.angle(P / Q)))
    return CyclingFunction(polygon, arguments, project_to_polygon, points, clearance)


def build_on_line(tuning: Transfer, mu: float, L: float, template: Array) -> CyclingFunction | None:
    """Return a piecewise quadratic with a cycle whose points are ordered like `template`, or None.

    A cycle is y = nξ with gradients dξ, for a periodic ξ. Between adjacent points, ΔQξ = (L − μ) × the length with
    curvature L, and ΔPξ = (L − μ) × the length with curvature μ. A linear programme maximises the latter lengths.
    """
    from scipy import sparse  # slow to import
    from scipy.optimize import linprog

    period, order, index = len(template), np.argsort(template), np.arange(len(template))
    offsets = get_circle_offset(2 * np.pi * index / period)
    P, Q = evaluate_at(tuning.P, offsets)[0], evaluate_at(tuning.Q, offsets)[0]

    def make_circulant(polynomial: Array) -> Any:
        powers = compose_affine(polynomial, -1)[0] / abs(P + Q)[1]
        shifts = (sparse.coo_array((np.full(period, c), (index, (order + k) % period))) for k, c in enumerate(powers))
        return sum(shifts, sparse.csr_array((period, period)))

    P_diff, Q_diff = (rows[1:] - rows[:-1] for rows in (make_circulant(tuning.P), make_circulant(tuning.Q)))
    constraints = sparse.block_array([[-P_diff, np.diff(template[order])[:, None]], [-Q_diff, None]])
    span = np.r_[(P_diff + Q_diff).sum(axis=0), 0]
    cost = -np.r_[0 * template, 1]
    solution = linprog(cost, constraints, np.zeros(2 * period - 2), [span], [2], bounds=(None, None)).x
    if solution is None or solution[-1] <= 0:
        return None

    # The gradients have mean 0, so the minimiser lies among the points. Translate it to 0.
    gaps, lengths = P_diff @ solution[:-1], (Q_diff @ solution[:-1]).clip(0)
    y = np.r_[0, np.cumsum(gaps + lengths)]
    gradient = mu * y + (L - mu) * np.r_[0, np.cumsum(lengths)]
    edges = np.c_[y[:-1] + gaps / 2, y[1:] - gaps / 2].ravel()
    at_edges = np.c_[gradient[:-1] + mu * gaps / 2, gradient[1:] - mu * gaps / 2].ravel()
    zero = np.interp(gradient.mean(), np.r_[gradient[0], at_edges, gradient[-1]], np.r_[y[0], edges, y[-1]])
    scale = CYCLE_AMPLITUDE / abs(y - zero).max()

    for digits in range(1, 15):  # the fewest decimal places that keep half of the clearance
        rounded = (scale * (edges - zero)).round(digits)
        integrals = np.r_[0, np.cumsum(np.diff(rounded)[::2])]
        heights = np.c_[integrals[:-1], integrals[1:]].ravel()
        nonlinearity = _make_interpolant(rounded, heights)
        points = np.fft.ifft(np.fft.fft((integrals + nonlinearity(rounded[0]))[order.argsort()]) * (P + Q) / Q).real
        clearance = min((rounded[::2] - points[order[:-1]]).min(), (points[order[1:]] - rounded[1::2]).min())
        if clearance > scale * gaps.min() / 4 > 0 and (rounded != 0).all():
            pairs = rounded.reshape(-1, 2)[np.diff(rounded)[::2] > 0]
            breakpoints = [Fraction(f"{end:.{digits}f}") for end in pairs.flat]
            curvatures = [*map(round_to_fraction, [mu, *[L, mu] * len(pairs)])]
            arguments = {"breakpoints": breakpoints, "curvatures": curvatures}
            return CyclingFunction(piecewise, arguments, nonlinearity, points, clearance)
    return None


def _make_interpolant(knots: Array, heights: Array) -> Callable[[Array], Array]:
    return lambda y: np.interp(y, knots, heights) - np.interp(0, knots, heights)
