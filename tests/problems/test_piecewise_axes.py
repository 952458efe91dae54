from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import momentumscan as ms
from momentumscan.problems import piecewise


@given(st.sets(st.integers(-4, 4), min_size=3, max_size=3), st.lists(st.integers(-2, 6), min_size=3, max_size=3))
def test_with_axes_matches_piecewise_with_fixed_entries(breakpoints, curvatures):
    breakpoints, curvatures, w = sorted(breakpoints), [*curvatures, 7], np.arange(-24, 25) / 4
    values = {"breakpoint_0": breakpoints[0], "curvature_1": curvatures[1]}
    base = piecewise([-9, *breakpoints[1:]], [curvatures[0], 1, *curvatures[2:]])
    fixed = piecewise(breakpoints, curvatures)
    varied = base.with_axes(base, values)
    np.testing.assert_array_equal(
        [varied.value(w, **values), varied.grad(w, **values)], [fixed.value(w), fixed.grad(w)]
    )
    assert varied.L(**values) == fixed.L
    assert (varied.mu and varied.mu(**values)) == fixed.mu
    assert varied.minimiser in (None, fixed.minimiser)
    assert varied.minimum in (None, fixed.minimum)


def test_scan_over_outer_curvatures_matches_lrp_kappa():
    kappa, start = [10.0, 25.0, 100.0], np.linspace(-5, 5, 41)
    runs = ms.scan("piecewise", "heavy_ball", configs={"curvature_0": kappa, "curvature_2": kappa}, start=start)
    columns = ["step", "beta", "outcome", "period"]
    assert runs[columns].equals(ms.scan("lrp", "heavy_ball", kappa=kappa, start=start)[columns])
    assert set(runs.outcome) == {"converged", "cycle"}


def test_exact_strip_uses_entry_parameters():
    options = {"exact": True, "start": (3, 4)}
    varied = ms.failure_strip("piecewise", "heavy_ball", breakpoint_1=Fraction(21, 10), curvature_1=1, **options)
    fixed = ms.failure_strip("piecewise", "heavy_ball", breakpoints=(1, Fraction(21, 10)), **options)
    assert varied.attrs["cycles"] == fixed.attrs["cycles"] != []


@pytest.mark.parametrize(
    ("axes", "message"),
    [({"breakpoint_0": [0, 1, 1.5, 3]}, "breakpoint_1 < breakpoint_0"), ({"curvature_3": 1}, "3 pieces")],
)
def test_with_axes_rejects_invalid_entries(axes, message):
    with pytest.raises(ValueError, match=message):
        ms.scan("piecewise", "gd", **axes)
