"""Katyusha (Allen-Zhu, 2017, Algorithm 1): SVRG with momentum, and with each x moved towards the snapshot x̃.

    x = τ₁z + τ₂x̃ + (1 − τ₁ − τ₂)y,   g = ∇fᵢ(x) − ∇fᵢ(x̃) + ∇f(x̃)
    y ← prox(x − ηg),   z ← prox((z + αμx − αg)/(1 + αμ)),   α = η/τ₁

The paper's regulariser ψ is the penalty plus the term μ‖x‖²/2 of f. Each snapshot is the mean of an epoch's y, with
weights that grow by a factor 1 + αμ per step. The iterate is y.
"""

from typing import NamedTuple

import numpy as np
from jax import lax

from momentumscan.methods.method import Method, Oracle, Parameters, Point
from momentumscan.methods.saga import get_saga_step
from momentumscan.methods.svrg import count_gradients, get_epoch_length


class State(NamedTuple):
    y: Point
    z: Point
    snapshot: Point
    full_grad: Point  # ∇f at the snapshot
    mean: Point  # of this epoch's y
    weight: Point  # the sum of the weights in that mean, relative to the last y's


def init(x: Point, previous: Point, p: Parameters) -> State:
    return State(x, x, x, 0 * x, x, 0 * x.sum())


def step(state: State, oracle: Oracle, p: Parameters) -> State:
    def take_snapshot() -> State:
        return state._replace(snapshot=state.mean, full_grad=oracle.full_grad(state.mean), weight=0 * state.weight)

    starts_epoch = oracle.iteration % get_epoch_length(p.passes, p.n_rows, p.batch_size) == 0
    y, z, snapshot, full_grad, mean, weight = lax.cond(starts_epoch, take_snapshot, lambda: state)
    x = p.tau1 * z + p.tau2 * snapshot + (1 - p.tau1 - p.tau2) * y
    grad = oracle.grad(x) - oracle.grad(snapshot) + full_grad
    alpha = p.step / p.tau1
    growth = 1 + alpha * p.mu
    y = oracle.prox(x - p.step * grad, p.step)
    z = oracle.prox((z + alpha * (p.mu * x - grad)) / growth, alpha / growth)
    weight = weight / growth + 1
    return State(y, z, snapshot, full_grad, mean + (y - mean) / weight, weight)


def get_default_tau1(mu: Point, step: Point, passes: float, n_rows: int, batch_size: int) -> Point:
    """min(√(mμη), 1/2), for epochs of m steps"""
    return np.minimum(np.sqrt(get_epoch_length(passes, n_rows, batch_size) * mu * step), 0.5)


katyusha = Method(
    init,
    step,
    {"step": get_saga_step, "tau1": get_default_tau1, "tau2": 0.5, "passes": 2.0, "batch_size": 1},
    name="katyusha",
    summary="Accelerated SVRG, for strongly convex finite sums.",
    limits={"step": "[0, inf)", "tau1": "(0, 1]", "tau2": "[0, 1]", "passes": "(0, 1000]"},
    cost=count_gradients,
    static=frozenset({"passes"}),
)
