"""The conditions under which a run that is within tolerance has converged."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from momentumscan.bench.dynamics.numerics import compute_l1_norm, get_epsilon, maximum, minimum, select
from momentumscan.bench.outcomes.state import InitialValues
from momentumscan.bench.outcomes.thresholds import (
    EARLY_STOP_ERROR_RATIO,
    HIDDEN_STATE_LAG_FACTOR,
    MIN_CONFIRMATION_STEPS,
    ROUNDING_ULPS,
)


def is_confirmed(arrival_step: Array, step: Array, max_iter: Array, schedule_period: int) -> Array:
    """`arrival_step` ≤ `max_iter`, and `step` ≥ 1.25·`arrival_step` + MIN_CONFIRMATION_STEPS + `schedule_period`."""
    window = (arrival_step >> 2) + (MIN_CONFIRMATION_STEPS + schedule_period - 1)
    return (arrival_step <= max_iter) & (step > arrival_step + window)


def has_slowed(speed: Array, max_speed: Array | None, ratio: Array, is_stationary: Array) -> Array:
    """`speed` ≤ `ratio`·`max_speed`. A gradient also vanishes on a plateau that a run only coasts over."""
    return True if max_speed is None else (speed <= ratio * max_speed) | is_stationary


def is_near_limit(max_error: Array, initial_error: Array, tolerance: Array, tol: Array) -> Array:
    """`max_error` ≤ EARLY_STOP_ERROR_RATIO·min(1, `initial_error`), or the rounding floor has raised `tolerance`."""
    unit = minimum(initial_error, 1)
    return (max_error <= EARLY_STOP_ERROR_RATIO * unit) | (tolerance > tol * unit)


def has_settled(
    old_leaves: Sequence[Array], new_leaves: Sequence[Array], max_norms: Sequence[Array], error_ratio: Array, tol: Array
) -> Array:
    """Each ‖new − old‖ ≤ max(ROUNDING_ULPS·ε, min(`tol`^1.25, HIDDEN_STATE_LAG_FACTOR·`error_ratio`))·max_norm."""
    is_settled = True
    if old_leaves:
        limit = minimum(tol * jnp.sqrt(jnp.sqrt(tol)), HIDDEN_STATE_LAG_FACTOR * error_ratio)
        limit = maximum(ROUNDING_ULPS * get_epsilon(tol), limit)
    for old, new, max_norm in zip(old_leaves, new_leaves, max_norms, strict=True):
        is_settled &= compute_l1_norm(select(new == old, 0, new - old)) <= limit * max_norm
    return is_settled


def has_risen(initial: InitialValues, x: Array, value: Array) -> Array:
    """The objective `value` at `x` exceeds the initial one by more than rounding explains.

    Cancellation inside the objective can exceed any multiple of ε·|value|. It shows as a rise that the initial gradient
    cannot account for, in a run that has barely moved.
    """
    rise, distance, epsilon = value - initial.max_value, compute_l1_norm(x - initial.x), get_epsilon(x)
    is_cancellation = (distance <= epsilon**0.25 * maximum(initial.norm, 1)) & (initial.gradient_norm * distance < rise)
    return (rise > ROUNDING_ULPS * epsilon * abs(initial.max_value)) & ~is_cancellation
