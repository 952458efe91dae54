"""A map of the final objective, or of a metric."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colors
from matplotlib.axes import Axes

from momentumscan.bench.core.columns import FAILURES
from momentumscan.bench.core.validation import check_limit
from momentumscan.bench.regions.scores import find_diverged_rows, get_tunable_parameters, scores
from momentumscan.bench.regions.tuning import best_tuning
from momentumscan.bench.results.counts import count_outcomes_by_row
from momentumscan.reports.formatting import get_symbol, join_words
from momentumscan.reports.measures import Score, count_worse, get_main_score, goal_maximises, to_floats
from momentumscan.reports.palette import BLACK, OUTCOME_COLOURS
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.cells import Cells, is_speed_column
from momentumscan.reports.plots.columns import check_numeric, check_scan
from momentumscan.reports.plots.maps import add_map_legend, aggregate_cells, configure_axes, draw_colours, paint_classes
from momentumscan.reports.plots.overlays import Overlays, draw_hatch
from momentumscan.reports.plots.text import get_font
from momentumscan.reports.tunings import BestTuning, describe_reduction, describe_settings, select_best_tunings

_LABELS = {
    "iterations": "iterations to converge",
    "rate": "measured rate",
    "error": "final error",
    "value": "final objective f",
    "failure_fraction": "failing share",
}


class ValueRange(NamedTuple):
    """The range of a colour bar or an axis. Outliers from runs that ended worse would compress it, so are excluded."""

    log: bool
    floor: float  # where a log scale puts zeros
    ceiling: float

    @classmethod
    def from_values(cls, values: Any, worse: Any, linear: bool = False) -> "ValueRange":
        finite = values[np.isfinite(values)]
        valid, positive = values[np.isfinite(values) & ~worse], finite[finite > 0]
        valid = valid if len(valid) else finite
        if not len(finite):
            return cls(False, -np.inf, np.inf)
        if not linear and len(positive) and finite.min() >= 0 and positive.max() / 10 > positive.min():
            return cls(True, positive.min() / 2, 100 * float(max(valid.max(), positive.min())))
        return cls(False, -np.inf, np.inf if linear else float(valid.max() + 3 * (np.ptp(valid) or abs(valid.max()))))


def value_map(
    runs: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    column: str | None = None,
    *,
    reduce: str = "best",
    maximise: bool = False,
    xscale: str | None = None,
    yscale: str | None = None,
    cmap: canvas.ColourMap | None = None,
    resolution: int | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a column where the runs ended, darkest where it is best, and star the best tuning.

    A cell has no value if one of its runs diverged, and is cross-hatched if one ended worse than it began.

    Args:
        column: "value", a metric or any other column of numbers. By default the one by which a report ranks, or
            else "value".
        reduce: "best" for the score of a cell's best tuning, as `best_tuning` ranks them: the mean over seeds, and the
            worst over the other axes that are not tuned. Or the "mean" or the "worst" of all its runs.
        maximise: Whether a larger value is better. A goal with > says so too.

    The other arguments are those of `failure_map`.
    """
    check_scan(runs)
    column = column or (get_main_score(runs) or Score("value")).name
    maximise = maximise or goal_maximises(runs, column)
    check_numeric(runs, "column", column)
    check_limit("reduce", reduce, ("best", "mean", "worst"))
    cells = aggregate_cells(runs, x, y, xscale, yscale, resolution, Overlays(hatch=False), [column])
    if cells.y is None:
        raise ValueError(f"a map needs x and y, but y is None: pass y, or use compare for {column} along one axis")
    score, shown = Score(column, maximise), [bins.name for bins in cells.bins]
    if reduce != "best":
        return canvas.finish_plot(draw_values(cells, score, reduce, ax, cmap), legend)
    required = {"method": "", "iterations": np.nan} if "outcome" in runs else {"method": ""}
    runs = runs.assign(**{name: value for name, value in required.items() if name not in runs})
    winners = select_best_tunings(runs, score, by=shown, use_goal=score == get_main_score(runs))
    stars = {winner: winner.locate(shown) for winner in winners}
    ax = draw_best_values(cells, score, [(runs, cells.get_indices(runs))], stars, ax, cmap)
    return canvas.finish_plot(ax, legend)


