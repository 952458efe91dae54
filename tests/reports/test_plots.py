import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colors, pyplot
from matplotlib.collections import QuadMesh
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch

import momentumscan as ms
from momentumscan.reports import palette
from momentumscan.reports.plots.bins import make_plane_bins
from momentumscan.reports.plots.cells import Cells
from momentumscan.reports.plots.columns import ColumnStats

COLOURS = {name: colour.lower() for name, colour in palette.OUTCOME_COLOURS.items()}
NAMES = ["<b>x</b>", "=1+1", "a_$b%", r"$\nonsense{$", r"_a\$"]


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(scope="module")
def quadratic():
    steps, betas = np.linspace(0.05, 4.25, 22), np.linspace(0, 0.9, 10)
    return ms.scan("quadratic", ["gd", "heavy_ball", "nesterov"], step=steps, beta=betas)


@pytest.fixture(scope="module")
def traced():
    return ms.trace("quadratic", ["gd", "heavy_ball"], steps=30)


def select_method(runs, method):
    return runs[runs.method == method]


def get_pixels(ax, *points):
    """Return the colours of the rendered figure at these data coordinates."""
    ax.figure.savefig(buffer := io.BytesIO(), format="rgba", dpi=ax.figure.dpi)
    width, height = map(int, ax.figure.bbox.size)
    pixels = np.frombuffer(buffer.getvalue(), np.uint8).reshape(height, width, 4)[::-1]
    return [colors.to_hex(pixels[int(y), int(x), :3] / 255) for x, y in ax.transData.transform(points)]


def get_mesh(ax):
    return next(artist for artist in ax.collections if isinstance(artist, QuadMesh))


def get_legend_texts(ax):
    legend = ax.get_legend()
    return [text.get_text().replace("\n", " ") for text in (legend.get_title(), *legend.get_texts())]


def get_line(ax, label):
    return next(artist for artist in ax.lines if artist.get_label() == label)


def get_contours(ax):
    contours = [artist for artist in ax.collections if isinstance(artist, ContourSet)]
    return [[np.concatenate(segments) for segments in item.allsegs] for item in contours]


def make_runs(outcomes, **axes):
    """Return a grid of synthetic runs."""
    runs = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
    return runs.assign(method="mine", outcome=outcomes, period=pd.NA)


def test_palette_imports_neither_matplotlib_nor_jax():
    code = "import sys, momentumscan.reports.palette; print({'matplotlib', 'jax', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_failure_map_aligns_cells_and_overlays_on_log_axis(ax):
    runs = ms.scan("lrp", "heavy_ball", step=[1e-3, 1e-2, 1e-1], beta=[0.1, 0.5, 0.9], start=0.5)
    assert ms.plot.failure_map(runs, x="step", y="beta", ax=ax) is ax
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "linear")
    np.testing.assert_allclose(np.log10(get_mesh(ax).get_coordinates()[0, :, 0]), [-3.5, -2.5, -1.5, -0.5])
    np.testing.assert_allclose(get_line(ax, "Polyak's tuning").get_xydata(), [[1 / 9, 4 / 9]])
    ((boundary,),) = get_contours(ax)
    step, beta = boundary[(boundary[:, 1] > 0.02) & (boundary[:, 1] < 0.98)].T
    np.testing.assert_allclose(25 * step, 2 * (1 + beta), rtol=0.01)


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (np.linspace(1, 100, 9), "linear"),
        (np.geomspace(2, 1000, 9), "log"),
        ([10, 25, 100, 1000], "function"),
        ([0, 1e-4, 1e-3, 1e-2, 0.1], "symlog"),
        ([-5, 0.1, 1, 5], "function"),
        ([3.0], "linear"),
        ([1, 1 + 1e-9, 1 + 2e-9], "linear"),
    ],
)
def test_failure_map_gives_each_value_its_own_cell(ax, values, scale):
    outcomes = np.resize(["converged", "cycle"], len(values))
    ms.plot.failure_map(make_runs(outcomes, a=values, b=[1.0]), "a", "b", ax=ax)
    assert ax.get_xscale() == scale
    assert get_pixels(ax, *[(value, 1) for value in values]) == [COLOURS[name] for name in outcomes]
    ticks = [text.get_text() for text in ax.get_xticklabels()]
    assert len(set(ticks)) == len(ticks)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        [1, 1e300],
        [1e-300, 1],
        [0, 1, 1e300],
        [0, 1e-300, 1],
        [1e-300, 1e-100, 1e100, 1e300],
        np.geomspace(1e-300, 1e300, 7),
    ],
)
def test_failure_map_bins_values_near_float_limits(ax, values):
    outcomes = np.resize(["converged", "cycle"], len(values))
    ms.plot.failure_map(make_runs(outcomes, a=values, b=[1.0]), "a", "b", ax=ax)
    edges = ax.xaxis.get_transform().transform(get_mesh(ax).get_coordinates()[0, :, 0])
    middles = ax.xaxis.get_transform().inverted().transform((edges[:-1] + edges[1:]) / 2)
    assert np.searchsorted(get_mesh(ax).get_coordinates()[0, 1:, 0], values).tolist() == [*range(len(values))]
    assert get_pixels(ax, *[(middle, 1) for middle in middles]) == [COLOURS[name] for name in outcomes]


