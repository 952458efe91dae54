"""Wrap a method so that some of its parameters follow schedules."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from momentumscan.methods.method import Method, Oracle, Parameters, Point
from momentumscan.methods.schedules import Schedule


class State(NamedTuple):
    inner: object
    counts: dict[str, Array]  # one per schedule: a list's count stops at its last index, so the state can be constant


def apply_schedules(method: Method, schedules: Mapping[str, Schedule]) -> Method:
    """Return the method with these parameters scheduled, and without the theory that assumes constants."""

    def get_current(counts: Mapping[str, Array], p: Parameters) -> Parameters:
        current = copy(p)
        current.update({name: each.evaluate_at(counts[name], p) for name, each in schedules.items()})
        return current

    def init(x: Point, previous: Point, p: Parameters) -> State:
        counts = dict.fromkeys(schedules, jnp.int32(0))
        return State(method.init(x, previous, get_current(counts, p)), counts)

    def step(state: State, oracle: Oracle, p: Parameters) -> State:
        counts = {
            name: k + 1 if schedules[name].last is None else jnp.minimum(k + 1, schedules[name].last)
            for name, k in state.counts.items()
        }
        return State(method.step(state.inner, oracle, get_current(state.counts, p)), counts)

    def wrap_accessor(accessor: Callable[[Any, Parameters], Point]) -> Callable[[State, Parameters], Point]:
        return lambda state, p: accessor(state.inner, get_current(state.counts, p))

    restarted = method.restarted
    return replace(
        remove_theory(method),
        init=init,
        step=step,
        iterate=wrap_accessor(method.iterate),
        lookahead=method.lookahead and wrap_accessor(method.lookahead),
        restarted=restarted and (lambda state: restarted(state.inner)),
        hidden_state=True,
        stable=None,
        scheduled=schedules,
    )


def remove_theory(method: Method) -> Method:
    return replace(method, family={}, textbook={}, guarantees=())
