import gc
import threading
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import momentumscan as ms
from momentumscan.bench.dynamics import cache
from momentumscan.bench.dynamics.cache import compile_for, estimate_retained_bytes, get_or_create


def test_get_or_create_creates_each_key_once_and_different_keys_concurrently():
    keys, barrier, created_keys = [object(), object()] * 4, threading.Barrier(2, timeout=30), []

    def get(key):
        def create():
            created_keys.append(key)
            barrier.wait()
            return [key]

        return get_or_create(key, create)

    with ThreadPoolExecutor(len(keys)) as pool:
        assert list(pool.map(get, keys)) == [[key] for key in keys]
    assert len(created_keys) == 2


def test_deferred_compilation_uses_the_function_of_its_own_scan():
    def make_double_well(depth):
        return lambda x: x**4 / 4 - depth[0] * x**2 / 2

    mutable_depth = [0.9375]
    assert ms.scan(make_double_well(mutable_depth), "gd", step=0.1, start=0.9).outcome.item() == "converged"
    mutable_depth[0] = 0.25
    # The step times the curvature at the minimiser is 2.25, which is past the first doubling of the period.
    assert ms.scan(make_double_well([0.9375]), "gd", step=1.2, start=0.9)[["outcome", "period"]].values.tolist() == [
        ["cycle", 2]
    ]


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(cache, "_entries", OrderedDict())
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 10_000_000)


def test_get_or_create_evicts_the_least_recently_used_entries_by_size(small_cache):
    for key in "abcad":
        get_or_create(key, lambda: np.zeros(3_000_000, np.uint8))
    assert list(cache._entries) == ["c", "a", "d"]


def test_get_or_create_keeps_two_entries_that_exceed_the_capacity(small_cache):
    for key, size in [("first", 20_000_000), ("second", 20_000_000), ("small", 1), ("third", 20_000_000)]:
        get_or_create(key, lambda size=size: np.zeros(size, np.uint8))
    assert list(cache._entries) == ["second", "small", "third"]


def test_estimate_retained_bytes_counts_arrays_behind_views_closures_and_executables():
    array = np.ones(1_000_000, np.float32)
    assert estimate_retained_bytes(array[:1], array[1:]) == array.nbytes
    assert estimate_retained_bytes(lambda: array) == pytest.approx(array.nbytes, rel=0.01)
    assert estimate_retained_bytes(compile_for(lambda x: x + array, np.float32(0))) > 2 * array.nbytes


def test_scan_releases_earlier_arrays_and_kernels_and_keeps_the_last_kernel(small_cache, compilations):
    def make_objective(array):
        return lambda x: (x - jax.lax.dynamic_index_in_dim(array, jnp.int32(x > 5), keepdims=False)) ** 2

    references = []
    for index in range(4):
        array = np.linspace(index, index + 1, 1_000_000)
        assert ms.scan(make_objective(array), "gd", step=0.5, start=-1.0).outcome.item() == "converged"
        references += [weakref.ref(array), weakref.ref(next(reversed(cache._entries.values()))[0])]
    gc.collect()
    assert [reference() for reference in references[:4]] == [None] * 4
    compilations.clear()
    ms.scan(make_objective(array), "gd", step=0.25, start=-1.0)
    assert not compilations
