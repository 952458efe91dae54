"""Rebuild the objective of a trace, to draw its contours."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from momentumscan import problems
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.engines.objective import evaluate
from momentumscan.bench.planning.parameters import get_problem_defaults
from momentumscan.bench.planning.plan import make_plan
from momentumscan.bench.planning.resolve import find_problem_factory
from momentumscan.reports.measures import to_floats

POINT_COUNT = 200**2  # the function is compiled for this many points


def rebuild_objective(trace: pd.DataFrame, coordinates: list[str], problem: Any) -> Callable[[Any], Any] | None:
    """Return the objective as a function of an array of points, after verifying it against the trace's values.

    If `problem` is None, use the built-in that the trace names. Return None if that is unknown or gives other values.
    """
    if problem is not None:
        return _build_and_verify(trace, coordinates, problem)
    name = str(trace["problem"].iloc[0]) if "problem" in trace else None
    try:
        return _build_and_verify(trace, coordinates, name) if name in problems.BUILT_IN and "value" in trace else None
    except ValueError:
        return None


def _build_and_verify(trace: pd.DataFrame, coordinates: list[str], problem: Any) -> Callable[[Any], Any]:
    row = {name: value for name, value in trace.iloc[:1].to_dict("records")[0].items() if not pd.isna(value)}
    factory, settings = find_problem_factory(problem), Settings(device="cpu")
    shapes = {name: row[name] for name in get_arguments(factory) if name in row}
    if any(name not in shapes and spec.default is spec.empty for name, spec in get_arguments(factory).items()):
        raise ValueError(f"{factory.__name__} needs its data: pass problem=ms.problems.{factory.__name__}(...)")
    with settings.use_jax_config():
        instance = factory(**shapes)
    arguments = {name: row[name] for name in get_problem_defaults(instance) if name in row}
    arguments["step"] = row.get("step", 1.0)

    arguments |= {} if instance.prox else {"beta": row.get("beta", 0.0)}
    if instance.start is None:
        arguments["start"] = row[coordinates[0]] if len(coordinates) == 1 else tuple(row[name] for name in coordinates)
    (group,) = make_plan(instance, "ista" if instance.prox else "momentum", arguments, settings).groups
    dim = group.program.dynamics.space.dim
    if dim != len(coordinates):
        raise ValueError(f"problem has {dim} coordinates, and trace {len(coordinates)}: pass the traced problem")

    def objective(points: Any) -> Any:
        return evaluate(group, np.resize(np.asarray(points, float), (POINT_COUNT, dim)))[: len(points)]

    if "value" in trace:
        sample = trace.iloc[:: -(-len(trace) // POINT_COUNT)]
        expected = to_floats(sample["value"])
        is_valid = abs(expected) < 1e30
        actual = objective(sample[coordinates].to_numpy(float))
        if not np.allclose(actual[is_valid], expected[is_valid], rtol=1e-3, atol=1e-6 * abs(expected[0])):
            raise ValueError("problem= does not give this trace's values: pass one problem, and only its runs")
    return objective
