"""The boundary between learning rates that train a network and those that do not is fractal."""

from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import Array
from matplotlib import colormaps
from matplotlib.patches import Patch, Rectangle

from momentumscan.bench.core.measures import running_metric
from momentumscan.bench.scan import scan
from momentumscan.reports.formatting import format_number, format_percent
from momentumscan.reports.html.page import Section
from momentumscan.reports.plots import canvas
from momentumscan.reports.studies.drawing import StudySection
from momentumscan.reports.studies.parameters import Resolution

WIDTH, INPUT_COUNT, STEP_COUNT, LATE_STEP_COUNT = 4, 2, 250, 20
ROW_COUNT = WIDTH * (INPUT_COUNT + 1)  # as many as there are weights
WINDOW = np.array([[1e-1, 1e4], [0.5, 50]])  # the ranges of the hidden and the output layer's learning rates
ZOOM = 8

type Weights = dict[str, Array]


def compute_loss(weights: Weights, data: tuple[Array, Array]) -> Array:
    hidden = jnp.tanh(data[0] @ weights["hidden"] * (2 / INPUT_COUNT) ** 0.5)
    return jnp.mean((hidden @ weights["output"] / WIDTH - data[1]) ** 2)


def compute_late_loss(weights: Weights, data: tuple[Array, Array], iteration: Array) -> Array:
    return jnp.where(iteration > STEP_COUNT - LATE_STEP_COUNT, compute_loss(weights, data), jnp.nan)


def make_optimiser(hidden_rate: float, output_rate: float) -> optax.GradientTransformation:
    optimisers = {"hidden": optax.sgd(hidden_rate), "output": optax.sgd(output_rate)}
    return optax.partition(optimisers, {name: name for name in optimisers})


def make_scan_options(window: np.ndarray, resolution: int, seed: int) -> dict[str, Any]:
    """Return the keywords of a scan of `compute_loss` with `make_optimiser`."""
    draw = np.random.RandomState(seed).standard_normal
    return {
        "hidden_rate": np.geomspace(*window[0], resolution),
        "output_rate": np.geomspace(*window[1], resolution),
        "data": (draw((ROW_COUNT, INPUT_COUNT)), draw(ROW_COUNT)),
        "start": {"hidden": draw((INPUT_COUNT, WIDTH)), "output": draw(WIDTH)},
        "metrics": {
            "late_loss": running_metric(compute_late_loss, "mean"),
            "loss_sum": running_metric(compute_loss, "sum"),
            "inverse_sum": running_metric(lambda weights, data: 1 / compute_loss(weights, data), "sum"),
        },
        "max_iter": STEP_COUNT,
    }


def run_study(resolution: Resolution = 256, seed: Annotated[int, "[0, 1000000]"] = 0) -> Section:
    runs = scan(compute_loss, make_optimiser, **make_scan_options(WINDOW, resolution, seed))
    window = _choose_zoom(find_edge_cells(_get_trained(runs)))
    zoomed = scan(compute_loss, make_optimiser, **make_scan_options(window, resolution, seed))
    dimension = estimate_box_dimension(find_edge_cells(_get_trained(zoomed)))

    section = StudySection("The boundary of trainability")
    section.add_paragraph(
        f"A layer of {WIDTH} tanh units is fitted to {ROW_COUNT} random points by {STEP_COUNT} steps of gradient",
        "descent, with one learning rate for each of the two layers. A run has trained if its mean loss over the last",
        f"{LATE_STEP_COUNT} steps is below the initial loss, as {format_percent(_get_trained(runs).mean())} of these",
        f"do. In the zoom, the boundary has a box-counting dimension of {format_number(dimension, 3)}, where a smooth",
        "curve has 1. Sohl-Dickstein (arXiv:2402.06184) found such fractal boundaries in wider networks.",
    )
    caption = "Runs are ranked by the sum of the loss if they train, and of its inverse if not. The box is the zoom."
    with section.add_figure("trainability", caption) as ax:
        _draw_map(ax, runs)
        ax.add_patch(Rectangle(window[:, 0], *np.diff(window).ravel(), fill=False, color="black", linewidth=1))
    with section.add_figure("trainability-zoom", f"The part with the longest boundary, {ZOOM} times larger.") as ax:
        _draw_map(ax, zoomed)
    return section


def find_edge_cells(mask: np.ndarray) -> np.ndarray:
    """Return the squares of four neighbouring cells in which `mask` has both values."""
    corners = np.array([mask[1:, 1:], mask[1:, :-1], mask[:-1, 1:], mask[:-1, :-1]])
    return np.asarray(corners.any(axis=0) & ~corners.all(axis=0))


def estimate_box_dimension(edges: np.ndarray) -> float:
    """Return −d log(boxes that hold an edge cell) / d log(box side), for sides up to an eighth of the map's."""
    sides, cells = 2 ** np.arange(max(2, int(np.log2(len(edges) + 1)) - 2)), np.argwhere(edges)
    counts = [max(len(np.unique(cells // side, axis=0)), 1) for side in sides]
    return float(-np.polyfit(np.log(sides), np.log(counts), 1)[0])


def _get_trained(runs: pd.DataFrame) -> np.ndarray:
    return np.asarray(runs["late_loss"] < runs["first_value"]).reshape(-1, runs["output_rate"].nunique())


def _choose_zoom(edges: np.ndarray) -> np.ndarray:
    counts, *_ = np.histogram2d(*np.nonzero(edges), ZOOM, [(0, len(edges))] * 2)
    fractions = (np.array(np.unravel_index(counts.argmax(), counts.shape))[:, None] + [0, 1]) / ZOOM
    return np.asarray(WINDOW[:, :1] * (WINDOW[:, 1:] / WINDOW[:, :1]) ** fractions)


def _draw_map(ax: Any, runs: pd.DataFrame) -> None:
    is_trained = _get_trained(runs)
    slowness = (
        runs["loss_sum"].where(is_trained.ravel(), runs["inverse_sum"]).groupby(is_trained.ravel()).rank(pct=True)
    )
    speed, colours = 1 - slowness.to_numpy().reshape(is_trained.shape), colormaps["RdBu"]
    shades = 0.5 + np.where(is_trained, 1, -1) * (0.12 + 0.38 * speed)
    rates = runs["hidden_rate"].unique(), runs["output_rate"].unique()
    ax.pcolormesh(*rates, shades.T, cmap=colours, vmin=0, vmax=1, rasterized=True)
    ax.set(xlim=rates[0][[0, -1]], ylim=rates[1][[0, -1]])
    ax.set(xlabel="learning rate of the hidden layer", ylabel="learning rate of the output layer")
    canvas.set_log_scale(ax.xaxis)
    canvas.set_log_scale(ax.yaxis)
    legend_shades = {"trains fast": 0.95, "trains slowly": 0.65, "fails slowly": 0.35, "fails fast": 0.05}
    patches = [Patch(facecolor=colours(shade), linewidth=0, label=text) for text, shade in legend_shades.items()]
    canvas.add_legend(ax, patches)
