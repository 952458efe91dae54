"""Read `configs`, a table with one parameter combination a row, and select each method's rows and columns."""

import os
import re
import reprlib
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import COORDINATE, RUN_COLUMNS, get_column, get_column_names, get_result_columns
from momentumscan.bench.core.syntax import parse_axes
from momentumscan.bench.planning.group import Group
from momentumscan.problems.data.files import is_path, report_file_errors
from momentumscan.problems.data.sheet import (
    ERROR_VALUE,
    INFINITY,
    MISSING_VALUES,
    NUMBER,
    Sheet,
    parse_number,
    require_distinct,
)
from momentumscan.problems.data.tables import read_parquet, read_table

type ConfigsSource = pd.DataFrame | str | os.PathLike[str]
_NAME_COLUMNS = ("problem", "method")
_COMMON_NAMES = (
    *_NAME_COLUMNS,
    "step",
    "step_scale",
    "learning_rate",
    "beta",
    "kappa",
    "start",
)  # to identify a header
# What `best_tuning`, `benchmark`, `crosscheck`, `worst_case`, `basins` and `final=True` add to a run's parameters.
_RESULT_COLUMN = re.compile(
    r"ranked_by|on_edge|(safe_)?tunings|textbook_\w+|ci_(low|high)|(seed|tie)_count|met|exponent|note"
    r"|deviation|optax_outcome|sensitive|agrees|verdict|rate_(quadratic|low|high)|attractor|x(_\d+)?"
)


class Configs:
    """The `configs` argument. It may consist of rows of an earlier result, whose result columns are ignored."""

    def __init__(self, source: ConfigsSource | None, methods: Sequence[str], metrics: Collection[str]) -> None:
        self._table = self._row_methods = None
        self._metrics, self._derived = list(map(get_column, metrics)), dict[str, pd.DataFrame]()
        if source is not None:
            self._table = _match_column_names(_to_dataframe(source), _NAME_COLUMNS)
            self._row_methods = _get_row_methods(self._table, methods)

    def get_values(self, names: Collection[str] | None = None) -> dict[str, Any]:
        """Return the non-missing values of each column in `names`, by default all, that has any."""
        if self._table is None:
            return {}
        table = _match_column_names(self._table, names := list(self._table) if names is None else names)
        return {name: table[name].dropna() for name in names if name in table and table[name].notna().any()}

    def get_method_columns(self, method: str, known: Collection[str], keywords: Collection[str]) -> dict[str, Any]:
        """Return the parameter columns of a method's rows. `known` names the problem's and all methods' parameters."""
        if self._table is None:
            return {}
        table = _match_column_names(self._table, [*known, *get_column_names(RUN_COLUMNS)])
        table = table if self._row_methods is None else table[self._row_methods == method]
        ignored = get_column_names([*get_result_columns(table), *self._metrics]) | {*_NAME_COLUMNS}
        ignored |= {*filter(_RESULT_COLUMN.fullmatch, table), *table.get("ranked_by", pd.Series()).unique()} - {*known}
        derived = set[str]()
        if ignored & set(table):  # an earlier result also has derived columns, and other methods' parameters
            ignored |= {name for name in table if table[name].isna().all()}
            scanned = table.attrs.get("request", {}).get("axes", ())
            derived = {name for name in ("mu", "L") if name not in scanned and (name not in known or name in keywords)}
            derived |= {"step"} if {"step_scale", "learning_rate"} & (set(table) - ignored) else set()
        self._derived[method] = table[[name for name in table if name in derived - ignored or name == "problem"]]
        names = [name for name in table if name not in ignored | derived]
        for name in set(names) & set(keywords):
            raise ValueError(f"{name} is both a column of configs and a keyword: pass only one")
        if not names:
            raise ValueError(f"configs gives no parameter for {method}: add one to its columns {', '.join(table)}")
        return {name: _fill_missing(name, table[name]) for name in names}

    def check_derived_columns(self, group: Group, names: Collection[str]) -> None:
        """Raise if the table's `problem`, `mu`, `L` or `step` differs from what its columns `names` imply."""
        for index, axis in enumerate(group.axes):
            if not set(axis.names) & set(names):
                continue
            rows, grid = self._derived[group.method.name].iloc[axis.indices], group.grid
            indices = tuple(np.arange(len(rows)) * (other_axis == index) for other_axis in range(len(grid.shape)))
            for name, expected in rows.items():
                if name == "problem":
                    actual = np.array([group.problem.name])
                    differs = expected.astype(str).map(_normalize_name).to_numpy() != _normalize_name(actual[0])
                else:
                    actual = np.asarray(grid.get_values(name, indices) if name in grid else [np.nan])
                    numbers = pd.to_numeric(expected, errors="coerce").to_numpy(float)
                    differs = ~np.isclose(numbers, actual, 1e-9, 0) if actual.dtype.kind in "iuf" else np.False_
                if (differs := differs & expected.notna().to_numpy()).any():
                    row = int(differs.argmax())
                    raise ValueError(
                        f"{_describe_row(rows.index, row)} has {name}={expected.iloc[row]}, but the other arguments "
                        f"give {name}={actual[row % len(actual)]}: drop the column {name}, or those that determine it"
                    )


def expand_reduced_axes(over: Sequence[str], config_columns: Sequence[Collection[str]]) -> list[str]:
    """Return the axes to reduce, with "configs" replaced by the columns that the methods take from it."""
    columns = [name for names in config_columns for name in names]
    if "configs" in over and not columns:
        raise ValueError("over= names configs, but none are given: pass configs=, or remove it from over=")
    return list(dict.fromkeys(each for name in over for each in (columns if name == "configs" else [name])))


