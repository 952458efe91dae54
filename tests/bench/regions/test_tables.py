"""The best tuning and the guarantees."""

import numpy as np
import pandas as pd
import pytest

import momentumscan as ms

STARTS = np.linspace(-5, 5, 21)
GRID = {"kappa": [10, 25], "step_scale": [0.3, 1.6, 2.5, 25 / 9], "beta": [0.1, 0.3, 4 / 9], "start": STARTS}


def test_the_best_tuning_is_what_a_plain_search_finds():
    runs = ms.scan("lrp", ["heavy_ball", "nesterov"], **GRID)
    best = ms.best_tuning(runs)
    assert len(best) == 4 and "scanned function" in best.attrs["caveat"]
    for row in best.itertuples():
        own = runs[(runs["method"] == row.method) & (runs["kappa"] == row.kappa)]
        safe = [
            (each["iterations"].max(), each["iterations"].mean(), *tuning)
            for tuning, each in own.groupby(["step_scale", "beta"])
            if each["outcome"].eq("converged").all()
        ]
        assert (row.iterations_max, row.iterations_mean, row.step_scale, row.beta) == pytest.approx(min(safe))
        assert (row.tunings, row.safe_tunings, row.runs) == (12, len(safe), 21)
    polyak = best.filter(like="textbook").iloc[1]
    assert polyak.iloc[:3].tolist() == pytest.approx([1 / 9, 4 / 9, 2 / 3])
    assert polyak["textbook_failure_fraction"] == 2 / 21 and pd.isna(polyak["textbook_iterations_max"])  # 1 and −3
    cells = ms.scan("lrp", ["heavy_ball", "nesterov"], **GRID, over="start")
    pd.testing.assert_frame_equal(ms.best_tuning(cells), best)
    pd.testing.assert_frame_equal(
        ms.best_tuning(runs.sample(frac=1, random_state=1)).sort_values(["method", "kappa"], ignore_index=True), best
    )


def test_on_a_quadratic_the_best_step_is_the_textbook_one():
    runs = ms.scan("quadratic", ["gd", "optax.sgd"], kappa=9, step=np.linspace(1, 2, 11), angle=[10, 70])
    best = ms.best_tuning(runs)
    assert best["step"].tolist() == pytest.approx([1.8, 1.8]) and best["runs"].tolist() == [2, 2]
    assert best["textbook_iterations_max"][0] == best["iterations_max"][0]


def test_the_worst_case_covers_what_is_neither_tuned_nor_in_by():
    runs = ms.scan("lrp", "heavy_ball", kappa=[10, 25], start=STARTS)
    assert ms.best_tuning(runs)["safe_tunings"].tolist() == [1, 0]
    whole = ms.best_tuning(runs, by=None)  # the step follows κ, and so is not two tunings
    assert whole["safe_tunings"].tolist() == [0] and whole[["step", "beta", "iterations_max"]].isna().all(axis=None)
    runs = ms.scan("lrp", "heavy_ball", **GRID)
    assert ms.best_tuning(runs, tune="step")[["tunings", "runs"]].iloc[0].tolist() == [4, 63]
    assert len(ms.best_tuning(runs, by=["kappa", "beta"])) == 6


def test_an_undecided_run_rules_a_tuning_out(Q):
    best = ms.best_tuning(ms.scan(Q, "gd", step=[1e-9, 0.5, 2]))
    assert best[["step", "iterations_max", "safe_tunings"]].iloc[0].tolist() == [0.5, 27, 1]


def test_guarantees_finds_no_failure_in_ghadimi_region():
    axes = {"kappa": [10, 25, 100, 1000], "step_scale": np.arange(0.05, 4, 0.1), "beta": np.arange(0.025, 1, 0.05)}
    cells = ms.scan("lrp", "heavy_ball", **axes, start=STARTS, over="start")
    inside = ms.theory.ghadimi(cells["step"], cells["beta"], 1, cells["kappa"])
    row, widest = ms.guarantees(cells).itertuples()
    assert widest.runs == 21 * (ms.worst_case("heavy_ball", **axes).verdict == "converges").sum() > row.runs
    assert widest.contradictions == 0
    assert (row.runs, row.contradictions, row.undecided) == (21 * inside.sum(), 0, 0) and cells["cycle"].sum() > 1000


def test_guarantees_counts_contradictions_of_false_assumption():
    runs = ms.scan("lrp", "heavy_ball", start=np.linspace(-5, 5, 101))
    assert ms.guarantees(runs).empty
    assert ms.guarantees(runs, assume="quadratic")[["runs", "contradictions"]].to_numpy().tolist() == [[101, 13]]
    steep = ms.Problem(lambda x: 2 * x**2, mu=1, L=1, start=1.0, minimiser=0.0, name="quadratic")
    found = ms.guarantees(ms.scan(steep, "gd", step=[1e-9, 0.1, 0.5, 1, 2, 3]))
    assert found.iloc[:, 1:].to_numpy().tolist() == [
        ["descent: η < 2/L", "convex", 4, 2, 1],
        ["converges in the worst case", "strongly convex", 4, 2, 1],
    ]


def test_guarantees_lists_guarantees_per_method():
    methods = ["gd", "heavy_ball", "nesterov", "triple_momentum", "agd"]
    found = ms.guarantees(ms.scan("quadratic", methods, kappa=[4, 25], restart_every=[0, 10]))
    decided = found["guarantee"] == "converges in the worst case"
    assert found[decided]["runs"].tolist() == [2, 1, 2, 2]  # Polyak's tuning cycles at κ = 25, and AGD is not linear
    assert [(row.method, row.assumes, row.runs) for row in found[~decided].itertuples()] == [
        ("gd", "quadratic", 2),
        ("gd", "convex", 2),
        ("heavy_ball", "quadratic", 2),
        ("heavy_ball", "strongly convex", 1),
        ("nesterov", "quadratic", 2),
        ("nesterov", "strongly convex", 2),
        ("triple_momentum", "quadratic", 2),
        ("triple_momentum", "strongly convex", 2),
        ("agd", "convex", 2),
    ]
    assert not found["contradictions"].any()


def test_guarantees_excludes_noise_local_curvature_and_boundary():
    axes = {"noise": [0, 0.1], "max_iter": 100}
    assert ms.guarantees(ms.scan("lrp", "gd", **axes))["runs"].tolist() == [1, 1]
    assert ms.guarantees(ms.scan("lrp", "gd", **axes, over="noise")).empty
    assert ms.guarantees(ms.scan("rosenbrock", "gd", max_iter=100)).empty
    assert ms.guarantees(ms.scan("logistic", ["gd", "nesterov"]))["method"].tolist() == ["gd"]
    assert ms.guarantees(ms.scan("lrp", "gd", kappa=np.arange(2, 200), step_scale=2)).empty


def test_bad_input():
    runs = ms.scan("lrp", "gd")
    for call, message in [
        (lambda: ms.best_tuning(runs, by="kapa"), "Did you mean kappa"),
        (lambda: ms.best_tuning(runs.iloc[:0]), "empty"),
        (lambda: ms.best_tuning("folder"), "table from scan"),
        (lambda: ms.guarantees(runs[["method", "step"]]), "table from scan"),
        (lambda: ms.guarantees(runs, assume="smooth"), "assume"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
