"""Users' own functions, optimisers and methods."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import momentumscan as ms
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.planning.plan import make_plan


def quadratic(x, kappa=10.0):
    return (x[0] ** 2 + kappa * x[1] ** 2) / 2


def count_gd_iterations(f, start, step):
    """Return the steps that gradient descent takes to converge in a plain loop."""
    with jax.enable_x64(True):
        grad, x, errors = jax.jit(jax.grad(f)), np.array(start, float), []
        for _ in range(400):
            errors.append(np.linalg.norm(g := np.asarray(grad(x))))
            x = x - step * g
    return np.flatnonzero(np.array(errors) > 1e-8 * min(1, errors[0]))[-1] + 1


def test_scan_of_a_function_with_optax_sgd_matches_heavy_ball():
    runs = ms.scan(quadratic, optax.sgd, kappa=[2, 10], learning_rate=[0.1, 0.5], momentum=0.5, start=(1, 2))
    assert runs.attrs["engine"] == "CPU kernel"
    expected = ms.scan(quadratic, "heavy_ball", kappa=[2, 10], step=[0.1, 0.5], beta=0.5, start=(1, 2))
    assert runs.outcome.tolist() == ["converged"] * 3 + ["diverged"]
    assert runs.iterations.equals(expected.iterations)
    assert runs.step.equals(runs.learning_rate)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.sum(jnp.sort(x**2) * jnp.array([2.0, 1.0])) / 2,
        lambda x: x @ jnp.linalg.solve(jnp.array([[2.0, 1.0], [1.0, 2.0]]), x),
        lambda x: jax.lax.cond(x[0] > 0, lambda: x @ x, lambda: x @ x / 2),
    ],
    ids=["sort", "solve", "cond"],
)
def test_scan_matches_a_plain_loop_on_sorts_solves_and_branches(f):
    runs = ms.scan(f, "gd", step=0.3, start=[(1, -2), (-3, 1)])
    assert runs.iterations.tolist() == [count_gd_iterations(f, start, 0.3) for start in [(1, -2), (-3, 1)]]


def test_trace_reads_a_sequence_as_one_point_unless_the_function_is_scalar():
    assert len(ms.trace(lambda x: jnp.sum(x**2), "gd", step=0.1, start=[1, 2, 3], steps=0)) == 1
    assert ms.trace(lambda x: x**2, "gd", step=0.1, start=[1, 2, 3], steps=0).x.tolist() == [1, 2, 3]
    matrix = ms.trace(lambda W: jnp.trace(W.T @ W) / 2, "gd", step=0.5, start=np.eye(2), steps=1)
    assert matrix[["x_0", "x_1", "x_2", "x_3"]].to_numpy().tolist() == [[1, 0, 0, 1], [0.5, 0, 0, 0.5]]
    wide = ms.trace(lambda x: x @ x, "gd", step=0.1, start=np.ones((2, 20)), start_3=[5, 6], steps=0)
    assert wide[["start_number", "start_3", "x_3"]].to_numpy().tolist() == [[0, 5, 5], [0, 6, 6], [1, 5, 5], [1, 6, 6]]


def test_trace_passes_the_pytree_to_a_layer_wise_optimiser():
    def loss(p):
        return jnp.sum(p["w"] ** 2) + 10 * (p["b"] - 1) ** 2

    start = {"w": np.array([[1.0, 2.0], [3.0, 4.0]]), "b": 5.0}
    last = ms.trace(loss, optax.lamb, step=0.1, start=start, steps=5).iloc[-1]
    with jax.enable_x64(True):
        optimiser, params = optax.lamb(0.1), jax.tree.map(jnp.asarray, start)
        state = optimiser.init(params)
        for _ in range(5):
            update, state = optimiser.update(jax.grad(loss)(params), state, params)
            params = optax.apply_updates(params, update)
        expected = np.r_[params["b"], np.ravel(params["w"])]
    assert [last[f"x_{i}"] for i in range(5)] == pytest.approx(expected, rel=1e-12)
    with_minimiser = ms.Problem(loss, minimiser={"w": np.zeros((2, 2)), "b": 1.0})
    assert ms.scan(with_minimiser, "gd", step=0.05, start=[start, start]).outcome.tolist() == ["converged"] * 2


def test_trace_evaluates_a_minimiser_that_depends_on_a_parameter():
    for minimiser in (lambda a: (a, a**2), lambda a: np.array([a, a**2])):
        shifted = ms.Problem(lambda x, a: (x[0] - a) ** 2 + (x[1] - a**2) ** 2, minimiser=minimiser, L=2)
        trajectory = ms.trace(shifted, "gd", a=[1, 2, 3, 4], start=(0, 0), steps=1)
        assert trajectory.error.tolist() == pytest.approx([2**0.5, 0, 20**0.5, 0, 90**0.5, 0, 272**0.5, 0])


def test_scan_recompiles_after_a_captured_value_changes():
    captured = {"scalar": 1.0, "array": np.ones(2)}

    def f(x):
        return captured["scalar"] * jnp.sum(captured["array"] * x**2) / 2

    def get_outcome():
        return ms.scan(f, "gd", step=1, start=(1, 1)).outcome[0]

    assert get_outcome() == "converged"
    captured["scalar"] = 3.0
    assert get_outcome() == "diverged"
    captured.update(scalar=1.0, array=np.array([1.0, 2.0]))
    assert get_outcome() == "cycle"


def test_trace_makes_parameters_static_if_python_branches_on_them():
    def f(x, terms: int = 1, kind="plain", power=2):
        return sum(x**2 for _ in range(terms)) * (2 if kind == "double" else 1) * (1 if power == 2 else 0.5)

    trajectory = ms.trace(f, "gd", step=0.1, start=1, terms=[1, 2], kind=["plain", "double"], power=3, steps=1)
    assert trajectory.x[trajectory.iteration == 1].tolist() == pytest.approx([0.9, 0.8, 0.8, 0.6])


def test_trace_accepts_constructed_and_partial_optax_optimisers(Q):
    trajectory = ms.trace(
        Q, [optax.sgd(0.5), optax.sgd(0.25), functools.partial(optax.sgd, momentum=0.5)], step=0.1, steps=2
    )
    assert trajectory.x[trajectory.iteration == 2].tolist() == pytest.approx([0.25, 0.5625, 0.76])
    assert trajectory.method.nunique() == 3
    assert ms.trace(Q, optax.MultiSteps(optax.sgd(0.5), 2), steps=4).x.tolist() == [1, 1, 0.5, 0.5, 0.25]


class State(NamedTuple):
    x: jax.Array
    v: jax.Array


def init(x, previous, p):
    return State(x, 0)


def step_heavy_ball(state, oracle, p):
    v = p.beta * state.v - p["step"] * oracle.grad(state.x)
    return State(state.x + v, v)


def test_scan_labels_a_custom_method_like_the_built_in():
    axes = {"step": 1 / 9, "start": np.linspace(-5, 5, 101)}
    expected = ms.scan("lrp", "heavy_ball", beta=4 / 9, **axes)[["outcome", "iterations", "period"]]
    assert ms.scan("lrp", (init, step_heavy_ball), beta=4 / 9, **axes)[list(expected)].equals(expected)
    assert ms.scan("lrp", ms.Method(init, step_heavy_ball, {"step": None, "beta": 4 / 9}), **axes)[
        list(expected)
    ].equals(expected)
    with pytest.raises(ValueError, match="unknown parameter 'betta'"):
        ms.scan("lrp", (init, step_heavy_ball), beta=0.5, betta=[1, 2], **axes)
    with pytest.raises(ValueError, match="beta has no value"):
        ms.scan("lrp", (init, step_heavy_ball), **axes)


def test_scan_converges_with_a_growing_counter_in_a_custom_state(Q):
    def first(x, previous, p):
        return x, x, 1.0

    def agd(state, oracle, p):
        old, y, t = state
        x, next_t = y - p.step * oracle.grad(y), (1 + jnp.sqrt(1 + 4 * t**2)) / 2
        return x, x + (t - 1) / next_t * (x - old), next_t

    steps = [0.1, 0.5, 1]
    runs = ms.scan(Q, (first, agd), step=steps)
    assert runs.iterations.tolist() == ms.scan(Q, "agd", step=steps).iterations.tolist()
    assert set(runs.method) == {"my_agd"}  # so that it is not held to the built-in's theory


def test_scan_casts_numpy_constants_to_its_dtype():
    centre = np.array([0.1, 0.7])

    def f(x):
        return jnp.sum((x - centre) ** 2)

    jitted = jax.jit(f)
    jitted(jnp.ones(2))
    with_minimiser = ms.Problem(f, minimiser=centre.copy())
    for dtype in ("float64", "float32", "float64"):
        assert ms.scan(with_minimiser, "gd", start=(5, 5), step=0.1, tol=1e-12, dtype=dtype).outcome[0] == "converged"
    assert jax.jit(lambda x: f(x))(jnp.ones(2)).dtype == np.float32


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_make_plan_counts_arrays_inside_a_wrapped_objective(wrap):
    loss = wrap(lambda x, data: jnp.mean(jnp.cos(data @ x)))
    problem = ms.Problem(lambda x, data: loss(x, data), data=np.ones((5000, 3)), dim=3)
    plan = make_plan(problem, "gd", {"step": 0.1, "start": (1, 2, 3)}, Settings())
    analysis = plan.groups[0].program.analysis
    assert analysis.max_array_size == 5000
