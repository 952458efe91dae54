"""Theory drawn over a map."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from momentumscan.bench.core.columns import get_point_name
from momentumscan.bench.results.theory import get_curvature, get_method_record
from momentumscan.methods import BUILT_IN, theory
from momentumscan.reports.formatting import get_symbol
from momentumscan.reports.palette import BLACK, HATCH
from momentumscan.reports.plots import predictions
from momentumscan.reports.plots.bins import Bins
from momentumscan.reports.plots.canvas import HALO
from momentumscan.reports.plots.cells import Cells, RowFunction
from momentumscan.reports.plots.columns import ColumnStats
from momentumscan.reports.plots.predictions import MethodRows, predict
from momentumscan.reports.plots.text import get_font

_CURVE_SAMPLES = 400  # points per axis at which a curve is evaluated
_REGION_SAMPLES = 240  # fewer for the regions, where each point needs a proof
_REGIONS = {
    "converges": (predictions.always_converges, "#0A5C2B", "proved to converge"),
    "cycles": (predictions.can_cycle, "#332288", "cycles on some function"),
}
_RATE_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9999)


@dataclass(frozen=True)
class Overlays:
    """The theoretical curves and regions to draw.

    A curve is exact if the map's two axes determine it. Otherwise it follows the cells: a cell lies in a region if all
    its runs do, and has the worst of their rates.
    """

    hatch: bool = True
    tuning: bool = True
    regions: bool = False
    contours: bool | Sequence[float] = False

    def __post_init__(self) -> None:
        if not isinstance(self.contours, bool | Iterable) or isinstance(self.contours, str):
            raise ValueError(f"contours must be True, False or a list of rates, not {self.contours!r}")

    def get_row_functions(self, stats: ColumnStats, x: Bins, y: Bins) -> dict[str, RowFunction]:
        """Return the functions whose maximum in each cell `draw` reads."""
        points = _sample_plane(stats, x, y, 2)
        functions: dict[str, RowFunction] = {"theory unstable": _may_be_stable} if self.hatch else {}
        for name, function in self._get_curves().items():
            if _predict_grid(points, function) is None:
                predictor = predict if name == "rate" else _predict_outside
                functions[f"theory {name}"] = partial(predictor, function=function)
        return functions

    def draw(self, ax: Axes, cells: Cells, is_dark: bool = False) -> list[Any]:
        """Draw the overlays, and return their legend handles. Contours are white if the map `is_dark`."""
        assert cells.y is not None
        stats, x, y, handles = cells.stats, cells.x, cells.y, []
        points = _sample_plane(stats, x, y, _CURVE_SAMPLES)
        if self.hatch:
            handles += draw_hatch(ax, x, y, cells.maxima["theory unstable"] == 0, "unstable on quadratics")
            if (unstable := _predict_grid(points, predictions.is_unstable)) is not None:
                xs, ys = x.sample_evenly(_CURVE_SAMPLES), y.sample_evenly(_CURVE_SAMPLES)
                _draw_outline(ax, xs, ys, _blur_mask(unstable), BLACK, linewidths=0.7)
        for name, function in self._get_curves().items():
            count = _CURVE_SAMPLES if name == "rate" else _REGION_SAMPLES
            if (values := _predict_grid(_sample_plane(stats, x, y, count), function)) is not None:
                coordinates = (x.sample_evenly(count), y.sample_evenly(count))
                values = values if name == "rate" else _blur_mask(values)
            else:
                values = cells.maxima[f"theory {name}"][y.offset :, x.offset :]
                coordinates = (x.centres[x.offset :], y.centres[y.offset :])
                values = values if name == "rate" else 1 - values
                if np.isnan(values).all() and name == "cycles":  # the method has guarantees, but is not linear
                    continue
                if np.isnan(values).all():
                    raise ValueError(_ERROR_MESSAGES["contours" if name == "rate" else "regions"])
            if name == "rate":
                handles += _draw_rate_contours(ax, *coordinates, values, self.contours, is_dark)
            else:
                handles += _draw_region(ax, *coordinates, values, name)
        return handles + (draw_tuning(ax, stats, x, y) if self.tuning else [])

    def _get_curves(self) -> dict[str, Callable[[MethodRows], Any]]:
        curves: dict[str, Callable[..., Any]] = {} if self.contours is False else {"rate": predictions.compute_rate}
        return curves | {name: function for name, (function, *_) in _REGIONS.items() if self.regions}


_ERROR_MESSAGES = {
    "regions": "regions=True needs μ, L and a method that is linear or states a guarantee: pass regions=False",
    "contours": "contours need μ, L and a method that states its family, as heavy_ball does: pass contours=False",
}


def _predict_outside(rows: pd.DataFrame, function: Callable[[MethodRows], Any]) -> Any:
    """Return 0 for the rows inside a region, so that a cell's maximum is 0 only if all its runs are inside."""
    return 1 - predict(rows, function)


