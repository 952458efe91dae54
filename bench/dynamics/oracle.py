"""A problem's objective on flat iterates, and the oracle that adds minibatches and noise to it for a method."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from momentumscan.bench.core.grid import MissingParameter
from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.core.validation import BadValue
from momentumscan.bench.dynamics import noise
from momentumscan.bench.dynamics.closures import replace_arrays_with_views
from momentumscan.bench.dynamics.space import Space
from momentumscan.methods.method import Parameters, Point, ravel_like
from momentumscan.problems import Problem

type RunParameters = Mapping[str, Array]  # one run's parameters
type Data = object  # a pytree of arrays, or None


class StepInputs(NamedTuple):
    """What one run reads besides its state."""

    p: RunParameters
    data: Data  # the problem's arrays, which all runs share
    k: Array  # the step, which only noise depends on


class _TrackedParameters(Parameters):
    """Parameters that record which of them are read, so that the engine carries no others."""

    _used_names: set[str]

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise MissingParameter(name)
        self._used_names.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default


@dataclass(frozen=True, eq=False)
class Objective:
    problem: Problem
    space: Space
    fixed: Mapping[str, Any]  # the static parameters
    used_parameters: set[str] = field(default_factory=set, kw_only=True)  # filled in while tracing
    # For the few runs that need it: a gradient that is NaN is evaluated again a rounding error away, errors are
    # scaled before they are squared, and there is no screening.
    is_robust: bool = field(default=False, kw_only=True)

    def get_parameters(self, inputs: StepInputs) -> Parameters:
        p = _TrackedParameters(self.fixed, **inputs.p, unravel=self.space.unravel)
        if inputs.data is not None:
            p["data"] = inputs.data
        p._used_names = self.used_parameters
        return p

    @cached_property
    def _jitted(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        return {}

    def _call_jitted(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call `function(self, *arguments)`, which is traced once however often it is used."""
        if function not in self._jitted:
            # A proxy makes no reference cycle, so the traces are freed as soon as the scan ends.
            self._jitted[function] = jax.jit(partial(function, weakref.proxy(self)))
        return self._jitted[function](*arguments)

    def call_function(self, function: Callable[..., Any], inputs: StepInputs, x: Point, *arguments: Any) -> Any:
        """Call one of the problem's functions at the flat iterate `x`."""
        return call_with_parameters(function, self.get_parameters(inputs), self.space.unravel(x), *arguments)

    def compute_smooth_value(self, x: Point, inputs: StepInputs) -> Point:
        """Return the objective without its penalty."""
        return self._call_jitted(Objective._trace_smooth_value, x, inputs._replace(k=None))

    def compute_gradient(self, x: Point, inputs: StepInputs) -> Point:
        return self._call_jitted(Objective._trace_gradient, x, inputs._replace(k=None))

    def _trace_smooth_value(self, x: Point, inputs: StepInputs) -> Point:
        value = compute_loss(self.problem, self.get_parameters(inputs), self.space.unravel(x))
        return jnp.asarray(value, x.dtype).reshape(())

    def _trace_gradient(self, x: Point, inputs: StepInputs) -> Point:
        if self.problem.grad:
            return ravel_like(self.call_function(self.problem.grad, inputs, x), x)
        return jax.grad(self._trace_smooth_value)(x, inputs)


def call_with_parameters(function: Callable[..., Any], p: Mapping[str, Any], *positional: Any) -> Any:
    """Call one of a problem's functions with the parameters that it names."""
    keywords = {name: p[name] for name in get_arguments(function, len(positional)) if name in p}
    function, keywords = replace_arrays_with_views((function, keywords))
    return function(*positional, **keywords)


def compute_loss(problem: Problem, p: Mapping[str, Any], tree: object) -> Any:
    """Return the problem's `value`, without the `aux` of a pair (loss, aux)."""
    result = call_with_parameters(problem.value, p, tree)
    return result[0] if isinstance(result, tuple) and len(result) == 2 else result


def count_rows(problem: Problem) -> int | None:
    """Return the number of terms, if the objective is a mean over the rows of its data."""
    lengths = [np.shape(leaf)[:1] for leaf in jax.tree.leaves(problem.data)]
    is_consistent = callable(problem.rows) or (problem.rows and len(set(lengths)) == 1)
    return lengths[0][0] if lengths and lengths[0] and is_consistent else None


