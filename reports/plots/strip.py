"""The failure strip."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from momentumscan.bench.core.columns import FAILURES, OUTCOMES
from momentumscan.reports.formatting import format_number, format_percent
from momentumscan.reports.palette import OUTCOME_COLOURS
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import MAX_CATEGORIES
from momentumscan.reports.plots.columns import ColumnStats, check_columns, check_table
from momentumscan.reports.plots.traces import choose_label_axes, make_labels

_COLUMNS = ("low", "high", "outcome")


def strip(intervals: pd.DataFrame, y: str | None = None, *, legend: bool = True, ax: Axes | None = None) -> Axes:
    """Draw the failing intervals of starts, in a band for each set of parameters.

    Args:
        intervals: A result of `failure_strip`. However narrow an interval is, it is drawn as at least a hairline.
        y: The column that names the bands. By default those that differ between them.
        legend: Whether to draw the legend.
        ax: The axes to draw on. By default those of a new figure.
    """
    if not (isinstance(intervals, pd.DataFrame) and intervals.empty and "sets" in intervals.attrs):
        check_table(intervals, _COLUMNS, "failure_strip")
    check_columns(intervals, y=y)
    sets = _get_parameter_sets(intervals)
    stats = ColumnStats.from_table(sets.drop(columns=[name for name in sets if str(name).endswith("_length")]))
    names = [y] if y else choose_label_axes(sets, stats.axes, len(sets))
    all_rows = pd.concat([sets[names], intervals[names]])
    texts = make_labels(all_rows, names) if names else [""] * (len(sets) + len(intervals))
    bands, row_labels = list(dict.fromkeys(texts[: len(sets)])), np.array(texts[len(sets) :], object)
    if len(bands) < len(sets):
        raise ValueError(f"y={y!r} does not distinguish the sets of parameters: omit it, or select fewer rows")
    if not 0 < len(bands) <= MAX_CATEGORIES:
        raise ValueError(f"intervals has {len(bands):,} sets of parameters: select 1 to {MAX_CATEGORIES} of them")

    low, high = intervals.attrs.get("start") or (intervals["low"].min(), intervals["high"].max())
    ax, remarks, backgrounds = canvas.prepare_axes(ax, len(bands)), [], set()
    handles: dict[str, Any] = {}
    for index, (text, record) in enumerate(zip(bands, sets.to_dict("records"), strict=True)):
        rows = intervals[row_labels == text]
        lengths = (rows["high"] - rows["low"]).groupby(rows["outcome"].astype(str)).sum()
        failing = lengths.drop(["converged", "undecided"], errors="ignore").sum()
        background = _infer_remaining_outcome(record, failing, lengths.get("undecided", 0), high - low)
        colour = OUTCOME_COLOURS.get(background, "white")
        ax.broken_barh([(low, high - low)], (index - 0.4, 0.8), facecolor=colour, linewidth=0)
        handles |= {background: canvas.make_swatch(background)} if background in OUTCOMES else {}
        backgrounds.add(background)
        for outcome in (name for name in ("converged", "undecided", *FAILURES) if name in lengths):
            selected = rows[rows["outcome"] == outcome]
            spans = np.stack([selected["low"], selected["high"] - selected["low"]], axis=1)
            style: dict[str, Any] = {"color": OUTCOME_COLOURS[outcome], "rasterized": len(spans) > 2000, "snap": False}
            ax.broken_barh(list(spans), (index - 0.4, 0.8), linewidth=0 if outcome == "converged" else 0.25, **style)
            handles[outcome] = canvas.make_swatch(outcome)
        remarks.append(f"{format_percent(min(failing / (high - low), 1))} fail")

    ax.set(xlim=(low, high), ylim=(len(bands) - 0.5, -0.5), xlabel=canvas.get_axis_label("start"))
    ax.set_yticks(range(len(bands)), map(canvas.escape_math, bands))
    ax.tick_params(axis="y", length=0)
    for spine in ("left", "right", "top"):
        ax.spines[spine].set_visible(False)
    canvas.annotate_bars(ax, remarks)
    canvas.set_title(ax, stats.title)
    notes = ["White: converged or undecided (every=True tells them apart)"] * ("unknown" in backgrounds)
    if "could_miss" in intervals.attrs and not intervals.attrs.get("exact"):
        notes.append(f"Intervals narrower than {format_number(intervals.attrs['could_miss'], 2)} may be missed")
    canvas.add_legend(ax, [handles[name] for name in OUTCOMES if name in handles], "\n".join(notes))
    return canvas.finish_plot(ax, legend)


def _get_parameter_sets(intervals: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each set of parameters. A set that never fails has no interval, and is read from `attrs`."""
    names = [name for name in intervals if name not in (*_COLUMNS, "length", "period")]
    present = intervals[names].drop_duplicates() if names else pd.DataFrame(index=[0])
    sets = pd.DataFrame(intervals.attrs.get("sets", []))
    if names and set(names) <= set(sets):
        combined = pd.concat([sets[names].astype(object), present.astype(object)])
        ids = combined.groupby(names, dropna=False, sort=False).ngroup().to_numpy()
        is_present, never_fails = np.isin(ids[: len(sets)], ids[len(sets) :]), sets["failing_length"].to_numpy() == 0
        if is_present.sum() == len(present):
            present = sets if (is_present | never_fails).all() else sets[is_present]  # the table may have been filtered
    present.attrs = {name: value for name, value in intervals.attrs.items() if name == "axes"}
    return present.reset_index(drop=True)


def _infer_remaining_outcome(record: dict[str, Any], failing: float, undecided: float, length: float) -> str:
    """Return the outcome of the starts that no interval covers: "converged", "undecided" or "unknown"."""
    if "converged_length" not in record:
        return "unknown"
    unlisted = record["undecided_length"] - undecided + record["failing_length"] - failing
    if unlisted <= 1e-6 * length:
        return "converged"
    decided = record["converged_length"] + record["failing_length"] - failing
    return "undecided" if decided <= 1e-6 * length else "unknown"
