"""Read the result columns of a scan, whether its rows are runs or cells reduced by `over`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import get_column, get_parameter_names, get_result_columns, is_reduced
from momentumscan.bench.core.measures import parse_goal
from momentumscan.bench.regions.scores import (
    BestValues,
    can_be_poor,
    find_diverged_rows,
    judged_by_value,
    number_groups,
)

_POOR = "(poor)"  # the column that `mark_poor_rows` adds; no parameter can have this name


class ColumnValues(NamedTuple):
    """A column's minimum, mean and maximum in each row. `weight` is the number of runs in the mean."""

    minimum: np.ndarray  # equal to `mean` if the cell stores no minimum
    mean: np.ndarray
    maximum: np.ndarray
    weight: np.ndarray | int


class Score(NamedTuple):
    """The column by which tunings are ranked, and its direction."""

    name: str
    maximise: bool = False

    @property
    def label(self) -> str:
        return {"value": "final objective", "error": "final error"}.get(self.name, self.name)


def to_floats(values: pd.Series) -> np.ndarray:
    return np.asarray(values.to_numpy() if values.dtype == np.float64 else values.to_numpy(float, na_value=np.nan))


def get_column_values(part: pd.DataFrame, name: str) -> ColumnValues:
    if name in part:
        values = to_floats(part[name])
        return ColumnValues(values, values, values, 1)
    if f"{name}_max" not in part:
        reason = ", since a scan with over= keeps none: scan without over=" if is_reduced(part) else ": choose another"
        raise ValueError(f"the table has no column {name}{reason}")
    mean, outcome = to_floats(part[f"{name}_mean"]), get_column(name).required_outcome
    minimum = to_floats(part[f"{name}_min"]) if f"{name}_min" in part else mean
    return ColumnValues(
        minimum, mean, to_floats(part[f"{name}_max"]), to_floats(part["runs" if outcome is None else outcome.name])
    )


def has_result(table: pd.DataFrame, name: str) -> bool:
    """Whether the scan measured `name`, and `table` still has its columns."""
    columns = [name] if not is_reduced(table) else get_column(name).reduced_names
    return (
        get_column(name) in get_result_columns(table) and bool(columns) and all(column in table for column in columns)
    )


def count_worse(part: pd.DataFrame) -> np.ndarray:
    """Return each row's number of undecided runs whose objective ended clearly above its initial value."""
    if not has_result(part, "reason"):
        return np.zeros(len(part), bool)
    return np.asarray(part["worse"] if is_reduced(part) else part["reason"].eq("worse").to_numpy(bool, na_value=False))


def find_best_values(parts: Iterable[pd.DataFrame]) -> BestValues | None:
    """Return the lowest objective from each start, or None if no run can converge to a poor stationary point."""
    best_values = BestValues()
    for part in parts:
        if not (can_be_poor(part) and has_result(part, "value") and "method" in part) or _POOR in part:
            return None
        best_values.add(part)
    return best_values


def mark_poor_rows(part: pd.DataFrame, best_values: BestValues | None) -> pd.DataFrame:
    """Return the rows with a column that `count_poor` and `count_near_lowest` read."""
    if best_values is None:
        return part
    marked = part.assign(**{_POOR: best_values.find_poor_rows(part)})
    marked.attrs["measured"] = [*(column.name for column in get_result_columns(part)), _POOR]
    return marked


def count_poor(part: pd.DataFrame) -> np.ndarray:
    """Count each marked row's runs that converged to a poor stationary point: in a reduced cell, all or none."""
    return _count_outcome(part, "converged") * part[_POOR].to_numpy() if _POOR in part else np.zeros(len(part), int)


def count_near_lowest(part: pd.DataFrame) -> np.ndarray:
    """Count each marked row's undecided runs that nearly achieved the largest decrease from their start."""
    if _POOR not in part:
        return np.zeros(len(part), int)
    return np.asarray((_count_outcome(part, "undecided") - count_worse(part)) * ~part[_POOR].to_numpy())


