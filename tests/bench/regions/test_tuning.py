"""Which parameters are tuned, and by what a tuning is ranked."""

import itertools

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import momentumscan as ms


def hand_made(**columns):
    return pd.DataFrame({"method": "gd", **columns})


def test_all_of_a_factorys_parameters_are_tuned(Q, tmp_path):
    def clipped(learning_rate, momentum):
        return optax.chain(optax.clip(10.0), optax.sgd(learning_rate, momentum))

    runs = ms.scan(Q, clipped, learning_rate=[0.5, 1.5, 5], momentum=[0.1, 0.5, 1.2], max_iter=300)
    fastest = runs.loc[runs.iterations.idxmin()]
    (best,) = ms.best_tuning(runs).itertuples()
    assert (best.step, best.momentum, best.iterations_max) == (fastest.step, fastest.momentum, fastest.iterations)
    assert (best.tunings, best.safe_tunings, best.ranked_by) == (9, 4, "iterations")


def test_a_bare_pair_is_tuned_in_all_that_is_not_the_problems():
    pair = (lambda x, previous, p: x, lambda x, oracle, p: x - p.h * oracle.grad(x))
    (best,) = ms.best_tuning(ms.scan("lrp", pair, kappa=[2, 4], start=-1, h=[0.1, 1 / 3, 3]), by=None).itertuples()
    assert (best.h, best.runs, best.tunings) == (1 / 3, 2, 3)


def test_an_optimiser_of_optax_contrib_is_tuned_with_or_without_its_record(Q):
    runs = ms.scan(Q, optax.contrib.momo, learning_rate=[0.1, 1], beta=[0.1, 0.5], max_iter=300)
    assert ms.best_tuning(runs)["tunings"].tolist() == [4]
    runs.attrs = {}
    assert ms.best_tuning(runs)["tunings"].tolist() == [4]


@pytest.mark.parametrize("hard", [{"step": [0.1, 0.5]}, {"step": [0.05, 0.25]}, {"step": 0.1}])
@pytest.mark.parametrize("extra", [{}, {"step_scale": [0.1, 0.5]}])
@pytest.mark.parametrize("kappa", [{}, {"kappa": 25}])
def test_a_tuning_must_work_on_all_the_problems_of_a_joined_table(hard, extra, kappa):
    easy = hand_made(problem="easy", **kappa, **extra, step=[0.1, 0.5], outcome="converged", iterations=[90, 27])
    other = hand_made(problem="hard", **extra, **hard, outcome=["undecided"] * 2, iterations=np.nan)
    (best,) = ms.best_tuning(pd.concat([easy, other])).itertuples()
    assert best.safe_tunings == 0 and pd.isna(best.step) and pd.isna(best.ranked_by)
    assert ms.best_tuning(pd.concat([easy, other]), by="problem")["safe_tunings"].tolist() == [2, 0]


def test_a_joined_table_knows_which_parameters_follow_the_problem():
    tables = [ms.scan("lrp", "heavy_ball", kappa=kappa, beta=[0.1, 0.5]) for kappa in (3, 4)]
    tables = [table.assign(problem=f"lrp {table.kappa[0]}").drop(columns="kappa") for table in tables]
    (best,) = ms.best_tuning(pd.concat(tables)).itertuples()
    assert (best.tunings, best.runs) == (2, 2) and pd.isna(best.step)
    assert best.iterations_max == pd.concat(tables).groupby("beta").iterations.max().min()


def test_a_metric_is_averaged_over_seeds_and_taken_at_its_worst_over_the_rest():
    random = np.random.default_rng(0)
    runs = pd.DataFrame(itertools.product(range(12), range(3), range(4)), columns=["step", "start", "seed"])
    runs = runs.assign(method="gd", outcome="undecided", iterations=np.nan, note=random.random(len(runs)))
    runs["accuracy"] = random.random(len(runs)) + (runs.step >= 10)
    runs.loc[runs.index[runs.step == 10][0], "accuracy"] = np.nan
    runs.loc[runs.index[runs.step == 11][0], "outcome"] = "diverged"
    means = runs.accuracy.to_numpy().reshape(12, 3, 4)[:10].mean(axis=2)
    (most,) = ms.best_tuning(runs, metric="accuracy", maximise=True).itertuples()
    assert (most.step, most.accuracy) == pytest.approx((means.min(axis=1).argmax(), means.min(axis=1).max()))
    (least,) = ms.best_tuning(runs, metric="accuracy").itertuples()
    assert (least.step, least.accuracy) == pytest.approx((means.max(axis=1).argmin(), means.max(axis=1).min()))
    assert most.ranked_by == "accuracy" and pd.isna(most.iterations_max)


