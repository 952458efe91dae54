"""Run tasks outside the server's thread, so that the page stays responsive and a dragged slider queues no backlog."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

BUSY_NOTICE_DELAY_MS = 600

logger = logging.getLogger(__name__)


class TaskCancelled(Exception):
    """A newer task has replaced this one, or its page has closed."""


class WorkerPool:
    """The threads that all of a server's pages share."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(16, "explorer")
        self._pending: set[Future[Any]] = set()
        self.stopping = threading.Event()

    def submit_task(self, task: Callable[[], Any]) -> Future[Any]:
        future = self._executor.submit(task)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def run_when_idle(self, tasks: Iterable[Callable[[], Any]]) -> Future[None]:
        """Run `tasks` in order, starting none while a page's task is pending, because compilations are serialised."""

        def run_tasks() -> None:
            for task in tasks:
                while self._pending and not self.stopping.wait(0.02):
                    pass
                if self.stopping.is_set():
                    return
                task()

        return self._executor.submit(run_tasks)

    def shut_down(self) -> None:
        self.stopping.set()
        self._executor.shutdown(cancel_futures=True)


class LatestTaskRunner:
    """Runs one task at a time for a page. Of the tasks submitted in the meantime, it runs only the latest."""

    def __init__(
        self, document: Any, pool: WorkerPool, show_error: Callable[[str], None], show_busy: Callable[[], None]
    ) -> None:
        """`show_busy` is called if a task still runs after BUSY_NOTICE_DELAY_MS, to replace the stale result."""
        self._document, self._pool, self._show_error, self._show_busy = document, pool, show_error, show_busy
        self._queued: tuple[Callable[[], Any], Callable[[Any], None]] | None = None
        self._busy = self._closed = False
        document.on_session_destroyed(lambda context: setattr(self, "_closed", True))

    @property
    def is_idle(self) -> bool:
        return not self._busy

    def submit_task(self, task: Callable[[], Any], on_result: Callable[[Any], None]) -> None:
        """Call `task` in a worker thread, and then `on_result` with its result in the page's thread."""
        if self._busy or self._pool.stopping.is_set():
            self._queued = task, on_result
            return
        self._busy, self._queued = True, None
        future = self._pool.submit_task(task)
        future.add_done_callback(lambda done: self.schedule_callback(partial(self._on_task_done, done, on_result)))
        self._document.add_timeout_callback(lambda: future.done() or self._show_busy(), BUSY_NOTICE_DELAY_MS)

    def schedule_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` in the page's thread, unless the page has closed or the server is stopping."""
        if not self._closed and not self._pool.stopping.is_set():
            self._document.add_next_tick_callback(callback)

    def check_cancelled(self) -> None:
        """Raise TaskCancelled if the running task's result is no longer needed. Long tasks call this periodically."""
        if self._queued or self._closed or self._pool.stopping.is_set():
            raise TaskCancelled

    def _on_task_done(self, done: Future[Any], on_result: Callable[[Any], None]) -> None:
        self._busy = False
        if self._queued:
            self.submit_task(*self._queued)
        try:
            on_result(done.result())
        except TaskCancelled:
            pass
        except (ValueError, OSError) as error:
            self._show_error(str(error))
        except Exception as error:
            logger.exception("an explorer task raised an unexpected exception")
            self._show_error(f"{type(error).__name__}: {error}")
