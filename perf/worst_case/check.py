"""Check the verdicts of `worst_case` against scans. The exit status is 1 if they disagree."""

import argparse
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd

import momentumscan as ms
from momentumscan.bench.core.columns import FAILURES, OUTCOMES
from momentumscan.bench.outcomes.thresholds import MAX_PERIOD
from momentumscan.bench.regions.worst_case.counterexample import find_counterexample
from momentumscan.problems.roots_of_unity import project_to_polygon

RNG = np.random.default_rng(0)
START_COUNT, FUNCTION_COUNT = 50, 10_000  # in one scan


def quasi_hyperbolic_step(state, oracle, p):
    x, average = state
    gradient = oracle.grad(x)
    average = p.beta * average + (1 - p.beta) * gradient
    return x - p.step * ((1 - p.nu) * gradient + p.nu * average), average


QHM = ms.Method(
    lambda x, previous, p: (x, 0 * x), quasi_hyperbolic_step, dict.fromkeys(("step", "beta", "nu")), name="qhm"
)


def sample_tunings(method, count, verdict, kappas, **options):
    def draw_tunings(size):
        kappa, beta = np.exp(RNG.uniform(*np.log(kappas), size)), RNG.uniform(0, 1, size)
        third = RNG.uniform(0, 0.5, size) * RNG.uniform(0, 1, size) * (RNG.random(size) < 0.7)
        step = RNG.uniform(0, 4, size) / kappa
        if method is QHM:
            return pd.DataFrame({"kappa": kappa, "beta": beta, "step": step / (1 - beta), "nu": 1 - third * (1 - beta)})
        return pd.DataFrame({"kappa": kappa, "beta": beta, "step": step, "lookahead": third})

    drawn = draw_tunings((30 if verdict == "cycles" else 3) * count)
    chosen = drawn[(ms.worst_case(method, configs=drawn).verdict == verdict).to_numpy()].head(count)
    chosen = chosen.reset_index(drop=True)
    return chosen, ms.worst_case(method, configs=chosen, **options)


def line_gradient(x, kappa, edges, xp=jnp):
    """The gradient whose curvature is κ between the first two edges, the next two, …, and otherwise 1."""
    return x + (kappa - 1) * sum(xp.clip(x, low, high) - xp.clip(0 * x, low, high) for low, high in edges)


def plane_gradient(x, kappa, corner, vertices, xp=jnp):
    """The gradient of `polygon`, for any number of vertices in one compiled program."""
    half, angle, radius = np.pi / vertices, xp.arctan2(corner[1], corner[0]), xp.hypot(*corner)
    normal = angle + 2 * half * (xp.floor((xp.arctan2(x[1], x[0]) - angle) / (2 * half)) + 0.5)
    c, s, half_edge = xp.cos(normal), xp.sin(normal), radius * xp.sin(half)
    out = xp.minimum(c * x[0] + s * x[1], radius * xp.cos(half))
    along = xp.clip(c * x[1] - s * x[0], -half_edge, half_edge)
    return x + (kappa - 1) * xp.stack([c * out - s * along, s * out + c * along])


def make_table_problem(dim, table):
    """One problem for many functions: row `case` of the table holds κ, and then the edges or the polygon."""

    def compute_gradient(x, case, data):
        kappa, row = data[case.astype(int), 0], data[case.astype(int), 1:]
        return line_gradient(x, kappa, row.reshape(-1, 2)) if dim == 1 else plane_gradient(x, kappa, row[:2], row[2])

    fields = {"data": table, "defaults": {"case": None}, "dim": dim, "minimiser": np.zeros(dim).squeeze()}
    return ms.Problem(lambda x, case, data: jnp.sum(x**2), grad=compute_gradient, **fields)


def check_counterexamples(method, dim, count, direct_count):
    """Scan the counterexamples as rows of one table, to compile once, and the first `direct_count` separately too."""
    tunings, decided = sample_tunings(method, count, "cycles", (10, 1e4))
    rows, starts, cases, periods, agree_count = [], [], [], [], 0
    for case, tuning in enumerate(tunings.to_dict("records")):
        try:
            example = find_counterexample(method, dim, tuning)
        except ValueError as error:
            print(error)
            continue
        problem, arguments = example.to_problem(), example.function.arguments
        numbers = [*map(float, problem.pieces()[0])] if dim == 1 else [*arguments["corner"], arguments["vertices"]]
        rows.append([tuning["kappa"], *numbers])
        starts.append({"start": problem.start, "previous": problem.previous or problem.start, "case": len(cases)})
        cases.append(case)
        periods.append(len(example.function.points))
        if case < direct_count:
            run = ms.scan(problem, method, max_iter=100_000, **example.tuning)
            agree_count += run.period.fillna(0)[0] == periods[-1]
    table = np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])
    configs = pd.concat([tunings.drop(columns="kappa").loc[cases].reset_index(drop=True), pd.DataFrame(starts)], axis=1)
    runs = ms.scan(make_table_problem(dim, table), method, configs=configs, max_iter=100_000)
    correct, long = runs.period.fillna(0).to_numpy() == periods, np.array(periods) > MAX_PERIOD
    print(
        f"{runs.method[0]}, dim {dim}: {len(cases)} counterexamples for {len(tunings)} tunings, "
        f"{(decided.period[cases] == periods).sum()} with the verdict's period. The scan finds the stated period on "
        f"{correct.sum()}, and {long.sum()} are too long for it. Scanned alone: {agree_count} of {direct_count}",
        flush=True,
    )
    return (correct | long).all() and agree_count == direct_count


