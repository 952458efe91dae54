"""Compare the studies' text and tables with values that were computed independently of this package."""

import inspect
import io
import os
import re
import shlex
import subprocess
import sys
from fractions import Fraction
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.linalg import solve_discrete_lyapunov

from momentumscan.bench.core.syntax import parse_axes
from momentumscan.reports import studies
from momentumscan.reports.html import page
from momentumscan.reports.studies import analysis, noise, trainability, workers
from momentumscan.reports.studies.request import Job, plan_jobs


@cache
def run_study(name, *arguments):
    """Run a study without the cost of saving its figures."""

    def get_labels(figure):
        return {"labels": [figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "_render_figure", get_labels)
        (job,) = plan_jobs([name], parse_axes(arguments))
        blocks = job.run().blocks
    tables = {b.name: pd.read_csv(io.BytesIO(b.files["csv"])) for b in blocks if b.kind == "table"}
    text = " ".join(getattr(b, "caption", None) or b.text for b in blocks)
    assert not re.search(r"\b(nan|NA|None|inf|np\.\w+)\b|[{}]|  ", text)
    assert all(b.files["labels"][0] for b in blocks if b.kind == "figure")
    return SimpleNamespace(text=text, tables=tables, command=blocks[-1].text, job=job)


def test_zigzag_study_matches_closed_form_rates():
    result = run_study("zigzag")
    table = result.tables["zigzag"]
    assert table["measured rate"].tolist() == approx([24 / 26, 0.96, 0.98], abs=1e-6)
    assert table["crossings"].tolist() == [60, 0, 0]
    # At the best step the whole distance, 5, shrinks by 12/13.
    assert table["iterations"][0] == np.ceil(np.log(1e-8 / 5) / np.log(12 / 13))
    assert "(κ−1)/(κ+1) = 0.9231" in result.text


def test_zigzag_study_counts_no_crossings_along_eigenvector():
    along = f"start=({-np.sin(np.radians(40)):.17g},{np.cos(np.radians(40)):.17g})"
    result = run_study("zigzag", "kappa=9", "angle=40", along)
    assert "crosses the floor 0 times" in result.text
    assert "(κ−1)/(κ+1) = 0.8." in result.text


def test_acceleration_study_matches_reference_counts():
    result = run_study("acceleration")
    assert result.tables["acceleration"].to_numpy() == approx(
        np.array(
            [[25, 87, 27, 3.5876332, 2, 6], [100, 346, 58, 13.6133158, 4, 18], [1000, 3454, 204, 135.4703154, 15, 80]]
        )
    )
    slopes = re.search(r"power (\S+) for heavy ball and (\S+) for", result.text).groups()
    assert list(map(float, slopes)) == approx([0.5, 1], abs=0.03)
    right, little, much = map(int, re.findall(r"takes (\d+)", result.text))
    assert right < min(little, much)
    assert "f climbs to 3.59 times f₀ at k = 2, and is back below f₀ from k = 6" in result.text


def test_acceleration_study_reports_no_overshoot_at_small_kappa():
    assert "f never rises above f₀" in run_study("acceleration", "kappa=2").text


@pytest.mark.parametrize(("kappa", "radii"), [(25, [2 / 3, 8 / 9, 0.9230769]), (100, [0.8181818, 0.9430309, 0.980198])])
def test_eigenvalues_study_matches_spectral_radii(kappa, radii):
    result = run_study("eigenvalues", f"kappa={kappa}", "resolution=200")
    table = result.tables["eigenvalues"]
    assert table["spectral radius"][[0, 1, 3]].tolist() == approx(radii)
    assert table["measured rate"].tolist() == approx(table["spectral radius"].tolist(), abs=0.02)
    assert radii[0] <= table["spectral radius"][2] < radii[0] + 0.01  # the scan's optimum, to the grid's spacing
    assert "none failed; of the unstable ones none converged" in result.text


def test_lookahead_study_matches_reference_runs():
    result = run_study("lookahead")
    # Heavy ball's y begins 5, 0, −4: that first change passes through an exact zero.
    assert result.tables["lookahead"].iloc[:, 1:].to_numpy() == approx(
        np.array(
            [
                [0.8**0.5, np.hypot(0.04283999977, 0.12540851615), 2, 11, 97, 97],
                [0.96, 1.46928821615, 0, 0, 266, 266],
                [0.8763561, 0.02801663459, 1, 0, 69, 82],
                [0.8, 0.04332790137, 0, 0, 60, 60],
            ]
        )
    )
    plane, worst = map(float, re.search(r"at most (\S+) of that bound.* reaches (\S+) of it", result.text).groups())
    assert 0 < plane <= 0.3345853  # the most on any quadratic in 200 iterations
    assert 0 < worst < 1


@pytest.mark.parametrize("kappa", [3, 49])
def test_count_sign_changes_ignores_only_rounding(kappa):
    ys = [Fraction(5), Fraction(5)]
    for _ in range(30):
        ys.append((ys[-1] - ys[-2]) / 1000)  # heavy ball at ηL = 1
    signs = [y > 0 for y in ys if y]
    table = run_study("lookahead", f"kappa={kappa}", "beta=0.001").tables["lookahead"]
    assert table["sign changes of y"].tolist() == [np.count_nonzero(np.diff(signs)), 0, 0, 0]


def test_lrp_study_matches_exact_cycle_and_intervals():
    result = run_study("lrp", "resolution=100")
    assert "cycle of period 3: 2.116 → 0.6465 → −1.802" in result.text  # (2592, 792, −2208)/1225
    assert "12.37% fail. The search finds 7 failing intervals, of total length 1.236644" in result.text
    assert "descent from 10,001, and Nesterov's method with its standard tuning from 10,001" in result.text
    edges = [
        [-4.373613229438744, -4.099410411973742],
        [-3.370148383238593, -3.218074367294267],
        [-3.056839201221874, -2.885049204173368],
        [0.970133984710626, 1.038261450192637],
        [2.750711175042046, 2.855905972685133],
        [2.857089140978945, 2.920249866472815],
        [3.061231449558443, 3.463325600313543],
    ]
    assert result.tables["lrp-strip"][["low", "high"]].to_numpy() == approx(np.array(edges), abs=1e-8)
    assert result.tables["lrp-growth"]["cycle"][:2].tolist() == [0, 1235]


def test_lrp_study_reports_no_failure_at_small_kappa():
    result = run_study("lrp", "kappa=4", "resolution=20")
    assert "heavy ball with that tuning converges" in result.text
    assert " 0% fail. The search finds no failing interval" in result.text
    assert "lrp-strip" not in result.tables


def test_restarts_study_matches_reference_counts():
    result = run_study("restarts")
    table = result.tables["restarts"].set_index(["problem", "run"])
    assert table["first under"]["lrp_2d"].fillna(-1).tolist() == [935, 163, 116, 73, 105, -1]
    assert "Polyak's heavy ball ends in a cycle of period 3" in result.text
    assert "η = 0.1322 and β = 0.6694. Then 49.18% of [−5, 5] fails, in place of 12.37%" in result.text
    assert "e√(8κ) = 77" in result.text
    stays = table["stays under"].unstack()
    assert (stays["gradient restart"] < stays["no restart"] / 2).all()
    best = result.tables["restarts-period"]
    assert (best["N"] / best["κ"] ** 0.5).between(3.2, 3.9).all()


def test_restarts_study_reports_converging_heavy_ball():
    result = run_study("restarts", "start=(3.3,3)", "restart_every=77")
    assert result.tables["restarts"]["first under"][:6].tolist() == [926, 163, 188, 73, 75, 79]
    assert "Polyak's heavy ball converges" in result.text


def test_noise_study_matches_predicted_floors():
    result = run_study("noise", "seeds=16", "resolution=30")
    table = result.tables["noise"]
    assert table.iloc[3:, 2].tolist() == approx([12.755102, 24.3677555, 92.9086385])
    assert table["measured"].tolist() == approx(table["predicted RMS distance"].tolist(), rel=0.06)  # 16 seeds
    assert result.text.count("none diverged") == 2


@given(st.sampled_from(noise.METHODS), st.floats(0, 0.95), st.floats(1e-3, 1))
def test_compute_variance_solves_lyapunov_equation_and_grows_with_beta(method, beta, a):
    gamma = beta * (method == "nesterov")
    weights = np.array([1 + gamma, -gamma])
    covariance = solve_discrete_lyapunov(np.array([[1 + beta, -beta] - a * weights, [1, 0]]), np.diag([1, 0]))
    assert noise.compute_variance(method, beta, a) == approx(covariance[0, 0])
    assert noise.compute_variance(method, beta, a, lookahead=True) == approx(weights @ covariance @ weights)
    assert noise.compute_variance(method, beta + 0.01, a) >= noise.compute_variance(method, beta, a)


def test_regions_study_matches_reference_areas():
    result = run_study("regions", "resolution=80", "vertices=4")
    stable, safe, cycling, unknown = result.tables["regions"].iloc[:, 1:].to_numpy()
    assert np.array([safe[0], cycling[0]]) / stable[0] == approx(np.array([27075, 20291]) / 59915, abs=0.005)
    assert safe[1:].tolist() == [0, 0]
    assert (cycling[1:] > 0).all()
    assert (safe + cycling + unknown == stable).all()
    assert re.search(r"predicts ([\d,]{3,}) cycles, and the scan finds \1 of them", result.text)
    assert "stable tunings, none fail on lrp" in result.text


@pytest.mark.parametrize(("kappa", "side"), [(17.94, "outside"), (17.95, "inside")])
def test_regions_study_finds_polyak_cycling_from_9_plus_4_root_5(kappa, side):
    assert f"Polyak's tuning lies {side}" in run_study("regions", f"kappa={kappa}", "resolution=20", "vertices=3").text


def test_worst_case_study_matches_known_rates():
    result = run_study("worst_case", "resolution=32")
    assert "Polyak's tuning cycles" in result.text
    assert "finds a cycle of period 3" in result.text
    rates = result.tables["worst-case-rates"].pivot(index="kappa", columns="method", values="rate_high")
    kappa = rates.index.to_numpy()
    assert (1 - rates.gd).tolist() == approx(2 / (kappa + 1), rel=1e-3)
    assert (1 - rates.triple_momentum).tolist() == approx(kappa**-0.5, rel=1e-3)
    # Outside the cycles, Goujaud, Taylor and Dieuleveut leave heavy ball a constant factor over gradient descent.
    assert ((1 - rates.heavy_ball) * kappa).between(2, 8).all()
    assert (rates.nesterov < rates.heavy_ball).all()


def test_optax_study_finds_no_disagreement():
    result = run_study("optax")
    table = result.tables["optax"]
    assert table["agree"].tolist() == table["runs"].tolist() == [1024] * 4
    assert table["largest deviation"].max() < 1e-13
    assert re.search(r"within (0|\S+×10⁻¹[³-⁹]) of y, and up to 1.15 from x", result.text)


def test_variance_study_matches_predicted_exponents():
    result = run_study("variance")
    floors = re.search(r"levels off at (\S+), and with a tenth of the step at (\S+)\. ", result.text).groups()
    assert float(floors[0]) / float(floors[1]) == approx(10, rel=0.2)  # the floor is proportional to the step
    assert "their mean gap over 8 seeds reaches" in result.text
    table = np.log(result.tables["variance"])
    assert np.polyfit(table["κ"], table[["SVRG", "SAGA", "Katyusha"]], 1)[0] == approx([1, 1, 0.5], abs=0.1)
    # Along the flattest direction SVRG's gap shrinks by (1 − 1/(10κ))² a step, and 32 steps cost 2.5 gradients.
    assert np.exp(table["SVRG"].iloc[-1]) == approx(2.5 / 32 * 5 * 8192 * np.log(1e8), rel=0.5)


def test_stability_study_reaches_sharpness_limit():
    table = run_study("stability").tables["stability"]
    assert table["reached it"].tolist() == [True, True, True, False]
    assert table["late sharpness"][:3].tolist() == approx([8, 10, 12], rel=0.01)


def test_study_prints_command_that_reproduces_it():
    result = run_study("zigzag")
    _, verb, flag, name, *arguments = shlex.split(result.command)
    assert (verb, flag) == ("report", "--study")
    assert plan_jobs([name], parse_axes(arguments)) == [result.job]


def test_plan_jobs_passes_override_to_studies_that_accept_it():
    jobs = dict(plan_jobs(studies.NAMES, {"kappa": 50}))
    assert {name for name, parameters in jobs.items() if parameters.get("kappa") != 50} == {
        "restarts",
        "variance",
        "batch_size",
        "stability",
        "trainability",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--study zigzog", "unknown study 'zigzog'. Did you mean zigzag?"),
        ("kapa=3", "'kapa'. Did you mean kappa?"),
        ("--study restarts kappa=3", "The choices are start, restart_every"),
        ("--study zigzag kappa=1", "kappa must be in [2, 1000], not 1"),
        ("--study zigzag kappa=nan", "kappa must be finite"),
        ("--study zigzag kappa=10,20", "kappa must be one number"),
        ("--study zigzag kappa=big", "kappa must be made of real numbers"),
        ("--study zigzag steps=20.5", "steps must be a whole number"),
        ("--study zigzag start=(0,0)", "the length of start must be in"),
        ("start=3", "in the zigzag study, start must be one point in the plane"),
        ("start=(1,2)", "in the lrp study, start must be one number, not (1.0, 2.0); choose the studies with --study"),
    ],
)
def test_report_command_rejects_invalid_study_before_compiling(cli, compilations, arguments, message):
    result = cli("report", *arguments.split())
    assert result.status == 2
    assert message in result.err
    assert not compilations
    assert not Path("report").exists()


