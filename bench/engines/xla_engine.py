"""`jit(vmap)` of the run loop, for programs that the generator does not support or that XLA executes faster."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from momentumscan.bench.core.threads import check_stop, run_concurrently
from momentumscan.bench.dynamics.lowering import lower_jitted
from momentumscan.bench.engines.cpu_kernel import CPU
from momentumscan.bench.engines.engine import Chunk, Pass
from momentumscan.bench.engines.kernel import Device, PyTree
from momentumscan.bench.outcomes.blocks import initialize_run
from momentumscan.bench.outcomes.results import compute_result
from momentumscan.bench.outcomes.run_loop import Lanes, advance_run
from momentumscan.bench.outcomes.state import RunContext, RunState, SharedInputs, Status
from momentumscan.bench.planning.program import Program

COSTLY_OPERATION_COUNT = 20_000  # in a step; from here on, an idle lane costs more than a call from the host
LONG_RUN_STEP = 1 << 14  # from here on, every block returns to the host, which may have been asked to stop
CPU_COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
_LANE_AXIS = "lanes"


def compile_lowered(lowered: jax.stages.Lowered, device: jax.Device) -> jax.stages.Compiled:
    return lowered.compile(CPU_COMPILER_OPTIONS if device.platform == "cpu" else None)


def iterate_batches(
    inputs: PyTree, shape: tuple[int, ...], positions: np.ndarray, lane_count: int
) -> Iterator[tuple[np.ndarray, PyTree]]:
    """Yield `lane_count` positions at a time with their inputs. The last batch is padded with the last position."""

    def take_runs(batch: np.ndarray, array: np.ndarray) -> np.ndarray:
        return np.asarray(np.broadcast_to(array, shape + array.shape[len(shape) :])[np.unravel_index(batch, shape)])

    for batch in _split_into_batches(positions, lane_count):
        check_stop()
        yield batch, jax.tree.map(partial(take_runs, batch), inputs)


def _split_into_batches(indices: np.ndarray, lane_count: int) -> np.ndarray:
    return np.pad(indices, (0, -len(indices) % lane_count), "edge").astype(np.int32).reshape(-1, lane_count)


def _add_leading_axis(types: PyTree, length: int) -> PyTree:
    return jax.tree.map(lambda each: jax.ShapeDtypeStruct((length, *each.shape), each.dtype), types)


class XlaFunction:
    """`function(shared, inputs)` mapped over runs, with the interface of a `Kernel` whose outputs are on the host."""

    device: Device = CPU

    def __init__(
        self, function: Callable[..., PyTree], shared: PyTree, inputs: PyTree, device: jax.Device, lane_count: int
    ) -> None:
        lowered = lower_jitted(jax.jit(jax.vmap(function, (None, 0))), shared, _add_leading_axis(inputs, lane_count))
        self._compiled, self.lane_count = compile_lowered(lowered, device), lane_count
        self.output_types = jax.tree.map(
            lambda each: jax.ShapeDtypeStruct(each.shape[1:], each.dtype), lowered.out_info
        )

    def __call__(self, shared: PyTree, inputs: PyTree, shape: tuple[int, ...], outputs: PyTree) -> None:
        for batch, batch_inputs in iterate_batches(inputs, shape, np.arange(math.prod(shape)), self.lane_count):
            for output, result in zip(
                *map(jax.tree.leaves, (outputs, self._compiled(shared, batch_inputs))), strict=True
            ):
                output[batch] = np.asarray(result)[:, *map(slice, output.shape[1:])]


class XlaEngine:
    """Keeps up to `capacity` runs in a table on the device, and advances `lane_count` of them in each call.

    All runs pause at the same blocks. The host then packs those that are still active into full batches.
    """

    device: Device = CPU

    def __init__(
        self,
        program: Program,
        input_types: PyTree,
        device: jax.Device,
        with_searches: bool,
        lane_count: int,
        capacity: int,
    ) -> None:
        self.name, self.lane_count, self._capacity, self._jax_device = "XLA", lane_count, capacity, device
        self._is_costly = program.operation_count > COSTLY_OPERATION_COUNT
        dynamics, shared, analysis = program.dynamics, program.get_shared_inputs(0, 1), program.analysis
        # A measurement on all the data can take far more memory than a step on a minibatch.
        is_sequential = device.platform == "cpu" and analysis.max_array_size > 4 * max(
            analysis.step_cost.max_array_size, 64
        )
        measure = _map_sequentially if is_sequential else lambda function: function

        def start_run(shared: SharedInputs, may_perturb: Array, inputs: PyTree) -> PyTree:
            parameters = program.get_parameters(inputs)
            return measure(initialize_run)(
                dynamics, shared, parameters, inputs["start"], inputs.get("previous"), may_perturb
            )

        def resume_run(shared: SharedInputs, block_index: Array, pause_step: Array, row: PyTree) -> RunState:
            def count_lanes(mask: Array) -> Array:
                return lax.psum(mask.astype(np.int32), _LANE_AXIS)

            lanes = Lanes(count_lanes, lambda step, active_count: step >= pause_step, wrap_measurement=measure)
            context = RunContext(dynamics, shared, *row[:2])
            return advance_run(context, lanes, block_index, row[2], with_searches=with_searches)

        def finish_run(shared: SharedInputs, row: PyTree) -> PyTree:
            return measure(compute_result)(RunContext(dynamics, shared, *row[:2]), row[2])

        start_batch = jax.jit(jax.vmap(start_run, (None, None, 0)))
        batch_types = _add_leading_axis(input_types, lane_count)
        row_types = start_batch.eval_shape(shared, np.True_, batch_types)
        table = jax.tree.map(lambda each: jax.ShapeDtypeStruct((capacity, *each.shape[1:]), each.dtype), row_types)

        def start(table: PyTree, rows: Array, shared: SharedInputs, may_perturb: Array, inputs: PyTree) -> PyTree:
            return _put_rows(table, rows, start_batch(shared, may_perturb, inputs))

        def resume(table: PyTree, rows: Array, *arguments: Any) -> PyTree:
            runs = jax.vmap(partial(resume_run, *arguments), axis_name=_LANE_AXIS)(_take_rows(table, rows))
            return *table[:2], _put_rows(table[2], rows, runs)

        def finish(table: PyTree, rows: Array, shared: SharedInputs) -> PyTree:
            return jax.vmap(partial(finish_run, shared))(_take_rows(table, rows))

        rows, step = np.zeros(lane_count, np.int32), np.int32(0)
        others = [
            jax.jit(lambda: jax.tree.map(jnp.zeros_like, table)).lower(),
            lower_jitted(jax.jit(start, donate_argnums=0), table, rows, shared, np.True_, batch_types),
            lower_jitted(jax.jit(finish), table, rows, shared),
        ]
        lowered = lower_jitted(jax.jit(resume, donate_argnums=0), table, rows, shared, step, step)
        self._resume, compiled = run_concurrently(
            partial(compile_lowered, lowered, device), lambda: [compile_lowered(each, device) for each in others]
        )
        self._create_table, self._start, self._finish = compiled
        self.result_types = jax.tree.map(
            lambda each: jax.ShapeDtypeStruct(each.shape[1:], each.dtype), others[2].out_info
        )

    def upload(self, shared: SharedInputs) -> SharedInputs:
        uploaded: SharedInputs = jax.device_put(shared, self._jax_device)
        return uploaded

    def label(self, shared: SharedInputs, chunk: Chunk, options: Pass) -> None:
        all_positions = np.arange(math.prod(chunk.shape)) if options.positions is None else options.positions
        for first in range(0, len(all_positions), self._capacity):
            positions, table = all_positions[first : first + self._capacity], self._create_table()
            batches = _split_into_batches(np.arange(len(positions)), self.lane_count)
            for rows, (_, inputs) in zip(
                batches, iterate_batches(chunk.inputs, chunk.shape, positions, self.lane_count), strict=True
            ):
                table = self._start(table, rows, shared, np.bool_(options.may_perturb), inputs)
            table = self._advance(table, len(positions), shared)
            for rows in batches:
                for name, values in jax.device_get(self._finish(table, rows, shared)).items():
                    chunk.results[name][positions[rows]] = values

    def _advance(self, table: PyTree, row_count: int, shared: SharedInputs) -> PyTree:
        block_index, step, max_iter = 0, 0, int(shared.max_iter)
        for next_index, (start, end, *_) in enumerate(np.asarray(shared.block_table).tolist(), 1):
            if self._is_costly or end >= min(max(2 * step, 64), LONG_RUN_STEP, max_iter) or start == end:
                active_rows = np.flatnonzero(np.array(table[2].status)[:row_count] >= Status.RUNNING)
                if not len(active_rows):
                    break
                for rows in _split_into_batches(active_rows, self.lane_count):
                    check_stop()
                    table = self._resume(table, rows, shared, np.int32(block_index), np.int32(end))
                block_index, step = next_index, end
        return table


def _take_rows(table: PyTree, rows: Array) -> PyTree:
    return jax.tree.map(
        lambda column: column.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), table
    )


def _put_rows(table: PyTree, rows: Array, values: PyTree) -> PyTree:
    def put(column: Array, new: Array) -> Array:
        return column.at[rows].set(new, mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.tree.map(put, table, values)


def _map_sequentially(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, which `vmap` then applies to one lane at a time."""

    def call(*arguments: object) -> Any:
        jaxpr, result = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        leaves = sequential_vmap(lambda constants: jax.core.eval_jaxpr(jaxpr, constants))(jaxpr.consts)
        return jax.tree.structure(result).unflatten(leaves)

    return call
