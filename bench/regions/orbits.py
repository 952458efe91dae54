"""Compute the limit or cycle of each run, and features by which equal ones can be matched."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from momentumscan.bench.core.columns import Results
from momentumscan.bench.engines.trajectories import record_trajectories
from momentumscan.bench.outcomes import Outcome
from momentumscan.bench.outcomes.thresholds import ROUNDING_ULPS
from momentumscan.bench.planning.group import Group

PERIODICITY_RTOL = 1e-10  # a cycle is accepted once it repeats to within this fraction of its amplitude
MATCH_RTOL = 1e-6  # orbits that differ by less than this fraction of their amplitude are equal
FEATURE_COUNT = 3
BLOCK_STEPS = 128  # runs are inspected after multiples of this many steps
_ROUNDING_RTOL = 64 * np.finfo(float).eps


class Orbits:
    """The limit or cycle of each run of a group.

    Attributes:
        features: Per run, numbers that do not depend on a cycle's phase, but do depend on its direction.
        tolerance: A bound on their distance from the features of the exact attractor.
        unresolved: Whether the recorded trajectory disagrees with the run's outcome. On a basin's boundary, or after
            a chaotic transient, the outcome depends on rounding.
    """

    def __init__(self, group: Group, results: Results) -> None:
        self._group, outcome = group, results["outcome"]
        self._dim = group.program.dynamics.space.dim
        self._directions = np.random.default_rng(0).normal(size=(2, self._dim, FEATURE_COUNT)) / np.sqrt(2 * self._dim)
        self._directions[:, :, 0] = abs(self._directions[:, :, 0])  # so that limits on a line are numbered in order
        self._orbits: list[np.ndarray] = []
        self._index = np.full((len(outcome), 2), -1)
        self.features, self.tolerance = np.zeros((len(outcome), FEATURE_COUNT)), np.zeros(len(outcome))
        self.unresolved = outcome == Outcome.cycle.value
        self._min_batch = 0
        self._find_cycles(results["period"])
        self._find_limits(np.flatnonzero(outcome == Outcome.converged.value), results)

    def get_points(self, run: int) -> tuple[Any, ...]:
        """Return the run's limit, or one period from the cycle's largest point, or () if it has neither."""
        batch, row = self._index[run]
        if batch < 0:
            return ()
        orbit = self._orbits[batch][row]
        rounded = np.round(orbit / (self.tolerance[run] or 1)).tolist()
        orbit = np.roll(orbit, -max(range(len(orbit)), key=lambda k: rounded[k:] + rounded[:k]), axis=0)
        return tuple(orbit[:, 0].tolist() if self._dim == 1 else map(tuple, orbit.tolist()))

    def _find_cycles(self, periods: np.ndarray) -> None:
        """Most runs reach their cycle early, so quadruple the skipped steps each round, for the unresolved runs."""
        skip, max_skip = 4 * BLOCK_STEPS, self._group.settings.max_iter + 2 * BLOCK_STEPS
        steps = max(32, 2 * int(periods.max())) - 1
        while self.unresolved.any():
            for runs, path, _ in self._record_batches(np.flatnonzero(self.unresolved), steps, min(skip, max_skip)):
                for period in np.unique(periods[runs]):
                    mask = periods[runs] == period
                    self._accept_cycles(runs[mask], path[mask], period)
            if skip >= max_skip:
                return
            skip *= 4

    def _accept_cycles(self, runs: np.ndarray, path: np.ndarray, period: int) -> None:
        """Store the runs with drift ≤ PERIODICITY_RTOL × amplitude, and with no shorter period within MATCH_RTOL."""
        orbit, count = path[:, -period:], path.shape[1] // period
        earlier = path[:, -count * period :][:, :period], path[:, -2 * period : -period]
        with np.errstate(all="ignore"):
            amplitude, norm = np.ptp(orbit, axis=1).max(axis=1), abs(orbit).max(axis=(1, 2))
            drift = np.maximum(*(abs(other - orbit).max(axis=(1, 2)) for other in earlier))
            periodic = (drift <= PERIODICITY_RTOL * amplitude + _ROUNDING_RTOL * norm) & (amplitude > 1e-9 * norm)
            for shorter in (lag for lag in range(2, period) if period % lag == 0):
                periodic &= abs(np.roll(orbit, shorter, axis=1) - orbit).max(axis=(1, 2)) > MATCH_RTOL * amplitude
        self._store_orbits(runs[periodic], orbit[periodic], (MATCH_RTOL * amplitude + _ROUNDING_RTOL * norm)[periodic])
        self.unresolved[runs[periodic]] = False

    def _find_limits(self, runs: np.ndarray, results: Results) -> None:
        grid, tol = self._group.grid, self._group.settings.tol
        if not len(runs):
            return
        if "minimiser" in grid:
            minimiser = grid.take("minimiser", grid.locate(runs)).reshape(-1, 1, self._dim)
            return self._store_orbits(runs, np.broadcast_to(minimiser, (len(runs), 1, self._dim)), 0)
        # A small gradient does not bound the distance to the limit, so estimate it by running as many steps again.
        skips = BLOCK_STEPS << np.ceil(np.log2(np.maximum(results["iterations"][runs] / BLOCK_STEPS, 1))).astype(int)
        for skip in np.unique(skips).tolist():
            early = self._record_batches(runs[skips == skip], BLOCK_STEPS - 1, skip)
            late = self._record_batches(runs[skips == skip], BLOCK_STEPS - 1, 2 * skip + BLOCK_STEPS)
            for (batch, before, errors), (_, after, _) in zip(early, late, strict=True):
                converged = errors.max(axis=1) <= np.maximum(tol, ROUNDING_ULPS * results["error"][batch])
                self.unresolved[batch] = ~converged
                batch, before, end = batch[converged], before[converged], after[converged, -1:]
                distance, norm = abs(before - end).sum(axis=2).max(axis=1), abs(end).sum(axis=(1, 2))
                self._store_orbits(batch, end, 16 * distance + _ROUNDING_RTOL * norm + tol)

    def _store_orbits(self, runs: np.ndarray, orbits: np.ndarray, tolerance: ArrayLike) -> None:
        current, previous = self._directions
        self.features[runs] = (orbits @ current + np.roll(orbits, 1, axis=1) @ previous).max(axis=1)
        self.tolerance[runs] = tolerance
        self._index[runs, 0], self._index[runs, 1] = len(self._orbits), np.arange(len(runs))
        self._orbits.append(orbits)

    def _record_batches(self, runs: np.ndarray, steps: int, skip: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield batches of runs, with their iterates as an array (run, step, coordinate), and their errors."""
        size = max(1, (1 << 23) // ((steps + 1) * self._dim))
        self._min_batch = max(self._min_batch, min(len(runs), size, 65))  # a smaller batch would recompile
        for first in range(0, len(runs), size):
            batch = runs[first : first + size]
            path = record_trajectories(self._group, np.resize(batch, max(len(batch), self._min_batch)), steps, skip)
            yield batch, path["x"][: len(batch)].reshape(len(batch), -1, self._dim), path["error"][: len(batch)]
