import json
import shlex

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import momentumscan as ms

pytest.importorskip("bokeh")

from momentumscan.bench.core.syntax import parse_axes
from momentumscan.bench.results.replay import is_optax_factory
from momentumscan.bench.store.manifest import MANIFEST
from momentumscan.reports.explorer import caption, jobs, maps
from momentumscan.reports.explorer.chart import AxisMapping, describe_cell
from momentumscan.reports.explorer.jobs import Job
from momentumscan.reports.explorer.map_controls import MapControls
from momentumscan.reports.explorer.maps import View
from momentumscan.reports.explorer.results import Results
from momentumscan.reports.explorer.scene import Run, build_scene
from momentumscan.reports.explorer.trust import TrustedInputs
from momentumscan.reports.explorer.url_query import UrlQuery
from momentumscan.reports.plots.bins import Bins
from momentumscan.reports.plots.columns import ColumnStats


def ignore_progress(total):
    return lambda runs: None


def store_scan(directory, problem, method, **axes):
    return ms.scan(problem, method, out=directory, **axes)


def overwrite_request(directory, **request):
    manifest = json.loads((directory / MANIFEST).read_text())
    record = manifest["attrs"]["request"]
    record |= request | {"axes": record["axes"] | request.get("axes", {})}
    (directory / MANIFEST).write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"method": "mine.py:step"}, "--method mine.py:step"),
        ({"method": "optax.apply_updates"}, "--method optax.apply_updates"),
        ({"problem": None}, "--problem FILE.py:FUNCTION"),
        ({"problem": "logistic", "axes": {"data": "my data.csv"}}, "'data=my data.csv'"),
        ({"problem": "quadratic", "axes": {"matrix": "A.mtx"}}, "matrix=A.mtx"),
        ({"problem": "quadratic", "axes": {"spectrum": "A.npy"}}, "spectrum=A.npy"),
        ({"axes": {"out": "elsewhere"}}, "'out' as an axis"),
        ({"axes": {"data=a.csv": "1"}}, "as an axis"),
    ],
)
def test_find_run_and_rescan_reject_untrusted_request(tmp_path, record, message):
    store_scan(tmp_path / "out", "lrp", "heavy_ball", kappa=[4, 25])
    overwrite_request(tmp_path / "out", **record)
    results = Results(tmp_path / "out")
    layer = maps.open_view(results, View("heavy_ball", "kappa", None, {}), ignore_progress)
    assert layer.count_outcomes((0, 1)) == {"cycle": 1}
    with pytest.raises(ValueError, match=message):
        layer.find_run((0, 1), "cycle", print)
    with pytest.raises(ValueError, match=message):
        maps.rescan_view(results, layer.view, layer.cells.bins, [(5, 9)], ignore_progress)


def test_is_optax_factory_accepts_only_optimisers():
    assert all(
        map(is_optax_factory, ["optax.adam", "optax.nadamw", "optax.lbfgs", "optax.polyak_sgd", "optax.contrib.dog"])
    )
    assert not any(map(is_optax_factory, ["optax.contrib", "optax.chain", "optax._src.alias.sgd", "os.system", None]))


def test_make_job_loads_user_method_only_if_trusted(tmp_path):
    (code := tmp_path / "mine.py").write_text(
        "import optax\ndef mine(learning_rate):\n    return optax.sgd(learning_rate)\n"
    )
    store_scan(tmp_path / "out", "lrp", ["gd", f"{code}:mine"], step=[0.04, 0.2])
    assert Results(tmp_path / "out").make_job("gd").method == "gd"
    with pytest.raises(ValueError, match="--method"):
        Results(tmp_path / "out").make_job("mine")
    results = Results(tmp_path / "out", TrustedInputs(methods=[f"{code}:mine"]))
    assert results.make_job("gd").method == "gd"
    assert jobs.scan_job(results.make_job("mine")).outcome.tolist() == ["converged", "diverged"]


def test_find_run_reads_trusted_data_file(tmp_path):
    (file := tmp_path / "rows.csv").write_text("x,y\n1,1\n1,1\n1,1\n1,0\n")
    store_scan(tmp_path / "out", "logistic", "gd", data=str(file), step=[1, 2])
    results = Results(tmp_path / "out", TrustedInputs(axis_texts={"data": str(file)}))
    job = maps.open_view(results, View("gd", "step", None, {}), ignore_progress).find_run((0, 1), "converged", print)
    assert build_scene([Run("", "", job)]).trajectories[0].points[-1, 0] == pytest.approx(np.log(3))
    with pytest.raises(ValueError, match="already hold step=1,2"):
        Results(tmp_path / "out", TrustedInputs(axis_texts={"step": "3"}))


