"""Measure the runs of a trace, and tabulate the results."""

from typing import Any

import numpy as np
import pandas as pd


def split_runs(runs: pd.DataFrame, names: list[Any]) -> dict[Any, pd.DataFrame]:
    """Return the runs of a trace by name. `names` are in the order of the runs."""
    return {name: run for name, (_, run) in zip(names, runs.groupby("run"), strict=True)}


def find_first_step(values: Any, threshold: float) -> Any:
    """Return the first step whose value is at most `threshold`, or NA."""
    within = np.asarray(values) <= threshold
    return int(within.argmax()) if within.any() else pd.NA


def find_settling_step(values: Any, threshold: float) -> Any:
    """Return the step k from which all values are at most `threshold`, or NA if there are at most 1.5k values."""
    outside = np.flatnonzero(~(np.asarray(values) <= threshold))
    step = int(outside[-1]) + 1 if len(outside) else 0
    return step if 1.5 * step < len(values) else pd.NA


def count_sign_changes(values: pd.Series, magnitudes: pd.Series) -> int:
    """Count sign changes, ignoring values below 10⁻¹² times the largest of the last 3 `magnitudes`."""
    rounding = 1e-12 * abs(magnitudes).rolling(3, min_periods=1).max()
    return int(np.count_nonzero(np.diff(np.sign(values[abs(values) > rounding]))))


def make_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Return a table with nullable dtypes, so that integer columns with missing values stay integers."""
    return pd.DataFrame({name: pd.array([row[name] for row in rows]) for name in rows[0]})
