import shlex

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import momentumscan as ms

REDUCTIONS = {"min": np.min, "max": np.max, "mean": np.mean, "sum": np.sum}
METRICS = {name: ms.running_metric(lambda x, iteration: jnp.cos(iteration) + jnp.tanh(x), name) for name in REDUCTIONS}
METRICS["last_step"] = ms.running_metric(lambda x, iteration: iteration, "max")


def compute_path(step, start, step_count):
    """Return gradient descent's finite iterates on x⁴/4 − x²/2."""
    path = [np.float64(start)]
    with np.errstate(all="ignore"):
        while len(path) <= step_count and np.isfinite(x := path[-1] - step * (path[-1] ** 3 - path[-1])):
            path.append(x)
    return np.array(path)


def assert_reductions_match(run, path, steps):
    for name, reduce in REDUCTIONS.items():
        assert run[name] == pytest.approx(reduce(np.cos(steps) + np.tanh(path[steps])), rel=1e-10)
    assert run.last_step == steps[-1]


@pytest.mark.parametrize("every", [1, 7])
def test_running_metric_equals_a_plain_loop(engine, every):
    runs = ms.scan(
        lambda x: x**4 / 4 - x**2 / 2, "gd", step=[0.3, 1.1, 9.0], start=0.4, max_iter=600, metrics=METRICS, every=every
    )

    assert runs.outcome.tolist() == ["converged", "cycle", "diverged"]
    for _, run in runs.iterrows():
        path = compute_path(run.step, 0.4, 600)
        assert_reductions_match(run, path, np.array([k for k in range(len(path)) if k % every == 0 or k == 600]))


def test_running_metric_ends_at_the_step_that_meets_the_goal(engine):
    steps = np.linspace(0.02, 0.5, 40)
    runs = ms.scan(lambda x: x**4 / 4 - x**2 / 2, "gd", step=steps, start=0.4, metrics=METRICS, goal="value < -0.249")

    assert (runs.iterations % 8 == 0).any()  # at the end of a block
    for _, run in runs.iterrows():
        path = compute_path(run.step, 0.4, 600)
        assert_reductions_match(run, path, np.arange(np.argmax(path**4 / 4 - path**2 / 2 < -0.249) + 1))


def test_running_metric_leaves_the_labels_unchanged():
    axes = {"kappa": [5, 25, 400], "start": np.linspace(-5, 5, 101), "step_scale": [1, 2.8, 5], "max_iter": 2000}
    plain = ms.scan("lrp", "heavy_ball", **axes)
    runs = ms.scan("lrp", "heavy_ball", **axes, metrics={"peak": ms.running_metric(abs, "max")})

    assert {"converged", "cycle", "diverged"} <= set(plain.outcome)
    pd.testing.assert_frame_equal(runs[["outcome", "iterations", "period"]], plain[["outcome", "iterations", "period"]])


def test_running_metric_is_reduced_over_an_axis_and_stored_by_the_command(cli, tmp_path):
    (tmp_path / "metrics.py").write_text("def size(x):\n    return abs(x)\n")
    words = "scan lrp gd step=0.01 start=0.25,0.5 --max-iter 2 --over start --metric sum:metrics.py:size --out stored"
    ran, stored = cli(*words.split()), ms.load("stored")

    assert ran.status == 0
    assert stored[["size_min", "size_max"]].values.tolist() == [[0.578125, 1.15625]]
    assert "size=sum:metrics.py:size" in shlex.split(stored.attrs["command"])
    assert cli(*words.replace("sum:", "min:").split()).status == 2


def test_running_metric_rejects_an_unknown_reduction_and_a_goal(Q):
    with pytest.raises(ValueError, match="reduce must be"):
        ms.running_metric(abs, "median")
    with pytest.raises(ValueError, match="names a running metric"):
        ms.scan(Q, "gd", metrics={"size": ms.running_metric(abs)}, goal="size < 1")


def test_running_metric_keeps_a_sum_of_zero_when_the_run_overflows():
    metrics = {"zero": ms.running_metric(lambda x: 0 * x, "sum"), "undefined": ms.running_metric(lambda x: x * jnp.nan)}
    run = ms.scan(lambda x: x**4 / 4, "gd", step=9.0, start=2.0, metrics=metrics).iloc[0]

    assert (run.outcome, run.zero) == ("diverged", 0)
    assert np.isnan(run.undefined)
