"""JAX's elementwise primitives on single values, with XLA's results for special values."""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from momentumscan.bench.dynamics.graph import Operation
from momentumscan.bench.engines.codegen import UnsupportedProgramError, exponential, trigonometric
from momentumscan.bench.engines.codegen.builder import BOOL, FLOAT64, INT64, Value, Variable, call_intrinsic, select

type Rule = Callable[..., Value]


def compute_extremum(is_preferred: Rule, a: Value, b: Value) -> Value:
    """Return `a` if `is_preferred(a, b)`, and otherwise `b`. Either one's NaN is propagated."""
    result = select(is_preferred(a, b), a, b)
    return select(a.is_nan(), a, result) if a.dtype.kind == "f" else result


compute_max, compute_min = partial(compute_extremum, operator.gt), partial(compute_extremum, operator.lt)


def _compute_float_remainder(a: Value, b: Value) -> Value:
    """C's `fmod`, by long division: each quotient is cut to 40 bits, so that every subtraction is exact."""
    builder, divisor = a.builder, abs(b)
    remainder = Variable.holding(select((abs(a) < math.inf) & (divisor > 0), abs(a), math.nan), b.is_varying)
    with builder.open_loop(hoists=False) as exit_unless:
        dividend = remainder.load()
        exit_unless(builder.count_lanes(is_large := abs(dividend) >= divisor) > 0)
        multiple = select(abs(dividend / divisor) < math.inf, divisor, divisor * 2.0**1000)
        multiple = select(abs(dividend / multiple) < math.inf, multiple, multiple * 2.0**100)
        quotient = call_intrinsic("trunc", ((dividend / multiple).view(INT64) & -(1 << 13)).view(FLOAT64))
        remainder.store(select(is_large, exponential.fma(-quotient, multiple, dividend), dividend))
    result = remainder.load()
    return exponential.copy_sign(select(result < 0, result + divisor, result), a)


