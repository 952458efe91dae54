import itertools

import numpy as np
import pytest

import momentumscan as ms

pytest.importorskip("bokeh")

from momentumscan.bench.core.settings import Settings
from momentumscan.reports.explorer import jobs
from momentumscan.reports.explorer.caption import format_caption
from momentumscan.reports.explorer.jobs import Job
from momentumscan.reports.explorer.landscape import Window, compute_objective_line
from momentumscan.reports.explorer.lessons import LESSONS, PROBLEMS, RULES, iterate_warm_up_tasks
from momentumscan.reports.explorer.scene import Run, _find_steady_chaos, build_scene


def test_compute_objective_line_returns_level_sets():
    x, y = compute_objective_line(Job("quadratic", "gd").with_axes(kappa=4), Window(0, 0, 6))
    c, s = np.cos(np.radians(25)), np.sin(np.radians(25))
    f = (c * x + s * y) ** 2 + (c * y - s * x) ** 2 / 4
    contours = [contour[np.isfinite(contour)] for contour in np.split(f, np.flatnonzero(np.isnan(f))[:-1])]
    assert len(contours) > 10
    assert all(np.ptp(contour) < 0.01 * contour.mean() for contour in contours)


def test_restart_lesson_strip_matches_lrp_2d_scan():
    lesson = LESSONS[-1]
    failing = lesson.compute_strip(lesson.initial_state).query("outcome == 'cycle'")
    starts = np.random.default_rng(0).uniform(-5, 5, 400)
    in_strip = ((failing.low.to_numpy() < starts[:, None]) & (starts[:, None] < failing.high.to_numpy())).any(axis=1)
    assert (in_strip == (ms.scan("lrp_2d", "heavy_ball", start_0=starts).outcome == "cycle")).mean() > 0.98


def test_compute_strip_preserves_length_of_fractal_strip():
    intervals = jobs.compute_strip(Job("lrp", "heavy_ball").with_axes(kappa=1000), -5, 5, 1001)
    reference = ms.scan("lrp", "heavy_ball", kappa=1000, start=np.linspace(-5, 5, 20_000))
    assert intervals.length.sum() == pytest.approx(10)
    assert intervals.query("outcome == 'cycle'").length.sum() / 10 == pytest.approx(
        (reference.outcome == "cycle").mean(), abs=0.04
    )


def test_warm_up_tasks_cover_every_lesson_choice():
    warmed = {call.args[0] for call in iterate_warm_up_tasks() if call.func is jobs.scan_job}
    lesson = LESSONS[-1]
    for problem, rule in itertools.product(PROBLEMS, RULES):
        state = lesson.get_tuned_state()._replace(problem=problem, rule=rule)
        runs = lesson.make_runs(state)
        assert {run.job for run in runs} <= warmed
        assert runs[-1].job.make_plan().run_count == 1
        assert (lesson.make_strip_job(state) is None) == (problem == "logistic")


def test_build_scene_reads_theory_from_method_not_name(tmp_path):
    (code := tmp_path / "mine.py").write_text(
        "from dataclasses import replace\nfrom momentumscan.methods import BUILT_IN\n"
        "copy = replace(BUILT_IN['heavy_ball'], name='copy')\nbare = replace(BUILT_IN['heavy_ball'], family={})\n"
    )
    names = [make_scene(Job("lrp", f"{code}:{name}")).trajectories[0].theory_name for name in ("copy", "bare")]
    assert names == ["rate 0.6667 on quadratics", ""]


def make_scene(job, **options):
    return build_scene([Run("", "#000000", job)], **options)


def test_build_scene_traces_chaotic_run_past_transient():
    job = Job("lrp", "optax.adam").with_axes(learning_rate=1, start=1.0)
    (trajectory,) = make_scene(job).trajectories
    assert trajectory.label.outcome == "chaotic"
    first_small_error = int(np.argmax(trajectory.curve < 1e-12))
    assert first_small_error > 0
    assert trajectory.curve[first_small_error:].max() > 1e-5


def test_find_steady_chaos_skips_initial_decay():
    chaos = np.array([*itertools.accumulate(range(10_000), lambda x, k: 4 * x * (1 - x), initial=0.3)])
    assert _find_steady_chaos(chaos) < 1000
    assert _find_steady_chaos(np.r_[5 * 0.99 ** np.arange(4000), chaos[4000:]]) > 4000


@pytest.mark.parametrize("step_scale", [0.003, 1e-4, 2.001])
def test_build_scene_traces_slow_run_until_outcome_is_visible(step_scale):
    """Each step multiplies x by 1 − ηL."""
    job = Job("lrp", "gd", settings=Settings(max_iter=10**5 if step_scale > 1 else 9000))
    job = job.with_axes(kappa=1, step_scale=step_scale, start=1.0)
    scene = make_scene(job)
    (trajectory,) = scene.trajectories
    if step_scale == 1e-4:
        assert (trajectory.label.outcome, scene.steps) == ("undecided", 9000)
        assert "undecided after 9,000 steps</b>: still falling" in format_caption(scene)
    else:
        assert trajectory.curve[-1] > 1e3 if step_scale > 1 else trajectory.curve[-1] < 1e-8
    assert "Only the first" not in format_caption(scene)
    assert "Only the first 30 steps" in format_caption(make_scene(job, steps=30))
    assert ("unstable" in format_caption(scene)) == (step_scale > 2)
