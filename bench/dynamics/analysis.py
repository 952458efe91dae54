"""What a trace of one step reveals about a method on a problem."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from momentumscan.bench.dynamics import measuring
from momentumscan.bench.dynamics.cache import get_or_create
from momentumscan.bench.dynamics.closures import compute_closure_key
from momentumscan.bench.dynamics.dependencies import StateDependencies, find_dependencies
from momentumscan.bench.dynamics.dynamics import Data, Dynamics, RunParameters, State, StepInputs
from momentumscan.bench.dynamics.graph import Graph, Node, Operation, build_graph, compute_fingerprint, get_callbacks
from momentumscan.bench.dynamics.numerics import get_max_epsilon


class CostEstimate(NamedTuple):
    operation_count: int  # roughly, the arithmetic operations
    product_count: int  # the multiplications in matrix products
    max_array_size: int  # of the arrays that each run has for itself


@dataclass(frozen=True)
class StepAnalysis:
    fingerprint: str  # it changes when a function does, or any value that it closes over
    used_parameters: frozenset[str]  # every parameter that is looked up, whether or not it is compiled in
    state_types: State
    step_cost: CostEstimate
    measurement_cost: CostEstimate  # of the error, or of the goal
    max_array_size: int  # of any array that a run has for itself, the metrics' included
    gradients_per_step: float  # known only where there is a goal
    constant_epsilon: float  # the machine epsilon of the coarsest floating type in the gradient
    dependencies: StateDependencies
    callbacks: tuple[Hashable, ...]  # Python functions that the step calls, which the fingerprint does not cover
    derived: dict[Hashable, Any] = field(default_factory=dict)  # a cache for other analyses of the same functions

    @property
    def key(self) -> Hashable:
        """The cache key of compiled code."""
        return self.fingerprint, self.callbacks


def analyze_step(dynamics: Dynamics, parameter_types: RunParameters, data: Data, dtype: str) -> StepAnalysis:
    """Trace the step, unless the same functions with the same captured values have been traced before."""
    problem, method, space = dynamics.problem, dynamics.method, dynamics.space
    key = compute_closure_key((
        (problem.value, problem.grad, problem.penalty, problem.prox, problem.sharpness, problem.rows),
        (method.init, method.step, method.iterate, method.lookahead, method.restarted, method.stable, method.cost),
        (problem.minimiser is None, method.hidden_state, dynamics.is_robust, dtype, vars(dynamics.measures)),
        {name: value for name, value in dynamics.fixed.items() if name.isidentifier()},
        jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), (parameter_types, data)),
        space.describe_structure(),
    ))  # fmt: skip
    trace = cache(partial(_trace_step, dynamics, parameter_types, data, dtype))
    if key is None:
        return trace()
    # A callback runs later, so it must be this scan's own object and not an equal one.
    return get_or_create(("step", key), lambda: None if trace().callbacks else trace()) or trace()


def _trace_step(dynamics: Dynamics, parameter_types: RunParameters, data: Data, dtype: str) -> StepAnalysis:
    method, x = dynamics.method, jax.ShapeDtypeStruct(dynamics.space.shape, dtype)
    inputs, goal = StepInputs(parameter_types, data, np.int32(0)), dynamics.measures.parsed_goal

    def call_every_function(x: Array, previous: Array, inputs: StepInputs) -> tuple[object, ...]:
        state = dynamics.step(dynamics.init(x, previous, inputs), inputs)
        iterate = dynamics.iterate(state, inputs)
        if np.shape(iterate) != x.shape:
            raise ValueError(f"its x has shape {np.shape(iterate)}, but the start has shape {x.shape}")
        if method.lookahead:
            method.lookahead(state, dynamics.parameters(inputs))
        results: tuple[object, ...] = state, dynamics.residual(iterate, inputs), dynamics.is_deterministic(inputs)
        results += dynamics.oracle(inputs, exact=True).value(x), dynamics.has_theory and dynamics.is_stable(inputs)
        if goal:
            bounded = inputs._replace(p=measuring.add_goal_bound(dynamics, x, x.sum(), inputs))
            results += (measuring.compute_stopping_residual(dynamics, x, bounded),)
            results += (method.cost and measuring.compute_gradient_cost(dynamics, x.sum(), inputs),)
        return *results, measuring.compute_metrics(dynamics, x, inputs)

    jaxpr, (state, *_) = jax.make_jaxpr(call_every_function, return_shape=True)(x, x, inputs)
    graph, measures = build_graph(jaxpr), dynamics.measures
    options = (
        list(measures.metrics),
        list(measures.reductions.items()),
        goal and goal[:2],
        measures.final,
        measures.must_stay,
    )
    _check_constant_indices(graph)
    leaf_paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state)]
    fingerprint = compute_fingerprint(graph, (sorted(parameter_types), leaf_paths, method.hidden_state, options))

    def inspect_step() -> StepAnalysis:
        gradient_counts = []

        def get_states(state: State, x: Array, inputs: StepInputs) -> tuple[State, State, Array]:
            is_counted = goal and not method.cost
            gradient_counts.append(measuring.count_gradients(dynamics, state, inputs) if is_counted else math.nan)
            return dynamics.init(x, x, inputs), dynamics.step(state, inputs), dynamics.iterate(state, inputs)

        dependencies, step_graph = find_dependencies(get_states, state, x, inputs)
        bounded = inputs._replace(p={**parameter_types, measuring.GOAL_BOUND: jax.ShapeDtypeStruct((), dtype)})
        measurement = jax.make_jaxpr(partial(measuring.compute_stopping_residual, dynamics))(
            x, bounded if goal else inputs
        )
        return StepAnalysis(
            fingerprint=fingerprint,
            used_parameters=frozenset(),
            state_types=None,
            step_cost=_estimate_cost(step_graph, len(leaf_paths)),
            measurement_cost=_estimate_cost(build_graph(measurement), 1),
            max_array_size=_estimate_cost(graph, 2).max_array_size,
            gradients_per_step=gradient_counts[0],
            constant_epsilon=_find_coarsest_epsilon(build_graph(jax.make_jaxpr(dynamics.gradient)(x, inputs))),
            dependencies=dependencies if method.hidden_state else replace(dependencies, hidden_indices=()),
            callbacks=(),
        )

    analysis, used = get_or_create(("analysis", fingerprint), inspect_step), frozenset(dynamics.used_parameters)
    return replace(analysis, used_parameters=used, state_types=state, callbacks=get_callbacks(graph), derived={})


def _check_constant_indices(graph: Graph) -> None:
    """Raise for a constant index that is out of bounds. JAX would take the nearest element instead."""
    for operation in graph.walk_operations():
        if operation.name == "dynamic_slice":
            operand, *starts = operation.inputs
            for start, length, size in zip(starts, operand.shape, operation.outputs[0].shape, strict=True):
                if size == 1 and start.constant is not None and not 0 <= start.constant < length:
                    index = int(start.constant) - length * bool(start.constant < 0)
                    raise IndexError(f"index {index} out of bounds for an axis of length {length}")


def _find_coarsest_epsilon(graph: Graph) -> float:
    def get_dtype(node: Node) -> np.dtype:
        """JAX widens a NumPy scalar before tracing it. Its value, such as 1.100000023841858, still shows float32."""
        if node.constant is None or node.shape or node.dtype != np.float64 or not abs(node.constant) < 1e38:
            return node.dtype
        narrow = np.float32(node.constant)
        return narrow.dtype if float(narrow) == node.constant != float(str(narrow)) else node.dtype

    return get_max_epsilon(get_dtype(node) for each in graph.walk_operations() for node in each.inputs)


def _estimate_cost(graph: Graph, own_input_count: int) -> CostEstimate:
    """The first `own_input_count` inputs are those that each run has for itself."""

    def count_operations(operation: Operation) -> np.ndarray:
        if inner := [sum(map(count_operations, each.operations), np.zeros(2)) for each in operation.subgraphs]:
            return np.asarray(np.min(inner, 0) if operation.name == "cond" else sum(inner))  # SVRG seldom branches
        if operation.name == "gather":  # a minibatch touches only its own rows
            return np.array([operation.outputs[0].size, 0])
        size, product_count = max((node.size for node in (*operation.inputs, *operation.outputs)), default=0), 0
        if operation.name == "dot_general":
            contracted = (operation.inputs[0].shape[axis] for axis in operation.parameters["dimension_numbers"][0][0])
            product_count = math.prod(contracted) * operation.outputs[0].size
        return np.array([max(size, product_count // 4), product_count])  # products take about four at once

    operation_count, product_count = map(int, sum(map(count_operations, graph.operations), np.zeros(2)))
    max_array_size = max(node.size for node in _find_dependents(graph, graph.inputs[:own_input_count]))
    return CostEstimate(max(1, operation_count), product_count, max_array_size)


def _find_dependents(graph: Graph, inputs: Iterable[Node]) -> Iterator[Node]:
    """Yield `inputs` and the nodes that are computed from them, including those in subgraphs."""
    dependents = set(inputs)
    for operation in graph.operations:
        if not dependents.isdisjoint(operation.inputs):
            dependents.update(operation.outputs)
            for subgraph in operation.subgraphs:  # loops and branches pass their last operands on
                pairs = zip(reversed(subgraph.inputs), reversed(operation.inputs), strict=False)
                yield from _find_dependents(subgraph, [inner for inner, outer in pairs if outer in dependents])
    yield from dependents
