"""How well each row of a scan ended, by its objective or by any other column."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import is_reduced, parameters_of, point_of
from momentumscan.bench.core.validation import make_unknown_error
from momentumscan.bench.dynamics.dynamics import NOISE
from momentumscan.bench.results.theory import method_record

DECREASE_TOLERANCE = 1e-3  # the share of the best decrease that a successful run may miss: Moré and Wild's τ
MAX_STARTS = 1 << 22  # `BestValues` compares any further starts only within their own part


def number_groups(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Number the rows from 0 by their values in these columns, in rising order."""
    if not names:
        return np.zeros(len(table), np.intp)
    return np.asarray(table.groupby(list(dict.fromkeys(names)), observed=True, dropna=False).ngroup())


def judged_by_value(runs: pd.DataFrame) -> bool:
    """Whether the problem states no minimiser, so that `converged` only means that the gradient vanished."""
    return ("first_value_mean" if is_reduced(runs) else "first_value") in runs


def get_rounding_tolerance(runs: pd.DataFrame) -> float:
    """Return the relative difference between two scores that rounding alone can cause."""
    return 16 * float(np.finfo(runs.attrs.get("settings", {}).get("dtype", "float64")).eps)


def get_given_parameters(runs: pd.DataFrame) -> list[str]:
    """Return the parameters, without `method`, columns that a user has added, and a start that is no axis."""
    axes, get_index = runs.attrs.get("axes"), runs.columns.get_loc
    first_result = get_index("converged" if is_reduced(runs) else "outcome")

    def is_given(name: str) -> bool:
        if name == "problem" or {name, point_of(name)} & set(axes or ()):
            return True
        if point_of(name):
            return axes is None
        # Joining tables drops their attrs, and puts the parameters that only some have last.
        return bool(get_index(name) < first_result or (axes is None and runs[name].isna().any()))

    return [name for name in parameters_of(runs) if name != "method" and is_given(name)]


def get_tunable_parameters(runs: pd.DataFrame) -> set[str]:
    """Return the parameters of all the methods of the scan that these rows are from."""
    methods = {*runs.attrs.get("method_records", ()), *runs["method"].dropna().unique()}
    return {name for method in methods for name in method_record(runs, method)["tunable"]}


def find_diverged_rows(runs: pd.DataFrame) -> np.ndarray:
    return np.asarray((runs["diverged"] > 0 if is_reduced(runs) else runs["outcome"] == "diverged").to_numpy(bool))


def can_be_poor(runs: pd.DataFrame) -> bool:
    """Whether a converged run may be at a poor stationary point: no minimiser is stated, and there is no goal."""
    return judged_by_value(runs) and not runs.attrs.get("settings", {}).get("goal")


class BestValues:
    """The lowest objective that any method and tuning reached from each start, accumulated part by part.

    A start is a combination of the parameters that belong neither to a method nor to the noise nor to `tuned`.
    """

    def __init__(self, tuned: Collection[str] = ()) -> None:
        self._tuned, self._keys, self._lowest = tuned, list[str](), pd.DataFrame()
        self._over: set[str] = set()

    def add(self, part: pd.DataFrame) -> "BestValues":
        if self._lowest.empty:
            self._keys, self._over = self._get_keys(part), set(part.attrs.get("over", ()))
        if len(self._lowest) < MAX_STARTS:
            lowest = _get_final_values(part).groupby(_hash_rows(part, self._keys), sort=False).min()
            self._lowest = lowest if self._lowest.empty else pd.concat([self._lowest, lowest]).groupby(level=0).min()
        return self

    def find_poor_rows(self, part: pd.DataFrame) -> np.ndarray:
        """Mark the rows that missed over `DECREASE_TOLERANCE` of the best decrease from their start.

        The test is that of Moré and Wild (2009). A cell must pass it with its mean and with its worst run. Rows
        that are reduced over other axes than those added are compared only with each other.
        """
        values = _get_final_values(part)
        is_comparable = set(part.attrs.get("over", ())) == self._over and set(self._keys) <= set(part)
        starts = _hash_rows(part, self._keys if is_comparable else self._get_keys(part))
        lowest = values.groupby(starts, sort=False).transform("min").to_numpy()
        if is_comparable:
            lowest = np.fmin(lowest, self._lowest.reindex(starts).to_numpy())
        first_value, best = part["first_value_mean" if is_reduced(part) else "first_value"], lowest[:, 0]
        with np.errstate(invalid="ignore"):
            decrease = np.maximum(first_value.to_numpy(float) - best, 0)
            allowed = DECREASE_TOLERANCE * decrease + get_rounding_tolerance(part) * abs(best)
            return np.asarray(~((values.to_numpy() - lowest).max(axis=1) <= allowed))

    def _get_keys(self, part: pd.DataFrame) -> list[str]:
        ignored = {*get_tunable_parameters(part), *NOISE, *self._tuned}
        return [name for name in get_given_parameters(part) if name not in ignored]


def _get_final_values(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a run's `value`, or a cell's mean and largest, with infinity for a row that diverged."""
    names, diverged = ("value_mean", "value_max") if is_reduced(runs) else ("value",), find_diverged_rows(runs)
    return pd.DataFrame({name: np.where(diverged, np.inf, scores(runs, name)) for name in names})


def _hash_rows(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    if not names:
        return np.zeros(len(table), np.uint64)
    keys = table[names].astype({name: float for name in names if table[name].dtype.kind in "iuf"})
    return np.asarray(pd.util.hash_pandas_object(keys, index=False))


def ended_worse(runs: pd.DataFrame) -> np.ndarray:
    """Mark the rows with a run whose objective ended clearly above its first."""
    return np.asarray(runs.get("worse", 0) > 0 if is_reduced(runs) else runs.get("reason") == "worse")


def scores(runs: pd.DataFrame, metric: str, maximise: bool = False) -> np.ndarray:
    """Return a column so that less is better, with infinity where it is missing or not finite.

    A cell gives its mean if only seeds were reduced, and otherwise its worst run.
    """
    name = metric
    if name not in runs and is_reduced(runs):
        name += "_mean" if runs.attrs.get("over") == ["seed"] else "_min" if maximise else "_max"
    if name not in runs or runs[name].dtype.kind not in "biuf":
        raise make_unknown_error("numeric column for metric=,", metric, map(str, runs.select_dtypes("number")))
    values = runs[name].to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), -values if maximise else values, np.inf)
