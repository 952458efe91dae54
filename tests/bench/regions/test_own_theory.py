"""A method's fields define its theory, and a result records it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import momentumscan as ms
from momentumscan.methods import BUILT_IN
from momentumscan.methods.formula import evaluate_formula, format_formula


def half_step(x, oracle, p):
    return x - p.h / 2 * oracle.grad(x)


HALVED = ms.Method(
    lambda x, previous, p: x,
    half_step,
    {"h": 0.1},
    name="halved",
    hidden_state=False,
    family={"step": lambda h: h / 2},
    textbook={"h": lambda mu, L: 4 / (L + mu)},
    guarantees=[ms.Guarantee("short steps", "convex", lambda h, L: (h > 0) & (h * L < 3))],
)


def get_legend_labels(ax):
    return {text.get_text() for text in ax.get_legend().get_texts()}


def test_method_theory_gives_overlay_guarantees_and_best_tuning(tmp_path):
    ms.scan("quadratic", HALVED, kappa=[3, 7, 15], h=np.arange(1, 20) / 4, out=tmp_path / "runs")
    runs = ms.load(tmp_path / "runs")
    table = ms.guarantees(runs)[["guarantee", "runs", "contradictions"]]
    assert table.to_numpy().tolist() == [
        ["stable on quadratics", 3 * 15, 0],
        ["short steps", 3 * 11, 0],
        ["converges in the worst case", 3 * 15, 0],
    ]
    best = ms.best_tuning(runs)
    assert best["h"].tolist() == [3, 3.5, 3.75]
    assert best["textbook_iterations_max"].equals(best["iterations_max"])
    assert best["textbook_rate"].tolist() == pytest.approx([2 / 4, 6 / 8, 14 / 16])
    ax = ms.plot.failure_map(runs, x="h", y="kappa", regions=True, ax=Figure().subplots())
    assert {"unstable on quadratics", "proved to converge", "textbook h"} <= get_legend_labels(ax)


def test_method_theory_survives_renaming():
    axes = {"step_scale": [0.3, 1.6, 25 / 9, 3.9], "beta": [0.1, 0.3, 4 / 9], "start": [1.0, 3.3]}
    copy = replace(BUILT_IN["heavy_ball"], name="mine")
    renamed, original = (ms.scan("lrp", method, **axes) for method in (copy, "heavy_ball"))
    for table in (ms.guarantees, ms.best_tuning):
        pd.testing.assert_frame_equal(*(table(runs).drop(columns="method") for runs in (renamed, original)))
        assert len(table(renamed))
    labels = get_legend_labels(ms.plot.failure_map(renamed, regions=True, ax=Figure().subplots()))
    assert {"Polyak's tuning", "proved to converge", "cycles on some function"} <= labels
    assert ms.crosscheck("lrp", copy).agrees.all()


def test_guarantees_ignores_built_in_names_of_user_objects():
    steep = ms.Problem(lambda x, kappa=25.0: kappa * x**2 / 2, start=1.0, name="quadratic")
    runs = ms.scan(steep, "gd", kappa=[4, 25], step=1)
    assert set(runs.outcome) == {"diverged"}
    assert ms.guarantees(runs).empty
    ascent = ms.Method(HALVED.init, lambda x, oracle, p: x + p.step * oracle.grad(x), {"step": 0.04}, name="gd")
    assert ms.guarantees(ms.scan("lrp", ascent)).empty
    with pytest.raises(ValueError, match="no counterpart"):
        ms.crosscheck("lrp", ascent)


def test_guarantees_falls_back_to_names_without_attrs():
    runs = ms.scan("lrp", ["heavy_ball", "gd"], kappa=[4, 25], step_scale=[0.5, 1.5], beta=[0.1, 0.5])
    bare = runs.copy()
    bare.attrs = {}
    for table in (ms.guarantees, ms.best_tuning):
        pd.testing.assert_frame_equal(table(bare), table(runs))


def test_evaluate_formula_matches_original_function():
    def formula(a, b, kind):
        return (np.sqrt(a) - -2 * b**2 < np.minimum(a, np.inf) / b) | (kind == "it's") & ~(abs(a - b) >= 0.25)

    rng = np.random.default_rng(0)
    values = {"a": rng.random(999), "b": rng.random(999), "kind": rng.choice(["it's", "no"], 999)}
    assert np.array_equal(evaluate_formula(format_formula(formula), values), formula(**values))
    assert 0.2 < formula(**values).mean() < 0.8
    for text in ("load('file')", "a.tofile('file')", "add(a, a, a)", "add(a"):
        with pytest.raises(ValueError, match="cannot be evaluated"):
            evaluate_formula(text, values)


@pytest.mark.parametrize(
    ("theory", "message"),
    [
        ({"guarantees": [ms.Guarantee("chained", "convex", lambda h: 0 < h < 1)]}, "'chained'.*join conditions with &"),
        ({"guarantees": [ms.Guarantee("any", "smooth", True)]}, "assumes one of"),
        ({"family": {"step": "h", "gamma": 0}}, "family needs step"),
        ({"textbook": {"h": lambda L: np.where(L > 1, 1, 2)}}, "textbook h.*not elementwise"),
    ],
)
def test_method_rejects_invalid_theory(theory, message):
    with pytest.raises(ValueError, match=message):
        replace(HALVED, **theory)
