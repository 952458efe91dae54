"""Norms that propagate NaN and do not overflow, and selections that are cheap to trace and to execute."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def compute_l1_norm(x: Array) -> Array:
    """Unlike a maximum, a sum never drops a NaN."""
    return lax.reduce_sum(lax.abs(x), tuple(range(x.ndim))) if x.ndim else lax.abs(x)


def compute_l2_norm(x: Array) -> Array:
    """The result is accurate even where the squares would overflow or underflow."""
    scale = compute_l1_norm(x)
    if x.size == 1:
        return scale
    # XLA multiplies by 1/scale, which must not underflow. `minimum` ignores the NaN of 0/0.
    norm = minimum(scale, scale * jnp.sqrt(jnp.sum(jnp.square(x / scale))))
    return select(scale < float(jnp.finfo(x.dtype).max) / 8, norm, scale)


def maximum(a: Any, b: Any) -> Array:
    """Return `a` unless `b` > `a`. Unlike `jnp.maximum`, this ignores a NaN in `b`, and is a single instruction."""
    a, b = _match_dtypes(a, b)
    return select(lax.gt(b, a), b, a)


def minimum(a: Any, b: Any) -> Array:
    """Return `a` unless `b` < `a`."""
    a, b = _match_dtypes(a, b)
    return select(lax.lt(b, a), b, a)


def select(condition: Any, if_true: Any, if_false: Any) -> Array:
    """`jnp.where` for alternatives of one dtype, or one and a Python number. It is traced four times as fast."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    cases = _match_dtypes(if_false, if_true)
    shape = max(condition.shape, *(case.shape for case in cases))
    return lax.select_n(condition, *(case if case.shape == shape else lax.broadcast(case, shape) for case in cases))


def _match_dtypes(a: Any, b: Any) -> tuple[Any, Any]:
    if not hasattr(a, "dtype"):
        return b.dtype.type(a), b
    return a, b if hasattr(b, "dtype") else a.dtype.type(b)


def get_max_epsilon(dtypes: Iterable[np.dtype]) -> float:
    """Return the machine epsilon of the coarsest floating type among `dtypes`, or 0 if there is none."""
    return max((float(jnp.finfo(each).eps) for each in set(dtypes) if jnp.issubdtype(each, jnp.floating)), default=0)


def is_float(leaf: Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def get_epsilon(example: Array) -> float:
    return float(jnp.finfo(example.dtype).eps)


def make_perturbation_direction(example: Array) -> np.ndarray:
    """Return a direction with unequal entries near 1, since many functions are symmetric about (1, 1, …)."""
    return np.asarray(1 + np.sin(np.arange(example.size)) / 2, example.dtype).reshape(example.shape)
