import json
import re
import shlex
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from scipy.spatial.distance import pdist

import momentumscan as ms

pytest.importorskip("bokeh")

from momentumscan.bench.store.manifest import MANIFEST
from momentumscan.reports.explorer import maps
from momentumscan.reports.explorer.lessons import LESSONS, PROBLEMS, RULES
from momentumscan.reports.explorer.maps import View
from momentumscan.reports.explorer.results import Results
from momentumscan.reports.explorer.scene import Run, build_scene
from momentumscan.reports.explorer.server import serve_explorer
from momentumscan.reports.explorer.trust import TrustedInputs

CYCLE = np.array([2592, 792, -2208]) / 1225
FAILING_INTERVALS = [  # of Polyak's heavy ball on lrp; a gap 0.001 wide near 2.8565 is too narrow to see
    (-4.373613229, -4.099410412),
    (-3.370148383, -3.218074367),
    (-3.056839201, -2.885049204),
    (0.970133985, 1.038261450),
    (2.750711175, 2.920249866),
    (3.061231450, 3.463325600),
]
PIXEL_SCRIPT = """([name, x, y]) => {
  const view = figure(name)
  if (!view?.has_finished()) return false
  const corner = view.canvas_view.el.getBoundingClientRect()
  return [corner.left + view.frame.x_scale.compute(x), corner.top + view.frame.y_scale.compute(y)]
}"""
FRAME_SCRIPT = """(name) => {
  const view = figure(name)
  const {left, top, width, height} = view.frame.bbox, corner = view.canvas_view.el.getBoundingClientRect()
  return {x: corner.left + left, y: corner.top + top, width, height}
}"""
TICKS_SCRIPT = """(axisName) => {
  const axis = figure("map").model[axisName == "x" ? "below" : "left"][0]
  return Object.fromEntries([...axis.major_label_overrides].map(([at, label]) => [label.text, at]))
}"""
INIT_SCRIPT = """
WebSocket = class extends WebSocket { constructor(...args) { super(...args); window.socket = this } }
figure = (name) => [...Bokeh.index.all_views()].find((view) => view.model.name == name)
"""
TABS = [*(lesson.name for lesson in LESSONS), "Map"]


class Page:
    """Drives the explorer's page with the mouse, keyboard and touch."""

    def __init__(self, page):
        self.page = page

    def open_tab(self, tab):
        self.page.get_by_role("radio", name=tab).check()
        self.expect_text("caption", "momentumscan trace")

    def expect_text(self, css_class, text):
        locator = self.page.locator(f".{css_class}:visible")
        pytest.importorskip("playwright.sync_api").expect(locator).to_contain_text(text, timeout=90_000)
        return locator.locator(".bk-clearfix")

    def get_pixel(self, figure, x, y):
        return self.page.wait_for_function(PIXEL_SCRIPT, arg=[figure, x, y]).json_value()

    def click_at(self, figure, x, y):
        self.page.mouse.click(*self.get_pixel(figure, x, y))

    def drag_mouse(self, figure, first, last):
        self.page.mouse.move(*self.get_pixel(figure, *first))
        self.page.mouse.down()
        self.page.mouse.move(*self.get_pixel(figure, *last), steps=4)
        self.page.mouse.up()

    def press_key(self, slider, key, times=1):
        self.page.locator(f".{slider} .noUi-handle:visible").focus()
        for _ in range(times):
            self.page.keyboard.press(key)

    def get_menu(self, title):
        label = self.page.locator("label", has_text=re.compile(f"^{title}$"))
        return self.page.locator(".bk-Select:visible", has=label).locator("select")

    def select_option(self, title, label):
        self.get_menu(title).select_option(label=label)

    def drag_touch(self, figure, first, last):
        session = self.page.context.new_cdp_session(self.page)
        ends = [self.get_pixel(figure, *point) for point in (first, last)]
        for i, (x, y) in enumerate(np.linspace(*ends, 8)):
            touch = {"type": "touchMove" if i else "touchStart", "touchPoints": [{"x": x, "y": y}]}
            session.send("Input.dispatchTouchEvent", touch)
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def get_x_range(self):
        return self.page.evaluate("['start', 'end'].map((end) => figure('map').model.x_range[end])")

    def get_ticks(self, axis_name):
        """Return the coordinate of each label on the map's x or y axis."""
        return self.page.evaluate(TICKS_SCRIPT, axis_name)

    def read_column(self, source, column):
        script = "([name, column]) => Array.from(Bokeh.documents[0].get_model_by_name(name).data[column])"
        return np.array(self.page.evaluate(script, [source, column]), float)


