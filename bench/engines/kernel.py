"""A generated kernel: a JAX function of one run, compiled for a device and applied to every run of a grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from momentumscan.bench.dynamics.graph import build_graph
from momentumscan.bench.engines.codegen.builder import Target
from momentumscan.bench.engines.codegen.module import Module, generate_module
from momentumscan.bench.planning.program import Program

type DeviceBuffer = Any  # a NumPy array on a CPU, and a `CudaArray` on a GPU
type PyTree = Any


class Launch(NamedTuple):
    """The arguments of one call. `codegen.module` describes them."""

    run_count: int
    positions: np.ndarray | None
    layout: np.ndarray
    inputs: Sequence[DeviceBuffer]  # the shared inputs, then the per-run inputs; host arrays are uploaded
    outputs: Sequence[DeviceBuffer]


class Device(Protocol):
    name: str
    is_gpu: bool

    def choose_target(self, program: Program, operation_count: float) -> Target:
        """`operation_count` is roughly that of the whole job, if every run takes its whole budget."""

    def load_module(self, module: Module) -> Callable[[Launch], None]: ...

    def upload(self, array: np.ndarray) -> DeviceBuffer: ...

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, destination: np.ndarray | None = None) -> DeviceBuffer:
        """Return an uninitialised buffer. If it is going to be downloaded to `destination`, it may be that array."""

    def download(self, buffer: DeviceBuffer, destination: np.ndarray | None = None) -> np.ndarray: ...


class Kernel:
    """`function(shared, inputs)` for arguments like these. Creating one may raise `UnsupportedProgramError`."""

    def __init__(
        self, function: Callable[..., PyTree], shared: PyTree, inputs: PyTree, device: Device, target: Target
    ) -> None:
        jaxpr, self.output_types = jax.make_jaxpr(function, return_shape=True)(shared, inputs)
        self.device, self.lane_count = device, target.lane_count
        self._input_types = jax.tree.leaves(inputs)
        self._launch = device.load_module(generate_module(build_graph(jaxpr), len(jax.tree.leaves(shared)), target))

    def __call__(
        self,
        shared: PyTree,
        inputs: PyTree,
        shape: tuple[int, ...],
        outputs: PyTree,
        positions: np.ndarray | None = None,
    ) -> None:
        """Process all runs of a grid of this `shape`, or only those at the flat `positions`.

        The leading axes of each input broadcast to `shape`, so only its distinct values are passed. Each output has one
        row for each run of the grid. A row may be shorter than the function's result, whose first entries it then gets.
        """
        pairs = zip(jax.tree.leaves(inputs), self._input_types, strict=True)
        arrays, buffers = [np.ascontiguousarray(array, each.dtype) for array, each in pairs], jax.tree.leaves(outputs)
        layout = []
        for buffer in buffers:
            for length, stride in zip(buffer.shape, buffer.strides, strict=True):
                layout += [length, stride // buffer.dtype.itemsize]
        axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
        layout.append(len(axes))
        for axis in axes:
            layout += [shape[axis], *(each.strides[axis] // each.itemsize * (each.shape[axis] > 1) for each in arrays)]
        run_count = math.prod(shape) if positions is None else len(positions)
        self._launch(
            Launch(run_count, positions, np.array(layout, np.int64), [*jax.tree.leaves(shared), *arrays], buffers)
        )
