"""Run generated kernels on an NVIDIA GPU, with one run in each thread, through the CUDA driver.

Each host thread uses its own default stream, so one thread's copies overlap with another's kernel.
"""

import math
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from momentumscan.bench.core.threads import call_on_stop, check_stop, run_concurrently
from momentumscan.bench.engines.codegen import UnsupportedProgramError
from momentumscan.bench.engines.codegen.builder import Target
from momentumscan.bench.engines.codegen.compiler import compile_ptx
from momentumscan.bench.engines.codegen.module import KERNEL_NAME, Module
from momentumscan.bench.engines.cpu_kernel import CPU
from momentumscan.bench.engines.kernel import DeviceBuffer, Launch
from momentumscan.bench.planning.program import Program

THREADS_PER_BLOCK = 128
GPU_TARGET = Target(lane_count=1, max_unrolled_size=24, accumulator_count=16)
MAX_WORKSPACE_BYTES = 48 << 10  # the driver reserves this much for every thread that the card can hold
RETAINED_POOL_BYTES = 1 << 31  # of freed memory, so that the next chunk need not allocate from the system
VERIFIED_RUN_COUNT = 32
_PER_THREAD_STREAM = 2  # CU_STREAM_PER_THREAD


class CudaError(RuntimeError):
    """The driver is missing or has failed, or a kernel's results differ from the CPU's."""


def load_driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise CudaError(
            'cuda-bindings is not installed: run pip install ".[cuda]" in a clone of momentumscan'
        ) from None
    return driver


def _call_driver(driver: Any, name: str, *arguments: object) -> Any:
    try:
        status, *results = getattr(driver, name)(*arguments)
    except RuntimeError as error:  # the bindings cannot load the driver's library
        raise CudaError(str(error)) from error
    if status:
        raise CudaError(f"{name} returned {status.name}")
    return results[0] if results else None


class CudaArray:
    """A C-contiguous array in a GPU's memory, which is freed with this object."""

    def __init__(self, device: "CudaDevice", shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype, self.nbytes = shape, np.dtype(dtype), math.prod(shape) * np.dtype(dtype).itemsize
        self.strides = tuple(math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape)))
        self.address = int(device.call("cuMemAllocFromPoolAsync", max(self.nbytes, 1), device.pool, _PER_THREAD_STREAM))
        weakref.finalize(self, device.release, "cuMemFreeAsync", self.address, _PER_THREAD_STREAM).atexit = False


class CudaDevice:
    name, is_gpu = "CUDA", True

    def __init__(self, ordinal: int) -> None:
        self._driver = driver = load_driver()
        _call_driver(driver, "cuInit", 0)
        self._context = _call_driver(driver, "cuDevicePrimaryCtxRetain", _call_driver(driver, "cuDeviceGet", ordinal))
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type, properties.location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, ordinal
        self.pool = self.call("cuMemPoolCreate", properties)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self.call("cuMemPoolSetAttribute", self.pool, threshold, driver.cuuint64_t(RETAINED_POOL_BYTES))

    def call(self, name: str, *arguments: object) -> Any:
        """Call a driver function with this device's context current."""
        _call_driver(self._driver, "cuCtxPushCurrent", self._context)
        try:
            return _call_driver(self._driver, name, *arguments)
        finally:
            _call_driver(self._driver, "cuCtxPopCurrent")

    def release(self, name: str, *arguments: object) -> None:
        with suppress(CudaError):  # the failure that broke the context has been reported
            self.call(name, *arguments)

    def choose_target(self, program: Program, operation_count: float) -> Target:
        return GPU_TARGET

    def load_module(self, module: Module) -> Callable[[Launch], None]:
        if module.workspace_size > MAX_WORKSPACE_BYTES:
            raise UnsupportedProgramError(f"{module.workspace_size:,} bytes of arrays in each thread")
        return _LoadedModule(self, module)

    def upload(self, array: DeviceBuffer) -> CudaArray:
        if isinstance(array, CudaArray):
            return array
        array = np.asarray(array, order="C")
        buffer = CudaArray(self, array.shape, array.dtype)
        self.call("cuMemcpyHtoDAsync", buffer.address, array.ctypes.data, array.nbytes, _PER_THREAD_STREAM)
        self.call("cuStreamSynchronize", _PER_THREAD_STREAM)  # another thread may be the one to use it
        return buffer

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, destination: np.ndarray | None = None) -> CudaArray:
        return CudaArray(self, shape, dtype)

    def download(self, buffer: DeviceBuffer, destination: np.ndarray | None = None) -> np.ndarray:
        if not isinstance(buffer, CudaArray):
            return CPU.download(buffer, destination)
        is_contiguous = destination is not None and destination.flags.c_contiguous
        array = CPU.allocate(buffer.shape, buffer.dtype, destination if is_contiguous else None)
        self.call("cuMemcpyDtoHAsync", array.ctypes.data, buffer.address, buffer.nbytes, _PER_THREAD_STREAM)
        self.call("cuStreamSynchronize", _PER_THREAD_STREAM)
        return CPU.download(array, destination)


