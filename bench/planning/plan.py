"""Check a request and turn it into groups of runs, before anything is compiled."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from momentumscan.bench.core import syntax
from momentumscan.bench.core.attrs import Request
from momentumscan.bench.core.columns import COORDINATE, POINTS, Schema, point_of
from momentumscan.bench.core.grid import volume
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.core.validation import check_limit, make_unknown_error
from momentumscan.bench.dynamics.dynamics import NOISE
from momentumscan.bench.planning.axes import MOST_GROUPS, make_axes, split_static
from momentumscan.bench.planning.configs import Configs, Source, spell_out
from momentumscan.bench.planning.group import Group, NeedsPlainValue, reduces
from momentumscan.bench.planning.labels import label_axis, with_schedule_arguments
from momentumscan.bench.planning.parameters import Signature, shape_setting
from momentumscan.bench.planning.resolve import MethodLike, ProblemLike, find_methods, find_metric, problem_maker
from momentumscan.problems import Problem


@dataclass(frozen=True, eq=False)
class Plan:
    groups: Sequence[Group]
    settings: Settings
    over: Sequence[str]
    request: Request

    @property
    def schema(self) -> Schema:
        return self.groups[0].schema

    @property
    def runs(self) -> int:
        return sum(volume(group.grid.whole) for group in self.groups)

    @property
    def rows(self) -> int:
        return sum(volume(group.grid.whole[: group.row_axes]) for group in self.groups)

    def reserve(self, columns: Collection[str], result: str) -> None:
        """Refuse a parameter that is named like one of the columns that a result adds."""
        for name in set(columns).intersection(name for group in self.groups for name in group.columns):
            raise ValueError(f"the parameter {name} clashes with a column of {result}: rename it")


def make_plan(
    problem: ProblemLike,
    method: MethodLike,
    axes: Mapping[str, Any],
    settings: Settings,
    over: str | Sequence[str] | None = None,
    configs: Source | None = None,
) -> Plan:
    over = [str(over)] if np.isscalar(over) else list(over or ())
    metrics = settings.measures.metrics
    found = {name: find_metric(name, metric) for name, metric in metrics.items()}
    settings = replace(settings, measures=replace(settings.measures, metrics=found))
    with settings.context():
        methods = find_methods(method)
        table, maker = Configs(configs, [each.name for each in methods], metrics), problem_maker(problem)
        given = table.values(shape_setting(maker)) | dict(axes)
        make = bound_maker(maker, given, table.values(table.names))
        shapes = {name: given[name] for name in make.axes}
        example = make(**next(split_static(make_axes(shapes, (), make.axes)))[0])
        stated = {"mu", "L", "n_rows", "data", *example.constants, *make.axes}
        for at, each in enumerate(methods):
            names = {*stated, *Signature(example, each).names}
            methods[at] = with_schedule_arguments(each, table.values(each.schedules) | given, names)
        signatures = [Signature(example, each) for each in methods]
        known = {*make.axes, *(name for signature in signatures for name in signature.names)}
        chosen = [table.columns(each.name, known, axes) for each in methods]
        given = {name: column for columns in chosen for name, column in columns.items()} | given
        over = spell_out(over, chosen)
        _check_names(given, axes, over, signatures, make.axes)
        groups = []
        for signature, together in zip(signatures, chosen, strict=True):
            mine = {
                name: together.get(name, value) for name, value in given.items() if name in together or name in axes
            }
            own = _own(mine, signature, signatures, make.axes)
            for group in _groups(make, signature, own, together, over, settings):
                table.check_derived_columns(group, together)
                groups.append(group)
    _check_all_read(given, groups)
    if len({group.schema for group in groups}) > 1:
        raise ValueError("final=True needs points of one size, so scan one size at a time")
    request = syntax.format_request(problem, method, axes, configs)
    if metrics:
        request["metrics"] = {name: metric if isinstance(metric, str) else None for name, metric in metrics.items()}
    return Plan(groups, settings, over, request)


@dataclass
class _Maker:
    """Makes the problem for each value of the axes that set its shape."""

    make: Callable[..., Problem]
    axes: set[str]

    def __call__(self, **shape: object) -> Problem:
        return self.make(**shape)


def bound_maker(maker: Callable[..., Problem], given: dict[str, Any], columns: Mapping[str, Any]) -> _Maker:
    """Remove from `given` the arguments, such as data, that make the problem and are no axes."""
    taken = get_arguments(maker)
    axes = shape_setting(maker) & set(given)
    whole = {name: given.pop(name) for name in taken if name in given and name not in axes}
    for name, argument in taken.items():
        if argument.default is argument.empty and name not in whole and name not in axes:
            raise ValueError(f"{maker.__name__} needs {name}=")
    data = {"data": given.pop("data")} if not taken and not isinstance(given.get("data", ""), str) else {}

    @cache
    def make(**shape: object) -> Problem:
        for name, value in shape.items():
            is_switch = get_arguments(maker)[name].annotation in (bool, "bool")
            check_limit(name, value, (True, False) if is_switch else "whole [0, inf)")
        made = maker(**whole, **shape)
        if data and (made.data is not None or "data" not in get_arguments(made.value)):
            raise ValueError(f"{made.name} {'takes no data' if made.data is None else 'has its data already'}")
        return replace(made.with_axes(made, {**columns, **given}) if made.with_axes else made, **data)

    return _Maker(make, axes)


def _check_names(
    given: Mapping[str, Any],
    keywords: Collection[str],
    over: Sequence[str],
    signatures: list[Signature],
    shapes: set[str],
) -> None:
    known = [*shapes, *(name for signature in signatures for name in signature.names)]
    for name in given:
        if name not in shapes and not any(signature.takes(name) for signature in signatures):
            raise make_unknown_error(
                "parameter" if name in keywords else "parameter in configs (drop other columns),", name, known
            )
    scanned = [*given, *(match[1] for name in given if (match := COORDINATE.fullmatch(name))), "start"]
    for name in over:
        if name not in scanned:
            raise make_unknown_error("axis in over=,", name, scanned)


def _own(given: Mapping[str, Any], signature: Signature, everyone: list[Signature], shapes: set[str]) -> dict[str, Any]:
    """Return the keywords that this method has. In a mixed scan `learning_rate` is optax's, and `step` the others'."""
    own = {name: value for name, value in given.items() if name in shapes or signature.takes(name)}
    if signature.method.optax and "learning_rate" in own and not all(other.method.optax for other in everyone):
        own = {name: value for name, value in own.items() if name not in ("step", "step_scale")}
    return own


def _groups(
    make: _Maker,
    signature: Signature,
    given: Mapping[str, Any],
    together: Mapping[str, Any],
    over: Sequence[str],
    settings: Settings,
) -> list[Group]:
    given = {
        name: label_axis(signature.method, name, value) if signature.tunes(name) else value
        for name, value in given.items()
    }

    def build(static: set[str]) -> Iterator[Group]:
        axes = make_axes(given, [name for name in together if name in given], static)
        pieces = list(itertools.islice(split_static(axes), MOST_GROUPS + 1))
        if len(pieces) > MOST_GROUPS:
            raise ValueError(f"the static axes ({', '.join(pieces[0][0])}) have over {MOST_GROUPS} combinations")
        for axis, piece in zip(axes, pieces[0][1], strict=True):
            if not reduces(axis.names, over):
                continue
            if rest := [name for name, it in axis.columns.items() if not reduces([name], over) and _varies(it)]:
                raise ValueError(f"over= reduces configs as a whole: name {', '.join(rest)} too, or just configs")
            if piece.positions is not None and len(piece.positions) < axis.length:
                raise ValueError(f"over= cannot reduce {', '.join(axis.names)}, whose values are compiled apart")
        for fixed, numeric in pieces:
            own = Signature(make(**{name: fixed[name] for name in make.axes}), signature.method)
            yield Group.build(own, fixed, numeric, list(given), over, make.axes, settings)

    for static in _ever_more_static(signature, given):
        try:
            return list(build(signature.static | make.axes | static))
        except NeedsPlainValue as error:
            failure = error
    raise failure


def _ever_more_static(signature: Signature, given: Mapping[str, Any]) -> Iterator[set[str]]:
    """Yield ever more parameters to compile in, until the code can be traced: none, single values, optax's axes.

    Users cannot annotate optax's arguments as int. Axes of whole numbers, such as a length of warm-up, are tried first.
    """
    yield set()
    yield (single := {name for name, value in given.items() if np.isscalar(value) and name not in POINTS})
    if signature.method.optax:
        axes = make_axes({name: it for name, it in given.items() if signature.tunes(name)}, (), ())
        own = {name: it for axis in axes for name, it in axis.columns.items() if isinstance(it, np.ndarray)}
        for names in dict.fromkeys([tuple(name for name in own if not (own[name] % 1).any()), tuple(own)]):
            if set(names) - single and math.prod(len(own[name]) for name in names) <= MOST_GROUPS:
                yield single | set(names)


def _varies(column: Sequence[object] | np.ndarray) -> bool:
    return any(np.any(value != column[0]) for value in column)


def _check_all_read(given: Mapping[str, Any], groups: Sequence[Group]) -> None:
    """A method with no list of parameters takes any keyword, so a misspelt one shows only by going unread."""
    used, listed = set(), set()
    for group in groups:
        signature = Signature(group.problem, group.method)
        used |= {*signature.defaults, *group.program.analysis.used_parameters, *group.problem.constants}
        used |= {name for rule in group.grid.rules.values() for name in rule.arguments}
        listed |= set(signature.names)
    if any(group.method.defaults is None for group in groups):
        used |= listed
        for name in given:
            if name not in used and not point_of(name) and any(name in g.grid.tables for g in groups):
                raise make_unknown_error("parameter", name, sorted(name for name in used if name.isidentifier()))
    elif "seed" in given and "seed" not in used and not set(NOISE) & set(given):
        raise ValueError("seed has no effect without noise=, relative_noise=, batch_size=, or a start that names it")
