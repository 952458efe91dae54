"""Find attracting orbits as fractions, each with ellipses inside which every state provably converges to it.

Floating point only supplies candidate sequences of branches. A wrong candidate is rejected, and the basin of a
missed orbit remains undecided.
"""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from momentumscan.bench.outcomes.thresholds import MAX_PERIOD
from momentumscan.bench.regions.exact.branches import IDENTITY, Branches
from momentumscan.bench.regions.exact.rational import get_exact_sqrt

CHECKPOINT_STEPS = (256, 1024, 4096)  # at which the floating-point runs are tested for periodicity
MAX_SEQUENCES = 64
MAX_ENUMERATED = 1 << 15  # all branch sequences of a length are tested if there are at most this many
MAX_SHORT_PERIOD = 8  # a longer cycle gets one region instead of one per point, since each costs O(period)
MAX_DENOMINATOR_BITS = 5000  # a cycle whose period map has longer denominators is skipped
MAX_LEVEL = Fraction(10) ** 280  # of an ellipse that no breakpoint limits


class TrappingRegion(NamedTuple):
    """The states centre + e with eᵀPe ≤ level. They visit the orbit's branches, and eᵀPe decreases each period."""

    branch: int
    centre: Any
    P: Any
    level: Fraction


@dataclass(frozen=True)
class Orbit:
    points: Sequence[Fraction]  # the iterates
    monodromy: Any  # the linear part of the map over one period
    regions: Sequence[TrappingRegion]

    @property
    def multipliers(self) -> list[str]:
        half = (self.monodromy[0, 0] + self.monodromy[1, 1]) / 2
        square = half**2 - _get_determinant(self.monodromy)
        if (root := get_exact_sqrt(square)) is not None:
            return [str(half + root), str(half - root)]
        return [f"{half} {sign} {'i' * (square < 0)}√({abs(square)})" for sign in "+-"]


def find_orbits(branches: Branches, states: Any) -> list[Orbit]:
    """Return the minimisers that attract, the short attracting cycles, and those that runs from these states reach."""
    fixed_points = [orbit for point in branches.minimisers if (orbit := _verify_minimiser(branches, point))]
    floats = [np.array(each, float) for each in (branches.maps, branches.query, branches.breakpoints)]
    sequences = dict.fromkeys([*_simulate_sequences(states, *floats), *_enumerate_sequences(*floats)])
    cycles = [orbit for sequence in sequences if (orbit := _verify_cycle(branches, sequence))]
    return [*fixed_points, *sorted(cycles, key=lambda orbit: (len(orbit.points), orbit.points))]


def _simulate_sequences(states: Any, maps: Any, query: Any, breakpoints: Any) -> list[tuple[int, ...]]:
    """Return the periodic branch sequences that floating-point runs reach, the most frequent first."""
    counts, (x, v) = Counter[tuple[int, ...]](), states
    history: list[Any] = []
    for k in range(1, CHECKPOINT_STEPS[-1] + 1):
        with np.errstate(all="ignore"):
            branch = breakpoints.searchsorted(query[0] * x + query[1] * v + query[2])
            x, v = (maps[:, i, 0][branch] * x + maps[:, i, 1][branch] * v + maps[:, i, 2][branch] for i in (0, 1))
        history = [*history[-3 * MAX_PERIOD :], branch]
        if k in CHECKPOINT_STEPS:
            recent, active = np.array(history), np.isfinite(x)
            for period in range(1, MAX_PERIOD + 1):
                repeats = active & (recent[period:] == recent[:-period]).all(axis=0)
                for sequence in map(tuple, recent[:period, repeats].T.tolist() if period > 1 else ()):
                    counts[_get_min_rotation(sequence)] += 1
                active &= ~repeats
            x, v, history = x[active], v[active], []
            if not active.any():
                break
    return [sequence for sequence, _ in counts.most_common(MAX_SEQUENCES)]


def _enumerate_sequences(maps: Any, query: Any, breakpoints: Any) -> list[tuple[int, ...]]:
    """Return the short branch sequences whose period map has a stable fixed point that visits those branches."""
    period_maps, period, valid = maps, 1, list[tuple[int, ...]]()
    while len(maps) > 1 and len(period_maps) * len(maps) <= MAX_ENUMERATED:
        with np.errstate(all="ignore"):
            period_maps, period = (maps @ period_maps[:, None]).reshape(-1, 3, 3), period + 1
            (a, b, e), (c, d, f) = period_maps[:, 0].T, period_maps[:, 1].T
            active = np.flatnonzero((abs(a * d - b * c) < 1) & (abs(a + d) < 1 + a * d - b * c))
            scale = (1 - a) * (1 - d) - b * c
            states = (np.array([(1 - d) * e + b * f, c * e + (1 - a) * f, scale]) / scale).T[active]
        sequences = np.array(np.unravel_index(active, (len(maps),) * period)).T
        for k in range(period):
            consistent = breakpoints.searchsorted(states @ query) == sequences[:, k]
            sequences = sequences[consistent]
            states = (maps[sequences[:, k]] @ states[consistent, :, None])[:, :, 0]
        valid += [_get_min_rotation(sequence) for sequence in map(tuple, sequences.tolist()) if len(set(sequence)) > 1]
    return list(dict.fromkeys(valid))[:MAX_SEQUENCES]


