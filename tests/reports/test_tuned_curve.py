import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import momentumscan as ms

AXES = {"batch_size": [2, 16, None], "step_scale": [0.1, 0.5, 1], "seed": range(4), "goal": "gap < 0.05"}


@pytest.fixture(scope="module")
def runs():
    yield ms.scan("logistic", "gd", **AXES)
    plt.close("all")


@pytest.mark.parametrize("y", ["iterations", "gradients"])
def test_compare_draws_the_best_mean_and_its_interval_for_each_batch_size(runs, y):
    scores = runs[y].to_numpy(float).reshape(3, 3, 4)
    ranking = scores.max(axis=2) if y == "iterations" else scores.mean(axis=2)
    best = scores[range(3), ranking.argmin(axis=1)]
    ax = ms.plot.compare(runs, "batch_size", y, reduce="best")
    lows = [segment[0, 1] for segment in ax.collections[-1].get_segments()]

    assert ax.lines[0].get_ydata() == pytest.approx(best.mean(axis=1))
    assert lows == pytest.approx(best.mean(axis=1) - stats.t.ppf(0.975, 3) * stats.sem(best, axis=1))
    assert sorted(label.get_text() for label in ax.get_xticklabels()) == ["16", "2", "full"]


def test_compare_takes_a_best_tuning_table(runs):
    table = ms.best_tuning(runs, by="batch_size", metric="value")

    assert ms.plot.compare(table, "batch_size", "value").lines[0].get_ydata() == pytest.approx(table.value)
    with pytest.raises(ValueError, match="several rows share one batch_size"):
        ms.plot.compare(ms.best_tuning(runs, by=["batch_size", "step_scale"]), "batch_size")
    with pytest.raises(ValueError, match="needs x"):
        ms.plot.compare(runs, reduce="best")


def test_scan_command_stores_full_batch_rows_that_can_be_rerun(runs, cli):
    arguments = ["logistic", "gd", "batch_size=2,16,None", "step_scale=0.1,0.5,1", "seed=0:3:4", "--goal", "gap < 0.05"]

    assert cli("scan", *arguments, "--out", "stored").status == 0
    pd.testing.assert_frame_equal(ms.load("stored"), runs)
    assert np.array_equal(ms.scan("logistic", "gd", configs=runs, goal="gap < 0.05").iterations, runs.iterations)


def test_report_starts_with_tuned_curve(runs, tmp_path):
    text = ms.report(runs, tmp_path / "report").read_text()

    assert text.index("The iterations of the best tuning for each batch size") < text.index("</figcaption>")
    assert "at the full batch" in text
