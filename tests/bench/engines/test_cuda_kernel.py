"""The GPU's launch code against a fake driver, and the generated code on processors that this machine lacks."""

import gc
import os
import re
import shutil
import subprocess
import sysconfig
from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from pandas.testing import assert_frame_equal

import momentumscan as ms
from momentumscan.bench.dynamics import cache
from momentumscan.bench.engines import cpu_kernel
from momentumscan.bench.engines.codegen import compiler
from perf.gpu.simulation import simulate_gpu

CARDS = {"T4": "sm_75", "A100": "sm_80", "RTX 4090": "sm_89", "H100": "sm_90", "B200": "sm_100"}
PROCESSORS = {
    "AVX2": ("x86_64-unknown-linux-gnu", "haswell", r"vmulpd.*%ymm"),
    "AVX-512": ("x86_64-unknown-linux-gnu", "skylake-avx512", r"vmulpd.*%zmm"),
    "Arm": ("aarch64-unknown-linux-gnu", "neoverse-n1", r"fmul\s+v\d+\.2d"),
}
scan_lrp = partial(
    ms.scan, "lrp", "heavy_ball", kappa=[4, 25], beta=[0.1, 0.5], start=np.linspace(-5, 5, 300), device="cpu"
)


def run_example_scans():
    scan_lrp(over="start")
    ms.scan(lambda x: jnp.sin(x) ** 2, optax.adam, step=0.1, start=1, noise=0.1, max_iter=9, device="cpu")
    ms.scan("logistic", "saga", max_iter=9, device="cpu")


@pytest.fixture(scope="module")
def ptx_modules():
    with simulate_gpu() as driver:
        run_example_scans()
    assert len(driver.ir_by_ptx) == 4
    return list(driver.ir_by_ptx)


@pytest.mark.parametrize("card", CARDS)
def test_ptx_assembles(ptx_modules, tmp_path, card):
    wheel_directory = os.path.join(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    ptxas = shutil.which("ptxas", path=wheel_directory) or shutil.which("ptxas")
    for ptx in ptx_modules:
        (tmp_path / "kernel.ptx").write_text(ptx)
        subprocess.run([ptxas, f"-arch={CARDS[card]}", "--warning-as-error", "kernel.ptx"], cwd=tmp_path, check=True)


def test_ptx_forbids_contraction_and_approximation(ptx_modules):
    """ptxas may fuse a multiplication and an addition unless they name their rounding mode."""
    instructions = {
        name for ptx in ptx_modules for name in re.findall(r"\b(?:add|sub|mul|div|sqrt|rcp)\S*\.f\d\d", ptx)
    }
    assert "mul.rn.f64" in instructions
    assert {name for name in instructions if ".rn.f" not in name} == set()
    assert all(".maxnreg" in ptx for ptx in ptx_modules)


@pytest.mark.parametrize("processor", PROCESSORS)
def test_ir_compiles_to_vector_instructions(monkeypatch, processor):
    (triple, name, pattern), texts = PROCESSORS[processor], []
    monkeypatch.setattr(cache, "_entries", type(cache._entries)())
    monkeypatch.setattr(cpu_kernel, "_get_vector_registers", lambda: (32, 16))
    monkeypatch.setattr(cpu_kernel, "compile_object", lambda text: texts.append(text) or compiler.compile_object(text))
    run_example_scans()
    machine = compiler.create_machine(triple, name)
    assert len(texts) == 3
    for text in texts:
        assert re.search(pattern, machine.emit_assembly(compiler.optimize_module(text, machine)))


def test_reduced_scan_transfers_axes_and_totals_but_no_rows():
    with simulate_gpu() as driver:
        scan_lrp(over="start")
        driver.uploaded_bytes = driver.downloaded_bytes = 0
        cells = scan_lrp(over="start", kappa=np.geomspace(2, 99, 20))
    assert driver.uploaded_bytes < cells.runs.sum()
    assert driver.downloaded_bytes < 3 * cells.runs.sum()
    assert driver.call_counts["cuModuleLoadData"] == 2


def test_scan_frees_its_device_memory():
    with simulate_gpu() as driver:
        scan_lrp()
    gc.collect()
    assert driver.call_counts["cuMemAllocFromPoolAsync"] > 10
    assert driver.allocations == {}


@pytest.mark.parametrize("function", [scan_lrp, partial(ms.trace, "lrp", "gd", start=[1, 3], steps=5, device="cpu")])
@pytest.mark.parametrize("failure", ["cuModuleLoadData", "cuLaunchKernel", "wrong results"])
def test_gpu_failure_falls_back_to_xla_with_a_warning(function, failure):
    expected = function()
    with simulate_gpu() as driver:
        driver.failing_functions.add(failure)
        if failure == "wrong results":
            driver.rewrite_ir = lambda text: text.replace("fmul", "fadd")
        with pytest.warns(UserWarning, match="differ from the CPU's" if failure == "wrong results" else failure):
            table = function()
    assert table.attrs["engine"].startswith("XLA")
    assert_frame_equal(table.drop(columns="rate", errors="ignore"), expected.drop(columns="rate", errors="ignore"))
