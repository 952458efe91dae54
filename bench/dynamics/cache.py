"""Cache compiled code under a fingerprint of what it computes.

`jax.jit` identifies a function by the object. It therefore misses a change to a value that the function closes over,
and compiles an identical lambda again.
"""

import gc
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np

from momentumscan.bench.core.memory import release_free_memory
from momentumscan.bench.dynamics.closures import get_captured_values, is_user_module
from momentumscan.bench.dynamics.graph import build_graph, compute_fingerprint, get_callbacks
from momentumscan.bench.dynamics.lowering import lower_jitted

MAX_CACHE_BYTES = 256 << 20
# The capacity is at least this multiple of the largest entry, so that a function with large constants stays compiled.
LARGEST_ENTRY_MULTIPLE = 3
# Native memory, which Python cannot measure: an allowance for each entry, and one for each XLA executable.
ENTRY_OVERHEAD_BYTES, EXECUTABLE_OVERHEAD_BYTES = 128 << 10, 2 << 20
MIN_RELEASED_BYTES = 4 << 20

_entries: OrderedDict[object, tuple[Any, int]] = OrderedDict()  # each value with its size, least recently used first
_key_locks: WeakValueDictionary[object, "threading.RLock"] = WeakValueDictionary()
_lock = threading.RLock()


def get_or_create[T](key: object, create: Callable[[], T]) -> T:
    """Threads that need the same key wait for one of them to create it. Different keys are created concurrently."""
    with _lock:
        key_lock = _key_locks.setdefault(key, threading.RLock())
    with key_lock:
        with _lock:
            if key in _entries:
                _entries.move_to_end(key)
                value: T = _entries[key][0]
                return value
        value = create()
        size = ENTRY_OVERHEAD_BYTES + estimate_retained_bytes(key, value)
        with _lock:
            _entries[key] = value, size
            sizes, evicted_size = [size for _, size in _entries.values()], 0
            while sum(sizes) > max(MAX_CACHE_BYTES, LARGEST_ENTRY_MULTIPLE * max(sizes)):
                _entries.popitem(last=False)
                evicted_size += sizes.pop(0)
        if evicted_size >= MIN_RELEASED_BYTES:
            release_free_memory()
        return value


def estimate_retained_bytes(*roots: object) -> int:
    """Return the size of all objects that are reachable from `roots`, without entering modules or classes."""
    size, pending, visited = 0, list(roots), dict[int, object]()
    while pending:
        if id(value := pending.pop()) in visited or isinstance(value, type | ModuleType):
            continue
        visited[id(value)] = value
        if isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
            pending.append(value.base)
        elif isinstance(value, np.ndarray | jax.Array):
            size += value.nbytes
        elif isinstance(value, FunctionType):
            pending.append(get_captured_values(value, is_user_module(value.__globals__.get("__name__", ""))))
        elif isinstance(value, jax.stages.Compiled):  # XLA keeps its own copy of each constant
            size += EXECUTABLE_OVERHEAD_BYTES + 2 * estimate_retained_bytes(*gc.get_referents(value))
        else:
            size += sys.getsizeof(value)
            pending += gc.get_referents(value)
    return size


def compile_for(function: Callable[..., object], *arguments: object) -> jax.stages.Compiled:
    """Return `function` compiled by XLA for arguments like these, on the default device."""
    traced = (jitted := jax.jit(lambda *values: function(*values))).trace(*arguments)
    graph, trees = build_graph(traced.jaxpr), (jax.tree.structure(arguments), jax.tree.structure(traced.out_info))
    key = compute_fingerprint(graph, trees), get_callbacks(graph), jax.config.jax_default_device
    return get_or_create(key, lambda: lower_jitted(jitted, *arguments).compile())
