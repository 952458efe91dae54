"""What is recorded at each step, and how the rules are applied at the end of a block.

With a goal, the error is the shortfall from it. A run has then converged at the first measured step that meets the
goal, and is reported as it was at that step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from momentumscan.bench.dynamics.dynamics import Dynamics, RunParameters, State, StepInputs
from momentumscan.bench.dynamics.measuring import add_goal_bound, compute_stopping_residual
from momentumscan.bench.dynamics.numerics import compute_l1_norm, compute_l2_norm, maximum, minimum, select
from momentumscan.bench.outcomes import attraction, convergence, divergence, progress, running
from momentumscan.bench.outcomes.rounding import compute_rounding_tolerance
from momentumscan.bench.outcomes.schedule import Block
from momentumscan.bench.outcomes.state import (
    BlockEndState,
    ErrorHistory,
    InitialValues,
    Perturbation,
    RunContext,
    RunState,
    SharedInputs,
    Snapshot,
    Status,
)
from momentumscan.bench.outcomes.thresholds import (
    DECREASE_RATIO,
    DECREASING_BLOCK_COUNT,
    MIN_CONFIRMATION_STEPS,
    PROGRESS_RATIO,
)
from momentumscan.methods.method import get_position

MAX_UNSCALED_ERROR = 1e100  # the squares of float64 errors stay within range from initial errors of 1/this to this


class ErrorScale(NamedTuple):
    """If `is_squared`, steps compare (weight·error)², which needs no square root. The weight keeps it within range."""

    tolerance: Array
    is_squared: bool = False
    weight: Array | None = None


class StepCarry(NamedTuple):
    method_state: State
    last_unconverged_step: Array
    max_error: Array
    squared_error_sum: Array | None  # only under noise
    goal_x: Array | None  # only with a goal: the first iterate that met it
    totals: running.Totals


def initialize_run(
    dynamics: Dynamics,
    shared: SharedInputs,
    parameters: RunParameters,
    start: Array,
    previous: Array | None,
    may_perturb: Array,
) -> tuple[RunParameters, InitialValues, RunState]:
    """Return the parameters with the goal's bound, and the run at step 0. Without `previous` it starts from rest."""
    has_goal, inputs = dynamics.measures.goal is not None, StepInputs(parameters, shared.data, 0)
    inputs = inputs._replace(p=add_goal_bound(dynamics, start, shared.tol, inputs))
    state = dynamics.init(start, start if previous is None else previous, inputs)
    error = start_error = compute_l2_norm(compute_stopping_residual(dynamics, start, inputs))
    norm, compute_value = compute_l1_norm(start), dynamics.make_oracle(inputs, exact=True).value
    value = max_value = compute_value(start)
    if previous is not None:
        norm, max_value = maximum(norm, compute_l1_norm(previous)), maximum(value, compute_value(previous))
        if not has_goal:
            error = maximum(error, compute_l2_norm(compute_stopping_residual(dynamics, previous, inputs)))
    gradient_norm = compute_l1_norm(dynamics.compute_gradient(start, inputs))
    zero, tracks_value = start.dtype.type(0), dynamics.problem.minimiser is None and not has_goal
    tracked_value = value if tracks_value else None
    status, one = np.int32(Status.RUNNING), np.int32(1)
    if _squares_unscaled_errors(dynamics, start.dtype):
        is_extreme = (error > MAX_UNSCALED_ERROR) | (error > 0) & (error < 1 / MAX_UNSCALED_ERROR)
        status = select(is_extreme, Status.NEEDS_ROBUST_PROGRAM.value, status)
    if dynamics.method.iterate is not get_position:
        is_valid = compute_l1_norm(dynamics.get_iterate(state, inputs)) < jnp.inf
        status = select(is_valid, status, Status.INVALID_INITIAL_STATE.value)
    totals = running.start_totals(dynamics, start, inputs)
    perturbation = Perturbation(may_perturb.astype(np.int32) - 1, zero)
    return inputs.p, InitialValues(start, error, norm, value, max_value, gradient_norm), RunState(
        method_state=state,
        status=select(gradient_norm < jnp.inf, status, Status.INVALID_START.value),
        period=np.int32(0),
        last_unconverged_step=np.int32(-1),
        snapshot=Snapshot(start, error, tracked_value, zero * np.nan, one, one, np.False_, totals),
        tolerance=zero if has_goal else shared.tol * minimum(error, 1),
        last_error=None if dynamics.every == 1 else start_error,
        max_iterate_norm=norm,
        record_low=value if tracks_value else error,
        errors=ErrorHistory(error, error, np.int32(DECREASING_BLOCK_COUNT), np.int32(0), error),
        is_stationary=np.False_,
        max_hidden_norms=list(map(compute_l1_norm, dynamics.dependencies.get_hidden_leaves(state))),
        max_speed=zero if tracks_value else None,
        perturbation=perturbation if attraction.needs_perturbation(dynamics) else None,
    )  # fmt: skip


