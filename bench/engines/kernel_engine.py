"""Label runs with a generated kernel, which takes each run from its start to its result in registers."""

from functools import partial

import jax
import numpy as np
from jax import Array

from momentumscan.bench.engines.codegen.builder import Target
from momentumscan.bench.engines.codegen.translation import COUNT_LANES, IS_CANCELLED
from momentumscan.bench.engines.engine import Chunk, Pass
from momentumscan.bench.engines.kernel import Device, Kernel
from momentumscan.bench.outcomes.blocks import initialize_run
from momentumscan.bench.outcomes.results import RunResult, compute_result
from momentumscan.bench.outcomes.run_loop import Lanes, advance_run
from momentumscan.bench.outcomes.state import RunContext, SharedInputs
from momentumscan.bench.planning.program import Program


class KernelEngine:
    def __init__(
        self,
        program: Program,
        input_types: dict[str, jax.ShapeDtypeStruct],
        with_searches: bool,
        device: Device,
        target: Target,
    ) -> None:
        shared = program.get_shared_inputs(0, 1), np.False_, np.zeros(3, np.int32)
        self._kernel = Kernel(partial(_label_run, program, with_searches), shared, input_types, device, target)
        self.name, self.device, self.lane_count = f"{device.name} kernel", device, target.lane_count
        self.result_types = self._kernel.output_types

    def upload(self, shared: SharedInputs) -> SharedInputs:
        uploaded: SharedInputs = jax.tree.map(self.device.upload, shared)
        return uploaded

    def label(self, shared: SharedInputs, chunk: Chunk, options: Pass) -> None:
        arguments = shared, np.bool_(options.may_perturb), np.array(options.deferral, np.int32)
        self._kernel(arguments, chunk.inputs, chunk.shape, chunk.results, options.positions)


def _label_run(
    program: Program, with_searches: bool, arguments: tuple[SharedInputs, Array, Array], inputs: dict[str, Array]
) -> RunResult:
    (shared, may_perturb, (first_step, last_step, max_lane_count)), dynamics = arguments, program.dynamics

    def should_defer(step: Array, active_count: Array) -> Array:
        return (step >= first_step) & (step <= last_step) & (active_count <= max_lane_count)

    parameters, initial, run = initialize_run(
        dynamics, shared, program.get_parameters(inputs), inputs["start"], inputs.get("previous"), may_perturb
    )
    context = RunContext(dynamics, shared, parameters, initial)
    lanes = Lanes(COUNT_LANES.bind, should_defer, IS_CANCELLED.bind, resets_inactive=True)
    return compute_result(context, advance_run(context, lanes, np.int32(0), run, with_searches=with_searches))
