"""Runs that appear decided early, but whose plain loop ends differently."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import momentumscan as ms
from momentumscan.bench.check.crosscheck import check_sample
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.planning.plan import make_plan


def test_scan_and_check_sample_detect_divergence_late_in_a_warm_up():
    warm_up, options = optax.sgd(optax.linear_schedule(0.1, 4, 2000), momentum=0.5), {"kappa": 4}
    runs, plan = ms.scan("quadratic", warm_up, **options), make_plan("quadratic", warm_up, options, Settings())
    assert runs.outcome[0] == check_sample(plan, runs).optax_outcome[0] == "diverged"
    runs.loc[0, ["outcome", "iterations"]] = "converged", 131
    checked = check_sample(plan, runs)
    assert not checked.agrees[0]
    assert not checked.sensitive[0]


def test_scan_evaluates_a_cyclic_schedule_over_full_periods():
    nodes = np.cos(np.pi * (np.arange(32) + 0.5) / 32)
    steps = np.sort(1 / (0.505 + 0.495 * nodes))[::-1].copy()
    cyclic = optax.sgd(lambda k: jnp.asarray(steps)[k % 32])
    run = ms.scan("quadratic", cyclic, dim=10, kappa=100).iloc[0]
    errors = np.linalg.norm(np.cumprod(1 - np.outer(np.tile(steps, 40), np.geomspace(0.01, 1, 10)), axis=0), axis=1)
    assert errors.max() > 1e13
    assert run.outcome == "converged"
    assert run.iterations == np.flatnonzero(errors > 1e-8)[-1] + 2
    assert run.rate == pytest.approx(0.836, abs=0.001)


def test_scan_finds_a_cycle_under_a_schedule(Q):
    runs = ms.scan("lrp", optax.sgd(optax.constant_schedule(1 / 9), 4 / 9))
    assert (runs.outcome[0], runs.period[0]) == ("cycle", 3)
    alternating = ms.scan(Q, optax.sgd(lambda k: jnp.where(k % 3 == 0, 2.0, 0.0)))
    assert (alternating.outcome[0], alternating.period[0]) == ("cycle", 6)


def test_scan_converges_after_a_large_step_from_an_exponential_slope():
    exponential = ms.Problem(lambda x: jnp.exp(x) - x + x**2 / 2, minimiser=0.0)
    runs = ms.scan(exponential, ["gd", "heavy_ball"], step=0.1, beta=0.1, start=[35, 40, 50, 100])
    assert set(runs.outcome) == {"converged"}
    assert runs.iterations[[0, 3]].tolist() == [390, 1007]


def test_scan_converges_under_almost_surely_stable_relative_noise(Q):
    assert set(ms.scan(Q, "gd", step=1, relative_noise=1.8, seed=range(100)).outcome) == {"converged"}


def test_scan_converges_to_a_saddle_only_on_its_stable_manifold():
    starts = [(1, 1e-7), (1, 1e-12), (1, 1e-25), (1, 0)]
    runs = ms.scan(lambda x: x[0] ** 2 / 2 - x[1] ** 2 / 200, "gd", step=0.5, start=starts)
    assert runs.outcome.tolist() == ["diverged", "undecided", "undecided", "converged"]
    assert runs.iterations[3] == 27
    assert runs.reason[1] == "falling"


def test_scan_finds_no_cycle_while_a_coordinate_grows():
    runs = ms.scan(
        lambda x, c: jnp.abs(x[0]) + c * x[1] ** 2, "gd", c=[-0.005, 4.0, 0.005], step=0.5, start=(0.3, 1e-15)
    )
    assert runs.outcome.tolist() == ["undecided", "diverged", "cycle"]


def test_scan_finds_a_small_cycle_beside_a_large_coordinate():
    offset = ms.Problem(lambda x, c: (x[0] - c) ** 2 / 2 + jnp.abs(x[1]) / 1000, minimiser=lambda c: (c, 0))
    assert ms.scan(offset, "gd", c=[1, 1e9], step=0.1, start=(0, 0.01234)).period.tolist() == [2, 2]
    curvatures = np.r_[2.0, np.full(999, 0.5)]
    wide = ms.Problem(lambda x: jnp.sum(curvatures * (x - 10) ** 2) / 2, minimiser=np.full(1000, 10.0))
    runs = ms.scan(wide, "gd", step=1, start=np.full(1000, 11.0), dtype="float32")
    assert runs.outcome[0] == "cycle"
    assert runs.attrs["float32_check"] == {"sampled": 1, "changed": 0}


def test_scan_labels_a_nan_objective_diverged():
    assert ms.scan(lambda x: x - jnp.log(x), "gd", step=10, start=3).outcome[0] == "diverged"


def test_scan_compiles_different_callbacks_separately():
    def make_problem(slope):
        def grad(x):
            return jax.pure_callback(
                lambda x: slope * x, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="expand_dims"
            )

        return ms.Problem(lambda x: x**2 / 2, grad=grad, minimiser=0.0, start=1.0)

    assert [ms.scan(make_problem(slope), "gd", step=0.5).outcome[0] for slope in (5, 1)] == ["diverged", "converged"]


def test_scan_labels_an_adaptive_method_converged_if_it_stays_within_tol(Q):
    quadratic = ms.Problem(lambda x: jnp.sum((x - jnp.array([1, -1, 1])) ** 2), minimiser=(1, -1, 1))
    runs = ms.scan(quadratic, optax.amsgrad(0.1), start=(-1, 10, 1))
    assert (runs.outcome[0], runs.iterations[0]) == ("converged", 2074)
    assert ms.scan(Q, optax.adam, step=0.1, max_iter=3000).outcome[0] == "converged"


def test_scan_reports_reason_and_value(Q):
    runs = ms.scan(Q, "heavy_ball", beta=[0, 1], step=[0, 1e-6, 0.37, 2.0002], max_iter=1000)
    assert runs.reason.tolist()[:2] == ["resting", "falling"]
    assert runs.reason[3] == "worse"
    assert runs.reason.isna().equals(runs.outcome != "undecided")
    assert runs.value[:2].tolist() == pytest.approx([0.5, (1 - 1e-6) ** 2000 / 2])
    assert "level" in set(runs.reason[4:])
    cells = ms.scan(Q, "heavy_ball", beta=[0, 1], step=[0, 1e-6, 0.37, 2.0002], max_iter=1000, over="step")
    by_beta = runs.groupby("beta")
    assert cells.worse.tolist() == by_beta.reason.agg(lambda reasons: (reasons == "worse").sum()).tolist()
    assert np.c_[cells.value_mean, cells.value_max] == pytest.approx(by_beta.value.agg(["mean", "max"]).to_numpy())


def test_scan_reports_resting_under_weight_decay():
    centred = ms.Problem(lambda x: (x - 1) ** 2 / 2, minimiser=1.0, start=0.0)
    run = ms.scan(centred, optax.chain(optax.add_decayed_weights(1e-4), optax.sgd(0.1, 0.5))).iloc[0]
    assert run.reason == "resting"
    assert run.value == pytest.approx((1e-4 / 1.0001) ** 2 / 2)


def test_scan_casts_a_numpy_constant_that_the_user_has_traced():
    c = np.array([1.0, 2.0])

    def f(x):
        return jnp.sum(c * x**2)

    assert ms.scan(f, "gd", step=0.1, start=(1, 1), dtype="float32").attrs["float32_check"]["sampled"] == 1
    jitted = jax.jit(f)
    jitted(jnp.ones(2))
    assert ms.scan(f, "gd", step=0.1, start=(1, 1)).outcome[0] == "converged"
    assert jitted(jnp.ones(2)) == 3


def test_scan_rejects_an_index_out_of_bounds():
    with pytest.raises(ValueError, match="index 2 out of bounds"):
        ms.scan(lambda x: x[0] ** 2 + x[2] ** 2, "gd", step=0.1, start=(1, 2))


def test_scan_returns_its_runs_if_the_float64_check_fails():
    def float32_only(x):
        return jax.lax.mul(x, jnp.float32(0.5)) * x

    with pytest.warns(UserWarning, match="could not be checked in float64"):
        assert ms.scan(float32_only, "gd", step=0.5, start=1, dtype="float32").iterations[0] == 27
