"""Reduce the running metrics along a run."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from momentumscan.bench.dynamics.dynamics import Dynamics, StepInputs
from momentumscan.bench.dynamics.measuring import compute_metric
from momentumscan.bench.dynamics.numerics import select

type Totals = dict[str, tuple[Array, Array | None]]  # each metric's reduction so far and, for a mean, its term count

_IDENTITIES = {"min": np.inf, "max": -np.inf, "mean": 0, "sum": 0}


def start_totals(dynamics: Dynamics, start: Array, inputs: StepInputs) -> Totals:
    empty = {
        name: (start.dtype.type(_IDENTITIES[reduce]), start.dtype.type(0) if reduce == "mean" else None)
        for name, reduce in dynamics.measures.reductions.items()
    }
    return add_iterate(dynamics, empty, start, inputs, np.True_)


def add_iterate(dynamics: Dynamics, totals: Totals, x: Array, inputs: StepInputs, is_included: Array) -> Totals:
    """Add each metric's value at `x`, if `is_included`, `x` is finite and the value is not NaN."""
    # The offset is 0, or NaN to exclude `x`. Without AVX-512, that is far cheaper than combining several conditions.
    updated, offset = {}, jnp.sum(x * select(is_included, x.dtype.type(0), np.nan))
    for name, (total, count) in totals.items():
        value, reduce = compute_metric(dynamics, name, x, inputs) + offset, dynamics.measures.reductions[name]
        if reduce in ("min", "max"):
            total = select(value < total if reduce == "min" else value > total, value, total)
        else:
            total += select(value == value, value, 0)
        updated[name] = total, None if count is None else count + select(value == value, count.dtype.type(1), 0)
    return updated


def finish_totals(dynamics: Dynamics, totals: Totals, last_values: dict[str, Array]) -> dict[str, Array]:
    """Return the reductions. If a metric was NaN at every step, its sum is 0 and any other reduction is NaN."""
    results = {}
    for name, (total, count) in totals.items():
        is_empty = (
            (total == _IDENTITIES[dynamics.measures.reductions[name]]) & jnp.isinf(total) & jnp.isnan(last_values[name])
        )
        results[name] = select(is_empty, np.nan, total) if count is None else total / count
    return results
