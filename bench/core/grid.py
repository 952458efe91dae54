"""The Cartesian product of a scan's axes, which is never materialised, and the parameters defined on it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

type Box = tuple[range, ...]  # a range of indices on each axis
type GridIndices = tuple[np.ndarray, ...]  # an index array for each axis; they broadcast against each other

MAX_CACHED_VALUES = 1 << 22  # a rule with at most this many values is evaluated and validated during planning


class AxisValues(NamedTuple):
    axis: int
    values: np.ndarray


class Rule(NamedTuple):
    function: Callable[..., Any]
    arguments: Sequence[str]
    check: Callable[[np.ndarray], None] | None = None


@dataclass
class Grid:
    """Parameters over `shape`. Each is `scanned` along one axis, a `fixed` Python value, or derived by a rule."""

    shape: tuple[int, ...]
    scanned: dict[str, AxisValues]
    fixed: dict[str, Any]
    rules: dict[str, Rule]
    _cache: dict[str, np.ndarray | None] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.scanned or name in self.fixed or name in self.rules

    @property
    def box(self) -> Box:
        return tuple(map(range, self.shape))

    def get_dependent_axes(self, name: str, path: tuple[str, ...] = ()) -> frozenset[int]:
        """Return the axes along which `name` can vary."""
        if name in path:
            raise ValueError(f"circular dependency {' → '.join((*path, name))}: pass a value for one of these")
        if name in self.scanned:
            return frozenset([self.scanned[name].axis])
        if name not in self:
            raise MissingParameter(name, path)
        arguments = () if name in self.fixed else self.rules[name].arguments
        return frozenset().union(*(self.get_dependent_axes(other, (*path, name)) for other in arguments))

    def get_values(self, name: str, indices: GridIndices) -> np.ndarray:
        """Return `name` at `indices`, with length 1 on the axes that it is constant along, and coordinates last."""
        ndim = indices[0].ndim
        if name in self.scanned:
            axis, values = self.scanned[name]
            return values[indices[axis]]
        if name in self.fixed:
            return np.asarray(self.fixed[name])[(None,) * ndim]
        cached = self.get_cached(name)
        if cached is None:
            return self._evaluate_rule(name, indices)
        origin = np.zeros((1,) * ndim, int)
        return cached[tuple(index if size > 1 else origin for index, size in zip(indices, cached.shape, strict=False))]

    def get_cached(self, name: str) -> np.ndarray | None:
        """Return a rule's values on the whole grid, or None if they are too many or depend on a mutable axis."""
        if name not in self._cache:
            axes = self.get_dependent_axes(name)
            box = tuple(range(size if axis in axes else 1) for axis, size in enumerate(self.shape))
            first = self._evaluate_rule(name, (np.zeros((1,) * len(box), int),) * len(box))
            if get_box_size(box) == 1:
                self._cache[name] = first
            else:
                is_small = get_box_size(box) * first.size <= MAX_CACHED_VALUES
                self._cache[name] = self._evaluate_rule(name, get_box_indices(box)) if is_small else None
        return self._cache[name]

    def with_mutable_axis(self, name: str, values: np.ndarray) -> "Grid":
        """Return this grid with `values`, which may change later, along the axis of `name`."""
        axis = max(self.get_dependent_axes(name))
        cached = {rule: None if axis in self.get_dependent_axes(rule) else self.get_cached(rule) for rule in self.rules}
        shape = (*self.shape[:axis], len(values), *self.shape[axis + 1 :])
        return Grid(shape, self.scanned | {name: AxisValues(axis, values)}, self.fixed, self.rules, cached)

    def get_first(self, name: str) -> Any:
        """Return `name` for the first run."""
        return self.fixed[name] if name in self.fixed else self.get_values(name, self.unravel_indices([0]))[0]

    def unravel_indices(self, runs: ArrayLike) -> GridIndices:
        """Convert flat run indices to an index array for each axis."""
        return tuple(np.unravel_index(np.asarray(runs, np.int64), self.shape))

    def _evaluate_rule(self, name: str, indices: GridIndices) -> np.ndarray:
        rule = self.rules[name]
        fixed = {other: self.fixed[other] for other in rule.arguments if other in self.fixed}
        arrays = {other: self.get_values(other, indices) for other in rule.arguments if other not in fixed}
        with np.errstate(all="ignore"):
            values = _call_vectorised(partial(rule.function, **fixed), arrays, indices[0].ndim)
        if rule.check:
            rule.check(values)
        return values


class MissingParameter(ValueError):
    """A rule or a method reads a parameter that has no value."""

    def __init__(self, name: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(name, path)
        self.name, self.path = name, path

    def __str__(self) -> str:
        if not self.path:
            return f"{self.name} has no value: pass {self.name}="
        return f"{self.path[-1]} depends on {self.name}, which is unknown: pass {self.path[-1]}= or {self.name}="


def _call_vectorised(function: Callable[..., Any], arrays: dict[str, np.ndarray], ndim: int) -> np.ndarray:
    """Evaluate a function of one run for all runs: in one vectorised call if three samples agree, else in a loop."""
    shape = np.broadcast_shapes((1,) * ndim, *(array.shape[:ndim] for array in arrays.values()))
    count = math.prod(shape)

    def call_for_run(run: int) -> np.ndarray:
        index = np.unravel_index(run, shape)
        values = {name: a[tuple(i % n for i, n in zip(index, a.shape, strict=False))] for name, a in arrays.items()}
        return np.asarray(function(**values), float)

    if count > 3:
        sample_runs = [0, count // 2, count - 1]
        samples = np.stack([call_for_run(run) for run in sample_runs])
        try:
            result = function(**arrays)
            if isinstance(result, tuple | list):
                result = np.stack(np.broadcast_arrays(*result), axis=-1)
            result = np.asarray(result, float)
            if result.shape == shape + samples.shape[1:]:
                sampled = result[np.unravel_index(sample_runs, shape)]
                if (sampled == samples).all() or np.allclose(sampled, samples, rtol=1e-12, atol=0, equal_nan=True):
                    return result
        except (TypeError, ValueError, IndexError):
            pass  # it branches on its arguments, or uses `math`
    result = np.stack([call_for_run(run) for run in range(count)])
    return result.reshape(shape + result.shape[1:])


def get_box_indices(box: Box) -> GridIndices:
    return tuple(
        np.arange(extent.start, extent.stop).reshape([-1 if other == axis else 1 for other in range(len(box))])
        for axis, extent in enumerate(box)
    )


def get_box_shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def get_box_size(box: Box) -> int:
    return math.prod(map(len, box))


def get_flat_slice(inner: Box, box: Box) -> slice:
    """Return the flat indices within `box` of a box that `split_box` yielded."""
    corner = [extent.start - outer.start for extent, outer in zip(inner, box, strict=True)]
    first = int(np.ravel_multi_index(corner, get_box_shape(box)))
    return slice(first, first + get_box_size(inner))


def split_box(box: Box, max_size: int) -> Iterator[Box]:
    """Split a box into consecutive boxes of about equal size, each with at most `max_size` runs."""
    axis = next(axis for axis in range(len(box)) if get_box_size(box[axis + 1 :]) <= max_size)
    extent = box[axis]
    count = -(-len(extent) // (max_size // get_box_size(box[axis + 1 :])))
    for outer in itertools.product(*box[:axis]):
        for number in range(count):
            part = extent[number * len(extent) // count : (number + 1) * len(extent) // count]
            yield (*(range(index, index + 1) for index in outer), part, *box[axis + 1 :])
