"""Labels on small inputs whose answers are known, and on random quadratics against the spectral radius."""

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import momentumscan as ms
from momentumscan.bench.outcomes import FAILURES
from momentumscan.bench.outcomes.schedule import make_block_table

BOTH = pytest.mark.parametrize("dtype", ["float64", "float32"])


def labels(runs):
    """Each run's outcome with its iteration count or period."""
    counts = runs.iterations.fillna(runs.period)
    return [name if pd.isna(count) else (name, count) for name, count in zip(runs.outcome, counts, strict=True)]


@BOTH
def test_gd_gives_four_outcomes_in_one_scan(Q, dtype):
    runs = ms.scan(Q, "gd", step=[0.5, 2, 3, 1e-9], dtype=dtype)
    assert labels(runs) == [("converged", 27), ("cycle", 2), "diverged", "undecided"]
    assert runs.rate[:3].tolist() == pytest.approx([0.5, 1, 2], rel=1e-5)


def test_passing_through_the_minimiser_is_not_convergence(Q):
    runs = ms.scan(Q, "heavy_ball", configs=pd.DataFrame({"step": [1, 0.5], "beta": [1, 0.5]}))
    assert labels(runs) == [("cycle", 6), ("converged", 53)]


@BOTH
def test_a_large_overshoot_is_not_divergence(dtype):
    assert ms.scan("quadratic", "heavy_ball", kappa=1e6, max_iter=30_000, dtype=dtype).outcome[0] == "converged"


def test_slow_flipping_is_no_cycle():
    assert set(ms.scan("quadratic", "gd", kappa=[1e9, 1e11, 1e13], step="optimal").outcome) == {"undecided"}


def test_heavy_ball_on_lrp():
    runs = ms.scan("lrp", "heavy_ball", start=[3.3, 0, 1e13, -1e13, 3.46332561])
    assert labels(runs)[:4] == [("cycle", 3), ("converged", 0), ("converged", 138), ("converged", 142)]
    assert runs.outcome[4] == "converged"
    other = ms.scan("lrp", "heavy_ball", step=16 / 121, beta=81 / 121, start=[3.3, 3.0])
    assert other.outcome[0] == "converged" and labels(other)[1] == ("cycle", 3)


def test_float32_converges_from_far_away():
    runs = ms.scan("lrp", "heavy_ball", start=[0, 1e13, -1e13, 3.0], dtype="float32")
    assert set(runs.outcome) == {"converged"}
    assert runs.attrs["float32_check"] == {"sampled": 4, "changed": 0}


def test_the_failing_starts_of_lrp():
    runs = ms.scan("lrp", ["heavy_ball", "nesterov", "gd"], start=np.linspace(-5, 5, 100_001))
    assert runs.groupby(["method", "outcome"], observed=True).size().to_dict() == {
        ("heavy_ball", "converged"): 87_634,
        ("heavy_ball", "cycle"): 12_367,
        ("nesterov", "converged"): 100_001,
        ("gd", "converged"): 100_001,
    }
    assert set(runs.period.dropna()) == {3}


def test_instability_is_not_chaos(Q):
    assert set(ms.scan(Q, "gd", step=[2.002, 2.0002, 2.00002]).outcome) <= {"undecided", "diverged"}
    runs = ms.scan("quadratic", "gd", kappa=1e4, angle=0, start=[(1, 0), (0, 1)], step=2.5)
    assert labels(runs) == ["diverged", "undecided"]


def test_standing_still_is_undecided(Q):
    assert labels(ms.scan(Q, "gd", step=0)) == ["undecided"]
    wells = ms.Problem(lambda x: (x**2 - 1) ** 2, minimiser=1.0)
    runs = ms.scan(wells, "heavy_ball", step=[0.01, 0.1, 0.2], beta=[0, 0.5], start=[-1, -1.01, -1e-12])
    assert set(runs.outcome) == {"undecided"}


def test_a_big_batch_of_vectors_diverges_as_one_run_does():
    starts = np.random.default_rng(0).normal(size=(512, 64))
    assert set(ms.scan(lambda x: jnp.sum(x**2) / 2, "gd", step=3, start=starts).outcome) == {"diverged"}


@BOTH
@pytest.mark.parametrize("dim", [1, 2])
def test_scale_and_jitter_do_not_matter(dtype, dim):
    configs = pd.DataFrame({"a": [1e12, 1e12, 1e-12], "step": [0.3e-12, 1.9e-12, 0.3e12]})
    runs = ms.scan(lambda x, a: a * jnp.sum((x - 0.1) ** 2) / 2, "gd", configs=configs, start=np.ones(dim), dtype=dtype)
    assert set(runs.outcome) == {"converged"}


def test_chatter_at_a_kink_is_not_convergence():
    assert labels(ms.scan(lambda x: jnp.abs(x), "gd", step=0.25, start=[1.0, 1.1])) == [("cycle", 2)] * 2


