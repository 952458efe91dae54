"""Cross-check a finished result from what it records."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from momentumscan.bench.check.crosscheck import SAMPLE_SIZE, check_sample, summarise_crosscheck
from momentumscan.bench.core.columns import is_reduced
from momentumscan.bench.results.replay import rebuild_plan


def crosscheck_result(runs: pd.DataFrame, size: int = SAMPLE_SIZE) -> Mapping[str, object] | None:
    """Summarise a cross-check of `size` runs of each method that can be run again, or return None if none can."""
    if is_reduced(runs):
        plan = rebuild_plan(runs)
        return summarise_crosscheck(check_sample(plan)) if plan else None
    tables = []
    for _, method_runs in runs.groupby("method", observed=True):
        rows = method_runs.iloc[
            np.sort(np.random.default_rng(0).choice(len(method_runs), min(size, len(method_runs)), replace=False))
        ]
        rows.attrs = runs.attrs
        if plan := rebuild_plan(rows):
            tables.append(check_sample(plan, rows, size * len(plan.groups)))
    if not tables:
        return None
    joined = pd.concat([table for table in tables if len(table)] or tables)
    joined.attrs = {
        "settings": tables[0].attrs["settings"],
        "counterparts": {
            name: counterpart for table in tables for name, counterpart in table.attrs["counterparts"].items()
        },
        "unchecked": sorted({reason for table in tables for reason in table.attrs["unchecked"]}),
    }
    return summarise_crosscheck(joined)
