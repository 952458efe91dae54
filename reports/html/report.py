"""The report of any scan, or of several."""

import os
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from momentumscan.bench.core.columns import get_column, get_point_name, is_reduced
from momentumscan.bench.regions.tuning import is_worst_case
from momentumscan.bench.store.load import about, batches
from momentumscan.reports.formatting import format_count, format_identifier, format_number, get_symbol, join_words
from momentumscan.reports.html import best, evidence, figures, findings
from momentumscan.reports.html.benchmark import is_benchmark, report_benchmark
from momentumscan.reports.html.comparison import Comparison
from momentumscan.reports.html.output_directory import check_output_directory
from momentumscan.reports.html.page import Section, write_page
from momentumscan.reports.html.summary import ScanSummary
from momentumscan.reports.html.worst_case import report_worst_case
from momentumscan.reports.measures import infer_metric_columns
from momentumscan.reports.plots.columns import check_scan, check_table, split_table

type Result = pd.DataFrame | str | os.PathLike[str]
MAX_RESULTS = 40


def report(
    results: Result | Sequence[Result],
    out: str | os.PathLike[str] = "report",
    *,
    title: str | None = None,
    metric: str | None = None,
    maximise: bool = False,
) -> Path:
    """Write one offline page about a scan, with its figures and tables beside it, and return the page's path.

    Args:
        results: What `scan` returned, or its output directory, which may be larger than memory. Or a list of
            these, whose methods are compared wherever their problems have one name. Or what `benchmark` or
            `worst_case` returned.
        out: The report's directory. An earlier report there is replaced, and no other file ever is.
        title: The page's heading. By default it names the methods and the problem.
        metric: The column to rank by. By default the goal's metric, or else the first, or else `value` if the
            problem states no minimiser.
        maximise: Whether a larger metric is better. A goal such as "accuracy > 0.9" says so too.
    """
    if is_benchmark(results):
        return report_benchmark(results, out, title)
    if is_worst_case(results):
        if metric or maximise:
            raise ValueError("a worst_case table is ranked by rate_high: leave out metric and maximise")
        return report_worst_case(results, check_output_directory(out), title)
    directory, inputs = check_output_directory(out), list(results) if isinstance(results, list | tuple) else [results]
    if not 0 < len(inputs) <= MAX_RESULTS:
        raise ValueError(f"results must hold 1 to {MAX_RESULTS} scans, not {len(inputs):,}")
    summaries = {number: _summarise_result(item, directory, metric, maximise) for number, item in enumerate(inputs, 1)}
    checks = {number: evidence.get_crosscheck(summary) for number, summary in summaries.items()}
    groups: dict[object, dict[int, ScanSummary]] = {}
    for number, summary in summaries.items():
        groups.setdefault((summary.problem, summary.score), {})[number] = summary
    comparisons = [Comparison(group) for group in groups.values()]

    sections = []
    for comparison in comparisons:
        group_sections = _make_sections(comparison, checks)
        for section in group_sections if comparisons[1:] else ():
            section.title += f" ({format_identifier(comparison.problem) or _format_result_numbers(comparison)})"
        sections += group_sections
    sections.append(check_section := Section("Cross-check against optax"))
    directories = _name_directories(inputs)
    options = (["--metric", metric] if metric else []) + ["--maximise"] * maximise
    repeatable = all(summary.stats.attrs.get("command") for summary in summaries.values())
    for number, summary in summaries.items():
        evidence.add_crosscheck(check_section, summary, checks[number], f"Result {number}:" if inputs[1:] else "")
        is_last = number == len(inputs)
        command = shlex.join(["momentumscan", "report", *directories, *options]) * (repeatable and is_last)
        heading = f"Provenance of result {number}" if inputs[1:] else "Provenance"
        sections.append(evidence.make_provenance_section(summary, directories[number - 1], heading, command))

    methods = dict.fromkeys(method.label for item in comparisons for method in item.methods)
    problems = dict.fromkeys(format_identifier(item.problem) for item in comparisons if item.problem)
    if not title:
        title, first = " on ".join(filter(None, [join_words(methods), join_words(problems)])), comparisons[0].methods[0]
        title = title[0].upper() + title[1:] if first.label != first.key else title  # a user's own name stays as it is
    return write_page(directory, title, sections, subtitle=_make_subtitle(list(summaries.values())))