@pytest.mark.filterwarnings("error")
def test_compare_and_convergence_span_over_308_decades(traced):
    runs = make_runs("converged", a=[1, 2]).assign(error=[1e-300, 1e10])
    for ax in (
        ms.plot.compare(runs, "a", "error", ax=Figure().subplots()),
        ms.plot.convergence(traced.assign(error=traced.error * 1e10), floor=1e-300, ax=Figure().subplots()),
    ):
        ax.figure.draw_without_rendering()
        low, high = ax.get_ylim()
        assert 0 < low < 1e-300
        assert 1e10 < high < 1e30


def test_failure_map_draws_diverged_rows_and_rows_without_beta(ax):
    runs = ms.scan("quadratic", ["gd", "heavy_ball"], step=[0.5, 1.0, 2.5, 9.0], beta=[0.4, 0.8])
    ms.plot.failure_map(runs, x="beta", y="step", hatch=False, ax=ax)
    assert get_mesh(ax).get_array().count() == len(runs) == 12
    assert ax.get_xticklabels()[0].get_text() == "none"
    none = ax.get_xticks()[0]
    assert get_pixels(ax, (none, 9), (0.4, 9), (0.8, 9), (none, 2.5)) == [COLOURS["diverged"]] * 4
    assert get_pixels(ax, (none, 1), (0.4, 2.5)) == [COLOURS["converged"]] * 2


def test_failure_map_distinguishes_undecided_runs_and_rare_failures(ax):
    kinds = [("converged", "converged"), ("undecided", "undecided"), ("converged", "undecided"), ("converged", "cycle")]
    runs = make_runs(
        [name for most, last in kinds for name in [most] * 999 + [last]], a=range(4), b=[0], start=range(1000)
    )
    ms.plot.failure_map(runs, "a", "b", ax=ax)
    expected = [COLOURS["converged"], COLOURS["undecided"], palette.PARTLY_UNDECIDED.lower()]
    assert get_pixels(ax, *[(a, 0) for a in range(4)]) == [*expected, palette.FAILURE_GRADIENT[0].lower()]
    assert get_mesh(ax).get_array().compressed().tolist() == [0, 0.001]
    assert get_legend_texts(ax)[0] == "Each cell: the failing share of 1,000 runs, over start"

    ax = ms.plot.failure_map(runs, "a", "b", show="any", ax=Figure().subplots())
    assert get_pixels(ax, *[(a, 0) for a in range(4)]) == [*expected, palette.FAILED.lower()]


