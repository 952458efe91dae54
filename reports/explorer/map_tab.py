"""The map of a scan, beside a run from one of its cells."""

import time
from functools import partial
from typing import Any, NamedTuple

from markupsafe import Markup

from momentumscan.bench.core.columns import OUTCOMES
from momentumscan.bench.core.threads import Progress
from momentumscan.reports.explorer import maps
from momentumscan.reports.explorer.background import LatestTaskRunner, WorkerPool
from momentumscan.reports.explorer.chart import Chart, describe_cell, make_legend
from momentumscan.reports.explorer.jobs import Job
from momentumscan.reports.explorer.landscape import Window
from momentumscan.reports.explorer.map_controls import MapControls
from momentumscan.reports.explorer.maps import Bounds, Cell, Layer
from momentumscan.reports.explorer.results import Results
from momentumscan.reports.explorer.scene import Run, Scene, build_scene
from momentumscan.reports.explorer.url_query import Start, UrlQuery, one_of, parse_number, parse_pair, parse_point
from momentumscan.reports.explorer.viewer import Viewer
from momentumscan.reports.explorer.widgets import Menu, Text, format_code, format_note, format_warning, make_box
from momentumscan.reports.formatting import format_count
from momentumscan.reports.palette import SERIES
from momentumscan.reports.plots.columns import DistinctValues

HINT = "Point at a cell for its values, click it for a run, and zoom to rescan."
CUSTOM_START = "your start"


class Selection(NamedTuple):
    """The selected cell, and the outcome for which to show a run."""

    layer: Layer
    cell: Cell
    outcome: str


