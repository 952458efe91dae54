"""Convert users' values to numbers and check their limits, with errors that name the parameter."""

import difflib
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from momentumscan.bench.core.memory import require_axis

type Limit = str | tuple[object, ...]  # an interval, or the choices


class BadValue(ValueError):
    """An argument is invalid. The message names it."""


class WrongDimension(BadValue):
    """A point has too many or too few coordinates for the problem."""


class IncompatibleMethod(ValueError):
    """A method cannot run on a problem, whatever its tuning."""


def to_float_array(name: str, value: object) -> np.ndarray:
    """Return `value` as an array of finite floats."""
    if isinstance(value, range):
        require_axis(name, max(0, -((value.start - value.stop) // value.step)))
        value = np.arange(value.start, value.stop, value.step)
    try:
        if np.asarray(value).dtype.kind not in "iufO":
            raise TypeError
        array = np.array(value, float)
    except (TypeError, ValueError):
        raise BadValue(f"{name} must be made of real numbers, not {reprlib.repr(value)}") from None
    if array.size == 0:
        raise BadValue(f"{name} is empty: give it at least one value")
    check_limit(name, array, None)
    return array


def to_float(name: str, value: object) -> float:
    array = to_float_array(name, value)
    if array.ndim:
        raise BadValue(f"{name} must be one number, not {reprlib.repr(value)}")
    return float(array)


def check_limit(name: str, values: Any, limit: Limit | None) -> None:
    """Raise unless all `values` are among the choices, or finite and in an interval like "whole [0, inf)"."""
    if isinstance(limit, tuple):
        if values not in limit:
            raise BadValue(f"{name} must be one of {', '.join(map(str, limit))}, not {values!r}")
        return
    if isinstance(values, str | bool):
        raise BadValue(f"{name} must be a number, not {values!r}")
    values = np.asarray(values)
    valid, expected = np.isfinite(values), "finite"
    if limit and valid.all():
        (low, high), expected = parse_interval(limit), f"in {limit.removeprefix('whole ')}"
        valid = values >= low if "[" in limit else values > low
        valid &= values <= high if "]" in limit else values < high
        if is_integer_limit(limit):
            valid &= values % 1 == 0
            expected = f"a whole number {expected}"
            if valid.all():  # it is stored as int64
                valid, expected = abs(values) <= 1e18, "at most 1e18 in size"
    if not valid.all():
        raise BadValue(f"{name} must be {expected}, not {values[~valid].flat[0]:.12g}")


def parse_interval(interval: str) -> tuple[float, float]:
    low, high = map(float, interval.removeprefix("whole ")[1:-1].split(","))
    return low, high


def is_integer_limit(limit: Limit | None) -> bool:
    return isinstance(limit, str) and limit.startswith("whole")


def make_unknown_error(kind: str, name: str, known: Iterable[str]) -> ValueError:
    """Make the error for a name that is not among the `known` ones."""
    known = list(dict.fromkeys(known))
    matches = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {matches[0]}?" if matches else ""
    return ValueError(f"unknown {kind} {name!r}.{hint} The choices are {', '.join(known) or 'none'}")
