"""Propagate intervals of starts exactly, until each lies in a trapping region or the budget is exhausted.

On an interval whose runs have visited the same branches, the state is affine in the start s. It is stored as
integers over one denominator, (x₀ + x₁s, v₀ + v₁s)/w, which avoids reducing fractions at every step.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from momentumscan.bench.regions.exact.branches import Branches
from momentumscan.bench.regions.exact.trapping_regions import Orbit, TrappingRegion

MIN_RELATIVE_WIDTH = 2.0**-56  # a narrower interval is left undecided, since its ends round to the same float
MAX_STATE_BITS = 400  # so is an interval whose state exceeds 2 to this power

type State = tuple[int, int, int, int, int]  # x₀, x₁, v₀, v₁, w


class Endpoint(NamedTuple):
    """The start p/q, with q > 0. Adjacent intervals share the same object."""

    p: int
    q: int


class ProvedInterval(NamedTuple):
    low: Fraction
    high: Fraction
    orbit: int  # the index of the orbit to which all its starts converge


def propagate_intervals(
    branches: Branches, orbits: Sequence[Orbit], initial: Any, low: Fraction, high: Fraction, budget: int, steps: int
) -> list[ProvedInterval]:
    """Return the proved closed intervals, in order. `initial` is the initial state, ((x₀, x₁), (v₀, v₁)).

    Floats only set the priorities and filter the containment tests. The proof uses integers.
    """
    maps = [_clear_denominators([*each[:2].flat, Fraction(1)]) for each in branches.maps]
    gx, gv, gc, gw = _clear_denominators([*branches.query, Fraction(1)])
    breakpoints = [(point.numerator * gw, point.denominator) for point in branches.breakpoints]
    tests: list[list[_RegionTest]] = [[] for _ in maps]
    for index, orbit in enumerate(orbits):
        for region in orbit.regions:
            tests[region.branch].append(_RegionTest(region, index))

    begin, end = Endpoint(low.numerator, low.denominator), Endpoint(high.numerator, high.denominator)
    counter, min_width = itertools.count(1), MIN_RELATIVE_WIDTH * float(high - low)
    queue = [(0.0, 0, begin, end, tuple(_clear_denominators([*initial[0], *initial[1], Fraction(1)])), 0)]
    finished: dict[int, tuple[Endpoint, int | None]] = {}  # keyed by id() of the lower endpoint
    cost = 0.0
    while queue and orbits and cost < budget:
        _, _, a, b, (x0, x1, v0, v1, w), k = heapq.heappop(queue)
        cost += 1 + (w.bit_length() / 2048) ** 1.6  # long numbers cost more
        y0, y1 = gx * x0 + gv * v0 + gc * w, gx * x1 + gv * v1
        for branch, left, right in _split_at_breakpoints(breakpoints, y0, y1, w, a, b):
            width = (right.p * left.q - left.p * right.q) / (left.q * right.q)
            orbit_index, too_large = _find_orbit(tests[branch], (x0, x1, v0, v1, w), left, right)
            if orbit_index is not None or too_large or width < min_width or k >= steps:
                finished[id(left)] = right, orbit_index
                continue
            xx, xv, xc, vx, vv, vc, d = maps[branch]
            after = xx * x0 + xv * v0 + xc * w, xx * x1 + xv * v1, vx * x0 + vv * v0 + vc * w, vx * x1 + vv * v1, d * w
            heapq.heappush(queue, (-width / (k + 16), next(counter), left, right, after, k + 1))
    finished |= {id(a): (b, None) for _, _, a, b, _, _ in queue}
    return _merge_intervals(finished, begin)


def _split_at_breakpoints(
    breakpoints: Sequence[tuple[int, int]], y0: int, y1: int, w: int, a: Endpoint, b: Endpoint
) -> Iterator[tuple[int, Endpoint, Endpoint]]:
    """Split [a, b] where (y₀ + y₁s)/w crosses a breakpoint, and yield each part with its branch."""
    rising = y1 >= 0
    near, far = (a, b) if rising else (b, a)
    y_min, min_scale = y0 * near.q + y1 * near.p, w * near.q
    y_max, max_scale = y0 * far.q + y1 * far.p, w * far.q
    for branch, (p, q) in enumerate(breakpoints):
        if y_max * q <= p * max_scale:
            break
        if y_min * q < p * min_scale:
            sign = 1 if rising else -1
            cut = Endpoint(sign * (p * w - q * y0), sign * q * y1)
            yield (branch, near, cut) if rising else (branch, cut, near)
            near = cut
    else:
        branch = len(breakpoints)
    yield (branch, near, far) if rising else (branch, far, near)


class _RegionTest:
    """Tests whether a trapping region contains a state: approximately in floats, or exactly in integers."""

    def __init__(self, region: TrappingRegion, orbit: int) -> None:
        self.orbit = orbit
        ellipse = region.P[0, 0], 2 * region.P[0, 1], region.P[1, 1], region.level
        self._centre, self._ellipse = _clear_denominators([*region.centre, Fraction(1)]), _clear_denominators(ellipse)
        self._floats = [*map(float, (*region.centre, *ellipse))]

    def may_contain(self, x: float, v: float) -> bool:
        cx, cv, xx, xv, vv, level = self._floats
        x, v = x - cx, v - cv
        return xx * x * x + xv * x * v + vv * v * v <= level

    def contains(self, x: int, v: int, w: int) -> bool:
        (cx, cv, cw), (xx, xv, vv, level) = self._centre, self._ellipse
        x, v = x * cw - cx * w, v * cw - cv * w
        return (xx * x + xv * v) * x + vv * v * v <= level * (w * cw) ** 2


def _find_orbit(tests: Sequence[_RegionTest], state: State, *ends: Endpoint) -> tuple[int | None, bool]:
    """Return the orbit whose (convex) region contains the states of both ends, and whether a state is too large."""
    x0, x1, v0, v1, w = state
    states = []
    for p, q in ends:
        x, v, scale = x0 * q + x1 * p, v0 * q + v1 * p, w * q
        if max(x.bit_length(), v.bit_length()) > scale.bit_length() + MAX_STATE_BITS:
            return None, True
        floats = x / scale, v / scale
        if not (tests := [test for test in tests if test.may_contain(*floats)]):
            return None, False
        states.append((x, v, scale))
    return next((test.orbit for test in tests if all(test.contains(*each) for each in states)), None), False


def _merge_intervals(finished: dict[int, tuple[Endpoint, int | None]], current: Endpoint) -> list[ProvedInterval]:
    """Walk the linked intervals from `current`, and merge adjacent ones that converge to the same orbit."""
    intervals, low = [], current
    while id(current) in finished:
        current, orbit = finished[id(current)]
        if id(current) not in finished or finished[id(current)][1] != orbit:
            intervals += [] if orbit is None else [ProvedInterval(Fraction(*low), Fraction(*current), orbit)]
            low = current
    return intervals


def _clear_denominators(fractions: Sequence[Fraction]) -> list[int]:
    common = math.lcm(*(each.denominator for each in fractions))
    return [int(each * common) for each in fractions]
