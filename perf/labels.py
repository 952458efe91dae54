"""Check labels against a plain NumPy loop, on random functions and methods: `python -m perf.labels 1000000`."""

import itertools
import sys
from collections import Counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import momentumscan as ms
from momentumscan.bench.dynamics import noise

MAX_ITER, TOL, EPS, SEEDS = 1000, 1e-8, np.finfo(float).eps, 8
KINDS = ("convex", "saddle", "wells", "steep", "kinked", "scaled", "extreme", "distant", "margin")


def compute_value(x, scale, centre, angle, a, quartic, waves, wall, kink, margin, xp=jnp):
    u, v = _rotate_point(x[0] - centre, x[1], angle)
    bumps = waves * (1 - xp.cos(3 * u)) + xp.exp(wall * u) - wall * u + kink * xp.abs(u)
    bumps += xp.logaddexp(margin * u, -margin * u) / xp.maximum(margin, 1)  # the logistic loss of two opposite rows
    return scale * (u**2 / 2 + a * v**2 / 2 + (quartic * v) ** 4 / 4 + bumps)


def compute_gradient(x, p):
    u, v = _rotate_point(x[0] - p["centre"], x[1], p["angle"])
    du = u + 3 * p["waves"] * np.sin(3 * u) + p["wall"] * np.exp(p["wall"] * u) - p["wall"]
    du += p["kink"] * np.where(u < 0, -1, 1) + np.tanh(p["margin"] * u)
    return p["scale"] * np.array(_rotate_point(du, p["a"] * v + p["quartic"] * (p["quartic"] * v) ** 3, -p["angle"]))


def _rotate_point(x, y, angle):
    """`angle` is the tangent of half the angle, which needs no sine."""
    cos, sin = (1 - angle**2) / (1 + angle**2), 2 * angle / (1 + angle**2)
    return cos * x + sin * y, cos * y - sin * x


def make_scheduled(learning_rate, beta, factor):
    return optax.sgd(
        lambda count: learning_rate * (1 + (factor - 1) * jnp.clip(count.astype(float) / 300 - 1, 0, 1)), beta
    )


def make_cyclic(learning_rate, beta):
    return optax.sgd(lambda count: learning_rate * (2 - (count % 5).astype(float) / 2.2), beta)


def make_adam(learning_rate, beta, decay):
    return optax.adam(learning_rate, beta, decay)


def make_rmsprop(learning_rate, decay):
    return optax.rmsprop(learning_rate, decay)


class AdaptiveState(NamedTuple):
    x: jax.Array
    step: jax.Array


def take_adaptive_step(state, oracle, p):
    return AdaptiveState(state.x - state.step * oracle.grad(state.x), p.decay * state.step)


ADAPTIVE = ms.Method(lambda x, previous, p: AdaptiveState(x, p.step), take_adaptive_step, {"step": None, "decay": None})
METHODS = {
    "adaptive": (ADAPTIVE, ["decay"]),
    "constant": ("heavy_ball", ["beta"]),
    "accelerated": ("agd", []),
    "scheduled": (make_scheduled, ["beta", "factor"]),
    "cyclic": (make_cyclic, ["beta"]),
    "adam": (make_adam, ["beta", "decay"]),
    "rmsprop": (make_rmsprop, ["decay"]),
    "noisy": ("heavy_ball", ["beta", "relative_noise", "seed"]),
}


def make_stepper(method, p):
    """Return the method, written out again, on a state (x, m, v)."""
    step, beta, decay = p["step"], p.get("beta"), p.get("decay")
    if method == "noisy":
        with jax.enable_x64(True):
            draw = jax.vmap(
                jax.vmap(lambda k, seed: noise.draw_normal(seed, noise.RELATIVE, k, jnp.zeros(2)), (None, 0), 1),
                (0, None),
            )
            normal = np.asarray(jax.jit(draw)(np.arange(MAX_ITER + 65), np.arange(SEEDS)))

    def update(x, m, v, k):
        g = compute_gradient(x + m if method == "accelerated" else x, p)
        if method == "accelerated":
            t = 1.0 if k == 0 else v
            new, later = x + m - step * g, (1 + np.sqrt(1 + 4 * t**2)) / 2
            return new, (t - 1) / later * (new - x), later
        if method == "adaptive":
            v = step if k == 0 else v
            return x - v * g, m, decay * v
        if method == "rmsprop":
            v = decay * v + (1 - decay) * g**2
            return x - step * g / np.sqrt(v + 1e-8), m, v
        if method == "adam":
            m, v = beta * m + (1 - beta) * g, decay * v + (1 - decay) * g**2
            return x - step * m / (1 - beta ** (k + 1)) / (np.sqrt(v / (1 - decay ** (k + 1))) + 1e-8), m, v
        if method == "noisy":
            g = g + p["relative_noise"] * np.sqrt(np.mean(g**2, axis=0)) * normal[k][:, None, p["seed"]]
        m, share = beta * m + g, 2 - k % 5 / 2.2 if method == "cyclic" else 1
        if method == "scheduled":
            share = 1 + (p["factor"] - 1) * np.clip(k / 300 - 1, 0, 1)
        return x - step * share * m, m, v

    return update


