import jax
import numpy as np
import pytest

from momentumscan.bench.engines.codegen.builder import Target
from momentumscan.bench.engines.cpu_kernel import CPU
from momentumscan.bench.engines.kernel import Kernel


@pytest.fixture(scope="session")
def run_kernel():
    """A function like `jax.vmap(function)(*arrays)`, which runs a generated kernel."""

    def run(function, *arrays, lane_count=4, max_unrolled_size=8):
        types = [jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in arrays]
        with jax.enable_x64(True):
            kernel = Kernel(
                lambda _, inputs: function(*inputs), (), types, CPU, Target(lane_count, max_unrolled_size, 3)
            )
        shape = arrays[0].shape[:1]
        outputs = jax.tree.map(lambda each: np.empty(shape + each.shape, each.dtype), kernel.output_types)
        kernel((), arrays, shape, outputs)
        return outputs

    return run
