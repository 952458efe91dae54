"""Write a report's files. Only the unmodified files of an earlier report are overwritten."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from momentumscan.bench.core.atomic_write import write_atomically

PAGE_NAME = "index.html"
MANIFEST_NAME = ".momentumscan-report"  # the checksum and name of each file that a report wrote here


def check_output_directory(out: str | os.PathLike[str], names: Iterable[str] = (PAGE_NAME,)) -> Path:
    """Return `out` as a path. Raise if writing `names` there would overwrite a file that no report wrote.

    Call this before long computations. `write_files` checks again.
    """
    directory = Path(out).expanduser()
    if directory.suffix.lower() in (".html", ".htm") and not directory.is_dir():
        raise ValueError(f"out must be a directory, not a file such as {str(out)!r}: {PAGE_NAME} is written in it")
    manifest = _read_manifest(directory)
    for path in (directory / name for name in names):
        for parent in path.parents:
            if os.path.lexists(parent) and not parent.is_dir():
                raise ValueError(f"{parent} is not a directory: choose another out")
        if os.path.lexists(path) and not _is_report_file(directory, path, manifest):
            raise ValueError(f"{path} is not from an earlier report, or was edited: move it, or choose another out")
    return directory


def write_files(out: str | os.PathLike[str], files: Mapping[str, bytes]) -> Path:
    """Write `files` in order, delete the obsolete files of an earlier report, and return the directory."""
    directory = check_output_directory(out, files)
    old, new = _read_manifest(directory), {_make_entry(name, data) for name, data in files.items()}
    _write_file(directory / MANIFEST_NAME, "\n".join(sorted(old | new)).encode())  # in case of an interruption
    for name, data in files.items():
        _write_file(directory / name, data)
    for path in [*directory.glob("figures/*"), *directory.glob("tables/*")]:
        if path.relative_to(directory).as_posix() not in files and _is_report_file(directory, path, old):
            path.unlink()
    _write_file(directory / MANIFEST_NAME, "\n".join(sorted(new)).encode())
    return directory


def _read_manifest(directory: Path) -> set[str]:
    path = directory / MANIFEST_NAME
    return set(path.read_text("utf-8").splitlines()) if path.is_file() else set()


def _make_entry(name: str, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {name}"


def _is_report_file(directory: Path, path: Path, manifest: set[str]) -> bool:
    name = path.relative_to(directory).as_posix()
    is_listed = any(line.endswith(f"  {name}") for line in manifest)
    return is_listed and path.is_file() and not path.is_symlink() and _make_entry(name, path.read_bytes()) in manifest


def _write_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)
