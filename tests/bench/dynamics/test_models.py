"""Networks as their libraries build them: modules as the start, losses with aux, and keys for dropout."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import momentumscan as ms
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.dynamics.dynamics import StepInputs
from momentumscan.bench.planning.plan import make_plan

X = np.random.default_rng(0).normal(size=(6, 2))


def get_last_iterates(trajectory):
    return trajectory[trajectory.iteration == trajectory.iteration.max()].filter(regex=r"^x_\d").to_numpy()


def run_adamw_loop(loss, params, steps=3):
    optimiser = optax.adamw(0.1, weight_decay=0.5)
    state, grad = optimiser.init(params), jax.jit(jax.grad(loss))
    for _ in range(steps):
        update, state = optimiser.update(grad(params), state, params)
        params = optax.apply_updates(params, update)
    return ravel_pytree(params)[0]


def test_trace_trains_a_seeded_equinox_model_with_aux():
    eqx = pytest.importorskip("equinox")

    def make_model(seed, p=0.0):
        layers = [eqx.nn.Linear(2, 3, key=jax.random.key(seed)), eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(p)]
        return eqx.nn.Sequential(layers)

    def loss(model):
        return jnp.mean(((out := jax.vmap(model)(X)) - 1) ** 2), {"out": out}

    trajectory = ms.trace(loss, optax.adamw, step=0.1, weight_decay=0.5, start=make_model, seed=[3, 4], steps=3)
    with jax.enable_x64(True):
        models = [make_model(3), make_model(4)]
        params, rest = eqx.partition(models[1], eqx.is_inexact_array)
        expected = run_adamw_loop(lambda params: loss(eqx.combine(params, rest))[0], params)
    np.testing.assert_allclose(get_last_iterates(trajectory)[1], expected, rtol=1e-9)
    listed = ms.trace(loss, optax.adamw, step=0.1, weight_decay=0.5, start=models, steps=3)
    np.testing.assert_array_equal(get_last_iterates(listed), get_last_iterates(trajectory))
    with pytest.raises(ValueError, match="may differ only in their weights"):
        ms.trace(loss, "gd", step=0.1, start=[make_model(0), make_model(0, p=0.5)])


def test_trace_trains_a_flax_model_without_its_batch_statistics():
    nnx = pytest.importorskip("flax.nnx")
    model = nnx.Sequential(
        nnx.Linear(2, 2, rngs=(rngs := nnx.Rngs(0))), nnx.BatchNorm(2, use_running_average=True, rngs=rngs)
    )

    def loss(model):
        return jnp.mean((model(X) - 1) ** 2)

    graph, params, rest = nnx.split(model, nnx.Param, ...)
    expected = run_adamw_loop(lambda params: loss(nnx.merge(graph, params, rest)), params)
    trajectory = ms.trace(loss, optax.adamw, step=0.1, weight_decay=0.5, start=model, steps=3, dtype="float32")
    np.testing.assert_allclose(np.sort(get_last_iterates(trajectory)[0]), np.sort(expected), rtol=1e-4)


def apply_dropout(x, key):
    return x if key is None else x * jax.random.bernoulli(key, 0.25, x.shape)


def test_trace_draws_a_key_for_each_step_and_seed_and_measures_without_one():
    trajectory = ms.trace(
        lambda x, key: apply_dropout(x, key).sum(), "gd", step=1, start=(0, 0), seed=[0, 1], steps=2000
    )
    displacements = -trajectory[["x_0", "x_1"]].diff()[trajectory.iteration > 0].to_numpy().reshape(2, 2000, 2)
    assert set(displacements.flat) == {0, 1}
    assert displacements.mean() == pytest.approx(0.25, abs=0.02)
    assert abs(np.corrcoef(displacements[0].ravel(), displacements[1].ravel())[0, 1]) < 0.05
    assert (trajectory.value == trajectory.x_0 + trajectory.x_1).all()
    assert trajectory.random_key.all()


def test_is_deterministic_is_false_for_a_loss_with_a_required_key():
    (group,) = make_plan(lambda x, key: x * jax.random.normal(key), "gd", {"step": 1, "start": 1.0}, Settings()).groups
    assert not group.program.dynamics.is_deterministic(StepInputs({}, None, 0))


def test_trace_distinguishes_optional_numeric_and_random_keys():
    with pytest.raises(ValueError, match=r"random_key=True.*random_key=False"):
        ms.trace(lambda x, key=None: apply_dropout(x, key), "gd", step=1, start=0.0)
    both = ms.trace(
        lambda x, key=None: apply_dropout(x, key), "gd", step=1, start=0.0, random_key=[False, True], steps=100
    )
    assert both.x[both.iteration == 100].tolist() == [-100, pytest.approx(-25, abs=12)]
    assert ms.trace(lambda x, key: key * x, "gd", key=3, step=1, start=0.0, steps=1).x[1] == -3
    with pytest.raises(ValueError, match="random_key needs an unset argument"):
        ms.trace("lrp", "gd", random_key=True)
