"""Timing and printing for all benchmarks."""

import os
import resource
import statistics
import sys
import time


def measure_seconds(job):
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def measure_warm_seconds(job, timeout, cutoff=float("inf")):
    """Return the median of up to 15 calls, within about `timeout` seconds. It stops after two calls over `cutoff`."""
    times = [measure_seconds(job)]
    while len(times) < 15 and sum(times) < timeout and (len(times) < 2 or min(times) < cutoff):
        times.append(measure_seconds(job))
    return statistics.median(times)


def get_peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def make_uncached_environment(**variables):
    """Return an environment in which JAX finds no compiled code."""
    return {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"} | variables


def format_duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_table_row(*row):
    print("| " + " | ".join(row) + " |", flush=True)
