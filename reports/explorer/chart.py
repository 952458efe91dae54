"""Draw the cells of a map, and describe them as text."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from bokeh.events import MouseLeave, MouseMove, RangesUpdate, Reset
from bokeh.models import (
    BoxZoomTool,
    ColumnDataSource,
    FixedTicker,
    PanTool,
    PlainText,
    Range1d,
    ResetTool,
    WheelZoomTool,
)
from markupsafe import Markup
from matplotlib.colors import to_rgba

from momentumscan.reports.explorer.maps import Bounds, Cell, Layer
from momentumscan.reports.explorer.widgets import CLICK_EVENTS, format_swatch, make_figure, set_axis_title
from momentumscan.reports.formatting import count_digits, format_count, format_number, join_words
from momentumscan.reports.palette import BLACK, FAILURE_GRADIENT
from momentumscan.reports.plots.bins import Bins
from momentumscan.reports.plots.cells import Cells
from momentumscan.reports.plots.maps import (
    SHARE_COLOURS,
    CellClass,
    classify_outcomes,
    classify_without_failures,
    has_empty_cells,
)

IMAGE_SIZE = 1024  # pixels along an axis whose cells have unequal widths
MAX_TICKS = 10


class AxisMapping:
    """Converts between an axis's values and the figure's coordinates, for the scales that Bokeh lacks."""

    def __init__(self, bins: Bins | None) -> None:
        self.is_log = bins is not None and bins.scale.name == "log"
        self._scale = None if bins is None or bins.scale.name in ("linear", "log") else bins.scale
        self.limits = (0.0, 1.0) if bins is None else tuple(map(float, self.to_coordinate(bins.edges[[0, -1]])))

    def to_coordinate(self, values: Any) -> Any:
        return (
            values if self._scale is None else self._scale.forward(np.atleast_1d(values)).reshape(np.shape(values))[()]
        )

    def to_value(self, coordinate: float) -> float:
        return coordinate if self._scale is None else float(self._scale.inverse(np.array([coordinate]))[0])

    def get_pixels(self, bins: Bins | None) -> tuple[float, float, Any]:
        """Return the start coordinate and length of an image of these bins, and the bin index of each pixel."""
        if bins is None:
            return 0, 1, np.zeros(1, int)
        edges = self.to_coordinate(bins.edges)
        linear_edges = np.log(edges) if self.is_log else edges
        indices = np.arange(len(bins))
        if not np.allclose(np.diff(linear_edges), np.ptp(linear_edges) / len(bins), rtol=1e-4, atol=0):
            pixel_centres = linear_edges[0] + np.ptp(linear_edges) * (np.arange(IMAGE_SIZE) + 0.5) / IMAGE_SIZE
            indices = np.searchsorted(linear_edges, pixel_centres) - 1
        return edges[0], edges[-1] - edges[0], indices


class Chart:
    """The layer of the full map, overlaid with the latest rescan of a zoomed range."""

    def __init__(
        self,
        base_layer: Layer,
        on_hover: Callable[[tuple[Layer, Cell] | None], None],
        on_click: Callable[[Layer, Cell], None],
        on_zoom: Callable[["Chart", list[Bounds] | None], None],
    ) -> None:
        self.base_layer, self._detail = base_layer, base_layer
        self._x, self._y = AxisMapping(base_layer.cells.x), AxisMapping(base_layer.cells.y)
        box_zoom, wheel_zoom = BoxZoomTool(), WheelZoomTool(maintain_focus=False)
        options: dict[str, Any] = {
            "tools": [box_zoom, PanTool(), wheel_zoom, ResetTool()],
            "toolbar_location": "above",
            "toolbar_sticky": False,
        }
        for name, mapping in (("x", self._x), ("y", self._y)):
            low, high = mapping.limits
            options[f"{name}_range"] = Range1d(low, high, bounds=mapping.limits, reset_start=low, reset_end=high)
            options[f"{name}_axis_type"] = "log" if mapping.is_log else "linear"
        self.figure = figure = make_figure("map", active_drag=box_zoom, active_scroll=wheel_zoom, **options)
        figure.update(min_border_top=32, min_border_bottom=64)
        figure.yaxis.visible = base_layer.cells.y is not None
        for axis, bins in zip((figure.xaxis[0], figure.yaxis[0]), base_layer.cells.bins, strict=False):
            set_axis_title(axis, bins.name)
        self._set_ticks(None)
        self._sources = [
            ColumnDataSource(self._make_image_data(layer), name=name)
            for name, layer in (("stored", base_layer), ("rescanned", None))
        ]
        for source in self._sources:
            figure.image_rgba("image", "x", "y", "dw", "dh", source=source)
        self._marker = ColumnDataSource({"x": [], "y": []}, name="chosen")
        for colour, width in (("white", 4), (BLACK, 2)):
            figure.scatter("x", "y", size=13, fill_color=None, line_color=colour, line_width=width, source=self._marker)

        def change_view(bounds: list[Bounds] | None) -> None:
            self._set_ticks(bounds)
            on_zoom(self, bounds)

        figure.on_event(MouseMove, lambda e: on_hover(self._find_under_pointer(e)))
        figure.on_event(MouseLeave, lambda e: on_hover(None))
        for event_type in CLICK_EVENTS:
            figure.on_event(event_type, lambda e: on_click(*hit) if (hit := self._find_under_pointer(e)) else None)
        figure.on_event(RangesUpdate, lambda e: change_view(self._get_bounds((e.x0, e.x1), (e.y0, e.y1))))
        figure.on_event(Reset, lambda e: change_view(None))  # no RangesUpdate if only a hidden axis is zoomed

    @property
    def _mappings(self) -> tuple[AxisMapping, AxisMapping]:
        return self._x, self._y

    def set_view(self, requested: Mapping[str, Bounds]) -> list[Bounds] | None:
        """Zoom to the `requested` ranges, clipped to the map. Return the bounds, or None for the full map."""
        ranges = self.figure.x_range, self.figure.y_range
        for bins, mapping, axis_range in zip(self.base_layer.cells.bins, self._mappings, ranges, strict=False):
            values = np.clip(requested.get(bins.name, (0, 0)), *bins.edges[[0, -1]])
            low, high = mapping.to_coordinate(values).tolist()
            if low < high:
                axis_range.update(start=low, end=high)
        bounds = self._get_bounds(*((axis_range.start, axis_range.end) for axis_range in ranges))
        self._set_ticks(bounds)
        return bounds

    def _set_ticks(self, bounds: list[Bounds] | None) -> None:
        """Choose the ticks of the axes that are not linear. Bokeh's own are evenly spaced on a short log axis."""
        axes = self.figure.xaxis[0], self.figure.yaxis[0]
        for index, bins in enumerate(self.base_layer.cells.bins):
            if bins.scale.name != "linear":
                low, high = bounds[index] if bounds else bins.edges[[bins.offset, -1]]
                ticks = bins.get_ticks(low, high, MAX_TICKS)
                coordinates, digits = self._mappings[index].to_coordinate(ticks).tolist(), count_digits(ticks, 3)
                labels = {x: PlainText(format_number(tick, digits)) for x, tick in zip(coordinates, ticks, strict=True)}
                axes[index].update(ticker=FixedTicker(ticks=coordinates), major_label_overrides=labels)

    def find_cell(self, *values: float) -> tuple[Layer, Cell] | None:
        """Return the topmost layer that has a non-empty cell at (x, y), and that cell."""
        layers = self._detail, self.base_layer
        return next(((layer, cell) for layer in layers if (cell := layer.find_cell(*values))), None)

    def show_detail(self, detail: Layer | None) -> None:
        self._detail, self._sources[1].data = detail or self.base_layer, self._make_image_data(detail)

    def mark_cell(self, layer: Layer, cell: Cell) -> None:
        centre = [
            mapping.to_coordinate(bins.centres[i])
            for mapping, (bins, i) in zip(self._mappings, layer.get_bin_indices(cell), strict=False)
        ]
        self._marker.data = {"x": [centre[0]], "y": [centre[1] if len(centre) > 1 else 0.5]}

    def _make_image_data(self, layer: Layer | None) -> dict[str, Any]:
        if layer is None:
            return {name: [] for name in ("image", "x", "y", "dw", "dh")}
        (x, width, columns), (y, height, rows) = self._x.get_pixels(layer.cells.x), self._y.get_pixels(layer.cells.y)
        image = make_image(layer.cells).view(np.uint32)[..., 0][np.ix_(rows, columns)]
        return {"image": [image], "x": [x], "y": [y], "dw": [width], "dh": [height]}

    def _find_under_pointer(self, event: Any) -> tuple[Layer, Cell] | None:
        x, y = self.figure.x_range, self.figure.y_range
        if event.x is None or event.y is None or not (x.start <= event.x <= x.end and y.start <= event.y <= y.end):
            return None
        return self.find_cell(self._x.to_value(event.x), self._y.to_value(event.y))

    def _get_bounds(self, *ranges: Bounds) -> list[Bounds] | None:
        """Return the axis values at the limits of `ranges`, or None if they span the full map."""
        axes = list(zip(self._mappings, ranges, strict=True))[: len(self.base_layer.cells.bins)]
        if all(np.allclose(limits, mapping.limits, rtol=1e-9, atol=0) for mapping, limits in axes):
            return None
        return [(float(mapping.to_value(low)), float(mapping.to_value(high))) for mapping, (low, high) in axes]


