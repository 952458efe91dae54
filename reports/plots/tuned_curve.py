"""The best tuning's score for each value of an axis, with its confidence interval over the seeds."""

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from momentumscan.reports.formatting import format_number, format_setting
from momentumscan.reports.measures import to_floats
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import Bins
from momentumscan.reports.plots.columns import ColumnStats, check_columns, check_numeric
from momentumscan.reports.plots.values import ValueRange

FULL_BATCH_OFFSET = 4  # the full batch is drawn at this multiple of the largest batch size


def draw_tuned_curve(
    best: pd.DataFrame, x: str, y: str, hue: str = "method", xscale: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a line for each value of `hue` in a `best_tuning` table. Its band belongs to the column that ranked it."""
    check_columns(best, x=x, hue=hue)
    ranked_by = set(best["ranked_by"].dropna())
    if y == "iterations" and len(ranked_by) == 1 and not best["iterations_mean"].notna().any():
        (y,) = ranked_by
    check_numeric(best, "y", column := "iterations_mean" if y == "iterations" else y)
    if best.duplicated([x, hue]).any():
        raise ValueError(f"several rows share one {x} and {hue}: select some, or pass by={x!r} to best_tuning")
    scores, is_ranked = to_floats(best[column]), best["ranked_by"].eq(y).to_numpy(bool, na_value=False)
    low, high = (
        np.where(is_ranked, to_floats(best[name]) if name in best else np.nan, np.nan) for name in ("ci_low", "ci_high")
    )
    full_batch = FULL_BATCH_OFFSET * best[x].max() if x == "batch_size" and best[x].hasnans else np.nan
    best = best.assign(**{x: best[x].fillna(full_batch)}) if pd.notna(full_batch) else best
    bins, ax = Bins(x, ColumnStats.from_table(best, [x]).values[x], xscale), canvas.prepare_axes(ax)
    scale, cells = ValueRange.from_values(scores, np.False_), bins.locate(best)
    series = best.groupby(hue, observed=True, sort=False, dropna=False).indices
    names, handles = [format_setting(hue, None if pd.isna(value) else value) for value in series], {}
    for name, rows, style in zip(names, series.values(), canvas.get_series_styles(ax, names), strict=True):
        rows = rows[np.argsort(cells[rows])]
        positions, band = bins.centres[cells[rows]], (np.maximum(low[rows], scale.floor / 10), high[rows])
        style |= {"markersize": 3.5, "linestyle": "-" * bins.numeric, "label": canvas.escape_math(name)}
        (handles[name],) = ax.plot(positions, np.maximum(scores[rows], scale.floor), **style)
        ax.fill_between(
            positions, *band, where=np.full(len(rows), bins.numeric), color=style["color"], alpha=0.18, linewidth=0
        )
        ax.vlines(positions, *band, style["color"], alpha=0.4, linewidth=0.8)
    bins.configure_axis(ax.xaxis)
    if pd.notna(full_batch):
        sizes = bins.values.distinct[::-1][:: -(-len(bins.values) // 8)]
        ax.set_xticks(sizes, ["full" if size == full_batch else format_number(size) for size in sizes])
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    if scale.log:
        limits = np.nanmin(np.r_[scores, low].clip(scale.floor)), np.nanmax(np.r_[scores, high])
        ax.set_ylim(canvas.pad_log_limits(*limits, 0.05, 0.05))
        canvas.set_log_scale(ax.yaxis)
    elif y in ("iterations", "gradients"):
        ax.set_ylim(bottom=max(ax.get_ylim()[0], 0))
    ax.set_ylabel(f"{canvas.get_axis_label(y)} of the best tuning")
    notes = ["Each point: the mean over seeds, with its 95% confidence interval"] * bool(np.isfinite(high).any())
    notes += ["No point: no tuning succeeded in every run"] * bool(np.isnan(scores).any())
    canvas.add_legend(ax, handles if len(handles) > 1 else {}, ". ".join(notes))
    return ax
