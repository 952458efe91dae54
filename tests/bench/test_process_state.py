"""A scan neither depends on the process's state nor changes it."""

import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import momentumscan as ms
from momentumscan.bench.dynamics.lowering import lower_jitted
from momentumscan.bench.planning.user_modules import load_from_file

MODEL = "from constants import CENTER\ndef f(x):\n    return (x - CENTER) ** 2\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def find_minimiser(path):
    return ms.scan(f"{path}:f", "gd", step=0.5, start=0.0, final=True).x[0]


def test_scan_imports_the_current_modules_beside_each_file(tmp_path):
    write_files(tmp_path, {"a/model.py": MODEL, "b/model.py": MODEL})
    write_files(tmp_path, {"a/constants.py": "CENTER = 1", "b/constants.py": "CENTER = 2"})
    search_path = list(sys.path)
    minimisers = [find_minimiser(tmp_path / "a/model.py"), find_minimiser(tmp_path / "b/model.py")]
    write_files(tmp_path, {"a/constants.py": "CENTER = 3"})

    assert [*minimisers, find_minimiser(tmp_path / "a/model.py")] == [1, 2, 3]
    assert sys.path == search_path
    assert not [name for name in sys.modules if name == "constants" or name.startswith("_momentumscan")]


def test_load_from_file_supports_packages_dataclasses_and_late_imports(tmp_path):
    model = """
import dataclasses, numpy, random
import package.first
from package import second
from namespace.inner import third

@dataclasses.dataclass
class Options:
    size: "int" = 1

def f():
    import late
    return Options().size, package.first.VALUE, second.VALUE, third.VALUE, late.VALUE, numpy.pi, random.__name__
"""
    files = {"package/__init__.py": "", "package/first.py": "VALUE = 2", "namespace/inner/third.py": "VALUE = 4"}
    files |= {"package/second.py": "from . import first\nVALUE = first.VALUE + 1", "late.py": "VALUE = 5"}
    write_files(tmp_path, files | {"model.py": model, "numpy.py": "1 / 0", "random.py": "1 / 0"})

    assert load_from_file(f"{tmp_path}/model.py:f")() == (1, 2, 3, 4, 5, np.pi, "random")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_scan_accepts_annotations_that_only_a_type_checker_imports():
    def compute_value(x: Array, size: int = 1):  # noqa: F821
        return jnp.sum(jnp.ones(size) * x**2) / 2

    def compute_step(k: Array):  # noqa: F821
        return 0.5 + 0 * k

    def make_optimiser(learning_rate: Array):  # noqa: F821
        import optax

        return optax.sgd(learning_rate)

    scheduled = ms.scan(compute_value, "gd", step=ms.schedule(compute_step), start=1.0, size=[1, 2])
    optimised = ms.scan(compute_value, make_optimiser, learning_rate=0.5, start=1.0)

    assert [*scheduled.outcome, *optimised.outcome] == ["converged"] * 3


def test_scan_gives_callbacks_float64_without_enabling_it_for_other_threads():
    seen = set()

    def compute_gradient(x):
        seen.add((x.dtype.name, other_thread.submit(lambda: jax.config.jax_enable_x64).result()))
        return np.asarray(x) - (1 + 1e-12)

    problem = ms.Problem(
        lambda x: (x - 1) ** 2 / 2, grad=lambda x: jax.pure_callback(compute_gradient, x, x, vmap_method="expand_dims")
    )
    with ThreadPoolExecutor(1) as other_thread:
        runs = ms.scan(problem, "gd", step=1.0, start=[0.0, 2.0], final=True, max_iter=20)

    assert seen == {("float64", False)}
    assert list(runs.x) == [1 + 1e-12] * 2


@pytest.mark.parametrize("call", [jax.pure_callback, io_callback])
def test_lower_keeps_wide_values_in_nested_callbacks(call):
    def advance(values):
        return call(lambda x, k, flag: (np.asarray(x).T * 3, np.asarray(k) + 2**40, ~np.asarray(flag)), values, *values)

    def function(*values):
        return jax.lax.cond(values[2], lambda: jax.lax.fori_loop(0, 2, lambda _, v: advance(v), values), lambda: values)

    with jax.enable_x64(True):
        arguments = np.array([[1 + 1e-15, 2], [3, 4]]), np.int64(2**50 + 1), np.True_
        x, k, flag = jax.device_get(lower_jitted(jax.jit(function), *arguments).compile()(*arguments))

    assert np.array_equal(x, arguments[0] * 3 * 3)
    assert (k, flag) == (2**50 + 2**41 + 1, True)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        (jax.debug_nans, True),
        (jax.disable_jit, True),
        (jax.check_tracer_leaks, True),
        (jax.transfer_guard, "disallow"),
        (jax.numpy_dtype_promotion, "strict"),
    ],
)
def test_scan_ignores_debugging_options(engine, option, value):
    with option(value):
        runs = ms.scan(lambda x: x**4 / 4 + x**2 / 2, "gd", step=[0.3, 30.0], start=1.0)

    assert list(runs.outcome) == ["converged", "diverged"]


def test_scan_explains_a_backend_that_fails_to_initialise(monkeypatch, Q):
    def fail(backend=None):
        raise RuntimeError("Unable to initialize backend 'cuda': INTERNAL: no supported devices found")

    monkeypatch.setattr(jax, "local_devices", fail)
    with pytest.raises(ValueError, match=r"cannot start its backend.*JAX_PLATFORMS=cpu"):
        ms.scan(Q, "gd")