class MapTab:
    """The URL stores the zoom and the clicked point by axis name, so they persist when the map changes."""

    def __init__(self, results: Results, document: Any, pool: WorkerPool, query: UrlQuery) -> None:
        self._results, self._query = results, query
        self._controls = MapControls(results.methods, query, self._load_axes, self._redraw_map)
        self._viewer = viewer = Viewer("Map", SERIES[:1], query, self._move_start, self._update_scene)
        self._status, self._legend, self._hover, self._command = map(Text, ("status", "legend", "hover", "command"))
        self._outcome = Menu("Run to show", self._choose_run)
        show_busy = partial(self._status.set_text, "Working…")
        self._map_runner = LatestTaskRunner(document, pool, self._status.show_warning, show_busy)
        self._scene_runner = LatestTaskRunner(document, pool, viewer.show_error, viewer.show_busy)
        self._chart: Chart | None = None
        self._selection: Selection | None = None
        self._job_cache: dict[Selection, Job] = {}  # caches the last selection's job, which can cost a scan
        self._window: Window | None = None  # fixed while the user moves the start

        self._map_box = make_box("map")
        self.layout = make_box(
            "tab map-tab",
            self._controls.model,
            self._map_box,
            make_box("notes", self._legend.model, self._status.model, self._command.model, self._hover.model),
            make_box("play", self._outcome.model, *viewer.controls),
            *viewer.plots,
            viewer.caption.model,
        )
        self._load_axes()

    # The map

    def _load_axes(self) -> None:
        method = self._controls.method

        def show_axes(axes: dict[str, DistinctValues]) -> None:
            if self._map_runner.is_idle:  # otherwise the result is stale: another method was selected
                self._controls.set_axes(axes, list(self._results.get_stats(method).values))
                self._load_map()

        if self._chart:
            self._query.write_params({"start": None})
        self._clear_map()
        self._map_runner.submit_task(partial(self._results.get_axes, method), show_axes)

    def _redraw_map(self) -> None:
        self._query.write_params({"start": None})
        self._clear_map()
        self._load_map()

    def _clear_map(self) -> None:
        """Remove the chart, the run and the texts of the previous map."""
        self._chart, self._selection, self._map_box.elements = None, None, []
        self._outcome.set_options([], "")
        self._viewer.clear_scene()
        for text in (self._status, self._legend, self._hover, self._command):
            text.set_text("")

    def _load_map(self) -> None:
        task = partial(maps.open_view, self._results, self._controls.view, self._make_progress)
        self._map_runner.submit_task(task, self._show_map)

    def _show_map(self, base_layer: Layer) -> None:
        if not self._map_runner.is_idle:  # stale: another view was selected
            return
        self._chart = chart = Chart(base_layer, self._on_hover, self._on_click, self._on_zoom)
        bounds = chart.set_view(self._query.with_prefix("zoom").read_params(parse_pair))
        self._map_box.elements = [chart.figure]
        self._describe_layer(base_layer)
        if bounds:
            self._start_rescan(chart, bounds)

    def _on_hover(self, hit: tuple[Layer, Cell] | None) -> None:
        self._hover.set_text(format_note(f"Under the pointer, {describe_cell(*hit)}" if hit else HINT))

    def _on_zoom(self, chart: Chart, bounds: list[Bounds] | None) -> None:
        if chart is self._chart:
            zoom, names = self._query.with_prefix("zoom"), chart.base_layer.view.axis_names
            # A reset also clears the zoom of hidden axes.
            zoom.write_params(dict(zip(names, bounds, strict=True)) if bounds else dict.fromkeys(zoom.read_params(str)))
            self._on_hover(None)
            self._start_rescan(chart, bounds)

    def _start_rescan(self, chart: Chart, bounds: list[Bounds] | None, coarse: Layer | None = None) -> None:
        """Scan `bounds` at low resolution first, and then at full resolution unless the view has changed."""
        base = chart.base_layer

        def scan_view() -> Layer | None:
            if bounds is None:
                return None
            budget = maps.estimate_budget(coarse) if coarse else None
            return maps.rescan_view(self._results, base.view, base.cells.bins, bounds, self._make_progress, budget)

        def show_layer(detail: Layer | None) -> None:
            if chart is self._chart:
                chart.show_detail(detail)
                if detail and not coarse and self._map_runner.is_idle:
                    self._start_rescan(chart, bounds, detail)
                elif self._map_runner.is_idle:
                    self._describe_layer(detail or base)

        self._command.set_text("")
        self._map_runner.submit_task(scan_view, show_layer)

    def _make_progress(self, total: int) -> Progress:
        """Return a callback that shows progress towards `total`, and cancels the task if the view has changed."""
        done, shown_at = 0, time.monotonic()

        def report_progress(increment: int) -> None:
            nonlocal done, shown_at
            self._map_runner.check_cancelled()
            done += increment
            if time.monotonic() > shown_at + 0.25 and done < total:
                shown_at = time.monotonic()
                self._map_runner.schedule_callback(partial(self._status.set_text, f"Working… {done / total:.0%}"))

        return report_progress

    def _describe_layer(self, layer: Layer) -> None:
        """Update the status, command, legend and selected run for `layer`."""
        cells = layer.cells
        size = " × ".join(f"{len(bins):,}" for bins in cells.bins)
        size = format_count(len(cells.x), "cell") if cells.y is None else f"{size} cells"
        source = "Scanned afresh" if layer.job else "Stored" if self._results.path else "Scanned"
        problem = cells.stats.constants.get("problem", "several problems")
        runs = format_count(int(cells.runs.sum()), "run")
        self._status.set_text(f"{source}: {layer.view.method} on {problem}, {runs} in {size}.")
        self._command.set_text(format_code(layer.scan_command) if layer.scan_command else "")
        self._legend.set_text(make_legend(cells, *[self._chart.base_layer.cells] if self._chart else []))
        self._on_hover(None)
        clicked = self._query.with_prefix("at").read_params(parse_number)
        hit = self._chart and self._chart.find_cell(
            *(clicked.get(name, float("nan")) for name in layer.view.axis_names)
        )
        self._choose_cell(*hit or (layer, layer.pick_initial_cell()))

    # The run

    def _on_click(self, layer: Layer, cell: Cell) -> None:
        centre = {bins.name: bins.centres[i] for bins, i in layer.get_bin_indices(cell)}
        self._query.with_prefix("at").write_params(centre)
        self._query.write_params({"run": None, "start": None})
        self._choose_cell(layer, cell)

    def _choose_run(self, outcome: str) -> None:
        if self._selection and outcome != CUSTOM_START:
            self._query.write_params({"run": outcome, "start": None})
            self._choose_cell(self._selection.layer, self._selection.cell)

    def _choose_cell(self, layer: Layer, cell: Cell) -> None:
        if self._chart:
            counts, requested = layer.count_outcomes(cell), self._query.read_param("run", one_of(OUTCOMES), None)
            self._selection = Selection(layer, cell, requested if requested in counts else next(iter(counts)))
            self._window = None
            self._chart.mark_cell(layer, cell)
            self._update_scene()

    def _move_start(self, start: Start) -> None:
        if scene := self._viewer.scene:
            self._window = scene.window
            self._query.write_params({"start": start})
            self._update_scene()

    def _update_scene(self) -> None:
        if (selection := self._selection) is None:
            return
        (layer, cell, outcome), window, steps = selection, self._window, self._viewer.chosen_steps
        start = self._query.read_param("start", parse_point, None)
        moved = start is not None
        options = [*layer.count_outcomes(cell), *[CUSTOM_START] * moved]
        self._outcome.set_options(options, CUSTOM_START if moved else outcome)

        def compute_scene() -> Scene:
            if selection not in self._job_cache:
                job = layer.find_run(cell, outcome, lambda run_count: self._scene_runner.check_cancelled())
                self._job_cache = {selection: job}
            job = self._job_cache[selection].with_start(start) if moved else self._job_cache[selection]
            return build_scene([Run(layer.view.method, SERIES[0], job)], window=window, steps=steps)

        def show_run(scene: Scene) -> None:
            if self._selection is None:  # the map was cleared while the task ran
                return
            note = Markup() if moved else Markup("<p>From the cell at {}.</p>").format(describe_cell(layer, cell))
            if not moved and scene.trajectories[0].label.outcome != outcome:
                note += format_warning(
                    f"the map says {outcome}, but this run, repeated here, does not. Rounding on another device "
                    "may decide its outcome, or its code or data may have changed."
                )
            self._viewer.show_scene(scene, note)

        self._scene_runner.submit_task(compute_scene, show_run)
