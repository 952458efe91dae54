"""Strips, scanned and proved. The edges and lengths were computed independently, to 40 digits."""

import json
import shlex
from dataclasses import replace
from fractions import Fraction as F
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import momentumscan as ms
from momentumscan.bench.regions.exact.rational import IrrationalError, Surd, to_fraction

EDGE_DIGITS = [
    ("-4.3736132294387437855", "-4.099410411973742467"),
    ("-3.3701483832385926669", "-3.218074367294267322"),
    ("-3.0568392012218736776", "-2.8850492041733684549"),
    ("0.9701339847106261655", "1.0382614501926365908"),
    ("2.7507111750420460596", "2.855905972685132856"),
    ("2.857089140978945109", "2.9202498664728154615"),
    ("3.0612314495584433079", "3.4633256003135427899"),
]
EDGES = np.array(EDGE_DIGITS, float)


def assert_no_start_contradicts(proved, runs):
    rows = proved.iloc[np.searchsorted(proved["low"], runs["start"], side="right") - 1].reset_index()
    known = (runs["start"] <= rows["high"]) & (rows["outcome"] != "undecided")
    assert (runs["outcome"] == rows["outcome"])[known].all()
    assert (runs["period"].fillna(0) == rows["period"].fillna(0))[known].all()
    return runs[known]


def test_failure_strip_finds_seven_lrp_intervals():
    strip = ms.failure_strip("lrp", "heavy_ball")
    assert abs(strip[["low", "high"]].to_numpy() - EDGES).max() <= strip.attrs["edge_error"] < 1e-11
    assert strip["outcome"].eq("cycle").all()
    assert strip["period"].eq(3).all()
    assert strip.attrs["failing_length"] == pytest.approx(1.236643969831899, abs=1e-9)
    assert (strip.attrs["could_miss"], strip.attrs["undecided_length"]) == (1e-4, 0)
    json.dumps(strip.attrs, allow_nan=False)


def test_exact_strip_rounds_lrp_intervals_inwards():
    strip = ms.failure_strip("lrp", "heavy_ball", exact=True)
    for (low, high), row in zip(EDGE_DIGITS, strip.itertuples(), strict=True):
        assert 0 < F(row.low) - F(low) < 2e-15
        assert 0 < F(high) - F(row.high) < 2e-15
    assert strip.attrs["fractions"] == {"kappa": "25", "step": "1/9", "beta": "4/9"}
    points = ["2592/1225", "792/1225", "-2208/1225"]
    assert strip.attrs["cycles"] == [{"period": 3, "points": points, "multipliers": ["-8/27", "-8/27"]}]
    assert 0 < strip.attrs["undecided_length"] < 1e-12
    json.dumps(strip.attrs, allow_nan=False)


def test_exact_strip_bounds_tighten_with_budget():
    tuning = {"step": 16 / 121, "beta": 81 / 121}
    length = ms.failure_strip("lrp", "heavy_ball", **tuning).attrs["failing_length"]
    assert length == pytest.approx(4.918303231202, abs=1e-4)
    loose, tight = (ms.failure_strip("lrp", "heavy_ball", exact=True, budget=n, **tuning).attrs for n in (3000, 30_000))
    (a, d), (b, c) = loose["failing_bounds"], tight["failing_bounds"]
    assert a < b < length < c < d
    assert c - b == pytest.approx(tight["undecided_length"])
    assert c - b < 1
    assert tight["cycles"][0]["points"] == [str(F(n, 265225)) for n in (705672, -33528, -417528)]
    assert tight["cycles"][0]["multipliers"] == ["-729/1331"] * 2


def test_exact_strip_agrees_with_scan_on_random_tunings():
    rng, checked = np.random.default_rng(0), []
    for _ in range(20):
        beta = F(int(rng.integers(20, 93)), 100)
        step = 2 * (1 + beta) / 25 * F(int(rng.integers(60, 99)), 100)
        proved = ms.failure_strip("lrp", "heavy_ball", step=step, beta=beta, exact=True, every=True, budget=10_000)
        runs = ms.scan("lrp", "heavy_ball", step=float(step), beta=float(beta), start=rng.uniform(-5, 5, 5000))
        checked.append(assert_no_start_contradicts(proved, runs))
    counts = pd.concat(checked)["outcome"].value_counts()
    assert counts["converged"] > 50_000
    assert counts["cycle"] > 10_000


