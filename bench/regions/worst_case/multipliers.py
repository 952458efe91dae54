"""Prove convergence with a multiplier M(z) = 1 − Σ h_τ z^τ of O'Shea, Zames and Falb.

If h ≥ 0, Σ h_τ ≤ 1 and Σ h_τ ρ^(2τ) ≤ 1, Q has its roots inside the circle of radius ρ, and Re S(z)M(z) < 0 on that
circle, then the method converges at the rate ρ on every function of the class.
"""

from typing import NamedTuple

import numpy as np

from momentumscan.bench.regions.worst_case.polynomials import Array, convolve, evaluate_at, get_derivative
from momentumscan.bench.regions.worst_case.transfer import SUM_ERROR, Transfer, get_circle_offset

SUBDIVISIONS = 8  # of a frequency interval on which the sign is not yet proved
MAX_DEPTH = 16  # of the recursive subdivision
MAX_INTERVALS = 2048  # unproved intervals per tuning
BATCH_SIZE = 1024  # tunings; the arrays then fit the CPU cache


class Multipliers(NamedTuple):
    """A row for each tuning. On the circle of radius ρ, M = 1 − Σ weight·exp(iτω), so a weight is h_τ ρ^τ."""

    lags: Array
    weights: Array

    def take_rows(self, rows: Array | slice) -> "Multipliers":
        return Multipliers(self.lags[rows], self.weights[rows])

    def drop_zeros(self) -> "Multipliers":
        """Move the zero weights to the end of each row, and drop the columns that are all zero."""
        count = np.count_nonzero(self.weights, 1).max(initial=0)
        order = np.argsort(self.weights == 0, axis=1, stable=True)[:, :count]
        return Multipliers(np.take_along_axis(self.lags, order, 1), np.take_along_axis(self.weights, order, 1))

    def evaluate_at(self, frequency: Array) -> Array:
        M = np.ones(np.broadcast_shapes((len(self.lags), 1), frequency.shape), complex)
        for lag, weight in zip(self.lags.T, self.weights.T, strict=True):
            M -= weight[:, None] * np.exp(1j * lag[:, None] * frequency)
        return M


def verify_multipliers(tunings: Transfer, multipliers: Multipliers, radius: Array) -> Array:
    """Return whether h ≥ 0, Σ h_τ ≤ 1, Σ h_τ ρ^(2τ) ≤ 1 and Re SM < 0 on |z| = ρ, allowing for rounding errors."""
    lags, weights = multipliers = multipliers.drop_zeros()
    valid = np.asarray((weights >= 0).all(axis=1))
    for sign in (1, -1):
        valid &= (weights * radius[:, None] ** (sign * lags * (weights > 0))).sum(axis=1) <= 1 - SUM_ERROR
    rows = np.flatnonzero(valid)
    for part in np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE)):
        valid[part] = _verify_negative(tunings[part], multipliers.take_rows(part).drop_zeros(), radius[part])
    return np.asarray(valid)


def _verify_negative(tunings: Transfer, multipliers: Multipliers, radius: Array) -> Array:
    """Prove F = Re SM < 0 on [0, π], with F ≤ max(F(a), F(b)) + (b − a)²/8 · max |F″| on each interval [a, b]."""
    tunings = tunings.scale_to_circle(radius)
    # |z − 1| ≤ ω and |dz/dω| = 1, so the polynomials S0, S1 and S2 in |z − 1| bound |S|, |S′| and |S″|.
    S0 = convolve(abs(tunings.P) + SUM_ERROR * tunings.P_scale, abs(tunings.Q) + SUM_ERROR * tunings.Q_scale)
    S1 = get_derivative(S0)
    S2 = get_derivative(S1) + S1
    total, M1, M2 = ((multipliers.weights * abs(multipliers.lags) ** k).sum(axis=1, keepdims=True) for k in range(3))

    valid, rows, low, width = np.ones(len(tunings), bool), np.arange(len(tunings)), np.zeros(len(tunings)), 3.1416
    for _ in range(MAX_DEPTH):
        width /= SUBDIVISIONS
        frequency = low[:, None] + width * np.arange(SUBDIVISIONS + 1)
        S, error = tunings[rows].evaluate_with_error(get_circle_offset(frequency))
        F = (S * multipliers.take_rows(rows).evaluate_at(frequency)).real + error * (4 + M1[rows])
        valid[rows[~(F < 0).all(axis=1)]] = False

        high, distance = frequency[:, 1:], np.minimum(frequency[:, 1:], 2)
        M0 = np.minimum(1 - total[rows] + M1[rows] * high + SUM_ERROR, 2)
        F2_bound = evaluate_at(S2[rows], distance) * M0
        F2_bound += evaluate_at(2 * S1[rows] * M1[rows] + S0[rows] * M2[rows], distance)
        unproved, part = np.nonzero(~(np.maximum(F[:, :-1], F[:, 1:]) + 1.001 * width**2 / 8 * F2_bound < 0))
        valid &= np.bincount(rows[unproved], minlength=len(valid)) <= MAX_INTERVALS
        unproved, part = unproved[valid[rows[unproved]]], part[valid[rows[unproved]]]
        rows, low = rows[unproved], frequency[unproved, part]
        if not len(rows):
            break
    valid[rows] = False
    return valid
