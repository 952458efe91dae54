"""The primitives that move elements: reshaping, slicing, joining, gathering and scattering."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jax.lax import GatherScatterMode

from momentumscan.bench.dynamics.graph import Node, Operation
from momentumscan.bench.engines.codegen import UnsupportedProgramError
from momentumscan.bench.engines.codegen.builder import BOOL, INT64, Builder, Value, clamp, select
from momentumscan.bench.engines.codegen.elementwise import compute_max, compute_min
from momentumscan.bench.engines.codegen.memory import Buffer
from momentumscan.bench.engines.codegen.tensors import (
    Index,
    Shape,
    Tensor,
    create_tensor,
    flatten_index,
    is_unrolled,
    iterate_indices,
    list_indices,
    materialize,
    prepare_for_reuse,
    read_buffer,
)

GATHER_COST = 16  # each lane is loaded separately


def _reindex(operand: Tensor, output: Node, get_source_index: Callable[[Index], Sequence[Any]]) -> Tensor:
    def compute_element(index: Index) -> Value:
        return operand.get(tuple(get_source_index(index)))

    return create_tensor(operand.builder, output.shape, output.dtype, compute_element, [operand])


def _replace_axis(index: Index, axis: int, *positions: Any) -> Index:
    return *index[:axis], *positions, *index[axis + 1 :]


def emit_broadcast(operation: Operation, operand: Tensor) -> Tensor:
    axes, (output,) = operation.parameters["broadcast_dimensions"], operation.outputs
    operand = prepare_for_reuse(operand) if output.size > math.prod(operand.shape) else operand
    return _reindex(
        operand,
        output,
        lambda index: [index[axis] if n > 1 else 0 for axis, n in zip(axes, operand.shape, strict=True)],
    )


def emit_reshape(operation: Operation, operand: Tensor) -> Tensor:
    (output,), long_axes = operation.outputs, [length for length in operand.shape if length != 1]
    if operation.parameters.get("dimensions") and operation.name == "reshape":
        raise UnsupportedProgramError("primitive reshape with dimensions")

    def get_source_index(index: Index) -> list[Any]:
        if long_axes == [length for length in output.shape if length != 1]:
            positions = (position for position, length in zip(index, output.shape, strict=True) if length != 1)
            return [0 if length == 1 else next(positions) for length in operand.shape]
        offset, source = flatten_index(index, output.shape), list[Any]()
        for length in reversed(operand.shape[1:]):
            offset, source = offset // length, [offset % length, *source]
        return [offset, *source]

    return _reindex(operand, output, get_source_index)


def emit_transpose(operation: Operation, operand: Tensor) -> Tensor:
    permutation = operation.parameters["permutation"]
    return _reindex(
        operand, operation.outputs[0], lambda index: [index[permutation.index(axis)] for axis in range(len(index))]
    )


def emit_reverse(operation: Operation, operand: Tensor) -> Tensor:
    def get_source_index(index: Index) -> list[Any]:
        axes = operation.parameters["dimensions"]
        return [operand.shape[axis] - 1 - each if axis in axes else each for axis, each in enumerate(index)]

    return _reindex(operand, operation.outputs[0], get_source_index)


def emit_tile(operation: Operation, operand: Tensor) -> Tensor:
    return _reindex(
        prepare_for_reuse(operand), operation.outputs[0], lambda index: [*map(operator.mod, index, operand.shape)]
    )


def emit_slice(operation: Operation, operand: Tensor) -> Tensor:
    starts, strides = operation.parameters["start_indices"], operation.parameters["strides"] or itertools.repeat(1)
    return _reindex(
        operand,
        operation.outputs[0],
        lambda index: [*map(lambda i, start, stride: start + i * stride, index, starts, strides)],
    )


def emit_split(operation: Operation, operand: Tensor) -> list[Tensor]:
    axis = operation.parameters["axis"]
    starts = itertools.accumulate(map(int, operation.parameters["sizes"]), initial=0)

    def take_part(output: Node, start: int) -> Tensor:
        return _reindex(operand, output, lambda index: _replace_axis(index, axis, index[axis] + start))

    return list(map(take_part, operation.outputs, starts))


def take_slice(operand: Tensor, output: Node, position: Value | int, axis: int = 0) -> Tensor:
    return _reindex(operand, output, lambda index: (*index[:axis], position, *index[axis:]))


def emit_unstack(operation: Operation, operand: Tensor) -> list[Tensor]:
    return [
        take_slice(operand, output, index, operation.parameters["axis"])
        for index, output in enumerate(operation.outputs)
    ]


def _assemble(output: Node, parts: Sequence[tuple[Tensor, Callable[[Index], Index]]]) -> Tensor:
    """Write each part's elements to the indices that its function gives. Later parts overwrite earlier ones."""
    builder, is_varying = parts[0][0].builder, any(part.is_varying for part, _ in parts)
    if is_unrolled(builder, output.shape):
        elements = {locate(index): part.get(index) for part, locate in parts for index in list_indices(part.shape)}
        return Tensor(
            builder, output.shape, output.dtype, is_varying, [*map(elements.__getitem__, list_indices(output.shape))]
        )
    buffer = Buffer.allocate(builder, output.size, output.dtype, is_varying)
    for part, locate in parts:
        for index in iterate_indices(builder, part.shape):
            buffer.store(flatten_index(locate(index), output.shape), part.get(index))
    return read_buffer(buffer, output.shape)


