"""The bifurcation diagram, with the Lyapunov exponent below it."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from momentumscan.bench.core.columns import OUTCOMES
from momentumscan.reports.formatting import get_symbol, join_words
from momentumscan.reports.measures import to_floats
from momentumscan.reports.palette import BLACK, OUTCOME_COLOURS, WORSE
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import Bins
from momentumscan.reports.plots.columns import ColumnStats, check_columns, check_numeric, check_table, choose_map_axes

_RESULT_COLUMNS = re.compile(r"run|iteration|x(_\d+)?|value|outcome|period|lyapunov")
_COLOURS = OUTCOME_COLOURS | {"undecided": WORSE}  # pale grey dots would not show
_DOT_STYLE: dict[str, Any] = {"marker": "o", "markeredgewidth": 0, "linestyle": "", "rasterized": True}
_LOWER_HEIGHT = 0.27  # the height of the exponent's panel, as a fraction of the axes


def bifurcation(
    late: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    *,
    xscale: str | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the late iterates against a parameter, coloured by outcome, with each run's Lyapunov exponent below.

    Args:
        late: A result of `bifurcation`.
        x: The parameter. By default one that was scanned. The runs of any other axes are drawn together.
        y: A coordinate or "value". By default the first coordinate.
        xscale: "linear", "log" or "symlog". By default the one on which the values are more evenly spread.
        legend: Whether to draw the legend.
        ax: The axes to draw on. By default those of a new figure. The two panels become its `child_axes`.
    """
    check_table(late, ["run", "iteration", "outcome", "lyapunov"], "bifurcation")
    y = y or ("x" if "x" in late else "x_0")
    check_columns(late, x=x, y=y)
    check_numeric(late, "y", y)
    runs = late[(late["run"].diff() != 0) | (late["iteration"].diff() <= 0)]
    parameters = [name for name in late if name == x or not _RESULT_COLUMNS.fullmatch(str(name))]
    stats = ColumnStats.from_table(runs[parameters], [x])
    if x is None and not choose_map_axes(stats):
        raise ValueError("no parameter of this table varies, so x has no default: scan one, such as step")
    x = x or choose_map_axes(stats)[0]
    check_numeric(late, "x", x)
    x_bins = Bins(x, stats.values[x], xscale)

    ax = canvas.prepare_axes(ax)
    ylabel = canvas.get_axis_label("late iterates" if y == "x" else y)
    upper = ax.inset_axes((0, _LOWER_HEIGHT + 0.03, 1, 0.97 - _LOWER_HEIGHT), ylabel=ylabel)
    lower = ax.inset_axes((0, 0, 1, _LOWER_HEIGHT), sharex=upper, ylabel="Lyapunov\nexponent")
    ax.set_axis_off()
    upper.tick_params(labelbottom=False)
    size = float(np.clip(300 / len(stats.values[x]), 0.5, 4))  # dots that just touch
    handles = []
    for outcome in (name for name in OUTCOMES if (runs["outcome"] == name).any()):
        colour, rows = _COLOURS[outcome], runs[runs["outcome"] == outcome]
        style: dict[str, Any] = _DOT_STYLE | {"color": colour}
        handles.append(Patch(facecolor=colour, linewidth=0, label=outcome))
        if outcome == "diverged":
            upper.plot(rows[x], np.full(len(rows), 0.985), transform=upper.get_xaxis_transform(), markersize=3, **style)
            continue
        points = late.loc[late["outcome"] == outcome, [x, y]].drop_duplicates()
        dot_size, alpha = (size, 0.6) if outcome in ("chaotic", "undecided") else (size + 0.8, 1)
        upper.plot(points[x], points[y], markersize=dot_size, alpha=alpha, **style)  # alpha shows the density
        lower.plot(rows[x], rows["lyapunov"], markersize=size + 0.8, **style)
    lower.axhline(0, color=BLACK, linewidth=0.6)
    exponents = to_floats(runs["lyapunov"])
    if len(exponents := exponents[np.isfinite(exponents)]):  # the exponent is −∞ at a superstable orbit
        low, high = min(np.quantile(exponents, 0.03), 0), max(exponents.max(), 0)
        lower.set_ylim(low - 0.1 * (high - low or 1), high + 0.1 * (high - low or 1))
    x_bins.configure_axis(lower.xaxis)
    canvas.set_title(ax, stats.title)
    others = [get_symbol(name) for name in stats.axes if name != x]
    canvas.add_legend(ax, handles, f"The runs of every {join_words(others)} are drawn together" * bool(others))
    return canvas.finish_plot(ax, legend)
