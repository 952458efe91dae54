"""On each branch (piece) of a piecewise quadratic, a linear method's step is an affine map of its state.

The state has two components, named (x, v) as in heavy ball. The maps are derived from the method's `step`.
"""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from momentumscan.bench.dynamics.linear import LinearMethod
from momentumscan.bench.regions.exact.rational import Surd, evaluate_exactly

IDENTITY = np.array([[Fraction(i == j) for j in range(3)] for i in range(3)])


@dataclass(frozen=True)
class Branches:
    """The matrices act on (x, v, 1). Adjacent maps agree on their breakpoint, because the gradient is continuous."""

    breakpoints: Sequence[Fraction]
    maps: Sequence[Any]  # one more than the breakpoints
    query: Any  # query @ state is the point where the gradient is evaluated, which selects the branch
    iterate: Any  # iterate @ state is the method's iterate
    init: Any  # init @ (start, previous) is the initial state
    minimisers: Sequence[Fraction]  # the points that a run may converge to


def get_gradient_lines(breakpoints: Sequence[Fraction], curvatures: Sequence[Fraction], zero: Fraction) -> list[Any]:
    """Return (a, b) for each branch, such that ay + b is a continuous gradient that vanishes at `zero`."""
    offsets, index = [Fraction(0)], bisect.bisect(breakpoints, zero)
    for point, (left, right) in zip(breakpoints, itertools.pairwise(curvatures), strict=True):
        offsets.append(offsets[-1] + point * (left - right))
    shift = offsets[index] + curvatures[index] * zero
    return [(a, b - shift) for a, b in zip(curvatures, offsets, strict=True)]


def read_branches(
    method: LinearMethod,
    values: Mapping[str, Surd],
    breakpoints: Sequence[Fraction],
    lines: Sequence[Any],
    minimisers: Sequence[Fraction],
) -> Branches:
    def evaluate_padded(rows: Sequence[Sequence[str]]) -> np.ndarray:
        matrix = np.full((3, 3), Fraction(0))
        for i, row in enumerate(rows):
            matrix[i, : len(row)] = [evaluate_exactly(entry, values).item() for entry in row]
        return matrix

    A, J, (B, C, E) = map(evaluate_padded, (method.A, method.J or (), [method.B, method.C, method.E]))
    one = IDENTITY[2]
    maps = [A + np.outer(B, a * C + b * one) + np.outer(one, one) for a, b in lines]
    return Branches(breakpoints, maps, C, E, J[:2, :2], minimisers)