def draw_values(
    cells: Cells,
    score: Score,
    reduce: str,
    ax: Axes | None = None,
    cmap: canvas.ColourMap | None = None,
    *,
    star: bool = True,
) -> Axes:
    """Draw the "mean" or the "worst" of each cell's runs. If `star`, mark the best cell."""
    values, text = cells.reduce(score.name, reduce, score.maximise), get_quantity_label(cells, score.name, reduce)
    ax, handles = _paint_values(cells, values, cells.worse > 0, text, score.maximise, ax, cmap)
    handles += _star_best_cell(ax, cells, values, score.maximise) if star else []
    note = cells.describe_pooling(f"Each cell: the {reduce}", cells.runs)
    return add_map_legend(ax, cells, cells.runs, handles, note)


def draw_best_values(
    cells: Cells,
    score: Score,
    tables: Iterable[tuple[pd.DataFrame, Any]],
    stars: Mapping[BestTuning, pd.DataFrame],
    ax: Axes | None = None,
    cmap: canvas.ColourMap | None = None,
) -> Axes:
    """Draw the score of each cell's best tuning.

    `tables` are the runs, each with the flat index of its rows' cells. `stars` has the rows at which to star a winner.
    """
    lowest, tunable = np.full(cells.size, np.nan), {"method"}
    has_worse, has_valid = np.zeros((2, cells.size), bool)
    for table, cell in tables:
        is_worse = count_worse(table) > 0
        has_worse[cell[is_worse]], has_valid[cell[~is_worse & ~find_diverged_rows(table)]] = True, True
        tunable |= get_tunable_parameters(table)
        ranked = table.assign(**{"(cell)": cell, "(score)": _get_valid_scores(table, score)})
        best = best_tuning(ranked, "(cell)", metric="(score)")
        np.fmin.at(lowest, best["(cell)"].to_numpy(), to_floats(best["(score)"]))
    values = (-lowest if score.maximise else lowest).reshape(cells.shape)

    shown, reduced = [bins.name for bins in cells.bins], cells.stats.attrs.get("over", [])
    fixed = {name: winner for winner in stars for name in winner.get_hidden_case_axes(shown)}
    pooled = [name for name in cells.pooled_axes if name not in (*fixed, *reduced)]
    tuned_labels = [get_symbol(name) for name in pooled if name in tunable]
    tuned_labels += [f"nearby {get_symbol(bins.name)}" for bins in cells.bins if bins.merged and bins.name in tunable]
    clauses = [describe_reduction([name for name in pooled if name not in tunable], reduced)]
    clauses += [f"at the best {join_words(tuned_labels)}"] * bool(tuned_labels)
    clauses += [f"for {describe_settings(winner.row, [name])}" for name, winner in fixed.items()]
    note = ", ".join(filter(None, clauses))

    if tuned_labels:  # a run that ended worse may be of another tuning than the cell's best
        has_worse &= ~has_valid
    text = _LABELS.get(score.name, canvas.get_axis_label(score.name))
    ax, handles = _paint_values(cells, values, has_worse.reshape(cells.shape), text, score.maximise, ax, cmap)
    for winner, rows in stars.items():
        label = "fastest to the goal" if winner.score is None else _get_superlative(score.maximise)
        label += " for each method" * (len(stars) > 1)
        if len(rows) > 1:
            label += f" for each {join_words(get_symbol(name) for name in winner.varying if name in shown)}"
        elif len(stars) == 1 and winner.row["tie_count"]:
            label += f", tied with {winner.row['tie_count']:,} more"
        handles += _draw_stars(ax, cells, [bins.locate(rows) for bins in cells.bins], label)
    handles += [] if stars else _star_best_cell(ax, cells, values, score.maximise)
    return add_map_legend(ax, cells, cells.runs, handles, note and f"Each cell: {note}")


