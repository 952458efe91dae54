"""Run generated kernels on the CPU, with one run in each SIMD lane. A call releases the GIL."""

import ctypes
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from llvmlite import binding as llvm

from momentumscan.bench.core.threads import call_on_stop, check_stop
from momentumscan.bench.engines.codegen.builder import Target
from momentumscan.bench.engines.codegen.compiler import compile_object, create_host_machine
from momentumscan.bench.engines.codegen.module import KERNEL_NAME, Module
from momentumscan.bench.engines.kernel import Launch
from momentumscan.bench.planning.program import Program

MAX_UNROLLED_SIZE = 8
MIN_LARGE_JOB_OPERATIONS = 1 << 31
_ALIGNMENT = 64  # bytes


@cache
def _get_vector_registers() -> tuple[int, int]:
    """Return the size in bytes and the number of this processor's vector registers."""
    features = llvm.get_host_cpu_features()
    return (64, 32) if features.get("avx512f") else (32, 16) if features.get("avx") else (16, 32)


class CpuDevice:
    name, is_gpu = "CPU", False

    def choose_target(self, program: Program, operation_count: float) -> Target:
        """Several vectors of runs hide the latency of a step's dependent operations, but take longer to compile."""
        vector_bytes, register_count = _get_vector_registers()
        is_unrolled = program.analysis.step_cost.max_array_size <= MAX_UNROLLED_SIZE
        vector_count = 4 if program.state_size <= 20 else 1 if is_unrolled or program.state_size > 256 else 2
        if operation_count < MIN_LARGE_JOB_OPERATIONS:
            vector_count = min(vector_count, 2)
        lane_count = min(vector_count * vector_bytes // np.dtype(program.dtype).itemsize, 32)
        return Target(lane_count, MAX_UNROLLED_SIZE, min((register_count - 4) // vector_count, 8))

    def load_module(self, module: Module) -> Callable[[Launch], None]:
        return _LoadedModule(module)

    def upload(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(array, order="C")

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, destination: np.ndarray | None = None) -> np.ndarray:
        return destination if destination is not None and destination.dtype == dtype else np.empty(shape, dtype)

    def download(self, buffer: np.ndarray, destination: np.ndarray | None = None) -> np.ndarray:
        if destination is None or destination is buffer:
            return buffer
        destination[...] = buffer
        return destination


CPU = CpuDevice()


class _LoadedModule:
    def __init__(self, module: Module) -> None:
        self._constants, self._workspace_size = module.constants, module.workspace_size
        machine_code = compile_object(module.format_for_cpu())
        self._linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_host_machine())  # it owns the code
        self._linker.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._linker.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(module.pointer_names))
        self.function = signature(self._linker.get_function_address(KERNEL_NAME))

    def __call__(self, launch: Launch) -> None:
        cancelled, workspace = np.zeros(1, np.int32), np.empty(self._workspace_size + _ALIGNMENT, np.uint8)
        workspace = workspace[-workspace.ctypes.data % _ALIGNMENT :]
        inputs = map(CPU.upload, launch.inputs)
        arrays = [launch.positions, launch.layout, cancelled, workspace, *self._constants, *inputs, *launch.outputs]
        with call_on_stop(partial(cancelled.fill, 1)):
            self.function(launch.run_count, *(None if array is None else array.ctypes.data for array in arrays))
        check_stop()
