import csv
import html
import io
import pickle
import re
import shlex

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import momentumscan as ms
from momentumscan.bench.store.manifest import UNFINISHED
from momentumscan.reports import formatting, tunings
from momentumscan.reports.html import page as pages
from momentumscan.reports.html import tables
from momentumscan.reports.html.page import Section, write_page
from momentumscan.reports.html.summary import ScanSummary

NAMES = ["<b>x</b>", "=1+1", "a_$b%"]


def read_text(page):
    """Return a page's text, without its markup."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.read_text("utf-8"))).split())


def list_figures(page):
    return {path.stem for path in page.parent.glob("figures/*.png")}


def read_table(page, name):
    return pd.read_csv(page.parent / "tables" / f"{name}.csv")


def make_sections(*names):
    section = Section("Small")
    for name in names:
        section.add_table(name, "A table.", pd.DataFrame({"a": [len(names)]}))
    return [section]


@pytest.fixture(autouse=True)
def figure_axes(monkeypatch):
    """The axes of each figure. Only the `page` is rendered, since that takes most of a report's time."""
    axes = []
    monkeypatch.setattr(pages, "_render_figure", lambda figure: axes.append(figure.axes[0]) or {"png": b""})
    return axes


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def runs():
    axes = {"step": np.linspace(0.01, 0.16, 6), "beta": [0.0, 0.3, 0.6], "start": np.linspace(-5, 5, 10)}
    return ms.scan("lrp", ["gd", "heavy_ball"], **axes)


@pytest.fixture(scope="module")
def page(runs, tmp_path_factory):
    return ms.report(runs, tmp_path_factory.mktemp("report"))


def test_report_summarises_several_methods(runs, page):
    counts = pd.crosstab(runs.method, runs.outcome)
    assert (
        read_table(page, "outcomes").set_index("method")[list(counts)].to_numpy().tolist() == counts.to_numpy().tolist()
    )
    assert f"Of 180 runs of heavy ball, {counts.converged['heavy_ball']} " in read_text(page)
    assert "124 runs were repeated with optax.sgd: the iterates agree in 124 and the labels are equal in" in read_text(
        page
    )
    assert "beta 0, 0.3, 0.6; some rows have none" in read_text(page)
    assert {"methods", "gd-failures-step-start", "heavy_ball-failures-step-beta"} < list_figures(page)
    best = ms.best_tuning(runs)
    pd.testing.assert_frame_equal(read_table(page, "best-tuning")[["step", "beta"]], best[["step", "beta"]])
    assert read_table(page, "best-tuning")["iterations max"].tolist() == best.iterations_max.tolist()
    assert read_table(page, "guarantees").runs.tolist() == ms.guarantees(runs).runs.tolist()


def test_report_links_every_figure_and_table_file(page):
    links = set(re.findall(r'href="((?:figures|tables)/[^"]+)"', page.read_text("utf-8")))
    assert links == {path.relative_to(page.parent).as_posix() for path in page.parent.glob("*/*")}
    for name in list_figures(page):
        png, pdf, svg = ((page.parent / f"figures/{name}.{kind}").read_bytes() for kind in ("png", "pdf", "svg"))
        assert png.startswith(b"\x89PNG")
        assert pdf.startswith(b"%PDF")
        assert b"<svg" in svg
        assert b"/Type3" not in pdf


