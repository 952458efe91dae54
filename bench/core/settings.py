"""The options of a scan, and the JAX context in which it runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import jax
import numpy as np
from numpy.typing import ArrayLike

from momentumscan.bench.core import defaults, nvidia
from momentumscan.bench.core.measures import Measures
from momentumscan.bench.core.validation import check_limit, to_float

# A caller's debugging options would break a scan: a run that reaches NaN is a result, for example.
_DEBUG_OPTIONS: dict[str, object] = dict.fromkeys(
    ("debug_nans", "debug_infs", "disable_jit", "check_tracer_leaks"), False
)
_DEBUG_OPTIONS |= {"numpy_rank_promotion": "allow", "numpy_dtype_promotion": "standard"}
_DEBUG_OPTIONS |= {f"transfer_guard_{way}": "allow" for way in ("host_to_device", "device_to_host", "device_to_device")}


@dataclass(frozen=True)
class Settings:
    tol: float = defaults.TOL
    max_iter: int = defaults.MAX_ITER
    device: str = defaults.DEVICE
    dtype: str = defaults.DTYPE
    measures: Measures = field(default_factory=Measures)

    def __post_init__(self) -> None:
        for name, limit, kind in (("tol", "[1e-30, 1)", float), ("max_iter", "whole [1, 5e8]", int)):
            value = to_float(name, getattr(self, name))
            check_limit(name, value, limit)
            object.__setattr__(self, name, kind(value))
        object.__setattr__(self, "dtype", getattr(self.dtype, "__name__", str(self.dtype)))
        check_limit("dtype", self.dtype, ("float64", "float32"))
        if self.measures.goal is not None and self.tol != defaults.TOL:
            raise ValueError(f"goal={self.measures.goal!r} replaces tol={self.tol}: pass only one")
        check_limit("device", self.device, ("auto", "cpu", "gpu"))

    @property
    def threshold(self) -> float:
        """The goal's threshold, or else `tol`."""
        return goal.threshold if (goal := self.measures.parsed_goal) else self.tol

    def to_record(self) -> dict[str, float | int | str]:
        return {name: value for name, value in vars(self).items() if name != "measures"} | self.measures.to_record()

    def get_devices(self) -> list[jax.Device]:
        """Return every local device of the chosen kind."""
        try:
            devices = list(jax.local_devices(backend=None if self.device == "auto" else self.device))
        except RuntimeError as error:
            raise ValueError(nvidia.explain_backend_error(self.device, error)) from error
        if self.device == "auto" and devices[0].platform == "cpu":
            nvidia.warn_about_unused_gpu()
        return devices

    def describe_devices(self) -> str:
        first, *others = self.get_devices()
        return f"{len(others) + 1} × {first.device_kind}" if others else str(first.device_kind)

    @contextmanager
    def use_jax_config(self, device: jax.Device | None = None) -> Iterator[None]:
        """Configure JAX in this thread only, and restore the caller's configuration on exit."""
        with ExitStack() as stack:
            stack.enter_context(jax.enable_x64(self.dtype == "float64"))
            stack.enter_context(jax.default_matmul_precision("highest"))
            stack.enter_context(jax.default_device(device or self.get_devices()[0]))
            for name, value in _DEBUG_OPTIONS.items():
                if getattr(jax.config, f"jax_{name}") not in (value, None):  # entering them all slows a small scan
                    stack.enter_context(getattr(jax, name)(value))
            yield

    def cast_floats(self, array: ArrayLike) -> np.ndarray:
        """Return a NumPy array, in the scan's precision if it holds floats."""
        array = np.asarray(array)
        return array.astype(self.dtype, copy=False) if array.dtype.kind == "f" else array
