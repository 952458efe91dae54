"""Find where a label changes along a line: a dense scan, then every edge narrowed at once."""

import reprlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from momentumscan.bench.core.columns import FAILURES, OUTCOMES, Results, Values
from momentumscan.bench.core.grid import volume
from momentumscan.bench.core.validation import check_limit, to_float_array
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.group import Group
from momentumscan.bench.results.table import Layout

FAILING = [OUTCOMES.index(name) for name in FAILURES]
MOST_RUNS = 1 << 20  # that are labelled in one call
ROUND = 1024  # runs; a smaller round is no quicker, so when edges are few, each is cut in several places

# Gives a number that stands for the label, for a row of points in each cell.
type Label = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Edges(NamedTuple):
    """Neighbouring points and their labels. A cell is one parameter set."""

    cell: np.ndarray
    low: np.ndarray
    high: np.ndarray
    before: np.ndarray
    after: np.ndarray

    def only(self, chosen: np.ndarray) -> "Edges":
        return Edges(*(column[chosen] for column in self))


def labeller(group: Group, along: str, points: int, judge: Callable[[Results], np.ndarray]) -> Label:
    """Give the group a table of about so many `points` that each call writes over, so that nothing is set up again.

    The axes before `along` make the cells. The runs on those after it are pooled: `judge` gets their results as
    arrays (point, run), and gives each point's label.
    """
    pooled = volume(group.grid.whole[max(group.grid.follows(along)) + 1 :])
    slots = max(min(points, MOST_RUNS // pooled), 2)
    values = np.full(slots, group.grid.first(along), float)
    runner = GroupRunner(replace(group, grid=group.grid.with_buffer(along, values)))

    def label(cells: np.ndarray, points: np.ndarray) -> np.ndarray:
        flat, owners, labels = points.ravel(), np.repeat(cells, points.shape[1]), []
        for first in range(0, len(flat), slots):
            some = flat[first : first + slots]
            values[: len(some)] = some
            places = owners[first : first + slots] * slots + np.arange(len(some))
            results = runner.label_runs((places[:, None] * pooled + np.arange(pooled)).ravel())
            labels.append(judge({name: column.reshape(-1, pooled) for name, column in results.items()}))
        return np.concatenate(labels).reshape(points.shape)

    return label


def narrow(label: Label, edges: Edges, wide: Callable[[Edges], np.ndarray], budget: np.ndarray, batch: int) -> Edges:
    """Cut the `wide` edges, at about `batch` points a round, until none is left or their cell's budget is spent.

    Other labels inside them make new edges.
    """
    while True:
        divisible = edges.high - edges.low > np.spacing(np.maximum(abs(edges.low), abs(edges.high)))
        chosen = wide(edges) & divisible & (budget > 0)[edges.cell]
        if not chosen.any():
            return edges
        cuts = min(max(batch // int(chosen.sum()), 1), 63)
        budget = budget - cuts * np.bincount(edges.cell[chosen], minlength=len(budget))
        edges = joined([edges.only(~chosen), cut(label, edges.only(chosen), cuts)])


def cut(label: Label, edges: Edges, cuts: int) -> Edges:
    """Run evenly spaced points inside each edge, and return the edges among them."""
    if not len(edges.cell):
        return edges
    inside = edges.low[:, None] + (edges.high - edges.low)[:, None] * (np.arange(1, cuts + 1) / (cuts + 1))
    labels = np.column_stack([edges.before, label(edges.cell, inside), edges.after])
    return gaps(edges.cell, np.column_stack([edges.low, inside, edges.high]), labels, labels[:, 1:] != labels[:, :-1])


def gaps(cells: np.ndarray, points: np.ndarray, labels: np.ndarray, chosen: np.ndarray) -> Edges:
    row, at = np.nonzero(chosen)
    return Edges(cells[row], points[row, at], points[row, at + 1], labels[row, at], labels[row, at + 1])


def joined(parts: list[Edges]) -> Edges:
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


def require_range(name: str, given: object) -> tuple[float, float]:
    ends = to_float_array(name, given)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"{name} must be a range (low, high) with low < high, not {reprlib.repr(given)}")
    check_limit(name, ends, "[-1e100, 1e100]")
    return float(ends[0]), float(ends[1])


def parameters_beside(layout: Layout, group: Group, along: str, runs: np.ndarray) -> dict[str, Values]:
    """Return the parameters of some runs, less `along` and whatever follows it."""
    grid = group.grid
    columns, axes = layout.parameters(group, grid.locate(runs)), grid.follows(along)
    return {name: own for name, own in columns.items() if name not in grid or not grid.follows(name) & axes}
