"""Schedules that accelerate gradient descent without momentum, by a few steps far beyond 2/L."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from momentumscan.methods.method import Point


def chebyshev(k: Array, mu: Point, L: Point, cycle_length: int = 32) -> Point:
    """1/λ at the roots λ of the Chebyshev polynomial on [μ, L], every cycle_length = 32 steps

    On a quadratic each cycle of N steps shrinks the error to at most 2ρᴺ/(1 + ρ²ᴺ) of itself, with
    ρ = (√κ−1)/(√κ+1) (Young, 1953). Leja's order keeps the partial products, and so the rounding errors, small.
    """
    if cycle_length not in range(1, 8193):
        raise ValueError(f"cycle_length must be a whole number from 1 to 8192, not {cycle_length}")
    return 2 / (L + mu + (L - mu) * jnp.asarray(_get_leja_roots(cycle_length), float)[k % cycle_length])


def silver_convex(k: Array, L: Point) -> Point:
    """(1 + ρ^(ν−1))/L, where ρ = 1 + √2 and 2^ν is the largest power of two in k + 1

    On a smooth convex function, 2ʲ − 1 steps give f − f* ≤ L‖x₀ − x*‖²/(1 + √(4ρ²ʲ − 3)) (Altschuler and Parrilo,
    arXiv:2309.16530). Between those steps f can be far higher.
    """
    return (1 + (1 + 2**0.5) ** (_count_trailing_zeros(k + 1) - 1.0)) / L


def silver(k: Array, mu: Point, L: Point, cycle_length: int = 32) -> Point:
    """the silver steps for strongly convex functions, every cycle_length = 32 steps

    On any smooth, strongly convex function each cycle shrinks the error to at most (1 − z)/(1 + z) of itself, where z
    starts at μ/L and grows as below with each doubling of the cycle (Altschuler and Parrilo, arXiv:2309.07879).
    """
    if cycle_length not in [1 << doublings for doublings in range(21)]:
        raise ValueError(f"cycle_length must be a power of two up to 2²⁰, not {cycle_length}")
    # The paper's y and z are μ/L times these, which stay finite at μ = 0. Its step for t is (1 + κt)/(1 + t).
    t, z, level = 0.0, 1.0, _count_trailing_zeros(k % cycle_length + 1)
    for doubling in range(doublings := cycle_length.bit_length() - 1):
        growth = (xi := 1 - z * mu / L) + (1 + xi**2) ** 0.5
        t, z = jnp.where(level == doubling, z / growth, t), z * growth
    t = jnp.where(level == doublings, z, t)
    return (1 + t) / (L + mu * t)


@cache
def _get_leja_roots(degree: int) -> np.ndarray:
    """Return the Chebyshev roots in Leja order: each maximises the product of its distances to the earlier ones."""
    roots = np.cos(np.pi * (np.arange(degree) + 0.5) / degree)
    order, nearness = [0], np.zeros(degree)
    with np.errstate(divide="ignore"):
        while len(order) < degree:
            nearness -= np.log(np.abs(roots - roots[order[-1]]))
            order.append(int(nearness.argmin()))
    return roots[order]


def _count_trailing_zeros(number: Array) -> Array:
    """Return the largest ν such that 2^ν divides `number`."""
    return lax.population_count((number & -number) - 1)
