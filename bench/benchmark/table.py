"""The benchmark's table: a row for each problem and method."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from momentumscan import methods as built_in
from momentumscan.bench.benchmark.rows import Problems, Ranges, plan_rows
from momentumscan.bench.core import defaults
from momentumscan.bench.core.measures import Measures, Metric
from momentumscan.bench.core.progress import progress_bar
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.threads import Progress, count_cores, run_in_threads
from momentumscan.bench.core.validation import check_limit, to_float
from momentumscan.bench.planning.resolve import MethodLike
from momentumscan.bench.regions.seed_statistics import INTERVAL_COLUMNS
from momentumscan.bench.results.provenance import versions

# By default `piecewise` is `lrp` and `momentum` is heavy ball. `roots_of_unity` is another function for each tuning.
PROBLEMS = ("quadratic", "lrp", "lrp_2d", "worst_case", "rosenbrock", "logistic", "lasso")
METHODS = (*(name for name in built_in.BUILT_IN if name != "momentum"), "optax.sgd", "optax.adam")
RESULTS = {"met": "bool", "iterations": float, "gradients": float, "ci_low": float, "ci_high": float}
RESULTS |= {"seed_count": "Int64", "tie_count": "Int64", "exponent": float, "value": float}
RESULTS |= {"on_edge": "boolean", "tunings": "Int64", "runs": "Int64", "note": "string"}


def benchmark(
    problems: Problems = PROBLEMS,
    methods: MethodLike = METHODS,
    *,
    goal: str = defaults.GOAL,
    ranges: Ranges | None = None,
    tunings: int = defaults.TUNINGS,
    metrics: Mapping[str, Metric] | None = None,
    every: int | None = None,
    max_iter: int = Settings.max_iter,
    device: str = Settings.device,
    dtype: str = Settings.dtype,
    progress: bool | None = None,
    **axes: object,
) -> pd.DataFrame:
    """Tune each method on each problem, and return a row for each pair at the tuning that takes the fewest gradients.

    A tuning must meet the goal from every start and with every seed. A run counts from the step k after which it stays
    at the goal, up to step 2k + 8. A tuning's counts are the mean over the seeds, from the worst start.

    Args:
        problems: What `scan` takes, a list of those, or a dict whose keys name them.
        methods: The same. A method's step and momentum are tuned, unless they are given as axes.
        goal: As in `scan`.
        ranges: For any method by name, the (low, high) of parameters to tune, as in `{"gd": {"step": (0.1, 2)}}`.
        tunings: About how many to try for each row, at most.
        **axes: Each goes to the problems and methods that have it. Other than starts and seeds, each value has a row.

    After the axes and the tuned parameters come `met`, `iterations` and `gradients`; with several seeds `ci_low`,
    `ci_high` and `seed_count`, for the gradients, and `tie_count`, as in `best_tuning`; with κ as an axis the
    `exponent` of gradients ∝ κ^exponent; the `value` at the goal; `on_edge`, if the best lies at the end of a range;
    the `tunings` and `runs` that were tried; and a `note` on anything missing or not tuned.

    The other arguments are those of `scan`.

    >>> benchmark("lrp", "gd", start=0.5).iterations.tolist()
    [1.0]
    """
    check_limit("progress", progress, (True, False, None))
    check_limit("tunings", to_float("tunings", tunings), "whole [16, 1e6]")
    if goal is None:
        raise ValueError(f"a benchmark needs a goal, such as {defaults.GOAL!r}")
    for name in {"tol", "over", "out", "configs", "final", "client", *RESULTS} & set(axes):
        raise ValueError(f"a benchmark takes no {name}")
    measures = Measures({} if metrics is None else metrics, goal, every, must_stay=True)
    settings = Settings(max_iter=max_iter, device=device, dtype=dtype, measures=measures)
    with settings.context():
        rows = plan_rows(problems, methods, axes, {} if ranges is None else ranges, settings)
    entries = {at: row.entry for at, row in enumerate(rows) if row.entry}
    records = [row.case | row.variant | {"met": False, "note": row.note} for row in rows]

    def tune(at: int, report: Progress) -> None:
        records[at] |= entries[at].tune(int(tunings))
        report(1)

    # Most of a small row's time goes on compiling, which leaves cores idle.
    at_once = min(count_cores(), 4) if all(entry.small for entry in entries.values()) else 1
    with progress_bar(len(entries), progress, "rows") as advance:
        run_in_threads(tune, entries, at_once, advance)

    cases = [name for name in ("problem", *axes) if any(name in row.case for row in rows)]
    variants = [name for name in ("method", *axes) if any(name in row.variant for row in rows)]
    tuned = [name for entry in entries.values() for name in entry.ranges]
    columns = dict.fromkeys(["problem", "method", *cases, *variants, *tuned, *RESULTS])
    table = pd.DataFrame(records).reindex(columns=list(columns)).astype(RESULTS)
    if "kappa" in cases and table["kappa"].nunique() > 1:
        for _, own in table.groupby([name for name in (*cases, *variants) if name != "kappa"], dropna=False):
            table.loc[own.index, "exponent"] = _exponent(own)
    else:
        del table["exponent"]
    if table["seed_count"].isna().all():
        table = table.drop(columns=list(INTERVAL_COLUMNS))
    table.attrs = {"settings": settings.record(), "cases": cases, "variants": variants}
    table.attrs |= {"device": settings.device_name(), "versions": dict(versions())}
    return table


def _exponent(rows: pd.DataFrame) -> float:
    """Fit a line to log gradients against log κ, over the rows that have a count."""
    counted = rows[(rows["gradients"] > 0) & (rows["kappa"] > 0)]
    if counted["kappa"].nunique() < 2:
        return float(np.nan)
    return float(np.polyfit(np.log(counted["kappa"].to_numpy(float)), np.log(counted["gradients"]), 1)[0])
