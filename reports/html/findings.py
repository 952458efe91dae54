"""The sentences and tables on a scan's outcomes and guarantees."""

import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import FAILURES, OUTCOMES, get_result_columns
from momentumscan.bench.regions.scores import DECREASE_TOLERANCE
from momentumscan.reports.formatting import (
    count_digits,
    format_count,
    format_number,
    format_percent,
    format_setting,
    get_symbol,
    join_words,
)
from momentumscan.reports.html.comparison import Comparison, rename_methods
from momentumscan.reports.html.page import Section
from momentumscan.reports.html.summary import MethodSummary, ScanSummary
from momentumscan.reports.html.tables import Formats, drop_duplicate_step
from momentumscan.reports.plots.cells import Cells

MAX_LISTED_ROWS = 40  # a result up to this length is listed in full; SAMPLE_SIZE must be at least as large
PERCENT_FORMATS: Formats = {"failing share": format_percent, "textbook failure fraction": format_percent}

_VERBS = {
    "converged": "converged",
    "cycle": "fell into a cycle",
    "diverged": "diverged",
    "chaotic": "stayed chaotic",
    "undecided": "ended undecided",
}
_REASONS = {
    "worse": "ended with a higher objective than at the start",
    "falling": "had not stopped improving",
    "resting": "came to rest outside the tolerance",
    "level": "had levelled off",
}


def add_outcomes(section: Section, comparison: Comparison) -> None:
    results, axis_cells = list(comparison.results.values()), comparison.axis_cells
    for method in comparison.methods:
        overview = describe_outcomes(method.counts, method.goal, f"of {method.label}")
        details = (
            describe(method) for describe in (_describe_poor, _describe_speed, _describe_cost, _describe_reasons)
        )
        section.add_paragraph(overview, *details, *_describe_failures(method))
    section.add_paragraph(*dict.fromkeys(sentence for result in results for sentence in _explain_labels(result)))
    for number, result in comparison.results.items():
        if sampled := result.stats.attrs.get("float32_check"):
            subject = f"Result {number}" if results[1:] else "The scan"
            changed = f"{sampled['changed']:,} of {format_count(sampled['sampled'], 'sampled run')}"
            section.add_paragraph(f"{subject} ran in float32. In float64 the label changes for {changed}.")

    cells = comparison.method_cells
    table = pd.DataFrame({"method": cells.x.get_labels()} | _get_count_columns(cells, (0, slice(None))))
    caption = "The runs of each method by outcome. A failure is a cycle, a divergence or chaos."
    caption += " The runs that ended worse are among the undecided." * ("worse" in table)
    caption += " Those at a poor stationary point are among the converged." * ("poor" in table)
    section.add_table("outcomes", caption, table, formats=PERCENT_FORMATS)
    if len(results) == 1 and results[0].stats.row_count <= MAX_LISTED_ROWS:
        caption = "Every row of the result."
        caption += " Parameters that stay fixed are left out." * (results[0].stats.row_count > 1)
        section.add_table("rows", caption, _make_row_table(results[0]))
    elif axis_cells:
        name = axis_cells.x.name
        merged = " Nearby values are pooled, and the middle one is shown." * axis_cells.x.merged
        table, caption = _make_axis_table(axis_cells), f"The outcomes by {get_symbol(name)}.{merged}"
        formats: Formats = {**PERCENT_FORMATS, name: partial(format_number, digits=count_digits(table[name].dropna()))}
        section.add_table(f"outcomes-by-{name}", caption, table, formats=formats, max_rows=16, by=name)


