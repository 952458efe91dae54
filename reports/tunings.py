"""Select the best tuning for a report's headline and table, a map's star and the command's summary."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import OUTCOMES, get_point_name, is_reduced
from momentumscan.bench.regions.scores import (
    get_given_parameters,
    get_tunable_parameters,
    judged_by_value,
    number_groups,
    scores,
)
from momentumscan.bench.regions.tuning import best_tuning
from momentumscan.bench.results.counts import count_outcomes_by_row
from momentumscan.bench.results.theory import get_method_record
from momentumscan.reports.formatting import format_count, format_setting, get_symbol, join_words
from momentumscan.reports.measures import Score, count_worse, get_column_values, get_goal, split_by_method
from momentumscan.reports.plots.columns import ColumnStats

MAX_TUNINGS = 1_000_000
_MAX_HEADLINE_CASES = 4


@dataclass(frozen=True, eq=False)
class BestTuning:
    """One method's best tuning in each case: for each value of the axes that are neither tuned nor starts or seeds."""

    method: str
    table: pd.DataFrame  # the method's rows
    cases: pd.DataFrame  # as `best_tuning` gives them, but only those with a winner
    by: list[str]
    varying: list[str]  # those of `by` that have several values
    tuned: list[str]
    score: Score | None  # None if it is the fastest, and not the one with the best score

    @property
    def row(self) -> pd.Series:
        """The last case, which the figures show unless they have an axis for the cases."""
        return self.cases.iloc[-1]

    @property
    def headline_rows(self) -> list[pd.Series]:
        return [row for _, row in self.cases.iterrows()] if len(self.cases) <= _MAX_HEADLINE_CASES else [self.row]

    def select_rows(self, row: pd.Series, names: Collection[str]) -> pd.DataFrame:
        """Return the runs that have a case's values of these parameters."""
        mask = np.ones(len(self.table), bool)
        for name in names:
            matches = self.table[name].isna() if pd.isna(row[name]) else self.table[name] == row[name]
            mask &= matches.to_numpy(bool, na_value=False)
        return self.table[mask]

    def get_hidden_case_axes(self, shown: Collection[str]) -> list[str]:
        return [name for name in self.varying if name not in shown]

    def locate(self, shown: Sequence[str]) -> pd.DataFrame:
        """Return a row of each winner on a map of the `shown` axes. Along a start, it has the worst score."""
        keys = [*self.varying, *self.tuned]
        rows = self.select_rows(self.row, self.get_hidden_case_axes(shown)).merge(self.cases[keys], on=keys)
        rows.attrs = self.table.attrs
        ranked = pd.Series(scores(rows, *self.score or Score("iterations")))
        means = ranked.groupby(number_groups(rows, [*keys, *shown])).transform("mean")
        return rows.iloc[means.groupby(number_groups(rows, self.varying)).idxmax()]

    def describe_reduction(self) -> str:
        """Describe how a tuning's runs were reduced to its score."""
        trials = [name for name in ColumnStats.from_table(self.table).axes if name not in (*self.by, *self.tuned)]
        return describe_reduction(trials, self.table.attrs.get("over", []))


def select_best_tunings(
    table: pd.DataFrame, score: Score | None, *, by: Collection[str] | None = None, use_goal: bool = True
) -> list[BestTuning]:
    """Return the best tuning of each method that has tuned axes and a winner.

    It is the fastest if there is no `score`, or if some tuning always met the scan's goal and `use_goal` holds.
    Otherwise it has the best score. If `by` is given, the worst case is taken over the case axes that it omits.
    """
    case_axes = [name for name in get_case_axes(table) if by is None or name in by]
    rankings = [None] if score is None else [None, score] if use_goal and get_goal(table) else [score]
    tables = {candidate: _rank_tunings(table, case_axes, candidate) for candidate in rankings}
    winners = []
    for method, rows in split_by_method(table):
        axes = ColumnStats.from_table(rows, metrics=[score and score.name]).axes
        tuned = [name for name in axes if name in get_method_record(table, method)["tunable"]]
        for ranking, best in tables.items():
            ranked_by = ranking.name if ranking else "iterations"
            cases = best[best["method"].eq(method) & best["ranked_by"].isin([ranked_by])]
            if tuned and len(cases):
                varying = [name for name in case_axes if name in axes]
                winners.append(BestTuning(method, rows, cases, case_axes, varying, tuned, ranking))
                break
    return winners


def get_case_axes(table: pd.DataFrame) -> list[str]:
    """Return κ, and the axes that are neither tuned nor starts or seeds: each of their values is tuned separately."""
    candidates = set(get_given_parameters(table)) - get_tunable_parameters(table)
    axes = [name for name in ColumnStats.from_table(table).axes if name in candidates and not _is_trial_axis(name)]
    return list(dict.fromkeys([*["kappa"] * ("kappa" in table and bool(table["kappa"].notna().all())), *axes]))


