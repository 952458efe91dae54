"""Any piecewise-quadratic function of one variable, with a continuous slope and f(0) = f′(0) = 0."""

import bisect
import itertools
import math
import reprlib
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from momentumscan.problems.piecewise_axes import add_parameters
from momentumscan.problems.problem import Point, Problem

MAX_LINEAR_SEARCH = 24  # up to this many breakpoints are compared one by one, which is faster than a binary search


class Piece(NamedTuple):
    """f(w) = curvature·w²/2 + slope·w + offset"""

    curvature: Any
    slope: Any
    offset: Any

    def evaluate_at(self, w: Any) -> Any:
        return (self.curvature * w / 2 + self.slope) * w + self.offset


def piecewise(breakpoints: Any = (1, 2), curvatures: Any = (25, 1, 25)) -> Problem:
    """A function of one variable with f(0) = f′(0) = 0, and the given curvatures between the breakpoints.

    Args:
        breakpoints: Increasing numbers. Each belongs to the piece on its right. Fractions stay exact, for exact strips.
        curvatures: One for each piece. A scan can vary single entries of either, as `breakpoint_0` or `curvature_1`.
    """
    breakpoints, curvatures = _check_numbers("breakpoints", breakpoints), _check_numbers("curvatures", curvatures)
    if len(curvatures) != len(breakpoints) + 1:
        raise ValueError(f"curvatures needs one entry per piece, so {len(breakpoints) + 1}, not {len(curvatures)}")
    for left, right in itertools.pairwise(breakpoints):
        if left >= right:
            raise ValueError(f"breakpoints must increase, but {right} follows {left}")
    if not any(curvatures):
        raise ValueError("curvatures are all 0, so the function is constant: make at least one non-zero")

    exact = [*map(Fraction, breakpoints)]
    pieces = _build_pieces(exact, [*map(Fraction, curvatures)])
    minimum, only_at_zero = _find_minimum(exact, pieces)
    edges, table = np.array(exact, float), np.array(pieces, float)

    def select_piece(w: Point) -> Piece:
        if len(edges) > MAX_LINEAR_SEARCH:
            return Piece(*jnp.asarray(table, w.dtype)[jnp.searchsorted(edges, w, side="right")])
        selected = table[0].tolist()
        for edge, right in zip(edges.tolist(), table[1:].tolist(), strict=True):
            selected = [jnp.where(w < edge, old, new) for old, new in zip(selected, right, strict=True)]
        return Piece(*selected)

    def grad(w: Point) -> Point:
        curvature, slope, _ = select_piece(w)
        return curvature * w + slope

    return Problem(
        lambda w: select_piece(w).evaluate_at(w),
        name="piecewise",
        grad=grad,
        defaults={},
        mu=float(min(curvatures)) if min(curvatures) >= 0 else None,
        L=float(max(map(abs, curvatures))),
        dim=1,
        minimiser=0.0 if only_at_zero else None,
        minimum=minimum,
        start=float(max((0, *breakpoints))) + 1,
        pieces=lambda: (breakpoints, curvatures),
        with_axes=partial(add_parameters, breakpoints, curvatures),
        notes=() if only_at_zero else ("0 is not the unique minimiser of this function, so the error is |f′|",),
    )


def _check_numbers(name: str, value: Any) -> tuple[Any, ...]:
    items = value if np.iterable(value) and not isinstance(value, str) else [value]
    items = tuple(item.item() if getattr(item, "shape", None) == () else item for item in items)
    for item in items:
        if type(item) not in (int, float, Fraction) or not math.isfinite(item):
            raise ValueError(f"{name} must be finite numbers, not {reprlib.repr(item)}")
    return items


def _build_pieces(breakpoints: Sequence[Fraction], curvatures: Sequence[Fraction]) -> list[Piece]:
    """Make f and f′ continuous from left to right, then subtract the tangent at 0."""
    pieces = [Piece(curvatures[0], 0, 0)]
    for point, curvature in zip(breakpoints, curvatures[1:], strict=True):
        last, jump = pieces[-1], curvature - pieces[-1].curvature
        pieces.append(Piece(curvature, last.slope - jump * point, last.offset + jump * point**2 / 2))
    at_zero = pieces[bisect.bisect_right(breakpoints, 0)]
    return [Piece(each.curvature, each.slope - at_zero.slope, each.offset - at_zero.offset) for each in pieces]


def _find_minimum(breakpoints: Sequence[Fraction], pieces: Sequence[Piece]) -> tuple[float | None, bool]:
    """Return the minimum, or None if there is none, and whether it is reached at 0 alone."""
    first, last = pieces[0], pieces[-1]
    if (first.curvature, -first.slope) < (0, 0) or (last.curvature, last.slope) < (0, 0):
        return None, False
    ends: list[Any] = [-math.inf, *breakpoints, math.inf]
    values: dict[Any, Any] = {0: 0}
    for piece, (low, high) in zip(pieces, itertools.pairwise(ends), strict=True):
        vertex = -piece.slope / piece.curvature if piece.curvature > 0 else low
        # The points ±1 detect a flat piece whose only finite end is 0.
        values |= {w: piece.evaluate_at(w) for w in (low, vertex, -1, 1) if low <= w < high and w > -math.inf}
    return float(min(values.values())), all(value > 0 for w, value in values.items() if w)
