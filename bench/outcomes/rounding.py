"""The rounding floor: how close each coordinate can be expected to come where `tol` is out of reach."""

import jax.numpy as jnp
from jax import Array

from momentumscan.bench.dynamics.numerics import (
    compute_l2_norm,
    get_epsilon,
    make_perturbation_direction,
    maximum,
    minimum,
    select,
)
from momentumscan.bench.outcomes.state import RunContext
from momentumscan.bench.outcomes.thresholds import MIN_ROUNDING_ULPS, PROGRESS_RATIO, ROUNDING_ULPS


def compute_coordinate_scale(x: Array, max_iterate_norm: Array) -> Array:
    """Return sᵢ = max(|xᵢ|, min(1, `max_iterate_norm`))."""
    return maximum(abs(x), minimum(max_iterate_norm, 1))


def compute_rounding_tolerance(x: Array, max_iterate_norm: Array) -> Array:
    """Return ROUNDING_ULPS·ε·sᵢ for each coordinate."""
    return ROUNDING_ULPS * get_epsilon(x) * compute_coordinate_scale(x, max_iterate_norm)


def compute_error_floor(context: RunContext, x: Array, max_iterate_norm: Array) -> Array:
    """Return the error that rounding explains in a run at rest at `x`, or 0 unless it explains every coordinate's."""
    dynamics, inputs, initial_error = context.dynamics, context.get_inputs(), context.initial.error
    residual, floor = dynamics.compute_residual(x, inputs), compute_rounding_tolerance(x, max_iterate_norm)
    if dynamics.problem.minimiser is None:
        floor = abs(dynamics.compute_residual(x + floor * make_perturbation_direction(x), inputs) - residual)
    elif dynamics.constant_epsilon > get_epsilon(x):
        # Coarse constants displace the true minimiser from the stated one. The gradients show whether x is the former.
        at_x, at_stated = (compute_l2_norm(dynamics.compute_gradient_mapping(y, inputs)) for y in (x, x - residual))
        floor = select(at_x < PROGRESS_RATIO * at_stated, floor * (dynamics.constant_epsilon / get_epsilon(x)), floor)
    # A run that never moved gives no evidence of convergence, so the floor is lower if the run started near it.
    progress = minimum(PROGRESS_RATIO * initial_error / compute_l2_norm(floor), 1)
    floor *= maximum(progress, MIN_ROUNDING_ULPS / ROUNDING_ULPS)
    excess = compute_l2_norm(maximum(jnp.abs(residual) - floor, 0))
    return select(excess <= context.shared.tol * minimum(initial_error, 1), compute_l2_norm(floor), 0)
