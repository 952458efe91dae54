"""A directory of compiled code that is bounded in bytes, and that concurrent processes can share."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from momentumscan.bench.core.atomic_write import write_atomically

MAX_CACHE_BYTES = 256 << 20
MIN_ENTRY_BYTES = 128 << 10  # a smaller entry counts as this size, which bounds the time to list the directory
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class DiskCache(NamedTuple):
    """`get` and `put` are the interface of JAX's compilation cache. An I/O error is treated as a cache miss."""

    directory: Path
    namespace: str  # part of every key

    def get(self, key: str) -> bytes | None:
        """Return None if the entry is missing or corrupt."""
        with suppress(OSError):
            contents = self._get_path(key).read_bytes()
            if contents[:_CHECKSUM_SIZE] == hashlib.sha256(value := contents[_CHECKSUM_SIZE:]).digest():
                with suppress(OSError):
                    os.utime(self._get_path(key))
                return value
        return None

    def put(self, key: str, value: bytes) -> None:
        """Replace the entry, then evict the least recently used entries beyond MAX_CACHE_BYTES."""
        with suppress(OSError):
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # write access allows code execution
            write_atomically(self._get_path(key), hashlib.sha256(value).digest() + value)
            total_size = 0
            for entry in sorted(os.scandir(self.directory), key=lambda entry: -entry.stat().st_mtime_ns):
                total_size += max(entry.stat().st_size, MIN_ENTRY_BYTES)
                if total_size > MAX_CACHE_BYTES:
                    os.unlink(entry)

    @property
    def _path(self) -> Path:
        """JAX's `reset_cache` logs this attribute."""
        return self.directory

    def _get_path(self, key: str) -> Path:
        return self.directory / hashlib.sha256(f"{self.namespace} {key}".encode()).hexdigest()
