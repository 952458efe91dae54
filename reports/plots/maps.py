"""Maps of a scan over two of its axes."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from momentumscan.bench.core.columns import FAILURES
from momentumscan.reports import palette
from momentumscan.reports.formatting import format_number
from momentumscan.reports.palette import OUTCOME_COLOURS
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import MAX_CELLS, Bins, make_plane_bins
from momentumscan.reports.plots.canvas import ColourMap
from momentumscan.reports.plots.cells import CellGrid, Cells
from momentumscan.reports.plots.columns import ColumnStats, check_columns, check_scan, check_table, choose_map_axes
from momentumscan.reports.plots.mesh import CellMesh
from momentumscan.reports.plots.overlays import Overlays
from momentumscan.reports.plots.scales import invert_log_complement, log_complement

type CellClass = tuple[Any, Any, str]  # a mask of cells, their colour and its label

SHARE_COLOURS = colors.LinearSegmentedColormap.from_list("failing share", palette.FAILURE_GRADIENT)
SPEED_COLOURS = "crest_r"
_MAX_RATE = 0.9999  # the upper limit of a rate map's colour bar


def failure_map(
    runs: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    *,
    show: str | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
    cmap: ColourMap | None = None,
    resolution: int | None = None,
    hatch: bool = True,
    tuning: bool = True,
    regions: bool = False,
    contours: bool | Sequence[float] = False,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw where runs fail. All axes other than `x` and `y` are pooled in each cell, and the legend names them.

    Args:
        runs: A result of `scan`, reduced or not.
        x: The column on the x axis. By default `x` and `y` are chosen among the scan's axes.
        y: The column on the y axis. With `x` alone, the share of each outcome is drawn along it.
        show: "share" for the failing share of a cell, "any" for whether any of its runs fails, "outcome" for its
            commonest failure, or "period" for its longest cycle. By default "outcome" if each cell is one run and
            there is no `cmap`, and otherwise "share".
        xscale: "linear", "log", "log(1-x)", "symlog", or "equal" for cells of one width. By default the one on which
            the values are most evenly spaced.
        yscale: The same for `y`.
        cmap: The colours of the colour bar: a `Colormap`, its name in matplotlib or seaborn, or a list of colours.
        resolution: The maximum number of cells per axis, by default 512. Closer values share a cell.
        hatch: Hatch the cells in which every run is unstable even on quadratics.
        tuning: Draw the textbook tuning.
        regions: Outline where the method converges on every smooth, strongly convex function, and where it can cycle.
        contours: Draw contours of the theory's rate on quadratics, at these levels or at chosen ones.
        legend: Whether to draw the legend, and the note on what a cell holds.
        ax: The axes to draw on. By default those of a new figure.
    """
    if show not in (None, "share", "any", "outcome", "period"):
        raise ValueError(f"show must be share, any, outcome or period, not {show!r}")
    if show == "period":
        check_table(runs, ["period"], "a scan without over=")
    if cmap is not None and show in ("any", "outcome"):
        raise ValueError(f"show={show!r} has no colour bar: leave out cmap, or pass show='share'")
    overlays = Overlays(hatch, tuning, regions, contours)
    cells = aggregate_cells(runs, x, y, xscale, yscale, resolution, overlays, ["period"] * (show == "period"))
    if show == "period" and cells.y is None:
        raise ValueError("show='period' needs x and y, but y is None: pass y, or use plot.bifurcation")
    return canvas.finish_plot(draw_failures(cells, overlays, show, ax, cmap), legend)


