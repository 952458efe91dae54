"""Any optax optimiser as a method. The types in its state determine which extra arguments `update` gets."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from optax import contrib

from momentumscan.bench.core.signatures import get_signature
from momentumscan.methods.branches import trace_all_branches
from momentumscan.methods.method import Method, Oracle, Parameters, Point, ravel_like
from momentumscan.methods.models import filter_trainable


class State(NamedTuple):
    x: Point  # optax's parameters, at which it takes the gradient
    slow: Point  # under `optax.lookahead` its slow parameters, and otherwise None
    inner: optax.OptState


def from_optax(factory: Callable[..., object]) -> Method:
    """Wrap a factory such as `optax.adam`. Its arguments are the parameters, with `step` for `learning_rate`."""

    def init(x: Point, previous: Point, p: Parameters) -> State:
        def init_state(kwargs: Mapping[str, object]) -> State:
            optimiser, params = make_optimiser(factory, kwargs), filter_trainable(p.unravel(x))
            if is_lookahead(optimiser, params):
                return State(x, x, _pack_keys(optimiser.init(optax.LookaheadParams.init_synced(params))))
            return State(x, None, _pack_keys(optimiser.init(params)))

        return trace_all_branches(init_state, get_factory_arguments(factory, p))

    def step(state: State, oracle: Oracle, p: Parameters) -> State:
        def to_params(x: Point) -> optax.Params:  # layer-wise optimisers need the user's pytree
            return filter_trainable(p.unravel(x))

        params, grad = to_params(state.x), to_params(oracle.grad(state.x))
        extra = _get_extra_arguments(state, oracle, to_params, grad)
        if find_substates(state.inner, contrib.DifferentiallyPrivateAggregateState):  # it clips each row's gradient
            rows = jnp.zeros(1) if oracle.rows is None else oracle.rows
            grad = jax.vmap(lambda row: to_params(oracle.grad(state.x, None if oracle.rows is None else row)))(rows)
        if state.slow is not None:
            params = optax.LookaheadParams(params, to_params(state.slow))

        def update_state(kwargs: Mapping[str, object]) -> State:
            update, inner = make_optimiser(factory, kwargs).update(grad, _unpack_keys(state.inner), params, **extra)
            fast = update if state.slow is None else update.fast
            slow = None if state.slow is None else state.slow + ravel_like(update.slow, state.x)
            return State(state.x + ravel_like(fast, state.x), slow, _pack_keys(inner))

        return trace_all_branches(update_state, get_factory_arguments(factory, p))

    is_optax, arguments = factory.__module__.startswith("optax"), _get_parameters(factory)
    int_types = (int, "int", int | None, "int | None", "Optional[int]")
    return Method(
        init,
        step,
        {name: _get_default(argument) for name, argument in arguments.items()},
        name=f"optax.{factory.__name__}" if is_optax else factory.__name__,
        limits={"step": "[0, inf)"} | ({"b1": "(0, inf)"} if is_optax and "schedule_free" in factory.__name__ else {}),
        static=frozenset(name for name, each in arguments.items() if each.annotation in int_types or name == "key"),
        iterate=_get_eval_params,
        lookahead=lambda state, p: state.x,
        proximal=False,
        optax=factory,
    )


def get_factory_arguments(factory: Callable[..., object], p: Mapping[str, Any]) -> dict[str, object]:
    """Return the factory's arguments for one run. For optax's noisy optimisers, `key` defaults to the run's seed."""
    kwargs = {argument.name: p[name] for name, argument in _get_parameters(factory).items() if name in p}
    return kwargs | {"key": p.get("seed", 0)} if _is_seeded(factory) and "key" not in kwargs else kwargs


def make_optimiser(factory: Callable[..., object], kwargs: Mapping[str, object]) -> optax.GradientTransformation:
    optimiser = factory(**kwargs)
    if not (hasattr(optimiser, "init") and hasattr(optimiser, "update")):
        raise ValueError(f"the method {factory.__name__} must return an optax optimiser, not {optimiser!r}")
    return optax.with_extra_args_support(optimiser)


