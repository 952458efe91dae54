"""Axes, columns, reductions and errors."""

import itertools
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import momentumscan as ms
from momentumscan.bench.core.grid import get_box_indices, get_box_size, split_box
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.outcomes import FAILURES, OUTCOMES


def test_scan_returns_the_product_in_keyword_order():
    runs = ms.scan("lrp", "heavy_ball", start=[1, 2, 3], beta=[0.1, 0.2], kappa=[4, 9])
    assert list(runs) == [
        "problem",
        "method",
        "start",
        "beta",
        "kappa",
        "step",
        "outcome",
        "iterations",
        "period",
        "error",
        "rate",
        "value",
        "reason",
    ]
    assert list(zip(runs.start, runs.beta, runs.kappa, strict=True)) == [
        *itertools.product([1, 2, 3], [0.1, 0.2], [4, 9])
    ]
    assert runs.step.tolist() == pytest.approx(2 * (1 + runs.beta) / (runs.kappa + 1))
    assert list(runs.outcome.cat.categories) == list(OUTCOMES)
    assert json.loads(json.dumps(runs.attrs))["rules"] == {"heavy_ball": {"step": "2(1+β)/(L+μ)"}}


def test_scan_keeps_keyword_order_across_groups():
    runs = ms.scan("lrp", ["agd", "gd"], start=[1, 2], restart=["none", "gradient"], kappa=[4, 9])
    agd, gd = runs[:8], runs[8:]
    assert list(zip(agd.start, agd.restart, agd.kappa, strict=True)) == [
        *itertools.product([1, 2], ["none", "gradient"], [4, 9])
    ]
    assert len(gd) == 4
    assert gd.restart.isna().all()
    assert set(gd.method) == {"gd"}
    tunings = ms.scan("lrp", "heavy_ball", beta=[0.1, 0.2], step=["polyak", 0.01])
    assert tunings.step.tolist() == pytest.approx([1 / 9, 0.01, 1 / 9, 0.01])


@pytest.mark.parametrize(
    "rule",
    [
        lambda beta, L: (1 + beta) / L,
        lambda beta, L: math.exp(math.log1p(beta)) / L,
        lambda beta, kappa: (1 + beta) / kappa if kappa > 0 else 0,
        lambda beta, L, one=1: (one + np.max(beta)) / L,
    ],
)
def test_scan_evaluates_rules_of_other_parameters(rule):
    runs = ms.scan("lrp", "heavy_ball", kappa=[4, 9, 16], step=rule, beta=[0.1, 0.2, 0.5])
    assert runs.step.tolist() == pytest.approx((1 + runs.beta) / runs.kappa)


def test_scan_accepts_a_result_of_several_methods_as_configs():
    runs = ms.scan("lrp", ["nesterov", "gd"], beta=[0.1, 0.5], step_scale=[0.5, 1], start=[1, 2])
    pd.testing.assert_frame_equal(ms.scan("lrp", ["nesterov", "gd"], configs=runs), runs)


def test_scan_divides_step_scale_by_L():
    runs = ms.scan("lrp", "gd", kappa=[4, 10], step_scale=[1, 2.5])
    assert runs.step.tolist() == pytest.approx([1 / 4, 2.5 / 4, 0.1, 0.25])
    assert runs.outcome.tolist() == ["converged", "diverged"] * 2


def test_scan_accepts_starts_as_points_rows_and_coordinates():
    def get_starts(**options):
        return ms.scan("quadratic", "gd", **options)[["start_0", "start_1"]].to_numpy().tolist()

    assert get_starts(start=(1, 2)) == [[1, 2]]
    assert get_starts(start=np.array([[1, 2], [3, 4]])) == get_starts(start=[(1, 2), (3, 4)]) == [[1, 2], [3, 4]]
    assert get_starts(start_1=[7, 8], start_0=[5, 6]) == [[5, 7], [6, 7], [5, 8], [6, 8]]
    assert get_starts(start=(1, 2), start_1=[7, 8]) == [[1, 7], [1, 8]]
    assert get_starts(kappa=[2, 3, 4, 5], start=lambda kappa: (1, kappa)) == [[1, 2], [1, 3], [1, 4], [1, 5]]
    trajectory = ms.trace("quadratic", "heavy_ball", step=0, beta=1, start=(1, 2), previous_0=[0, 3], steps=1)
    assert trajectory[trajectory.iteration == 1][["x_0", "x_1"]].to_numpy().tolist() == [[2, 2], [-1, 2]]


