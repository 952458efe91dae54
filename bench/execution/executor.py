"""Who labels a scan's boxes: this machine, or a cluster."""

import threading
import time
from typing import Any, Protocol

import jax

from momentumscan.bench.core.columns import Results
from momentumscan.bench.core.grid import Box
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.threads import Progress, count_cores, interruptible
from momentumscan.bench.engines.selection import is_gpu
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.group import Group


class Remote(Settings):
    """The settings of a scan for a cluster. `device` is the workers'; planning and checks need only a CPU."""

    def devices(self) -> list[Any]:
        return list(jax.local_devices(backend="cpu"))


class Executor(Protocol):
    at_once: int  # how many boxes to hand it at a time, to keep it busy

    @property
    def compiling(self) -> float:
        """Seconds so far."""

    def label(self, group: Group, box: Box, progress: Progress | None) -> Results: ...

    def devices_and_engines(self) -> dict[str, list[str]]:
        """Return each `device` and each `engine` that has been used."""


class LocalExecutor:
    """This machine's cores or GPUs."""

    def __init__(self, settings: Settings) -> None:
        devices, self._name = settings.devices(), settings.device_name()
        self._runners: dict[Group, GroupRunner] = {}
        self._lock = threading.Lock()
        self.compiling = 0.0
        # While one box is written, another computes. Fast devices need several writers.
        gpus = len(devices) * is_gpu(devices[0])
        self.at_once = max(min(8, 2 + count_cores() // 4), len(devices), 2 * gpus + 2)

    def label(self, group: Group, box: Box, progress: Progress | None) -> Results:
        return self.runner(group).label(box, progress)

    @interruptible
    def runner(self, group: Group) -> GroupRunner:
        with self._lock:
            if group not in self._runners:
                began = time.perf_counter()
                self._runners[group] = GroupRunner(group)
                self.compiling += time.perf_counter() - began
            return self._runners[group]

    def devices_and_engines(self) -> dict[str, list[str]]:
        engines = dict.fromkeys(runner.engine_name for runner in [*self._runners.values()])
        return {"device": [self._name], "engine": list(engines)}


def seconds_since(began: float, executor: Executor) -> dict[str, float]:
    """Split the time into compiling and running. Groups that compile side by side can add up to more than passed."""
    passed = time.perf_counter() - began
    return {"compile": min(executor.compiling, passed), "run": max(passed - executor.compiling, 0)}