def test_a_run_does_not_depend_on_its_neighbours(Q):
    steps = np.r_[np.linspace(0.4, 0.5, 4095), 1e-9]
    runs = ms.scan(Q, "gd", step=steps, max_iter=100_000)
    assert runs.iterations[:-1].tolist() == np.ceil(np.log(1e-8) / np.log(1 - steps[:-1])).tolist()
    assert runs.outcome.iloc[-1] == "undecided"
    assert runs.error.iloc[-1] == pytest.approx((1 - 1e-9) ** 100_000, rel=1e-10)

    axes = {"kappa": [25, 100, 1000], "beta": np.linspace(0.3, 0.99, 24), "start": np.linspace(-5, 5, 64)}
    grid = ms.scan("lrp", "heavy_ball", **axes, step="polyak", max_iter=2000)
    assert set(grid.outcome) == {"converged", "cycle", "diverged", "chaotic", "undecided"}
    shuffled = grid.sample(frac=0.5, random_state=0).reset_index(drop=True)
    pd.testing.assert_frame_equal(ms.scan("lrp", "heavy_ball", configs=shuffled, max_iter=2000), shuffled)


def test_the_budget_is_exact(Q):
    found = [labels(ms.scan(Q, "gd", step=0.5, max_iter=budget))[0] for budget in (1, 26, 27, 28)]
    assert found == ["undecided", "undecided", ("converged", 27), ("converged", 27)]
    assert labels(ms.scan(Q, "gd", step=1, max_iter=1)) == [("converged", 1)]
    assert ms.scan(Q, "gd", step=0.5, max_iter=26).error[0] == 2.0**-26


def test_the_logistic_map_has_its_known_periods_and_chaos():
    # GD with step 1 on this function is x → r·x·(1 − x).
    def f(x, r):
        return (1 - r) * x**2 / 2 + r * x**3 / 3

    known = {3.2: 2, 3.449: 2, 3.5: 4, 3.55: 8, 3.566: 16, 3.569: 32, 3.5698: 64, 3.63: 6, 3.74: 5, 3.835: 3}
    runs = ms.scan(f, "gd", r=[*known, 3.6, 3.7, 3.9, 2.8, 4.5], step=1, start=0.3, max_iter=100_000)
    assert labels(runs)[:10] == [("cycle", period) for period in known.values()]
    assert runs.outcome[10:].tolist() == ["chaotic"] * 3 + ["converged", "diverged"]


def test_a_quasi_periodic_run_is_undecided(Q):
    assert set(ms.scan(Q, "heavy_ball", beta=1, step=np.linspace(0.11, 3.91, 101)).outcome) == {"undecided"}


def test_hidden_state_can_throw_a_run_out(Q):
    assert ms.scan(Q, optax.adam, step=0.1).outcome[0] != "converged"
    errors = ms.trace(Q, optax.adam, step=0.1, steps=10_000).error
    assert errors[400:6500].max() < 1e-8 and errors[6500:].max() > 0.01


def test_early_flipping_under_a_schedule_is_no_cycle(Q):
    schedule = optax.piecewise_constant_schedule(2.0, {500: 0.25})
    assert labels(ms.scan(Q, optax.sgd, learning_rate=schedule)) == [("converged", 527)]


def test_a_gradient_that_is_not_finite_at_the_start_is_an_error():
    with pytest.raises(ValueError, match=r"the gradient is not finite at the start, for .*start_0=0\.0"):
        ms.scan(lambda x: jnp.linalg.norm(x) ** 2, "gd", step=0.1, start=[(1, 1), (0, 0)])


def test_coasting_over_a_plateau_is_not_convergence():
    def dead_zone(x):
        return jnp.maximum(jnp.abs(x) - 1, 0) ** 2

    runs = ms.scan(dead_zone, "heavy_ball", start=1.1, step=0.1, beta=[0.99, 1, 1.05])
    assert labels(runs)[::2] == [("converged", 279), "diverged"] and runs.outcome[1] != "converged"
    flying = ms.scan(lambda x: -jnp.exp(-(x**2)), "heavy_ball", start=1, step=0.5, beta=[1.05, 1.5])
    assert set(flying.outcome) <= {"diverged", "undecided"}


def test_a_bounded_gradient_does_not_hide_divergence():
    runs = ms.scan(lambda x: jnp.sqrt(1 + x**2), "heavy_ball", start=1, step=0.5, beta=[1.01, 1.05, 1.1])
    assert set(runs.outcome) == {"diverged"}


def test_landing_where_autodiff_fails_is_not_divergence():
    def f(x):
        return jnp.linalg.norm(x - np.array([1.0, 2.0])) ** 2

    given = {"start": (5, 5), "step": [0.3, 0.4, 0.5, 0.6]}
    assert labels(ms.scan(f, "gd", **given)) == [("converged", count) for count in (23, 13, 1, 13)]
    assert ms.trace(f, "gd", **given).error.notna().all() and ms.crosscheck(f, "gd", **given).agrees.all()


