"""The distinct attractors of a scan, and the starts that go to each."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import parameters_of, point_of
from momentumscan.bench.core.memory import require_room
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.threads import interruptible
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.outcomes import Outcome
from momentumscan.bench.planning.configs import Source
from momentumscan.bench.planning.plan import Plan, make_plan
from momentumscan.bench.planning.resolve import MethodLike, ProblemLike
from momentumscan.bench.regions.orbits import Orbits
from momentumscan.bench.results.provenance import provenance
from momentumscan.bench.results.table import Layout, join


class _AssignedRuns(NamedTuple):
    """One group's runs, with each run's parameter set and attractor. `ids` are unique across the sets."""

    runs: pd.DataFrame
    set_ids: np.ndarray
    ids: np.ndarray
    orbits: Orbits


def basins(
    problem: ProblemLike,
    method: MethodLike,
    /,
    *,
    tol: float = Settings.tol,
    max_iter: int = Settings.max_iter,
    device: str = Settings.device,
    configs: Source | None = None,
    **axes: object,
) -> pd.DataFrame:
    """Return the rows of `scan` with one more column, `attractor`, numbered as in `attractors`.

    The arguments are those of `scan`.

    >>> basins("lrp", "heavy_ball", start=[3.0, 3.3, 1.0]).attractor.tolist()
    [0, 1, 1]
    """
    plan = _make_checked_plan(problem, method, axes, Settings(tol, max_iter, device), configs)
    table = join(plan, [each.runs for each in _assign_attractors(plan)])
    table.attrs = provenance(plan)
    return table


def attractors(
    problem: ProblemLike,
    method: MethodLike,
    /,
    *,
    tol: float = Settings.tol,
    max_iter: int = Settings.max_iter,
    device: str = Settings.device,
    configs: Source | None = None,
    **axes: object,
) -> pd.DataFrame:
    """Return a row for each distinct attractor of each parameter set. The arguments are those of `scan`.

    After the parameters come `attractor` (from 0 in each set), `outcome`, `period`, `points`, `runs` and `share`.
    `points` is the limit, or one period of the cycle from its largest point. The diverged runs share a row without
    points, as do the chaotic ones. Rows with no `attractor` count runs that are undecided or sensitive to rounding.

    >>> attractors("lrp", "heavy_ball", start=[3.0, 3.3, 1.0]).runs.tolist()
    [1, 2]
    """
    plan = _make_checked_plan(problem, method, axes, Settings(tol, max_iter, device), configs)
    tables, ranks = [], []
    for group, (runs, set_ids, ids, orbits) in zip(plan.groups, _assign_attractors(plan), strict=True):
        order = np.argsort(orbits.tolerance, kind="stable")
        _, first, counts = np.unique(ids[order], return_index=True, return_counts=True)
        first = order[first]
        table = runs.iloc[first][[*_get_set_columns(runs), "attractor", "outcome", "period"]].reset_index(drop=True)
        table["points"] = pd.Series([orbits.get_points(run) for run in first], dtype=object)
        tables.append(table.assign(runs=counts, share=counts / np.bincount(set_ids)[set_ids[first]]))
        first_runs = np.unique(set_ids, return_index=True)[1]
        ranks.append(group.rank(group.grid.locate(first_runs[set_ids[first]])))
    table = join(plan, tables, ranks)
    table.attrs = provenance(plan)
    return table


def _make_checked_plan(
    problem: ProblemLike, method: MethodLike, axes: dict[str, Any], settings: Settings, configs: Source | None
) -> Plan:
    for name in {"dtype", "over", "out"} & set(axes):
        raise ValueError(f"attractors and basins keep every run in memory, in float64, and take no {name}: remove it")
    plan = make_plan(problem, method, axes, settings, configs=configs)
    plan.reserve({"attractor", "points", "share"}, "the result")
    dim = max(group.program.dynamics.space.dim for group in plan.groups)
    require_room(plan.runs * (256 + 32 * dim), f"the attractors of {plan.runs:,} runs", "scan fewer starts")
    return plan


@interruptible
def _assign_attractors(plan: Plan) -> list[_AssignedRuns]:
    layout, assigned = Layout(plan), []
    for group in plan.groups:
        results = GroupRunner(group).label(group.grid.whole)
        runs, orbits = layout.table(group, group.grid.whole, results), Orbits(group, results)
        varying = [name for name in _get_set_columns(runs) if name in group.columns and group.grid.follows(name)]
        set_ids = _number_rows([np.zeros(len(runs)), *(runs[name] for name in varying)], sort=False)
        unassigned = orbits.unresolved | (results["outcome"] == Outcome.undecided.value)
        ids = _number_rows([set_ids, unassigned, results["outcome"], results["period"]], sort=True)
        for feature in orbits.features.T:
            ids = _split_by_overlap(ids, feature, orbits.tolerance)
        numbers = ids - pd.Series(ids).groupby(set_ids).transform("min").to_numpy()
        runs["attractor"] = pd.arrays.IntegerArray(numbers, unassigned)
        assigned.append(_AssignedRuns(runs, set_ids, ids, orbits))
    return assigned


def _get_set_columns(runs: pd.DataFrame) -> list[str]:
    return [name for name in parameters_of(runs) if not point_of(name)]


def _number_rows(columns: list[Any], *, sort: bool) -> np.ndarray:
    """Return an index for each distinct row, in sorted order or in order of first appearance."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return np.asarray(table.groupby(list(table), sort=sort, dropna=False, observed=True).ngroup())


def _split_by_overlap(ids: np.ndarray, features: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Split each id into the connected components of the intervals feature ± tolerance, and renumber them."""
    order = np.lexsort((features - tolerance, ids))
    upper = pd.Series((features + tolerance)[order]).groupby(ids[order]).cummax().to_numpy()
    is_first = (np.diff(ids[order]) > 0) | ((features - tolerance)[order][1:] > upper[:-1])
    new_ids = np.empty_like(ids)
    new_ids[order] = np.append(0, np.cumsum(is_first))
    return new_ids
