"""The transfer function n(z)/d(z) of a linear method, from the gradients to the points at which they are evaluated.

With P = Ln − d and Q = d − μn, every verdict is a condition on S(z) = conj(Q(z))·P(z). The coefficients are those
of powers of z − 1: with a small step size the roots are near z = 1, where powers of z would cancel.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from momentumscan.bench.dynamics.linear import LinearMethod, NotLinear
from momentumscan.bench.regions.exact.rational import Surd, evaluate_exactly
from momentumscan.bench.regions.worst_case.polynomials import Array, compose_affine, convolve, evaluate_at, find_roots
from momentumscan.methods.formula import evaluate_formula

SUM_ERROR = 1e-13  # bound on the rounding error of Σxᵢ, relative to Σ|xᵢ|: 450 machine epsilons
MAX_COEFFICIENT = 1e100  # prevents overflow in products
_evaluate_float = partial(evaluate_formula, number=np.float64)

type Evaluator = Callable[[str, Mapping[str, Array]], Array]
type Violations = dict[str, Array]  # maps the description of a violated assumption to a mask of tunings


@dataclass(frozen=True)
class Transfer:
    """P and Q, one row per tuning. A coefficient's `scale` is the sum of the absolute values of its terms."""

    P: Array
    Q: Array
    P_scale: Array
    Q_scale: Array
    ratio: Array  # μ/L

    def __len__(self) -> int:
        return len(self.P)

    def __getitem__(self, rows: Any) -> "Transfer":
        return Transfer(self.P[rows], self.Q[rows], self.P_scale[rows], self.Q_scale[rows], self.ratio[rows])

    def scale_to_circle(self, radius: Array) -> "Transfer":
        """Return P(radius·z) and Q(radius·z), which maps the circle |z| = radius to the unit circle."""
        P, Q = (compose_affine(each, radius - 1, radius) for each in (self.P, self.Q))
        P_scale, Q_scale = (compose_affine(each, abs(radius - 1), radius) for each in (self.P_scale, self.Q_scale))
        return Transfer(P, Q, P_scale, Q_scale, self.ratio)

    def evaluate_with_error(self, offset: Array) -> tuple[Array, Array]:
        """Return S at z = 1 + offset, and a bound on its rounding error."""
        P, Q, distance = evaluate_at(self.P, offset), evaluate_at(self.Q, offset), abs(offset)
        P_error, Q_error = (SUM_ERROR * evaluate_at(scale, distance) for scale in (self.P_scale, self.Q_scale))
        return Q.conj() * P, P_error * (abs(Q) + Q_error) + Q_error * abs(P) + 1e-290

    def evaluate_on_grid(self, offset: Array) -> Array:
        """Return S at z = 1 + offset, with the same offsets for all tunings, as one matrix product."""
        return np.asarray((self.get_coefficients() @ self.get_basis(offset).view(float)).view(complex))

    def get_basis(self, offset: Array) -> Array:
        """Return conj(offset)ⁱ·offsetʲ, in the order of `get_coefficients`."""
        powers = offset ** np.arange(self.P.shape[1])[:, None]
        return np.asarray((powers.conj()[:, None] * powers).reshape(-1, len(offset)))

    def get_coefficients(self) -> Array:
        """Return the coefficients QᵢPⱼ of S."""
        return np.asarray((self.Q[:, :, None] * self.P[:, None, :]).reshape(-1, self.P.shape[1] ** 2))


def get_circle_offset(frequency: Array) -> Array:
    """Return exp(iω) − 1, to full precision at small ω too."""
    return np.asarray(-2 * np.sin(frequency / 2) ** 2 + 1j * np.sin(frequency))


def evaluate_row(formulas: Sequence[str], values: Mapping[str, Array], evaluator: Evaluator = _evaluate_float) -> Array:
    """Evaluate a matrix row at each tuning. `values` has arrays of equal length, including `L`."""
    return np.stack([np.broadcast_to(evaluator(each, values), len(values["L"])) for each in formulas], axis=1)


def compute_transfer(method: LinearMethod, values: Mapping[str, Array]) -> tuple[Transfer, Violations]:
    """Return the polynomials of each tuning, and the assumptions of the theory that some tunings violate."""
    n, d, n_scale, d_scale, violations = _compute_polynomials(*evaluate_matrices(method, values), SUM_ERROR)
    mu, L = values["mu"][:, None], values["L"][:, None]
    tunings = Transfer(L * n - d, d - mu * n, L * n_scale + d_scale, d_scale + mu * n_scale, (mu / L)[:, 0])
    overflows = np.asarray(~(tunings.P_scale < MAX_COEFFICIENT).all(axis=1))
    return tunings, {"its coefficients are too large, or not finite": overflows} | violations


def compute_exact_transfer(method: LinearMethod, values: Mapping[str, Array]) -> tuple[Array, Array]:
    """Return n and d by powers of z, as Fractions. Raise `ArithmeticError` if an entry is not rational."""
    surds = {name: np.frompyfunc(Surd.from_number, 1, 1)(column) for name, column in values.items()}
    n, d, _, _, violations = _compute_polynomials(*evaluate_matrices(method, surds, evaluate_exactly), 0)
    for reason in (reason for reason, mask in violations.items() if mask.any()):
        raise NotLinear(f"in exact arithmetic {reason}")
    return compose_affine(n, -1), compose_affine(d, -1)


