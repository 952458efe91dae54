"""Find the optax reference for a method, if there is one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optax
from optax import contrib

from momentumscan.bench.check.reference import PlainLoop, Schedules, Sgd
from momentumscan.bench.dynamics.dynamics import NOISE
from momentumscan.bench.planning.group import Group
from momentumscan.methods.branches import trace_all_branches
from momentumscan.methods.from_optax import State, find_substates, get_factory_arguments, make_optimiser
from momentumscan.methods.models import filter_trainable


def find_counterpart(group: Group) -> Sgd | PlainLoop | str:
    """Return the reference for a group's runs, or a sentence that says why there is none."""
    method, grid = group.method, group.grid
    schedules = {name: schedule.evaluate_at for name, schedule in method.scheduled.items()}
    if any(name in grid and grid.fixed.get(name, 0) is not None for name in NOISE):
        return "optax has no counterpart for runs with gradient noise or minibatches"
    if group.problem.penalty:
        return f"optax has no counterpart for proximal steps, which {group.problem.name} needs"
    if method.optax:
        return _make_plain_loop(group, schedules)
    if method.counterpart is None:
        return f"optax has no counterpart for {method.name}"
    if method.counterpart != "agd":
        return Sgd(nesterov=method.counterpart == "nesterov", schedules=schedules)
    return Sgd(nesterov=True, schedules=schedules, momentum_schedule=grid.fixed.get("schedule", "t"))


def _make_plain_loop(group: Group, schedules: Schedules) -> PlainLoop | str:
    factory, state, space = group.method.optax, group.program.analysis.state_types, group.program.dynamics.space

    def call_with_optimiser(
        p: Mapping[str, Any], use: Callable[[optax.GradientTransformationExtraArgs], object]
    ) -> object:
        return trace_all_branches(lambda given: use(make_optimiser(factory, given)), get_factory_arguments(factory, p))

    if find_substates(state, contrib.DifferentiallyPrivateAggregateState):
        return f"{group.method.name} needs each row's gradient, which the plain loop does not take"
    averaging = contrib.ScheduleFreeState
    if find_substates(state, averaging) and not isinstance(find_substates(state, State)[0].inner, averaging):
        return f"optax cannot give the parameters at which to evaluate {group.method.name}"
    special = optax.LookaheadState, contrib.SAMState, contrib.SophiaState
    kinds = frozenset(kind for kind in special if find_substates(state, kind))
    return PlainLoop(
        group.method.name, call_with_optimiser, lambda x: filter_trainable(space.unravel(x)), schedules, kinds
    )


def select_comparable_runs(group: Group, run_indices: np.ndarray) -> np.ndarray:
    """Return those of these runs that the counterpart covers: not the ones that restart."""
    method, grid = group.method, group.grid
    if method.counterpart != "agd":
        return run_indices
    if grid.fixed.get("restart", "none") != "none" or "restart_every" in method.scheduled:
        return run_indices[:0]
    periods = grid.get_values("restart_every", grid.unravel_indices(run_indices)) if "restart_every" in grid else 0
    return np.asarray(run_indices[np.broadcast_to(periods == 0, run_indices.shape)])