get_cuda_device = cache(CudaDevice)


class _LoadedModule:
    """The first launch is repeated for a sample of its runs on the CPU, and the results must be equal in every bit."""

    def __init__(self, device: CudaDevice, module: Module) -> None:
        ptx = compile_ptx(module.format_for_gpu()).encode() + b"\0"
        handle, reference = run_concurrently(
            partial(device.call, "cuModuleLoadData", ptx), partial(CPU.load_module, module)
        )
        weakref.finalize(self, device.release, "cuModuleUnload", handle).atexit = False
        self._device, self._function = device, device.call("cuModuleGetFunction", handle, KERNEL_NAME.encode())
        self._constants = list(map(device.upload, module.constants))
        self._reference: Callable[[Launch], None] | None = reference
        self._verification_lock = threading.Lock()

    def __call__(self, launch: Launch) -> None:
        device, cancelled = self._device, self._device.upload(np.zeros(1, np.int32))
        arrays = [launch.positions, launch.layout, cancelled, None, *self._constants, *launch.inputs, *launch.outputs]
        buffers = [None if array is None else device.upload(array) for array in arrays]
        arguments = np.array([launch.run_count, *(buffer.address if buffer else 0 for buffer in buffers)], np.uint64)
        addresses = arguments.ctypes.data + arguments.itemsize * np.arange(len(arguments), dtype=np.uint64)
        grid, block = (math.ceil(launch.run_count / THREADS_PER_BLOCK), 1, 1), (THREADS_PER_BLOCK, 1, 1)
        with call_on_stop(partial(device.release, "cuMemsetD32Async", cancelled.address, 1, 1, _PER_THREAD_STREAM)):
            device.call(
                "cuLaunchKernel", self._function, *grid, *block, 0, _PER_THREAD_STREAM, addresses.ctypes.data, 0
            )
            device.call("cuStreamSynchronize", _PER_THREAD_STREAM)
        check_stop()
        with self._verification_lock:
            if self._reference:
                self._verify(launch, self._reference)
                self._reference = None

    def _verify(self, launch: Launch, reference: Callable[[Launch], None]) -> None:
        sample = np.sort(
            np.random.default_rng(0).choice(launch.run_count, min(VERIFIED_RUN_COUNT, launch.run_count), False)
        )
        positions = sample if launch.positions is None else launch.positions[sample]
        inputs = list(map(self._device.download, launch.inputs))
        expected = [np.empty(buffer.shape, buffer.dtype) for buffer in launch.outputs]
        reference(Launch(len(positions), positions, launch.layout, inputs, expected))
        for buffer, array in zip(launch.outputs, expected, strict=True):
            if self._device.download(buffer)[positions].tobytes() != array[positions].tobytes():
                raise CudaError("the kernel's results differ from the CPU's")
