"""Which steps are searched for chaos, and Adam's `chaotic` labels against Lyapunov exponents in plain NumPy."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import momentumscan as ms
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.planning.plan import make_plan

STEPS, COPIES = 2000, 16


def rosenbrock(x, b=10.0):
    return (1 - x[0]) ** 2 + b * (x[1] - x[0] ** 2) ** 2


def step_adam(state, k, b, step, b1, b2=0.999):
    x, m, v = state
    valley_gradient = 2 * b * (x[1] - x[0] ** 2)
    grad = np.array([2 * (x[0] - 1 - x[0] * valley_gradient), valley_gradient])
    m, v = b1 * m + (1 - b1) * grad, b2 * v + (1 - b2) * grad**2
    return np.array([x - step * m / (1 - b1**k) / (np.sqrt(v / (1 - b2**k)) + 1e-8), m, v])


def compute_log_growth(runs):
    """Return the log growth of a random tangent from step STEPS to 2 × STEPS, for copies of each run.

    Rounding decides a chaotic run's path, so the copies start a few units in the last place apart.
    """
    rng = np.random.default_rng(0)
    p = [runs[name].to_numpy()[:, None] for name in ("b", "step", "b1")]
    state = np.zeros((3, 2, len(runs), COPIES))
    state[0] = np.reshape([-1.2, 1.0], (2, 1, 1)) * rng.normal(1, 1e-15, state[0].shape)
    for k in range(1, STEPS + 1):
        state = step_adam(state, k, *p)
    tangent, growth = rng.normal(size=state.shape), 0
    for k in range(STEPS + 1, 2 * STEPS + 1):
        after = step_adam(state + 1e-30j * tangent, k, *p)  # a complex step differentiates without cancellation
        length = np.sqrt((after.imag**2).sum(axis=(0, 1))) / 1e-30
        state, tangent, growth = after.real, after.imag / (1e-30 * length), growth + np.log(length)
    return growth


def test_scan_labels_adam_chaotic_only_with_a_positive_exponent():
    axes = {"b": np.geomspace(1, 100, 10), "step": np.geomspace(1e-3, 0.1, 20), "b1": np.linspace(0, 0.99, 10)}
    runs = ms.scan(rosenbrock, optax.adam, **axes, start=(-1.2, 1.0), max_iter=STEPS)
    growth = compute_log_growth(runs.query("outcome == 'chaotic'"))
    assert len(growth) >= 10
    assert (growth.mean(axis=1) > 0).all()
    assert np.median(growth) > 20  # the threshold of the label, on the run's own trajectory

    # As a control, runs with small steps move slowly and their tangents barely grow.
    slow = runs.query("step < 0.0011 and b == 100")
    assert slow["outcome"].eq("undecided").all()
    assert compute_log_growth(slow).max() < 10


@pytest.mark.parametrize(
    "problem, method, options, affine",
    [
        ("quadratic", "heavy_ball", {}, True),
        ("quadratic", "nesterov", {"dim": 20}, True),
        (lambda x: jnp.sum((x - 3) * x[::-1]), optax.sgd, {"step": 0.1, "momentum": 0.5, "start": (1.0, 2.0)}, True),
        ("lrp", "heavy_ball", {}, False),
        ("quadratic", "agd", {"restart": "gradient"}, False),
        ("quadratic", optax.adam, {"step": 0.1}, False),
        (lambda x: x**3, "gd", {"step": 0.1, "start": 1.0}, False),
        (lambda x: jnp.log(x), "gd", {"step": 0.1, "start": 1.0}, False),
        (lambda x: x * x.astype(int), "gd", {"step": 0.1, "start": 1.0}, False),
    ],
)
def test_make_plan_detects_affine_steps(problem, method, options, affine):
    (group,) = make_plan(problem, method, options, Settings()).groups
    assert group.program.dynamics.dependencies.is_affine == affine
