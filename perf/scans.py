"""The scans whose ratios make the geometric mean, each with the rival's script. A small one has 1,000 runs."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import momentumscan as ms
from perf.rivals import Script
from perf.sizes import make_grid

KAPPA, BETA, START = (np.geomspace, 2, 1000), (np.linspace, 0, 0.99), (np.linspace, -5, 5)


def heavy_ball(step):
    return lambda p: optax.sgd(step(p), momentum=p["beta"])


def lrp_grad(w, p):
    return jnp.where(w < 1, p["kappa"] * w, jnp.where(w < 2, w + (p["kappa"] - 1), p["kappa"] * w - (p["kappa"] - 1)))


def lrp_loss(w, p):
    return ms.problems.lrp().value(w, p["kappa"])


def make_flagship(size, over=None):
    axes = make_grid(size, (32, 32, 256), kappa=KAPPA, beta=BETA, start=START)
    optimiser = heavy_ball(lambda p: 4 / (jnp.sqrt(p["kappa"]) + 1) ** 2)
    script = Script(axes, 4096, lambda p: p["start"], lrp_grad, optimiser, loss=lrp_loss, over=bool(over))
    return partial(ms.scan, "lrp", "heavy_ball", **axes, step="polyak", max_iter=4096, over=over), script


def make_billion(size):
    """The flagship with `over="start"`. At the GPU's size it has 2³⁰ runs, which no script can hold at once."""
    return partial(
        make_flagship(size, "start")[0], **make_grid(size, (256, 256, 256), kappa=KAPPA, beta=BETA, start=START)
    ), None


def make_lrp_plane(size):
    """Nesterov's (step, β) plane, with the axis along which runs differ most innermost."""
    axes = make_grid(size, (16, 100, 160), start=START, beta=BETA, step=(np.linspace, 0.001, 0.09))
    script = Script(
        axes, 3000, lambda p: p["start"], lambda w, p: lrp_grad(w, {"kappa": 25.0}),
        lambda p: optax.sgd(p["step"], p["beta"], nesterov=True),
    )  # fmt: skip
    return partial(ms.scan, "lrp", "nesterov", **axes, max_iter=3000), script


def make_no_early_end(size):
    axes = make_grid(size, (32, 32, 256), kappa=KAPPA, beta=(np.linspace, 0, 0.5), start=START)
    script = Script(axes, 4096, lambda p: p["start"], lrp_grad, heavy_ball(lambda p: 1e-6), loss=lrp_loss)
    return partial(ms.scan, "lrp", "heavy_ball", **axes, step=1e-6, max_iter=4096), script


def compute_quadratic(x, p):
    c, s = np.cos(np.radians(25)), np.sin(np.radians(25))
    return jnp.sum(jnp.array([1.0, 1 / p["kappa"]]) * (jnp.array([[c, s], [-s, c]]) @ x) ** 2) / 2


def make_plane(size, over=None):
    axes = make_grid(size, (32, 32, 256), kappa=KAPPA, beta=BETA, start=START)
    script = Script(
        axes, 4096, lambda p: jnp.stack([p["start"], p["start"] + 1]), jax.grad(compute_quadratic),
        heavy_ball(lambda p: 1.0), loss=compute_quadratic, over=bool(over),
    )  # fmt: skip
    ours = axes | {"start": np.c_[axes["start"], axes["start"] + 1]}
    return partial(ms.scan, "quadratic", "heavy_ball", **ours, step=1, max_iter=4096, over=over), script


def make_diagonal(size, dim, shape):
    axes = make_grid(size, shape, kappa=KAPPA, beta=BETA, step=(np.linspace, 0.1, 3.9))
    powers = np.linspace(-1, 0, dim)

    def init(x, p):
        return x, heavy_ball(lambda p: p["step"])(p).init(x), p["kappa"] ** powers

    def step(state, p, k):
        update, inner = heavy_ball(lambda p: p["step"])(p).update(state[2] * state[0], state[1])
        return state[0] + update, inner, state[2]

    script = Script(axes, 2000, lambda p: jnp.ones(dim), None, init=init, step=step)
    return partial(ms.scan, "quadratic", "heavy_ball", dim=dim, **axes, max_iter=2000), script


def make_dense(size):
    axes = make_grid(
        size, (20, 20, 10), beta=(np.linspace, 0, 0.9), step=(np.linspace, 0.1, 3.9), start=(np.linspace, 1, 2)
    )
    factor = np.random.default_rng(0).normal(size=(2000, 4000))
    A = factor @ factor.T / 11_700  # its eigenvalues lie between 0.03 and 1
    script = Script(
        axes, 100, lambda p: jnp.full(2000, p["start"]), lambda x, p: x @ p["A"], heavy_ball(lambda p: p["step"]),
        shared={"A": A},
    )  # fmt: skip
    ours = axes | {"start": np.outer(axes["start"], np.ones(2000))}
    return partial(ms.scan, ms.problems.quadratic(matrix=A), "heavy_ball", **ours, max_iter=100), script


def make_logistic(size, rows, shape, budget):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 100))
    problem = ms.problems.logistic(*([(X, X.sum(1) / 10 + rng.logistic(size=rows) > 0)] if rows > 80 else []))
    axes = make_grid(
        size, shape, l2=(np.geomspace, 1e-3, 0.1), beta=(np.linspace, 0, 0.9), step_scale=(np.linspace, 0.2, 3)
    )

    def grad(w, p):
        return p["l2"] * w - (1 / (1 + jnp.exp(p["A"] @ w))) @ p["A"] / rows

    optimiser = heavy_ball(lambda p: p["step_scale"] / problem.L(p["l2"]))
    script = Script(
        axes, budget, lambda p: jnp.zeros(problem.dim), grad, optimiser,
        minimiser=lambda p: p["best"][jnp.searchsorted(axes["l2"], p["l2"])],
        shared={"A": problem.data[0], "best": np.stack([problem.minimiser(l2) for l2 in axes["l2"]])},
    )  # fmt: skip
    return partial(ms.scan, problem, "heavy_ball", **axes, max_iter=budget), script


