"""Compare every kind of scan on this machine's GPU with its CPU, time it beside its rivals, and print one table.

Each row has its own process, so that its first call is a real one and a crash stops no other row.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from perf.measure import format_duration, make_uncached_environment, print_table_row

ROWS = [
    *("flagship-over", "flagship", "flagship-billion", "quadratic-2-over", "user-sgd", "user-adam", "agd-restarts"),
    *("noisy", "quadratic-256", "logistic-80x2", "lasso-fista", "logistic-10000x100", "goal", "schedule", "svrg"),
    *("saga", "minibatch", "minibatch-goal", "trace", "strip", "boundary", "bifurcation"),
    *("crosscheck", "basins", "store", "configs", "benchmark", "trainability", "running-metric"),
]
# These work on the CPU whatever the device, except for a report's cross-check, which has its own row.
HOST_ROWS = [
    *("worst_case", "worst_case-rates", "counterexample", "data-csv", "data-xlsx", "load", "best_tuning", "plot"),
    *("report", "report-metric"),
]
ROW_TIMEOUT_SECONDS = 400  # it includes waiting for the other rows
MIN_XLA_AGREEMENT = 0.99  # XLA rounds differently on each device, and rounding decides some runs
_DESCRIBE_DEVICE = """
import json, jax
from momentumscan.bench.core.settings import Settings
device = Settings(device="{}").get_devices()[0]
print(json.dumps([device.device_kind, jax.__version__, (device.memory_stats() or dict()).get("bytes_limit", 0)]))
"""
_ENVIRONMENT = make_uncached_environment(XLA_PYTHON_CLIENT_PREALLOCATE="false", CUDA_CACHE_DISABLE="1")


def run_row(flags, row):
    """Return the row's measurements, or as many as it had made when it died."""
    command = [sys.executable, "-m", "perf.gpu.row", row, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=_ENVIRONMENT) as process:
        try:
            output = process.communicate(timeout=ROW_TIMEOUT_SECONDS)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            output = process.communicate()[0]
    result = {"row": row, "rivals": {}}
    for line in output.splitlines():
        result |= json.loads(line) if line.startswith("{") else {}
    return result | ({"error": f"its process ended with status {process.returncode}"} if process.returncode else {})


def print_row(result):
    """Return whether the row passed."""
    rivals, warm, engine = dict(result["rivals"]), result.get("warm"), result.get("engine", "")
    cuda, rival = rivals.pop("CUDA", None), min(rivals, key=rivals.get, default=None)
    agreement, error = result.get("agreement", 0), result.get("error")
    error = error or ("it differs from the CPU" if agreement < (MIN_XLA_AGREEMENT if "XLA" in engine else 1) else None)
    print_table_row(
        *(result["row"], engine, f"{result.get('row_count', 0):,}", f"{agreement:.2%}"),
        *((format_duration(result["first"]), format_duration(warm)) if warm else ("", "")),
        *((f"**{rivals[rival] / warm:.1f}**", f"{rival}, {format_duration(rivals[rival])}") if rival else ("", "")),
        *(format_duration(cuda) if cuda else "", error or "ok"),
    )
    return not error


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m perf.gpu", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"rows of perf; by default {', '.join(ROWS)}")
    parser.add_argument("--simulate", action="store_true", help="use a fake driver on the CPU, at a tiny size")
    parser.add_argument("--no-rivals", action="store_true", help="time only momentumscan")
    options = parser.parse_args(arguments)
    if host_rows := set(options.rows) & set(HOST_ROWS):
        parser.error(f"{', '.join(host_rows)} would not use the GPU")
    command = [sys.executable, "-c", _DESCRIBE_DEVICE.format("cpu" if options.simulate else "gpu")]
    description = subprocess.run(command, capture_output=True, text=True, env=_ENVIRONMENT)
    if description.returncode:
        sys.exit(description.stderr.splitlines()[-1])
    kind, version, memory = json.loads(description.stdout)
    print(f"{kind}, JAX {version}, {os.cpu_count()} cores\n")
    print_table_row(
        "Row", "Engine", "Runs", "Equal to the CPU", "First", "Warm", "Ratio", "Fastest script", "CUDA", "Verdict"
    )
    print_table_row("---", "---", *["--:"] * 5, "---", "--:", "---")
    process_count = 2 if options.simulate else max(1, min(os.cpu_count() // 3, memory // (11 << 30)))
    with tempfile.NamedTemporaryFile() as lock_file, ThreadPoolExecutor(process_count) as pool:
        flags = [lock_file.name, *["--simulate"] * options.simulate, *["--no-rivals"] * options.no_rivals]
        passed = list(map(print_row, pool.map(partial(run_row, flags), options.rows or ROWS)))
    print(f"\nThese do their work on the CPU, and `make perf` times them: {', '.join(HOST_ROWS)}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
