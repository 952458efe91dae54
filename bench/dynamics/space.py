"""Read users' starting points, and map between their shape and the engine's flat one."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from momentumscan.bench.core.validation import BadValue, WrongDimension, to_float_array
from momentumscan.methods.models import get_trainable_mask, is_model

LISTED = 16  # points with more coordinates than this are numbered in tables, not spelt out


@dataclass(frozen=True)
class Space:
    """The pytree that the objective takes. The engine holds it as a scalar or a flat vector."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]
    constants: dict[int, object] = field(default_factory=dict, compare=False)  # a model's other leaves, by position

    @classmethod
    def of(cls, point: Any) -> "Space":
        tree, weights, constants = _split(point)
        if constants and not weights:
            raise BadValue("the model has nothing to train: its weights must be arrays of floats")
        return cls(tree, tuple(map(np.shape, weights)), constants)

    @property
    def dim(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.dim == 1 else (self.dim,)

    def describe_structure(self) -> object:
        """Return all that determines `unravel`. A node other than a tuple, list or dict includes its class."""

        def describe_node(tree: Any) -> object:
            kind, keys = tree.node_data() or (None, None)
            return (
                kind.__name__ if kind in (tuple, list, dict) else kind,
                keys,
                list(map(describe_node, tree.children())),
            )

        return describe_node(self.tree), self.shapes, self.constants

    def unravel(self, x: Any) -> Any:
        ends = itertools.accumulate(map(math.prod, self.shapes))
        leaves = [
            (x[end - math.prod(shape) : end] if len(self.shapes) > 1 else x).reshape(shape)
            for shape, end in zip(self.shapes, ends, strict=True)
        ]
        for at, constant in self.constants.items():
            leaves.insert(at, constant)
        return self.tree.unflatten(leaves)

    def ravel(self, name: str, point: Any) -> Any:
        if not _is_array(point):
            if len(self.shapes) > 1 and Space.of(point) != self:
                raise ValueError(f"{name} must have the same structure as the other points, {self.tree}")
            _, weights, constants = _split(point)
            if not all(_alike(leaf, self.constants.get(at)) for at, leaf in constants.items()):
                raise ValueError(f"the models of {name} may differ only in their weights: scan the others apart")
            point = np.concatenate([np.ravel(leaf) for leaf in weights])
        flat = to_float_array(name, point)
        if flat.size != self.dim:
            raise WrongDimension(f"{name} must be a point with {self.dim} coordinates, but has {flat.size}")
        return flat.reshape(self.shape)

    def rows(self, name: str, value: Any) -> Any:
        """Return one point or a sequence of them as an array with a row for each."""
        if not _is_array(value):
            several = isinstance(value, list) and Space.of(value) != self
            return np.stack([self.ravel(name, point) for point in (value if several else [value])])
        array = to_float_array(name, value)
        if array.size == self.dim:
            return array.reshape(1, *self.shape)
        if array.ndim and array.size == len(array) * self.dim:
            return array.reshape(-1, *self.shape)
        advice = f"; to scan a coordinate, pass {name}_0=, {name}_1=, …" if self.dim > 1 else ""
        raise WrongDimension(
            f"{name} must be a point with {self.dim} coordinates or an (n, {self.dim}) array, "
            f"but has shape {array.shape}{advice}"
        )


def find_space(readings: Iterable[Space], objective: Callable[[Any, Any], Any], p: Any, dtype: str) -> Space:
    """Return the first reading of the start for which the objective gives a number."""
    errors: list[Exception] = []
    for space in readings:
        try:
            result = jax.eval_shape(lambda x, p, s=space: objective(s.unravel(x), p), np.zeros(space.shape, dtype), p)
        except Exception as error:
            errors.append(error)
        else:
            if getattr(result, "shape", None) == () or (space.dim == 1 and getattr(result, "size", 0) == 1):
                return space
            errors.append(ValueError(f"it must return one number, not {result}"))
    raise errors[0]


def readings(start: Any, dim: int | None) -> Iterator[Space]:
    """Yield the ways to read `start`: as one point, or as several."""
    if not _is_array(start):
        if isinstance(start, list) and (isinstance(start[0], tuple) or not _is_array(start[0])):
            yield Space.of(start[0])
        yield Space.of(start)
        return
    shape = to_float_array("start", start).shape
    if dim is None:
        shapes = [shape, ()] if len(shape) == 1 else [shape[1:], shape]
    else:
        shapes = [(), (1,)] if dim == 1 else [(dim,), *(s for s in (shape, shape[1:]) if math.prod(s) == dim)]
    yield from (Space.of(np.empty(each)) for each in shapes)


def _split(point: object) -> tuple[Any, list[np.ndarray], dict[int, object]]:
    """Return a point's structure, the leaves that are its coordinates, and any others by position."""

    def is_whole(node: object) -> bool:
        return is_model(node) or _is_array(node)

    point = jax.tree.map(lambda node: node if is_model(node) else np.asarray(node), point, is_leaf=is_whole)
    (leaves, tree), trained = jax.tree.flatten(point), get_trainable_mask(point)
    return tree, [*itertools.compress(leaves, trained)], {at: it for at, it in enumerate(leaves) if not trained[at]}


def _alike(leaf: Any, other: Any) -> bool:
    """Each model is built with functions and random keys of its own, so those are not compared."""
    is_key = hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return callable(leaf) or is_key or np.array_equal(leaf, other)


def _is_array(value: Any) -> bool:
    """Whether this is a number, an array or a rectangle of nested sequences, as against a pytree."""
    if isinstance(value, dict) or hasattr(value, "_fields"):
        return False
    if not isinstance(value, tuple | list):
        return bool(jax.tree_util.all_leaves([value]))
    if isinstance(value, tuple) and any(hasattr(item, "shape") and item.shape for item in value):
        return False
    return all(np.isscalar(item) for item in value) or (
        all(map(_is_array, value)) and len(set(map(np.shape, value))) == 1
    )
