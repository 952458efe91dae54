"""The headline, the table, the star and the command's summary name one tuning."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import momentumscan as ms
from momentumscan.bench.outcomes.thresholds import RECORD
from momentumscan.cli.summary import show_summary
from momentumscan.reports.html import page
from momentumscan.reports.html.summary import ScanSummary
from momentumscan.reports.html.thresholds import describe_thresholds


@pytest.fixture(autouse=True)
def figures(monkeypatch):
    """The axes of each figure, which is not rendered."""
    axes = []
    monkeypatch.setattr(page, "_render_figure", lambda figure: axes.append(figure.axes[0]) or {"png": b""})
    return axes


def make_runs(losses, **axes):
    runs = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
    runs = runs.assign(method="optax.adam", outcome="undecided", iterations=np.nan, loss=np.ravel(losses))
    runs.attrs = {"metrics": ["loss"], "measured": ["outcome", "iterations", "loss"], "over": []}
    runs.attrs |= {"axes": {name: len(values) for name, values in axes.items()}}
    runs.attrs |= {"seconds": {"run": 0, "compile": 0}, "engine": "XLA"}
    return runs


def write_report(results, output_directory):
    text = ms.report(results, output_directory).read_text("utf-8")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", text)).split())


def get_stars(figures):
    (stars,) = [line for ax in figures for line in ax.lines if line.get_marker() == "*"]
    return stars


def test_report_and_summary_name_the_same_tuning_in_a_tie(tmp_path, figures, capsys):
    runs = make_runs([[3, 1], [1, 1], [2, 4]], learning_rate=[0.01, 0.1, 1], b1=[0.5, 0.9])
    assert "at learning rate = 0.01 and b1 = 0.9. It is tied with 2 other tunings." in write_report(runs, tmp_path)
    assert get_stars(figures).get_xydata().tolist() == [[0.01, 0.9]]
    assert get_stars(figures).get_label() == "lowest, tied with 2 more"
    table = pd.read_csv(tmp_path / "tables/best-loss.csv")
    assert table[["learning_rate", "b1", "tie_count"]].to_numpy().tolist() == [[0.01, 0.9, 2]]
    show_summary(runs, None)
    assert "lowest loss 1 at learning_rate=0.01 b1=0.9, tied with 2 other tunings" in capsys.readouterr().out


@pytest.mark.parametrize("b1", [[0.5], [0.5, 0.9]])
def test_report_and_summary_rank_by_worst_start(tmp_path, figures, capsys, b1):
    losses = np.array([[0, 9], [5, 6], [8, 8]])[:, None] + np.arange(len(b1))[:, None]
    runs = make_runs(losses, learning_rate=[0.01, 0.1, 1], b1=b1, start=[1.0, 2.0])
    text = write_report(runs, tmp_path)
    assert "is 6 (the worst over start), at learning rate = 0.1" in text
    assert "over seeds" not in text
    assert get_stars(figures).get_xydata().tolist() == [[0.1, 0.5 if b1[1:] else 2]]
    show_summary(runs, None)
    assert "lowest loss 6 (the worst over start) at learning_rate=0.1" in capsys.readouterr().out


def test_value_map_takes_best_hidden_tuning_and_mean_over_seeds():
    losses = np.random.default_rng(0).random((3, 3, 2, 4))
    runs = make_runs(losses, learning_rate=[0.01, 0.1, 1], b1=[0.1, 0.5, 0.9], b2=[0.9, 0.99], seed=range(4))
    ax = ms.plot.value_map(runs, "learning_rate", "b1", ax=Figure().subplots())
    np.testing.assert_allclose(ax.collections[0].get_array().T, losses.mean(axis=3).min(axis=2))
    assert ax.get_legend().get_title().get_text() == "Each cell: the mean over seeds, at the best b2"


@pytest.mark.parametrize("axis", ["batch_size", "l2"])
def test_report_tunes_for_each_value_of_untuned_axis(tmp_path, figures, capsys, axis):
    runs = make_runs(np.ones(12), learning_rate=[0.01, 0.1, 1], **{axis: [1, 64]}, seed=[0, 1])
    runs["iterations"] = [50, 60, *[np.nan] * 8, 4, 5]
    runs["outcome"] = np.where(runs.iterations.isna(), "undecided", "converged")
    runs.attrs["settings"] = {"goal": "loss < 2"}
    text, name = write_report(runs, tmp_path), axis.replace("_", " ")
    assert f"at {name} = 1 is learning rate = 0.01, which needs at most 60 iterations" in text
    assert f"at {name} = 64 is learning rate = 1, which needs at most 5 iterations" in text
    assert get_stars(figures).get_xydata().tolist() == [[0.01, 1], [1, 64]]
    assert pd.read_csv(tmp_path / "tables/best-tuning.csv")["iterations mean"].tolist() == [55, 4.5]
    show_summary(runs, None)
    assert f"in at most 5 steps, at learning_rate=1 for {axis}=64" in capsys.readouterr().out


def test_report_maps_headline_case_of_hidden_axis(tmp_path, figures):
    losses = np.random.default_rng(0).random((3, 3, 2))
    runs = make_runs(losses, learning_rate=[0.01, 0.1, 1], b1=[0.1, 0.5, 0.9], batch_size=[1, 64])
    assert f"At batch size = 64, the lowest loss of Adam is {losses[..., 1].min():.4g}" in write_report(runs, tmp_path)
    ax = get_stars(figures).axes
    np.testing.assert_allclose(ax.collections[0].get_array().T, losses[..., 1])
    assert ax.get_legend().get_title().get_text() == "Each cell: for batch size = 64"


def test_report_and_summary_count_poor_stationary_points(tmp_path, capsys):
    runs = make_runs(np.zeros(6), learning_rate=[0.01, 0.1, 1], start=[0.0, 9.0]).drop(columns="loss")
    runs = runs.assign(outcome="converged", iterations=[80, 90, 8, 9, 1, 2])
    runs = runs.assign(value=[0, 3, 1e-9, 3 + 1e-9, 0.9, 3.1], first_value=[1, 5] * 3)
    runs.attrs |= {"metrics": [], "measured": ["outcome", "iterations", "value", "first_value"]}
    assert "Of the converged, 2 stopped at a poor stationary point." in write_report(runs, tmp_path)
    show_summary(runs, None)
    out = capsys.readouterr().out
    assert re.search(r"of them poor +2 ", out)
    assert "steps to converge: optax.adam 8 to 90" in out
    row_by_row = ScanSummary(lambda: (runs.iloc[[index]] for index in reversed(range(6))))
    assert row_by_row.methods["optax.adam"].poor == 2


def test_describe_thresholds_has_sentence_for_every_constant():
    text = describe_thresholds(RECORD)
    assert "must stay there for 8 + k/4 more steps" in text
    assert "=" not in text


def test_report_describes_thresholds_of_earlier_release(tmp_path):
    text = write_report(Path(__file__).parents[1] / "bench/store/stored/version-1", tmp_path)
    assert "must stay there for 8 + k/4 more steps" in text
    assert "stay =" not in text


def test_report_takes_worst_case_table(tmp_path, figures):
    table = ms.worst_case("heavy_ball", kappa=25, step_scale=[1, 2.7, 3.5], beta=[0.1, 0.5], rates=True)
    text = write_report(table, tmp_path)
    assert f"Of 6 tunings of heavy ball, {(table.verdict == 'converges').sum()} " in text
    assert len(figures) == 3
    assert pd.read_csv(tmp_path / "tables/best-tuning.csv").rate_high.tolist() == pytest.approx([table.rate_high.min()])
    with pytest.raises(ValueError, match="leave out metric"):
        ms.report(table, tmp_path, metric="period")


def test_summary_ranks_metric_of_long_scan_without_minimiser(monkeypatch, capsys):
    monkeypatch.setattr("momentumscan.reports.tunings.MAX_TUNINGS", 4)
    runs = make_runs([[0, 9], [5, 6], [8, 8]], learning_rate=[0.01, 0.1, 1], start=[1.0, 2.0])
    runs.attrs["measured"] += ["value", "first_value"]
    show_summary(runs.assign(value=1.0, first_value=2.0), None)
    assert "lowest loss 6 (the worst over start) at learning_rate=0.1" in capsys.readouterr().out
