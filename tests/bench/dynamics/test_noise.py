"""The random number generator and its trigonometric functions, against JAX's and NumPy's."""

import jax
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

from momentumscan.bench.dynamics import noise


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_compute_cos_sin_is_exact_to_rounding(dtype):
    turns = np.r_[np.linspace(0, 1, 1025), np.random.default_rng(0).random(10_000)].astype(dtype)
    angle = 2 * np.pi * turns.astype(float)
    with jax.enable_x64(dtype == "float64"):
        actual = np.array(jax.jit(noise.compute_cos_sin)(turns))
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, [np.cos(angle), np.sin(angle)], rtol=0, atol=8 * np.finfo(dtype).eps)


def test_apply_threefry_matches_jax():
    key, counts = np.array([[7], [2**32 - 5]], np.uint32), np.arange(8, dtype=np.uint32).reshape(2, 4) ** 9
    np.testing.assert_array_equal(noise.apply_threefry(tuple(key), tuple(counts)), threefry_2x32(key.ravel(), counts))
