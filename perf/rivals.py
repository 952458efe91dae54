"""The scripts that an expert would write in place of `ms.scan`, to the same kind of DataFrame.

They do less: they find no cycles, chaos or rates, and take the first step within tolerance for convergence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import lax

TOL, FAR = 1e-8, 1e12
OUTCOMES = pd.CategoricalDtype(["converged", "diverged", "undecided"])


@dataclass
class Script:
    """One run, as functions of `p`: its parameters, and the arrays in `shared`."""

    axes: dict
    budget: int
    start: Callable  # (p) -> x
    grad: Callable  # (x, p) -> gradient
    optimiser: Callable | None = None  # (p) -> an optax optimiser; or else the next two
    init: Callable | None = None  # (x, p) -> a state whose first entry is x
    step: Callable | None = None  # (state, p, k) -> state
    minimiser: Callable = lambda p: 0.0
    loss: Callable | None = None  # (x, p) -> value, for optimistix
    shared: dict | None = None
    over: bool = False  # whether to reduce the last axis
    in_step: bool = False  # whether the runs must share their step number, which a while_loop does not let them

    def init_state(self, p):
        x = self.start(p)
        return self.init(x, p) if self.init else (x, self.optimiser(p).init(x))

    def take_step(self, state, p, k):
        if self.step:
            return self.step(state, p, k)
        update, inner = self.optimiser(p).update(self.grad(state[0], p), state[1])
        return optax.apply_updates(state[0], update), inner

    def compute_error(self, x, p):
        """The distance to the minimiser in one dimension, and its square in more; and the tolerance to match."""
        d = x - self.minimiser(p)
        return (d @ d, TOL**2) if x.ndim else (jnp.abs(d), TOL)


def make_variants(rival):
    """Return, by name, a function that makes each form of a row's rival."""
    if not isinstance(rival, Script):
        return {"script": lambda: rival} if rival else {}
    unrolls = (1, 16, 32) if jax.default_backend() == "gpu" else (1, 4, 16)
    forms = {f"optax, unroll {unroll}": partial(fixed_budget, rival, unroll) for unroll in unrolls}
    forms |= {} if rival.in_step else {"while_loop": partial(early_exit, rival)}
    return forms | ({"optimistix": partial(with_optimistix, rival)} if rival.loss else {})


def fixed_budget(script, unroll):
    """jit(vmap(scan(optax))): every run takes the whole budget."""

    def run(p):
        def advance_state(carry, k):
            state = script.take_step(carry[0], p, k)
            return (state, carry[1] + jnp.greater(*script.compute_error(state[0], p))), None

        first = script.init_state(p), jnp.int32(0)
        (state, count), _ = lax.scan(advance_state, first, jnp.arange(script.budget, dtype=jnp.int32), unroll=unroll)
        return state[0], count

    return _to_table(script, run)


def early_exit(script):
    """jit(vmap(while_loop)): it ends when the slowest run does."""

    def run(p):
        def should_continue(carry):
            error, tol = script.compute_error(carry[0][0], p)
            return (carry[1] < script.budget) & (error > tol) & (error < FAR**2)

        first = script.init_state(p), jnp.int32(0)
        state, count = lax.while_loop(should_continue, lambda c: (script.take_step(c[0], p, c[1]), c[1] + 1), first)
        return state[0], count

    return _to_table(script, run)


def with_optimistix(script):
    import optimistix

    def run(p):
        solver = optimistix.OptaxMinimiser(script.optimiser(p), rtol=TOL, atol=TOL)
        found = optimistix.minimise(script.loss, solver, script.start(p), p, max_steps=script.budget, throw=False)
        return found.value, found.stats["num_steps"]

    return _to_table(script, run)


def _to_table(script, run):
    shape = tuple(map(len, script.axes.values()))

    @jax.jit
    def run_all(axes, shared):
        def run_one(index):
            at = jnp.unravel_index(index, shape)
            p = {name: axes[name][i] for name, i in zip(script.axes, at, strict=True)} | shared
            x, count = run(p)
            error, tol = script.compute_error(x, p)
            return jnp.where(error <= tol, 0, jnp.where(error < FAR, 2, 1)).astype(jnp.int8), count

        outcome, count = jax.vmap(run_one)(jnp.arange(np.prod(shape), dtype=jnp.int32))
        if script.over:
            return (outcome == 0).reshape(-1, shape[-1]).sum(1), count.reshape(-1, shape[-1]).max(1)
        return outcome, count

    shared = jax.device_put(script.shared or {})

    def compute_table():
        outcome, count = jax.device_get(run_all(script.axes, shared))
        names = list(script.axes)[: -1 if script.over else None]
        columns = np.meshgrid(*(script.axes[name] for name in names), indexing="ij")
        found = (
            {"converged": outcome} if script.over else {"outcome": pd.Categorical.from_codes(outcome, dtype=OUTCOMES)}
        )
        parameters = {name: column.ravel() for name, column in zip(names, columns, strict=True)}
        return pd.DataFrame(parameters | found | {"iterations": count}, copy=False)

    compute_table.compile = lambda: run_all.lower(script.axes, shared).compile()  # which the first call then finds done
    return compute_table
