"""One run of one method on one problem: its start, its step and its error."""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from momentumscan.bench.core.grid import Missing
from momentumscan.bench.core.measures import Measures
from momentumscan.bench.dynamics.closures import replace_arrays_with_views
from momentumscan.bench.dynamics.dependencies import State as State
from momentumscan.bench.dynamics.dependencies import StateDependencies
from momentumscan.bench.dynamics.oracle import Oracle, count_rows, loss
from momentumscan.bench.dynamics.oracle import call as call
from momentumscan.bench.dynamics.space import Space
from momentumscan.methods.method import Method, Parameters, Point, ravel_like
from momentumscan.problems import Problem

type RunParameters = Mapping[str, Array]  # one run's parameters
type Data = object  # a pytree of arrays, or None

NOISE = ("noise", "relative_noise", "batch_size", "random_key")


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
            raise Missing(name)
        self._used_names.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


@dataclass(frozen=True, eq=False)
class Dynamics:
    problem: Problem
    method: Method
    space: Space
    fixed: Mapping[str, Any]  # plain Python values, which are compiled in
    measures: Measures = field(default_factory=Measures)
    used_parameters: set[str] = field(default_factory=set)  # filled in while tracing
    dependencies: StateDependencies = field(default_factory=StateDependencies)
    constant_epsilon: float = 0.0  # the machine epsilon of the coarsest floating type in the problem
    gradients_per_step: float = math.nan  # in units of a full gradient
    # For the few runs that need it: a gradient that is NaN is evaluated again a rounding error away, errors are
    # scaled before they are squared, and there is no screening.
    is_robust: bool = False

    def parameters(self, inputs: StepInputs) -> Parameters:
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

    def with_analysis(self, **fields: Any) -> "Dynamics":
        """Return a copy with these fields, which shares the traces that have been made."""
        analyzed = replace(self, **fields)
        vars(analyzed).update(_jitted=self._jitted, _owner_of_traces=self)
        return analyzed

    def smooth(self, x: Point, inputs: StepInputs) -> Point:
        """Return the objective without its penalty."""
        return self._call_jitted(Dynamics._compute_smooth_value, x, inputs._replace(k=None))

    def gradient(self, x: Point, inputs: StepInputs) -> Point:
        return self._call_jitted(Dynamics._compute_gradient, x, inputs._replace(k=None))

    def init(self, x: Point, previous: Point, inputs: StepInputs) -> State:
        return self._call_jitted(Dynamics._compute_initial_state, x, previous, inputs)

    def step(self, state: State, inputs: StepInputs) -> State:
        next_state = self._call_jitted(Dynamics._compute_next_state, state, inputs)
        return jax.tree.map(_cast_like, next_state, state)

    def _compute_smooth_value(self, x: Point, inputs: StepInputs) -> Point:
        value = loss(self.problem, self.parameters(inputs), self.space.unravel(x))
        return jnp.asarray(value, x.dtype).reshape(())

    def _compute_gradient(self, x: Point, inputs: StepInputs) -> Point:
        if self.problem.grad:
            return ravel_like(call(self.problem.grad, self.parameters(inputs), self.space.unravel(x)), x)
        return jax.grad(self._compute_smooth_value)(x, inputs)

    def _compute_initial_state(self, x: Point, previous: Point, inputs: StepInputs) -> State:
        init = replace_arrays_with_views(self.method.init)
        state = jax.tree.map(jnp.asarray, init(x, previous, self.parameters(inputs)))
        # A state may start as a plain 0 and become a vector, but a loop needs one type throughout.
        next_state = self._call_jitted(Dynamics._compute_next_state, state, inputs)
        if jax.tree.structure(next_state) != jax.tree.structure(state):
            raise ValueError("init and step must return states of the same structure")
        return jax.tree.map(_cast_like, state, next_state)

    def _compute_next_state(self, state: State, inputs: StepInputs) -> State:
        return replace_arrays_with_views(self.method.step)(state, self.oracle(inputs), self.parameters(inputs))

    def oracle(self, inputs: StepInputs, *, exact: bool = False) -> Oracle:
        return Oracle(self, inputs, exact)

    def iterate(self, state: State, inputs: StepInputs) -> Point:
        return self.method.iterate(state, self.parameters(inputs))

    def residual(self, x: Point, inputs: StepInputs) -> Point:
        """Return the vector whose norm is the error: x − x*, or else the noise-free (proximal) gradient."""
        if self.problem.minimiser is None:
            return self.compute_gradient_mapping(x, inputs)
        return x - jnp.asarray(self.parameters(inputs)["minimiser"], x.dtype).reshape(x.shape)

    def compute_gradient_mapping(self, x: Point, inputs: StepInputs) -> Point:
        """Return the noise-free gradient, or under a penalty the proximal gradient."""
        p, oracle = self.parameters(inputs), self.oracle(inputs, exact=True)
        if self.problem.prox is None:
            return oracle.grad(x)
        L = p.get("L", 1.0)
        return L * (x - oracle.prox(x - oracle.grad(x) / L, 1 / L))

    @property
    def reported_every(self) -> int | None:
        """The steps between the measurements that results rest on, or None if that grows with the step number."""
        return self.measures.every or (1 if self.fixed.get("batch_size") is None else None)

    @property
    def is_screening(self) -> bool:
        """Whether the error is measured only about once for each `n_rows` steps, and converged runs are repeated.

        The error then costs a pass over the data, and few runs on minibatches ever reach the tolerance.
        """
        is_needed = self.measures.goal or self.measures.reductions or self.is_robust
        return self.reported_every is None and self.problem.minimiser is None and not is_needed

    @property
    def every(self) -> int | None:
        return 1 << (count_rows(self.problem) or 1).bit_length() if self.is_screening else self.reported_every

    @property
    def may_stop_early(self) -> bool:
        """True if there is no running metric, and the step is time-invariant or `method.hidden_state` is False."""
        return not (self.measures.reductions or (self.dependencies.is_time_dependent and self.method.hidden_state))

    @property
    def growth_proves_divergence(self) -> bool:
        """True if the step is time-invariant and affine in the state, at least far from the origin."""
        is_affine_far_out = bool(self.method.family) and self.problem.is_asymptotically_quadratic
        return (self.dependencies.is_affine or is_affine_far_out) and not self.dependencies.is_time_dependent

    @property
    def has_theory(self) -> bool:
        return bool(self.method.stable and self.problem.sharpness) and self.measures.goal is None

    def is_stable(self, inputs: StepInputs) -> Array:
        """Return whether, by theory, the minimiser attracts this run."""
        assert self.method.stable and self.problem.sharpness
        p = self.parameters(inputs)
        return self.method.stable(p, call(self.problem.sharpness, p))

    def is_deterministic(self, inputs: StepInputs) -> Array:
        """Return whether this run's gradients are free of noise: a Python bool if that is known at trace time."""
        p = self.parameters(inputs)
        noise_level = sum(p[name] for name in NOISE if p.get(name) is not None)
        return noise_level == 0 if isinstance(noise_level, Array) else bool(noise_level == 0)


def _cast_like(leaf: Array, example: Array) -> Array:
    if (leaf.shape, leaf.dtype, jax.typeof(leaf).weak_type) == (example.shape, example.dtype, False):
        return leaf
    return jnp.broadcast_to(leaf.astype(example.dtype), example.shape)