@contextmanager
def open_page(browser, url, expected_errors="ERR_INTERNET_DISCONNECTED"):
    """Open `url`. Fail if the page logs an unexpected error, or requests a resource from another server."""
    page, errors = browser.new_page(viewport={"width": 1280, "height": 720}, has_touch=True), []
    page.add_init_script(INIT_SCRIPT)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith((url, "data:", "blob:")) or errors.append(request.url))
    page.goto(url)
    yield Page(page)
    page.close()
    assert not [error for error in errors if not re.search(expected_errors, str(error))]


@pytest.fixture(scope="module")
def stored_scan(tmp_path_factory):
    directory = tmp_path_factory.mktemp("explorer") / "lrp"
    axes = {"kappa": np.geomspace(6.25, 100, 5), "start": np.linspace(2.5, 4, 16)}
    ms.scan("lrp", ["heavy_ball", "gd"], **axes, step_scale=[1, 25 / 9], out=directory)
    return directory


@pytest.fixture(scope="module")
def explorer(stored_scan):
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(RULES, "gradient")  # these take as long to compile as all the rest
        patch.delitem(PROBLEMS, "logistic")
        patch.setattr(maps, "MAX_RESCAN_RUNS", 40**2)
        with serve_explorer(Results(stored_scan)) as server:
            server.warm_up.result()
            yield server


@pytest.fixture(scope="module")
def page(browser, explorer):
    with open_page(browser, explorer.url) as explorer_page:
        explorer_page.expect_text("caption", "momentumscan scan")
        yield explorer_page


def test_strip_lesson_cycles_inside_strip_and_converges_outside(page, compilations):
    page.open_tab("Failure strip")
    ends = [page.read_column("Failure strip strip", end) for end in ("low", "high")]
    np.testing.assert_allclose(np.transpose(ends), FAILING_INTERVALS, atol=1e-4)

    page.click_at("Failure strip landscape", 4, 150)
    page.expect_text("caption", re.compile(r"Heavy ball\s*converged in \d+ steps"))
    assert abs(page.read_column("Failure strip runs", "x1")[-1]) < 1e-8

    page.click_at("Failure strip landscape", -4.25, 150)
    page.expect_text("caption", "cycle of period 3: 2.116 → 0.6465 → −1.802")
    np.testing.assert_allclose(np.sort(page.read_column("Failure strip runs", "x1")[-3:]), np.sort(CYCLE), atol=1e-3)

    page.press_key("beta", "PageDown", 2)
    page.expect_text("share", "fails from 0%")  # the step is coupled to β: at Polyak's step, every start would fail
    page.press_key("step_scale", "End")
    page.expect_text("caption", "unstable")
    page.expect_text("share", "fails from 100%")
    page.page.get_by_role("button", name="Polyak").click()
    page.expect_text("share", "fails from about 12%")

    page.press_key("kappa", "Home")  # at κ = 1 the function is a parabola
    page.expect_text("share", "fails from 0%")
    assert len(page.read_column("Failure strip strip", "low")) == 0
    assert not compilations