@pytest.mark.parametrize("over", ["start", "beta", ["kappa", "start"], ["kappa", "beta", "start"]])
def test_scan_with_over_equals_a_reduction_of_the_full_table(over, monkeypatch):
    axes = {"kappa": [25, 300], "start": np.linspace(-5, 5, 150), "beta": np.linspace(0.2, 0.99, 5)}
    options = {"step": "polyak", "max_iter": 1000, **axes}
    runs = ms.scan("lrp", "heavy_ball", **options)
    monkeypatch.setattr(GroupRunner, "_choose_chunk_size", lambda self, runs: 64)  # so that cells span chunks
    cells = ms.scan("lrp", "heavy_ball", over=over, **options)

    row_axes = [name for name in axes if name not in np.atleast_1d(over)]
    assert [name for name in axes if name in cells] == row_axes
    assert ("step" in cells) == ("kappa" in row_axes)
    groups = runs.groupby(["method", *row_axes], observed=True, sort=False)
    for name in OUTCOMES:
        assert cells[name].tolist() == groups.outcome.agg(lambda o, name=name: float((o == name).sum())).tolist()
    assert cells.failure_fraction.tolist() == pytest.approx(cells[list(FAILURES)].sum(axis=1) / cells.runs)
    np.testing.assert_allclose(cells.iterations_mean, groups.iterations.mean().astype(float))
    expected_max = groups.iterations.max().where(groups.iterations.count() == groups.size())
    np.testing.assert_array_equal(cells.iterations_max.astype(float), expected_max.astype(float))


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 50))
def test_split_box_covers_a_grid_once_and_in_order(shape, max_size):
    boxes = list(split_box(tuple(map(range, shape)), max_size))
    covered = np.concatenate([np.ravel_multi_index(get_box_indices(box), shape).ravel() for box in boxes])
    assert covered.tolist() == list(range(math.prod(shape)))
    assert max(map(get_box_size, boxes)) <= max_size


def test_scan_does_not_recompile_for_new_values_or_lengths(compilations):
    ms.scan("lrp", "heavy_ball"), ms.trace("lrp", "heavy_ball")
    compilations.clear()
    ms.scan("lrp", "heavy_ball", kappa=[3, 4], beta=0.3, start=np.arange(700), tol=1e-5, max_iter=77, over="start")
    ms.scan("lrp", "heavy_ball", step=lambda L: 1 / L)
    ms.trace("lrp", "heavy_ball", kappa=7, steps=1000)
    assert compilations == []
    jax.jit(lambda x: x + 1)(1.0)
    assert compilations


def test_scan_in_a_thread_uses_float64_and_preserves_the_jax_config(Q):
    with ThreadPoolExecutor(1) as pool:
        runs = pool.submit(ms.scan, Q, "gd", step=1e-9).result()
    assert runs.error[0] == pytest.approx((1 - 1e-9) ** 10_000, rel=1e-11)
    assert runs.error[0] < 1
    assert jax.numpy.ones(1).dtype == np.float32
    assert jax.config.jax_default_matmul_precision is None


def test_cli_help_does_not_import_jax():
    code = "import sys, momentumscan.cli as c\ntry: c.main([])\nfinally: print({'jax', 'numpy'} & set(sys.modules))"
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "scan" in stdout
    assert stdout.endswith("set()\n")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")