def test_write_refuses_to_overwrite_users_page(tmp_path, compilations):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(ValueError, match="not from an earlier report"):
        studies.write(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
    assert not compilations


def test_write_runs_workers_from_script_without_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "from momentumscan.reports import studies\n"
        "from momentumscan.reports.studies import workers\n"
        "workers.count_cores = lambda: 2\n"
        "print('once')\n"
        "print(studies.write('out', ['eigenvalues', 'zigzag'], {'kappa': 9, 'resolution': 40}))\n"
    )
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert (process.stdout.split(), process.stderr) == (["once", str(Path("out/index.html"))], "")
    html = (tmp_path / "out/index.html").read_text("utf-8")
    assert re.findall(r"--study (\w+) kappa=9", html) == ["zigzag", "eigenvalues"]
    linked = re.findall(r'href="((?:figures|tables)/[^"]+)"', html)
    assert len(linked) == 4 * 3 + 2 * 2
    assert all((tmp_path / "out" / name).stat().st_size for name in linked)


def test_run_jobs_raises_worker_failure(monkeypatch):
    monkeypatch.setattr(workers, "count_cores", lambda: 2)
    with pytest.raises(ValueError, match="kappa must be"):
        workers.run_jobs([Job("zigzag", {"kappa": 0.5}), Job("eigenvalues", {"kappa": 0.5})])
    with pytest.raises(ChildProcessError, match="killed"):
        workers.run_jobs([SimpleNamespace(name=name, run=partial(os._exit, 9)) for name in "ab"])


