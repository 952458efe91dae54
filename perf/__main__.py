"""Time each feature beside its rivals, and print a Markdown table of ratios."""

import argparse
import json
import math
import os
import queue
import statistics
import subprocess
import sys
import threading

from perf.commands import time_commands
from perf.contender import WARM_SECONDS
from perf.measure import format_duration, make_uncached_environment, print_table_row
from perf.rows import GROWTH, ROWS
from perf.scans import SCANS

_ABOUT = "import jax; print(jax.default_backend(), f'JAX {jax.__version__}, {jax.devices()[0].device_kind}')"


def run_contender(*given, limit=lambda: None):
    """Yield the messages of a `perf.contender` process. It is killed after `limit()` seconds without one."""
    command = [sys.executable, "-m", "perf.contender", json.dumps(given)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=make_uncached_environment()) as process:
        lines = queue.SimpleQueue()
        threading.Thread(target=lambda: [*map(lines.put, process.stdout), lines.put("")], daemon=True).start()
        try:
            while line := lines.get(timeout=limit()):
                yield json.loads(line)
        except queue.Empty:
            process.kill()
            return
    if process.returncode:
        raise SystemExit(f"{given[0]} failed on {given[1]}")


def find_fastest_rival(row, size, rivals):
    """Time the rivals in one process. If one is much slower, kill it and continue in a new process."""
    best, done = None, 0

    def get_timeout():
        return 1.5 * best["first"] + 2 * WARM_SECONDS if best and running else None

    while done < rivals:
        running = False
        for message in run_contender("theirs", row, size, done, best["warm"] if best else math.inf, limit=get_timeout):
            if not (running := "alive" in message):
                best, done = min(best or message, message, key=lambda found: found["warm"]), done + 1
        done += running
    return best


def format_cells(result):
    return [format_duration(result["warm"]), format_duration(result["first"]), f"{result['peak'] / 1e9:.1f} GB"]


def print_comparison(rows, size):
    print(f"\nRows of the {size} size\n")
    print_table_row(
        "Row", "Ratio", "First ratio", "Warm", "First", "Memory", "Fastest rival", "Warm", "First", "Memory"
    )
    print_table_row("---", *["--:"] * 5, "---", *["--:"] * 3)
    ratios = []
    for row in rows:
        description, *_, ours = run_contender("ours", row, [size])
        if not (rival := find_fastest_rival(row, size, description["rivals"])):
            print_table_row(row, "", "", *format_cells(ours), "none", "", "", "")
            continue
        warm, first = (rival[call] / ours[call] for call in ("warm", "first"))
        ratios += [(warm, first)] if row in SCANS and not row.endswith("-over") else []
        print_table_row(
            row,
            f"**{warm:.{1 + (warm < 2)}f}**",
            f"{first:.2f}",
            *format_cells(ours),
            rival["name"],
            *format_cells(rival),
        )
    if ratios:
        warm, first = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"\nGeometric means of the {len(ratios)} scans without `over`: {warm:.1f} warm, and {first:.2f} first")


def print_growth(rows):
    print("\nAt ten times the size\n")
    print_table_row("Row", "From × large", "Warm", "Then", "Grows", "Memory", "Then", "Grows")
    print_table_row("---", *["--:"] * 7)
    for row in rows:
        both = [message for message in run_contender("ours", row, [GROWTH[row], 10 * GROWTH[row]]) if "warm" in message]
        warm, memory = (
            [message["warm"] for message in both],
            [(message["peak"] - message["baseline"]) / 1e6 for message in both],
        )
        time = *map(format_duration, warm), f"**{warm[1] / warm[0]:.1f}**"
        print_table_row(
            row, f"{GROWTH[row]}", *time, *(f"{each:,.0f} MB" for each in memory), f"**{memory[1] / memory[0]:.1f}**"
        )


def main():
    parser = argparse.ArgumentParser("python -m perf", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join([*ROWS, "commands"]))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--size", choices=["large", "small"], help="by default both, and then the commands")
    mode.add_argument("--growth", action="store_true", help="time our side at one size and at ten times that")
    options = parser.parse_args()
    known = [*GROWTH] if options.growth else [*ROWS] if options.size else [*ROWS, "commands"]
    if unknown := set(options.rows) - set(known):
        parser.error(f"unknown rows: {', '.join(unknown)}; choose from {', '.join(known)}")
    # A process of its own frees the GPU again.
    backend, description = subprocess.check_output([sys.executable, "-c", _ABOUT], text=True).strip().split(" ", 1)
    print(f"{description}, {os.cpu_count()} cores")
    rows = [row for row in options.rows or known if row != "commands"]
    if options.growth:
        return print_growth(rows)
    for size in [options.size] if options.size else ["large", "small"] if rows else []:
        print_comparison(rows, "gpu" if (size, backend) == ("large", "gpu") else size)
    if "commands" in (options.rows or known):
        time_commands()


if __name__ == "__main__":
    main()
