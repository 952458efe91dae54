"""Count the outcomes in a scan's table, whether or not it was reduced."""

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import OUTCOME_DTYPE, OUTCOMES, is_reduced


def count_outcomes_by_row(runs: pd.DataFrame) -> pd.DataFrame:
    """Return, for each row, the number of runs with each outcome."""
    if isinstance(runs, pd.DataFrame) and "method" in runs:
        if {"outcome", "iterations"} <= set(runs):
            return pd.DataFrame({name: (runs["outcome"] == name).to_numpy() for name in OUTCOMES})
        if {*OUTCOMES, "iterations_max", "iterations_mean"} <= set(runs):
            return pd.DataFrame({name: runs[name].to_numpy() for name in OUTCOMES})
    raise ValueError("runs must be a table from scan or load, with its method and outcome columns")


def count_outcomes_by_method(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the number of runs of each method (rows) with each outcome (columns)."""
    if is_reduced(runs):
        return runs.groupby("method", observed=True, sort=False)[list(OUTCOMES)].sum()
    methods = runs["method"].astype("category").cat
    cells = methods.codes.to_numpy(np.intp) * len(OUTCOMES) + runs["outcome"].astype(OUTCOME_DTYPE).cat.codes.to_numpy()
    counts = np.bincount(cells, minlength=len(methods.categories) * len(OUTCOMES)).reshape(-1, len(OUTCOMES))
    table = pd.DataFrame(counts, methods.categories.rename("method"), list(OUTCOMES))
    return table[counts.any(axis=1)]
