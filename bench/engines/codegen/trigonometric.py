"""Trigonometric functions of a float64, from IEEE operations alone."""

import math
from functools import cache

from momentumscan.bench.engines.codegen.builder import FLOAT64, INT64, Value, Variable, call_intrinsic, clamp, select
from momentumscan.bench.engines.codegen.exponential import (
    add_exactly,
    copy_sign,
    evaluate_polynomial,
    fma,
    multiply_exactly,
    split_float,
)
from momentumscan.bench.engines.codegen.memory import Buffer

_HALF_PI = math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33  # their sum has 160 correct bits
_MAX_DIRECT_ARGUMENT = 2.0**30
_DIGIT_BITS, _DIGIT_COUNT, _TABLE_LENGTH = 32, 8, 42


@cache
def _format_table() -> str:
    """Return the digits of 2/π in base 2³² as an LLVM constant. The first stands for 2⁰."""
    one = 1 << _DIGIT_BITS * (_TABLE_LENGTH + 2)
    quarter_pi = sum(  # Machin's formula
        weight * (-1) ** n * (one // ((2 * n + 1) * base ** (2 * n + 1)))
        for weight, base in ((4, 5), (-1, 239))
        for n in range(one.bit_length() // (2 * base.bit_length() - 2))
    )
    ratio = one * one // (2 * quarter_pi)
    digits = [ratio * 2 ** (_DIGIT_BITS * index) // one % 2**_DIGIT_BITS for index in range(_TABLE_LENGTH)]
    return f"@two_over_pi = private constant [{_TABLE_LENGTH} x double] [{', '.join(f'double {d}.0' for d in digits)}]"


def _round_to_integer(x: Value) -> Value:
    return call_intrinsic("rint", x)


def _reduce_large_argument(x: Value) -> tuple[Value, Value, Value]:
    """Payne and Hanek's reduction: multiply by only those digits of 2/π that affect x·2/π modulo 4."""
    builder = x.builder
    builder.declarations[_format_table()] = None
    table, exponent = Buffer(builder, "@two_over_pi", FLOAT64), split_float(abs(x), 1)[1].astype(INT64)
    first_digit = clamp(exponent - 54, 0, 1000) // _DIGIT_BITS
    scaled = Variable.holding(x * ((1023 - first_digit * _DIGIT_BITS) << 52).view(FLOAT64))
    quadrant, high, low = (Variable.holding(x.coerce(0), x.is_varying) for _ in range(3))
    with builder.open_range(_DIGIT_COUNT) as index:
        for term in multiply_exactly(scaled.load(), table.load(first_digit + index)):
            total, error = add_exactly(high.load(), term - 4 * _round_to_integer(term * 0.25))
            quadrant.store(quadrant.load() + _round_to_integer(total))
            for variable, part in zip((high, low), add_exactly(total - _round_to_integer(total), low.load() + error)):  # noqa: B905
                variable.store(part)
        scaled.store(scaled.load() * 2.0**-_DIGIT_BITS)
    angle, error = multiply_exactly(high.load(), _HALF_PI[0])
    return quadrant.load(), angle, error + fma(high.load(), _HALF_PI[1], low.load() * _HALF_PI[0])


def _reduce_argument(x: Value) -> list[Value]:
    """Return an integer n, and the pair x − n·π/2 of magnitude at most π/4."""
    builder, n = x.builder, _round_to_integer(x * (2 / math.pi))
    product, product_error = multiply_exactly(n, -_HALF_PI[1])
    high, error = add_exactly(fma(n, -_HALF_PI[0], x), product)
    direct, is_large = (n, high, error + fma(n, -_HALF_PI[2], product_error)), abs(x) > _MAX_DIRECT_ARGUMENT
    with builder.hoist_to(x.depth):
        results = [Variable.holding(value) for value in direct]
        with builder.open_branch(builder.count_lanes(is_large) > 0):
            for result, large, small in zip(results, _reduce_large_argument(x), direct, strict=True):
                result.store(select(is_large, large, small))
        return [result.load() for result in results]


def compute_sin(x: Value, quarter_turns: int = 0) -> Value:
    """Return sin(x + `quarter_turns`·π/2)."""
    n, high, low = x.builder.memoize(("reduced angle", x.name, x.is_varying), lambda: _reduce_argument(x))
    square = high * high
    sin_tail, cos_tail = (
        evaluate_polynomial(square, [(-1) ** (power // 2) / math.factorial(power) for power in range(first, 18, 2)])
        for first in (3, 4)
    )
    sin = high + fma(square * high, sin_tail, fma(-0.5 * square, low, low))
    cos = 1 + fma(-0.5 * high, high, fma(square * square, cos_tail, -high * low))
    bits = (n + (1.5 * 2.0**52 + quarter_turns)).view(INT64)  # its lowest bits are the quadrant
    result = (select((bits & 1).equals(0), sin, cos).view(INT64) ^ ((bits & 2) << 62)).view(FLOAT64)
    return result if quarter_turns else select(x.equals(0), x, result)


def compute_cos(x: Value) -> Value:
    return compute_sin(x, quarter_turns=1)


def compute_atan2(y: Value, x: Value) -> Value:
    is_steep = abs(y) > abs(x)
    ratio = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x))
    ratio = select(abs(x).equals(abs(y)), select(x.equals(0), x.coerce(0), 1), ratio)  # 0/0 and ∞/∞
    is_shifted = ratio > 0.5
    t = select(is_shifted, (ratio - 1) / (ratio + 1), ratio)
    angle = fma(t * t * t, evaluate_polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(1, 27)]), t)
    for condition, turns, sign in ((is_shifted, 0.5, 1), (is_steep, 1, -1), (x.view(INT64) < 0, 2, -1)):
        angle = select(condition, turns * _HALF_PI[0] + fma(angle, sign, turns * _HALF_PI[1]), angle)
    return copy_sign(angle, y)


def _compute_complement(x: Value) -> Value:
    return call_intrinsic("sqrt", fma(-x, x, 1))


def compute_asin(x: Value) -> Value:
    return compute_atan2(x, _compute_complement(x))


def compute_acos(x: Value) -> Value:
    return compute_atan2(_compute_complement(x), x)
