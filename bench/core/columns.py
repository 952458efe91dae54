"""The columns of a result: what each holds, where it is missing, and how `over` reduces it.

A new column is one entry in `RUN_COLUMNS`, and an array of that name from the engines.
"""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, reduce
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from momentumscan.bench.core.memory import allocate_columns


class Outcome(IntEnum):
    converged = 0
    cycle = 1
    diverged = 2
    chaotic = 3
    undecided = 4


@lru_cache(256)
def get_categorical_dtype(categories: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(categories)


OUTCOMES = tuple(outcome.name for outcome in Outcome)
FAILURES = ("cycle", "diverged", "chaotic")
REASONS = ("worse", "falling", "resting", "level")  # why a run is undecided
OUTCOME_DTYPE = get_categorical_dtype(OUTCOMES)

POINTS = ("start", "previous")
COORDINATE = re.compile(r"(start|previous)_(0|[1-9]\d*)")

type Results = dict[str, np.ndarray]  # by column, with an entry for each run; or by total, for each cell
type Values = np.ndarray | ExtensionArray  # a column of a table


@dataclass(frozen=True)
class Column:
    """One result of a run."""

    name: str
    dtype: type
    categories: tuple[str, ...] = ()  # the names of its integer codes, if it is categorical
    required_outcome: Outcome | None = None  # the value is missing unless the run has this outcome
    counted_categories: tuple[str, ...] = ()  # each becomes a column of run counts in a reduced table
    # A cell has NAME_mean over the runs that have a value, and NAME_min and NAME_max if they all have one.
    reductions: tuple[Literal["mean", "min", "max"], ...] = ()

    @property
    def reduced_names(self) -> list[str]:
        """The names of its columns in a reduced table."""
        return [*self.counted_categories, *(f"{self.name}_{reduction}" for reduction in self.reductions)]

    def to_values(self, raw: np.ndarray, missing: np.ndarray | None) -> Values:
        if self.categories:
            codes = raw if missing is None else np.where(missing, -1, raw)
            return pd.Categorical.from_codes(codes, dtype=get_categorical_dtype(self.categories), validate=False)
        if missing is None:
            return raw
        return np.where(missing, np.nan, raw) if self.dtype is float else pd.arrays.IntegerArray(raw, missing)


RUN_COLUMNS = (
    Column("outcome", np.int8, categories=OUTCOMES, counted_categories=OUTCOMES),
    Column("iterations", np.int32, required_outcome=Outcome.converged, reductions=("mean", "max")),
    Column("gradients", float, required_outcome=Outcome.converged, reductions=("mean", "max")),  # only with a goal
    Column("period", np.int32, required_outcome=Outcome.cycle),
    Column("error", float),
    Column("rate", float),
    Column("value", float, reductions=("mean", "max")),
    Column("reason", np.int8, categories=REASONS, required_outcome=Outcome.undecided, counted_categories=("worse",)),
    Column("first_value", float, reductions=("mean",)),  # only where no minimiser is stated
)
_RUN_COLUMNS_BY_NAME = {each.name: each for each in RUN_COLUMNS}
_ORIGINAL_COLUMNS = ("outcome", "iterations", "period", "error", "rate")  # for results without attrs["measured"]


def get_coordinate_names(dim: int, name: str = "x") -> list[str]:
    return [name] if dim == 1 else [f"{name}_{index}" for index in range(dim)]


def get_column(name: str) -> Column:
    """Return the column of this name. One that is not in `RUN_COLUMNS` is a user's metric."""
    return _RUN_COLUMNS_BY_NAME.get(name) or Column(name, float, reductions=("mean", "min", "max"))


class Aggregate(NamedTuple):
    """A running total of a cell: the sum, minimum or maximum of a column, or the count of a category."""

    name: str
    reduction: Literal["sum", "min", "max"]
    column: Column
    category: str | None = None

    @property
    def dtype(self) -> type:
        return np.int64 if self.reduction == "sum" and self.column.dtype is not float else self.column.dtype

    @property
    def error_name(self) -> str | None:
        """A sum of floats keeps its rounding error under this name, so that the order of its terms does not matter."""
        return f"({self.name} error)" if (self.reduction, self.dtype) == ("sum", float) else None

    def get_terms(self, xp: ModuleType, runs: Results) -> np.ndarray:
        """Return what each run contributes. `xp` is NumPy or jax.numpy."""
        terms, required = runs[self.column.name], self.column.required_outcome
        if self.category is not None:
            terms = terms == self.column.categories.index(self.category)
        elif self.column.name == "value":  # a run whose objective is NaN is the worst
            terms = xp.where(xp.isnan(terms), np.inf, terms)
        return (terms if required is None else xp.where(runs["outcome"] == required.value, terms, 0)).astype(self.dtype)


_UFUNC_NAMES = {"sum": "add", "min": "minimum", "max": "maximum"}


def _add_compensated(
    a: np.ndarray, a_error: np.ndarray, b: np.ndarray, b_error: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rounded sum, and the total rounding error (Knuth's two-sum)."""
    total = a + b
    share_of_b = total - a
    return total, (a - (total - share_of_b)) + (b - share_of_b) + (a_error + b_error)


@dataclass(frozen=True)
class Schema:
    """The results of one scan: a row for each run or, if it is `reduced`, for each cell."""

    columns: tuple[Column, ...] = RUN_COLUMNS
    reduced: bool = False

    @property
    def aggregates(self) -> Iterator[Aggregate]:
        for each in self.columns:
            yield from (Aggregate(category, "sum", each, category) for category in each.counted_categories)
            for reduction in each.reductions:
                total: Literal["sum", "min", "max"] = "sum" if reduction == "mean" else reduction
                yield Aggregate(f"{each.name}_{total}", total, each)

    @property
    def reduced_names(self) -> set[str]:
        """The columns that the totals are computed from."""
        return {each.name for each in self.columns if each.reduced_names}

    def get_terms(self, xp: ModuleType, runs: Results) -> Results:
        """Return the totals of each run by itself. `xp` is NumPy or jax.numpy."""
        terms = {total.name: total.get_terms(xp, runs) for total in self.aggregates}
        return terms | {each.error_name: xp.zeros_like(terms[each.name]) for each in self.aggregates if each.error_name}

    def combine_totals(self, xp: ModuleType, a: Results, b: Results) -> Results:
        """Return the totals of the union of two sets of runs."""
        combined = {}
        for total in self.aggregates:
            name, error = total.name, total.error_name
            if error:
                combined[name], combined[error] = _add_compensated(a[name], a[error], b[name], b[error])
            else:
                combined[name] = getattr(xp, _UFUNC_NAMES[total.reduction])(a[name], b[name])
        return combined

    def reduce_rows(self, totals: Results) -> Results:
        """Combine the totals along each row of these matrices."""
        reduced = {}
        for total in self.aggregates:
            values = totals[total.name]
            if error := total.error_name:
                errors = totals[error]
                while (length := values.shape[1]) > 1:
                    if length % 2:
                        values, errors = (np.pad(each, [(0, 0), (0, 1)]) for each in (values, errors))
                    values, errors = _add_compensated(values[:, ::2], errors[:, ::2], values[:, 1::2], errors[:, 1::2])
                reduced[error] = errors[:, 0]
            reduced[total.name] = getattr(np, _UFUNC_NAMES[total.reduction]).reduce(values, 1)
        return reduced

    def allocate_results(self, rows: int) -> Results:
        """Return initial results to pass to `merge_results`."""
        if not self.reduced:
            return allocate_columns(rows, {each.name: each.dtype for each in self.columns})
        dtypes = {name: each.dtype for each in self.aggregates for name in (each.name, each.error_name) if name}
        results = allocate_columns(rows, dtypes)
        for total in self.aggregates:
            if total.reduction != "sum":
                lowest, highest = (-np.inf, np.inf) if total.dtype is float else (0, np.iinfo(total.dtype).max)
                results[total.name][:] = lowest if total.reduction == "max" else highest
        return results

    def merge_results(self, results: Results, rows: slice, part: Results) -> None:
        """Write a chunk's results to `rows`. Totals are combined, since a cell may span several chunks."""
        if not self.reduced:
            for each in self.columns:
                results[each.name][rows] = part[each.name]
            return
        previous = {name: each[rows] for name, each in results.items()}
        with np.errstate(all="ignore"):
            for name, values in self.combine_totals(np, previous, part).items():
                results[name][rows] = values

    def to_columns(self, results: Results) -> dict[str, Values]:
        """Return the table's columns, with categories and missing values."""
        if self.reduced:
            return self._to_reduced_columns(results)
        columns, outcome = {}, results["outcome"]
        for each in self.columns:
            missing = None if each.required_outcome is None else outcome != each.required_outcome.value
            columns[each.name] = each.to_values(results[each.name], missing)
        return columns

    def _to_reduced_columns(self, totals: Results) -> dict[str, Values]:
        runs = reduce(np.add, (totals[name] for name in OUTCOMES))
        table: dict[str, Values] = {"runs": runs} | {name: totals[name] for name in OUTCOMES}
        table["failure_fraction"] = sum(totals[name] for name in FAILURES) / runs
        for each in self.columns:
            table |= {category: totals[category] for category in each.counted_categories}
            count = runs if each.required_outcome is None else totals[each.required_outcome.name]
            for reduction in each.reductions:
                name = f"{each.name}_{reduction}"
                if reduction == "mean":
                    error = np.nan_to_num(totals.get(f"({each.name}_sum error)", 0), posinf=0, neginf=0)
                    table[name] = (totals[f"{each.name}_sum"] + error) / np.where(count > 0, count, np.nan)
                else:
                    table[name] = each.to_values(totals[name], None if each.required_outcome is None else count < runs)
        return table


def get_column_names(columns: Sequence[Column]) -> set[str]:
    """Return all names of these columns, in both unreduced and reduced tables."""
    return {"runs", "failure_fraction", *(name for each in columns for name in (each.name, *each.reduced_names))}


def get_result_columns(table: pd.DataFrame) -> list[Column]:
    """Return the result columns of a table. In an older table, a newer column's name may be a parameter's."""
    names = table.attrs.get("measured", _ORIGINAL_COLUMNS if "request" in table.attrs else _RUN_COLUMNS_BY_NAME)
    return [get_column(name) for name in names]


def get_parameter_names(table: pd.DataFrame) -> list[str]:
    """Return the columns that identify a row's run, including `problem` and `method`."""
    results = get_column_names(get_result_columns(table)) | {"attractor"}
    return [name for name in table if name not in results]


def is_reduced(table: Container[str]) -> bool:
    """Whether the rows are cells, with a count for each outcome, and not runs."""
    return "outcome" not in table and "converged" in table


def strip_coordinate(name: str) -> str:
    """Return "start" or "previous" for a coordinate of that point, and any other name unchanged."""
    return match[1] if (match := COORDINATE.fullmatch(name)) else name


def get_point_name(name: str) -> str | None:
    """Return "start" or "previous" for a column that is that point, a coordinate of it, or its number."""
    point = strip_coordinate(str(name)).removesuffix("_number")
    return point if point in POINTS else None
