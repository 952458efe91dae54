"""Legends below the axes or, for narrow panels, below the figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.transforms import Bbox

from momentumscan.reports.plots.text import count_chars, escape_math, get_figure_size, get_font, is_compact, wrap_text

_SPACING: dict[str, Any] = {"borderpad": 0, "columnspacing": 1.3, "handlelength": 1.8, "handletextpad": 0.5}
_SPACING |= {"labelspacing": 0.35, "frameon": False}
_COMPACT_SPACING = _SPACING | {"columnspacing": 0.9, "handlelength": 1.3, "handletextpad": 0.4, "labelspacing": 0.2}
_MIN_LEGEND_WIDTH = 216  # points; a panel under three inches wide has no room for a legend of its own


def add_legend(ax: Axes, handles: Sequence[Any] | Mapping[str, Any] = (), note: str = "") -> None:
    """Add a legend of `handles` below the axes, with `note` as its title.

    Repeated calls extend the same legend. Narrow panels keep their notes, and share a legend below the figure.
    """
    entries = dict(handles) if isinstance(handles, Mapping) else {handle.get_label(): handle for handle in handles}
    if vars(ax).get("_legend_title") is not ax.title:  # `ax.clear()` replaces the title, so this detects a reset
        vars(ax).update(_legend_state=({}, "", 0), _legend_title=ax.title)
    previous, previous_note, reserved = vars(ax)["_legend_state"]
    entries, note = previous | entries, note or previous_note
    vars(ax)["_legend_state"] = entries, note, reserved
    font = get_font(ax, "small")
    if _is_narrow(ax):
        _update_figure_legend(ax)
        entries, font = {}, get_font(ax, "x-small")
    if not entries and not note:
        return
    texts = [wrap_text(ax, text, font, 0.95) for text in entries]
    spacing, padding = (_COMPACT_SPACING, 4) if is_compact(ax) else (_SPACING, 6)
    columns = _count_columns([len(text) + padding for text in texts], 1.15 * count_chars(ax, font))
    wrapped = "\n".join(wrap_text(ax, line, font, 1.15) for line in note.splitlines())
    drawn_legend = ax.legend(
        list(entries.values()) or [Patch(visible=False)],
        [escape_math(text) for text in texts] or [""],
        title=escape_math(wrapped) or None,
        title_fontproperties=font,
        prop=font,
        ncols=columns,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=_get_x_axis_height(ax) / font.get_size_in_points(),
        **spacing,
    )
    drawn_legend.get_title().set(color="#555555", multialignment="center")
    lines = -(-len(texts) // columns) + sum(text.count("\n") for text in texts) + len(wrapped.splitlines())
    height = 1.45 * font.get_size_in_points() * lines + 4
    margin = ax.get_position(original=True).y0 * get_figure_size(ax)[1] - reserved
    height += max(0, _get_x_axis_height(ax) + 2 - margin)
    vars(ax)["_legend_state"] = (*vars(ax)["_legend_state"][:2], height)
    _reserve_space(ax, height - reserved)


def finish_plot(ax: Axes, show_legend: bool) -> Axes:
    """Return `ax`, after removing its legend unless `show_legend`."""
    if not show_legend and "_legend_state" in vars(ax):
        reserved, vars(ax)["_legend_state"] = vars(ax)["_legend_state"][2], ({}, "", 0)
        if drawn_legend := ax.get_legend():
            drawn_legend.remove()
            _reserve_space(ax, -reserved)
        if _is_narrow(ax):
            _update_figure_legend(ax)
    return ax


def _get_x_axis_height(ax: Axes) -> float:
    """Return the height of the x axis's ticks and label, in points."""
    size = get_font(ax).get_size_in_points()
    height = 2.5 * size + 5 if is_compact(ax) else 3 * size + 7
    if angle := ax.xaxis.get_tick_params().get("rotation"):
        height += 0.6 * size * np.sin(np.radians(angle)) * max(len(text.get_text()) for text in ax.get_xticklabels())
    return float(height)


def _is_narrow(ax: Axes) -> bool:
    """Whether these are one of several narrow panels, in a figure whose layout can make room below them."""
    spec = ax.get_subplotspec()
    if spec is None or not ax.figure.figure.get_constrained_layout():
        return False
    columns = spec.get_gridspec().ncols
    width = get_figure_size(ax)[0] * len(spec.colspan) / columns
    return bool(len(spec.colspan) < columns and width < _MIN_LEGEND_WIDTH)


def _update_figure_legend(ax: Axes) -> None:
    figure, font = ax.figure, get_font(ax, "small")
    if (previous := vars(figure).pop("_legend_state", None)) in figure.legends:
        previous.remove()
    panels = [panel for panel in figure.axes if "_legend_state" in vars(panel) and _is_narrow(panel)]
    items = [item for panel in panels for item in vars(panel)["_legend_state"][0].items()]
    # One label may belong to a patch in one panel and to a marker in another.
    if entries := {(text, type(handle)): handle for text, handle in items}:
        texts = [escape_math(text) for text, _ in entries]
        line_length = get_figure_size(ax)[0] / (0.52 * font.get_size_in_points())
        columns = _count_columns([len(text) + 6 for text in texts], line_length, 8)
        options: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "prop": font, **_SPACING}
        vars(figure)["_legend_state"] = figure.legend(list(entries.values()), texts, **options)


def _count_columns(widths: Sequence[int], available_width: float, max_columns: int = 5) -> int:
    for columns in range(min(len(widths), max_columns), 1, -1):
        if sum(column.max() for column in np.array_split(np.array(widths), columns)) <= available_width:
            return -(-len(widths) // -(-len(widths) // columns))
    return 1


def _reserve_space(ax: Axes, extra_height: float) -> None:
    """Shrink the axes and their colour bars if no layout engine will, so that all text stays on the figure."""
    if ax.figure.figure.get_layout_engine() is not None:
        return
    figure_box, colour_bars = ax.figure.bbox, [mesh.colorbar.ax for mesh in ax.collections if mesh.colorbar]
    content_box = Bbox.union([panel.get_tightbbox() or panel.bbox for panel in (ax, *colour_bars)])
    excess = np.array([figure_box.x0 + 4 - content_box.x0, content_box.x1 + 4 - figure_box.x1])
    overflow = np.clip(excess / figure_box.width, 0, 0.2)
    before, after = np.minimum(overflow, ax.get_position(original=True).width / 3)
    for panel in (ax, *colour_bars):
        left, bottom, width, height = panel.get_position(original=True).bounds
        left, width = (left + before, width - before - after) if panel is ax else (left - after, width)
        reserved = min(extra_height / get_figure_size(ax)[1], height / 2)
        panel.set_position((left, bottom + reserved, width, height - reserved))
        panel.set_in_layout(True)
