"""The intervals of starts from which a method fails, in one dimension."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core import syntax
from momentumscan.bench.core.grid import volume
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.validation import WrongDimension, check_limit, to_float
from momentumscan.bench.outcomes import Outcome
from momentumscan.bench.planning.plan import Plan, make_plan
from momentumscan.bench.planning.resolve import MethodLike, ProblemLike
from momentumscan.bench.regions.edges import FAILING, parameters_beside, require_range
from momentumscan.bench.regions.intervals import Intervals, find_intervals
from momentumscan.bench.results.provenance import provenance
from momentumscan.bench.results.table import Layout, join, outcomes

RESOLUTION = 100_001
PRECISION = 1e-12  # of the edges, relative to the range
BUDGET = 200_000
MAX_PARAMETER_SETS = 10**6  # each is described in `attrs`
LENGTHS = {
    "converged_length": [Outcome.converged.value],
    "failing_length": FAILING,
    "undecided_length": [Outcome.undecided.value],
}


def failure_strip(
    problem: ProblemLike,
    method: MethodLike,
    /,
    *,
    start: Sequence[float | Fraction] = (-5, 5),
    resolution: int = RESOLUTION,
    edge_error: float | None = None,
    every: bool = False,
    exact: bool = False,
    budget: int = BUDGET,
    tol: float = Settings.tol,
    max_iter: int = Settings.max_iter,
    device: str = Settings.device,
    **axes: object,
) -> pd.DataFrame:
    """Return a row for each interval of starts that fails: `low`, `high`, `length`, `outcome` and `period`.

    Args:
        start: The range of starts, (low, high).
        resolution: The number of evenly spaced starts that are run before the edges are narrowed. An interval
            that is narrower than their spacing, `attrs["could_miss"]`, may be missed.
        edge_error: The width to which each edge is narrowed, by default 10⁻¹² of the range.
        every: Whether to list the converged and the undecided intervals too.
        exact: Whether to prove the intervals in rational arithmetic, for one constant-parameter method with one
            set of parameters on a piecewise quadratic. What is not proved is undecided.
        budget: The work that a proof may take, in steps of one interval.

    The other arguments are those of `scan`. `attrs["sets"]` has the converged, failing and undecided length of
    each parameter set, and `attrs["failing_length"]` and so on are their sums.

    >>> failure_strip("lrp", "heavy_ball", start=(3.1, 4))[["low", "high"]].round(9).values.tolist()
    [[3.1, 3.4633256]]
    """
    low, high = require_range("start", start)
    check_limit("resolution", to_float("resolution", resolution), "whole [2, 1e7]")
    check_limit("every", every, (True, False))  # in scan it is a number of steps
    check_limit("budget", to_float("budget", budget), "whole [1, 1e8]")
    precision = PRECISION * (high - low) if edge_error is None else to_float("edge_error", edge_error)
    check_limit("edge_error", precision, "[0, inf)")
    plan = _plan_strip(problem, method, axes, low, Settings(tol, max_iter, device))
    options: dict[str, Any] = {"resolution": int(resolution)} if resolution != RESOLUTION else {}
    options |= {} if edge_error is None else {"edge_error": precision}
    if exact:
        from momentumscan.bench.regions.exact.proof import prove_intervals

        proved, extra_attrs = prove_intervals(plan, axes, start, int(budget))
        partitions, options = [proved], {"budget": int(budget)} if budget != BUDGET else {}
    else:
        scanned = [find_intervals(group, low, high, int(resolution), precision) for group in plan.groups]
        partitions = [intervals for intervals, _ in scanned]
        spacing = (high - low) / (int(resolution) - 1)
        extra_attrs = {"could_miss": spacing, "edge_error": max(error for _, error in scanned)}

    layout = Layout(plan)
    sets = _summarise_sets(plan, layout, partitions)
    if exact:
        sets[0] |= extra_attrs.pop("lengths")
    if not every:
        partitions = [Intervals(*(column[np.isin(each.outcome, FAILING)] for column in each)) for each in partitions]
    table = _build_table(plan, layout, partitions)
    totals = {name: sum(each[name] for each in sets) for name in LENGTHS}
    options |= {name: True for name, given in (("exact", exact), ("every", every)) if given}
    # The plan has a single start, so record the range in its place.
    texts = plan.request["axes"] | {"start": ":".join(str(syntax.format_axis_value("start", end)) for end in start)}
    table.attrs = provenance(replace(plan, request={**plan.request, "axes": texts}), "strip", **options)
    del table.attrs["runs"]
    table.attrs |= extra_attrs | totals | {"start": [low, high], "sets": sets, "exact": bool(exact)}
    return table


def _plan_strip(
    problem: ProblemLike, method: MethodLike, axes: Mapping[str, Any], start: float, settings: Settings
) -> Plan:
    for name in {"dtype", "over", "configs", "start_0"} & set(axes):
        raise ValueError(f"failure_strip takes no {name}: remove it")
    try:
        plan = make_plan(problem, method, {**axes, "start": start}, settings)
    except WrongDimension:
        raise ValueError("problem must have one dimension for failure_strip: for more, use basins") from None
    if plan.runs > MAX_PARAMETER_SETS:
        raise ValueError(f"the strip has {plan.runs:,} parameter sets: pass at most {MAX_PARAMETER_SETS:,}")
    plan.reserve({"low", "high", "length", *LENGTHS}, "the strip")
    return plan


def _build_table(plan: Plan, layout: Layout, partitions: list[Intervals]) -> pd.DataFrame:
    tables, ranks = [], []
    for group, part in zip(plan.groups, partitions, strict=True):
        columns = {"low": part.low, "high": part.high, "length": part.high - part.low}
        columns["outcome"] = outcomes(part.outcome.astype(np.int8))
        columns["period"] = pd.arrays.IntegerArray(part.period.astype(np.int32), part.outcome != Outcome.cycle.value)
        tables.append(pd.DataFrame(parameters_beside(layout, group, "start", part.cell) | columns, copy=False))
        ranks.append(group.rank(group.grid.locate(part.cell)))
    return join(plan, tables, ranks)


def _summarise_sets(plan: Plan, layout: Layout, partitions: list[Intervals]) -> list[dict[str, Any]]:
    """Describe each parameter set, since one that never fails has no row."""
    tables = []
    for group, part in zip(plan.groups, partitions, strict=True):
        cells = np.arange(volume(group.grid.whole))
        lengths = {
            name: np.bincount(part.cell, (part.high - part.low) * np.isin(part.outcome, codes), len(cells))
            for name, codes in LENGTHS.items()
        }
        tables.append(pd.DataFrame(parameters_beside(layout, group, "start", cells) | lengths))
    rows = join(plan, tables).to_dict("records")
    return [{name: value for name, value in row.items() if not pd.isna(value)} for row in rows]
