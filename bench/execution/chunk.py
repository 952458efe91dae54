"""Label one chunk of runs, repeating those that need it, and collect its rows or reduce it to cells."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from momentumscan.bench.core.columns import Results, Schema, get_coordinate_names
from momentumscan.bench.dynamics.cache import get_or_create
from momentumscan.bench.engines.cuda_kernel import GPU_TARGET
from momentumscan.bench.engines.engine import Chunk, Deferral, Engine, Pass
from momentumscan.bench.engines.kernel import Device, DeviceBuffer, Kernel
from momentumscan.bench.outcomes.results import FINAL_ITERATE
from momentumscan.bench.outcomes.state import Status

SEGMENT_LENGTH = 256  # runs that one GPU thread reduces
_INVALID_START_CAUSES = {
    Status.INVALID_START: "the gradient is not finite at the start",
    Status.INVALID_INITIAL_STATE: "the method's initial iterate is not finite, as with b1=0 in optax's schedule_free",
}


class InvalidStartError(Exception):
    """A run cannot start. The arguments are its flat position and the cause."""


def allocate_results(engine: Engine, run_count: int, destination: Results) -> dict[str, DeviceBuffer]:
    return {
        name: engine.device.allocate((run_count, *each.shape), each.dtype, destination.get(name))
        for name, each in engine.result_types.items()
    }


def label_chunk(run_pass: Callable[[bool, Pass], None], device: Device, chunk: Chunk, deferral: Deferral) -> None:
    """Give every run an outcome. `run_pass(is_robust, options)` executes one pass over the chunk."""
    pending = [(False, Pass(deferral=deferral))]
    while pending:
        is_robust, options = pending.pop()
        run_pass(is_robust, options)
        status = device.download(chunk.results["outcome"])
        if (status := status if options.positions is None else status[options.positions]).max() <= Status.UNDECIDED:
            continue

        def select_runs(mask: np.ndarray, options: Pass = options) -> Pass:
            return Pass(
                np.flatnonzero(mask) if options.positions is None else options.positions[mask], options.may_perturb
            )

        for invalid_status, cause in _INVALID_START_CAUSES.items():
            if (is_invalid := status == invalid_status).any():
                raise InvalidStartError(np.argmax(is_invalid), cause)  # the first pass finds it
        repeats = [
            (is_robust, select_runs(status >= Status.RUNNING)),
            (is_robust, select_runs(status == Status.REPELLED)._replace(may_perturb=False)),
            (True, select_runs(status == Status.NEEDS_ROBUST_PROGRAM)),
        ]
        pending += [repeat for repeat in repeats if np.size(repeat[1].positions)]


def download_rows(device: Device, results: dict[str, DeviceBuffer], destination: Results) -> None:
    for name, buffer in results.items():
        if name == FINAL_ITERATE:
            for column, values in zip(get_coordinate_names(buffer.shape[1]), device.download(buffer).T, strict=True):
                destination[column][...] = values
        else:
            device.download(buffer, destination[name])


def reduce_to_cells(device: Device, results: dict[str, DeviceBuffer], schema: Schema, cell_count: int) -> Results:
    """Return the totals of `cell_count` equal ranges of the runs. A GPU first reduces each segment of a cell itself."""
    columns = {name: results[name] for name in results if name == FINAL_ITERATE or name in schema.reduced_names}
    if device.is_gpu:
        cell_size = results["outcome"].shape[0] // cell_count
        shape = (cell_count, math.ceil(cell_size / SEGMENT_LENGTH))
        kernel = _get_reduction_kernel(device, schema, columns)
        inputs = np.arange(shape[0])[:, None] * cell_size, np.arange(shape[1])[None] * SEGMENT_LENGTH
        outputs = {name: device.allocate((math.prod(shape),), each.dtype) for name, each in kernel.output_types.items()}
        kernel((columns, np.int32(cell_size)), inputs, shape, outputs)
        totals = {name: device.download(buffer) for name, buffer in outputs.items()}
    else:
        totals = schema.get_terms(np, _split_final_iterate(columns))
    with np.errstate(all="ignore"):
        return schema.reduce_rows({name: values.reshape(cell_count, -1) for name, values in totals.items()})


def _split_final_iterate(columns: Results) -> Results:
    final = columns.get(FINAL_ITERATE)
    return (
        columns if final is None else columns | dict(zip(get_coordinate_names(final.shape[-1]), final.T, strict=True))
    )


def _get_reduction_kernel(device: Device, schema: Schema, columns: dict[str, DeviceBuffer]) -> Kernel:
    # The length only bounds the indices, so one kernel serves chunks of any size.
    types = {name: jax.ShapeDtypeStruct((1 << 30, *each.shape[1:]), each.dtype) for name, each in columns.items()}

    def create_kernel() -> Kernel:
        index = jax.ShapeDtypeStruct((), np.int32)
        with jax.enable_x64(True):
            return Kernel(partial(_reduce_segment, schema), (types, index), (index, index), device, GPU_TARGET)

    return get_or_create(("reduction", device, schema, *types.items()), create_kernel)


def _reduce_segment(schema: Schema, shared: tuple[Results, Array], inputs: tuple[Array, Array]) -> Results:
    (columns, cell_size), (cell_start, segment_start) = shared, inputs

    def add_run(totals: Results, offset: Array) -> tuple[Results, None]:
        position = cell_start + jnp.minimum(segment_start + offset, cell_size - 1)
        run = {name: lax.dynamic_index_in_dim(column, position, keepdims=False) for name, column in columns.items()}
        combined = schema.combine_totals(jnp, totals, schema.get_terms(jnp, _split_final_iterate(run)))
        return jax.tree.map(partial(jnp.where, segment_start + offset < cell_size), combined, totals), None

    empty = {name: values[0] for name, values in schema.allocate_results(1).items()}
    totals: Results = lax.scan(add_run, empty, jnp.arange(SEGMENT_LENGTH, dtype=np.int32))[0]
    return totals