def _squares_unscaled_errors(dynamics: Dynamics, dtype: np.dtype) -> bool:
    measures_every_error = dynamics.measures.goal is None and dynamics.every == 1
    return measures_every_error and dynamics.space.dim > 1 and dtype == np.float64 and not dynamics.is_robust


def start_block(context: RunContext, block: Block, run: RunState) -> tuple[ErrorScale, StepCarry]:
    dynamics, zero, scale = context.dynamics, run.tolerance.dtype.type(0), ErrorScale(run.tolerance)
    measures_every_error = dynamics.measures.goal is None and dynamics.every == 1
    if _squares_unscaled_errors(dynamics, zero.dtype):
        scale = ErrorScale(jnp.square(run.tolerance), is_squared=True)
    elif measures_every_error and dynamics.space.dim > 1:
        geometric_mean = jnp.sqrt(context.initial.error) * jnp.sqrt(run.tolerance)
        weight = 1 / select(geometric_mean > 0, geometric_mean, 1)
        scale = ErrorScale(jnp.square(weight * run.tolerance), True, weight)
    squared_error_sum = zero if measures_every_error and context.is_deterministic is not True else None
    goal_x = context.get_iterate(run.method_state) if dynamics.measures.goal else None
    if dynamics.measures.must_stay:
        goal_x = select(_is_at_goal(block.start, run.last_unconverged_step), run.snapshot.x, goal_x)
    carry = StepCarry(run.method_state, run.last_unconverged_step, zero, squared_error_sum, goal_x, run.snapshot.totals)
    if run.last_error is not None:
        carry = _record_error(dynamics, block, block.start, scale, carry, run.last_error)
    return scale, carry


def measure_error(context: RunContext, block: Block, step: Array, scale: ErrorScale, carry: StepCarry) -> StepCarry:
    x = context.get_iterate(carry.method_state)
    residual = compute_stopping_residual(context.dynamics, x, context.get_inputs())
    weighted = residual if scale.weight is None else scale.weight * residual
    error = jnp.sum(jnp.square(weighted)) if scale.is_squared else compute_l2_norm(residual)
    if carry.squared_error_sum is not None:
        carry = carry._replace(squared_error_sum=carry.squared_error_sum + jnp.sum(jnp.square(residual)))
    if carry.goal_x is not None:
        carry = carry._replace(goal_x=select(_is_at_goal(step, carry.last_unconverged_step), carry.goal_x, x))
    if carry.totals:  # the last block's end has counted this block's first step
        carry = carry._replace(totals=_add_to_totals(context, step, x, carry, step > block.start))
    return _record_error(context.dynamics, block, step, scale, carry, error)


def _add_to_totals(context: RunContext, step: Array, x: Array, carry: StepCarry, is_included: Array) -> running.Totals:
    if carry.goal_x is not None:
        is_included &= ~_is_at_goal(step, carry.last_unconverged_step)
    return running.add_iterate(context.dynamics, carry.totals, x, context.get_inputs(step), is_included)


def _is_at_goal(step: Array, last_unconverged_step: Array) -> Array:
    """Whether the goal was met at the last measurement before `step`."""
    return last_unconverged_step < step - 1


def _has_met_goal(dynamics: Dynamics, step: Array, last_unconverged_step: Array) -> Array:
    """Whether the goal was met before `step`, for long enough if it must stay. It then counts at all later steps."""
    arrival_step = last_unconverged_step + 1
    return step - arrival_step > (arrival_step + MIN_CONFIRMATION_STEPS if dynamics.measures.must_stay else 0)


def _record_error(
    dynamics: Dynamics, block: Block, step: Array, scale: ErrorScale, carry: StepCarry, error: Array
) -> StepCarry:
    """Apply the error measured at `step` to steps `step` through `step + block.interval - 1`."""
    is_within = error <= scale.tolerance
    if carry.goal_x is not None:
        is_within |= _has_met_goal(dynamics, step, carry.last_unconverged_step)
    last_step = step if dynamics.every == 1 else minimum(step + block.interval, block.end) - 1
    return carry._replace(
        last_unconverged_step=select(is_within, carry.last_unconverged_step, last_step),
        max_error=maximum(carry.max_error, error),
    )


