"""Random functions, methods and starts, against a plain loop of `max_iter` steps."""

import pytest

from perf import labels


@pytest.mark.parametrize(("method", "stated"), [(name, index % 2 == 1) for index, name in enumerate(labels.METHODS)])
def test_scan_agrees_with_a_plain_loop(method, stated):
    runs = labels.check_labels(method, stated, 500)
    counts = labels.count_results(runs)

    assert runs.outcome.nunique() >= 3
    assert counts["stayed"] >= 10
    assert counts["contradicted"] == 0
    assert counts["needless"] == 0
    # Rounding decides 0.64% of all runs, which is 3 in 500. Noisy runs have the most: 12 with this seed.
    assert counts["left out"] <= (16 if method == "noisy" else 8)
