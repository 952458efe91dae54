"""Search for multipliers, with one linear programme per tuning, vectorised. `verify_multipliers` checks the results.

The programme maximises the margin t subject to Re SM + tW ≤ 0 at every frequency, where W > 0 sets the scale. Each
pivot of the dual simplex method adds the most violated constraint, so the frequencies are not limited to a grid.
A general solver needs milliseconds to set up one programme, and a map of rates solves a hundred thousand.
"""

from functools import cache

import numpy as np

from momentumscan.bench.core.threads import check_stop
from momentumscan.bench.regions.worst_case.multipliers import Multipliers
from momentumscan.bench.regions.worst_case.polynomials import Array, evaluate_at
from momentumscan.bench.regions.worst_case.transfer import Transfer, get_circle_offset

RELATIVE_TOLERANCE = 0.05  # the constraint violation that is accepted, relative to the margin
MIN_MARGIN = 1e-11
BATCH_ELEMENTS = 1 << 17  # tunings × frequencies; the arrays then fit the CPU cache


@cache
def make_frequencies(steps: int, lowest: float = 1e-5) -> Array:
    """Return a grid from 0 to just above π: geometric from `lowest`, then uniform with spacing π/steps."""
    scale = 4 * np.pi / steps
    return np.append(0, scale * np.logaddexp(0, np.arange(np.log(lowest / scale), np.pi / scale + 0.5, 0.25)))


def search_multipliers(tunings: Transfer, radius: Array, max_lag: int) -> tuple[Multipliers, Array]:
    """Return the best multipliers with lags up to ±`max_lag`, and their margins. A margin ≤ 0 means failure."""
    lags = np.r_[-max_lag:0, 1 : max_lag + 1]
    grid = make_frequencies(max(64, 10 * max_lag), 1e-5 if max_lag < 16 else 1e-11)
    weights, margins = np.zeros((len(tunings), len(lags))), np.zeros(len(tunings))
    for first in range(0, len(tunings), BATCH_ELEMENTS // len(grid)):
        check_stop()
        part = slice(first, first + BATCH_ELEMENTS // len(grid))
        with np.errstate(all="ignore"):
            weights[part], margins[part] = _solve_dual_simplex(tunings[part], radius[part], lags, grid)
    return Multipliers(np.broadcast_to(lags, weights.shape), weights), margins


def _solve_dual_simplex(tunings: Transfer, radius: Array, lags: Array, grid: Array) -> tuple[Array, Array]:
    """Return the weights and the margins. The variables are x = (u, t), with u = weight/ρ^|τ| in [0, 1]."""
    tunings, count, size = tunings.scale_to_circle(radius), len(tunings), len(lags)
    decay = radius[:, None] ** abs(lags)
    all_budgets = budgets = np.stack([np.where(sign * lags > 0, 1, decay**2) for sign in (1, -1)], axis=1)
    harmonics = np.exp(1j * lags[:, None] * grid)
    cosines, sines = harmonics.real.copy(), harmonics.imag.copy()
    S, W = _evaluate_with_scale(tunings, get_circle_offset(grid))
    real, imaginary = S.real.copy(), S.imag.copy()

    # The first basis is u ≥ 0 and t ≤ a large number. A small cost on long lags breaks the ties.
    cost = np.r_[-1e-12 * (1 + abs(lags) + (lags > 0) / 2), 1]
    inverse = np.tile(np.diag(np.r_[-np.ones(size), 1]), (count, 1, 1))
    x = np.c_[np.zeros((count, size)), 1 + (abs(S) / W).max(axis=1)]
    solution, active = x.copy(), np.arange(count)
    for _ in range(60 + 6 * size):
        u, t, index = x[:, :-1], x[:, -1], np.arange(len(active))
        weights = u * decay
        F = real * (1 - weights @ cosines) + imaginary * (weights @ sines) + t[:, None] * W
        frequency = _find_peak(F, W, grid)
        s, w = _evaluate_with_scale(tunings, get_circle_offset(frequency)[:, None])
        row = np.c_[-(s / w * np.exp(1j * lags * frequency[:, None])).real * decay, np.ones(len(active))]
        excess = (row * x).sum(axis=1) + (s.real / w)[:, 0]

        # A violated bound u ≥ 0 or budget (Σ h_τ ≤ 1, Σ h_τ ρ^(2τ) ≤ 1) takes priority over the frequencies.
        violations = np.c_[-u, (budgets @ u[:, :, None])[:, :, 0] - 1]
        worst = violations.argmax(axis=1)
        violated = violations[index, worst] > 1e-12
        excess[violated], row[violated] = violations[index, worst][violated], 0
        bound, budget = violated & (worst < size), violated & (worst >= size)
        row[bound, worst[bound]], row[budget, :-1] = -1, budgets[budget, worst[budget] - size]

        pivots = (row[:, None] @ inverse)[:, 0]
        ratios = np.where(pivots > 1e-11, np.maximum(cost @ inverse, 0) / pivots, np.inf)
        leaving = ratios.argmin(axis=1)
        running = (violated | (excess > RELATIVE_TOLERANCE * abs(t) + MIN_MARGIN)) & np.isfinite(ratios[index, leaving])
        solution[active] = x
        edge = np.where(running[:, None], inverse[index, :, leaving] / pivots[index, leaving, None], 0)
        x = x - excess[:, None] * edge
        pivots[index, leaving] -= 1
        inverse -= edge[:, :, None] * pivots[:, None]
        if not running.any():
            break
        if running.mean() < 0.8:
            active, x, inverse, tunings = active[running], x[running], inverse[running], tunings[running]
            real, imaginary, W, decay, budgets = (array[running] for array in (real, imaginary, W, decay, budgets))

    u, decay = np.where(solution[:, :-1] > 1e-12, solution[:, :-1], 0), radius[:, None] ** abs(lags)
    total = (u[:, None] * all_budgets).sum(axis=2).max(axis=1)
    return u * decay / np.maximum(total * (1 + 1e-12), 1)[:, None], np.nan_to_num(solution[:, -1] - MIN_MARGIN, nan=-1)


def _evaluate_with_scale(tunings: Transfer, offset: Array) -> tuple[Array, Array]:
    """Return S and its scale W = (μ/L)|P|² + |Q|², which is near |S| at ω = 0 and π, and smooth where S = 0."""
    P, Q = evaluate_at(tunings.P, offset), evaluate_at(tunings.Q, offset)
    return Q.conj() * P, tunings.ratio[:, None] * (P.real**2 + P.imag**2) + Q.real**2 + Q.imag**2


def _find_peak(F: Array, W: Array, grid: Array) -> Array:
    """Return the frequency that maximises each row of F/W, refining each local maximum of F with a parabola."""
    best = F / W
    rows, columns = np.nonzero((F[:, 2:-1] > F[:, 1:-2]) & (F[:, 2:-1] >= F[:, 3:]))
    before, middle, after = (F[rows, columns + k] for k in (1, 2, 3))
    shift, delta = np.zeros(F.shape), (after - before) / (2 * (2 * middle - before - after))
    shift[rows, columns + 2] = delta
    best[rows, columns + 2] = (middle + delta * (after - before) / 4) / W[rows, columns + 2]
    peak = best.argmax(axis=1)
    delta, centre = shift[np.arange(len(F)), peak], np.clip(peak, 1, len(grid) - 2)
    before, middle, after = (grid[centre + k] for k in (-1, 0, 1))
    return np.asarray(grid[peak] + delta * (after - before) / 2 + delta**2 * (after - 2 * middle + before) / 2)
