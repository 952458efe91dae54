"""What each leaf of a method's state depends on and affects, derived from the traced step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from momentumscan.bench.dynamics.graph import Graph, Node, Operation, build_graph
from momentumscan.bench.dynamics.numerics import is_float

type State = object  # any pytree of arrays
type Sources = frozenset[int]  # indices of a graph's inputs, and possibly _MARKED

MAX_SCHEDULE_PERIOD = 1 << 20  # a longer cyclic schedule counts as one that never repeats
_MARKED = -1
_IDENTITY_PRIMITIVES = ("copy", "convert_element_type")
_LINEAR_PRIMITIVES = frozenset(
    """add add_any broadcast_in_dim concatenate convert_element_type copy neg pad reduce_sum reshape rev slice split
    squeeze stack sub transpose unstack""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class StateDependencies:
    """Leaves are identified by their indices in the flattened state."""

    live_indices: tuple[int, ...] = ()  # leaves that can ever affect x
    start_dependent_indices: tuple[int, ...] = ()  # those of them that depend smoothly on the start
    hidden_indices: tuple[int, ...] = ()  # those of them that are not x itself, and must settle before a run stops
    cyclic_counters: tuple[tuple[int, int], ...] = ()  # step counters that are used only modulo a period, with it
    is_time_dependent: bool = False  # whether a counter or a schedule affects the step
    has_aperiodic_clock: bool = False  # whether it does so other than through `cyclic_counters`
    is_affine: bool = False  # whether the step and the iterate are affine in the state, so that no run is chaotic

    @property
    def schedule_period(self) -> int:
        return math.lcm(*(period for _, period in self.cyclic_counters))

    def get_hidden_leaves(self, state: State) -> list[Array]:
        return _get_leaves(state, self.hidden_indices)

    def get_live_floats(self, state: State) -> list[Array]:
        return list(filter(is_float, _get_leaves(state, self.live_indices)))

    def are_equivalent(self, a: State, b: State, compares_floats: bool = True) -> Array:
        """Whether the step cannot distinguish two states; without `compares_floats`, by their integers alone."""
        are_equal, periods = np.True_, dict(self.cyclic_counters)
        for index, old, new in zip(
            self.live_indices, *(_get_leaves(each, self.live_indices) for each in (a, b)), strict=True
        ):
            if index in periods:
                are_equal &= lax.rem(new - old, new.dtype.type(periods[index])) == 0
            elif compares_floats or not is_float(new):
                are_equal &= jnp.all(new == old)
        return are_equal


def find_dependencies(
    function: Callable[..., tuple[State, State, Array]], state: State, *arguments: object
) -> tuple[StateDependencies, Graph]:
    """`function(state, start, ...)` gives the initial state, the next state and the iterate. Also return its graph."""
    leaves, tree = jax.tree.flatten(state)
    leaf_count, iterate_indices = len(leaves), set[int]()
    start_index = leaf_count

    def call_with_leaves(leaves: list[Array], *arguments: object) -> tuple[State, State, Array]:
        results = function(tree.unflatten(leaves), *arguments)
        iterate_indices.update(index for index, leaf in enumerate(leaves) if leaf is results[-1])
        return results

    graph = build_graph(jax.make_jaxpr(call_with_leaves)(leaves, *arguments))

    def find_sources(rule: Rule, input_count: int = len(graph.inputs)) -> tuple[list[Sources], list[Sources], Sources]:
        sources = _propagate(graph, input_count, rule)
        return sources[:leaf_count], sources[leaf_count:-1], sources[-1]

    initial, updated, iterate = find_sources(_keep_all)
    live = _compute_closure(set(iterate), lambda found: set().union(*(updated[i] for i in found if i < leaf_count)))
    live &= set(range(leaf_count))
    smooth = [a | b for a, b in zip(*find_sources(_keep_differentiable)[:2], strict=True)]
    start_dependent = _compute_closure({start_index}, lambda found: {i for i in range(leaf_count) if smooth[i] & found})
    constant = {index for index, sources in enumerate(find_sources(_keep_identity)[1]) if sources == {index}}
    counters = [
        index
        for index, leaf in enumerate(leaves)
        if jnp.issubdtype(leaf.dtype, jnp.integer) and not leaf.shape and initial[index] | updated[index] <= {index}
    ]

    periods: dict[int, set[int]] = {}
    _, direct_updates, direct_iterate = find_sources(partial(_stop_at_remainders, counters, periods))
    used_directly = direct_iterate.union(*(direct_updates[index] - {index} for index in live))
    cyclic = {index: math.lcm(*periods[index]) for index in periods if index in live - used_directly}
    _, nonlinear_updates, nonlinear_iterate = find_sources(_mark_nonlinear, leaf_count)
    clocks = {i for i in live - start_dependent - constant if min(updated[i], default=leaf_count) < leaf_count}
    cyclic = cyclic if math.lcm(*cyclic.values()) <= MAX_SCHEDULE_PERIOD else {}
    dependencies = StateDependencies(
        live_indices=tuple(sorted(live)),
        start_dependent_indices=tuple(sorted(live & start_dependent)),
        hidden_indices=tuple(sorted(live & start_dependent - iterate_indices)),
        cyclic_counters=tuple(cyclic.items()),
        is_time_dependent=bool(clocks),
        has_aperiodic_clock=bool(clocks - set(cyclic)),
        is_affine=_MARKED not in nonlinear_iterate.union(*(nonlinear_updates[index] for index in live)),
    )
    return dependencies, graph


