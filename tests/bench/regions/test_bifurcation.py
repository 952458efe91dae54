import jax
import numpy as np
import optax
import pytest
from matplotlib.colors import to_rgba

import momentumscan as ms
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.engines.trajectories import TrajectoryRecorder
from momentumscan.bench.planning.plan import make_plan
from momentumscan.bench.regions.lyapunov import TangentStepper

STEPS = [0.75, 0.99, 1.01, 5**0.5 - 1.002, 5**0.5 - 0.998, 1.5, 2.5]


def double_well(x):
    return x**4 / 4 - x**2 / 2


def compute_exponent(problem, method, **values):
    (group,) = make_plan(problem, method, values, Settings(max_iter=100)).groups
    return TrajectoryRecorder(group, 1, 100, ["lyapunov"], TangentStepper)(np.arange(1), np.array([100]))[
        "lyapunov"
    ].item()


@pytest.fixture(scope="module")
def table():
    return ms.bifurcation(double_well, "gd", start=0.3, step=STEPS, max_iter=200_000, steps=100)


def test_bifurcation_finds_period_doubling_on_double_well(table):
    runs = table.drop_duplicates("run")
    assert runs.outcome.tolist() == ["converged"] * 2 + ["cycle"] * 3 + ["chaotic", "diverged"]
    assert runs.period.dropna().tolist() == [2, 2, 4]
    exponents = runs.lyapunov.to_numpy()
    np.testing.assert_allclose(exponents[:2], np.log([0.5, 0.98]))
    cycle = table[table.run == 4].x[-4:]
    assert exponents[4] == pytest.approx(np.log(abs(1 - STEPS[4] * (3 * cycle**2 - 1))).mean())
    assert exponents[5] == pytest.approx(0.491, abs=0.005)  # 3.7 standard deviations
    assert np.isnan(exponents[6])


def test_bifurcation_iterates_match_plain_loop():
    x, path = 0.3, []
    for _ in range(20):
        path.append(x := x - 1.5 * (x**3 - x))
    table = ms.bifurcation(double_well, "gd", start=0.3, step=[1.5] * 2, max_iter=20, steps=5)[:5]
    assert table.iteration.tolist() == [16, 17, 18, 19, 20]
    np.testing.assert_allclose([table.x, table.value], [path[-5:], double_well(np.array(path[-5:]))], rtol=1e-7)


def test_bifurcation_exponent_is_log_spectral_radius_on_quadratic():
    step, beta = np.random.default_rng(0).uniform(0.05, [1.9, 0.95], (8, 2)).T
    table = ms.bifurcation("quadratic", "heavy_ball", configs={"step": step, "beta": beta}, steps=1)
    polynomials = [[[1, s * c - 1 - b, b] for c in (0.04, 1)] for s, b in zip(step, beta, strict=True)]
    radii = [abs(np.array([*map(np.roots, pair)])).max() for pair in polynomials]
    np.testing.assert_allclose(table.lyapunov, np.log(radii), atol=1e-3)


def test_tangent_stepper_ignores_constant_state_and_zero_derivative_step():
    """From 3 the first step has slope 1 − 0.5 × 2 = 0, and the learning rate in the state never shrinks."""
    exponent = compute_exponent(ms.problems.piecewise(2, (1, 2)), optax.inject_hyperparams(optax.sgd)(0.5), start=3.0)
    assert exponent == pytest.approx(np.log(0.5))


def test_bifurcation_omits_exponent_for_non_differentiable_gradient():
    def grad(x):
        return jax.pure_callback(np.asarray, x, x, vmap_method="expand_dims")

    table = ms.bifurcation(ms.Problem(lambda x: x**2 / 2, grad=grad), "gd", start=1.0, step=0.5, max_iter=3, steps=2)
    assert table.x.tolist() == [0.25, 0.125]
    assert table.lyapunov.isna().all()


def test_plot_bifurcation_draws_iterates_and_exponents_except_diverged(table):
    upper, lower = ms.plot.bifurcation(table).child_axes
    dots = [line for line in upper.lines if line.get_transform() is upper.transData]
    drawn = {tuple(point) for line in dots for point in line.get_xydata()}
    assert drawn == set(table[table.outcome != "diverged"][["step", "x"]].itertuples(False, None))
    exponents = dict(point for line in lower.lines[:-1] for point in line.get_xydata())
    assert exponents == dict(zip(STEPS[:-1], table.lyapunov[:600:100], strict=True))
    with pytest.raises(ValueError, match="no parameter of this table varies"):
        ms.plot.bifurcation(table[:100])


def test_failure_map_period_colours_match_legend():
    runs = ms.scan(double_well, "gd", start=[0.3, 0.4], step=STEPS)
    ax = ms.plot.failure_map(runs, x="step", y="start", show="period")
    key = zip(ax.get_legend().get_patches(), ax.get_legend().texts, strict=True)
    names = {to_rgba(patch.get_facecolor()): text.get_text() for patch, text in key}
    colours = sum(mesh.to_rgba(mesh.get_array()) for mesh in ax.collections)[0]
    expected = ["converged"] * 2 + ["period 2"] * 2 + ["period 4", "chaotic", "diverged"]
    assert [names[tuple(colour)] for colour in colours] == expected
    with pytest.raises(ValueError, match="without over="):
        ms.plot.failure_map(ms.scan(double_well, "gd", start=[0.3, 0.4], step=STEPS, over="start"), show="period")


def test_bifurcation_command_prints_one_line_per_run(cli):
    lines = cli("bifurcation", "quadratic", "heavy_ball", "step=1,5", "beta=0.5").out.splitlines()
    assert "lyapunov" in lines[-3]
    assert "converged" in lines[-2]
    assert "diverged" in lines[-1]