@pytest.mark.parametrize(
    ("problem", "method", "axes"),
    [
        ("lrp", "heavy_ball", {"kappa": [9, 25], "beta": [0.1, 0.5], "start": np.linspace(3, 4, 5), "over": "start"}),
        ("lrp", "heavy_ball", {"beta": [0.1, 0.5], "step": lambda beta, L: 1.9 * (1 + beta) / L, "start": [1, 3.3]}),
        ("lrp", "heavy_ball", {"start": np.random.default_rng(0).uniform(-5, 5, 70)}),
        ("lrp", "heavy_ball", {"configs": pd.DataFrame({"kappa": [25, 25], "beta": [0.1, 0.5]})}),
        ("lrp", ["gd", "heavy_ball"], {"step_scale": [1, 2.7], "beta": [0.1, 0.5], "max_iter": 300}),
        ("lrp", "heavy_ball", {"beta": [0.1, 0.5], "dtype": "float32"}),
        ("lrp", optax.sgd, {"learning_rate": [0.01, 0.2]}),
        ("lrp_2d", "heavy_ball", {"start": [(3.0, 4.0), (3.3, 1.0)]}),
        ("lrp_2d", "heavy_ball", {"start_0": [3, 3.3], "start_1": [1, 2], "over": "start_1"}),
        ("lrp_2d", "agd", {"restart": ["none", "gradient"], "restart_every": [0, 40]}),
    ],
)
def test_find_run_reproduces_row_of_scan(tmp_path, problem, method, axes):
    store_scan(tmp_path / "out", problem, method, **axes)
    table = ms.scan(problem, method, **{name: value for name, value in axes.items() if name != "over"})
    results = Results(tmp_path / "out")
    for name in results.methods:
        x = next(axis for axis, values in results.get_axes(name).items() if values.numeric)
        layer = maps.open_view(results, View(name, x, None, {}), ignore_progress)
        assert layer.cells.runs.sum() == (table.method == name).sum()
        for cell in [(0, 0), (0, len(layer.cells.x) - 1)]:
            for outcome in layer.count_outcomes(cell):
                rerun = jobs.scan_job(layer.find_run(cell, outcome, lambda runs: None))
                assert rerun.outcome.tolist() == [outcome]
                assert rerun[x].item() == layer.cells.x.centres[cell[1]]
                assert len(rerun.drop(columns=["error", "rate"]).astype(str).merge(table.astype(str))) >= 1


def test_find_run_keeps_goal_of_scan(tmp_path, cli):
    # Each step quarters the gap, which is 1/64 after three, and is measured after two and four.
    store_scan(tmp_path / "out", "lrp", "gd", kappa=1, step=[0.5, 0.1], start=1, goal="gap < 0.02", every=2)
    layer = maps.open_view(Results(tmp_path / "out"), View("gd", "step", None, {}), ignore_progress)
    job = layer.find_run((0, 1), "converged", 0)
    text = caption.format_caption(build_scene([Run("", "#000000", job)]))
    assert "met the goal in 4 steps" in text
    assert "The goal is gap &lt; 0.02." in text
    assert "meet the goal: gd 4\n" in cli(*shlex.split(job.format_command())[1:], "--no-check").out


def test_find_run_rejects_labelled_value(tmp_path):
    store_scan(tmp_path / "out", "lrp", "gd", step={"optimal": 0.2}, start=[1, 2])
    layer = maps.open_view(Results(tmp_path / "out"), View("gd", "start", None, {}), ignore_progress)
    with pytest.raises(ValueError, match="step came from Python"):
        layer.find_run((0, 0), "diverged", print)


def test_open_view_rescans_reduced_axis_of_default_job(monkeypatch):
    monkeypatch.setattr(maps, "MAX_RESCAN_RUNS", 1)
    axes = {"kappa": "2:1000:4:log", "beta": "0:0.9:4", "start": "-5:5:101"}
    small_job = Job("lrp", "heavy_ball", tuple(axes.items()))
    monkeypatch.setattr("momentumscan.reports.explorer.results.DEFAULT_JOB", small_job)
    results = Results()
    assert list(results.get_axes("heavy_ball")) == ["kappa", "beta", "start"]
    layer = maps.open_view(results, View("heavy_ball", "start", None, {"kappa": 25, "beta": 4 / 9}), ignore_progress)
    starts = layer.cells.x.centres
    expected = ms.scan("lrp", "heavy_ball", kappa=25, beta=4 / 9, start=starts)
    assert (layer.cells.failed[0] > 0).tolist() == (expected.outcome == "cycle").tolist()
    assert describe_cell(layer, layer.find_cell(3.3)) == "start = 3.3: cycle"


