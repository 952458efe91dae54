import warnings
from types import SimpleNamespace

import jax
import pytest

from momentumscan.bench.core import nvidia
from momentumscan.bench.core.settings import Settings


@pytest.mark.parametrize(
    ("driver", "capability", "remedy"),
    [("590.1", "9.0", "cuda13"), ("550.5", "8.0", "cuda12"), ("590.1", "7.0", "cuda12"), ("470.8", "", "upgrade the")],
)
def test_get_devices_warns_once_about_an_unused_gpu(monkeypatch, driver, capability, remedy):
    def fake_nvidia_smi(command, **options):
        return SimpleNamespace(stdout=capability if "compute_cap" in command[1] else f"Card, {driver}\n")

    monkeypatch.setattr(nvidia.subprocess, "run", fake_nvidia_smi)
    monkeypatch.setattr(nvidia, "jax", SimpleNamespace(config=SimpleNamespace(jax_platforms=None)))
    monkeypatch.setattr(jax, "local_devices", lambda backend: jax.devices("cpu"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    nvidia.warn_about_unused_gpu.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for device in ("cpu", "auto", "auto"):
            Settings(device=device).get_devices()
    assert len(caught) == 1
    assert remedy in str(caught[0].message)
