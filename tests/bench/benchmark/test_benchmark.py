import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import momentumscan as ms
from momentumscan.bench.benchmark.search import Range, search

GOAL = "error < 1e-6"
STARTS = [(-3, 4), (1, 2), (5, 0.5)]


@pytest.fixture(scope="module")
def table():
    return ms.benchmark("quadratic", ["gd", "heavy_ball"], kappa=[10, 100, 1000], start=STARTS, goal=GOAL)


@given(st.floats(-9, 5), st.floats(0.05, 6))
def test_the_search_widens_to_a_bowl_s_bottom_unless_the_range_was_given(log_step, nines):
    def score(tunings):
        cost = (np.log10(tunings.step) - log_step) ** 2 + (np.log10(1 - tunings.beta) + nines) ** 2
        return np.column_stack([cost, cost])

    beta = Range("momentum", 0, 0.999, 0, 1 - 1e-9)
    found = search({"step": Range("log", 1e-3, 1, 1e-100, 1e100), "beta": beta}, score, 2000)
    assert score(pd.DataFrame([found.tuning]))[0, 0] < 1e-4 and not found.on_edge
    held = search({"step": Range("log", 1e-3, 1, 1e-3, 1), "beta": beta}, score, 2000)
    assert np.log10(held.tuning["step"]) == pytest.approx(np.clip(log_step, -3, 0), abs=0.01)
    assert held.on_edge == (held.tuning["step"] in (1e-3, 1))


def test_tuned_counts_grow_with_kappa_as_theory_says(table):
    np.testing.assert_allclose(table.exponent, [1] * 3 + [0.5] * 3, atol=0.07)
    gd = table[table.method == "gd"]
    np.testing.assert_allclose(gd.step, 2 / (1 + 1 / gd.kappa), rtol=0.02)
    assert table.met.all() and not table.on_edge.any() and gd.beta.isna().all()


def test_benchmark_row_repeats_in_scan_and_matches_a_dense_grid(table):
    row, options = table.iloc[4], {"kappa": 100, "start": STARTS, "tol": 1e-6, "max_iter": 500}
    grid = {"step": np.geomspace(0.004, 4, 256), "beta": 1 - np.geomspace(1, 1e-3, 256)}
    dense = ms.scan("quadratic", "heavy_ball", over="start", **grid, **options)

    assert ms.scan("quadratic", "heavy_ball", step=row.step, beta=row.beta, **options).iterations.max() == row.gradients
    assert row.gradients <= 1.05 * dense.iterations_max.min()
    assert row.runs <= dense.runs.sum() / 10


def test_rows_that_miss_the_goal_or_cannot_run_stay_and_say_why():
    ranges = {"heavy_ball": {"step": (0.01, 0.1), "beta": (0, 0.5)}, "gd": {"step": (1e-6, 1e-5)}}
    table = ms.benchmark("quadratic", ["heavy_ball", "gd", "saga"], ranges=ranges, goal=GOAL)
    assert table.loc[0, ["step", "beta", "on_edge"]].tolist() == [0.1, 0.5, True]
    assert table.met.tolist() == [True, False, False] and table.gradients[1:].isna().all()
    assert "no tuning met the goal" in table.note[1] and "one row for each sample" in table.note[2]


def test_a_pair_that_cannot_run_has_a_row_for_each_value_of_its_axes():
    table = ms.benchmark(["quadratic", "lasso"], "gd", step={"short": 0.5, "long": 1.0}, kappa=10, goal=GOAL)
    assert table.step.tolist() == ["short", "long"] * 2 and table.met.tolist() == [True, True, False, False]
    assert "nothing was tuned" in table.note[0] and "not smooth" in table.note[3]
    assert [line.get_ydata()[-1] for line in ms.plot.profile(table).lines] == [0.5, 0.5]


