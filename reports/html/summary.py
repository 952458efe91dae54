"""Accumulate the statistics of a scan that a report needs, part by part."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.check.crosscheck import SAMPLE_SIZE
from momentumscan.bench.core.columns import FAILURES, OUTCOMES, get_column_names, get_result_columns, is_reduced
from momentumscan.bench.regions.guarantees import guarantees
from momentumscan.bench.results.counts import count_outcomes_by_row
from momentumscan.bench.results.theory import get_method_record
from momentumscan.reports import measures
from momentumscan.reports.formatting import format_method
from momentumscan.reports.measures import Score, ScoreRange, get_column_values, split_by_method, to_floats
from momentumscan.reports.plots import predictions
from momentumscan.reports.plots.bins import MAX_CATEGORIES, Bins, make_plane_bins
from momentumscan.reports.plots.cells import Cells
from momentumscan.reports.plots.columns import ColumnStats, check_numeric, choose_map_axes
from momentumscan.reports.plots.overlays import Overlays
from momentumscan.reports.tunings import BestTuning, Tunings, select_best_tunings

type Winners = Mapping[MethodSummary, BestTuning]
MAX_MAPS = 3  # planes for each method


class MethodSummary:
    """One method's totals and maps."""

    def __init__(self, name: str, stats: ColumnStats, first_row: pd.DataFrame, score: Score | None) -> None:
        self.name, self.stats, self.axes = name, stats, get_drawable_axes(stats)
        self.key, self.label = name, format_method(name)  # for tables and for text; Comparison makes both unique
        self.reduced, self.goal = is_reduced(first_row), measures.get_goal(first_row)
        self.score_range = score and ScoreRange(score)
        self.counts = pd.Series(0, list(OUTCOMES))
        self.reasons = Counter[str]()  # a reduced scan records only `worse`, and the first release none
        self.periods = Counter[int]()
        self.total_iterations, self.max_iterations = 0.0, 0.0  # over the successful runs
        self.poor = 0  # the converged runs that are at a poor stationary point
        self.total_gradients = 0.0  # only if the scan has a goal
        self.failure_ranges: dict[str, tuple[float, float]] = {}  # for each axis, the range that holds the failures
        self.stable_failures: int | None = None  # at tunings that are stable on quadratics, if that is known

        record = get_method_record(first_row, name)
        theory, self.tuned = record["theory"], [axis for axis in stats.axes if axis in record["tunable"]]
        has_rate = not np.isnan(predictions.predict(first_row, predictions.compute_rate)).any()
        has_exact_rate = has_rate and not {"kappa", "mu", "L"} & set(self.axes)
        speeds = ["iterations", "rate"] if "rate" in first_row else ["iterations"]
        quantities = [*speeds, *([score.name] if score else [])]
        self.maps: list[tuple[Cells, Overlays]] = []
        for x, y in _pair_axes(self.axes):
            is_tuning_plane = has_exact_rate and y == "beta" and x in ("step", "step_scale") and not self.maps
            overlays = Overlays(regions=is_tuning_plane and predictions.is_heavy_ball(theory), contours=is_tuning_plane)
            bins = make_plane_bins(stats, x, y)
            cells = Cells(stats, *bins, () if self.maps else quantities, overlays.get_row_functions(stats, *bins))
            self.maps.append((cells, overlays))
        self.line_cells = None
        if len(self.axes) == 1:
            self.line_cells = Cells(stats, Bins(self.axes[0], stats.values[self.axes[0]], allow_equal=True))

    def add(self, part: pd.DataFrame) -> None:
        for cells in [cells for cells, _ in self.maps] + ([self.line_cells] if self.line_cells else []):
            cells.add(part)
        counts = count_outcomes_by_row(part)
        self.counts += counts.sum()
        poor = measures.count_poor(part)
        self.poor += int(poor.sum())
        _, mean, maximum, weight = get_column_values(part[poor == 0] if poor.any() else part, "iterations")
        self.total_iterations += float(np.nansum(mean * weight))
        self.max_iterations = np.fmax.reduce(maximum, initial=self.max_iterations)
        if measures.has_result(part, "gradients"):
            _, mean, _, weight = get_column_values(part, "gradients")
            self.total_gradients += float(np.nansum(mean * weight))
        if self.score_range:
            self.score_range.add(part)
        if measures.has_result(part, "reason"):
            reasons = {"worse": int(part["worse"].sum())} if self.reduced else {**part["reason"].value_counts()}
            self.reasons.update(reasons)
        if "period" in part:
            self.periods.update({int(period): runs for period, runs in part["period"].value_counts().items()})
        failures = sum(counts[name].to_numpy(np.int64) for name in FAILURES)
        if np.any(failures):
            self._add_failures(part[failures > 0], np.extract(failures, failures))

    def _add_failures(self, rows: pd.DataFrame, failures: Any) -> None:
        for name in (name for name in self.axes if self.stats.values[name].numeric):
            low, high = self.failure_ranges.get(name, (np.inf, -np.inf))
            values = to_floats(rows[name])
            self.failure_ranges[name] = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
        unstable = predictions.predict(rows, predictions.is_unstable)
        if not np.isnan(unstable).any():
            self.stable_failures = (self.stable_failures or 0) + int(failures[unstable == 0].sum())


