"""Count the runs that contradict what has been proved about their method on their class of function."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import FAILURES
from momentumscan.bench.core.validation import check_limit
from momentumscan.bench.dynamics.dynamics import NOISE
from momentumscan.bench.regions.worst_case.recorded import decide_recorded_rows
from momentumscan.bench.regions.worst_case.verdicts import Verdict
from momentumscan.bench.results.tallies import tally
from momentumscan.bench.results.theory import Variables, method_record, problem_record
from momentumscan.methods import theory
from momentumscan.methods.formula import STRICT_RTOL, evaluate_formula
from momentumscan.methods.method import FUNCTION_CLASSES, Theory

WORST_CASE = "converges in the worst case"
_COLUMNS = {"method": str, "guarantee": str, "assumes": str, "runs": int, "contradictions": int, "undecided": int}


def guarantees(runs: pd.DataFrame, assume: str | None = None) -> pd.DataFrame:
    """Return a row for each method and guarantee that covers some runs of a scan, reduced or not.

    `runs` counts the runs covered, `contradictions` those of them that failed, and `undecided` those that reached
    `max_iter`, which contradict nothing. No guarantee covers a run with noise.

    Args:
        runs: A result of `scan`.
        assume: "quadratic", "strongly convex" or "convex". The default is the problem's `function_class`, or else
            "strongly convex" if it states μ and L.

    >>> import momentumscan as ms
    >>> guarantees(ms.scan("lrp", "heavy_ball", step=0.04, beta=[0.5, 0.9]))[["runs", "contradictions"]].values
    array([[1, 0],
           [1, 0]])
    """
    counts = tally(runs)
    if assume is not None:
        check_limit("assume", assume, FUNCTION_CLASSES)
    if "problem" in runs and len(names := runs["problem"].unique()) > 1 and not assume:
        raise ValueError(f"runs has the problems {', '.join(map(str, names))}: select one, or pass assume=")
    values, rows = Variables(runs), []
    if assume and "L" not in values:
        raise ValueError("every guarantee needs L, which these runs do not state: pass L= to the scan")
    # The guarantees that need μ > 0 check it.
    function_class = assume or problem_record(runs)["function_class"] or ("strongly convex" if "mu" in values else None)
    noiseless = _get_noiseless_rows(runs)
    for method in runs["method"].unique() if function_class in FUNCTION_CLASSES else ():
        mask = noiseless & (runs["method"] == method).to_numpy()
        record = method_record(runs, method)
        coverage = [*_evaluate_guarantees(record["theory"], values)]
        if function_class != "convex":  # the worst case assumes strong convexity
            verdicts = decide_recorded_rows(record, values, mask)
            coverage.append((WORST_CASE, "strongly convex", verdicts == Verdict.converges))
        for name, assumes, covers in coverage:
            covered = mask & covers
            if function_class in FUNCTION_CLASSES[: FUNCTION_CLASSES.index(assumes) + 1] and covered.any():
                total = counts[covered].sum()
                rows.append((method, name, assumes, total.sum(), total[list(FAILURES)].sum(), total["undecided"]))
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def _evaluate_guarantees(record: Theory, values: Variables) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield (name, assumed class, mask of covered rows) for each guarantee whose variables are all available."""
    with suppress(KeyError):
        step, beta, gamma = (evaluate_formula(record["family"][key], values) for key in ("step", "beta", "lookahead"))
        with np.errstate(all="ignore"):
            stable = theory.stable("momentum", step * (1 + STRICT_RTOL), beta * (1 + STRICT_RTOL), values["L"], gamma)
        yield "stable on quadratics", "quadratic", stable
    for guarantee in record["guarantees"]:
        with suppress(KeyError):
            yield guarantee["name"], guarantee["assumes"], evaluate_formula(guarantee["covers"], values).astype(bool)


def _get_noiseless_rows(runs: pd.DataFrame) -> np.ndarray:
    noiseless = np.ones(len(runs), bool)
    for name in NOISE:
        if name in runs:
            noiseless &= runs[name].to_numpy(float, na_value=0) == 0
        elif name in (*runs.attrs.get("request", {}).get("axes", ()), *runs.attrs.get("axes", ())):
            noiseless[:] = False  # it was reduced, so every cell may hold noisy runs
    return noiseless