def _may_be_stable(rows: pd.DataFrame) -> Any:
    return predict(rows, predictions.is_unstable) != 1


def _make_rows(stats: ColumnStats, columns: dict[str, Any]) -> pd.DataFrame:
    """Return rows with these columns and the table's constants."""
    length = len(next(iter(columns.values())))
    constants = {
        name: pd.Categorical.from_codes(np.zeros(length, np.int8), [value]) if isinstance(value, str) else value
        for name, value in stats.constants.items()
        if not get_point_name(name)
    }
    if "step_scale" in columns:
        constants.pop("step", None)
    rows = pd.DataFrame(constants | columns)
    rows.attrs = dict(stats.attrs)
    return rows


def _sample_plane(stats: ColumnStats, x: Bins, y: Bins, count: int) -> pd.DataFrame | None:
    if not (x.numeric and y.numeric):
        return None
    xs, ys = np.meshgrid(_sample_valid(x, count), _sample_valid(y, count))
    return _make_rows(stats, {x.name: xs.ravel(), y.name: ys.ravel()})


def _sample_valid(bins: Bins, count: int) -> Any:
    """Sample an axis, clipped to the parameter's domain: the outer cells may extend to κ < 1, for example."""
    low = {"kappa": 1, "beta": 0, "lookahead": 0, "step": 1e-300, "step_scale": 1e-300}.get(bins.name, -np.inf)
    return np.clip(bins.sample_evenly(count), low, 1 - 1e-9 if bins.name == "beta" and bins.values.high < 1 else np.inf)


def _predict_grid(points: pd.DataFrame | None, function: Callable[[MethodRows], Any]) -> Any:
    """Return `function` on a square grid of `points`, or None if the map's axes do not determine it."""
    if points is None or np.isnan(values := predict(points, function)).all():
        return None
    return values.reshape(round(len(points) ** 0.5), -1)


def _blur_mask(inside: Any) -> Any:
    """Blur the mask over a point or two, so that its outline is smooth."""
    for _ in range(8):
        padded = np.pad(inside, ((1, 1), (0, 0)), mode="edge")
        inside = ((padded[:-2] + 2 * inside + padded[2:]) / 4).T
    return inside


def draw_hatch(
    ax: Axes, x: Bins, y: Bins, hatched: Any, text: str, pattern: str = "////", colour: str = HATCH
) -> list[Any]:
    row, column = np.nonzero(np.diff(hatched, prepend=False, append=False))
    if not len(row):
        return []
    left, right, low, high = x.edges[column[::2]], x.edges[column[1::2]], y.edges[row[::2]], y.edges[row[::2] + 1]
    corners = np.array([[left, low], [right, low], [right, high], [left, high]]).transpose(2, 0, 1)
    style: dict[str, Any] = {"fill": False, "hatch": pattern, "edgecolor": colour, "linewidth": 0}
    ax.add_artist(PathPatch(Path.make_compound_path_from_polys(corners), rasterized=len(left) > 2000, **style))
    return [Patch(label=text, **style)]


def _draw_outline(ax: Axes, xs: Any, ys: Any, inside: Any, colour: str, **style: Any) -> Any:
    if min(inside.shape) < 2 or not np.nanmin(inside) < 0.5 < np.nanmax(inside):
        return None
    return ax.contour(xs, ys, inside, [0.5], colors=colour, **style)


