"""Which runs are searched for rest, a cycle or chaos, and what follows. A search costs 64 steps or more."""

from jax import Array

from momentumscan.bench.dynamics.numerics import get_epsilon, maximum, minimum, select
from momentumscan.bench.outcomes.cycles import CycleResult
from momentumscan.bench.outcomes.progress import is_falling
from momentumscan.bench.outcomes.schedule import Block
from momentumscan.bench.outcomes.state import RunContext, RunState, Status
from momentumscan.bench.outcomes.thresholds import DECREASING_BLOCK_COUNT, PLATEAU_FACTOR


def find_candidates(context: RunContext, block: Block, run: RunState) -> tuple[Array, Array]:
    """Return whether to search for a cycle or rest, and whether to search for chaos if neither is found.

    On a cycle all blocks have the same maximum error, so before `max_iter` only such runs and stationary ones qualify.
    """
    last, second_last, is_deterministic = run.errors.last, run.errors.second_last, context.is_deterministic
    is_unconverged = (run.status == Status.RUNNING.value) & (run.last_unconverged_step >= block.start)
    is_steady = (abs(last - second_last) <= get_epsilon(last) ** (1 / 3) * last) & (block.start > 0)
    is_stalled = (block.end == context.shared.max_iter) & (run.errors.decreasing_count < DECREASING_BLOCK_COUNT)
    is_on_plateau = (last < PLATEAU_FACTOR * second_last) & (second_last < PLATEAU_FACTOR * last)
    may_rest = run.is_stationary & ((last >= second_last) | is_stalled)
    may_be_chaotic = is_stalled & is_on_plateau & ~(is_falling(run.snapshot.record_low_bits) | run.is_stationary)
    return (
        is_unconverged & (may_rest | is_deterministic & (is_steady | is_stalled)),
        is_unconverged & is_deterministic & may_be_chaotic,
    )


def apply_cycle_result(run: RunState, result: CycleResult, error_floor: Array, block_start: Array) -> RunState:
    """Label a cycle. A run at rest at its `error_floor` gets that as its tolerance, and continues like any other."""
    is_at_rest, errors = (result.period == 1) & run.is_stationary, run.errors
    error_floor = select(is_at_rest, error_floor, 0)
    is_at_floor = (error_floor > 0) & (errors.last <= error_floor)
    arrival_step = select(errors.plateau_max <= error_floor, errors.plateau_start, block_start)
    floor_tolerance = maximum(run.tolerance, minimum(error_floor, PLATEAU_FACTOR * errors.plateau_max))
    is_stuck = is_at_rest & result.has_repeated & (error_floor == 0) & ~(run.snapshot.error <= run.tolerance)
    is_cycle = result.period > 1
    return run._replace(
        status=select(is_cycle, Status.CYCLE.value, select(is_stuck, Status.UNDECIDED.value, run.status)),
        period=select(is_at_rest | is_cycle, result.period, run.period),
        last_unconverged_step=select(is_at_floor, arrival_step - 1, run.last_unconverged_step),
        tolerance=select(is_at_floor, floor_tolerance, run.tolerance),
    )


def mark_undecided_at_max_iter(run: RunState, step: Array, max_iter: Array) -> RunState:
    """A run that is outside tolerance at `max_iter` and at the step before cannot converge in time."""
    is_unconverged = (run.last_unconverged_step == step - 1) & ~(run.snapshot.error <= run.tolerance)
    is_too_late = (run.status == Status.RUNNING.value) & (step == max_iter) & is_unconverged
    return run._replace(status=select(is_too_late, Status.UNDECIDED.value, run.status))