def _get_valid_scores(runs: pd.DataFrame, score: Score) -> Any:
    """Return the scores, signed so that lower is better, and infinite where `Cells.reduce` gives NaN."""
    counts, values = count_outcomes_by_row(runs), scores(runs, *score)
    if is_speed_column(score.name):
        return np.where(counts["converged"] < counts.sum(axis=1), np.inf, values)
    return np.where(counts[list(FAILURES)].any(axis=1), np.inf, values) if score.name == "error" else values


def _paint_values(
    cells: Cells, values: Any, worse: Any, text: str, maximise: bool, ax: Axes | None, cmap: canvas.ColourMap | None
) -> tuple[Axes, list[Any]]:
    assert cells.y is not None
    colours = canvas.get_colour_map(("crest" if maximise else "crest_r") if cmap is None else cmap)
    ax, has_value = canvas.prepare_axes(ax), np.isfinite(values)
    if has_value.any():
        _draw_value_colours(ax, cells, values, worse, text, maximise, colours)
    diverged = ~has_value & (cells.count_runs("diverged") > 0)
    classes = [
        (diverged, OUTCOME_COLOURS["diverged"], "any diverged" if cells.runs.max() > 1 else "diverged"),
        ((cells.runs > 0) & ~has_value & ~diverged, OUTCOME_COLOURS["undecided"], "no value"),
    ]
    handles = paint_classes(ax, cells, classes)
    colour = OUTCOME_COLOURS["diverged"]
    handles += draw_hatch(ax, cells.x, cells.y, worse & ~diverged, "a run ends worse", "xxx", colour)
    configure_axes(ax, cells)
    return ax, handles


def _star_best_cell(ax: Axes, cells: Cells, values: Any, maximise: bool) -> list[Any]:
    if np.isnan(values).all():
        return []
    rows, columns = np.nonzero(values == (np.nanmax if maximise else np.nanmin)(values))
    label = _get_superlative(maximise) + f", tied with {len(rows) - 1:,} more" * (len(rows) > 1)
    return _draw_stars(ax, cells, [columns[:1], rows[:1]], label)


def _draw_stars(ax: Axes, cells: Cells, indices: Sequence[Any], label: str) -> list[Any]:
    """Star the cells with these indices along x and along y."""
    x, y = (bins.centres[index] for bins, index in zip(cells.bins, indices, strict=True))
    size = get_font(ax).get_size_in_points() * (1.2 if len(x) <= 16 else 0.7)
    style: dict[str, Any] = {"marker": "*", "color": "white", "mec": BLACK, "mew": 0.6, "ls": "", "clip_on": False}
    return list(ax.plot(x, y, label=label, zorder=4, markersize=size, **style))


def _get_superlative(maximise: bool) -> str:
    return "highest" if maximise else "lowest"


def get_quantity_label(cells: Cells, name: str, reduce: str) -> str:
    pooled = cells.runs.max() > 1 and name != "failure_fraction"
    return f"{reduce} " * bool(pooled) + _LABELS.get(name, canvas.get_axis_label(name))


def _draw_value_colours(
    ax: Axes, cells: Cells, values: Any, worse: Any, text: str, maximise: bool, colours: Any
) -> None:
    """Draw the values, on a colour scale that spans the cells where no run ended worse, if those differ."""
    finite = values[np.isfinite(values)]
    valid = values[np.isfinite(values) & ~worse]
    valid = valid if len(valid) and np.ptp(valid) > 0 else finite
    scale = ValueRange.from_values(valid, np.False_, linear=maximise)
    low, high, options = valid.min(), valid.max(), dict[str, Any]()
    if scale.log:
        low = valid[valid > 0].min()
        options["ticks"], options["format"] = canvas.make_log_ticks(low, high)
    elif low == high:
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    norm = colors.LogNorm(low, high, clip=True) if scale.log else colors.Normalize(low, high)
    options["extend"] = ("neither", "min", "max", "both")[int(finite.min() < low) + 2 * int(finite.max() > high)]
    draw_colours(ax, cells, values, colours, norm, text, **options)