class ScanSummary:
    """A scan's statistics. It calls `parts()` two or three times, and holds at most MAX_TUNINGS rows.

    `metric` and `maximise` override the scan's main score.
    """

    def __init__(
        self, parts: Callable[[], Iterable[pd.DataFrame]], metric: str | None = None, maximise: bool = False
    ) -> None:
        all_stats, first_rows = dict[str, ColumnStats](), dict[str, pd.DataFrame]()
        self._parts, self.stats = parts, ColumnStats(metrics=[metric])
        self._best_values = measures.find_best_values(parts())
        for part in parts():
            self.stats.add(part)
            for name, rows in split_by_method(part):
                all_stats.setdefault(name, ColumnStats(metrics=[metric])).add(rows)
                first_rows.setdefault(name, rows.iloc[:1].copy())
        stats, first_row = self.stats, next(iter(first_rows.values()))
        if (problem_count := len(stats.values.get("problem", ()))) > 1:
            raise ValueError(f"the table holds {problem_count} problems: pass a list with a table for each")
        self.score = _choose_score(first_row, metric, maximise)
        self.scores = list(dict.fromkeys([self.score.name, *measures.get_score_names(first_row)])) if self.score else []
        self.methods = {name: MethodSummary(name, all_stats[name], row, self.score) for name, row in first_rows.items()}
        self.problem = str(stats.constants.get("problem", ""))
        self.method_cells, self.axis_cells = make_method_cells(stats, self.score)

        self.guarantees = pd.DataFrame()
        self.sample = pd.DataFrame()  # of each method's rows: all of them, if the table is short
        self._sample_keys, self._random = np.empty(0), np.random.default_rng(0)
        tunable = any(method.tuned for method in self.methods.values())
        self.tunings = Tunings(stats, self.scores) if tunable or self.score else None
        for part in parts():
            self._add(part)
        self.sample.attrs = dict(stats.attrs)

    @property
    def run_count(self) -> int:
        return int(self.method_cells.runs.sum())

    @property
    def table(self) -> pd.DataFrame | None:
        """The rows from which the best tunings are selected, or None if there is nothing to rank or too many rows."""
        return self.tunings.table if self.tunings else None

    def select_best_tunings(self, score: Score | None) -> dict[MethodSummary, BestTuning]:
        winners = [] if self.table is None else select_best_tunings(self.table, score)
        return {self.methods[winner.method]: winner for winner in winners}

    def iterate_parts(self) -> Iterator[pd.DataFrame]:
        """Yield the rows, with those at a poor stationary point marked."""
        return (measures.mark_poor_rows(part, self._best_values) for part in self._parts())

    def _add(self, part: pd.DataFrame) -> None:
        marked = measures.mark_poor_rows(part, self._best_values)
        for cells in filter(None, (self.method_cells, self.axis_cells)):
            cells.add(marked)
        if self.tunings:
            self.tunings.add(part)
        for name, rows in split_by_method(marked):
            self.methods[name].add(rows)
            self._add_sample(rows[part.columns])
        tables = [table for table in (self.guarantees, guarantees(part)) if len(table)]
        if tables:
            keys = ["method", "guarantee", "assumes"]
            self.guarantees = pd.concat(tables).groupby(keys, sort=False, as_index=False).sum()

    def _add_sample(self, rows: pd.DataFrame) -> None:
        """Give each row a random number, and keep each method's rows with the smallest numbers."""
        keys = self._random.random(len(rows))
        smallest = np.sort(np.argpartition(keys, min(SAMPLE_SIZE, len(rows) - 1))[:SAMPLE_SIZE])
        new = rows.iloc[smallest]
        candidates = pd.concat([self.sample, new] if len(self.sample) else [new], ignore_index=True)
        keys = np.r_[self._sample_keys, keys[smallest]]
        chosen = (pd.Series(keys).groupby(candidates["method"], observed=True).rank() <= SAMPLE_SIZE).to_numpy()
        self.sample, self._sample_keys = candidates[chosen], keys[chosen]


def make_method_cells(stats: ColumnStats, score: Score | None) -> tuple[Cells, Cells | None]:
    """Return empty cells for the methods, and for the methods along an axis if there is one."""
    methods = Bins("method", stats.values["method"])
    axes = [name for name in get_drawable_axes(stats) if name != "method"]
    if not axes:
        return Cells(stats, methods), None
    name = min(axes, key=lambda name: stats.values[name].missing)  # prefer an axis that all methods have
    quantities = ["iterations", *([score.name] if score else [])]
    return Cells(stats, methods), Cells(stats, Bins(name, stats.values[name]), methods, quantities)


def get_drawable_axes(stats: ColumnStats) -> list[str]:
    values = stats.values
    return [name for name in choose_map_axes(stats) if values[name].numeric or len(values[name]) <= MAX_CATEGORIES]


def _choose_score(first_row: pd.DataFrame, metric: str | None, maximise: bool) -> Score | None:
    default = measures.get_main_score(first_row)
    if metric is not None:
        check_numeric(first_row, "metric", metric)
        is_total = is_reduced(first_row) and metric in get_column_names(get_result_columns(first_row)) & {*first_row}
        if is_total or metric in first_row.attrs.get("axes", ()):
            raise ValueError(f"metric must be something that each run measures, such as value, not {metric!r}")
        return Score(metric, maximise or measures.goal_maximises(first_row, metric))
    if maximise and (default is None or default.name == "value"):
        raise ValueError("maximise=True needs a metric: pass the column to maximise as metric=")
    return default and Score(default.name, maximise or default.maximise)


def _pair_axes(axes: list[str]) -> list[tuple[str, str]]:
    """Return up to MAX_MAPS pairs of consecutive axes. An unpaired last axis is paired with the first."""
    pairs = list(zip(axes[::2], axes[1::2], strict=False))
    return (pairs + [(axes[0], axes[-1])] * (len(axes) % 2) if pairs else [])[:MAX_MAPS]
