"""A lesson's controls, connected to a viewer."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd
from bokeh.models import CustomJSTickFormatter, RadioButtonGroup, Select, Slider
from markupsafe import Markup

from momentumscan.bench.core.columns import FAILURES
from momentumscan.reports.explorer.background import LatestTaskRunner, WorkerPool
from momentumscan.reports.explorer.lessons import STRIP_GRID, Lesson, LessonState
from momentumscan.reports.explorer.scene import Scene
from momentumscan.reports.explorer.url_query import Start, UrlQuery, one_of, parse_number, parse_pair
from momentumscan.reports.explorer.viewer import RED, Viewer
from momentumscan.reports.explorer.widgets import Text, format_swatch, make_box, make_control
from momentumscan.reports.formatting import format_number, format_percent
from momentumscan.reports.palette import HATCH

KAPPAS = (*range(1, 30), *range(30, 100, 5), *range(100, 300, 20), *range(300, 1001, 50))
PERIODS = range(2, 201)

_TWO_COLUMN_STYLE = """
.bk-btn-group { flex-wrap: wrap; gap: 3px; }
.bk-btn-group > .bk-btn { flex: 1 0 40%; height: auto; padding: 5px 2px; }
"""


class LessonTab:
    def __init__(self, lesson: Lesson, document: Any, pool: WorkerPool, query: UrlQuery) -> None:
        self._lesson, self._query, self._state, self._syncing = lesson, query, lesson.get_tuned_state(), False
        colours = [run.colour for run in lesson.make_runs(self._state)]
        self._viewer = viewer = Viewer(lesson.name, colours, query, self._move_start, self._update_scene)
        self._share = Text("share")
        self._runner = LatestTaskRunner(document, pool, viewer.show_error, viewer.show_busy)
        self._controls = {name: self._make_control(name) for name in lesson.controls}
        self._tunings = make_control(RadioButtonGroup, "tunings", _TWO_COLUMN_STYLE, labels=list(lesson.tunings))
        text = Text("lesson", f"{lesson.text} Click or drag in the landscape to move the start.")
        self.layout = make_box(
            "tab lesson-tab",
            make_box("side", text.model, *self._controls.values(), self._tunings),
            *viewer.plots,
            make_box("play", *viewer.controls, self._share.model),
            viewer.caption.model,
        )
        if lesson.marked_interval:
            viewer.mark_interval(*lesson.marked_interval, "curvature 1")

        self._tunings.active = query.read_param("tuning", one_of(range(len(lesson.tunings))), 0)
        for name in (*lesson.controls, "start"):
            if (value := query.read_param(name, self._get_parser(name), None)) is not None:
                self._set_value(name, value)
        self._sync_controls(self._controls)
        self._tunings.on_change("active", lambda attr, old, new: None if self._syncing else self._update_scene())
        self._update_scene()

    def _make_control(self, name: str) -> Any:
        make_slider = partial(make_control, Slider, name)
        if name in self._lesson.choices:
            options = list(self._lesson.choices[name].items())
            widget = make_control(Select, name, title={"rule": "Restart"}.get(name, "Problem"), options=options)
        elif name == "kappa":
            formatter = CustomJSTickFormatter(args={"kappas": KAPPAS}, code="return `${kappas[Math.round(tick)]}`")
            widget = make_slider(title="Condition number κ", start=0, end=len(KAPPAS) - 1, value=0, format=formatter)
        elif name == "period":
            widget = make_slider(title="Period N", start=PERIODS[0], end=PERIODS[-1], value=PERIODS[0])
        elif name == "beta":
            widget = make_slider(title="Momentum β", start=0, end=0.99, step=0.01, value=0, format="0.000")
        else:
            widget = make_slider(
                title="Step ηL", start=0.02, end=self._lesson.max_step_scale, step=0.02, value=1, format="0.000"
            )
        widget.on_change("value", lambda attr, old, new: None if self._syncing else self._on_change(name, old, new))
        return widget

    def _get_parser(self, name: str) -> Callable[[str], Any]:
        if name == "start":
            return parse_pair if isinstance(self._lesson.initial_state.start, tuple) else parse_number
        if choices := {"kappa": KAPPAS, "period": PERIODS, **self._lesson.choices}.get(name):
            return one_of(choices)
        return partial(parse_number, low=self._controls[name].start, high=self._controls[name].end)

    def _on_change(self, name: str, previous: Any, value: Any) -> None:
        slider = self._controls[name]
        if isinstance(slider, Slider) and abs(value - min(previous, slider.end)) <= 0.5001 * slider.step:
            self._sync_controls([name])  # a click on the handle only rounds the value to the slider's step
            return
        if name == "kappa":
            value = KAPPAS[round(value)]
        elif name not in self._lesson.choices:
            value = round(value) if name == "period" else round(value, 6)
        elif value not in self._lesson.choices[name]:
            return
        self._set_value(name, value)
        self._update_scene()

    def _move_start(self, start: Start) -> None:
        self._set_value("start", start)
        self._update_scene()

    def _set_value(self, name: str, value: Any) -> None:
        """Set one value. If the active tuning determines it, switch to a tuning that does not, or to none."""
        if name in (tuned := self._get_tuned_values()):
            indices = (i for i, tuning in enumerate(self._lesson.tunings.values()) if name not in tuning(self._state))
            self._syncing = True
            self._tunings.active = next(indices, None)
            self._syncing = False
        self._state = self._state._replace(**{**tuned, name: value})

    def _get_tuned_values(self) -> Mapping[str, Any]:
        return {} if self._tunings.active is None else self._lesson.get_tuning(self._state, self._tunings.active)

    def _sync_controls(self, names: Iterable[str]) -> None:
        """Set these controls to their values in the state, without triggering their callbacks."""
        self._syncing = True
        for name in names:
            value = getattr(self._state, name)
            self._controls[name].value = KAPPAS.index(value) if name == "kappa" else value
        self._syncing = False

    def _update_scene(self) -> None:
        tuned = self._get_tuned_values()
        self._state = state = self._state._replace(**tuned)
        self._sync_controls(tuned.keys() & self._controls.keys())
        if "period" in self._controls:
            self._controls["period"].disabled = self._tunings.disabled = state.rule != "fixed"
        initial, names = self._lesson.initial_state, (*self._controls, "start")
        unchanged = {name for name in names if getattr(state, name) == getattr(initial, name)}
        implied = unchanged - self._lesson.get_tuning(initial).keys() | tuned.keys()
        params = {name: None if name in implied else getattr(state, name) for name in names}
        self._query.write_params(params | {"tuning": self._tunings.active or None})
        self._runner.submit_task(partial(self._compute_scene, state, self._viewer.chosen_steps), self._show_scene)

    def _compute_scene(self, state: LessonState, steps: int | None) -> tuple[Scene, pd.DataFrame | None]:
        return self._lesson.build_scene(state, steps), self._lesson.compute_strip(state)

    def _show_scene(self, result: tuple[Scene, pd.DataFrame | None]) -> None:
        scene, intervals = result
        self._viewer.show_scene(scene, intervals=intervals)
        self._share.set_text("" if intervals is None else _describe_strip(intervals))


def _format_share(share: float) -> str:
    return f"about {share:.0%}" if 0.01 < share < 0.99 else format_percent(share)


def _describe_strip(intervals: pd.DataFrame) -> Markup:
    """Format shares of the classified length. The unresolved gaps of a fractal strip count towards no outcome."""
    lengths = intervals.groupby("outcome", observed=False)["length"].sum()
    total, (low, high, _) = lengths.sum(), STRIP_GRID
    failing, undecided = (_format_share(lengths[list(names)].sum() / total) for names in (FAILURES, ["undecided"]))
    text = format_swatch(f"{RED}4D", f"Heavy ball fails from {failing} of [{format_number(low)}, {high:g}]")
    return text + format_swatch(f"{HATCH}4D", f"undecided: {undecided}") if lengths["undecided"] else text
