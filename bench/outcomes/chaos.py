"""The chaos search: propagate a tangent on from `max_iter`, and test whether it outgrows the run's own steps.

The tangent starts as the run's own step. Under linear dynamics the two stay equal, so neither slow divergence nor an
unstable direction that the run never enters can be mistaken for chaos.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from momentumscan.bench.dynamics.dynamics import State
from momentumscan.bench.dynamics.numerics import compute_l1_norm, get_epsilon, is_float, maximum, minimum, select
from momentumscan.bench.outcomes.state import RunContext
from momentumscan.bench.outcomes.thresholds import CHAOS_LOG_GROWTH, PLATEAU_FACTOR

CHECK_INTERVAL = 32  # steps
MAX_LOG_SHORTFALL = 4.0  # the search ends if the tangent's logarithm falls this far below the required pace


class ChaosSearch(NamedTuple):
    method_state: State
    tangent: list[Array]  # one for each floating leaf


class ChaosResult(NamedTuple):
    is_undecided: Array
    is_chaotic: Array
    max_tangent_norm: Array  # at any check
    max_step_norm: Array


def start_search(context: RunContext, state: State, is_candidate: Array) -> tuple[ChaosSearch, ChaosResult]:
    next_state, zero = context.apply_step(state, context.shared.max_iter), context.initial.error.dtype.type(0)
    tangent = [new - old for new, old in zip(_get_floats(next_state), _get_floats(state), strict=True)]
    return ChaosSearch(state, tangent), ChaosResult(is_candidate, np.False_, zero, zero)


def advance_search(context: RunContext, step: Array, search: ChaosSearch) -> ChaosSearch:
    def apply_step(state: State) -> tuple[list[Array], State]:
        next_state = context.apply_step(state, step)
        return _get_floats(next_state), next_state

    try:
        _, tangent, next_state = _differentiate(apply_step, search)
    except (TypeError, ValueError, NotImplementedError):
        return search  # without a second derivative there is no evidence, and the run stays undecided
    return ChaosSearch(next_state, tangent)


def check_growth(
    context: RunContext, max_iterate_norm: Array, step: Array, search: ChaosSearch, result: ChaosResult
) -> ChaosResult:
    """Chaotic means max ‖tangent‖ > exp(CHAOS_LOG_GROWTH)·max ‖step‖ within `max_iter` steps, with x bounded."""
    x, x_tangent, _ = _differentiate(lambda state: (context.get_iterate(state), None), search)
    x_norm, tangent_norm = compute_l1_norm(x), compute_l1_norm(x_tangent)
    step_norm = compute_l1_norm(context.get_iterate(context.apply_step(search.method_state, step)) - x)
    max_tangent_norm = maximum(result.max_tangent_norm, select(tangent_norm < jnp.inf, tangent_norm, 0))
    max_step_norm = maximum(result.max_step_norm, step_norm)
    is_moving = max_step_norm > get_epsilon(x) ** 0.5 * maximum(x_norm, minimum(max_iterate_norm, 1))
    is_possible = result.is_undecided & is_moving & (x_norm <= PLATEAU_FACTOR**2 * max_iterate_norm)
    growth, elapsed = max_tangent_norm / max_step_norm, step.astype(x.dtype) / context.shared.max_iter.astype(x.dtype)
    is_on_pace = (elapsed < 1) & (
        growth > jnp.exp((CHAOS_LOG_GROWTH + MAX_LOG_SHORTFALL) * elapsed - MAX_LOG_SHORTFALL)
    )
    is_chaotic = is_possible & (growth > math.exp(CHAOS_LOG_GROWTH))
    is_undecided = is_possible & is_on_pace & ~is_chaotic
    return ChaosResult(is_undecided, result.is_chaotic | is_chaotic, max_tangent_norm, max_step_norm)


def _differentiate(function: Callable[[State], tuple[Any, Any]], search: ChaosSearch) -> Any:
    """Return the first result of `function`, its derivative along the tangent, and the second result."""
    leaves, tree = jax.tree.flatten(search.method_state)

    def apply_to_floats(floats: list[Array]) -> tuple[Any, Any]:
        replacements = iter(floats)
        return function(tree.unflatten([next(replacements) if is_float(leaf) else leaf for leaf in leaves]))

    return jax.jvp(apply_to_floats, (_get_floats(search.method_state),), (search.tangent,), has_aux=True)


def _get_floats(state: State) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(state) if is_float(leaf)]
