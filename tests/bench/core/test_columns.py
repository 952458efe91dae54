import jax
import numpy as np
import pandas as pd
import pytest

from momentumscan.bench.core.columns import (
    RUN_COLUMNS,
    Column,
    Outcome,
    Schema,
    get_column,
    get_parameter_names,
    get_point_name,
)

CAUSE = Column(
    "why", np.int8, categories=("late", "lost"), required_outcome=Outcome.undecided, counted_categories=("lost",)
)
COLUMNS = (*RUN_COLUMNS[:2], CAUSE, get_column("accuracy"))


def test_schema_reduces_a_new_column_like_pandas():
    rng, cells, size = np.random.default_rng(0), 40, 6
    runs = {
        "outcome": rng.choice(np.int8([0, 0, 0, 0, 0, 2, 4]), (cells, size)),
        "iterations": rng.integers(0, 99, (cells, size), np.int32),
        "why": rng.integers(0, 2, (cells, size), np.int8),
        "accuracy": rng.normal(size=(cells, size)) - 5,
    }
    schema = Schema(COLUMNS, reduced=True)
    totals = schema.allocate_results(cells)
    for chunk in (slice(0, 2), slice(2, size)):
        chunk_runs = jax.tree.map(lambda values, chunk=chunk: values[:, chunk], runs)
        schema.merge_results(totals, slice(cells), schema.reduce_rows(schema.get_terms(np, chunk_runs)))
    actual = pd.DataFrame(schema.to_columns(totals))

    rows = pd.DataFrame(Schema(COLUMNS).to_columns(jax.tree.map(np.ravel, runs)))
    assert rows.why.notna().equals(rows.outcome == "undecided")
    groups = rows.assign(lost=rows.why == "lost").groupby(rows.index // size)
    assert actual.lost.tolist() == groups.lost.sum().tolist()
    assert actual.iterations_max.equals(groups.iterations.max().where(groups.iterations.count() == size))
    assert np.allclose(actual.iterations_mean, groups.iterations.mean().astype(float), equal_nan=True)
    for name in ("mean", "min", "max"):
        assert np.allclose(actual[f"accuracy_{name}"], groups.accuracy.agg(name))


def test_get_parameter_names_excludes_result_columns():
    table = pd.DataFrame(columns=["step", "error_max", "runs", "converged", "accuracy_mean"])
    table.attrs["measured"] = ["outcome", "accuracy"]
    assert get_parameter_names(table) == ["step", "error_max"]


@pytest.mark.parametrize(
    ("name", "point"),
    [("start", "start"), ("previous_10", "previous"), ("start_number", "start"), ("start_rate", None), (3, None)],
)
def test_get_point_name_recognises_point_columns(name, point):
    assert get_point_name(name) == point
