"""The update rules against hand-worked iterates, exact arithmetic and published bounds."""

from fractions import Fraction
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import momentumscan as ms
from momentumscan import methods
from momentumscan.methods.method import Parameters


def diagonal_quadratic(x):
    return x[0] ** 2 + 25 * x[1] ** 2


def test_heavy_ball_matches_hand_computed_iterates(Q):
    assert ms.trace(Q, "heavy_ball", step=0.5, beta=0.5, steps=4).x.tolist() == [1, 0.5, 0, -0.25, -0.25]
    assert ms.trace(Q, "heavy_ball", step=0.5, beta=0.5, previous=2, steps=1).x.tolist() == [1, 0]


def test_nesterov_lookahead_matches_optax_parameters(Q):
    actual = ms.trace(Q, "nesterov", step=0.5, beta=0.5, steps=3)
    reference = ms.trace(Q, optax.sgd, step=0.5, momentum=0.5, nesterov=True, steps=3)
    assert actual.x.tolist() == [1, 0.5, 0.125, -0.03125]
    assert actual.y.tolist() == reference.x.tolist() == [1, 0.25, -0.0625, -0.109375]
    assert actual.gap.tolist() == (actual.x**2).tolist()
    assert actual.error.tolist() == actual.x.abs().tolist()


def test_nesterov_matches_reference_on_diagonal_quadratic():
    last = ms.trace(diagonal_quadratic, "nesterov", step=1 / 50, beta=0.8, start=(5, 5), steps=30).iloc[-1]
    assert (last.x_0, last.x_1) == pytest.approx((-0.0280166346, 0), abs=1e-10)


@pytest.mark.parametrize("method", ["agd", "fista"])
def test_agd_matches_hand_computed_iterates(Q, method):
    path = ms.trace(Q, method, step=0.5, steps=4)
    assert path.x[1:].tolist() == pytest.approx([0.5, 0.25, 0.0897808094, 0.0101194130], abs=1e-10)


def test_agd_schedule_k_has_momentum_k_minus_1_over_k_plus_2(Q):
    path = ms.trace(Q, "agd", step=0.1, schedule="k", steps=8)
    k = path.iteration[1:]
    assert ((path.y - path.x) / path.x.diff())[1:].tolist() == pytest.approx(((k - 1) / (k + 2)).tolist())


def test_momentum_reproduces_gd_heavy_ball_and_nesterov():
    options = {"start": 3.3, "step": 0.05, "steps": 20}
    for name, beta, lookahead in [("gd", 0, 0), ("heavy_ball", 0.6, 0), ("nesterov", 0.6, 0.6)]:
        expected = ms.trace("lrp", name, **options, **({"beta": beta} if beta else {}))
        assert ms.trace("lrp", "momentum", beta=beta, lookahead=lookahead, **options).x.tolist() == pytest.approx(
            expected.x
        )
    assert ms.trace("lrp", "ista", **options).x.tolist() == pytest.approx(ms.trace("lrp", "gd", **options).x)


def test_heavy_ball_runs_on_fractions():
    oracle = SimpleNamespace(grad=lambda w: 25 * w if w < 1 else w + 24 if w < 2 else 25 * w - 24)
    method, p = methods.BUILT_IN["heavy_ball"], Parameters(step=Fraction(1, 9), beta=Fraction(4, 9))
    cycle = [Fraction(n, 1225) for n in (2592, 792, -2208)]
    state = method.init(cycle[0], cycle[2], p)
    assert [(state := method.step(state, oracle, p)).x for _ in range(3)] == [*cycle[1:], cycle[0]]
    last_iterates = ms.trace("lrp", "heavy_ball", start=3.3, steps=300).x[-3:]
    assert sorted(last_iterates) == pytest.approx(sorted(map(float, cycle)), abs=1e-14)


@pytest.mark.parametrize(
    ("method", "tuning", "rate"),
    [
        ("gd", {"step": "optimal"}, 999 / 1001),
        ("heavy_ball", {}, (1000**0.5 - 1) / (1000**0.5 + 1)),
        ("nesterov", {}, 1 - 1000**-0.5),
        ("nesterov", {"step": "optimal", "beta": "optimal"}, 1 - 2 / 3001**0.5),
        ("triple_momentum", {}, 1 - 1000**-0.5),
    ],
)
def test_textbook_tunings_attain_their_rates(method, tuning, rate):
    measured = ms.scan("quadratic", method, kappa=1000, tol=1e-20, max_iter=50_000, **tuning).rate[0]
    assert 1 - measured == pytest.approx(1 - rate, rel=0.05)  # double roots lag by a factor k


def test_triple_momentum_satisfies_bound_on_lrp():
    path = ms.trace("lrp", "triple_momentum", start=np.linspace(-5, 5, 64), steps=60)
    bound = 0.8 ** (2 * path.iteration) * 25 * 25 / 2 * path.start**2
    assert (path.value / bound).max() == pytest.approx(1, abs=1e-9)  # the bound is tight


