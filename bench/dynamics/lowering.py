"""Lower a jitted function so that its Python callbacks keep their 64-bit values.

XLA calls back from its own threads, where `jax_enable_x64` has the process's value, and JAX then rounds a callback's
arguments and results to 32 bits. Such values therefore cross the boundary as pairs of uint32.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn


def lower_jitted(jitted: Any, *arguments: object) -> jax.stages.Lowered:
    traced = jitted.trace(*arguments)
    if not jax.config.jax_enable_x64 or (jaxpr := _rewrite_callbacks(traced.jaxpr)) is traced.jaxpr:
        return traced.lower()

    def evaluate_jaxpr(*values: object) -> object:
        results = jax.core.eval_jaxpr(jaxpr, jaxpr.consts, *jax.tree.leaves(values))
        return jax.tree.structure(traced.out_info).unflatten(results)

    return jax.jit(evaluate_jaxpr).lower(*arguments)


def _rewrite_callbacks(item: Any) -> Any:
    """Return a jaxpr, an equation or a parameter with its callbacks replaced, or `item` itself if it has none."""
    if isinstance(item, JaxprEqn) and {"callback", "result_avals"} <= item.params.keys():
        return _rewrite_callback(item)
    if isinstance(item, JaxprEqn):
        values = _rewrite_callbacks(old := tuple(item.params.values()))
        return item if values is old else item.replace(params=dict(zip(item.params, values, strict=True)))
    if isinstance(item, Jaxpr):
        equations = _rewrite_callbacks(old := tuple(item.eqns))
        return item if equations is old else item.replace(eqns=list(equations))
    if type(item) is tuple:
        parts = tuple(map(_rewrite_callbacks, item))
        return item if all(new is old for new, old in zip(parts, item, strict=True)) else parts
    return item


def _rewrite_callback(equation: JaxprEqn) -> JaxprEqn:
    input_types, output_types = ([atom.aval for atom in atoms] for atoms in (equation.invars, equation.outvars))

    def call_on_host(*encoded: Array) -> list[np.ndarray]:
        pairs = zip(map(np.asarray, encoded), input_types, strict=True)
        with jax.enable_x64(True):
            values = [jax.device_put(x.view(each.dtype)[..., 0] if _is_wide(each) else x) for x, each in pairs]
            results = [np.asarray(result) for result in equation.params["callback"](*values)]
        return [
            np.array(x[..., None], each.dtype, order="C").view(np.uint32) if _is_wide(each) else x
            for x, each in zip(results, output_types, strict=True)
        ]

    def call_on_device(*values: Array) -> Sequence[Array]:
        encoded = [lax.bitcast_convert_type(x, np.uint32) if _is_wide(x) else x for x in values]
        types = tuple(jax.core.ShapedArray((*t.shape, 2), np.uint32) if _is_wide(t) else t for t in output_types)
        results = equation.primitive.bind(
            *encoded, **equation.params | {"callback": call_on_host, "result_avals": types}
        )
        pairs = zip(results, output_types, strict=True)
        return [lax.bitcast_convert_type(x, each.dtype) if _is_wide(each) else x for x, each in pairs]

    (call,) = jax.make_jaxpr(jax.jit(call_on_device))(*input_types).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _is_wide(array: Any) -> bool:
    return array.dtype in (np.float64, np.int64, np.uint64)
