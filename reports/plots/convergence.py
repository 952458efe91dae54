"""Convergence curves."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from momentumscan.reports.measures import to_floats
from momentumscan.reports.palette import BLACK, HATCH
from momentumscan.reports.plots import canvas, predictions
from momentumscan.reports.plots.columns import check_columns, check_table
from momentumscan.reports.plots.traces import Series, assign_colours, join_lines, split_series

_RATE_EXPONENTS = {"error": 1, "gap": 2}  # a column decreases by rate**exponent per step
_MIN_RATIO, _MAX_RATIO = 1e-17, 1e8  # the limits of the y axis, relative to the initial value
_LINE_STYLES = ("--", ":", "-.")


def convergence(
    trace: pd.DataFrame,
    y: str = "error",
    *,
    hue: str | None = None,
    theory: bool | Mapping[str, Callable[[Any], Any]] = True,
    floor: float | None = None,
    xscale: str = "linear",
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each run's error against the iteration, on a log scale, with a tick at each restart.

    Args:
        trace: A result of `trace`.
        y: "error", "gap" or another column.
        hue: The column that sets the colour. By default each run has its own, if there are few.
        theory: Whether to draw each run's worst rate on quadratics with the problem's μ and L, if it is known.
            Or your own lines, as {label: function of the iteration}.
        floor: The bottom of the plot. Exact zeros, and all else below it, are drawn on it.
        xscale: "linear", or "log", which leaves out iteration 0.
        legend: Whether to draw the legend.
        ax: The axes to draw on. By default those of a new figure.
    """
    check_table(trace, ["iteration"], "trace")
    check_columns(trace, y=y)
    if xscale not in ("linear", "log"):
        raise ValueError(f"xscale must be linear or log, not {xscale!r}")
    if not isinstance(theory, bool | Mapping):
        raise ValueError(f"theory must be True, False or {{label: function of the iteration}}, not {theory!r}")
    if floor is not None and not 0 < floor < np.inf:
        raise ValueError(f"floor must be a positive number, not {floor!r}")
    if xscale == "log":
        trace = trace[trace["iteration"] > 0]
    series, stats = split_series(trace, hue)
    initial_values = [to_floats(run[y])[0] for item in series for run in item.runs]
    floor, top = _choose_limits(to_floats(trace[y]), initial_values, y, floor)
    ax, handles, markers = canvas.prepare_axes(ax), {}, {}
    for item, colour in assign_colours(ax, series, stats):
        k, values = (join_lines([to_floats(run[name]) for run in item.runs]) for name in ("iteration", y))
        shown = np.clip(values, floor, top * 1e3)
        line_style: dict[str, Any] = {"linewidth": 0.7, "alpha": 0.6} if len(item.runs) > 4 else {}
        (handles[item.label],) = ax.plot(k, shown, color=colour, label=canvas.escape_math(item.label), **line_style)
        restarts = k < 0
        if "restarted" in trace:
            restarts = join_lines([to_floats(run["restarted"]) for run in item.runs]) == 1
        zeros = (values == 0) & (np.r_[1, values[:-1]] != 0)
        for text, marker, where in (("restart", "|", restarts & (values > floor)), ("exactly 0", "v", zeros)):
            if where.any():
                style: dict[str, Any] = {"marker": marker, "markersize": 10 if marker == "|" else 5, "linestyle": ""}
                ax.plot(k[where], shown[where], color=colour, **style)
                markers[text] = Line2D([], [], color=BLACK, **style)
        if theory is True and y in _RATE_EXPONENTS and _draw_rates(ax, item, colour, y, floor):
            markers["rate on quadratics"] = Line2D([], [], color=BLACK, linestyle="--", linewidth=0.9)
    if (to_floats(trace[y]) < floor).any():
        markers["floor of the plot"] = ax.axhline(floor, color=HATCH, linewidth=0.6, zorder=1)
    steps = np.unique(to_floats(trace["iteration"]))
    for index, (text, bound) in enumerate({}.items() if isinstance(theory, bool) else theory.items()):
        with np.errstate(all="ignore"):
            line = np.broadcast_to(bound(steps), steps.shape)
        (markers[text],) = ax.plot(steps, np.maximum(line, floor / 1e6), _LINE_STYLES[index % 3], color=BLACK, lw=0.9)
        top = max(top, min(line[np.isfinite(line)].max(initial=0), top * 1e3))

    ax.set(xlim=(steps[0], max(steps[-1], steps[0] + 1)), ylim=canvas.pad_log_limits(floor, top, 0.025, 0.025))
    canvas.set_log_scale(ax.yaxis)
    if xscale == "log":
        canvas.set_log_scale(ax.xaxis)
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel=canvas.get_axis_label("iteration"), ylabel=canvas.get_axis_label(y))
    canvas.set_title(ax, stats.title)
    canvas.add_legend(ax, {text: line for text, line in handles.items() if text} | markers)
    return canvas.finish_plot(ax, legend)


def _choose_limits(values: Any, initial_values: list[float], name: str, floor: float | None) -> tuple[float, float]:
    if np.isnan(values).all():
        reason = ", since the problem states no minimum: plot the error" if name == "gap" else ": choose another y"
        raise ValueError(f"the trace has no values of {name}{reason}")
    positive = values[np.isfinite(values) & (values > 0)]
    if not len(positive):
        positive = np.ones(1)
    starts = [first for first in initial_values if 0 < first < np.inf] or [positive[0]]
    if floor is None:
        floor = positive.min() / (10 if (values <= 0).any() else 1)
        floor = max(floor, min(starts) * _MIN_RATIO ** _RATE_EXPONENTS.get(name, 1), 1e-300)
    return floor, max(min(positive.max(), max(starts) * _MAX_RATIO, 1e290), 2 * floor)


def _draw_rates(ax: Axes, series: Series, colour: Any, y: str, floor: float) -> bool:
    """Draw a dashed line for each predicted rate of the runs, if there are 1 to 4. Return whether any was drawn."""
    first_rows = pd.concat([run.iloc[:1] for run in series.runs])
    rates, drawn = predictions.predict(first_rows, predictions.compute_rate) ** _RATE_EXPONENTS[y], False
    distinct = np.unique(rates[(rates > 0) & (rates < 1)])
    for rate in distinct if len(distinct) <= 4 else ():
        run = max(compress(series.runs, rates == rate), key=lambda run: run[y].iloc[0])
        k = to_floats(run["iteration"])
        line = run[y].iloc[0] * rate ** (k - k[0])
        ax.plot(k, np.maximum(line, floor / 1e6), "--", color=colour, linewidth=0.9)
        drawn = True
    return drawn
