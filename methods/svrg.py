"""Stochastic variance-reduced gradient (Johnson and Zhang, 2013), with the proximal step of Xiao and Zhang (2014).

    xₖ₊₁ = prox(xₖ − η(∇fᵢ(xₖ) − ∇fᵢ(x̃) + ∇f(x̃)))

An epoch draws `passes` times as many rows as the data has, and begins by making x the snapshot x̃.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from momentumscan.methods.method import Method, Oracle, Parameters, Point


class State(NamedTuple):
    x: Point
    snapshot: Point
    full_grad: Point  # ∇f at the snapshot


def get_epoch_length(passes: float, n_rows: int, batch_size: int) -> int:
    """Return the steps between full gradients."""
    return math.ceil(passes * n_rows / batch_size)


def init(x: Point, previous: Point, p: Parameters) -> State:
    return State(x, x, 0 * x)


def step(state: State, oracle: Oracle, p: Parameters) -> State:
    starts_epoch = oracle.iteration % get_epoch_length(p.passes, p.n_rows, p.batch_size) == 0
    state = lax.cond(starts_epoch, lambda: State(state.x, state.x, oracle.full_grad(state.x)), lambda: state)
    grad = oracle.grad(state.x) - oracle.grad(state.snapshot) + state.full_grad
    return state._replace(x=oracle.prox(state.x - p.step * grad, p.step))


def count_gradients(steps: Point, p: Parameters, rows: int) -> Point:
    return jnp.ceil(steps / get_epoch_length(p.passes, rows, p.batch_size)) + steps * (2 * p.batch_size / rows)


def get_svrg_step(L_max: Point) -> Point:
    """1/(10·L_max)"""
    return 1 / (10 * L_max)


svrg = Method(
    init,
    step,
    {"step": get_svrg_step, "passes": 2.0, "batch_size": 1},
    name="svrg",
    summary="SGD on a finite sum, with its noise cancelled by a full gradient at a snapshot.",
    limits={"step": "[0, inf)", "passes": "(0, 1000]"},
    cost=count_gradients,
    static=frozenset({"passes"}),
)
