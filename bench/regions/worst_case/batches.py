"""Decide any number of tunings, in batches on several threads."""

from collections.abc import Callable, Mapping

import numpy as np
from threadpoolctl import threadpool_limits

from momentumscan.bench.core.columns import Results
from momentumscan.bench.core.threads import Progress, count_cores, run_in_threads
from momentumscan.bench.dynamics.linear import LinearMethod
from momentumscan.bench.regions.worst_case.polynomials import Array
from momentumscan.bench.regions.worst_case.rates import compute_rate_bounds
from momentumscan.bench.regions.worst_case.verdicts import decide_verdicts

BATCH_SIZE, RATES_BATCH_SIZE = 1 << 15, 1 << 12  # a batch takes under a second
MAX_THREADS = 4  # the arrays are small, so more threads would only wait for the GIL


def decide_in_batches(
    method: LinearMethod,
    get_values: Callable[[Array], Mapping[str, Array]],
    count: int,
    rates: bool = False,
    progress: Progress | None = None,
    strict: bool = True,
) -> Results:
    """Return the columns of `worst_case`, with verdicts as codes. `get_values` maps row indices to parameters."""
    results: Results = {"verdict": np.empty(count, np.int8), "period": np.empty(count, np.int32)}
    results |= {name: np.empty(count) for name in ("rate_quadratic", *("rate_low", "rate_high") * rates)}
    size = RATES_BATCH_SIZE if rates else BATCH_SIZE

    def decide_batch(first: int, report: Progress) -> None:
        rows = np.arange(first, min(first + size, count))
        decisions = decide_verdicts(method, get_values(rows), strict)
        bounds = compute_rate_bounds(decisions) if rates else ()
        columns = decisions.verdict, decisions.polygon[:, 0], decisions.rate_quadratic, *bounds
        for column, part in zip(results.values(), columns, strict=True):
            column[rows] = part
        report(len(rows))

    with threadpool_limits(1, "blas"):  # the matrix products are too small for several threads
        run_in_threads(decide_batch, range(0, count, size), min(count_cores(), MAX_THREADS), progress)
    return results
