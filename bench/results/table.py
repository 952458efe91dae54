"""Turn the engines' results into tidy tables."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import OUTCOME, Results, Values, categories
from momentumscan.bench.core.grid import Box, Where, mesh, split
from momentumscan.bench.core.memory import allocate
from momentumscan.bench.core.threads import count_cores, run_in_threads
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan

LARGE_ROW_COUNT = 1 << 17


class Layout:
    """The parameter columns of a plan, with types that suit all its groups, so that their tables can be joined."""

    def __init__(self, plan: Plan, *, reduced: bool = True) -> None:
        self._own = {group: _columns(group, reduced) for group in plan.groups}
        self.dtypes = {
            "problem": _categories([group.problem.name for group in plan.groups]),
            "method": _categories([group.method.name for group in plan.groups]),
        }
        for name in dict.fromkeys(name for names in self._own.values() for name in names):
            self.dtypes[name] = _dtype(name, [group for group, own in self._own.items() if name in own], len(self._own))

    def parameters(self, group: Group, where: Where) -> dict[str, Values]:
        shape = np.broadcast_shapes(*(at.shape for at in where))
        rows = math.prod(shape)
        fixed: dict[str, Any] = {"problem": group.problem.name, "method": group.method.name}
        fixed |= _fixed(group, self._own[group])
        scanned = [name for name in self._own[group] if name not in fixed]
        columns = allocate(
            rows, {name: np.int64 if self.dtypes[name] in ("int64", "Int64") else float for name in scanned}
        )
        _fill_columns([(values.reshape(shape), group.grid.take(name, where)) for name, values in columns.items()])
        for name, values in columns.items():
            if isinstance(self.dtypes[name], pd.CategoricalDtype):
                columns[name] = pd.Categorical(values.astype(str), dtype=self.dtypes[name])
            elif self.dtypes[name] == "Int64":
                columns[name] = pd.array(values, "Int64")
        return {
            name: columns[name] if name in columns else _repeat(fixed.get(name), dtype, rows)
            for name, dtype in self.dtypes.items()
        }

    def get_row_parameters(self, group: Group, box: Box) -> dict[str, Values]:
        return self.parameters(group, mesh((*box[: group.row_axes], *(range(1) for _ in box[group.row_axes :]))))

    def table(
        self, group: Group, box: Box, results: Results, parameters: dict[str, Values] | None = None
    ) -> pd.DataFrame:
        """Return the rows for the results of `GroupRunner.label(box)`."""
        return pd.DataFrame(
            (parameters or self.get_row_parameters(group, box)) | group.schema.table(results), copy=False
        )


def _fill_columns(assignments: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
    """Broadcast each source into its destination. Large ones are split among the cores, which share the page faults."""

    def copy_part(part: tuple[np.ndarray, np.ndarray], report: object = None) -> None:
        np.copyto(*part, casting="unsafe")

    parts = []
    for destination, source in assignments:
        if destination.size < LARGE_ROW_COUNT:
            copy_part((destination, source))
            continue
        source = np.broadcast_to(source, destination.shape)
        for box in split(tuple(map(range, destination.shape)), 8 * LARGE_ROW_COUNT):
            index = tuple(slice(side.start, side.stop) for side in box)
            parts.append((destination[index], source[index]))
    if parts:
        run_in_threads(copy_part, parts, count_cores(), None)


def outcomes(codes: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, dtype=OUTCOME, validate=False)


def join(plan: Plan, tables: Sequence[pd.DataFrame], ranks: Iterable[np.ndarray] | None = None) -> pd.DataFrame:
    """Join a table for each group: method by method, and within a method in keyword order."""
    if len(tables) == 1:
        return tables[0]
    table = pd.concat(tables, ignore_index=True)
    if len(plan.groups) == len(table["method"].cat.categories):
        return table
    ranks = ranks or [group.rank(mesh(group.grid.whole[: group.row_axes])).ravel() for group in plan.groups]
    return table.take(np.lexsort((np.concatenate([*ranks]), table["method"].cat.codes))).reset_index(drop=True)


def _columns(group: Group, reduced: bool) -> list[str]:
    """Return the group's parameter columns, less those that vary within a reduced cell."""
    gone = {axis for axis, size in enumerate(group.grid.shape) if reduced and axis >= group.row_axes}
    return [name for name in group.columns if not group.grid.follows(name) & gone]


def _fixed(group: Group, names: Iterable[str]) -> dict[str, object]:
    """Return what all the group's rows show for those of these parameters that do not vary."""
    shown = {**group.grid.fixed, **group.labels}
    return {name: shown[name] for name in names if name in shown}


def _categories(values: Sequence[object]) -> pd.CategoricalDtype:
    return categories(tuple(dict.fromkeys(map(str, values))))


def _dtype(name: str, owners: Sequence[Group], groups: int) -> str | pd.CategoricalDtype:
    fixed = [value for group in owners for value in _fixed(group, [name]).values()]
    if any(isinstance(value, str) for value in fixed):  # beside labels, another method's numbers become text too
        scanned = (group.grid.take(name, mesh(group.grid.whole)) for group in owners if not _fixed(group, [name]))
        return _categories([*fixed, *(text for values in scanned for text in np.unique(values).astype(str))])
    if len(fixed) == len(owners) and all(isinstance(value, bool) for value in fixed):
        return "bool" if len(owners) == groups else "boolean"
    if all(name in group.whole for group in owners):
        return "int64" if len(owners) == groups else "Int64"
    return "float64"


def _repeat(value: object, dtype: str | pd.CategoricalDtype, rows: int) -> Values:
    if isinstance(dtype, pd.CategoricalDtype):
        code = -1 if value is None else dtype.categories.get_loc(str(value))
        codes = np.full(rows, code, np.int8 if len(dtype.categories) < 127 else np.int16)
        return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
    if dtype in ("boolean", "Int64"):
        return pd.array([value], dtype).repeat(rows)
    return np.full(rows, np.nan if value is None else value, dtype)
