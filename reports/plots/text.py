"""Fit text to a plot."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

COMPACT_FONT_SIZE = 7  # points
_MAX_COMPACT_WIDTH = 4.2 * 72  # points; a journal's column is about 3.3 inches wide


def is_compact(ax: Axes) -> bool:
    """Whether the figure is one journal column wide, and the style's font is over 8 points."""
    figure = ax.figure.figure
    return bool(figure.get_figwidth() * 72 <= _MAX_COMPACT_WIDTH and rcParams["font.size"] > 8)


def get_font(ax: Axes, size: str | float | None = None) -> FontProperties:
    """Return a font of this absolute or relative size, which is reduced in a compact figure."""
    if is_compact(ax):
        size = COMPACT_FONT_SIZE - 1 if size in ("small", "x-small") else COMPACT_FONT_SIZE
    return FontProperties(size=size)


def escape_math(text: str) -> str:
    """Escape dollar signs that matplotlib would parse as mathtext."""
    return text.replace("$", r"\$") if text.count("$") > 1 or r"\$" in text else text


def count_chars(ax: Axes, font: FontProperties) -> float:
    """Return the approximate number of characters that fit in the width of the axes."""
    return float(ax.get_position(original=True).width * get_figure_size(ax)[0] / (0.55 * font.get_size_in_points()))


def get_figure_size(ax: Axes) -> Any:
    """Return the figure's width and height in points."""
    return np.array(ax.figure.bbox.size) * 72 / ax.figure.figure.dpi


def wrap_text(ax: Axes, text: str, font: FontProperties, width_ratio: float) -> str:
    width = max(24, int(width_ratio * count_chars(ax, font)))
    return textwrap.fill(text.replace(" = ", "\0=\0"), width, max_lines=4, placeholder=" …").replace("\0", " ")
