"""Verdicts, rates and counterexamples, against published formulas, plain loops and the engine."""

import json
import runpy
from fractions import Fraction as F
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from pytest import approx

import momentumscan as ms
from momentumscan.bench.dynamics.linear import read_linear
from momentumscan.bench.regions.worst_case.certificate import ExactTransfer
from momentumscan.bench.regions.worst_case.cycles import verify_spirals
from momentumscan.bench.regions.worst_case.multipliers import Multipliers, verify_multipliers
from momentumscan.bench.regions.worst_case.search import search_multipliers
from momentumscan.bench.regions.worst_case.transfer import compute_transfer
from momentumscan.methods import BUILT_IN

CENTRES = (np.arange(64) + 0.5) / 64
SMALL_GRID = {"kappa": 25, "step_scale": [0.5, 1.5, 2.7, 3.9]}


def make_method(step, init=lambda x, previous, p: (x, x - previous), **options):
    return ms.Method(init, step, {"step": None, "beta": 0.5}, **options)


def averaged_step(state, oracle, p):
    """Quasi-hyperbolic momentum, whose initial velocity is zero whatever the previous point."""
    gradient = oracle.grad(state[0])
    average = p.beta * state[1] + (1 - p.beta) * gradient
    return state[0] - p.step * (0.05 * gradient + 0.95 * average), average


def two_velocities_step(state, oracle, p):
    x, v, older = state
    new = p.beta * v + p.second * older - p.step * oracle.grad(x + p.lookahead * v + p.back * older)
    return x + new, new, v


AVERAGED = make_method(averaged_step, lambda x, previous, p: (x, 0), name="averaged")
THIRD_ORDER = ms.Method(
    lambda x, previous, p: (x, x - previous, x - previous),
    two_velocities_step,
    dict.fromkeys(("step", "beta", "second", "lookahead", "back")),
)


def make_heavy_ball_transfer(step, beta, kappa):
    values = dict(zip(("step", "beta", "mu", "L"), np.broadcast_arrays([step], beta, 1.0, kappa), strict=True))
    return compute_transfer(read_linear(BUILT_IN["heavy_ball"], {}, ["step", "beta"]), values)[0]


def get_gradient(problem):
    breakpoints, curvatures = (np.array(each, float) for each in problem.pieces())
    assert curvatures.min() == problem.mu and curvatures.max() == problem.L
    low, high = np.r_[-np.inf, breakpoints], np.r_[breakpoints, np.inf]
    return lambda x: curvatures @ (np.clip(x, low, high) - np.clip(0, low, high))


@pytest.fixture(scope="module")
def rate_map():
    return ms.worst_case("heavy_ball", kappa=25, step_scale=4 * CENTRES[::2], beta=CENTRES[::2], rates=True)


def test_worst_case_matches_published_heavy_ball_regions():
    table = ms.worst_case("heavy_ball", kappa=[10, 25, 1000, 10_000], step_scale=4 * CENTRES, beta=CENTRES)
    tunings = table.step, table.beta, 1, table.kappa
    assert (table.verdict == "unstable").equals(table.step_scale >= 2 * (1 + table.beta))
    assert ((table.verdict == "cycles") == ms.theory.cycles(*tunings)).all()
    assert (table.verdict[ms.theory.ghadimi(*tunings)] == "converges").all()
    assert (table.verdict == "open").sum() <= 1e-3 * (table.verdict != "unstable").sum()
    cycling = table[table.verdict == "cycles"]
    assert ms.theory.cycles(cycling.step, cycling.beta, 1, cycling.kappa, cycling.period.to_numpy(int)).all()
    np.testing.assert_allclose(table.rate_quadratic, ms.theory.rate("heavy_ball", *tunings), rtol=1e-9)


def test_worst_case_finds_polyak_tuning_threshold():
    kappas = 17.94, 9 + 4 * 5**0.5 - 1e-9, 9 + 4 * 5**0.5 + 1e-9
    below, close, above = ms.worst_case("heavy_ball", kappa=kappas).verdict
    assert below == "converges" and close != "cycles" and above == "cycles"


