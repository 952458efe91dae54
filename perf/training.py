"""Training runs: goals, schedules, variance reduction, and a 64–16–10 network on scikit-learn's digits."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import lax

import momentumscan as ms
from momentumscan.bench.core.threads import count_cores
from perf.rivals import Script
from perf.scans import BETA, KAPPA, SEEDS, START, compute_quadratic, heavy_ball, lrp_grad, make_flagship
from perf.sizes import make_grid, select_size

BATCH, STEPS, GOAL, EVERY = 32, 1000, 0.35, 25


def make_goal(size):
    """The flagship stops where its rivals count it as converged, and keeps a metric and its last iterate."""
    scan, script = make_flagship(size)
    return partial(scan, metrics={"distance": jnp.abs}, goal="distance < 1e-8", final=True), script


def make_running_metric(size):
    """The flagship's runs take their whole budget on both sides, and ours also keep their largest distance."""
    scan, script = make_flagship(size)
    script = replace(script, in_step=True, loss=None)
    return partial(scan, metrics={"peak": ms.running_metric(jnp.abs, "max")}), script


def make_schedule(size):
    axes = make_grid(size, (32, 32, 128), kappa=KAPPA, beta=BETA, start=START)

    def cosine(k, kappa):
        return (1.1 + jnp.cos(jnp.pi * jnp.minimum(k / 1000, 1))) / kappa

    script = Script(axes, 2000, lambda p: p["start"], lrp_grad, heavy_ball(lambda p: partial(cosine, kappa=p["kappa"])))
    return partial(ms.scan, "lrp", "heavy_ball", **axes, step=ms.schedule(cosine), max_iter=2000), script


def make_cyclic(size):
    axes, steps = make_grid(size, (32, 32, 64), kappa=KAPPA, start_0=START, start_1=START), [1.4, 2.0, 1.4, 3.0]
    script = Script(
        axes, 2000, lambda p: jnp.stack([p["start_0"], p["start_1"]]), jax.grad(compute_quadratic),
        lambda p: optax.sgd(lambda k: jnp.array(steps)[k % 4]),
    )  # fmt: skip
    return partial(ms.scan, "quadratic", "gd", **axes, step=ms.schedule(steps, cyclic=True), max_iter=2000), script


def make_variance(size, method, rows=200, dim=10):
    """Logistic regression, one row a step. Runs with one seed draw the same rows, on both sides."""
    axes = make_grid(size, (8, 16, 8), l2=(np.geomspace, 0.01, 1), step=(np.geomspace, 0.002, 0.1), seed=SEEDS)
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, dim))
    problem = ms.problems.logistic((X, X.sum(1) / 3 + random.logistic(size=rows) > 0))

    def draw_row(p, k):
        return jax.random.randint(jax.random.fold_in(jax.random.key(p["seed"]), k), (), 0, rows)

    def grad(w, A, p):
        return p["l2"] * w - (1 / (1 + jnp.exp(A @ w))) @ A / len(A)

    def svrg(state, p, k):
        w, row = state[0], p["A"][draw_row(p, k), None]
        snapshot, full = lax.cond(k % (2 * rows) == 0, lambda: (w, grad(w, p["A"], p)), lambda: state[1:])
        return w - p["step"] * (grad(w, row, p) - grad(snapshot, row, p) + full), snapshot, full

    def saga(state, p, k):
        (w, table, mean), at = state, draw_row(p, k)
        change = grad(w, p["A"][at, None], p) - table[at]
        return w - p["step"] * (change + mean), table.at[at].add(change), mean + change / rows

    forms = {
        "svrg": {"init": lambda w, p: (w, w, w), "step": svrg, "in_step": True},
        "saga": {"init": lambda w, p: (w, jnp.zeros((rows, dim)), w), "step": saga},
    }
    script = method in forms and Script(
        axes, 10_000, lambda p: jnp.zeros(dim), None, **forms[method],
        minimiser=lambda p: p["best"][jnp.searchsorted(axes["l2"], p["l2"])],
        shared={"A": problem.data[0], "best": np.stack([problem.minimiser(l2) for l2 in axes["l2"]])},
    )  # fmt: skip
    return partial(ms.scan, problem, method, **axes, max_iter=10_000), script or None


