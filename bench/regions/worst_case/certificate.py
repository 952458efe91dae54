"""Verify one tuning's verdict in rational arithmetic. Floating point only supplies candidate certificates."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import TypedDict

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly

from momentumscan.bench.regions.worst_case.polynomials import Array, compose_affine, is_schur_stable
from momentumscan.bench.regions.worst_case.rates import FIRST_RATE_LAG
from momentumscan.bench.regions.worst_case.search import search_multipliers
from momentumscan.bench.regions.worst_case.transfer import Transfer, compute_quadratic_rate
from momentumscan.bench.regions.worst_case.verdicts import MAX_LAGS, Decisions, Verdict

PI = Fraction("3.14159265358979323846264338327950288")  # within 1e-35
DIGITS = (1, 2, 3, 4, 6, 9, 13)  # decimal places to try in order, so that the shortest certificate is found


class Certificate(TypedDict, total=False):
    """Numbers are strings that `Fraction` parses. For the verdict `open` it has only `fractions`, `n` and `d`."""

    fractions: dict[str, str]  # the parameters
    n: list[str]  # by increasing power of z, like d
    d: list[str]
    curvature: str  # unstable: the curvature of a quadratic on which it fails
    period: int  # cycles: K, where the cycle is exp(2πi·turns·k/K)
    turns: int
    multiplier: dict[str, str]  # converges: h by lag
    rate: str  # with rates=True: the ρ that `rate_multiplier` proves
    rate_multiplier: dict[str, str]


class ExactTransfer:
    """One tuning's P = Ln − d and Q = d − μn, as Fractions by increasing power of z."""

    def __init__(self, n: Array, d: Array, mu: Fraction, L: Fraction) -> None:
        self.P, self.Q, self.mu, self.L = L * n - d, d - mu * n, mu, L

    def is_unstable(self, t: Fraction) -> bool:
        """Return whether d − λn has a root with |z| ≥ 1 at the curvature λ = μ + t(L − μ), where 0 ≤ t ≤ 1."""
        return 0 <= t <= 1 and not is_schur_stable(((1 - t) * self.Q - t * self.P)[None])[0]

    def verify_multiplier(self, h: Mapping[int, Fraction], rate: Fraction = Fraction(1)) -> bool:
        """Return whether M(z) = 1 − Σ h_τ z^τ meets the conditions in `multipliers` for ρ = `rate`."""
        budgets = sum(h.values()), sum(weight * rate ** (2 * lag) for lag, weight in h.items())
        if 0 in h or min(h.values(), default=0) < 0 or max(budgets) > 1:
            return False
        P, Q = (compose_affine(each[None], 0, rate) for each in (self.P, self.Q))
        M = {0: Fraction(1)} | {lag: -weight * rate**lag for lag, weight in h.items()}
        return bool(is_schur_stable(Q)[0]) and _is_negative(_expand_real_part(P[0], Q[0], M), Fraction(-1), Fraction(1))

    def verify_cycle(self, period: int, turns: int) -> bool:
        """Whether Re S(wᵃ)(1 − w) and Re S(wᵃ)(1 − 1/w) are both positive, at w = exp(2πi/K)."""
        angle, error = (2 * PI / period).limit_denominator(10**30), Fraction(1, 10**25)
        series = sum(((-(angle**2)) ** k / math.factorial(2 * k) for k in range(20)), Fraction(0))
        cosine = series.limit_denominator(10**30)
        sides = (_expand_real_part(self.P, self.Q, {0: Fraction(-1), lag: Fraction(1)}, turns) for lag in (1, -1))
        return period >= 3 and all(_is_negative(side, cosine - error, cosine + error) for side in sides)


def certify_verdict(transfer: ExactTransfer, decisions: Decisions, rate: float | None) -> tuple[Verdict, Certificate]:
    """Return the verdict that is verified exactly, and its certificate. Also try to prove `rate`, rounded up."""
    tunings, (period, turns) = decisions.tunings, decisions.polygon[0].tolist()
    worst = Fraction(compute_quadratic_rate(tunings)[1][0])
    for t in (Fraction(1), Fraction(0), *(round(worst, digits) for digits in DIGITS)):
        if transfer.is_unstable(t):
            return Verdict.unstable, {"curvature": str(transfer.mu + t * (transfer.L - transfer.mu))}
    if period and transfer.verify_cycle(period, turns):
        return Verdict.cycles, {"period": period, "turns": turns}
    if (h := _find_exact_multiplier(transfer, tunings, Fraction(1))) is None:
        return Verdict.open, {}
    certificate: Certificate = {"multiplier": h}
    if rate is not None and rate < 1:
        scale = 10 ** math.ceil(4 - math.log10(1 - rate))
        rate_bound = Fraction(math.ceil(rate * scale), scale)
        if (h := _find_exact_multiplier(transfer, tunings, rate_bound)) is not None:
            certificate |= {"rate": str(rate_bound), "rate_multiplier": h}
    return Verdict.converges, certificate


def _find_exact_multiplier(transfer: ExactTransfer, tunings: Transfer, rate: Fraction) -> dict[str, str] | None:
    if transfer.verify_multiplier({}, rate):
        return {}
    for max_lag in sorted({*MAX_LAGS, FIRST_RATE_LAG}):
        (lags, weights), margin = search_multipliers(tunings, np.array([float(rate)]), max_lag)
        exact = {int(lag): Fraction(w) / rate ** int(lag) for lag, w in zip(lags[0], weights[0], strict=True) if w}
        for digits in DIGITS if margin[0] > 0 else ():
            h = {lag: Fraction(math.floor(weight * 10**digits), 10**digits) for lag, weight in exact.items()}
            if transfer.verify_multiplier(h, rate):
                return {str(lag): str(weight) for lag, weight in h.items() if weight}
    return None


def _expand_real_part(P: Array, Q: Array, M: Mapping[int, Fraction], turns: int = 1) -> Array:
    """Return Re conj(Q(wᵃ))·P(wᵃ)·Σ M_τ w^τ on the unit circle, as a polynomial in Re w."""
    cosines = np.full(turns * len(P) + max(map(abs, M)), Fraction(0))
    for power, coefficient in enumerate(np.convolve(P, Q[::-1]), 1 - len(Q)):
        for lag, weight in M.items():
            cosines[abs(turns * power + lag)] += coefficient * weight
    return np.asarray(cheb2poly(cosines))


def _is_negative(polynomial: Array, low: Fraction, high: Fraction, depth: int = 100) -> bool:
    """Prove polynomial < 0 on [low, high]: all Bernstein coefficients are negative, or so on both halves."""
    on_unit_interval = compose_affine(polynomial[None], low, high - low)
    bernstein = compose_affine(on_unit_interval[:, ::-1], 1)[0]  # up to positive factors
    if bernstein.max() < 0:
        return True
    if max(bernstein[0], bernstein[-1]) >= 0 or not depth:
        return False
    middle = (low + high) / 2
    return _is_negative(polynomial, low, middle, depth - 1) and _is_negative(polynomial, middle, high, depth - 1)