def make_image(cells: Cells) -> Any:
    """Return RGBA bytes: the outcome where a cell is one run, and otherwise the failing share."""
    image, failed = np.zeros((*cells.shape, 4), np.uint8), cells.failed
    image[failed > 0] = SHARE_COLOURS(failed[failed > 0] / cells.runs[failed > 0], bytes=True)
    for mask, colour, _ in _classify_cells(cells):
        image[mask] = np.round(255 * np.array(to_rgba(colour)))
    return image


def make_legend(*layers: Cells) -> Markup:
    """Return the HTML legend of every colour in these cells."""
    entries: dict[str, str] = {}
    for cells in layers:
        entries |= {colour: text for mask, colour, text in _classify_cells(cells) if mask.any()}
        if cells.runs.max() > 1 and cells.failed.any():
            entries[f"linear-gradient(90deg, {', '.join(FAILURE_GRADIENT)}); width:70px"] = "failing share, up to 100%"
        if has_empty_cells(cells, cells.runs):
            entries["white; outline:1px solid grey"] = "not scanned"
    return Markup(" ").join(format_swatch(*entry) for entry in entries.items())


def _classify_cells(cells: Cells) -> list[CellClass]:
    return classify_outcomes(cells) if cells.runs.max() == 1 else classify_without_failures(cells)


def describe_cell(layer: Layer, cell: Cell) -> str:
    """Format a cell's axis values, with enough digits to distinguish its neighbours, and its outcome counts."""
    coordinates = []
    for bins, index in layer.get_bin_indices(cell):
        value, width = bins.centres[index], bins.edges[index + 1] - bins.edges[index]
        digits = int(np.clip(2 + np.log10(abs(value) / width or 1), 4, 17))
        coordinates.append(f"{bins.name} {'≈' if bins.merged else '='} {format_number(value, digits)}")
    counts, max_steps = layer.count_outcomes(cell), layer.cells.maxima["iterations"][cell]
    if (runs := sum(counts.values())) == 1:
        text = next(iter(counts))
    elif len(counts) == 1:
        text = f"all {runs:,} runs {next(iter(counts))}"
    else:
        text = f"{join_words(f'{count:,} {name}' for name, count in counts.items())} of {runs:,} runs"
    if list(counts) == ["converged"]:
        text += f"{' in' if runs == 1 else ', within'} {format_count(int(max_steps), 'step')}"
    if poor_count := layer.cells.poor[cell]:
        text += f",{f' {poor_count:,}' * (runs > 1)} at a poor stationary point"
    return f"{', '.join(coordinates)}: {text}"
