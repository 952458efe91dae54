"""Run studies in parallel processes, since tracing and drawing hold the GIL."""

import signal
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor

import jax
from joblib import Parallel, delayed

from momentumscan.bench.core.threads import count_cores
from momentumscan.reports.html.page import Section
from momentumscan.reports.studies.request import Job

MAX_WORKERS = 4  # each loads JAX, and more would only wait for the slowest study
_SLOWEST_STUDIES = ("regions", "optax", "noise", "lrp", "restarts")  # start first, to balance the workers
_CACHE_OPTIONS = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")


def run_jobs(jobs: Sequence[Job]) -> list[Section]:
    # The studies are too small to benefit from a GPU, and each worker would allocate most of its memory.
    options = {name: getattr(jax.config, name) for name in _CACHE_OPTIONS} | {"jax_platforms": "cpu"}
    count = min(len(jobs), count_cores(), MAX_WORKERS)
    pool = Parallel(count, "loky", batch_size=1, initializer=_init_worker, initargs=(options,), idle_worker_timeout=1)
    order = sorted(jobs, key=lambda job: (*_SLOWEST_STUDIES, job.name).index(job.name))
    try:
        with warnings.catch_warnings():  # an idle worker may exit just as a job is queued, and is replaced
            warnings.filterwarnings("ignore", "A worker stopped while")
            sections = pool(delayed(job.run)() for job in order)
    except BrokenExecutor:
        raise ChildProcessError("a study's process was killed, perhaps out of memory: run fewer studies") from None
    return [sections[order.index(job)] for job in jobs]


def _init_worker(options: Mapping[str, object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent terminates its workers
    for name, value in options.items():
        jax.config.update(name, value)
