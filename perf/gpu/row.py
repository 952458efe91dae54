"""One row of `make gpu`. It prints its measurements as lines of JSON.

Several rows compile and compare at once, under a shared lock. Whatever is timed holds the lock exclusively.
"""

import fcntl
import json
import sys
import time
import warnings
from contextlib import contextmanager, nullcontext

import jax
import numpy as np

import momentumscan as ms
from momentumscan.bench.outcomes import OUTCOMES
from perf import rivals
from perf.gpu import ceiling
from perf.measure import measure_seconds, measure_warm_seconds
from perf.rows import GPU_ROWS

MAX_COMPARED_VALUES = 8  # the CPU runs about this many values of each of a grid's first two axes
TIMING_SECONDS = 0.4
OWN_RIVALS = "store", "configs", "benchmark"  # rows whose rival is another call of ours
ROUNDED_COLUMNS = "deviation", "sensitive", "optax_outcome"  # of the cross-check's reference, which XLA computes


@contextmanager
def hold_lock(path, mode):
    with open(path) as file:
        fcntl.flock(file, mode)
        yield


def report(**measurements):
    print(json.dumps(measurements), flush=True)


def compute_agreement(table, expected, is_exact=True):
    """Return the fraction of rows that equal the CPU's in every bit; or, if not `is_exact`, of labels that do."""
    if len(table) != len(expected):
        return 0.0
    names = [name for name in table if name not in ROUNDED_COLUMNS and (is_exact or name in ("outcome", *OUTCOMES))]
    table, expected = (each[names].reset_index(drop=True) for each in (table, expected))
    return float(((table == expected).fillna(False) | table.isna() & expected.isna()).all(axis=1).mean())


def compare_with_cpu(scan, table):
    """A large grid is compared on a subgrid."""
    is_exact = "XLA" not in table.attrs.get("engine", "")
    axes = [(name, each) for name, each in getattr(scan, "keywords", {}).items() if isinstance(each, np.ndarray)]
    if getattr(scan, "func", None) is not ms.scan or len(axes) < 2:
        return compute_agreement(table, scan(device="cpu"), is_exact)
    subgrid = {name: values[:: max(len(values) // MAX_COMPARED_VALUES, 2)] for name, values in axes[:2]}
    is_compared = np.logical_and.reduce([table[name].isin(values) for name, values in subgrid.items()])
    return compute_agreement(table[is_compared], scan(**subgrid, device="cpu"), is_exact)


def measure_row(name, lock_path, is_simulated=False, has_rivals=True):
    scan, script = GPU_ROWS[name]("tiny" if is_simulated else "gpu")
    jax.block_until_ready((ms.scan, jax.numpy.zeros(1)))  # imports and the back end's start are not the first call's
    if is_simulated:
        from perf.gpu.simulation import simulate_gpu

    def run_on_gpu():
        return scan(device="cpu" if is_simulated else "gpu")

    with hold_lock(lock_path, fcntl.LOCK_EX), simulate_gpu() if is_simulated else nullcontext():
        start_time = time.perf_counter()
        table = run_on_gpu()
        first = time.perf_counter() - start_time
        report(first=first, warm=measure_warm_seconds(run_on_gpu, TIMING_SECONDS))
        report(engine=table.attrs.get("engine", ""), row_count=table.attrs.get("runs", len(table)))

    factories = rivals.make_variants(script) if has_rivals and name not in OWN_RIVALS else {}
    factories.pop("optimistix", None)
    if name == "flagship-over" and has_rivals and not is_simulated:
        factories["CUDA"] = lambda: ceiling.make_flagship_job(script)
    with hold_lock(lock_path, fcntl.LOCK_SH):
        report(agreement=compare_with_cpu(scan, table))
        del table
        with jax.enable_x64(True):
            jobs = {rival: create() for rival, create in factories.items()}
            for job in jobs.values():
                getattr(job, "compile", job)()
    with hold_lock(lock_path, fcntl.LOCK_EX), jax.enable_x64(True):
        times = {rival: measure_seconds(job) for rival, job in jobs.items()}
        for rival in (rival for rival in jobs if times[rival] < 1):
            times[rival] = measure_warm_seconds(jobs[rival], TIMING_SECONDS, 1.5 * min(times.values()))
        report(rivals=times)


if __name__ == "__main__":
    warnings.filterwarnings("error", "the GPU kernel cannot be used")
    measure_row(*sys.argv[1:3], "--simulate" in sys.argv, "--no-rivals" not in sys.argv)
