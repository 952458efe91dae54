"""Prove that, on some function of the class, the iterates visit the vertices of a polygon or follow a spiral."""

from collections.abc import Iterable
from functools import cache
from math import gcd

import numpy as np

from momentumscan.bench.core.threads import check_stop
from momentumscan.bench.regions.worst_case.polynomials import Array
from momentumscan.bench.regions.worst_case.transfer import Transfer, get_circle_offset

BATCH_ELEMENTS = 1 << 16  # tunings × points; the arrays then fit the CPU cache
MAX_SPIRAL_LAG = 1 << 14  # a spiral that is still unverified at this lag is rejected


def list_polygons(low: int, high: int) -> list[tuple[int, int]]:
    return [(period, 1) for period in range(low, high + 1)]


def list_star_polygons(high: int) -> list[tuple[int, int]]:
    return [(K, turns) for K in range(5, high + 1) for turns in range(2, (K + 1) // 2) if gcd(turns, K) == 1]


def find_polygon(tunings: Transfer, polygons: Iterable[tuple[int, int]]) -> Array:
    """Return for each tuning the first (K, a) such that it can visit exp(2πiak/K) at step k, or else (0, 0).

    That needs |arg S| ≤ π/K at z = exp(2πia/K). The inequality is shown strictly, so that the cycle attracts.
    """
    table, result = np.array([*polygons]), np.zeros((len(tunings), 2), int)
    offset, slope = get_circle_offset(2 * np.pi * table[:, 1] / table[:, 0]), np.tan(np.pi / table[:, 0])
    size = max(BATCH_ELEMENTS // len(table), 1)
    for first in range(0, len(tunings), size):
        check_stop()
        S = tunings[first : first + size].evaluate_on_grid(offset)
        inside = abs(S.imag) < slope * S.real
        while len(rows := np.flatnonzero(inside.any(axis=1))):
            index = inside[rows].argmax(axis=1)
            s, error = (array[:, 0] for array in tunings[first + rows].evaluate_with_error(offset[index, None]))
            proved = abs(s.imag) + 4 * error < slope[index] * s.real
            result[first + rows[proved]] = table[index[proved]]
            inside[rows[proved]] = inside[rows, index] = False
    return result


def find_slowest_spiral(tunings: Transfer, low: Array) -> Array:
    """Return the largest |z| found such that some function keeps the run on zᵏ, or else `low`."""
    radii, grid, max_sigma = _tabulate_max_sigma()
    unit, rates = np.exp(1j * grid), low.copy()
    for first in range(0, len(tunings), size := BATCH_ELEMENTS // len(grid)):
        part, floor = tunings[first : first + size], low[first : first + size]
        below, above, best = floor, np.ones(len(part)), np.full(len(part), 1j)
        for _ in range(16):  # bisect on the radius, using the approximate table
            middle = (below + above) / 2
            position = np.interp(middle, radii, np.arange(len(radii)) * (1 - 1e-12))
            level, weight = position.astype(int), position[:, None] % 1
            S = part.scale_to_circle(middle).evaluate_on_grid(unit - 1)
            with np.errstate(all="ignore"):
                limit = (1 - weight) * max_sigma[level] + weight * max_sigma[level + 1]
                margin = np.where(S.real > 0, limit * S.real / abs(S.imag), 0)
            feasible = margin.max(axis=1) >= 1
            best = np.where(feasible, unit[margin.argmax(axis=1)], best)
            below, above = np.where(feasible, middle, below), np.where(feasible, above, middle)
        active = np.flatnonzero(below > floor)
        for backoff in (0, *2.0 ** np.arange(-10, 0)):
            radius = (below - backoff * (below - floor))[active]
            valid = verify_spirals(part[active], radius * best[active])
            rates[first + active[valid]], active = radius[valid], active[~valid]
    return rates


def verify_spirals(tunings: Transfer, z: Array) -> Array:
    """Return whether zᵏ, with |z| < 1, is a trajectory of each tuning on some function of the class.

    That holds if and only if some e satisfies |e − σb_τ| ≤ a_τ for every lag τ ≥ 1, where σ = tan arg S(z),
    a_τ = |1 − z^τ|²/(2(1 − |z^τ|²)) and b_τ = Im z^τ/(1 − |z^τ|²).
    """
    S, error = (array[:, 0] for array in tunings.evaluate_with_error(z[:, None] - 1))
    valid, active = np.zeros(len(z), bool), np.flatnonzero(S.real > 2 * error)
    sigma = (abs(S.imag) + error)[active] / (S.real - error)[active] * (1 + 1e-9)  # an upper bound on |σ|
    e_min, e_max, last_lag = np.full(len(active), -0.5), np.full(len(active), 0.5), 0
    while len(active) and last_lag < MAX_SPIRAL_LAG:
        a, b = _get_lag_terms(z[active, None], np.arange(last_lag + 1, 2 * last_lag + 17))
        a, last_lag = a * (1 - 1e-8), 2 * last_lag + 16
        e_min = np.maximum(e_min, (sigma[:, None] * b - a).max(axis=1))
        e_max = np.minimum(e_max, (sigma[:, None] * b + a).min(axis=1))
        r = abs(z[active]) ** last_lag  # |e| < tail satisfies the condition at all later lags
        tail = ((1 + r**2) / 2 - r * np.hypot(1, sigma)) / (1 - r**2) - 1e-9
        valid[active] = np.maximum(e_min, -tail) < np.minimum(e_max, tail)
        unknown = (e_min < e_max) & ~valid[active]
        active, sigma, e_min, e_max = active[unknown], sigma[unknown], e_min[unknown], e_max[unknown]
    return valid


def _get_lag_terms(z: Array, lags: Array) -> tuple[Array, Array]:
    power = np.exp(np.log(z) * lags)
    denominator = 1 - abs(power) ** 2
    return abs(1 - power) ** 2 / (2 * denominator), power.imag / denominator


@cache
def _tabulate_max_sigma() -> tuple[Array, Array, Array]:
    """Return radii, frequencies, and for each pair an estimate of the largest σ that `verify_spirals` accepts."""
    radii = np.r_[np.linspace(0.01, 0.8, 12, endpoint=False), 1 - np.geomspace(0.2, 2e-4, 36)]
    polygon_angles = 2 * np.pi / np.arange(3, 64)  # near the unit circle, σ > 0 is feasible only at these
    grid = np.unique(np.r_[np.geomspace(1e-4, 0.1, 60), np.linspace(0.1, np.pi, 200, endpoint=False), polygon_angles])
    lags, row = np.r_[1:40, np.geomspace(40, 3e4, 40).round(), 1e9], np.arange(len(grid))
    max_sigma = np.full((len(radii), len(grid)), 1e6)
    for radius, sigma in zip(radii, max_sigma, strict=True):
        a, b = _get_lag_terms(radius * np.exp(1j * grid)[:, None], lags)
        for _ in range(6):  # Newton's method, on the two lags that conflict most
            i, j = (sigma[:, None] * b - a).argmax(axis=1), (sigma[:, None] * b + a).argmin(axis=1)
            sigma[:] = np.minimum(sigma, (a[row, i] + a[row, j]) / np.maximum(b[row, i] - b[row, j], 1e-300))
    return radii, grid, max_sigma
