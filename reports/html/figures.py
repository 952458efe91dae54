"""Choose and draw a report's figures, according to the scan's axes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from momentumscan.bench.planning.parameters import STEP_PARAMETERS
from momentumscan.reports.formatting import get_symbol, join_words
from momentumscan.reports.html.comparison import Comparison, rename_methods
from momentumscan.reports.html.page import Section
from momentumscan.reports.html.summary import MethodSummary, Winners
from momentumscan.reports.measures import Score
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import Bins
from momentumscan.reports.plots.cells import Cells
from momentumscan.reports.plots.columns import ColumnStats
from momentumscan.reports.plots.compare import draw_bars, draw_lines
from momentumscan.reports.plots.maps import draw_failures, draw_speed
from momentumscan.reports.plots.tuned_curve import draw_tuned_curve
from momentumscan.reports.plots.values import draw_best_values, draw_values
from momentumscan.reports.tunings import describe_settings

MAP_SIZE = (5.0, 4.5)


def insert_tuned_curve(section: Section, comparison: Comparison, best: Winners) -> None:
    """Make the first figure of `section` the best tuning's score along an axis that is tuned for each value."""
    if not (first := next((winner for winner in best.values() if winner.varying), None)):
        return
    x = min(first.varying, key=lambda name: (name != "batch_size", name == "kappa"))
    winners = {method: item for method, item in best.items() if x in item.varying and item.score == first.score}
    tables = []
    for method, winner in winners.items():
        others = winner.get_hidden_case_axes([x])
        tables.append(winner.cases.merge(winner.cases[others].tail(1)) if others else winner.cases)
        tables[-1] = tables[-1].assign(method=method.key)
    name, others = first.score.name if first.score else "iterations", first.get_hidden_case_axes([x])
    caption = f"The {first.score.label if first.score else name} of the best tuning for each {get_symbol(x)}"
    caption += f", at {describe_settings(first.row, others)}." if others else "."
    with _add_line_figure(section, comparison, f"tuned-by-{x}", caption) as ax:
        draw_tuned_curve(pd.concat(tables, ignore_index=True), x, name, ax=ax)
    index = next(index for index, block in enumerate(section.blocks) if block.kind in ("figure", "table"))
    section.blocks.insert(index, section.blocks.pop())


def add_score_figures(section: Section, comparison: Comparison, score: Score, best: Winners) -> None:
    """Draw the score along each method's step, and map it."""
    (name, maximise), axis_cells = score, comparison.axis_cells
    label = score.label
    all_stats = [method.stats for method in comparison.methods]
    has_seeds = any("seed" in (*stats.axes, *stats.attrs.get("over", ())) for stats in all_stats)
    lines = _make_sensitivity_cells(comparison, score, best)
    for cells in lines or filter(None, [axis_cells if not any(item.maps for item in comparison.methods) else None]):
        caption = f"The {label} by {get_symbol(cells.x.name)}."
        if lines and any(winner.tuned[1:] for winner in best.values()):
            caption += " A method's other parameters are those of its best tuning."
        if cases := dict.fromkeys(describe_settings(item.row, item.varying) for item in best.values() if item.varying):
            caption += f" It is for {join_words(cases, 'or')}."
        if comparison.methods[0].goal and not np.isnan(cells.reduce("iterations", "worst")).all():
            text = caption.replace(label, "iterations to the goal", 1)
            with _add_line_figure(section, comparison, f"iterations-by-{cells.x.name}", text) as ax:
                draw_lines(cells, "iterations", ax=ax)
        with _add_line_figure(section, comparison, f"{name}-by-{cells.x.name}", caption) as ax:
            draw_lines(cells, name, "mean" if has_seeds else "worst", ax, maximise)
    if axis_cells and len(comparison.methods) > 1 and not all(method.maps for method in comparison.methods):
        caption = f"The {label} of each method, by {get_symbol(axis_cells.x.name)}."
        height = max(4.0, 2 + 0.25 * len(comparison.methods))
        with section.add_figure(f"{name}-methods", caption, size=(5.0, height)) as ax:
            _draw_score_map(ax, comparison, _with_equal_cells(axis_cells), comparison.methods, score, best)
    for method in (method for method in comparison.methods if method.maps):
        cells = method.maps[0][0]
        stem, over = _describe_axes(cells)
        caption = f"The {label} of {method.label}, over {over}."
        with section.add_figure(f"{method.key}-{name}-{stem}", caption, size=MAP_SIZE) as ax:
            _draw_score_map(ax, comparison, cells, [method], score, best)


def _with_equal_cells(cells: Cells) -> Cells:
    """Return the cells of a line plot on the scale of a map."""
    cells = copy(cells)
    cells.x = Bins(cells.x.name, cells.x.values, allow_equal=True)
    cells.bins = [cells.x, *cells.bins[1:]]
    return cells


def _draw_score_map(
    ax: Axes, comparison: Comparison, cells: Cells, methods: Sequence[MethodSummary], score: Score, best: Winners
) -> None:
    """Draw the score of each cell's best tuning, in the case that the headline names last, and star the winners."""
    shown, tables, stars = [bins.name for bins in cells.bins], [], {}
    for result, method in comparison.method_results:
        if method not in methods:
            continue
        if result.table is None or any(name in result.stats.values and name not in result.table for name in shown):
            draw_values(cells, score, "worst", ax, star=False)  # the rows are too many to rank by cell
            return
        missing = {name: np.nan for name in shown if name not in result.table}
        rows = result.table[result.table["method"] == method.name]
        if winner := best.get(method):
            rows = winner.select_rows(winner.row, winner.get_hidden_case_axes(shown))
            stars[winner] = rename_methods(result, winner.locate([*set(shown) - set(missing)])).assign(**missing)
        tables.append((rows, cells.get_indices(rename_methods(result, rows).assign(**missing))))
    draw_best_values(cells, score, tables, stars, ax)


