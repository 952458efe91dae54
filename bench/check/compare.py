"""Compare the engine's labels and iterates with those of the optax reference."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from momentumscan.bench.check.precision import get_max_deviation
from momentumscan.bench.check.reference import Objective, PlainLoop, Sgd
from momentumscan.bench.check.reference_labels import (
    NEVER,
    PERTURBATION_ULPS,
    ReferenceGoal,
    ReferenceRun,
    compute_norm,
)
from momentumscan.bench.core.columns import Results
from momentumscan.bench.core.threads import check_stop
from momentumscan.bench.dynamics.cache import compile_for
from momentumscan.bench.dynamics.dynamics import Data, Dynamics, RunParameters
from momentumscan.bench.dynamics.oracle import call_with_parameters, compute_loss
from momentumscan.bench.engines.trajectories import MAX_RECORDS_PER_CALL, choose_batch_size, record_trajectories
from momentumscan.bench.outcomes import Outcome
from momentumscan.bench.planning.group import Group

MAX_SEGMENT_LENGTH = 1 << 20  # steps between two checks for Ctrl-C
COMPARED_STEP_COUNT = MAX_RECORDS_PER_CALL - 1  # iterates that are compared

type _PointFunction = Callable[[jax.Array], jax.Array]


def compare_with_reference(
    group: Group, optimiser: Sgd | PlainLoop, run_indices: np.ndarray, reported: Results
) -> Results:
    """Return `deviation`, `optax_outcome`, `sensitive` and `agrees` for the runs with these flat numbers."""
    settings, eps = group.settings, float(np.finfo(group.settings.dtype).eps)
    parts = []
    with group.settings.use_jax_config():
        data, compiled = jax.device_put(group.program.data), _CompiledReference(group, optimiser)
        batch_size = choose_batch_size(group, len(run_indices))
        for indices in np.split(run_indices, range(batch_size, len(run_indices), batch_size)):
            start, previous, p = group.get_batch(indices, batch_size)
            path = record_trajectories(
                group, np.pad(indices, (0, len(start) - len(indices)), "edge"), COMPARED_STEP_COUNT, names=["x"]
            )["x"]
            reference = _label_with_reference(group, compiled, data, jax.device_put(p), start, previous)
            reference["deviation"] = np.asarray(compiled(ReferenceRun.compute_deviation, data, p, (previous, path)))
            parts.append({name: values[: len(indices)] for name, values in reference.items()})
    reference = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    outcome, optax_outcome = reported["outcome"], reference["outcome"]
    is_count_equal = (reference["earliest_arrival"] <= reported["iterations"]) & (
        reported["iterations"] <= reference["latest_arrival"]
    )
    is_label_equal = np.select(
        [outcome == Outcome.converged, outcome == Outcome.cycle, outcome == Outcome.diverged],
        [
            (optax_outcome == outcome) & (is_count_equal | ~reference["is_countable"]),
            (optax_outcome == outcome) & (reference["period"] == reported["period"]),
            optax_outcome == outcome,
        ],
        ~reference["is_clear"],  # `undecided` or `chaotic` is wrong if the reference's outcome is clear
    )
    is_label_equal &= (outcome != Outcome.chaotic) | (reference["separation"] > _get_chaotic_separation(eps))
    sensitive = _find_sensitive_runs(reported, reference)
    return {
        "deviation": reference["deviation"].astype(float),
        "optax_outcome": optax_outcome,
        "sensitive": sensitive,
        "agrees": (reference["deviation"] <= get_max_deviation(settings.dtype)) & (is_label_equal | sensitive),
    }


def _find_sensitive_runs(reported: Results, reference: Results) -> np.ndarray:
    """Return where rounding could have given our label. For a converged run, only steps up to its arrival count."""
    outcome, optax_outcome = reported["outcome"], reference["outcome"]
    last_relevant_step = np.where(outcome == Outcome.converged, reported["iterations"], NEVER - 1)
    is_bounded = (outcome != Outcome.diverged) & (optax_outcome != Outcome.diverged)
    is_decided_by_rounding = reference["has_reached_rounding"] & (reference["first_ambiguous_step"] < NEVER)
    sensitive: np.ndarray = (
        (reference["separation_step"] <= last_relevant_step)
        | is_bounded & (reference["first_ambiguous_step"] <= last_relevant_step)
        | is_decided_by_rounding
    )
    return sensitive


class _CompiledReference:
    """The methods of `ReferenceRun` mapped over a batch, each compiled at its first call."""

    def __init__(self, group: Group, optimiser: Sgd | PlainLoop) -> None:
        self._group, self._optimiser = group, optimiser
        self._compiled: dict[object, jax.stages.Compiled] = {}

    def __call__(
        self,
        method: Callable[..., Any],
        data: Data,
        p: RunParameters,
        run_arguments: tuple[object, ...],
        shared_arguments: tuple[object, ...] = (),
    ) -> Any:
        if method not in self._compiled:
            batched = jax.vmap(partial(self._apply_to_run, method), (None, 0, 0, None))
            self._compiled[method] = compile_for(batched, data, p, run_arguments, shared_arguments)
        return self._compiled[method](data, p, run_arguments, shared_arguments)

    def _apply_to_run(
        self,
        method: Callable[..., Any],
        data: Data,
        p: RunParameters,
        run_arguments: tuple[object, ...],
        shared_arguments: tuple[object, ...],
    ) -> Any:
        dynamics = self._group.program.dynamics
        p = {**dynamics.fixed, **p} | ({} if data is None else {"data": data})

        def compute_value(x: jax.Array) -> jax.Array:
            return jnp.sum(compute_loss(dynamics.problem, p, dynamics.space.unravel(x)), dtype=x.dtype)

        objective = Objective(compute_value, retries_nan=dynamics.problem.grad is None)

        def compute_residual(x: jax.Array) -> jax.Array:
            return x - jnp.asarray(p["minimiser"], x.dtype) if "minimiser" in p else objective.grad(x)

        # A problem's own beta is no momentum for a method that has none.
        method_parameters = {name: p[name] for name in p if name != "beta" or name in (dynamics.method.defaults or p)}
        goal = _make_goal(dynamics, p, compute_value, compute_residual)
        properties = dynamics.dependencies.has_aperiodic_clock, dynamics.constant_epsilon * ("minimiser" in p)
        return method(
            ReferenceRun(
                self._optimiser,
                objective,
                compute_residual,
                method_parameters,
                dynamics.measures.every or 1,
                goal,
                *properties,
            ),
            *run_arguments,
            *shared_arguments,
        )


def _make_goal(
    dynamics: Dynamics, p: Mapping[str, Any], value: _PointFunction, residual: _PointFunction
) -> ReferenceGoal | None:
    if (goal := dynamics.measures.parsed_goal) is None:
        return None
    name, sign, threshold = goal

    def compute_measure(x: jax.Array) -> jax.Array:
        if callable(metric := dynamics.measures.metrics.get(name)):
            return sign * jnp.sum(jnp.asarray(call_with_parameters(metric, p, dynamics.space.unravel(x)), x.dtype))
        return sign * (compute_norm(residual(x)) if name == "error" else value(x))

    def compute_bound(start: jax.Array) -> jax.Array:
        if name != "gap":
            return jnp.asarray(sign * threshold, start.dtype)
        minimum = (
            p["minimum"] if "minimum" in p else value(jnp.asarray(p["minimiser"], start.dtype).reshape(start.shape))
        )
        excess = value(start) - minimum  # without any, the gap counts as 0
        return sign * jnp.where(excess > 0, minimum + threshold * excess, jnp.inf if threshold > 0 else -jnp.inf)

    return ReferenceGoal(compute_measure, compute_bound)


def _label_with_reference(
    group: Group, compiled: _CompiledReference, data: Data, p: RunParameters, start: np.ndarray, previous: np.ndarray
) -> Results:
    """Run the reference in segments of doubling length, until no later step can change any label."""
    settings, eps = group.settings, float(np.finfo(group.settings.dtype).eps)
    max_iter, goal, dynamics = settings.max_iter, settings.measures.parsed_goal, group.program.dynamics
    is_convex = dynamics.has_theory and not dynamics.dependencies.is_time_dependent
    record, labels = compiled(ReferenceRun.init, data, p, (start, previous)), {"is_final": np.zeros(len(start), bool)}
    for begin, end in _split_into_segments(max_iter):
        check_stop()
        shared_arguments = np.int32(begin), np.int32(end), np.int32(max_iter), settings.cast_floats(settings.tol)
        record, observations = compiled(ReferenceRun.advance, data, p, (record,), shared_arguments)
        observed, state = jax.device_get((observations, record._replace(state=None, perturbed=None)))
        has_stayed = (state.earliest_arrival <= max_iter) & (
            observed.is_fixed_point & (state.earliest_arrival < end)
            | (end > state.earliest_arrival + 8 + state.earliest_arrival // 4)
        )
        is_acceptable = ~observed.has_risen | (goal is not None and goal.name != "error")
        converged = (has_stayed | observed.is_at_floor & ~observed.is_countable) & is_acceptable
        cycles = observed.period > 0
        if end <= max_iter and state.goal_state:  # a run stops at its goal, whatever would follow
            met = state.goal_state.met_step
            outcome = np.select(
                [met <= max_iter, observed.has_overflowed | observed.has_diverged, cycles],
                [np.where(is_acceptable, Outcome.converged, Outcome.undecided), Outcome.diverged, Outcome.cycle],
                Outcome.undecided,
            )
            is_final = (met <= max_iter) | observed.has_overflowed
            updates = {
                "period": observed.period,
                "earliest_arrival": met,
                "latest_arrival": met,
                "is_countable": met <= max_iter,
            }
            updates["is_clear"] = is_final & (outcome != Outcome.undecided) | observed.is_certain_cycle & (
                (2 * end <= max_iter) | labels.get("is_clear", False)
            )
        elif end <= max_iter:
            outcome = np.select(
                [observed.has_overflowed, converged, cycles, observed.has_diverged],
                [Outcome.diverged, Outcome.converged, Outcome.cycle, Outcome.diverged],
                Outcome.undecided,
            )
            is_final = (
                observed.has_overflowed
                | observed.is_fixed_point & (converged | (state.earliest_arrival == end) & (dynamics.every == 1))
                | is_convex & (observed.is_at_floor & converged | observed.is_certain_cycle)
            )
            is_clear = (
                observed.has_overflowed
                | observed.is_countable & (2 * state.latest_arrival <= max_iter) & converged
                | observed.is_certain_cycle
            )
            updates = {
                "period": observed.period,
                "earliest_arrival": state.earliest_arrival,
                "latest_arrival": state.latest_arrival,
                "is_countable": observed.is_countable,
            }
            updates["is_clear"] = is_clear & ((2 * end <= max_iter) | labels.get("is_clear", False) | ~cycles)
        else:  # past `max_iter`, only a late arrival or chaos can be shown
            updates = {}
            is_late_arrival = has_stayed & is_acceptable & (end < 2 * max_iter + 64) & (state.goal_state is None)
            outcome = np.select(
                [is_late_arrival, observed.separation > _get_chaotic_separation(eps)],
                [Outcome.converged, Outcome.chaotic],
                Outcome.undecided,
            )
            is_final = is_late_arrival
        is_final |= (end == max_iter) & (outcome != Outcome.undecided)
        updates |= {"outcome": outcome.astype(np.int8), "is_final": is_final}
        updates |= {
            name: getattr(state, name)
            for name in ("separation", "separation_step", "first_ambiguous_step", "has_reached_rounding")
        }
        labels |= {
            name: np.where(labels["is_final"], labels.get(name, value), value) for name, value in updates.items()
        }
        if labels["is_final"].all():
            break
    return labels


def _split_into_segments(max_iter: int) -> Iterator[tuple[int, int]]:
    """Past `max_iter`, one segment ends with the longest confirmation window, and one with the chaos search."""
    halves = {max_iter >> shift for shift in range(1, 32) if max_iter >> shift >= 64}
    pauses = set(range(MAX_SEGMENT_LENGTH, max_iter, MAX_SEGMENT_LENGTH))
    ends = sorted(halves | pauses | {max_iter, max_iter + max_iter // 4 + 9, 2 * max_iter + 64})
    return zip([0, *ends], ends, strict=False)


def _get_chaotic_separation(eps: float) -> float:
    """Return a separation of the perturbed copy that only exponential growth reaches."""
    return min(1e-2, PERTURBATION_ULPS * eps * float(np.exp(15)))
