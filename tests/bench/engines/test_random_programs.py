"""Seeded random programs give the same results in a generated kernel as in XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from pandas.testing import assert_frame_equal

import momentumscan as ms
from perf.training import make_minibatch

# Each maps two vectors of one length to a third, and is well conditioned.
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: jnp.tanh(a) * b,
    lambda a, b: a / (2 + jnp.sum(b**2)),
    lambda a, b: jnp.sin(a) - jnp.exp(-b * b),
    lambda a, b: jnp.log1p(a * a) * jnp.mean(jnp.cos(b)),
    lambda a, b: jnp.maximum(a, b[::-1]),
    lambda a, b: jnp.roll(a, 1) - b[0],
    lambda a, b: jnp.pad(a[1:], (0, 1)) + jnp.concatenate([b[-1:], b[:-1]]),
    lambda a, b: jnp.tanh(jnp.outer(a, b)).mean(0),
    lambda a, b: np.cos(np.arange(a.size**2)).reshape(a.size, -1) @ a / a.size + b,
    lambda a, b: a.at[(b[0] > 0).astype(int)].add(b[-1]),
    lambda a, b: a[(b > 0).astype(int)],
    lambda a, b: jax.nn.softmax(a) + b,
    lambda a, b: lax.cond(a[0] > b[0], lambda: a, lambda: jnp.cos(b)),
]


def create_program(random, operation_count):
    """Return a function of two vectors, whose steps may be loops over smaller random programs."""
    steps = []
    for index in range(operation_count):
        operation = OPERATIONS[random.integers(len(OPERATIONS))]
        if operation_count > 3 and random.random() < 0.3:
            body = create_program(random, 3)

            def operation(a, b, body=body):
                return lax.fori_loop(0, 3, lambda _, pair: body(*pair), (a, b))[0]

        steps.append((operation, *random.integers(max(index - 2, 0), index + 2, 2)))

    def run_program(*values):
        for operation, first, second in steps:
            values += (operation(values[first], values[second]),)
        return values[-1], values[-2]

    return run_program


@pytest.mark.parametrize("seed", range(16))
def test_kernel_matches_xla_on_a_random_program_and_its_derivative(run_kernel, seed):
    random = np.random.default_rng(seed)
    program, inputs = create_program(random, 7), random.normal(size=(2, 9, [2, 5, 13, 40][seed % 4]))

    def function(a, b):
        return jax.jvp(program, (a, b), (b, a)) if seed % 3 else jax.grad(lambda a: program(a, b)[0].sum())(a)

    actual = run_kernel(function, *inputs)
    with jax.enable_x64(True):
        np.testing.assert_allclose(actual, jax.jit(jax.vmap(function))(*inputs), 1e-10, 1e-12)
    np.testing.assert_array_equal(run_kernel(function, *inputs, lane_count=1, max_unrolled_size=24), actual)


@pytest.mark.parametrize("seed", range(3))
def test_engines_give_the_same_labels_on_a_random_objective(force_xla, seed):
    random = np.random.default_rng(seed)
    program, start = create_program(random, 3), random.normal(size=(8, [2, 3, 12][seed]))

    def objective(x):
        return (x @ x) / 2 + jnp.sum(jnp.cos(program(x, x[::-1])[0])) / 50

    method, options = [("heavy_ball", {"beta": 0.4}), ("agd", {}), (optax.sgd, {"momentum": 0.7})][seed]
    options |= {"step": [1e-4, 0.1, 0.6, 9], "start": start, "max_iter": 400}
    actual = ms.scan(objective, method, **options)
    force_xla()
    expected = ms.scan(objective, method, **options)
    assert (actual.attrs["engine"], expected.attrs["engine"]) == ("CPU kernel", "XLA (forced by a test)")
    assert set(actual.outcome) >= {"converged", "diverged", "undecided"}
    assert actual[["outcome", "iterations", "period"]].equals(expected[["outcome", "iterations", "period"]])


def test_engines_give_the_same_results_for_a_network_on_minibatches(force_xla):
    """Its steps are costly, so XLA pauses after every block, and measures one run at a time."""
    scan = make_minibatch("tiny", goal=True)[0]
    options = {"learning_rate": [1e-4, 0.03], "seed": range(3), "max_iter": 150, "every": 25}
    actual = scan(**options)
    force_xla()
    assert set(actual.outcome) == {"converged", "undecided"}
    assert_frame_equal(actual, scan(**options), rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-170, 1e-120, 1e120, 1e170])
def test_scan_of_errors_whose_squares_leave_the_range_matches_the_closed_form(engine, scale):
    problem = ms.Problem(lambda x: jnp.sum(x * (x / 1e200)), grad=lambda x: x, minimiser=(0.0, 0.0))
    runs = ms.scan(problem, "gd", step=0.5, start=[(3.0, 4.0), (3 * scale, 4 * scale)])
    assert runs.iterations.tolist() == [np.ceil(np.log2(max(1, 5 * each) / 1e-8)) for each in (1, scale)]
