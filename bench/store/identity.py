"""The identity of a scan: what it computes and records, and nothing about the machine or the process.

Each aspect has its own digest, so that an error can name the one that changed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import jax
import numpy as np

from momentumscan.bench.core.attrs import Attrs
from momentumscan.bench.core.columns import POINTS, Results
from momentumscan.bench.core.threads import interruptible
from momentumscan.bench.dynamics.closures import get_captured_values, is_user_module
from momentumscan.bench.dynamics.graph import describe_data
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan

RULE_SAMPLE_SIZE = 1 << 16  # hashed values of a rule that is too large to cache
CALLBACK_SAMPLE_SIZE = 256  # runs that are recomputed in each group whose code calls Python


def compute_identity(plan: Plan, attrs: Attrs) -> dict[str, str]:
    hashes: dict[str, Any] = defaultdict(hashlib.sha256)

    def add(aspect: str, *values: object) -> None:
        hashes[aspect].update(repr(describe_data(values)).encode())

    add("the release of momentumscan", attrs["versions"]["momentumscan"], attrs["thresholds"])
    for name in ("tol", "max_iter", "dtype"):
        add(name, getattr(plan.settings, name))
    add("what is measured", plan.settings.measures.record(), attrs["metrics"])
    add("over", set(plan.over))
    add("the problem", attrs["problem"], attrs["problem_record"])
    add("the methods", attrs["methods"], [record["theory"] for record in attrs["method_records"].values()])
    for group in {id(group.problem.data): group for group in plan.groups}.values():
        add("the data", *jax.tree.leaves(group.program.data))
    add("the problem's mu, L or minimum", attrs["mu"], attrs["L"], attrs["minimum"])
    for group in plan.groups:
        add("the code of the problem or the method", group.program.analysis.fingerprint)
        if group.program.analysis.callbacks:
            add("the results of its callbacks", _compute_sample_results(group))
        add("the axes", group.grid.shape, group.row_axes, group.columns, group.labels)
        add("the axes", [(list(axis.names), axis.length, axis.positions) for axis in group.axes])
        for name in dict.fromkeys([*group.columns, *group.program.used_types, *POINTS]):
            if name in group.grid:
                add(f"the values of {name}", *_iterate_parameter_values(group, name))
    return {aspect: digest.hexdigest()[:32] for aspect, digest in hashes.items()}


@interruptible
def _compute_sample_results(group: Group) -> Results:
    """A callback can read any state, so only its results identify it. The device and batch size are fixed."""
    cpu_group = replace(group, settings=replace(group.settings, device="cpu"))
    runner = GroupRunner(cpu_group, runs_per_thread=CALLBACK_SAMPLE_SIZE)
    return runner.label_runs(group.sample(CALLBACK_SAMPLE_SIZE))


def _iterate_parameter_values(group: Group, name: str) -> Iterator[object]:
    grid = group.grid
    if name not in grid.rules or name in grid.tables or name in grid.fixed:
        yield grid.tables.get(name), _describe_code(grid.fixed.get(name), set())
    elif (cached := grid.cached(name)) is not None:
        yield cached
    else:
        yield grid.take(name, grid.locate(group.sample(RULE_SAMPLE_SIZE)))
        yield _describe_code(grid.rules[name].function, set())  # a sample can miss a change to a few values
        for argument in grid.rules[name].arguments:
            yield from _iterate_parameter_values(group, argument)


def _describe_code(value: object, visited: set[object]) -> object:
    """Replace each function in `value` with its bytecode and the values that it captures."""
    if isinstance(value, FunctionType) and value not in visited:
        visited.add(value)
        value = value.__code__, get_captured_values(value, is_user_module(value.__globals__.get("__name__", "")))
    elif isinstance(value, CodeType):
        value = value.co_code, value.co_names, value.co_consts
    elif isinstance(value, partial):
        value = value.func, value.args, value.keywords
    if isinstance(value, list | tuple | dict):
        return [_describe_code(item, visited) for item in (value.items() if isinstance(value, dict) else value)]
    return np.asarray(value) if isinstance(value, jax.Array) else value
