"""The scales, sizes, resolution, colours and legends of maps."""

import base64
import io
import re

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib import colormaps, colors
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.image import imread

import momentumscan as ms
from momentumscan.reports import palette
from momentumscan.reports.plots.bins import make_plane_bins
from momentumscan.reports.plots.columns import ColumnStats


def make_axes(size=None, layout="constrained"):
    return Figure(size, layout=layout).subplots()


def make_runs(**axes):
    runs = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
    return runs.assign(method="gd", outcome=np.resize(["converged", "cycle"], len(runs)), iterations=5.0)


def get_meshes(ax):
    return [artist for artist in ax.collections if isinstance(artist, QuadMesh)]


def get_legend_colours(ax):
    legend = ax.get_legend()
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {
        text.get_text(): colors.to_hex(artist.get_facecolor())
        for text, artist in entries
        if hasattr(artist, "get_hatch")
    }


def get_cell_colours(ax):
    """Return the colour of each cell, indexed [y, x]."""
    colours = np.full(get_meshes(ax)[0].get_array().shape, "#ffffff")
    for mesh in get_meshes(ax):
        for index, rgba in zip(np.ndindex(colours.shape), mesh.to_rgba(mesh.get_array()).reshape(-1, 4), strict=True):
            colours[index] = colors.to_hex(rgba) if rgba[3] else colours[index]
    return colours


@pytest.fixture(scope="module")
def lrp():
    axes = {"step_scale": np.linspace(0.5, 3.5, 7), "beta": [0, 0.5, 0.9, 0.99, 0.999], "start": [-4.2, 1, 3.3]}
    return ms.scan("lrp", "heavy_ball", **axes, max_iter=1000)


@pytest.fixture(scope="module")
def verdicts():
    return ms.worst_case("heavy_ball", kappa=25, step_scale=np.linspace(0.5, 3.5, 7), beta=[0.1, 0.5, 0.9])


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([0.9, 0.99, 0.999, 0.9999], "log(1-x)"),
        ([0, 0.9, 0.99], "log(1-x)"),
        ([0, 0.5, 0.9, 0.99, 0.999], "equal"),
        ([0.9, 0.99, 0.999, 1], "equal"),
        ([-100, -1, 0, 0.1, 0.2], "equal"),
        ([1, 2, 4, 8, 16, 24, 32, 64, 100, 1000], "equal"),
        ([1e-3, 1e-2, 0.1], "log"),
    ],
)
@pytest.mark.parametrize("side", ["x", "y"])
def test_failure_map_gives_listed_values_equal_cells_and_ticks(values, scale, side):
    runs, names = make_runs(a=values, b=[1.0]), ("a", "b") if side == "x" else ("b", "a")
    assert make_plane_bins(ColumnStats.from_table(runs), "a", "b")[0].scale.name == scale
    ax = ms.plot.failure_map(runs, *names, ax=make_axes((3.3, 3)))
    axis, corners = getattr(ax, f"{side}axis"), get_meshes(ax)[0].get_coordinates()
    widths = np.diff(axis.get_transform().transform(corners[0, :, 0] if side == "x" else corners[:, 0, 1]))
    np.testing.assert_allclose(widths, widths[0])
    assert axis.get_ticklocs().tolist() == values
    assert [float(re.sub("−", "-", text.get_text()).replace(",", "")) for text in axis.get_ticklabels()] == values


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (1 - np.geomspace(0.5, 1e-5, 100), "log(1-x)"),
        (np.linspace(0, 0.999, 100), "linear"),
        (np.geomspace(1e-4, 0.999, 100), "log"),
        (np.random.default_rng(0).uniform(-5, 5, 100), "linear"),
        (np.r_[np.linspace(-1, 1, 90), np.linspace(2, 100, 10)], "equal"),
    ],
)
def test_failure_map_chooses_scale_of_long_axis(values, scale):
    runs = make_runs(a=values, b=[1.0])
    assert make_plane_bins(ColumnStats.from_table(runs), "a", "b")[0].scale.name == scale
    ticks = ms.plot.failure_map(runs, "a", "b", ax=make_axes()).get_xticks()
    assert ((ticks >= values.min()) & (ticks <= values.max())).sum() >= 3


def test_overlays_follow_equal_scale(lrp):
    ax = ms.plot.failure_map(lrp, ax=make_axes())
    (star,) = ax.lines
    np.testing.assert_allclose(star.get_xydata(), [[25 / 9, 4 / 9]])
    row = ax.yaxis.get_transform().transform([4 / 9])
    assert row == pytest.approx(np.log(5 / 9) / np.log(0.5))
    step_scale, beta = ax.collections[-1].allsegs[0][0].T
    np.testing.assert_allclose(step_scale, 2 * (1 + np.maximum(beta, 0)), atol=0.03)


@pytest.mark.parametrize("layout", ["constrained", None])
def test_failure_map_fills_single_column_at_print_resolution(lrp, layout):
    ax = ms.plot.failure_map(lrp, ax=make_axes((3.3, 3), layout))
    ax.figure.savefig(pdf := io.BytesIO(), format="pdf")
    width, height = ax.get_position().size * (3.3, 3)
    assert width > 2
    assert height > (2 if layout else 1.7)
    assert int(re.search(rb"/Width (\d+)", pdf.getvalue())[1]) / width >= 600
    content_box, figure_box = ax.figure.get_tightbbox(), ax.figure.bbox_inches.padded(0.01)
    assert figure_box.contains(*content_box.min)
    assert figure_box.contains(*content_box.max)


