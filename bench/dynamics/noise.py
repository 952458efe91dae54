"""Random numbers that depend only on a run's seed and step, and not on its index in a batch.

Threefry-2×32 (Salmon, Moraes, Dror and Shaw, 2011) is written in integer operations, because the kernel
generator does not translate `jax.random`.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

STREAM_COUNT = 4
ADDITIVE, RELATIVE, ROWS, KEY = range(STREAM_COUNT)  # independent streams; each further draw has the next four
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def apply_threefry(key: tuple[Array, Array], counter: tuple[Array, Array]) -> tuple[Array, Array]:
    keys = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(5):
        for rotation in _ROTATIONS[group % 2]:
            a = a + b
            b = a ^ ((b << rotation) | (b >> (32 - rotation)))
        a, b = a + keys[(group + 1) % 3], b + keys[(group + 2) % 3] + np.uint32(group + 1)
    return a, b


def get_child_draw(draw: int | Array, number: int | Array) -> Array:
    """Return the identifier of `oracle.draw(number)` for an oracle whose identifier is `draw`."""
    return (jnp.asarray(draw, jnp.uint32) << 15) + jnp.asarray(number).astype(jnp.uint32) + 1


def _draw_bits(seed: Array, stream: int | Array, k: Array, count: int) -> tuple[Array, Array]:
    key = seed.astype(jnp.uint32), np.uint32(stream) if isinstance(stream, int) else stream
    return apply_threefry(key, (k.astype(jnp.uint32), np.arange(count, dtype=np.uint32)))


def draw_normal(seed: Array, stream: int | Array, k: Array, example: Array) -> Array:
    """Return standard normal numbers in the shape of `example`, by the Box–Muller transform."""
    words = _draw_bits(seed, stream, k, (example.size + 1) // 2)
    u, v = (((word >> 1).astype(jnp.int32).astype(example.dtype) + 0.5) / 2.0**31 for word in words)
    radius = jnp.sqrt(-2 * jnp.log(u))
    pairs = jnp.concatenate([radius * component for component in compute_cos_sin(v)])
    return pairs[: example.size].reshape(example.shape)


def compute_cos_sin(turns: Array) -> tuple[Array, Array]:
    """Return the cosine and sine of 0 to 1 turns, from the half angle's series: XLA's own are far slower."""
    t = np.pi * (turns - 0.5)
    cos, sin = (
        reduce(lambda tail, n: 1 - tail * (t * t) * (1 / (n * (n - 1))), range(degree, 1, -2), 1.0)
        for degree in (20, 21)
    )
    return 2 * (t * sin) ** 2 - 1, -2 * (t * sin) * cos


def draw_rows(seed: Array, k: Array, count: int, row_count: int, stream: int | Array = ROWS) -> Array:
    """Return `count` row indices, drawn with replacement."""
    return (_draw_bits(seed, stream, k, count)[0] % np.uint32(row_count)).astype(jnp.int32)


def draw_key(seed: Array, stream: int | Array, k: Array) -> Array:
    """Return a key for `jax.random`."""
    return jax.random.wrap_key_data(jnp.concatenate(_draw_bits(seed, stream, k, 1)), impl="threefry2x32")
