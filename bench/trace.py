"""The iterates themselves, for a few runs."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import iterate_names
from momentumscan.bench.core.grid import volume
from momentumscan.bench.core.measures import Measures, Metric
from momentumscan.bench.core.memory import allocate, require_room
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.threads import interruptible, run_concurrently
from momentumscan.bench.core.validation import check_limit, to_float
from momentumscan.bench.engines.trajectories import TrajectoryRecorder
from momentumscan.bench.planning.configs import Source
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import make_plan
from momentumscan.bench.planning.resolve import MethodLike, ProblemLike
from momentumscan.bench.results.paths import coordinates, index_columns, join_paths
from momentumscan.bench.results.provenance import provenance
from momentumscan.bench.results.table import Layout


def trace(
    problem: ProblemLike,
    method: MethodLike,
    /,
    *,
    steps: int = 100,
    every: int = 1,
    metrics: Mapping[str, Metric] | None = None,
    iterates: bool = True,
    device: str = Settings.device,
    dtype: str = Settings.dtype,
    configs: Source | None = None,
    **axes: object,
) -> pd.DataFrame:
    """Return one row for each run and each step from 0 to `steps`, or `every` so many and the last.

    After the parameters come `run`, `iteration`, the iterate `x` (or `x_0`, `x_1`, …), the look-ahead point `y`,
    `value`, `gap` = (f − f*)/(f₀ − f*), `error`, `restarted` and the `metrics`. `iterates=False` leaves out
    x and y. The other arguments are those of `scan`.

    >>> trace("lrp", "gd", start=3.0, steps=2).error.round(6).tolist()
    [3.0, 0.96, 0.0]
    """
    check_limit("steps", to_float("steps", steps), "whole [0, 1e9]")
    check_limit("iterates", iterates, (True, False))
    measures = Measures({} if metrics is None else metrics, every=None if every == 1 else every)
    plan = make_plan(problem, method, axes, Settings(device=device, dtype=dtype, measures=measures), configs=configs)
    steps, every, layout = int(steps), measures.every or 1, Layout(plan)
    length = -(-steps // every) + 1
    points = 2 * iterates * max(group.program.dynamics.space.dim for group in plan.groups)
    size = 8 * plan.runs * length * (len(layout.dtypes) + points + len(measures.metrics) + 6)
    require_room(size, f"a trace of {plan.runs * length:,} rows", "trace fewer runs or steps, or use scan")

    marks = np.minimum(np.arange(0, steps + every, every), steps)
    tables = [_rows(layout, group, marks, iterates) for group in plan.groups]
    engines, table = dict.fromkeys(each.attrs["engine"] for each in tables), join_paths(plan, tables, length)
    table.attrs = provenance(plan, "trace", steps=steps, **({} if iterates else {"iterates": False}))
    table.attrs |= {"every": [every], "engine": "; ".join(engines)}
    return table


@interruptible
def _rows(layout: Layout, group: Group, marks: np.ndarray, iterates: bool) -> pd.DataFrame:
    metrics, dim = group.settings.measures.metrics, group.program.dynamics.space.dim
    points = [name for point in "xy" * iterates for name in iterate_names(dim, point)]
    names = [*layout.dtypes, "run", "iteration", *points, "value", "gap", "error", "restarted", *metrics]
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the parameter or metric {name} clashes with a column of the trace: rename it")
    index, measurements = run_concurrently(
        partial(index_columns, layout, group, marks), partial(_measure, group, marks, iterates)
    )
    measured, engine = measurements
    columns = index | measured
    table = pd.DataFrame({name: columns[name] for name in names}, copy=False)
    table.attrs["engine"] = engine
    return table


def _measure(group: Group, marks: np.ndarray, iterates: bool) -> tuple[dict[str, np.ndarray], str]:
    """Return the columns that follow from the iterates, and the name of the engine."""
    numbers, method = np.arange(volume(group.grid.whole)), group.method
    keys = {"value": "value", "error": "error"} | {name: f"metric {name}" for name in group.settings.measures.metrics}
    keys |= {"restarted": "restarted"} if method.restarted else {}
    points = ("xy" if method.lookahead else "x") if iterates else ""
    recorder = TrajectoryRecorder(group, len(numbers), int(marks[-1]), [*points, *keys.values(), "minimum"])
    path = recorder(numbers, marks)
    columns, value = {name: path[key].ravel() for name, key in keys.items()}, path["value"]
    for point in points:
        columns |= coordinates(path[point], point)

    # What follows from those is cheaper to make here than to fetch step by step.
    copies = coordinates(path["x"], "y") if points == "x" else {}
    rest = allocate(value.size, dict.fromkeys([*copies, "gap"], value.dtype) | {"restarted": bool})

    def copy() -> None:
        for name, column in copies.items():
            rest[name][...] = column

    run_concurrently(copy, partial(_gap, value, path["minimum"], rest["gap"].reshape(value.shape)))
    return rest | columns, recorder.engine_name


def _gap(value: np.ndarray, minimum: np.ndarray, out: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        first = np.subtract(value, minimum[:, None], out=out)[:, :1].copy()
        np.divide(out, first, out=out, where=bool(first.all()) or out != 0)  # a run may start at the minimum
