"""Distribute the chunks of a scan among this machine's cores or GPUs."""

import itertools
import math
import queue
import threading

import jax
import numpy as np

from momentumscan.bench.core.columns import Results, Schema
from momentumscan.bench.core.grid import (
    Box,
    GridIndices,
    get_box_indices,
    get_box_shape,
    get_box_size,
    get_flat_slice,
    split_box,
)
from momentumscan.bench.core.threads import Progress, count_cores, run_in_threads
from momentumscan.bench.engines.cuda_kernel import CudaError
from momentumscan.bench.engines.engine import Chunk, Deferral, Engine, Pass
from momentumscan.bench.engines.selection import get_engine, is_gpu, warn_of_fallback
from momentumscan.bench.execution.chunk import (
    InvalidStartError,
    allocate_results,
    download_rows,
    label_chunk,
    reduce_to_cells,
)
from momentumscan.bench.outcomes.state import SharedInputs
from momentumscan.bench.planning.eigenbasis import transform_to_eigenbasis
from momentumscan.bench.planning.group import Group

THREADS_PER_GPU = 4  # while one waits for its kernel, the others prepare and copy
# Bounds on the operations of a chunk if its runs take their whole budget: a smaller chunk costs more to hand over
# than to run, and a larger one delays the progress bar.
MIN_CHUNK_OPERATIONS, MAX_CPU_CHUNK_OPERATIONS, MAX_GPU_CHUNK_OPERATIONS = 1 << 27, 1 << 34, 1 << 42
MAX_CPU_CHUNK_SIZE, MAX_GPU_CHUNK_SIZE = 1 << 15, 1 << 22  # runs
# If half the lanes are idle between this step and an eighth of the budget, their runs are restarted in full vectors.
FIRST_DEFERRED_STEP = 128


