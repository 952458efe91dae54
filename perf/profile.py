"""Show where a scan's time goes, on one thread: `python -m perf.profile flagship [small]`."""

import sys
from collections import Counter
from contextlib import ExitStack
from time import perf_counter
from unittest import mock

import jax

from momentumscan.bench.dynamics import cache
from momentumscan.bench.engines import cpu_kernel, kernel
from momentumscan.bench.execution import local
from momentumscan.bench.outcomes import run_loop
from momentumscan.bench.planning import plan
from perf.measure import format_duration, measure_seconds, print_table_row
from perf.rows import ROWS

STAGES = {
    "planning": (plan, "_make_groups"),
    "creating the kernel": (kernel.Kernel, "__init__"),
    "generating IR": (kernel, "generate_module"),
    "LLVM": (cpu_kernel, "compile_object"),
    "the kernel": (cpu_kernel._LoadedModule, "__call__"),
}


def time_stages(job):
    """Return the seconds that one call spends in each stage."""
    times = Counter()

    def wrap(stage, function):
        def call(*arguments):
            start_time = perf_counter()
            result = function(*arguments)
            times[stage] += perf_counter() - start_time
            return result

        return call

    with ExitStack() as patches:
        for stage, (owner, name) in STAGES.items():
            patches.enter_context(mock.patch.object(owner, name, wrap(stage, getattr(owner, name))))
        total = measure_seconds(job)
    times["the rest"] = total - times["planning"] - times["creating the kernel"] - times["the kernel"]
    times["tracing the loop"] = times.pop("creating the kernel", 0) - times["generating IR"] - times["LLVM"]
    return times


def time_warm_stages(job):
    return min((time_stages(job) for _ in range(7)), key=Counter.total)


def main(row, size="large"):
    job = ROWS[row](size)[0]
    jax.block_until_ready(jax.numpy.zeros(1))
    with mock.patch.object(local, "count_cores", lambda: 1):
        first, warm = time_stages(job), time_warm_stages(job)
        cache._entries.clear()
        with mock.patch.object(run_loop, "_run_searches", lambda context, lanes, block, run: run):
            without_searches = time_warm_stages(job)["the kernel"]
    print_table_row("Stage", "First call", "Warm")
    print_table_row("---", "--:", "--:")
    for stage in ("planning", "tracing the loop", "generating IR", "LLVM", "the kernel", "the rest"):
        print_table_row(stage, format_duration(first[stage]), format_duration(warm[stage]))
    print(f"\nWithout searches, so that cycles run to max_iter, the kernel takes {format_duration(without_searches)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
