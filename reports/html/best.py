"""The best tunings, by a scan's main score and by speed."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from momentumscan.bench.core.measures import parse_goal
from momentumscan.bench.regions.seed_statistics import INTERVAL_COLUMNS
from momentumscan.bench.regions.tuning import CAVEAT, best_tuning
from momentumscan.bench.results.counts import count_outcomes_by_row
from momentumscan.reports.formatting import format_count, format_number, format_percent, get_symbol, join_words
from momentumscan.reports.html import findings
from momentumscan.reports.html.comparison import Comparison, rename_methods
from momentumscan.reports.html.page import Section
from momentumscan.reports.html.summary import MethodSummary, ScanSummary, Winners
from momentumscan.reports.html.tables import drop_duplicate_step
from momentumscan.reports.measures import Score, count_worse, get_column_values
from momentumscan.reports.tunings import MAX_TUNINGS, BestTuning, describe_settings, describe_ties, get_case_axes

_TOO_MANY_TUNINGS = f"The scan has over {MAX_TUNINGS:,} tunings. Load some of them and call best_tuning."


def select_winners(comparison: Comparison) -> Winners:
    results, score = comparison.results.values(), comparison.score
    return {method: winner for result in results for method, winner in result.select_best_tunings(score).items()}


def add_scores(section: Section, comparison: Comparison, score: Score, winners: Winners) -> None:
    """Describe each method's score at its best tuning and over all its runs, starting with the best method."""
    label, ranked = score.label, [item for item in winners.items() if item[1].score]
    best = dict(sorted(ranked, key=lambda item: float(item[1].row[score.name]), reverse=score.maximise))
    for method in dict.fromkeys([*best, *comparison.methods]):
        headlines = _describe_best(method, best[method], score) if method in best else []
        section.add_paragraph(*headlines, _describe_range(method, label, method in best))
    if _has_too_many_tunings(comparison):
        section.add_paragraph(_TOO_MANY_TUNINGS)
    if any(method.goal for method in comparison.methods):
        section.add_paragraph(
            f"A run that met the goal stopped there, so its {label} need not be the best that it could reach."
        )
    goal_metrics = {parse_goal(method.goal).name for method in comparison.methods if method.goal}
    if score.name not in {"value", *goal_metrics} and not score.maximise:
        section.add_paragraph(
            f"A lower {score.name} is taken to be better. If a higher one is, write the report with maximise."
        )
    if best:
        results = {method: result for result, method in comparison.method_results}
        tables = [_make_score_table(results[method], winner, score) for method, winner in best.items()]
        table, first = drop_duplicate_step(pd.concat(tables, ignore_index=True)), next(iter(best.values()))
        parameters = [name for winner in best.values() for name in ("method", *winner.by, *winner.tuned)]
        table = table[[name for name in dict.fromkeys([*parameters, *table]) if name in table]]
        reduction = first.describe_reduction()
        caption = f"The tuning with the {'highest' if score.maximise else 'lowest'} {label}"
        caption += f", as {reduction}" * bool(reduction) + ". A tuning with a run that diverged cannot win."
        caption += _describe_interval(table)
        section.add_table(f"best-{score.name}", caption, table, max_rows=12, by=next(iter(first.varying), None))


def make_speed_section(comparison: Comparison) -> Section | None:
    """Describe the fastest tunings. A scan with a score needs a goal, or a tuning ranked by speed, to get this."""
    section, tables = Section("Fastest tuning" if comparison.score else "Best tuning"), []
    case_axes: set[str] = set()
    for result in comparison.results.values():
        if result.table is None or not any(method.tuned for method in result.methods.values()):
            continue
        best = best_tuning(result.table, get_case_axes(result.table))
        is_ranked = best["ranked_by"].eq("iterations").fillna(False)
        if best["tunings"].max() < 2 or (comparison.score and not is_ranked.any() and not comparison.methods[0].goal):
            continue
        by, tuned = best.attrs["by"], {name for method in result.methods.values() for name in method.tuned}
        for name in best.loc[:, :"on_edge"].columns.difference(["method", *by]):
            best[name] = best[name].where(is_ranked)
        winners = result.select_best_tunings(None)
        case_axes.update(by)
        for method in (method for method in result.methods.values() if method.tuned):
            case_count = int(best["method"].eq(method.name).sum())
            if method in winners:
                section.add_paragraph(*_describe_fastest(method, winners[method], case_count))
            else:
                section.add_paragraph(_describe_no_winner(method))
        fixed = set(best.loc[:, :"iterations_max"]) - {"method", *by, *tuned, "step", "beta", "iterations_max"}
        hidden = [*fixed, *["iterations_mean"] * ("ci_low" not in best), "runs", "textbook_rate", "ranked_by"]
        tables.append(rename_methods(result, drop_duplicate_step(best.drop(columns=hidden))))
    if not comparison.score and _has_too_many_tunings(comparison):
        section.add_paragraph(_TOO_MANY_TUNINGS)
    if tables:
        best = pd.concat(tables, ignore_index=True).dropna(axis=1, how="all")
        parameters = [name for table in tables for name in table.loc[:, :"iterations_max"].columns[:-1] if name in best]
        best = best[list(dict.fromkeys([*parameters, *best]))].drop(columns=["method"] * (len(comparison.methods) == 1))
        section.add_paragraph(CAVEAT if "iterations_max" in best else "")
        best = best.rename(columns={name: name.replace("_", " ") for name in best if name not in parameters})
        caption = "Among the tunings from which every run converged (safe), "
        caption += "the one with the fewest worst-case iterations."
        if "value" in best and not comparison.methods[0].goal:
            caption += " A run that ended well above the best from its start is not safe."
        caption += _describe_interval(best)
        by = next((name for name in parameters if name in case_axes and best[name].nunique() > 1), None)
        section.add_table("best-tuning", caption, best, formats=findings.PERCENT_FORMATS, max_rows=12, by=by)
    return section if section.blocks else None


