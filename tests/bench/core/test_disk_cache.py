import os
import subprocess
import sys

import pytest

from momentumscan.bench.core import disk_cache
from momentumscan.bench.core.disk_cache import DiskCache
from momentumscan.bench.engines.codegen import compiler


@pytest.mark.parametrize("length", [0, 10, 35])
def test_get_treats_a_truncated_entry_as_missing(tmp_path, length):
    cache = DiskCache(tmp_path, "host")
    cache.put("key", b"value")
    os.truncate(next(tmp_path.iterdir()), length)
    assert cache.get("key") is None
    cache.put("key", b"value")
    assert cache.get("key") == b"value"
    assert DiskCache(tmp_path, "another host").get("key") is None


def test_put_evicts_the_least_recently_used_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_CACHE_BYTES", 2_500_000)
    cache = DiskCache(tmp_path, "host")
    for key in "ab":
        cache.put(key, bytes(1_000_000))
    for entry in tmp_path.iterdir():
        os.utime(entry, (0, 0))
    cache.get("a")
    cache.put("c", bytes(1_000_000))
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"]


def test_put_ignores_an_unwritable_directory(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file" / "cache", "host")
    cache.put("key", b"value")
    assert cache.get("key") is None


def test_compile_object_reuses_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "get_disk_cache", lambda: DiskCache(tmp_path, "host"))
    text = "define void @f() { ret void }"
    machine_code = compiler.compile_object(text)
    monkeypatch.setattr(compiler, "optimize_module", None)
    assert compiler.compile_object(text) == machine_code


def test_start_jax_replaces_a_truncated_xla_entry_without_a_warning(tmp_path):
    code = "from momentumscan.cli.options import start_jax; start_jax(); import jax; jax.jit(abs)(1.0)"
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    (entry,) = (tmp_path / "compiled").iterdir()
    os.truncate(entry, 100)
    result = subprocess.run([sys.executable, "-c", code], env=environment, check=True, capture_output=True, text=True)
    assert "Warning" not in result.stderr
    assert entry.stat().st_size > 100
