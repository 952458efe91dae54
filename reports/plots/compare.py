"""Compare methods, as lines along an axis or as bars of outcomes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from momentumscan.bench.regions.tuning import best_tuning
from momentumscan.reports.formatting import count_digits, format_methods, format_percent, format_setting
from momentumscan.reports.measures import goal_maximises
from momentumscan.reports.palette import BLACK
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import MAX_CATEGORIES, Bins
from momentumscan.reports.plots.cells import Cells, is_speed_column
from momentumscan.reports.plots.columns import ColumnStats, check_columns, check_numeric, check_scan
from momentumscan.reports.plots.maps import count_classes
from momentumscan.reports.plots.text import get_figure_size
from momentumscan.reports.plots.tuned_curve import draw_tuned_curve
from momentumscan.reports.plots.values import ValueRange, get_quantity_label

_MARKER_STYLES: dict[str, dict[str, Any]] = {
    text: {"marker": marker, "markersize": size, "markeredgewidth": 0.8, "linestyle": "", "fillstyle": fill}
    for text, marker, size, fill in (
        ("a run fails", "x", 3.5, "full"),
        ("a run ends worse", "o", 6.5, "none"),
        ("a run is undecided", ".", 3.5, "full"),
        ("a run stops at a poor point", "v", 3.5, "none"),
        ("a run has no value", "_", 3.5, "full"),
    )
}
_MARKER_ROW_HEIGHT = 7.0  # in points, for the markers of one series


def compare(
    runs: pd.DataFrame,
    x: str | None = None,
    y: str = "iterations",
    *,
    hue: str = "method",
    reduce: str = "worst",
    maximise: bool = False,
    xscale: str | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a line for each method along `x`. Without `x`, draw a bar of each method's outcomes.

    Args:
        runs: A result of `scan`, reduced or not, or of `best_tuning`.
        x: The column on the x axis.
        y: "iterations", "rate", "error", "failure_fraction", "value", a metric or any other column of numbers. A
            line breaks where some run has no valid value, and a marker in a band above the plot says why.
        hue: The column that has a line, or a bar, for each of its values.
        reduce: "worst" or "mean", over the axes that are not shown. The mean of a metric has its range shaded. Or
            "best", for the score of `best_tuning` at each `x`, with its confidence interval over the seeds shaded.
        maximise: Whether a larger `y` is better, so that the worst is the least. A goal with > says so too.
        xscale: "linear", "log" or "symlog". By default the one on which the values are more evenly spread.
        legend: Whether to draw the legend.
        ax: The axes to draw on. By default those of a new figure.
    """
    is_tuned = isinstance(runs, pd.DataFrame) and "ranked_by" in runs
    if is_tuned or reduce == "best":
        if x is None:
            raise ValueError('a tuned curve needs x, the axis to tune for each value of, such as x="batch_size"')
        if not is_tuned:
            check_scan(runs)
            check_columns(runs, x=x, hue=hue)
            metric = None if y == "iterations" else y
            runs = best_tuning(runs, [x, hue], metric=metric, maximise=maximise or goal_maximises(runs, y))
        return canvas.finish_plot(draw_tuned_curve(runs, x, y, hue, xscale, ax), legend)
    check_scan(runs)
    check_columns(runs, x=x, hue=hue)
    if x is None and y not in ("iterations", "rate", "error", "failure_fraction"):
        raise ValueError(f"without x, compare draws the outcomes: to draw {y}, name the x that it runs along")
    if x is not None and y != "failure_fraction":
        check_numeric(runs, "y", y)
    stats = ColumnStats.from_table(runs, (x, hue), [y])
    if len(stats.values[hue]) > MAX_CATEGORIES:
        raise ValueError(f"hue={hue!r} has over {MAX_CATEGORIES} values: select fewer rows, or draw a map")
    series = Bins(hue, stats.values[hue])
    if x is None:
        return canvas.finish_plot(draw_bars(Cells(stats, series).add_table(runs), ax), legend)
    cells = Cells(stats, Bins(x, stats.values[x], xscale), series, {y} - {"failure_fraction"})
    maximise = maximise or goal_maximises(runs, y)
    return canvas.finish_plot(draw_lines(cells.add_table(runs), y, reduce, ax, maximise), legend)


