"""Metrics, goals, `every` and `final`, against plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.datasets import load_breast_cancer

import momentumscan as ms

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(600, 4)), RNG.normal(size=600)
Y += X @ (1, -2, 0.5, 0)
TRAIN, TEST = (X[:400], Y[:400]), (X[400:], Y[400:])
START = {"w": np.zeros(4), "b": 0.0}


def compute_loss(p, data):
    return jnp.mean((data[0] @ p["w"] + p["b"] - data[1]) ** 2)


def compute_held_out_loss(p):
    return compute_loss(p, TEST)


def run_plain_loop(rate, steps):
    """Return the held-out loss at each step, and the last parameters."""
    optimiser, params = optax.adam(rate), jax.tree.map(jnp.asarray, START)

    def step(carry, _):
        update, state = optimiser.update(jax.grad(compute_loss)(carry[0], TRAIN), carry[1])
        return (optax.apply_updates(carry[0], update), state), (compute_held_out_loss(carry[0]), carry[0])

    return jax.lax.scan(step, (params, optimiser.init(params)), length=steps + 1)[1]


@pytest.fixture(scope="module")
def loops():
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(jax.vmap(lambda rate: run_plain_loop(rate, 100)))(np.array([0.001, 0.03, 0.1])))


OPTIONS = {"learning_rate": [0.001, 0.03, 0.1], "start": START, "metrics": {"held_out": compute_held_out_loss}}
PROBLEM = ms.Problem(compute_loss, data=TRAIN)


@pytest.mark.parametrize("every", [1, 7])
def test_scan_stops_at_the_first_measured_step_that_meets_the_goal(loops, every, tmp_path):
    options = OPTIONS | {"goal": "held_out < 1.3", "every": every, "max_iter": 100, "final": True}
    runs, (losses, params) = ms.scan(PROBLEM, optax.adam, **options), loops
    last_steps = [100, *(every * int(np.argmax(each[::every] < 1.3)) for each in losses[1:])]
    assert runs.outcome.tolist() == ["undecided", "converged", "converged"]
    assert runs.reason[0] == "falling"
    assert runs.iterations[1:].tolist() == runs.gradients[1:].tolist() == last_steps[1:]
    assert runs.held_out.tolist() == pytest.approx(losses[range(3), last_steps], rel=1e-10)
    assert runs[["x_1", "x_2", "x_3", "x_4"]].to_numpy() == pytest.approx(params["w"][range(3), last_steps], rel=1e-9)
    assert_frame_equal(ms.scan(PROBLEM, optax.adam, **options, out=tmp_path / "rows"), runs)
    with pytest.raises(ValueError, match="what is measured"):
        ms.scan(PROBLEM, optax.adam, **options | {"goal": "held_out < 1.4"}, out=tmp_path / "rows")
    cell = ms.scan(PROBLEM, optax.adam, **options, over="learning_rate").iloc[0]
    assert [cell.held_out_min, cell.held_out_mean, cell.held_out_max] == pytest.approx(
        runs.held_out.agg(["min", "mean", "max"]).tolist()
    )


def test_trace_records_metrics_without_iterates(loops):
    path = ms.trace(PROBLEM, optax.adam, **OPTIONS, steps=100, every=30, iterates=False)
    assert path.iteration[:5].tolist() == [0, 30, 60, 90, 100]
    assert "x_0" not in path
    assert path.held_out.tolist() == pytest.approx(loops[0][:, [0, 30, 60, 90, 100]].ravel(), rel=1e-10)


def test_scan_checks_a_gap_goal_through_the_last_step(Q):
    steps = [0.5, 0.1, 2, 3, 0]
    runs = ms.scan(Q, "gd", step=steps, start=[1, 0], goal="gap < 1e-6", max_iter=66)
    assert runs.outcome[::2].tolist() == ["converged", "converged", "cycle", "diverged", "undecided"]
    assert runs.iterations[[0, 2]].tolist() == [10, 66]
    assert set(runs.iterations[1::2]) == {0}
    assert runs.error[0] == 2.0**-10
    assert ms.scan(Q, "gd", step=steps, start=[1, 0], goal="gap < 1e-6", max_iter=65).outcome[2] == "undecided"


def test_scan_with_a_goal_reports_resting_at_a_distant_minimiser():
    distant = ms.Problem(lambda x: (x - 1e13) ** 2 / 2 + 1, minimiser=1e13)
    assert ms.scan(distant, "gd", step=0.5, start=1, max_iter=100, goal="value < 0.5").reason[0] == "resting"


def test_scan_rounds_iterations_up_to_a_multiple_of_every(Q):
    runs = ms.scan(Q, "gd", step=[0.5, 2, 3, 1e-9], every=10)
    assert runs.outcome.tolist() == ["converged", "cycle", "diverged", "undecided"]
    assert runs.iterations[0] == 30


def test_scan_measures_minibatches_at_growing_intervals_and_counts_their_share(engine):
    options = OPTIONS | {"batch_size": 8, "seed": range(3)}
    runs = ms.scan(PROBLEM, optax.adam, **options, max_iter=200, goal="held_out < 1.3")
    converged = runs.dropna(subset="iterations")
    measured_steps = [*range(32), *range(32, 64, 2), *range(64, 128, 4), *range(128, 201, 8)]
    path = ms.trace(PROBLEM, optax.adam, **options, steps=200, iterates=False)
    first = path[path.iteration.isin(measured_steps)].query("held_out < 1.3").groupby("run").first()

    assert runs.attrs["every"] == [None]
    assert len(converged) == 6
    assert converged.gradients.tolist() == pytest.approx(converged.iterations * 8 / 400)
    assert first.iteration.tolist() == converged.iterations.tolist()
    assert first.held_out.tolist() == pytest.approx(converged.held_out.tolist())


def test_scan_finds_the_critical_batch_size_with_the_default_interval():
    options = {"data": load_breast_cancer(return_X_y=True), "standardise": True, "intercept": True, "l2": 1e-3}
    options |= {"step": [0.1, 0.3, 1], "batch_size": [1, 4, 16, 64], "seed": range(4), "goal": "gap < 0.05"}
    means = ms.scan("logistic", "gd", **options).groupby(["batch_size", "step"]).iterations.mean()

    assert means.groupby("batch_size").min().tolist() == pytest.approx([205, 70.5, 13.25, 12.75], rel=0.25)


def test_scan_counts_minibatch_runs_precisely_without_a_stated_minimiser(engine):
    rows = np.random.default_rng(0).normal(size=(3000, 3))
    problem = ms.Problem(lambda w, data: jnp.mean((data @ w) ** 2) / 2, data=rows, start=np.ones(3))
    options = {"step": [0.2, 1e-4], "max_iter": 500}
    runs = ms.scan(problem, "gd", **options, batch_size=2)
    errors = ms.trace(problem, "gd", step=0.2, batch_size=2, steps=500, iterates=False).error

    assert runs.outcome.tolist() == ["converged", "undecided"]
    assert runs.iterations[0] == pytest.approx(np.flatnonzero(errors > 1e-8 * min(1, errors[0]))[-1] + 1, rel=1 / 16)


def test_scan_takes_none_as_the_full_batch():
    runs = ms.scan("logistic", "gd", l2=0.1, batch_size=[2, None], max_iter=500)

    assert runs.batch_size.tolist() == [2, pd.NA]
    assert runs.outcome.tolist() == ["undecided", "converged"]
    assert runs.iterations[1] == ms.scan("logistic", "gd", l2=0.1, max_iter=500).iterations[0]
    with pytest.raises(ValueError, match="batch_size must be a number"):
        ms.scan("logistic", "svrg", batch_size=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "value <= 1"}, "a name, < or >, and a number"),
        ({"goal": "valeu < 1"}, "Did you mean value"),
        ({"goal": "gap < 0.1"}, "needs the minimum or the minimiser"),
        ({"goal": "value < 1", "tol": 1e-3}, "replaces tol"),
        ({"every": 0}, "every"),
        ({"metrics": [abs]}, "must be a dict"),
        ({"metrics": {"step": jnp.sum}}, "duplicate column name 'step'"),
        ({"metrics": {"both": abs}}, "both must return one number"),
        ({"metrics": {"m": lambda x, y: x}}, "the metric m fails"),
    ],
)
def test_scan_rejects_invalid_goals_and_metrics(options, message):
    with pytest.raises(ValueError, match=message):
        ms.scan(lambda x: x @ x, "gd", step=0.1, start=(1, 2), **options)