def test_worst_case_decides_marginally_stable_tunings():
    assert set(ms.worst_case("gd", kappa=np.arange(2, 40), step_scale=[0, 2]).verdict) == {"unstable"}
    assert set(ms.worst_case("heavy_ball", kappa=9, step_scale=[0.1, 1], beta=1).verdict) == {"unstable"}
    assert set(ms.worst_case("heavy_ball", kappa=1e6, step_scale=1e-8, beta=[0, 0.999]).verdict) == {"converges"}


def test_worst_case_rates_match_sdp_and_closed_forms():
    tunings = pd.DataFrame({"step_scale": [1, 2.3, 2.5, 1.25], "beta": [0.5, 0.34, 0.43, 0.7]})
    ball = ms.worst_case("heavy_ball", kappa=25, configs=tunings, rates=True)
    others = ms.worst_case(["nesterov", "triple_momentum", "gd"], mu=0.02, L=2, rates=True)
    found = pd.concat([ball, others])
    assert found.rate_high.tolist() == approx([0.9114, 0.8672, 0.9520, 0.9383, 0.9279, 0.9, 0.99], abs=1e-4)
    assert found.rate_low.tolist() == approx([0.9114, 0.8585, 0.9474, 0.9325, 0.9272, 0.9, 0.99], abs=3e-4)


def test_best_tuning_minimises_ordered_rate_bounds(rate_map):
    safe = rate_map[rate_map.verdict == "converges"]
    assert (safe.rate_quadratic <= safe.rate_low).all() and (safe.rate_high - safe.rate_low).between(0, 0.02).all()
    assert rate_map.rate_high.count() == len(safe) and (rate_map.rate_low[rate_map.verdict == "cycles"] == 1).all()
    (best,) = ms.best_tuning(rate_map).itertuples()
    winner = safe.loc[safe.rate_high.idxmin()]
    assert (best.step, best.beta, best.rate_high) == (winner.step, winner.beta, winner.rate_high)
    assert (best.tunings, best.safe_tunings) == (len(rate_map), len(safe))
    # Without `by`, a tuning is judged at its worst κ.
    both = ms.worst_case("gd", mu=1, L=[4, 10], step=[0.1, 0.18, 0.3], rates=True)
    assert ms.best_tuning(both).step.tolist() == [0.3, 0.18] and ms.best_tuning(both, by=None).step.tolist() == [0.18]


def test_verify_spirals_matches_interpolation_conditions():
    rng, step, beta, L = np.random.default_rng(0), 0.1, 0.43, 25.0
    z = rng.uniform(0.8, 0.97, 200) * np.exp(1j * rng.uniform(1.9, 2.5, 200))
    verified = verify_spirals(make_heavy_ball_transfer(step, beta, L)[np.zeros(200, int)], z)
    # Taylor, Hendrickx and Glineur's inequalities between zᵏ and 1, for f(zᵏ) = (c + μ/2)|z|²ᵏ, bound c both ways.
    gradient, x = (-(z - 1) * (z - beta) / (step * z) - 1)[:, None], z[:, None] ** np.r_[-60:0, 1:400]
    needed = (gradient.conj() * (x - 1)).real + abs(gradient * (x - 1)) ** 2 / (2 * (L - 1))
    bounds = needed / (abs(x) ** 2 - 1)
    assert verified.tolist() == (bounds[:, :60].max(axis=1) <= bounds[:, 60:].min(axis=1)).tolist()
    assert 10 < verified.sum() < 190


def test_verify_multipliers_rejects_invalid_multipliers():
    tuning, one = make_heavy_ball_transfer(0.092, 0.34, 25.0), np.ones(1)
    transfer = ExactTransfer(np.array([0, -F(92, 1000), 0]), np.array([F(34, 100), -F(134, 100), 1]), F(1), F(25))

    def is_accepted(h, rate=F(1)):
        weights = [float(weight * rate**lag) for lag, weight in h.items()]
        in_floats = verify_multipliers(tuning, Multipliers(np.array([[*h]]), np.array([weights])), float(rate) * one)[0]
        assert in_floats == transfer.verify_multiplier(h, rate)
        return in_floats

    assert is_accepted({-1: F(4, 5)}) and is_accepted({-1: F(4, 5)}, F(9, 10))
    assert not is_accepted({1: F(4, 5)}) and not is_accepted({-1: F(0)}) and not is_accepted({-1: F(7, 10)}, F(85, 100))
    # These have the right sign, but a negative weight or too much weight.
    assert not is_accepted({-1: F(4, 5), 2: F(-1, 1000)}) and not is_accepted({-1: F(82, 100)}, F(9, 10))
    assert not transfer.verify_cycle(3, 1) and not transfer.is_unstable(F(1))


