"""Translate a graph's operations and control flow into instructions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import jax
import numpy as np
from jax.extend.core import Primitive

from momentumscan.bench.dynamics.graph import Graph, Node, Operation
from momentumscan.bench.engines.codegen import UnsupportedProgramError
from momentumscan.bench.engines.codegen.builder import INT32, INT64, Builder, Value, Variable
from momentumscan.bench.engines.codegen.elementwise import TRANSCENDENTAL_RULES, Rule, get_elementwise_rule, select_case
from momentumscan.bench.engines.codegen.indexing import INDEXING_RULES, take_slice
from momentumscan.bench.engines.codegen.memory import Buffer
from momentumscan.bench.engines.codegen.reductions import COMBINERS, emit_dot_general, emit_reduce
from momentumscan.bench.engines.codegen.tensors import (
    Index,
    MutableTensors,
    Tensor,
    create_tensor,
    flatten_index,
    is_unrolled,
    iterate_indices,
    materialize,
    prepare_for_reuse,
    read_buffer,
    wrap_value,
)

# The number of lanes in which a boolean is true.
COUNT_LANES = Primitive("count_lanes")
COUNT_LANES.def_abstract_eval(lambda mask: jax.core.ShapedArray((), np.int32))
# Whether the call has been cancelled. Its operand is a step number: the flag is read only from FIRST_POLLED_STEP on,
# because millions of GPU threads that read one address would wait for each other.
IS_CANCELLED = Primitive("is_cancelled")
IS_CANCELLED.def_abstract_eval(lambda step: jax.core.ShapedArray((), np.bool_))
FIRST_POLLED_STEP = 1 << 13

_COSTS = dict.fromkeys(TRANSCENDENTAL_RULES, 30) | dict.fromkeys(("div", "sqrt", "rsqrt"), 8)
_TENSOR_RULES = INDEXING_RULES | dict.fromkeys(COMBINERS, emit_reduce) | {"dot_general": emit_dot_general}


def _split_scan(operation: Operation) -> tuple[int, int]:
    """Return the number of a scan's constants and of its carries. Only scanned arrays have an extra axis outside it."""
    (body,) = operation.subgraphs
    unscanned_inputs, carry_count = (
        sum(outer.shape == inner.shape for outer, inner in zip(outers, inners, strict=True))
        for outers, inners in ((operation.inputs, body.inputs), (operation.outputs, body.outputs))
    )
    return unscanned_inputs - carry_count, carry_count


def find_varying_nodes(graph: Graph, varying_inputs: Iterable[Node]) -> set[Node]:
    """Return the nodes that can differ between lanes: those reachable from `varying_inputs`."""
    successors: defaultdict[Node, list[Node]] = defaultdict(list)

    def connect(sources: Sequence[Node], targets: Sequence[Node]) -> None:
        for source, target in zip(sources, targets, strict=False):
            successors[source].append(target)

    for operation in graph.walk_operations():
        name, inputs, outputs, parameters, subgraphs, _ = operation
        if name == "while":
            (body, condition), count = subgraphs, parameters["cond_nconsts"]
            carry = body.inputs[parameters["body_nconsts"] :]
            connect([*inputs[count:], *body.outputs], [*body.inputs, *carry])
            connect([*inputs[:count], *carry, *carry], [*condition.inputs, *outputs])
        elif name == "scan":
            (body,), (constant_count, carry_count) = subgraphs, _split_scan(operation)
            carry = body.inputs[constant_count:][:carry_count]
            connect([*inputs, *body.outputs], [*body.inputs, *carry])
            connect([*carry, *body.outputs[carry_count:]], outputs)
        elif name == "cond":
            successors[inputs[0]] += outputs
            for branch in subgraphs:
                connect([*inputs[1:], *branch.outputs], [*branch.inputs, *outputs])
        elif name != COUNT_LANES.name:
            for node in inputs:
                successors[node] += outputs
    varying_nodes, stack = set(), list(varying_inputs)
    while stack:
        if (node := stack.pop()) not in varying_nodes:
            varying_nodes.add(node)
            stack += successors[node]
    return varying_nodes


