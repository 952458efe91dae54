"""Open input files, and reject those that are too large before reading them."""

import bz2
import gzip
import io
import itertools
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from momentumscan.bench.core.memory import check_available_memory, format_bytes

MAX_TEXT_BYTES = 10**9  # after decompression
MAX_UNCHECKED_BYTES = 10**7  # measuring the free memory takes a noticeable share of a smaller file's time
TEXT_COPIES = 16  # a table's text takes up to about this many times its size while it is parsed
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x19]")
_BINARY_FORMAT_ADVICE = "save it as Parquet or .npy, or a matrix as .npz"


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


@contextmanager
def report_file_errors(source: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of a file, and prefix any error with its name."""
    path = Path(source).expanduser()
    if not path.exists() or path.is_dir():
        raise ValueError(f"there is no file {str(source)!r}")
    try:
        if path.is_file() and not path.stat().st_size:
            raise ValueError("the file is empty")
        yield path
    except (ValueError, OverflowError, OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{source}: {error}") from error


@contextmanager
def report_parse_errors(format_name: str) -> Iterator[None]:
    """Name the format when its library fails. Given corrupt bytes, libraries raise errors of every type."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = "".join(filter(str.isprintable, str(error).strip().partition("\n")[0][:200]))
        raise ValueError(f"it cannot be read as {format_name}{f' ({cause})' if cause else ''}") from error


class TextFile:
    """A file that may be compressed, or a pipe. `copies` is the memory that parsing needs, relative to its size."""

    def __init__(self, path: Path, copies: float = TEXT_COPIES) -> None:
        require_text_size(path.stat().st_size, copies)
        self._path, self._buffer = path, None
        if path.suffix.lower() in _OPENERS or not path.is_file():
            self._buffer = io.BytesIO()
            with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
                while self._buffer.write(file.read(1 << 24)):
                    require_text_size(self._buffer.tell(), copies)

    def get_source(self) -> Path | io.BytesIO:
        """pandas reads a path in parallel."""
        return self._path if self._buffer is None else io.BytesIO(self._buffer.getvalue())

    def open(self) -> BinaryIO:
        return source.open("rb") if isinstance(source := self.get_source(), Path) else source

    def read_text(self) -> str:
        return self.decode()[0].replace("\r", "\n")

    def decode(self, line_count: int | None = None) -> tuple[str, str | None]:
        """Return the text and its encoding: that of its byte-order mark, or else UTF-8, or else Windows-1252."""
        from bs4.dammit import UnicodeDammit  # slow to import

        with self.open() as file:
            data = b"".join(itertools.islice(file, line_count)) if line_count else file.read()
        decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
        if not (text := decoded.unicode_markup) or text.isspace():
            raise ValueError("the file is empty")
        if "\0" in text or _CONTROL_CHARACTER.search(text, 0, 4096):
            raise ValueError("it is not text, or is UTF-16 with no byte-order mark: save it as UTF-8")
        return text.replace("\r\n", "\n"), decoded.original_encoding


def require_text_size(size: int, copies: float = TEXT_COPIES) -> None:
    if size > MAX_TEXT_BYTES:
        raise ValueError(
            f"it holds over {format_bytes(MAX_TEXT_BYTES)} of text, which is the maximum: {_BINARY_FORMAT_ADVICE}"
        )
    if size > MAX_UNCHECKED_BYTES:
        check_available_memory(size, "its text", _BINARY_FORMAT_ADVICE, copies)


def get_unpacked_size(path: Path) -> int:
    """Return the uncompressed size of a zip archive, or the size of any other file."""
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with report_parse_errors("a zip archive"), zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def open_array(path: Path) -> Any:
    """Map a .npy file, so that its shape can be checked before any of it is read."""
    with report_parse_errors("a .npy file of numbers"):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