def test_verify_multipliers_detects_sign_change_between_frequencies():
    # Just past the threshold a 3-cycle exists, so every multiplier is wrong, though only very near 2π/3.
    threshold, one = 9 + 4 * 5**0.5, np.ones(1)

    def make_polyak_transfer(kappa):
        return make_heavy_ball_transfer(4 / (kappa**0.5 + 1) ** 2, ((kappa**0.5 - 1) / (kappa**0.5 + 1)) ** 2, kappa)

    good, _ = search_multipliers(make_polyak_transfer(threshold - 1e-4), one, 4)
    assert (
        verify_multipliers(make_polyak_transfer(threshold - 1e-4), good, one)[0]
        and not verify_multipliers(make_polyak_transfer(threshold + 1e-7), good, one)[0]
    )


def history_step(state, oracle, p):
    x, before = state[1]
    new = jnp.array([1 + p.beta, -p.beta]) @ state[1] - p.step * oracle.grad(x)
    return (
        new,
        jnp.roll(state[1], 1, axis=0).at[0].set(new),
        state[2] + 1,
        state[3] + jnp.sum((x - before) ** 2),
    )


def gradient_sum_step(state, oracle, p):
    total = state[2] + oracle.grad(state[0])
    return state[1] + p.beta * state[0] - jnp.where(p.step > 0, jnp.sqrt(p.step**2), 0) * total, state[1], total


@pytest.mark.parametrize(
    "equivalent",
    [
        lambda step, beta: optax.sgd(step, beta),
        lambda step, beta: optax.inject_hyperparams(optax.sgd)(step, beta),
        lambda step, beta: optax.chain(optax.trace(beta), optax.scale_by_schedule(lambda count: -step)),
        lambda step, beta: optax.chain(optax.ema(beta, debias=False), optax.sgd(step / (1 - beta))),
        make_method(history_step, lambda x, previous, p: (x, jnp.stack([x, previous]), 0, 0.0)),
        make_method(gradient_sum_step, lambda x, previous, p: (x, x - p.beta * previous, 0 * x)),
    ],
)
def test_worst_case_agrees_on_equivalent_forms_of_heavy_ball(equivalent):
    actual, expected = (ms.worst_case(each, **SMALL_GRID, beta=[0.2, 0.45, 0.9]) for each in (equivalent, "heavy_ball"))
    results = ["verdict", "period", "rate_quadratic"]
    pd.testing.assert_frame_equal(actual[results], expected[results])
    assert set(actual.verdict) == {"converges", "cycles", "unstable"}


def test_worst_case_detects_instability_between_mu_and_l():
    rng = np.random.default_rng(1)
    columns = {"step": (0, 0.2), "beta": (1, 1.6), "second": (-1, -0.4), "lookahead": (0, 1.5), "back": (-1, 1)}
    tunings = pd.DataFrame({name: rng.uniform(*ends, 600) for name, ends in columns.items()})
    table = ms.worst_case(THIRD_ORDER, kappa=10, configs=tunings)
    near = table[table.rate_quadratic < 1.1]
    step, beta, second, gamma, back = (near[name].to_numpy()[:, None] for name in columns)
    a = step * np.linspace(1, 10, 41)
    companion = np.zeros((*a.shape, 3, 3)) + np.eye(3, k=-1)
    companion[..., 0, :] = np.stack(
        [1 + beta - a * (1 + gamma), second - beta + a * (gamma - back), a * back - second], axis=-1
    )
    radii = abs(np.linalg.eigvals(companion)).max(axis=-1)
    assert (near.rate_quadratic - radii.max(axis=1)).between(-1e-9, 1e-3).all()
    assert ((near.verdict == "unstable") == (near.rate_quadratic > 1)).all()
    assert ((radii.max(axis=1) > 1) & (radii[:, [0, -1]].max(axis=1) < 1)).any()


