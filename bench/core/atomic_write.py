"""Write a file so that it appears complete or not at all. Every file that the package creates is written here."""

import errno
import os
import uuid
from contextlib import suppress
from pathlib import Path

TEMPORARY_SUFFIX = ".tmp"
_FSYNC_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EBADF)


def write_atomically(
    path: Path, data: bytes | memoryview, *, overwrite: bool = True, temporary_directory: Path | None = None
) -> None:
    """Write `data` to a hidden temporary file, flush it to disk, and rename it to `path`.

    `temporary_directory` must be on the file system of `path`, and defaults to its parent.
    """
    temporary_path = (temporary_directory or path.parent) / f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
    try:
        with temporary_path.open("xb") as file:
            file.write(data)
            file.flush()
            _sync_descriptor(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def sync_directory(directory: Path) -> None:
    """Flush the directory's entries to disk, so that earlier renames survive a power failure."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def _sync_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _FSYNC_UNSUPPORTED:  # some network and FUSE file systems do not implement it
            raise
