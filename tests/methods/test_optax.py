"""optax's optimisers against the loops that their users write."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from optax import contrib

import momentumscan as ms
from momentumscan.bench.check.counterpart import find_counterpart
from momentumscan.bench.check.reference import Objective
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.dynamics.dynamics import StepInputs
from momentumscan.bench.planning.plan import make_plan

DATA = np.random.default_rng(0).normal(size=(5, 2))
START = {"w": np.array([[1.0, -0.5], [0.3, 2.0]])}
PROBLEM = ms.Problem(lambda p, data: jnp.mean(jnp.cosh(data @ p["w"] / 2 - 1)), data=DATA, start=START)

WITH_LOOPS = ("lbfgs", "sophia", "muon", "galore", "dpsgd")  # which would be compiled again at every eager step
SGD = optax.sgd(0.1, 0.5)
REQUIRED_ARGUMENTS = {
    **dict.fromkeys(("learning_rate", "noise_multiplier", "l2_norm_clip", "slow_step_size"), 0.1),
    **dict.fromkeys(("optimizer", "base_optimizer", "fast_optimizer"), SGD),
    "adv_optimizer": optax.chain(contrib.normalize(), optax.sgd(0.05)),
    "sync_period": 2,
}


def list_factories():
    """Return all that optax exports which takes a learning rate or wraps an optimiser."""
    exported = vars(optax) | vars(contrib)
    functions = {
        name: function for name, function in exported.items() if inspect.isfunction(getattr(function, "func", function))
    }
    marker_arguments = {"learning_rate", "max_learning_rate", "base_optimizer", "fast_optimizer", "adv_optimizer"}
    return [
        pytest.param(factory, id=name)
        for name, factory in sorted(functions.items())
        if marker_arguments & set(inspect.signature(factory).parameters) and not name.startswith(("_", "scale_by"))
    ]


def run_plain_loop(optimiser, name, steps):
    """Yield the parameters that optax's documentation says to evaluate."""

    def loss(params, data=DATA):
        return PROBLEM.value(params, data)

    params = jax.tree.map(jnp.asarray, START)
    params = optax.LookaheadParams.init_synced(params) if name == "lookahead" else params
    state = optimiser.init(params)

    def step(params, state):
        value, grad = value_and_grad(getattr(params, "fast", params), DATA)
        extra = {"value": value, "grad": grad, "value_fn": loss} | ({"obj_fn": loss} if name == "sophia" else {})
        if name == "dpsgd":
            grad = jax.vmap(jax.grad(loss), (None, 0))(params, DATA[:, None])
        extra = {} if name == "sam" else extra
        update, state = optax.with_extra_args_support(optimiser).update(grad, state, params, **extra)
        return optax.apply_updates(params, update), state

    step = jax.jit(step) if name in WITH_LOOPS else step
    for _ in range(steps):
        params, state = step(params, state)
        eval_params = contrib.schedule_free_eval_params(state, params) if "schedule_free" in name else params
        eval_params = state.cache if name == "sam" and state.steps_since_sync else eval_params
        yield ravel_pytree(getattr(eval_params, "slow", eval_params))[0]


value_and_grad = jax.jit(jax.value_and_grad(PROBLEM.value))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("factory", list_factories())
def test_from_optax_matches_plain_loop_for_every_factory(factory, request):
    arguments = inspect.signature(factory).parameters
    kwargs = {
        name: REQUIRED_ARGUMENTS[name]
        for name, a in arguments.items()
        if a.default is a.empty or name == "learning_rate"
    }
    kwargs |= {"key": 3} if "key" in arguments else {}
    (group,) = make_plan(PROBLEM, factory, kwargs, Settings()).groups
    with group.settings.use_jax_config():  # stepped outside any engine, so that little is compiled
        start, _, p = jax.tree.map(lambda rows: jnp.asarray(rows[0]), group.get_batch(np.arange(1), 1))
        dynamics, inputs = group.program.dynamics, StepInputs(p, jnp.asarray(DATA), jnp.int32(0))
        state = dynamics.init(start, start, inputs)
        step = jax.jit(dynamics.step) if request.node.callspec.id in WITH_LOOPS else dynamics.step
        for expected in run_plain_loop(factory(**kwargs), request.node.callspec.id, 3):
            state = step(state, inputs)
            np.testing.assert_allclose(dynamics.get_iterate(state, inputs), expected, rtol=1e-7)


