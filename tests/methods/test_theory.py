import numpy as np
import pytest

import momentumscan as ms
from momentumscan import theory

KAPPAS = np.geomspace(1, 1e10, 2001)


def test_spectral_radius_matches_companion_matrix():
    step, beta, curvature, gamma = np.random.default_rng(0).uniform(0, 2, (4, 2000))
    a = step * curvature
    matrices = np.array([[1 + beta - a * (1 + gamma), a * gamma - beta], [1 + 0 * a, 0 * a]]).transpose(2, 0, 1)
    expected = abs(np.linalg.eigvals(matrices)).max(axis=1)
    np.testing.assert_allclose(theory.spectral_radius(step, beta, curvature, gamma), expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("method", "rule", "expected"),
    [
        ("gd", None, (KAPPAS - 1) / (KAPPAS + 1)),
        ("gd", "standard", 1 - 1 / KAPPAS),
        ("heavy_ball", None, (KAPPAS**0.5 - 1) / (KAPPAS**0.5 + 1)),
        ("nesterov", None, 1 - KAPPAS**-0.5),
        ("nesterov", "optimal", 1 - 2 / (3 * KAPPAS + 1) ** 0.5),
    ],
)
def test_tuning_rates_are_accurate_at_double_roots(method, rule, expected):
    np.testing.assert_allclose(theory.tuning(method, 0.3, 0.3 * KAPPAS, rule)["rate"], expected, rtol=0, atol=1e-14)


def test_tuning_returns_textbook_parameters():
    assert theory.tuning("heavy_ball", 1, 25) == pytest.approx({"step": 1 / 9, "beta": 4 / 9, "rate": 2 / 3})
    assert theory.tuning("gd", 1, 25) == pytest.approx({"step": 1 / 13, "beta": 0, "rate": 12 / 13})
    triple = {"step": 0.072, "beta": 8 / 15, "lookahead": 8 / 27, "extrapolation": 16 / 9, "rate": 0.8}
    assert theory.tuning("triple_momentum", 1, 25) == pytest.approx(triple)
    assert theory.rate("triple_momentum", 0.072, 8 / 15, 1, 25) == pytest.approx(0.8)
    assert theory.rate("nesterov", 1 / 50, 0.8, 2, 50) == pytest.approx(0.8763560920082658, rel=1e-14)
    assert theory.rate("gd", 0.04, np.nan, 1, 25) == pytest.approx(0.96)  # a table's β is missing for gd


@pytest.mark.parametrize("method", ["gd", "heavy_ball", "nesterov", "momentum"])
def test_rate_is_attained_at_mu_or_l_and_agrees_with_stable(method):
    step, beta, gamma = np.random.default_rng(1).uniform(0, [[1.5], [1.2], [1]], (3, 500))
    curvatures = np.geomspace(1e-4, 3, 200)[:, None]
    each = theory.rate(method, step, beta, curvatures, curvatures, gamma)
    np.testing.assert_allclose(theory.rate(method, step, beta, 1e-4, 3, gamma), each.max(axis=0), rtol=1e-12)
    np.testing.assert_array_equal(theory.stable(method, step, beta, 3, gamma), each.max(axis=0) < 1)
    edge = theory.max_step(method, beta / 1.2, 3, gamma)
    np.testing.assert_allclose(theory.rate(method, edge, beta / 1.2, 1, 3, gamma), 1, rtol=1e-12)


@pytest.mark.parametrize(
    ("kappa", "converging", "cycling"),
    [(10, 27715, 19608), (25, 27075, 20291), (100, 26766, 20612), (1000, 26681, 20712)],
)
def test_ghadimi_and_cycles_match_reference_cell_counts(kappa, converging, cycling):
    # 200 of these cells lie on the stability boundary. With L = 1, rounding puts 15 inside, as in the reference.
    step, beta = (np.arange(400)[:, None] + 0.5) / 100, (np.arange(200) + 0.5) / 200
    stable = theory.stable("heavy_ball", step, beta, 1)
    ghadimi, cycles = theory.ghadimi(step, beta, 1 / kappa, 1), theory.cycles(step, beta, 1 / kappa, 1)
    assert (stable.sum(), ghadimi.sum(), cycles.sum()) == (59915, converging, cycling)
    assert not (ghadimi & (cycles | ~stable)).any()


def test_cycles_is_union_of_published_inequalities():
    step, beta, q = np.random.default_rng(2).uniform(0, [[4], [0.999], [0.3]], (3, 3000))
    step[:1000], beta[:1000], beta[-300:] = step[:1000] / 100, 0.999 - beta[:1000] / 10, 0
    K = np.arange(3, 400)[:, None]
    c, h = np.cos(2 * np.pi / K), q * step
    holds = h**2 - 2 * (beta - c + q * (1 - beta * c)) * h + 2 * q * (1 - c) * (1 + beta**2 - 2 * beta * c) <= 0
    holds &= step < 2 * (1 + beta)
    np.testing.assert_array_equal(theory.cycles(step, beta, q, 1, K), holds)
    np.testing.assert_array_equal(theory.cycles(step, beta, q, 1), holds.any(axis=0))
    assert holds[20:].any()


def test_cycles_finds_polyak_tuning_threshold():
    kappa = 9 + 4 * 5**0.5 + np.array([-1e-6, 1e-6])
    polyak = theory.tuning("heavy_ball", 1, kappa)
    assert theory.cycles(polyak["step"], polyak["beta"], 1, kappa).tolist() == [False, True]


def test_agd_bound_holds_on_lrp():
    assert theory.agd_bound([0, 3], 2, 3).tolist() == [36, 2.25]
    path = ms.trace("lrp", "agd", start=3.0, steps=50)
    assert (path["value"] <= theory.agd_bound(path["iteration"], 25, 3)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.rate("agd", 1, 0, 1, 1), "not 'agd'"),
        (lambda: theory.tuning("momentum", 1, 2), "no textbook"),
        (lambda: theory.tuning("nesterov", 1, 2, "best"), "optimal, standard"),
        (lambda: theory.max_step("triple_momentum", 0.5, 1), "lookahead="),
        (lambda: theory.cycles(1, 0.5, 1, 2, vertices=2), "vertices"),
    ],
)
def test_theory_rejects_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("step", [1e20, 1e155, 1e200, 1e307])
def test_rate_does_not_overflow_for_large_step(step):
    assert ms.theory.rate("heavy_ball", step, 0.25, 0.04, 1) == pytest.approx(step)
    assert ms.theory.rate("nesterov", step, 0.25, 0.04, 1) == pytest.approx(1.25 * step)