def evaluate_matrices(
    method: LinearMethod, values: Mapping[str, Array], evaluator: Evaluator = _evaluate_float
) -> tuple[Array, Array, Array, Array]:
    """Return A, B, C and E at each tuning."""
    A = np.stack([evaluate_row(each, values, evaluator) for each in method.A], axis=1)
    B, C, E = (evaluate_row(formulas, values, evaluator) for formulas in (method.B, method.C, method.E))
    return A, B, C, E


def _compute_polynomials(
    A: Array, B: Array, C: Array, E: Array, rtol: float
) -> tuple[Array, Array, Array, Array, Violations]:
    """Return n, d, their scales, and the tunings whose fixed point is not the minimiser."""
    identity, outputs = np.eye(A.shape[1], dtype=int), np.stack([C, E], axis=1)
    d, rows = _compute_resolvent(A - identity, outputs, -1)
    d_scale, rows_scale = _compute_resolvent(abs(A) + identity, abs(outputs), 1)

    def is_zero(value: Array, scale: Array) -> Array:
        return np.asarray(~(abs(value) > rtol * scale).reshape(len(A), -1).any(axis=1))

    # An unused accumulator or a stored start is a common factor z − 1 of all four arrays. Replace it by z.
    for _ in range(A.shape[1] - 1):
        unused = is_zero(d[:, :2], d_scale[:, :2]) & is_zero(rows[:, 0], rows_scale[:, 0])
        for array in (d, rows, d_scale, rows_scale):
            array[unused, 0] = 0
            array[unused] += np.roll(array[unused], -1, axis=1)
    has_pole = is_zero(d[:, 0], d_scale[:, 0])
    same_output = is_zero(rows[:, 0, 0] - rows[:, 0, 1], rows_scale[:, 0].sum(1))
    violations = {
        "it has a fixed point where the gradient is not 0, as with weight decay": ~has_pole,
        "at a fixed point, its iterate differs from the point where it evaluates the gradient": ~same_output,
    }
    d[:, 0] = d_scale[:, 0] = 0
    n, n_scale = (rows[:, :, 0] * B[:, None]).sum(axis=2), (rows_scale[:, :, 0] * abs(B)[:, None]).sum(axis=2)
    return n, d, n_scale, d_scale, violations


def _compute_resolvent(M: Array, outputs: Array, sign: int) -> tuple[Array, Array]:
    """Return det(x − M) and outputs·adj(x − M) by Faddeev and LeVerrier's recurrence. With `sign` 1 no term cancels."""
    order, identity = M.shape[1], np.eye(M.shape[1], dtype=int)
    determinant, rows, adjugate = [np.ones(len(M), M.dtype)], [0 * outputs], identity
    for power in range(1, order + 1):
        rows.append(outputs @ adjugate)
        adjugate = M @ adjugate
        determinant.append(sign * np.einsum("nii->n", adjugate) / power)
        adjugate = adjugate + determinant[-1][:, None, None] * identity
    return np.stack(determinant[::-1], axis=1), np.stack(rows[::-1], axis=1)


def compute_quadratic_rate(tunings: Transfer) -> tuple[Array, Array]:
    """Return the worst rate on quadratics, and the t in [0, 1] whose curvature μ + t(L − μ) attains it."""

    def get_radius(tunings: Transfer, t: Array) -> Array:
        return np.asarray(abs(1 + find_roots((1 - t[:, None]) * tunings.Q - t[:, None] * tunings.P)).max(axis=1))

    at_mu, at_L = (get_radius(tunings, np.full(len(tunings), end)) for end in (0.0, 1.0))
    rate, worst_t = np.maximum(at_mu, at_L), (at_L > at_mu).astype(float)
    # Up to degree 2 the stable polynomials form a convex set, so t = 0 and t = 1 suffice. For higher degrees,
    # test the midpoints between the values of t at which a root crosses the circle |z| = rate.
    active = np.flatnonzero((rate > 0) & (rate < 1e6) & (tunings.P.shape[1] > 3))
    for _ in range(30):
        if not len(active):
            break
        crossings, old_rate = _find_crossings(tunings[active].scale_to_circle(rate[active] * (1 + 1e-10))), rate[active]
        for t in ((crossings[:, 1:] + crossings[:, :-1]) / 2).T:
            rows, t = active[~np.isnan(t)], t[~np.isnan(t)]
            radius = get_radius(tunings[rows], t)
            worst_t[rows], rate[rows] = np.where(radius > rate[rows], t, worst_t[rows]), np.maximum(radius, rate[rows])
        active = active[rate[active] > old_rate * (1 + 1e-10)]
    return rate, worst_t


def _find_crossings(tunings: Transfer) -> Array:
    """Return the t in (0, 1) at which (1 − t)Q − tP has a complex root with |z| = 1, sorted and padded with NaN."""
    degree = tunings.P.shape[1] - 1
    # With z − 1 = 2s/(1 − s) the circle is the axis s = iu, and Im S is u times a polynomial in s² = −u².
    terms = [np.polynomial.polynomial.polypow([1, -1], degree - power) * 2**power for power in range(degree + 1)]
    bilinear = np.array([np.pad(each, (power, 0)) for power, each in enumerate(terms)])
    S = convolve(tunings.P @ bilinear, tunings.Q @ bilinear * (-1) ** np.arange(degree + 1))
    squares = find_roots(S[:, 1::2])
    s = 1j * np.sqrt(abs(squares))
    P, Q = evaluate_at(tunings.P, 2 * s / (1 - s)), evaluate_at(tunings.Q, 2 * s / (1 - s))
    with np.errstate(all="ignore"):
        t = (Q / (P + Q)).real
    return np.sort(np.where((squares.imag == 0) & (squares.real < 0) & (t > 0) & (t < 1), t, np.nan))
