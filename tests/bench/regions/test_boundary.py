import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import momentumscan as ms

STARTS = np.linspace(-5, 5, 2001)


@pytest.fixture(scope="module")
def stability():
    return ms.boundary("quadratic", "heavy_ball", along="step", within=(0, 5), beta=np.linspace(0, 0.98, 50))


def test_heavy_ball_s_limit_on_quadratics_is_bracketed(stability):
    limit = 2 * (1 + np.linspace(0, 0.98, 50))
    assert ((stability.low < limit) & (limit < stability.high) & (stability.high - stability.low < 0.01)).all()
    assert set(zip(stability.fails, stability.outcome, strict=True)) == {("above", "diverged")}
    assert "step" not in stability


@given(st.floats(0, 0.9), st.floats(1e-6, 0.5), st.floats(4, 1000), st.integers(2, 40), st.integers(500, 5000))
def test_undecided_runs_widen_a_bracket_and_never_move_it(beta, low, high, resolution, max_iter):
    options = {"beta": beta, "kappa": 2, "max_iter": max_iter}
    edges = ms.boundary("quadratic", "heavy_ball", along="step", within=(low, high), resolution=resolution, **options)
    ((low, high),) = edges[["low", "high"]].to_numpy()
    assert low < 2 * (1 + beta) <= high
    ends = ms.scan("quadratic", "heavy_ball", step=[low, high], **options).outcome
    assert ends.tolist() == ["converged", edges.outcome[0]]


def test_a_ragged_edge_is_where_failure_begins():
    """The cycle is born at 21.4265. Its thin basin holds a start from 21.433, none at 21.44, and one at 21.442."""
    for within in ((2, 100), (1.5, 1000), (20, 26)):
        edges = ms.boundary("lrp", "heavy_ball", along="kappa", within=within, start=STARTS)
        assert 21.4265 < edges.low.item() < edges.high.item() < 21.435
    assert not {"start", "kappa", "step", "beta"} & set(edges)


def test_along_the_start_the_edges_are_the_strip_s():
    edges = ms.boundary("lrp", "heavy_ball", along="start", within=(3, 4), edge_error=1e-10)
    strip = ms.failure_strip("lrp", "heavy_ball", start=(3, 4), exact=True)
    assert edges.fails.tolist() == ["above", "below"]
    np.testing.assert_allclose([edges.high[0], edges.low[1]], [strip.low.item(), strip.high.item()], atol=2e-10, rtol=0)


def test_starts_are_pooled_unless_over_says_otherwise():
    options = {"along": "kappa", "within": (20, 26), "start": [3.3, 1.0, 0.0]}
    pooled, apart = (ms.boundary("lrp", "heavy_ball", over=over, **options) for over in (None, []))
    assert set(apart.start) == {3.3, 1.0} and apart.attrs["sets"] == 3
    assert pooled.low[0] == pytest.approx(apart.low.min(), abs=1e-5)


def test_a_rule_follows_the_parameter_in_a_matrix_s_eigenbasis():
    edges = ms.boundary("quadratic", "gd", matrix=[[3.0, 1.0], [1.0, 3.0]], along="step_scale", within=(0.1, 3))
    assert 1.99 < edges.low.item() < 2 <= edges.high.item() < 2.01


def test_a_whole_parameter_takes_whole_values():
    options = {"step": 1.4, "kappa": 2, "max_iter": 5000}
    edges = ms.boundary("quadratic", "agd", along="restart_every", within=(1, 1000), **options)
    ends = ms.scan("quadratic", "agd", restart_every=edges[["low", "high"]].iloc[0], **options).outcome
    assert ends.tolist() == ["converged", "diverged"]


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("gd", {"along": "step", "within": (3, 1)}, "within must be a range"),
        ("gd", {"along": "step", "within": (-1, 1)}, "step must be in"),
        ("gd", {"along": "stpe", "within": (1, 3)}, "Did you mean step"),
        ("gd", {"along": "step", "within": (1, 3), "step": 1}, "within gives its range"),
        ("gd", {"along": "step", "within": (1, 3), "over": "step"}, "cannot pool step"),
        ("gd", {"along": "start", "within": (1, 3)}, "start_0"),
        ("gd", {"along": "dim", "within": (2, 9)}, "compiled apart"),
        (["heavy_ball", "gd"], {"along": "beta", "within": (0, 1)}, "gd has no parameter beta"),
    ],
)
def test_bad_requests_are_named(method, options, words):
    with pytest.raises(ValueError, match=words):
        ms.boundary("quadratic", method, **options)


def test_the_recorded_command_repeats_the_table(stability, cli):
    assert cli(*shlex.split(stability.attrs["command"])[1:], "--out", "edges.parquet").status == 0
    pd.testing.assert_frame_equal(pd.read_parquet("edges.parquet"), stability)
    assert "no edge" in cli("boundary", "quadratic", "heavy_ball", "--along", "step", "--within", "0.1:1").out
    assert "low:high" in cli("boundary", "quadratic", "heavy_ball", "--along", "step", "--within", "0:1:9").err


def test_the_curve_lies_on_a_map_either_way_round_and_breaks_where_it_has_no_edge(stability):
    runs = ms.scan("quadratic", "heavy_ball", step=[1, 2, 3], beta=[0.1, 0.5])
    middle = ((stability.low + stability.high) / 2).where(stability.index != 7)
    for x, y in (("step", "beta"), ("beta", "step")):
        ax = ms.plot.failure_map(runs, x=x, y=y)
        limits = ax.axis()
        curve = dict(zip((x, y), ms.plot.boundary(stability.drop(7), ax=ax).lines[-1].get_data(), strict=True))
        np.testing.assert_array_equal([curve["step"], curve["beta"]], [middle, stability.beta])
        assert ax.axis() == limits
    with pytest.raises(ValueError, match="shows another"):
        ms.plot.boundary(stability, ax=ms.plot.compare(runs, x="step"))


def compute_flat_valley(x):
    return (x[0] ** 2 + 1e-6 * x[1] ** 2) / 2


def test_boundary_finds_an_edge_beside_undecided_runs(engine):
    edges = ms.boundary(compute_flat_valley, "gd", along="step", within=(0.1, 3), start=(1.0, 1.0))

    assert edges[["fails", "outcome"]].values.tolist() == [["above", "diverged"]]
    assert edges.low.item() == pytest.approx(2, abs=1e-3)
    assert edges.high.item() == pytest.approx(2, abs=1e-2)


def test_boundary_with_a_goal_separates_runs_that_meet_it(cli):
    options = {"along": "step", "within": (0.01, 3), "start": (1.0, 0.0), "max_iter": 100}
    edges = ms.boundary(compute_flat_valley, "gd", **options, goal="value < 1e-4")
    contraction = 2e-4 ** (1 / 200)

    assert edges[["fails", "outcome"]].values.tolist() == [["below", "undecided"], ["above", "undecided"]]
    assert edges.low.tolist() == pytest.approx([1 - contraction, 1 + contraction], abs=1e-6)
    assert "above" in cli("boundary", "quadratic", "gd", "--along", "step", "--within", "1:3", "--goal", "gap<0.1").out