def _has_too_many_tunings(comparison: Comparison) -> bool:
    return any(result.tunings and result.tunings.table is None for result in comparison.results.values())


def _describe_interval(table: pd.DataFrame) -> str:
    has_interval = not {"ci_low", "ci low"}.isdisjoint(table)
    return " From ci low to ci high is the 95% confidence interval of the mean over seeds." * has_interval


def _describe_best(method: MethodSummary, winner: BestTuning, score: Score) -> Iterator[str]:
    reduction, superlative = winner.describe_reduction(), "highest" if score.maximise else "lowest"
    for row in winner.headline_rows:
        rows = winner.select_rows(row, [*winner.by, *winner.tuned])
        text = f"At {describe_settings(row, winner.varying)}, the" if winner.varying else "The"
        text += f" {superlative} {score.label} of {method.label} is {format_number(row[score.name])}"
        yield text + f" ({reduction})" * bool(reduction) + f", at {describe_settings(row, winner.tuned)}."
        yield f"It is {ties}." if (ties := describe_ties(row)) else ""
        yield findings.describe_outcomes(count_outcomes_by_row(rows).sum(), method.goal, "there")
        if worse_count := int(count_worse(rows).sum()):
            yield f"Even there, {format_count(worse_count, 'run')} ended worse than at the start."


def _describe_range(method: MethodSummary, label: str, is_named: bool) -> str:
    scores, diverged = method.score_range, method.counts["diverged"] > 0
    if scores is None or scores.best is None:
        subject = f"Every cell of {method.label} has a run that" if method.reduced else f"Every run of {method.label}"
        return f"{subject} {'diverged, or ' * bool(diverged)}has no finite {label}."
    digits = 4 if format_number(scores.low) != format_number(scores.high) else 6
    low, high = format_number(scores.low, digits), format_number(scores.high, digits)
    if method.counts.sum() == 1:
        return f"The {label} of {method.label} is {high}."
    included = "cells in which no run diverged" if method.reduced else "runs that did not diverge"
    if scores.has_missing:
        included = f"{included} and" if diverged else "cells" if method.reduced else "runs"
        included += " that have one"
    elif not diverged:
        included = format_count(int(method.counts.sum()), "run")
    runs = f"all {'its' if is_named else 'the'} {included}"
    start = f"Over {runs}, the {label}" + f" of {method.label}" * (not is_named)
    if not scores.has_minimum:
        return f"{start} goes up to {high}" + ("." if is_named else f", and the lowest mean of a cell is {low}.")
    return f"{start} is {low}." if low == high else f"{start} ranges from {low} to {high}."


def _make_score_table(result: ScanSummary, winner: BestTuning, score: Score) -> pd.DataFrame:
    """Return a row for each case. A single one also has the range of the score, and the means of the other scores."""
    uncertainty = [name for name in (*INTERVAL_COLUMNS, "tie_count") if name in winner.cases]
    cases = winner.cases[["method", *winner.by, *winner.tuned, score.name, *uncertainty]]
    if len(cases) == 1:
        rows = winner.select_rows(winner.row, [*winner.by, *winner.tuned])
        minimum, mean, maximum, _ = get_column_values(rows, score.name)
        if (maximum.max() > minimum.min()) and (minimum is not mean or score.name in rows):
            cases = cases.assign(**{"least run": minimum.min()})
        if maximum.max() > minimum.min():
            cases = cases.assign(**{"largest run": maximum.max()})
        for name in result.scores[1:]:
            _, mean, _, weight = get_column_values(rows, name)
            cases = cases.assign(**{f"mean {name}": np.average(mean, weights=np.broadcast_to(weight, len(mean)))})
    return rename_methods(result, cases.dropna(axis=1, how="all"))


def _describe_no_winner(method: MethodSummary) -> str:
    verb = "met the goal" if method.goal else "converged"
    condition = ", and to nearly the lowest value found" * bool(method.poor)
    return f"No scanned tuning of {method.label} {verb} in every run{condition}."


def _describe_fastest(method: MethodSummary, winner: BestTuning, case_count: int) -> Iterator[str]:
    shown = {*winner.tuned, "beta"} | ({"step"} if {"step_scale", "learning_rate"}.isdisjoint(winner.tuned) else set())
    for row in winner.headline_rows:
        parameters = [name for name in winner.cases if name in shown - {*winner.by} and pd.notna(row[name])]
        case = f" at {describe_settings(row, winner.varying)}" * bool(winner.varying)
        text = f"The fastest scanned tuning of {method.label}{case} is {describe_settings(row, parameters)}, "
        text += f"which needs at most {format_count(row['iterations_max'], 'iteration')}"
        yield f"{text}{' to meet the goal' * bool(method.goal)}."
        yield f"It is {ties}." if (ties := describe_ties(row)) else ""
        if pd.notna(row["textbook_iterations_max"]):
            yield f"The textbook tuning needs {row['textbook_iterations_max']:,}."
        elif row["textbook_failure_fraction"] > 0:
            yield f"The textbook tuning fails in {format_percent(row['textbook_failure_fraction'])} of its runs."
    if (unsafe_count := case_count - len(winner.cases)) > 0:
        axes = join_words(map(get_symbol, winner.varying))
        yield f"For {unsafe_count:,} of the {case_count:,} values of {axes}, no tuning succeeded in every run."