def test_counterexample_supports_star_polygon_cycles():
    tuning = {"kappa": 10, "step": 0.06, "beta": -0.76, "second": -0.77, "lookahead": 1.06, "back": 0.03}
    certificate = ms.worst_case(THIRD_ORDER, exact=True, **tuning).attrs["certificate"]
    assert (certificate["period"], certificate["turns"]) == (5, 2)
    problem = ms.counterexample(THIRD_ORDER, **tuning)
    state, path = THIRD_ORDER.init(problem.start, problem.previous, None), []
    for _ in range(500):
        state = two_velocities_step(state, SimpleNamespace(grad=get_gradient(problem)), SimpleNamespace(**tuning))
        path.append(state[0])
    assert path[-5:] == approx(path[-10:-5], abs=1e-5) and len(set(np.round(path[-5:], 2))) == 5


def make_stateless_method(step):
    return make_method(lambda x, oracle, p: step(x, oracle.grad(x), oracle, p), lambda x, previous, p: x)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("agd", "change from step to step"),
        (lambda step: optax.sgd(lambda count: step / (1 + (count > 10**6))), "change from step to step"),
        (optax.adam, "not linear"),
        (make_stateless_method(lambda x, g, oracle, p: x - p.step * g.clip(-1e30, 1e30)), "not linear"),
        (make_stateless_method(lambda x, g, oracle, p: x - p.step * g + 1e-30), "adds a term"),
        (make_stateless_method(lambda x, g, oracle, p: x - p.step * g * oracle.value(x)), "function's value"),
        (
            make_stateless_method(lambda x, g, oracle, p: x - p.step * oracle.grad(x - p.step * g)),
            "more than one gradient",
        ),
        (make_stateless_method(lambda x, g, oracle, p: x - p.step * g[::-1]), "coordinates alike"),
        (make_stateless_method(lambda x, g, oracle, p: x - p.step * g / x.size), "coordinates alike"),
        (make_stateless_method(lambda x, g, oracle, p: x - p.step * (g + 1e-6 * x)), "gradient is not 0"),
        (ms.Method(AVERAGED.init, averaged_step, AVERAGED.defaults, iterate=lambda s, p: 2 * s[0]), "iterate differs"),
    ],
)
def test_worst_case_rejects_unsupported_methods(method, message):
    with pytest.raises(ValueError, match=message):
        ms.worst_case(method, kappa=10, step=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ms.worst_case("gd", L=1), "kappa=.*or with mu= and L="),
        (lambda: ms.worst_case("gd", kappa=4, L=1), "kappa=.*or with mu= and L="),
        (lambda: ms.worst_case("gd", mu=[1, 3], L=2), "mu must be at most L, not 3"),
        (lambda: ms.worst_case("gd", mu=0, L=2), r"mu must be in \(0"),
        (lambda: ms.worst_case("gd", kappa=4, start=1), "takes no start"),
        (lambda: ms.worst_case("gd", kappa=4, step=1e200), "too large"),
        (lambda: ms.worst_case("gd", kappa=[4, 9], exact=True), "one value"),
        (lambda: ms.best_tuning(ms.worst_case("gd", kappa=4)), "rates=True"),
        (lambda: ms.counterexample("heavy_ball", kappa=16), "converges on every function"),
        (lambda: ms.counterexample("gd", kappa=16, step=1), "quadratic with curvature 16"),
        (lambda: ms.counterexample("heavy_ball", kappa=25, dim=3), "dim must be"),
    ],
)
def test_worst_case_and_counterexample_reject_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("name", "tuning", "dim", "period"),
    [
        ("momentum", {"step": 2.55 / 25, "beta": 0.4125, "lookahead": 0.4125 / 8}, 1, 3),
        ("momentum", {"step": 1.45 / 25, "beta": 0.8875, "lookahead": 0.8875 / 8}, 2, 6),
        (AVERAGED, {"step": 0.26, "beta": 0.6}, 1, 3),
    ],
)
def test_counterexample_period_matches_scan(name, tuning, dim, period):
    problem = ms.counterexample(name, kappa=25, dim=dim, **tuning)
    assert ms.scan(problem, name, **tuning).period.tolist() == [period]
    assert ms.worst_case(name, kappa=25, **tuning).period.tolist() == [period] and (problem.mu, problem.L) == (1, 25)


