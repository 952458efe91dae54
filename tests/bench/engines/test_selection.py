"""Which programs get a generated kernel, and how compiled code is cached and cancelled."""

import threading
import time

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import momentumscan as ms
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.threads import run_in_threads
from momentumscan.bench.engines import cpu_kernel, kernel
from momentumscan.bench.engines.selection import get_engine
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.plan import make_plan

PYTREE = {"w": np.ones((2, 3)), "b": np.ones(1)}
OPTIMISERS = """adabelief adadelta adagrad adam adamax adamaxw adamw adan amsgrad fromage lamb lars lion nadam nadamw
    novograd optimistic_gradient_descent radam rmsprop rprop sgd sign_sgd sm3 yogi""".split()  # noqa: SIM905
REQUIRED = {"momentum": {"beta": 0.5}}


def compute_tree_loss(tree):
    return jnp.sum(jnp.tanh(tree["w"]) ** 2) + tree["b"][0] ** 2


@pytest.fixture
def get_engine_name(monkeypatch):
    """Generate the IR of a scan without compiling it, and return the name of its engine."""
    monkeypatch.setattr(cpu_kernel.CpuDevice, "load_module", lambda self, module: None)
    monkeypatch.setattr("momentumscan.bench.engines.selection.get_or_create", lambda key, create: create())

    def get_name(problem, method, dtype="float64", **axes):
        settings = Settings(device="cpu", dtype=dtype)
        (group,) = make_plan(problem, method, axes, settings).groups
        with settings.context():
            return get_engine(group.program, settings.devices()[0], 1, 1, "previous" in group.grid, True)[1]

    return get_name


@pytest.mark.parametrize("problem", ms.problems.BUILT_IN)
def test_generator_takes_every_problem(get_engine_name, problem):
    assert get_engine_name(problem, "fista", step=0.01, restart="function", relative_noise=0.1) == "CPU kernel"


@pytest.mark.parametrize("method", ms.methods.BUILT_IN)
def test_generator_takes_every_method(get_engine_name, method):
    assert (
        get_engine_name("logistic", method, "float32", l2=0.1, batch_size=4, **REQUIRED.get(method, {})) == "CPU kernel"
    )


@pytest.mark.parametrize(
    "schedule", ["silver", "silver_convex", "chebyshev", ms.schedule(optax.cosine_decay_schedule(1, 9))]
)
def test_generator_takes_schedules(get_engine_name, schedule):
    assert get_engine_name("quadratic", "gd", step=schedule) == "CPU kernel"


@pytest.mark.parametrize("name", OPTIMISERS)
def test_generator_takes_elementwise_optimisers_on_a_pytree(get_engine_name, name):
    assert get_engine_name(compute_tree_loss, getattr(optax, name), step=0.1, start=PYTREE) == "CPU kernel"


def test_scan_reports_why_it_used_xla():
    runs = ms.scan(lambda x: jnp.sort(x) @ jnp.sort(x), "gd", step=[0.25, 1, 2], start=(2, 1))
    assert runs.attrs["engine"].startswith("XLA (no kernel for primitive sort")
    assert runs.outcome.tolist() == ["converged", "cycle", "diverged"]


def test_kernel_stops_when_another_worker_fails(monkeypatch):
    """Without cancellation, `run_in_threads` would wait for minutes."""
    (group,) = make_plan("worst_case", "gd", {"step": 1e-9}, Settings(max_iter=5 * 10**8, device="cpu")).groups
    runner, has_started, launch = GroupRunner(group), threading.Event(), kernel.Kernel.__call__
    monkeypatch.setattr(kernel.Kernel, "__call__", lambda *arguments: has_started.set() or launch(*arguments))

    def fail():
        has_started.wait()
        time.sleep(0.05)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run_in_threads(lambda job, report: job(), [lambda: runner.label(group.grid.whole), fail], 2, None)