def test_maps_are_equal_for_reduced_scan():
    axes = {"kappa": [10, 25, 50], "beta": [0.3, 0.5, 0.7], "start": np.linspace(-5, 5, 41)}
    runs, cells = ms.scan("lrp", "heavy_ball", **axes), ms.scan("lrp", "heavy_ball", over="start", **axes)
    assert cells.failure_fraction.max() > 0
    for draw, options, column in (
        (ms.plot.failure_map, {}, "failure_fraction"),
        (ms.plot.iteration_map, {}, "iterations_max"),
        (ms.plot.iteration_map, {"reduce": "mean"}, "iterations_mean"),
    ):
        expected = cells[column].astype(float).where((cells.converged == 41) | (column == "failure_fraction"))
        for rows in (runs, cells):
            ax = draw(rows, ax=Figure().subplots(), **options)
            np.testing.assert_allclose(get_mesh(ax).get_array().filled(np.nan).T.ravel(), expected)
            assert get_legend_texts(ax)[0].endswith("of 41 runs, over start")
    kappa, beta = get_line(ax, "Polyak's β").get_data()
    np.testing.assert_allclose(beta, ((kappa**0.5 - 1) / (kappa**0.5 + 1)) ** 2)
    with pytest.raises(ValueError, match="over= keeps none"):
        ms.plot.rate_map(cells)
    with pytest.raises(ValueError, match="reduced by over="):
        ms.plot.failure_map(cells, "start", "beta")


@pytest.mark.parametrize(
    ("method", "limit"), [("heavy_ball", lambda b: 2 * (1 + b)), ("nesterov", lambda b: 2 * (1 + b) / (1 + 2 * b))]
)
def test_failure_map_hatches_exactly_the_unstable_cells(ax, quadratic, method, limit):
    runs = select_method(quadratic, method)
    ms.plot.failure_map(runs, ax=ax)
    (hatch,) = [artist for artist in ax.patches if isinstance(artist, PathPatch)]
    inside = hatch.get_path().contains_points(runs[["step", "beta"]].to_numpy())
    assert inside.tolist() == (runs.step >= limit(runs.beta) - 1e-12).tolist()


def test_rate_map_regions_and_contours_match_formulas(ax, quadratic):
    ms.plot.rate_map(select_method(quadratic, "heavy_ball"), regions=True, contours=[0.8, 0.8], hatch=False, ax=ax)
    (rate,), (converges,), (cycles,) = get_contours(ax)
    assert rate[:, 1].max() == pytest.approx(0.8**2, abs=1e-3)  # the rate is √β where the roots are complex
    near_cycles = ((converges > (0.1, 0.45)) & (converges < (4, 0.9))).all(axis=1)
    step, beta = converges[near_cycles].T

    assert len(step) > 50
    assert ms.theory.cycles(step + 0.03, beta + 0.02, 1 / 25, 1).all()
    assert not ms.theory.cycles(step - 0.03, beta - 0.02, 1 / 25, 1).any()
    assert matplotlib.path.Path(cycles).contains_point((25 / 9, 4 / 9))  # Polyak's tuning cycles from κ = 17.9
    with pytest.raises(ValueError, match="is linear or states a guarantee"):
        ms.plot.failure_map(select_method(quadratic, "nesterov").assign(method="mine"), regions=True)


def test_rate_map_shows_measured_rate_except_for_failures(ax, quadratic):
    runs = select_method(quadratic, "heavy_ball")
    ms.plot.rate_map(runs, "step", "beta", hatch=False, ax=ax)
    expected = runs.rate.where((runs.outcome == "converged") & (runs.rate < 1))
    np.testing.assert_array_equal(get_mesh(ax).get_array().filled(np.nan).T.ravel(), expected)
    assert get_pixels(ax, (4.25, 0.1)) == [COLOURS["diverged"]]


def test_rate_map_omits_undecided_runs_and_stays_in_unit_interval(ax):
    runs = make_runs(["converged", "undecided", "converged", "converged"], a=[1, 2], b=[1, 2])
    ms.plot.rate_map(runs.assign(rate=[0, 0.5, 0, 0]), ax=ax)
    fastest = colors.to_hex(get_mesh(ax).cmap(0.0))
    assert get_pixels(ax, (1, 1), (1, 2)) == [fastest, COLOURS["undecided"]]
    assert get_mesh(ax).get_clim() == (0, 1)


