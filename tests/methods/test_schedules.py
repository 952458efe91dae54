"""Schedules against plain loops, optax and the published bounds."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import momentumscan as ms
from momentumscan.bench.check.counterpart import find_counterpart
from momentumscan.bench.check.reference import Objective
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.dynamics.oracle import compute_loss
from momentumscan.bench.planning.plan import make_plan


def test_schedule_dict_forms_one_labelled_axis(Q):
    steps = {
        "held": ms.schedule([0.5, 0.25]),
        "cyclic": ms.schedule([0.5, 0.25], cyclic=True),
        "falling": ms.schedule(lambda k, first, L: first / (k + 3) / L),
        "optax": optax.linear_schedule(0.5, 0.1, 2),
        "plain": 0.1,
    }
    path = ms.trace(Q, "gd", step=steps, first=[1, 2], steps=4)
    applied_steps = (1 - path.x / path.x.shift())[path.iteration > 0].to_numpy().reshape(5, 2, 4)
    assert path.step[path.iteration == 0].tolist() == [*np.repeat([*steps], 2)]
    expected = [[0.5, 0.25, 0.25, 0.25], [0.5, 0.25] * 2, 2 / np.arange(3, 7), [0.5, 0.3, 0.1, 0.1], [0.1] * 4]
    np.testing.assert_allclose(applied_steps[:, 1], expected, rtol=1e-13)


def test_schedule_applies_to_optax_parameters(Q):
    options = {"learning_rate": ms.schedule([0.5, 0.25]), "momentum": optax.linear_schedule(0.0, 0.5, 1)}
    assert ms.trace(Q, optax.sgd, steps=2, **options).x.tolist() == [1, 0.5, 0.5 - 0.25 * (0.5 + 0.5 * 1)]


@pytest.mark.parametrize("method", ["heavy_ball", "nesterov"])
def test_scheduled_momentum_matches_plain_loop_and_optax(method):
    steps, betas = [0, 0.02, 0.05, 0, 0.01, 0.03], [0.3, 0.9, 0, 0.5]
    options = {"step": ms.schedule(steps), "beta": ms.schedule(betas, cyclic=True), "start": 3.3, "previous": 3.0}
    xs = [3.0, 3.3]
    for k in range(12):
        extrapolated = xs[-1] + betas[k % 4] * (xs[-1] - xs[-2])
        y = extrapolated if method == "nesterov" else xs[-1]
        xs.append(extrapolated - steps[min(k, 5)] * (25 * y if y < 1 else y + 24 if y < 2 else 25 * y - 24))
    assert ms.trace("lrp", method, steps=12, **options).x.tolist() == pytest.approx(xs[1:])

    (group,) = make_plan("lrp", method, options, Settings()).groups
    with group.settings.use_jax_config():
        reference, lrp = (
            find_counterpart(group),
            Objective(lambda x: compute_loss(group.problem, p, x), retries_nan=False),
        )
        start, previous, p = jax.tree.map(lambda rows: jnp.asarray(rows[0]), group.get_batch(np.arange(1), 1))
        state, step = reference.init(start, previous, p), jax.jit(lambda state: reference.step(state, lrp, p))
        assert [float((state := step(state)).x) for _ in range(12)] == pytest.approx(xs[2:], abs=1e-12)


def test_scan_classifies_schedule_at_max_iter_without_theory(Q):
    late = ms.schedule(lambda k, then: jnp.where(k < 150, 0.5, then))
    runs = ms.scan(Q, "gd", step_scale=late, then=[0.5, 4], max_iter=1000)
    assert runs.outcome.tolist() == ["converged", "diverged"]
    assert runs.attrs["method_records"]["gd"]["theory"] == {"family": {}, "textbook": {}, "guarantees": []}
    assert ms.best_tuning(runs).then.tolist() == [0.5]


def test_scan_classifies_cyclic_schedule_over_whole_periods(Q):
    steps = ms.schedule([4.0, 0.9, 0.2], cyclic=True)
    assert ms.crosscheck(Q, "gd", step=steps).agrees[0]
    runs = ms.scan(Q, "gd", step=steps)
    assert runs.outcome[0] == "converged"
    assert runs.rate[0] == pytest.approx((3 * 0.1 * 0.8) ** (1 / 3))


def test_chebyshev_attains_its_bound():
    rng, length = np.random.default_rng(0), 48

    def value(x, mu, L, data):
        return jnp.sum((mu + (L - mu) * data) * x**2) / 2

    problem = ms.Problem(value, data=np.r_[0, 1, rng.random(6)], minimiser=np.zeros(8), mu=1.0, L=lambda top: top,
                         defaults={"top": None})  # fmt: skip
    starts = np.r_[np.eye(8)[:1], rng.normal(size=(7, 8))]
    path = ms.trace(problem, "gd", step="chebyshev", cycle_length=length, top=np.geomspace(100, 1e5, 8), start=starts,
                    steps=2 * length)  # fmt: skip
    rho = ((path.top**0.5 - 1) / (path.top**0.5 + 1)) ** length
    bound = (2 * rho / (1 + rho**2)) ** (path.iteration / length) * path.groupby("run").error.transform("first")
    assert (path.error / bound)[path.iteration.isin([length, 2 * length])].max() == pytest.approx(1, abs=1e-9)


def huber_sum(x, width, ridge, data):
    """Its curvature is from `ridge` to 1."""
    return (1 - ridge) * optax.huber_loss(data @ x, delta=width).sum() + ridge * x @ x / 2


def test_silver_satisfies_its_bounds():
    rng = np.random.default_rng(1)
    A = np.linalg.qr(rng.normal(size=(4, 4)))[0] * np.array([[1], [0.6], [0.2], [0.01]])
    problem = ms.Problem(huber_sum, data=A, minimiser=np.zeros(4), mu=lambda ridge: ridge, L=1.0)
    options = {"width": np.geomspace(1e-3, 10, 12), "start": np.r_[A[:1], rng.normal(size=(4, 4))]}

    path = ms.trace(problem, "gd", step="silver_convex", ridge=0, steps=127, **options)
    distance, levels = path.groupby("run").error.transform("first"), np.log2(path.iteration + 1)
    bound = distance**2 / (1 + np.sqrt(4 * (1 + 2**0.5) ** (2 * levels) - 3))
    assert 0.4 < (path.value / bound)[(levels % 1 == 0) & (levels > 0)].max() <= 1

    path = ms.trace(problem, "gd", step="silver", ridge=0.02, cycle_length=16, steps=32, **options)
    z = 0.02
    for _ in range(4):
        z *= 1 - z + np.hypot(1, 1 - z)
    bound = ((1 - z) / (1 + z)) ** (path.iteration / 16) * path.groupby("run").error.transform("first")
    assert 0.9 < (path.error / bound)[path.iteration.isin([16, 32])].max() <= 1 + 1e-9


def test_trace_command_loads_schedules_from_file(cli):
    Path("mine.py").write_text(
        "import momentumscan as ms\nsteps = {'short': ms.schedule([0.01]), 'silver': 'silver_convex'}\n"
        "def start(seed):\n    return seed / 10\n"
    )
    arguments = "step=mine.py:steps", "start=mine.py:start", "seed=5", "--steps", 1, "--out", "path.csv"
    assert cli("trace", "lrp", "gd", *arguments).status == 0
    path = pd.read_csv("path.csv")
    assert path.step.tolist() == ["short"] * 2 + ["silver"] * 2
    assert path.x.tolist() == pytest.approx([0.5, 0.375, 0.5, 0.5 * (1 - 2**0.5)])


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("heavy_ball", {"beta": ms.schedule([0.1, 0.5])}, "step depends on beta, which is a schedule: pass step="),
        ("gd", {"step": ms.schedule([0.1, -1])}, r"step must be in \[0, inf\)"),
        ("gd", {"step": {"two": [0.1, 0.2]}}, "must be one value"),
        ("gd", {"noise": ms.schedule([0.1])}, "noise cannot follow a schedule"),
        ("gd", {"step": ms.schedule(lambda k, peak: peak)}, "pass peak="),
        ("gd", {"step": ms.schedule(lambda k: jnp.ones(2))}, "one number a step"),
        ("gd", {"step": "silver", "cycle_length": 12}, "power of two"),
        ("gd", {"cycle_length": 8}, "unknown parameter"),
        ("gd", {"step": "sliver"}, "Did you mean silver"),
    ],
)
def test_trace_rejects_invalid_schedules(method, options, message):
    with pytest.raises(ValueError, match=message):
        ms.trace("lrp", method, **options)


@pytest.mark.parametrize(
    ("values", "cyclic"), [([], False), (0.1, False), ([np.nan], False), ([1], 3), (jax.nn.relu, True)]
)
def test_schedule_rejects_invalid_arguments(values, cyclic):
    with pytest.raises(ValueError, match=r"(values|cyclic) must be"):
        ms.schedule(values, cyclic)
