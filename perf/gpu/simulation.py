"""A fake CUDA driver, which checks its arguments and executes a kernel's GPU IR on the CPU, one thread at a time."""

import ctypes
import itertools
import re
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
from cuda.bindings import driver

from momentumscan.bench.engines import cuda_kernel, selection, trajectories
from momentumscan.bench.engines.codegen.compiler import compile_ptx
from momentumscan.bench.engines.cpu_kernel import CPU
from momentumscan.bench.execution import executor, local

CONTEXT, POOL, MAX_THREADS_PER_BLOCK = "context", "pool", 1024


def driver_function(needs_context=True):
    def decorate(function):
        def call(self, *arguments):
            assert not needs_context or getattr(self.thread, "contexts", None), f"{function.__name__} has no context"
            self.call_counts[function.__name__] += 1
            if function.__name__ in self.failing_functions:
                return (driver.CUresult.CUDA_ERROR_LAUNCH_FAILED,)
            result = function(self, *arguments)
            return (driver.CUresult.CUDA_SUCCESS,) if result is None else (driver.CUresult.CUDA_SUCCESS, result)

        return call

    return decorate


class FakeDriver:
    def __init__(self):
        self.thread, self.call_counts, self.failing_functions = threading.local(), Counter(), set()
        self.allocations, self.ir_by_ptx, self.uploaded_bytes, self.downloaded_bytes = {}, {}, 0, 0
        self.rewrite_ir = lambda text: text

    def __getattr__(self, name):
        """Types and enums are the real ones."""
        assert name.startswith(("CU", "cuuint")), f"{name} is not simulated"
        return getattr(driver, name)

    def compile_ptx(self, text):
        self.ir_by_ptx[ptx := compile_ptx(text)] = text
        return ptx

    def check_access(self, address, byte_count, stream):
        assert stream == driver.CU_STREAM_PER_THREAD
        assert byte_count <= self.allocations[address].nbytes

    @driver_function(needs_context=False)
    def cuInit(self, flags):
        assert flags == 0

    @driver_function(needs_context=False)
    def cuDeviceGet(self, ordinal):
        assert self.call_counts["cuInit"]
        return ordinal

    @driver_function(needs_context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        return CONTEXT

    @driver_function(needs_context=False)
    def cuCtxPushCurrent(self, context):
        assert context == CONTEXT
        self.thread.contexts = [*getattr(self.thread, "contexts", ()), context]

    @driver_function()
    def cuCtxPopCurrent(self):
        return self.thread.contexts.pop()

    @driver_function()
    def cuMemPoolCreate(self, properties):
        assert properties.location.type == driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        return POOL

    @driver_function()
    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert isinstance(value, driver.cuuint64_t)

    @driver_function()
    def cuMemAllocFromPoolAsync(self, byte_count, pool, stream):
        assert (pool, stream) == (POOL, driver.CU_STREAM_PER_THREAD)
        assert byte_count > 0
        memory = np.full(byte_count, 0x55, np.uint8)
        self.allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    @driver_function()
    def cuMemFreeAsync(self, address, stream):
        del self.allocations[address]

    @driver_function()
    def cuMemcpyHtoDAsync(self, address, source, byte_count, stream):
        self.check_access(address, byte_count, stream)
        self.uploaded_bytes += byte_count
        ctypes.memmove(address, source, byte_count)

    @driver_function()
    def cuMemcpyDtoHAsync(self, destination, address, byte_count, stream):
        self.check_access(address, byte_count, stream)
        self.downloaded_bytes += byte_count
        ctypes.memmove(destination, address, byte_count)

    @driver_function()
    def cuMemsetD32Async(self, address, value, count, stream):
        self.check_access(address, 4 * count, stream)
        self.allocations[address].view(np.uint32)[:count] = value

    @driver_function()
    def cuStreamSynchronize(self, stream):
        assert stream == driver.CU_STREAM_PER_THREAD

    @driver_function()
    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        return self.ir_by_ptx[image[:-1].decode()]

    @driver_function()
    def cuModuleUnload(self, module):
        assert module in self.ir_by_ptx.values()

    @driver_function()
    def cuModuleGetFunction(self, text, name):
        """The special registers become three more arguments."""
        pointer_names = re.findall(r"ptr %(\w+)", re.search(rf"ptx_kernel void @{name.decode()}\((.*)\)", text)[1])
        text = re.sub(r"ptx_kernel (void @\w+\(.*)\)", r"\1, i64 %ctaid, i64 %ntid, i64 %tid)", text)
        text = self.rewrite_ir(re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"trunc i64 %\1 to i32", text))
        names = [*pointer_names, "ctaid", "ntid", "tid"]
        module = SimpleNamespace(constants=[], workspace_size=0, pointer_names=names, format_for_cpu=lambda: text)
        return CPU.load_module(module), len(pointer_names)

    @driver_function()
    def cuLaunchKernel(self, function, *arguments):
        (loaded, pointer_count), (*grid, shared_bytes, stream, addresses, extra) = function, arguments
        assert (grid[1:3], grid[4:], shared_bytes, stream, extra) == ([1, 1], [1, 1], 0, driver.CU_STREAM_PER_THREAD, 0)
        assert grid[0] > 0
        assert 0 < grid[3] <= MAX_THREADS_PER_BLOCK
        addresses = (ctypes.c_uint64 * (pointer_count + 1)).from_address(addresses)
        run_count, *pointers = (ctypes.c_uint64.from_address(address).value for address in addresses)
        assert all(pointer in self.allocations for pointer in pointers if pointer)
        for block, thread in itertools.product(range(grid[0]), range(grid[3])):
            loaded.function(run_count, *pointers, block, grid[3], thread)


@contextmanager
def simulate_gpu():
    """Make scans on the CPU take a GPU's code path, and yield the driver. It serves as long as its kernels do."""
    fake_driver = FakeDriver()
    with ExitStack() as patches:
        patches.enter_context(
            mock.patch.multiple(cuda_kernel, load_driver=lambda: fake_driver, compile_ptx=fake_driver.compile_ptx)
        )
        device = cuda_kernel.CudaDevice(0)
        patches.enter_context(mock.patch.object(selection, "get_kernel_device", lambda jax_device: device))
        for module in (selection, trajectories, local, executor):
            patches.enter_context(mock.patch.object(module, "is_gpu", lambda jax_device: True))
        yield fake_driver
