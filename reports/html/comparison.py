"""The methods that were run on one problem, in one result or in several."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from momentumscan.bench.core.columns import get_parameter_names, get_result_columns
from momentumscan.reports.formatting import format_methods
from momentumscan.reports.html.summary import ScanSummary, make_method_cells
from momentumscan.reports.plots.columns import ColumnStats


class Comparison:
    """`results` are keyed by their number, from 1. A method that occurs in several gets that number as a suffix."""

    def __init__(self, results: dict[int, ScanSummary]) -> None:
        self.results = results
        self.method_results = [(result, method) for result in results.values() for method in result.methods.values()]
        self.methods = [method for _, method in self.method_results]
        occurrences = Counter(method.name for method in self.methods)
        for number, result in results.items():
            for method in (method for method in result.methods.values() if occurrences[method.name] > 1):
                method.key = f"{method.name}{'.' if '#' in method.name else '#'}{number}"
        for method, label in zip(self.methods, format_methods(method.key for method in self.methods), strict=False):
            method.label = label

        first, *others = results.values()
        self.problem, self.score = first.problem, first.score
        self.method_cells, self.axis_cells = first.method_cells, first.axis_cells
        if others:
            self.method_cells, self.axis_cells = make_method_cells(ColumnStats(self._iterate_parts()), self.score)
            for part in self._iterate_parts():
                for cells in filter(None, (self.method_cells, self.axis_cells)):
                    cells.add(part)

    def align_columns(self, result: ScanSummary, rows: pd.DataFrame, extra_axes: Sequence[str] = ()) -> pd.DataFrame:
        """Return `rows` with a column for each axis of any result, so that the results can be drawn together."""
        all_stats = [item.stats for item in self.results.values()]
        scanned = {name: 0 for stats in all_stats for name in (*stats.axes, *extra_axes) if name != "method"}
        axes = [name for name in scanned if all(item.values[name].numeric for item in all_stats if name in item.values)]
        unused = set(get_parameter_names(rows)) - {"problem", "method", *axes, *result.scores}
        table = rows.drop(columns=list(unused)).assign(**{name: float("nan") for name in axes if name not in rows})
        over = [
            *(name for stats in all_stats for name in stats.attrs.get("over", ())),
            *sorted(set(scanned) - set(axes)),
        ]
        names = [*(item.name for item in get_result_columns(rows)), *result.scores]
        table.attrs = {"axes": dict.fromkeys(axes, 0), "over": list(dict.fromkeys(over)), "measured": names}
        return rename_methods(result, table)

    def _iterate_parts(self) -> Iterator[pd.DataFrame]:
        return (self.align_columns(result, part) for result in self.results.values() for part in result.iterate_parts())


def rename_methods(result: ScanSummary, table: pd.DataFrame) -> pd.DataFrame:
    """Replace the names in the column `method` with the methods' keys, which are unique in the report."""
    keys = {name: method.key for name, method in result.methods.items()}
    return table.assign(method=table["method"].astype("category").map(lambda name: keys.get(str(name), name)))
