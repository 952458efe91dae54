"""Methods as optax runs them, with autodiff gradients. Nothing here comes from this package's methods or engines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from optax import contrib


class Objective(NamedTuple):
    value: Callable[[Array], Array]
    retries_nan: bool  # whether a NaN gradient is evaluated again, a rounding error away

    def grad(self, x: Array) -> Array:
        grad, limits = jax.grad(self.value), jnp.finfo(x.dtype)
        if not self.retries_nan:
            return grad(x)
        return jnp.where(jnp.isnan(grad(x)), grad(x + 4 * limits.eps * jnp.abs(x) + 1e4 * limits.tiny**0.5), grad(x))


class State(NamedTuple):
    x: Array  # the textbook iterate
    params: Array  # optax's parameters, which under Nesterov momentum are the look-ahead point
    inner: Any
    k: Array  # the step number, which stays 0 if nothing is scheduled
    t: Array = None
    beta: Array = None  # the momentum of the coming step
    last_rate: Array = None


type Schedules = Mapping[str, Callable[[Array, Mapping[str, Array]], Array]]


def _apply_schedules(k: Array, schedules: Schedules, p: Mapping[str, Array]) -> Mapping[str, Array]:
    return {**p, **{name: schedule(k, p) for name, schedule in schedules.items()}}


@dataclass(frozen=True)
class Sgd:
    """`optax.sgd`, whose trace is −(xₖ − xₖ₋₁)/ηₖ₋₁. With `momentum_schedule`, the momentum follows AGD's."""

    nesterov: bool
    schedules: Schedules
    momentum_schedule: str | None = None

    @property
    def name(self) -> str:
        return "optax.sgd(nesterov=True)" if self.nesterov else "optax.sgd"

    def init(self, x: Array, previous: Array, p: Mapping[str, Array]) -> State:
        first = _apply_schedules(k := jnp.int32(0), self.schedules, p)
        zero = jnp.zeros_like(first["step"], x.dtype)
        beta = zero if self.momentum_schedule else zero + first.get("beta", 0)
        return self.set_position(State(x, x, x, k, zero + 1, beta, zero + self._get_rate(first)), x, previous, p)

    def set_position(self, state: State, x: Array, previous: Array, p: Mapping[str, Array]) -> State:
        """Return optax's state for a run that has just stepped from `previous` to `x`."""
        params = x + state.beta * (x - previous) if self.nesterov else x
        return state._replace(x=x, params=params, inner=(previous - x) / state.last_rate)

    def step(self, state: State, objective: Objective, p: Mapping[str, Array]) -> State:
        now, k, t = _apply_schedules(state.k, self.schedules, p), state.k + bool(self.schedules), state.t
        rate, beta = self._get_rate(now) + 0 * t, _apply_schedules(k, self.schedules, p).get("beta", 0) + 0 * t
        if self.momentum_schedule:
            t = 0.5 + jnp.sqrt(0.25 + t**2) if self.momentum_schedule == "t" else t + 0.5
            beta = (state.t - 1) / t
        # optax applies the new η to the old trace too, and under Nesterov momentum the next β. The textbook does not.
        trace = state.inner * (state.last_rate / rate)
        if self.nesterov:
            trace *= state.beta / jnp.where(beta != 0, beta, 1)
        optimiser = optax.sgd(rate, momentum=beta if self.nesterov else state.beta, nesterov=self.nesterov)
        inner = optax.tree_utils.tree_set(optimiser.init(state.params), trace=trace)
        update, inner = optimiser.update(objective.grad(state.params) * (now["step"] != 0), inner)
        params, trace = optax.apply_updates(state.params, update), optax.tree_utils.tree_get(inner, "trace")
        return State(params + rate * beta * trace if self.nesterov else params, params, trace, k, t, beta, rate)

    @staticmethod
    def _get_rate(p: Mapping[str, Array]) -> Any:
        """At step 0 no trace can hold a velocity, so the rate is 1 there and the gradient is zeroed instead."""
        return jnp.where(p["step"] != 0, p["step"], 1)


@dataclass(frozen=True)
class PlainLoop:
    """Any optax optimiser, in the usual training loop. `call_with_optimiser(p, f)` returns f(optimiser)."""

    name: str
    call_with_optimiser: Callable[[Mapping[str, Array], Callable[[optax.GradientTransformationExtraArgs], Any]], Any]
    unravel: Callable[[Array], optax.Params]
    schedules: Schedules
    state_types: frozenset[type]  # the types in its state that need special handling

    def init(self, x: Array, previous: Array, p: Mapping[str, Array]) -> State:
        inner = self.call_with_optimiser(
            _apply_schedules(k := jnp.int32(0), self.schedules, p), lambda it: it.init(self._to_optax_params(x, x))
        )
        return State(x, x, jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), inner), k)

    def step(self, state: State, objective: Objective, p: Mapping[str, Array]) -> State:
        def flatten_params(tree: optax.Params) -> Array:
            return ravel_pytree(tree)[0].reshape(state.x.shape)

        def compute_loss(tree: optax.Params) -> Array:
            return objective.value(flatten_params(tree))

        tree, grad = self._to_optax_params(state.params, state.x), self.unravel(objective.grad(state.params))
        extra = {"value": objective.value(state.params), "grad": grad, "value_fn": compute_loss}
        if contrib.SophiaState in self.state_types:
            extra["obj_fn"] = compute_loss
        if contrib.SAMState in self.state_types:
            extra = {"grad_fn": lambda tree, _: self.unravel(objective.grad(flatten_params(tree)))}
        now = _apply_schedules(state.k, self.schedules, p)
        update, inner = self.call_with_optimiser(now, lambda it: it.update(grad, state.inner, tree, **extra))
        params = x = optax.apply_updates(tree, update)
        if optax.LookaheadState in self.state_types:
            params, x = params.fast, params.slow
        if isinstance(inner, contrib.ScheduleFreeState):
            x = contrib.schedule_free_eval_params(inner, params)
        for sam in jax.tree.leaves(inner, lambda part: isinstance(part, contrib.SAMState)):
            if isinstance(sam, contrib.SAMState) and sam.cache is not None:  # between syncs, x is the adversary's
                x = jax.tree.map(partial(_select_synced, sam.steps_since_sync), x, sam.cache)
        inner = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), inner, state.inner)
        return State(flatten_params(x), flatten_params(params), inner, state.k + bool(self.schedules))

    def _to_optax_params(self, fast: Array, slow: Array) -> optax.Params:
        if optax.LookaheadState in self.state_types:
            return optax.LookaheadParams(self.unravel(fast), self.unravel(slow))
        return self.unravel(fast)


def _select_synced(steps_since_sync: Array, current: Array, cached: Array | optax.MaskedNode) -> Array:
    return current if isinstance(cached, optax.MaskedNode) else jnp.where(steps_since_sync == 0, current, cached)
