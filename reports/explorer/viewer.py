"""The landscape, the curve and the caption of a few runs, and the playback controls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from bokeh.core.properties import field
from bokeh.events import Pan
from bokeh.models import (
    BoxAnnotation,
    ColumnDataSource,
    CustomJS,
    CustomJSTransform,
    Label,
    Node,
    Select,
    Slider,
    Toggle,
)

from momentumscan.reports.explorer.caption import ERROR_LABELS, format_caption
from momentumscan.reports.explorer.scene import Scene
from momentumscan.reports.explorer.url_query import Start, UrlQuery, one_of
from momentumscan.reports.explorer.widgets import (
    CLICK_EVENTS,
    Text,
    darken_colour,
    get_theory_colour,
    make_box,
    make_control,
    make_figure,
    set_axis_title,
)
from momentumscan.reports.palette import BLACK, FAILURE_GRADIENT, HATCH, OUTCOME_COLOURS

MEASURE_LABELS = {"gap": "(f − f*)/(f₀ − f*)", **ERROR_LABELS}
STEP_CHOICES = ("auto", "30", "100", "1000", "10000")
RED = FAILURE_GRADIENT[2]
MARKER_RESOLUTION = 150  # markers across the landscape; denser ones would overlap, and slow the drawing
MIN_INTERVAL_LENGTH = 1e-4  # a narrower interval of a strip colours no pixel
MAX_DRAW_DISTANCE = 1e3  # in window widths; a canvas cannot draw a line to a much more distant point

# The server computes all iterates. The browser only masks those beyond the slider's value.
_MASK_SCRIPT = "return Float64Array.from(xs, (x, k) => k <= slider.value ? x : NaN)"
_PLAYBACK_SCRIPT = """
cancelAnimationFrame(button.frameRequest)
if (!button.active) return
const view = Bokeh.index.find_one(slider)
view.el.onpointerdown = () => {
  button.active = false
  view.slider_el.classList.remove("noUi-state-tap")  // it ignores the pointer while it animates a new value
}
const first = slider.value < slider.end ? slider.value : 0, startTime = performance.now()
let shown = slider.value
const drawFrame = () => {
  if (slider.value != shown) return void (button.active = false)  // the user has moved the slider
  const seconds = (performance.now() - startTime) / 1000 + Math.log1p(first / 10) / 0.6
  slider.value = shown = Math.max(first, Math.min(slider.end, Math.floor(10 * Math.expm1(0.6 * seconds))))
  if (shown < slider.end) button.frameRequest = requestAnimationFrame(drawFrame); else button.active = false
}
drawFrame()
"""
# A new `label` would make Bokeh replace the button, which then loses the keyboard's focus.
_RUN_BUTTON_STYLE = '.bk-btn::after { content: "Run"; } .bk-btn.bk-active::after { content: "Pause"; }'


class Viewer:
    """Draws scenes that have one run for each of the `colours`.

    `on_move` receives the start that a click or a drag selects. `on_steps_change` is called when the step menu changes.
    """

    def __init__(
        self,
        name: str,
        colours: Sequence[str],
        query: UrlQuery,
        on_move: Callable[[Start], None],
        on_steps_change: Callable[[], None],
    ) -> None:
        self.scene: Scene | None = None
        self._intervals: pd.DataFrame | None = None
        self.landscape, self.curve = make_figure(f"{name} landscape"), make_figure(f"{name} curve", y_axis_type="log")
        self.curve.ygrid[0].update(visible=True, grid_line_color="#EEEEEE")
        self.plots = [make_box("landscape", self.landscape), make_box("curve", self.curve)]
        self.caption = Text("caption")
        steps = query.read_param("steps", one_of(STEP_CHOICES), STEP_CHOICES[0])
        self.steps_menu = make_control(Select, "steps", title="Steps drawn", value=steps, options=list(STEP_CHOICES))
        self.steps_menu.on_change("value", lambda attr, old, new: query.write_params({"steps": self.chosen_steps}))
        self.steps_menu.on_change("value", lambda attr, old, new: on_steps_change())
        self.slider = make_control(Slider, "iteration", title="Iteration", start=0, end=1, value=1, syncable=False)
        self.button = make_control(Toggle, "run", _RUN_BUTTON_STYLE, label="", button_type="primary", syncable=False)
        self.controls = [self.button, self.slider, self.steps_menu]
        set_axis_title(self.curve.xaxis[0], "iteration")

        self._strip = _make_source(f"{name} strip", "low", "high", "colour")
        self._objective = _make_source(f"{name} objective", "x", "y")
        self._marks = _make_source(f"{name} marks", "x", "y", "marker", "size", "fill", "line")
        prefixes = ("x", "y", "dot", "curve", "theory", "restart")
        columns = [f"{prefix}{i}" for i in range(len(colours)) for prefix in prefixes]
        self._runs = _make_source(f"{name} runs", "k", *columns)
        self.landscape.vstrip("low", "high", fill_color="colour", fill_alpha=0.3, line_color=None, source=self._strip)
        self._objective_glyph = self.landscape.line("x", "y", color=HATCH, source=self._objective).glyph
        mask = CustomJSTransform(args={"slider": self.slider}, v_func=_MASK_SCRIPT)
        for i, colour in enumerate(colours):
            self._add_series(i, colour, mask)
        self.landscape.scatter(
            "x",
            "y",
            size="size",
            marker="marker",
            fill_color="fill",
            line_color="line",
            line_width=2,
            source=self._marks,
        )

        models = {"slider": self.slider, "button": self.button, "runs": self._runs}
        self.button.js_on_change("active", CustomJS(args=models, code=_PLAYBACK_SCRIPT))
        self.slider.js_on_change("value", CustomJS(args=models, code="runs.change.emit()"))
        self._runs.js_on_change("data", CustomJS(args=models, code="button.active = false; slider.value = slider.end"))
        for event_type in (*CLICK_EVENTS, Pan):
            self.landscape.on_event(event_type, lambda event: self._on_click(event, on_move))

    @property
    def chosen_steps(self) -> int | None:
        return int(self.steps_menu.value) if self.steps_menu.value in STEP_CHOICES[1:] else None

    def show_scene(self, scene: Scene, note: str = "", intervals: pd.DataFrame | None = None) -> None:
        previous, self.scene = self.scene, scene
        if previous is None or previous.objective_line is not scene.objective_line:
            self._show_objective(scene)
        if intervals is not self._intervals:
            self._show_strip(intervals)
        self.slider.update(end=scene.steps, value=scene.steps)
        self._show_runs(scene)
        self._show_marks(scene)
        self.caption.set_text(format_caption(scene, note))

    def _show_strip(self, intervals: pd.DataFrame | None) -> None:
        data: dict[str, Any] = {"low": [], "high": [], "colour": []}
        if intervals is not None:
            shown = intervals[(intervals["outcome"] != "converged") & (intervals["length"] > MIN_INTERVAL_LENGTH)]
            data = {name: shown[name].to_numpy() for name in ("low", "high")}
            data["colour"] = [HATCH if outcome == "undecided" else RED for outcome in shown["outcome"]]
        self._intervals, self._strip.data = intervals, data

    def mark_interval(self, low: float, high: float, text: str) -> None:
        box = BoxAnnotation(left=low, right=high, fill_alpha=0, line_color=BLACK, line_dash="dotted")
        self.landscape.add_layout(box)
        position = {"x": (low + high) / 2, "y": Node(target="frame", symbol="top", offset=10), "angle": np.pi / 2}
        style = {"text_font_size": "13px", "text_align": "right", "text_baseline": "middle"}
        self.landscape.add_layout(Label(text=text, **position, **style))

    def show_busy(self) -> None:
        self.caption.set_text("Running… The first run of its kind is compiled, which takes a few seconds.")

    def clear_scene(self) -> None:
        self.scene = self._intervals = None
        for source in (self._runs, self._marks, self._objective, self._strip):
            source.data = {name: [] for name in source.data}
        self.caption.set_text("")

    def show_error(self, message: str) -> None:
        """Replace the scene with `message`."""
        self.clear_scene()
        self.caption.show_warning(message)

    def _add_series(self, i: int, colour: str, mask: Any) -> None:
        plot, curve, k = self.landscape, self.curve, field("k", mask)
        style = {"color": colour, "source": self._runs}
        renderers = [
            plot.line(field(f"x{i}", mask), f"y{i}", line_width=1.5, line_alpha=0.8, line_join="bevel", **style),
            plot.scatter(field(f"dot{i}", mask), f"y{i}", size=5, line_width=0, **style),
            curve.line(k, f"curve{i}", line_width=2, line_join="bevel", **style),
            curve.scatter(k, f"restart{i}", marker="inverted_triangle", size=14, **style),
            curve.line("k", f"theory{i}", line_width=2, line_dash="dashed", **style),
        ]
        for renderer in renderers:  # each further glyph would get its own copy of the data
            renderer.update(selection_glyph=None, nonselection_glyph=None, muted_glyph=None)
        renderers[-2].glyph.update(fill_color=darken_colour(colour), line_color="white")
        renderers[-1].glyph.line_color = get_theory_colour(colour)

    def _on_click(self, event: Any, on_move: Callable[[Start], None]) -> None:
        if self.scene is None or event.x is None or event.y is None:
            return
        x, y = self.landscape.x_range, self.landscape.y_range
        if x.start <= event.x <= x.end and y.start <= event.y <= y.end and self.scene.dim <= 2:
            digits = 2 - int(np.floor(np.log10(self.scene.window.radius)))
            on_move(round(event.x, digits) if self.scene.dim == 1 else (round(event.x, digits), round(event.y, digits)))

    def _show_objective(self, scene: Scene) -> None:
        (x, y), (centre_x, centre_y, radius) = scene.objective_line, scene.window
        low, high = centre_y - radius, centre_y + radius
        if scene.dim == 1:
            finite = y[np.isfinite(y)] if np.isfinite(y).any() else np.zeros(1)
            span = np.ptp(finite) or 1.0
            low, high = finite.min() - 0.05 * span, finite.max() + 0.02 * span
        self.landscape.x_range.update(start=centre_x - radius, end=centre_x + radius)
        self.landscape.y_range.update(start=low, end=high)
        set_axis_title(self.landscape.xaxis[0], "x" if scene.dim == 1 else "x[0]")
        set_axis_title(self.landscape.yaxis[0], "f(x)" if scene.dim == 1 else "x[1]")
        self._objective_glyph.line_width = 2.5 if scene.dim == 1 else 1
        self._objective.data = {"x": x, "y": y}

    def _show_runs(self, scene: Scene) -> None:
        k = np.arange(scene.steps + 1.0)
        data = {"k": k}
        floor, ceiling = _get_curve_limits(scene)
        ranges = self.landscape.x_range, self.landscape.y_range
        origin, size = np.array([(axis.start, axis.end - axis.start) for axis in ranges]).T
        for i, trajectory in enumerate(scene.trajectories):
            with np.errstate(over="ignore"):
                relative = (trajectory.points - origin) / size
            drawable = (abs(relative) < MAX_DRAW_DISTANCE).all(axis=1)
            x, y = np.where(drawable, trajectory.points.T, np.nan)
            bins = np.round(MARKER_RESOLUTION * np.where(drawable[:, None], relative, MAX_DRAW_DISTANCE)) @ (1, 1j)
            dots, first_in_bin = np.full(len(k), np.nan), np.unique(bins, return_index=True)[1]
            dots[first_in_bin] = x[first_in_bin]
            curve = np.clip(trajectory.curve, floor / 1e3, 1e3 * ceiling)
            data |= {f"x{i}": x, f"y{i}": y, f"dot{i}": dots, f"curve{i}": curve}
            data[f"theory{i}"] = np.clip(trajectory.theory, floor / 1e3, 1e3 * ceiling)
            data[f"restart{i}"] = np.where(trajectory.restarted & (curve > floor), curve, np.nan)
        set_axis_title(self.curve.yaxis[0], MEASURE_LABELS[scene.measure])
        self.curve.x_range.update(start=0, end=scene.steps)
        self.curve.y_range.update(start=floor, end=ceiling)
        self._runs.data = data

    def _show_marks(self, scene: Scene) -> None:
        marks = [(*point, "cross", 14, None, BLACK) for point in scene.minimiser]
        for trajectory in scene.trajectories:
            marks += [(*point, "circle", 13, None, OUTCOME_COLOURS["cycle"]) for point in trajectory.cycle]
        marks.append((*scene.trajectories[0].points[0], "circle", 10, "white", BLACK))
        self._marks.data = dict(zip(self._marks.data, map(list, zip(*marks, strict=True)), strict=True))


def _make_source(name: str, *columns: str) -> Any:
    return ColumnDataSource({column: [] for column in columns}, name=name, syncable=False)


def _get_curve_limits(scene: Scene) -> tuple[float, float]:
    """Return the limits of the curve's y axis, as powers of ten."""
    initial = scene.trajectories[0].curve[0]
    initial = initial if 1e-100 < initial < 1e100 else 1.0
    highest = max(np.nanmax(trajectory.curve, initial=initial) for trajectory in scene.trajectories)
    ceiling = 10 ** np.ceil(np.log10(1.5 * min(highest, 1e6 * initial)))
    if scene.measure == "gap":
        return 1e-14, float(ceiling)
    tol = scene.trajectories[0].run.job.settings.tol
    return float(10 ** np.floor(np.log10(tol * min(1, initial) / 10))), float(ceiling)
