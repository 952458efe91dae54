"""A piecewise quadratic, some of whose breakpoints and curvatures are parameters."""

import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import jax.numpy as jnp
import numpy as np

from momentumscan.problems.problem import Function, Point, Problem

MAX_PIECES = 100  # each is a term of the gradient
_ENTRY = re.compile(r"(breakpoint|curvature)_\d+")

Entries = Sequence[Point]


def add_parameters(breakpoints: Entries, curvatures: Entries, problem: Problem, axes: Mapping[str, object]) -> Problem:
    """Make a parameter of each entry that `axes` names, such as `curvature_1`."""
    entries = {f"breakpoint_{index}": each for index, each in enumerate(breakpoints)}
    entries |= {f"curvature_{index}": each for index, each in enumerate(curvatures)}
    if not (names := [name for name in axes if _ENTRY.fullmatch(name)]):
        return problem
    for name in set(names) - set(entries):
        raise ValueError(f"{name} is out of range: the function has {len(curvatures)} pieces, counted from 0")
    if len(curvatures) > MAX_PIECES:
        raise ValueError(f"{names[0]} can be an axis with up to {MAX_PIECES} pieces, not {len(curvatures):,}")

    def bind_entries(function: Callable[..., object], *leading: str, convert: type | None = float) -> Function:
        """Turn a function of the breakpoints and the curvatures into one that names the parameters."""

        def wrapper(*points: Point, **values: Point) -> object:
            merged = [values.get(name, convert(each) if convert else each) for name, each in entries.items()]
            return function(*points, merged[: len(breakpoints)], merged[len(breakpoints) :])

        arguments = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in (*leading, *names)]
        vars(wrapper)["__signature__"] = inspect.Signature(arguments)
        return wrapper

    curvature_names = [name for name in entries if name.startswith("curvature")]
    min_curvature = min(_get_minimum(axes.get(name, entries[name])) for name in curvature_names)
    return replace(
        problem,
        value=bind_entries(_compute_value, "w"),
        grad=bind_entries(_compute_grad, "w"),
        defaults=dict.fromkeys(names),
        limits={name: "(0, inf)" for name in curvature_names if name in names and min_curvature > 0},
        constants={"breakpoints_sorted": bind_entries(_check_sorted)},
        mu=bind_entries(lambda _, each: reduce(np.minimum, each), convert=None) if min_curvature >= 0 else None,
        L=bind_entries(lambda _, each: reduce(np.maximum, map(abs, each)), convert=None),
        minimiser=0.0 if min_curvature > 0 else None,
        minimum=0.0 if min_curvature >= 0 else None,
        pieces=bind_entries(lambda *both: both, convert=None),
        with_axes=None,
        notes=() if min_curvature > 0 else ("not every curvature is known to be positive, so the error is |f′|",),
    )


def _get_minimum(values: object) -> float:
    try:
        return float(np.min(np.asarray(values, float)))
    except (TypeError, ValueError):  # a rule, or an invalid value that the scan will reject
        return -math.inf


def _check_sorted(breakpoints: Entries, curvatures: Entries) -> bool:
    for index, (left, right) in enumerate(itertools.pairwise(breakpoints)):
        if np.any(left > right):
            raise ValueError(f"breakpoints must not decrease, but breakpoint_{index + 1} < breakpoint_{index}")
    return True


def _split_distance(w: Point, breakpoints: Entries) -> Iterator[tuple[Point, Point]]:
    """Yield, for each piece, the signed length of it that lies between 0 and w, and how far w is beyond it."""
    for low, high in itertools.pairwise([-math.inf, *breakpoints, math.inf]):
        inside = jnp.where(w < low, low, jnp.where(w < high, w, high))
        yield inside - jnp.clip(jnp.zeros_like(w), low, high), w - inside


def _compute_value(w: Point, breakpoints: Entries, curvatures: Entries) -> Point:
    parts = zip(curvatures, _split_distance(w, breakpoints), strict=True)
    return sum(curvature * length * (length / 2 + beyond) for curvature, (length, beyond) in parts)


def _compute_grad(w: Point, breakpoints: Entries, curvatures: Entries) -> Point:
    parts = zip(curvatures, _split_distance(w, breakpoints), strict=True)
    return sum(curvature * length for curvature, (length, _) in parts)