def _draw_region(ax: Axes, xs: Any, ys: Any, inside: Any, name: str) -> list[Any]:
    _, colour, text = _REGIONS[name]
    ticks = [patheffects.withTickedStroke(angle=90, length=0.7, spacing=6, linewidth=0.8)]
    if outline := _draw_outline(ax, xs, ys, inside, colour, linewidths=1.3):
        outline.set_path_effects([HALO[0], *ticks])
        return [Line2D([], [], color=colour, linewidth=1.3, path_effects=ticks, label=text)]
    return [Patch(visible=False, label=f"{text} throughout")] if np.nanmin(inside) > 0.5 else []


def _draw_rate_contours(
    ax: Axes, xs: Any, ys: Any, rates: Any, contours: bool | Sequence[float], is_dark: bool
) -> list[Any]:
    low, high = np.nanmin(rates), np.nanmax(rates)
    candidates = _RATE_LEVELS if isinstance(contours, bool) else contours
    levels = sorted({level for level in candidates if low < level < high})
    if min(rates.shape) < 2 or not levels:
        return []
    if contours is True:  # omit contours that are too close to the stability boundary
        areas = [float(np.mean(rates < level)) for level in (*levels, 1)]
        levels = [level for level, area in zip(levels, areas, strict=False) if 0.002 < area < 0.9 * areas[-1]][:5]
    colour, halo_colour = ("white", "#555555") if is_dark else (BLACK, "white")
    lines = ax.contour(xs, ys, rates, levels or [round((low + min(high, 1)) / 2, 4)], colors=colour, linewidths=0.6)
    halo: list[Any] = [patheffects.withStroke(linewidth=1.6, foreground=halo_colour)]
    for text in ax.clabel(lines, fmt="%.4g", fontsize=get_font(ax, "x-small").get_size_in_points()):
        text.set_path_effects(halo)
    return [Line2D([], [], color=colour, linewidth=0.6, path_effects=halo, label="predicted rate")]


def draw_tuning(ax: Axes, stats: ColumnStats, x: Bins, y: Bins) -> list[Any]:
    """Draw the textbook tuning: a star if both axes are tuned parameters, and a line if one is."""
    recorded = get_method_record(_make_rows(stats, {"at": [0]}), stats.constants.get("method", ""))["theory"]
    names = {*recorded["textbook"], *["step_scale"] * ("step" in recorded["textbook"])}
    tuned = [bins.name for bins in (x, y) if bins.name in names and bins.numeric]
    if not tuned:
        return []
    other = y if x.name in tuned else x
    if len(tuned) == 1:
        samples = other.sample_evenly(_CURVE_SAMPLES) if other.numeric else other.edges
        columns = {other.name: _sample_valid(other, _CURVE_SAMPLES)} if other.numeric else {"at": samples}
        rows = _make_rows(stats, columns)
    else:
        kappas = stats.values["kappa"].distinct if "kappa" in stats.values else [np.nan]
        rows = _make_rows(stats, {"kappa" if "kappa" in stats.values else "at": kappas})
    mu, L = get_curvature(rows)
    if mu is None or L is None or not np.all(np.asarray(mu) > 0):
        return []
    textbook = theory.evaluate_textbook(recorded, mu, L)
    tuning = {name: np.broadcast_to(value, len(rows)) for name, value in textbook.items()}
    tuning["step_scale"] = np.multiply(tuning.get("step", np.nan), L)
    xs, ys = (tuning[bins.name] if bins.name in tuned else samples for bins in (x, y))
    on_map = (xs >= x.edges[x.offset]) & (xs <= x.edges[-1]) & (ys >= y.edges[y.offset]) & (ys <= y.edges[-1])
    if not on_map.any():
        return []
    source = "Polyak's" if recorded["textbook"] == BUILT_IN["heavy_ball"].theory["textbook"] else "textbook"
    text = f"{source} {'tuning' if tuned[1:] else get_symbol(tuned[0])}"
    style: dict[str, Any] = {"color": BLACK, "linewidth": 1.3, "path_effects": HALO}
    if tuned[1:]:
        text += " for each κ" * (len(rows) > 1)
        if len(rows) <= 8:
            size = 1.3 * get_font(ax).get_size_in_points()
            style = {"marker": "*", "markersize": size, "color": BLACK, "mec": "white", "mew": 0.8, "linestyle": ""}
    return list(ax.plot(xs, ys, label=text, scalex=False, scaley=False, zorder=4, **style))
