"""Map layers from stored rows or from a rescan, and the lookup of a run in a cell."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import FAILURES, OUTCOMES, is_reduced
from momentumscan.bench.core.threads import Progress
from momentumscan.bench.scan import run_plan
from momentumscan.reports.explorer.jobs import Job
from momentumscan.reports.explorer.results import Filters, Results, get_listed_point, narrow_to_row, pin_axes
from momentumscan.reports.formatting import count_digits
from momentumscan.reports.measures import mark_poor_rows
from momentumscan.reports.plots.bins import MAX_CELLS, Bins, make_plane_bins
from momentumscan.reports.plots.cells import Cells
from momentumscan.reports.plots.columns import ColumnStats

MAX_RESCAN_RUNS, MAX_RESCAN_SECONDS = 1 << 20, 20  # exceeded only to match the stored resolution
COARSE_CELL_COUNT = 32  # cells per axis in the first pass of a rescan
MAX_CELL_RUNS = 1 << 22  # runs that are repeated to find one with a given outcome

Cell = tuple[int, int]  # row, column
Bounds = tuple[float, float]


class View(NamedTuple):
    """The axes of a map. Those that are neither shown nor pinned to a value are pooled in each cell."""

    method: str
    x: str
    y: str | None
    pins: Mapping[str, Any]

    @property
    def axis_names(self) -> list[str]:
        return [self.x] if self.y is None else [self.x, self.y]


@dataclass(frozen=True, eq=False)
class Layer:
    """The cells of a view. `job` is the rescan that produced them, or None if they come from stored rows."""

    results: Results
    view: View
    cells: Cells
    job: Job | None = None
    scan_command: str | None = None  # the command line that repeats the rescan

    def find_cell(self, *values: float) -> Cell | None:
        """Return the cell at (x, y), or None if there is none or it is empty."""
        cell = [0, 0]
        for i, (bins, value) in enumerate(zip(self.cells.bins, values, strict=False)):
            if not bins.edges[0] <= value < bins.edges[-1]:
                return None
            cell[1 - i] = int(np.searchsorted(bins.edges, value, side="right")) - 1
        return (cell[0], cell[1]) if self.cells.counts[:, cell[0], cell[1]].any() else None

    def count_outcomes(self, cell: Cell) -> dict[str, int]:
        """Return a cell's non-zero outcome counts: failures first, in descending order of count."""
        counts = dict(zip(OUTCOMES, self.cells.counts[:, cell[0], cell[1]].tolist(), strict=True))
        order = [*sorted(FAILURES, key=lambda name: -counts[name]), "undecided", "converged"]
        return {name: counts[name] for name in order if counts[name]}

    def get_bin_indices(self, cell: Cell) -> list[tuple[Bins, int]]:
        return list(zip(self.cells.bins, cell[::-1], strict=False))

    def pick_initial_cell(self) -> Cell:
        """Return the cell nearest the centre, preferring cells where some runs fail, and then cells where all do."""
        failed, runs = self.cells.failed, self.cells.runs
        candidates = np.argwhere(next(mask for mask in ((failed > 0) & (failed < runs), failed, runs) if mask.any()))
        row, column = candidates[np.square(candidates / runs.shape - 0.5).sum(axis=1).argmin()]
        return int(row), int(column)

    def find_run(self, cell: Cell, outcome: str, progress: Progress) -> Job:
        """Return the job of one run in `cell` that had `outcome`."""
        method = self.view.method
        if self.job is None:
            parts = self.results.iterate_parts(method, [*_make_pin_filters(self.view), *self._make_cell_filters(cell)])
            row = _find_row(parts, outcome)
            if row is None:
                raise ValueError(f"the results changed, and this cell has no {outcome!r} run now: restart explore")
            job = self.results.make_job(method, row)
            if not is_reduced(row):
                return job
        else:
            job = pin_axes(self.job, {bins.name: bins.centres[index] for bins, index in self.get_bin_indices(cell)})
        plan = job.make_plan()
        if plan.run_count > MAX_CELL_RUNS:
            raise ValueError(f"this cell has {plan.run_count:,} runs, over the limit of {MAX_CELL_RUNS:,}: pin an axis")
        runs = run_plan(plan, progress)
        return narrow_to_row(job, _find_row([runs], outcome) or _get_row(runs, 0))

    def _make_cell_filters(self, cell: Cell) -> Filters:
        filters: list[tuple[str, str, Any]] = []
        for bins, index in self.get_bin_indices(cell):
            if not bins.merged:
                filters.append((bins.name, "==", _to_python_scalar(bins.centres[index])))
                continue
            filters += [(bins.name, ">=", float(bins.edges[index]))] * (index > bins.offset)
            filters += [(bins.name, "<", float(bins.edges[index + 1]))] * (index + 1 < len(bins))
        return filters


def open_view(results: Results, view: View, make_progress: Callable[[int], Progress]) -> Layer:
    """Return the full map: from the stored rows, or from a rescan if `view` shows or pins a reduced axis."""
    stats = results.get_stats(view.method)
    if not {*view.axis_names, *view.pins} <= set(stats.values):
        axes = results.get_axes(view.method)
        all_bins = [Bins(name, axes[name], allow_equal=True) for name in view.axis_names]
        bounds = [(bins.values.low, bins.values.high) for bins in all_bins]
        coarse = rescan_view(results, view, all_bins, bounds, make_progress)
        return rescan_view(results, view, all_bins, bounds, make_progress, estimate_budget(coarse))
    x, y = (
        make_plane_bins(stats, view.x, view.y)
        if view.y
        else (Bins(view.x, stats.values[view.x], allow_equal=True), None)
    )
    cells, progress = Cells(stats, x, y, ["iterations"]), make_progress(stats.row_count)
    for part in results.iterate_parts(view.method, _make_pin_filters(view)):
        cells.add(mark_poor_rows(part, results.best_values))
        progress(len(part))
    if not cells.runs.any():
        raise ValueError(f"no stored run has the pinned values {dict(view.pins)}: set a pin to 'all'")
    return Layer(results, view, cells)


