"""SAGA (Defazio, Bach and Lacoste-Julien, 2014), which keeps the last gradient gᵢ of every row.

    xₖ₊₁ = prox(xₖ − η(∇fᵢ(xₖ) − gᵢ + mean g)),   then gᵢ = ∇fᵢ(xₖ)

The table starts at 0, which leaves the step unbiased, so no full gradient is ever taken.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from momentumscan.methods.method import Method, Oracle, Parameters, Point


class State(NamedTuple):
    x: Point
    table: Point
    mean: Point


def init(x: Point, previous: Point, p: Parameters) -> State:
    return State(x, jnp.zeros((p.n_rows, *x.shape), x.dtype), 0 * x)


def step(state: State, oracle: Oracle, p: Parameters) -> State:
    rows = jnp.sort(oracle.rows)
    change = jax.vmap(lambda row: oracle.grad(state.x, row))(rows) - state.table[rows]
    x = oracle.prox(state.x - p.step * (change.mean(0) + state.mean), p.step)
    unique_change = (change.T * (jnp.diff(rows, prepend=-1) > 0)).T  # a minibatch may contain a row twice
    return State(x, state.table.at[rows].add(unique_change), state.mean + unique_change.sum(0) / p.n_rows)


def get_saga_step(L_max: Point) -> Point:
    """1/(3·L_max)"""
    return 1 / (3 * L_max)


saga = Method(
    init,
    step,
    {"step": get_saga_step, "batch_size": 1},
    name="saga",
    summary="SGD on a finite sum, with its noise cancelled by a table of each row's last gradient.",
    cost=lambda steps, p, rows: steps * (p.batch_size / rows),
    limits={"step": "[0, inf)"},
)
