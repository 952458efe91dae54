"""Record how a result was made."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from momentumscan.bench.core import syntax
from momentumscan.bench.core.attrs import Attrs, MethodRecord
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.outcomes import thresholds
from momentumscan.bench.planning.linear import linear_records
from momentumscan.bench.planning.parameters import curvature_formulas
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.planning.resolve import built_in_name
from momentumscan.methods.scheduled import remove_theory


def provenance(plan: Plan, verb: str = "scan", **options: object) -> Attrs:
    """Return what `attrs` says about any result of this plan."""
    problem, settings = plan.groups[0].problem, plan.settings.record()
    options |= {name: value for name, value in settings.items() if value != getattr(Settings, name, None)}
    options |= {"over": ",".join(plan.over)} if plan.over else {}
    return {
        "problem": problem.name,
        "methods": list(dict.fromkeys(group.method.name for group in plan.groups)),
        "problem_record": {"function_class": problem.function_class, "curvature": curvature_formulas(problem)},
        "method_records": _methods(plan),
        "runs": plan.runs,
        "axes": _axes(plan),
        "over": list(plan.over),
        "measured": [each.name for each in plan.schema.columns],
        "metrics": list(plan.settings.measures.metrics),
        "every": list(dict.fromkeys(group.program.dynamics.reported_every for group in plan.groups)),
        "rules": _rules(plan),
        "notes": list(dict.fromkeys(note for group in plan.groups for note in group.problem.notes)),
        "mu": _constant(plan, "mu"),
        "L": _constant(plan, "L"),
        "minimum": _constant(plan, "minimum"),
        "settings": settings,
        "thresholds": dict(thresholds.RECORD),
        "request": plan.request.copy(),
        "command": syntax.format_command(verb, plan.request, options),
        "device": plan.settings.device_name(),
        "versions": dict(versions()),
    }


def _methods(plan: Plan) -> dict[str, MethodRecord]:
    records: dict[str, MethodRecord] = {}
    labelled = {name for group in plan.groups for name in group.labels}
    for name in dict.fromkeys(group.method.name for group in plan.groups):
        groups = [group for group in plan.groups if group.method.name == name]
        method, tunable = groups[0].method, list(dict.fromkeys(each for group in groups for each in group.tunable))
        if labelled.intersection(tunable):  # no formula can be read from a column of labels
            records[name] = {"built_in": None, "tunable": tunable, "theory": remove_theory(method).theory}
            continue
        records[name] = {"built_in": built_in_name(method), "tunable": tunable, "theory": deepcopy(method.theory)}
        if not method.family and (linear := linear_records(groups)):
            records[name]["linear"] = linear
    return records


def _axes(plan: Plan) -> dict[str, int]:
    """Return the length of each keyword that has several values."""
    lengths: dict[str, int] = {}
    for group in plan.groups:
        for axis, size in zip(group.axes, group.grid.shape, strict=True):
            lengths |= dict.fromkeys(axis.names, size if axis.positions is None else axis.length)
    order = [*plan.request["axes"], *lengths]
    return {name: lengths[name] for name in order if lengths.get(name, 1) > 1}


def _rules(plan: Plan) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, dict[str, None]]] = {}
    for group in plan.groups:
        for name, text in group.rules.items():
            found.setdefault(group.method.name, {}).setdefault(name, {})[text] = None
    return {method: {name: " or ".join(texts) for name, texts in own.items()} for method, own in found.items()}


def _constant(plan: Plan, name: str) -> float | None:
    """Return μ, L or f* if all runs share it."""
    values: set[float] = set()
    for grid in (group.grid for group in plan.groups):
        if name not in grid or any(grid.shape[axis] > 1 for axis in grid.follows(name)):
            return None
        values.add(float(grid.first(name)))
    return values.pop() if len(values) == 1 else None


@cache
def versions() -> Mapping[str, str]:
    def installed(name: str) -> str:
        try:
            return version(name)
        except PackageNotFoundError:
            return "not installed"

    return {name: installed(name) for name in ("momentumscan", "jax", "jaxlib", "optax", "numpy", "pandas")}
