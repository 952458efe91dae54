"""The cycle search: step on from an anchor, and test whether all the state that affects the step returns to it.

It has two phases of MAX_PERIOD steps. The first finds the period, or that the run is at rest. In the second, the run
must return to within rounding, and no coordinate may drift. The point farthest from the anchor must recur too: between
two bursts, a run can stay so near the anchor that any lag passes for a period.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from momentumscan.bench.dynamics.dynamics import State
from momentumscan.bench.dynamics.numerics import compute_l1_norm, get_epsilon, maximum, minimum, select
from momentumscan.bench.outcomes.rounding import compute_coordinate_scale, compute_rounding_tolerance
from momentumscan.bench.outcomes.state import RunContext
from momentumscan.bench.outcomes.thresholds import CYCLE_TOLERANCE, MAX_PERIOD, ROUNDING_ULPS


class Range(NamedTuple):
    """Of each coordinate of x, over one phase."""

    low: Array
    high: Array

    @property
    def width(self) -> Array:
        return self.high - self.low


class CycleSearch(NamedTuple):
    method_state: State
    amplitudes: list[Array]  # of x, and of each other floating leaf that affects the step
    x_range: Range
    first_near_lag: Array  # the first lag at which the state was within ε^⅓ of its amplitude
    last_exact_lag: Array  # the last at which it was within CYCLE_TOLERANCE
    has_repeated: Array  # whether it was equal in every bit at any lag
    peak_lag: Array  # the lag before `first_near_lag` at which x was farthest from the anchor
    has_peak_recurred: Array  # whether x was as far again `first_near_lag` steps later


class CycleResult(NamedTuple):
    period: Array  # 1 for a run at rest, and 0 if there is none
    has_repeated: Array
    is_undecided: Array  # whether the run needs another phase
    x_range: Range


def start_search(context: RunContext, anchor: State, is_candidate: Array) -> tuple[CycleSearch, CycleResult]:
    x, *_ = leaves = _get_compared_leaves(context, anchor)
    zero, amplitudes = np.int32(0), [leaf.dtype.type(0) for leaf in leaves]
    search = CycleSearch(anchor, amplitudes, Range(x, x), zero, zero, np.False_, zero, np.False_)
    return search, CycleResult(zero, np.False_, is_candidate, search.x_range)


def advance_search(context: RunContext, anchor: State, lag: Array, search: CycleSearch) -> CycleSearch:
    """Take one step, and compare the state, now `lag` steps after the anchor, with the anchor."""
    state, dependencies = context.apply_step(search.method_state, lag), context.dynamics.dependencies
    is_near = is_exact = dependencies.are_equivalent(anchor, state, compares_floats=False)
    leaves, distances = _get_compared_leaves(context, state), []
    for amplitude, old, new in zip(search.amplitudes, _get_compared_leaves(context, anchor), leaves, strict=True):
        distance = compute_l1_norm(maximum(abs(new - old) - 8 * get_epsilon(new) * abs(old), 0))
        is_near &= distance <= get_epsilon(new) ** (1 / 3) * amplitude
        is_exact &= distance <= CYCLE_TOLERANCE * amplitude
        distances.append(distance)
    has_no_period, x_distance, x_amplitude = search.first_near_lag == 0, distances[0], search.amplitudes[0]
    is_at_peak = x_distance >= (1 - get_epsilon(x_distance) ** (1 / 6)) * x_amplitude
    return CycleSearch(
        method_state=state,
        amplitudes=list(map(maximum, search.amplitudes, distances)),
        x_range=Range(minimum(search.x_range.low, leaves[0]), maximum(search.x_range.high, leaves[0])),
        first_near_lag=select(is_near & has_no_period & (lag <= MAX_PERIOD), lag, search.first_near_lag),
        last_exact_lag=select(is_exact, lag, search.last_exact_lag),
        has_repeated=search.has_repeated | dependencies.are_equivalent(anchor, state),
        peak_lag=select(has_no_period & (x_distance > x_amplitude), lag, search.peak_lag),
        has_peak_recurred=select(lag == search.peak_lag + search.first_near_lag, is_at_peak, search.has_peak_recurred),
    )


def finish_phase(
    context: RunContext, max_iterate_norm: Array, is_first_phase: Array, search: CycleSearch, result: CycleResult
) -> tuple[CycleSearch, CycleResult]:
    x, width, period = context.get_iterate(search.method_state), search.x_range.width, search.first_near_lag
    x_norm, epsilon, exact_lag = compute_l1_norm(x), get_epsilon(x), search.last_exact_lag
    is_at_rest = jnp.all(width <= compute_rounding_tolerance(x, max_iterate_norm)) & (x_norm < jnp.inf)
    # The rounding errors of a large coordinate can make a small one oscillate.
    min_width = maximum(epsilon**0.5 * compute_coordinate_scale(x, max_iterate_norm), 64 * epsilon * x_norm)
    # A cycle that is approached from alternating sides repeats best at a multiple of its period.
    has_returned = (exact_lag > MAX_PERIOD) & (exact_lag >= 2 * period) & (lax.rem(exact_lag, maximum(period, 1)) == 0)
    has_returned &= search.has_peak_recurred
    proven_period = select(has_returned & ~_is_drifting(x, result.x_range, search.x_range), period, 0)
    may_continue = result.is_undecided & is_first_phase & context.is_deterministic
    found_period = select(is_first_phase, is_at_rest.astype(period.dtype), proven_period)
    return search._replace(x_range=Range(x, x)), CycleResult(
        period=select(result.is_undecided, found_period, result.period),
        has_repeated=result.has_repeated | may_continue & search.has_repeated,
        is_undecided=may_continue & jnp.any(width > min_width) & (period > 1),
        x_range=search.x_range,
    )


def _is_drifting(x: Array, first: Range, second: Range) -> Array:
    """In some coordinate, the `second` range leaves the `first` and is no narrower."""
    margin = get_epsilon(x) ** (1 / 3) * first.width + ROUNDING_ULPS * get_epsilon(x) * abs(x)
    has_left = (second.high > first.high + margin) | (second.low < first.low - margin)
    return jnp.any(has_left & (second.width > first.width - margin))


def _get_compared_leaves(context: RunContext, state: State) -> list[Array]:
    x = context.get_iterate(state)
    return [x, *(leaf for leaf in context.dynamics.dependencies.get_live_floats(state) if leaf is not x)]
