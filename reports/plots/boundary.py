"""The boundary between failure and success, as curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from momentumscan.reports.palette import SERIES
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import Bins
from momentumscan.reports.plots.columns import ColumnStats, check_columns, check_numeric, check_table
from momentumscan.reports.plots.traces import MAX_SERIES, choose_label_axes, make_labels

_COLUMNS = ["low", "high", "fails", "outcome"]


def boundary(edges: pd.DataFrame, x: str | None = None, *, legend: bool = True, ax: Axes | None = None) -> Axes:
    """Draw the edges against a second axis. A shaded band covers each bracket, and a curve breaks where an edge ends.

    Args:
        edges: A result of `boundary`.
        x: The second axis. By default the one with the most values. Any others get a curve for each value.
        legend: Whether to draw the legend.
        ax: Where to draw. On a map of the same two parameters, either way round, the curves are laid over it.
    """
    check_table(edges, _COLUMNS, "boundary")
    check_columns(edges, x=x)
    along, scanned = edges.attrs.get("along", "edge"), edges.attrs.get("scanned", {})
    stats = ColumnStats.from_table(edges.drop(columns=_COLUMNS))
    numeric = [name for name in (*stats.axes, *scanned) if name in edges and stats.values[name].numeric]
    if x is None and not numeric:
        raise ValueError("a curve needs a second axis: scan another parameter, as in beta=np.linspace(0, 0.99, 50)")
    x = x or max(numeric, key=lambda name: len(stats.values[name]))
    check_numeric(edges, "x", x)
    others = [name for name in stats.axes if name != x]
    names = choose_label_axes(edges, others, len(edges))
    texts = np.array(make_labels(edges, names) if names else ["edge of failure"] * len(edges), object)
    if len(series := list(dict.fromkeys(texts))) > MAX_SERIES:
        raise ValueError(f"the edges make {len(series):,} curves, over {MAX_SERIES}: select fewer rows")

    ax = canvas.prepare_axes(ax)
    is_overlay, is_transposed, handles = ax.has_data(), ax.get_xlabel() == canvas.get_axis_label(along), {}
    if is_overlay and {ax.get_xlabel(), ax.get_ylabel()} != {canvas.get_axis_label(x), canvas.get_axis_label(along)}:
        raise ValueError(f"the edges lie in the plane of {x} and {along}, and ax shows another: omit ax")
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    colours = [entry["color"] for entry in canvas.get_series_styles(ax, series)] if names else SERIES[:1]
    style: dict[str, Any] = {"marker": ".", "markersize": 4}
    style |= {"linestyle": "--", "path_effects": canvas.HALO} if is_overlay else {}  # a map's solid lines are theory
    for text, colour in zip(series, colours, strict=True):
        rows = edges[texts == text].dropna(subset=x)
        positions = np.union1d(scanned.get(x, []), rows[x].to_numpy(float))
        # A curve ends where the number of edges changes, since its continuation is then ambiguous.
        groups = rows.groupby([x, "fails"], observed=True)["low"]
        for _, curve in rows.groupby([rows["fails"], groups.cumcount(), groups.transform("size")], observed=True):
            low, high = curve.set_index(x)[["low", "high"]].reindex(positions).to_numpy(float).T
            fill = ax.fill_betweenx if is_transposed else ax.fill_between
            fill(positions, low, high, color=colour, alpha=0.25, linewidth=0)
            points = ((low + high) / 2, positions) if is_transposed else (positions, (low + high) / 2)
            (handles[text],) = ax.plot(*points, color=colour, markevery=canvas.find_isolated(low), **style)
    if is_overlay:
        ax.set(**limits)
    else:
        Bins(x, stats.values[x]).configure_axis(ax.xaxis)
        ax.set_ylabel(canvas.get_axis_label(along))
        if 0 < 30 * edges["low"].min() < edges["high"].max():
            ax.set_ylim(canvas.pad_log_limits(edges["low"].min(), edges["high"].max(), 0.05, 0.05))
            canvas.set_log_scale(ax.yaxis)
        canvas.set_title(ax, stats.title)
    sides = edges["fails"].unique()
    canvas.add_legend(ax, handles, f"Runs fail {sides[0]} the edge" * (len(sides) == 1 and not is_overlay))
    return canvas.finish_plot(ax, legend)
