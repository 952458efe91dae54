"""The other functions that are timed. Each gives our call, and a rival's if there is one."""

import io
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import lax

import momentumscan as ms
from perf import files
from perf.scans import lrp_grad, lrp_loss
from perf.sizes import get_unscaled_size, select_size

STEPS = 200
RUNS = 8, 1000, 20_000  # tiny, small and large


def _compute_path(start, steps):
    optimiser = optax.sgd(1 / 9, 4 / 9)

    def advance_state(carry, _):
        update, inner = optimiser.update(lrp_grad(carry[0], {"kappa": 25.0}), carry[1])
        return (carry[0] + update, inner), carry[0]

    return lax.scan(advance_state, (start, optimiser.init(start)), length=steps + 1)[1]


def make_trace(size):
    starts = np.linspace(-5, 5, select_size(size, *RUNS))

    @jax.jit
    def compute_columns(starts):
        x = jax.vmap(partial(_compute_path, steps=STEPS))(starts)
        value = lrp_loss(x, {"kappa": 25.0})
        return {"x": x, "value": value, "gap": value / value[:, :1], "error": jnp.abs(x)}

    def run_script():
        found = {name: np.asarray(column).ravel() for name, column in compute_columns(starts).items()}
        index = {"start": starts.repeat(STEPS + 1), "iteration": np.tile(np.arange(STEPS + 1), len(starts))}
        index |= {"run": np.arange(len(starts)).repeat(STEPS + 1), "kappa": 25.0, "step": 1 / 9, "beta": 4 / 9}
        return pd.DataFrame(index | found | {"y": found["x"].copy(), "restarted": False}, copy=False)

    return partial(ms.trace, "lrp", "heavy_ball", start=starts, steps=STEPS), run_script


def make_crosscheck(size):
    return partial(ms.crosscheck, "lrp", "heavy_ball", start=np.linspace(-5, 5, select_size(size, *RUNS))), None


