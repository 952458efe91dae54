"""Search for the best tuning: a coarse grid, widened while the best lies on its edge, then refined around the best."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

MAX_GRID_SIDE = 257  # values of one parameter on the coarse grid, which takes a quarter of the tunings
MAX_WIDENINGS = 8  # each extends a range by half its initial width
REFINEMENT_COUNT = 12  # each halves the spacing, which ends at the last significant digit
MAX_CENTRES = 40  # tunings that are refined at once; each refinement keeps three quarters as many
SIGNIFICANT_DIGITS = 4  # of a tuned value, so that a value copied from a printed table gives the same run

# Returns a row for each tuning: its cost (infinite if it misses the goal), and its shortfall, which breaks ties.
type ScoreFunction = Callable[[pd.DataFrame], np.ndarray]


class SearchRange(NamedTuple):
    """The initial range [`low`, `high`] of a parameter, which may be widened to [`minimum`, `maximum`]."""

    scale: Literal["linear", "log", "momentum"]  # "momentum" is uniform in log(1 − β)
    low: float
    high: float
    minimum: float
    maximum: float
    is_integer: bool = False

    def get_unit_limits(self) -> np.ndarray:
        """Return `minimum` and `maximum` in unit coordinates, in which `low` is 0 and `high` is 1."""
        low, high, *limits = self._to_scale(np.array([self.low, self.high, self.minimum, self.maximum]))
        return np.asarray((np.array(limits) - low) / (high - low))

    def to_values(self, units: np.ndarray) -> np.ndarray:
        low, high = self._to_scale(np.array([self.low, self.high]))
        scaled = low + (high - low) * units
        if self.scale == "momentum":
            values = np.round(1 - _round_to_digits(np.exp(-scaled), SIGNIFICANT_DIGITS - 1), 12)
        else:
            extra_digits = int(math.log10(max(abs(self.low), abs(self.high)) / (self.high - self.low)))  # if narrow
            values = np.exp(scaled) if self.scale == "log" else scaled
            values = _round_to_digits(values, SIGNIFICANT_DIGITS + max(0, extra_digits))
        return np.asarray(np.clip(values.round() if self.is_integer else values, self.minimum, self.maximum))

    def _to_scale(self, values: np.ndarray) -> np.ndarray:
        return values if self.scale == "linear" else np.log(values) if self.scale == "log" else -np.log1p(-values)


class SearchResult(NamedTuple):
    tuning: dict[str, float]
    on_edge: bool  # whether the cost may fall further outside the ranges
    tuning_count: int


def search_tunings(ranges: Mapping[str, SearchRange], score: ScoreFunction, tuning_count: int) -> SearchResult:
    """Score about `tuning_count` tunings, and return the best."""
    if not ranges:
        return SearchResult({}, False, 1)
    ndim, history = len(ranges), _History(ranges, score)
    side = int(np.clip((tuning_count / 4) ** (1 / ndim), 3, MAX_GRID_SIDE))
    box, limits = np.tile([0.0, 1.0], (ndim, 1)), np.array([each.get_unit_limits() for each in ranges.values()])
    history.evaluate(_make_product([np.linspace(0, 1, side)] * ndim))

    # The cost is not smooth, since an oscillating run can meet the goal early, so several tunings are refined.
    stencil = _make_product([np.arange(-2, 3) if ndim < 3 else np.arange(-1, 2)] * ndim)
    centre_count = min(tuning_count / 4 / len(stencil), MAX_CENTRES)
    spacing, widenings = 1 / (side - 1), 0
    for _ in range(REFINEMENT_COUNT):
        while widenings < MAX_WIDENINGS and (open_edges := np.argwhere(history.find_edges(box) & (box != limits))).size:
            (index, end), axes = open_edges[0], [np.linspace(low, high, side) for low, high in box]
            wider = np.clip(box[index, end] + end - 0.5, *limits[index])
            axes[index], box[index, end] = np.linspace(box[index, end], wider, side // 2 + 1), wider
            history.evaluate(_make_product(axes))
            widenings += 1
        centres = history.units[: math.ceil(centre_count), None]
        spacing, centre_count = spacing / 2, 0.75 * centre_count
        history.evaluate(np.clip(centres + spacing * stencil, *box.T).reshape(-1, ndim))
    best = dict(zip(ranges, history.values[0].tolist(), strict=True))
    is_zero = history.values[0] == 0  # no edge, since no momentum or decay is negative
    return SearchResult(best, bool(history.find_edges(box)[~is_zero].any()), len(history.values))


class _History:
    """The tunings that have been scored, best first."""

    def __init__(self, ranges: Mapping[str, SearchRange], score: ScoreFunction) -> None:
        self._ranges, self._score = ranges, score
        self.units = self.values = np.empty((0, len(ranges)))
        self._scores = np.empty((0, 2))

    def evaluate(self, units: np.ndarray) -> None:
        values = self._to_values(units)
        is_new = ~pd.DataFrame(np.vstack([self.values, values])).duplicated().to_numpy()[len(self.values) :]
        if is_new.any():
            scores = np.vstack([self._scores, self._score(pd.DataFrame(values[is_new], columns=list(self._ranges)))])
            order = np.lexsort(scores.T[::-1])
            self.units, self._scores = np.vstack([self.units, units[is_new]])[order], scores[order]
            self.values = np.vstack([self.values, values[is_new]])[order]

    def find_edges(self, box: np.ndarray) -> np.ndarray:
        """Return, for the low and the high end of each range, whether all the best tunings lie there."""
        cost, shortfall = self._scores[0]
        if shortfall == np.inf and cost == np.inf:  # every run diverges, so try smaller values
            return np.tile([True, False], (len(box), 1))
        best = self._scores[:, 0] == cost if cost < np.inf else self._scores[:, 1] == shortfall
        return np.asarray((self.values[best, :, None] == self._to_values(box.T).T).all(axis=0))

    def _to_values(self, units: np.ndarray) -> np.ndarray:
        return np.column_stack(list(map(SearchRange.to_values, self._ranges.values(), units.T)))


def _make_product(axes: list[np.ndarray]) -> np.ndarray:
    return np.array(list(itertools.product(*axes)))


def _round_to_digits(values: np.ndarray, digits: int) -> np.ndarray:
    return np.array([float(f"{value:.{digits}g}") for value in values])
