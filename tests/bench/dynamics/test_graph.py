import jax
import jax.numpy as jnp
import numpy as np
import pytest

from momentumscan.bench.dynamics.graph import build_graph, compute_fingerprint

WEIGHTS = np.arange(3, dtype=np.float32)


def get_fingerprint(function):
    return compute_fingerprint(build_graph(jax.make_jaxpr(function)(WEIGHTS, WEIGHTS)))


def call_back(function, x):
    return jax.pure_callback(function, WEIGHTS, x)


def test_compute_fingerprint_ignores_evaluation_order_and_array_identity():
    def forward(x, y):
        return jnp.sin(x * WEIGHTS) - jnp.cos(x * WEIGHTS)

    def backward(x, y):
        cosine = jnp.cos(x * WEIGHTS.copy())
        return jnp.sin(x * WEIGHTS) - cosine

    assert get_fingerprint(forward) == get_fingerprint(backward)


def test_compute_fingerprint_ignores_print_options():
    def function(x, y):
        return jax.lax.reduce_precision(x * WEIGHTS * np.float32(0.1), np.int64(5), np.int64(10))

    expected = get_fingerprint(function)
    with np.printoptions(precision=1, threshold=1, legacy="1.25"):
        assert get_fingerprint(function) == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x, y: x - y, lambda x, y: y - x),
        (lambda x, y: x * WEIGHTS, lambda x, y: x * (WEIGHTS + np.float32(1e-7))),
        (lambda x, y: x**2, lambda x, y: x**3),
        (lambda x, y: jax.lax.sort((x, y))[0], lambda x, y: jax.lax.sort((x, y))[1]),
        (lambda x, y: jax.lax.map(jnp.sin, x), lambda x, y: jax.lax.map(jnp.cos, x)),
        (lambda x, y: x, lambda x, y: jax.debug.print("{}", y) or x),
        (
            lambda x, y: [call_back(np.sin, x), call_back(np.cos, x)],
            lambda x, y: [call_back(np.sin, x), call_back(np.cos, x)][::-1],
        ),
    ],
)
def test_compute_fingerprint_distinguishes_different_computations(first, second):
    assert get_fingerprint(first) != get_fingerprint(second)