def test_tuning_tracks_kappa_until_tuned_slider_moves(page, cli, compilations):
    page.open_tab("Zigzag")
    page.press_key("kappa", "ArrowRight", 4)
    page.expect_text("caption", "kappa=29 ")
    gap = page.read_column("Zigzag runs", "curve0")[:100]
    np.testing.assert_allclose(gap, (28 / 30) ** (2 * np.arange(100)))
    np.testing.assert_allclose(page.read_column("Zigzag runs", "theory0")[:100], gap)

    page.page.get_by_role("button", name="η = 1/L", exact=True).click()
    text = page.expect_text("caption", "step_scale=1 ").inner_text()
    assert "stay within 10⁻⁸" in text
    assert "The budget is 100,000 steps" in text
    steps, command = re.search(
        r"converged in (\d+) steps.*momentumscan (scan .*--max-iter 100000)", text, re.S
    ).groups()
    assert f"steps to converge: gd {steps}\n" in cli(*shlex.split(command), "--no-check").out
    page.press_key("step_scale", "End")
    page.expect_text("caption", "diverged")
    page.press_key("kappa", "ArrowRight")
    page.expect_text("caption", "kappa=30 step_scale=2.2 ")

    page.open_tab("Momentum")
    page.press_key("kappa", "End")
    page.expect_text("caption", "rate 0.9387")  # (√1000 − 1)/(√1000 + 1)
    page.press_key("beta", "Home")
    page.expect_text("caption", "diverged")
    assert not compilations


def test_run_button_replays_iterates(page):
    page.open_tab("Zigzag")
    page.select_option("Steps drawn", "30")
    page.expect_text("caption", "--steps 30")
    page.page.evaluate("""() => {
      const view = figure("Zigzag landscape")
      const line = view.model.renderers.find((each) => each.glyph.x?.field == "x0")
      window.shown = () => Bokeh.index.find_one(line).glyph.x.filter(isFinite).length
    }""")
    point_count = page.page.evaluate("shown()")
    page.page.get_by_role("button", name="Run").click()
    page.page.wait_for_function("all => shown() < all", arg=point_count)
    page.page.wait_for_function("all => shown() == all", arg=point_count)


def test_restart_lesson_marks_restarts_and_changes_rule_without_compiling(page, compilations):
    page.open_tab("Restarts")
    page.expect_text("caption", "cycle of period 3")
    page.expect_text("share", re.compile("about (49|50)%"))  # 49.18% in exact arithmetic
    ticks = np.flatnonzero(np.isfinite(page.read_column("Restarts runs", "restart3")))
    assert ticks[:3].tolist() == [33, 66, 99]
    assert (page.read_column("Restarts runs", "curve2") <= page.read_column("Restarts runs", "theory2")).all()
    page.expect_text("caption", "▼ restart")
    page.select_option("Restart", "Function rule")
    page.expect_text("caption", "restart=function")
    assert not compilations