class GroupRunner:
    """Labels any of one group's runs on the local devices. Without searches, cycles and chaos end undecided."""

    def __init__(self, group: Group, *, with_searches: bool = True, runs_per_thread: int | None = None) -> None:
        self._group, self._with_searches = transform_to_eigenbasis(group), with_searches
        self._devices = group.settings.get_devices()
        self._is_gpu = is_gpu(self._devices[0])
        self._thread_count = (
            THREADS_PER_GPU * len(self._devices) if self._is_gpu else max(count_cores(), len(self._devices))
        )
        share_count = len(self._devices) if self._is_gpu else self._thread_count
        self._runs_per_thread = runs_per_thread or math.ceil(group.run_count / share_count)
        self._engines: dict[tuple[jax.Device, bool], tuple[Engine, SharedInputs]] = {}
        self._xla_reason: str | None = None
        self.engine_name = ""
        self._lane_count = self._get_engine(self._devices[0], False)[0].lane_count
        # Threads that call `label` concurrently share these slots.
        self._free_devices: queue.SimpleQueue[jax.Device] = queue.SimpleQueue()
        for device in itertools.islice(itertools.cycle(self._devices), self._thread_count):
            self._free_devices.put(device)

    def label(self, box: Box, progress: Progress | None = None) -> Results:
        """Return the results of a box that holds whole cells: a row for each run, or with `over` for each cell."""
        row_axes, schema = self._group.row_axis_count, self._group.schema
        results, lock = schema.allocate_results(get_box_size(box[:row_axes])), threading.Lock()

        def process_chunk(chunk: Box, report: Progress) -> None:
            rows = get_flat_slice(chunk[:row_axes], box[:row_axes])
            indices, shape = get_box_indices(chunk), get_box_shape(chunk)
            if schema.reduced:
                totals = self._label_chunk(indices, shape, {}, get_box_size(chunk[:row_axes]))
                with lock:
                    schema.merge_results(results, rows, totals)
            else:
                self._label_chunk(indices, shape, {name: each[rows] for name, each in results.items()})
            report(get_box_size(chunk))

        run_in_threads(
            process_chunk, split_box(box, self._choose_chunk_size(get_box_size(box))), self._thread_count, progress
        )
        return results

    def label_runs(self, run_indices: np.ndarray) -> Results:
        """Return a row for each of the runs with these flat indices, whether or not the scan reduces them."""
        results = Schema(self._group.schema.columns).allocate_results(len(run_indices))
        size = self._choose_chunk_size(len(run_indices))

        def process_chunk(rows: slice, report: Progress) -> None:
            indices = run_indices[rows]
            self._label_chunk(
                self._group.grid.unravel_indices(indices),
                indices.shape,
                {name: each[rows] for name, each in results.items()},
            )

        chunks = (slice(first, first + size) for first in range(0, len(run_indices), size))
        run_in_threads(process_chunk, chunks, self._thread_count, None)
        return results

    def _choose_chunk_size(self, run_count: int) -> int:
        program, run_cost = self._group.program, self._group.operations_per_run
        if self._is_gpu:
            max_size = min(MAX_GPU_CHUNK_SIZE, MAX_GPU_CHUNK_OPERATIONS // run_cost, (1 << 27) // program.state_size)
            balanced_size = max(math.ceil(run_count / (2 * self._thread_count)), 1 << 18)
        else:
            max_size = min(MAX_CPU_CHUNK_SIZE, MAX_CPU_CHUNK_OPERATIONS // run_cost, (1 << 22) // program.state_size)
            share = math.ceil(run_count / self._thread_count)
            balanced_size = min(
                share, max(math.ceil(share / 8), 32 * self._lane_count, MIN_CHUNK_OPERATIONS // run_cost)
            )
            max_size = max(max_size, 32 * self._lane_count)
        return max(min(balanced_size, max_size), self._lane_count)

    def _get_engine(self, device: jax.Device, is_robust: bool) -> tuple[Engine, SharedInputs]:
        group, key = self._group, (device, is_robust)
        if key not in self._engines:
            with group.settings.use_jax_config(device):
                program = group.program.make_robust() if is_robust else group.program
                engine, self.engine_name = get_engine(
                    program,
                    device,
                    self._runs_per_thread,
                    group.settings.max_iter,
                    "previous" in group.grid,
                    self._with_searches,
                    self._xla_reason,
                )
                shared = program.get_shared_inputs(group.settings.threshold, group.settings.max_iter)
                self._engines[key] = engine, engine.upload(shared)
        return self._engines[key]

    def _label_chunk(
        self, where: GridIndices, shape: tuple[int, ...], destination: Results, cell_count: int = 0
    ) -> Results:
        """Write a row for each run to `destination`, or return the totals of `cell_count` cells."""
        group, device = self._group, self._free_devices.get()
        try:
            with group.settings.use_jax_config(device):
                try:
                    return self._label_on_device(device, group.get_inputs(where), shape, destination, cell_count)
                except CudaError as error:
                    self._xla_reason, self._engines = warn_of_fallback(error), {}
                    return self._label_on_device(device, group.get_inputs(where), shape, destination, cell_count)
        except InvalidStartError as error:
            run = tuple(np.broadcast_to(indices, shape).flat[error.args[0]][None] for indices in where)
            raise ValueError(f"{error.args[1]}, for {group.describe_run(run)}") from None
        finally:
            self._free_devices.put(device)

    def _label_on_device(
        self,
        device: jax.Device,
        inputs: dict[str, np.ndarray],
        shape: tuple[int, ...],
        destination: Results,
        cell_count: int,
    ) -> Results:
        engine, shared = self._get_engine(device, False)
        chunk = Chunk(inputs, shape, allocate_results(engine, math.prod(shape), destination))

        def run_pass(is_robust: bool, options: Pass) -> None:
            current, current_shared = self._get_engine(device, True) if is_robust else (engine, shared)
            if current.device is not engine.device:
                raise CudaError("the robust variant of the program has no kernel")
            current.label(current_shared, chunk, options)

        deferral = Deferral(FIRST_DEFERRED_STEP, self._group.settings.max_iter // 8, engine.lane_count // 2)
        label_chunk(run_pass, engine.device, chunk, deferral)
        if cell_count:
            return reduce_to_cells(engine.device, chunk.results, self._group.schema, cell_count)
        download_rows(engine.device, chunk.results, destination)
        return {}
