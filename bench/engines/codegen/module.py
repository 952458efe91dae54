"""Generate the LLVM module of a kernel: a function of one run, with the code that loads and stores each run's arrays.

The kernel's arguments are, in order:

- `count`, an int64: the number of runs to process.
- `positions`: their int64 flat positions in the grid, or null for 0, 1, …, `count` − 1.
- `layout`, int64, with strides in elements: the length and the stride of each axis of each output; the number of the
  grid's axes; and for each of those, last first, its length and each per-run input's stride, which may be 0.
- `cancelled`, an int32: the flag that `IS_CANCELLED` reads, which another thread may set.
- `workspace`: on a CPU, `workspace_size` bytes for each concurrent call. A GPU uses local memory instead.
- The constants, the shared inputs, the per-run inputs, and the outputs, which have one row for each position.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from momentumscan.bench.dynamics.graph import Graph
from momentumscan.bench.engines.codegen.builder import BOOL, INT64, Builder, Target, Value, Variable, select
from momentumscan.bench.engines.codegen.memory import Buffer
from momentumscan.bench.engines.codegen.tensors import (
    Shape,
    copy_to_buffer,
    flatten_index,
    iterate_indices,
    read_buffer,
)
from momentumscan.bench.engines.codegen.translation import Translator, find_varying_nodes

KERNEL_NAME = "kernel"
_UINT32 = np.dtype(np.uint32)


class Module(NamedTuple):
    target: Target
    body: tuple[str, str]  # the allocations, and the code for the runs from `%first` on
    declarations: str
    pointer_names: list[str]
    constants: list[np.ndarray]
    workspace_size: int

    def format_for_cpu(self) -> str:
        """Return IR whose kernel loops over tiles of `lane_count` runs."""
        return self._format(
            'define void @{name}({parameters}) nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"',
            "bitcast ptr %external_workspace to ptr",
            ["br label %tile", "tile:", "%first = phi i64 [0, %entry], [%next, %latch]"],
            ["br label %latch", "latch:", f"%next = add i64 %first, {self.target.lane_count}", "br label %tile"],
        )

    def format_for_gpu(self) -> str:
        """Return IR whose kernel processes one run in each thread."""
        registers = {"block": "ctaid", "block_size": "ntid", "thread": "tid"}
        return self._format(
            "define ptx_kernel void @{name}({parameters})",
            f"alloca [{self.workspace_size} x i8], align 8",
            [
                *(f"%{name} = call i32 @llvm.nvvm.read.ptx.sreg.{each}.x()" for name, each in registers.items()),
                "%block_start = mul i32 %block, %block_size",
                "%index = add i32 %block_start, %thread",
                "%first = zext i32 %index to i64",
            ],
            ["br label %exit"],
            [f"declare i32 @llvm.nvvm.read.ptx.sreg.{each}.x()" for each in registers.values()],
        )

    def _format(
        self,
        signature: str,
        workspace: str,
        prologue: list[str],
        epilogue: list[str],
        declarations: list[str] | None = None,
    ) -> str:
        parameters = ", ".join(["i64 %count", *(f"ptr %{name}" for name in self.pointer_names)])
        allocations, body = self.body
        return "\n".join([
            self.declarations, *(declarations or ()), signature.format(name=KERNEL_NAME, parameters=parameters) + " {",
            "entry:", f"%workspace = {workspace}",
            allocations, *prologue, "%has_runs = icmp slt i64 %first, %count",
            "br i1 %has_runs, label %body, label %exit", "body:", body, *epilogue, "exit:", "ret void", "}",
        ])  # fmt: skip


def generate_module(graph: Graph, shared_count: int, target: Target) -> Module:
    """Translate a function of one run. Its first `shared_count` inputs are the same for all runs."""
    builder, shared_nodes, run_nodes = Builder(target), graph.inputs[:shared_count], graph.inputs[shared_count:]
    translator = Translator(builder, find_varying_nodes(graph, run_nodes))
    shared, inputs, outputs = (
        [Buffer(builder, f"%{prefix}{index}", node.dtype) for index, node in enumerate(nodes)]
        for prefix, nodes in (("shared", shared_nodes), ("input", run_nodes), ("output", graph.outputs))
    )
    layout_starts = list(itertools.accumulate((2 + 2 * len(node.shape) for node in graph.outputs), initial=0))
    tiles = [Buffer.allocate(builder, node.size, node.dtype, True) for node in run_nodes]
    for lane, position in _iterate_lanes(builder):
        offsets = _compute_input_offsets(position, len(inputs), layout_starts[-1])
        for node, source, tile, offset in zip(run_nodes, inputs, tiles, offsets, strict=True):
            for (element,) in iterate_indices(builder, (node.size,)):
                tile.get_lane_view().store(element * target.lane_count + lane, source.load(offset + element))

    arguments = [read_buffer(buffer, node.shape) for buffer, node in zip(shared + tiles, graph.inputs, strict=True)]
    results = [each.buffer or copy_to_buffer(each) for each in translator.emit_graph(graph, arguments)]

    for lane, position in _iterate_lanes(builder):
        for node, result, output, layout_start in zip(graph.outputs, results, outputs, layout_starts, strict=False):
            _store_output(node.shape, result, lane, output, position, layout_start)
    names = ["positions", "layout", "cancelled", "external_workspace"]
    names += [f"constant{index}" for index in range(len(translator.constants))]
    names += [buffer.pointer.removeprefix("%") for buffer in (*shared, *inputs, *outputs)]
    body, declarations = ("\n".join(builder.allocations), "\n".join(builder.lines)), "\n".join(builder.declarations)
    return Module(target, body, declarations, names, translator.constants, builder.workspace_size)


def _iterate_lanes(builder: Builder) -> Iterator[tuple[Value | int, Value]]:
    """Yield each lane with its run's position. Spare lanes repeat the last run."""
    first, count = (Value(builder, name, INT64) for name in ("%first", "%count"))

    def get_position(lane: Value | int) -> Value:
        index = select(first + lane < count, first + lane, count - 1)
        position = Variable.holding(index)
        with builder.open_branch(builder.define("icmp ne ptr %positions, null", BOOL)):
            position.store(Buffer(builder, "%positions", INT64).load(index))
        return position.load()

    if builder.lane_count == 1:
        yield 0, get_position(0)
    else:
        with builder.open_range(builder.lane_count, hoists=False) as lane:
            yield lane, get_position(lane)


