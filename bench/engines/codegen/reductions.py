"""Reductions and matrix products. The order in which terms are accumulated depends on their shape alone."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from momentumscan.bench.dynamics.graph import Node, Operation
from momentumscan.bench.engines.codegen.builder import Value, Variable, clamp
from momentumscan.bench.engines.codegen.elementwise import compute_max, compute_min
from momentumscan.bench.engines.codegen.exponential import fma
from momentumscan.bench.engines.codegen.tensors import (
    Index,
    Shape,
    Tensor,
    copy_to_buffer,
    create_tensor,
    flatten_index,
    is_unrolled,
    iterate_indices,
    list_indices,
    prepare_for_reuse,
    read_buffer,
    wrap_value,
)

# Combines the accumulator with the term at an output index and a reduction index.
type Accumulate = Callable[[Value, Index, Index], Value]

PANEL_LENGTH = 16  # terms of a long reduction that are applied to all outputs before the next, to stay in the cache
COMBINERS: dict[str, Callable[[Value, Value], Value]] = {
    "reduce_sum": operator.add,
    "reduce_prod": operator.mul,
    "reduce_max": compute_max,
    "reduce_min": compute_min,
    "reduce_and": operator.and_,
    "reduce_or": operator.or_,
}


def _get_identity(name: str, dtype: np.dtype) -> np.generic | float:
    if name in ("reduce_sum", "reduce_prod"):
        return -0.0 if name == "reduce_sum" else 1
    if dtype.kind == "f":
        return -math.inf if name == "reduce_max" else math.inf
    if name in ("reduce_and", "reduce_or") or dtype.kind == "b":
        return ~dtype.type(0) if name in ("reduce_and", "reduce_min") else 0
    return np.iinfo(dtype).min if name == "reduce_max" else np.iinfo(dtype).max


def _scatter_axes(axes: Sequence[int], positions: Index) -> Index:
    """Return the index that has `positions[i]` on `axes[i]`."""
    return tuple(position for _, position in sorted(zip(axes, positions, strict=True), key=operator.itemgetter(0)))


def _emit_reduction(
    output: Node, reduced_shape: Shape, operands: Sequence[Tensor], identity: float, accumulate: Accumulate
) -> Tensor:
    builder, is_varying = operands[0].builder, any(operand.is_varying for operand in operands)
    initial = builder.get_constant(identity, output.dtype)

    def reduce_unrolled(index: Index) -> Value:
        total = initial
        for reduced_index in list_indices(reduced_shape):
            total = accumulate(total, index, reduced_index)
        return total

    def reduce_in_loop(indices: Sequence[Index], initials: Iterable[Value], terms: Iterable[Index]) -> list[Value]:
        totals = [Variable.holding(value, is_varying) for value in initials]
        for reduced_index in terms:
            for total, index in zip(totals, indices, strict=True):
                total.store(accumulate(total.load(), index, reduced_index))
        return [total.load() for total in totals]

    if is_unrolled(builder, reduced_shape):
        cost = math.prod(reduced_shape) * (1 + sum(operand.cost for operand in operands))
        return create_tensor(builder, output.shape, output.dtype, reduce_unrolled, operands, cost)
    if is_unrolled(builder, output.shape):
        indices = list_indices(output.shape)
        totals = reduce_in_loop(indices, [initial] * len(indices), iterate_indices(builder, reduced_shape))
        return Tensor(builder, output.shape, output.dtype, is_varying, totals)

    def accumulate_tile(indices: Sequence[Index], panel: Value) -> None:
        def iterate_terms() -> Iterator[Index]:
            first = panel * PANEL_LENGTH
            with builder.open_range(clamp(reduced_shape[0] - first, 0, PANEL_LENGTH)) as offset:
                yield from ((first + offset, *rest) for rest in iterate_indices(builder, reduced_shape[1:]))

        offsets = [flatten_index(index, output.shape) for index in indices]
        totals = reduce_in_loop(indices, [buffer.load(offset, is_cached=False) for offset in offsets], iterate_terms())
        for offset, total in zip(offsets, totals, strict=True):
            buffer.store(offset, total)

    empty = create_tensor(builder, output.shape, output.dtype, lambda index: initial)
    buffer, length = copy_to_buffer(replace(empty, is_varying=is_varying)), output.shape[-1]
    tile_length = math.ceil(length / math.ceil(length / builder.target.accumulator_count))
    with builder.open_range(math.ceil(reduced_shape[0] / PANEL_LENGTH)) as panel:
        for leading in iterate_indices(builder, output.shape[:-1]):
            with builder.open_range(length // tile_length) as tile:
                accumulate_tile([(*leading, tile * tile_length + offset) for offset in range(tile_length)], panel)
            if remainder := length % tile_length:
                accumulate_tile([(*leading, position) for position in range(length - remainder, length)], panel)
    return read_buffer(buffer, output.shape)


def _sum_interleaved(vector: Tensor) -> Tensor:
    """Sum a long vector in four interleaved parts, so that no addition has to wait for the one before it."""
    builder, (group_count, remainder) = vector.builder, divmod(vector.shape[0], 4)
    parts = [Variable.holding(builder.get_constant(-0.0, vector.dtype), vector.is_varying) for _ in range(4)]
    with builder.open_range(group_count) as group:
        for offset, part in enumerate(parts):
            part.store(part.load() + vector.get((4 * group + offset,)))
    terms = [*(part.load() for part in parts), *(vector.get((4 * group_count + each,)) for each in range(remainder))]
    return wrap_value(functools.reduce(operator.add, terms))


def emit_reduce(operation: Operation, operand: Tensor) -> Tensor:
    reduced_axes, (output,) = sorted(operation.parameters["axes"]), operation.outputs
    axes = [*(axis for axis in range(len(operand.shape)) if axis not in reduced_axes), *reduced_axes]

    def accumulate(total: Value, index: Index, reduced_index: Index) -> Value:
        return COMBINERS[operation.name](total, operand.get(_scatter_axes(axes, index + reduced_index)))

    reduced_shape = tuple(operand.shape[axis] for axis in reduced_axes)
    if operation.name == "reduce_sum" and len(operand.shape) == 1 and not output.shape and operand.shape[0] >= 32:
        return _sum_interleaved(operand)
    return _emit_reduction(output, reduced_shape, [operand], _get_identity(operation.name, output.dtype), accumulate)


def emit_dot_general(operation: Operation, *operands: Tensor) -> Tensor:
    (contracted_axes, batch_axes), (output,) = operation.parameters["dimension_numbers"], operation.outputs
    free_axes = [
        [axis for axis in range(len(operand.shape)) if axis not in (*contracted, *batch)]
        for operand, contracted, batch in zip(operands, contracted_axes, batch_axes, strict=True)
    ]
    batch_count, right_start = len(batch_axes[0]), len(batch_axes[0]) + len(free_axes[0])
    if not is_unrolled(operands[0].builder, output.shape):
        operands = tuple(prepare_for_reuse(operand, max_cost=0) for operand in operands)

    def accumulate(total: Value, index: Index, reduced_index: Index) -> Value:
        factors = []
        for side, free_index in enumerate((index[batch_count:right_start], index[right_start:])):
            axes = (*batch_axes[side], *free_axes[side], *contracted_axes[side])
            position = _scatter_axes(axes, index[:batch_count] + free_index + reduced_index)
            factors.append(operands[side].get(position).astype(output.dtype))
        left, right = factors
        if output.dtype.kind == "f":
            return fma(left, right, total)
        return total | left & right if output.dtype.kind == "b" else total + left * right

    reduced_shape = tuple(operands[0].shape[axis] for axis in contracted_axes[0])
    return _emit_reduction(output, reduced_shape, operands, -0.0, accumulate)