def rate_map(
    runs: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    *,
    reduce: str = "worst",
    xscale: str | None = None,
    yscale: str | None = None,
    cmap: ColourMap | None = None,
    resolution: int | None = None,
    hatch: bool = True,
    tuning: bool = True,
    regions: bool = False,
    contours: bool | Sequence[float] = False,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the "worst" or the "mean" measured rate, in the cells where every run converged.

    The other arguments are those of `failure_map`.
    """
    overlays = Overlays(hatch, tuning, regions, contours)
    cells = aggregate_cells(runs, x, y, xscale, yscale, resolution, overlays, ["rate"])
    return canvas.finish_plot(draw_speed(cells, overlays, "rate", reduce, ax, cmap), legend)


def iteration_map(
    runs: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    *,
    reduce: str = "worst",
    xscale: str | None = None,
    yscale: str | None = None,
    cmap: ColourMap | None = None,
    resolution: int | None = None,
    hatch: bool = True,
    tuning: bool = True,
    regions: bool = False,
    contours: bool | Sequence[float] = False,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the "worst" or the "mean" number of iterations, in the cells where every run converged.

    The other arguments are those of `failure_map`.
    """
    overlays = Overlays(hatch, tuning, regions, contours)
    cells = aggregate_cells(runs, x, y, xscale, yscale, resolution, overlays, ["iterations"])
    return canvas.finish_plot(draw_speed(cells, overlays, "iterations", reduce, ax, cmap), legend)


def draw_failures(
    cells: Cells,
    overlays: Overlays | None,
    show: str | None = None,
    ax: Axes | None = None,
    cmap: ColourMap | None = None,
) -> Axes:
    colours = SHARE_COLOURS if cmap is None else canvas.get_colour_map(cmap)
    ax, runs, failed = canvas.prepare_axes(ax), cells.runs, cells.failed
    if cells.y is None or overlays is None:
        return _draw_outcome_fractions(cells, ax)
    show = show or ("outcome" if runs.max() == 1 and cmap is None else "share")
    if show == "outcome":
        handles = paint_classes(ax, cells, classify_outcomes(cells))
        return _finish_scan_map(ax, cells, handles, "the commonest failure, if any,", overlays)
    if show == "period":
        longest = cells.maxima["period"]
        handles = paint_classes(ax, cells, classify_outcomes(cells), ~(longest > 0))
        if cmap is None:
            handles += paint_classes(ax, cells, _classify_periods(longest))
        else:
            draw_periods(ax, cells, longest, colours)
        return _finish_scan_map(ax, cells, handles, "the longest period, if any,", overlays)
    classes = classify_without_failures(cells)
    if show == "any" or not failed.any():
        handles = paint_classes(ax, cells, [*classes, (failed > 0, palette.FAILED, "some fail")])
        return _finish_scan_map(ax, cells, handles, "the outcomes", overlays)
    (all_succeeded, colour, text), *others = classes
    fraction = np.where(all_succeeded | (failed > 0), failed / np.maximum(runs, 1), np.nan)
    colours = colours.with_extremes(under=colour)
    bar = draw_colours(ax, cells, fraction, colours, colors.Normalize(1e-300, 1), "failing share")
    bar.set_ticks([1e-300, 0.25, 0.5, 0.75, 1], labels=[">0%", "25%", "50%", "75%", "100%"])
    handles = [canvas.make_swatch("converged", text)] * bool(all_succeeded.any()) + paint_classes(ax, cells, others)
    return _finish_scan_map(ax, cells, handles, "the failing share", overlays)


def draw_speed(
    cells: Cells,
    overlays: Overlays,
    quantity: str,
    reduce: str = "worst",
    ax: Axes | None = None,
    cmap: ColourMap | None = None,
) -> Axes:
    if cells.y is None:
        raise ValueError(f"a map needs x and y, but y is None: pass y, or use compare for {quantity} along one axis")
    values, colours = cells.reduce(quantity, reduce), canvas.get_colour_map(SPEED_COLOURS if cmap is None else cmap)
    values = np.where(values >= 1, np.nan, values) if quantity == "rate" else np.maximum(values, 1)
    ax, has_value = canvas.prepare_axes(ax), ~np.isnan(values)
    if has_value.any():
        low, high = values[has_value].min(), values[has_value].max()
        text = f"{reduce} " * bool(cells.runs.max() > 1) + ("measured rate" if quantity == "rate" else quantity)
        norm, ticks, formatter = make_rate_scale(low, high) if quantity == "rate" else _make_count_scale(low, high)
        extend = "max" if high > norm.vmax else "neither"
        draw_colours(ax, cells, values, colours, norm, text, ticks=ticks, format=formatter, extend=extend)
    (succeeded, colour, _), *others = classify_outcomes(cells)
    unmeasured = succeeded, colour, "converged, but no rate below 1" if quantity == "rate" else f"no {quantity}"
    handles = paint_classes(ax, cells, [unmeasured, *others], ~has_value)
    return _finish_scan_map(ax, cells, handles, f"the {reduce}", overlays, bool(has_value.any()))


def classify_without_failures(cells: Cells) -> list[CellClass]:
    """Partition the cells that have runs and no failure. The first class is that of the cells where all succeeded."""
    runs, is_pooled = cells.runs, cells.runs.max() > 1
    remaining = (runs > 0) & (cells.failed == 0)
    classes = []
    for mask, colour, text, pooled_text in (
        (cells.succeeded == runs, OUTCOME_COLOURS["converged"], "converged", "all converged"),
        (cells.worse > 0, palette.WORSE, "ends worse", "some end worse"),
        (cells.poor > 0, palette.POOR, "poor stationary point", "some at a poor stationary point"),
        # If some runs are poor, distinguish the undecided runs that reached the lowest objective.
        (
            (cells.succeeded + cells.near_lowest == runs) & cells.poor.any(),
            palette.NEAR_LOWEST,
            "undecided, near the lowest f",
            "all near the lowest f",
        ),
        (cells.count_runs("undecided") == runs, OUTCOME_COLOURS["undecided"], "undecided", "all undecided"),
        (remaining, palette.PARTLY_UNDECIDED, "", "none fail, some undecided"),
    ):
        classes.append((mask & remaining, colour, pooled_text if is_pooled else text))
        remaining = remaining & ~mask
    return classes


def classify_outcomes(cells: Cells) -> list[CellClass]:
    """Partition the cells that have runs: those with a failure by the commonest one."""
    commonest = np.argmax([cells.count_runs(name) for name in FAILURES], axis=0)
    has_failure, prefix = cells.failed > 0, "any " * bool(cells.runs.max() > 1)
    failures = [
        (has_failure & (commonest == index), OUTCOME_COLOURS[name], prefix + name)
        for index, name in enumerate(FAILURES)
    ]
    succeeded, *others = classify_without_failures(cells)
    return [succeeded, *failures, *others]


def paint_classes(ax: Axes, grid: CellGrid, classes: Sequence[CellClass], visible: Any = True) -> list[Any]:
    """Colour each class's cells within the mask `visible`, and return a legend handle for each non-empty class."""
    classes = [(mask & visible, colour, text) for mask, colour, text in classes if (mask & visible).any()]
    if classes:
        codes = np.select([mask for mask, *_ in classes], range(len(classes)), np.nan)
        colours = colors.ListedColormap([colour for _, colour, _ in classes])
        _draw_mesh(ax, grid, codes, colours, colors.Normalize(-0.5, len(classes) - 0.5))
    return [Patch(facecolor=colour, linewidth=0, label=text) for _, colour, text in classes]


def add_map_legend(ax: Axes, grid: CellGrid, row_counts: Any, handles: list[Any], note: str) -> Axes:
    """Add the legend, with an entry for any cells whose `row_counts` are 0."""
    empty = Patch(facecolor=ax.get_facecolor(), edgecolor=palette.HATCH, linewidth=0.6, label="not scanned")
    canvas.add_legend(ax, handles + [empty] * has_empty_cells(grid, row_counts), note)
    return ax


def has_empty_cells(grid: CellGrid, row_counts: Any) -> bool:
    """Whether some cell has no rows, ignoring the gap that follows the cell for a missing parameter."""
    for dimension, bins in zip((1, 0), grid.bins, strict=False):
        row_counts = np.delete(row_counts, [1] * bool(bins.offset), dimension)
    return not np.all(row_counts)


def _finish_scan_map(
    ax: Axes, cells: Cells, handles: list[Any], subject: str, overlays: Overlays, is_dark: bool = False
) -> Axes:
    notes = [cells.describe_pooling(f"Each cell: {subject}", cells.runs)]
    notes += ["Ticks point into a region" * overlays.regions]
    configure_axes(ax, cells)
    handles = handles + overlays.draw(ax, cells, is_dark)
    return add_map_legend(ax, cells, cells.runs, handles, "\n".join(filter(None, notes)))


def configure_axes(ax: Axes, grid: CellGrid) -> None:
    for bins, axis in zip(grid.bins, (ax.xaxis, ax.yaxis), strict=False):
        bins.configure_axis(axis)
    ax.grid(False)
    canvas.set_title(ax, grid.stats.title)


def aggregate_cells(
    runs: pd.DataFrame,
    x: str | None,
    y: str | None,
    xscale: str | None,
    yscale: str | None,
    resolution: int | None,
    overlays: Overlays,
    quantities: Collection[str] = (),
) -> Cells:
    check_scan(runs)
    check_columns(runs, x=x, y=y)
    stats = ColumnStats.from_table(runs, (x, y), quantities)
    if x is None:
        candidates: list[Any] = [name for name in choose_map_axes(stats) if name != y]
        if not candidates:
            raise ValueError("x is None, and no other parameter varies, seeds aside: name the axes with x= and y=")
        x, y = candidates[0], y or [*candidates, None][1]
    if y is None:
        bins = Bins(x, stats.values[x], xscale, MAX_CELLS if resolution is None else resolution, allow_equal=True)
        return Cells(stats, bins, None, quantities).add_table(runs)
    plane = make_plane_bins(stats, x, y, xscale, yscale, resolution)
    return Cells(stats, *plane, quantities, overlays.get_row_functions(stats, *plane)).add_table(runs)


def _draw_mesh(ax: Axes, grid: CellGrid, values: Any, colours: Any, norm: Any) -> Any:
    assert grid.y is not None
    return ax.add_collection(CellMesh(grid.x.edges, grid.y.edges, values, cmap=colours, norm=norm), autolim=False)


def draw_colours(ax: Axes, cells: CellGrid, values: Any, colours: Any, norm: Any, text: str, **options: Any) -> Any:
    mesh = _draw_mesh(ax, cells, values, colours, norm)
    bar = ax.figure.colorbar(mesh, ax=ax, label=text, pad=0.03, aspect=25, fraction=0.08, **options)
    bar.ax.spines[:].set_visible(False)
    bar.minorticks_off()
    if bar.solids:
        bar.solids.set(rasterized=False, edgecolor="face")
    canvas.fit_text(bar.ax)
    return bar


def draw_periods(ax: Axes, grid: CellGrid, periods: Any, colours: colors.Colormap) -> None:
    """Colour the cells that have a period, with an equal band of the colour bar for each period that occurs."""
    distinct = np.unique(periods[periods > 0])
    if len(distinct):
        indices = np.arange(len(distinct))
        bands = colors.ListedColormap(colours(np.linspace(0, 1, len(distinct))))
        values = np.where(periods > 0, np.searchsorted(distinct, periods), np.nan)
        bar = draw_colours(ax, grid, values, bands, colors.Normalize(-0.5, len(distinct) - 0.5), "cycle length")
        ticks = indices[:: -(-len(distinct) // 12)]
        bar.set_ticks(ticks, labels=[f"{period:.0f}" for period in distinct[ticks]])


def _classify_periods(longest: Any) -> list[CellClass]:
    """Give the commonest periods a colour each."""
    *colours, other_colour = palette.PERIODS
    periods, counts = np.unique(longest[longest > 0], return_counts=True)
    shown = np.sort(periods[np.argsort(-counts, kind="stable")[: len(colours)]])
    classes = [(longest == value, colour, f"period {value:.0f}") for value, colour in zip(shown, colours, strict=False)]
    return [*classes, ((longest > 0) & ~np.isin(longest, shown), other_colour, "other periods")]


def count_classes(cells: Cells) -> dict[str, tuple[Any, str]]:
    """Return the run counts and the colour of each class of runs, ordered from successes to failures."""
    classes = {"converged": (cells.succeeded, OUTCOME_COLOURS["converged"])}
    classes["poor stationary point"] = cells.poor, palette.POOR
    classes["undecided"] = cells.count_runs("undecided") - cells.worse, OUTCOME_COLOURS["undecided"]
    classes["ends worse"] = cells.worse, palette.WORSE
    return classes | {name: (cells.count_runs(name), OUTCOME_COLOURS[name]) for name in FAILURES}


def _draw_outcome_fractions(cells: Cells, ax: Axes) -> Axes:
    runs, handles = cells.runs[0], []
    top = np.where(runs > 0, 0.0, np.nan)
    for name, ((count,), colour) in reversed(count_classes(cells).items()):
        if count.any():
            base, top = np.repeat(top, 2), top + count / np.maximum(runs, 1)
            edges = np.repeat(cells.x.edges, 2)[1:-1]
            ax.fill_between(edges, base, np.repeat(top, 2), color=colour, linewidth=0)
            handles.append(Patch(facecolor=colour, linewidth=0, label=name))
    configure_axes(ax, cells)
    ax.set_ylim(0, 1)
    if runs.max() > 1:
        ax.set_ylabel("share of runs")
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    else:
        ax.set(yticks=[], ylabel="outcome")
    canvas.add_legend(ax, handles, cells.describe_pooling("Each column: the outcomes", runs))
    return ax


def _make_count_scale(low: float, high: float) -> tuple[Any, Any, Any]:
    if high < 4 * low:
        ticks = ticker.MaxNLocator(6, integer=True)
        return colors.Normalize(low - 0.5, high + 0.5), ticks, ticker.StrMethodFormatter("{x:,.0f}")
    return colors.LogNorm(low, high), *canvas.make_log_ticks(low, high)


def make_rate_scale(low: float, high: float) -> tuple[Any, Any, Any]:
    """Return a colour bar's norm, ticks and formatter. It is logarithmic in 1 − rate if that spans a factor of 20."""
    formatter = ticker.FuncFormatter(lambda value, _: format_number(value, 8))
    if high - low < 1e-4 * (1 - low):  # nearly constant: use the full range of rates
        return colors.Normalize(0, 1), ticker.MaxNLocator(5), formatter
    high = min(high, max(_MAX_RATE, 1 - (1 - low) / 1000))
    if 1 - low < 20 * (1 - high):
        return colors.Normalize(low, high), ticker.MaxNLocator(6), formatter

    ticks = 1 - np.outer(10.0 ** -np.arange(16), [1, 0.5, 0.2] if 1 - low < 1000 * (1 - high) else [1]).ravel()
    norm = colors.FuncNorm((log_complement, invert_log_complement), low, high)
    return norm, ticks[(ticks >= low) & (ticks <= high)], formatter
