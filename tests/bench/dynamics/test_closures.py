"""A scan notices every change to what a user's function captures, and never shares JAX's cached constants."""

import sys
from functools import partial
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import momentumscan as ms
from momentumscan.bench.dynamics import analysis
from momentumscan.bench.dynamics.closures import compute_closure_key

SETTINGS = {"scale": 1.0}


class Holder:
    def __init__(self, value):
        self.value = value

    def compute_loss(self, x):
        return jnp.sum((x - self.value) ** 2)


def get_first_value(objective):
    return ms.scan(objective, "gd", step=0.1, start=1.0, max_iter=1).first_value[0]


def read_global(x):
    return SETTINGS["scale"] * x * x


def import_constants(x):
    import user_constants

    return user_constants.scale * x * x


def test_scan_notices_changes_to_captured_values(monkeypatch, tmp_path):
    array, holder, module, path = np.ones(1), Holder(1.0), ModuleType("user_constants"), tmp_path / "scale.npy"
    monkeypatch.setitem(sys.modules, "user_constants", module)
    filename = str(path)
    objectives = [
        read_global,
        import_constants,
        lambda x: read_global(x),
        lambda x: array[0] * x * x,
        lambda x: holder.value * x * x,
        lambda x: module.scale * x * x,
        lambda x: np.load(filename) * x * x,
    ]
    for scale in (2.0, 3.0):
        monkeypatch.setitem(SETTINGS, "scale", scale)
        array[0] = holder.value = module.scale = scale
        np.save(path, scale)
        assert list(map(get_first_value, objectives)) == [scale] * len(objectives)


def test_scan_does_not_trace_unchanged_functions_again(monkeypatch):
    def scan(scale):
        return ms.scan(lambda x: scale * jnp.sum(x**2), optax.adam, step=0.1, start=(1, 2), max_iter=5)

    expected = scan(1.25)
    monkeypatch.setattr(analysis, "build_graph", None)
    assert scan(1.25).equals(expected)


@pytest.mark.parametrize(("a", "b"), [(0.0, -0.0), (1, 1.0), (1, True), (np.ones(2), np.ones(2, "f4")), ([1], (1,))])
def test_compute_closure_key_distinguishes_values_that_compare_equal(a, b):
    assert compute_closure_key(lambda x, c=a: c) != compute_closure_key(lambda x, c=b: c)
    assert compute_closure_key(a) != compute_closure_key(b)


@pytest.mark.parametrize("kind", ["closure", "partial", "method", "jit", "module"])
def test_scan_keeps_float64_constants_after_a_float32_trace(kind):
    centre, module = np.array([0.1, 0.7]), ModuleType("user_constants")
    module.centre = centre
    objective = {
        "closure": lambda x: jnp.sum((x - centre) ** 2),
        "partial": partial(lambda offset, x: jnp.sum((x - offset["centre"]) ** 2), {"centre": centre}),
        "method": Holder(centre).compute_loss,
        "jit": jax.jit(lambda x: jnp.sum((x - centre) ** 2)),
        "module": lambda x: jnp.sum((x - module.centre) ** 2),
    }[kind]
    users_own = jax.jit(objective)
    users_own(jnp.ones(2))
    run = ms.scan(objective, "gd", start=(5, 5), step=0.5, final=True).iloc[0]
    assert [run.x_0, run.x_1] == pytest.approx(centre, abs=1e-15)
    assert jax.jit(lambda x: objective(x))(jnp.ones(2)).dtype == np.float32
