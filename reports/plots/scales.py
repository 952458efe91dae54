"""The scales of an axis, and the choice of the one on which its values are most evenly spaced."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.scale import SymmetricalLogTransform

from momentumscan.reports.plots.canvas import LOG_RANGE
from momentumscan.reports.plots.columns import DistinctValues

SCALES = ("linear", "log", "log(1-x)", "symlog", "equal")
MAX_SHORT_LIST_LENGTH = 40
_MAX_GAP_RATIO = 1.15  # widest gap / narrowest gap of a short, evenly spaced list, such as 1, 3, 10 on a log scale
_MAX_UNEVENNESS = 0.1  # the limit on `_measure_unevenness` for a longer list; a random sample is well below it


class Scale(NamedTuple):
    """An axis scale. `forward` maps values to positions that are linear in the figure, and `inverse` maps back."""

    name: str
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    symlog_options: dict[str, float] | None = None

    def apply(self, axis: Any) -> None:
        set_scale = getattr(axis.axes, f"set_{axis.axis_name}scale")
        if self.name in ("log(1-x)", "equal"):
            set_scale("function", functions=(self.forward, self.inverse))
        else:
            set_scale(self.name, **self.symlog_options or {})


def make_scale(name: str, values: DistinctValues) -> Scale:
    """Return the scale of this name for an axis with these values."""
    if name == "linear":
        return Scale(name, np.array, np.array)
    if name == "log":
        return Scale(name, np.log, _exp_clipped)
    if name == "log(1-x)":
        return Scale(name, log_complement, invert_log_complement)
    if name == "equal":  # interpolate and extrapolate on the best of the other scales
        base = make_scale(choose_scale(values), values)
        knots = base.forward(values.distinct)
        return (
            Scale(name, partial(_to_index, base, knots), partial(_from_index, base, knots)) if knots[1:].size else base
        )
    # symlog: linear up to the smallest nonzero magnitude, with a linear part that is wide enough to see.
    magnitudes = abs(values.distinct[values.distinct != 0]) if values.distinct.any() else np.ones(1)
    threshold = max(magnitudes.min(), magnitudes.max() / 1e303)  # the transform divides by it
    options = {"linthresh": threshold, "linscale": max(1, np.log10(magnitudes.max() / threshold) / 20)}
    transform = SymmetricalLogTransform(10, **options)
    return Scale(name, transform.transform_non_affine, partial(_invert_symlog, transform), options)


def choose_scale(values: DistinctValues, allow_equal: bool = False) -> str:
    """Return the scale that spaces the values most evenly, or if allowed "equal" where none spaces them well."""
    distinct, positive = values.distinct, values.distinct[values.distinct > 0]
    ratio = np.log10(positive[-1]) - np.log10(positive[0]) if len(positive) else 0
    if len(distinct) < 3:
        return "log" if values.low > 0 and ratio >= 2 else "linear"
    unevenness = {"linear": _measure_unevenness(distinct)}
    if values.low > 0 and ratio >= np.log10(3):
        unevenness["log"] = _measure_unevenness(np.log(distinct))
    if values.low >= 0 and 0 < 3 * (1 - values.high) <= 1 - values.low:
        unevenness["log(1-x)"] = _measure_unevenness(log_complement(distinct))
    if values.low == 0 and ratio >= 2 and not values.sampled:
        unevenness["symlog"] = 2 * _measure_unevenness(np.log(positive))
    name = min(unevenness, key=unevenness.__getitem__)
    if not allow_equal:
        return name
    positions = make_scale(name, values).forward(distinct)
    if len(distinct) > MAX_SHORT_LIST_LENGTH:
        return "equal" if _measure_unevenness(positions) > _MAX_UNEVENNESS else name
    return "equal" if np.diff(positions).max() > _MAX_GAP_RATIO * np.diff(positions).min() else name


def log_complement(values: Any) -> Any:
    """Return −log(1 − x), which is finite for every x."""
    return -np.log1p(-np.minimum(values, np.nextafter(1, 0)))


def invert_log_complement(positions: Any) -> Any:
    return -np.expm1(-np.maximum(positions, -700))


def _measure_unevenness(positions: Any) -> float:
    """Return the mean distance from evenly spaced positions, as a fraction of the axis."""
    return float(abs((positions - positions[0]) / np.ptp(positions) - np.linspace(0, 1, len(positions))).mean())


def _exp_clipped(positions: Any) -> Any:
    """Return exp(positions), clipped to LOG_RANGE: the edge of an outer cell could overflow."""
    return np.exp(np.clip(positions, *np.log(LOG_RANGE)))


def _invert_symlog(transform: SymmetricalLogTransform, positions: Any) -> Any:
    (limit,) = transform.transform_non_affine(np.array([LOG_RANGE[1] * min(transform.linthresh, 1)]))
    return transform.inverted().transform_non_affine(np.clip(positions, -limit, limit))


def _to_index(base: Scale, knots: Any, values: Any) -> Any:
    positions = base.forward(np.maximum(values, LOG_RANGE[0]) if base.name == "log" else np.asarray(values, float))
    return _interpolate(positions, knots, np.arange(len(knots)))


def _from_index(base: Scale, knots: Any, indices: Any) -> Any:
    return base.inverse(_interpolate(np.asarray(indices, float), np.arange(len(knots)), knots))


def _interpolate(x: Any, knots_x: Any, knots_y: Any) -> Any:
    """Interpolate linearly, and extend the first and the last segment."""
    segment = np.searchsorted(knots_x[1:-1], x)
    return knots_y[segment] + (x - knots_x[segment]) / np.diff(knots_x)[segment] * np.diff(knots_y)[segment]
