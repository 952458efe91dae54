"""Construct a function on which a tuning cycles."""

import pprint
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from momentumscan.bench.core.columns import POINTS
from momentumscan.bench.core.validation import check_limit
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.linear import linear_method
from momentumscan.bench.planning.resolve import MethodLike
from momentumscan.bench.regions.worst_case.cycles import find_polygon, list_polygons
from momentumscan.bench.regions.worst_case.functions import CyclingFunction, build_in_plane, build_on_line
from momentumscan.bench.regions.worst_case.request import explain_not_linear, get_tuning_values, plan_tunings
from momentumscan.bench.regions.worst_case.starts import find_start
from momentumscan.bench.regions.worst_case.transfer import compute_quadratic_rate
from momentumscan.bench.regions.worst_case.verdicts import Decisions, Verdict, decide_verdicts
from momentumscan.problems import Problem
from momentumscan.problems.roots_of_unity import MAX_VERTICES

MAX_PERIODS_TRIED = 3
PHASES = (0.25, 0.75, 0.45, 0.55, 0.495, 0.505)  # of the cosine that orders the points; near ½, pairs almost coincide


def counterexample(method: MethodLike, /, *, dim: int = 1, **values: Any) -> Problem:
    """Return an L-smooth, μ-strongly convex function on which one tuning cycles, and a start that reaches the cycle.

    The cycle attracts. The problem's `notes` give its period: the verdict's, or a longer one if no start reaches that.

    Args:
        method: As for `worst_case`.
        dim: 1 for a piecewise quadratic, or 2 for a function built on a regular polygon.
        **values: As `axes` in `worst_case`, with one value each. The verdict must be `cycles`.

    >>> import momentumscan as ms
    >>> ms.scan(counterexample("heavy_ball", kappa=18), "heavy_ball").period.tolist()
    [3]
    """
    return find_counterexample(method, dim, values).to_problem()


@dataclass(frozen=True)
class Counterexample:
    function: CyclingFunction
    tuning: Mapping[str, Any]  # the method's parameters
    overrides: Mapping[str, Any]  # the fields of `Problem` that replace those from the factory

    def to_problem(self) -> Problem:
        return replace(self.function.factory(**self.function.arguments), **self.overrides)

    def format_summary(self) -> list[str]:
        arguments, overrides = self.function.arguments, self.overrides
        lines = [*overrides["notes"], f"μ = {overrides['mu']:.12g}, L = {overrides['L']:.12g}, and the minimiser is 0"]
        if "breakpoints" in arguments:
            ends = [f"{float(end):.15g}" for end in arguments["breakpoints"]]
            intervals = ", ".join(f"[{low}, {high}]" for low, high in zip(ends[::2], ends[1::2], strict=True))
            lines.append(f"the curvature is L on {intervals}, and μ elsewhere")
        else:
            lines.append(f"the gradient is μx + (L − μ)·proj_C(x), where C is the regular {arguments['vertices']}-gon")
            lines[-1] += f" with a vertex at {_format_point(complex(*arguments['corner']))}"
        lines.append("the cycle takes its gradients at " + ", ".join(map(_format_point, self.function.points)))
        return [*lines, " ".join(f"{name}={overrides[name]}".replace(" ", "") for name in POINTS if name in overrides)]

    def format_source(self) -> str:
        """Return a Python file that defines `problem` and `tuning`."""
        factory = self.function.factory.__name__
        imports = "from dataclasses import replace\n"
        imports += "from fractions import Fraction\n" * ("breakpoints" in self.function.arguments)
        return (
            '"""A smooth, strongly convex function on which a method cycles: ms.scan(problem, method, **tuning)."""\n\n'
            f"{imports}\nimport momentumscan as ms\n\n"
            f"function = ms.problems.{factory}(\n{_format_keywords(self.function.arguments)})\n"
            f"problem = replace(\n    function,\n{_format_keywords(self.overrides)})\n"
            f"tuning = {dict(self.tuning)!r}\n"
        )