def test_scan_rejects_a_missing_gpu():
    with pytest.raises(ValueError, match="cuda extra"):
        ms.scan("lrp", "gd", device="gpu")


@pytest.mark.parametrize(
    ("problem", "method", "options", "message"),
    [
        ("lrp", "gd", {"kappa": [2, np.nan]}, "kappa must be finite, not nan"),
        ("lrp", "gd", {"start": [np.inf]}, "start must be finite, not inf"),
        ("lrp", "gd", {"kappa": []}, "kappa is empty"),
        ("lrp", "gd", {"start": []}, "start is empty"),
        ("lrp", "gd", {"kappa": 0.5}, r"kappa must be in \[1, inf\), not 0.5"),
        ("lrp", "gd", {"kappa": "big"}, "kappa must be a number, not 'big'"),
        ("lrp", "gd", {"kappa": True}, "kappa must be a number, not True"),
        ("lrp", "gd", {"kappa": np.ones((2, 2))}, "kappa must be a value or a flat sequence"),
        ("lrp", "gd", {"step": -0.1}, "step must be .* not -0.1"),
        ("lrp", "gd", {"step": None}, "step must be a value"),
        ("lrp", "gd", {"step": lambda kappa: 1 - kappa}, "step must be .* not -24"),
        ("lrp", "gd", {"step": lambda kapa: 1}, "step depends on kapa"),
        ("lrp", "gd", {"step": lambda kappa: 1, "kappa": lambda step: 2}, "circular dependency"),
        ("lrp", "gd", {"step": "best"}, "unknown step tuning for gd, 'best'"),
        ("lrp", "gd", {"step": 1, "step_scale": 1}, "both set the step"),
        ("lrp", "gd", {"beta": 0.5}, "unknown parameter 'beta'"),
        ("lrp", "gd", {"kapa": 2}, "Did you mean kappa"),
        ("lrp", "gd", {"L": 2}, "lrp sets its own L"),
        ("lrp", "gd", {"seed": [1, 2]}, "seed has no effect"),
        ("lrp", "gd", {"batch_size": 2}, "batch_size needs data"),
        ("lrp", "gd", {"over": "kappa"}, "unknown axis in over"),
        ("lrp", "gd", {"tol": 0}, "tol must be"),
        ("lrp", "gd", {"max_iter": 2.5}, "max_iter must be a whole number"),
        ("lrp", "gd", {"dtype": "half"}, "dtype must be one of"),
        ("lrp", "gd", {"kappa": 2, "configs": pd.DataFrame({"kappa": [3]})}, "both a column"),
        ("lrp", "gd", {"start": np.ones(10**5), "step": np.ones(10**5), "kappa": np.ones(100)}, "over"),
        ("lrp", "gd", {"over": "step", "configs": pd.DataFrame({"kappa": [3, 4], "step": [1, 2]})}, "name kappa"),
        ("lrp", "gd", {"configs": pd.DataFrame({"method": ["agd", "ista"], "step": 1})}, "row 0 of configs has"),
        ("lrp", "heavy_ball", {"beta": (0, 9)}, "beta must be .* not 9"),
        ("lrp", "momentum", {}, "beta has no default"),
        ("lrp", "agd", {"restart": "always"}, "restart must be one of none, gradient, function"),
        ("lrp", "agd", {"restart": 5}, "restart must be one of"),
        ("lrp", "agd", {"restart_every": 2.5}, "restart_every must be a whole number"),
        ("lrp", "agd", {"restart": ["none", "gradient"], "over": "restart"}, "cannot reduce restart"),
        ("lrp", optax.adam, {}, "step has no default"),
        ("lrp", optax.adam, {"step": 1, "previous": 1}, "cannot take previous"),
        ("lrp", "optax.adem", {}, "optax has no optimiser"),
        ("lrp", "heavyball", {}, "Did you mean heavy_ball"),
        ("lrp", [], {}, "empty"),
        ("lpr", "gd", {}, "unknown problem 'lpr'"),
        ("quadratic", "gd", {"start": [1, 2, 3]}, "start must be a point with 2 coordinates"),
        ("quadratic", "gd", {"start_2": 1}, "start_2 is out of range"),
        (lambda x: x**2, "gd", {"step": 0.1}, "no default start"),
        (lambda x: x**2, "gd", {"start": 1}, "step depends on L, which is unknown: pass step= or L="),
        (lambda x, a: a * x, "gd", {"step": 1, "start": 1}, "a has no default"),
        (lambda x, beta: x, "heavy_ball", {}, "clashes"),
        (lambda x: x**2 if x > 0 else -x, "gd", {"step": 1, "start": 1}, "cannot be traced by JAX"),
        (lambda x: (x, x, x), "gd", {"step": 1, "start": 1}, "must return one number"),
    ],
)
def test_scan_rejects_invalid_arguments_before_compiling(problem, method, options, message, compilations):
    with pytest.raises(ValueError, match=message):
        ms.scan(problem, method, **options)
    assert compilations == []


