"""Choose between a generated kernel and XLA for a program, and compile it once."""

import warnings
from collections.abc import Callable
from functools import partial

import jax

from momentumscan.bench.dynamics.cache import get_or_create
from momentumscan.bench.engines.codegen import UnsupportedProgramError
from momentumscan.bench.engines.codegen.builder import Target
from momentumscan.bench.engines.cpu_kernel import CPU
from momentumscan.bench.engines.cuda_kernel import CudaError, get_cuda_device
from momentumscan.bench.engines.engine import Engine
from momentumscan.bench.engines.kernel import Device
from momentumscan.bench.engines.kernel_engine import KernelEngine
from momentumscan.bench.engines.xla_engine import COSTLY_OPERATION_COUNT, XlaEngine
from momentumscan.bench.planning.program import Program

# The multiplications in one step's matrix products, beyond which XLA is faster. A GPU thread has far less cache.
MAX_CPU_KERNEL_PRODUCT_COUNT, MAX_GPU_KERNEL_PRODUCT_COUNT = 500_000, 20_000
MAX_KERNEL_STATE_SIZE, MAX_KERNEL_ARRAY_SIZE = 1 << 15, 1 << 17
_CPU_CACHE_SIZE = 1 << 17  # numbers that stay in a core's L2 cache
_GPU_BATCH_SIZE = 1 << 24  # numbers in a batch whose step takes a GPU far longer than its launch


def is_gpu(device: jax.Device) -> bool:
    return bool(device.platform != "cpu")


def get_kernel_device(device: jax.Device) -> Device | None:
    if not is_gpu(device):
        return CPU
    return get_cuda_device(device.local_hardware_id) if "cuda" in device.client.platform_version.lower() else None


def find_reason_for_xla(program: Program, device: jax.Device) -> str | None:
    """Return why XLA is faster for this program, if it is. The answer must not depend on the scan's size."""
    max_product_count = MAX_GPU_KERNEL_PRODUCT_COUNT if is_gpu(device) else MAX_CPU_KERNEL_PRODUCT_COUNT
    if program.analysis.step_cost.product_count > max_product_count:
        return "faster for large matrix products"
    is_large = program.state_size > MAX_KERNEL_STATE_SIZE or program.analysis.max_array_size > MAX_KERNEL_ARRAY_SIZE
    return "faster for large arrays" if is_large else None


def warn_of_fallback(error: CudaError) -> str:
    warnings.warn(f"the GPU kernel cannot be used, so the slower XLA engine runs instead: {error}", stacklevel=2)
    return str(error)


def try_kernel[T](
    program: Program, device: jax.Device, step_count: int, key: object, create: Callable[[Device, Target], T]
) -> T | str:
    """Return the cached result of `create`, or the reason for using XLA instead. The job has `step_count` steps."""

    def create_or_explain(kernel_device: Device, target: Target) -> T | str:
        try:
            return create(kernel_device, target)
        except UnsupportedProgramError as error:
            return f"no kernel for {error}"

    if reason := find_reason_for_xla(program, device):
        return reason
    try:
        if (kernel_device := get_kernel_device(device)) is None:
            return f"no kernel for device {device.device_kind}"
        target = kernel_device.choose_target(program, step_count * program.operation_count)
        return get_or_create((key, kernel_device, target), partial(create_or_explain, kernel_device, target))
    except CudaError as error:
        return warn_of_fallback(error)


def choose_xla_lane_count(program: Program, device: jax.Device, run_count: int) -> int:
    """Size a batch for the processor's cache or the GPU's memory. Few sizes are used, since each is compiled."""
    analysis = program.analysis
    if is_gpu(device):
        lane_count = _round_down(_GPU_BATCH_SIZE // (program.state_size + analysis.max_array_size))
        return next(
            count for count in (lane_count >> 8, lane_count >> 4, lane_count) if count >= min(run_count, lane_count)
        )
    if (
        analysis.step_cost.product_count > COSTLY_OPERATION_COUNT and program.dynamics.every == 1
    ):  # the runs share a matrix
        lane_count = min(32, _round_down((1 << 24) // (program.state_size + analysis.max_array_size)))
    else:
        lane_count = min(
            256, _round_down(_CPU_CACHE_SIZE // (program.state_size + 4 * analysis.step_cost.max_array_size))
        )
    return min(lane_count, _round_down(run_count)) if program.operation_count > COSTLY_OPERATION_COUNT else lane_count


def _round_down(number: int) -> int:
    """Return the largest power of two that is at most `number`, or 1."""
    return 1 << max(number.bit_length() - 1, 0)


def get_engine(
    program: Program,
    device: jax.Device,
    run_count: int,
    max_iter: int,
    has_previous: bool,
    with_searches: bool,
    xla_reason: str | None = None,
) -> tuple[Engine, str]:
    """Return an engine for about `run_count` runs in each thread, and its description. `xla_reason` forces XLA."""
    point = jax.ShapeDtypeStruct(program.dynamics.space.shape, program.dtype)
    input_types = {**program.used_types, "start": point} | ({"previous": point} if has_previous else {})
    key = "labels", program.key, has_previous, with_searches
    engine: Engine | str = xla_reason or try_kernel(
        program, device, run_count * max_iter, key, partial(KernelEngine, program, input_types, with_searches)
    )
    if not isinstance(engine, str):
        return engine, engine.name
    lane_count = choose_xla_lane_count(program, device, run_count)
    batch_count = min(4 if is_gpu(device) else 32, _round_down((1 << 24) // (lane_count * program.state_size)))
    create = partial(XlaEngine, program, input_types, device, with_searches, lane_count, batch_count * lane_count)
    return get_or_create((key, device, lane_count), create), f"XLA ({engine})"
