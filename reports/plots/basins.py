"""The map of basins of attraction."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors
from matplotlib.axes import Axes

from momentumscan.bench.core.columns import OUTCOMES, get_point_name
from momentumscan.reports.formatting import format_count, format_percent
from momentumscan.reports.measures import to_floats
from momentumscan.reports.palette import OUTCOME_COLOURS
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import get_default_resolution, make_plane_bins
from momentumscan.reports.plots.cells import CellGrid, get_outcome_codes
from momentumscan.reports.plots.columns import ColumnStats, check_columns, check_table
from momentumscan.reports.plots.maps import add_map_legend, configure_axes, paint_classes

_SHADES = (0, -0.4, 0.55, -0.65, 0.8)  # for an outcome's largest basins: negative is darker, positive is lighter
_MAX_CELLS = 1024


def basins(
    runs: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    *,
    resolution: int | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Colour a plane of starts by attractor, in shades of each outcome's colour.

    Args:
        runs: A result of `basins`. One of `scan` works too, but its attractors differ only by outcome and period,
            as they do when the table holds several sets of parameters.
        x: The column on the x axis. By default `x` and `y` are the two coordinates of the start that vary.
        y: The column on the y axis.
        resolution: The maximum number of cells per axis. By default 1,024.
        legend: Whether to draw the legend.
        ax: The axes to draw on. By default those of a new figure.
    """
    check_table(runs, ["outcome", "period"], "basins, or of scan without over=")
    check_columns(runs, x=x, y=y)
    stats = ColumnStats.from_table(runs, (x, y))
    candidates = [name for name in stats.axes if get_point_name(name) and name not in (x, y)]
    if len(candidates) < (x is None) + (y is None):
        raise ValueError(f"a basin map needs two axes of starts, not {stats.axes}: for one, use failure_map or strip")
    x = x or candidates.pop(0)
    y = y or candidates[0]
    resolution = get_default_resolution(stats, x, y, _MAX_CELLS) if resolution is None else resolution
    grid = CellGrid(stats, *make_plane_bins(stats, x, y, max_cells=resolution))

    has_attractors = "attractor" in runs and all(get_point_name(name) for name in stats.axes)
    attractors = to_floats(runs["attractor"]) + 1 if has_attractors else 0
    keys = [get_outcome_codes(runs), to_floats(runs["period"]), attractors]
    class_indices, classes = _classify_attractors(*(np.nan_to_num(key).astype(np.int64) for key in keys))
    counts = np.bincount(class_indices * grid.size + grid.locate(runs), minlength=len(classes) * grid.size)
    counts = counts.reshape(-1, *grid.shape)
    commonest = np.where(counts.any(axis=0), counts.argmax(axis=0), -1)

    ax = canvas.prepare_axes(ax)
    handles = paint_classes(ax, grid, [(commonest == index, *entry) for index, entry in enumerate(classes)])
    runs_per_cell = counts.sum(axis=0)
    configure_axes(ax, grid)
    note = grid.describe_pooling("Each cell: the commonest attractor", runs_per_cell)
    add_map_legend(ax, grid, runs_per_cell, handles, note)
    return canvas.finish_plot(ax, legend)


def _classify_attractors(outcome: Any, period: Any, attractor: Any) -> tuple[Any, list[tuple[Any, str]]]:
    """Return each run's class, and each class's colour and label. An outcome's smallest basins share a class.

    Here `attractor` counts from 1, and 0 is unknown.
    """
    codes, keys = pd.factorize((attractor << 32 | period) * len(OUTCOMES) + outcome)
    fractions, periods = np.bincount(codes) / len(codes), keys // len(OUTCOMES) & 0xFFFFFFFF
    class_indices, classes = np.empty(len(keys), np.int64), list[tuple[Any, str]]()
    for code, name in enumerate(OUTCOMES):
        indices = np.flatnonzero(keys % len(OUTCOMES) == code)
        indices = indices[np.argsort(-fractions[indices], kind="stable")]
        groups = np.split(indices, range(1, min(len(indices), len(_SHADES)))) if len(indices) else []
        for members, shade in zip(groups, _SHADES, strict=False):
            first = members[0]
            text = f"cycle of period {periods[first]}" if name == "cycle" else name
            if len(members) > 1:
                text = format_count(len(members), "other cycle" if name == "cycle" else "other limit")
            elif (periods[indices] == periods[first]).sum() > 1:
                attractor = keys[first] // len(OUTCOMES) >> 32
                text += f", attractor {attractor - 1 if attractor else 'uncertain'}"
            colour = np.array(colors.to_rgb(OUTCOME_COLOURS[name])) * (1 - abs(shade)) + max(shade, 0)
            class_indices[members] = len(classes)
            classes.append((colors.to_hex(tuple(colour)), f"{text} ({format_percent(fractions[members].sum())})"))
    return class_indices[codes], classes
