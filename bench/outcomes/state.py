"""What is known about a run: its constants, and the state that the loop carries from block to block."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from jax import Array

from momentumscan.bench.core.columns import Outcome
from momentumscan.bench.dynamics.dynamics import Data, Dynamics, RunParameters, State, StepInputs
from momentumscan.bench.outcomes.running import Totals


class Status(IntEnum):
    """The states of a run. The first five are the outcomes, and the others never reach a table."""

    CONVERGED = Outcome.converged
    CYCLE = Outcome.cycle
    DIVERGED = Outcome.diverged
    CHAOTIC = Outcome.chaotic
    UNDECIDED = Outcome.undecided
    INVALID_START = 5  # the gradient is not finite there
    INVALID_INITIAL_STATE = 6  # the iterate that the method derives from its initial state is not finite
    NEEDS_ROBUST_PROGRAM = 7  # repeat the run with `Dynamics.is_robust`
    REPELLED = 8  # it did not recover from a perturbation: repeat the run without one
    RUNNING = 9
    PERTURBED = 10  # it is running, to test whether the point that it had reached attracts


class SharedInputs(NamedTuple):
    """What all runs have in common."""

    data: Data
    tol: Array  # or the threshold of the goal
    max_iter: Array
    block_table: Array


class InitialValues(NamedTuple):
    """The error, the norm and `max_value` are the larger of x₀'s and x₋₁'s."""

    x: Array
    error: Array
    norm: Array
    value: Array  # of the objective
    max_value: Array
    gradient_norm: Array


@dataclass(frozen=True)
class RunContext:
    """Everything that stays constant during a run."""

    dynamics: Dynamics
    shared: SharedInputs
    parameters: RunParameters
    initial: InitialValues

    def get_inputs(self, step: Array | int = 0) -> StepInputs:
        return StepInputs(self.parameters, self.shared.data, step)

    def get_iterate(self, state: State) -> Array:
        return self.dynamics.iterate(state, self.get_inputs())

    def apply_step(self, state: State, step: Array) -> State:
        return self.dynamics.step(state, self.get_inputs(step))

    @property
    def is_deterministic(self) -> Array:
        return self.dynamics.is_deterministic(self.get_inputs())


class Snapshot(NamedTuple):
    """What is reported of a run. It stops changing once the run has ended or has passed `max_iter`."""

    x: Array
    error: Array
    value: Array | None  # only where the error is a gradient norm
    error_ratio: Array  # the error changed by this factor
    step_count: Array  # in this many steps
    record_low_bits: Array  # one bit for each of the last four blocks: whether it set a record low
    is_decreasing: Array  # whether the last block's maximum error was under DECREASE_RATIO of the one before
    totals: Totals  # of the running metrics


class ErrorHistory(NamedTuple):
    """The maximum errors of past blocks."""

    last: Array
    second_last: Array
    decreasing_count: Array  # consecutive blocks in which it fell below DECREASE_RATIO of the one before
    plateau_start: Array  # the step since which it has not fallen by PLATEAU_FACTOR
    plateau_max: Array  # its maximum since then


class Perturbation(NamedTuple):
    deadline: Array  # the step by which the run must have recovered: 0 before it is perturbed, and −1 if it may not be
    displacement: Array  # over the block before the perturbation


class RunState(NamedTuple):
    method_state: State
    status: Array
    period: Array  # 1 for a run at rest
    last_unconverged_step: Array
    snapshot: Snapshot
    tolerance: Array  # the error that counts as converged
    last_error: Array | None  # at the end of the last block; only where it is too costly to measure twice
    max_iterate_norm: Array  # at the end of any block
    record_low: Array  # of the objective, or of a block's maximum error if the problem states a minimiser
    errors: ErrorHistory
    is_stationary: Array  # whether the last block ended where it started, up to rounding
    max_hidden_norms: list[Array]  # of each leaf of the method's hidden state
    max_speed: Array | None  # the largest displacement per step; only where the error is a gradient norm
    perturbation: Perturbation | None  # only where no theory says whether a limit point attracts

    @property
    def is_active(self) -> Array:
        return self.status >= Status.RUNNING.value


class BlockEndState(NamedTuple):
    method_state: State
    x: Array
    x_norm: Array
    error: Array  # with a goal, the shortfall from it
    value: Array | None  # only where the error is a gradient norm
    max_error: Array  # over the block
    last_unconverged_step: Array
    displacement: Array  # the distance of x from where the block started
    speed: Array  # the displacement per step
    is_stationary: Array