def make_guarantees_section(comparison: Comparison) -> Section | None:
    results = comparison.results.values()
    tables = [rename_methods(result, result.guarantees) for result in results if len(result.guarantees)]
    if not tables:
        return None
    table, labels = pd.concat(tables, ignore_index=True), {item.key: item.label for item in comparison.methods}
    section, violated = Section("Guarantees"), table[table["contradictions"] > 0]
    for row in violated.itertuples():
        covered = f"the {format_count(row.runs, 'run')} of {labels[row.method]} under “{row.guarantee}”"
        section.add_warning(f"Of {covered}, {row.contradictions:,} failed.")
    if violated.empty:
        section.add_paragraph("No run that a convergence theorem covers has failed.")
    caption = "The runs that each guarantee covers, and those of them that failed. Undecided runs contradict nothing."
    section.add_table("guarantees", caption, table)
    return section


def describe_outcomes(counts: pd.Series, goal: str, qualifier: str) -> str:
    runs, nonzero = int(counts.sum()), counts[counts > 0]
    verbs = _VERBS | ({"converged": f"met the goal {goal}"} if goal else {})
    if len(nonzero) == 1:
        subject = "The one run" if runs == 1 else "Both runs" if runs == 2 else f"All {runs:,} runs"
        return f"{subject} {qualifier} {verbs[nonzero.index[0]]}."
    parts = [f"{count:,} ({format_percent(count / runs)}) {verbs[name]}" for name, count in nonzero.items()]
    return f"Of {runs:,} runs {qualifier}, {join_words(parts)}."


def _describe_poor(method: MethodSummary) -> str:
    count = f"{'up to ' * method.reduced}{method.poor:,}"
    return f"Of the converged, {count} stopped at a poor stationary point." * bool(method.poor)


def _describe_reasons(method: MethodSummary) -> str:
    nonzero = {text: method.reasons[name] for name, text in _REASONS.items() if method.reasons[name]}
    if not nonzero:
        return ""
    if [*nonzero.values()] == [undecided := method.counts["undecided"]]:
        return f"{'The undecided run' if undecided == 1 else 'Every undecided run'} {next(iter(nonzero))}."
    return f"Of the undecided, {join_words(f'{count:,} {text}' for text, count in nonzero.items())}."


def _explain_labels(result: ScanSummary) -> list[str]:
    """Return sentences that explain the outcome labels which could be misread."""
    stats, cells, methods, sentences = result.stats, result.method_cells, result.methods.values(), []
    goal = any(method.goal for method in methods)
    if "value" in result.scores and cells.count_runs("converged").any() and not goal:
        sentences.append("The problem states no minimiser, so a run that converged may be at any stationary point.")
    if cells.poor.any():
        sentences.append(
            f"It is poor, and no success, if the run made under {1 - DECREASE_TOLERANCE:.1%} of the decrease that the "
            "best run from the same start made."
        )
    if cells.count_runs("undecided").any():
        budget = stats.attrs.get("settings", {}).get("max_iter")
        within = format_count(int(budget), "step") if budget else "its budget"
        sentences.append(
            f"An undecided run showed no other outcome within {within}, and is never counted as a failure."
        )
        sizes = {name: stats.values[name].high for name in ("noise", "batch_size") if name in stats.values}
        noisy = max(sizes.values(), default=0) > 0 or {"noise", "batch_size"} & set(stats.attrs.get("over", ()))
        if noisy and not goal:
            sentences.append("A noisy run does not converge unless its noise dies away.")
        elif any(method.reasons["falling"] for method in methods):
            sentences.append("A larger max_iter may settle those that were still improving.")
    return sentences


def _describe_speed(method: MethodSummary) -> str:
    converged = int(method.counts["converged"]) - method.poor
    subject = "Meeting the goal" if method.goal else "For the others, converging" if method.poor else "Converging"
    if converged < 2:
        return f"{subject} took {format_count(round(method.total_iterations), 'iteration')}." if converged else ""
    has_maximum = not method.reduced or converged == method.counts.sum()  # a cell with a failure stores none
    if has_maximum and method.max_iterations * converged == method.total_iterations:
        return f"{subject} always took {format_count(int(method.max_iterations), 'iteration')}."
    suffix = f" and {int(method.max_iterations):,} at most" if has_maximum else ""
    return f"{subject} took {format_number(method.total_iterations / converged, 3)} iterations on average{suffix}."


