"""Decide the verdicts of a scan's rows from the matrices that its `attrs` record."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from json import dumps, loads

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from momentumscan.bench.core.attrs import LinearRecord, MethodRecord
from momentumscan.bench.dynamics.linear import LinearMethod
from momentumscan.bench.regions.worst_case.batches import decide_in_batches
from momentumscan.bench.regions.worst_case.polynomials import Array
from momentumscan.bench.regions.worst_case.verdicts import UNKNOWN

MAX_CACHED_TUNINGS = 1 << 18


def decide_recorded_rows(record: MethodRecord, values: Mapping[str, ArrayLike], rows: Array) -> Array:
    """Return a verdict per row: `UNKNOWN` outside the mask `rows`, and where a required parameter is missing."""
    verdicts, match_count = np.full(len(rows), UNKNOWN, np.int8), np.zeros(len(rows), int)
    for linear in _get_linear_records(record):
        matches = rows.copy()
        for name, value in linear["where"].items():
            if name in values:
                matches &= pd.isna(values[name]) if value is None else pd.Series(values[name]).isin([value]).to_numpy()
        match_count += matches
        if linear["matrices"] and matches.any():
            with suppress(KeyError):
                verdicts[matches] = _decide_rows(linear["matrices"], values, matches)
    return np.where(match_count == 1, verdicts, UNKNOWN)  # a row can match two variants of a method


def _get_linear_records(record: MethodRecord) -> Iterator[LinearRecord]:
    yield from record.get("linear", ())
    if family := record["theory"]["family"]:
        step, beta, gamma = f"negative({family['step']})", family["beta"], family["lookahead"]
        yield {"where": {}, "matrices": [[["1.0", beta], ["0.0", beta]], [step, step], ["1.0", gamma], ["1.0", gamma]]}


def _decide_rows(formulas: list[object], values: Mapping[str, ArrayLike], rows: Array) -> Array:
    """Decide each distinct tuning once, and broadcast its verdict to the runs that share it."""
    method = LinearMethod(*loads(text := dumps(formulas)))
    names = sorted({"mu", "L", *method.parameters})
    table = pd.DataFrame({name: np.broadcast_to(values[name], len(rows))[rows] for name in names})
    if any(dtype.kind != "f" for dtype in table.dtypes):  # a column of labels, such as schedule names
        return np.full(len(table), UNKNOWN)
    tuning = table.groupby(names, sort=False, dropna=False).ngroup().to_numpy()
    distinct = table.to_numpy(float)[np.unique(tuning, return_index=True)[1]]
    decide = _decide_distinct if len(distinct) <= MAX_CACHED_TUNINGS else _decide_distinct.__wrapped__
    return np.asarray(decide(text, tuple(names), distinct.tobytes())[tuning])


@lru_cache(maxsize=1)  # a map requests the same verdicts for each of its outlines
def _decide_distinct(formulas: str, names: tuple[str, ...], tunings: bytes) -> Array:
    method = LinearMethod(*loads(formulas))
    values = dict(zip(names, np.frombuffer(tunings).reshape(-1, len(names)).T, strict=True))
    verdicts = np.full(len(values["L"]), UNKNOWN, np.int8)
    valid = np.flatnonzero((values["mu"] > 0) & (values["mu"] <= values["L"]))
    columns = {name: column[valid] for name, column in values.items()}
    results = decide_in_batches(method, lambda rows: {k: v[rows] for k, v in columns.items()}, len(valid), strict=False)
    verdicts[valid] = results["verdict"]
    return verdicts
