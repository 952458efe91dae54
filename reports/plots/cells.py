"""Accumulate the outcomes and results of runs in the cells of a map."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import FAILURES, OUTCOME_DTYPE, OUTCOMES, Outcome, get_column, is_reduced
from momentumscan.reports import measures
from momentumscan.reports.formatting import get_symbol, join_words
from momentumscan.reports.measures import get_column_values, to_floats
from momentumscan.reports.plots.bins import Bins
from momentumscan.reports.plots.columns import ColumnStats, split_table

RowFunction = Callable[[pd.DataFrame], Any]  # returns a number for each row


class CellGrid:
    """Assigns rows to cells, and records which other axes vary within a cell. Arrays are indexed [y, x]."""

    def __init__(self, stats: ColumnStats, x: Bins, y: Bins | None = None) -> None:
        self.stats, self.x, self.y = stats, x, y
        self.bins = [x] if y is None else [x, y]
        self.shape = (1 if y is None else len(y), len(x))
        self.size = self.shape[0] * self.shape[1]
        other_axes = [name for name in stats.axes if name not in [bins.name for bins in self.bins]]
        self._other_axes, self._first_values = other_axes, {name: np.full(self.size, np.nan) for name in other_axes}

    def get_indices(self, part: pd.DataFrame) -> Any:
        """Return the flat index of each row's cell."""
        return self.x.locate(part) if self.y is None else self.y.locate(part) * len(self.x) + self.x.locate(part)

    def locate(self, part: pd.DataFrame) -> Any:
        """Return `get_indices(part)`, and record the axes that vary within a cell."""
        cell = self.get_indices(part)
        for name, first_values in [*self._first_values.items()]:
            values = part[name]
            keys = to_floats(values) if values.dtype.kind in "iuf" else pd.util.hash_pandas_object(values, index=False)
            keys = np.nan_to_num(np.asarray(keys, float), nan=np.inf)
            is_new = np.isnan(first_values[cell])
            first_values[cell[is_new]] = keys[is_new]
            if (first_values[cell] != keys).any():
                del self._first_values[name]
        return cell

    @property
    def pooled_axes(self) -> list[str]:
        """The axes that vary within a cell, and those that the scan reduced."""
        varying = [name for name in self._other_axes if name not in self._first_values]
        return [*varying, *self.stats.attrs.get("over", ())]

    def describe_pooling(self, prefix: str, runs: Any) -> str:
        """Return a legend note on how many `runs` a cell combines, and over which axes."""
        min_runs, max_runs = runs[runs > 0].min(), runs.max()
        if max_runs == 1:
            return ""
        pooled = [get_symbol(name) for name in self.pooled_axes]
        if merged := [get_symbol(bins.name) for bins in self.bins if bins.merged]:
            pooled.append(f"nearby values of {join_words(merged)}")
        count_text = f"{max_runs:,}" if min_runs == max_runs else f"{min_runs:,} to {max_runs:,}"
        return f"{prefix} of {count_text} runs" + (f", over {join_words(pooled)}" if pooled else "")


