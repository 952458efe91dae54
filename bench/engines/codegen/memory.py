"""Arrays in memory: a kernel's arguments, and its temporary buffers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from momentumscan.bench.engines.codegen.builder import BOOL, INT64, Builder, Value

_BYTE = np.dtype(np.uint8)


@dataclass(eq=False)
class Buffer:
    """A flat array. If it is varying, each element is stored as one value for each lane, side by side."""

    builder: Builder
    pointer: str
    dtype: np.dtype
    is_varying: bool = False

    @classmethod
    def allocate(cls, builder: Builder, size: int, dtype: np.dtype, is_varying: bool) -> "Buffer":
        """Return an uninitialised buffer, which is valid until the current scope ends."""
        pointer = f"%{builder.create_name()}"
        byte_count = size * dtype.itemsize * (builder.lane_count if is_varying else 1)
        if size <= builder.target.max_unrolled_size:
            builder.allocations.append(f"{pointer} = alloca [{byte_count} x i8], align 64")
        else:
            offset = builder.reserve_workspace(byte_count)
            builder.allocations.append(f"{pointer} = getelementptr inbounds i8, ptr %workspace, i64 {offset}")
        return cls(builder, pointer, dtype, is_varying)

    @property
    def _stored_dtype(self) -> np.dtype:
        return _BYTE if self.dtype == BOOL else self.dtype

    def get_lane_view(self) -> "Buffer":
        """Return the same memory as a uniform buffer, indexed by `element * lane_count + lane`."""
        return Buffer(self.builder, self.pointer, self.dtype, False)

    def load(self, offset: Value | int, is_cached: bool = True) -> Value:
        """With `is_cached`, the load may be merged with an earlier one, so the element must not have changed."""
        builder, dtype = self.builder, self._stored_dtype
        offset = offset if isinstance(offset, Value) else builder.get_constant(offset, INT64)
        if offset.is_varying:
            view = self.get_lane_view()
            return self._pack_lanes([view.load(each, is_cached) for each in self._get_lane_offsets(offset)])
        address = self._get_address(offset)
        instruction = f"load {builder.get_type(dtype, self.is_varying)}, ptr {address.name}, align {dtype.itemsize}"
        define = partial(builder.define, instruction, dtype, self.is_varying)
        # A load is neither hoisted nor reused in an inner scope: the contents may change, and registers are few.
        return (builder.memoize((instruction, builder.depth), define) if is_cached else define()).astype(self.dtype)

    def store(self, offset: Value | int, value: Value) -> None:
        builder = self.builder
        offset = offset if isinstance(offset, Value) else builder.get_constant(offset, INT64)
        if offset.is_varying:
            for lane, lane_offset in enumerate(self._get_lane_offsets(offset)):
                self.get_lane_view().store(lane_offset, builder.extract_lane(value, lane))
            return
        assert self.is_varying or not value.is_varying
        value = (builder.broadcast(value) if self.is_varying else value).astype(self._stored_dtype)
        builder.lines.append(f"store {value}, ptr {self._get_address(offset).name}, align {self.dtype.itemsize}")

    def _get_address(self, offset: Value) -> Value:
        offset = offset * self.builder.lane_count if self.is_varying else offset
        element_type = self.builder.get_type(self._stored_dtype)
        instruction = f"getelementptr inbounds {element_type}, ptr {self.pointer}, {offset}"
        return self.builder.define(instruction, INT64, False, self.builder.depth)

    def _get_lane_offsets(self, offset: Value) -> list[Value]:
        lane_count = self.builder.lane_count
        offsets = [self.builder.extract_lane(offset, lane) for lane in range(lane_count)]
        return [each * lane_count + lane for lane, each in enumerate(offsets)] if self.is_varying else offsets

    def _pack_lanes(self, values: list[Value]) -> Value:
        if len(values) == 1:
            return self.builder.broadcast(values[0])
        vector = Value(self.builder, "poison", self.dtype, True)
        for lane, value in enumerate(values):
            depth = max(vector.depth, value.depth)
            vector = self.builder.define(f"insertelement {vector}, {value}, i32 {lane}", self.dtype, True, depth)
        return vector