# Given an operation, one of its outputs and the sources of its inputs, returns the sources of that output.
type Rule = Callable[[Operation, Node, list[Sources]], Sources]


def _propagate(graph: Graph, input_count: int, rule: Rule) -> list[Sources]:
    """Return, for each output of the graph, which of its first `input_count` inputs it depends on under `rule`."""
    sources = {node: frozenset([index]) for index, node in enumerate(graph.inputs[:input_count])}
    for operation in graph.operations:
        input_sources = [sources.get(node, frozenset()) for node in operation.inputs]
        sources.update({node: rule(operation, node, input_sources) for node in operation.outputs})
    return [sources.get(node, frozenset()) for node in graph.outputs]


def _keep_all(operation: Operation, output: Node, sources: list[Sources]) -> Sources:
    return frozenset().union(*sources)


def _keep_differentiable(operation: Operation, output: Node, sources: list[Sources]) -> Sources:
    """No dependency passes through an integer or a comparison."""
    return frozenset().union(*sources) if is_float(output) else frozenset()


def _keep_identity(operation: Operation, output: Node, sources: list[Sources]) -> Sources:
    return sources[0] if operation.name in _IDENTITY_PRIMITIVES else frozenset()


def _mark_nonlinear(operation: Operation, output: Node, sources: list[Sources]) -> Sources:
    name, union = operation.name, frozenset[int]().union(*sources)
    is_scaling = (name in ("mul", "dot_general") and not all(sources)) or (name == "div" and not sources[1])
    return (
        union if not union or (is_float(output) and (is_scaling or name in _LINEAR_PRIMITIVES)) else union | {_MARKED}
    )


def _stop_at_remainders(
    counters: Sequence[int], periods: dict[int, set[int]], operation: Operation, output: Node, sources: list[Sources]
) -> Sources:
    """Record in `periods` each constant by which a counter's remainder is taken, and drop the dependency there."""
    if operation.name == "rem" and len(sources[0]) == 1 and (index := min(sources[0])) in counters:
        divisor = operation.inputs[1]
        if divisor.constant is not None and not divisor.shape and not is_float(divisor) and divisor.constant > 0:
            periods.setdefault(index, set()).add(int(divisor.constant))
            return frozenset()
    # Only a shift preserves the period: (k // 10) % 4 has a different one. Any other result is marked as derived.
    is_shift = operation.name in (*_IDENTITY_PRIMITIVES, "add", "sub") and sum(map(bool, sources)) == 1
    union = frozenset[int]().union(*sources)
    return union if is_shift or not union else union | {_MARKED}


def _compute_closure(found: set[int], expand: Callable[[set[int]], set[int]]) -> set[int]:
    while new := expand(found) - found:
        found = found | new
    return found


def _get_leaves(state: State, indices: Sequence[int]) -> list[Array]:
    leaves = jax.tree.leaves(state)
    return [leaves[index] for index in indices]