def _divide(a: Value, b: Value, is_remainder: bool = False) -> Value:
    if a.dtype.kind == "f":
        return _in_float64(_compute_float_remainder)(a, b) if is_remainder else a / b
    is_zero = b.equals(0)
    is_negation = b.equals(-1) if b.dtype.kind == "i" else b.builder.get_constant(False, BOOL)  # it can overflow
    divisor = select(is_zero | is_negation, 1, b)
    if is_remainder:
        return select(is_zero, a, a % divisor)
    return select(is_zero, ~b.coerce(0), select(is_negation, -a, a // divisor))


def _shift(shift: Rule, kind: str, a: Value, b: Value) -> Value:
    """Shift `a` as a signed or an unsigned integer, by any number of bits."""
    size = a.dtype.itemsize
    is_in_range = b.view(f"u{size}") < 8 * size
    result = shift(a.view(f"{kind}{size}"), select(is_in_range, b, 8 * size - 1).view(f"{kind}{size}"))
    return (result if kind == "i" else select(is_in_range, result, 0)).view(a.dtype)


def _convert(x: Value, dtype: np.dtype) -> Value:
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    is_above = x >= float(limits.max)
    in_range = select(x.is_nan() | is_above, 0, select(x < float(limits.min), float(limits.min), x))
    return select(is_above, limits.max, in_range.astype(dtype))


def _raise_to_integer(x: Value, exponent: int) -> Value:
    if exponent < 0:
        return 1 / _raise_to_integer(x, -exponent)
    if exponent < 2:
        return x if exponent else x.coerce(1)
    square = _raise_to_integer(x * x, exponent // 2)
    return x * square if exponent % 2 else square


def _raise_to_power(x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        raise UnsupportedProgramError("primitive pow on integers")
    return exponential.compute_pow(x, y)


def _round(x: Value, rounds_to_even: bool) -> Value:
    if rounds_to_even:
        return call_intrinsic("rint", x)
    truncated = call_intrinsic("trunc", x)
    return select(abs(x - truncated) >= 0.5, truncated + exponential.copy_sign(1, x), truncated)


def select_case(index: Value, *cases: Value) -> Value:
    """Return `cases[index]`, or the nearest case if `index` is out of range."""
    if index.dtype == BOOL:
        return select(index, cases[-1], cases[0])
    result = cases[0]
    for case_index, case in enumerate(cases[1:], 1):
        result = select(index >= case_index, case, result)
    return result


def _in_float64(rule: Rule) -> Rule:
    return lambda *values: rule(*(value.astype(FLOAT64) for value in values)).astype(values[0].dtype)


ARITHMETIC_RULES: dict[str, Rule] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor", "lt", "le", "gt", "ge")},
    **{name: partial(call_intrinsic, name) for name in ("floor", "ceil", "sqrt")},
    **dict.fromkeys(("copy", "stop_gradient", "name"), lambda x: x),
    "add_any": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "eq": Value.equals,
    "ne": Value.differs_from,
    "div": _divide,
    "rem": partial(_divide, is_remainder=True),
    "max": compute_max,
    "min": compute_min,
    "clamp": lambda low, x, high: compute_min(compute_max(x, low), high),
    "select_n": select_case,
    "sign": lambda x: select(x > 0, 1, select(x < 0, ~x.coerce(0) if x.dtype.kind != "f" else -1, x)),
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "rsqrt": lambda x: 1 / call_intrinsic("sqrt", x),
    "is_finite": lambda x: abs(x) < math.inf,
    "population_count": partial(call_intrinsic, "ctpop"),
    "shift_left": partial(_shift, operator.lshift, "u"),
    "shift_right_logical": partial(_shift, operator.rshift, "u"),
    "shift_right_arithmetic": partial(_shift, operator.rshift, "i"),
}
TRANSCENDENTAL_RULES: dict[str, Rule] = {
    "exp": exponential.compute_exp,
    "exp2": exponential.compute_exp2,
    "expm1": exponential.compute_expm1,
    "log": exponential.compute_log,
    "log2": lambda x: exponential.compute_log(x) / exponential.LN2[0],
    "log1p": exponential.compute_log1p,
    "pow": _raise_to_power,
    "cbrt": exponential.compute_cbrt,
    "logistic": exponential.compute_logistic,
    "sinh": exponential.compute_sinh,
    "cosh": exponential.compute_cosh,
    "tanh": exponential.compute_tanh,
    "asinh": exponential.compute_asinh,
    "acosh": exponential.compute_acosh,
    "atanh": exponential.compute_atanh,
    "erf": exponential.compute_erf,
    "erfc": exponential.compute_erfc,
    "sin": _in_float64(trigonometric.compute_sin),
    "cos": _in_float64(trigonometric.compute_cos),
    "tan": _in_float64(lambda x: trigonometric.compute_sin(x) / trigonometric.compute_cos(x)),
    "asin": _in_float64(trigonometric.compute_asin),
    "acos": _in_float64(trigonometric.compute_acos),
    "atan": _in_float64(lambda x: trigonometric.compute_atan2(x, x.coerce(1))),
    "atan2": _in_float64(trigonometric.compute_atan2),
}
_RULES = ARITHMETIC_RULES | TRANSCENDENTAL_RULES


def get_elementwise_rule(operation: Operation) -> Rule | None:
    """Return the function that applies a primitive to one element of each operand, or None if it is not elementwise.

    A shortcut that changes a result's bits may depend on the operation, but never on whether its arrays are unrolled.
    """
    name, parameters = operation.name, operation.parameters
    has_scalar_operand = len(operation.inputs) == 2 and not operation.inputs[1].shape
    constant = operation.inputs[1].constant if has_scalar_operand else None
    match name:
        case "convert_element_type":
            return partial(_convert, dtype=parameters["new_dtype"])
        case "integer_pow":
            return partial(_raise_to_integer, exponent=parameters["y"])
        case "round":
            return partial(_round, rounds_to_even=bool(parameters["rounding_method"]))
        case "max" | "min" if constant is not None:
            return lambda x, bound: _RULES[name](bound, x)  # the test for NaN is then folded
        case "pow" if constant == 2:
            return lambda x, _: x * x
        case "pow" if constant == 0.5:
            return lambda x, _: select(x.equals(-math.inf), math.inf, abs(call_intrinsic("sqrt", x)))
        case "div" if has_scalar_operand and operation.outputs[0].size > 1 and operation.outputs[0].dtype.kind == "f":
            return lambda x, divisor: x * (1 / divisor)  # as XLA does
    return _RULES.get(name)
