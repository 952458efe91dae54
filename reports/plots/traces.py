"""Group the runs of a trace into labelled series."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from momentumscan.bench.planning.parameters import STEP_PARAMETERS
from momentumscan.reports.formatting import format_methods, format_setting
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.bins import MAX_CATEGORIES
from momentumscan.reports.plots.columns import ColumnStats, check_columns, check_table

MAX_RUNS, MAX_SERIES = 2000, 12
_TRACE_COLUMNS = re.compile(r"run|iteration|[xy](_\d+)?|value|gap|error|restarted")


class Series(NamedTuple):
    label: str
    runs: list[pd.DataFrame]


def split_series(trace: pd.DataFrame, hue: str | None) -> tuple[list[Series], ColumnStats]:
    """Return a series for each value of `hue`, by default for each run if there are few, and the runs' parameters."""
    check_table(trace, ["run", "iteration"], "trace")
    check_columns(trace, hue=hue)
    # Concatenated traces may repeat a run's number.
    is_first = (trace["run"].diff() != 0) | (trace["iteration"].diff() <= 0)
    starts = np.flatnonzero(is_first.to_numpy(bool))
    if len(starts) > MAX_RUNS:
        raise ValueError(f"trace has {len(starts):,} runs: select at most {MAX_RUNS:,}, with their rows in order")
    first_rows = trace.iloc[starts]
    stats = ColumnStats.from_table(first_rows[[name for name in trace if not _TRACE_COLUMNS.fullmatch(str(name))]])
    names = [hue] if hue else choose_label_axes(first_rows, stats.axes, MAX_SERIES)
    texts = make_labels(first_rows, names) if names else [""] * len(first_rows)
    if hue and len(set(texts)) > MAX_CATEGORIES:
        raise ValueError(f"hue={hue!r} has over {MAX_CATEGORIES} values: select some runs")
    series = {text: Series(text, []) for text in texts}
    for text, start, stop in zip(texts, starts, [*starts[1:], len(trace)], strict=True):
        series[text].runs.append(trace.iloc[start:stop])
    return list(series.values()), stats


def assign_colours(ax: Axes, series: list[Series], stats: ColumnStats) -> list[tuple[Series, Any]]:
    """Pair each series with its colour. A single series has no label, and gets its method's colour."""
    names = [item.label or format_setting("method", stats.constants.get("method", "")) for item in series]
    return [(item, style["color"]) for item, style in zip(series, canvas.get_series_styles(ax, names), strict=True)]


def join_lines(arrays: list[Any]) -> Any:
    """Concatenate `arrays` with NaN between them: one line with breaks is drawn much faster than many lines."""
    return np.concatenate([np.append(array, np.nan) for array in arrays])[:-1]


def choose_label_axes(rows: pd.DataFrame, axes: list[str], max_series: int) -> list[str]:
    """Return the `axes` that each distinguish more `rows`, as long as they give at most `max_series` labels."""
    names: list[str] = []
    count = 1
    for name in axes:
        if count < (new_count := len(rows[[*names, name]].drop_duplicates())) <= max_series:
            names, count = [*names, name], new_count
    return names


def make_labels(table: pd.DataFrame, names: list[str]) -> list[str]:
    """Label each row by the columns `names`, with enough digits to distinguish the rows.

    The column's name is omitted before the name of a step schedule, and before text that the user added.
    """
    rows = list(table[names].astype(object).itertuples(False, None))
    omit_name = len(names) == 1 and (names[0] in STEP_PARAMETERS or names[0] not in table.attrs.get("axes", ()))
    method_names = list(dict.fromkeys(map(str, table.get("method", ()))))
    methods = dict(zip(method_names, format_methods(method_names), strict=True))

    def format_value(name: str, value: Any, digits: int) -> str:
        if name == "method":
            return methods[str(value)]
        return value if omit_name and isinstance(value, str) else format_setting(name, value, digits)

    for digits in range(3, 18):
        pairs = (zip(names, row, strict=True) for row in rows)
        texts = [", ".join(format_value(*item, digits) for item in row if not pd.isna(item[1])) for row in pairs]
        if len(set(texts)) == len(table[names].drop_duplicates()):
            break
    return [text or format_setting(names[0], None) for text in texts]
