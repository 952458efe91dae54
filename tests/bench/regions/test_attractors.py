import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import momentumscan as ms

STARTS = np.linspace(-5, 5, 1001)


def lrp_gradient(w):
    return np.where(w < 1, 25 * w, np.where(w < 2, w + 24, 25 * w - 24))


def test_attractors_finds_lrp_three_cycle_and_share():
    table = ms.attractors("lrp", "heavy_ball", start=STARTS)
    assert table[["attractor", "runs"]].to_numpy().tolist() == [[0, 877], [1, 124]]
    assert table["points"][0] == (0,)
    assert table["share"][1] == 124 / 1001
    np.testing.assert_allclose(table["points"][1], np.array([2592, 792, -2208]) / 1225, rtol=1e-10)


@pytest.mark.parametrize(
    ("step", "beta", "periods"), [(76 / 625, 0.9, [3, 7]), (361 / 2500, 0.9, [3, 8]), (0.148, 0.98, [3, 3, 5, 8, 13])]
)
def test_attractors_lists_each_cycle_once(step, beta, periods):
    table = ms.attractors("lrp", "heavy_ball", step=step, beta=beta, start=STARTS)
    cycles = table[(table["outcome"] == "cycle") & table["attractor"].notna()]
    assert cycles["period"].tolist() == periods
    assert table["share"].sum() == pytest.approx(1)
    assert len({round(max(points), 6) for points in cycles["points"]}) == len(periods)
    for x in map(np.array, cycles["points"]):
        np.testing.assert_allclose(np.roll(x, -1), x - step * lrp_gradient(x) + beta * (x - np.roll(x, 1)), atol=1e-9)


def test_basins_matches_plain_loop_over_start_and_previous():
    axes = {"step": [0.14, 0.148], "beta": 0.98, "start": STARTS[::50] + 0.013, "previous": STARTS[::50]}
    runs, table = ms.basins("lrp", "heavy_ball", **axes), ms.attractors("lrp", "heavy_ball", **axes)
    pd.testing.assert_frame_equal(runs.drop(columns="attractor"), ms.scan("lrp", "heavy_ball", **axes))
    assert runs.groupby(["step", "attractor"]).size().tolist() == table.dropna(subset="attractor")["runs"].tolist()
    x, previous, step = (runs[name].to_numpy() for name in ("start", "previous", "step"))
    for _ in range(4000):
        x, previous = x - step * lrp_gradient(x) + 0.98 * (x - previous), x
    points = runs.merge(table.dropna(subset="attractor"), "left", ["step", "attractor"])["points"]
    # Rounding decides a few long transients.
    assert np.mean([np.isclose(end, rows, atol=1e-8).any() for end, rows in zip(x, points, strict=True)]) > 0.98


def test_attractors_distinguishes_orbit_directions():
    def init(x, previous, p):
        return x, jnp.sign(x[0])

    def step(state, oracle, p):
        (x, y), direction = state
        return jnp.where(x**2 + y**2 == 1, jnp.stack([-direction * y, direction * x]), jnp.array([1.0, 0.0])), direction

    problem = ms.Problem(lambda x: x @ x, minimiser=(0.0, 0.0))
    table = ms.attractors(problem, (init, step), start_0=[-2, -1, 1, 2, 3], start_1=0)
    assert dict(zip(table["points"], table["runs"], strict=True)) == {
        ((1, 0), (0, 1), (-1, 0), (0, -1)): 3,
        ((1, 0), (0, -1), (-1, 0), (0, 1)): 2,
    }


def test_attractors_separates_local_minima():
    starts = np.linspace(-8.9, 8.9, 90)
    table = ms.attractors(lambda x: -jnp.cos(x), "gd", step=[0.5, 0.01], start=starts)
    np.testing.assert_allclose(np.ravel(table["points"].tolist()), [-2 * np.pi, 0, 2 * np.pi] * 2, atol=1e-9)
    assert table["runs"].tolist() == np.histogram(starts, np.pi * np.array([-3, -1, 1, 3]))[0].tolist() * 2
    assert table["attractor"].tolist() == [0, 1, 2] * 2


def test_attractors_merges_limits_at_flat_minimum():
    table = ms.attractors(lambda x: x**4, "gd", step=0.1, start=np.linspace(-1, 1, 90), tol=1e-2, max_iter=20_000)
    assert table["outcome"].eq("converged").sum() == 1


def test_attractors_reports_neutral_cycles_diverged_and_undecided_runs():
    table = ms.attractors("lrp", ["gd", "heavy_ball"], step=[0.08, 1, 1e-9], beta=0, start=[-0.5, 0.25, 0.5])
    for _, rows in table.groupby("method", observed=True):
        assert rows["outcome"].tolist() == ["cycle", "cycle", "diverged", "undecided"]
        assert rows["attractor"].fillna(-1).tolist() == [0, 1, 0, -1]
        assert rows["runs"].tolist() == [1, 2, 3, 3]
        assert rows["points"].tolist() == [pytest.approx((0.25, -0.25)), pytest.approx((0.5, -0.5)), (), ()]


def test_attractors_ignores_runs_sensitive_to_rounding():
    side = np.linspace(-2, 2, 41)
    table = ms.attractors("roots_of_unity", "heavy_ball", kappa=100, start_0=side, start_1=side)
    numbered = table.dropna(subset="attractor")
    assert numbered["period"].fillna(1).tolist() == numbered["points"].map(len).tolist() == [1, 3, 3]
    polygon = [[1, 0], [-0.5, 0.75**0.5], [-0.5, -(0.75**0.5)]]
    assert any(np.allclose(points, polygon) for points in numbered["points"])
    assert numbered["share"].sum() > 0.95


def test_attractors_and_basins_reject_invalid_arguments():
    with pytest.raises(ValueError, match="no over"):
        ms.basins("lrp", "gd", start=[1, 2], over="start")
    with pytest.raises(ValueError, match="share clashes"):
        ms.attractors(lambda x, share=1.0: share * x**2, "gd", step=0.1, start=1)