@pytest.fixture
def trained():
    """A synthetic sweep with a metric. At the largest learning rate runs end worse, and one diverges."""
    runs = make_runs("undecided", learning_rate=[0.01, 0.1, 1, 10], momentum=[0, 0.9], seed=range(3))
    runs["score"] = np.random.default_rng(0).uniform(1, 2, 24) * np.repeat([3, 1, 2, 1e9], 6)
    runs["reason"] = np.where(runs.learning_rate == 10, "worse", "level")
    runs.loc[23, ["outcome", "reason", "score"]] = "diverged", None, np.nan
    runs.attrs["measured"] = ["outcome", "iterations", "period", "reason", "score"]
    return runs


@pytest.mark.parametrize(
    ("options", "how"), [({}, "mean"), ({"reduce": "worst"}, "max"), ({"reduce": "worst", "maximise": True}, "min")]
)
def test_value_map_pools_seeds_and_marks_divergence(ax, trained, options, how):
    ms.plot.value_map(trained, column="score", ax=ax, **options)
    expected = trained.groupby(["momentum", "learning_rate"]).score.agg(how).to_numpy().copy()
    expected[-1] = np.nan
    np.testing.assert_allclose(get_mesh(ax).get_array().filled(np.nan).ravel(), expected)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("learning rate", "momentum")
    assert get_mesh(ax).get_clim()[1] < 6
    assert get_legend_texts(ax)[0].endswith("of 3 runs, over seed" if options else "the mean over seeds")
    assert get_pixels(ax, (10, 0.9)) == [COLOURS["diverged"]]
    (hatch,) = [artist for artist in ax.patches if isinstance(artist, PathPatch)]
    assert hatch.get_path().contains_points([(10, 0), (1, 0)]).tolist() == [True, False]


def test_value_map_and_compare_take_metric_and_direction_from_goal(ax, trained):
    runs = trained[trained.learning_rate < 10].assign(other=1.0, method="optax.sgd")
    runs.attrs = {"measured": [*runs.attrs["measured"], "other"], "metrics": ["other", "score"]}
    runs.attrs["settings"] = {"goal": "score > 9"}
    momentum, rate = runs.groupby(["momentum", "learning_rate"]).score.mean().idxmax()
    (star,) = ms.plot.value_map(runs, ax=ax).lines
    assert star.get_label().startswith("highest")
    assert star.get_xydata().tolist() == [[rate, momentum]]
    (worst,) = ms.plot.compare(runs, "learning_rate", "score", ax=Figure().subplots()).lines
    assert worst.get_ydata().tolist() == runs.groupby("learning_rate").score.min().tolist()


def test_legends_use_no_symbol_for_string_values(ax):
    runs = make_runs("converged", kappa=[2, 3], beta=["warm", None]).assign(iterations=5)
    assert get_legend_texts(ms.plot.compare(runs, "kappa", hue="beta", ax=ax))[1:] == ["beta = warm", "no β"]
    path = pd.DataFrame({"step_scale": ["cosine", "constant"], "run": [0, 1], "iteration": 0, "error": 1.0})
    path.attrs["axes"] = {"step_scale": 2}
    assert get_legend_texts(ms.plot.convergence(path, ax=Figure().subplots()))[1:] == ["cosine", "constant"]


def test_failure_map_distinguishes_worse_from_undecided(ax, trained):
    ms.plot.failure_map(trained, ax=ax)
    assert get_pixels(ax, (10, 0), (1, 0)) == [palette.WORSE.lower(), COLOURS["undecided"]]
    assert ms.plot.compare(trained, ax=Figure().subplots()).texts[0].get_text() == "4.17% fail\n20.83% worse"
    with pytest.raises(ValueError, match="seeds aside"):
        ms.plot.failure_map(trained[:3])