class Translator:
    """Emits graphs into a builder. Large constants are collected in `constants`, to be passed as `%constant0`, …."""

    def __init__(self, builder: Builder, varying_nodes: set[Node]) -> None:
        self._builder, self._varying_nodes = builder, varying_nodes
        self.constants: list[np.ndarray] = []
        self._constant_buffers: dict[tuple[np.dtype, bytes], Buffer] = {}

    def emit_graph(self, graph: Graph, inputs: Sequence[Tensor], allows_updates: bool = False) -> list[Tensor]:
        """With `allows_updates`, an output may have a pending scatter, which the caller must apply."""
        tensors = dict(zip(graph.inputs, inputs, strict=True))
        use_counts = Counter([node for operation in graph.operations for node in operation.inputs] + graph.outputs)

        def get_tensors(nodes: Sequence[Node]) -> list[Tensor]:
            return [tensors[node] if node.constant is None else self._emit_constant(node) for node in nodes]

        summands = {node for operation in graph.operations if operation.name == "add_any" for node in operation.inputs}
        for operation in graph.operations:
            operands = get_tensors(operation.inputs)
            if operation.name == "pad" and operation.outputs[0] in summands and operation.inputs[1].constant == 0:
                # Autodiff sums zero-padded cotangents. Adding −0 is an exact identity, which LLVM removes.
                operands[1] = wrap_value(self._builder.get_constant(-0.0, operands[1].dtype))
            results = self._emit_operation(operation, operands)
            for node, tensor in zip(operation.outputs, results, strict=True):
                if tensor.apply_update and not (allows_updates and use_counts[node] == 1 and node in graph.outputs):
                    tensor = materialize(tensor)
                tensors[node] = prepare_for_reuse(tensor) if use_counts[node] > 1 else tensor
        return get_tensors(graph.outputs)

    def _emit_constant(self, node: Node) -> Tensor:
        builder = self._builder
        builder.get_type(node.dtype)
        if not node.shape:
            return wrap_value(builder.get_constant(node.constant, node.dtype))
        array = np.array(node.constant, node.dtype, order="C")
        if is_unrolled(builder, node.shape):
            return create_tensor(
                builder, node.shape, node.dtype, lambda index: builder.get_constant(array[index], node.dtype)
            )
        if (contents := array.tobytes()) == array.flat[0].tobytes() * array.size:
            return create_tensor(
                builder, node.shape, node.dtype, lambda _: builder.get_constant(array.flat[0], node.dtype)
            )
        if (key := (node.dtype, contents)) not in self._constant_buffers:
            self._constant_buffers[key] = Buffer(builder, f"%constant{len(self.constants)}", node.dtype)
            self.constants.append(array)
        return read_buffer(self._constant_buffers[key], node.shape)

    def _emit_operation(self, operation: Operation, operands: list[Tensor]) -> list[Tensor]:
        name, builder = operation.name, self._builder
        if rule := get_elementwise_rule(operation):
            return [self._emit_elementwise(rule, operation.outputs[0], operands, _COSTS.get(name, 1))]
        if name in _TENSOR_RULES:
            results = _TENSOR_RULES[name](operation, *operands)
            return results if isinstance(results, list) else [results]
        match name:
            case "while":
                return self._emit_while(operation, operands)
            case "scan":
                return self._emit_scan(operation, operands)
            case "cond":
                return self._emit_cond(operation, operands[0], operands[1:])
            case "iota":
                (output,) = operation.outputs
                axis = operation.parameters["dimension"]
                zero = builder.get_constant(0, INT64)
                return [
                    create_tensor(
                        builder, output.shape, output.dtype, lambda index: (zero + index[axis]).astype(output.dtype)
                    )
                ]
            case "empty" | "empty2":  # an unused result of a branch
                (output,) = operation.outputs
                return [
                    create_tensor(builder, output.shape, output.dtype, lambda _: builder.get_constant(0, output.dtype))
                ]
            case COUNT_LANES.name:
                return [wrap_value(builder.count_lanes(operands[0].get(())))]
            case IS_CANCELLED.name:
                flag = Variable.holding(builder.get_constant(0, INT32))
                with builder.open_branch(operands[0].get(()) >= FIRST_POLLED_STEP):
                    flag.store(builder.define("load volatile i32, ptr %cancelled", INT32))
                return [wrap_value(flag.load().differs_from(0))]
        raise UnsupportedProgramError(f"primitive {name}")

    def _emit_elementwise(self, rule: Rule, output: Node, operands: Sequence[Tensor], cost: int = 1) -> Tensor:
        def compute_element(index: Index) -> Value:
            return rule(
                *(
                    each.get(tuple(i if n > 1 else 0 for i, n in zip(index, each.shape, strict=False)))
                    for each in operands
                )
            )

        if not output.shape:
            return wrap_value(rule(*(operand.elements[0] for operand in operands if operand.elements)))
        # An operand is a scalar, or has the output's rank with length 1 on any axis that it is broadcast along.
        operands = [prepare_for_reuse(each) if each.shape != output.shape else each for each in operands]
        return create_tensor(self._builder, output.shape, output.dtype, compute_element, operands, cost, True)

    def _declare_variables(self, nodes: Sequence[Node]) -> MutableTensors:
        return MutableTensors(self._builder, [(node.shape, node.dtype, node in self._varying_nodes) for node in nodes])

    def _emit_while(self, operation: Operation, operands: list[Tensor]) -> list[Tensor]:
        (body, condition), carry_count = operation.subgraphs, len(operation.outputs)
        if condition.outputs[0] in self._varying_nodes:
            raise UnsupportedProgramError("a while loop whose length differs between runs")
        constants = [prepare_for_reuse(operand, max_cost=0) for operand in operands[: len(operands) - carry_count]]
        carry, split = self._declare_variables(operation.outputs), operation.parameters["cond_nconsts"]
        carry.store(operands[len(constants) :])
        with self._builder.open_loop(hoists=_is_innermost(body)) as exit_unless:
            values = carry.load()
            exit_unless(self.emit_graph(condition, constants[:split] + values)[0].get(()))
            carry.store(self.emit_graph(body, constants[split:] + values, allows_updates=True))
        return carry.load()

    def _emit_scan(self, operation: Operation, operands: list[Tensor]) -> list[Tensor]:
        builder, (body,), length = self._builder, operation.subgraphs, operation.parameters["length"]
        constant_count, carry_count = _split_scan(operation)
        constants = [prepare_for_reuse(operand, max_cost=0) for operand in operands[:constant_count]]
        carry, first_scanned = self._declare_variables(operation.outputs[:carry_count]), constant_count + carry_count
        carry.store(operands[constant_count:first_scanned])
        stacked = operation.outputs[carry_count:]
        buffers = [Buffer.allocate(builder, node.size, node.dtype, node in self._varying_nodes) for node in stacked]
        with builder.open_range(length, hoists=_is_innermost(body)) as counter:
            position = length - 1 - counter if operation.parameters["reverse"] else counter
            slices = map(partial(take_slice, position=position), operands[first_scanned:], body.inputs[first_scanned:])
            results = self.emit_graph(body, [*constants, *carry.load(), *slices], allows_updates=not stacked)
            for buffer, node, result in zip(buffers, stacked, results[carry_count:], strict=True):
                for index in iterate_indices(builder, result.shape):
                    buffer.store(flatten_index((position, *index), node.shape), result.get(index))
            carry.store(results[:carry_count])
        return carry.load() + [read_buffer(buffer, node.shape) for buffer, node in zip(buffers, stacked, strict=True)]

    def _emit_cond(self, operation: Operation, index: Tensor, operands: list[Tensor]) -> list[Tensor]:
        operands = list(map(prepare_for_reuse, operands))
        if operation.inputs[0] in self._varying_nodes:  # each lane selects from the results of all the branches
            cases = zip(*(self.emit_graph(branch, operands) for branch in operation.subgraphs), strict=True)
            pairs = zip(operation.outputs, cases, strict=True)
            return [self._emit_elementwise(select_case, output, [index, *results]) for output, results in pairs]
        results = self._declare_variables(operation.outputs)
        for branch_index, branch in enumerate(operation.subgraphs):
            with self._builder.open_branch(index.get(()).equals(branch_index)):
                results.store(self.emit_graph(branch, operands))
        return results.load()


def _is_innermost(body: Graph) -> bool:
    """Invariants are hoisted only out of innermost loops. Elsewhere they would only occupy registers."""
    return not any(operation.name in ("while", "scan") for operation in body.walk_operations())
