"""Time one side of a row, in a process of its own so that first calls and peak memory are its own."""

import json
import sys
from itertools import islice

import jax
import psutil

import momentumscan as ms
from perf import rivals
from perf.measure import get_peak_bytes, measure_seconds, measure_warm_seconds
from perf.rows import ROWS

WARM_SECONDS = 1.5  # seconds of warm calls


def send_message(**fields):
    print(json.dumps(fields), flush=True)


def measure_job(name, job, best=float("inf")):
    """Send a message before each timing, so that the harness can stop a slow rival."""
    send_message(alive=name)
    first = measure_seconds(job)
    send_message(alive=name)
    warm = measure_warm_seconds(job, WARM_SECONDS, 1.5 * best)
    send_message(name=name, warm=warm, first=first, peak=get_peak_bytes(), baseline=BASELINE)
    return warm


def measure_ours(row, sizes):
    for size in sizes:
        job, rival = ROWS[row](size)
        send_message(rivals=len(rivals.make_variants(rival)))
        measure_job("ours", job)


def measure_rivals(row, size, skipped_count, best):
    jax.config.update("jax_enable_x64", True)
    for name, make in islice(rivals.make_variants(ROWS[row](size)[1]).items(), skipped_count, None):
        best = min(best, measure_job(name, make(), best))


if __name__ == "__main__":
    side, *given = json.loads(sys.argv[1])
    jax.block_until_ready((ms.scan, jax.numpy.zeros(1)))  # imports and the back end's start are not a first call's
    BASELINE = psutil.Process().memory_info().rss
    {"ours": measure_ours, "theirs": measure_rivals}[side](*given)
