"""Exponentials, logarithms and powers from IEEE operations alone, so that they vectorise and agree on every device.

A pair (high, low) stands for the unevaluated sum of two floats, which has about twice the precision of one.
"""

import math
from collections.abc import Sequence

import numpy as np

from momentumscan.bench.engines.codegen.builder import (
    FLOAT64,
    INT32,
    INT64,
    Operand,
    Value,
    call_intrinsic,
    clamp,
    select,
)

LN2 = math.log(2), 2.3190468138462996e-17
_TWO_THIRDS = 2 / 3, 3.700743415417188e-17


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """Return a·b + c with a single rounding."""
    return call_intrinsic("fma", a, b, c)


def copy_sign(magnitude: Operand, sign: Value) -> Value:
    return call_intrinsic("copysign", magnitude, sign)


def add_exactly(a: Value, b: Operand) -> tuple[Value, Value]:
    total = a + b
    share_of_b = total - a
    return total, (a - (total - share_of_b)) + (b - share_of_b)


def multiply_exactly(a: Value, b: Operand) -> tuple[Value, Value]:
    product = a * b
    return product, fma(a, b, -product)


def evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Return Σ coefficients[n]·xⁿ. The even and the odd terms are summed separately, which halves the latency."""
    square, halves = x * x, []
    for *lower, leading in (coefficients[1::2], coefficients[::2]):
        total = x.coerce(leading)
        for coefficient in reversed(lower):
            total = fma(total, square, coefficient)
        halves.append(total)
    return fma(halves[0], x, halves[1])


def _get_ln2(dtype: np.dtype) -> tuple[float, float]:
    high = float(dtype.type(LN2[0]))
    return high, (LN2[0] - high) + LN2[1]


def _reduce_exp_argument(x: Value, bias: int) -> tuple[Value, Value, Value]:
    """Return the pair r = x − n·ln 2 with |r| ≤ ln(2)/2, and an integer whose lowest bits are n + `bias`."""
    (ln2_high, ln2_low), shift = _get_ln2(x.dtype), 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias
    shifted = fma(x, math.log2(math.e), shift)  # the addition rounds to an integer
    n = shifted - shift
    return fma(n, -ln2_high, x), n * -ln2_low, shifted.view(f"u{x.dtype.itemsize}")


def _evaluate_exp_tail(r: Value) -> Value:
    """Return (eʳ − 1 − r)/r²."""
    return evaluate_polynomial(r, [1 / math.factorial(n) for n in range(2, 14 if r.dtype == FLOAT64 else 9)])


def compute_exp(x: Value, x_low: Value | None = None) -> Value:
    limits = np.finfo(x.dtype)
    x = clamp(x, (limits.minexp - limits.nmant - 2) * LN2[0], (limits.maxexp + 1) * LN2[0])
    high, low, exponent = _reduce_exp_argument(x, 2 * (limits.maxexp - 1))
    r = high + (low if x_low is None else low + x_low)
    result = 1 + fma(r * r, _evaluate_exp_tail(r), r)
    for part in (exponent >> 1, exponent - (exponent >> 1)):  # 2ⁿ itself may overflow or be subnormal
        result *= (part << limits.nmant).view(x.dtype)
    return result


def compute_expm1(x: Value) -> Value:
    limits = np.finfo(x.dtype)
    high, low, exponent = _reduce_exp_argument(clamp(x, -40, limits.maxexp * LN2[0] + 0.25), limits.maxexp - 2)
    r, half_scale = high + low, (exponent << limits.nmant).view(x.dtype)
    tail = fma(r * r, _evaluate_exp_tail(r), (high - r) + low)
    return select(abs(x) < float(limits.eps) / 4, x, 2 * fma(tail, half_scale, fma(r, half_scale, half_scale - 0.5)))


def compute_exp2(x: Value) -> Value:
    ln2_high, ln2_low = _get_ln2(x.dtype)
    x = clamp(x, -2000, 2000)
    high, low = multiply_exactly(x, ln2_high)
    return compute_exp(high, fma(x, ln2_low, low))


def split_float(x: Value, lowest_mantissa: float) -> tuple[Value, Value]:
    """Return m and the int32 n with x = m·2ⁿ and `lowest_mantissa` ≤ m < 2·`lowest_mantissa`, for a normal x > 0."""
    limits, unsigned = np.finfo(x.dtype), f"u{x.dtype.itemsize}"
    lowest, one = (int(x.dtype.type(number).view(unsigned)) for number in (lowest_mantissa, 1))
    bits = x.view(unsigned) + (one - lowest)
    mantissa = ((bits & (1 << limits.nmant) - 1) + lowest).view(x.dtype)
    return mantissa, (bits >> limits.nmant).astype(INT32) - (limits.maxexp - 1)


def _reduce_log_argument(x: Value) -> tuple[Value, Value]:
    """Return f and n with x = (1 + f)·2ⁿ and √½ ≤ 1 + f < √2."""
    is_subnormal = x < float(np.finfo(x.dtype).tiny)
    mantissa, exponent = split_float(x * select(is_subnormal, x.coerce(2.0**60), 1), math.sqrt(0.5))
    return mantissa - 1, exponent.astype(x.dtype) - select(is_subnormal, x.coerce(60), 0)


def _handle_log_limits(x: Value, result: Value) -> Value:
    return select(x > 0, select(x < math.inf, result, x), select(x.equals(0), x.coerce(-math.inf), math.nan))


def compute_log(x: Value, correction: Operand = 0.0) -> Value:
    """Return log(x) + `correction`, by log(1 + f) = 2·atanh(s) with s = f/(2 + f)."""
    (f, n), (ln2_high, ln2_low) = _reduce_log_argument(x), _get_ln2(x.dtype)
    s, half_square = f / (2 + f), 0.5 * f * f
    series = evaluate_polynomial(s * s, [2 / power for power in range(3, 23 if x.dtype == FLOAT64 else 11, 2)])
    tail = fma(s, fma(s * s, series, half_square), fma(n, ln2_low, correction))
    return _handle_log_limits(x, fma(n, ln2_high, f - (half_square - tail)))


def compute_log1p(x: Value) -> Value:
    rounded = 1 + x
    return select(x.equals(0), x, compute_log(rounded, (x - (rounded - 1)) / rounded))


def _compute_log_pair(x: Value) -> tuple[Value, Value]:
    """Return the logarithm of a float64 to about 65 bits, as n·ln 2 + 2s + ⅔s³ + …."""
    f, n = _reduce_log_argument(x)
    denominator, denominator_low = add_exactly(f, 2.0)
    s = f / denominator
    s_low = (fma(-s, denominator, f) - s * denominator_low) / denominator
    square, square_low = multiply_exactly(s, s)
    cube, cube_low = multiply_exactly(square, s)
    cubic_term, low = multiply_exactly(cube, _TWO_THIRDS[0])
    low += fma(square_low, s, cube_low) * _TWO_THIRDS[0] + cube * _TWO_THIRDS[1] + 2 * s_low / (1 - square)
    low = fma(cube * square, evaluate_polynomial(square, [2 / power for power in range(5, 27, 2)]), low)
    high, error = multiply_exactly(n, LN2[0])
    low += fma(n, LN2[1], error)
    for term in (2 * s, cubic_term):
        high, error = add_exactly(high, term)
        low += error
    total = high + low
    return _handle_log_limits(x, total), (high - total) + low


def compute_pow(x: Value, y: Value) -> Value:
    """Follows C's `pow`. All that depends on `x` alone moves out of a loop in which only `y` changes, as Adam's βᵏ."""
    dtype, has_integer_type, x, y = x.dtype, y.dtype.kind != "f", x.astype(FLOAT64), y.astype(FLOAT64)
    log_high, log_low = _compute_log_pair(abs(x))
    if has_integer_type:  # the special cases then depend on `x` alone
        log_high, log_low = clamp(log_high, -1000, 1000), select(abs(log_high) < 1000, log_low, 0)
    high, low = multiply_exactly(y, log_high)
    low = fma(y, log_low, low)
    result = compute_exp(high, low if has_integer_type else select(abs(high) < 1000, low, 0))
    is_integer, is_even = (call_intrinsic("floor", number).equals(number) for number in (y, y * 0.5))
    sign_bit = x.view(INT64) & select(is_integer & ~is_even, x.builder.get_constant(-(2**63), INT64), 0)
    result, is_one = (result.view(INT64) | sign_bit).view(FLOAT64), y.equals(0)
    if not has_integer_type:
        result = select(~is_integer & (x < 0) & (x > -math.inf), math.nan, result)
        is_one |= x.equals(1) | x.equals(-1) & abs(y).equals(math.inf)
    return select(is_one, 1, result).astype(dtype)


def compute_cbrt(x: Value) -> Value:
    root = compute_pow(abs(x), x.coerce(1 / 3))
    refined = fma(abs(x) / (root * root) - root, 1 / 3, root)  # a Newton step corrects for the rounding of 1/3
    return copy_sign(select(refined.is_nan(), root, refined), x)


def compute_logistic(x: Value) -> Value:
    decay = compute_exp(-abs(x))
    return select(x < 0, decay, 1) / (1 + decay)


def compute_tanh(x: Value) -> Value:
    growth = compute_expm1(2 * clamp(abs(x), 0, 20))
    return copy_sign(growth / (growth + 2), x)


def _select_half_exp(x: Value, result: Value) -> Value:
    """Return exp(|x|)/2 where the other exponential is negligible, without overflowing early."""
    root = compute_exp(0.5 * abs(x))
    return select(abs(x) > 20, 0.5 * root * root, result)


def compute_sinh(x: Value) -> Value:
    growth = compute_expm1(abs(x))
    return copy_sign(_select_half_exp(x, 0.5 * (growth + growth / (growth + 1))), x)


def compute_cosh(x: Value) -> Value:
    growth = compute_exp(abs(x))
    return _select_half_exp(x, 0.5 * (growth + 1 / growth))


def compute_asinh(x: Value) -> Value:
    size = abs(x)
    excess = size + size * size / (1 + call_intrinsic("sqrt", fma(size, size, 1)))
    return copy_sign(select(size > 1e9, compute_log(size) + LN2[0], compute_log1p(excess)), x)


def compute_acosh(x: Value) -> Value:
    excess = select(x < 1, math.nan, x - 1)
    return select(x > 1e9, compute_log(x) + LN2[0], compute_log1p(excess + call_intrinsic("sqrt", excess * (x + 1))))


def compute_atanh(x: Value) -> Value:
    return copy_sign(0.5 * compute_log1p(2 * abs(x) / (1 - abs(x))), x)


def _sum_erf_series(x: Value) -> Value:
    """Accurate for |x| ≤ 1."""
    scale = 2 / math.sqrt(math.pi)
    return x * evaluate_polynomial(x * x, [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)])


def _integrate_erfc(x: Value) -> Value:
    """Return erfc(|x|) for |x| ≥ 1/2, by the trapezoidal rule with spacing 1/2 and a correction for its poles."""
    size = clamp(abs(x), 0, 30)
    square, square_error = multiply_exactly(size, size)
    total = sum((math.exp(-n * n / 4) / (square + n * n / 4) for n in range(13, 0, -1)), x.coerce(0)) + 0.5 / square
    correction = select(size < 2 * math.pi, 2 / compute_expm1(4 * math.pi * size), 0)
    return size * total / math.pi * compute_exp(-square, -square_error) - correction


def compute_erf(x: Value) -> Value:
    return select(abs(x) < 1, _sum_erf_series(x), copy_sign(1 - _integrate_erfc(x), x))


def compute_erfc(x: Value) -> Value:
    tail = _integrate_erfc(x)
    return select(abs(x) < 0.5, 1 - _sum_erf_series(x), select(x < 0, 2 - tail, tail))
