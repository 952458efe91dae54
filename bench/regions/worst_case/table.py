"""`worst_case`: a table with the verdict of each tuning."""

import time
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core import syntax
from momentumscan.bench.core.columns import Results, point_of
from momentumscan.bench.core.grid import mesh, volume
from momentumscan.bench.core.memory import require_room, row_bytes
from momentumscan.bench.core.progress import progress_bar
from momentumscan.bench.planning.configs import Source
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.linear import linear_method
from momentumscan.bench.planning.resolve import MethodLike
from momentumscan.bench.regions.exact.values import ExactValues
from momentumscan.bench.regions.worst_case.batches import decide_in_batches
from momentumscan.bench.regions.worst_case.certificate import Certificate, ExactTransfer, certify_verdict
from momentumscan.bench.regions.worst_case.request import COLUMNS, explain_not_linear, get_tuning_values, plan_tunings
from momentumscan.bench.regions.worst_case.transfer import compute_exact_transfer
from momentumscan.bench.regions.worst_case.verdicts import Verdict, decide_verdicts
from momentumscan.bench.results.provenance import provenance
from momentumscan.bench.results.table import Layout, join

_ATTRS_KEYS = {"problem", "problem_record", "methods", "method_records", "axes", "rules", "notes", "mu", "L", "minimum"}
_ATTRS_KEYS |= {"request", "versions"}


def worst_case(
    method: MethodLike,
    /,
    *,
    rates: bool = False,
    exact: bool = False,
    configs: Source | None = None,
    progress: bool | None = None,
    **axes: Any,
) -> pd.DataFrame:
    """Decide each tuning for every L-smooth, μ-strongly convex function, in any dimension and from any state.

    A row's `verdict` is proved: `converges` on them all, `cycles` on one with this `period`, or `unstable` on a
    quadratic. Otherwise it is `open`. `rate_quadratic` is the worst rate on quadratics.

    Args:
        method: As for `scan`. It must be linear, with constant parameters and one gradient a step.
        rates: Whether to add `rate_low` and `rate_high`, which are proved bounds on the worst rate.
        exact: Whether to check one tuning's verdict in rational arithmetic, and give `attrs["certificate"]`.
        configs: Chosen combinations, one a row.
        progress: Whether to show a bar, as for `scan`.
        **axes: `kappa`, which means μ = 1 and L = κ, or else `mu` and `L`; and the method's parameters, as for `scan`.

    >>> worst_case("heavy_ball", kappa=[17, 18]).verdict.tolist()
    ['converges', 'cycles']
    """
    plan, start_time = plan_tunings(method, axes, configs), time.perf_counter()
    fractions = ExactValues(plan, axes) if exact else None
    layout, tables, extra_attrs = Layout(plan), [], dict[str, Certificate]()
    size = plan.runs * (row_bytes(layout.dtypes.values()) + 32)
    require_room(size, f"a table of {plan.runs:,} tunings", "use fewer values, or split the call", 3)
    with progress_bar(plan.runs, progress) as advance:
        for group in plan.groups:
            get_values, count = partial(get_tuning_values, group), volume(group.grid.whole)
            with explain_not_linear(group):
                results = decide_in_batches(linear_method(group), get_values, count, bool(rates), advance)
                extra_attrs |= {"certificate": _certify_row(group, fractions, results)} if fractions else {}
            tables.append(_build_table(layout, group, results))

    table = join(plan, tables)
    table.attrs = {key: value for key, value in provenance(plan).items() if key in _ATTRS_KEYS} | extra_attrs
    table.attrs["measured"] = [name for name in COLUMNS if name in table]
    flags = {name: True for name, given in (("rates", rates), ("exact", exact)) if given}
    table.attrs["command"] = syntax.format_command("worst_case", {**plan.request, "problem": ""}, flags)
    table.attrs["seconds"] = {"run": time.perf_counter() - start_time}
    return table


def _build_table(layout: Layout, group: Group, results: Results) -> pd.DataFrame:
    parameters = layout.parameters(group, mesh(group.grid.whole))
    columns = {name: parameters[name] for name in parameters if name != "problem" and not point_of(name)} | results
    columns["period"] = pd.arrays.IntegerArray(results["period"], results["verdict"] != Verdict.cycles)
    columns["verdict"] = pd.Categorical.from_codes(results["verdict"], list(Verdict.__members__))
    return pd.DataFrame(columns, copy=False)


def _certify_row(group: Group, values: ExactValues, results: Results) -> Certificate:
    """Verify the single row of `results` exactly, and overwrite its verdict and `rate_high` with what is verified."""
    method, floats = linear_method(group), get_tuning_values(group, np.arange(1))
    exact = {name: np.array([values[name]]) for name in floats}
    try:
        (n,), (d,) = compute_exact_transfer(method, exact)
    except ArithmeticError:
        raise ValueError(f"exact mode needs fractions, but the step of {group.method.name} gives none") from None
    rate = float(results["rate_high"][0]) if "rate_high" in results else None
    transfer = ExactTransfer(n, d, values["mu"], values["L"])
    verdict, evidence = certify_verdict(transfer, decide_verdicts(method, floats), rate)
    if rate is not None:
        results["rate_high"][0] = float(Fraction(evidence.get("rate", 1))) if verdict == Verdict.converges else np.nan
    results["verdict"][0] = verdict
    fractions = {name: str(values[name]) for name in floats}
    return {"fractions": fractions, "n": list(map(str, n)), "d": list(map(str, d)), **evidence}
