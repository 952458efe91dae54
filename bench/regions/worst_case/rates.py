"""Bound each tuning's worst-case rate: from below with a spiral, and from above with a multiplier."""

import numpy as np

from momentumscan.bench.regions.worst_case.cycles import find_slowest_spiral
from momentumscan.bench.regions.worst_case.multipliers import verify_multipliers
from momentumscan.bench.regions.worst_case.polynomials import Array
from momentumscan.bench.regions.worst_case.search import search_multipliers
from momentumscan.bench.regions.worst_case.transfer import Transfer
from momentumscan.bench.regions.worst_case.verdicts import MAX_LAGS, Decisions, Verdict

FIRST_RATE_LAG = 8  # `max_lag` of the first search for a rate
RATE_TOLERANCE = 1e-4  # of the search, relative to 1 − rate


def compute_rate_bounds(decisions: Decisions) -> tuple[Array, Array]:
    """Return `rate_low` and `rate_high`. The latter is NaN unless the verdict is `converges`."""
    tunings, verdict, _, low = decisions
    low, high = np.where(verdict == Verdict.cycles, 1, low), np.full(len(low), np.nan)
    active = np.flatnonzero((verdict == Verdict.converges) & (low < 1))
    high[verdict == Verdict.converges] = 1

    # The worst function is often a quadratic, which a multiplier with lags ±1 proves.
    bound = _add_tolerance(low[active])
    tight, _ = _prove_rate(tunings[active], bound, 1)
    high[active[tight]], active = bound[tight], active[~tight]
    loose = np.r_[active, np.flatnonzero((verdict == Verdict.open) & (low < 1))]
    low[loose] = find_slowest_spiral(tunings[loose], low[loose])
    for max_lag in (FIRST_RATE_LAG, *(each for each in MAX_LAGS if each > FIRST_RATE_LAG)):
        high[active] = _minimise_rate(tunings[active], low[active], max_lag)
        active = active[high[active] == 1]
    return low, high


def _add_tolerance(rate: Array) -> Array:
    return np.asarray(rate + np.clip(RATE_TOLERANCE * (1 - rate), 0, RATE_TOLERANCE / 4))


def _prove_rate(tunings: Transfer, radius: Array, max_lag: int) -> tuple[Array, Array]:
    multipliers, margin = search_multipliers(tunings, radius, max_lag)
    proved = margin > 0
    proved[proved] = verify_multipliers(tunings[proved], multipliers.take_rows(proved), radius[proved])
    return proved, margin


def _minimise_rate(tunings: Transfer, low: Array, max_lag: int) -> Array:
    """Return the smallest proved rate, or 1: a bracketed secant search for the zero of the margin."""
    below, above = low.copy(), np.ones(len(low))
    trial, last, last_margin = _add_tolerance(low), np.full(len(low), np.nan), np.full(len(low), np.nan)
    active = np.arange(len(low))
    for attempt in range(40):
        proved, margin = _prove_rate(tunings[active], trial, max_lag)
        above[active[proved]], below[active[~proved]] = trial[proved], trial[~proved]

        start, end = below[active], above[active]
        width = _add_tolerance(start) - start
        with np.errstate(all="ignore"):
            root = trial - margin * (trial - last) / (margin - last_margin)
        guess = root + np.where(proved, -0.45, 0.45) * width  # overshoot, so that the bracket closes
        trusted = (start < guess) & (guess < end) & (proved == (margin > 0)) & (attempt < 12)
        last, last_margin = trial, margin
        trial = np.where(trusted, guess, start + (end - start) * np.where(end == 1, 0.2, 0.5))
        running = (end - start > 1.01 * width) & (start < 1 - 1e-9)
        active, trial, last, last_margin = active[running], trial[running], last[running], last_margin[running]
        if not len(active):
            break
    return above
