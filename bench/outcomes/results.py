"""The columns of a run that has ended."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from momentumscan.bench.core.columns import REASONS
from momentumscan.bench.dynamics import measuring
from momentumscan.bench.dynamics.numerics import compute_l1_norm, compute_l2_norm, select
from momentumscan.bench.outcomes.convergence import has_risen
from momentumscan.bench.outcomes.divergence import is_far_out
from momentumscan.bench.outcomes.progress import is_falling
from momentumscan.bench.outcomes.running import finish_totals
from momentumscan.bench.outcomes.state import RunContext, RunState, Status
from momentumscan.bench.outcomes.thresholds import WORSE_MARGIN

FINAL_ITERATE = "(final)"  # the flattened iterate; the brackets keep the name apart from any metric's

type RunResult = dict[str, Array]  # by column; "outcome" holds a `Status`


def compute_result(context: RunContext, run: RunState) -> RunResult:
    dynamics, inputs, snapshot, initial = context.dynamics, context.get_inputs(), run.snapshot, context.initial
    value = dynamics.oracle(inputs, exact=True).value(snapshot.x) if snapshot.value is None else snapshot.value
    status, is_worse = _decide_outcome(context, run, value)
    reason = np.int32(REASONS.index("level"))
    for applies, name in (
        (is_falling(snapshot.record_low_bits), "falling"),
        (run.period == 1, "resting"),
        (is_worse, "worse"),
    ):
        reason = select(applies, REASONS.index(name), reason)
    # A run can overflow within one block, after its error fell in the last block that was measured.
    error_ratio = select((status == Status.DIVERGED.value) & (snapshot.error_ratio <= 1), np.nan, snapshot.error_ratio)
    rate = jnp.exp(jnp.log(error_ratio) / snapshot.step_count.astype(error_ratio.dtype))
    result = {
        "outcome": status.astype(np.int8),
        "iterations": run.last_unconverged_step + 1,
        "period": run.period,
        "error": snapshot.error,
        "rate": select(status == Status.CYCLE.value, 1, rate),
        "value": value,
        "reason": reason.astype(np.int8),
    }
    if dynamics.problem.minimiser is None:
        result["first_value"] = initial.value
    if dynamics.measures.goal:
        result["error"] = compute_l2_norm(dynamics.residual(snapshot.x, inputs))
        result["gradients"] = measuring.compute_gradient_cost(
            dynamics, result["iterations"].astype(value.dtype), inputs
        )
    if dynamics.measures.final:
        result[FINAL_ITERATE] = snapshot.x.reshape(-1)
    metrics = measuring.compute_metrics(dynamics, snapshot.x, inputs)
    return result | metrics | finish_totals(dynamics, snapshot.totals, metrics)


def _decide_outcome(context: RunContext, run: RunState, value: Array) -> tuple[Array, Array]:
    """Apply the rules that need the final objective `value`. Return the status, and whether the run is `worse`."""
    dynamics, initial, snapshot, status = context.dynamics, context.initial, run.snapshot, run.status
    is_worse, goal = value > initial.value + WORSE_MARGIN * abs(initial.value), dynamics.measures.parsed_goal
    # `sharpness` implies convexity, and a goal other than the error is the user's own definition of success.
    if not dynamics.problem.sharpness and (goal is None or goal.name == "error"):
        is_rejected = (status == Status.CONVERGED.value) & has_risen(initial, snapshot.x, value)
        status, is_worse = select(is_rejected, Status.UNDECIDED.value, status), is_worse | is_rejected
    is_far = is_far_out(compute_l1_norm(snapshot.x), snapshot.error, snapshot.value, initial)
    has_diverged = (status == Status.UNDECIDED.value) & is_far & ~snapshot.is_decreasing
    needs_value = status <= Status.UNDECIDED.value
    if dynamics.problem.minimiser is not None or goal:
        needs_value &= status != Status.CONVERGED.value  # f may have no value there, as x·log x at 0
    return select(has_diverged | needs_value & ~(abs(value) < jnp.inf), Status.DIVERGED.value, status), is_worse
