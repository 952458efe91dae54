"""A problem's L and minimiser come from LAPACK, whose last digits depend on its threads and on the processor.

A job is often resumed with another core count, so a stored scan is planned with its original BLAS thread count.
"""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from threadpoolctl import threadpool_info, threadpool_limits

from momentumscan.bench.store.manifest import Location, UnreadableManifestError, parse_directory_path, read_manifest


def describe_blas() -> dict[str, Any]:
    libraries = [library for library in threadpool_info() if library["user_api"] == "blas"]
    first: dict[str, Any] = min(libraries, key=lambda library: library["filepath"], default={})
    return {"threads": first.get("num_threads"), "processor": first.get("architecture")}


def restore_blas_threads(out: Location | None) -> AbstractContextManager[Any]:
    """Return the context in which to plan a scan that is stored in `out`."""
    try:
        threads = None if out is None else read_manifest(parse_directory_path(out))["blas"]["threads"]
    except UnreadableManifestError:
        threads = None
    if threads is None or threads == describe_blas()["threads"]:
        return nullcontext()
    import_module("scipy.linalg")  # it bundles its own BLAS, and only loaded libraries can be limited
    limits: AbstractContextManager[Any] = threadpool_limits(threads, "blas")
    return limits