@pytest.mark.parametrize(("over", "steps"), [(["seed"], [1, 3]), (["start"], [2, 1])])
def test_a_cell_gives_its_mean_over_seeds_and_otherwise_its_worst_run(over, steps):
    counts = {"converged": 0, "cycle": 0, "diverged": 0, "chaotic": 0, "undecided": 4}
    cells = hand_made(step=[1, 2, 3], runs=4, **counts, iterations_mean=np.nan, iterations_max=np.nan)
    cells = cells.assign(loss_min=[3, 2, 1], loss_mean=[4, 5, 6], loss_max=[8, 7, 9])
    cells.attrs = {"over": over}
    assert [ms.best_tuning(cells, metric="loss", maximise=most).step[0] for most in (False, True)] == steps


def test_a_dead_end_never_wins():
    # From each start its own well is the best known; the longest step is quickest, but leaves the second well.
    runs = hand_made(
        step=[0.1, 0.1, 1, 1, 5, 5], start=[0, 9] * 3, outcome="converged", iterations=[80, 90, 8, 9, 1, 2]
    )
    runs = runs.assign(value=[0, 3, 1e-9, 3 + 1e-9, 0, 3.1], first_value=[1, 5] * 3)
    (best,) = ms.best_tuning(runs).itertuples()
    assert (best.step, best.safe_tunings, best.ranked_by) == (1, 2, "iterations")
    assert ms.best_tuning(runs[runs.columns[::-1]]).step.tolist() == [1]
    assert ms.best_tuning(runs.drop(columns=["value", "first_value"])).step.tolist() == [5]
    runs.loc[:3, ["outcome", "iterations"]] = "undecided", None
    (best,) = ms.best_tuning(runs).itertuples()
    assert (best.step, best.value, best.safe_tunings, best.ranked_by) == (0.1, 3, 0, "value")
    blown = runs.assign(outcome="undecided", iterations=np.nan, value=runs.first_value * 9, reason="worse")
    assert ms.best_tuning(blown)[["step", "value", "ranked_by"]].isna().all(axis=None)


def test_a_metric_that_is_not_there():
    runs = hand_made(step=[1], outcome="converged", iterations=3, error=0.0)
    for given, message in [({"metric": "eror"}, "Did you mean error"), ({"metric": "outcome"}, "numeric column")]:
        with pytest.raises(ValueError, match=message):
            ms.best_tuning(runs, **given)
    with pytest.raises(ValueError, match="maximise needs metric"):
        ms.best_tuning(runs, maximise=True)


def test_a_run_that_met_its_goal_is_no_dead_end():
    runs = hand_made(step=[0.1, 1], outcome=["converged"] * 2).assign(value=[0.1, 0.5], first_value=1.0)
    runs["iterations"], runs.attrs["settings"] = pd.array([80, 8], "Int32"), {"goal": "accuracy > 0.9"}
    assert ms.best_tuning(runs)[["step", "ranked_by"]].to_numpy().tolist() == [[1, "iterations"]]


def test_a_network_whose_units_have_all_died_is_not_the_best():
    random = np.random.default_rng(0)
    X = random.normal(size=(64, 30))
    X, y = X + 1, (X @ random.normal(size=30) > 0).astype(float)
    start = {
        "W": random.normal(size=(30, 8)) / 30**0.5,
        "b": np.zeros(8),
        "v": random.normal(size=8) / 8**0.5,
        "c": 0.0,
    }

    def loss(w):
        return optax.sigmoid_binary_cross_entropy(jax.nn.relu(X @ w["W"] + w["b"]) @ w["v"] + w["c"], y).mean()

    for over in (None, "start"):
        runs = ms.scan(loss, "heavy_ball", step=[0.1, 0.5, 1, 5], beta=[0, 0.9], start=start, max_iter=1000, over=over)
        (best,) = ms.best_tuning(runs).itertuples()
        assert (best.step, best.beta, best.ranked_by) == (0.5, 0.9, "value") and best.value < 1e-3
    guessing = -np.log(y.mean()) * y.mean() - np.log(1 - y.mean()) * (1 - y.mean())
    assert runs.value_max[runs.converged == 1].tolist() == pytest.approx([guessing] * 2)