def rescan_view(
    results: Results,
    view: View,
    all_bins: list[Bins],
    bounds: list[Bounds],
    make_progress: Callable[[int], Progress],
    budget: float | None = None,
) -> Layer:
    """Scan the part of the map within `bounds`.

    With a `budget` of runs, use as many cells as it allows, but no fewer than `all_bins` have. Without one, use at most
    COARSE_CELL_COUNT per axis. `make_progress` takes the total number of runs and returns a progress callback.
    """
    job = results.make_job(view.method)
    for name in (*view.axis_names, *view.pins):
        if not (job.has_axis(name) or get_listed_point(job, name)):
            raise ValueError(f"cannot rescan {name}, which was not an independent axis: show or pin another axis")
    job = pin_axes(job, view.pins)
    # Coordinates of listed points are not refined.
    refined = [(bins, limits) for bins, limits in zip(all_bins, bounds, strict=True) if job.has_axis(bins.name)]
    one_cell = job.with_axes(**{bins.name: bins.values.low for bins, _ in refined}).make_plan()
    group = one_cell.groups[0]
    static = group.grid.fixed  # static values can be neither refined nor reduced
    count = int(((budget or 0) / one_cell.run_count) ** (1 / max(len(refined), 1)) + 1e-9)
    for bins, limits in refined:
        cells = min(COARSE_CELL_COUNT, len(bins)) if budget is None else min(MAX_CELLS, max(count, len(bins)))
        cells = 0 if bins.name in static else max(cells, 2)
        job = job.with_axes(**{bins.name: _refine_axis(bins, limits, cells, bins.name in group.integer_parameters)})
    kept = {*view.axis_names, *static, *(get_listed_point(job, name) for name in view.axis_names)}
    pooled = {name for axis in group.axes for name in axis.names if job.has_axis(name)} - kept
    if results.best_values:  # comparison with the stored rows requires the same reduction
        pooled &= set(results.over)
    plan = job.make_plan(sorted(pooled) if one_cell.run_count > 1 else ())
    table = run_plan(plan, make_progress(plan.run_count))
    stats = ColumnStats.from_table(table)
    new_bins = [Bins(bins.name, stats.values[bins.name], bins.scale) for bins in all_bins]
    layer_cells = Cells(stats, new_bins[0], new_bins[1] if view.y else None, ["iterations"])
    layer_cells.add(mark_poor_rows(table, results.best_values))
    command = job.format_command(**{"over": ",".join(plan.over)} if plan.over else {})
    return Layer(results, view, layer_cells, job, command)


def estimate_budget(coarse: Layer) -> float:
    """Return the number of runs that fit in MAX_RESCAN_SECONDS at the coarse scan's speed, up to MAX_RESCAN_RUNS."""
    attrs = coarse.cells.stats.attrs
    return float(min(MAX_RESCAN_RUNS, MAX_RESCAN_SECONDS * attrs["runs"] / attrs["seconds"]["run"]))


def _refine_axis(bins: Bins, limits: Bounds, count: int, is_integer: bool) -> Any:
    """Return `count` values that span `limits`, clipped to the range of the stored scan."""
    values = bins.values
    low, high = np.clip((np.floor(limits[0]), np.ceil(limits[1])) if is_integer else limits, values.low, values.high)
    if count and low < high:
        if bins.scale.name in ("linear", "log"):  # the command can write these as LOW:HIGH:COUNT
            spaced = (np.geomspace if bins.scale.name == "log" else np.linspace)(low, high, count)
        else:  # the command lists every value
            count = min(count, max(COARSE_CELL_COUNT, len(bins)))
            spaced = bins.scale.inverse(np.linspace(*bins.scale.forward(np.array([low, high])), count))
            digits = count_digits(spaced) + 1
            spaced = np.unique([low, *(np.clip(float(f"{x:.{digits}g}"), low, high) for x in spaced[1:-1]), high])
        return np.unique(np.round(spaced)) if is_integer else spaced
    first = np.clip(np.searchsorted(values.distinct, low, side="right") - 1, 0, max(len(values.distinct) - 2, 0))
    return values.distinct[first : max(np.searchsorted(values.distinct, high) + 1, first + 2)]


def _make_pin_filters(view: View) -> Filters:
    return [(name, "==", _to_python_scalar(value)) for name, value in view.pins.items()]


def _to_python_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _find_row(parts: Iterable[pd.DataFrame], outcome: str) -> dict[str, Any] | None:
    """Return the middle row with `outcome` in the first part that has any. The first row is often on a boundary."""
    for part in parts:
        rows = np.flatnonzero(part[outcome] > 0 if is_reduced(part) else part["outcome"] == outcome)
        if len(rows):
            return _get_row(part, rows[len(rows) // 2])
    return None


def _get_row(table: pd.DataFrame, index: int) -> dict[str, Any]:
    return dict(table.iloc[index].items())