def _summarise_result(result: Any, out: Path, metric: str | None, maximise: bool) -> ScanSummary:
    if isinstance(result, str | os.PathLike):
        about(result)
        if out.resolve().is_relative_to(Path(result).expanduser().resolve()):
            raise ValueError(f"{out} is in the scan's own directory, which must hold only the scan: choose another out")
        return ScanSummary(lambda: (part for batch in batches(result) for part in split_table(batch)), metric, maximise)
    check_scan(result)
    columns = get_column("iterations").reduced_names if is_reduced(result) else ["iterations"]
    check_table(result, ["method", *columns], "scan")
    return ScanSummary(partial(split_table, infer_metric_columns(result)), metric, maximise)


def _make_sections(comparison: Comparison, checks: Mapping[int, Mapping[str, Any] | str]) -> list[Section]:
    first, score, fastest = Section("Findings"), comparison.score, best.make_speed_section(comparison)
    for number, result in comparison.results.items():
        evidence.add_warnings(first, result, checks[number])
    if len(checks) > 1:
        first.add_paragraph(f"This is about {_format_result_numbers(comparison)}.", _describe_differences(comparison))
    outcomes = Section("Outcomes") if score else first
    findings.add_outcomes(outcomes, comparison)
    figure_sections = [figures.make_comparison_section(comparison)]
    figure_sections += [figures.make_method_section(method, comparison) for method in comparison.methods]
    sections = [first, *figure_sections, fastest]
    winners = best.select_winners(comparison)
    if score:
        if fastest and comparison.methods[0].goal:  # with a goal, the speed comes before the score
            first.blocks, fastest = first.blocks + fastest.blocks, None
        best.add_scores(first, comparison, score, winners)
        if any(method.score_range and method.score_range.best is not None for method in comparison.methods):
            figures.add_score_figures(first, comparison, score, winners)
        sections = [first, fastest, outcomes, *figure_sections]
    figures.insert_tuned_curve(first, comparison, winners)
    return [section for section in (*sections, findings.make_guarantees_section(comparison)) if section]


def _format_result_numbers(comparison: Comparison) -> str:
    return f"result{'s' * (len(comparison.results) > 1)} {join_words(map(str, comparison.results))}"


def _describe_differences(comparison: Comparison) -> str:
    """Name the settings and the fixed, non-tunable parameters in which the results differ."""
    records = []
    for result in comparison.results.values():
        attrs = result.stats.attrs
        tunable = {name for record in attrs.get("method_records", {}).values() for name in record["tunable"]}
        fixed = {name: value for name, value in result.stats.constants.items() if name not in {"method", *tunable}}
        requested = attrs.get("request", {}).get("axes", {})
        files = {name: text for name, text in requested.items() if name in ("data", "target", "matrix") and text}
        records.append({**attrs.get("settings", {}), **fixed, **files})
    shared = set(records[0]).intersection(*records) - {"device", "start_number"}
    values = {name: [format_number(settings[name], 6) for settings in records] for name in records[0] if name in shared}
    differences = [f"{name} ({join_words(texts)})" for name, texts in values.items() if len(set(texts)) > 1]
    note = "Their problems have one name, and are taken to be the same." * bool(records[1:])
    return f"{note} They differ in {join_words(differences)}." if differences else note


def _name_directories(results: Sequence[object]) -> list[str]:
    """Return a unique directory name for each result, for the commands that reproduce it."""
    names = [Path(result).resolve().name if isinstance(result, str | os.PathLike) else "results" for result in results]
    return [name if names.count(name) == 1 else f"{name}-{number}" for number, name in enumerate(names, 1)]


def _make_subtitle(summaries: Sequence[ScanSummary]) -> str:
    all_stats = [method.stats for summary in summaries for method in summary.methods.values()]
    names = (name for stats in all_stats for name in (*stats.axes, *stats.attrs.get("over", ())))
    axes = dict.fromkeys(get_point_name(name) or name for name in names)
    text = format_count(sum(summary.run_count for summary in summaries), "run")
    text += f" in {len(summaries)} results" * (len(summaries) > 1)
    over = join_words(get_symbol(name) for name in axes)
    return f"{text}, over {over}." if over else f"{text}."