@given(st.lists(st.sampled_from([0.0, 2.0, np.nan]), max_size=12))
def test_find_settling_step_requires_values_to_stay_below_threshold(values):
    step = analysis.find_settling_step([*values, *[0] * 13], 1)
    assert not any(values[step:])
    assert step == 0 or values[step - 1] != 0
    assert analysis.find_settling_step([*values, 2, 2, 0], 1) is pd.NA


def test_docs_list_every_study_parameter_with_its_default():
    lines = (Path(__file__).parents[2] / "docs/studies.md").read_text("utf-8").splitlines()
    for name in studies.NAMES:
        (row,) = [line for line in lines if line.startswith(f"| `{name}` |")][:1]
        documented = parse_axes(re.findall(r"`(\w+=[^`]+)`", row))
        parameters = inspect.signature(import_module(f"{studies.__name__}.{name}").run_study).parameters
        assert documented == {key: spec.default for key, spec in parameters.items()}


def test_batch_size_study_shows_linear_scaling_and_then_saturation():
    table = run_study("batch_size", "seeds=3").tables["batch-size"]
    steps = table.pivot_table("iterations_mean", table["batch_size"].fillna(np.inf), "method")

    assert (steps.loc[1] / steps.loc[4]).between(2, 8).all()
    assert (steps.loc[256] / steps.loc[np.inf]).between(0.6, 1.6).all()
    assert steps.loc[np.inf, "heavy_ball"] < steps.loc[np.inf, "gd"] / 2


def test_estimate_box_dimension_matches_known_sets():
    rows, columns = np.indices((256, 256))

    assert trainability.estimate_box_dimension(rows & columns == 0) == approx(np.log2(3))  # Sierpiński's triangle
    assert trainability.estimate_box_dimension(trainability.find_edge_cells(rows > 0.3 * columns)) == approx(
        1, abs=0.05
    )


def test_trainability_study_finds_a_boundary_that_is_not_smooth():
    text = run_study("trainability", "resolution=32").text

    assert 1.2 < float(re.search(r"dimension of ([\d.]+)", text)[1]) < 2