def test_compare_draws_any_column_with_its_range(ax, trained):
    ms.plot.compare(trained, "learning_rate", "score", hue="momentum", reduce="mean", ax=ax)
    scores = trained[(trained.momentum == 0) & (trained.learning_rate < 10)].groupby("learning_rate").score
    np.testing.assert_allclose(get_line(ax, "momentum = 0").get_ydata(), [*scores.mean(), np.nan])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {*scores.min(), *scores.max()}
    assert {"a run fails", "a run ends worse"} < set(get_legend_texts(ax))


def test_compare_draws_failure_markers_above_all_ticks(ax, quadratic):
    ms.plot.compare(quadratic, "step", ax=ax).figure.draw_without_rendering()
    marks = [artist.get_window_extent().y0 for artist in ax.lines if artist.get_marker() == "x"]
    ticks = ax.transData.transform([(1, tick) for tick in [*ax.get_yticks(), *ax.get_yticks(minor=True)]])
    assert len(marks) == 3
    assert min(marks) > ticks[:, 1].max()
    assert ax.texts[0].get_text() == "n/a"


def test_narrow_panels_share_colours_and_one_legend(traced):
    figure = Figure((7, 2), layout="constrained")
    first, second, third = figure.subplots(1, 3)
    runs = make_runs("converged", a=[1, 2], b=[0, 1, 2]).assign(
        iterations=5, method=["yours", "heavy_ball", "mine"] * 2
    )
    ms.plot.compare(runs, "a", ax=first)
    ms.plot.compare(runs[:0:-1], "a", ax=second)
    ms.plot.convergence(traced, legend=False, ax=third)
    pairs = {(line.get_label(), line.get_color()) for ax in figure.axes for line in ax.lines}
    pairs = {(label, colour) for label, colour in pairs if label[0] != "_"}
    assert len(pairs) == 4
    assert len(dict(pairs)) == 4
    assert len(set(dict(pairs).values())) == 4

    (shared,) = figure.legends
    assert [text.get_text() for text in shared.get_texts()] == ["yours", "heavy ball", "mine"]
    assert not any(ax.get_legend() for ax in figure.axes)


def test_compare_reserves_no_space_without_legend(quadratic):
    ax = Figure().subplots()
    before = ax.get_position().height
    assert ms.plot.compare(quadratic, "step", legend=False, ax=ax).get_legend() is None
    assert ax.get_position().height == pytest.approx(before)


def test_iteration_map_note_names_only_pooled_axes(ax):
    runs = ms.scan("quadratic", "heavy_ball", step_scale=[1, 2], beta=[0.5, 0.6], angle=[0, 10, 20])
    ms.plot.iteration_map(runs, "step", "beta", ax=ax)
    assert get_legend_texts(ax)[0] == "Each cell: the worst of 3 runs, over angle"


@given(st.integers(0, 2**32), st.integers(1, 400), st.sampled_from([2, 5, 512]))
def test_cells_counts_do_not_depend_on_parts(seed, split_index, max_cells):
    random = np.random.default_rng(seed)
    runs = pd.DataFrame(
        {"a": random.choice([np.nan, *random.lognormal(size=9)], 400), "b": random.choice([*"pq"], 400)}
    )
    runs["outcome"] = random.choice(list(COLOURS), 400)
    stats = ColumnStats()
    parts = [runs.iloc[:split_index], runs.iloc[split_index:]]
    for part in parts:
        stats.add(part)
    cells = Cells(stats, *make_plane_bins(stats, "a", "b", max_cells=max_cells))
    for part in parts:
        cells.add(part)
    edges = cells.x.edges
    for row, name in enumerate(cells.y.get_labels()):
        values = runs[(runs.b == name) & (runs.outcome == "cycle")].a
        inside = np.histogram(values.dropna().clip(edges[2] * (1 + 1e-12), edges[-1]), edges[2:])[0]
        assert cells.count_runs("cycle")[row].tolist() == [values.isna().sum(), 0, *inside]
    assert cells.runs.sum() == 400


