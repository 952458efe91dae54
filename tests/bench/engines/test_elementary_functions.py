"""The generated elementary functions, against mpmath for accuracy and against NumPy for special values."""

import mpmath
import numpy as np
import pytest
from jax import lax
from scipy import special

RANDOM = np.random.default_rng(0)
SPECIAL = [
    0,
    0.5,
    1,
    2,
    3,
    1e-310,
    5e-324,
    1e-40,
    1e-20,
    88.7,
    89.3,
    709.7,
    710.4,
    745.1,
    1e22,
    1.7e308,
    np.inf,
    np.nan,
]
SPECIAL = np.array([*SPECIAL, *np.negative(SPECIAL)])
HARDEST_ANGLE = 6381956970095103 * 2.0**797  # the float64 that is nearest to a multiple of π/2


def sample_uniform(low, high):
    return RANDOM.uniform(low, high, 300)


def sample_magnitudes(low, high, is_signed=True):
    return 10 ** sample_uniform(low, high) * (RANDOM.choice([-1, 1], 300) if is_signed else 1)


ANGLES = [sample_uniform(-7, 7), sample_magnitudes(-9, 12), sample_magnitudes(9, 308), np.pi / 2 * np.arange(99.0)]
ANGLES += [[HARDEST_ANGLE]]
EXPONENTS = [sample_uniform(-2, 2), sample_uniform(-110, 110), sample_uniform(-746, 711), sample_magnitudes(-20, 0)]
POSITIVE = [sample_uniform(0.5, 2), sample_magnitudes(-323, 308, False), sample_magnitudes(-45, 38, False)]
POSITIVE += [1 + sample_magnitudes(-16, -1)]
REAL = [sample_uniform(-3, 3), sample_magnitudes(-30, 30), sample_magnitudes(-300, 300)]
UNIT = [sample_uniform(-1, 1), sample_magnitudes(-20, 0), 1 - sample_magnitudes(-16, -1, False)]
# The exact function, NumPy's, the arguments, and the largest error allowed in units in the last place.
FUNCTIONS = {
    "exp": (mpmath.exp, np.exp, EXPONENTS, 2),
    "exp2": (lambda x: 2**x, np.exp2, EXPONENTS, 2),
    "expm1": (mpmath.expm1, np.expm1, EXPONENTS, 2),
    "log": (mpmath.log, np.log, POSITIVE, 2),
    "log1p": (mpmath.log1p, np.log1p, [*POSITIVE, *UNIT], 2),
    "sin": (mpmath.sin, np.sin, ANGLES, 2),
    "cos": (mpmath.cos, np.cos, ANGLES, 2),
    "atan": (mpmath.atan, np.arctan, REAL, 2),
    "cbrt": (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), np.cbrt, REAL, 2),
    "tan": (mpmath.tan, np.tan, ANGLES, 3),
    "asin": (mpmath.asin, np.arcsin, UNIT, 3),
    "acos": (mpmath.acos, np.arccos, UNIT, 3),
    "sinh": (mpmath.sinh, np.sinh, EXPONENTS, 3),
    "cosh": (mpmath.cosh, np.cosh, EXPONENTS, 3),
    "tanh": (mpmath.tanh, np.tanh, EXPONENTS, 3),
    "asinh": (mpmath.asinh, np.arcsinh, REAL, 3),
    "acosh": (mpmath.acosh, np.arccosh, [1 + np.concatenate(POSITIVE)], 3),
    "atanh": (mpmath.atanh, np.arctanh, UNIT, 3),
    "erf": (mpmath.erf, special.erf, REAL[:2], 3),
    "erfc": (mpmath.erfc, special.erfc, [sample_uniform(-3, 3), sample_uniform(3, 26)], 8),
    "logistic": (lambda x: 1 / (1 + mpmath.exp(-x)), lambda x: np.exp(-np.logaddexp(0, -x)), EXPONENTS, 3),
}