def finish_block(context: RunContext, block: Block, run: RunState, scale: ErrorScale, carry: StepCarry) -> RunState:
    """Return the run at the end of the block, with its new status."""
    dynamics = context.dynamics
    inputs = context.get_inputs()
    step_count = (block.end - block.start).astype(run.tolerance.dtype)
    start_x, x = context.get_iterate(run.method_state), context.get_iterate(carry.method_state)
    change, max_error = abs(x - start_x), jnp.sqrt(carry.max_error) if scale.is_squared else carry.max_error
    end = BlockEndState(
        method_state=carry.method_state,
        x=x,
        x_norm=compute_l1_norm(x),
        error=compute_l2_norm(compute_stopping_residual(dynamics, x, inputs)),
        value=None if run.max_speed is None else dynamics.make_oracle(inputs, exact=True).value(x),
        max_error=max_error if scale.weight is None else max_error / scale.weight,
        last_unconverged_step=carry.last_unconverged_step,
        displacement=(displacement := jnp.sum(change)),
        speed=displacement / step_count,
        is_stationary=jnp.all(change <= compute_rounding_tolerance(x, run.max_iterate_norm)),
    )
    # The first block's maximum may be the initial error, which shows no progress.
    latest_error = select(block.start == 0, end.error, end.max_error)
    score = latest_error if end.value is None else end.value
    record_low_bits = progress.update_record_low_bits(run.snapshot.record_low_bits, score < run.record_low)
    totals = carry.totals and _add_to_totals(context, block.end, x, carry, np.True_)
    trend = record_low_bits, end.max_error < DECREASE_RATIO * run.errors.last, totals
    if carry.goal_x is not None:
        goal_x = select(_is_at_goal(block.end, carry.last_unconverged_step), carry.goal_x, x)
        snapshot = Snapshot(goal_x, end.error, None, run.snapshot.error_ratio, run.snapshot.step_count, *trend)
    else:
        error = end.error
        if carry.squared_error_sum is not None:
            error = select(context.is_deterministic, error, jnp.sqrt(carry.squared_error_sum / step_count))
        rate = _estimate_rate(block, run, end, latest_error, context.initial.error)
        snapshot = Snapshot(x, error, end.value, *rate, *trend)

    # Lanes advance together, so a run that has ended keeps stepping. Its results must not change.
    is_running = run.status == Status.RUNNING.value
    is_reported = is_running & (block.end <= context.shared.max_iter)
    hidden_norms = map(compute_l1_norm, dynamics.dependencies.get_hidden_leaves(end.method_state))
    max_hidden_norms = list(map(maximum, run.max_hidden_norms, hidden_norms))
    next_run = run._replace(
        method_state=end.method_state,
        status=select(is_running, _decide_status(context, block, run, end, max_hidden_norms), run.status),
        period=select(is_reported, 0, run.period),
        last_unconverged_step=select(is_running, end.last_unconverged_step, run.last_unconverged_step),
        snapshot=jax.tree.map(lambda new, old: select(is_reported, new, old), snapshot, run.snapshot),
        last_error=None if run.last_error is None else end.error,
        max_iterate_norm=maximum(run.max_iterate_norm, end.x_norm),
        record_low=minimum(run.record_low, score),
        errors=progress.update_error_history(run.errors, end.max_error, latest_error, block.start),
        is_stationary=end.is_stationary,
        max_hidden_norms=max_hidden_norms,
        max_speed=None if run.max_speed is None else maximum(run.max_speed, end.speed),
    )
    return next_run if run.perturbation is None else _update_perturbation(context, block, run, end, next_run)


def _estimate_rate(
    block: Block, run: RunState, end: BlockEndState, latest_error: Array, initial_error: Array
) -> tuple[Array, Array]:
    """Compare this block's maximum error with the second before it, unless it is at the tolerance or rounding floor."""
    error_ratio = latest_error / run.errors.second_last
    step_count = progress.count_steps_between_maxima(block, end.max_error > run.errors.second_last)
    is_at_floor = end.is_stationary & (end.max_error <= PROGRESS_RATIO * initial_error)
    is_informative = (end.max_error > run.tolerance) & (error_ratio < jnp.inf) & ~is_at_floor
    return (
        select(is_informative, error_ratio, run.snapshot.error_ratio),
        select(is_informative, step_count, run.snapshot.step_count),
    )