@pytest.mark.parametrize(
    ("problem", "method", "values", "outcomes"),
    [
        ("lrp", "triple_momentum", {}, {"converged"}),
        ("lrp", "momentum", {"step": 0.12, "beta": 0.6, "lookahead": 0.02}, {"converged", "cycle"}),
        ("lrp", "heavy_ball", {"previous": 0.1}, {"converged", "cycle"}),
        ("piecewise", "gd", {"breakpoints": (-1, 1), "curvatures": (1, 25, 1), "step": 0.1}, {"cycle"}),
        ("piecewise", "nesterov", {"breakpoints": (-1, 1), "curvatures": (1, 25, 1), "step": 0.1}, {"cycle"}),
        ("piecewise", "gd", {"breakpoints": 0, "curvatures": (1, 4), "step": 0.4}, {"converged"}),
        ("piecewise", "gd", {"breakpoints": (1, 2), "curvatures": (1, -5, 1), "step": 0.5}, {"converged"}),
    ],
)
def test_exact_strip_supports_other_methods_and_problems(problem, method, values, outcomes):
    proved = ms.failure_strip(problem, method, exact=True, every=True, budget=10_000, **values)
    runs = ms.scan(problem, method, start=np.random.default_rng(0).uniform(-5, 5, 2000), **values)
    checked = assert_no_start_contradicts(proved, runs)
    assert set(checked["outcome"]) == outcomes
    assert len(checked) > 1500


@pytest.mark.parametrize("step", [F(2, 25), F(2, 25) + F(1, 10**30), F(1, 2), 0])
def test_exact_strip_is_undecided_without_contraction(step):
    strip = ms.failure_strip("lrp", "gd", step=step, exact=True, every=True)
    assert strip["outcome"].tolist() == ["undecided"]
    assert strip.attrs["failing_bounds"] == [0, 10]


def test_exact_strip_resolves_step_below_float_precision():
    strip = ms.failure_strip("lrp", "gd", step=F(2, 25) - F(1, 10**30), start=(-0.5, 0.5), exact=True)
    assert strip.attrs["converged_length"] == 1


def test_failure_strip_matches_closed_form_edges_of_quartic():
    # A step of GD on x⁴/4 multiplies x by 1 − ηx², so it diverges exactly beyond √(2/η).
    def quartic(x):
        return jnp.sum(x**4) / 4

    strip = ms.failure_strip(quartic, "gd", step=[0.5, 0.125, 0.01], resolution=101, max_iter=200)
    assert strip.query("outcome == 'cycle'")["low"].tolist() == [-2, 2, -4, 4]  # on the edge itself, x flips
    strip = strip.query("length > 0")
    np.testing.assert_allclose(strip[["low", "high"]], [[-5, -2], [2, 5], [-5, -4], [4, 5]], atol=1e-10)
    assert strip["step"].tolist() == [0.5, 0.5, 0.125, 0.125]
    assert strip["outcome"].eq("diverged").all()
    sets = pd.DataFrame(strip.attrs["sets"])
    np.testing.assert_allclose(sets["failing_length"], [6, 2, 0], atol=1e-9)
    np.testing.assert_allclose(sets["undecided_length"], [4, 8, 10], atol=0.01)  # too slow, which is no failure


def test_failure_strip_over_axes_matches_single_calls():
    combined = ms.failure_strip(
        "lrp", ["heavy_ball", "gd"], kappa=[10, 25], step=[1 / 9, 0.04], resolution=2001, every=True
    )
    for (method, kappa, step), rows in combined.groupby(["method", "kappa", "step"], observed=True):
        single = ms.failure_strip("lrp", method, kappa=kappa, step=step, resolution=2001, every=True)
        np.testing.assert_allclose(rows[["low", "high"]], single[["low", "high"]], atol=1e-10)
        assert rows["outcome"].tolist() == single["outcome"].tolist()
    assert len(combined.attrs["sets"]) == 8


def test_failure_strip_recomputes_parameters_derived_from_start():
    strip = ms.failure_strip("lrp", "gd", step=lambda start: start / 25, start=(0.5, 3), resolution=11)
    assert "step" not in strip
    assert strip["low"].iloc[0] == pytest.approx(2, abs=0.01)


def test_strip_command_accepts_parameter_with_length_suffix(cli):
    Path("arm.py").write_text("def f(x, arm_length=1.0):\n    return arm_length * x**2 / 2\n")
    output = cli("strip", "arm.py:f", "gd", "arm_length=1,30", "step=0.1", "--resolution", 11).out
    assert "arm_length=1 failing length 0 " in output
    assert "arm_length=30 failing length 10 " in output
    assert "arm_length" not in ms.failure_strip("arm.py:f", "gd", arm_length=[1, 30], step=0.1, resolution=11).attrs


def test_failure_strip_respects_edge_error(cli):
    strip = ms.failure_strip("lrp", "heavy_ball", resolution=20_001, edge_error=1e-6)
    assert 1e-8 < abs(strip[["low", "high"]].to_numpy() - EDGES).max() <= strip.attrs["edge_error"] <= 1e-6
    assert cli(*shlex.split(strip.attrs["command"])[1:], "--out", "strip.parquet").status == 0
    pd.testing.assert_frame_equal(pd.read_parquet("strip.parquet"), strip)


