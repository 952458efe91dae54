"""The ties and the confidence interval of `best_tuning`, against SciPy and in a simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import momentumscan as ms


def make_runs(scores, axes=("step", "seed")):
    """Return a row for each element of `scores`, whose dimensions are the `axes`."""
    runs = pd.MultiIndex.from_product(map(range, np.shape(scores)), names=axes).to_frame(index=False)
    return runs.assign(method="gd", outcome="undecided", iterations=np.nan, loss=np.ravel(scores))


@pytest.mark.parametrize("sign", [1, -1])
def test_best_tuning_without_ties_has_students_interval(sign):
    scores = sign * (np.random.default_rng(0).normal(size=(3, 5)) + np.array([[20], [0], [40]]))
    (best,) = ms.best_tuning(make_runs(scores), metric="loss", maximise=sign < 0).itertuples()
    assert (best.step, best.tie_count, best.seed_count) == (1, 0, 5)
    assert (best.ci_low, best.ci_high) == pytest.approx(stats.ttest_1samp(scores[1], 0).confidence_interval())


@pytest.mark.parametrize("sign", [1, -1])
def test_best_tuning_counts_ties_by_paired_test_and_widens_unfavourable_end(sign):
    random = np.random.default_rng(1)
    scores = random.normal(size=(30, 6)) + np.linspace(0, 4, 30)[:, None] + 10 * random.normal(size=6)
    (best,) = ms.best_tuning(make_runs(sign * scores), metric="loss", maximise=sign < 0).itertuples()
    winner = scores[int(best.step)]
    tie_count = (stats.ttest_rel(np.delete(scores, int(best.step), 0), winner[None], axis=1).pvalue >= 0.05).sum()
    assert 0 < tie_count < 29
    assert best.tie_count == tie_count
    test = stats.ttest_1samp(winner, 0)
    expected = test.confidence_interval().low, test.confidence_interval(1 - 0.05 / (tie_count + 1)).high
    assert (best.ci_low, best.ci_high) == pytest.approx(sorted(sign * np.array(expected)))


def test_best_tuning_interval_is_at_worst_start():
    scores = np.random.default_rng(2).normal(size=(2, 3, 4)) + np.array([[0, 50, 10], [90, 0, 0]])[..., None]
    (best,) = ms.best_tuning(make_runs(scores, ("step", "start", "seed")), metric="loss").itertuples()
    assert (best.ci_low, best.ci_high) == pytest.approx(stats.ttest_1samp(scores[0, 1], 0).confidence_interval())


def test_best_tuning_interval_of_iterations_ignores_unsafe_tunings():
    iterations = np.array([[10, 12, 17], [90, 95, 99], [10, 12, np.nan]])
    runs = make_runs(iterations).drop(columns="loss").assign(iterations=iterations.ravel())
    (best,) = ms.best_tuning(runs.assign(outcome=["converged"] * 8 + ["diverged"])).itertuples()
    assert (best.step, best.tie_count) == (0, 0)
    assert (best.ci_low, best.ci_high) == pytest.approx(stats.ttest_1samp(iterations[0], 0).confidence_interval())


@pytest.mark.parametrize("seed_count", [1, 3])
def test_best_tuning_counts_scores_equal_up_to_rounding(seed_count):
    scores = np.repeat([[0.3], [0.1 + 0.2], [0.3], [0.31], [np.nan]], seed_count, axis=1)
    best = ms.best_tuning(make_runs(scores), metric="loss")
    assert best.tie_count.tolist() == [2]
    assert ("ci_low" in best) == (seed_count > 1)


def test_best_tuning_without_winner_has_no_ties_or_interval():
    best = ms.best_tuning(make_runs(np.full((2, 3), np.nan)), metric="loss")
    assert best[["tie_count", "ci_low", "ci_high", "seed_count"]].isna().all(axis=None)


def test_best_tuning_rejects_metric_named_like_new_column():
    with pytest.raises(ValueError, match="duplicate column name 'ci_low'"):
        ms.best_tuning(make_runs(np.eye(2)).rename(columns={"loss": "ci_low"}), metric="ci_low")


@pytest.mark.parametrize("seed_count", [3, 10])
@pytest.mark.parametrize("spread", [0.01, 1, 5])
def test_best_tuning_interval_covers_true_mean(spread, seed_count):
    """Each κ is one experiment on 20 tunings, whose true means lie between 0 and `spread` standard deviations."""
    true_means = np.linspace(0, spread, 20)
    scores = np.random.default_rng(3).normal(size=(2000, 20, seed_count)) + true_means[:, None]
    best = ms.best_tuning(make_runs(scores, ("kappa", "step", "seed")), metric="loss")
    winners_mean = true_means[best.step.to_numpy(int)]
    assert ((best.ci_low <= winners_mean) & (winners_mean <= best.ci_high)).mean() > 0.92
    assert ((best.ci_low <= 0) & (best.ci_high >= 0)).mean() > 0.92
