"""Iterates over the objective."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from momentumscan.reports.measures import to_floats
from momentumscan.reports.palette import BLACK
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.columns import check_columns, check_table
from momentumscan.reports.plots.surface import POINT_COUNT, rebuild_objective
from momentumscan.reports.plots.traces import assign_colours, join_lines, split_series

_GREY = "#BDBDBD"


def paths(
    trace: pd.DataFrame,
    problem: Any = None,
    *,
    x: str | None = None,
    y: str | None = None,
    hue: str | None = None,
    contours: bool = True,
    lookahead: bool = False,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each run's iterates over the contours of f, or in one dimension over its graph.

    Args:
        trace: A result of `trace`.
        problem: The problem that was traced, which is needed for the contours unless it is a built-in's name.
        x: The column on the x axis: by default `x_0`, or `x` in one dimension.
        y: The column on the y axis: by default `x_1`, or `value` in one dimension.
        hue: The column that sets the colour. By default each run has its own, if there are few.
        contours: Whether to draw f. That takes one or two dimensions, and runs that share one function.
        lookahead: Whether to mark the look-ahead points too.
        legend: Whether to draw the legend.
        ax: The axes to draw on. By default those of a new figure.
    """
    series, stats = split_series(trace, hue)
    coordinates = ["x"] if "x" in trace else [name for name in trace if str(name).removeprefix("x_").isdigit()]
    check_table(trace, coordinates or ["x"], "trace")
    default_axes = [*coordinates, "value"][:2]
    x, y = x or default_axes[0], y or default_axes[1]
    check_columns(trace, x=x, y=y)
    shows_all = [x, y] == default_axes and len(coordinates) <= 2
    objective = rebuild_objective(trace, coordinates, problem) if contours and shows_all else None

    ax, handles = canvas.prepare_axes(ax), {}
    markers = {"start": Line2D([], [], marker="o", color=BLACK, mfc="white", linestyle="")}
    low, high = _choose_view([run for item in series for run in item.runs], x, y)
    is_plane = len(coordinates) > 1 and x in coordinates and y in coordinates
    if is_plane:
        low, high = _widen_view(low, high)
    for item, colour in assign_colours(ax, series, stats):
        lines = [_truncate_path(run[[x, y]].to_numpy(float), low, high) for run in item.runs]
        points = np.stack([join_lines([run[:, axis] for run in lines]) for axis in (0, 1)], axis=1)
        style: dict[str, Any] = {"color": colour, "marker": "o", "markersize": 2.5, "linewidth": 1}
        (handles[item.label],) = ax.plot(*points.T, label=canvas.escape_math(item.label), **style)
        starts = [[run[name].iloc[0] for run in item.runs] for name in (x, y)]
        ax.plot(*starts, "o", color=colour, mfc="white", zorder=3)
        if lookahead and is_plane:
            columns = [join_lines([to_floats(run[f"y{name[1:]}"]) for run in item.runs]) for name in (x, y)]
            lookaheads = np.stack(columns, axis=1)
            if (differs := (abs(lookaheads - points) > 0).any(axis=1)).any():
                ax.plot(*lookaheads[differs].T, "+", color=colour, markersize=4, mew=0.7)
                markers["look-ahead"] = Line2D([], [], marker="+", color=BLACK, linestyle="")
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set(xlabel=canvas.get_axis_label(x), ylabel=canvas.get_axis_label(y))
    if is_plane:
        ax.set_aspect("equal")
    if objective:
        markers["contours of f" if is_plane else "f"] = Line2D([], [], color=_GREY, linewidth=1)
        (_draw_contours if is_plane else _draw_graph)(ax, objective, low, high)
    canvas.set_title(ax, stats.title)
    note = f"{len(coordinates) - 2} more coordinates are not shown" if is_plane and len(coordinates) > 2 else ""
    canvas.add_legend(ax, {text: line for text, line in handles.items() if text} | markers, note)
    return canvas.finish_plot(ax, legend)


def _choose_view(runs: list[pd.DataFrame], x: str, y: str) -> tuple[Any, Any]:
    """Return the lower and upper corners of the view. Only the first 3 points of a diverging run count."""
    visible = []
    for run in runs:
        points = run[[x, y]].to_numpy(float)
        distances = np.hypot(*np.diff(points, axis=0).T)
        diverges = len(distances) > 2 and not distances[-1] <= 100 * distances[:2].max()
        visible.append(points[:3] if diverges else points)
    points = np.concatenate(visible)
    points = points[(abs(points) < 1e150).all(axis=1)]
    low, high = (points.min(axis=0), points.max(axis=0)) if len(points) else (np.zeros(2), np.zeros(2))
    margin = 0.08 * np.where(high > low, high - low, (high - low).max() or 1)
    return low - margin, high + margin


def _truncate_path(points: Any, low: Any, high: Any) -> Any:
    """Replace the points after the first one outside the view with NaN, since their lines would cross it."""
    outside = ~((points >= low) & (points <= high)).all(axis=1)
    return np.where((np.cumsum(outside) - outside > 0)[:, None], np.nan, points)


def _widen_view(low: Any, high: Any) -> tuple[Any, Any]:
    """Extend the view to an aspect ratio between 1.25 and 1.8. Both axes have the same scale."""
    width, height = high - low
    extra = np.array([max(1.25 * height - width, 0), max(width / 1.8 - height, 0)]) / 2
    return low - extra, high + extra


def _draw_contours(ax: Axes, objective: Callable[[Any], Any], low: Any, high: Any) -> None:
    xs, ys = np.meshgrid(*np.linspace(low, high, round(POINT_COUNT**0.5)).T)
    values = np.ma.masked_invalid(objective(np.stack([xs.ravel(), ys.ravel()], axis=1)).reshape(xs.shape))
    if values.count() and np.ptp(values.compressed()) > 0:
        levels = np.unique(np.quantile(values.compressed(), np.linspace(0.07, 0.97, 12) ** 2))
        ax.contour(xs, ys, values, levels, colors=_GREY, linewidths=0.6, linestyles="solid", zorder=1)


def _draw_graph(ax: Axes, objective: Callable[[Any], Any], low: Any, high: Any) -> None:
    xs = np.linspace(low[0], high[0], 1000)
    values = objective(xs)
    ax.plot(xs, values, color=_GREY, linewidth=1.6, zorder=1)
    ax.set_ylim(bottom=min(low[1], np.nanmin(values) - (high[1] - low[1]) / 20))
