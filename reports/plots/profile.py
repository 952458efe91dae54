"""Dolan and Moré's performance profile (2002)."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from momentumscan.reports.formatting import format_count, join_words
from momentumscan.reports.palette import SERIES
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import MAX_CATEGORIES
from momentumscan.reports.plots.columns import check_table
from momentumscan.reports.plots.traces import make_labels


def profile(table: pd.DataFrame, cost: str = "gradients", *, legend: bool = True, ax: Axes | None = None) -> Axes:
    """Draw, for each method, the share of the problems that it solves within a factor τ of the best method's cost.

    Args:
        table: A result of `benchmark`. A problem on which a method misses the goal, or cannot run, is never solved.
        cost: "gradients" or "iterations".
        legend: Whether to draw the legend.
        ax: The axes to draw on. By default those of a new figure.
    """
    if cost not in ("gradients", "iterations"):
        raise ValueError(f"cost must be gradients or iterations, not {cost!r}")
    check_table(table, ["problem", "method", "met", cost], "benchmark")
    costs = pivot_costs(table, cost)
    uncounted = [name for name in costs if costs[name].isna().any()]
    if len(uncounted) == len(costs.columns):
        raise ValueError(f"cost={cost!r}, but no method's gradients can be counted: pass cost='iterations'")
    if len(costs.columns) > MAX_CATEGORIES:
        raise ValueError(f"the table has {len(costs.columns):,} methods, over {MAX_CATEGORIES}: select fewer")
    costs = costs.drop(columns=uncounted)
    ratios = costs.div(costs.min(axis=1), axis=0).mask(costs == 0, 1).fillna(np.inf)
    end = 1.5 * max(ratios[ratios < np.inf].fillna(1).max(axis=None), 1.5)

    ax, handles, names = canvas.prepare_axes(ax), {}, list(costs)
    styles = canvas.get_series_styles(ax, names[: len(SERIES)])
    for index, (name, style) in enumerate(zip(names, itertools.cycle(styles))):
        solved = np.sort(ratios[name][ratios[name] < np.inf])
        # Curves often coincide, so their markers are staggered.
        marked = end ** ((np.arange(3) + (index + 0.5) / len(names)) / 3)
        tau = np.union1d([1, *solved, end], marked)
        fraction = np.searchsorted(solved, tau, side="right") / len(ratios)
        repeat = index // len(SERIES)  # how many times this colour has been used before
        line: dict[str, Any] = style | {"linestyle": ("-", "--", ":")[repeat % 3], "markevery": np.isin(tau, marked)}
        line |= {"markerfacecolor": "white"} if repeat else {}
        (handles[name],) = ax.step(tau, fraction, where="post", markersize=4, **line)
    ax.set(xlim=(1, end), ylim=(-0.02, 1.02), xlabel=f"{cost} as a multiple τ of the fewest", ylabel="problems solved")
    canvas.set_log_scale(ax.xaxis)
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    goal = table.attrs.get("settings", {}).get("goal")
    canvas.set_title(ax, format_count(len(costs), "problem") + f", to {goal}" * bool(goal))
    note = f"Left out, as gradients cannot be counted: {join_words(uncounted)}"
    canvas.add_legend(ax, handles, note if uncounted else "")
    return canvas.finish_plot(ax, legend)


def pivot_costs(table: pd.DataFrame, cost: str) -> pd.DataFrame:
    """Return a row for each problem and a column for each method: infinite if unsolved, and NaN if uncounted."""

    def get_labels(key: str, default: list[str]) -> list[str]:
        first, *others = [name for name in table.attrs.get(key, default) if name in table]
        return make_labels(table, [first, *(name for name in others if table[name].nunique() > 1)])

    problems, methods = get_labels("cases", ["problem", "kappa"]), get_labels("variants", ["method"])
    values = pd.Series(table[cost].where(table["met"], np.inf).to_numpy(float), [problems, methods])
    if values.index.has_duplicates:
        problem, method = values.index[values.index.duplicated()][0]
        raise ValueError(f"the table has {method} on {problem} twice: select some rows, or rename them")
    return values.unstack(fill_value=np.inf).loc[[*dict.fromkeys(problems)], [*dict.fromkeys(methods)]]