def _count_outcome(part: pd.DataFrame, outcome: str) -> np.ndarray:
    return np.asarray((part[outcome] if is_reduced(part) else part["outcome"] == outcome).to_numpy(np.int64))


def get_score_names(table: pd.DataFrame) -> list[str]:
    """Return the columns that can rank runs: the user's metrics, and then `value` if `judged_by_value`."""
    return [
        name
        for name in (*table.attrs.get("metrics", ()), *["value"] * judged_by_value(table))
        if has_result(table, name)
    ]


def get_goal(table: pd.DataFrame) -> str:
    return str(table.attrs.get("settings", {}).get("goal") or "")


def get_main_score(table: pd.DataFrame) -> Score | None:
    """Return the goal's metric, or else the first of `get_score_names`. Only a goal can set `maximise`."""
    names, goal = get_score_names(table), parse_goal(get_goal(table)) if get_goal(table) else None
    if goal and goal.name in names:
        return Score(goal.name, goal.sign < 0)
    return Score(names[0]) if names else None


def goal_maximises(table: pd.DataFrame, name: str) -> bool:
    return get_main_score(table) == Score(name, maximise=True)


def infer_metric_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Restore `attrs["measured"]` in a table that lost its attrs by concatenation.

    Parameters may then follow the result columns too. A float column there is a metric if it varies within a method
    and the other parameters already distinguish the rows.
    """
    if table.attrs.keys() & {"measured", "request"}:
        return table
    names, boundary = get_parameter_names(table), table.columns.get_loc("converged" if is_reduced(table) else "outcome")
    candidates = [name for name in names if table.columns.get_loc(name) > boundary and table[name].dtype.kind == "f"]
    keys, metrics = [name for name in names if name not in candidates], list[str]()
    for name in sorted(candidates, key=lambda name: table[name].nunique()):
        varies = table[name].groupby(table["method"], observed=True).nunique().max() > 1
        is_metric = varies and number_groups(table, [*keys, name]).max() == number_groups(table, keys).max()
        (metrics if is_metric and name not in ("step", "beta") else keys).append(name)
    table = table.copy(deep=False)
    table.attrs = {**table.attrs, "measured": [*(column.name for column in get_result_columns(table)), *metrics]}
    return table


def split_by_method(part: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    codes, names = pd.factorize(part["method"])
    if (codes < 0).any():
        raise ValueError(f"the column 'method' is empty in {(codes < 0).sum():,} rows: fill it, or drop those rows")
    for code, name in enumerate(names):
        yield str(name), part if len(names) == 1 else part[codes == code]


class ScoreRange:
    """The range of a score over the rows that have it and did not diverge, and the row in which it is best."""

    def __init__(self, score: Score) -> None:
        self.score, self.low, self.high = score, np.inf, -np.inf
        self.has_minimum = True  # False if `low` is the mean of a cell that stores no minimum
        self.has_missing = False  # whether a row lacks the column without having diverged
        self.best: pd.Series | None = None
        self._best_cost = np.inf

    def add(self, part: pd.DataFrame) -> None:
        name, maximise = self.score
        minimum, mean, maximum, _ = get_column_values(part, name)
        not_diverged = ~find_diverged_rows(part)
        is_valid = not_diverged & np.isfinite(mean)
        self.has_missing |= bool((not_diverged & ~np.isfinite(maximum)).any())
        if not is_valid.any():
            return
        self.has_minimum &= name in part or f"{name}_min" in part
        self.low = np.fmin.reduce(minimum, where=is_valid, initial=self.low)
        self.high = np.fmax.reduce(maximum, where=is_valid, initial=self.high)
        costs = np.where(is_valid, -mean if maximise else mean, np.inf)
        if costs[index := costs.argmin()] < self._best_cost:
            self._best_cost, self.best = costs[index], part.iloc[index]
