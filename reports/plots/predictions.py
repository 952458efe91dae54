"""Evaluate each row's recorded theory."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from momentumscan.bench.core.attrs import MethodRecord
from momentumscan.bench.regions.worst_case.recorded import decide_recorded_rows
from momentumscan.bench.regions.worst_case.verdicts import UNKNOWN, Verdict
from momentumscan.bench.results.theory import FormulaVariables, get_method_record
from momentumscan.methods import BUILT_IN, theory
from momentumscan.methods.formula import evaluate_formula
from momentumscan.methods.method import Theory


class MethodRows(NamedTuple):
    """The rows of one method, as arguments of its theory. A value that they lack raises KeyError."""

    record: MethodRecord
    values: FormulaVariables
    row_count: int

    @property
    def recorded_theory(self) -> Theory:
        return self.record["theory"]

    def decide_verdicts(self) -> np.ndarray:
        return decide_recorded_rows(self.record, self.values, np.ones(self.row_count, bool))

    def evaluate_family(self) -> list[np.ndarray]:
        family = self.recorded_theory["family"]
        return [evaluate_formula(family[name], self.values) for name in ("step", "beta", "lookahead")]


def is_heavy_ball(recorded: Theory) -> bool:
    return recorded["family"] == BUILT_IN["heavy_ball"].theory["family"]


def _make_method_rows(rows: pd.DataFrame, method: str) -> MethodRows:
    values = FormulaVariables(rows)
    if "step" not in rows and "step_scale" in rows:
        if "L" not in values:  # stability depends on ηL alone
            values.known = {"L": 1.0}
        values.known["step"] = np.divide(values["step_scale"], values["L"])
    return MethodRows(get_method_record(rows, method), values, len(rows))


def predict(rows: pd.DataFrame, function: Callable[[MethodRows], ArrayLike]) -> np.ndarray:
    """Return the value of `function` for each row, or NaN where the theory lacks an argument."""
    results = np.full(len(rows), np.nan)
    codes, methods = pd.factorize(rows["method"]) if "method" in rows else (None, ())
    for code, method in enumerate(methods):
        mask = slice(None) if len(methods) == 1 else codes == code
        with suppress(KeyError), np.errstate(all="ignore"):
            results[mask] = function(_make_method_rows(rows[mask], method))
    return results


def is_unstable(rows: MethodRows) -> Any:
    """Whether a tuning is unstable on quadratics. The boundary counts as unstable, and a step of 0 as stable."""
    (step, beta, gamma), L = rows.evaluate_family(), rows.values["L"]
    unstable = ~theory.stable("momentum", step * (1 + 1e-12), beta, L, gamma) & (step > 0)
    return unstable & np.isfinite(np.add(L, step))


def compute_rate(rows: MethodRows) -> Any:
    step, beta, gamma = rows.evaluate_family()
    return theory.rate("momentum", step, beta, rows.values["mu"], rows.values["L"], gamma)


def always_converges(rows: MethodRows) -> Any:
    """Whether a tuning converges on every function, by its worst-case verdict or else by a stated guarantee."""
    covered = []
    for guarantee in rows.recorded_theory["guarantees"]:
        with suppress(KeyError):
            covered.append(evaluate_formula(guarantee["covers"], rows.values))
    verdict = rows.decide_verdicts()
    if not covered and (verdict == UNKNOWN).all():
        return np.nan
    return np.where(verdict == UNKNOWN, np.any(np.broadcast_arrays(False, *covered), 0), verdict == Verdict.converges)


def can_cycle(rows: MethodRows) -> Any:
    verdict = rows.decide_verdicts()
    return np.nan if (verdict == UNKNOWN).all() else verdict == Verdict.cycles