def test_a_user_s_noisy_method_is_ranked_by_mean_gradients_from_the_worst_start():
    def step(x, oracle, p):
        return x - p.lr * oracle.grad(x - p.lr * oracle.grad(x))

    problem, method = ms.Problem(lambda x: 1e7 * x**2, minimiser=0.0), (lambda x, previous, p: x, step)
    options = {"seed": range(4), "start": [1.0, 100.0], "relative_noise": 0.3, "goal": GOAL}
    row = ms.benchmark({"steep": problem}, {"extra": method}, **options).iloc[0]
    runs = ms.scan(problem, method, lr=row.lr, **options)
    assert (row.problem, row.method) == ("steep", "extra") and 1e-8 < row.lr < 5e-8  # without noise, 2.5e-8
    assert row.gradients == 2 * row.iterations == runs.groupby("start").gradients.mean().max()
    worst = runs[runs.start == runs.groupby("start").gradients.mean().idxmax()].gradients
    assert row.seed_count == 4
    assert row.ci_low == pytest.approx(stats.t.interval(0.95, 3, worst.mean(), worst.sem())[0])
    assert row.ci_high == pytest.approx(stats.t.isf(0.025 / (row.tie_count + 1), 3, worst.mean(), worst.sem()))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kapa": 3}, "Did you mean kappa"),
        ({"kappa": [10, 0.5]}, "kappa must be"),
        ({"ranges": {"sgd": {}}}, "unknown method in ranges"),
        ({"ranges": {"gd": {"beta": (0, 1)}}}, "parameter of gd"),
        ({"ranges": {"gd": {"step": (1, 2)}}, "step": 1}, "both a value and a range"),
        ({"ranges": {"gd": {"step": (2, 1)}}}, "low < high"),
        ({"kappa": np.arange(1, 10**6)}, "over 10,000 rows"),
        ({"problems": "lasso"}, "not smooth"),
        ({"problems": lambda x: x**2, "start": 1.0}, "needs the minimum"),
    ],
)
def test_bad_requests_are_named_before_anything_is_compiled(options, words, compilations):
    with pytest.raises(ValueError, match=words):
        ms.benchmark(**{"problems": "quadratic", "methods": "gd"} | options)
    assert not compilations


def test_the_profile_is_the_share_solved_within_each_factor():
    counts = {"a": [10, 30, 0, np.nan], "b": [20, 10, 5, np.nan], "c": [np.nan] * 4}
    rows = [(str(at), name, each) for name, own in counts.items() for at, each in enumerate(own)]
    table = pd.DataFrame(rows, columns=["problem", "method", "gradients"])
    ax = ms.plot.profile(table.assign(met=table.gradients.notna() | (table.method == "c")))
    shares = [[y[x <= tau][-1] for tau in (1, 1.99, 2, 3, 4)] for x, y in (line.get_data() for line in ax.lines)]
    assert shares == [[0.5, 0.5, 0.5, 0.75, 0.75], [0.25, 0.25, 0.5, 0.5, 0.5]]
    assert "cannot be counted: c" in ax.get_legend().get_title().get_text()


def test_the_command_writes_a_report_with_the_table_in_csv_and_latex(cli, tmp_path):
    ran = cli("benchmark", "quadratic", "gd,heavy_ball", "kappa=10,100", "--goal", GOAL, "--range", "gd:step=0.5:1")
    saved = pd.read_csv(tmp_path / "benchmark/tables/benchmark.csv")
    assert ran.status == 0 and "4/4" in ran.err and saved.step[:2].tolist() == [1, 1]
    assert saved.gradients[0] == ms.scan("quadratic", "gd", kappa=10, step=1, goal=GOAL).gradients.item()
    assert f"& {saved.step[3]} & {saved.beta[3]} &" in (tmp_path / "benchmark/tables/benchmark.tex").read_text()


def test_best_tuning_marks_a_winner_on_its_grid_s_edge():
    runs = ms.scan(
        "quadratic", "heavy_ball", kappa=[1, 10, 1e4, 1e9], step=[0.5, 1, 2, 3], beta=[0, 0.3, 0.9], goal=GOAL
    )
    best = ms.best_tuning(runs)
    assert best[["step", "beta"]][:3].values.tolist() == [[1, 0], [2, 0.3], [3, 0.9]]
    assert best.on_edge.tolist() == [False, False, True, pd.NA]


def test_benchmark_counts_from_the_step_after_which_a_run_stays_at_the_goal(engine):
    table = ms.benchmark("quadratic", "nesterov", kappa=np.geomspace(10, 1000, 5), tunings=1000)
    path = ms.trace("quadratic", "nesterov", configs=table, steps=1000, iterates=False)

    assert 0.4 < table.exponent[0] < 0.6
    assert table.iterations.tolist() == (path.query("gap >= 1e-10").groupby("run").iteration.max() + 1).tolist()


def test_benchmark_names_the_parameters_that_it_did_not_tune():
    def step(state, oracle, p):
        x, velocity = state
        velocity = p.beta1 * velocity - p.step * oracle.grad(x + p.beta2 * velocity)
        return x + velocity, velocity

    method = ms.Method(lambda x, previous, p: (x, 0 * x), step, {"step": 0.1, "beta1": 0.5, "beta2": 0.5})
    ranges = {"method": {"beta1": (0, 0.99)}}

    assert "not tuned: beta1, beta2" in ms.benchmark("quadratic", method, tunings=16).note[0]
    assert pd.isna(ms.benchmark("quadratic", method, tunings=16, ranges=ranges, beta2=0.1).note[0])