def make_accelerated(gradient_step):
    """AGD or FISTA with gradient and periodic restarts, which optax lacks."""

    def step(state, p, k):
        old, y, t, age = state
        x, later = gradient_step(y, p), (1 + jnp.sqrt(1 + 4 * t**2)) / 2
        restart = (jnp.sum((y - x) * (x - old)) > 0) | (age + 1 == p["restart_every"])
        y = jnp.where(restart, x, x + (t - 1) / later * (x - old))
        return x, y, jnp.where(restart, 1, later), jnp.where(restart, 0, age + 1)

    return {"init": lambda x, p: (x, x, 1.0, 0.0), "step": step}


SEEDS = (lambda low, high, n: np.arange(n), None, None)
PERIODS = (lambda low, high, n: low + 5.0 * np.arange(n), 10, None)


def make_lasso(size):
    problem = ms.problems.lasso()
    axes = make_grid(
        size, (32, 32, 32), l1=(np.geomspace, 0.01, 1), restart_every=PERIODS, step_scale=(np.linspace, 0.2, 1.6)
    )
    X, y = problem.data

    def gradient_step(w, p):
        step = p["step_scale"] / problem.L
        w = w - step * (w @ p["gram"] - p["moment"])
        return w - jnp.clip(w, -step * p["l1"], step * p["l1"])

    best = np.stack([problem.minimiser(l1) for l1 in axes["l1"]])
    script = Script(
        axes, 1000, lambda p: jnp.zeros(problem.dim), None, **make_accelerated(gradient_step),
        minimiser=lambda p: p["best"][jnp.searchsorted(axes["l1"], p["l1"])],
        shared={"gram": X.T @ X / len(X), "moment": X.T @ y / len(X), "best": best},
    )  # fmt: skip
    return partial(ms.scan, problem, "fista", **axes, restart="gradient", max_iter=1000), script


def make_restarts(size):
    axes = make_grid(size, (64, 32, 64), kappa=KAPPA, restart_every=PERIODS, start_0=START)
    script = Script(
        axes,
        2000,
        lambda p: jnp.stack([p["start_0"], 4.0]),
        None,
        **make_accelerated(lambda y, p: y - jax.grad(compute_quadratic)(y, p)),
    )
    return partial(ms.scan, "quadratic", "agd", **axes, restart="gradient", max_iter=2000), script


def banana(x, b=10.0):
    return (1 - x[0]) ** 2 + b * (x[1] - x[0] ** 2) ** 2


def make_user_row(size, factory, budget=2000, **second):
    """A function and an optimiser that the package has never seen, with no hint about either."""
    axes = make_grid(size, (40, 40, 40), b=(np.geomspace, 1, 100), step=(np.geomspace, 1e-3, 0.1), **second)
    script = Script(
        axes, budget, lambda p: jnp.array([-1.2, 1.0]), lambda x, p: jax.grad(banana)(x, p["b"]),
        lambda p: factory(p["step"], **{name: p[name] for name in second}),
        minimiser=lambda p: 1.0, loss=lambda x, p: banana(x, p["b"]),
    )  # fmt: skip
    return partial(ms.scan, banana, factory, **axes, start=(-1.2, 1.0), max_iter=budget), script


def make_noisy(size):
    axes = make_grid(size, (32, 32, 64), beta=BETA, step=(np.linspace, 0.1, 3), seed=SEEDS)

    def step(state, p, k):
        noise = jax.random.normal(jax.random.fold_in(jax.random.key(p["seed"]), k), (2,))
        grad = jax.grad(compute_quadratic)(state[0], {"kappa": 25.0}) + 0.1 * noise
        update, inner = optax.sgd(p["step"], p["beta"]).update(grad, state[1])
        return state[0] + update, inner

    script = Script(axes, 500, lambda p: jnp.array([-3.0, 4.0]), None, heavy_ball(lambda p: p["step"]), step=step)
    return partial(ms.scan, "quadratic", "heavy_ball", **axes, noise=0.1, max_iter=500), script


SCANS = {
    "flagship": make_flagship,
    "flagship-over": partial(make_flagship, over="start"),
    "lrp-nesterov": make_lrp_plane,
    "quadratic-2": make_plane,
    "quadratic-2-over": partial(make_plane, over="start"),
    "quadratic-8": partial(make_diagonal, dim=8, shape=(32, 40, 50)),
    "quadratic-256": partial(make_diagonal, dim=256, shape=(12, 16, 20)),
    "dense-2000": make_dense,
    "logistic-80x2": partial(make_logistic, rows=80, shape=(8, 40, 50), budget=1000),
    "logistic-10000x100": partial(make_logistic, rows=10_000, shape=(4, 20, 20), budget=300),
    "lasso-fista": make_lasso,
    "agd-restarts": make_restarts,
    "user-sgd": partial(make_user_row, factory=optax.sgd, momentum=BETA),
    "user-sgd-10000": partial(make_user_row, factory=optax.sgd, budget=10_000, momentum=BETA),
    "user-adam": partial(make_user_row, factory=optax.adam, b1=BETA),
    "noisy": make_noisy,
    "no-early-end": make_no_early_end,
}
