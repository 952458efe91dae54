"""Run work in worker threads, so that the calling thread can handle Ctrl-C.

Python handles a signal only between bytecodes, so a thread that waits inside XLA or LAPACK cannot be interrupted.
"""

import atexit
import functools
import gc
import io
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from queue import SimpleQueue

type Progress = Callable[[int], None]  # called with the number of newly finished runs

_SHUTDOWN_TIMEOUT_SECONDS = 0.3  # how long the caller waits for the workers after Ctrl-C
_POLL_SECONDS = 0.2  # a signal does not always wake a waiting thread
# In a worker, the events by which its caller, and each caller above that, asks it to stop.
_STOP_EVENTS: ContextVar[tuple["_StopEvent", ...]] = ContextVar("stops", default=())


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Stopped(BaseException):
    """Other work has failed, or the user has pressed Ctrl-C. No `except Exception` may catch this."""


class _StopEvent(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self.callbacks = set[Callable[[], None]]()

    def set(self) -> None:
        super().set()
        for callback in self.callbacks.copy():
            callback()


@contextmanager
def call_on_stop(callback: Callable[[], None]) -> Iterator[None]:
    """Have another thread call `callback` if this worker is asked to stop while it is inside native code."""
    for stop in _STOP_EVENTS.get():
        stop.callbacks.add(callback)
    try:
        check_stop()
        yield
    finally:
        for stop in _STOP_EVENTS.get():
            stop.callbacks.discard(callback)


def check_stop() -> None:
    """Raise inside a worker of `run_in_threads` whose caller has been interrupted or has failed."""
    if any(stop.is_set() for stop in _STOP_EVENTS.get()):
        raise _Stopped


def run_in_threads[T](
    work: Callable[[T, Progress], None], items: Iterable[T], threads: int, progress: Progress | None
) -> None:
    """Do `work(item, report_progress)` for each item. After an error or Ctrl-C, workers stop at `check_stop`.

    `report_progress` calls `check_stop` too. JAX's settings are thread-local, so `work` must enter its own context.
    """
    remaining = iter(items)
    head = list(itertools.islice(remaining, threads))
    queue, lock, stop = itertools.chain(head, remaining), threading.Lock(), _StopEvent()

    def report_progress(runs: int) -> None:
        check_stop()
        if progress and runs:
            with lock:
                progress(runs)

    def process_items() -> None:
        while True:
            check_stop()
            with lock:
                item = next(queue, None)
            if item is None:
                return
            work(item, report_progress)

    if len(head) <= 1 and _STOP_EVENTS.get():  # this is a worker already
        return process_items()
    workers: list[Future[None]] = []
    try:
        workers.extend(_submit_job(process_items, stop) for _ in head)
        failed = _wait_for_workers(workers)
        stop.set()
        while wait(workers, _POLL_SECONDS).not_done:
            pass
    except BaseException:
        stop.set()
        if abandoned := wait(workers, _SHUTDOWN_TIMEOUT_SECONDS).not_done:
            atexit.register(_exit_with_busy_workers, abandoned)
        raise
    if failed:
        failed.result()


def interruptible[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a long-running function so that it runs in a worker of `run_in_threads`."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        results: list[T] = []
        run_in_threads(lambda item, report_progress: results.append(function(*args, **kwargs)), [function], 1, None)
        return results.pop()  # the worker may outlive the call, and must not keep a large table

    return wrapper


def run_concurrently[T, U](first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """Return the results of two jobs, each done in a worker of `run_in_threads`."""
    firsts: list[T] = []
    seconds: list[U] = []
    jobs: list[Callable[[], None]] = [lambda: firsts.append(first()), lambda: seconds.append(second())]
    run_in_threads(lambda job, report_progress: job(), jobs, 2, None)
    return firsts.pop(), seconds.pop()


_idle_workers: list[SimpleQueue[Callable[[], None]]] = []  # the job queue of each
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)


def _submit_job(job: Callable[[], None], stop: _StopEvent) -> Future[None]:
    """Run a job in an idle or a new daemon thread. Python would join a `ThreadPoolExecutor`'s threads at exit."""
    future: Future[None] = Future()
    try:
        jobs = _idle_workers.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_run_jobs, args=(jobs,), name="momentumscan", daemon=True).start()

    def run_job() -> None:
        _STOP_EVENTS.set((*_STOP_EVENTS.get(), stop))
        try:
            job()
        except BaseException as error:
            finish = functools.partial(future.set_exception, error)
        else:
            finish = functools.partial(future.set_result, None)
        _idle_workers.append(jobs)
        finish()

    jobs.put(functools.partial(copy_context().run, run_job))
    return future


def _run_jobs(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


def _wait_for_workers(workers: list[Future[None]]) -> Future[None] | None:
    """Wait until all have ended, or return the first that fails."""
    while True:
        done, pending = wait(workers, _POLL_SECONDS, FIRST_EXCEPTION)
        failed = next((worker for worker in done if worker.exception()), None)
        if failed or not pending:
            return failed


def _exit_with_busy_workers(abandoned: set[Future[None]]) -> None:
    """Prevent interpreter shutdown while workers are inside XLA or LAPACK, which would abort or hang.

    After an uncaught KeyboardInterrupt, run the exit handlers, flush the files and exit at once. Otherwise wait.
    """
    if wait(abandoned, 0).not_done and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        atexit.unregister(_exit_with_busy_workers)
        with suppress(AttributeError):  # a private function
            atexit._run_exitfuncs()
        objects = gc.get_objects()
        file_types = {cls for cls in set(map(type, objects)) if issubclass(cls, io.IOBase)}
        for file in (each for each in objects if type(each) in file_types):
            with suppress(Exception):
                file.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)  # as Python itself would
    wait(abandoned)