def draw_parameters(rng, runs, method):
    def draw_log_uniform(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), runs))

    def draw_boolean():
        return rng.random(runs) < 0.5

    kind = dict(zip(KINDS, np.equal.outer(range(len(KINDS)), rng.integers(len(KINDS), size=runs)), strict=True))
    scale, centre = (
        np.where(kind["scaled"], draw_log_uniform(1e-6, 1e6), 1),
        draw_boolean() * np.where(kind["scaled"], draw_log_uniform(1, 1e9), 1),
    )
    scale = np.where(kind["extreme"], draw_log_uniform(1e-20, 1e20), scale)
    p = {"scale": scale, "centre": centre, "angle": draw_boolean() * rng.uniform(-1, 1, runs)}
    p |= {"a": draw_log_uniform(0.003, 1) * np.where(kind["saddle"] | kind["distant"], -1, 1)}
    p["quartic"] = np.where(
        kind["distant"], draw_log_uniform(1e-10, 1e-2), (kind["saddle"] | kind["extreme"]) & draw_boolean()
    )
    p |= {
        "waves": kind["wells"] * draw_log_uniform(0.1, 2),
        "wall": kind["steep"] * draw_log_uniform(0.5, 3),
        "kink": kind["kinked"] * draw_log_uniform(1e-3, 1),
        "margin": kind["margin"] * draw_log_uniform(1, 1e4),
    }
    p["start_0"] = centre + rng.normal(size=runs) * np.where(kind["steep"], 12, 3)
    p["start_1"] = rng.normal(size=runs) * np.where(draw_boolean(), 3, draw_log_uniform(1e-30, 1))
    p["step"] = (
        draw_log_uniform(1e-3, 0.5)
        if method in ("adam", "rmsprop")
        else draw_log_uniform(0.01, 40 if method == "adaptive" else 4) / scale
    )
    own = {
        "beta": draw_boolean() * rng.uniform(0, 0.99, runs),
        "factor": draw_log_uniform(0.01, 30),
        "decay": 1 - draw_log_uniform(1e-3, 0.5),
    }
    own |= {"relative_noise": draw_log_uniform(0.01, 3), "seed": rng.integers(SEEDS, size=runs)}
    return p | {name: own[name] for name in METHODS[method][1]}