class Cells(CellGrid):
    """Each cell's run count by outcome, and the minimum, mean and maximum of the numeric columns in `quantities`.

    The maximum of each of the `functions` is kept too.
    """

    def __init__(
        self,
        stats: ColumnStats,
        x: Bins,
        y: Bins | None = None,
        quantities: Collection[str] = (),
        functions: Mapping[str, RowFunction] | None = None,
    ) -> None:
        super().__init__(stats, x, y)
        self._functions = functions or {}
        self.counts = np.zeros((len(OUTCOMES), *self.shape), np.int64)
        self.maxima = {name: np.full(self.shape, np.nan) for name in (*quantities, *self._functions)}
        self.worse = np.zeros(self.shape, np.int64)  # undecided runs whose objective ended above its initial value
        self.poor = np.zeros(self.shape, np.int64)  # runs that converged to a poor stationary point
        self.near_lowest = np.zeros(self.shape, np.int64)  # undecided runs near the lowest objective
        self.minima = {name: np.full(self.shape, np.nan) for name in quantities if not is_speed_column(name)}
        self._totals = {name: np.zeros((3, self.size)) for name in quantities}  # sum, run count, missing rows

    def add_table(self, table: pd.DataFrame) -> "Cells":
        best_values = measures.find_best_values(split_table(table))
        for part in split_table(table):
            self.add(measures.mark_poor_rows(part, best_values))
        return self

    def add(self, part: pd.DataFrame) -> None:
        cell, counts = self.locate(part), self.counts.reshape(len(OUTCOMES), -1)
        if not is_reduced(part):
            indices = get_outcome_codes(part) * self.size + cell
            counts += np.bincount(indices, minlength=counts.size).reshape(counts.shape)
        else:
            for count, name in zip(counts, OUTCOMES, strict=True):
                np.add.at(count, cell, part[name].to_numpy(np.int64))
        for total, count_rows in (
            (self.worse, measures.count_worse),
            (self.poor, measures.count_poor),
            (self.near_lowest, measures.count_near_lowest),
        ):
            if (run_counts := count_rows(part)).any():
                np.add.at(total.ravel(), cell, run_counts.astype(np.int64))
        for name, totals in self._totals.items():
            minimum, mean, maximum, weight = get_column_values(part, name)
            is_finite = np.isfinite(mean)
            np.fmax.at(self.maxima[name].ravel(), cell, maximum)
            if name in self.minima:
                np.fmin.at(self.minima[name].ravel(), cell, minimum)
                totals[2] += np.bincount(cell, ~is_finite, self.size)
            totals[0] += np.bincount(cell, np.where(is_finite, mean * weight, 0), self.size)
            totals[1] += np.bincount(cell, is_finite * weight, self.size)
        for name, function in self._functions.items():
            np.fmax.at(self.maxima[name].ravel(), cell, np.asarray(function(part), float))

    def count_runs(self, *outcomes: str) -> Any:
        return sum(self.counts[OUTCOMES.index(name)] for name in outcomes)

    @property
    def runs(self) -> Any:
        return self.counts.sum(axis=0)

    @property
    def failed(self) -> Any:
        return self.count_runs(*FAILURES)

    @property
    def succeeded(self) -> Any:
        return self.count_runs("converged") - self.poor

    def reduce(self, name: str, reduction: str, maximise: bool = False) -> Any:
        """Return each cell's "worst" or "mean" value of `name`, or NaN if some run's value is invalid.

        A speed is valid if the run succeeded, and the error if it did not fail. Any other column is valid if it is
        finite and the run did not diverge.
        """
        if reduction not in ("worst", "mean"):
            raise ValueError(f"reduce must be worst or mean, not {reduction!r}")
        total, weight, missing = self._totals[name].reshape(3, *self.shape)
        worst = self.minima[name] if maximise and name in self.minima else self.maxima[name]
        values = worst if reduction == "worst" else total / np.where(weight > 0, weight, np.nan)
        if is_speed_column(name):
            invalid = self.runs - self.succeeded
        else:
            invalid = missing + (self.failed if name == "error" else self.count_runs("diverged"))
        return np.where(invalid > 0, np.nan, values)


def is_speed_column(name: str) -> bool:
    """Whether `name` measures the speed of convergence, and so is meaningless for a run that did not converge."""
    return name == "rate" or get_column(name).required_outcome is Outcome.converged


def get_outcome_codes(table: pd.DataFrame) -> Any:
    """Return each row's index in OUTCOMES."""
    outcomes = table["outcome"].astype("category").cat
    indices = OUTCOME_DTYPE.categories.get_indexer(outcomes.categories)
    codes = np.append(indices, -1)[outcomes.codes.to_numpy()]
    if (codes < 0).any():
        raise ValueError(f"{table['outcome'].iloc[codes.argmin()]!r} is not an outcome: use one of {list(OUTCOMES)}")
    return codes
