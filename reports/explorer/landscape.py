"""The objective behind a trajectory: its graph in one dimension, and otherwise its contours."""

from functools import lru_cache
from typing import Any, NamedTuple

import contourpy
import numpy as np

from momentumscan.bench.engines.objective import evaluate
from momentumscan.reports.explorer.jobs import Job

CONTOUR_GRID_SIZE = 161
CONTOUR_QUANTILES = np.linspace(0.14, 0.98, 11) ** 2  # the fraction of the window inside each contour


class Window(NamedTuple):
    """A square region of the plane. In one dimension `y` is unused."""

    x: float
    y: float
    radius: float

    @classmethod
    def from_path(cls, path: Any, minimiser: Any, diverged: bool) -> "Window":
        """Return a window around `path` and `minimiser` (zero rows or one). If `diverged`, omit distant iterates."""
        scale = np.abs(np.concatenate([path[1:2], minimiser]) - path[0]).max()
        scale = scale if 0 < scale < np.inf else 1.0
        near = path[np.abs(path - path[0]).max(axis=1) <= (4 * scale if diverged else 1e100)]
        points = np.concatenate([near, minimiser])
        low, high = points.min(axis=0), points.max(axis=0)
        centre = (low + high) / 2
        return cls(float(centre[0]), float(centre[-1]), float(0.6 * (high - low).max() or scale))


class ProblemInfo(NamedTuple):
    """The properties that a problem declares. An undeclared one is None."""

    dim: int
    mu: Any
    L: Any
    minimiser: Any
    minimum: Any


@lru_cache(64)
def _make_group(job: Job) -> Any:
    return job.on_cpu().make_plan().groups[0]


@lru_cache(64)
def get_problem_info(job: Job) -> ProblemInfo:
    grid = _make_group(job).grid
    mu, L, minimiser, minimum = (grid.get_first(name) if name in grid else None for name in ProblemInfo._fields[1:])
    if minimiser is not None:
        minimiser = np.ravel(minimiser)
        minimum = evaluate(_make_group(job), minimiser[None, :2])[0] if minimum is None else minimum
    return ProblemInfo(_make_group(job).program.dynamics.space.dim, mu, L, minimiser, minimum)


@lru_cache(32)
def compute_objective_line(job: Job, window: Window) -> tuple[Any, Any]:
    """Return the x and y of the graph or of all contours as one polyline, with NaN between its segments."""
    group = _make_group(job)
    if group.program.dynamics.space.dim == 1:
        x = window.x + np.linspace(-window.radius, window.radius, 601)
        return x, evaluate(group, x[:, None])
    offsets = np.linspace(-window.radius, window.radius, CONTOUR_GRID_SIZE)
    x, y = window.x + offsets, window.y + offsets
    points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    z = np.ma.masked_invalid(evaluate(group, points)).reshape(CONTOUR_GRID_SIZE, CONTOUR_GRID_SIZE)
    contours, segments = contourpy.contour_generator(x, y, z, line_type="Separate"), [np.empty((0, 2))]
    for level in np.unique(np.quantile(z.compressed(), CONTOUR_QUANTILES)) if z.count() else ():
        for line in contours.lines(level):
            segments += [np.asarray(line), np.full((1, 2), np.nan)]
    joined = np.concatenate(segments)
    return joined[:, 0].copy(), joined[:, 1].copy()
