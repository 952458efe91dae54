from itertools import combinations

import numpy as np
import pytest

import momentumscan as ms
from momentumscan.bench.engines import trajectories

CURVATURES = np.array([1.0, 3.0])
QUADRATIC = ms.Problem(lambda x: CURVATURES @ x**2 / 2 + 5, minimiser=np.zeros(2))
STARTS = np.r_[np.zeros((1, 2)), np.random.default_rng(0).normal(size=(1100, 2))]  # more batches than threads


def trace_quadratic(**options):
    return ms.trace(QUADRATIC, "gd", start=STARTS, step=0.01, **options)


@pytest.mark.parametrize(
    ("steps", "every", "steps_per_call"), [(0, 1, 50), (300, 1, 1000), (300, 7, 50), (290, 120, 50)]
)
def test_trace_matches_the_closed_form_for_any_steps_per_call(monkeypatch, engine, steps, every, steps_per_call):
    monkeypatch.setattr(trajectories, "MAX_STEPS_PER_CALL", steps_per_call)
    table = trace_quadratic(steps=steps, every=every)
    recorded_steps = sorted({*range(0, steps, every), steps})
    assert table.iteration.tolist() == recorded_steps * len(STARTS)
    start = STARTS[table.run]
    x = start * (1 - 0.01 * CURVATURES) ** table.iteration.to_numpy()[:, None]
    for point, expected in {"start": start, "x": x, "y": x}.items():
        np.testing.assert_allclose(table[[f"{point}_0", f"{point}_1"]], expected)
    np.testing.assert_allclose(table.value, x**2 @ CURVATURES / 2 + 5)
    np.testing.assert_allclose(table.error, np.linalg.norm(x, axis=1))
    gap = (x**2 @ CURVATURES) / np.maximum(start**2 @ CURVATURES, 1e-300)
    np.testing.assert_allclose(table.gap, gap, atol=1e-9)
    assert not table.restarted.any()


def test_trace_returns_independent_writable_columns_without_recompiling(compilations):
    first = trace_quadratic(steps=3)
    compilations.clear()
    table = trace_quadratic(steps=200, every=2)
    assert not compilations
    columns = [each[name].to_numpy() for each in (first, table) for name in table.columns[2:]]
    assert not any(np.shares_memory(*pair) for pair in combinations(columns, 2))
    table.loc[0, ["x_0", "gap", "step", "restarted"]] = [7.0, 7.0, 7.0, True]
    assert table.loc[0, ["x_0", "y_0", "gap", "step", "restarted"]].tolist() == [7, 0, 7, 7, True]
