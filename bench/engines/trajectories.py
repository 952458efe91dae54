"""Step runs and record what they pass through."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from momentumscan.bench.core.memory import allocate
from momentumscan.bench.core.threads import Progress, count_cores, run_in_threads
from momentumscan.bench.dynamics import measuring
from momentumscan.bench.dynamics.cache import get_or_create
from momentumscan.bench.dynamics.dynamics import Data, Dynamics, RunParameters, State, StepInputs
from momentumscan.bench.dynamics.graph import build_graph, compute_fingerprint
from momentumscan.bench.dynamics.numerics import compute_l2_norm
from momentumscan.bench.engines.codegen.builder import Target
from momentumscan.bench.engines.cuda_kernel import CudaError
from momentumscan.bench.engines.kernel import Device, Kernel, PyTree
from momentumscan.bench.engines.selection import is_gpu, try_kernel, warn_of_fallback
from momentumscan.bench.engines.xla_engine import COSTLY_OPERATION_COUNT, XlaFunction
from momentumscan.bench.planning.group import Group

MAX_RECORDS_PER_CALL = 256  # it is fixed, so that another number of steps compiles nothing
MAX_STEPS_PER_CALL = 1 << 14  # Ctrl-C is handled between calls
XLA_BATCH_SIZES = 1, 8, 64, 504  # not 512, since rows of 2ⁿ bytes transpose slowly

type Function = Kernel | XlaFunction


@dataclass(frozen=True)
class TrajectoryStepper:
    """Steps and observes one run. A subclass may carry more than the method's state."""

    dynamics: Dynamics
    max_iter: Array

    def initialize(self, start: Array, previous: Array, inputs: StepInputs) -> State:
        return self.dynamics.init(start, previous, inputs)

    def compute_minimum(self, start: Array, inputs: StepInputs) -> Array:
        minimum = measuring.compute_minimum(self.dynamics, start, inputs)
        return start.dtype.type(np.nan) if minimum is None else minimum

    def advance(self, state: State, inputs: StepInputs, last_step: Array) -> State:
        """Go from step `inputs.k` to `last_step`."""
        return lax.fori_loop(
            inputs.k, last_step, lambda k, state: self.dynamics.step(state, inputs._replace(k=k)), state
        )

    def observe(self, state: State, inputs: StepInputs) -> dict[str, Array]:
        """Return `x`, the look-ahead point `y`, `value`, `error`, `restarted` and the metrics."""
        dynamics, method = self.dynamics, self.dynamics.method
        x = dynamics.iterate(state, inputs)
        return {
            "x": x,
            "y": method.lookahead(state, dynamics.parameters(inputs)) if method.lookahead else x,
            "value": dynamics.oracle(inputs, exact=True).value(x),
            "error": compute_l2_norm(dynamics.residual(x, inputs)),
            "restarted": (inputs.k > 0) & (method.restarted(state) if method.restarted else False),
            **{f"metric {name}": value for name, value in measuring.compute_metrics(dynamics, x, inputs).items()},
        }


