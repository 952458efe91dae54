"""Estimate what a scan will cost by running a thinned copy of its grid."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import psutil

from momentumscan.bench.core.grid import Grid, Table, volume
from momentumscan.bench.core.threads import interruptible
from momentumscan.bench.execution.executor import LocalExecutor
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.results.table import Layout
from momentumscan.bench.scan import copies
from momentumscan.bench.store.parquet import encode_part
from momentumscan.bench.store.parts import MAX_PART_ROWS, choose_partition_limits, compute_table_bytes, iterate_parts

PATIENCE = 0.5  # seconds; the trials grow until those of all groups take about this long


class Estimate(NamedTuple):
    tried: int  # runs
    seconds: float
    table: int  # bytes, like the rest
    memory: int
    disk: int


@interruptible
def estimate(plan: Plan, *, stored: bool) -> Estimate:
    """Return the cost on this machine, compiling aside."""
    layout, tried, seconds, disk = Layout(plan), 0, 0.0, 0.0
    for group in plan.groups:
        runs, rows, most = volume(group.grid.whole), volume(group.grid.whole[: group.row_axes]), 4
        while True:
            trial = _thinned(group, most)
            runner, box = GroupRunner(trial), trial.grid.whole
            with plan.settings.context():
                trial.inputs(trial.grid.locate([0]))  # evaluates the rules, as planning did for the whole grid
            began = time.perf_counter()
            results = runner.label(box)
            took = time.perf_counter() - began
            enough = took > PATIENCE / len(plan.groups) or volume(box[: group.row_axes]) > MAX_PART_ROWS // 2
            if enough or volume(box) == runs:
                break
            most *= 16 if took < PATIENCE / 100 else 4
        table = Layout(replace(plan, groups=[trial])).table(trial, box, results)
        frame = len(encode_part(table[:0], {}))
        tried, seconds = tried + volume(box), seconds + took * runs / volume(box)
        disk += frame + (len(encode_part(table, {})) - frame) * rows / len(table)
    size = compute_table_bytes(plan, layout)
    held = copies(plan) * size
    if stored:
        part = next(iterate_parts(plan, choose_partition_limits(plan, layout)))
        held = min(held, LocalExecutor(plan.settings).at_once * copies(plan) * size * part.rows // plan.rows)
    return Estimate(tried, seconds, size, psutil.Process().memory_info().rss + held, int(disk))


def _thinned(group: Group, most: int) -> Group:
    """Return the group with at most this many runs, spread evenly along each axis."""
    grid, shape = group.grid, list(group.grid.shape)
    while math.prod(shape) > most:
        longest = int(np.argmax(shape))
        shape[longest] = -(-shape[longest] // 2)
    picks = [(2 * np.arange(few) + 1) * size // (2 * few) for few, size in zip(shape, grid.shape, strict=True)]
    tables = {name: Table(axis, values[picks[axis]]) for name, (axis, values) in grid.tables.items()}
    return replace(group, grid=Grid(tuple(shape), tables, grid.fixed, grid.rules))