def make_warmup_adam(peak, warmup_steps=2):
    rate = optax.warmup_cosine_decay_schedule(0, peak, warmup_steps, 6, 0.01)
    return optax.chain(optax.clip_by_global_norm(1), optax.adam(rate))


def make_decaying_sgd(decay_rate):
    return optax.sgd(optax.exponential_decay(0.5, 2, decay_rate, end_value=0.3))


@pytest.mark.parametrize(
    ("factory", "axes"),
    [
        (make_warmup_adam, {"peak": [0, 0.1, 0.3]}),
        (make_decaying_sgd, {"decay_rate": [0, 0.5, 1.5]}),
        (contrib.prodigy, {"betas": [(0.9, 0.99), (0.8, 0.999)]}),
    ],
)
def test_from_optax_scans_arguments_that_optax_branches_on(factory, axes):
    path = ms.trace(PROBLEM, factory, steps=5, **axes)
    with jax.enable_x64(True):
        for run, indices in enumerate(np.ndindex(*map(len, axes.values()))):
            kwargs = {name: values[i] for (name, values), i in zip(axes.items(), indices, strict=True)}
            rows = path[path.run == run]
            assert all(rows[name].iloc[0] in (value, str(value)) for name, value in kwargs.items())
            expected = list(run_plain_loop(factory(**kwargs), "", 5))
            np.testing.assert_allclose(rows.filter(like="x_")[1:], expected, atol=1e-6)  # optax's counts give float32


def test_make_plan_groups_only_by_static_optax_arguments():
    plan = make_plan(PROBLEM, make_warmup_adam, {"peak": [0, 0.1, 0.3], "warmup_steps": [1, 3]}, Settings())
    assert [group.grid.fixed["warmup_steps"] for group in plan.groups] == [1, 3]


def test_from_optax_uses_seed_as_noise_key(Q):
    runs = ms.trace(Q, optax.noisy_sgd, step=0.5, seed=[0, 7], steps=3).query("iteration == 3")
    with jax.enable_x64(True):
        for seed, value in zip(runs.seed, runs.value, strict=True):
            optimiser, x = optax.noisy_sgd(0.5, key=seed), jnp.asarray(1.0, float)
            state = optimiser.init(x)
            for _ in range(3):
                update, state = optimiser.update(x, state)
                x += update
            assert value == pytest.approx(float(x) ** 2 / 2, rel=1e-6)


def test_counterpart_reports_optax_eval_params(Q):
    both = {"slow": optax.lookahead(SGD, 3, 0.5), "free": contrib.schedule_free_sgd(0.5)}
    for group in make_plan(Q, both, {}, Settings()).groups:
        with group.settings.use_jax_config():
            reference, dynamics, inputs = find_counterpart(group), group.program.dynamics, StepInputs({}, None, 0)
            x = jnp.asarray(1.0, float)
            actual, expected = dynamics.init(x, x, inputs), reference.init(x, x, {})
            for _ in range(4):
                actual = dynamics.step(actual, inputs)
                expected = reference.step(expected, Objective(Q.value, False), {})
                assert float(dynamics.get_iterate(actual, inputs)) == pytest.approx(float(expected.x))
            assert expected.x != expected.params


def test_from_optax_propagates_factory_error(Q):
    with pytest.raises(ValueError, match="Synchronization period must be"):
        ms.trace(Q, optax.lookahead, fast_optimizer=SGD, sync_period=[0, 2], slow_step_size=0.5)