def test_large_failure_map_keeps_single_failure_in_small_pdf(ax):
    side, random = np.linspace(0, 1, 1200), np.random.default_rng(0)
    runs = pd.DataFrame({"a": np.repeat(side, 1200), "b": np.tile(side, 1200)})
    codes = random.integers(0, 5, len(runs)) * (runs.a < 0.9)
    codes[(runs.a == side[1150]) & (runs.b == side[7])] = 1
    ms.plot.failure_map(runs.assign(outcome=pd.Categorical.from_codes(codes, list(COLOURS))), "a", "b", ax=ax)
    assert (get_mesh(ax).get_array()[:, 470:] > 0).sum() == 1
    assert "nearby values of a" in get_legend_texts(ax)[0]
    ax.figure.savefig(buffer := io.BytesIO(), format="pdf", dpi=200)
    assert len(buffer.getvalue()) < 2e6


def test_failure_map_draws_outcome_fractions_along_one_axis(ax):
    ms.plot.failure_map(make_runs(["cycle", "converged", "undecided", "undecided"], a=[0, 1], seed=[0, 1]), "a", ax=ax)
    assert get_pixels(ax, (0, 0.45), (0, 0.55), (1, 0.05)) == [
        COLOURS[name] for name in ("cycle", "converged", "undecided")
    ]


def test_compare_breaks_a_line_where_runs_do_not_converge(ax, quadratic):
    ms.plot.compare(quadratic, "step", ax=ax)
    runs = select_method(quadratic, "gd")
    np.testing.assert_array_equal(get_line(ax, "gradient descent").get_ydata(), runs.iterations.astype(float))
    assert runs.iterations.isna().any()
    assert "a run fails" in get_legend_texts(ax)

    ax = ms.plot.compare(quadratic, ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_yticklabels()] == ["gradient descent", "heavy ball", "Nesterov"]
    assert ax.texts[0].get_text() == f"{(runs.step > 2).mean():.2%} fail"


def test_compare_gives_close_values_distinct_labels(ax):
    runs = make_runs("converged", a=[1, 2], beta=[0.50001, 0.50002]).assign(iterations=5)
    assert get_legend_texts(ms.plot.compare(runs, "a", hue="beta", ax=ax))[1:] == ["β = 0.50001", "β = 0.50002"]


def test_strip_draws_band_for_parameters_without_failures(ax):
    intervals = ms.failure_strip("lrp", "heavy_ball", kappa=[4, 25], resolution=501)
    ms.plot.strip(intervals, ax=ax)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["κ = 4", "κ = 25"]
    assert get_pixels(ax, (3.3, 0), (3.3, 1), (2, 1)) == [COLOURS[name] for name in ("converged", "cycle", "converged")]
    assert ax.texts[0].get_text() == "0% fail"
    assert ax.texts[1].get_text().startswith("12.3")

    ax = ms.plot.strip(ms.failure_strip("lrp", "heavy_ball", kappa=4, resolution=11), ax=Figure().subplots())
    assert ax.get_xlim() == (-5, 5)
    assert get_pixels(ax, (1, 0)) == [COLOURS["converged"]]


def test_strip_distinguishes_undecided_from_converged(ax):
    options = {"resolution": 101, "max_iter": 1000, "step": 1e-9}
    ms.plot.strip(ms.failure_strip("lrp", "heavy_ball", start=(1, 2), **options), ax=ax)
    assert get_pixels(ax, (1.5, 0)) == [COLOURS["undecided"]]
    without_attrs = pd.DataFrame({"low": [0, 2], "high": [1, 3], "outcome": "cycle"})
    assert get_pixels(ms.plot.strip(without_attrs, ax=Figure().subplots()), (0.5, 0), (1.5, 0)) == [
        COLOURS["cycle"],
        "#ffffff",
    ]