def test_map_click_shows_run_and_zoom_rescans(page, cli):
    def count_runs_and_cycles(command):
        lines = cli(*shlex.split(command)[1:], "--no-check").out.splitlines()
        return lines[0].split()[0], next(line for line in lines if line.startswith("cycle")).split()[1]

    page.open_tab("Map")
    page.expect_text("status", "160 runs in 5 × 16 cells")
    page.select_option("step_scale", "2.77778")
    page.expect_text("status", "80 runs in 5 × 16 cells")
    page.page.mouse.move(*page.get_pixel("map", 25, 3.7))
    page.expect_text("hover", "kappa = 25, start = 3.7: converged in")
    page.page.mouse.move(0, 0)
    page.expect_text("hover", "Point at a cell")

    page.click_at("map", 25, 3.3)
    scan_command = (
        page.expect_text("caption", re.compile(r"kappa=2[45]\S* start=3.3")).locator("code").first.inner_text()
    )
    page.expect_text("caption", "cycle of period 3")
    assert page.read_column("Map runs", "x0")[0] == pytest.approx(3.3)
    assert count_runs_and_cycles(scan_command) == ("1", "1")
    page.click_at("Map landscape", 0.5, 50)
    page.expect_text("caption", "converged in")
    assert page.get_menu("Run to show").input_value() == "your start"
    page.select_option("Run to show", "cycle")
    page.expect_text("caption", "cycle of period 3")

    page.drag_mouse("map", (15, 3.0), (40, 3.8))
    page.expect_text("status", "Scanned afresh: heavy_ball on lrp, 1,600 runs in 40 × 40 cells")
    runs, cycles = count_runs_and_cycles(page.expect_text("command", "momentumscan scan").inner_text())
    image = page.page.evaluate("Array.from(figure('map').model.renderers[1].data_source.data.image[0])")
    assert (runs, int(cycles)) == ("1,600", image.count(0xFF009FE6))  # the colour of a cycle
    page.page.wait_for_timeout(400)  # or Bokeh sees a double click, which undoes the zoom
    page.click_at("map", 25, 3.7)
    page.expect_text("caption", "converged in")
    assert page.read_column("Map runs", "x0")[0] == pytest.approx(3.7, abs=0.02)

    zoom = page.get_x_range()
    page.select_option("step_scale", "1")
    page.expect_text("command", re.compile("heavy_ball.*:40 step_scale=1$"))
    page.select_option("Method", "gd")
    page.expect_text("command", re.compile("lrp gd.*:40 step_scale=1$"))
    page.expect_text("caption", re.compile("start = 3.[67].*scan lrp gd"))
    assert page.get_x_range() == zoom
    assert zoom == pytest.approx([15, 40], rel=0.02)
    page.page.locator("[title=Reset]:visible").click()
    page.expect_text("status", "Stored: gd")

    page.select_option("Across", "start")
    page.expect_text("status", "16 × 5 cells")
    page.select_option("Up", "none")
    page.expect_text("caption", "all 5 runs")


def test_tabs_fit_and_fill_viewport(page):
    widths = {}
    for tab in TABS:
        page.open_tab(tab)
        for width, height in (1920, 1080), (768, 1024), (1280, 720):
            page.page.set_viewport_size({"width": width, "height": height})
            page.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            frames = [page.page.evaluate(FRAME_SCRIPT, name) for name in (f"{tab} landscape", f"{tab} curve")]
            frames += [page.page.evaluate(FRAME_SCRIPT, "map")] if tab == "Map" else []
            parts = page.page.locator(":is(.side, .controls, .play, .notes, .caption):visible").evaluate_all(
                "(all) => all.map((it) => [it.getBoundingClientRect().toJSON(), it.scrollHeight - it.clientHeight])"
            )
            assert len(parts) >= 3, (tab, width, parts)
            assert all(hidden <= 4 for _, hidden in parts), (tab, width, parts)
            for part in frames + [part for part, _ in parts]:
                assert 0 <= part["x"] < part["x"] + part["width"] <= width, (tab, width)
                assert 0 <= part["y"] < part["y"] + part["height"] <= height, (tab, width)
            assert frames[0]["width"] == pytest.approx(frames[0]["height"], abs=2)
            assert frames[1]["height"] > 120
            widths[width] = frames[0]["width"]
        assert min(widths.values()) > 200, tab
        assert widths[1920] > 1.4 * widths[1280], tab


def test_keyboard_changes_tab_and_touch_drags_start(page):
    page.open_tab("Zigzag")
    page.page.get_by_role("radio", name="Zigzag").focus()
    page.page.keyboard.press("ArrowRight")
    page.expect_text("lesson", "Heavy ball adds")
    page.page.get_by_role("button", name="Polyak").tap()
    page.drag_touch("Momentum landscape", (-4.5, 4), (4.5, -3))
    page.expect_text("caption", re.compile(r"start=\(4\.[45]\d*,-[23]"))
    assert page.read_column("Momentum runs", "y1")[0] == pytest.approx(-3, abs=0.05)


