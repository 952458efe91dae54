"""The directory that a scan writes. If the writer is killed at any point, the next one can resume from its contents."""

import errno
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from momentumscan.bench.core.atomic_write import TEMPORARY_SUFFIX, sync_directory, write_atomically
from momentumscan.bench.store.manifest import (
    LOCK,
    MANIFEST,
    PART_PATTERN,
    TEMPORARY_DIRECTORY,
    UNFINISHED,
    UnreadableManifestError,
    format_part_name,
    read_manifest,
)
from momentumscan.bench.store.parquet import encode_part, read_part_metadata

_UNFINISHED_TEXT = b"This scan is unfinished, and this file keeps its parts from being read as a whole table.\n"
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
_ADVICE = "choose another output directory"


@contextmanager
def lock_output_directory(path: Path, manifest: dict[str, Any]) -> Iterator["OutputDirectory"]:
    """Lock a directory that is empty, or that holds the scan that `manifest` describes."""
    read_matching_manifest(path, manifest)  # before the lock too, so that a rejected directory is not modified
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"another scan is writing to {path}: wait for it, or choose another directory. If none is, remove {LOCK}, "
            "which a killed scan leaves locked on a file system without flock"
        ) from None
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _FLOCK_UNSUPPORTED:
            raise
        raise ValueError(
            f"{path} cannot be locked, as its file system has no flock, so two scans could overwrite each other: "
            "store the scan on another disk and move it afterwards, or mount this one with locks"
        ) from None
    try:
        yield OutputDirectory(path, read_matching_manifest(path, manifest) or manifest)
    finally:
        lock.release()


def read_matching_manifest(path: Path, expected: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the directory's manifest, or None if it has no readable one. Raise if it is not the `expected` scan."""
    if not path.exists():
        return None
    if not path.is_dir():
        raise ValueError(f"{path} is a file, and a scan is stored as a directory: choose another name")
    for name in sorted(set(os.listdir(path)) - {MANIFEST, LOCK, TEMPORARY_DIRECTORY, UNFINISHED}):
        if not (name.startswith(".") or PART_PATTERN.fullmatch(name)):
            raise ValueError(f"{path} holds {name}, which is not part of this scan: {_ADVICE}")
    try:
        manifest = read_manifest(path)
    except UnreadableManifestError:
        return None  # `OutputDirectory` compares each part's footer with the scan
    if (old := manifest["identity"]) != (new := expected["identity"]):
        changed = [aspect for aspect in old | new if old.get(aspect) != new.get(aspect)]
        old_versions, new_versions = (each["attrs"]["versions"] for each in (manifest, expected))
        version_changes = [
            f"{name} {old_versions[name]}" for name in old_versions if old_versions[name] != new_versions.get(name)
        ]
        if (processor := manifest["blas"]["processor"]) != expected["blas"]["processor"]:
            version_changes.append(f"a {processor} processor, which can round differently")
        since = f" (it was started with {', '.join(version_changes)})" if version_changes else ""
        raise ValueError(f"{path} holds another scan, which differs in {'; '.join(changed[:6])}{since}: {_ADVICE}")
    return manifest


class OutputDirectory:
    """Each file is written atomically. The UNFINISHED marker is written first and removed last."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self.manifest = path, manifest
        self.stored_parts: dict[int, dict[str, Any]] = {}  # each valid part's file, size and footer metadata
        description = json.dumps([manifest["identity"], manifest["cut"]])
        self._scan_digest = hashlib.sha256(description.encode()).hexdigest()[:32]
        self._corrupt_files: list[Path] = []
        for file in sorted(path.iterdir()):
            if match := PART_PATTERN.fullmatch(file.name):
                self._inspect_part(file, int(match[1]), int(match[2], 16))

    def _inspect_part(self, file: Path, index: int, checksum: int) -> None:
        data = file.read_bytes()
        if zlib.crc32(data) != checksum:
            self._corrupt_files.append(file)
            return
        metadata = read_part_metadata(data)
        if (metadata.get("scan"), metadata.get("part")) != (self._scan_digest, index) or index in self.stored_parts:
            raise ValueError(f"{file} is not part of this scan: {_ADVICE}")
        self.stored_parts[index] = metadata | {"file": file.name, "bytes": len(data)}

    @property
    def is_finished(self) -> bool:
        listed_parts = [part["file"] for part in self.manifest["parts"] or ()]
        is_intact = listed_parts == [part["file"] for part in self.stored_parts.values()] and not self._corrupt_files
        return bool(listed_parts) and is_intact and not (self.path / UNFINISHED).exists()

    def begin(self) -> None:
        (self.path / UNFINISHED).touch()
        (self.path / TEMPORARY_DIRECTORY).mkdir(exist_ok=True)
        sync_directory(self.path)
        for file in (*self._corrupt_files, *(self.path / TEMPORARY_DIRECTORY).glob(f"*{TEMPORARY_SUFFIX}")):
            file.unlink()
        self._corrupt_files.clear()
        self._write_file(self.path / UNFINISHED, _UNFINISHED_TEXT)
        self._update_manifest(parts=None)

    def write_part(self, index: int, table: pd.DataFrame, metadata: dict[str, Any]) -> None:
        metadata = {"scan": self._scan_digest, "part": index, "rows": len(table)} | metadata
        data = encode_part(table, metadata)
        name = format_part_name(index, zlib.crc32(data))
        self._write_file(self.path / name, data)
        self.stored_parts[index] = metadata | {"file": name, "bytes": len(data)}

    def write_slice(self, key: str, counts: Mapping[str, Any]) -> None:
        """Store the outcome counts of a slice of one cell's runs."""
        text = json.dumps({name: values.tolist() for name, values in counts.items()})
        self._write_file(self._get_slice_path(key), text.encode())

    def read_slice(self, key: str) -> dict[str, Any] | None:
        try:
            counts = json.loads(self._get_slice_path(key).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return {name: np.array(values) for name, values in counts.items()}

    def finish(self, attrs: Mapping[str, Any]) -> None:
        listed_parts = [
            {key: part[key] for key in ("file", "rows", "bytes")} for _, part in sorted(self.stored_parts.items())
        ]
        if (rows := sum(part["rows"] for part in listed_parts)) != self.manifest["rows"]:
            raise ValueError(f"{self.path} holds {rows:,} rows, not {self.manifest['rows']:,}: {_ADVICE}")
        sync_directory(self.path)
        self._update_manifest(parts=listed_parts, attrs=dict(attrs))
        (self.path / UNFINISHED).unlink(missing_ok=True)
        shutil.rmtree(self.path / TEMPORARY_DIRECTORY)

    def update_attrs(self, **attrs: object) -> None:
        """Add to the `attrs` of a finished result."""
        if any(self.manifest["attrs"].get(name) != value for name, value in attrs.items()):
            (self.path / TEMPORARY_DIRECTORY).mkdir(exist_ok=True)
            self.finish(self.manifest["attrs"] | attrs)

    def _get_slice_path(self, key: str) -> Path:
        return self.path / TEMPORARY_DIRECTORY / f"{self._scan_digest}-{key}.json"

    def _update_manifest(self, **changes: object) -> None:
        self.manifest = self.manifest | changes
        self._write_file(self.path / MANIFEST, json.dumps(self.manifest, indent=1).encode() + b"\n")
        sync_directory(self.path)

    def _write_file(self, target: Path, data: bytes | memoryview) -> None:
        try:
            write_atomically(target, data, temporary_directory=self.path / TEMPORARY_DIRECTORY)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write to {self.path}: {error.strerror}. The stored parts are kept: fix the cause, then "
                "run the same scan again to resume",
            ) from None