def run_plain_loop(method, p, stated, runs, rng, copies):
    """Follow each run, with further `copies` that are perturbed in their last bits at every step."""
    x = start = np.repeat(np.array([p["start_0"], p["start_1"]])[:, None], copies, axis=1)
    goal, update, m, v = np.array([p["centre"], 0 * p["centre"]])[:, None], make_stepper(method, p), 0 * x, 0 * x
    arrival, period = (runs[name].to_numpy(int, na_value=0) for name in ("iterations", "period"))
    perturbations = 1 + 2 * EPS * rng.integers(-2, 3, (257, 2, copies, 1)) * np.sign(np.arange(copies))[:, None]
    max_norm, amplitude, after_arrival, last_half, has_separated = 0, 0, 0, 0, False
    for k in range(MAX_ITER + 65):
        error = np.hypot(*(x - goal if stated else compute_gradient(x, p)))
        if k == 0:
            target, size = TOL * np.minimum(1, error), np.abs(x).sum(0)
        if k <= MAX_ITER:
            end, again, max_norm = x, x, np.fmax(max_norm, np.abs(x).sum(0))
            after_arrival = np.where(k >= arrival, np.maximum(after_arrival, error), 0)
            last_half = np.maximum(last_half, error) if 2 * k >= MAX_ITER else 0
            has_separated |= (np.abs(error - error[0]) > 1e-3 * np.maximum(error[0], target)).any(0)
            has_separated |= (np.abs(x - x[:, :1]).sum(0) > 1e-3 * max_norm).any(0)
        else:
            amplitude, again = np.maximum(amplitude, np.abs(x - end).sum(0)), np.where(k == MAX_ITER + period, x, again)
        x = x * perturbations[k % 257] + (perturbations[k % 257] - 1) * (
            p["wall"] + np.sign(p["margin"])
        )  # these slopes cancel
        x[:, 1:2] *= np.abs(x[:, 1:2]) > np.finfo(float).tiny  # XLA flushes what is smaller to 0
        x, m, v = update(x, m, v, k)
    has_separated |= (np.abs(end - end[:, :1]).sum(0) > 1e-3 * np.abs(end[:, 0]).sum(0)).any(0)
    floor = 1024 * EPS * np.maximum(np.abs(end), np.minimum(1, max_norm))
    changes = [
        compute_gradient(end + shift * floor, p) - compute_gradient(end, p) for shift in (1.5, -1.5)
    ]  # a kink is on one side
    floor = np.hypot(*(floor if stated else np.abs(changes).max(0)))
    value, first_value = (compute_value(point, *(p[name] for name in list(p)[:9]), xp=np) for point in (end, start))
    is_worse = value > first_value + 1e-9 * (np.abs(first_value) + p["scale"])
    finite = np.isfinite(end).all(0) & np.isfinite(value)
    holds = {
        "converged": (after_arrival <= 1.01 * np.maximum(target, floor)) & ~is_worse,
        "cycle": (np.abs(again - end).sum(0) <= 1e-6 * amplitude + 64 * EPS * np.abs(end).sum(0)) & (amplitude > 0),
        "diverged": ~finite | (np.abs(end).sum(0) > 1e12 * np.maximum(1, size)),
        "chaotic": finite & ~(last_half <= target),
        "undecided": finite & np.isclose(value, runs["value"].to_numpy(), rtol=1e-2, atol=1e-6 * p["scale"]),
    }
    holds = np.select([runs["outcome"].to_numpy() == name for name in holds], holds.values())
    return holds.astype(bool), has_separated, ((last_half <= target) & ~is_worse).all(0)


def check_labels(method, stated, count, seed=0):
    """Return the runs, with whether the loop `contradicts` each, `rounding` decides it, and the loop `stayed`."""
    rng = np.random.default_rng([seed, list(METHODS).index(method), stated])
    p = draw_parameters(rng, count, method)
    minimiser = (lambda centre: np.stack([centre, 0 * centre], -1)) if stated else None
    runs = ms.scan(
        ms.Problem(compute_value, minimiser=minimiser), METHODS[method][0], configs=pd.DataFrame(p), max_iter=MAX_ITER
    )
    with np.errstate(all="ignore"):
        (holds,), _, stayed = run_plain_loop(method, p, stated, runs, rng, 1)
        is_doubtful, rounding = ~holds | stayed & (runs["outcome"] == "undecided").to_numpy(), np.zeros(count, bool)
        if is_doubtful.any():  # a run is left out only if its copies differ among themselves
            own = {name: values[is_doubtful] for name, values in p.items()}
            again, has_separated, stayed[is_doubtful] = run_plain_loop(method, own, stated, runs[is_doubtful], rng, 3)
            rounding[is_doubtful] = ~holds[is_doubtful] & (has_separated | again.any(0))
    return runs.assign(contradicts=~holds & ~rounding, rounding=rounding, stayed=stayed)


def count_results(runs):
    stayed, undecided = runs["stayed"] & ~runs["rounding"], runs["outcome"] == "undecided"
    counts = {"runs": len(runs), "contradicted": runs["contradicts"].sum(), "left out": runs["rounding"].sum()}
    return {
        name: int(n) for name, n in (counts | {"stayed": stayed.sum(), "needless": (stayed & undecided).sum()}).items()
    }


if __name__ == "__main__":
    total, cases = Counter(), list(itertools.product(METHODS, (False, True)))
    each = -(-int(sys.argv[1]) // len(cases))
    for case in cases:
        own = Counter()
        for first in range(0, each, 8000):
            runs = check_labels(*case, min(8000, each - first), seed=first)
            own.update(count_results(runs))
            if len(wrong := runs[runs["contradicts"]]):
                print(wrong.head(4).to_string())
        print(*case, dict(own), flush=True)
        total.update(own)
    print(dict(total))
    sys.exit(total["contradicted"] > 0)
