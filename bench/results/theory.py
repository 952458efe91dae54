"""What a result records of its problem and methods. One that lacks the record is recognised by their names."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from momentumscan import methods, problems
from momentumscan.bench.core.attrs import MethodRecord, ProblemRecord
from momentumscan.bench.planning.parameters import STEPS, curvature_formulas
from momentumscan.bench.planning.resolve import built_in_name, find_methods
from momentumscan.methods.formula import evaluate_formula


def method_record(runs: pd.DataFrame, method: str) -> MethodRecord:
    recorded: dict[str, MethodRecord] = runs.attrs.get("method_records", {})
    if method in recorded:
        return recorded[method]
    name = str(method).partition("#")[0]
    if name in methods.BUILT_IN or name.startswith("optax."):
        (found,) = find_methods(name)
        return {"built_in": built_in_name(found), "tunable": [*(found.defaults or ()), *STEPS], "theory": found.theory}
    return {"built_in": None, "tunable": [*STEPS, "beta"], "theory": {"family": {}, "textbook": {}, "guarantees": []}}


def followers(runs: pd.DataFrame, method: str) -> set[str]:
    """Return the method's parameters that followed a rule, and so were not scanned."""
    return set(runs.attrs.get("rules", {}).get(method, ())) - set(runs.attrs.get("axes", ()))


def problem_record(runs: pd.DataFrame) -> ProblemRecord:
    """Return the record of the first row's problem, with μ and L where they follow `kappa` or nothing."""
    name = str(runs["problem"].iloc[0]) if "problem" in runs and len(runs) else runs.attrs.get("problem")
    if "problem_record" in runs.attrs and name == runs.attrs["problem"]:
        record: ProblemRecord = runs.attrs["problem_record"]
        return record
    if name not in problems.BUILT_IN:
        return {"function_class": None, "curvature": {}}
    known = problems.BUILT_IN[name]()
    by_name = runs.attrs.get("request", {}).get("problem") == name  # else it may be any function of that name
    kind = None if known.function_class == "quadratic" and not by_name else known.function_class
    return {"function_class": kind, "curvature": curvature_formulas(known)}


def curvature(runs: pd.DataFrame) -> tuple[ArrayLike | None, ArrayLike | None]:
    """Return μ and L for a result's rows: each a number, an array, or None if it is unknown."""

    def find(name: str) -> ArrayLike | None:
        if name in runs:
            return np.asarray(runs[name])
        if "problem" in runs and runs["problem"].nunique() > 1:
            return None
        if runs.attrs.get(name) is not None or "kappa" not in runs:
            constant: float | None = runs.attrs.get(name)
            return constant
        formula = problem_record(runs)["curvature"].get(name)
        return None if formula is None else evaluate_formula(formula, {"kappa": runs["kappa"].to_numpy(float)})

    return find("mu"), find("L")


class Variables(Mapping[str, ArrayLike]):
    """A table's columns with μ and L, as formulas read them."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self._runs = runs
        self.known = {name: it for name, it in zip(("mu", "L"), curvature(runs), strict=True) if it is not None}

    def __getitem__(self, name: str) -> ArrayLike:
        if name not in self.known:
            column = self._runs[name]
            numeric = column.dtype.kind in "iuf"
            self.known[name] = column.to_numpy(float, na_value=np.nan) if numeric else np.asarray(column, object)
        return self.known[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.known, *self._runs]))

    def __len__(self) -> int:
        return sum(1 for _ in self)
