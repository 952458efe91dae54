"""The report of a table from `worst_case`."""

import os
from pathlib import Path

import pandas as pd

from momentumscan.bench.regions.tuning import best_tuning
from momentumscan.reports.formatting import format_count, format_method, format_percent, get_symbol, join_words
from momentumscan.reports.html.evidence import describe_parameters
from momentumscan.reports.html.figures import MAP_SIZE
from momentumscan.reports.html.page import Section, write_page
from momentumscan.reports.measures import split_by_method
from momentumscan.reports.plots.columns import check_table, choose_axes
from momentumscan.reports.plots.verdicts import get_parameter_stats, worst_case

_MAX_ROWS = 100_000  # a longer table is not written beside the page
_SCOPE = "Each verdict is about all L-smooth, μ-strongly convex functions, in any dimension and from any state."
_VERDICTS = {
    "converges": "proved to converge on every function",
    "cycles": "proved to cycle on some function",
    "unstable": "unstable on a quadratic",
    "open": "open",
}


def report_worst_case(table: pd.DataFrame, out: str | os.PathLike[str], title: str | None = None) -> Path:
    check_table(table, ["method", "verdict", "period"], "worst_case")
    findings, provenance = Section("Findings"), Section("Provenance")
    findings.add_paragraph(_SCOPE)
    for method, rows in split_by_method(table):
        counts = rows["verdict"].value_counts().reindex(list(_VERDICTS), fill_value=0)
        clauses = [
            f"{count:,} ({format_percent(count / len(rows))}) {'is' if count == 1 else 'are'} {_VERDICTS[verdict]}"
            for verdict, count in counts[counts > 0].items()
        ]
        total = format_count(len(rows), "tuning")
        findings.add_paragraph(f"Of {total} of {format_method(method)}, {join_words(clauses)}.")
        _draw_maps(findings, method, rows)
    if "rate_high" in table:
        best = best_tuning(table)
        caption = f"The tuning with the least guaranteed rate, rate high. {best.attrs['caveat']}"
        findings.add_table("best-tuning", caption, best, max_rows=12)
    if len(table) <= _MAX_ROWS:
        findings.add_table("verdicts", "The verdict of each tuning.", table.dropna(axis=1, how="all"), max_rows=20)
    if command := table.attrs.get("command"):
        provenance.add_paragraph("This command repeats the table:")
        provenance.add_code(command)
    versions = ", ".join(f"{name} {version}" for name, version in table.attrs.get("versions", {}).items())
    parameters = describe_parameters(get_parameter_stats(table))
    provenance.add_facts(parameters | {"package versions": versions or "not recorded"})
    title = title or f"The worst case of {join_words(format_method(str(name)) for name in table['method'].unique())}"
    return write_page(out, title, [findings, provenance], subtitle=f"{format_count(len(table), 'tuning')}.")


def _draw_maps(section: Section, method: str, rows: pd.DataFrame) -> None:
    axes = choose_axes(get_parameter_stats(rows))[:2]
    if len(axes) < 2:
        return
    subjects = {"verdict": "The verdicts"}
    if rows["period"].notna().any():
        subjects["period"] = "The lengths of the cycles"
    if "rate_high" in rows and (rows["rate_high"] < 1).any():
        subjects["rate_high"] = "The guaranteed rate"
    for show, subject in subjects.items():
        caption = f"{subject} of {format_method(method)}, over {join_words(map(get_symbol, axes))}."
        with section.add_figure(f"{method}-{show}", caption, size=MAP_SIZE) as ax:
            worst_case(rows, *axes, show=show, ax=ax)
