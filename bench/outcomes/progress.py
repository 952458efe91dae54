"""How a run's error changes from block to block: its rate, its record lows and its plateaus."""

import jax.numpy as jnp
from jax import Array

from momentumscan.bench.dynamics.numerics import maximum, select
from momentumscan.bench.outcomes.schedule import Block
from momentumscan.bench.outcomes.state import ErrorHistory
from momentumscan.bench.outcomes.thresholds import DECREASE_RATIO, PLATEAU_FACTOR


def update_error_history(
    errors: ErrorHistory, max_error: Array, latest_error: Array, block_start: Array
) -> ErrorHistory:
    has_dropped = PLATEAU_FACTOR * max_error < errors.plateau_max
    return ErrorHistory(
        last=max_error,
        second_last=errors.last,
        decreasing_count=select(latest_error < DECREASE_RATIO * errors.last, errors.decreasing_count + 1, 0),
        plateau_start=select(has_dropped, block_start, errors.plateau_start),
        plateau_max=select(has_dropped, max_error, maximum(errors.plateau_max, max_error)),
    )


def count_steps_between_maxima(block: Block, is_rising: Array) -> Array:
    """Return the steps from the maximum error of the second block before this one to that of this block.

    A maximum lies at its block's end if the error is rising, and at its start otherwise.
    """
    rising_count = block.end - maximum(block.previous_start, 1)
    return select(
        block.start == 0, block.end, select(is_rising, rising_count, block.start - block.second_previous_start)
    )


def update_record_low_bits(bits: Array, is_record_low: Array) -> Array:
    return (bits + bits + is_record_low.astype(jnp.int32)) & 15


def is_falling(record_low_bits: Array) -> Array:
    """At least two of the last four blocks set a record low, which a run on a plateau seldom does by chance."""
    return (record_low_bits & (record_low_bits - 1)) > 0
