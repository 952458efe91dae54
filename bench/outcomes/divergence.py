"""The conditions for divergence. No distance proves it alone: a steep wall can throw a run far out, and it returns."""

import jax.numpy as jnp
from jax import Array

from momentumscan.bench.dynamics.numerics import maximum
from momentumscan.bench.outcomes.state import ErrorHistory, InitialValues
from momentumscan.bench.outcomes.thresholds import DIVERGENCE_FACTOR, GROWTH_FACTOR


def is_far_out(x_norm: Array, error: Array, value: Array | None, initial: InitialValues) -> Array:
    """`x_norm` and either `error` or |`value`| exceed DIVERGENCE_FACTOR·max(1, their initial values)."""
    is_high = ~(error <= DIVERGENCE_FACTOR * maximum(initial.error, 1))
    if value is not None:  # a gradient may be bounded
        is_high |= abs(value) > DIVERGENCE_FACTOR * maximum(abs(initial.value), 1)
    return is_high & (x_norm > DIVERGENCE_FACTOR * maximum(initial.norm, 1))


def is_growth_sustained(max_error: Array, errors: ErrorHistory, initial_error: Array) -> Array:
    """The maximum error grew by GROWTH_FACTOR in each of two blocks, from over 100·max(1, `initial_error`)."""
    is_growing = (max_error >= GROWTH_FACTOR * errors.last) & (errors.last >= GROWTH_FACTOR * errors.second_last)
    return is_growing & (errors.second_last > 100 * maximum(initial_error, 1))


def is_nan_without_growth(x_norm: Array, max_error: Array, initial_error: Array) -> Array:
    """x is NaN although `max_error` < √DIVERGENCE_FACTOR·max(1, `initial_error`), as from autodiff of a norm at 0."""
    return jnp.isnan(x_norm) & (max_error < DIVERGENCE_FACTOR**0.5 * maximum(initial_error, 1))