@pytest.mark.parametrize("width", [1280, 360])
def test_report_fits_viewport_and_makes_no_requests(browser, page, tmp_path, width):
    standalone = tmp_path / "alone.html"
    standalone.write_bytes(page.read_bytes())
    tab, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.goto(standalone.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [standalone.as_uri()]
    assert not errors
    assert tab.inner_text("h1") == "Gradient descent and heavy ball on lrp"
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    images = tab.evaluate("[...document.images].map(i => [i.naturalWidth, i.width, i.alt.length])")
    assert len(images) == len(list_figures(page))
    assert all(natural_width and shown_width > 300 and alt for natural_width, shown_width, alt in images)
    boxes = [block.bounding_box() for block in tab.query_selector_all("section > *")]
    for index, a in enumerate(boxes):
        for b in boxes[index + 1 :]:
            assert b["y"] >= a["y"] + a["height"] - 1 or b["x"] >= a["x"] + a["width"] - 1
    tab.close()


def test_report_describes_single_run(tmp_path):
    page = ms.report(ms.scan("lrp", "heavy_ball", start=3.3), tmp_path)
    assert "The one run of heavy ball fell into a cycle. The cycle has period 3." in read_text(page)
    assert read_table(page, "rows").step.tolist() == pytest.approx([1 / 9])


def test_report_describes_single_axis(tmp_path):
    page = ms.report(ms.scan("lrp", "heavy_ball", start=np.linspace(-5, 5, 1001)), tmp_path)
    assert "877 (87.61%) converged and 124 (12.39%) fell into a cycle" in read_text(page)
    assert "start from −4.37 to 3.46. Every failure has a tuning that is stable" in read_text(page)
    assert list_figures(page) == {"heavy_ball-outcomes", "heavy_ball-iterations"}


def test_report_distinguishes_close_values(tmp_path):
    runs = ms.scan("lrp", "heavy_ball", start=3.3 + 1e-7 * np.arange(45))
    runs.loc[[0, 44], "outcome"] = "undecided"
    text = read_text(ms.report(runs, tmp_path))
    assert "lie at start from 3.3000001 to 3.3000043" in text
    assert "45 values from 3.3 to 3.300004" in text
    assert " 3.3000002 1 " in text


def test_report_maps_all_five_axes(tmp_path):
    axes = {"kappa": [3, 9], "step_scale": [1, 3.5], "beta": [0.1, 0.5], "angle": [0, 30], "start_0": [1, 2]}
    shown = {
        word
        for name in list_figures(ms.report(ms.scan("quadratic", "heavy_ball", **axes), tmp_path))
        for word in name.split("-")
    }
    assert set(axes) < shown


def test_report_describes_scan_in_which_all_runs_diverge(tmp_path):
    page = ms.report(ms.scan("quadratic", "heavy_ball", step=[5, 6], beta=[0.1, 0.5]), tmp_path)
    assert "All 4 runs of heavy ball diverged" in read_text(page)
    assert "No scanned tuning" in read_text(page)
    assert list_figures(page) == {"heavy_ball-failures-step-beta"}
    assert "nan" not in read_text(page).split()


def test_report_distinguishes_falling_objective_from_falling_error(tmp_path):
    runs = ms.scan(lambda x: -(x**2) / 2, "gd", step=1e-3, start=1.0, max_iter=100)
    assert runs.reason[0] == "falling"
    assert runs.error[0] > 1  # the gradient has grown
    text = read_text(ms.report(runs, tmp_path))
    assert "had not stopped improving" in text
    assert "still falling" not in text


def test_report_crosschecks_reduced_scan(tmp_path):
    cells = ms.scan("lrp", "heavy_ball", kappa=[4, 25], start=np.linspace(-5, 5, 101), over="start")
    text = read_text(ms.report(cells, tmp_path))
    assert "Of 202 runs of heavy ball, 189 (93.56%) converged and 13 (6.44%) fell into a cycle" in text
    assert "64 runs were repeated with optax.sgd: the iterates agree in 64 and the labels are equal in 64" in text


@pytest.mark.parametrize("over", [None, "start"])
def test_report_crosschecks_optax_scan_with_recorded_arguments(tmp_path, over):
    options = {"learning_rate": 0.01, "momentum": [0.1, 0.5], "start": [1, 3.3], "over": over, "max_iter": 50}
    runs = ms.scan("lrp", optax.sgd, **options)
    assert "4 runs were repeated with optax.sgd: the iterates agree in 4" in read_text(ms.report(runs, tmp_path))
    runs.attrs["request"]["axes"]["accumulator_dtype"] = None  # as an argument that has no column is recorded
    assert "Not cross-checked" in read_text(ms.report(runs, tmp_path))


def test_report_names_unchecked_method(runs, tmp_path):
    some = runs[(runs.step == 0.01) & (runs.start == 5) & (runs.beta.fillna(0) == 0)]
    text = read_text(ms.report(some.assign(method=["gd", "mine"]), tmp_path))
    assert "The sample has no run of mine" in text
    assert "the table behind this report has 2" in text


def test_report_warns_of_wrong_labels(tmp_path):
    runs = ms.scan("lrp", "gd", start=3.3)
    runs.loc[0, "outcome"] = "diverged"
    text = read_text(ms.report(runs, tmp_path))
    assert "optax contradicts 1 of the 1 run checked" in text
    assert "contradict a guarantee" in text


def test_report_ranks_network_sweep_by_loss(tmp_path, figure_axes):
    random = np.random.default_rng(0)
    X, start = random.normal(size=(16, 2)), (random.normal(size=(2, 3)), random.normal(size=3))

    def network(p):
        return jnp.mean((jnp.tanh(X @ p[0]) @ p[1] - np.tanh(X @ [1, -1])) ** 2)

    runs = ms.scan(network, optax.adam, learning_rate=[1e-4, 1e-3, 0.03, 1], b1=[0.5, 0.9], start=start, max_iter=300)
    runs.loc[runs.value.idxmin(), ["outcome", "reason"]] = "chaotic", None  # as it may be; rounding decides that
    best, text = runs.loc[runs.value.idxmin()], read_text(ms.report(runs, tmp_path))
    assert "η" not in text
    assert (
        f"Findings The lowest final objective of Adam is {formatting.format_number(best.value)}, at learning rate = "
        f"{best.learning_rate:g} and b1 = {best.b1}. The one run there stayed chaotic."
    ) in text
    assert figure_axes[-2].lines[0].get_ydata().tolist() == runs.value[runs.b1 == best.b1].tolist()


def test_report_and_summary_show_worse_runs(cli, tmp_path, figure_axes):
    X = np.random.default_rng(0).normal(size=(40, 3))
    pd.DataFrame(X).add_prefix("x").assign(y=np.arange(40) % 2).to_csv("rows.csv", index=False)
    axes = "learning_rate=0.1,1000", "momentum=0.0,0.5", "batch_size=4", "seed=0,1"
    (tmp_path / "mine.py").write_text(
        "import numpy as np, optax, momentumscan as ms\n"
        "rows = np.loadtxt('rows.csv', delimiter=',', skiprows=1)\n"
        "def loss(w, data): return optax.sigmoid_binary_cross_entropy(data[:, :3] @ w, data[:, 3]).mean()\n"
        "f = ms.Problem(loss, data=rows, start=np.ones(3))\n"
    )
    out = cli("scan", "mine.py:f", "optax.sgd", *axes, "--max-iter", 200, "--no-check", "--out", "scan").out
    runs = ms.load("scan")
    assert (runs.reason == "worse").tolist() == (runs.learning_rate == 1000).tolist()
    assert re.search(r"of them worse +4 +\(50.0%\)", out)
    assert out.index("lowest value") < out.index("converged")
    lowest = runs.groupby(["learning_rate", "momentum"]).value.mean().min()
    assert f"lowest value {lowest:.4g} (the mean over seeds) at learning_rate=0.1 " in out
    assert f"value ranges from {runs.value.min():.4g} to {runs.value.max():.4g}" in out
    assert "4 ended with a higher objective than at the start" in read_text(ms.report("scan", "report"))
    failures, _, values = figure_axes
    assert "some end worse" in get_legend_labels(failures)
    assert "a run ends worse" in get_legend_labels(values)


def test_report_counts_equal_iterates_and_labels_separately(cli):
    axes = "learning_rate=0.001:1:4:log", "b1=0.5,0.9", "--max-iter", 2000
    out = cli("scan", "rosenbrock", "optax.adam", *axes, "--out", "scan").out
    checked = ms.crosscheck(
        "rosenbrock", optax.adam, learning_rate=np.geomspace(1e-3, 1, 4), b1=[0.5, 0.9], max_iter=2000
    )
    expected = (
        f"the iterates agree in 8 and the labels are equal in {(checked.outcome == checked.optax_outcome).sum()};"
    )
    assert expected in out
    assert expected in read_text(ms.report("scan", "report"))


def make_sweep(method, seed):
    """Return a synthetic sweep with two metrics."""
    grid = {"learning_rate": [0.01, 0.1, 1], "b1": [0.5, 0.9], "seed": range(3)}
    runs = pd.MultiIndex.from_product(grid.values(), names=list(grid)).to_frame(index=False)
    runs = runs.assign(method=method, step=runs.learning_rate, outcome="undecided", iterations=np.nan)
    runs[["held_out", "accuracy"]] = np.random.default_rng(seed).random((18, 2))
    runs.attrs = {"metrics": ["held_out", "accuracy"], "axes": dict.fromkeys(grid, 3)}
    runs.attrs["measured"] = ["outcome", "iterations", *runs.attrs["metrics"]]
    return runs


@pytest.mark.parametrize("is_reduced", [False, True])
@pytest.mark.parametrize("options", [{}, {"metric": "accuracy", "maximise": True}])
def test_report_ranks_several_results_by_metric(tmp_path, figure_axes, monkeypatch, options, is_reduced):
    monkeypatch.setattr(tunings, "MAX_TUNINGS", 10 if is_reduced else 100)
    results = {
        "Adam #1": make_sweep("optax.adam", 0),
        "Lion": make_sweep("optax.lion", 1),
        "Adam #3": make_sweep("optax.adam", 2),
    }
    page, metric = ms.report(list(results.values()), tmp_path, **options), options.get("metric", "held_out")
    lines = next(ax for ax in figure_axes if get_legend_labels(ax) == list(results))
    for (label, runs), line, band in zip(results.items(), lines.lines, lines.collections, strict=True):
        means = runs.groupby(["learning_rate", "b1"])[metric].mean()
        rate, b1 = means.idxmax() if options else means.idxmin()
        expected = f"{metric} of {label} is {means[rate, b1]:.4g} (the mean over seeds)"
        assert f"{expected}, at learning rate = {rate:g} and b1 = {b1}." in read_text(page)
        np.testing.assert_allclose(line.get_ydata(), means[:, b1])
        assert band.get_paths()[0].vertices[:, 1].max() == runs[metric][runs.b1 == b1].max()
    assert read_table(page, f"best-{metric}")[metric].is_monotonic_decreasing == bool(options)
    assert not any("seed" in (ax.get_xlabel(), ax.get_ylabel()) for ax in figure_axes)


def test_report_infers_metrics_of_concatenated_tables(tmp_path):
    adam, lion = make_sweep("optax.adam", 0), make_sweep("optax.lion", 1)
    joined = pd.concat([adam[adam.b1 == 0.9].drop(columns="b1"), lion])
    joined.attrs = {}
    text = read_text(ms.report(joined, tmp_path, metric="held_out"))
    least = lion.groupby(["step", "b1"]).held_out.mean().min()
    assert "runs, over learning rate, seed and b1." in text
    assert f"of Lion is {least:.4g} (the mean over seeds)," in text


def test_report_excludes_missing_values_from_metric_range(tmp_path):
    runs = make_sweep("optax.adam", 0)
    runs.loc[0, "held_out"] = np.nan
    assert "Over all its runs that have one, the held_out" in read_text(ms.report(runs, tmp_path))
    with pytest.raises(ValueError, match="each run measures"):
        ms.report(runs, tmp_path, metric="b1")


def test_report_starts_with_fastest_tuning_given_goal(tmp_path):
    runs = make_sweep("optax.adam", 0).assign(iterations=[np.nan] * 6 + [9, 8, 7, 5, 6, 4] + [1] * 5 + [np.nan])
    runs["outcome"] = np.where(runs.iterations.isna(), "undecided", "converged")
    runs.attrs["settings"] = {"goal": "accuracy > 0.5"}
    text = read_text(ms.report(runs[runs.iterations.ne(1) | (runs.b1 == 0.9)], tmp_path))
    assert (
        "Findings The fastest scanned tuning of Adam is learning rate = 0.1 and b1 = 0.9, which needs at most 6" in text
    )
    assert "met the goal accuracy > 0.5" in text
    assert "lowest" not in text


@pytest.mark.parametrize("max_tunings", [4, 100])
def test_report_excludes_poor_stationary_points_from_fastest_tuning(tmp_path, monkeypatch, max_tunings):
    monkeypatch.setattr(tunings, "MAX_TUNINGS", max_tunings)
    runs = pd.DataFrame({"method": "gd", "step": [0.1, 0.1, 1, 1, 5, 5], "start": [0, 9] * 3, "outcome": "converged"})
    runs = runs.assign(iterations=[80, 90, 8, 9, 1, 2], value=[0, 3, 1e-9, 3 + 1e-9, 0, 3.1], first_value=[1, 5] * 3)
    assert "η = 1, which needs at most 9" in read_text(ms.report(runs, tmp_path))


def test_report_separates_results_on_different_problems(runs, tmp_path):
    one = runs[(runs.method == "gd") & (runs.start == 5)].copy()
    one.attrs = {}
    text = read_text(ms.report([one, one.assign(problem="other")], tmp_path))
    assert "Findings (lrp)" in text
    assert "Findings (other)" in text
    assert "compared" not in text


def test_add_table_samples_same_values_for_each_method():
    section = Section("Short")
    section.add_table(
        "t", "", pd.DataFrame({"method": np.repeat([*"abc"], 20), "k": [*range(20)] * 3}), max_rows=12, by="k"
    )
    assert [row[1] for row in section.blocks[0].rows] == ["0", "6", "12", "19"] * 3


def test_scan_summary_does_not_depend_on_parts(runs, monkeypatch):
    whole = ScanSummary(lambda: [runs])
    shuffled = runs.sample(frac=1, random_state=0)
    monkeypatch.setattr(tunings, "MAX_TUNINGS", 30)
    from_parts = ScanSummary(lambda: (shuffled.iloc[first : first + 70] for first in range(0, len(runs), 70)))
    for name, method in whole.methods.items():
        other = from_parts.methods[name]
        for attribute in ("periods", "total_iterations", "max_iterations", "failure_ranges", "stable_failures"):
            assert getattr(other, attribute) == getattr(method, attribute)
        for (cells, _), (other_cells, _) in zip(method.maps, other.maps, strict=True):
            np.testing.assert_array_equal(cells.counts, other_cells.counts)
    actual, expected = (ms.best_tuning(table).sort_values("step") for table in (from_parts.tunings.table, runs))
    for name in ("step", "iterations_max", "iterations_mean", "safe_tunings"):
        assert sorted(actual[name]) == pytest.approx(sorted(expected[name]))
    assert from_parts.sample.method.value_counts().to_dict() == {"gd": 60, "heavy_ball": 64}
    monkeypatch.setattr(tunings, "MAX_TUNINGS", 10)
    assert ScanSummary(lambda: [runs]).tunings.table is None


def test_report_prints_commands_that_reproduce_it(cli, tmp_path, monkeypatch):
    (configs := tmp_path / "my starts.csv").write_text("start\n1\n2.5\n4\n")
    assert cli("scan", "lrp", "gd", "--configs", configs, "--out", "my scan").status == 0
    assert cli("report", "my scan", "--out", "first").out.strip() == "wrote first/index.html"
    first = tmp_path / "first/index.html"
    (tmp_path / "again").mkdir()
    monkeypatch.chdir(tmp_path / "again")
    for command in html.unescape(re.search("<code>(.*)</code>", first.read_text("utf-8"), re.S)[1]).splitlines():
        assert cli(*shlex.split(command)[1:]).status == 0
    pd.testing.assert_frame_equal(read_table(first, "rows"), read_table(tmp_path / "again/report/index.html", "rows"))
    result = cli("report", "my scan", "--out", "my scan/report")
    assert result.status == 2
    assert "scan's own directory" in result.err
    assert cli("report", "my scan", "../my scan").status == 0
    assert "Gradient descent #1 and gradient descent #2 on lrp" in read_text(tmp_path / "again/report/index.html")
    (tmp_path / "again/my scan" / UNFINISHED).touch()
    assert "starts.csv' --out 'my scan')" in cli("report", "my scan").err


@pytest.mark.parametrize("over", [(), ("--over", "start")])
def test_report_runs_no_code_named_in_result(cli, tmp_path, over):
    (tmp_path / "mine.py").write_text("open('ran', 'w').close()\ndef f(x): return x**2 / 2\n")
    assert cli("scan", "mine.py:f", "gd", "step=0.5", "start=1", "--no-check", "--out", "scan", *over).status == 0
    (tmp_path / "ran").unlink()
    assert cli("report", "scan").status == 0
    assert not (tmp_path / "ran").exists()
    assert "Not cross-checked" in read_text(tmp_path / "report/index.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["nowhere"], "no directory nowhere"), ([".", "kappa=3"], "no name=value"), (["--out", "a.html"], "not a file")],
)
def test_report_command_rejects_invalid_arguments(cli, tmp_path, arguments, message):
    result = cli("report", *arguments)
    assert result.status == 2
    assert message in result.err
    assert not list(tmp_path.iterdir())


def test_report_rejects_table_that_is_not_a_scan(runs, tmp_path):
    for table, message in ((runs[:0], "no rows"), (runs.drop(columns="iterations"), "no column iterations")):
        with pytest.raises(ValueError, match=message):
            ms.report(table, tmp_path)


def test_report_escapes_user_names(tmp_path):
    markup, formula, signs = NAMES
    runs = ms.scan("lrp", "gd", step=[0.04, 0.5], start=[1.0, 2.0]).rename(columns={"start": formula, "step": signs})
    runs = runs.assign(problem=signs, method=[markup, markup, formula, formula], **{markup: signs})
    runs.attrs = {}
    page = ms.report(runs, tmp_path)
    assert markup not in page.read_text("utf-8")
    assert f"{markup} and {formula} on {signs}" in read_text(page)
    with (tmp_path / "tables/rows.csv").open(encoding="utf-8", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {markup, f"'{formula}", signs} <= cells
    assert formula not in cells
    latex = (tmp_path / "tables/rows.tex").read_text("utf-8")
    assert r"\textless{}b\textgreater{}x" in latex
    assert r"a\_\$b\%" in latex
    assert all(re.fullmatch(r"[\w.-]+", path.name) for path in tmp_path.glob("*/*"))


@given(st.text("ab \\{}$&#^_%~<>[*\n=+-@", max_size=8))
def test_to_csv_and_to_latex_escape_any_text(text):
    for cell in pd.read_csv(io.StringIO(tables.to_csv(pd.DataFrame({"a": [text], "n": -1.5})))).iloc[0]:
        assert cell == -1.5 or not str(cell).strip().startswith(("=", "+", "-", "@"))
    row = tables.to_latex([text], [], [False]).splitlines()[2].removesuffix(r" \\")
    assert not set(re.sub(r"\\text\w+\{\}|\\[{}$&#_%]|\{[\[*]\}", "", row)) & set("\\{}$&#^_%~<>[*")


def test_format_number_and_format_percent_never_round_to_limits():
    shown = [formatting.format_number(value) for value in (12367, 2 / 3, -2.5e-9, 1e-8, 0.99999, 1234.56, np.inf, True)]
    assert shown == ["12,367", "0.6667", "−2.5×10⁻⁹", "10⁻⁸", "0.99999", "1,235", "∞", "True"]
    assert [formatting.format_percent(share) for share in (0, 1e-7, 0.12367, 1 - 1e-7, 1)] == [
        "0%",
        "<0.01%",
        "12.37%",
        ">99.99%",
        "100%",
    ]
    assert tables.to_latex(["κ"], [["−2×10⁻⁹"]], [True]).splitlines()[4] == r"$-$2$\times$10$^{-9}$ \\"


def test_write_page_accepts_pickled_section(tmp_path):
    section = Section("Twins")
    for _ in range(2):
        section.add_table("same", "A long table.", pd.DataFrame({"a": range(100)}), max_rows=3)
    page = write_page(tmp_path, "Title", [pickle.loads(pickle.dumps(section))])
    assert len(read_table(page, "same")) == len(read_table(page, "same-2")) == 100
    assert " 0 49 99 " in read_text(page)


def test_write_page_replaces_only_earlier_report(tmp_path):
    page = write_page(tmp_path, "First", make_sections("kept", "stale", "edited"))
    for name in ("notes.txt", "tables/mine.csv", "tables/edited.tex"):
        (tmp_path / name).write_text("mine")
    write_page(tmp_path, "Second", make_sections("kept"))
    assert {path.name for path in tmp_path.glob("tables/*")} == {"kept.csv", "kept.tex", "mine.csv", "edited.tex"}
    assert "Second" in read_text(page)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("name", ["index.html", "tables/kept.tex"])
def test_write_page_refuses_to_overwrite_other_files(tmp_path, name, earlier):
    (tmp_path / "tables").mkdir()
    if earlier:
        write_page(tmp_path, "First", make_sections("kept"))
    (tmp_path / name).write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(ValueError, match="not from an earlier report"):
        write_page(tmp_path, "Second", make_sections("kept", "more"))
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
