"""Accelerated gradient descent (Nesterov, 1983) and its proximal form FISTA (Beck and Teboulle, 2009).

    xₖ₊₁ = prox(yₖ − η∇f(yₖ)),   yₖ₊₁ = xₖ₊₁ + (tₖ − 1)/tₖ₊₁ · (xₖ₊₁ − xₖ),   t₀ = 1

`schedule="t"` takes tₖ₊₁ = (1 + √(1 + 4tₖ²))/2. `schedule="k"` takes tₖ₊₁ = tₖ + 1/2, which is the momentum
(k−1)/(k+2). A restart (O'Donoghue and Candès, 2015) keeps xₖ₊₁ and sets yₖ₊₁ = xₖ₊₁ and t = 1. It happens
every `restart_every` steps (0 is never), and whenever the `restart` rule fires.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp

from momentumscan.methods.method import Guarantee, Method, Oracle, Parameters, Point
from momentumscan.methods.momentum import STABILITY_MARGIN, get_default_step


class State(NamedTuple):
    x: Point
    y: Point
    t: Point
    age: Point  # steps since the last restart


def init(x: Point, previous: Point, p: Parameters) -> State:
    return State(x, x, jnp.ones_like(p.step), jnp.zeros_like(p.step))


def step(state: State, oracle: Oracle, p: Parameters) -> State:
    x = oracle.prox(state.y - p.step * oracle.grad(state.y), p.step)
    t = (1 + jnp.sqrt(1 + 4 * state.t**2)) / 2 if p.schedule == "t" else state.t + 0.5
    y = x + (state.t - 1) / t * (x - state.x)

    restart = state.age + 1 == p.restart_every
    if p.restart == "gradient":
        restart |= jnp.sum((state.y - x) * (x - state.x)) > 0
    elif p.restart == "function":
        restart |= oracle.value(x) > oracle.value(state.x)
    return State(x, jnp.where(restart, x, y), jnp.where(restart, 1, t), jnp.where(restart, 0, state.age + 1))


def meets_rate_conditions(step: Point, restart: str, restart_every: Point, L: Point) -> Point:
    return (step > 0) & (step * L <= 1) & (restart == "none") & (restart_every == 0)


agd = Method(
    init,
    step,
    {"step": get_default_step, "schedule": "t", "restart": "none", "restart_every": 0},
    name="agd",
    summary="Accelerated gradient descent, with growing momentum and optional restarts.",
    limits={
        "step": "[0, inf)",
        "schedule": ("t", "k"),
        "restart": ("none", "gradient", "function"),
        "restart_every": "whole [0, inf)",
    },
    lookahead=lambda state, p: state.y,
    restarted=lambda state: state.age == 0,
    hidden_state=False,
    stable=lambda p, curvature: p.step * curvature < 4 / 3 * STABILITY_MARGIN,  # Nesterov's limit as β → 1
    proximal=False,
    isotropic=True,
    guarantees=[Guarantee("O(1/k²): η ≤ 1/L, no restarts", "convex", meets_rate_conditions)],
    counterpart="agd",
)
fista = replace(agd, name="fista", summary="AGD with a proximal step, for non-smooth penalties.", proximal=True)