def _decide_status(
    context: RunContext, block: Block, run: RunState, end: BlockEndState, max_hidden_norms: list[Array]
) -> Array:
    """Apply the rules in order. Each overrides those before it."""
    dynamics, max_iter, initial = context.dynamics, context.shared.max_iter, context.initial
    is_out_of_steps = block.is_last | (block.end > max_iter) & (end.last_unconverged_step >= max_iter)
    rules = [(is_out_of_steps, Status.UNDECIDED)]
    if not dynamics.measures.goal:
        rules += _list_convergence_rules(context, block, run, end, max_hidden_norms)

    has_diverged = ~(end.x_norm < jnp.inf)
    if dynamics.growth_proves_divergence:
        is_growing = divergence.is_growth_sustained(end.max_error, run.errors, initial.error) & context.is_deterministic
        has_diverged |= is_growing & divergence.is_far_out(end.x_norm, end.error, end.value, initial)
    rules.append((has_diverged & (block.end <= max_iter), Status.DIVERGED))
    if not (dynamics.problem.grad or dynamics.is_robust):
        rules.append(
            (divergence.is_nan_without_growth(end.x_norm, end.max_error, initial.error), Status.NEEDS_ROBUST_PROGRAM)
        )
    if dynamics.measures.goal:
        has_met_goal = _has_met_goal(dynamics, block.end, end.last_unconverged_step)
        if dynamics.measures.must_stay:
            rules.append((has_met_goal & (end.last_unconverged_step < max_iter), Status.CONVERGED))
        else:
            rules.append((has_met_goal | (end.error == 0), Status.CONVERGED))
    status = np.int32(Status.RUNNING)
    for applies, new_status in rules:
        is_repeated = dynamics.is_screening and new_status == Status.CONVERGED
        status = select(applies, Status.NEEDS_ROBUST_PROGRAM.value if is_repeated else new_status.value, status)
    return status


def _list_convergence_rules(
    context: RunContext, block: Block, run: RunState, end: BlockEndState, max_hidden_norms: list[Array]
) -> list[tuple[Array, Status]]:
    dynamics, (_, tol, max_iter, _), initial_error = context.dynamics, context.shared, context.initial.error
    dependencies, arrival_step = dynamics.dependencies, end.last_unconverged_step + 1
    is_confirmed = convergence.is_confirmed(arrival_step, block.end, max_iter, dependencies.schedule_period)
    is_confirmed &= end.error <= run.tolerance
    has_slowed = convergence.has_slowed(end.speed, run.max_speed, 0.5, end.is_stationary)
    # A block within tolerance that ends exactly as it started will repeat for ever.
    is_fixed_point = (arrival_step <= minimum(block.start, max_iter)) & context.is_deterministic
    is_fixed_point &= dependencies.are_equivalent(run.method_state, end.method_state)
    rules = [(is_fixed_point | (block.end >= max_iter) & is_confirmed & has_slowed, Status.CONVERGED)]
    if not dynamics.may_stop_early:
        return rules

    old_leaves, new_leaves = map(dependencies.get_hidden_leaves, (run.method_state, end.method_state))
    may_stop = is_confirmed & context.is_deterministic
    may_stop &= convergence.is_near_limit(end.max_error, initial_error, run.tolerance, tol)
    may_stop &= convergence.has_slowed(end.speed, run.max_speed, jnp.sqrt(tol), end.is_stationary)
    may_stop &= convergence.has_settled(old_leaves, new_leaves, max_hidden_norms, end.max_error / initial_error, tol)
    if run.perturbation is None:
        return [(may_stop & dynamics.is_stable(context.get_inputs()), Status.CONVERGED), *rules]
    # Recovering can take as long as arriving did, so in the second half of its budget a run continues unperturbed.
    may_perturb = (run.perturbation.deadline == 0) & (block.end <= max_iter >> 1) & (end.displacement > 0)
    return [(may_stop & may_perturb, Status.PERTURBED), *rules]


def _update_perturbation(
    context: RunContext, block: Block, run: RunState, end: BlockEndState, next_run: RunState
) -> RunState:
    """Perturb a run that has just been selected for it, and decide one that was perturbed earlier."""
    assert run.perturbation
    deadline, displacement = run.perturbation
    was_perturbed = run.status == Status.PERTURBED.value
    is_selected = (next_run.status == Status.PERTURBED.value) & ~was_perturbed
    has_recovered = attraction.has_recovered(run.snapshot.x, displacement, context.get_iterate(run.method_state), end.x)
    is_repelled = (block.end >= deadline) | ~(end.displacement < jnp.inf)
    status = select(has_recovered, Status.CONVERGED.value, select(is_repelled, Status.REPELLED.value, run.status))
    return next_run._replace(
        method_state=attraction.perturb_state(
            context.dynamics.dependencies, run.method_state, end.method_state, is_selected
        ),
        status=select(was_perturbed, status, next_run.status),
        perturbation=Perturbation(
            select(is_selected, minimum(4 * block.end + 64, context.shared.max_iter), deadline),
            select(is_selected, end.displacement, displacement),
        ),
    )
