"""The last iterates of each run, with its period and its largest Lyapunov exponent."""

from functools import partial

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import Outcome, iterate_names
from momentumscan.bench.core.grid import volume
from momentumscan.bench.core.memory import require_room
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.threads import interruptible, run_concurrently
from momentumscan.bench.core.validation import check_limit, to_float
from momentumscan.bench.engines.trajectories import TrajectoryRecorder
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.configs import Source
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import make_plan
from momentumscan.bench.planning.resolve import MethodLike, ProblemLike
from momentumscan.bench.regions.lyapunov import TangentStepper
from momentumscan.bench.results.paths import coordinates, index_columns, join_paths
from momentumscan.bench.results.provenance import provenance
from momentumscan.bench.results.table import Layout


def bifurcation(
    problem: ProblemLike,
    method: MethodLike,
    /,
    *,
    steps: int = 128,
    tol: float = Settings.tol,
    max_iter: int = Settings.max_iter,
    device: str = Settings.device,
    configs: Source | None = None,
    **axes: object,
) -> pd.DataFrame:
    """Return a row for each run and each of its last `steps` iterates, up to step `max_iter`.

    After the parameters come `run`, `iteration`, the iterate `x` (or `x_0`, `x_1`, …) and its `value`; the run's
    `outcome` and `period`, as `scan` gives them; and `lyapunov`, its largest exponent per step over the second half of
    the run. That is missing if the run diverged, or if JAX cannot differentiate the gradient.

    Args:
        steps: The number of iterates to keep for each run. The other arguments are those of `scan`.

    >>> bifurcation("lrp", "heavy_ball", start=3.3, steps=3).x.round(3).sort_values().tolist()
    [-1.802, 0.647, 2.116]
    """
    check_limit("steps", to_float("steps", steps), "whole [1, 1e9]")
    for name in {"dtype", "over", "out"} & set(axes):
        raise ValueError(f"bifurcation keeps every run in memory, in float64, and takes no {name}: remove it")
    plan = make_plan(problem, method, axes, Settings(tol, max_iter, device), configs=configs)
    points = (name for group in plan.groups for name in iterate_names(group.program.dynamics.space.dim))
    plan.reserve({"run", "iteration", "lyapunov", *points}, "the bifurcation")
    layout, length = Layout(plan), min(int(steps), plan.settings.max_iter + 1)
    width = len(layout.dtypes) + 3 * max(group.program.dynamics.space.dim for group in plan.groups) + 10
    require_room(8 * plan.runs * length * width, f"a table of {plan.runs * length:,} rows", "keep fewer steps or runs")

    iterations = np.arange(plan.settings.max_iter + 1 - length, plan.settings.max_iter + 1)
    table = join_paths(plan, [_build_table(layout, group, iterations) for group in plan.groups], length)
    table.attrs = provenance(plan, "bifurcation", steps=int(steps))
    return table


@interruptible
def _build_table(layout: Layout, group: Group, iterations: np.ndarray) -> pd.DataFrame:
    record = partial(_record_last_steps, group, iterations)
    results, path = run_concurrently(lambda: GroupRunner(group).label(group.grid.whole), record)
    labels, exponents = group.schema.table(results), path["lyapunov"][:, -1]
    per_run = {name: labels[name] for name in ("outcome", "period")}
    per_run["lyapunov"] = np.where(results["outcome"] == Outcome.diverged, np.nan, exponents)
    columns = index_columns(layout, group, iterations) | coordinates(path["x"], "x") | {"value": path["value"].ravel()}
    columns |= {name: values.repeat(len(iterations)) for name, values in per_run.items()}
    return pd.DataFrame(columns, copy=False)


def _record_last_steps(group: Group, iterations: np.ndarray) -> dict[str, np.ndarray]:
    runs = np.arange(volume(group.grid.whole))
    try:
        recorder = TrajectoryRecorder(group, len(runs), int(iterations[-1]), ("x", "value", "lyapunov"), TangentStepper)
    except (TypeError, ValueError, NotImplementedError):  # JAX cannot apply jvp to a callback or a custom_vjp
        recorder = TrajectoryRecorder(group, len(runs), int(iterations[-1]), ("x", "value"))
    return {"lyapunov": np.full((len(runs), 1), np.nan)} | recorder(runs, iterations)
