"""Every primitive that the generator translates, against JAX."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from momentumscan.bench.dynamics.graph import build_graph
from momentumscan.bench.engines.codegen import UnsupportedProgramError
from momentumscan.bench.engines.codegen.elementwise import ARITHMETIC_RULES, TRANSCENDENTAL_RULES
from momentumscan.bench.engines.codegen.indexing import INDEXING_RULES
from momentumscan.bench.engines.codegen.reductions import COMBINERS

COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min]
ARITHMETIC = [lax.add, lax.sub, lax.mul, lax.div, lambda a, b: lax.clamp(lax.min(a, b), a + a, b), *COMPARISONS]
BITWISE = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lambda a, _: ~a]
SHIFTS = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, lambda a, _: lax.population_count(a)]
CONVERSIONS = [partial(lax.convert_element_type, new_dtype=each) for each in ("?", "i1", "i4", "u4", "i8", "f4", "f8")]
SIGNED = [lax.neg, lax.abs, lax.sign, lax.square, lax.stop_gradient, jnp.copy, lambda x: x**3, lambda x: x**0]
FLOATING = [lax.floor, lax.ceil, lax.sqrt, lax.rsqrt, lax.is_finite, lax.round, jnp.round, lambda x: x**-2]
FLOATING += [lambda x: jnp.maximum(x, 1), lambda x: jnp.minimum(x, 1), jax.grad(lambda x: x * x + x), jnp.log2]
FLOATING += [jax.grad(jnp.arcsin), jax.grad(jnp.tanh), partial(checkpoint_name, name="x")]
FLOATING += [getattr(lax, name) for name in TRANSCENDENTAL_RULES if name not in ("pow", "atan2", "log2")]
FLOATS = [0.0, -0.0, 0.3, 0.5, -0.5, 1, -1, 1.5, 2.5, -7.25, 300, 3e9, -3e9, 1e19, np.inf, -np.inf, np.nan]


def list_integers(dtype):
    limits = np.iinfo(dtype)
    return [0, 1, 2, 7, 31, 32, 64, limits.max, limits.min, *((-1, -7) if limits.min else ())]


# By dtype: its special values, the binary operations and the unary ones.
ELEMENTWISE = {
    **dict.fromkeys(("float64", "float32"), (FLOATS, [*ARITHMETIC, lax.rem, lax.pow, lax.atan2], SIGNED + FLOATING)),
    **{name: (list_integers(name), [*ARITHMETIC, lax.rem, *BITWISE, *SHIFTS], SIGNED) for name in ("int32", "int64")},
    "uint32": (list_integers("uint32"), [*ARITHMETIC, lax.rem, *BITWISE, *SHIFTS], [lax.sign]),
    "bool": ([False, True], [*COMPARISONS, *BITWISE], []),
}
TABLE = np.random.default_rng(1).normal(size=(7, 5))


def rotate_carry(carry, row):
    return (carry[1], jnp.roll(carry[0], 1) + row), carry[0].sum()


# Functions of a matrix `a` (4 × 5), a vector `v` (37) and two indices `i`, which may be out of range.
ARRAY_FUNCTIONS = {
    "broadcast": lambda a, v, i: (a[:, :1] * a[:1], jnp.broadcast_to(a[0], (2, 3, 5)), a * jnp.arange(5)),
    "reshape": lambda a, v, i: (a.reshape(2, 10), a.reshape(5, 2, 2).T, a[None, :, None].squeeze(2), a.ravel()[3:7]),
    "slice": lambda a, v, i: (v[1:30:3], a[::-1, 1:], jnp.tile(a[0], (2, 3)), jnp.split(v, [3, 20]), jnp.unstack(a)),
    "join": lambda a, v, i: (jnp.concatenate([v, a[0], TABLE[0]]), jnp.stack([a, -a], 1), jnp.stack([v[0], v[1]])),
    "pad": lambda a, v, i: (jnp.pad(v, (2, 1), constant_values=3), lax.pad(a, v[0], [(-1, 2, 1), (1, -2, 0)])),
    "empty": lambda a, v, i: (v[:0].sum(), jnp.pad(v[:0], (1, 1)), jnp.concatenate([v[:0], v[:2]])),
    "reduce": lambda a, v, i: (
        v.sum(),
        a.sum(0),
        a.sum(),
        a.prod(1),
        v.max(),
        a.min(0),
        (v > -2).all(),
        (a > 1).any(1),
    ),
    "reduce-large": lambda a, v, i: (jnp.outer(v, v[:11]).sum(0), jnp.outer(v, v[:2]).max(1), i.max(), i.min()),
    "dot": lambda a, v, i: (v @ v, a @ a.T, TABLE @ a.T, jnp.outer(v, v) @ jnp.tanh(v), i @ i, (v > 0) @ (v > 1)),
    "dot-batched": lambda a, v, i: jnp.einsum("bij,bkj->bki", a.reshape(2, 2, 5), TABLE[:6].reshape(2, 3, 5)),
    "dynamic_slice": lambda a, v, i: (lax.dynamic_slice(a, i, (2, 3)), v[i[0]], jnp.asarray(TABLE)[i[1]], a[0, i[0]]),
    "dynamic_update_slice": lambda a, v, i: lax.dynamic_update_slice(a, v[:6].reshape(2, 3), i),
    "gather": lambda a, v, i: (a[i], a[:, i], a[i, i], v.at[9 * i].get(mode="fill"), jnp.asarray(TABLE)[i]),
    "gather-batched": lambda a, v, i: jnp.take_along_axis(a[:2], i[:, None], 1),
    "scatter": lambda a, v, i: (a.at[i].add(a[:2]), v.at[i[0]].set(0), a[0].at[i].mul(2), a.at[:, i].max(0)),
    "scatter-modes": lambda a, v, i: (
        a.at[i].subtract(1, mode="clip"),
        a.at[i].min(0),
        jax.grad(lambda a: a[i].sum())(a),
    ),
    "sort": lambda a, v, i: (jnp.sort(i), jnp.sort((9 * v[:11]).astype(int))),
    "cond": lambda a, v, i: (lax.cond(i[0] > 0, jnp.sin, jnp.cos, v), lax.switch(i[1], [jnp.sum, jnp.max, jnp.min], a)),
    "scan": lambda a, v, i: (
        lax.scan(rotate_carry, (v, -v), a[0]),
        lax.scan(lambda c, r: (c + r, c), a[0], a, reverse=True),
    ),
    "loop-in-place": lambda a, v, i: lax.fori_loop(
        0, 6, lambda k, c: (c[0].at[k + i[0]].add(c[0][k]), c[0] + c[1]), (v, v)
    ),
    "while": lambda a, v, i: lax.while_loop(
        lambda c: c[0] < 5, lambda c: (c[0] + 1, lax.cond(c[0] % 2, jnp.flip, jnp.tanh, c[1]), c[1]), (0, v, 0 * v)
    ),
    "autodiff": lambda a, v, i: jax.grad(lambda v: jax.nn.logsumexp(jax.nn.softplus(a @ v[:5]) * v[7]) + v[1] * v[2])(
        v
    ),
}


def create_array_inputs():
    random = np.random.default_rng(0)
    a, v, i = random.normal(size=(11, 4, 5)), random.normal(size=(11, 37)), random.integers(-7, 7, (11, 2))
    a[0, 1, 2], a[1, 0, 0], v[0, 30], v[1, 1] = np.nan, np.inf, np.nan, -np.inf
    return a, v, i


def create_elementwise_case(dtype):
    values, binary, unary = ELEMENTWISE[dtype]

    def apply_all(a, b):
        selected = lax.select_n((a > b).astype(np.int32) + (a >= b), a, b, a)
        return selected, [function(a, b) for function in binary], [function(a) for function in unary + CONVERSIONS]

    return apply_all, np.array(list(itertools.product(values, values)), dtype).T.copy()


def assert_matches_jax(actual, function, inputs, tolerance):
    with jax.enable_x64(True):
        expected = jax.jit(jax.vmap(function))(*inputs)
    for (path, ours), theirs in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=str(path))
        else:
            np.testing.assert_array_equal(ours, theirs, str(path))


@pytest.mark.parametrize("dtype", ELEMENTWISE)
def test_elementwise_primitives_match_jax_on_special_values(run_kernel, dtype):
    function, inputs = create_elementwise_case(dtype)
    assert_matches_jax(run_kernel(function, *inputs), function, inputs, 3e-5 if dtype == "float32" else 1e-13)


@pytest.mark.parametrize("name", ARRAY_FUNCTIONS)
def test_array_primitives_match_jax_and_do_not_depend_on_the_target(run_kernel, name):
    function, inputs = ARRAY_FUNCTIONS[name], create_array_inputs()
    actual = run_kernel(function, *inputs)
    assert_matches_jax(actual, function, inputs, 1e-13)
    for lane_count, max_unrolled_size in ((1, 24), (2, 1)):
        other = run_kernel(function, *inputs, lane_count=lane_count, max_unrolled_size=max_unrolled_size)
        assert jax.tree.map(np.ndarray.tobytes, other) == jax.tree.map(np.ndarray.tobytes, actual)


def test_every_translated_primitive_has_a_case():
    cases = [
        *map(create_elementwise_case, ELEMENTWISE),
        *((f, create_array_inputs()) for f in ARRAY_FUNCTIONS.values()),
    ]
    with jax.enable_x64(True):
        graphs = [build_graph(jax.make_jaxpr(function)(*(each[0] for each in inputs))) for function, inputs in cases]
    tested = {operation.name.replace("-", "_") for graph in graphs for operation in graph.walk_operations()}
    translated = {*ARITHMETIC_RULES, *TRANSCENDENTAL_RULES, *INDEXING_RULES, *COMBINERS}
    assert {name.replace("-", "_") for name in translated} - tested == set()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jax.scipy.special.gammaln, "primitive lgamma"),
        (lambda x: x.astype(np.float16), "dtype float16"),
        (lambda x: lax.while_loop(lambda x: x < 9, lambda x: x + 1, x), "while loop"),
    ],
)
def test_kernel_rejects_what_it_cannot_translate(run_kernel, function, message):
    with pytest.raises(UnsupportedProgramError, match=message):
        run_kernel(function, np.ones(3))
