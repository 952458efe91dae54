"""Which of a method's parameters a benchmark tunes, and over what."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from momentumscan.bench.benchmark.search import Range
from momentumscan.bench.core.validation import Limit, check_limit, is_integer_limit, make_unknown_error, parse_interval
from momentumscan.bench.planning.parameters import STEPS, Signature
from momentumscan.bench.regions.edges import require_range

RATES = ("step", "learning_rate", "lr")
MOMENTA = ("beta", "momentum", "b1")
MOST_TUNED = 6  # the coarse grid has at least three values of each


def natural_names(signature: Signature, taken: Collection[str]) -> list[str]:
    """Return the step and the momentum that a method lists, unless they are `taken`."""
    defaults = signature.method.defaults or {}
    names = [name for name in (*RATES, *MOMENTA) if name in defaults and name not in taken]
    # A step that may be left out, as that of L-BFGS, is then found by the method itself.
    if defaults.get("step") is ... or set(STEPS) & set(taken):
        names = [name for name in names if name != "step"]
    return names


def natural(signature: Signature, name: str, L: float) -> Range:
    least, most = _interval(signature.limits.get(name))
    if name in MOMENTA:
        found = Range("momentum", 0, 0.999, 0, 1 - 1e-9)
    else:  # the same for every method: a step such as Adam's has nothing to do with L
        found = Range("log", min(1e-4, 0.004 / L), max(10, 4 / L), 1e-100, 1e100)
    least, most = max(least, found.least), min(most, found.most)
    low, high = np.clip([found.low, found.high], least, most) if least < most else (0, 0)
    if low == high:
        raise ValueError(f"the usual range of {name} is outside {signature.method.name}'s limits: give it in ranges=")
    return Range(found.scale, low, high, least, most)


def stated(signature: Signature, given: Mapping[str, Sequence[float]], fixed: Collection[str]) -> dict[str, Range]:
    """Check the ranges that a user gives for one method. They are never widened."""
    method, ranges = signature.method.name, {}
    if not isinstance(given, Mapping) or len(given) > MOST_TUNED:
        raise ValueError(f"ranges[{method!r}] must be a dict of up to {MOST_TUNED}, such as {{'step': (0.01, 1)}}")
    for name, ends in given.items():
        if not (signature.takes(name) and signature.tunes(name)):
            raise make_unknown_error(
                f"parameter of {method} in ranges=,", name, filter(signature.tunes, signature.names)
            )
        if name in fixed:
            raise ValueError(f"{name} has both a value and a range: pass only one")
        low, high = require_range(f"the range of {name}", ends)
        check_limit(name, [low, high], limit := signature.limits.get(name))
        if name in (*MOMENTA, "b2") and low >= 0 and high < 1:
            ranges[name] = Range("momentum", low, high, low, high)
        else:
            ranges[name] = Range("log" if low > 0 else "linear", low, high, low, high, is_integer_limit(limit))
    return ranges


def _interval(limit: Limit | None) -> tuple[float, float]:
    if not isinstance(limit, str):
        return -np.inf, np.inf
    low, high = parse_interval(limit)
    return low + 1e-9 * ("(" in limit), high - 1e-9 * (")" in limit)
