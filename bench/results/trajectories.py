"""Tables with a row for each run at each of some steps."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import Values, get_coordinate_names
from momentumscan.bench.core.memory import allocate_columns
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.results.table import Layout, join_group_tables


def make_index_columns(layout: Layout, group: Group, steps: np.ndarray) -> dict[str, Values]:
    """Return the parameter, `run` and `iteration` columns, with a row for each run at each of `steps`."""
    run_indices = np.arange(group.run_count)
    runs = layout.get_parameters(group, group.grid.unravel_indices(run_indices)) | {"run": run_indices}
    columns = repeat_rows(runs | {"iteration": run_indices}, len(steps))
    columns["iteration"].reshape(-1, len(steps))[...] = steps
    return columns


def repeat_rows(runs: Mapping[str, Values], step_count: int) -> dict[str, Values]:
    """Return the columns with each row repeated `step_count` times."""
    arrays = {name: each for name, each in runs.items() if isinstance(each, np.ndarray)}
    columns = allocate_columns(step_count * len(runs["run"]), {name: each.dtype for name, each in arrays.items()})
    for name, each in arrays.items():
        columns[name].reshape(-1, step_count)[...] = each[:, None]
    return {name: columns[name] if name in arrays else each.repeat(step_count) for name, each in runs.items()}


def make_coordinate_columns(points: np.ndarray, name: str) -> dict[str, np.ndarray]:
    """Return a column for each coordinate of an array (run, step, ...)."""
    columns = np.moveaxis(np.atleast_3d(points), 2, 0)
    return dict(zip(get_coordinate_names(len(columns), name), columns.reshape(len(columns), -1), strict=True))


def join_trajectories(plan: Plan, tables: Sequence[pd.DataFrame], step_count: int) -> pd.DataFrame:
    """Join the groups' tables, which have `step_count` rows for each run, and renumber the runs."""
    orders = (group.get_box_order(group.grid.box).repeat(step_count) for group in plan.groups)
    table = join_group_tables(plan, tables, orders)
    if len(tables) > 1:
        table["run"] = np.arange(plan.run_count).repeat(step_count)
    return table
