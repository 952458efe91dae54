"""Run a scan on Dask workers. Its functions, data and axes are serialized, so the workers need no shared disk."""

import sys
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from momentumscan.bench.core.columns import Results
from momentumscan.bench.core.grid import Box, get_box_size, get_flat_slice, split_box
from momentumscan.bench.core.measures import Measures
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.threads import Progress
from momentumscan.bench.dynamics.closures import is_user_module
from momentumscan.bench.execution.executor import LocalExecutor
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan

try:
    import cloudpickle
    import distributed
except ImportError:
    raise ValueError(
        'a cluster needs Dask: install the cluster extra, with pip install ".[cluster]" in a clone of momentumscan'
    ) from None

MIN_TASK_OPERATIONS = 1 << 32  # a smaller task costs more to schedule than to run
MAX_TASK_ROWS, MAX_TASK_RUNS = 1 << 20, 1 << 25  # these bound a result's size, and the work lost with a worker
MAX_SCANS_PER_WORKER = 4  # whose data a worker keeps in memory


@contextmanager
def connect(client: object, plan: Plan) -> Iterator["Cluster"]:
    """`client` is a Dask client, a cluster, or a scheduler's address."""
    with ExitStack() as stack:
        if isinstance(client, str):
            client = stack.enter_context(distributed.Client(client, timeout=10, set_as_default=False))
        elif hasattr(client, "scheduler_address"):
            client = stack.enter_context(distributed.Client(client, set_as_default=False))
        if not isinstance(client, distributed.Client):
            raise ValueError(f"client must be a Dask client, a cluster or a scheduler's address, not {client!r}")
        if client.status != "running":
            raise ValueError(f"the Dask client is {client.status}")
        yield Cluster(client, plan)


class Cluster:
    at_once = 8
    compiling = 0.0  # compilation on the workers is not timed separately

    def __init__(self, client: distributed.Client, plan: Plan) -> None:
        self._client = client
        self._settings = replace(Settings(**vars(plan.settings)), measures=Measures())
        self._token = uuid.uuid4().hex
        self._group_indices = {group: index for index, group in enumerate(plan.groups)}
        self._used: dict[str, dict[str, None]] = {"device": {}, "engine": {}}
        with warnings.catch_warnings():
            # As a task and not scattered, the scheduler keeps a copy, which outlives any worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._payload = client.submit(bytes, _serialize_groups(plan), key=f"momentumscan-plan-{self._token}")

    def workers(self) -> int:
        return len(self._client.nthreads())

    def label(self, group: Group, box: Box, progress: Progress | None) -> Results:
        row_axes, report = group.row_axis_count, progress or (lambda runs: None)
        total = group.schema.allocate_results(get_box_size(box[:row_axes]))
        submitted: deque[tuple[Box, Any]] = deque()

        def collect_oldest_task() -> None:
            task, future = submitted[0]
            while not future.done():
                report(0)  # which raises after Ctrl-C
                time.sleep(0.01)
            results, used = future.result()
            group.schema.merge_results(total, get_flat_slice(task[:row_axes], box[:row_axes]), results)
            for key, names in used.items():
                self._used[key] = self._used[key] | dict.fromkeys(names)
            submitted.popleft()
            report(get_box_size(task))

        try:
            task_count = 2 * max(4, self.workers())  # task durations vary, and more workers may join
            task_runs = max(-(-get_box_size(box) // task_count), MIN_TASK_OPERATIONS // group.operations_per_run)
            arguments = self._token, self._payload, self._settings, self._group_indices[group]
            for task in split_box(box, min(task_runs, MAX_TASK_RUNS, MAX_TASK_ROWS * get_box_size(box[row_axes:]))):
                bounds = np.array([(indices.start, indices.stop) for indices in task])
                submitted.append((task, self._client.submit(_label_task, *arguments, bounds, pure=False)))
                if len(submitted) > 2 * task_count:
                    collect_oldest_task()
            while submitted:
                collect_oldest_task()
        except ImportError as error:
            raise ValueError(f"a Dask worker lacks a package that the scan needs: {error}") from None
        except distributed.KilledWorker as error:
            raise ConnectionError(
                f"{error.allowed_failures + 1} Dask workers died on the same runs: see their logs and memory limits"
            ) from None
        except (CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError) as error:
            raise ConnectionError(f"the Dask scheduler has gone, or has cancelled the scan: {error}") from None
        finally:
            for _, future in submitted:
                future.release()
        return total

    def devices_and_engines(self) -> dict[str, list[str]]:
        devices = [f"Dask workers with {name}" for name in self._used["device"]]
        return {"device": devices, "engine": list(self._used["engine"])}


def _serialize_groups(plan: Plan) -> bytes:
    """Pickle the groups without their traces, and the user's own modules by value, as no worker can import them."""
    groups = [
        replace(group, program=replace(program, dynamics=replace(program.dynamics), analysis=analysis, data=None))
        for group in plan.groups
        for program, analysis in [(group.program, replace(group.program.analysis, state_types=None))]
    ]
    registered = cloudpickle.list_registry_pickle_by_value()
    user_modules = [
        module
        for name, module in [*sys.modules.items()]
        if type(module) is ModuleType and vars(module).get("__name__") == name != "__main__"
        if str(vars(module).get("__file__")).endswith(".py") and is_user_module(name) and name not in registered
    ]
    for module in user_modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(groups))
    except Exception as error:  # an object's own __reduce__ can raise anything
        raise ValueError(f"the scan's functions or data cannot be sent to the cluster: {error}") from error
    finally:
        for module in user_modules:
            cloudpickle.unregister_pickle_by_value(module)


class _WorkerScan:
    """The state of a scan that a worker keeps between tasks."""

    def __init__(self, payload: bytes, settings: Settings) -> None:
        self._settings, self.executor = settings, LocalExecutor(settings)
        self._traced: dict[int, Group] = {}
        with settings.use_jax_config():  # otherwise JAX would convert its arrays to float32
            self._groups = cloudpickle.loads(payload)

    def get_group(self, index: int) -> Group:
        if index not in self._traced:
            submitted = self._groups[index]
            group = submitted.with_settings(replace(self._settings, measures=submitted.settings.measures))
            if group.program.analysis.fingerprint != submitted.program.analysis.fingerprint:
                raise ValueError(
                    f"{group.method.name} on {group.problem.name} traces to other code on a Dask worker: install the "
                    "same versions of momentumscan, JAX, optax and what your functions use on every machine"
                )
            self._traced[index] = group
        return self._traced[index]


_worker_scans: dict[str, _WorkerScan] = {}
_lock = threading.Lock()


def _label_task(token: str, payload: bytes, settings: Settings, index: int, bounds: np.ndarray) -> tuple[Results, Any]:
    with _lock:
        cached_scan = _worker_scans.pop(token, None)
        scan = _worker_scans[token] = cached_scan or _WorkerScan(payload, settings)
        for stale_token in [*_worker_scans][:-MAX_SCANS_PER_WORKER]:
            del _worker_scans[stale_token]
        group = scan.get_group(index)
    results = scan.executor.label(group, tuple(range(*indices) for indices in bounds), None)
    return results, scan.executor.devices_and_engines()
