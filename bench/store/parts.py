"""Partition a scan's table into parts of consecutive rows. The boundaries depend only on the scan."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import Results
from momentumscan.bench.core.grid import Box, get_box_size, split_box
from momentumscan.bench.core.memory import get_row_bytes
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.results.table import Layout, join_group_tables

MAX_PART_ROWS, MAX_PART_BYTES = 1 << 20, 1 << 26  # of a part in memory
MAX_PART_OPERATIONS = 1 << 41  # if every run takes all its steps; a killed job loses a few parts
MIN_PART_RUNS, MAX_PART_RUNS = 1 << 8, 1 << 25
MAX_PART_COUNT = 10**6


class PartitionLimits(NamedTuple):
    rows: int  # the maximum in a part
    runs: int  # the maximum between two writes; a cell with more is written in slices


class Part(NamedTuple):
    part_index: int
    first_row: int
    pieces: Sequence[tuple[Group, Box]]  # whole cells of one method, from each group that has rows here

    @property
    def runs(self) -> int:
        return sum(get_box_size(box) for _, box in self.pieces)

    @property
    def rows(self) -> int:
        return sum(get_box_size(box[: group.row_axis_count]) for group, box in self.pieces)

    def build_table(self, plan: Plan, layout: Layout, results: Sequence[Results]) -> pd.DataFrame:
        tables = [
            layout.make_table(group, box, values) for (group, box), values in zip(self.pieces, results, strict=True)
        ]
        return join_group_tables(plan, tables, (group.get_box_order(box) for group, box in self.pieces))


def get_column_dtypes(plan: Plan, layout: Layout) -> Mapping[str, Any]:
    results = plan.schema.to_columns(plan.schema.allocate_results(0))
    return layout.dtypes | {name: column.dtype for name, column in results.items()}


def compute_table_bytes(plan: Plan, layout: Layout) -> int:
    return plan.row_count * get_row_bytes(get_column_dtypes(plan, layout).values())


def choose_partition_limits(plan: Plan, layout: Layout) -> PartitionLimits:
    runs = min(
        MAX_PART_RUNS, max(MIN_PART_RUNS, MAX_PART_OPERATIONS // max(group.operations_per_run for group in plan.groups))
    )
    cell_runs = max(get_box_size(group.grid.box[group.row_axis_count :]) for group in plan.groups)
    max_rows = min(MAX_PART_ROWS, MAX_PART_BYTES * plan.row_count // compute_table_bytes(plan, layout))
    rows = min(max_rows, max(1, runs // cell_runs, -(-4 * plan.row_count // MAX_PART_COUNT)))
    if 2 * plan.row_count > rows * MAX_PART_COUNT:  # `split` fills a part at least half
        raise ValueError(
            f"{plan.row_count:,} rows are too many to store (the limit is {max_rows * MAX_PART_COUNT // 2:,}): "
            "reduce an axis with over"
        )
    return PartitionLimits(rows, runs)


def iterate_parts(plan: Plan, limits: PartitionLimits) -> Iterator[Part]:
    index = first_row = 0
    for _, method_groups in itertools.groupby(plan.groups, lambda group: group.method.name):
        groups = list(method_groups)
        shape = np.max([_get_axis_lengths(group) for group in groups], axis=0)
        for rows in split_box(tuple(map(range, shape)), limits.rows):
            if pieces := [(group, box) for group in groups if get_box_size(box := _intersect_rows(group, rows))]:
                yield (part := Part(index, first_row, pieces))
                index, first_row = index + 1, first_row + part.rows


def _get_axis_lengths(group: Group) -> list[int]:
    """Return the lengths that the row axes had before static values split them among groups."""
    pairs = zip(group.axes[: group.row_axis_count], group.grid.shape, strict=False)
    return [size if axis.indices is None else axis.length for axis, size in pairs]


def _intersect_rows(group: Group, rows: Box) -> Box:
    """Return the group's runs that belong to these rows of its method."""
    ranges = (
        whole[indices.start : indices.stop]
        if axis.indices is None
        else range(*np.searchsorted(axis.indices, [indices.start, indices.stop]))
        for axis, whole, indices in zip(group.axes, group.grid.box, rows, strict=False)
    )
    return (*ranges, *group.grid.box[group.row_axis_count :])
