"""However a stored scan is stopped or corrupt, it never passes for whole, and a rerun does only what is missing."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_limits

import momentumscan as ms
from momentumscan.bench.core.grid import get_box_size
from momentumscan.bench.execution.executor import LocalExecutor
from momentumscan.bench.store import parts
from momentumscan.bench.store.load import about, batches

AXES = {"kappa": np.geomspace(2, 1000, 4), "start": np.linspace(-5, 5, 50), "max_iter": 500}
ARGUMENTS = ["scan", "lrp", "heavy_ball", "kappa=2:1000:4:log", "start=-5:5:50", "--max-iter", "500", "--no-check"]

# The command, with small parts. One part never finishes, so the test can stop the command midway.
COMMAND = """
import signal, sys, time
from momentumscan.bench.execution.executor import LocalExecutor
from momentumscan.bench.store import parts
from momentumscan.cli import main

parts.MAX_PART_ROWS, label = 10, LocalExecutor.label

def label_or_stall(self, group, box, progress):
    while (box[1].start, box[2].start) == (0, 20):
        progress(0)
        time.sleep(0.01)
    return label(self, group, box, progress)

LocalExecutor.label = label_or_stall
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def labelled_run_counts(monkeypatch):
    """The number of runs in each box that this process labels."""
    run_counts, label = [], LocalExecutor.label
    monkeypatch.setattr(parts, "MAX_PART_ROWS", 50)
    monkeypatch.setattr(
        LocalExecutor, "label", lambda *arguments: (label(*arguments), run_counts.append(get_box_size(arguments[2])))[0]
    )
    return run_counts


def scan(out=None, **options):
    return ms.scan("lrp", "heavy_ball", **AXES, out=out, **options)


def assert_unfinished(directory):
    for read in (ms.load, about, batches):
        with pytest.raises(ValueError, match=r"unfinished|no _momentumscan\.json"):
            read(directory)
    for options in ({}, {"columns": ["kappa"], "filters": [("kappa", "==", 2)]}):
        with pytest.raises(ValueError, match="UNFINISHED"):
            pd.read_parquet(directory, **options)


def assert_resumes(directory, labelled_run_counts, runs, **options):
    expected = scan(**options)
    labelled_run_counts.clear()
    assert_frame_equal(scan(directory, **options), expected, rtol=1e-14, atol=0)
    assert_frame_equal(pd.read_parquet(directory), expected, rtol=1e-14, atol=0)
    assert sum(labelled_run_counts) == runs


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("signal_name", "part_count", "status"), [("SIGKILL", 1, -9), ("SIGKILL", 11, -9), ("SIGINT", 5, 130)]
)
def test_scan_command_holds_a_lock_and_resumes_after_a_signal(
    tmp_path, labelled_run_counts, signal_name, part_count, status
):
    arguments = [sys.executable, "-c", COMMAND, *ARGUMENTS, "--out", tmp_path]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            while len(list(tmp_path.glob("part-*"))) < part_count:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.002)
            if signal_name == "SIGINT":
                with pytest.raises(ValueError, match="another scan is writing"):
                    scan(tmp_path)
            process.send_signal(getattr(signal, signal_name))
            assert process.wait(60) == status
        finally:
            process.kill()
        assert signal_name == "SIGKILL" or "the same command resumes" in process.stderr.read()
    assert_unfinished(tmp_path)
    assert_resumes(tmp_path, labelled_run_counts, 200 - 10 * len(list(tmp_path.glob("part-*"))))


def test_scan_resumes_after_a_crash_at_any_write(tmp_path, monkeypatch, labelled_run_counts):
    """The directory is copied around every write, as a killed process would leave it."""
    snapshots, sync = [], os.fsync

    def copy_and_sync(descriptor):
        snapshots.append(shutil.copytree(tmp_path / "out", tmp_path / str(len(snapshots))))
        sync(descriptor)

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", copy_and_sync)
        patched.setattr(LocalExecutor, "at_once", property(lambda self: 1, lambda self, value: None), raising=False)
        scan(tmp_path / "out")
    assert {len(list(directory.glob("part-*"))) for directory in snapshots} == {0, 1, 2, 3, 4}
    for directory in snapshots:
        assert_unfinished(directory)
        assert_resumes(directory, labelled_run_counts, 200 - 50 * len(list(directory.glob("part-*"))))
        assert not (directory / "_momentumscan.tmp").exists()


def test_scan_resumes_after_a_full_disk(tmp_path, monkeypatch, labelled_run_counts, cli):
    def fail_after_two_parts(descriptor):
        if len(list((tmp_path / "out").glob("part-*"))) >= 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fail_after_two_parts)
        patched.setattr(parts, "MAX_PART_ROWS", 5)
        result = cli(*ARGUMENTS, "--out", "out")
    assert result.status == 2
    assert "No space left on device" in result.err
    assert "run the same scan again" in result.err
    assert_unfinished(tmp_path / "out")
    assert_resumes(tmp_path / "out", labelled_run_counts, 200 - 5 * len(list((tmp_path / "out").glob("part-*"))))