def test_leaving_the_domain_is_not_convergence():
    barrier = ms.scan(lambda x: x**2 / 2 - jnp.log(x), "heavy_ball", start=[10, 1.5], step=0.3, beta=0.5)
    assert barrier.outcome.tolist() == ["diverged", "converged"]
    assert labels(ms.scan(lambda x: x**2 - jnp.sqrt(x), "gd", start=10, step=0.9)) == ["diverged"]


def test_the_rounding_floor_excuses_no_stuck_run():
    assert labels(ms.scan(lambda x: jnp.abs(x), "gd", start=-4.9, step=0.02)) == [("cycle", 2)]
    steep = ms.scan(lambda x: optax.huber_loss(x[0]) + 5e3 * x[1] ** 2, "gd", step=1e-4, start=(10, 0), dtype="float32")
    assert labels(steep) == ["undecided"]
    offset = ms.Problem(lambda x: (x - 1e4) ** 2 / 2, minimiser=1e4)
    runs = ms.scan(offset, "gd", start=10_001, step=[0, 1e-4, 2, 0.5], dtype="float32")
    assert (runs.outcome == "converged").tolist() == [False, False, False, True]


def test_a_cycle_s_rate_is_1_and_a_diverged_run_s_is_not_below_it(Q):
    runs = ms.scan(Q, "heavy_ball", beta=1, step=2 - 2 * np.cos(2 * np.pi / 50))
    assert labels(runs) == [("cycle", 50)] and runs.rate[0] == 1
    sudden = ms.scan("rosenbrock", "heavy_ball")
    assert labels(sudden) == ["diverged"] and not sudden.rate[0] <= 1


@pytest.mark.parametrize("tol", [1e-3, 1e-8])
def test_optax_s_sgd_is_labelled_as_heavy_ball_is(Q, tol):
    given = {"step": np.geomspace(1e-4, 3, 200), "tol": tol}
    ours, theirs = ms.scan(Q, "heavy_ball", beta=0.5, **given), ms.scan(Q, optax.sgd, momentum=0.5, **given)
    assert labels(ours) == labels(theirs)


@pytest.mark.parametrize(("method", "longest_step"), [("gd", 2.2), ("heavy_ball", 4.2), ("nesterov", 2.2)])
def test_random_quadratics_follow_the_spectral_radius(method, longest_step):
    rng, n = np.random.default_rng(1), 100_000
    kappa, beta, step = 10 ** rng.uniform(0, 4, n), rng.uniform(0, 1, n), rng.uniform(0, longest_step, n)
    configs = pd.DataFrame({"kappa": kappa, "step": step} | ({} if method == "gd" else {"beta": beta}))
    runs = ms.scan("quadratic", method, configs=configs)

    beta, gamma = beta * (method != "gd"), beta * (method == "nesterov")
    pull = step * np.stack([np.ones(n), 1 / kappa])
    companion = np.stack([1 + beta - pull * (1 + gamma), pull * gamma - beta, 1 + 0 * pull, 0 * pull], -1)
    rho = np.abs(np.linalg.eigvals(companion.reshape(2, n, 2, 2))).max(axis=(0, 2))

    assert not runs.outcome[rho < 1 - 1e-9].isin(FAILURES).any()
    assert set(runs.outcome[rho > 1]) <= {"diverged", "undecided"}
    assert set(runs.outcome[rho < 0.997]) == {"converged"} and set(runs.outcome[rho > 1.004]) == {"diverged"}
    middle = (rho > 0.5) & (rho < 0.999)
    share = np.mean((np.abs(runs.rate - rho) <= (1 - rho) / 10)[middle])
    print(f"{method}: {share:.2%} of the rates are within a tenth of 1 − ρ")
    assert share >= 0.95


@pytest.mark.parametrize("max_iter", [1, 7, 8, 9, 100, 4096, 500_000_000])
def test_the_blocks_fit_and_end_at_the_budget(max_iter):
    for unit in (1, 3, 32, 1000):
        starts, ends, *_ = make_block_table(max_iter, unit, 1).T
        assert max_iter in ends
        assert ends[-1] > max_iter + 8 + max_iter // 4
        assert starts.tolist() == [0, *ends[:-1]]
        assert (ends >= starts).all()


@pytest.mark.parametrize("max_iter", [20, 128, 129, 1000])
def test_every_period_up_to_64_is_found_at_any_budget(Q, max_iter):
    """With β = 1, heavy ball turns by θ a step where its step is 2 − 2 cos θ."""
    periods = np.arange(3, 70)
    start = {"start": 1.0, "previous": 0.0}
    runs = ms.scan(Q, "heavy_ball", step=2 - 2 * np.cos(2 * np.pi / periods), beta=1, **start, max_iter=max_iter)
    assert labels(runs) == [("cycle", period) if period <= 64 else "undecided" for period in periods]
