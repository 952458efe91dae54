"""Exact mode: prove the outcome of intervals of starts, and round the intervals inwards to floats."""

import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from momentumscan.bench.dynamics.dynamics import NOISE
from momentumscan.bench.dynamics.linear import LinearMethod, NotLinear
from momentumscan.bench.engines.objective import evaluate
from momentumscan.bench.outcomes import Outcome
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.linear import linear_method
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.regions.exact.branches import Branches, get_gradient_lines, read_branches
from momentumscan.bench.regions.exact.propagation import ProvedInterval, propagate_intervals
from momentumscan.bench.regions.exact.rational import Surd, to_fraction
from momentumscan.bench.regions.exact.trapping_regions import Orbit, find_orbits
from momentumscan.bench.regions.exact.values import ExactValues
from momentumscan.bench.regions.intervals import Intervals

CANDIDATE_RUNS = 2001  # floating-point runs that supply candidate cycles


def prove_intervals(plan: Plan, axes: Mapping[str, Any], start: Any, budget: int) -> tuple[Intervals, dict[str, Any]]:
    """Return intervals that cover the range, undecided unless proved, and the proof's entries in `attrs`."""
    group, values, (low, high) = plan.groups[0], ExactValues(plan, axes), map(to_fraction, start)
    _check_group(group)
    branches = _build_branches(group, values)
    initial = branches.init @ [[0, 1], [values["previous"], 0] if "previous" in group.grid else [0, 1]]
    starts = np.linspace(float(low), float(high), CANDIDATE_RUNS)
    states = initial.astype(float) @ [np.ones_like(starts), starts]
    orbits = find_orbits(branches, np.c_[states, branches.init.astype(float) @ _get_default_start(group)])
    proofs = propagate_intervals(branches, orbits, initial, low, high, budget, plan.settings.max_iter)

    cycles = [
        {"period": len(orbit.points), "points": list(map(str, orbit.points)), "multipliers": orbit.multipliers}
        for orbit in orbits
        if len(orbit.points) > 1
    ]
    intervals, attrs = _round_inwards(proofs, orbits, low, high)
    fractions = {name: str(values.known[name]) for name in group.columns if name in values.known}
    return intervals, attrs | {"cycles": cycles, "fractions": fractions}


def _check_group(group: Group) -> None:
    if group.problem.pieces is None or group.problem.prox:
        raise ValueError(f"exact mode needs a piecewise quadratic such as lrp or piecewise, not {group.problem.name}")
    for name in (name for name in NOISE if name in group.grid):
        raise ValueError(f"exact mode takes no {name}: remove it, or pass exact=False")
    for name in (*group.columns, "minimiser"):
        if name != "start" and name in group.grid and group.grid.follows(name) & group.grid.follows("start"):
            raise ValueError(f"in exact mode {name} cannot depend on the start: pass a constant")


def _get_default_start(group: Group) -> np.ndarray:
    """Return the problem's (start, previous), if they are numbers. A counterexample's start reaches its cycle."""
    start, previous = group.problem.start, group.problem.previous
    pair = start, start if previous is None else previous
    return np.array(pair, float)[:, None] if all(isinstance(each, Real) for each in pair) else np.empty((2, 0))


def _get_linear_method(group: Group) -> LinearMethod:
    try:
        method = linear_method(group)
        if len(method.A) > 2:
            raise NotLinear(f"its state has {len(method.A)} components per coordinate, and the limit is 2")
        if method.J is None:
            raise NotLinear("its init is not linear")
    except NotLinear as reason:
        raise ValueError(
            f"exact mode needs a linear method with constant parameters, but rejects {group.method.name} since {reason}"
        ) from None
    return method


def _build_branches(group: Group, values: ExactValues) -> Branches:
    method, problem = _get_linear_method(group), group.problem
    parameters = {name: Surd(values[name]) for name in method.parameters}
    try:
        breakpoints, curvatures = pieces = [[*map(to_fraction, each)] for each in values.call_rule(problem.pieces)]
    except (ArithmeticError, TypeError):
        raise ValueError(f"pieces of {problem.name} must return (breakpoints, curvatures), as fractions") from None
    if len(curvatures) != len(breakpoints) + 1 or any(a >= b for a, b in itertools.pairwise(breakpoints)):
        raise ValueError(f"{problem.name} needs n increasing breakpoints and n + 1 curvatures, not {pieces}")
    has_minimiser = problem.minimiser is not None
    lines = get_gradient_lines(breakpoints, curvatures, values["minimiser"] if has_minimiser else Fraction(0))
    minimisers = [values["minimiser"]] if has_minimiser else sorted({-b / a for a, b in lines if a > 0})
    _check_gradient(group, breakpoints, lines)
    try:
        return read_branches(method, parameters, breakpoints, lines, minimisers)
    except ArithmeticError:
        raise ValueError(f"exact mode needs fractions, but the step of {group.method.name} gives none") from None


def _check_gradient(group: Group, breakpoints: Sequence[Fraction], lines: Sequence[Any]) -> None:
    """Raise if the gradient that `pieces` defines differs from the one that a scan evaluates."""
    inner = np.array(breakpoints or [Fraction(0)], float)
    ends = np.array([inner[0] - 1 - abs(inner[0]), *inner[: len(breakpoints)], inner[-1] + 1 + abs(inner[-1])])
    points = ends[:-1, None] + np.diff(ends)[:, None] * [0.1, 0.5, 0.9]
    a, b = np.array(lines, float).T[..., None]
    actual = evaluate(group, points.reshape(-1, 1), gradient=True).reshape(points.shape)
    mismatch = ~(abs(actual - (a * points + b)) <= 1e-9 * (abs(a * points) + abs(b)).max())
    if mismatch.any():
        raise ValueError(f"pieces of {group.problem.name} must match its gradient, also at {points[mismatch][0]:.6g}")


def _round_inwards(
    proofs: Sequence[ProvedInterval], orbits: Sequence[Orbit], low: Fraction, high: Fraction
) -> tuple[Intervals, dict[str, Any]]:
    """Round each proved interval inwards to floats. Round lower bounds on lengths down, and upper bounds up."""
    rows: list[tuple[float, float, int, int]] = []
    proved = {Outcome.converged: Fraction(0), Outcome.cycle: Fraction(0)}
    exact_end, float_end = low, float(low)
    for interval in proofs:
        begin, end, period = _round_up(interval.low), -_round_up(-interval.high), len(orbits[interval.orbit].points)
        if begin < end:
            if interval.low > exact_end:
                rows.append((float_end, begin, Outcome.undecided, 0))
            outcome = Outcome.cycle if period > 1 else Outcome.converged
            rows.append((begin, end, outcome, period))
            proved[outcome] += Fraction(end) - Fraction(begin)
            exact_end, float_end = interval.high, end
    if exact_end < high:
        rows.append((float_end, float(high), Outcome.undecided, 0))
    converged, failing = proved.values()
    lengths = {"converged_length": -_round_up(-converged) + 0, "failing_length": -_round_up(-failing) + 0}
    lengths["undecided_length"] = _round_up(high - low - converged - failing)
    bounds = [lengths["failing_length"], _round_up(high - low - converged)]
    intervals = Intervals(np.zeros(len(rows), int), *map(np.array, zip(*rows, strict=True)))
    return intervals, {"lengths": lengths, "failing_bounds": bounds}


def _round_up(value: Fraction) -> float:
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)
