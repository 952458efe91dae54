"""Decide the verdicts of a batch of tunings of one linear method."""

from collections.abc import Mapping
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from momentumscan.bench.dynamics.linear import LinearMethod, NotLinear
from momentumscan.bench.regions.exact.rational import round_to_fraction
from momentumscan.bench.regions.worst_case.cycles import find_polygon, list_polygons, list_star_polygons
from momentumscan.bench.regions.worst_case.multipliers import verify_multipliers
from momentumscan.bench.regions.worst_case.polynomials import Array, evaluate_at, find_roots, is_schur_stable
from momentumscan.bench.regions.worst_case.search import make_frequencies, search_multipliers
from momentumscan.bench.regions.worst_case.transfer import (
    SUM_ERROR,
    Transfer,
    compute_exact_transfer,
    compute_quadratic_rate,
    compute_transfer,
    get_circle_offset,
)
from momentumscan.problems.roots_of_unity import MAX_VERTICES

MAX_LAGS = (1, 4, 16, 40)  # of the multipliers, in each round of the search
# The polygons that each round tests before its multipliers.
POLYGONS = list_polygons(3, 8), list_polygons(9, 256), list_polygons(257, MAX_VERTICES) + list_star_polygons(64), ()
UNKNOWN = -1  # the code of a row that has no verdict


class Verdict(IntEnum):
    converges = 0
    cycles = 1
    unstable = 2
    open = 3


class Decisions(NamedTuple):
    tunings: Transfer
    verdict: Array
    polygon: Array  # (K, a) as `find_polygon` returns it
    rate_quadratic: Array


def decide_verdicts(method: LinearMethod, values: Mapping[str, Array], strict: bool = True) -> Decisions:
    """Return a proved verdict for each tuning. `values` has an array for `mu`, `L` and each parameter.

    A tuning that the theory does not cover raises `NotLinear`, or without `strict` is `UNKNOWN`.
    """
    with np.errstate(all="ignore"):
        tunings, violations = compute_transfer(method, values)
    for reason, mask in violations.items():
        if strict and mask.any():
            tuning = ", ".join(f"{name}={column[mask.argmax()]:g}" for name, column in values.items())
            raise NotLinear(f"at {tuning} {reason}")
    covered, (rate, worst_t) = ~np.any([*violations.values()], axis=0), np.full((2, len(tunings)), np.nan)
    rate[covered], worst_t[covered] = compute_quadratic_rate(tunings[covered])
    verdict, polygon = np.where(covered, Verdict.open, UNKNOWN).astype(np.int8), np.zeros((len(rate), 2), int)
    stable, unstable = _test_stability(method, values, tunings, rate, worst_t)
    verdict[unstable] = Verdict.unstable

    # The cheap rounds come first, so that the expensive ones process few tunings.
    for max_lag, polygons in zip(MAX_LAGS, POLYGONS, strict=True):
        if polygons and len(active := np.flatnonzero(stable & (verdict == Verdict.open))):
            polygon[active] = find_polygon(tunings[active], polygons)
            verdict[polygon[:, 0] > 0] = Verdict.cycles
        active = np.flatnonzero(stable & (verdict == Verdict.open))
        verdict[active[_prove_convergence(tunings[active], max_lag)]] = Verdict.converges
    return Decisions(tunings, verdict, polygon, rate)


def _test_stability(
    method: LinearMethod, values: Mapping[str, Array], tunings: Transfer, rate: Array, worst_t: Array
) -> tuple[Array, Array]:
    """Return masks of the tunings that are proved stable on all quadratics, and proved unstable on one.

    If rounding could have moved a root across the unit circle, test in rational arithmetic, where that is possible.
    """
    tolerance = SUM_ERROR ** (1 / max(len(method.A), 2))  # the error of a multiple root
    stable, unstable, near = rate < 1 - tolerance, rate > 1 + tolerance, np.flatnonzero(abs(rate - 1) <= tolerance)
    P_inside = _verify_roots_inside(tunings.P[near], tunings.P_scale[near])
    stable[near] = (rate[near] <= 1) & P_inside & _verify_roots_inside(tunings.Q[near], tunings.Q_scale[near])
    if len(near := near[~stable[near]]):
        exact = {name: np.array([*map(round_to_fraction, column[near].tolist())]) for name, column in values.items()}
        try:
            n, d = compute_exact_transfer(method, exact)
        except (ArithmeticError, NotLinear):
            return stable, unstable
        mu, L = exact["mu"], exact["L"]
        curvatures = mu, L, mu + (L - mu) * np.array([*map(Fraction, worst_t[near])])
        stable[near] = np.all([is_schur_stable(d - each[:, None] * n) for each in curvatures], axis=0)
        unstable[near] = ~stable[near]
    return stable, unstable


def _verify_roots_inside(polynomials: Array, scales: Array) -> Array:
    """Return whether the Weierstrass inclusion discs, which contain the exact roots, lie inside |z| = 1."""
    roots, degree = find_roots(polynomials), polynomials.shape[1] - 1
    separation = abs(roots[:, :, None] - roots[:, None] + np.eye(degree)).prod(axis=2)
    with np.errstate(all="ignore"):
        residual = abs(evaluate_at(polynomials, roots)) + SUM_ERROR * evaluate_at(scales, abs(roots))
        radius = degree * residual / separation
    return np.asarray((roots.real + abs(roots) ** 2 / 2 + radius + SUM_ERROR * abs(roots) < 0).all(axis=1))


def _prove_convergence(tunings: Transfer, max_lag: int) -> Array:
    """Solve for a few tunings, test their multipliers on the others, and repeat: one multiplier can prove thousands."""
    proved, untried = np.zeros(len(tunings), bool), np.ones(len(tunings), bool)
    grid, rng, count = make_frequencies(max(32, 8 * max_lag))[::2], np.random.default_rng(0), 16
    products, basis = tunings.get_coefficients(), tunings.get_basis(get_circle_offset(grid))
    while len(active := np.flatnonzero(untried & ~proved)):
        solved = rng.permutation(active)[:count]
        multipliers, margins = search_multipliers(tunings[solved], np.ones(len(solved)), max_lag)
        assigned = np.full(len(tunings), -1)
        assigned[solved[margins > 0]], untried[solved] = np.flatnonzero(margins > 0), False
        active = active[untried[active]]
        for index in np.flatnonzero(margins > 0)[:128]:
            signs = (basis * multipliers.take_rows(slice(index, index + 1)).drop_zeros().evaluate_at(grid)).real
            parts = np.split(active, range(1024, len(active), 1024))
            likely = np.concatenate([(signs.T @ products[part].T < 0).all(axis=0) for part in parts])
            assigned[active[likely]], active = index, active[~likely]
        rows = np.flatnonzero(assigned >= 0)
        candidates = multipliers.drop_zeros().take_rows(assigned[rows])
        proved[rows] = verify_multipliers(tunings[rows], candidates, np.ones(len(rows)))
        count *= 4
    return proved
