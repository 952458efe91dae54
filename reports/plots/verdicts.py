"""The worst case over two parameters."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from momentumscan.bench.core.validation import check_limit
from momentumscan.bench.regions.worst_case.request import COLUMNS
from momentumscan.reports.measures import to_floats
from momentumscan.reports.palette import BLACK, OUTCOME_COLOURS
from momentumscan.reports.plots import canvas, maps
from momentumscan.reports.plots.bins import make_plane_bins
from momentumscan.reports.plots.cells import CellGrid
from momentumscan.reports.plots.columns import ColumnStats, Names, check_columns, check_table, choose_axes
from momentumscan.reports.plots.maps import SHARE_COLOURS, SPEED_COLOURS
from momentumscan.reports.plots.overlays import draw_tuning

# From best to worst.
_VERDICTS = {
    "converges": (OUTCOME_COLOURS["converged"], "converges on every function"),
    "open": (BLACK, "open"),
    "cycles": (OUTCOME_COLOURS["cycle"], "cycles on some function"),
    "unstable": ("#E4E4E4", "unstable on a quadratic"),
}
_RATES = {"rate_high": "guaranteed rate", "rate_low": "rate on some function", "rate_quadratic": "rate on quadratics"}


def worst_case(
    table: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    *,
    show: str = "verdict",
    xscale: str | None = None,
    yscale: str | None = None,
    cmap: canvas.ColourMap | None = None,
    resolution: int | None = None,
    tuning: bool = True,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a result of `worst_case`. A cell that holds several tunings shows the worst of them.

    `show` is "verdict", "period" to colour the cycling region by the length of the cycle that was found, or one of
    "rate_high", "rate_low" and "rate_quadratic". A cell without a period, or a rate below 1, has its verdict's colour.
    The other arguments are those of `failure_map`.
    """
    check_limit("show", show, ("verdict", "period", *_RATES))
    if cmap is not None and show == "verdict":
        raise ValueError("show='verdict' has no colour bar: leave out cmap, or show the period or a rate")
    colours = canvas.get_colour_map((SHARE_COLOURS if show == "period" else SPEED_COLOURS) if cmap is None else cmap)
    check_table(table, ["verdict", show], "worst_case" + " with rates=True" * (show in ("rate_high", "rate_low")))
    check_columns(table, x=x, y=y)
    stats = get_parameter_stats(table, (x, y))
    candidates = iter(name for name in choose_axes(stats) if name not in (x, y))
    x, y = x or next(candidates, None), y or next(candidates, None)
    if x is None or y is None:
        raise ValueError(f"a map needs two parameters that vary, not {stats.axes}: pass several values of two")
    grid = CellGrid(stats, *make_plane_bins(stats, x, y, xscale, yscale, resolution))
    cell, ax = grid.locate(table), canvas.prepare_axes(ax)

    def get_cell_maxima(values: np.ndarray) -> np.ndarray:
        maxima = np.full(grid.size, np.nan)
        np.fmax.at(maxima, cell, values)
        return maxima.reshape(grid.shape)

    codes = table["verdict"].astype("category").cat.set_categories(_VERDICTS).cat.codes
    verdict = get_cell_maxima(codes.to_numpy(float))
    if show == "period":
        cycles = verdict == list(_VERDICTS).index("cycles")
        maps.draw_periods(ax, grid, np.where(cycles, get_cell_maxima(to_floats(table["period"])), np.nan), colours)
        verdict[cycles] = np.nan
    elif show != "verdict":
        rates = get_cell_maxima(np.nan_to_num(to_floats(table[show]), nan=np.inf))
        if (has_rate := rates < 1).any():
            norm, ticks, formatter = maps.make_rate_scale(rates[has_rate].min(), rates[has_rate].max())
            values = np.where(has_rate, rates, np.nan)
            maps.draw_colours(ax, grid, values, colours, norm, _RATES[show], ticks=ticks, format=formatter)
        verdict[has_rate] = np.nan
    handles = maps.paint_classes(
        ax, grid, [(verdict == index, *style) for index, style in enumerate(_VERDICTS.values())]
    )
    maps.configure_axes(ax, grid)
    assert grid.y is not None
    handles += draw_tuning(ax, stats, grid.x, grid.y) if tuning else []
    row_counts = np.bincount(cell, minlength=grid.size).reshape(grid.shape)
    note = grid.describe_pooling("Each cell: the worst", row_counts).replace(" runs", " tunings", 1)
    return canvas.finish_plot(maps.add_map_legend(ax, grid, row_counts, handles, note), legend)


def get_parameter_stats(table: pd.DataFrame, extra_columns: Names = ()) -> ColumnStats:
    return ColumnStats.from_table(table.drop(columns=[name for name in COLUMNS if name in table]), extra_columns)
