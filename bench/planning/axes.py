"""Turn keywords into axes, and split the axes wherever a value changes what is compiled."""

import itertools
import reprlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import POINTS
from momentumscan.bench.core.validation import to_float_array
from momentumscan.bench.planning.labels import Labelled
from momentumscan.methods.schedules import Schedule

MOST_GROUPS = 1000  # each is compiled
_COMPILED_IN = (str, bool, np.bool_, dict, Labelled, Schedule)


class Axis(NamedTuple):
    """Parameters that vary together: one keyword, or the columns of `configs`."""

    columns: dict[str, Any]
    # Static values split an axis among groups. These three describe it as the user gave it.
    positions: Any = None  # of this group's entries; None for points, whose number depends on the problem's shape
    length: int = 1
    names: tuple[str, ...] = ()


def make_axes(given: Mapping[str, Any], together: Collection[str], static: Collection[str]) -> list[Axis]:
    """Make an axis of each keyword, in order, and one of all the columns that come `together`."""
    for name in set(POINTS) & set(given):  # JAX would take None for an empty branch of a pytree
        items = given[name] if isinstance(given[name], list | tuple) else [given[name]]
        if any(item is None for item in items) and all(item is None or np.isscalar(item) for item in items):
            raise ValueError(f"{name} must be made of real numbers, not {reprlib.repr(given[name])}")
    axes = []
    if together:
        columns = {
            name: list(given[name]) if name in POINTS else _column(name, given[name], static) for name in together
        }
        length = len(given[next(iter(together))])
        axes.append(Axis(columns, np.arange(length), length, tuple(together)))
    for name, value in given.items():
        if name in POINTS and name not in together:
            axes.append(Axis({name: value}, names=(name,)))
        elif name not in together:
            column = _column(name, value, static)
            axes.append(Axis({name: column}, np.arange(len(column)), len(column), (name,)))
    return axes


def split_static(axes: list[Axis]) -> Iterator[tuple[dict[str, Any], list[Axis]]]:
    """Yield each combination of static values, with the numeric rest of the axes that goes with it."""
    for pieces in itertools.product(*map(_pieces, axes)):
        yield {name: value for fixed, _ in pieces for name, value in fixed.items()}, [axis for _, axis in pieces]


def _pieces(axis: Axis) -> list[tuple[dict[str, Any], Axis]]:
    static = [name for name, column in axis.columns.items() if name not in POINTS and isinstance(column, list)]
    if not static:
        return [({}, axis)]
    rows: dict[Any, list[int]] = {}
    for row, values in enumerate(zip(*(axis.columns[name] for name in static), strict=True)):
        rows.setdefault(tuple((type(v), v) if np.isscalar(v) else id(v) for v in values), []).append(row)
    pieces = []
    for own in rows.values():
        fixed = {name: axis.columns[name][own[0]] for name in static}
        rest = {name: _pick(column, own) for name, column in axis.columns.items() if name not in static}
        pieces.append((fixed, axis._replace(columns=rest, positions=axis.positions[own])))
    return pieces


def _pick(column: Any, rows: list[int]) -> Any:
    return [column[row] for row in rows] if isinstance(column, list) else column[rows]


def _column(name: str, value: Any, static: Collection[str]) -> Any:
    """Return an array of floats, or a list of values that must be compiled in."""
    if isinstance(value, Iterator | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        value = np.asarray(value) if getattr(value, "dtype", None) == np.float64 else list(value)
    if hasattr(value, "shape") and not isinstance(value, type):
        value = np.asarray(value)
        value = value if value.dtype.kind in "iuf" and name not in static else value.tolist()
    if not isinstance(value, np.ndarray | range):
        value = list(value) if isinstance(value, list | tuple) else [value]
        if any(item is None or isinstance(item, _COMPILED_IN) or callable(item) for item in value):
            return [item.item() if isinstance(item, np.generic) else item for item in value]
    column = np.atleast_1d(to_float_array(name, value))
    if column.ndim > 1:
        raise ValueError(
            f"{name} must be a value or a flat sequence, but has shape {column.shape}; pass arrays as data"
        )
    if name in static and len(column) > MOST_GROUPS and (count := len(np.unique(column))) > MOST_GROUPS:
        raise ValueError(f"{name} has {count:,} values, but static axes cannot have over {MOST_GROUPS} combinations")
    return [int(item) if item % 1 == 0 else item for item in column.tolist()] if name in static else column
