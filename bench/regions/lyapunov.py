"""The largest Lyapunov exponent: the growth rate of a tangent vector under the step's Jacobian."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from momentumscan.bench.dynamics.dynamics import State, StepInputs
from momentumscan.bench.engines.trajectories import TrajectoryStepper

ALIGNMENT_STEPS = 512  # in which the tangent aligns with the dominant direction, before its growth is counted


class _Carry(NamedTuple):
    state: State
    tangent: State  # normalised before each step, so its norm is that step's growth factor
    initial: State  # the normalised tangent at step 0
    log_growth: Array  # summed over the earlier steps


class TangentStepper(TrajectoryStepper):
    """Also observes `lyapunov`. At `max_iter` that is the exponent per step, over the second half of the run."""

    def initialize(self, start: Array, previous: Array, inputs: StepInputs) -> _Carry:
        # Differentiating `init` gives a zero tangent to leaves that no start affects, such as a learning rate.
        directions = tuple(np.random.default_rng(0).normal(size=(2, *start.shape)).astype(start.dtype))
        state, tangent = _apply_jvp(partial(self.dynamics.init, inputs=inputs), (start, previous), directions)
        initial = self._normalise_tangent(tangent, tangent)
        return _Carry(state, initial, initial, jnp.zeros((), start.dtype))

    def advance(self, state: State, inputs: StepInputs, last: Array) -> _Carry:
        carry, half = cast(_Carry, state), self.max_iter // 2

        def take_step(k: Array, now: _Carry) -> _Carry:
            step = partial(self.dynamics.step, inputs=inputs._replace(k=k))
            state, tangent = _apply_jvp(step, (now.state,), (self._normalise_tangent(now.tangent, now.initial),))
            return _Carry(state, tangent, now.initial, jnp.where(k > half, self._sum_log_growth(now), 0))

        begin = jnp.clip(half - ALIGNMENT_STEPS, inputs.k, last)
        carry = carry._replace(state=super().advance(carry.state, inputs, begin))
        return cast(_Carry, lax.fori_loop(begin, last, take_step, carry))

    def observe(self, state: State, inputs: StepInputs) -> dict[str, Array]:
        carry, steps = cast(_Carry, state), self.max_iter - self.max_iter // 2
        return super().observe(carry.state, inputs) | {"lyapunov": self._sum_log_growth(carry) / steps}

    def _sum_log_growth(self, carry: _Carry) -> Array:
        return carry.log_growth + jnp.log(self._compute_norm(carry.tangent))

    def _compute_norm(self, tangent: State) -> Array:
        return sum((jnp.sum(abs(leaf)) for leaf in self.dynamics.dependencies.get_live_floats(tangent)), jnp.zeros(()))

    def _normalise_tangent(self, tangent: State, fallback: State) -> State:
        scale = 1 / self._compute_norm(tangent)
        valid = (scale > 0) & (scale < jnp.inf)  # after a step with zero derivative, restart from `fallback`
        return jax.tree.map(lambda new, old: jnp.where(valid, new * scale, old).astype(old.dtype), tangent, fallback)


def _apply_jvp(function: Callable[..., State], primals: State, tangents: State) -> tuple[State, State]:
    """`jax.jvp`, with integer zeros instead of float0 tangents, so that a loop can carry them."""

    def to_float0(leaf: Array) -> Array:
        return leaf if jnp.issubdtype(leaf.dtype, jnp.floating) else np.zeros(leaf.shape, jax.dtypes.float0)

    state, tangent = jax.jvp(function, primals, jax.tree.map(to_float0, tangents))
    return state, jax.tree.map(lambda x: jnp.zeros(x.shape, int) if x.dtype == jax.dtypes.float0 else x, tangent)