def make_comparison_section(comparison: Comparison) -> Section | None:
    if (count := len(comparison.methods)) < 2:
        return None
    section, axis_cells = Section("The methods compared"), comparison.axis_cells
    with section.add_figure("methods", "The outcomes of each method's runs.", size=(5.0, 1.6 + 0.4 * count)) as ax:
        draw_bars(comparison.method_cells, ax)
    if axis_cells and axis_cells.failed.any():
        caption = f"The failing share of each method, by {get_symbol(axis_cells.x.name)}."
        with _add_line_figure(section, comparison, "methods-failures", caption) as ax:
            draw_lines(axis_cells, "failure_fraction", ax=ax)
    if axis_cells:
        _add_iterations_figure(section, comparison, "methods", axis_cells)
    return section


def make_method_section(method: MethodSummary, comparison: Comparison) -> Section | None:
    section, key, name = Section(f"{'Maps' if method.maps else 'Figures'} of {method.label}"), method.key, method.label
    is_only_method = len(comparison.methods) == 1
    all_succeeded = method.counts["converged"] - method.poor == method.counts.sum()
    if is_only_method and not method.axes:
        with section.add_figure(f"{key}-outcomes", f"The outcomes of {name}.", size=(5.0, 1.9)) as ax:
            draw_bars(comparison.method_cells, ax)
    if method.line_cells and not all_succeeded and (is_only_method or not comparison.score):
        with section.add_figure(f"{key}-outcomes", f"The outcomes of {name} along {get_symbol(method.axes[0])}.") as ax:
            draw_failures(method.line_cells, None, ax=ax)
    if is_only_method and method.line_cells and comparison.axis_cells:
        _add_iterations_figure(section, comparison, key, comparison.axis_cells)
    for cells, overlays in method.maps[: 1 if all_succeeded else None]:
        stem, over = _describe_axes(cells)
        caption = f"{f'Where {name} fails' if cells.failed.any() else f'The outcomes of {name}'}, over {over}."
        if overlays.regions:
            caption += (
                " Any outlines hold the tunings that are proved to converge on every smooth, strongly convex function"
                " with this μ and L, and those that cycle on some such function."
            )
        with section.add_figure(f"{key}-failures-{stem}", caption, size=MAP_SIZE) as ax:
            draw_failures(cells, replace(overlays, contours=False), ax=ax)
        for quantity, caption in (
            ("iterations", f"The iterations that {name} needs, in the cells where every run converged."),
            ("rate", f"The measured factor by which a step of {name} shrinks the error, where every run converged."),
        ):
            limit = 1 if quantity == "rate" else np.inf
            if quantity in cells.maxima and (cells.reduce(quantity, "worst") < limit).any():
                shown = replace(overlays, regions=False, contours=overlays.contours and quantity == "rate")
                with section.add_figure(f"{key}-{quantity}-{stem}", caption, size=MAP_SIZE) as ax:
                    draw_speed(cells, shown, quantity, ax=ax)
    return section if section.blocks else None


def _add_iterations_figure(section: Section, comparison: Comparison, name: str, cells: Cells) -> None:
    if not np.isnan(cells.reduce("iterations", "worst")).all():
        caption = f"The iterations needed, by {get_symbol(cells.x.name)}, where every run converged."
        with _add_line_figure(section, comparison, f"{name}-iterations", caption) as ax:
            draw_lines(cells, "iterations", ax=ax)


def _make_sensitivity_cells(comparison: Comparison, score: Score, best: Winners) -> list[Cells]:
    """Return cells of the score around each best tuning, along its step or else its first numeric parameter."""
    groups: dict[str, list[pd.DataFrame]] = {}
    for result in comparison.results.values():
        for method, winner in ((item, best[item]) for item in result.methods.values() if item in best):
            if numeric := [name for name in winner.tuned if method.stats.values[name].numeric]:
                name = min(numeric, key=lambda name: name not in STEP_PARAMETERS)
                rows = winner.select_rows(winner.row, {*winner.by, *winner.tuned} - {name})
                groups.setdefault(name, []).append(comparison.align_columns(result, rows, [name]))
    all_cells = []
    for name, parts in groups.items():
        stats = ColumnStats(parts)
        x, y = (Bins(axis, stats.values[axis]) for axis in (name, "method"))
        all_cells.append(Cells(stats, x, y, [score.name, "iterations"]))
        for part in parts:
            all_cells[-1].add(part)
    return all_cells


@contextmanager
def _add_line_figure(section: Section, comparison: Comparison, name: str, caption: str) -> Iterator[Axes]:
    """Yield axes on which each method has the colour that it has throughout the report."""
    with section.add_figure(name, caption) as ax:
        canvas.get_series_styles(ax, [method.label for method in comparison.methods])
        yield ax


def _describe_axes(cells: Cells) -> tuple[str, str]:
    """Return a map's axes as part of a file name, and as text."""
    names = [bins.name for bins in cells.bins]
    return "-".join(names), join_words(map(get_symbol, names))