def test_failure_strip_does_not_recompile_for_new_values(compilations):
    ms.failure_strip("lrp", "heavy_ball", kappa=20, beta=0.5, resolution=501)
    compilations.clear()
    assert len(ms.failure_strip("lrp", "heavy_ball", kappa=90, beta=0.7, start=(0, 9), resolution=2001))
    assert not compilations


def test_exact_strip_evaluates_rules_without_rounding():
    values = {"breakpoints": (1, 2), "curvatures": (50, 2, 50), "budget": 1}
    fractions = ms.failure_strip("piecewise", "heavy_ball", exact=True, **values).attrs["fractions"]
    assert fractions == {"step": "1/18", "beta": "4/9"}
    assert [to_fraction(x) for x in (0.1, 1 / 9, 0.123456789, 1e-9)] == [
        F(1, 10),
        F(1, 9),
        F(123456789, 10**9),
        F(1, 10**9),
    ]
    assert to_fraction(max(0.5 / np.sqrt(Surd(F(9, 4))), 0.25)) == F(1, 3)
    with pytest.raises(IrrationalError):
        to_fraction(Surd(F(2)) ** 0.5)


@pytest.mark.parametrize(
    ("problem", "method", "values", "message"),
    [
        ("lrp", "gd", {"start": (1, 1)}, "low < high"),
        ("lrp", "gd", {"start": [1, 2, 3]}, "range"),
        ("lrp", "gd", {"resolution": 1}, "resolution"),
        ("lrp", "gd", {"edge_error": -1}, "edge_error"),
        ("lrp", "gd", {"dtype": "float32"}, "no dtype"),
        ("quadratic", "gd", {}, "one dimension"),
        ("lrp", "heavy_ball", {"exact": True, "kappa": 30}, r"rule for beta .*0\.477793.* beta=\d+/\d+"),
        ("lrp", "agd", {"exact": True}, "constant parameters"),
        ("lrp", "gd", {"exact": True, "step": [0.1, 0.2]}, "one value"),
        ("lrp", "gd", {"exact": True, "noise": 0.1}, "no noise"),
        ("lrp", "gd", {"exact": True, "previous": lambda start: start}, "depend on the start"),
        (lambda x: x**2, "gd", {"exact": True, "step": 0.1}, "piecewise quadratic"),
        (replace(ms.problems.lrp(), pieces=lambda: ((1, 3), (25, 1, 25))), "gd", {"exact": True}, "its gradient"),
    ],
)
def test_failure_strip_rejects_invalid_arguments(problem, method, values, message):
    with pytest.raises(ValueError, match=message):
        ms.failure_strip(problem, method, **values)


def test_strip_command_prints_intervals_and_rejects_invalid_ranges(cli):
    output = cli("strip", "lrp", "heavy_ball").out
    rows = [line.split()[:2] for line in output.splitlines() if " cycle " in line]
    np.testing.assert_allclose(np.array(rows, float), EDGES, rtol=0, atol=1e-9)
    assert "narrower than 0.0001" in output
    assert "undecided length 0" in output
    assert "(2592, 792, -2208)/1225" in cli("strip", "lrp", "heavy_ball", "step=1/9", "--exact").out
    assert "kappa=10 " in cli("strip", "lrp", "heavy_ball,gd", "kappa=10,25", "--resolution", 101).out
    assert "no failing start" in cli("strip", "lrp", "heavy_ball", "start=-1/2:0.5").out
    for argument in ("start=3.3", "start=-5:5:100", "start=a:b", "start=5:-5", "start=1:", "exact=true"):
        result = cli("strip", "lrp", "heavy_ball", argument)
        assert result.status == 2
        assert argument[:5] in result.err


def test_failure_strip_recorded_command_reproduces_table(cli):
    options = {"exact": True, "every": True, "budget": 500, "max_iter": 50}
    strip = ms.failure_strip("lrp", "heavy_ball", step=F(1, 9), start=(0.1, 4), **options)
    assert cli(*shlex.split(strip.attrs["command"])[1:], "--out", "strip.parquet").status == 0
    pd.testing.assert_frame_equal(pd.read_parquet("strip.parquet"), strip)


def test_failure_strip_length_is_unbiased_for_narrow_basins():
    starts = np.random.default_rng(0).uniform(-5, 5, 200_000)
    share = ms.scan("lrp", "heavy_ball", kappa=1000, start=starts, over="start").failure_fraction[0]
    strip = ms.failure_strip("lrp", "heavy_ball", kappa=1000, resolution=20_001)
    assert strip.attrs["failing_length"] / 10 == pytest.approx(share, abs=0.01)  # three standard errors
    assert strip.length.sum() == pytest.approx(strip.attrs["failing_length"])
    assert strip.attrs["edge_error"] == pytest.approx(strip.attrs["could_miss"] / 2)