def test_failure_map_keeps_every_cell_at_requested_resolution():
    runs = make_runs(a=np.arange(1024), b=np.arange(1024))
    is_cycle = np.random.default_rng(0).random((1024, 1024)) < 0.5
    runs["outcome"] = pd.Categorical.from_codes(is_cycle.ravel().astype(int), ["converged", "cycle"])
    ax = ms.plot.failure_map(runs, "a", "b", resolution=1024, ax=make_axes((1.6, 1.6), None))
    assert get_meshes(ax)[0].get_array().shape == (1024, 1024)
    ax.figure.savefig(svg := io.StringIO(), format="svg")
    image = imread(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', svg.getvalue())[1])))
    np.testing.assert_array_equal(image[..., 2] < 0.5, is_cycle.T)


@pytest.mark.parametrize("name", ["failure_map", "iteration_map", "rate_map", "value_map", "worst_case"])
@pytest.mark.parametrize("cmap", ["viridis", colormaps["viridis"], colormaps["viridis"].colors[::255]])
def test_maps_take_cmap_and_resolution(lrp, verdicts, name, cmap):
    table, options = (verdicts, {"show": "rate_quadratic"}) if name == "worst_case" else (lrp[lrp.beta < 0.95], {})
    mesh = get_meshes(getattr(ms.plot, name)(table, cmap=cmap, resolution=4, ax=make_axes(), **options))[0]
    assert colors.to_hex(mesh.cmap(1.0)) == "#fde725"
    assert mesh.get_array().shape == (3, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cmap": "nope"}, "cmap must be .* not 'nope'"),
        ({"cmap": "viridis", "show": "outcome"}, "has no colour bar"),
        ({"resolution": 0}, "resolution .* not 0"),
        ({"x": "beta", "resolution": 2.5}, "resolution .* not 2.5"),
        ({"xscale": "log(1-x)"}, "goes up to 3.5"),
    ],
)
def test_failure_map_rejects_invalid_options(lrp, options, message):
    with pytest.raises(ValueError, match=message):
        ms.plot.failure_map(lrp, **options)


def test_worst_case_colours_cycles_by_period(verdicts):
    ax = ms.plot.worst_case(verdicts, show="period", ax=make_axes())
    mesh = get_meshes(ax)[0]
    periods = [int(text.get_text()) for text in mesh.colorbar.ax.get_yticklabels()]
    assert periods == sorted(verdicts.period.dropna().unique())
    assert [periods[int(index)] for index in mesh.get_array().T.compressed()] == verdicts.period.dropna().tolist()


def test_rate_map_labels_converged_run_without_rate():
    runs = make_runs(a=[1, 2], b=[1, 2]).assign(outcome="converged", rate=[0.5, 0.9, 1.0, 1.2])
    ax = ms.plot.rate_map(runs, ax=make_axes())
    assert get_legend_colours(ax) == {"converged, but no rate below 1": get_cell_colours(ax)[0, 1]}


@pytest.mark.parametrize("name", ["failure_map", "iteration_map", "rate_map", "value_map", "basins"])
def test_maps_label_empty_cells(name):
    runs = ms.scan("quadratic", "gd", start=[(1.0, 2.0), (3.0, 5.0), (4.0, 3.0)])
    assert get_legend_colours(getattr(ms.plot, name)(runs, ax=make_axes()))["not scanned"] == "#ffffff"


@pytest.mark.parametrize("over", [None, "seed"])
def test_maps_separate_saturated_networks_from_successes(over):
    random = np.random.default_rng(0)
    X, start = random.normal(size=(16, 2)), {"W": random.normal(size=(2, 3)), "v": -random.normal(size=3)}

    def loss(weights):
        return jnp.mean((jnp.tanh(jnp.tanh(X @ weights["W"]) @ weights["v"]) - 0.9 * np.tanh(X @ [1, -1])) ** 2)

    def make_sgd(first, second):
        return optax.partition({"W": optax.sgd(first), "v": optax.sgd(second)}, {"W": "W", "v": "v"})

    rates, seeds = np.geomspace(0.1, 1e5, 4), {"seed": [0, 1], "noise": 0.0} if over else {}
    runs = ms.scan(loss, make_sgd, first=rates, second=rates, start=start, max_iter=300, over=over, **seeds)
    values = runs["value_mean" if over else "value"].to_numpy().reshape(4, 4).T
    converged = (runs.converged == 2 if over else runs.outcome == "converged").to_numpy().reshape(4, 4).T
    saturated = converged & (values > 10 * values.min())
    assert saturated.any()
    for draw in (ms.plot.failure_map, ms.plot.iteration_map):
        colours = get_cell_colours(draw(runs, "first", "second", ax=make_axes()))
        assert set(colours[saturated]) == {palette.POOR.lower()}
        assert colours.flat[values.argmin()] == palette.NEAR_LOWEST.lower()