def make_strip(size):
    resolution = select_size(size, 65, 1001, 1_000_001)
    fails = jax.jit(jax.vmap(lambda start: jnp.abs(_compute_path(start, 400)[-1]) > 1e-8))

    def run_script():
        starts = np.linspace(-5, 5, resolution)
        failing = np.concatenate([fails(part) for part in np.array_split(starts, -(-resolution // 50_000))])
        edges = np.flatnonzero(np.diff(failing))
        low, high = starts[edges], starts[edges + 1]
        for _ in range(30):
            middle = (low + high) / 2
            as_low = np.asarray(fails(middle)) == failing[edges]
            low, high = np.where(as_low, middle, low), np.where(as_low, high, middle)
        return pd.DataFrame({"low": high[::2], "high": low[1::2]})

    return partial(ms.failure_strip, "lrp", "heavy_ball", resolution=resolution), run_script


def make_basins(size):
    return partial(ms.basins, "lrp", "heavy_ball", start=np.linspace(-5, 5, select_size(size, 8, 1000, 100_000))), None


def make_boundary(size):
    kappa = np.geomspace(10, 1000, select_size(size, 2, 8, 256))
    starts = np.linspace(-5, 5, {"tiny": 11, "small": 101}.get(size, 501))

    def fails(kappa, beta, start):
        optimiser = optax.sgd(2 * (1 + beta) / (kappa + 1), beta)

        def advance_state(_, carry):
            update, inner = optimiser.update(lrp_grad(carry[0], {"kappa": kappa}), carry[1])
            return carry[0] + update, inner

        # At κ = 1,000 the balanced step needs nearly all of this budget.
        return jnp.abs(lax.fori_loop(0, 10_000, advance_state, (start, optimiser.init(start)))[0]) > 1e-8

    any_fails = jax.jit(jax.vmap(lambda kappa, beta: jax.vmap(partial(fails, kappa, beta))(starts).any()))

    def run_script():
        """Plain bisection, which takes it on trust that there is one clean edge."""
        low, high = np.zeros_like(kappa), np.full_like(kappa, 0.9)
        for _ in range(23):
            failing = np.asarray(any_fails(kappa, middle := (low + high) / 2))
            low, high = np.where(failing, low, middle), np.where(failing, middle, high)
        return pd.DataFrame({"kappa": kappa, "low": low, "high": high})

    return partial(
        ms.boundary, "lrp", "heavy_ball", along="beta", within=(0, 0.9), kappa=kappa, start=starts
    ), run_script


def make_bifurcation(size):
    """The script gives the iterates and the exponents, and no labels."""
    steps = np.linspace(0.6, 2, select_size(size, *RUNS))

    def double_well(x):
        return x**4 / 4 - x**2 / 2

    def run_one(step):
        def advance_state(carry, _):
            x, slope = jax.value_and_grad(lambda x: x - step * jax.grad(double_well)(x))(carry[0])
            return (x, carry[1] + jnp.log(jnp.abs(slope))), x

        x, _ = lax.fori_loop(0, 5000, lambda _, carry: advance_state(carry, None)[0], (0.3, 0.0))
        carry = lax.fori_loop(0, 5000 - 128, lambda _, carry: advance_state(carry, None)[0], (x, 0.0))
        (_, total), late = lax.scan(advance_state, carry, length=128)
        return late, total / 5000

    run_all = jax.jit(jax.vmap(run_one))

    def run_script():
        late, exponents = map(np.asarray, run_all(steps))
        return pd.DataFrame({"step": steps.repeat(128), "x": late.ravel(), "lyapunov": exponents.repeat(128)})

    return partial(ms.bifurcation, double_well, "gd", start=0.3, step=steps), run_script


def make_benchmark(size):
    """The rival is our own scan of a 256 × 256 grid, so the ratio shows what the search saves."""
    axes = {"dim": 20, "kappa": np.geomspace(100, 1000, select_size(size, 1, 1, 8)), "goal": "gap < 1e-10"}
    grid = {"step": np.geomspace(0.004, 4, 256), "beta": 1 - np.geomspace(1, 1e-3, 256), "max_iter": 1000}

    def run_script():
        return ms.best_tuning(ms.scan("quadratic", "heavy_ball", **axes, **grid))

    return partial(ms.benchmark, "quadratic", "heavy_ball", **axes), None if size == "tiny" else run_script


def make_worst_case(size, side=256, rates=False):
    """`python -m perf.worst_case` has the rival."""
    steps, betas = (
        np.linspace(0, 1, select_size(each, 2, 16, side) + 2)[1:-1] for each in (size, get_unscaled_size(size))
    )
    return partial(ms.worst_case, "heavy_ball", kappa=25, step_scale=4 * steps, beta=betas, rates=rates), None


def make_counterexample(size):
    kappas = np.geomspace(20, 1000, select_size(size, 1, 1, 100))
    return lambda: [ms.counterexample("heavy_ball", kappa=kappa) for kappa in kappas], None


def make_configs(size):
    """The rival is our own scan of what `pandas.read_csv` gives, so the ratio shows what careful reading costs."""
    path, scan = (
        files.get_or_create_file("configs.csv", size),
        partial(ms.scan, "lrp", "heavy_ball", step="polyak", max_iter=4096),
    )
    return partial(scan, configs=path), lambda: scan(configs=pd.read_csv(path))


def make_data(size, name, read):
    """The rival makes the same problem from what pandas reads."""
    path = files.get_or_create_file(name, size)
    return partial(ms.problems.logistic, path), lambda: ms.problems.logistic(read(path))


def make_store(size):
    """The rival is our own scan in memory, so the ratio shows what storing costs."""
    scan = partial(ms.scan, "lrp", "heavy_ball", **files.make_flagship_axes(select_size(size, *files.ROWS["result"])))
    return lambda **options: scan(out=files.make_output_path(), **options), scan


def make_load(size):
    directory = files.get_or_create_file("result", size)
    return partial(ms.load, directory), partial(pd.read_parquet, directory)


def make_best_tuning(size):
    runs = ms.load(files.get_or_create_file("result", size))

    def run_script():
        tunings = runs.groupby(["kappa", "beta"]).iterations.agg(["count", "size", "max", "mean"]).reset_index()
        return tunings.query("count == size").sort_values(["max", "mean"]).drop_duplicates("kappa")

    return partial(ms.best_tuning, runs), run_script


def make_plot(size):
    from matplotlib.figure import Figure

    runs, draw = ms.load(files.get_or_create_file("result", size)), ms.plot.failure_map

    def to_png():
        figure = Figure()
        draw(runs, "kappa", "start", ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="png")

    return to_png, None


def make_report(size, name="result"):
    directory, write = files.get_or_create_file(name, size), ms.report
    return lambda: write(directory, out=files.make_output_path()), None


FEATURES = {
    "trace": make_trace,
    "crosscheck": make_crosscheck,
    "strip": make_strip,
    "basins": make_basins,
    "boundary": make_boundary,
    "bifurcation": make_bifurcation,
    "benchmark": make_benchmark,
    "worst_case": make_worst_case,
    "worst_case-rates": partial(make_worst_case, side=48, rates=True),
    "data-csv": partial(make_data, name="data.csv", read=pd.read_csv),
    "data-xlsx": partial(make_data, name="data.xlsx", read=pd.read_excel),
    "counterexample": make_counterexample,
    "configs": make_configs,
    "store": make_store,
    "load": make_load,
    "best_tuning": make_best_tuning,
    "plot": make_plot,
    "report": make_report,
    "report-metric": partial(make_report, name="trained"),
}