def find_counterexample(method: MethodLike, dim: int, axes: Mapping[str, Any]) -> Counterexample:
    check_limit("dim", dim, (1, 2))
    plan = plan_tunings(method, axes)
    if plan.runs > 1:
        raise ValueError(f"counterexample takes one method and one value of each parameter, not {plan.runs:,} tunings")
    (group,) = plan.groups
    matrices, values = linear_method(group), get_tuning_values(group, np.arange(1))
    with explain_not_linear(group):
        decisions = decide_verdicts(matrices, values)
    mu, L, tuning = values["mu"].item(), values["L"].item(), _get_tuning(group)
    settings = [f"{name}={value:{'.12g' * isinstance(value, float)}}" for name, value in tuning.items()]
    subject = group.method.name + " with " * bool(settings) + ", ".join(settings)
    _check_cycles(subject, decisions, mu, L)

    has_cycle = False
    for function in _generate_functions(decisions, mu, L, dim):
        has_cycle = True
        if (points := find_start(matrices, values, function)) is not None:
            start, previous = (float(x) if dim == 1 else (float(x.real), float(x.imag)) for x in points)
            overrides = {"name": "counterexample", "mu": mu, "L": L, "start": start}
            overrides |= {"previous": previous} if any(entry != "0.0" for _, entry in matrices.J or ()) else {}
            overrides["notes"] = (f"{subject} cycles on it with period {len(function.points)}",)
            return Counterexample(function, tuning, overrides)
    missing = "start was found that reaches the cycle" if has_cycle else "cycle was found on the line"
    raise ValueError(f"{subject} cycles in the plane from some state, but no {missing}: try dim={3 - dim}")


def _generate_functions(decisions: Decisions, mu: float, L: float, dim: int) -> Iterator[CyclingFunction]:
    """Yield candidate functions with the verdict's period, and then with the tuning's next longer periods."""
    period, turns = decisions.polygon[0].tolist()
    for _ in range(MAX_PERIODS_TRIED):
        if dim == 2:
            yield build_in_plane(decisions.tunings, mu, L, period, turns)
        for phase in PHASES if dim == 1 else ():
            template = np.cos(2 * np.pi * (turns * np.arange(period) + phase) / period)
            if function := build_on_line(decisions.tunings, mu, L, template):
                yield function
        period, turns = find_polygon(decisions.tunings, list_polygons(period + 1, 2 * period))[0].tolist()
        if not 0 < period <= MAX_VERTICES:
            return


def _check_cycles(subject: str, decisions: Decisions, mu: float, L: float) -> None:
    match decisions.verdict[0]:
        case Verdict.cycles:
            return
        case Verdict.converges:
            reason = "converges on every function of the class"
        case Verdict.unstable:
            curvature = mu + (L - mu) * compute_quadratic_rate(decisions.tunings)[1].item()
            reason = f"is unstable on the quadratic with curvature {curvature:.12g}"
        case _:
            reason = "has the verdict open"
    raise ValueError(f"{subject} {reason}: pass a tuning for which worst_case gives the verdict cycles")


def _get_tuning(group: Group) -> dict[str, Any]:
    """Return the method's parameters, as keywords that `scan` takes."""
    names = [name for name in group.columns if name in group.tunable]
    names = [name for name in names if name not in ("step_scale", "learning_rate") or "step" not in names]
    return {name: np.asarray(group.grid.first(name)).item() for name in names}


def _format_point(z: complex) -> str:
    return f"({z.real:.8g}, {z.imag:.8g})" if isinstance(z, complex) else f"{z:.8g}"


def _format_keywords(arguments: Mapping[str, Any]) -> str:
    lines = (f"{name}={pprint.pformat(value, width=100, compact=True)}," for name, value in arguments.items())
    return "".join("    " + line.replace("\n", "\n" + " " * 7) + "\n" for line in lines)