def assert_accurate(actual, exact_function, numpy_function, arguments, max_ulps):
    """Where NumPy gives 0, an infinity or NaN, so must the kernel, with the same sign."""
    with np.errstate(all="ignore"):
        rounded = numpy_function(*(each.astype(float) for each in arguments)).astype(actual.dtype)
    is_special = ~np.isfinite(rounded) | (rounded == 0) | ~np.isfinite(arguments).all(axis=0) | (arguments[0] == 0)
    np.testing.assert_allclose(actual[is_special], rounded[is_special], np.finfo(actual.dtype).eps)
    np.testing.assert_array_equal(np.signbit(actual[rounded == 0]), np.signbit(rounded[rounded == 0]))
    with mpmath.workprec(120):
        for index in np.flatnonzero(~is_special):
            exact = exact_function(*(mpmath.mpf(float(each[index])) for each in arguments))
            error = abs(mpmath.mpf(float(actual[index])) - exact) / float(np.spacing(abs(rounded[index])))
            assert error <= max_ulps, [each[index] for each in arguments]


def cast(samples, dtype):
    with np.errstate(over="ignore"):
        return np.concatenate(samples).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_accurate(run_kernel, name, dtype):
    exact_function, numpy_function, samples, max_ulps = FUNCTIONS[name]
    x = cast([*samples, SPECIAL], dtype)
    assert_accurate(run_kernel(getattr(lax, name), x), exact_function, numpy_function, [x], max_ulps)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_pow_is_accurate(run_kernel, dtype):
    bases, near_one = sample_magnitudes(-3, 3, False), 1 + sample_magnitudes(-9, -0.4)
    x = cast([bases, near_one, -bases, SPECIAL.repeat(len(SPECIAL))], dtype)
    y = [sample_uniform(-9, 9), sample_uniform(-700, 700) / np.log(near_one), sample_uniform(-9, 9).round()]
    y = cast([*y, np.tile(SPECIAL, len(SPECIAL))], dtype)
    assert_accurate(run_kernel(lax.pow, x, y), lambda x, y: (x**y).real, np.power, [x, y], 2)


def test_pow_with_an_integer_exponent_is_accurate(run_kernel):
    exponents = np.array([0, 1, 2, 3, -1, -2, 1000, 2**31 - 1], np.int32)
    x = np.concatenate([1 - sample_magnitudes(-6, 0, False), SPECIAL.repeat(len(exponents))])
    y = np.concatenate([RANDOM.integers(5000, size=300, dtype=np.int32), np.tile(exponents, len(SPECIAL))])
    assert_accurate(run_kernel(lax.pow, x, y), lambda x, y: x ** int(y), np.power, [x, y], 2)


@pytest.mark.parametrize("exponent", [0.5, 2.0])
def test_pow_with_a_constant_exponent_is_accurate(run_kernel, exponent):
    x = np.concatenate([*REAL, SPECIAL])
    actual = run_kernel(lambda x: lax.pow(x, exponent), x)
    assert_accurate(actual, lambda x: x**exponent, lambda x: np.float_power(x, np.full_like(x, exponent)), [x], 1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rem_is_exact(run_kernel, dtype):
    x = cast([*REAL, np.arange(300.0), SPECIAL.repeat(len(SPECIAL))], dtype)
    y = cast([*(each[::-1] for each in REAL), np.full(300, 0.1), np.tile(SPECIAL, len(SPECIAL))], dtype)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(run_kernel(lax.rem, x, y), np.fmod(x, y))


def test_atan2_is_accurate(run_kernel):
    y = np.concatenate([*REAL[:2], SPECIAL.repeat(len(SPECIAL))])
    x = np.concatenate([*(each[::-1] for each in REAL[:2]), np.tile(SPECIAL, len(SPECIAL))])
    assert_accurate(run_kernel(lax.atan2, y, x), mpmath.atan2, np.arctan2, [y, x], 3)
