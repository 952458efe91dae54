"""A run's steps are divided into blocks, and the outcome rules are applied at the end of each."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jax import Array, lax

from momentumscan.bench.outcomes.thresholds import MAX_PERIOD, MIN_CONFIRMATION_STEPS

MAX_BLOCK_COUNT = 128  # enough for the largest max_iter
MEASUREMENTS_PER_DOUBLING = 16  # of the step number, where the interval grows


class Block(NamedTuple):
    """Steps `start` to `end` − 1. A table of blocks has one row of these fields for each."""

    start: Array
    end: Array
    previous_start: Array
    second_previous_start: Array
    interval: Array  # the steps between measurements, counted from `start`
    is_last: Array
    is_search_due: Array  # at `max_iter`, and before it whenever the step passes a power of two from 128 on

    @classmethod
    def read(cls, table: Array, index: Array) -> "Block":
        *steps, is_last, is_search_due = lax.unstack(
            lax.dynamic_index_in_dim(table, index, 0, False, allow_negative_indices=False)
        )
        return cls._make([*steps, is_last > 0, is_search_due > 0])


@lru_cache(64)
def make_block_table(max_iter: int, schedule_period: int, every: int | None, must_stay: bool = False) -> np.ndarray:
    """Return the table of blocks. With `every=None`, the interval between measurements grows with the step number.

    Lengths are multiples of `schedule_period` and `every`, except where a block is cut at the end. The blocks after
    `max_iter` serve to confirm that a run which has only just come within tolerance, or met a goal, stays there.
    """
    length_unit, window = math.lcm(schedule_period, every or 1), max_iter if must_stay else max_iter // 4
    boundaries = [0]
    for end in (max_iter, max_iter + window + MIN_CONFIRMATION_STEPS + length_unit):
        while (step := boundaries[-1]) < end:
            length = 1 << max(8, min(step // 2, 64), step // 4).bit_length() - 1
            length += -length % length_unit
            boundaries.append(end if step + length + max(length // 2, length_unit) > end else step + length)
    padded = np.pad(boundaries, (2, MAX_BLOCK_COUNT + 1 - len(boundaries)), mode="edge")
    starts, ends = padded[2:-1], padded[3:]
    is_search_due = ((starts ^ ends) > starts) & (ends >= 2 * MAX_PERIOD) & (ends < max_iter) | (ends == max_iter)
    intervals = [every or 1 << max(start // MEASUREMENTS_PER_DOUBLING, 1).bit_length() - 1 for start in starts.tolist()]
    columns = starts, ends, padded[1:-2], padded[:-3], intervals, ends == ends[-1], is_search_due
    return np.column_stack(columns).astype(np.int32)
