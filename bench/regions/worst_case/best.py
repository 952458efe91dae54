"""The tuning with the best guaranteed rate."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from momentumscan.bench.results.theory import followers, method_record

CAVEAT = "The rate holds for every smooth, strongly convex function. A tuning that was not tried may have a better one."
_RATES = ["rate_quadratic", "rate_low", "rate_high"]


def find_best_guaranteed(table: pd.DataFrame, by: Sequence[str], tuned: Sequence[str]) -> pd.DataFrame:
    """Return, per method and value of `by`, the tuning that minimises the maximum `rate_high` over the other axes."""
    if "rate_high" not in table:
        raise ValueError("runs has no rate_high column to rank the tunings by: pass rates=True to worst_case")
    parts = []
    for method, rows in table.groupby("method", observed=True, sort=False):
        tunable = tuned or method_record(table, method)["tunable"]
        names = [name for name in table if name in tunable and name not in by]
        cases, keys = ["method", *by], [name for name in names if name not in followers(table, method)]
        rows = rows.fillna({"rate_high": np.inf})
        groups = rows.groupby([*cases, *keys], observed=True, dropna=False, as_index=False)
        tunings = groups[_RATES].max()
        for name in set(names) - set(keys):  # a derived parameter is reported only if it is constant in its group
            extremes = groups.agg(least=(name, "min"), most=(name, "max"))
            tunings[name] = extremes["least"].where(extremes["least"] == extremes["most"])
        safe = np.isfinite(tunings["rate_high"])
        case = tunings.groupby(cases, observed=True, dropna=False).ngroup()
        best_rows = tunings["rate_high"].groupby(case).idxmin()
        best = tunings.loc[best_rows, [*names, *_RATES]].where(safe[best_rows], axis=0)
        best = pd.concat([tunings.loc[best_rows, cases], best], axis=1)
        parts.append(best.assign(tunings=np.bincount(case), safe_tunings=np.bincount(case, safe).astype(int)))
    best = pd.concat(parts, ignore_index=True)
    best = best[[*(name for name in table if name in best), "tunings", "safe_tunings"]]
    best.attrs = {"by": list(by), "caveat": CAVEAT}
    return best
