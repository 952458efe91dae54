"""Exact arithmetic for parameters and tuning rules."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import total_ordering
from numbers import Rational
from typing import Any

import numpy as np

from momentumscan.methods.formula import evaluate_formula


def to_fraction(value: Any) -> Fraction:
    """Convert a number to the simplest matching fraction: 0.1 gives 1/10, and the float 1/9 gives 1/9."""
    if isinstance(value, Surd):
        if value.radicand != 1:
            raise IrrationalError
        return value.factor
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    decimal = Fraction(repr(float(value)))
    simple = decimal.limit_denominator(10**6)
    return simple if float(simple) == float(value) else decimal


def round_to_fraction(value: float) -> Fraction:
    """Like `to_fraction`, but first round to 12 digits if that moves `value` by at most 2 ulps: 4.63**2 is 21.4369."""
    rounded = float(f"{value:.12g}")
    return to_fraction(rounded if abs(rounded - value) <= 2 * math.ulp(value) else value)


def evaluate_exactly(formula: str, values: Mapping[str, Any]) -> np.ndarray:
    """Evaluate a formula on `Surd`s or arrays of them. Return an array of fractions, or raise `IrrationalError`."""
    try:
        return np.asarray(np.frompyfunc(to_fraction, 1, 1)(evaluate_formula(formula, values, Surd.from_number)), object)
    except ValueError:  # the formula calls a function that accepts only floats
        raise IrrationalError from None


def get_exact_sqrt(value: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(abs(value.numerator)), math.isqrt(value.denominator))
    return root if root**2 == value else None


class IrrationalError(ArithmeticError):
    """A value is not known to be a fraction."""


@total_ordering
@dataclass(frozen=True, eq=False)
class Surd:
    """factor × √radicand. An operation returns an exact `Surd` or raises, and never converts to float.

    `Fraction` is not enough for tuning rules: ((√50 − √2)/(√50 + √2))² is 4/9.
    """

    factor: Fraction
    radicand: Fraction = Fraction(1)

    @staticmethod
    def from_number(value: Any, radicand: Fraction = Fraction(1)) -> "Surd":
        if isinstance(value, Surd):
            return value
        root = get_exact_sqrt(radicand) if value else Fraction(0)
        return Surd(to_fraction(value), radicand) if root is None else Surd(to_fraction(value) * root)

    def __add__(self, other: Any) -> "Surd":
        other = Surd.from_number(other)
        if not self.factor or not other.factor:
            return self if self.factor else other
        return Surd.from_number(self.factor + to_fraction(other / Surd(Fraction(1), self.radicand)), self.radicand)

    def __mul__(self, other: Any) -> "Surd":
        other = Surd.from_number(other)
        return Surd.from_number(self.factor * other.factor, self.radicand * other.radicand)

    def __pow__(self, power: Any) -> "Surd":
        exponent = to_fraction(power)
        if exponent.denominator == 2 and self.factor >= 0:
            return Surd.from_number(1, to_fraction(self)) ** exponent.numerator
        if exponent.denominator != 1:
            raise IrrationalError
        return Surd.from_number(self.factor**exponent.numerator, self.radicand**exponent.numerator)

    def __neg__(self) -> "Surd":
        return self * -1

    def __sub__(self, other: Any) -> "Surd":
        return self + -Surd.from_number(other)

    def __rsub__(self, other: Any) -> "Surd":
        return Surd.from_number(other) - self

    def __truediv__(self, other: Any) -> "Surd":
        return self * Surd.from_number(other) ** -1

    def __rtruediv__(self, other: Any) -> "Surd":
        return Surd.from_number(other) / self

    def __eq__(self, other: object) -> bool:
        return not (self - Surd.from_number(other)).factor

    def __lt__(self, other: Any) -> bool:
        return (self - Surd.from_number(other)).factor < 0

    def __abs__(self) -> "Surd":
        return -self if self.factor < 0 else self

    def sqrt(self) -> "Surd":  # called by np.sqrt
        return self**0.5

    __radd__, __rmul__ = __add__, __mul__
