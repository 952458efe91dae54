"""Test whether the point at which a run has come to rest attracts, so that the run cannot leave it later.

A run can stay within tolerance of a saddle for a long time. Where no theory excludes that, the run's result is saved
and its state is perturbed. It has converged if it then returns to the saved point.
"""

import jax
import jax.numpy as jnp
from jax import Array

from momentumscan.bench.dynamics.dependencies import StateDependencies
from momentumscan.bench.dynamics.dynamics import Dynamics, State
from momentumscan.bench.dynamics.numerics import (
    compute_l1_norm,
    get_epsilon,
    is_float,
    make_perturbation_direction,
    maximum,
    select,
)
from momentumscan.bench.outcomes.thresholds import PERTURBATION_FACTOR, RECOVERY_FACTOR


def needs_perturbation(dynamics: Dynamics) -> bool:
    return dynamics.may_stop_early and not dynamics.has_theory and not dynamics.measures.goal


def perturb_state(dependencies: StateDependencies, old_state: State, state: State, is_selected: Array) -> State:
    """Move each leaf that affects the step by PERTURBATION_FACTOR times its change since `old_state`."""
    leaves, tree = jax.tree.flatten(state)
    for index, old in enumerate(jax.tree.leaves(old_state)):
        if index in dependencies.live_indices and is_float(new := leaves[index]):
            uncertainty = _compute_uncertainty(new, compute_l1_norm(new - old))
            offset = PERTURBATION_FACTOR * uncertainty * make_perturbation_direction(new)
            leaves[index] = select(is_selected, new + offset, new)
    return tree.unflatten(leaves)


def has_recovered(saved_x: Array, displacement: Array, start_x: Array, end_x: Array) -> Array:
    """|`end_x` − `saved_x`| ≤ RECOVERY_FACTOR·`displacement` in every coordinate.

    An orbit may pass the point by chance, so the block's `start_x` must also be within a tenth of the perturbation.
    """
    uncertainty = _compute_uncertainty(saved_x, displacement)
    is_back = abs(end_x - saved_x) <= RECOVERY_FACTOR * uncertainty
    return jnp.all(is_back & (abs(start_x - saved_x) <= PERTURBATION_FACTOR / 10 * uncertainty))


def _compute_uncertainty(leaf: Array, displacement: Array) -> Array:
    """Return how precisely each element's limit is known. It is 0 for a leaf that did not move."""
    return select(displacement > 0, maximum(4 * get_epsilon(leaf) * abs(leaf), displacement), 0)
