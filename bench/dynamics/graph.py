"""A jaxpr as a plain graph, with calls inlined, and with duplicate and dead operations removed."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from numbers import Number
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

_CALL_PRIMITIVES = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "eval_jaxpr"}
# What JAX applies to a constant index or divisor before using it. These operations are evaluated at once.
_INDEX_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "lt": np.less,
    "eq": np.equal,
    "convert_element_type": np.asarray,
    "select_n": lambda index, *cases: cases[int(index)],
}


@dataclass(eq=False, slots=True)
class Node:
    """An array in a graph. `constant` is its value if that is known at trace time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    constant: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Operation(NamedTuple):
    """One primitive. `subgraphs` holds the jaxprs among its parameters, sorted by parameter name."""

    name: str
    inputs: list[Node]
    outputs: list[Node]
    parameters: Mapping[str, Any]
    subgraphs: list["Graph"]
    has_effects: bool


class Graph(NamedTuple):
    inputs: list[Node]
    operations: list[Operation]
    outputs: list[Node]

    def walk_operations(self) -> Iterator[Operation]:
        """Yield every operation, including those of loop bodies and branches."""
        for operation in self.operations:
            yield operation
            for subgraph in operation.subgraphs:
                yield from subgraph.walk_operations()


def build_graph(jaxpr: Jaxpr) -> Graph:
    inputs, operations = [_create_node(variable) for variable in jaxpr.invars], dict[object, Operation]()
    outputs = _inline_jaxpr(jaxpr, inputs, operations, {})
    live_nodes, live_operations = set(outputs), []
    for operation in reversed(operations.values()):
        if operation.has_effects or not live_nodes.isdisjoint(operation.outputs):
            live_nodes.update(operation.inputs)
            live_operations.append(operation)
    return Graph(inputs, live_operations[::-1], outputs)


def _create_node(variable: Var | Literal, constant: object = None) -> Node:
    return Node(getattr(variable.aval, "shape", ()), getattr(variable.aval, "dtype", np.dtype(object)), constant)


def _inline_jaxpr(
    jaxpr: Jaxpr, inputs: Sequence[Node], operations: dict[object, Operation], constants: dict[object, Node]
) -> list[Node]:
    """Add the equations of `jaxpr` to `operations` unless an identical one is there, and return its outputs."""

    def get_constant(atom: Var | Literal, value: Any) -> Node:
        node = _create_node(atom, value)
        is_number = not node.shape and isinstance(node.dtype, np.dtype)
        return constants.setdefault((node.dtype, np.asarray(value).tobytes()) if is_number else id(value), node)

    def get_nodes(atoms: Sequence[Var | Literal]) -> list[Node]:
        return [get_constant(atom, atom.val) if type(atom) is Literal else nodes[atom] for atom in atoms]

    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    nodes.update(zip(jaxpr.constvars, map(get_constant, jaxpr.constvars, jaxpr.consts), strict=True))
    for equation in jaxpr.eqns:
        name, parameters, operands = equation.primitive.name, equation.params, get_nodes(equation.invars)
        inner = [leaf for key in sorted(parameters) for leaf in _get_jaxprs(parameters[key])]
        if name in _CALL_PRIMITIVES:
            outputs = _inline_jaxpr(inner[0], operands, operations, constants)
        elif name in _INDEX_ARITHMETIC and all(map(_is_constant_index, operands)):
            variable, value = equation.outvars[0], _INDEX_ARITHMETIC[name](*(node.constant for node in operands))
            outputs = [get_constant(variable, np.asarray(value).astype(variable.aval.dtype)[()])]
        else:
            key = object() if equation.effects else (name, *operands, *parameters.items())
            if key not in operations:
                outputs, subgraphs = list(map(_create_node, equation.outvars)), list(map(build_graph, inner))
                operations[key] = Operation(name, operands, outputs, parameters, subgraphs, bool(equation.effects))
            outputs = operations[key].outputs
        nodes.update(zip(equation.outvars, outputs, strict=True))
    return get_nodes(jaxpr.outvars)


def _is_constant_index(node: Node) -> bool:
    return node.constant is not None and not node.shape and getattr(node.dtype, "kind", None) in ("i", "b")


def _get_jaxprs(parameter: object) -> list[Jaxpr]:
    if isinstance(parameter, tuple):
        return [item for item in parameter if isinstance(item, Jaxpr)]
    return [parameter] if isinstance(parameter, Jaxpr) else []


def compute_fingerprint(graph: Graph, metadata: object = None) -> str:
    """Hash what a graph computes, and `metadata`, which must be plain data.

    Each node's digest depends only on its operation and its operands' digests. The result is therefore independent of
    the order of pure operations, of duplicates and of the process. It does not identify the functions that
    `get_callbacks` returns, only their positions in that tuple.
    """
    sequence_numbers = itertools.count()

    def hash_graph(graph: Graph) -> bytes:
        input_digests = [_hash_data(index, node.shape, node.dtype) for index, node in enumerate(graph.inputs)]
        digests, effects = dict(zip(graph.inputs, input_digests, strict=True)), []

        def hash_node(node: Node) -> bytes:
            if node not in digests:
                is_key = jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key)
                array = np.asarray(jax.random.key_data(node.constant) if is_key else node.constant)
                digests[node] = _hash_data(node.shape, node.dtype, describe_data(array))
            return digests[node]

        for name, inputs, outputs, parameters, subgraphs, has_effects in graph.operations:
            position = next(sequence_numbers) if has_effects or "callback" in parameters else None
            operands = [*map(hash_node, inputs), *map(hash_graph, subgraphs)]
            digest = _hash_data(name, position, describe_data(parameters), operands)
            digests |= {node: _hash_data(digest, index, node.shape, node.dtype) for index, node in enumerate(outputs)}
            effects += [digest] * has_effects
        return _hash_data(input_digests, effects, list(map(hash_node, graph.outputs)))

    return _hash_data(hash_graph(graph), metadata).hex()


def _hash_data(*values: object) -> bytes:
    return hashlib.sha256(repr(values).encode()).digest()


def describe_data(value: object) -> object:
    """Return plain data whose `repr` is the same in every process and under any print options.

    An array gives its digest. An opaque object, such as a sharding, gives only its type.
    """
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, Number | str | bytes | np.dtype | Enum):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return describe_data(value.tolist())
        return value.shape, value.dtype.str, hashlib.sha256(value.ravel().view(np.uint8)).digest()
    if isinstance(value, Mapping):
        return [(str(key), describe_data(value[key])) for key in sorted(value, key=str)]
    if isinstance(value, tuple | list):
        return list(map(describe_data, value))
    if isinstance(value, set | frozenset):
        return sorted(map(describe_data, value), key=repr)
    return type(value).__name__


def get_callbacks(graph: Graph) -> tuple[object, ...]:
    """Return the Python functions that a graph calls at run time."""
    return tuple(each.parameters["callback"] for each in graph.walk_operations() if "callback" in each.parameters)
