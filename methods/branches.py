"""Trace a function that branches in Python on a traced number, as optax's schedules do on their peak value.

Each branch is traced, and `jnp.where` selects each run's result, so one compilation still serves the whole axis.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

type Traceable[T] = Callable[[Mapping[str, Any]], T]

MAX_BRANCH_DEPTH = 5  # nested conditions; each can double the tracing time


def trace_all_branches[T](function: Traceable[T], values: Mapping[str, Any]) -> T:
    """Return `function(values)`. If a branch raises, or the results' structures differ, raise JAX's first error."""
    try:
        return function(values)
    except jax.errors.TracerBoolConversionError as error:
        try:
            return _trace_path(function, values, ())
        except Exception:
            raise error from None


def _trace_path[T](function: Traceable[T], values: Mapping[str, Any], decisions: tuple[bool, ...]) -> T:
    remaining = list(decisions)
    wrapped = {key: _Wrapper(x, remaining) if isinstance(x, jax.core.Tracer) else x for key, x in values.items()}
    try:
        traced: T = jax.tree.map(lambda leaf: leaf, function(wrapped))
    except _UndecidedBranch as branch:
        if len(decisions) == MAX_BRANCH_DEPTH:
            raise
        condition = branch.args[0]
        if_true, if_false = (_trace_path(function, values, (*decisions, decision)) for decision in (True, False))
        traced = jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
    return traced


class _UndecidedBranch(Exception):
    """Raised at an `if` for which no decision remains. Its argument is the traced condition."""


@dataclass(eq=False)
class _Wrapper:
    """Wraps a tracer. `bool()` of it, or of a number computed from it, consumes the next of the `decisions`."""

    traced: Array
    decisions: list[bool]

    def __bool__(self) -> bool:
        if not self.decisions:
            raise _UndecidedBranch(self.traced)
        return self.decisions.pop(0)

    def __jax_array__(self) -> Array:
        return self.traced


def _wrap_operator(operation: Callable[..., Array], order: int = 1) -> Callable[..., object]:
    def apply_operator(*operands: object) -> object:
        tracers = [each for each in operands if isinstance(each, _Wrapper)]
        result = operation(*(each.traced if isinstance(each, _Wrapper) else each for each in operands[::order]))
        is_scalar = all(isinstance(each, _Wrapper | int | float) for each in operands)
        return _Wrapper(result, tracers[0].decisions) if is_scalar else result

    return apply_operator


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs"):
    setattr(_Wrapper, f"__{_name}__", _wrap_operator(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(_Wrapper, f"__{_name}__", _wrap_operator(getattr(operator, _name)))
    setattr(_Wrapper, f"__r{_name}__", _wrap_operator(getattr(operator, _name), -1))
# Unflattening returns the bare tracer, so JAX's transformations remove the wrapper.
jax.tree_util.register_pytree_node(_Wrapper, lambda tracer: ([tracer.traced], None), lambda _, leaves: leaves[0])
