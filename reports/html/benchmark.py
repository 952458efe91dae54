"""The report of a benchmark."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from momentumscan.reports.formatting import format_count, format_number, join_words
from momentumscan.reports.html.page import Section, write_page
from momentumscan.reports.plots.columns import check_table
from momentumscan.reports.plots.profile import pivot_costs, profile

MAX_PROBLEM_COLUMNS = 10  # with more problems, the table of costs is omitted


def is_benchmark(table: object) -> bool:
    return isinstance(table, pd.DataFrame) and "met" in table and "outcome" not in table and "converged" not in table


def report_benchmark(table: pd.DataFrame, out: str | os.PathLike[str], title: str | None = None) -> Path:
    check_table(table, ["problem", "method", "met", "iterations", "gradients", "on_edge", "note"], "benchmark")
    cost = "iterations" if (table["met"] & table["gradients"].isna()).any() else "gradients"
    costs, settings = pivot_costs(table, cost), table.attrs.get("settings", {})
    summary, tunings = Section("Which method is fastest"), Section("The tunings")
    provenance = Section("How this was made")
    summary.add_paragraph(
        f"Each method was tuned on each problem to meet the goal {settings.get('goal', '')} from every start.",
        f"Counts are {cost}: the mean over any seeds, from the worst start.",
        "Gradients cannot be counted for every method here." * (cost == "iterations"),
        "They hold for these functions and starts only. A run counts from the step after which it stays at the goal.",
    )
    if edge_count := int(table["on_edge"].sum()):
        rows = format_count(edge_count, "row")
        summary.add_warning(f"In {rows} the best tuning is on the edge of its range: a better may lie beyond.")
    caption = "The performance profile. A problem on which a method misses the goal, or cannot run, is never solved."
    with summary.add_figure("profile", caption, size=(6.5, 4.5)) as ax:
        profile(table, cost, ax=ax)
    if len(costs) <= MAX_PROBLEM_COLUMNS:
        shown = costs.T.replace(np.inf, np.nan).rename_axis("method").reset_index(allow_duplicates=True)
        caption = f"The {cost} of each method at its best tuning. A dash means that it missed the goal or cannot run."
        summary.add_table(cost, caption, shown, formats=dict.fromkeys(costs.index, _format_cost), max_rows=len(shown))
    if "exponent" in table:
        names = [name for key in ("cases", "variants") for name in table.attrs.get(key, ()) if name != "kappa"]
        fitted = table[[*(names or ["problem", "method"]), "exponent"]].dropna(subset="exponent").drop_duplicates()
        caption = "The fitted exponent p of gradients ∝ κᵖ, over the values of κ at which the goal was met."
        summary.add_table("exponents", caption, fitted, max_rows=max(len(fitted), 2))

    exact_formats = dict.fromkeys(table.columns[: table.columns.get_loc("met")], lambda value: format_number(value, 10))
    formats = exact_formats | {"iterations": _format_cost, "gradients": _format_cost}
    tunings.add_table("benchmark", "Every row.", table, formats=formats, max_rows=1000)
    versions = [f"{name} {version}" for name, version in table.attrs.get("versions", {}).items()]
    provenance.add_facts(settings | {"device": table.attrs.get("device", "unknown"), "versions": join_words(versions)})
    subtitle = f"{format_count(len(costs.columns), 'method')} on {format_count(len(costs), 'problem')}."
    return write_page(out, title or "Benchmark", [summary, tunings, provenance], subtitle=subtitle)


def _format_cost(value: float) -> str:
    return format_number(int(value) if value % 1 == 0 else value)
