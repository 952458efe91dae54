import errno
import os
from pathlib import Path

import pandas as pd
import pytest

import momentumscan as ms
from momentumscan.bench.core.atomic_write import write_atomically


def make_failing_fsync(code):
    def fsync(descriptor):
        raise OSError(code, os.strerror(code))

    return fsync


def test_write_atomically_keeps_the_old_file_after_a_failure(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(FileExistsError, match="file"):
        write_atomically(path, b"new", overwrite=False)
    monkeypatch.setattr(os, "fsync", make_failing_fsync(errno.EIO))
    with pytest.raises(OSError, match="file"):
        write_atomically(path, b"new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    "arguments",
    [
        ("trace", "lrp", "gd", "--out", "x.csv"),
        ("trace", "lrp", "gd", "--out", "x.parquet"),
        ("counterexample", "heavy_ball", "kappa=25", "--out", "x.py"),
    ],
)
def test_command_leaves_no_file_on_a_full_disk(cli, monkeypatch, arguments):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", make_failing_fsync(errno.ENOSPC))
        result = cli(*arguments)
    assert result.status == 2
    assert f"No space left on device: '{arguments[-1]}'" in result.err
    assert os.listdir() == []
    assert cli(*arguments).status == 0


def test_scan_is_stored_on_a_file_system_without_fsync(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", make_failing_fsync(errno.EINVAL))
    ms.scan("lrp", "heavy_ball", start=[3.0, 3.3], out=tmp_path)
    assert ms.load(tmp_path).outcome.tolist() == ["converged", "cycle"]


def test_trace_command_escapes_formulas_in_csv(cli):
    Path("formula.py").write_text("def f(x, label='a'):\n    return x**2\n")
    result = cli("trace", "formula.py:f", "gd", "label==1+1", "step=0.1", "start=-1", "--steps", 1, "--out", "x.csv")
    assert result.status == 0
    table = pd.read_csv("x.csv")
    assert table.label.tolist() == ["'=1+1"] * 2
    assert table.x.tolist() == [-1, -0.8]
