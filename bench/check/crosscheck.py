"""Check runs against optax."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.check.precision import get_max_deviation
from momentumscan.bench.core.columns import Results
from momentumscan.bench.core.grid import GridIndices
from momentumscan.bench.core.memory import check_available_memory
from momentumscan.bench.core.threads import interruptible
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.arguments import ScanArguments, parse_arguments, use_signature
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.results.provenance import make_provenance
from momentumscan.bench.results.table import Layout, join_group_tables, to_outcome_column

SAMPLE_SIZE = 64  # runs of each method that the scan command checks


@use_signature(parse_arguments, "tol", "max_iter", "device", "dtype", "metrics", "goal", "every", "configs")
def crosscheck(arguments: ScanArguments) -> pd.DataFrame:
    """Run each configuration here and in optax, and return one row a run. The arguments are those of `scan`.

    After the parameters come `deviation` (the largest relative distance between the iterates), `outcome`,
    `optax_outcome`, `sensitive` (rounding can decide this run's outcome) and `agrees`. Runs that optax has no
    counterpart for are left out, with the reason in `attrs["unchecked"]`; if that is all of them, it is an error.

    >>> bool(crosscheck("lrp", "heavy_ball", start=[3.0, 3.3]).agrees.all())
    True
    """
    plan = arguments.make_plan()
    check_available_memory(200 * plan.run_count, f"a cross-check of {plan.run_count:,} runs", "check fewer")
    table = _check_runs(plan, [np.arange(group.run_count) for group in plan.groups], None)
    if table.empty:
        raise ValueError("; ".join(table.attrs["unchecked"]))
    return table


def check_sample(plan: Plan, runs: pd.DataFrame | None = None, size: int = SAMPLE_SIZE) -> pd.DataFrame:
    """Cross-check about `size` runs of each method, with their labels in `runs` if that holds every run.

    Otherwise the same engine labels them again.
    """
    names = [group.method.name for group in plan.groups]
    numbers = [group.sample_runs(-(-size // names.count(group.method.name))) for group in plan.groups]
    return _check_runs(plan, numbers, None if plan.over else runs)


def summarise_crosscheck(table: pd.DataFrame) -> dict[str, Any]:
    """Return the figures of a cross-check, in a form that JSON can hold."""
    found = {"checked": len(table), "disagreements": 0, "sensitive": 0, "deviation": 0.0}
    found |= {"equal_iterates": 0, "equal_labels": 0}
    if len(table):
        found |= {"disagreements": int((~table["agrees"]).sum()), "sensitive": int(table["sensitive"].sum())}
        found["deviation"] = float(table["deviation"].max())
        found["equal_iterates"] = int((table["deviation"] <= get_max_deviation(table.attrs["settings"]["dtype"])).sum())
        found["equal_labels"] = int((table["outcome"] == table["optax_outcome"]).sum())
    return found | {name: table.attrs[name] for name in ("counterparts", "unchecked")}


@interruptible
def _check_runs(plan: Plan, samples: Sequence[np.ndarray], runs: pd.DataFrame | None) -> pd.DataFrame:
    from momentumscan.bench.check.compare import compare_with_reference  # optax is slow to import
    from momentumscan.bench.check.counterpart import find_counterpart, select_comparable_runs

    layout, tables, ranks, unchecked, counterparts = Layout(plan, reduced=False), [], [], [], {}
    for group, sample in zip(plan.groups, samples, strict=True):
        optimiser, numbers = find_counterpart(group), select_comparable_runs(group, sample)
        if isinstance(optimiser, str):
            unchecked.append(optimiser)
            continue
        if len(numbers) < len(sample):
            unchecked.append(f"optax has no counterpart for {group.method.name} with restarts")
        if not len(numbers):
            continue
        where = group.grid.unravel_indices(numbers)
        reported = GroupRunner(group).label_runs(numbers) if runs is None else _get_reported_labels(runs, group, where)
        found = compare_with_reference(group, optimiser, numbers, reported)
        columns = {"deviation": found.pop("deviation"), "outcome": to_outcome_column(reported["outcome"])}
        columns |= found | {"optax_outcome": to_outcome_column(found["optax_outcome"])}
        tables.append(pd.DataFrame(layout.get_parameters(group, where) | columns))
        ranks.append(group.get_row_order(where))
        counterparts[group.method.name] = optimiser.name
    table = join_group_tables(plan, tables, ranks) if tables else pd.DataFrame()
    table.attrs = make_provenance(plan, "crosscheck") | {"counterparts": counterparts}
    table.attrs["unchecked"] = list(dict.fromkeys(unchecked))
    return table


def _get_reported_labels(runs: pd.DataFrame, group: Group, where: GridIndices) -> Results:
    first = int(np.argmax((runs["method"] == group.method.name).to_numpy()))
    rows = runs.iloc[first + group.get_row_order(where)]
    counts = {name: rows[name].to_numpy(int, na_value=0) for name in ("iterations", "period")}
    return counts | {"outcome": rows["outcome"].cat.codes.to_numpy()}