def is_lookahead(optimiser: optax.GradientTransformation, params: optax.Params) -> bool:
    with suppress(Exception):  # an optimiser with a mask cannot take such a pair, and so is not one
        state = jax.eval_shape(optimiser.init, optax.LookaheadParams.init_synced(params))
        return bool(find_substates(state, optax.LookaheadState))
    return False


def find_substates(state: optax.OptState, kind: type) -> list[Any]:
    return [part for part in jax.tree.leaves(state, lambda part: isinstance(part, kind)) if isinstance(part, kind)]


def _get_extra_arguments(
    state: State, oracle: Oracle, to_params: Callable[[Point], optax.Params], grad: optax.Updates
) -> dict[str, object]:
    """Return the extra keyword arguments of `update`. Some optimisers reject those that they do not use."""

    def value_fn(params: optax.Params) -> Point:
        return oracle.value(ravel_like(params, state.x))

    if find_substates(state.inner, contrib.SAMState):
        return {"grad_fn": lambda params, _: to_params(oracle.grad(ravel_like(params, state.x)))}
    extra = {"value": oracle.value(state.x), "grad": grad, "value_fn": value_fn}
    return extra | {"obj_fn": value_fn} if find_substates(state.inner, contrib.SophiaState) else extra


def _get_eval_params(state: State, p: Parameters) -> Point:
    """Return the parameters that optax says to evaluate: look-ahead's or SAM's at the last sync, or an average."""
    x = state.x if state.slow is None else state.slow
    for part in find_substates(state.inner, contrib.SAMState):
        if part.cache is not None:
            cached = _fill_masked(part.cache, filter_trainable(p.unravel(x)))
            x = jnp.where(part.steps_since_sync == 0, x, ravel_like(cached, x))
    for part in find_substates(state.inner, contrib.ScheduleFreeState):
        params = filter_trainable(p.unravel(x))
        x = ravel_like(contrib.schedule_free_eval_params(part._replace(z=_fill_masked(part.z, params)), params), x)
    return x


def _fill_masked(tree: optax.Params, params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda param, leaf: param if isinstance(leaf, optax.MaskedNode) else leaf, params, tree)


@jax.tree_util.register_dataclass
@dataclass
class _KeyData:
    """A random key as plain integers, which the engines can pack and compare."""

    data: jax.Array
    impl: str = field(metadata={"static": True})


def _pack_keys(state: optax.OptState) -> optax.OptState:
    def pack_leaf(leaf: Any) -> object:
        is_key = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return _KeyData(jax.random.key_data(leaf), jax.random.key_impl(leaf)) if is_key else leaf

    return jax.tree.map(pack_leaf, state)


def _unpack_keys(state: optax.OptState) -> optax.OptState:
    def unpack_leaf(leaf: object) -> object:
        return jax.random.wrap_key_data(leaf.data, impl=leaf.impl) if isinstance(leaf, _KeyData) else leaf

    return jax.tree.map(unpack_leaf, state, is_leaf=lambda leaf: isinstance(leaf, _KeyData))


def _is_seeded(factory: Callable[..., object]) -> bool:
    """Return whether an optax factory takes `key`, and so may have the deprecated alias `seed`."""
    return factory.__module__.startswith("optax") and "key" in get_signature(factory).parameters


def _get_parameters(factory: Callable[..., object]) -> dict[str, inspect.Parameter]:
    return {
        "step" if name == "learning_rate" else name: argument
        for name, argument in get_signature(factory).parameters.items()
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        and not (name == "seed" and _is_seeded(factory))
    }


def _get_default(argument: inspect.Parameter) -> object:
    if argument.default is argument.empty:
        return None
    return argument.default if isinstance(argument.default, int | float | str) else ...
