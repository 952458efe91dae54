"""Runs whose labels are easy to get wrong, each against a plain loop or a closed form, on both engines."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import momentumscan as ms
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.dynamics.dynamics import StepInputs
from momentumscan.bench.planning.plan import make_plan


class DecayingState(NamedTuple):
    x: jax.Array
    step: jax.Array


def test_scan_lets_growth_continue_when_the_state_adapts_the_step(engine, Q):
    def init(x, previous, p):
        return DecayingState(x, p.step)

    def step(state, oracle, p):
        return DecayingState(state.x - state.step * oracle.grad(state.x), 0.98 * state.step)

    run = ms.scan(Q, (init, step), step=10.0, max_iter=2000).iloc[0]

    assert np.abs(np.cumprod(1 - 10 * 0.98 ** np.arange(2000))).max() > 1e20
    assert run.outcome == "converged"


@pytest.mark.parametrize("scale", [1e15, 1e40])
def test_scan_follows_growth_to_a_distant_minimiser(engine, scale):
    runs = ms.scan(lambda x: x**4 / (4 * scale**2) - x**2 / 2, "gd", step=0.3, start=1.0, final=True)

    assert runs.outcome[0] == "converged"
    assert runs.x[0] == pytest.approx(scale, rel=1e-9)


def test_scan_finds_chaos_on_logistic_at_large_margins(engine):
    axes = {"step_scale": np.geomspace(10, 1000, 12), "beta": np.linspace(0, 0.9, 10)}
    runs = ms.scan("logistic", "heavy_ball", **axes)

    assert (runs.outcome == "chaotic").sum() >= 95


def test_scan_does_not_call_a_run_converged_that_ends_worse(engine):
    run = ms.scan(lambda x: -jnp.exp(-(x**2) / 2), "gd", step=100.0, start=1.0).iloc[0]

    assert (run.outcome, run.reason) == ("undecided", "worse")


def test_scan_finds_no_cycle_between_bursts(engine):
    optimiser = optax.rmsprop(2.358499771664051e17, decay=0.11777551079037242)
    runs = ms.scan(lambda x: 1e-20 * (x**4 / 4 - x**2 / 2), optimiser, start=0.21092224884146837, max_iter=2000)

    assert runs.outcome[0] != "cycle"


def test_crosscheck_agrees_on_equal_iterates_with_a_growing_counter(engine):
    options = {"learning_rate": 0.517947467923121, "b1": 0.0, "start": (0.5, 3.0), "max_iter": 1500}
    checked = ms.crosscheck(lambda x: jnp.sum(x - jnp.log(x)), optax.adam, **options)

    assert checked.agrees.all()


@pytest.mark.parametrize("as_data", [False, True])
def test_scan_converges_to_the_precision_of_a_float32_constant(engine, as_data):
    center = jnp.array([1.1, 2.3])
    value = (lambda x, data: jnp.sum((x - data) ** 2) / 2) if as_data else (lambda x: jnp.sum((x - center) ** 2) / 2)
    problem = ms.Problem(value, minimiser=(1.1, 2.3), start=(0.0, 0.0), data=center if as_data else None)
    run = ms.scan(problem, "gd", step=0.5).iloc[0]

    assert center.dtype == np.float32
    assert run.outcome == "converged"
    assert run.error == pytest.approx(np.linalg.norm(np.asarray(center, float) - (1.1, 2.3)), rel=1e-3)


def test_scan_reports_sam_at_its_last_synchronisation(engine):
    def make_sam():
        adversary = optax.chain(contrib.normalize(), optax.sgd(0.5))
        return contrib.sam(optax.sgd(2e-4), adversary, sync_period=3)

    run = ms.scan(lambda x: jnp.sum(x**2) / 2, make_sam, start=(1.0, 2.0)).iloc[0]

    assert run.value == pytest.approx(0.219, abs=5e-4)


def test_scan_rejects_schedule_free_without_momentum(engine, Q):
    with pytest.raises(ValueError, match="b1"):
        ms.scan(Q, contrib.schedule_free_sgd, learning_rate=0.1, b1=[0, 0.5])


def test_scan_rejects_a_method_whose_first_iterate_is_not_finite(engine, Q):
    with pytest.raises(ValueError, match="initial iterate is not finite"):
        ms.scan(Q, lambda b1: contrib.schedule_free_sgd(0.1, b1=b1), b1=[0, 0.5])


def test_scan_in_float32_finds_only_cycles_that_float64_has(engine):
    axes = {"step": np.geomspace(1e-5, 3e-3, 20), "beta": np.linspace(0, 0.95, 20)}
    with pytest.warns(UserWarning, match="different outcome in float64"):
        cycles = ms.scan("rosenbrock", "heavy_ball", dtype="float32", **axes).query("outcome == 'cycle'")
    step, beta = cycles.step.to_numpy(), cycles.beta.to_numpy()
    path = [np.tile([[-1.2], [1.0]], len(cycles))] * 2
    for _ in range(40_000):
        x, wall = path[-1][0], 200 * (path[-1][1] - path[-1][0] ** 2)
        gradient = np.array([2 * (x - 1) - 2 * x * wall, wall])
        path = [*path[-2:], path[-1] - step * gradient + beta * (path[-1] - path[-2])]

    assert set(cycles.period) == {2}
    assert np.abs(path[2] - path[0]).max() < 1e-9
    assert np.abs(path[2] - path[1]).max(axis=0).min() > 1e-3


@pytest.mark.parametrize("name", ["logistic", "lasso", "lrp", "lrp_2d", "rosenbrock", "worst_case"])
@pytest.mark.parametrize("size", [1e3, -1e30])
def test_closed_form_gradient_has_a_finite_derivative_far_out(name, size):
    (group,) = make_plan(name, "fista" if name == "lasso" else "gd", {}, Settings()).groups
    with group.settings.context():
        start, _, parameters = jax.tree.map(lambda rows: rows[0], group.batch(np.arange(1), 1))
        inputs, x = StepInputs(parameters, group.program.data, 0), size * (1 + np.abs(start))
        _, derivative = jax.jvp(lambda x: group.program.dynamics.gradient(x, inputs), (x,), (np.ones_like(x),))

    assert np.isfinite(derivative).all()


def test_worst_case_refuses_schedule_free_for_its_varying_weights():
    with pytest.raises(ValueError, match="change from step to step"):
        ms.worst_case(contrib.schedule_free_sgd, kappa=10, learning_rate=0.1)
