import os
import shutil
import signal
import tempfile
from types import SimpleNamespace

import pytest
from hypothesis import settings

import momentumscan as ms
from momentumscan.bench.engines import cpu_kernel, selection, xla_engine
from momentumscan.cli import main

# The optax reference and the tests' own JAX code spend far longer compiling than running. Both engines are compiled
# as for users: this flag does not affect generated kernels, and the next line overrides it for the XLA engine.
QUICK_TO_COMPILE = "--xla_backend_optimization_level=0"
xla_engine.CPU_COMPILER_OPTIONS["xla_backend_optimization_level"] = 3

os.environ["MPLBACKEND"] = "Agg"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("quick")


def pytest_configure(config):
    """Give the test run a compilation cache of its own, which its workers and the commands that it starts share."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="momentumscan-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ.setdefault("XLA_FLAGS", QUICK_TO_COMPILE)


@pytest.fixture
def force_xla(monkeypatch):
    """A function that makes the test's later scans use the XLA engine."""
    return lambda: monkeypatch.setattr(selection, "find_reason_for_xla", lambda *arguments: "forced by a test")


@pytest.fixture(params=["kernel", "xla"])
def engine(request, force_xla):
    """Run the test on each engine."""
    if request.param == "xla":
        force_xla()
    return request.param


@pytest.fixture
def Q():
    """x²/2 from 1, with its minimiser stated."""
    return ms.Problem(lambda x: x**2 / 2, minimiser=0.0, start=1.0, mu=1.0, L=1.0, name="Q")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process and an empty folder, and return its `status`, `out` and `err`."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code or 0, out=out, err=err)

    return run


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows by one whenever a kernel is compiled, or JAX lowers a function."""
    import jax.monitoring

    seen, compile_object = [], cpu_kernel.compile_object
    monkeypatch.setattr(cpu_kernel, "compile_object", lambda text: seen.append("kernel") or compile_object(text))

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details.get("fun_name", event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="module")
def browser():
    """A Playwright browser on the Chromium that is on the PATH."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=path)
        yield opened
        opened.close()