def test_page_is_inert_while_disconnected_and_restores_state(page):
    def read_state():
        page.open_tab("Momentum")
        lesson = page.expect_text("caption", "beta=0.99 ").inner_text()
        page.open_tab("Map")
        page.expect_text("status", "Scanned afresh: gd on lrp, 1,600 runs")
        return lesson, page.expect_text("caption", "converged").inner_text(), page.get_x_range()

    page.open_tab("Momentum")
    page.press_key("beta", "End")
    page.select_option("Steps drawn", "30")
    page.expect_text("caption", "--steps 30")
    page.open_tab("Map")
    page.select_option("Method", "gd")
    page.select_option("Across", "kappa")
    page.select_option("Up", "start")
    page.select_option("step_scale", "1")
    page.expect_text("status", "80 runs in 5 × 16 cells")
    page.drag_touch("map", (15, 3.0), (40, 3.8))
    page.expect_text("command", ":40 ")
    page.page.wait_for_timeout(400)
    page.click_at("map", 20, 3.5)
    page.expect_text("caption", re.compile("start = 3.[45]"))
    before = read_state()

    page.page.context.set_offline(True)
    page.page.evaluate("explorer.query += '&zigzag.kappa=nan'; socket.close()")
    assert "--open '?tab=map&" in page.page.get_by_role("alert").inner_text()
    assert page.page.evaluate("document.querySelector('main').inert")
    with page.page.expect_event("load"):  # a URL update also counts as a navigation
        page.page.context.set_offline(False)
    page.expect_text("status", "Scanned afresh")
    assert not page.page.locator("#offline").is_visible()
    assert read_state() == before
    page.open_tab("Zigzag")
    page.expect_text("notice", "cannot show zigzag.kappa=nan")


def test_map_of_untrusted_result_loads_no_code(browser, tmp_path):
    text = '<img src=x onerror="window.read=1">$$x$$'
    (code := tmp_path / "mine.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\ndef f(x, a=1.0):\n    return a * x**2 / 2\n"
    )
    problem = ms.Problem(lambda x, a=1.0: a * x**2 / 2, name=text)
    ms.scan(problem, "gd", a=[1, 3], step=[0.5, 1], start=1, out=tmp_path / "out")
    manifest = json.loads((tmp_path / "out" / MANIFEST).read_text())
    manifest["attrs"]["request"]["problem"] = f"{code}:{text}"
    (tmp_path / "out" / MANIFEST).write_text(json.dumps(manifest))
    with serve_explorer(Results(tmp_path / "out"), warm_up=False) as server, open_page(browser, server.url) as page:
        page.expect_text("status", f"gd on {text}, 4 runs in 2 × 2 cells")
        page.expect_text("caption", f"--problem '{code}:{text}'")
        page.drag_mouse("map", (0.5, 1), (1, 3))
        page.expect_text("status", "opening them loads none")
        assert page.page.evaluate("window.read") is None
    assert not (tmp_path / "ran").exists()

    results = Results(tmp_path / "out", TrustedInputs(f"{code}:f"))
    layer = maps.open_view(results, View("gd", "a", "step", {}), lambda total: print)
    job = layer.find_run(layer.find_cell(3, 1), "diverged", print)
    assert job.format_command() == f"momentumscan scan {code}:f gd a=3 step=1 start=1"
    np.testing.assert_array_equal(build_scene([Run("", "", job)]).trajectories[0].points[:4, 0], [1, -2, 4, -8])


@contextmanager
def open_map(browser, path):
    with serve_explorer(Results(path), warm_up=False) as server, open_page(browser, server.url) as page:
        page.expect_text("status", "Stored")
        yield page


@pytest.fixture(scope="module")
def uneven_scan(tmp_path_factory):
    """A scan with unevenly spaced β, whose manifest is edited to claim that it ran on a GPU."""
    path = tmp_path_factory.mktemp("explorer") / "uneven"
    axes = {"kappa": [4, 8, 16], "beta": [0, 0.5, 0.9, 0.99, 0.999], "start": [1, 2, 3]}
    ms.scan("lrp", "heavy_ball", **axes, step_scale=np.geomspace(0.01, 10, 4), max_iter=200, out=path)
    manifest = json.loads((path / MANIFEST).read_text())
    manifest["attrs"]["settings"]["device"] = "gpu"
    manifest["attrs"] |= {"device": "NVIDIA H100 80GB HBM3", "engine": "CUDA kernel"}
    (path / MANIFEST).write_text(json.dumps(manifest))
    return path