def test_agd_satisfies_bound_on_random_convex_problems():
    def huber_sum(x, width, data):
        r = jnp.abs(data @ x)
        return jnp.sum(jnp.where(r < width, r**2 / 2, width * (r - width / 2)))

    for seed in range(5):
        rng = np.random.default_rng(seed)
        A = rng.normal(size=(12, 6)) * 10 ** rng.uniform(-2, 0, 6)
        L, starts = np.linalg.norm(A, 2) ** 2, rng.normal(size=(16, 6))
        problem = ms.Problem(huber_sum, data=A, minimiser=np.zeros(6))
        path = ms.trace(problem, "agd", L=L, width=[0.01, 0.1, 1, 10], start=starts, schedule=["t", "k"], steps=120)
        distance = path.groupby("run").error.transform("first")
        ratio = (path.value * (path.iteration + 1) ** 2 / (2 * L * distance**2))[path.iteration > 0]
        assert 0.05 < ratio.max() <= 1


def test_agd_restarts_at_expected_steps():
    def get_restart_steps(problem, **options):
        path = ms.trace(problem, "agd", steps=125, **options)
        return path.iteration[path.restarted].tolist()

    options = {"step": 1 / 50, "start": (5, 5)}
    assert get_restart_steps(diagonal_quadratic, **options) == []
    assert get_restart_steps(diagonal_quadratic, restart="gradient", **options)[:4] == [18, 36, 54, 72]
    assert get_restart_steps(diagonal_quadratic, restart="function", **options)[:4] == [19, 38, 57, 76]
    assert get_restart_steps(diagonal_quadratic, restart_every=50, **options) == [50, 100]
    for rule, first in {"gradient": [18, 37, 120], "function": [19, 38, 120]}.items():
        actual = [
            get_restart_steps("quadratic", kappa=k, angle=0, start=(1, 1), restart=rule)[0] for k in (25, 100, 1000)
        ]
        assert actual == first


def test_agd_optimal_restart_periods_attain_known_rates():
    for kappa, period, rate in [(25, 16, 0.8471), (100, 33, 0.9317), (1000, 104, 0.9798)]:
        path = ms.trace("quadratic", "agd", kappa=np.geomspace(1, kappa, 512), angle=0, start=(0, 1),
                        restart_every=period, steps=period)  # fmt: skip
        assert path.error[path.iteration == period].max() ** (1 / period) == pytest.approx(rate, abs=1e-4)


@pytest.mark.parametrize(
    ("factory", "options"),
    [(optax.nadamw, {"step": 0.1}), (optax.polyak_sgd, {})],
)
def test_from_optax_agrees_with_crosscheck(Q, factory, options):
    assert ms.trace(Q, factory, steps=100, **options).error.iloc[-1] < 0.01
    checked = ms.crosscheck(Q, factory, max_iter=300, **options)
    assert checked.agrees[0]
    assert checked.outcome[0] in ("converged", "undecided")


def test_agd_differs_from_optax_momentum_schedule(Q):
    def scheduled(learning_rate):
        return optax.inject_hyperparams(optax.sgd)(learning_rate, momentum=lambda k: k / (k + 3), nesterov=True)

    agd, plain = ms.trace(Q, "agd", step=0.1, schedule="k", steps=20), ms.trace(Q, scheduled, step=0.1, steps=20)
    assert np.abs(agd.y - plain.x).max() > 0.01
    assert ms.crosscheck(Q, "agd", step=0.1, schedule="k").deviation[0] < 1e-14  # rescaled, it is


def test_scan_does_not_apply_momentum_limit_to_problem_beta():
    runs = ms.scan(lambda x, beta: beta * x**2 / 2, "gd", beta=[5, 30], step=0.1, start=1.0)
    assert runs["outcome"].tolist() == ["converged", "diverged"]


def test_triple_momentum_lookahead_depends_on_beta():
    runs = ms.scan("quadratic", "triple_momentum", kappa=25, beta=[0.1, 0.9])
    assert runs.lookahead.tolist() == pytest.approx([0.1 / 1.8, 0.9 / 1.8])


def test_trace_rejects_ambiguous_function_of_step(Q):
    sgd = optax.inject_hyperparams(optax.sgd)
    with pytest.raises(ValueError, match=r"schedule.*`count`.*rule.*`learning_rate`"):
        ms.trace(Q, sgd, step=0.5, momentum=lambda step: step / (step + 3))
    scheduled = ms.trace(Q, sgd, step=0.5, momentum=lambda count: count / (count + 3), steps=2)
    assert scheduled.x.tolist() == pytest.approx([1, 0.5, 0.5 - 0.5 * (0.5 + 1 / 4)])
    derived = ms.trace(Q, sgd, step=0.5, momentum=lambda learning_rate: learning_rate / 5, steps=2)
    assert derived.x.tolist() == pytest.approx([1, 0.5, 0.5 - 0.5 * (0.5 + 0.1)])