def read_configs(source: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a file as a data file is read. Its first row names the parameters, and its cells are values as typed."""
    with report_file_errors(source) as path:
        if path.suffix.lower() == ".parquet":
            return read_parquet(path)
        sheet = read_table(path, True, _COMMON_NAMES)
        if not any(re.match(r"[^\W\d]", name) for name in sheet.columns):
            hint = "; a single column cannot have decimal commas" * (sheet.separator == "," and len(sheet.columns) == 2)
            raise ValueError(
                f"its first row must name the parameters, but is {reprlib.repr(list(sheet.columns))}{hint}"
            )
        sheet.detect_decimal_mark()
        columns = {name: _parse_column(sheet, name) for name in sheet.columns}
        return pd.DataFrame(columns, pd.Index(sheet.rows, name=f"{sheet.unit} of {source}"), copy=False)


def _parse_column(sheet: Sheet, name: str) -> Any:
    if sheet.columns[name].dtype == float:
        return sheet.columns[name]
    values, indices = sheet.convert_cells(name, _parse_cell)
    return pd.Series(values).array.take(indices)


def _parse_cell(cell: str) -> object:
    """Return the value of a cell. Reject a formatted number, such as 1 234, 5% or an accountant's (0.5)."""
    if NUMBER.fullmatch(cell) or INFINITY.fullmatch(cell):
        return parse_number(cell)
    if cell.lower() in MISSING_VALUES:
        return np.nan
    if (re.search(r"[^\W\deE]", cell) or cell.isalpha()) and not ERROR_VALUE.fullmatch(cell):
        return {"true": True, "false": False}.get(cell.lower(), cell)
    with suppress(ValueError):
        value = None if ":" in cell else parse_axes([f"cell={cell}"])["cell"]
        if isinstance(value, int | float) or (isinstance(value, tuple) and len(value) > 1):
            return value
    raise ValueError(f"holds {cell[:50]!r}, which is not one plain value, such as -1234.5, 1/9, polyak or (5,5)")


def _to_dataframe(source: ConfigsSource) -> pd.DataFrame:
    if is_path(source):
        table = read_configs(source)
    else:
        try:
            table = source if isinstance(source, pd.DataFrame) else pd.DataFrame(source)
        except (TypeError, ValueError):
            raise ValueError(f"configs must be a DataFrame or the name of a file, not {reprlib.repr(source)}") from None
    if table.empty:
        raise ValueError("configs is empty: give it at least one row and one column")
    return table


def _normalize_name(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip()).casefold()


def _match_column_names(table: pd.DataFrame, known: Collection[str]) -> pd.DataFrame:
    """Rename each column to the one name in `known` that equals it up to letter case and spaces, if there is one."""

    def match_name(name: object) -> str:
        matches = {other for other in known if _normalize_name(other) == _normalize_name(name)}
        matches |= {_normalize_name(name)} if COORDINATE.fullmatch(_normalize_name(name)) else set()
        return matches.pop() if len(matches) == 1 else str(name).strip()

    names = list(map(match_name, table))
    require_distinct(names)
    return table.set_axis(names, axis=1)


def _get_row_methods(table: pd.DataFrame, methods: Sequence[str]) -> np.ndarray | None:
    """Return the method of each row, or None if the table names none, so that every method runs every row."""
    if "method" not in table:
        return None
    by_key = {_normalize_name(name): name for name in methods}
    keys = {cell: _normalize_name(cell) for cell in table["method"].dropna().unique()}
    names = {cell: cell if cell in methods else by_key.get(key, key) for cell, key in keys.items()}
    if not names or (len(methods) == 1 and set(names.values()) == set(methods)):
        return None
    row_methods = table["method"].astype(object).map(names).to_numpy()
    if (unmatched := ~pd.Series(row_methods).isin(methods).to_numpy()).any():
        first = int(unmatched.argmax())
        if not set(row_methods[unmatched]) <= set(table.attrs.get("methods", ())):
            found = "no method" if pd.isna(row_methods[first]) else f"the method {table['method'].iloc[first]!r}"
            raise ValueError(
                f"{_describe_row(table.index, first)} has {found}, but the methods to run are {', '.join(methods)}: "
                "add it to them, correct or remove the row, or drop the column to run every method on every row"
            )
    for method in methods:
        if method not in names.values():
            raise ValueError(f"no row of configs has the method {method}: drop that column to run it on them all")
    if unmatched.any():
        warnings.warn(f"{unmatched.sum():,} rows of configs are left out: they belong to other methods", stacklevel=2)
    return np.asarray(row_methods)


def _fill_missing(name: str, values: pd.Series) -> pd.Series:
    """Replace a missing string or `batch_size` with None. Raise for any other missing number."""
    if not (missing := values.isna().to_numpy()).any():
        return values.infer_objects()
    if name != "batch_size" and pd.api.types.is_numeric_dtype(values.dropna().infer_objects()):
        row = _describe_row(values.index, int(missing.argmax()))
        raise ValueError(f"{row} has no {name}: fill it in, or remove the row")
    return values.astype(object).where(~missing, None)


def _describe_row(index: pd.Index, row: int) -> str:
    unit, separator, source = str(index.name).partition(" of ")
    return f"{unit} {index[row]} of {source}" if separator else f"row {index[row]} of configs"
