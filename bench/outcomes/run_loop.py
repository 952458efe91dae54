"""The loop that takes a run through its blocks and searches. Every engine executes this code.

It is written for one run. An engine advances several runs together, one in each lane, and all its lanes follow the
same control flow: a condition that depends on a run's state passes through `Lanes.count`. Step numbers, and whatever
is computed from them alone, are therefore shared by the lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from momentumscan.bench.dynamics.numerics import is_float, minimum, select
from momentumscan.bench.outcomes import blocks, chaos, cycles, searches
from momentumscan.bench.outcomes.rounding import compute_error_floor
from momentumscan.bench.outcomes.schedule import Block
from momentumscan.bench.outcomes.state import RunContext, RunState, Status
from momentumscan.bench.outcomes.thresholds import MAX_PERIOD


@dataclass(frozen=True)
class Lanes:
    """What the loop needs from an engine."""

    count: Callable[[Array], Array]  # the number of lanes in which a boolean is true
    should_pause: Callable[[Array, Array], Array]  # given the step and the number of active lanes
    is_cancelled: Callable[[Array], Array] = lambda step: np.False_
    wrap_measurement: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function
    resets_inactive: bool = False  # whether runs that have ended get a state of NaN


def advance_run(
    context: RunContext, lanes: Lanes, block_index: Array, run: RunState, *, with_searches: bool = True
) -> RunState:
    """Continue from the start of block `block_index` until all lanes have ended, or `lanes.should_pause`.

    Without searches, a run that cycles or is chaotic ends undecided.
    """

    def run_block(carry: tuple[Array, RunState, Array]) -> tuple[Array, RunState, Array]:
        block_index, run, _ = carry
        block = Block.read(context.shared.block_table, block_index)
        run = _run_steps(context, lanes, block, run)
        if with_searches:
            run = _run_searches(context, lanes, block, run)
        run = searches.mark_undecided_at_max_iter(run, block.end, context.shared.max_iter)
        if context.dynamics.measures.reductions:
            run = _continue_to_max_iter(context, block, run)
        active_count = lanes.count(run.is_active)
        if lanes.resets_inactive:  # a converged run would otherwise decay into subnormal numbers, which are slow
            run = run._replace(
                method_state=_map_trajectory_leaves(context, run.method_state, partial(_reset, run.is_active))
            )
        should_stop = lanes.should_pause(block.end, active_count) | lanes.is_cancelled(block.end)
        return block_index + 1, run, (active_count > 0) & ~should_stop

    final_run: RunState = lax.while_loop(lambda carry: carry[2], run_block, (block_index, run, np.True_))[1]
    return final_run


def _continue_to_max_iter(context: RunContext, block: Block, run: RunState) -> RunState:
    """Undo an early outcome other than overflow or a goal, since a running metric needs every step."""
    is_finite = jnp.all(abs(context.get_iterate(run.method_state)) < jnp.inf)
    must_continue = (run.status <= Status.UNDECIDED.value) & is_finite & (block.end < context.shared.max_iter)
    if context.dynamics.measures.goal:
        must_continue &= run.status != Status.CONVERGED.value
    return run._replace(status=select(must_continue, Status.RUNNING.value, run.status))


def _reset(is_active: Array, leaf: Array) -> Array:
    return select(is_active, leaf, np.nan)


def _flush_subnormals(leaf: Array) -> Array:
    return select(abs(leaf) < float(jnp.finfo(leaf.dtype).tiny), 0, leaf)


def _map_trajectory_leaves(context: RunContext, state: object, function: Callable[[Array], Array]) -> object:
    """Apply `function` to the floating leaves that depend on the start."""
    (leaves, tree), indices = jax.tree.flatten(state), context.dynamics.dependencies.start_dependent_indices
    return tree.unflatten(
        [function(leaf) if i in indices and is_float(leaf) else leaf for i, leaf in enumerate(leaves)]
    )


def _repeat[T](start: Array, stop: Array, body: Callable[[Array, T], T], carry: T) -> T:
    result: T = lax.while_loop(
        lambda c: lax.lt(c[0], stop), lambda c: (lax.add(c[0], np.int32(1)), body(*c)), (start, carry)
    )[1]
    return result


def _run_steps(context: RunContext, lanes: Lanes, block: Block, run: RunState) -> RunState:
    every, (scale, carry) = context.dynamics.every, blocks.start_block(context, block, run)
    measure_error = partial(lanes.wrap_measurement(blocks.measure_error), context, block)

    def take_step(step: Array, carry: blocks.StepCarry) -> blocks.StepCarry:
        if every == 1:  # the error is measured first, so that it can share the step's gradient
            carry = measure_error(step, scale, carry)
        return carry._replace(method_state=context.apply_step(carry.method_state, step))

    def run_interval(index: Array, carry: blocks.StepCarry) -> blocks.StepCarry:
        start = block.start + index * block.interval
        carry = lax.cond(index > 0, partial(measure_error, start, scale), lambda carry: carry, carry)
        return _repeat(start, minimum(start + block.interval, block.end), take_step, carry)

    if every == 1:
        carry = _repeat(block.start, block.end, take_step, carry)
    else:  # `start_block` has recorded the error for the first interval
        carry = _repeat(
            np.int32(0), lax.div(block.end - block.start + block.interval - 1, block.interval), run_interval, carry
        )
    carry = carry._replace(method_state=_map_trajectory_leaves(context, carry.method_state, _flush_subnormals))
    next_run: RunState = lanes.wrap_measurement(blocks.finish_block)(context, block, run, scale, carry)
    return next_run


def _run_searches(context: RunContext, lanes: Lanes, block: Block, run: RunState) -> RunState:
    def get_updated_fields(run: RunState) -> dict[str, Array]:
        return {name: getattr(run, name) for name in ("status", "period", "last_unconverged_step", "tolerance")}

    def search_cycles() -> dict[str, Array]:
        result = _search_cycles(context, lanes, run, may_cycle)
        error_floor = run.tolerance.dtype.type(0)
        if not context.dynamics.measures.goal:
            x = context.get_iterate(run.method_state)
            error_floor = lanes.wrap_measurement(compute_error_floor)(context, x, run.max_iterate_norm)
        return get_updated_fields(searches.apply_cycle_result(run, result, error_floor, block.start))

    may_cycle, may_be_chaotic = searches.find_candidates(context, block, run)
    is_needed = block.is_search_due & (lanes.count(may_cycle) > 0)
    run = run._replace(**lax.cond(is_needed, search_cycles, partial(get_updated_fields, run)))
    if context.dynamics.dependencies.is_affine or context.is_deterministic is False:
        return run
    may_be_chaotic &= run.period == 0
    is_chaotic = lax.cond(
        lanes.count(may_be_chaotic) > 0, partial(_search_chaos, context, lanes, run, may_be_chaotic), lambda: np.False_
    )
    return run._replace(status=select(is_chaotic, Status.CHAOTIC.value, run.status))


def _search_cycles(context: RunContext, lanes: Lanes, run: RunState, is_candidate: Array) -> cycles.CycleResult:
    def run_phase(carry: tuple[Array, cycles.CycleSearch, cycles.CycleResult]) -> tuple[object, ...]:
        first_lag, search, result = carry
        search = _repeat(
            first_lag, first_lag + MAX_PERIOD, partial(cycles.advance_search, context, run.method_state), search
        )
        return first_lag + MAX_PERIOD, *cycles.finish_phase(
            context, run.max_iterate_norm, first_lag == 1, search, result
        )

    carry = np.int32(1), *cycles.start_search(context, run.method_state, is_candidate)
    result: cycles.CycleResult = lax.while_loop(lambda carry: lanes.count(carry[2].is_undecided) > 0, run_phase, carry)[
        2
    ]
    return result


def _search_chaos(context: RunContext, lanes: Lanes, run: RunState, is_candidate: Array) -> Array:
    def run_interval(carry: tuple[Array, chaos.ChaosSearch, chaos.ChaosResult]) -> tuple[object, ...]:
        step, search, result = carry
        search = _repeat(step, end := step + chaos.CHECK_INTERVAL, partial(chaos.advance_search, context), search)
        return end, search, chaos.check_growth(context, run.max_iterate_norm, end, search, result)

    def should_continue(carry: tuple[Array, chaos.ChaosSearch, chaos.ChaosResult]) -> Array:
        return (lanes.count(carry[2].is_undecided) > 0) & ~lanes.is_cancelled(carry[0])

    carry = np.int32(0), *chaos.start_search(context, run.method_state, is_candidate)
    return lax.while_loop(should_continue, run_interval, carry)[2].is_chaotic