def test_rescan_view_keeps_integers_and_stored_range(tmp_path, monkeypatch):
    store_scan(
        tmp_path / "out", "lrp_2d", "agd", restart_every=[10, 20, 30], step_scale=[0.5, 1], restart=["none", "gradient"]
    )
    results, view = Results(tmp_path / "out"), View("agd", "restart_every", "step_scale", {})
    all_bins = maps.open_view(results, view, ignore_progress).cells.bins
    cells = maps.rescan_view(results, view, all_bins, [(12.5, 15.5), (0.9, 1.2)], ignore_progress, 128).cells
    assert cells.x.centres.tolist() == [12, 13, 14, 15, 16]
    np.testing.assert_array_equal(cells.y.centres, np.linspace(0.9, 1, 8))
    assert (cells.runs == 2).all()


@given(st.lists(st.sampled_from([0, *10.0 ** np.arange(-4, 3), 2, 3, 5, -1]), min_size=1, unique=True))
def test_get_pixels_agrees_with_click_lookup(values):
    bins = Bins("a", ColumnStats.from_table(pd.DataFrame({"a": np.array(values, float)})).values["a"])
    mapping = AxisMapping(bins)
    start, length, cells = mapping.get_pixels(bins)
    space = np.geomspace if mapping.is_log else np.linspace
    pixel_centres = space(start, start + length, 2 * len(cells) + 1)[1::2]
    clicked_cells = np.searchsorted(bins.edges, [mapping.to_value(x) for x in pixel_centres]) - 1
    assert (clicked_cells != cells).sum() <= len(bins) - 1  # a pixel on an edge may go either way


@given(st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=80))
def test_with_axes_round_trips_values(values):
    ((name, text),) = Job("lrp", "gd").with_axes(start=np.array(values)).axis_texts
    assert list(parse_axes([f"{name}={text}"])[name]) == values


def test_find_run_preserves_pytree_start(tmp_path):
    (code := tmp_path / "mine.py").write_text("def f(p):\n    return p['w'][0] ** 2 + 2 * p['b'] ** 2\n")
    starts = [{"w": np.array([1.0]), "b": 3.0}, {"w": np.array([2.0]), "b": 4.0}]
    runs = store_scan(tmp_path / "out", f"{code}:f", "gd", step=[0.1, 1], start=starts)

    def find_run(**texts):
        results = Results(tmp_path / "out", TrustedInputs(f"{code}:f", axis_texts=texts))
        layer = maps.open_view(results, View("gd", "step", None, {}), ignore_progress)
        return layer.find_run((0, 0), "converged", print)

    job = find_run()
    rerun = jobs.scan_job(job)
    assert len(rerun) == 1
    assert len(rerun.merge(runs)) == 1
    assert job.with_start((5.0, 6.0)).format_command().endswith("""'start={"b":5,"w":[6]}'""")

    overwrite_request(tmp_path / "out", axes={"start": None})  # as the first release wrote it
    with pytest.raises(ValueError, match="not its structure"):
        find_run()
    assert find_run(start='{"w":[0],"b":0}') == job


def test_find_run_drops_axes_of_other_methods(tmp_path):
    (code := tmp_path / "mine.py").write_text("def f(x, a=1.0):\n    return a * x**2 / 2\n")
    store_scan(tmp_path / "out", "lrp", ["gd", "heavy_ball"], step=[0.02, 0.04], beta=0.5, start=1)
    results = Results(tmp_path / "out", TrustedInputs(f"{code}:f"))
    layer = maps.open_view(results, View("gd", "step", None, {}), ignore_progress)
    assert layer.find_run((0, 0), "converged", print).axis_texts == (("step", "0.02"), ("start", "1"))


def test_with_start_uses_coordinates_for_named_tuple(tmp_path):
    (code := tmp_path / "mine.py").write_text(
        "import collections, momentumscan as ms\nP = collections.namedtuple('P', 'a b')\n"
        "bowl = ms.Problem(lambda p: p.a**2 + p.b**2, start=P(1.0, 2.0))\n"
    )
    job = Job(f"{code}:bowl", "gd").with_axes(step=0.1).with_start((3.0, 4.0))
    assert job.format_command().endswith("gd step=0.1 start_0=3 start_1=4")
    assert job.make_plan().groups[0].grid.get_first("start").tolist() == [3, 4]


def test_map_controls_restore_axes_and_pins_after_method_change():
    def make_axes(**columns):
        return {
            name: ColumnStats.from_table(pd.DataFrame({name: values})).values[name] for name, values in columns.items()
        }

    all_axes, fewer_axes = make_axes(kappa=[2, 3], beta=[0.1, 0.5], start=[1, 2]), make_axes(kappa=[2, 3], start=[0, 2])
    query = UrlQuery({"across": "beta", "up": "kappa", "pin.start": "2.0"}, print, pytest.fail)
    controls = MapControls(["a"], query, print, print)
    for axes, view in [(all_axes, ("beta", "kappa", {"start": 2})), (fewer_axes, ("start", "kappa", {}))] * 2:
        controls.set_axes(axes, list(axes))
        assert controls.view == View("a", *view)