def _compute_input_offsets(position: Value, input_count: int, layout_start: int) -> list[Value]:
    builder = position.builder
    layout, remainder = Buffer(builder, "%layout", INT64), Variable.holding(position.astype(_UINT32))
    offsets = [Variable.holding(position.coerce(0)) for _ in range(input_count)]
    with builder.open_range(layout.load(layout_start)) as axis:
        row, dividend = axis * (input_count + 1) + (layout_start + 1), remainder.load()
        length = layout.load(row).astype(_UINT32)
        remainder.store(dividend // length)
        for column, offset in enumerate(offsets, 1):
            offset.store(offset.load() + (dividend % length).astype(INT64) * layout.load(row + column))
    return [offset.load() for offset in offsets]


def _store_output(
    shape: Shape, result: Buffer, lane: Value | int, output: Buffer, position: Value, layout_start: int
) -> None:
    builder, index = position.builder, []
    layout = Buffer(builder, "%layout", INT64)
    offset = position * layout.load(layout_start + 1)
    with ExitStack() as loops:
        for entry in range(layout_start + 2, layout_start + 2 + 2 * len(shape), 2):
            index.append(loops.enter_context(builder.open_range(layout.load(entry))))
            offset += index[-1] * layout.load(entry + 1)
        element = flatten_index(tuple(index), shape)
        value = result.get_lane_view().load(
            element * builder.lane_count + lane if result.is_varying else element, False
        )
        if value.dtype.kind == "f":  # the sign and the payload of a NaN depend on the processor
            value = select(value.is_nan(), math.nan, value)
        output.store(offset, value)
