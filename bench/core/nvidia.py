"""Diagnose an NVIDIA GPU that JAX cannot use."""

import os
import subprocess
import warnings
from functools import cache

import jax

# The oldest driver and compute capability for each extra, from JAX's installation guide.
_EXTRAS = {"cuda13": (580, 7.5), "cuda12": (525, 5.2)}
_INSTALL_HINT = 'install the {0} extra, with pip install ".[{0}]" in a clone of momentumscan'


def explain_backend_error(device: str, error: RuntimeError) -> str:
    """Return the message for JAX's failure to list the devices of kind `device`."""
    cause, remedy = str(error).partition("\n")[0], _diagnose_gpu() or _INSTALL_HINT.format("cuda")
    if "Unable to initialize backend" not in cause:
        return f'device="{device}", but JAX finds no {"GPU" if device == "gpu" else "device"}: {remedy}'
    return f"JAX cannot start its backend: {remedy}; or set JAX_PLATFORMS=cpu to run on the CPU. JAX says: {cause}"


@cache
def warn_about_unused_gpu() -> None:
    """Warn once, unless JAX_PLATFORMS or CUDA_VISIBLE_DEVICES hides the GPUs."""
    is_hidden = jax.config.jax_platforms or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and (remedy := _diagnose_gpu()):
        warnings.warn(f'JAX finds no GPU, so this runs on the CPU: {remedy}; or pass device="cpu"', stacklevel=2)


def _diagnose_gpu() -> str | None:
    def query_gpu(field: str) -> str:
        command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.partition("\n")[0]

    try:
        name, _, driver = query_gpu("name,driver_version").rpartition(", ")
        version = int(driver.partition(".")[0])
        if version < _EXTRAS["cuda12"][0]:  # such a driver may not know the next field
            return f"upgrade the {name}'s driver from {driver} to 525 or later, and {_INSTALL_HINT.format('cuda12')}"
        capability = float(query_gpu("compute_cap"))
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
    for extra, (min_driver, min_capability) in _EXTRAS.items():
        if version >= min_driver and capability >= min_capability:
            return f"for the {name} with driver {driver}, {_INSTALL_HINT.format(extra)}, as the only CUDA plugin"
    return f"the {name} has compute capability {capability}, and JAX needs 5.2"
