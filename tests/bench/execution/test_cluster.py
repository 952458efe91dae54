"""A real Dask scheduler and worker processes, on loopback."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import momentumscan as ms
from momentumscan.bench.execution.executor import Remote
from momentumscan.bench.planning.plan import make_plan
from momentumscan.bench.scan import open_executor
from momentumscan.bench.store import parts
from momentumscan.bench.store.write import open_writer

distributed = pytest.importorskip("distributed")

LRP = {"kappa": np.geomspace(2, 1000, 40), "start": np.linspace(-5, 5, 500), "max_iter": 500}


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """The workers run in their own directories, so they can neither import the tests nor open their files."""
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "scheduler_kwargs": private}
    with distributed.LocalCluster(n_workers=0, **options) as cluster, distributed.Client(cluster) as client:
        arguments = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        arguments += ["--nthreads", "2", "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [
            subprocess.Popen(arguments, cwd=tmp_path_factory.mktemp("worker"), stdout=subprocess.DEVNULL)
            for _ in range(2)
        ]
        try:
            client.wait_for_workers(2, timeout=120)
            yield SimpleNamespace(cluster=cluster, client=client, workers=workers)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr("momentumscan.bench.execution.dask.MIN_TASK_OPERATIONS", 1)
    monkeypatch.setattr(parts, "MAX_PART_ROWS", 1000)


def test_scan_survives_a_killed_worker(dask, tmp_path):
    plan = make_plan("lrp", "heavy_ball", {name: LRP[name] for name in ("kappa", "start")}, Remote(max_iter=500))
    progress_updates = []

    def kill_once_both_are_busy(runs):
        progress_updates.append(runs)
        if dask.workers[0].poll() is None and all(tasks for tasks in dask.client.processing().values()):
            dask.workers[0].kill()
            dask.workers[0].wait()

    with open_writer(plan, tmp_path) as writer, open_executor(plan, dask.client) as executor:
        writer.complete(executor, kill_once_both_are_busy)
    assert dask.workers[0].returncode
    assert sum(progress_updates) == plan.run_count
    assert_frame_equal(ms.load(tmp_path), ms.scan("lrp", "heavy_ball", **LRP), check_exact=True)


@pytest.mark.parametrize("over", [None, "start", ["kappa", "start"]])
def test_scan_on_a_cluster_equals_the_local_scan(dask, over):
    table = ms.scan("lrp", ["heavy_ball", "gd"], **LRP, over=over, client=dask.cluster if over else dask.client)
    assert_frame_equal(table, ms.scan("lrp", ["heavy_ball", "gd"], **LRP, over=over), rtol=1e-14, atol=0)  # sums round
    assert table.attrs["device"].startswith("Dask workers with")


def test_cluster_resumes_a_local_scan(dask, tmp_path):
    expected = ms.scan("lrp", "heavy_ball", **LRP, out=tmp_path)
    next(tmp_path.glob("part-*")).unlink()
    table = ms.scan("lrp", "heavy_ball", **LRP, out=tmp_path, client=dask.client)
    assert_frame_equal(table, expected, check_exact=True)
    assert table.attrs["resumed"] == 19_000


def test_client_on_a_terminal_uses_workers_without_one(dask, tmp_path, run_on_terminal):
    code = "ms.scan('lrp', 'heavy_ball', start=[3, 3.3], client=sys.argv[1], out=sys.argv[2])"
    run_on_terminal(f"import momentumscan as ms; {code}", dask.cluster.scheduler_address, tmp_path)
    assert ms.load(tmp_path).outcome.tolist() == ["converged", "cycle"]
    assert ms.load(tmp_path).attrs["device"].startswith("Dask workers with")


def test_cluster_serializes_closures_rules_and_optax_methods(dask):
    with jax.enable_x64(True):
        weights = jnp.array([1.0, 1 / 3])
    problem = ms.Problem(lambda x, data: jnp.sum(weights * (x["w"] - data) ** 2), data=np.array([0.1, 0.2]), L=2.0)
    axes = {"start": {"w": np.ones(2)}, "momentum": [0.0, 0.5], "step": lambda momentum, L: (1 + momentum) / L}
    metrics = {"far": lambda x: weights @ x["w"], "peak": ms.running_metric(lambda x: x["w"][0], "max")}
    axes |= {"metrics": metrics, "goal": "far < 0.2", "every": 2, "final": True}
    table = ms.scan(problem, "optax.sgd", **axes, client=dask.client)
    assert_frame_equal(table, ms.scan(problem, "optax.sgd", **axes), check_exact=True)


def test_scan_command_serializes_local_modules_and_data(dask, cli, monkeypatch):
    Path("data.csv").write_text("x,z,y\n1,0,1\n2,1,0\n3,5,1\n-1,2,0\n")
    Path("my_factors.py").write_text("def half(x):\n    return x / 2\n")
    Path("mine.py").write_text(
        "import my_factors\n"
        "damped = (lambda x, previous, p: x, lambda x, oracle, p: x - my_factors.half(p.step) * oracle.grad(x))\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path])
    arguments = "scan", "logistic", "mine.py:damped", "data=data.csv", "l2=0.1,1", "step=0.1:5:8", "--no-check"
    result = cli(*arguments, "--out", "far", "--scheduler", dask.cluster.scheduler_address)
    assert (result.status, result.err) == (0, "")
    assert cli(*arguments, "--out", "near").status == 0
    assert_frame_equal(ms.load("far"), ms.load("near"), check_exact=True)


def test_cluster_errors_name_their_cause(dask):
    lock = threading.Lock()
    with pytest.raises(ValueError, match="the gradient is not finite at the start"):
        ms.scan(lambda x: jnp.sqrt(x), "gd", start=[1.0, -1.0], step=0.1, client=dask.client)
    with pytest.raises(ValueError, match=r"cannot be sent to the cluster.*lock"):
        ms.scan(lambda x: x**2 + lock.locked(), "gd", start=1.0, step=0.1, client=dask.client)
    with pytest.raises(ValueError, match="client must be a Dask client"):
        ms.scan("lrp", "gd", client=4)
    if jax.default_backend() == "cpu":
        with pytest.raises(ValueError, match="JAX finds no GPU"):
            ms.scan("lrp", "gd", device="gpu", client=dask.client)


def test_worker_rejects_a_function_that_traces_differently(dask):
    with pytest.raises(ValueError, match="traces to other code on a Dask worker"):
        ms.scan(lambda x: os.getpid() * x**2, "gd", start=1.0, step=0.1, client=dask.client)
