"""The file names and the manifest of a stored result. docs/large-scans.md describes the format."""

import json
import os
import re
from pathlib import Path
from typing import Any

type Location = str | os.PathLike[str]

FORMAT, VERSION = "momentumscan", 1

# Parquet readers skip names that start with an underscore.
MANIFEST = "_momentumscan.json"
LOCK = "_momentumscan.lock"
TEMPORARY_DIRECTORY = "_momentumscan.tmp"
# Parquet readers fail on this marker, so none can mistake an unfinished scan for a complete table.
UNFINISHED = "UNFINISHED.parquet"
PART_PATTERN = re.compile(r"part-(\d{6})-([0-9a-f]{8})\.parquet")

REPAIR_ADVICE = "run the same scan again to repair it"
_REQUIRED_KEYS = {"identity", "blas", "cut", "dtypes", "rows", "parts", "attrs"}


class UnreadableManifestError(ValueError):
    """The manifest is missing or corrupt. The scan that wrote the parts can write it again."""


def format_part_name(index: int, checksum: int) -> str:
    return f"part-{index:06}-{checksum:08x}.parquet"


def parse_directory_path(path: Location) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"the output directory must be a non-empty path, not {path!r}")
    if "://" in os.fspath(path):
        raise ValueError(f"the output directory must be on a mounted file system, not the URL {path}")
    return Path(path).expanduser()


def read_manifest(directory: Path) -> dict[str, Any]:
    file = directory / MANIFEST
    if not directory.exists():
        raise UnreadableManifestError(f"there is no directory {directory}")
    if not file.is_file():
        advice = f": {REPAIR_ADVICE}" if any(directory.glob("part-*.parquet")) else ""
        raise UnreadableManifestError(f"{directory} is not a scan's output directory, as it has no {MANIFEST}{advice}")
    try:
        manifest: dict[str, Any] = json.loads(file.read_bytes())
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        if manifest["version"] == VERSION:
            _validate_manifest(manifest)
            return manifest
    except (ValueError, LookupError, TypeError) as error:
        raise UnreadableManifestError(f"{file} is corrupt ({type(error).__name__}: {error}): {REPAIR_ADVICE}") from None
    raise ValueError(
        f"{directory} is in format version {manifest['version']}, and this release reads version {VERSION}: "
        "upgrade momentumscan"
    )


def _validate_manifest(manifest: dict[str, Any]) -> None:
    for key in _REQUIRED_KEYS - set(manifest):
        raise KeyError(key)
    for part in manifest["parts"] or ():
        if not PART_PATTERN.fullmatch(part["file"]) or part["bytes"] <= 0:
            raise ValueError(f"{part['file']!r} is not a valid part")
    if manifest["parts"] is not None and sum(part["rows"] for part in manifest["parts"]) != manifest["rows"]:
        raise ValueError("the row counts of its parts do not add up to its row count")
