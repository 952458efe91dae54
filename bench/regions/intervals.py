"""Partition a range of starts into intervals that each have one outcome and period."""

from typing import NamedTuple

import numpy as np

from momentumscan.bench.core.columns import OUTCOMES, Results
from momentumscan.bench.core.grid import volume
from momentumscan.bench.core.threads import interruptible
from momentumscan.bench.planning.group import Group
from momentumscan.bench.regions.edges import FAILING, ROUND, Edges, cut, gaps, joined, labeller, narrow

REFINEMENT_RATIO = 8  # runs that refine edges, per run of the dense scan; fractal basins have infinitely many edges
MIN_RESOLUTION = 4096  # a smaller scan gets the refinement budget of this resolution
RESCAN_RADIUS = 16  # this many spacings on each side of an edge are scanned again, 16 times as densely


class Intervals(NamedTuple):
    """Sorted intervals of starts, endpoints included. `cell` is the index of the parameter set."""

    cell: np.ndarray
    low: np.ndarray
    high: np.ndarray
    outcome: np.ndarray
    period: np.ndarray


@interruptible
def find_intervals(group: Group, low: float, high: float, resolution: int, precision: float) -> tuple[Intervals, float]:
    """Partition [low, high] for each parameter set of a group, whose last axis is a single start.

    Also return the largest error of an edge, which is at most `precision` unless the budget is exhausted.
    """
    starts, cells = np.linspace(low, high, resolution), np.arange(volume(group.grid.whole))
    label = labeller(group, "start", max(resolution, MIN_RESOLUTION), _encode_label)
    first_labels, brackets, coarse = [], [], []
    for batch in np.array_split(cells, min(len(cells), 1 + len(cells) * resolution // (1 << 21))):
        points = np.broadcast_to(starts, (len(batch), resolution))
        labels = label(batch, points)
        first_labels.append(labels[:, 0].copy())
        changes = labels[:, 1:] != labels[:, :-1]
        near = _mark_near_edges(changes)
        coarse.append(gaps(batch, points, labels, changes))
        brackets += [gaps(batch, points, labels, changes & ~near), cut(label, gaps(batch, points, labels, near), 15)]

    # Where basins are narrower than the spacing, refinement finds intervals of the more frequent label and misses the
    # others. The uniform starts are unbiased, so they are used alone if the failing lengths differ by over noise_bound.
    midpoints, spacing = joined(coarse), (high - low) / (resolution - 1)
    midpoints = midpoints._replace(low=(midpoints.low + midpoints.high) / 2, high=(midpoints.low + midpoints.high) / 2)
    unbiased = _get_failing_offset(midpoints, low, len(cells))
    noise_bound = spacing * (1 + 1.5 * np.sqrt(np.bincount(midpoints.cell, minlength=len(cells))))

    def get_excess_bias(edges: Edges) -> np.ndarray:
        return np.asarray(np.abs(_get_failing_offset(edges, low, len(cells)) - unbiased) - noise_bound)

    def needs_refinement(edges: Edges) -> np.ndarray:
        """Stop refining a cell once its bias exceeds the total width of its edges, which could no longer remove it."""
        recoverable = get_excess_bias(edges) <= np.bincount(edges.cell, edges.high - edges.low, len(cells))
        return np.asarray((edges.high - edges.low > precision) & recoverable[edges.cell])

    budget = np.full(len(cells), REFINEMENT_RATIO * max(resolution, MIN_RESOLUTION))
    edges = narrow(label, joined(brackets), needs_refinement, budget, ROUND)
    biased = get_excess_bias(edges) > 0
    edges = joined([edges.only(~biased[edges.cell]), midpoints.only(biased[midpoints.cell])])
    error = max((edges.high - edges.low).max(initial=0), spacing / 2 * biased.any())

    cell, begins = np.append(cells, edges.cell), np.append(np.full(len(cells), low), edges.high)
    ends = np.append(np.full(len(cells), high), edges.low)
    order = np.lexsort((begins, cell))
    period, outcome = np.divmod(np.concatenate([*first_labels, edges.after])[order], len(OUTCOMES))
    return Intervals(cell[order], begins[order], ends[np.lexsort((ends, cell))], outcome, period), float(error)


def _get_failing_offset(edges: Edges, low: float, cells: int) -> np.ndarray:
    """Return each cell's failing length, up to a constant that does not depend on where the edges are."""
    fails = np.bincount(FAILING, minlength=len(OUTCOMES))
    before, after = (fails[label % len(OUTCOMES)] for label in (edges.before, edges.after))
    return np.bincount(edges.cell, (before - after) * ((edges.low + edges.high) / 2 - low), cells)


def _encode_label(results: Results) -> np.ndarray:
    return np.asarray(results["period"] * len(OUTCOMES) + results["outcome"])[:, 0]


def _mark_near_edges(changes: np.ndarray) -> np.ndarray:
    """Mark the gaps within RESCAN_RADIUS of an edge, unless they make up over a quarter of the range."""
    total = np.cumsum(np.pad(changes, ((0, 0), (RESCAN_RADIUS + 1, RESCAN_RADIUS))), axis=1, dtype=np.int32)
    near = total[:, 2 * RESCAN_RADIUS + 1 :] > total[:, : -2 * RESCAN_RADIUS - 1]
    return np.asarray(near & (near.mean(axis=1, keepdims=True) <= 1 / 4))