def _get_min_rotation(sequence: tuple[int, ...]) -> tuple[int, ...]:
    return min(sequence[i:] + sequence[:i] for i in range(len(sequence)))


def _verify_cycle(branches: Branches, sequence: Sequence[int]) -> Orbit | None:
    """Return the cycle with this branch sequence, if its period map is stable and its points are in those branches."""
    period_map = _accumulate_maps([branches.maps[branch] for branch in sequence])[-1]
    bits = max(entry.denominator.bit_length() for entry in period_map.flat)
    if bits > MAX_DENOMINATOR_BITS or _solve_lyapunov(period_map[:2, :2]) is None:
        return None
    state = _get_fixed_point(period_map)
    states = [state, *(state := branches.maps[branch] @ state for branch in sequence[:-1])]
    regions = []
    for phase in range(len(sequence) if len(sequence) <= MAX_SHORT_PERIOD else 1):
        rotated = [*sequence[phase:], *sequence[:phase]]
        products = _accumulate_maps([branches.maps[branch][:2, :2] for branch in rotated])
        P = _solve_lyapunov(products[-1])
        inverse, steps = _invert_matrix(P), zip(rotated, products, [*states[phase:], *states[:phase]], strict=False)
        level = min(_get_max_level(branches, b, b, s, branches.query[:2] @ M, inverse) for b, M, s in steps)
        if level <= 0:
            return None
        regions.append(TrappingRegion(sequence[phase], states[phase][:2], P, level))
    if len({tuple(state) for state in states}) < len(sequence):
        return None
    points = [branches.iterate @ state for state in states]
    return Orbit(max(points[i:] + points[:i] for i in range(len(sequence))), period_map[:2, :2], regions)


def _verify_minimiser(branches: Branches, point: Fraction) -> Orbit | None:
    """Return the minimiser as an orbit, if it attracts. On a breakpoint, one P must serve the maps of both sides."""
    sides = sorted({side(branches.breakpoints, point) for side in (bisect.bisect_left, bisect.bisect)})
    linear = [branches.maps[side][:2, :2] for side in sides]
    candidates = [_solve_lyapunov(M) for M in linear]
    if any(P is None for P in candidates):
        return None
    state = _get_fixed_point(branches.maps[sides[0]])
    if branches.query @ state != point or branches.iterate @ state != point:
        return None
    for P in (*candidates, candidates[0] + candidates[-1]):
        if all(_is_positive_definite(P - M.T @ P @ M) for M in linear):
            level = _get_max_level(branches, sides[0], sides[-1], state, branches.query[:2], _invert_matrix(P))
            return Orbit([point], linear[0], [TrappingRegion(side, state[:2], P, level) for side in sides])
    return None


def _get_max_level(branches: Branches, first: int, last: int, state: Any, direction: Any, inverse: Any) -> Fraction:
    """Return the largest level at which query·state + direction·e stays on branches `first` to `last`, or 0."""
    y, spread = branches.query @ state, direction @ inverse @ direction  # max (direction·e)² = level × spread
    margins = [y - below for below in branches.breakpoints[:first][-1:]]
    margins += [above - y for above in branches.breakpoints[last:][:1]]
    if any(margin <= 0 for margin in margins):
        return Fraction(0)
    return min([MAX_LEVEL, *(margin**2 / spread for margin in margins if spread)])


def _solve_lyapunov(M: Any) -> Any:
    """Return P ≻ 0 with P − MᵀPM ≻ 0, or None if the spectral radius of M is at least 1."""
    t, d, eye = M[0, 0] + M[1, 1], _get_determinant(M), IDENTITY[:2, :2]
    if not (abs(d) < 1 and abs(t) < 1 + d):
        return None
    # By Cayley–Hamilton this is a positive multiple of the sum of (Mᵏ)ᵀMᵏ.
    N = (1 + d) * M - t * d * eye
    P = N.T @ N + ((1 + d) ** 2 - t**2) * eye
    P = P / (P[0, 0] + P[1, 1])
    return P if _is_positive_definite(P) and _is_positive_definite(P - M.T @ P @ M) else None


def _get_fixed_point(affine: Any) -> Any:
    return np.append(_invert_matrix(IDENTITY[:2, :2] - affine[:2, :2]) @ affine[:2, 2], 1)


def _accumulate_maps(maps: Sequence[Any]) -> list[Any]:
    """Return the cumulative products I, M₀, M₁M₀, …."""
    products = [IDENTITY[: len(maps[0]), : len(maps[0])]]
    for each in maps:
        products.append(each @ products[-1])
    return products


def _get_determinant(M: Any) -> Any:
    return M[0, 0] * M[1, 1] - M[0, 1] * M[1, 0]


def _invert_matrix(M: Any) -> Any:
    return np.array([[M[1, 1], -M[0, 1]], [-M[1, 0], M[0, 0]]]) / _get_determinant(M)


def _is_positive_definite(P: Any) -> bool:
    return bool(P[0, 0] > 0 and _get_determinant(P) > 0)
