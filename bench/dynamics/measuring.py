"""Measure an iterate: the user's metrics, how far it falls short of the goal, and what it cost."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import get_opaque_trace_state

from momentumscan.bench.core.measures import RunningMetric
from momentumscan.bench.core.validation import BadValue
from momentumscan.bench.dynamics.dynamics import Dynamics, RunParameters, State, StepInputs, call
from momentumscan.bench.dynamics.numerics import compute_l2_norm
from momentumscan.bench.dynamics.oracle import Oracle

GOAL_BOUND = "the goal's bound"  # a run carries it among its parameters, whose names have no spaces


def compute_metric(dynamics: Dynamics, name: str, x: Array, inputs: StepInputs) -> Array:
    function, p = dynamics.measures.metrics[name], dynamics.parameters(inputs)
    if isinstance(function, RunningMetric):
        function, p["iteration"] = (
            function.function,
            jnp.asarray(inputs.k).astype(int),
        )  # so that jnp.log of it has the scan's dtype
    assert callable(function)
    try:
        result = jnp.asarray(call(function, p, dynamics.space.unravel(x)), x.dtype)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise BadValue(f"the metric {name} fails: {type(error).__name__}: {cause}") from error
    if result.size != 1:
        raise BadValue(f"the metric {name} must return one number, not an array of shape {result.shape}")
    return result.reshape(())


def compute_metrics(dynamics: Dynamics, x: Array, inputs: StepInputs) -> dict[str, Array]:
    return {name: compute_metric(dynamics, name, x, inputs) for name in dynamics.measures.metrics}


def compute_minimum(dynamics: Dynamics, example: Array, inputs: StepInputs) -> Array | None:
    """Return f*, if the problem states it or its minimiser."""
    p = dynamics.parameters(inputs)
    if "minimum" in p:
        return jnp.asarray(p.minimum, example.dtype)
    if "minimiser" in p:
        return dynamics.oracle(inputs, exact=True).value(jnp.asarray(p.minimiser, example.dtype).reshape(example.shape))
    return None


def add_goal_bound(dynamics: Dynamics, start: Array, threshold: Array, inputs: StepInputs) -> RunParameters:
    """Return a run's parameters, with the bound that its goal sets. A goal for the gap is one for the value."""
    if (goal := dynamics.measures.parsed_goal) is None:
        return inputs.p
    if goal.name == "gap":
        if (minimum := compute_minimum(dynamics, start, inputs)) is None:
            raise BadValue(f"a goal for the gap needs the minimum or the minimiser of {dynamics.problem.name}")
        excess = dynamics.oracle(inputs, exact=True).value(start) - minimum
        threshold = jnp.where(excess > 0, minimum + threshold * excess, jnp.where(threshold > 0, jnp.inf, -jnp.inf))
    return {**inputs.p, GOAL_BOUND: threshold}


def compute_stopping_residual(dynamics: Dynamics, x: Array, inputs: StepInputs) -> Array:
    """Return the residual or, with a goal, the shortfall from the goal, which is 0 once it is met."""
    if (goal := dynamics.measures.parsed_goal) is None:
        return dynamics.residual(x, inputs)
    if goal.name in dynamics.measures.metrics:
        value = compute_metric(dynamics, goal.name, x, inputs)
    else:
        value = (
            compute_l2_norm(dynamics.residual(x, inputs))
            if goal.name == "error"
            else dynamics.oracle(inputs, exact=True).value(x)
        )
    shortfall = goal.sign * (value - inputs.p[GOAL_BOUND])
    return jnp.where(shortfall < 0, 0, shortfall + jnp.finfo(x.dtype).tiny)


def compute_gradient_cost(dynamics: Dynamics, steps: Array, inputs: StepInputs) -> Array:
    """Return the full gradients that so many steps take."""
    if dynamics.method.cost is None:
        return steps * dynamics.gradients_per_step
    return dynamics.method.cost(steps, dynamics.parameters(inputs), _count_rows(inputs))


def count_gradients(dynamics: Dynamics, state: State, inputs: StepInputs) -> float:
    """Return the full gradients in one traced step, or NaN if a loop or a branch decides how many there are."""
    p, outermost, calls = dynamics.parameters(inputs), get_opaque_trace_state(), []

    def record_call(share: float) -> None:
        calls.append(share if get_opaque_trace_state() == outermost else math.nan)

    class CountingOracle(Oracle):
        def value(self, x: Array) -> Array:
            record_call(0)
            return super().value(x)

        def grad(self, x: Array, rows: Array | None = None) -> Array:
            record_call(1 if self.rows is None else jnp.size(self.rows if rows is None else rows) / _count_rows(inputs))
            return super().grad(x, rows)

        def full_grad(self, x: Array) -> Array:
            record_call(1)
            return super().full_grad(x)

    dynamics.method.step(state, CountingOracle(dynamics, inputs, exact=False), p)
    return sum(calls)


def _count_rows(inputs: StepInputs) -> int:
    return next((len(leaf) for leaf in jax.tree.leaves(inputs.data) if leaf.shape), 1)
