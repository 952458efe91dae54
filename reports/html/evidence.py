"""The sections on a scan's cross-check against optax and on its provenance."""

import shlex
from collections.abc import Mapping
from typing import Any

import pandas as pd

from momentumscan.bench.check.recheck import crosscheck_result
from momentumscan.reports.formatting import count_digits, describe_crosscheck, format_count, format_number, join_words
from momentumscan.reports.html.page import Section
from momentumscan.reports.html.summary import ScanSummary
from momentumscan.reports.html.thresholds import describe_thresholds
from momentumscan.reports.plots.columns import ColumnStats, DistinctValues

_MISSING_INPUTS = (
    "these runs need a function, a schedule or a data file that the table does not hold, and a report runs no code and "
    "opens no file that a result names. The scan command and ms.crosscheck can check them"
)


def get_crosscheck(result: ScanSummary) -> Mapping[str, Any] | str:
    """Return the scan's recorded cross-check, or else a new one, or else the reason why none is possible."""
    attrs = result.stats.attrs
    if "request" not in attrs:
        return "the table has lost the attrs that say how it was made"
    try:
        check = attrs.get("crosscheck") or crosscheck_result(result.sample)
    except ValueError as error:
        return f"its rows could not be run again ({error})"
    return check or _MISSING_INPUTS


def add_warnings(section: Section, result: ScanSummary, check: Mapping[str, Any] | str) -> None:
    if not isinstance(check, str) and check["disagreements"]:
        checked = format_count(check["checked"], "run")
        section.add_warning(f"optax contradicts {check['disagreements']:,} of the {checked} checked.")
    if len(result.guarantees) and result.guarantees["contradictions"].any():
        section.add_warning("Some runs contradict a guarantee: see whether the function's stated μ and L are right.")


def add_crosscheck(section: Section, result: ScanSummary, check: Mapping[str, Any] | str, prefix: str = "") -> None:
    if isinstance(check, str):
        section.add_paragraph(prefix, f"Not cross-checked: {check}.")
        return
    unchecked = [f"Not cross-checked: {reason}." for reason in check["unchecked"]]
    if not check["checked"]:
        section.add_paragraph(prefix, *unchecked)
        return
    (section.add_warning if check["disagreements"] else section.add_paragraph)(prefix, describe_crosscheck(check))
    explained = {*check["counterparts"], *" ".join(check["unchecked"]).split()}
    unsampled = [method.label for name, method in result.methods.items() if name not in explained]
    section.add_paragraph(*unchecked, f"The sample has no run of {join_words(unsampled, 'or')}." * bool(unsampled))
    names = ("checked", "equal_iterates", "equal_labels", "disagreements", "sensitive", "deviation")
    table = pd.DataFrame({name: [check[name]] for name in names if name in check})
    section.add_table("crosscheck", "The cross-check.", table)


def make_provenance_section(result: ScanSummary, scan_directory: str, title: str, report_command: str) -> Section:
    """Describe the scan. `report_command`, if any, writes this page from `scan_directory`."""
    section, attrs = Section(title), result.stats.attrs
    if attrs.get("command"):
        text = "These commands repeat the scan and the report:" if report_command else "This command repeats the scan:"
        section.add_paragraph(text)
        section.add_code(f"{attrs['command']} --out {shlex.quote(scan_directory)}\n{report_command}".strip())
    elif "request" in attrs and "configs" in attrs["request"]["axes"]:
        section.add_paragraph(
            "No command that repeats this scan is recorded. It was given a table of configs: keep that."
        )
    elif "request" in attrs:
        section.add_paragraph(
            "No command repeats this scan, since it was given Python objects: keep the script that made it."
        )
    if attrs.get("runs", result.run_count) != result.run_count:
        total = format_count(attrs["runs"], "run")
        section.add_paragraph(f"The scan had {total}, and the table behind this report has {result.run_count:,}.")

    requested = attrs.get("request", {}).get("axes", {})
    facts = describe_parameters(result.stats)
    facts |= {name: f"{requested.get(name) or 'not recorded'}, reduced" for name in attrs.get("over", ())}
    for method, rules in attrs.get("rules", {}).items():
        if rules and method in result.methods:
            facts[f"rules of {method}"] = ", ".join(f"{name} = {text}" for name, text in rules.items())
    settings = [(key, value) for key, value in attrs.get("settings", {}).items() if value is not None]
    facts["scan settings"] = ", ".join(f"{key} = {format_number(value)}" for key, value in settings)
    facts["outcome rules"] = describe_thresholds(attrs.get("thresholds", {}))
    facts |= {"notes on the problem": " ".join(attrs.get("notes", ()))}
    facts |= {"ran on": ", ".join(str(attrs[name]) for name in ("device", "engine") if name in attrs)}
    timings = attrs.get("seconds", {}).items()
    facts["time taken"] = ", ".join(f"{name} {format_number(seconds, 3)} s" for name, seconds in timings)
    facts["package versions"] = ", ".join(f"{name} {text}" for name, text in attrs.get("versions", {}).items())
    section.add_facts({name: text for name, text in facts.items() if text})
    return section


def describe_parameters(stats: ColumnStats) -> dict[str, str]:
    return {str(name): _describe_values(values) for name, values in stats.values.items() if len(values.distinct)}


def _describe_values(values: DistinctValues) -> str:
    suffix = "; some rows have none" * values.missing
    if not values.numeric or len(values.distinct) <= 6:
        return ", ".join(format_number(value, 10) for value in values.distinct) + suffix
    count = "many" if values.sampled else f"{len(values.distinct):,}"
    digits = count_digits([values.low, values.high])
    return f"{count} values from {format_number(values.low, digits)} to {format_number(values.high, digits)}{suffix}"
