"""Axes, labels, ticks and series styles for all plots."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colors, patheffects, rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from momentumscan.reports.formatting import format_identifier, format_method, format_number, format_power_of_ten
from momentumscan.reports.palette import OUTCOME_COLOURS, SERIES
from momentumscan.reports.plots.legends import add_legend as add_legend
from momentumscan.reports.plots.legends import finish_plot as finish_plot
from momentumscan.reports.plots.text import COMPACT_FONT_SIZE, get_font, is_compact, wrap_text
from momentumscan.reports.plots.text import escape_math as escape_math

type ColourMap = str | colors.Colormap | Sequence[Any]

HALO = [patheffects.withStroke(linewidth=2.6, foreground="white", alpha=0.75)]  # for lines over a map
LOG_RANGE = (1e-305, 1e305)  # the widest limits of a log axis

_LABELS = {
    "kappa": "condition number κ",
    "beta": "momentum β",
    "step": "step η",
    "step_scale": "scaled step ηL",
    "lookahead": "look-ahead γ",
    "start": "start x₀",
    "previous": "previous point x₋₁",
    "restart_every": "restart period N",
    "iteration": "iteration k",
    "gap": "relative gap (f − f*)/(f₀ − f*)",
    "value": "objective f",
}
# Each built-in method's preferred index in SERIES, so that it has the same colour in all figures.
_BUILT_IN = ("heavy_ball", "gd", "nesterov", "triple_momentum", "agd", "fista", "ista")
_COLOUR_INDICES = {format_method(name): index for index, name in enumerate(_BUILT_IN)}


def prepare_axes(ax: Axes | None, bar_count: int | None = None) -> Axes:
    """Return `ax`, or else the axes of a new figure whose height fits `bar_count` horizontal bars."""
    if ax is None:
        from matplotlib import pyplot  # so that `pyplot.show` and notebooks find the figure

        size = None if bar_count is None else (rcParams["figure.figsize"][0], 1.6 + 0.4 * bar_count)
        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    fit_text(ax)
    return ax


def fit_text(ax: Axes) -> None:
    """Reduce the font and tick sizes of `ax` if its figure is compact."""
    if is_compact(ax):
        ax.tick_params(labelsize=COMPACT_FONT_SIZE, length=2.5, pad=1.5)
        for axis in (ax.xaxis, ax.yaxis):
            axis.labelpad = 2
            axis.label.set_fontsize(COMPACT_FONT_SIZE)


def get_axis_label(name: str) -> str:
    """Return a column's name as an axis label."""
    if match := re.fullmatch(r"(start|previous|x)_(\d+)", name):
        return f"{match[1]}, coordinate {match[2]}"
    return escape_math(_LABELS.get(name, format_identifier(name)))


def find_isolated(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values whose two neighbours are NaN. A line needs markers to show them."""
    return np.asarray(np.isnan(np.r_[np.nan, values[:-1]]) & np.isnan(np.r_[values[1:], np.nan]))


def get_series_styles(ax: Axes, labels: Sequence[str]) -> list[dict[str, Any]]:
    """Return a colour and a marker for each label, which are the same in all panels of the figure."""
    styles: dict[str, tuple[int, Any]] = vars(ax.figure.figure).setdefault("_series", {})
    gradient = list(get_colour_map("crest")(np.linspace(0, 1, len(labels)))) if len(labels) > len(SERIES) else None
    for text in [text for text in labels if text not in styles]:
        if gradient:
            styles[text] = labels.index(text), gradient[labels.index(text)]
            continue
        in_panel, in_figure = ({styles[key][1] for key in keys if key in styles} for keys in (labels, styles))
        costs = [
            (colour in in_panel, colour in in_figure, i != _COLOUR_INDICES.get(text)) for i, colour in enumerate(SERIES)
        ]
        index = costs.index(min(costs))
        styles[text] = index, SERIES[index]
    return [{"color": styles[text][1], "marker": "osD^vPph"[styles[text][0] % 8]} for text in labels]


def get_colour_map(cmap: ColourMap) -> colors.Colormap:
    """Return a colour map, given one, its name in matplotlib or seaborn, or a list of its colours."""
    if isinstance(cmap, colors.Colormap):
        return cmap
    import seaborn  # slow to import

    try:
        palette = seaborn.color_palette(cmap, as_cmap=True) if isinstance(cmap, str) else cmap
        return palette if isinstance(palette, colors.Colormap) else colors.ListedColormap(colors.to_rgba_array(palette))
    except (ValueError, TypeError, KeyError):
        raise ValueError(f"cmap must be a Colormap, its name or a list of colours, not {cmap!r}") from None


def make_swatch(outcome: str, text: str | None = None) -> Patch:
    return Patch(facecolor=OUTCOME_COLOURS[outcome], linewidth=0, label=text or outcome)


def set_log_scale(axis: Any) -> None:
    """Give `axis`, whose limits are already set, a log scale with labels that need no mathtext."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    ticks, formatter = make_log_ticks(*sorted(axis.get_view_interval()))
    axis.set_major_locator(ticks)
    axis.set_major_formatter(formatter)
    axis.set_minor_formatter(ticker.NullFormatter())
    if np.ptp(np.log10(axis.get_view_interval())) > 6:
        axis.set_minor_locator(ticker.NullLocator())


def pad_log_limits(low: float, high: float, below: float, above: float) -> tuple[float, float]:
    """Extend `low` and `high` by the fractions `below` and `above` of the decades between them."""
    ends = np.log10([low, high])
    first, last = 10 ** np.clip(ends + np.ptp(ends) * np.array([-below, above]), *np.log10(LOG_RANGE))
    return first, last


def make_log_ticks(low: float, high: float) -> tuple[ticker.Locator, ticker.Formatter]:
    decades = np.log10(high) - np.log10(low)
    subs = (1,) if decades > 2.2 else (1, 2, 5)
    locator: ticker.Locator
    locator = ticker.LogLocator(subs=subs, numticks=8) if decades > 0.8 else ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
    if decades > 8 and abs(np.log10([low, high])).max() + decades / 3 > 300:  # LogLocator's outer ticks would overflow
        exponents = np.asarray(ticker.MaxNLocator(7, integer=True).tick_values(np.log10(low), np.log10(high)))
        locator = ticker.FixedLocator(list(10 ** exponents[abs(exponents) <= np.log10(LOG_RANGE[1])]))
    if decades > 2.2 and (low <= 1e-4 or high >= 1e5):
        return locator, ticker.FuncFormatter(lambda value, _: format_power_of_ten(value))
    return locator, ticker.FuncFormatter(lambda value, _: format_number(value, 6))


def get_log_tick_values(low: float, high: float) -> Any:
    return np.asarray(make_log_ticks(low, high)[0].tick_values(low, high))


def set_title(ax: Axes, text: str) -> None:
    font, pad = get_font(ax, rcParams["axes.titlesize"]), 3 if is_compact(ax) else None
    ax.set_title(escape_math(wrap_text(ax, text, font, 1.1)), pad=pad, size=font.get_size_in_points())


def annotate_bars(ax: Axes, texts: Sequence[str]) -> None:
    """Write `texts[i]` to the right of the horizontal bar at y = i."""
    for index, text in enumerate(texts):
        ax.annotate(text, (1, index), (4, 0), ax.get_yaxis_transform(), "offset points", va="center", font=get_font(ax))