def emit_concatenate(operation: Operation, *operands: Tensor) -> Tensor:
    axis = operation.parameters["dimension"]

    def shift_by(start: int) -> Callable[[Index], Index]:
        return lambda index: _replace_axis(index, axis, index[axis] + start)

    starts = itertools.accumulate((operand.shape[axis] for operand in operands[:-1]), initial=0)
    return _assemble(operation.outputs[0], list(zip(operands, map(shift_by, starts), strict=True)))


def emit_stack(operation: Operation, *operands: Tensor) -> Tensor:
    axis = operation.parameters["axis"]

    def insert_position(position: int) -> Callable[[Index], Index]:
        return lambda index: (*index[:axis], position, *index[axis:])

    return _assemble(
        operation.outputs[0], [(operand, insert_position(index)) for index, operand in enumerate(operands)]
    )


def emit_pad(operation: Operation, operand: Tensor, padding: Tensor) -> Tensor:
    builder, (output,) = operand.builder, operation.outputs

    def compute_element(index: Index) -> Value:
        is_inside, source = builder.get_constant(True, BOOL), []
        for position, length, (low, high, gap) in zip(
            index, operand.shape, operation.parameters["padding_config"], strict=True
        ):
            shifted = _to_value(builder, position - int(low))
            unclamped = shifted // int(gap + 1) if gap else shifted
            source.append(clamp(unclamped, 0, length - 1) if low or high else unclamped)
            is_inside &= (source[-1] * int(gap + 1)).equals(shifted)
        return select(is_inside, operand.get(tuple(source)), padding.get(()))

    if not math.prod(operand.shape):
        return _reindex(padding, output, lambda index: ())
    return create_tensor(builder, output.shape, output.dtype, compute_element, [operand, padding], cost=4)


def _to_value(builder: Builder, position: Value | int) -> Value:
    return position if isinstance(position, Value) else builder.get_constant(position, INT64)


def _clamp_starts(starts: Sequence[Tensor], shape: Shape, window: Shape) -> list[Value]:
    return [
        clamp(start.get(()).astype(INT64), 0, n - size) for start, n, size in zip(starts, shape, window, strict=True)
    ]


def emit_dynamic_slice(operation: Operation, operand: Tensor, *starts: Tensor) -> Tensor:
    (output,) = operation.outputs
    first = _clamp_starts(starts, operand.shape, output.shape)

    def compute_element(index: Index) -> Value:
        return operand.get(tuple(map(operator.add, first, index)))

    cost = GATHER_COST * any(start.is_varying for start in starts)
    return create_tensor(operand.builder, output.shape, output.dtype, compute_element, [operand, *starts], cost)


def _defer_update(operand: Tensor, apply_update: Callable[[Buffer], None], sources: Sequence[Tensor]) -> Tensor:
    is_varying = any(tensor.is_varying for tensor in (operand, *sources))
    updated = replace(operand, is_varying=is_varying, apply_update=apply_update)
    return updated if operand.elements is None else materialize(updated)


def _detach(tensor: Tensor) -> Tensor:
    """Return a tensor that stays valid when the buffers that `tensor` reads are overwritten."""
    return materialize(tensor) if tensor.reads else tensor