class TrajectoryRecorder:
    """Compiled code that records the observations in `names`, for about `run_count` runs of `step_count` steps."""

    def __init__(
        self,
        group: Group,
        run_count: int,
        step_count: int,
        names: Collection[str],
        stepper: type[TrajectoryStepper] = TrajectoryStepper,
    ) -> None:
        self._group, self._run_count, self._names, self._stepper = group, run_count, tuple(names), stepper
        self._step_count, self._device = step_count, group.settings.devices()[0]
        self._record_capacity = int(np.clip(2048 // group.program.dynamics.space.dim, 8, MAX_RECORDS_PER_CALL))
        self._select_functions()

    def _select_functions(self, xla_reason: str | None = None) -> None:
        program, device = self._group.program, self._device

        def create_kernels(kernel_device: Device, target: Target) -> tuple[Function, Function]:
            return self._compile(partial(Kernel, device=kernel_device, target=target))

        with self._group.settings.context():
            key = "trajectories", program.analysis.key, self._fingerprint_observations(), self._stepper, self._names
            functions: tuple[Function, Function] | str = xla_reason or try_kernel(
                program, device, self._run_count * self._step_count, key, create_kernels
            )
            if isinstance(functions, str):
                lane_count = choose_batch_size(self._group, self._run_count)
                create = partial(self._compile, partial(XlaFunction, device=device, lane_count=lane_count))
                self.engine_name, upload = f"XLA ({functions})", jax.device_put
                functions = get_or_create((key, device, lane_count), create)
            else:
                self.engine_name, upload = f"{functions[0].device.name} kernel", functions[0].device.upload
            self._initialize, self._advance = functions
            self._shared = jax.tree.map(upload, (program.data, np.int32(self._group.settings.max_iter)))

    def __call__(self, run_indices: np.ndarray, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Return arrays (run, step, ...) for the runs with these flat indices, at these increasing steps.

        The name `minimum` gives f*, or NaN, once for each run.
        """
        types, run_count = self._advance.output_types[1], len(run_indices)
        # Coordinates come first in memory, so that each can be a table's column without a copy.
        shapes = {name: (*each.shape[1:], run_count, len(steps)) for name, each in types.items()}
        flat = allocate({name: math.prod(shapes[name]) for name in types}, {name: types[name].dtype for name in types})
        records = {name: np.moveaxis(flat[name].reshape(shapes[name]), (-2, -1), (0, 1)) for name in types}
        minima, lane_count = np.empty(run_count, self._group.settings.dtype), self._advance.lane_count

        def record_chunk(rows: slice, report: Progress) -> None:
            with self._group.settings.context():
                self._record(
                    run_indices[rows], steps, {name: each[rows] for name, each in records.items()}, minima[rows]
                )

        if self._advance.device.is_gpu:
            size = max((1 << 24) // (self._record_capacity * self._group.program.state_size), 1 << 14)
        else:
            size = min(
                math.ceil(run_count / count_cores()),
                (1 << 30) // (self._group.program.operation_count * min(int(steps[-1]) + 1, MAX_STEPS_PER_CALL)),
                4096,
            )
        size = math.ceil(max(size, 1) / lane_count) * lane_count
        try:
            run_in_threads(
                record_chunk, (slice(first, first + size) for first in range(0, run_count, size)), count_cores(), None
            )
        except CudaError as error:
            self._select_functions(warn_of_fallback(error))
            return self(run_indices, steps)
        return records | {"minimum": minima}

    def _record(
        self, run_indices: np.ndarray, steps: np.ndarray, records: dict[str, np.ndarray], minima: np.ndarray
    ) -> None:
        device, shape = self._advance.device, run_indices.shape
        state = jax.tree.map(lambda each: np.empty(shape + each.shape, each.dtype), self._initialize.output_types[0])

        def call(function: Function, shared: PyTree, inputs: PyTree, destinations: PyTree) -> None:
            buffers = jax.tree.map(lambda each: device.allocate(each.shape, each.dtype, each), destinations)
            function(shared, inputs, shape, buffers)
            jax.tree.map(device.download, buffers, destinations)

        start, previous, parameters = self._group.batch(run_indices, len(run_indices))
        call(self._initialize, self._shared, (start, previous, parameters), (state, minima))
        for schedule, columns in _split_steps(steps, self._record_capacity):
            inputs, state = (state, parameters), jax.tree.map(np.empty_like, state)
            call(
                self._advance,
                (*self._shared, *schedule),
                inputs,
                (state, {name: each[:, columns] for name, each in records.items()}),
            )

    def _fingerprint_observations(self) -> str:
        """The program's key does not cover the functions that are only observed."""
        program = self._group.program
        stepper = TrajectoryStepper(program.dynamics, np.int32(0))

        def observe(state: State, inputs: StepInputs) -> object:
            observations = stepper.observe(state, inputs)
            return observations, stepper.compute_minimum(observations["x"], inputs)

        if "observations" not in (derived := program.analysis.derived):
            inputs = StepInputs(program.parameter_types, program.data, np.int32(0))
            derived["observations"] = compute_fingerprint(
                build_graph(jax.make_jaxpr(observe)(program.analysis.state_types, inputs))
            )
        return str(derived["observations"])

    def _compile(self, create: Callable[..., Function]) -> tuple[Function, Function]:
        program = self._group.program
        create_stepper = partial(self._stepper, program.make_robust().dynamics)

        def initialize(shared: tuple[Data, Array], inputs: tuple[Array, Array, RunParameters]) -> tuple[State, Array]:
            (data, max_iter), (start, previous, parameters) = shared, inputs
            stepper, step_inputs = create_stepper(max_iter), StepInputs(parameters, data, np.int32(0))
            minimum = (
                stepper.compute_minimum(start, step_inputs) if "minimum" in self._names else start.dtype.type(np.nan)
            )
            return stepper.initialize(start, previous, step_inputs), minimum

        def advance(shared: tuple[Data, Array, Array, Array, Array], inputs: tuple[State, RunParameters]) -> object:
            (data, max_iter, first_step, stops, stop_count), (state, parameters) = shared, inputs
            stepper = create_stepper(max_iter)

            def observe(state: State, step: Array) -> dict[str, Array]:
                observations = stepper.observe(state, StepInputs(parameters, data, step))
                return {name: value for name, value in observations.items() if name in self._names}

            def advance_to_stop(index: Array, carry: tuple[Array, State, PyTree]) -> tuple[Array, State, PyTree]:
                step, state, records = carry
                stop = lax.dynamic_index_in_dim(stops, index, 0, False, allow_negative_indices=False)
                state = stepper.advance(state, StepInputs(parameters, data, step), stop)
                put = partial(lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False)
                return stop, state, jax.tree.map(put, records, observe_once(state, stop))

            observe_once = jax.jit(observe)  # so that it is traced once for its two uses
            types = observe_once.eval_shape(state, first_step)
            records = {
                name: jnp.zeros((self._record_capacity, *each.shape), each.dtype) for name, each in types.items()
            }
            return lax.fori_loop(np.int32(0), stop_count, advance_to_stop, (first_step, state, records))[1:]

        step, point = np.int32(0), jax.ShapeDtypeStruct(program.dynamics.space.shape, program.dtype)
        first = create(initialize, (program.data, step), (point, point, program.parameter_types))
        shared = program.data, step, step, np.zeros(self._record_capacity, np.int32), step
        return first, create(advance, shared, (first.output_types[0], program.parameter_types))


def record_trajectories(
    group: Group, run_indices: np.ndarray, step_count: int, first_step: int = 0, names: Collection[str] = ("x", "error")
) -> dict[str, np.ndarray]:
    """Return steps `first_step` to `first_step + step_count` of these runs, as arrays (run, step, ...)."""
    return TrajectoryRecorder(group, len(run_indices), first_step + step_count, names)(
        run_indices, np.arange(first_step, first_step + step_count + 1)
    )


def choose_batch_size(group: Group, run_count: int) -> int:
    """Return one of a few sizes for a batch that XLA steps and records."""
    program = group.program
    max_size = max((1 << 23) // (MAX_RECORDS_PER_CALL * program.state_size + program.analysis.max_array_size), 1)
    if not is_gpu(group.settings.devices()[0]):  # the spare lanes of the last batch are stepped too
        max_size = min(max_size, XLA_BATCH_SIZES[-2 if program.operation_count > COSTLY_OPERATION_COUNT else -1])
    return min(max_size, next((size for size in XLA_BATCH_SIZES if size >= run_count), max_size))


def _split_steps(steps: np.ndarray, capacity: int) -> Iterator[tuple[tuple[np.int32, np.ndarray, np.int32], slice]]:
    """Yield for each call (its first step, the steps that it stops at, their count), and which of `steps` those are."""
    step, done_count = np.int32(0), 0
    while done_count < len(steps):
        count = int(np.searchsorted(steps[done_count : done_count + capacity], step + MAX_STEPS_PER_CALL, "right"))
        stops = np.full(capacity, step + MAX_STEPS_PER_CALL, np.int32)  # if no step is within reach, it only advances
        stops[:count] = steps[done_count : done_count + count]
        yield (step, stops, np.int32(max(count, 1))), slice(done_count, done_count + count)
        step, done_count = stops[max(count, 1) - 1], done_count + count
