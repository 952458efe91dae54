"""A group's method as matrices, for the theory of linear methods."""

from collections.abc import Sequence
from copy import deepcopy

import jax

from momentumscan.bench.core.attrs import LinearRecord
from momentumscan.bench.dynamics.cache import get_or_create
from momentumscan.bench.dynamics.linear import LinearMethod, NotLinear, extract_linear_method
from momentumscan.bench.planning.group import Group


def get_variable_names(group: Group) -> list[str]:
    """Return the parameters that the matrices may depend on: those that a run reads and a result row records."""
    return [name for name in group.program.used_types if name in (*group.columns, "mu", "L")]


def get_linear_method(group: Group) -> LinearMethod:
    """Return the matrices, or raise `NotLinear`."""

    def try_extract() -> LinearMethod | str:
        try:
            return extract_linear_method(group.method, group.grid.fixed, get_variable_names(group))
        except NotLinear as reason:
            return str(reason)

    result = get_or_create(("linear", group.program.analysis.fingerprint, *get_variable_names(group)), try_extract)
    if isinstance(result, str):
        raise NotLinear(result)
    return result


def make_linear_records(groups: Sequence[Group]) -> list[LinearRecord]:
    """Return the matrices of one method's groups for `attrs`, so that theory can be applied without the method."""
    grid, space = groups[0].grid, groups[0].program.dynamics.space
    # The matrices are extracted on a vector, and a method may treat a pytree or a matrix differently.
    is_vector = jax.tree_util.treedef_is_leaf(space.tree) and len(space.shapes[0]) < 2
    if not (is_vector and "mu" in grid and "L" in grid) or groups[0].problem.prox:
        return []
    statics = [{name: each.grid.fixed[name] for name in each.tunable if name in each.grid.fixed} for each in groups]
    differing = [name for a in statics for name in a if any(b.get(name) != a[name] for b in statics)]
    records: list[LinearRecord] = []
    for group, values in zip(groups, statics, strict=True):
        try:
            matrices: list[object] = deepcopy(list(get_linear_method(group)[:4]))
        except NotLinear:
            matrices = []
        condition = {name: values.get(name) for name in differing if name in values or name not in group.columns}
        if (record := LinearRecord(where=condition, matrices=matrices)) not in records:
            records.append(record)
    return records if any(record["matrices"] for record in records) else []