def emit_dynamic_update_slice(operation: Operation, operand: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    first, update = _clamp_starts(starts, operand.shape, update.shape), _detach(update)

    def apply_update(buffer: Buffer) -> None:
        for index in iterate_indices(operand.builder, update.shape):
            buffer.store(flatten_index(tuple(map(operator.add, first, index)), operand.shape), update.get(index))

    return _defer_update(operand, apply_update, [update, *starts])


def _locate_in_window(
    index: Index, shape: Shape, window: Sequence[int], indices: Tensor, dimension_numbers: Sequence[Sequence[int]]
) -> tuple[Index, Value]:
    """Map an index of a gather's result or a scatter's updates to the operand's, clamped, and say if it was in bounds.

    Gather and scatter list the same five kinds of axes in their `dimension_numbers`.
    """
    window_axes, collapsed_axes, indexed_axes, operand_batch_axes, indices_batch_axes = dimension_numbers
    batch_index = tuple(position for axis, position in enumerate(index) if axis not in window_axes)
    source: list[Any] = [0] * len(shape)
    kept_axes = (axis for axis in range(len(shape)) if axis not in (*collapsed_axes, *operand_batch_axes))
    for axis, window_axis in zip(kept_axes, window_axes, strict=True):
        source[axis] = index[window_axis]
    for axis, indices_axis in zip(operand_batch_axes, indices_batch_axes, strict=True):
        source[axis] = batch_index[indices_axis]
    is_in_bounds = indices.builder.get_constant(True, BOOL)
    for component, axis in enumerate(indexed_axes):
        start = indices.get((*batch_index, component)).astype(INT64)
        clamped = clamp(start, 0, shape[axis] - window[axis])
        source[axis], is_in_bounds = clamped + source[axis], is_in_bounds & clamped.equals(start)
    return tuple(source), is_in_bounds


def emit_gather(operation: Operation, operand: Tensor, indices: Tensor) -> Tensor:
    parameters, (output,), indices = operation.parameters, operation.outputs, prepare_for_reuse(indices)

    def compute_element(index: Index) -> Value:
        window, dimension_numbers = parameters["slice_sizes"], parameters["dimension_numbers"]
        source, is_in_bounds = _locate_in_window(index, operand.shape, window, indices, dimension_numbers)
        if parameters["mode"] == GatherScatterMode.FILL_OR_DROP:
            return select(is_in_bounds, operand.get(source), parameters["fill_value"])
        return operand.get(source)

    return create_tensor(operand.builder, output.shape, output.dtype, compute_element, [operand, indices], GATHER_COST)


_SCATTER_COMBINERS: dict[str, Callable[[Value, Value], Value]] = {
    "scatter": lambda old, new: new,
    "scatter_add": operator.add,
    "scatter_sub": operator.sub,
    "scatter_mul": operator.mul,
    "scatter_min": compute_min,
    "scatter_max": compute_max,
}


def emit_scatter(operation: Operation, operand: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    combine, numbers = _SCATTER_COMBINERS[operation.name.replace("-", "_")], operation.parameters["dimension_numbers"]
    if operation.name == "scatter" and operation.subgraphs:
        raise UnsupportedProgramError("primitive scatter with an update function")
    indices, updates = _detach(prepare_for_reuse(indices)), _detach(updates)
    lengths, collapsed_axes = (updates.shape[axis] for axis in numbers[0]), (*numbers[1], *numbers[3])
    window = [1 if axis in collapsed_axes else next(lengths) for axis in range(len(operand.shape))]

    def apply_update(buffer: Buffer) -> None:
        for index in iterate_indices(operand.builder, updates.shape):
            target, is_in_bounds = _locate_in_window(index, operand.shape, window, indices, numbers)
            old = buffer.load(offset := flatten_index(target, operand.shape), is_cached=False)
            new = combine(old, updates.get(index))
            is_clipped = operation.parameters["mode"] == GatherScatterMode.CLIP
            buffer.store(offset, new if is_clipped else select(is_in_bounds, new, old))

    return _defer_update(operand, apply_update, [indices, updates])


def emit_sort(operation: Operation, operand: Tensor, *others: Tensor) -> Tensor:
    """An insertion sort of a short vector of integers, such as the rows of a minibatch."""
    if others or operand.dtype.kind == "f" or len(operand.shape) > 1 or operand.shape[0] > 16:
        raise UnsupportedProgramError("primitive sort, except on up to 16 integers")
    values = list(map(operand.get, list_indices(operand.shape)))
    for last in range(1, len(values)):
        for index in range(last, 0, -1):
            pair = values[index - 1 : index + 1]
            values[index - 1 : index + 1] = compute_min(*pair), compute_max(*pair)
    return materialize(replace(operand, elements=values, apply_update=None))


INDEXING_RULES: dict[str, Callable[..., Tensor | list[Tensor]]] = {
    "broadcast_in_dim": emit_broadcast,
    "reshape": emit_reshape,
    "squeeze": emit_reshape,
    "transpose": emit_transpose,
    "rev": emit_reverse,
    "tile": emit_tile,
    "slice": emit_slice,
    "split": emit_split,
    "unstack": emit_unstack,
    "concatenate": emit_concatenate,
    "stack": emit_stack,
    "pad": emit_pad,
    "dynamic_slice": emit_dynamic_slice,
    "dynamic_update_slice": emit_dynamic_update_slice,
    "gather": emit_gather,
    "sort": emit_sort,
    **{name.replace("_", separator): emit_scatter for name in _SCATTER_COMBINERS for separator in "-_"},
}