def draw_bars(cells: Cells, ax: Axes | None = None) -> Axes:
    rows, names = _get_series(cells.x)
    ax, handles = canvas.prepare_axes(ax, len(rows)), []
    runs, left = cells.runs[0, rows], np.zeros(len(rows))
    for name, (count, colour) in count_classes(cells).items():
        if (fraction := count[0, rows] / runs).any():
            ax.barh(range(len(rows)), fraction, 0.7, left, color=colour, linewidth=0)
            handles.append(Patch(facecolor=colour, linewidth=0, label=name))
            left = left + fraction
    failed = [f"{format_percent(value)} fail" for value in cells.failed[0, rows] / runs]
    worse = [f"\n{format_percent(value)} worse" * bool(value) for value in cells.worse[0, rows] / runs]
    canvas.annotate_bars(ax, [first + second for first, second in zip(failed, worse, strict=True)])
    ax.set_yticks(range(len(rows)), map(canvas.escape_math, names))
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    ax.set(xlabel="share of runs", ylabel=canvas.get_axis_label(cells.x.name))
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    canvas.set_title(ax, cells.stats.title)
    canvas.add_legend(ax, handles, cells.describe_pooling("Each bar: the outcomes", cells.runs))
    return ax


def draw_lines(
    cells: Cells, quantity: str, reduce: str = "worst", ax: Axes | None = None, maximise: bool = False
) -> Axes:
    assert cells.y is not None
    x, runs, (rows, names), is_fraction = cells.x, cells.runs, _get_series(cells.y), quantity == "failure_fraction"
    run_counts = np.where(runs > 0, runs, np.nan)
    values = cells.failed / run_counts if is_fraction else cells.reduce(quantity, reduce, maximise)
    shaded = reduce == "mean" and quantity in cells.minima and runs.max() > 1
    ends = np.where(np.isnan(values), np.nan, [cells.minima[quantity], cells.maxima[quantity]] if shaded else [values])
    scale = ValueRange.from_values(ends, cells.worse > 0, linear=maximise or is_fraction or quantity == "rate")
    values = np.where(values > scale.ceiling, np.nan, values)
    low, high = np.where(np.isnan(values), np.nan, np.clip(ends[[0, -1]], scale.floor, scale.ceiling))
    ax, handles, markers, marker_rows = canvas.prepare_axes(ax), {}, {}, []
    for row, name, style in zip(rows, names, canvas.get_series_styles(ax, names), strict=True):
        ys, has_runs, colour = np.maximum(values[row], scale.floor), runs[row] > 0, style["color"]
        has_runs[: x.offset] = True  # the empty cell after "none" breaks the line
        xs, lows, highs = x.centres[has_runs], low[row, has_runs], high[row, has_runs]
        is_isolated = canvas.find_isolated(ys[has_runs])
        style |= {"markersize": 3.5, "markevery": is_isolated if len(xs) > 24 else None, "linestyle": "-" * x.numeric}
        (handles[name],) = ax.plot(xs, ys[has_runs], label=canvas.escape_math(name), **style)
        if shaded and x.numeric:
            ax.fill_between(xs, lows, highs, color=colour, alpha=0.18, linewidth=0)
        if shaded and (bars := is_isolated | (not x.numeric)).any():
            ax.vlines(xs[bars], lows[bars], highs[bars], colour, alpha=0.18, linewidth=5)
        if x.offset and runs[row, 0]:  # a method that lacks the parameter is drawn as a horizontal line
            ax.axhline(ys[0], color=colour, linewidth=0.8, linestyle=":")
        if (worse := (cells.worse[row] > 0) & ~np.isnan(ys)).any():
            ax.plot(x.centres[worse], ys[worse], color=colour, **_MARKER_STYLES["a run ends worse"])
            markers["a run ends worse"] = Line2D([], [], color=BLACK, **_MARKER_STYLES["a run ends worse"])
        if (is_gap := (runs[row] > 0) & np.isnan(values[row])).any():
            marker_rows.append((colour, np.where(is_gap, _explain_gaps(cells, quantity)[row], "")))
    x.configure_axis(ax.xaxis)
    markers |= _configure_y_axis(ax, x, np.r_[low, high], scale.log, quantity, marker_rows)
    ax.set_ylabel(get_quantity_label(cells, quantity, reduce))
    canvas.set_title(ax, cells.stats.title)
    subject = "failing share" if is_fraction else reduce
    if shaded:  # a cell of a reduced scan may keep no minimum
        subject += " and the range" if (low < values).any() else ", shaded up to the largest,"
    note = cells.describe_pooling(f"Each point: the {subject}", runs)
    canvas.add_legend(ax, (handles if len(rows) > 1 else {}) | markers, note)
    return ax