class Oracle:
    """The objective at one step. All calls share its minibatch, key and noise, and an `exact` oracle has none."""

    def __init__(self, objective: Objective, inputs: StepInputs, exact: bool, draw: int | Array = 0) -> None:
        self._objective, self._problem, self._p = objective, objective.problem, objective.get_parameters(inputs)
        self._inputs, self._exact, self._draw = inputs, exact, draw
        self._row_count, self._batch_rows = count_rows(self._problem), None
        if self._row_count and not exact and self._p.get("batch_size") is not None:
            stream = self._get_stream(noise.ROWS)
            self._batch_rows = noise.draw_rows(self._p.seed, inputs.k, self._p.batch_size, self._row_count, stream)
        self._batch = self._select_rows(self._batch_rows)

    @property
    def rows(self) -> Array | None:
        return jnp.arange(self._row_count) if self._row_count and self._batch_rows is None else self._batch_rows

    @property
    def iteration(self) -> Array:
        # The outcome rules assume that a deterministic step depends only on the state.
        if self._batch_rows is None:
            raise BadValue("oracle.iteration needs batch_size=: without it, keep a counter in the state")
        return self._inputs.k

    def draw(self, number: int | Array) -> "Oracle":
        return type(self)(self._objective, self._inputs, self._exact, noise.get_child_draw(self._draw, number))

    def value(self, x: Point) -> Point:
        smooth, penalty = self._objective.compute_smooth_value(x, self._batch), self._problem.penalty
        return smooth + self._objective.call_function(penalty, self._batch, x) if penalty else smooth

    def grad(self, x: Point, rows: Array | None = None) -> Point:
        return self._compute_noisy_gradient(x, self._batch if rows is None else self._select_rows(rows))

    def full_grad(self, x: Point) -> Point:
        return self._compute_noisy_gradient(x, self._select_rows(None))

    def prox(self, x: Point, step: Point) -> Point:
        prox = self._problem.prox
        return ravel_like(self._objective.call_function(prox, self._batch, x, step), x) if prox else x

    def _select_rows(self, rows: Array | None) -> StepInputs:
        """Return the inputs of the problem's functions, with the data restricted to `rows` unless that is None."""
        p, data, take_rows = dict(self._inputs.p), self._inputs.data, self._problem.rows
        if rows is not None:
            if not self._row_count:
                raise BadValue(f"rows= needs data with one row for each sample, which {self._problem.name} lacks")
            rows = jnp.atleast_1d(jnp.asarray(rows))
            if self._p.get("batch_size") is None:  # without it, a problem may use a formula for the full batch
                p["batch_size"] = len(rows)
            data = take_rows(data, rows) if callable(take_rows) else jax.tree.map(lambda a: a[rows], data)
        if not self._exact and self._p.get("random_key"):
            p["key"] = noise.draw_key(self._p.seed, self._get_stream(noise.KEY), self._inputs.k)
        return self._inputs._replace(p=p, data=data, k=None)

    def _compute_noisy_gradient(self, x: Point, inputs: StepInputs) -> Point:
        p, k, g = self._p, self._inputs.k, self._objective.compute_gradient(x, inputs)
        if self._objective.is_robust and not self._problem.grad:
            # Autodiff returns NaN at isolated points, such as the minimiser c of ‖x − c‖².
            finfo = jnp.finfo(x.dtype)
            nearby = x + 4 * finfo.eps * jnp.abs(x) + 1e4 * finfo.tiny**0.5
            g = jnp.where(jnp.isnan(g), self._objective.compute_gradient(nearby, inputs), g)
        if self._exact:
            return g
        noisy = g
        if "relative_noise" in p:
            rms = jnp.sqrt(jnp.mean(g**2))
            noisy += p.relative_noise * rms * noise.draw_normal(p.seed, self._get_stream(noise.RELATIVE), k, x)
        if "noise" in p:
            noisy += p.noise * noise.draw_normal(p.seed, self._get_stream(noise.ADDITIVE), k, x)
        return noisy

    def _get_stream(self, kind: int) -> int | Array:
        return self._draw * noise.STREAM_COUNT + kind
