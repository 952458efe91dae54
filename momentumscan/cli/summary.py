"""The summary that the `scan` command prints."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pandas as pd

from momentumscan.bench.core.columns import OUTCOMES, get_column, get_point_name, is_reduced
from momentumscan.bench.regions.scores import DECREASE_TOLERANCE
from momentumscan.bench.results.counts import count_outcomes_by_method
from momentumscan.reports import measures
from momentumscan.reports.measures import Score, ScoreRange
from momentumscan.reports.plots.columns import ColumnStats, split_table
from momentumscan.reports.tunings import BestTuning, Tunings, describe_ties, select_best_tunings

MAX_REREAD_ROWS = 10**6  # the largest stored scan that is read again only for its range of steps


def show_summary(table: pd.DataFrame, out: str | None) -> None:
    """Print the best results, outcomes and timing. If stored in the directory `out`, `table` holds only counts."""
    counts, attrs = count_outcomes_by_method(table), table.attrs
    read_parts = _make_reader(table, out, counts)
    best_values, tunings = measures.find_best_values(read_parts()), None
    worse_runs, poor_runs = Counter[str](), Counter[str]()
    step_ranges, score_ranges = dict[str, ScoreRange](), dict[str, ScoreRange]()
    for part in read_parts():
        if score := measures.get_main_score(part):
            tunings = tunings or Tunings(ColumnStats(read_parts()), measures.get_score_names(part))
            tunings.add(part)
        for method, rows in measures.split_by_method(measures.mark_poor_rows(part, best_values)):
            poor_counts = measures.count_poor(rows)
            worse_runs[method] += int(measures.count_worse(rows).sum())
            poor_runs[method] += int(poor_counts.sum())
            if score:
                score_ranges.setdefault(method, ScoreRange(score)).add(rows)
            rows = rows[poor_counts == 0] if poor_counts.any() else rows
            converged = rows[rows["iterations_max"].notna()] if is_reduced(rows) else rows
            step_ranges.setdefault(method, ScoreRange(Score("iterations"))).add(converged)
    best_tunings = select_best_tunings(tunings.table, score) if tunings and tunings.table is not None else []
    headlines = {best.method: _format_best_tuning(best) for best in best_tunings}
    for method, bounds in score_ranges.items():
        for line in headlines.get(method) or [_format_score_range(bounds, attrs["axes"])]:
            print(f"{method}: {line}")
        if method in headlines and bounds.high > bounds.low:
            print(f"{method}: {bounds.score.name} ranges from {bounds.low:.4g} to {bounds.high:.4g}")
    run_counts = counts.sum(axis=1)
    if poor_runs.total():
        counts.insert(1, "  of them poor", [poor_runs[str(method)] for method in counts.index])
    if worse_runs.total():
        counts["  of them worse"] = [worse_runs[str(method)] for method in counts.index]
    shares = counts.div(run_counts, axis=0).map(" ({:.1%})".format).map("{:>9}".format)
    print((counts.map("{:,}".format) + shares).T.rename_axis(columns=None).to_string())
    if poor_runs.total():
        print(
            f"poor: at a stationary point, with under {1 - DECREASE_TOLERANCE:.1%} of the best decrease from its start"
            + "; a cell with one counts whole" * bool(attrs["over"])
        )
    if worse_runs.total():
        print("worse: the objective ended above its first value")
    if texts := [
        f"{method} {_format_steps(bounds)}" for method, bounds in step_ranges.items() if bounds.best is not None
    ]:
        qualifier = ", in the cells where all runs did" * bool(attrs["over"])
        print(f"steps to {'meet the goal' if measures.get_goal(table) else 'converge'}{qualifier}:", "; ".join(texts))
    print("{run:.2f} s after {compile:.2f} s compiling; engine:".format(**attrs["seconds"]), attrs["engine"])
    if "float32_check" in attrs:
        print("{changed} of {sampled} sampled runs change their label in float64".format(**attrs["float32_check"]))


def _make_reader(table: pd.DataFrame, out: str | None, counts: pd.DataFrame) -> Callable[[], Iterable[pd.DataFrame]]:
    """Return a function that yields the parts, or none above MAX_REREAD_ROWS if they only add the range of steps."""
    if out is None:
        return partial(split_table, table[_get_needed_columns(table)])
    from momentumscan.bench.store.load import about, batches  # Parquet is slow to import

    attrs = about(out)
    empty = pd.DataFrame(columns=attrs["columns"])
    empty.attrs = attrs
    if attrs["rows"] > MAX_REREAD_ROWS and not counts["undecided"].any() and not measures.get_main_score(empty):
        return list
    return partial(batches, out, _get_needed_columns(empty))


def _get_needed_columns(table: pd.DataFrame) -> list[str]:
    names = {"method", "runs", *OUTCOMES, "outcome", "reason", "worse", "iterations"}
    names |= {*get_column("iterations").reduced_names}
    return list(table) if measures.get_main_score(table) else [name for name in table if name in names]


def _format_best_tuning(best: BestTuning) -> Iterator[str]:
    reduction = best.describe_reduction()
    for row in best.headline_rows:
        if best.score is None:
            text = f"fastest to the goal, in at most {row['iterations_max']:,} steps,"
        else:
            text = f"{'highest' if best.score.maximise else 'lowest'} {best.score.name} {row[best.score.name]:.4g}"
            text += f" ({reduction})" * bool(reduction)
        text += f" at {_format_settings(row, best.tuned)}"
        text += f" for {_format_settings(row, best.varying)}" * bool(best.varying)
        yield ", ".join(filter(None, [text, describe_ties(row)]))


def _format_settings(row: pd.Series, names: Iterable[str]) -> str:
    return " ".join(
        f"{name}={row[name]:.4g}" if isinstance(row[name], float) else f"{name}={row[name]}" for name in names
    )


def _format_score_range(bounds: ScoreRange, axes: Iterable[str]) -> str:
    (name, maximise), row = bounds.score, bounds.best
    if row is None:
        return f"no finite {name}, or only where a run diverged"
    is_mean = name not in row
    axis_columns = [axis for axis in row.index if {axis, get_point_name(axis)} & set(axes) and pd.notna(row[axis])]
    location = _format_settings(row, axis_columns)
    best, worst = ("highest", f"lowest {bounds.low:.4g}") if maximise else ("lowest", f"highest {bounds.high:.4g}")
    text = f"{best} {'mean ' * is_mean}{name} {row[name + '_mean' * is_mean]:.4g}" + f" at {location}" * bool(location)
    return text + ("" if is_mean else f" ({row['outcome']})") + f"; {worst}" * bool(bounds.high > bounds.low)


def _format_steps(bounds: ScoreRange) -> str:
    low, high = int(bounds.low), int(bounds.high)
    return f"at most {high:,}" if not bounds.has_minimum else f"{low:,} to {high:,}" if high > low else f"{low:,}"