def _explain_gaps(cells: Cells, quantity: str) -> Any:
    """Return, for each cell, the key in `_MARKER_STYLES` of the reason why it has no value."""
    failed = cells.failed if is_speed_column(quantity) or quantity == "error" else cells.count_runs("diverged")
    undecided = is_speed_column(quantity) & (cells.count_runs("undecided") > 0)
    conditions = [failed > 0, cells.worse > 0, undecided, cells.poor > 0]
    return np.select(conditions, list(_MARKER_STYLES)[:4], "a run has no value")


def _get_series(bins: Bins) -> tuple[list[int], list[str]]:
    """Return the indices of the cells that hold a value, and their labels."""
    if bins.name == "method":
        return list(range(len(bins))), format_methods(bins.get_labels())
    values = [*bins.values.distinct, *[None] * bins.values.missing]
    rows, digits = [*range(bins.offset, len(bins)), *[0] * bool(bins.offset)], count_digits(values)
    return rows, [format_setting(bins.name, value, digits) for value in values]


def _configure_y_axis(
    ax: Axes, x: Bins, values: Any, is_log: bool, quantity: str, marker_rows: list[tuple[Any, Any]]
) -> dict[str, Line2D]:
    """Scale the y axis, and mark the lines' gaps in a band above it, where a marker cannot be read as a value."""
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    height = ax.get_position().height * get_figure_size(ax)[1] * 0.8
    band = min(0.4, (len(marker_rows) + 0.5) * _MARKER_ROW_HEIGHT / height) if marker_rows else 0
    above = (1.11 + band / 8) / (1 - band) - 1.05
    if is_log:
        ax.set_ylim(canvas.pad_log_limits(low, high, 0.05, above))
        canvas.set_log_scale(ax.yaxis)
    else:
        low = 0 if quantity == "failure_fraction" else low
        span = max(high - low, abs(high) / 100, 4 * (quantity == "iterations")) or 1
        ax.set_ylim(low - 0.05 * span, low + (1 + above) * span)
        if not len(values):
            ax.set_yticks([])
        elif quantity == "failure_fraction":
            ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        elif quantity == "iterations":
            ax.yaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    if not marker_rows:
        return {}
    scaled = ax.transLimits.inverted().transform([(0, 0), (0, 0.98 - band)])
    bottom, top = ax.transScale.inverted().transform(scaled)[:, 1]
    major, minor = ax.get_yticks(), ax.get_yticks(minor=True)
    for ticks, set_locator in ((major, ax.yaxis.set_major_locator), (minor, ax.yaxis.set_minor_locator)):
        set_locator(ticker.FixedLocator(list(ticks[(ticks >= bottom) & (ticks <= top)])))
    ax.spines["left"].set_bounds(bottom, top)
    ax.add_artist(Rectangle((0, 1 - band), 1, band, transform=ax.transAxes, color="#EFEFEF", linewidth=0, zorder=1.8))
    size = FontProperties(size=rcParams["ytick.labelsize"]).get_size_in_points()
    ax.annotate("n/a", (0, 1 - band / 2), (-5, 0), "axes fraction", "offset points", ha="right", va="center", size=size)
    markers = {}
    for row, (colour, reasons) in enumerate(marker_rows):
        for text in (text for text in _MARKER_STYLES if text in reasons):
            xs = x.centres[reasons == text]
            ys = np.full(len(xs), 1 - band * (row + 0.75) / (len(marker_rows) + 0.5))
            ax.plot(xs, ys, color=colour, transform=ax.get_xaxis_transform(), **_MARKER_STYLES[text])
            markers[text] = Line2D([], [], color=BLACK, **_MARKER_STYLES[text])
    return markers