def flip_data_bit(file):
    data = bytearray(file.read_bytes())
    data[data.index(pd.read_parquet(file).rate.to_numpy().tobytes()) + 5] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    "corrupt", [lambda file: os.truncate(file, 1000), lambda file: os.truncate(file, 0), os.remove, flip_data_bit]
)
def test_scan_recomputes_only_a_corrupt_part(tmp_path, labelled_run_counts, corrupt):
    scan(tmp_path)
    corrupt(file := sorted(tmp_path.glob("part-*"))[2])
    with pytest.raises(ValueError, match=f"{file.name} is (corrupt|missing).*run the same scan again"):
        ms.load(tmp_path)
    assert_resumes(tmp_path, labelled_run_counts, 50)
    assert about(tmp_path)["resumed"] == 150
    assert_resumes(tmp_path, labelled_run_counts, 0)


@pytest.mark.parametrize("corrupt", [lambda file: os.truncate(file, 100), os.remove])
def test_scan_repairs_the_manifest_from_its_parts(tmp_path, labelled_run_counts, corrupt):
    scan(tmp_path)
    corrupt(tmp_path / "_momentumscan.json")
    with pytest.raises(ValueError, match="run the same scan again to repair it"):
        ms.load(tmp_path)
    with pytest.raises(ValueError, match="is not part of this scan"):
        scan(tmp_path, tol=1e-3)
    assert_resumes(tmp_path, labelled_run_counts, 0)


STORE_ON_TERMINAL = """
import numpy as np, momentumscan as ms

def f(x, label="a"):
    return sum(np.float64(1 / len(word)) * x @ (np.linspace(1, 2, 3) / 3 * x) for word in sorted({"a", "bb", "ccc"}))

def run_scan(out):
    axes = {"step": np.linspace(0.1, 1, 4) / 3, "label": ["a", "b"], "beta": lambda step: step / np.float64(3)}
    return ms.scan(f, "heavy_ball", start=(1, 2, 3), mu=np.float64(1 / 3), **axes, max_iter=50, out=out)
"""


def test_scan_stored_on_a_terminal_resumes_on_a_pipe(tmp_path, run_on_terminal):
    run_on_terminal(STORE_ON_TERMINAL + "run_scan(sys.argv[1])", tmp_path)
    exec(STORE_ON_TERMINAL, namespace := {"__name__": "__main__"})
    table = namespace["run_scan"](tmp_path)
    assert_frame_equal(table, namespace["run_scan"](None), check_exact=True)


def test_scan_resumes_a_large_cell_from_its_slices(tmp_path, monkeypatch, labelled_run_counts):
    label = LocalExecutor.label

    def label_three_boxes(*arguments):
        if len(labelled_run_counts) == 3:
            raise KeyboardInterrupt
        return label(*arguments)

    monkeypatch.setattr(parts, "MAX_PART_RUNS", 25)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(LocalExecutor, "label", label_three_boxes)
        scan(tmp_path, over=["kappa", "start"])
    assert_unfinished(tmp_path)
    assert_resumes(tmp_path, labelled_run_counts, 200 - 75, over=["kappa", "start"])


def test_scan_resumes_with_another_blas_thread_count(tmp_path):
    """At this size, the last digits of the minimiser depend on LAPACK's threads."""
    random = np.random.default_rng(0)
    axes = {"data": (random.normal(size=(3000, 200)), random.integers(2, size=3000)), "l2": 0.1, "max_iter": 5}
    with threadpool_limits(2, "blas"):
        expected = ms.scan("logistic", "nesterov", **axes, out=tmp_path)
    next(tmp_path.glob("part-*")).unlink()
    with threadpool_limits(1, "blas"):
        assert_frame_equal(ms.scan("logistic", "nesterov", **axes, out=tmp_path), expected, check_exact=True)


def test_load_detects_a_flipped_bit_in_a_footer(tmp_path):
    scan(tmp_path)
    original = (file := min(tmp_path.glob("part-*"))).read_bytes()
    footer = 8 + int.from_bytes(original[-8:-4], "little")
    for index in np.random.default_rng(0).integers(len(original) - footer, len(original), 40):
        file.write_bytes(original[:index] + bytes([original[index] ^ 1 << index % 8]) + original[index + 1 :])
        for arguments in ({}, {"columns": "kappa", "filters": [("start", ">", 0)]}):
            with pytest.raises(ValueError, match=f"{file.name} is corrupt"):
                ms.load(tmp_path, **arguments)


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_scan_without_flock_uses_a_lock_file_or_raises(tmp_path, monkeypatch, code):
    def flock(descriptor, operation):
        raise OSError(code, os.strerror(code))

    def label_and_start_second_writer(*arguments):
        with pytest.raises(ValueError, match=r"another scan is writing.*If none is, remove"):
            scan(tmp_path)
        return label(*arguments)

    label = LocalExecutor.label
    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(LocalExecutor, "label", label_and_start_second_writer)
    try:
        assert len(scan(tmp_path)) == 200
    except ValueError as error:
        assert "its file system has no flock" in str(error)
        assert not list(tmp_path.glob("part-*"))