def _describe_cost(method: MethodSummary) -> str:
    if not method.total_gradients or method.total_gradients == method.total_iterations:
        return ""
    mean = method.total_gradients / method.counts["converged"]
    return f"In full gradients, that is {format_number(mean, 3)} on average."


def _describe_failures(method: MethodSummary) -> list[str]:
    failed, sentences = int(method.counts[list(FAILURES)].sum()), []
    if len(method.periods) == 1:
        sentences.append(f"{'Every' if method.counts['cycle'] > 1 else 'The'} cycle has period {min(method.periods)}.")
    elif method.periods:
        period, count = max(sorted(method.periods.items()), key=lambda item: item[1])
        percent = format_percent(count / method.periods.total())
        span = f"from {min(method.periods)} to {max(method.periods)}"
        sentences.append(f"The cycles have periods {span}, most often {period} ({percent}).")
    bounds = [text for name, ends in method.failure_ranges.items() if (text := _describe_range(method, name, *ends))]
    if bounds:
        sentences.append(f"The failures found lie at {join_words(bounds)}.")
    stable = method.stable_failures
    subject = "The failure" if failed == 1 else "Every failure"
    if stable == 0:
        sentences.append(f"{subject} has a tuning that is unstable even on quadratics.")
    elif stable:
        clause = f"{subject} has" if stable == failed else f"Of the {failed:,} failures, {stable:,} came with"
        sentences.append(f"{clause} a tuning that is stable on every quadratic with the same L.")
    return sentences


def _describe_range(method: MethodSummary, name: str, low: float, high: float) -> str:
    values, symbol = method.stats.values[name], get_symbol(name)
    if values.missing or (low == values.low and high == values.high):
        return ""
    digits = count_digits([values.low, low, high, values.high])
    if low == high:
        return format_setting(name, low, digits)
    first, last = format_number(low, digits), format_number(high, digits)
    if low == values.low or high == values.high:
        return f"{symbol} up to {last}" if low == values.low else f"{symbol} from {first} up"
    return f"{symbol} from {first} to {last}"


def _make_row_table(result: ScanSummary) -> pd.DataFrame:
    """Return the result's rows, without constant columns and without an iterate of over 4 coordinates."""
    rows, stats = result.sample.dropna(axis=1, how="all"), result.stats
    iterate = [item.name for item in get_result_columns(rows) if re.fullmatch(r"x_\d+", item.name)]
    fixed: list[str] = [name for name in ("problem", "method", "start_number") if name in stats.constants]
    if stats.row_count > 1:
        fixed += [name for name, values in stats.values.items() if len(values.distinct) == 1]
    return drop_duplicate_step(rows).drop(columns=[*fixed, *iterate * (len(iterate) > 4)], errors="ignore")


def _get_count_columns(cells: Cells, index: tuple[Any, ...]) -> dict[str, Any]:
    runs = cells.runs[index]
    return {
        "runs": runs,
        **{name: cells.count_runs(name)[index] for name in OUTCOMES},
        **({"worse": cells.worse[index]} if cells.worse.any() else {}),
        **({"poor": cells.poor[index]} if cells.poor.any() else {}),
        "failing share": cells.failed[index] / runs,
    }


def _make_axis_table(cells: Cells) -> pd.DataFrame:
    assert cells.y is not None
    x, index = cells.x, np.nonzero(cells.runs)
    values = np.where(np.arange(len(x)) < x.offset, np.nan, x.centres) if x.numeric else np.array(x.get_labels())
    methods = {"method": np.array(cells.y.get_labels())[index[0]]} if len(cells.y) > 1 else {}
    worst = pd.array(cells.reduce("iterations", "worst")[index], "Int64")
    speeds = {} if worst.isna().all() else {"iterations max": worst}
    return pd.DataFrame(methods | {x.name: values[index[1]]} | _get_count_columns(cells, index) | speeds)