def load_digit_rows(rows=None):
    """Return the training and the held-out rows. More `rows` than there are repeat them."""
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    train = np.resize(np.flatnonzero(np.arange(len(X)) % 5), rows or len(X) * 4 // 5)
    return (X[train] / 16, y[train]), (X[::5] / 16, y[::5])


def compute_loss(p, data):
    logits = jnp.tanh(data[0] @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, data[1]).mean()


def make_network():
    rng = np.random.default_rng(0)
    return {
        "w1": rng.normal(size=(64, 16)) / 8,
        "b1": np.zeros(16),
        "w2": rng.normal(size=(16, 10)) / 4,
        "b2": np.zeros(10),
    }


def make_minibatch(size, goal=False, rows=None, steps=STEPS):
    """With `goal`, three quarters of the runs meet it in the first quarter of the budget."""
    (train, test), start, seeds = load_digit_rows(rows), make_network(), {"tiny": 2, "small": 2, "gpu": 16}.get(size, 4)
    rates = np.geomspace(1.5e-3, 0.1, select_size(size, 2, 4, 16, 64))
    steps = 50 if size == "tiny" else steps

    def run(rate, seed, train):
        optimiser = optax.adam(rate)

        def step(carry, key):
            rows = jax.random.randint(key, (BATCH,), 0, len(train[0]))
            update, state = optimiser.update(
                jax.grad(compute_loss)(carry[0], (train[0][rows], train[1][rows])), carry[1]
            )
            return (optax.apply_updates(carry[0], update), state), None

        def run_interval(carry, keys):
            carry = lax.scan(step, carry, keys)[0]
            return carry, compute_loss(carry[0], test)

        keys = jax.random.split(jax.random.key(seed), (steps // EVERY, EVERY) if goal else (1, steps))
        (end, _), held_out = lax.scan(run_interval, (start, optimiser.init(start)), keys)
        return {
            "value": compute_loss(end, train),
            "held_out": held_out[-1],
            "iterations": EVERY * jnp.argmax(held_out < GOAL),
        }

    # The runs of one seed share their minibatch, and so their first product.
    run_all = jax.jit(
        lambda train: lax.map(lambda seed: jax.vmap(run, (0, None, None))(rates, seed, train), np.arange(seeds))
    )

    def script():
        return pd.DataFrame({name: np.ravel(column) for name, column in run_all(train).items()})

    given = {"learning_rate": rates, "seed": range(seeds), "batch_size": BATCH, "start": start, "max_iter": steps}
    given |= {"metrics": {"held_out": lambda p: compute_loss(p, test)}, "goal": f"held_out < {GOAL}" if goal else None}
    return partial(ms.scan, ms.Problem(compute_loss, data=train), optax.adam, **given), script


def make_learning_curves(size):
    scan = make_minibatch(size)[0]
    given = {name: value for name, value in scan.keywords.items() if name not in ("max_iter", "goal")}
    return partial(ms.trace, *scan.args, **given, steps=scan.keywords["max_iter"], every=100, iterates=False), None


def make_trainability(size, batch_size=None):
    """A two-layer network over its two learning rates, with three running metrics.

    With `batch_size`, the script runs batches that fit in the cache, on all cores.
    """
    from momentumscan.reports.studies import trainability as study  # the other rows need no plotting library

    given = study.make_scan_options(study.WINDOW, select_size(size, 4, 32, 1024), 0)
    rates = [axis.ravel() for axis in np.meshgrid(given["hidden_rate"], given["output_rate"], indexing="ij")]
    rates = np.column_stack(rates)

    def run(rate):
        optimiser = study.make_optimiser(*rate)

        def step(carry, k):
            weights, state, totals = carry
            loss, gradient = jax.value_and_grad(study.compute_loss)(weights, given["data"])
            update, state = optimiser.update(gradient, state)
            late = jnp.where(k > study.STEP_COUNT - study.LATE_STEP_COUNT, loss / study.LATE_STEP_COUNT, 0)
            return (optax.apply_updates(weights, update), state, totals + jnp.stack([late, loss, 1 / loss])), None

        carry = given["start"], optimiser.init(given["start"]), jnp.zeros(3)
        return lax.scan(step, carry, jnp.arange(study.STEP_COUNT + 1))[0][2]

    batch_size = min(len(rates), batch_size or len(rates))
    run_batch = jax.jit(jax.vmap(run))

    def script():
        with ThreadPoolExecutor(count_cores()) as pool:
            return pd.DataFrame(np.vstack(list(pool.map(run_in_float64, np.split(rates, len(rates) // batch_size)))))

    def run_in_float64(batch):
        with jax.enable_x64(True):
            return np.asarray(run_batch(batch))

    return partial(ms.scan, study.compute_loss, study.make_optimiser, **given), script


TRAINING = {
    "goal": make_goal,
    "schedule": make_schedule,
    "schedule-cyclic": make_cyclic,
    **{method: partial(make_variance, method=method) for method in ("svrg", "saga", "katyusha")},
    "minibatch": make_minibatch,
    "minibatch-goal": partial(make_minibatch, goal=True),
    "minibatch-2000-rows": partial(make_minibatch, rows=2000, steps=4000),
    "minibatch-200000-rows": partial(make_minibatch, rows=200_000, steps=4000),
    "trainability": make_trainability,
    "trainability-batched": partial(make_trainability, batch_size=256),
    "running-metric": make_running_metric,
    "trace-metrics": make_learning_curves,
}