@pytest.fixture
def uneven_page(browser, uneven_scan, monkeypatch):
    monkeypatch.setattr(maps, "MAX_RESCAN_RUNS", 1000)
    with open_map(browser, uneven_scan) as page:
        yield page


def test_map_of_gpu_result_has_equal_rows_that_clicks_and_zooms_follow(uneven_page):
    page = uneven_page
    assert page.get_ticks("y") == pytest.approx({"0": 0, "0.5": 1, "0.9": 2, "0.99": 3, "0.999": 4})
    for row, beta in [(4.3, "0.999"), (2.7, "0.99"), (1.3, "0.5")]:
        page.click_at("map", 0.1, row)
        page.expect_text("caption", f"beta={beta} ")
        page.page.wait_for_timeout(400)  # or Bokeh sees a double click
    page.drag_mouse("map", (0.1, 2), (5, 3))
    page.expect_text("status", "Scanned afresh")
    betas = re.search(r"beta=(\S+)", page.expect_text("command", "beta=").inner_text())[1].split(",")
    assert [float(betas[0]), float(betas[-1])] == pytest.approx([0.9, 0.99], abs=0.003)
    assert {"0.2", "0.5", "1", "2"} <= set(page.get_ticks("x"))
    assert {"0.92", "0.98"} <= set(page.get_ticks("y"))


def test_report_opens_gpu_result_and_cross_checks_it(uneven_scan, tmp_path, monkeypatch):
    monkeypatch.setattr("momentumscan.reports.html.page._render_figure", lambda figure: {"png": b""})
    text = ms.report(uneven_scan, tmp_path).read_text("utf-8")
    assert "NVIDIA H100 80GB HBM3, CUDA kernel" in text
    assert "64 runs were repeated with optax.sgd" in text


def test_reset_clears_zoom_of_hidden_axis(uneven_page):
    page = uneven_page
    page.select_option("Across", "kappa")
    page.expect_text("status", "3 × 5 cells")
    page.drag_mouse("map", (5, 1), (12, 3))
    page.expect_text("status", "Scanned afresh")
    page.select_option("Up", "start")
    page.expect_text("command", "start=1:3")
    page.page.locator("[title=Reset]:visible").click()
    page.expect_text("status", "Stored: heavy_ball on lrp, 180 runs in 3 × 3 cells")
    page.select_option("Up", "beta")
    page.expect_text("status", "Stored: heavy_ball on lrp, 180 runs in 3 × 5 cells")