def describe_reduction(pooled: Collection[str], reduced: Sequence[str]) -> str:
    """Name the mean and the worst case that `best_tuning` takes over the `pooled` and the `reduced` axes."""
    has_mean = "seed" in pooled or list(reduced) == ["seed"]
    names = [name for name in (*pooled, *reduced) if not (has_mean and name == "seed")]
    others = join_words(dict.fromkeys(get_point_name(name) or get_symbol(name) for name in names))
    return join_words(["the mean over seeds"] * has_mean + [f"the worst over {others}"] * bool(others))


def describe_settings(row: pd.Series, names: Collection[str]) -> str:
    return join_words(format_setting(name, row[name] if pd.notna(row[name]) else None) for name in names)


def describe_ties(row: pd.Series) -> str:
    """Return "tied with 2 other tunings", or nothing."""
    if not row["tie_count"]:
        return ""
    is_tested = pd.notna(seed_count := row.get("seed_count")) and seed_count > 1
    suffix = " within the noise of the seeds" if is_tested else ""
    return f"tied with {format_count(row['tie_count'], 'other tuning')}{suffix}"


class Tunings:
    """Accumulates a scan's rows. Over MAX_TUNINGS rows are reduced over their starts and seeds."""

    def __init__(self, stats: ColumnStats, scores: Sequence[str]) -> None:
        self._stats, self._scores, self.is_complete = stats, scores, stats.row_count <= MAX_TUNINGS
        self._keys = [name for name, values in stats.values.items() if len(values) > 1 and not _is_trial_axis(name)]
        self._keys = list(dict.fromkeys(["method", *self._keys]))
        self._parts: list[pd.DataFrame] | None = []

    def add(self, part: pd.DataFrame) -> None:
        if self._parts is None:
            return
        self._parts.append(part if self.is_complete else _aggregate(self._compute_totals(part), self._keys))
        if sum(map(len, self._parts)) > MAX_TUNINGS:
            merged = _aggregate(pd.concat(self._parts), self._keys) if self._parts[1:] else self._parts[0]
            self._parts = [merged] if len(merged) <= MAX_TUNINGS else None

    @cached_property
    def table(self) -> pd.DataFrame | None:
        """The accumulated rows, or None if there are over MAX_TUNINGS even after reduction."""
        if not self._parts:
            return None
        table, stats = pd.concat(self._parts, ignore_index=True), self._stats
        if self.is_complete:
            table.attrs = dict(stats.attrs)
            return table
        table = _aggregate(table, self._keys)
        constants = {
            key: value for key, value in stats.constants.items() if not _is_trial_axis(key) and key != "method"
        }
        table = table.assign(**constants, runs=table[list(OUTCOMES)].sum(axis=1))
        for name in [name.removesuffix(" sum") for name in table if name.endswith(" sum")]:
            runs = table["converged" if name == "iterations" else "runs"]
            table[f"{name}_mean"] = table.pop(f"{name} sum") / runs.where(runs > 0)
        table = table[[*dict.fromkeys([*constants, *self._keys, *table])]]
        table.attrs = {**stats.attrs, "over": [*stats.attrs.get("over", ()), *filter(_is_trial_axis, stats.axes)]}
        return table

    def _compute_totals(self, part: pd.DataFrame) -> pd.DataFrame:
        """A run that lacks a score counts as infinite, so that its tuning cannot win."""
        totals = {name: part[name].array for name in self._keys}
        totals |= {name: column.to_numpy(np.int64) for name, column in count_outcomes_by_row(part).items()}
        _, mean, maximum, weight = get_column_values(part, "iterations")
        totals |= {"iterations_max": maximum, "iterations sum": mean * weight, "worse": count_worse(part).astype(int)}
        for name in self._scores:
            minimum, mean, maximum, weight = get_column_values(part, name)
            totals[f"{name} sum"] = np.where(np.isfinite(mean), mean * weight, np.inf)
            totals[f"{name}_max"] = np.where(np.isfinite(mean), maximum, np.inf)
            if name != "value":
                totals[f"{name}_min"] = np.where(np.isfinite(mean), minimum, -np.inf)
        if judged_by_value(part):
            totals["first_value sum"] = (
                part["first_value_mean"] * part["runs"] if is_reduced(part) else part["first_value"]
            )
        return pd.DataFrame(totals, copy=False)


def _rank_tunings(table: pd.DataFrame, by: list[str], score: Score | None) -> pd.DataFrame:
    return best_tuning(table, by, metric=score.name, maximise=score.maximise) if score else best_tuning(table, by)


def _is_trial_axis(name: str) -> bool:
    """Whether `name` is a seed or a start, which distinguishes the runs of one tuning."""
    return name == "seed" or bool(get_point_name(name))


def _aggregate(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    reductions = {name: name[-3:] if name.endswith(("_min", "_max")) else "sum" for name in table if name not in keys}
    return table.groupby(keys, observed=True, dropna=False, sort=False).agg(reductions).reset_index()
