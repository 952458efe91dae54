"""Arrays of one run. A small one is unrolled into SSA values, and a large one is a function of the index.

The elementwise operations on a large array therefore fuse into the loop that finally reduces or stores it.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from momentumscan.bench.engines.codegen.builder import Builder, Value, Variable
from momentumscan.bench.engines.codegen.elementwise import select_case
from momentumscan.bench.engines.codegen.memory import Buffer

type Shape = tuple[int, ...]
type Index = tuple[Any, ...]  # an int or an int64 `Value` for each axis

MAX_RECOMPUTED_COST = 12  # operations for each element; a costlier tensor is stored if it is read more than once


@dataclass(eq=False, slots=True)
class Tensor:
    builder: Builder
    shape: Shape
    dtype: np.dtype
    is_varying: bool
    elements: list[Value] | None = None  # in row-major order, if it is unrolled
    compute_element: Callable[[Index], Value] | None = None  # otherwise
    cost: int = 0  # of `compute_element`, in operations
    # The buffers that `compute_element` reads, each with whether it is read only at the same index.
    reads: frozenset[tuple[Buffer, bool]] = field(default_factory=frozenset)
    buffer: Buffer | None = None  # if it is exactly the contents of one
    apply_update: Callable[[Buffer], None] | None = None  # a pending scatter, to be applied after it is stored

    def get(self, index: Index) -> Value:
        if self.elements is None:
            compute_element = self.compute_element
            assert compute_element
            key = (
                self,
                self.builder.depth,
                *(position.name if isinstance(position, Value) else position for position in index),
            )
            return self.builder.memoize(key, lambda: compute_element(index))
        offset = flatten_index(index, self.shape)
        return select_case(offset, *self.elements) if isinstance(offset, Value) else self.elements[offset]


def flatten_index(index: Index, shape: Shape) -> Any:
    offset = 0
    for position, length in zip(index, shape, strict=True):
        offset = offset if length == 1 else offset * length + position
    return int(offset.constant) if isinstance(offset, Value) and offset.constant is not None else offset


def list_indices(shape: Shape) -> list[Index]:
    return list(itertools.product(*map(range, shape)))


def is_unrolled(builder: Builder, shape: Shape) -> bool:
    return math.prod(shape) <= builder.target.max_unrolled_size


def iterate_indices(builder: Builder, shape: Shape) -> Iterator[Index]:
    """Visit all indices in row-major order. The shortest axes are unrolled, and a loop is emitted for each other."""
    unrolled_axes: list[int] = []
    for axis in sorted(range(len(shape)), key=shape.__getitem__):
        if is_unrolled(builder, tuple(shape[each] for each in (*unrolled_axes, axis))):
            unrolled_axes.append(axis)

    def extend_index(prefix: Index) -> Iterator[Index]:
        if (axis := len(prefix)) == len(shape):
            yield prefix
        elif axis in unrolled_axes:
            for position in range(shape[axis]):
                yield from extend_index((*prefix, position))
        else:
            with builder.open_range(shape[axis]) as counter:
                yield from extend_index((*prefix, counter))

    return extend_index(())


def wrap_value(value: Value) -> Tensor:
    return Tensor(value.builder, (), value.dtype, value.is_varying, [value])


def create_tensor(
    builder: Builder,
    shape: Shape,
    dtype: np.dtype,
    compute_element: Callable[[Index], Value],
    operands: Sequence[Tensor] = (),
    cost: int = 0,
    is_elementwise: bool = False,
) -> Tensor:
    """Return a tensor that `compute_element` derives from `operands`, at `cost` operations more than theirs."""
    is_varying = any(operand.is_varying for operand in operands)
    if is_unrolled(builder, shape):
        return Tensor(builder, shape, dtype, is_varying, list(map(compute_element, list_indices(shape))))
    reads = frozenset(
        (buffer, is_aligned and is_elementwise and operand.shape == shape)
        for operand in operands
        for buffer, is_aligned in operand.reads
    )
    cost += sum(operand.cost for operand in operands)
    return Tensor(builder, shape, dtype, is_varying, None, compute_element, cost, reads)


def read_buffer(buffer: Buffer, shape: Shape) -> Tensor:
    tensor = create_tensor(buffer.builder, shape, buffer.dtype, lambda index: buffer.load(flatten_index(index, shape)))
    if tensor.elements is not None:
        return replace(tensor, is_varying=buffer.is_varying)
    return replace(tensor, is_varying=buffer.is_varying, reads=frozenset({(buffer, True)}), buffer=buffer)


def write_buffers(assignments: Iterable[tuple[Buffer, Tensor]]) -> None:
    """Store tensors of one shape in a single loop. At each index, all are computed before any is stored."""
    buffers, tensors = zip(*assignments, strict=True)
    for index in iterate_indices(tensors[0].builder, tensors[0].shape):
        for buffer, value in zip(buffers, [tensor.get(index) for tensor in tensors], strict=True):
            buffer.store(flatten_index(index, tensors[0].shape), value)


def copy_to_buffer(tensor: Tensor) -> Buffer:
    buffer = Buffer.allocate(tensor.builder, math.prod(tensor.shape), tensor.dtype, tensor.is_varying)
    write_buffers([(buffer, tensor)])
    if tensor.apply_update:
        tensor.apply_update(buffer)
    return buffer


def materialize(tensor: Tensor) -> Tensor:
    return read_buffer(copy_to_buffer(tensor), tensor.shape)


def prepare_for_reuse(tensor: Tensor, max_cost: int = MAX_RECOMPUTED_COST) -> Tensor:
    return materialize(tensor) if tensor.cost > max_cost else tensor


class MutableTensors:
    """The variables that a loop carries or that a branch assigns. Large ones are updated in place where possible."""

    def __init__(self, builder: Builder, types: Iterable[tuple[Shape, np.dtype, bool]]) -> None:
        self._builder, self._types = builder, list(types)
        self._storage = [
            [Variable(builder, dtype, is_varying) for _ in range(math.prod(shape))]
            if is_unrolled(builder, shape)
            else Buffer.allocate(builder, math.prod(shape), dtype, is_varying)
            for shape, dtype, is_varying in self._types
        ]

    def load(self) -> list[Tensor]:
        tensors = []
        for storage, (shape, dtype, is_varying) in zip(self._storage, self._types, strict=True):
            if isinstance(storage, Buffer):
                tensors.append(read_buffer(storage, shape))
            else:
                tensors.append(Tensor(self._builder, shape, dtype, is_varying, [each.load() for each in storage]))
        return tensors

    def store(self, tensors: Sequence[Tensor]) -> None:
        """Assign all the variables at once: `tensors` may be computed from their old values."""
        by_shape: dict[Shape, list[tuple[Buffer, Tensor]]] = {}
        in_place_updates = []
        for storage, tensor in zip(self._storage, tensors, strict=True):
            if not isinstance(storage, Buffer):
                for variable, value in zip(storage, tensor.elements or (), strict=True):
                    variable.store(value)
            elif tensor.buffer is storage:
                in_place_updates += [(tensor.apply_update, storage)] if tensor.apply_update else []
            else:
                is_hazard = any(buffer in self._storage and not is_aligned for buffer, is_aligned in tensor.reads)
                tensor = materialize(tensor) if is_hazard or tensor.apply_update else tensor
                by_shape.setdefault(tensor.shape, []).append((storage, tensor))
        for assignments in by_shape.values():
            write_buffers(assignments)
        for apply_update, buffer in in_place_updates:
            apply_update(buffer)