def test_basins_distinguishes_cycles_of_equal_period(ax):
    runs = make_runs(["converged", "cycle", "cycle", "cycle"], start=[0, 1], previous=[0, 1])
    ms.plot.basins(runs.assign(period=pd.array([None, 3, 3, 3]), attractor=[0, 1, 1, 2]), ax=ax)
    converged, first, again, second = get_pixels(ax, (0, 0), (0, 1), (1, 0), (1, 1))
    assert (converged, first, again) == (COLOURS["converged"], COLOURS["cycle"], COLOURS["cycle"])
    assert second not in COLOURS.values()
    assert get_legend_texts(ax)[2:] == [
        "cycle of period 3, attractor 1 (50.00%)",
        "cycle of period 3, attractor 2 (25.00%)",
    ]

    unsure = runs.assign(outcome="cycle", period=3, attractor=pd.array([0, 0, 0, None]))
    assert get_legend_texts(ms.plot.basins(unsure, ax=Figure().subplots()))[2].startswith(
        "cycle of period 3, attractor uncertain"
    )


def test_paths_draws_contours_of_traced_function(ax, traced):
    ms.plot.paths(traced, ax=ax)
    np.testing.assert_array_equal(
        get_line(ax, "heavy ball").get_xydata(), select_method(traced, "heavy_ball")[["x_0", "x_1"]]
    )
    cos, sin = np.cos(np.radians(25)), np.sin(np.radians(25))
    for x, y in (points.T for points in get_contours(ax)[0][3:]):
        values = (cos * x + sin * y) ** 2 + (cos * y - sin * x) ** 2 / 25
        np.testing.assert_allclose(values, values[0], rtol=0.01)


def test_paths_draws_no_contours_of_another_function(ax):
    runs = ms.trace("quadratic", "gd", kappa=[2, 50], step=[1.0, 50.0], steps=300)
    ms.plot.paths(runs, ax=ax)
    assert not get_contours(ax)
    assert np.abs(ax.get_xlim()).max() < 1e5  # the view ignores the diverging run
    with pytest.raises(ValueError, match="does not give this trace's values"):
        ms.plot.paths(runs[runs.kappa == 2], lambda x: (x**2).sum())


def test_paths_draws_graph_in_one_dimension(ax, Q):
    ms.plot.paths(ms.trace(Q, "gd", step=1.5, steps=5), Q, ax=ax)
    x, f = ax.lines[-1].get_data()
    np.testing.assert_allclose(f, x**2 / 2)


def test_convergence_draws_predicted_rates(ax, traced):
    ms.plot.convergence(traced, "gap", ax=ax)
    dashed = [artist.get_ydata() for artist in ax.lines if artist.get_linestyle() == "--"]
    np.testing.assert_allclose([item[10] for item in dashed], [0.96**20, (2 / 3) ** 20])
    assert ax.get_yscale() == "log"


def test_convergence_draws_exact_zeros_on_the_floor_and_survives_overflow(ax, Q):
    ms.plot.convergence(ms.trace(Q, "gd", step=[0.5, 1, 1e9], steps=40), theory={"1/k": lambda k: 1 / k}, ax=ax)
    ax.figure.savefig(io.BytesIO(), format="rgba")
    zeros, halves = get_line(ax, "η = 1").get_ydata()[1:], get_line(ax, "η = 0.5").get_ydata()
    assert len(set(zeros)) == 1
    assert ax.get_ylim()[0] < zeros[0] < halves[-1] == 0.5**40
    assert {"exactly 0", "1/k"} <= set(get_legend_texts(ax))
    assert ax.get_ylim()[1] < 1e10


def test_convergence_marks_each_restart(ax):
    ms.plot.convergence(ms.trace("quadratic", "agd", restart_every=7, steps=22), ax=ax)
    assert [artist.get_xdata().tolist() for artist in ax.lines if artist.get_marker() == "|"] == [[7, 14, 21]]


@pytest.mark.parametrize("name", NAMES)
def test_plots_escape_user_names(name, traced):
    runs = make_runs(["converged", "cycle"] * 2, **{name: [1, 2], "kind": [name, "other"]}).assign(iterations=5)
    for draw, expected_count in (
        (lambda ax: ms.plot.failure_map(runs.assign(method=name), name, "kind", ax=ax), 3),
        (lambda ax: ms.plot.compare(runs.assign(method=runs.kind), name, ax=ax), 2),
        (lambda ax: ms.plot.convergence(traced.assign(own=name), hue="own", ax=ax), 1),
    ):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            draw(Figure().subplots()).figure.savefig(buffer := io.StringIO(), format="svg")
        assert buffer.getvalue().count(f">{name.replace('<', '&lt;').replace('>', '&gt;')}</text>") == expected_count


