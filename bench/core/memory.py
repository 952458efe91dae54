"""Make room for a table, or refuse one that cannot fit before any of it is computed."""

import ctypes
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

MOST_VALUES = 10**8  # on one axis. Axes are held whole, though their product never is.
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of Linux's control groups: the folder, the file with the limit, and the name of what is in use.
_CONTROLLERS = {"": ("", "memory.max", "anon"), "memory": ("memory", "memory.limit_in_bytes", "total_rss")}


def free_memory() -> int:
    """Return the bytes that this process can still take. A container or a batch job has less than its machine."""
    free: list[int] = [psutil.virtual_memory().available]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller in _CONTROLLERS:
            root, limit, used = _CONTROLLERS[controller]
            for group in (Path(own.lstrip("/")), *Path(own.lstrip("/")).parents):
                with suppress(OSError, ValueError, KeyError):  # this level sets no limit
                    most = int((_GROUPS / root / group / limit).read_text())
                    usage = dict(map(str.split, (_GROUPS / root / group / "memory.stat").read_text().splitlines()))
                    free.append(max(0, most - int(usage[used])))
    return min(free)


def release_free_memory() -> None:
    """Return freed heap pages to the operating system. glibc otherwise keeps them in each thread's arena."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def has_room(size: float, copies: float = 2) -> bool:
    """Whether a table of `size` bytes fits, if it is held this many times over while it is built."""
    return size < 1e6 or copies * size <= free_memory()


def require_room(size: float, what: str, advice: str, copies: float = 2) -> None:
    if not has_room(size, copies):
        raise ValueError(
            f"{what} would take {in_bytes(size)} ({in_bytes(copies * size)} while it is built), and "
            f"{in_bytes(free_memory())} of memory is free: {advice}"
        )


def require_axis(name: str, length: int) -> None:
    """Refuse an axis before its values are made."""
    advice = "scan fewer, in several scans if need be"
    if length > MOST_VALUES:
        raise ValueError(f"{name} has {length:,} values, and the most on one axis is {MOST_VALUES:,}: {advice}")
    require_room(8 * length, f"the {length:,} values of {name}", advice, copies=5)


def allocate(rows: int | Mapping[str, int], dtypes: Mapping[str, Any]) -> dict[str, Any]:
    """Return columns of zeros that share one allocation, which gets huge pages and so fills three times as fast."""
    lengths = rows if isinstance(rows, Mapping) else dict.fromkeys(dtypes, rows)
    sizes = {name: lengths[name] * np.dtype(dtype).itemsize for name, dtype in dtypes.items()}
    block, first, columns = np.zeros(sum(size + 64 for size in sizes.values()), np.uint8), 0, {}
    for name, size in sizes.items():
        columns[name] = block[first : first + size].view(dtypes[name])
        first += size + -size % 64
    return columns


def row_bytes(dtypes: Iterable[Any]) -> int:
    """Return the size of a row with columns of these types. Those that can be missing have a byte more."""
    return sum({"category": 1, "bool": 1, "boolean": 2, "Int32": 5, "Int64": 9}.get(str(each), 8) for each in dtypes)


def in_bytes(size: float) -> str:
    unit, scale = next(((u, s) for u, s in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if size >= s), ("kB", 1e3))
    return f"{size / scale:,.1f} {unit}"
