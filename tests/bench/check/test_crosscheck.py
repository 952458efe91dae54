"""The cross-check passes right runs, chaotic ones included, and fails wrong updates and wrong labels."""

from dataclasses import replace

import numpy as np
import pytest

import momentumscan as ms
from momentumscan import methods, problems
from momentumscan.bench.check.crosscheck import check_sample
from momentumscan.bench.check.recheck import crosscheck_result
from momentumscan.bench.core.measures import Measures
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.outcomes import OUTCOMES
from momentumscan.bench.planning.plan import make_plan
from momentumscan.methods.method import Parameters

GRID = {"kappa": [25, 100, 1000], "beta": np.linspace(0, 0.99, 12), "start": np.linspace(-5, 5, 14)}
CHAOTIC = {"kappa": 1000, "beta": 0.85, "step": "polyak", "start": np.linspace(2, 5, 8), "max_iter": 2000}


def inject_error(monkeypatch, name, **changes):
    """Make a built-in method see each parameter multiplied by a factor."""
    correct = methods.BUILT_IN[name]

    def step(state, oracle, p):
        return correct.step(state, oracle, Parameters({key: p[key] * changes.get(key, 1) for key in ("step", "beta")}))

    monkeypatch.setitem(methods.BUILT_IN, name, replace(correct, step=step))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_crosscheck_agrees_on_every_outcome(dtype):
    checked = ms.crosscheck("lrp", "heavy_ball", **GRID, step="polyak", max_iter=2000, dtype=dtype)
    assert set(checked.outcome) == set(OUTCOMES)
    assert checked.agrees.all()
    assert checked.deviation.max() < 8 * np.finfo(dtype).eps  # a step has a few roundings
    assert checked.sensitive[checked.outcome == "chaotic"].all()


def test_crosscheck_agrees_for_every_counterpart():
    axes = {"kappa": [3, 50], "beta": [0, 0.9], "step": [0, 0.5, 1.3, 2], "previous": (0, 1), "schedule": ["t", "k"]}
    checked = ms.crosscheck("quadratic", ["gd", "nesterov", "agd"], **axes, max_iter=1000)
    assert checked.agrees.all()
    assert set(checked.method) == {"gd", "nesterov", "agd"}
    assert (checked.outcome == checked.optax_outcome).all()
    assert checked.deviation.max() < 8 * np.finfo(float).eps


@pytest.mark.parametrize(("name", "change"), [("heavy_ball", {"beta": 1 + 1e-8}), ("nesterov", {"step": 1 + 1e-8})])
def test_crosscheck_detects_a_slightly_wrong_update(monkeypatch, name, change):
    inject_error(monkeypatch, name, **change)
    assert not ms.crosscheck("lrp", name, start=np.linspace(2, 5, 8)).agrees.any()


def test_crosscheck_detects_a_wrong_update_in_chaotic_runs(monkeypatch):
    correct = ms.crosscheck("lrp", "heavy_ball", **CHAOTIC)
    assert correct.agrees.all()
    assert (correct.sensitive & (correct.outcome == "chaotic")).all()
    inject_error(monkeypatch, "heavy_ball", beta=1 + 1e-8)
    assert not ms.crosscheck("lrp", "heavy_ball", **CHAOTIC).agrees.any()


def test_crosscheck_detects_a_wrong_closed_form_gradient():
    lrp = problems.lrp()
    wrong = replace(lrp, grad=lambda w, kappa: kappa * w)
    assert ms.crosscheck(wrong, "gd", start=[0.5, 3]).agrees.tolist() == [True, False]


def test_crosscheck_does_not_mark_linear_divergence_sensitive():
    checked = ms.crosscheck("quadratic", "nesterov", kappa=[3, 50], beta=[0, 0.9], step=[5, 6, 7], previous=(0, 1))
    assert set(checked.outcome) == {"diverged"}
    assert checked.agrees.all()
    assert not checked.sensitive.any()


def test_check_sample_detects_every_wrong_label():
    axes = {"step": [1 / 9, 0.2, 1e-9], "start": [3.0, 3.3]}
    plan, runs = make_plan("lrp", "heavy_ball", axes, Settings()), ms.scan("lrp", "heavy_ball", **axes)
    assert set(runs.outcome) == set(OUTCOMES) - {"chaotic"}
    assert check_sample(plan, runs).agrees.all()
    for outcome in OUTCOMES:
        wrong = runs.copy()
        wrong.loc[:, "outcome"] = outcome
        assert check_sample(plan, wrong).agrees.tolist() == (runs.outcome == outcome).tolist()
    miscounted = runs.assign(iterations=runs.iterations + 1, period=runs.period * 2)
    assert check_sample(plan, miscounted).agrees.tolist() == [False, False, True, True, True, True]
    assert (crosscheck_result(runs)["disagreements"], crosscheck_result(miscounted)["disagreements"]) == (0, 2)


@pytest.mark.parametrize(
    ("measures", "steps"),
    [({"goal": "gap < 1e-6"}, 10), ({"every": 4}, 28), ({"goal": "x < 0.01", "metrics": {"x": abs}, "every": 5}, 10)],
)
def test_check_sample_verifies_iterations_with_a_goal_or_every(measures, steps):
    quadratic, axes = ms.Problem(lambda x: x**2 / 2, minimiser=0.0), {"step": [0.5, 1e-9], "start": 1.0}  # x halves
    plan = make_plan(quadratic, "gd", axes, Settings(max_iter=99, measures=Measures(**measures)))
    runs = ms.scan(quadratic, "gd", **axes, **measures, max_iter=99)
    assert runs.iterations[0] == steps
    assert ms.crosscheck(quadratic, "gd", **axes, **measures, max_iter=99).agrees.all()
    for shift in (-1, 1):
        assert check_sample(plan, runs.assign(iterations=runs.iterations + shift)).agrees.tolist() == [False, True]
    assert not check_sample(plan, runs[::-1]).agrees.any()


def test_crosscheck_reports_a_missing_counterpart():
    for method, options in [("triple_momentum", {}), ("agd", {"restart": "gradient"}), ("gd", {"noise": 0.1})]:
        with pytest.raises(ValueError, match="optax has no counterpart"):
            ms.crosscheck("lrp", method, **options)
    partly = ms.crosscheck("lrp", "agd", restart_every=[0, 10])
    assert partly.restart_every.tolist() == [0]
    assert partly.attrs["unchecked"] == ["optax has no counterpart for agd with restarts"]


def test_scan_command_exits_with_status_1_on_a_wrong_update(cli, monkeypatch):
    arguments = "scan", "lrp", "heavy_ball", "start=2:5:8"
    correct = cli(*arguments)
    assert correct.status == 0
    assert "labels are equal in 8; none is contradicted" in correct.out
    inject_error(monkeypatch, "heavy_ball", beta=1 + 1e-8)
    wrong = cli(*arguments)
    assert wrong.status == 1
    assert "8 are contradicted" in wrong.out
    assert "DISAGREE" in wrong.err
    assert cli(*arguments, "--no-check").status == 0


def test_crosscheck_result_ignores_columns_that_a_user_added():
    runs = ms.scan("lrp", "heavy_ball", start=[3.0, 3.3], beta=0.3)
    summary = crosscheck_result(runs.assign(comment="mine")[["outcome", "comment", *runs.columns.drop("outcome")]])

    assert (summary["checked"], summary["disagreements"]) == (2, 0)
