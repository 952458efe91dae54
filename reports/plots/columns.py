"""Validate a table's columns, and collect each parameter's distinct values incrementally."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core.attrs import Attrs
from momentumscan.bench.core.columns import (
    OUTCOMES,
    get_column,
    get_parameter_names,
    get_point_name,
    get_result_columns,
    is_reduced,
)
from momentumscan.bench.core.validation import make_unknown_error
from momentumscan.reports.formatting import format_setting, join_words
from momentumscan.reports.measures import to_floats

Names = Collection[str | None]
MAX_VALUES = 4096
_ROWS_PER_PART = 1 << 20
_AXIS_PRIORITIES = {"step": 0, "step_scale": 0, "learning_rate": 0, "beta": 0, "kappa": 1, "method": 5, "problem": 5}


def check_table(table: Any, columns: Iterable[str], source: str) -> None:
    """Raise unless `table` has rows and all the `columns`. `source` names the function that returns such a table."""
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"expected the DataFrame from {source}, not a {type(table).__name__}")
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"the table has no column {join_words(missing, 'or')}: pass the result of {source}")
    if table.empty:
        raise ValueError(f"the table has no rows: pass a non-empty result of {source}")


def check_scan(runs: Any) -> None:
    check_table(runs, OUTCOMES if isinstance(runs, pd.DataFrame) and is_reduced(runs) else ["outcome"], "scan")


def check_columns(table: pd.DataFrame, **names: str | None) -> None:
    """Raise unless each argument that is not None names a column."""
    for argument, name in names.items():
        if name is not None and name not in table:
            if name in table.attrs.get("over", ()):
                raise ValueError(f"{argument}={name!r} was reduced by over=: choose another, or scan without over=")
            raise make_unknown_error(f"column for {argument},", name, map(str, table.columns))


def check_numeric(table: pd.DataFrame, argument: str, name: str) -> None:
    """Raise unless `name` is a numeric column of `table`, or was reduced to one by `over`."""
    numeric = [str(column) for column, dtype in table.dtypes.items() if dtype.kind in "biuf"]
    numeric += [column.removesuffix("_max") for column in numeric if is_reduced(table) and column.endswith("_max")]
    if name not in numeric:
        if is_reduced(table) and get_column(name) in get_result_columns(table):
            raise ValueError(f"the table has no column {name}, since a scan with over= keeps none: scan without over=")
        raise make_unknown_error(f"column of numbers for {argument},", name, numeric)


def split_table(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield slices of `table`, to bound the size of the arrays computed from its rows."""
    return (table.iloc[first : first + _ROWS_PER_PART] for first in range(0, len(table), _ROWS_PER_PART))


class DistinctValues:
    """The distinct values of a column, or a uniform sample of MAX_VALUES of them if there are more."""

    def __init__(self, column: pd.Series) -> None:
        self.numeric = column.dtype.kind in "iuf"
        self.distinct: Any = np.empty(0) if self.numeric else []
        self.low, self.high = np.inf, -np.inf
        self.missing = self.sampled = False

    def add(self, column: pd.Series) -> None:
        if not self.numeric:
            unique = pd.Series(column.unique())
            self.missing |= bool(unique.isna().any())
            self.distinct = list(dict.fromkeys([*self.distinct, *unique.dropna()]))
            return
        unique = pd.unique(to_floats(column))
        finite = np.isfinite(unique)
        self.missing |= not finite.all()
        self.distinct = unique = np.union1d(self.distinct, unique[finite])
        if len(unique):
            self.low, self.high = min(self.low, unique[0]), max(self.high, unique[-1])
        if len(unique) > MAX_VALUES:  # the smallest hashes are a sample that does not depend on the rows' order
            self.sampled = True
            self.distinct = np.sort(unique[np.argpartition(pd.util.hash_array(unique), MAX_VALUES)[:MAX_VALUES]])

    def __len__(self) -> int:
        return len(self.distinct) + self.missing


class ColumnStats:
    """The distinct values of a table's parameters and `extra_columns`. `metrics` are not treated as parameters."""

    def __init__(self, parts: Iterable[pd.DataFrame] = (), extra_columns: Names = (), metrics: Names = ()) -> None:
        self.row_count = 0
        self._values: dict[str, DistinctValues] = {}
        self._step_is_learning_rate = True
        self.attrs: Attrs = {}
        self._parameters: list[str] = []
        self._extra_columns, self._metrics = extra_columns, metrics
        for part in parts:
            self.add(part)

    @classmethod
    def from_table(cls, table: pd.DataFrame, extra_columns: Names = (), metrics: Names = ()) -> "ColumnStats":
        return cls(split_table(table), extra_columns, metrics)

    def add(self, part: pd.DataFrame) -> None:
        self.row_count += len(part)
        self.attrs = part.attrs
        names = [name for name in get_parameter_names(part) if name not in self._metrics]
        has_both = "step" in names and "learning_rate" in names
        self._step_is_learning_rate &= has_both and part["step"].equals(part["learning_rate"])
        self._parameters = list(dict.fromkeys([*self._parameters, *names]))
        for name in part:
            if name in self._extra_columns or name in self._parameters:
                self._values.setdefault(name, DistinctValues(part[name])).add(part[name])

    @property
    def values(self) -> dict[str, DistinctValues]:
        """The values by column. If `step` equals `learning_rate`, only the one that was requested is included."""
        requested = {*self.attrs.get("axes", ()), *self._extra_columns}
        duplicate = "learning_rate" if "step" in requested and "learning_rate" not in requested else "step"
        is_hidden = self._step_is_learning_rate and duplicate not in self._extra_columns
        return {name: values for name, values in self._values.items() if not (is_hidden and name == duplicate)}

    @property
    def constants(self) -> dict[str, Any]:
        return {name: item.distinct[0] for name, item in self.values.items() if len(item) == 1 and not item.missing}

    @property
    def axes(self) -> list[str]:
        """The parameters that vary, excluding those derived from others."""
        varying = [name for name, values in self.values.items() if len(values) > 1 and name in self._parameters]
        requested = {"problem", "method", *self.attrs.get("axes", ())}
        scanned = [name for name in varying if {name, get_point_name(name)} & requested]
        return scanned if "axes" in self.attrs and scanned else varying

    @property
    def title(self) -> str:
        constants = self.constants
        text = " on ".join(format_setting(name, constants[name]) for name in ("method", "problem") if name in constants)
        names = [name for name in ("kappa", "step", "learning_rate", "beta") if name in constants]
        return ", ".join(filter(None, [text, *(format_setting(name, constants[name]) for name in names)]))


def choose_axes(stats: ColumnStats) -> list[str]:
    """Return all axes, starting with the best choices for a map's x and y."""

    def is_coarse(name: str) -> bool:
        return len(stats.values[name]) < 3 or not stats.values[name].numeric

    def get_priority(name: str) -> int:
        return _AXIS_PRIORITIES.get(name, 3 if get_point_name(name) else 2)

    names = [name for name in stats.axes if name != "seed"]
    names.sort(key=lambda name: (is_coarse(name), get_priority(name)))
    first = sorted(names[:2], key=lambda name: (is_coarse(name), name == "beta", name != "kappa"))
    return first + names[2:] + ["seed"] * ("seed" in stats.axes)


def choose_map_axes(stats: ColumnStats) -> list[str]:
    """Return `choose_axes` without the seed, whose order is meaningless."""
    return [name for name in choose_axes(stats) if name != "seed"]
