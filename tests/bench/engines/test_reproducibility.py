"""Results are equal in every bit, however the runs are distributed over lanes, chunks, threads and devices."""

from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from pandas.testing import assert_frame_equal

import momentumscan as ms
from momentumscan.bench.engines.codegen.builder import Target
from momentumscan.bench.engines.cpu_kernel import CpuDevice
from momentumscan.bench.execution import local
from perf.gpu.simulation import simulate_gpu


def compute_wavy_saddle(x):
    return jnp.sum(x**4 / 4 - x**2 / 2) + jnp.cos(3 * x[0]) * jnp.exp(-(x[1] ** 2)) / 9


def compute_distance(x):
    """Autodiff gives NaN at the minimiser, so runs that reach it exactly are repeated."""
    return jnp.linalg.norm(x - 1) ** 2 / 2


STARTS, POINTS = np.linspace(-5, 5, 37), [(0.3, 1e-30), (1.5, 0.2), (0.0, 0.0), (-2.0, 1.0), (0.7, 1e-12)]
LRP = partial(ms.scan, "lrp", "heavy_ball", kappa=[25, 300, 900], step="polyak", start=STARTS, max_iter=2048)
SCANS = {
    "chaotic": partial(LRP, beta=[0.2, 0.5, 0.9]),
    "reduced": partial(
        LRP, beta=[0.2, 0.5, 0.9], over=["beta", "start", "kappa"], metrics={"sine": jnp.sin}, final=True
    ),
    "float32": partial(LRP, beta=[0.2, 0.5, 0.9], dtype="float32", goal="value < 1e-4", final=True),
    "saddle": partial(ms.scan, compute_wavy_saddle, "gd", step=np.linspace(0.05, 1.9, 7), start=POINTS, max_iter=900),
    "nan-gradient": partial(ms.scan, compute_distance, "gd", step=[0.5, 1, 2, 3], start=POINTS),
    "adam": partial(
        ms.scan, compute_wavy_saddle, optax.adam, step=[0.01, 0.1, 1], b1=[0, 0.9], start=POINTS, max_iter=900
    ),
    "noise": partial(ms.scan, "quadratic", "nesterov", dim=12, noise=[0, 0.1], seed=range(9), max_iter=200),
    "minibatch": partial(ms.scan, "logistic", "saga", l2=0.1, batch_size=3, step=[0.1, 9], seed=range(5), max_iter=400),
}


@cache
def get_expected(name):
    table = SCANS[name](device="cpu")
    assert table.attrs["engine"] == "CPU kernel"
    return table


@pytest.mark.parametrize(("lane_count", "chunk_size", "thread_count"), [(2, 7, 3), (16, 50, 1)])
@pytest.mark.parametrize("name", SCANS)
def test_scan_does_not_depend_on_lanes_chunks_or_threads(monkeypatch, name, lane_count, chunk_size, thread_count):
    expected = get_expected(name)
    monkeypatch.setattr(CpuDevice, "choose_target", lambda *arguments: Target(lane_count, 4, 2))
    monkeypatch.setattr(local.GroupRunner, "_choose_chunk_size", lambda *arguments: chunk_size)
    monkeypatch.setattr(local, "count_cores", lambda: thread_count)
    assert_frame_equal(SCANS[name](device="cpu"), expected, check_exact=True)


@pytest.mark.parametrize("name", SCANS)
def test_gpu_code_gives_the_results_of_the_cpu(name):
    expected = get_expected(name)
    with simulate_gpu():
        table = SCANS[name](device="cpu")
    assert table.attrs["engine"] == "CUDA kernel"
    assert_frame_equal(table, expected, check_exact=True)


def test_scan_does_not_depend_on_its_size():
    large = LRP(beta=[0.2, 0.5, 0.9, *np.linspace(0, 0.99, 1500)], device="cpu")
    rows = np.arange(len(large)).reshape(-1, 1503)[:, :3].ravel()
    assert_frame_equal(large.iloc[rows].reset_index(drop=True), get_expected("chaotic"), check_exact=True)


def test_trace_ends_where_the_scan_does_after_a_chaotic_orbit():
    runs = get_expected("chaotic").query("outcome == 'chaotic'")
    options = {"configs": runs[["kappa", "start", "beta", "step"]], "steps": 2048, "every": 4}
    trace = ms.trace("lrp", "heavy_ball", **options, device="cpu")
    assert len(runs) > 10
    assert trace.query("iteration == 2048").error.tolist() == runs.error.tolist()
    with simulate_gpu():
        assert_frame_equal(ms.trace("lrp", "heavy_ball", **options, device="cpu"), trace, check_exact=True)
