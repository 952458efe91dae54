"""Label a run of the optax reference by independent rules, and measure how far our iterates are from it.

A copy of the run is perturbed by a few units in the last place at every step. Where the two separate, rounding decides
the outcome, and two correct programs may disagree.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from momentumscan.bench.check.reference import Objective, PlainLoop, Sgd, State

PERTURBATION_ULPS = 16  # units in the last place
TOLERANCE_MARGIN = 1.1  # rounding may move an error across the tolerance, but not by this factor
MAX_SEPARATION = 1e-3  # a perturbed copy this far from its run, relative to the run's norm, may have any outcome
NEVER = 2**31 - 1
TAIL_LENGTH = 128  # steps that are searched for a cycle


class ReferenceGoal(NamedTuple):
    """It is met where `measure(x)` < `bound(start)`."""

    measure: Callable[[Array], Array]
    bound: Callable[[Array], Array]


class GoalState(NamedTuple):
    bound: Array
    first_measure: Array  # the measure at the start
    met_step: Array  # the first measured step that met the goal
    x: Array  # the iterate at that step


class ReferenceState(NamedTuple):
    state: State
    perturbed: State
    first_error: Array
    first_norm: Array
    max_norm: Array
    earliest_arrival: Array  # the first step from which the error stays within TOLERANCE_MARGIN·tolerance
    latest_arrival: Array  # the same for tolerance/TOLERANCE_MARGIN
    separation: Array  # the largest distance of the perturbed copy, relative to `max_norm`
    separation_step: Array  # the first step at which that exceeded MAX_SEPARATION
    first_ambiguous_step: Array  # the first step at which rounding could have changed the arrival step
    has_reached_rounding: (
        Array  # whether the error has been as small as rounding, so that the last bits decide what follows
    )
    start: Array
    first_value: Array
    goal_state: GoalState | None  # only with a goal


class Observations(NamedTuple):
    """What holds at the end of a segment of steps."""

    is_fixed_point: Array  # the whole state repeats in every bit
    is_at_floor: Array
    is_countable: Array  # the tolerance is well above rounding, so iteration counts can be compared
    period: Array
    is_certain_cycle: Array
    has_risen: Array  # the objective is above its initial value
    has_overflowed: Array
    has_diverged: Array  # if the budget ends here
    separation: Array  # of the perturbed copy, at this step


def compute_norm(x: Array) -> Array:
    largest = jnp.sum(jnp.abs(x))
    return jnp.fmin(largest, largest * jnp.sqrt(jnp.sum((x / largest) ** 2)))


@dataclass(frozen=True)
class ReferenceRun:
    """One run of the reference."""

    optimiser: Sgd | PlainLoop
    objective: Objective
    residual: Callable[[Array], Array]
    p: Mapping[str, Array]
    every: int  # steps between measurements
    goal: ReferenceGoal | None
    has_aperiodic_clock: bool  # whether a counter affects the step other than modulo a period
    constant_epsilon: float  # of the coarsest floating type in the problem, if it states a minimiser

    def init(self, x: Array, previous: Array) -> ReferenceState:
        state, norm = self.optimiser.init(x, previous, self.p), jnp.maximum(compute_norm(x), compute_norm(previous))
        error = jnp.maximum(compute_norm(self.residual(x)), compute_norm(self.residual(previous)))
        zero, never = jnp.int32(0), jnp.int32(NEVER)
        goal_state = self.goal and GoalState(self.goal.bound(x), self.goal.measure(x), never, x)
        value = jnp.maximum(self.objective.value(x), self.objective.value(previous))
        return ReferenceState(
            state, state, error, norm, norm, zero, zero, 0 * norm, never, never, zero > 0, x, value, goal_state
        )

    def advance(
        self, record: ReferenceState, first_step: Array, end: Array, max_iter: Array, tol: Array
    ) -> tuple[ReferenceState, Observations]:
        tolerance, eps = tol * jnp.minimum(1, record.first_error), jnp.finfo(tol.dtype).eps

        def is_measured(k: Array) -> Array:
            return jnp.where(k < max_iter, k, k - max_iter) % self.every == 0

        def advance_step(k: Array, r: ReferenceState) -> ReferenceState:
            r = self._check_goal(r, k, is_measured(k))
            residual, perturbed_residual = self.residual(r.state.x), self.residual(r.perturbed.x)
            error, difference = compute_norm(residual), compute_norm(perturbed_residual - residual)
            next_measured = jnp.where(k < max_iter, jnp.minimum(k + self.every, max_iter), k + self.every)
            return self._take_step(r, k)._replace(
                earliest_arrival=jnp.where(
                    (error <= tolerance * TOLERANCE_MARGIN) | ~is_measured(k), r.earliest_arrival, next_measured
                ),
                latest_arrival=jnp.where(
                    (error <= tolerance / TOLERANCE_MARGIN) | ~is_measured(k), r.latest_arrival, next_measured
                ),
                separation_step=jnp.where(
                    r.separation > MAX_SEPARATION, jnp.minimum(r.separation_step, k), r.separation_step
                ),
                first_ambiguous_step=jnp.where(
                    difference > jnp.maximum(error, tolerance) / 20,
                    jnp.minimum(r.first_ambiguous_step, k),
                    r.first_ambiguous_step,
                ),
                has_reached_rounding=r.has_reached_rounding
                | (error <= 256 * difference) & (self._compute_separation(r) <= 4096 * eps) & (r.max_norm < 1 / eps**2),
            )

        r = self._check_goal(lax.fori_loop(first_step, end, advance_step, record), end, is_measured(end))
        x = r.state.x
        last, tail = lax.scan(
            lambda s, _: (self.optimiser.step(s, self.objective, self.p), s.x), r.state, length=TAIL_LENGTH + 2
        )
        scale = jnp.maximum(jnp.sum(jnp.abs(x)), jnp.minimum(1, r.max_norm * x.size**0.5))
        floor = compute_norm(self.residual(x + 4096 * eps * scale / x.size**0.5) - self.residual(x))
        if self.constant_epsilon > eps:  # the true minimiser then differs from the stated one
            is_nearer = compute_norm(self.objective.grad(x)) < 0.1 * compute_norm(
                self.objective.grad(x - self.residual(x))
            )
            floor *= jnp.where(is_nearer, self.constant_epsilon / eps, 1)
        amplitude = jnp.max(jax.vmap(compute_norm)(tail - x))
        errors = lax.map(lambda point: compute_norm(self.residual(point)), tail)
        period, drift = _find_period(tail, eps ** (1 / 3) * amplitude)
        is_periodic = (period > 1) & (amplitude > eps**0.5 * scale / 16)
        if self.has_aperiodic_clock:  # equal iterates prove no cycle while a counter that feeds the step grows
            pairs = zip(*(_list_counters(state) for state in (r.state, last)), strict=True)
            is_periodic &= jnp.all(jnp.array([new - old < TAIL_LENGTH // 4 for old, new in pairs]))
        rounding, value = eps * compute_norm(x), self.objective.value(x)
        is_high = ~(errors[0] <= 1e12 * jnp.maximum(1, r.first_error)) | (jnp.abs(value) > 1e12)
        is_far = is_high & (compute_norm(x) > 1e12 * jnp.maximum(1, r.first_norm) / x.size)
        is_falling = errors[TAIL_LENGTH // 2 :].max() < 0.99 * errors[: TAIL_LENGTH // 2].max()
        return r, Observations(
            is_fixed_point=jnp.all(jnp.array(jax.tree.leaves(jax.tree.map(jnp.array_equal, last, r.state)))),
            is_at_floor=jnp.all(errors <= floor) & (amplitude <= 65536 * eps * scale),
            is_countable=tolerance > 10 * floor,
            period=jnp.where(is_periodic & (drift <= 1e-10 * amplitude + 512 * rounding), period, 0),
            is_certain_cycle=is_periodic & (drift <= 1e-13 * amplitude) & (amplitude > 16 * eps**0.5 * scale),
            has_risen=self._has_risen(r, x if r.goal_state is None else r.goal_state.x),
            has_overflowed=~jnp.all(jnp.isfinite(x)),
            has_diverged=is_far & ~is_falling | ~jnp.isfinite(value) & ~(errors[0] == 0),
            separation=self._compute_separation(r),
        )

    def compute_deviation(self, previous: Array, path: Array) -> Array:
        """Return the largest relative distance between `path`, our iterates, and the reference's.

        Where optax's state can be set from our iterates, each step is compared by itself, so chaos amplifies
        nothing. Otherwise the paths are compared for as long as the perturbed copy stays close.
        """
        eps, optimiser = jnp.finfo(path.dtype).eps, self.optimiser

        def compare_step(r: ReferenceState, inputs: tuple[Array, ...]) -> tuple[ReferenceState, Array]:
            k, before, now, after = inputs
            if isinstance(optimiser, Sgd):
                state = optimiser.set_position(r.state, now, before, self.p)
                r = r._replace(state=state, perturbed=state)
            r = self._take_step(r, k)
            is_comparable = isinstance(optimiser, Sgd) | (r.separation < eps ** (2 / 3) / 16)
            distance = compute_norm(r.state.x - after) / jnp.maximum(r.max_norm, jnp.finfo(path.dtype).tiny)
            overflowed = ~(r.max_norm < jnp.finfo(path.dtype).max ** 0.25)
            return r, jnp.where(is_comparable & ~overflowed, jnp.where(jnp.isnan(distance), jnp.inf, distance), 0)

        before = jnp.concatenate([previous[None], path[:-2]])
        steps = jnp.arange(len(path) - 1), before, path[:-1], path[1:]
        return jnp.max(lax.scan(compare_step, self.init(path[0], previous), steps)[1])

    def _has_risen(self, r: ReferenceState, x: Array) -> Array:
        """Whether the objective at `x` is above its initial value, other than by rounding beside the start."""
        eps, rise = jnp.finfo(x.dtype).eps, self.objective.value(x) - r.first_value
        distance, slope = jnp.sum(jnp.abs(x - r.start)), jnp.sum(jnp.abs(self.objective.grad(r.start)))
        is_real = (distance > eps**0.25 * jnp.maximum(1, r.first_norm)) | (slope * distance >= rise)
        return is_real & (rise > 1024 * eps * jnp.abs(r.first_value))

    def _check_goal(self, r: ReferenceState, k: Array, is_measured: Array) -> ReferenceState:
        """Record whether step `k` is the first to meet the goal, and whether rounding could decide that."""
        if self.goal is None or r.goal_state is None:
            return r
        (bound, first, met, x), current = r.goal_state, self.goal.measure(r.state.x)
        rounding = 4 * jnp.abs(self.goal.measure(r.perturbed.x) - current) + PERTURBATION_ULPS * jnp.finfo(
            current.dtype
        ).eps * jnp.abs(first)
        is_pending = is_measured & (met == NEVER)
        return r._replace(
            goal_state=GoalState(
                bound, first, jnp.where(is_pending & (current < bound), k, met), jnp.where(is_pending, r.state.x, x)
            ),
            first_ambiguous_step=jnp.where(
                is_pending & (jnp.abs(current - bound) < rounding),
                jnp.minimum(r.first_ambiguous_step, k),
                r.first_ambiguous_step,
            ),
        )

    def _take_step(self, r: ReferenceState, k: Array) -> ReferenceState:
        params = r.perturbed.params
        signs = jnp.sin((k + 1) * (1.7 + jnp.arange(params.size, dtype=params.dtype).reshape(params.shape)))
        perturbed = r.perturbed._replace(
            params=params * (1 + PERTURBATION_ULPS * jnp.finfo(params.dtype).eps * jnp.sign(signs))
        )
        state, perturbed = (self.optimiser.step(each, self.objective, self.p) for each in (r.state, perturbed))
        r = r._replace(state=state, perturbed=perturbed, max_norm=jnp.maximum(r.max_norm, compute_norm(state.x)))
        return r._replace(separation=jnp.fmax(r.separation, self._compute_separation(r)))

    @staticmethod
    def _compute_separation(r: ReferenceState) -> Array:
        """Return 0 near overflow, since one of the two copies overflows first."""
        return jnp.where(
            r.max_norm < jnp.finfo(r.max_norm.dtype).max ** 0.5, compute_norm(r.perturbed.x - r.state.x) / r.max_norm, 0
        )


def _list_counters(state: State) -> list[Array]:
    integers = [leaf for leaf in jax.tree.leaves(state) if jnp.issubdtype(leaf.dtype, jnp.integer) and not leaf.shape]
    return integers if state.t is None else [*integers, state.t]


def _find_period(tail: Array, near: Array) -> tuple[Array, Array]:
    """Return the first lag at which two successive points recur within `near`, and the least late return error."""
    lags = jnp.arange(1, TAIL_LENGTH + 1)
    distances = jax.vmap(compute_norm)(tail[1:-1] - tail[0]) + jax.vmap(compute_norm)(tail[2:] - tail[1])
    period = jnp.where(jnp.any(distances <= 4 * near), jnp.argmax(distances <= 4 * near) + 1, 0)
    shifted = jax.vmap(compute_norm)(jnp.roll(tail, -period, axis=0) - tail)  # all of the orbit must recur, bursts too
    period *= jnp.all((shifted <= 100 * near) | (jnp.arange(len(tail)) >= len(tail) - period))
    is_late_multiple = (lags > TAIL_LENGTH // 2) & (lags >= 2 * period) & (lags % jnp.maximum(period, 1) == 0)
    return period, jnp.min(jnp.where(is_late_multiple, distances, jnp.inf))