def sample_functions(vertices, count):
    """Return the columns of random polygons, or with no vertices of functions on the line.

    Half of those on the line have a kink at the minimiser, so that they are not quadratic at any scale.
    """
    if vertices:
        angle = RNG.uniform(-1, 1, count)
        return {"cos": np.cos(angle), "sin": np.sin(angle), "radius": RNG.uniform(0.05, 1.5, count)}
    edges = np.sort(RNG.uniform(-4, 4, (count, 4)), axis=1)
    return dict(zip("abcd", (edges - edges[:, 2:3] * (RNG.random((count, 1)) < 0.5)).T, strict=True))


def make_random_problem(vertices):
    def gradient_1d(x, kappa, a, b, c, d):
        return line_gradient(x, kappa, [(a, b), (c, d)])

    def gradient_2d(x, kappa, cos, sin, radius):
        return x + (kappa - 1) * project_to_polygon(x, (cos, sin, radius), vertices)

    parameters, dim = dict.fromkeys(["kappa", *sample_functions(vertices, 1)]), 2 if vertices else 1
    gradient, zero = gradient_2d if vertices else gradient_1d, np.zeros(dim).squeeze()
    return ms.Problem(lambda x: jnp.sum(x**2), grad=gradient, defaults=parameters, dim=dim, minimiser=zero)


def measure_asymptotic_rates(vertices, runs, steps=6000):
    """Measure rates in a plain loop. The functions are homogeneous near 0, so it rescales to avoid underflow."""
    p = {name: column.to_numpy(float) for name, column in runs.select_dtypes(float).items()}
    if vertices:
        x = np.array([p["start_0"], p["start_1"]])
        gradient = partial(plane_gradient, corner=p["radius"] * [p["cos"], p["sin"]], vertices=vertices)
    else:
        x, gradient = p["start"][None], partial(line_gradient, edges=[(p["a"], p["b"]), (p["c"], p["d"])])
    v, log_scale, third, peaks = 0 * x, 0, steps // 3, np.full((3, len(runs)), -np.inf)
    for k in range(steps):
        v = p["beta"] * v - p["step"] * gradient(x + p["lookahead"] * v, p["kappa"], xp=np)
        x = x + v
        size = np.sqrt((x**2 + v**2).sum(axis=0))
        peaks[k // third] = np.maximum(peaks[k // third], np.log(size) - log_scale)
        factor = np.where(size < 1e-40, 1e20, 1)
        x, v, log_scale = x * factor, v * factor, log_scale + np.log(factor)
    return np.exp((peaks[2] - peaks[1]) / third)


def check_convergence(vertices, count, safe, bounds, unsafe):
    """Scan converging tunings on random functions. Measure again, over more steps, each rate above its bound."""
    starts = RNG.uniform(-5, 5, (START_COUNT, 2) if vertices else START_COUNT)

    def scan_tunings(tunings):
        configs = tunings.assign(**sample_functions(vertices, len(tunings)))
        return ms.scan(make_random_problem(vertices), "momentum", configs=configs, start=starts, max_iter=1000)

    outcomes, slow = pd.Series(0, OUTCOMES), []
    while outcomes.sum() < count:
        runs = scan_tunings(safe).assign(bound=bounds.repeat(START_COUNT), function=lambda t: t.index // START_COUNT)
        outcomes += runs.outcome.value_counts().reindex(OUTCOMES).to_numpy()
        slow.append(runs[runs.rate > runs.bound].sort_values("rate").drop_duplicates("function", keep="last"))
    slow, failed = pd.concat(slow), outcomes[list(FAILURES)].sum()
    excess = np.max(measure_asymptotic_rates(vertices, slow) - slow.bound.to_numpy(), initial=-1)
    detected = scan_tunings(unsafe).outcome.isin(FAILURES).to_numpy().reshape(-1, START_COUNT).any(axis=1)
    print(
        f"{f'{vertices}-gons' if vertices else 'the line'}: of {outcomes.sum():,} runs of tunings that converge, "
        f"{failed} failed and {outcomes['undecided']:,} are undecided. On {len(slow):,} functions the slowest run was "
        f"extended, and its asymptotic rate minus rate_high is at most {excess:.1e}. As a control, {detected.sum()} of "
        f"{len(unsafe)} tunings that cycle do fail",
        flush=True,
    )
    return not failed and excess < 1e-4 and detected.any()


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m perf.worst_case.check", description=__doc__)
    parser.add_argument("--cycles", type=int, default=1000, help="the tunings that get a counterexample")
    parser.add_argument("--runs", type=float, default=1e7, help="the runs of tunings that converge")
    args = parser.parse_args()
    shares = (("momentum", 1, 0.35), ("momentum", 2, 0.35), (QHM, 1, 0.3))
    passed = [
        check_counterexamples(method, dim, round(share * args.cycles), 3)
        for method, dim, share in shares
        if args.cycles
    ]
    if args.runs:
        safe, decided = sample_tunings("momentum", FUNCTION_COUNT, "converges", (2, 200), rates=True)
        arguments = safe, decided.rate_high.to_numpy(), sample_tunings("momentum", 500, "cycles", (2, 200))[0]
        passed += [check_convergence(K, share * args.runs, *arguments) for K, share in ((0, 0.7), (3, 0.2), (5, 0.1))]
    raise SystemExit(not all(passed))