def test_map_rescans_listed_starts_pinned_or_shown(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(maps, "MAX_RESCAN_RUNS", 100)
    starts, axis = [(1.0, 2.0), (3.0, 4.0), (3.0, 6.0)], [0.2, 0.4, 0.6]
    ms.scan("quadratic", "heavy_ball", step=axis, beta=axis, start=starts, out=tmp_path / "out")
    with open_map(browser, tmp_path / "out") as page:
        page.select_option("start_1", "4")
        page.expect_text("status", " 9 runs")
        page.drag_mouse("map", (0.25, 0.25), (0.55, 0.55))
        page.expect_text("command", re.compile(r":10 'start=\(3,4\)'$"))
        page.select_option("start_1", "all")
        page.select_option("start_0", "3")
        page.expect_text("command", "start=(3,4),(3,6)")
        page.select_option("Up", "start_1")
        page.expect_text("status", "× 2 cells")
        page.expect_text("caption", re.compile(r"start=\(3,[46]\)"))


def test_rescan_compares_stationary_points_with_stored_runs(tmp_path):
    (code := tmp_path / "wells.py").write_text(
        "import jax.numpy as jnp\ndef f(x): return -jnp.exp(-x**2 / 2) + 0.8 * jnp.exp(-(x - 1)**2)\n"
    )
    ms.scan(f"{code}:f", "gd", step=[1, 100, 10_000], start=1.0, out=tmp_path / "out")
    results, view = Results(tmp_path / "out", TrustedInputs(f"{code}:f")), View("gd", "step", None, {})
    base_layer = maps.open_view(results, view, lambda total: print)
    assert base_layer.cells.poor.tolist() == [[0, 1, 1]]
    detail = maps.rescan_view(results, view, base_layer.cells.bins, [(100, 10_000)], lambda total: print)
    assert detail.cells.poor.tolist() == [[1, 1, 1]]


def test_page_asks_for_new_address_after_restart(browser, stored_scan, caplog):
    with ExitStack() as stack:
        with serve_explorer(Results(stored_scan), warm_up=False) as first:
            page = stack.enter_context(open_page(browser, first.url, "ERR_CONNECTION_|403"))
            page.expect_text("status", "Stored")
        page.page.evaluate("socket.close()")  # as the end of the server's process would
        page.page.get_by_text("does not answer").wait_for()
        with serve_explorer(Results(stored_scan), urlsplit(first.url).port, warm_up=False):
            page.page.get_by_text("Open the new address").wait_for()
            requests = []
            page.page.on("request", requests.append)
            page.page.wait_for_timeout(1500)
    assert not requests
    assert "403" not in caplog.text


def test_playback_pauses_on_second_enter_and_on_slider_drag(page):
    page.open_tab("Zigzag")
    page.select_option("Steps drawn", "10000")
    page.expect_text("caption", "--steps 10000")
    slider = page.page.locator(".iteration:visible")
    page.page.get_by_role("button", name="Run").focus()
    page.page.keyboard.press("Enter")
    page.page.get_by_role("button", name="Pause").wait_for()
    page.page.keyboard.press("Enter")
    page.page.get_by_role("button", name="Run").wait_for(timeout=2000)
    assert int(slider.locator(".bk-slider-value").inner_text()) < 1000

    page.page.keyboard.press("Enter")
    page.page.get_by_role("button", name="Pause").wait_for()
    track = slider.locator(".noUi-base").bounding_box()
    page.page.mouse.move(track["x"] + 2, track["y"] + track["height"] / 2)
    page.page.mouse.down()
    page.page.mouse.move(track["x"] + track["width"] / 2, track["y"], steps=3)
    page.page.mouse.up()
    page.page.get_by_role("button", name="Run").wait_for(timeout=2000)
    assert int(slider.locator(".bk-slider-value").inner_text()) == pytest.approx(5000, abs=500)


def test_click_on_slider_handle_keeps_tuning(browser, explorer):
    with open_page(browser, explorer.url) as page:
        page.open_tab("Momentum")
        for slider in ("step_scale", "beta"):
            page.page.locator(f".{slider} .noUi-handle:visible").click()
        page.press_key("kappa", "End")
        page.expect_text("caption", "rate 0.9387")  # Polyak's, at κ = 1000


def test_rate_on_stability_boundary_is_one(browser, explorer):
    with open_page(browser, explorer.url) as page:
        page.page.goto(f"{explorer.url}?tab=momentum&momentum.step_scale=3.2&momentum.beta=0.6")
        assert "unstable" not in page.expect_text("caption", "rate 1 on quadratics").inner_text()


def test_theory_lines_have_distinct_colours(page):
    page.open_tab("Restarts")
    colours = page.page.evaluate("""figure("Restarts curve").model.renderers.map((each) => each.glyph)
      .filter((glyph) => /theory[012]/.test(glyph.y.field)).map((glyph) => glyph.line_color.value)""")
    assert len(colours) == 3
    assert pdist([to_rgb(colour) for colour in colours]).min() > 0.4