def test_counterexample_cycles_in_plain_loop(rate_map):
    for row in rate_map[rate_map.verdict == "cycles"].sample(12, random_state=0).itertuples():
        problem = ms.counterexample("heavy_ball", kappa=25, step=row.step, beta=row.beta)
        gradient, path = get_gradient(problem), [problem.previous, problem.start + 1e-9]
        for _ in range(20 * row.period):
            path.append(path[-1] - row.step * gradient(path[-1]) + row.beta * (path[-1] - path[-2]))
        assert path[-1] == approx(problem.start, abs=1e-7) and len(set(np.round(path[-row.period :], 5))) == row.period


def test_exact_strip_proves_counterexample_cycle_and_narrow_basin():
    problem = ms.counterexample("heavy_ball", kappa=4.3**2)
    for function, axes in ((problem, {}), ("lrp", {"kappa": 4.63**2})):
        proof = ms.failure_strip(function, "heavy_ball", exact=True, budget=20_000, **axes).attrs
        assert [cycle["period"] for cycle in proof["cycles"]] == [3] and proof["failing_length"] > 1e-3
    averaged = ms.counterexample(AVERAGED, kappa=25, step=0.26, beta=0.6)
    assert averaged.previous is None
    around = averaged.start - 1e-9, averaged.start + 1e-9
    assert ms.failure_strip(averaged, AVERAGED, step=0.26, beta=0.6, start=around, exact=True).period.tolist() == [3]


def test_commands_print_certificates_and_write_counterexample(cli, tmp_path):
    def run_command(*arguments):
        return cli("worst_case", "heavy_ball", *arguments).out

    assert "at w = exp(2πi/3)" in run_command("kappa=25", "--exact")
    assert "unit circle at λ = 25" in run_command("kappa=25", "step=2/25", "beta=0", "--exact")
    proof = run_command("kappa=25", "step=23/250", "beta=17/50", "--exact", "--rates")
    assert "d(z) = z^2 − 67/50 z + 17/50" in proof and "M(z) = 1 − 4/5 z^-1" in proof and "|z| = 867" in proof
    assert "64 tunings: converges 16, cycles 48, unstable 0, open 0" in run_command("kappa=2:65:64")

    for dim in (1, 2):
        path = tmp_path / f"bad{dim}.py"
        arguments = "counterexample", "heavy_ball", "kappa=25", "--dim", str(dim), "--out", str(path)
        assert "with period 3" in cli(*arguments).out and "exists already" in cli(*arguments).err
        written, direct = runpy.run_path(path), ms.counterexample("heavy_ball", kappa=25, dim=dim)
        x = np.array([0.3, -1.7])[:dim].squeeze()
        assert written["tuning"] == approx({"step": 1 / 9, "beta": 4 / 9}) and written["problem"].start == direct.start
        assert written["problem"].value(x) == direct.value(x)


def test_guarantees_decides_linear_methods_from_attrs():
    steps, momenta = [0.5, 1.5, 2.7], [0.2, 0.45]
    table = ms.worst_case(optax.sgd, kappa=25, step_scale=steps, momentum=[None, *momenta], nesterov=[False, True])
    failed = table.drop(columns="verdict").assign(outcome="cycle", iterations=pd.NA)
    failed.attrs = json.loads(json.dumps(table.attrs))
    (row,) = ms.guarantees(failed).query("assumes == 'strongly convex'").itertuples()
    equivalents = ms.worst_case(["gd", "gd", "heavy_ball", "nesterov"], kappa=25, step_scale=steps, beta=momenta)
    assert row.runs == row.contradictions == (equivalents.verdict == "converges").sum() == 12


def test_plot_worst_case_colours_cells_by_verdict_or_rate(rate_map):
    ax = ms.plot.worst_case(rate_map, ax=Figure().subplots())
    (mesh,), legend = ax.collections, ax.get_legend()
    drawn = [to_hex(colour) for colour in mesh.to_rgba(mesh.get_array().T.ravel())]
    keys = {patch.get_label().split()[0]: to_hex(patch.get_facecolor()) for patch in legend.get_patches()}
    assert drawn == [keys[verdict] for verdict in rate_map.verdict]
    rates = ms.plot.worst_case(rate_map, show="rate_high", ax=Figure().subplots()).collections[0].get_array()
    np.testing.assert_array_equal(rates.T.ravel().filled(np.nan), rate_map.rate_high)