@pytest.mark.parametrize("passes_axes", [False, True])
def test_plots_keep_global_style_and_fit_the_figure(quadratic, traced, passes_axes):
    pyplot.close(pyplot.figure())
    before, runs = dict(matplotlib.rcParams), select_method(quadratic, "heavy_ball")
    for draw in (
        lambda ax: ms.plot.iteration_map(runs, regions=True, contours=True, ax=ax),
        lambda ax: ms.plot.compare(quadratic, ax=ax),
        lambda ax: ms.plot.convergence(traced, ax=ax),
    ):
        ax = draw(pyplot.subplots()[1] if passes_axes else None)
        ax.figure.draw_without_rendering()
        box, figure_box = ax.figure.get_tightbbox(), ax.figure.bbox_inches
        assert figure_box.contains(*box.min)
        assert figure_box.contains(*box.max)
        assert not ax.get_legend().get_window_extent().overlaps(ax.xaxis.label.get_window_extent())
        pyplot.close(ax.figure)
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda runs, trace: ms.plot.failure_map(runs, "stpe", "beta"), "Did you mean step"),
        (lambda runs, trace: ms.plot.failure_map(runs, "step", "step"), "both 'step'"),
        (lambda runs, trace: ms.plot.failure_map(runs, "step", "beta", yscale="log"), "no log scale"),
        (lambda runs, trace: ms.plot.failure_map(runs, show="all"), "must be share, any"),
        (lambda runs, trace: ms.plot.failure_map(runs[:0]), "no rows"),
        (lambda runs, trace: ms.plot.failure_map(runs[:1]), "name the axes"),
        (lambda runs, trace: ms.plot.failure_map(trace), "result of scan"),
        (lambda runs, trace: ms.plot.failure_map(runs.assign(outcome="fine")), "'fine' is not an outcome"),
        (lambda runs, trace: ms.plot.failure_map("results"), "not a str"),
        (lambda runs, trace: ms.plot.iteration_map(runs, reduce="max"), "worst or mean"),
        (lambda runs, trace: ms.plot.iteration_map(runs, "step"), "use compare"),
        (lambda runs, trace: ms.plot.value_map(runs, column="valeu"), "Did you mean value"),
        (lambda runs, trace: ms.plot.compare(runs, "step", "outcome"), "column of numbers"),
        (lambda runs, trace: ms.plot.compare(runs, y="value"), "name the x"),
        (lambda runs, trace: ms.plot.rate_map(runs, contours=0.8), "list of rates"),
        (lambda runs, trace: ms.plot.convergence(trace, theory=np.sqrt), "function of the iteration"),
        (lambda runs, trace: ms.plot.convergence(runs), "result of trace"),
        (lambda runs, trace: ms.plot.convergence(trace.assign(gap=np.nan), "gap"), "states no minimum"),
        (lambda runs, trace: ms.plot.strip(runs), "result of failure_strip"),
        (lambda runs, trace: ms.plot.basins(runs), "needs two axes"),
    ],
)
def test_plots_reject_invalid_arguments(quadratic, traced, draw, message):
    pyplot.close("all")
    with pytest.raises(ValueError, match=message):
        draw(quadratic, traced)
    assert not pyplot.get_fignums()


def test_explorer_map_shows_worse_runs(trained):
    chart = pytest.importorskip("momentumscan.reports.explorer.chart")
    stats = ColumnStats.from_table(trained)
    cells = Cells(stats, *make_plane_bins(stats, "learning_rate", "momentum")).add_table(trained)
    painted = [colors.to_hex(pixel / 255) for pixel in chart.make_image(cells)[0, 2:]]
    assert painted == [COLOURS["undecided"], palette.WORSE.lower()]
    assert "end worse" in chart.make_legend(cells)
