"""Oversize input is rejected quickly, Ctrl-C exits promptly, and exit status 1 only means a disagreement."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import momentumscan as ms

ROOT = Path(__file__).parents[1]
HUGE_FILE_BYTES = 30 * 10**9
OVERSIZE = {
    "scan lrp gd start=-5:5:1e9 --dry-run": "start has 1,000,000,000 values",
    "scan logistic gd batch_size=1000000000": "batch_size must be",
    "scan logistic gd batch_size=1:1e6:1e6": "batch_size has 1,000,000 values",
    "scan logistic gd data=huge.csv": "over 1.0 GB of text",
    "scan logistic gd data=huge.xlsx": "over 1.0 GB of text",
    "scan logistic gd data=tall.npy": "200,000,000 cells",
    "scan quadratic gd matrix=huge.mtx": "over 1.0 GB of text",
    "scan quadratic gd matrix=square.npy": "1 to 20,000 rows",
    "scan quadratic gd matrix=claims.mtx": "the maximum is 200,000,000",
    "scan quadratic gd spectrum=tall.npy": "the maximum is 10,000,000",
    "scan lrp gd --configs huge.csv": "over 1.0 GB of text",
    "strip lrp gd kappa=2:1000:1e7": "10,000,000 parameter sets",
}
RUN_COMMANDS = """
import contextlib, io, json, sys
from momentumscan.cli import main

for words in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main(words.split())
        except SystemExit as ended:
            print(json.dumps([ended.code, said.getvalue()]))
"""
# Prints "working" once the scan has started. Without an interrupt it would run for minutes.
RUN_LONG_SCAN = """
import atexit, signal, sys
import numpy as np
import momentumscan as ms
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.cli import main

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
label = GroupRunner.label
GroupRunner.label = lambda *given: print("working", flush=True) or label(*given)
if sys.argv[1:]:
    main()
log = open("log", "w")
log.write("not yet flushed")
atexit.register(log.write, ", and tidied")
X = np.random.default_rng(0).normal(size=(40_000, 51))
ms.scan("logistic", "gd", data=(X[:, 1:], X[:, 0] > 0), step=1e-7, max_iter=10**7)
"""


@pytest.fixture
def start_python(tmp_path, monkeypatch):
    """Start a program in an empty directory, and kill it after the test."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    processes = []

    def start(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen([sys.executable, "-c", *arguments], cwd=tmp_path, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_commands_reject_oversize_input_in_bounded_time_and_memory(tmp_path, start_python):
    for name in ("huge.csv", "huge.xlsx", "huge.mtx"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(HUGE_FILE_BYTES)  # a sparse file
    for name, shape in (("tall.npy", (HUGE_FILE_BYTES // 80, 10)), ("square.npy", (61_000, 61_000))):
        np.lib.format.open_memmap(tmp_path / name, "w+", float, shape)
    (tmp_path / "claims.mtx").write_text("%%MatrixMarket matrix coordinate real general\n9 9 3000000000\n1 1 1\n")
    process = start_python(RUN_COMMANDS, *OVERSIZE)
    monitor = psutil.Process(process.pid)
    while process.poll() is None:
        assert monitor.memory_info().rss < 2e9
        assert sum(monitor.cpu_times()[:2]) < 30
        time.sleep(0.02)
    for (arguments, message), line in zip(OVERSIZE.items(), process.stdout, strict=True):
        status, stderr = json.loads(line)
        assert status == 2, arguments
        assert message in stderr, arguments
        assert stderr.count("\n") == 1, arguments
    for file in tmp_path.iterdir():
        file.unlink()


@pytest.mark.parametrize(
    ("problem", "axes", "message"),
    [
        ("lrp", {"noise": 0.1, "seed": range(10**12)}, "seed has 1,000,000,000,000 values"),
        ("lrp", {"start": range(10**30)}, "maximum on one axis"),
        ("lrp", {"start": [1, None]}, r"start must be made of real numbers, not \[1, None\]"),
        (ms.Problem(lambda x: x**2, minimiser=(0, 0)), {"start": 1.0, "step": 0.1}, "start must.*as minimiser has"),
        ("lrp", {"configs": 3}, "configs must be"),
    ],
)
def test_scan_names_an_invalid_argument(problem, axes, message):
    with pytest.raises(ValueError, match=message):
        ms.scan(problem, "gd", **axes)


def test_scan_rejects_a_minibatch_that_exceeds_memory(monkeypatch):
    monkeypatch.setattr("momentumscan.bench.core.memory.get_available_memory", lambda: 10**8)
    with pytest.raises(ValueError, match="smaller batch_size"):
        ms.scan("lasso", "ista", batch_size=10**6)


@pytest.mark.parametrize("arguments", ["", "scan lrp gd step=1e-12 --max-iter 5e8 --out runs"])
def test_scan_exits_promptly_on_sigint(start_python, tmp_path, arguments):
    process = start_python(RUN_LONG_SCAN, *arguments.split())
    assert "working\n" in iter(process.stdout.readline, "")
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    stderr = process.communicate(timeout=10)[1]  # with room for a busy machine
    if arguments:
        assert (process.returncode, stderr) == (
            130,
            "interrupted: the same command resumes from the rows stored in runs\n",
        )
    else:
        assert process.returncode == -signal.SIGINT
        assert stderr.endswith("KeyboardInterrupt\n")
        assert (tmp_path / "log").read_text() == "not yet flushed, and tidied"


@pytest.mark.parametrize(
    ("error", "status", "stderr"),
    [(KeyError("oops"), 3, "Traceback"), (SystemExit(1), 3, "Traceback"), (MemoryError(), 2, "not enough memory")],
)
def test_main_does_not_exit_with_status_1_on_errors(cli, monkeypatch, error, status, stderr):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("momentumscan.cli.options.start_jax", fail)
    result = cli("scan", "lrp", "gd")
    assert result.status == status
    assert stderr in result.err
