"""The cells, scale and ticks along one axis of a map."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams, ticker

from momentumscan.reports.formatting import count_digits, format_methods, format_number
from momentumscan.reports.measures import to_floats
from momentumscan.reports.plots import canvas
from momentumscan.reports.plots.columns import ColumnStats, DistinctValues
from momentumscan.reports.plots.scales import SCALES, Scale, choose_scale, make_scale
from momentumscan.reports.plots.text import get_figure_size, get_font

MAX_CELLS = 512  # per axis, by default: a narrower cell could fall between two pixels
MAX_CATEGORIES = 40
_MAX_VALUE_TICKS = 6  # a longer list on a linear or log scale gets round numbers as its ticks


class Bins:
    """Cell i lies between `edges[i]` and `edges[i + 1]`.

    Each value has its own cell. Over `max_cells` values are `merged` into cells of equal width. Rows that lack the
    parameter, as gradient descent lacks β, go to cell 0, and cell 1 is then an empty gap. `allow_equal` permits the
    "equal" scale as a default, which suits a map but would distort the slopes of a line.
    """

    def __init__(
        self,
        name: str,
        values: DistinctValues,
        scale: str | Scale | None = None,
        max_cells: int = MAX_CELLS,
        *,
        allow_equal: bool = False,
    ) -> None:
        if not isinstance(scale, Scale) and scale not in (None, *SCALES):
            raise ValueError(f"the scale of {name} must be one of {', '.join(SCALES)}, not {scale!r}")
        if not isinstance(max_cells, int | np.integer) or max_cells < 2:
            raise ValueError(f"resolution must be an integer of at least 2 cells per axis, not {max_cells!r}")
        self.name, self.values, self._missing_label = name, values, "full" if name == "batch_size" else "none"
        self.numeric = values.numeric and len(values.distinct) > 0
        self.merged = self.numeric and (values.sampled or len(values.distinct) > max_cells)
        self.offset = 2 if self.numeric and values.missing else 0  # the first cell that holds a value
        if not self.numeric:
            if len(values) > MAX_CATEGORIES:
                raise ValueError(f"{name} has {len(values):,} values, over {MAX_CATEGORIES}: select fewer rows")
            self.scale, self.centres = make_scale("linear", values), np.arange(float(len(values)))
            self.edges = np.arange(len(values) + 1) - 0.5
            return
        if scale == "log" and values.low <= 0:
            raise ValueError(f"{name} goes down to {values.low:g}, so it has no log scale: use symlog or linear")
        if scale == "log(1-x)" and values.high >= 1:
            raise ValueError(f"{name} goes up to {values.high:g}, so it has no log(1-x) scale: use equal or linear")
        scale = scale or choose_scale(values, allow_equal and not self.merged)
        self.scale = scale if isinstance(scale, Scale) else make_scale(scale, values)
        centres = self.scale.forward(values.distinct)
        if self.merged:
            ends = self.scale.forward(np.array([values.low, values.high]))
            edges = np.linspace(ends[0], ends[1], max_cells + 1)
            centres = (edges[:-1] + edges[1:]) / 2
        else:
            ends = np.diff(centres)[[0, -1]] / 2 if len(centres) > 1 else np.full(2, abs(centres[0]) / 10 or 0.5)
            edges = np.r_[centres[0] - ends[0], (centres[:-1] + centres[1:]) / 2, centres[-1] + ends[1]]
        if self.offset:
            padding = edges[0] - (edges[-1] - edges[0]) * np.array([0.1, 0.06, 0.02, 0.01])
            edges, centres = np.r_[padding[::2], edges], np.r_[padding[1::2], centres]
        self.edges, self.centres = self.scale.inverse(edges), self.scale.inverse(centres)
        if not self.merged:
            self.centres[self.offset :] = values.distinct

    def __len__(self) -> int:
        return len(self.centres)

    def locate(self, part: pd.DataFrame) -> Any:
        """Return the index of each row's cell."""
        column = part[self.name]
        if not self.numeric:
            codes, names = pd.factorize(column)
            categories = list(self.values.distinct)
            return np.array([*map(categories.index, names), len(categories)])[codes]
        values = to_floats(column)
        if self.merged:
            (low, high), count = self.scale.forward(self.edges[[self.offset, -1]]), len(self) - self.offset
            positions = (self.scale.forward(values) - low) * (count / (high - low))
            cells = np.fmin(np.fmax(positions, 0), count - 1).astype(np.intp)
        else:
            cells = np.searchsorted(self.centres[self.offset + 1 :], values, side="right")
        return np.where(np.isfinite(values), cells + self.offset, 0) if self.offset else cells

    def sample_evenly(self, count: int) -> Any:
        """Return `count` values that are evenly spaced in the figure, across the cells that hold values."""
        low, high = self.scale.forward(self.edges[[self.offset, -1]])
        return self.scale.inverse(np.linspace(low, high, count))

    def get_labels(self) -> list[str]:
        return [*map(format_number, self.values.distinct), *[self._missing_label] * self.values.missing]

    def get_ticks(self, low: float, high: float, max_count: int) -> Any:
        """Return ticks between `low` and `high`: the values of a short or uneven list, or else round numbers."""
        values = self.centres[self.offset :]
        values = values[(values >= low) & (values <= high)]
        if self._has_value_ticks() and len(values) >= min(3, len(self.values.distinct)):
            return values[:: -(-len(values) // max_count)]
        if self.scale.name == "log(1-x)":
            ticks = 1 - canvas.get_log_tick_values(max(1 - high, 1e-16), 1 - low)[::-1]
        elif self.scale.name != "linear" and low > 0:
            ticks = canvas.get_log_tick_values(low, high)
        elif options := self.scale.symlog_options:
            ticks = ticker.SymmetricalLogLocator(base=10, linthresh=options["linthresh"]).tick_values(low, high)
        else:
            ticks = ticker.MaxNLocator(max_count, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = np.array([tick for tick in ticks if max(low, 0 if self.values.low >= 0 else low) <= tick <= high])
        return ticks[:: max(1, -(-len(ticks) // max_count))]

    def configure_axis(self, axis: Any) -> None:
        """Give a plot's x or y axis this scale, and its limits, ticks and label."""
        axis.set_label_text(canvas.get_axis_label(self.name))
        getattr(axis.axes, f"set_{axis.axis_name}lim")(self.edges[0], self.edges[-1])
        if not self.numeric:
            names = format_methods(self.get_labels()) if self.name == "method" else self.get_labels()
            return _set_ticks(axis, self.centres, [canvas.escape_math(name) for name in names])
        if self.scale.name == "log":
            canvas.set_log_scale(axis)
        else:
            self.scale.apply(axis)
        max_count = max(2, int(_get_length_in_ems(axis) / 1.4))
        if self._has_value_ticks() or self.scale.name not in ("linear", "log"):
            ticks = self.get_ticks(self.edges[self.offset], self.edges[-1], max_count if self._has_value_ticks() else 8)
        else:  # keep matplotlib's automatic ticks, which adapt to the final size, unless some must be removed
            automatic = axis.get_majorticklocs()
            ticks = automatic[(automatic >= self.edges[self.offset]) & (automatic <= self.edges[-1])]
            if self.values.low >= 0 > ticks.min(initial=0):  # the first cell extends below 0, but no value is negative
                ticks = ticks[ticks >= 0]
            elif not self.offset:
                return None
        digits, extra_count = count_digits(ticks, 3), min(self.offset, 1)
        labels = [self._missing_label] * extra_count + [format_number(tick, digits) for tick in ticks]
        axis.set_minor_locator(ticker.NullLocator())
        return _set_ticks(axis, [*self.centres[:extra_count], *ticks], labels)

    def _has_value_ticks(self) -> bool:
        positions = self.scale.forward(self.centres[self.offset :])
        limit = _MAX_VALUE_TICKS * (1 if self.scale.name in ("linear", "log") else 2)
        is_spread = np.diff(positions).min(initial=np.inf) > np.ptp(self.scale.forward(self.edges)) / (1.5 * limit)
        return self.scale.name == "equal" or bool(len(positions) <= limit and is_spread)


def make_plane_bins(
    stats: ColumnStats,
    x: str,
    y: str,
    xscale: str | None = None,
    yscale: str | None = None,
    max_cells: int | None = None,
) -> tuple[Bins, Bins]:
    """Return the bins of a map's x and y. By default the cells are large enough for scattered points to fill them."""
    if x == y:
        raise ValueError(f"x and y are both {x!r}: name two columns")
    if max_cells is None:
        max_cells = get_default_resolution(stats, x, y)
    x_bins = Bins(x, stats.values[x], xscale, max_cells, allow_equal=True)
    return x_bins, Bins(y, stats.values[y], yscale, max_cells, allow_equal=True)


def get_default_resolution(stats: ColumnStats, x: str, y: str, limit: int = MAX_CELLS) -> int:
    counts = len(stats.values[x]), len(stats.values[y])
    is_scattered = min(counts[0], limit) * min(counts[1], limit) > 4 * stats.row_count and min(counts) > 64
    return int(np.clip(np.sqrt(stats.row_count) / 2, 32, limit)) if is_scattered else limit


def _get_length_in_ems(axis: Any) -> float:
    """Estimate the length that the axis will have beside a colour bar or above a legend, in tick label heights."""
    ax, name = axis.axes, axis.axis_name
    length = (ax.get_position(original=True).size * get_figure_size(ax))["xy".index(name)]
    return float(0.85 * length / get_font(ax, rcParams["xtick.labelsize"]).get_size_in_points())


def _set_ticks(axis: Any, ticks: Any, labels: list[str]) -> None:
    """Set the ticks, and rotate the labels of an x axis if they would overlap."""
    axis.set_ticks(ticks, labels)
    widths = [0.3 * (len(left) + len(right)) + 0.4 for left, right in pairwise(labels)]
    if axis.axis_name == "x" and max(widths, default=0) * len(labels) > _get_length_in_ems(axis):
        axis.set_tick_params(labelrotation=45, labelrotation_mode="xtick")