def test_scan_with_noise_has_the_stationary_variance_and_no_failures(Q):
    # x²/2 at step 0.04: the variances are 12.755, 24.368 and 92.909 times (step × noise)².
    runs = ms.scan(Q, "nesterov", step=0.04, beta=[0, 0.5, 0.9], noise=0.3, seed=range(2000), max_iter=4000)
    assert set(runs.outcome) == {"undecided"}
    variances = (runs.error**2).groupby(runs.beta).mean() / (0.04 * 0.3) ** 2
    assert variances.tolist() == pytest.approx([12.755, 24.368, 92.909], rel=0.02)
    single_run = ms.scan(Q, "nesterov", step=0.04, beta=0.5, noise=0.3, seed=117, max_iter=4000)
    assert single_run.error[0] == runs.error[2000 + 117] != runs.error[2000 + 118]
    low_noise = ms.scan(Q, "nesterov", step=2, beta=0, noise=[0, 1e-30])
    assert low_noise.outcome.tolist() == ["cycle", "undecided"]


def test_scan_scales_relative_noise_with_the_gradient():
    assert set(ms.scan("quadratic", "gd", relative_noise=0.3, seed=range(8)).outcome) == {"converged"}
    trajectory = ms.trace("quadratic", "gd", kappa=1, start=(3, 4), relative_noise=0.3, seed=range(4096), steps=1)
    assert (trajectory.error[trajectory.iteration == 1] ** 2).mean() == pytest.approx((0.3 * 5) ** 2, rel=0.05)


def test_trace_draws_unbiased_minibatches():
    rows = np.arange(10.0)
    mean = ms.Problem(lambda x, data: jax.numpy.mean((x - data) ** 2) / 2, data=rows)
    trajectory = ms.trace(mean, "gd", step=1, start=0, batch_size=4, steps=4000)[1:]
    assert (trajectory.x.mean(), trajectory.x.var()) == pytest.approx((4.5, rows.var() / 4), rel=0.06)


@pytest.mark.parametrize("stored", [False, True])
def test_scan_shows_progress_outside_a_terminal_only_on_request(capsys, tmp_path, stored):
    ms.scan("lrp", "heavy_ball", start=[1, 2, 3])
    assert capsys.readouterr() == ("", "")
    ms.scan("lrp", "heavy_ball", start=[1, 2, 3], progress=True, out=tmp_path if stored else None)
    assert "3/3" in capsys.readouterr().err


def test_scan_and_failure_strip_reject_oversize_and_mistyped_values():
    with pytest.raises(ValueError, match="restart_every must be at most 1e18"):
        ms.scan("lrp", "agd", restart_every=[5, 1e19])
    with pytest.raises(ValueError, match="unknown axis in over=, '5'"):
        ms.scan("lrp", "gd", over=5)
    with pytest.raises(ValueError, match="every must be one of True, False, not 5"):
        ms.failure_strip("lrp", "gd", every=5)
