"""Check a benchmark's request, and share its axes among the problems and the methods."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from momentumscan.bench.benchmark.entry import Entry
from momentumscan.bench.core.columns import point_of
from momentumscan.bench.core.grid import Missing
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.validation import IncompatibleMethod, make_unknown_error
from momentumscan.bench.planning.axes import make_axes
from momentumscan.bench.planning.labels import Labelled, label_axis, with_schedule_arguments
from momentumscan.bench.planning.parameters import Signature, describe, problem_defaults, shape_setting
from momentumscan.bench.planning.plan import bound_maker
from momentumscan.bench.planning.resolve import MethodLike, ProblemLike, find_methods, problem_maker
from momentumscan.problems import Problem

type Problems = ProblemLike | Sequence[ProblemLike] | Mapping[str, ProblemLike]
type Ranges = Mapping[str, Mapping[str, Sequence[float]]]
type Values = dict[str, object]

MOST_ROWS = 10_000


class Row(NamedTuple):
    case: Values  # what tells its problem from others
    variant: Values  # and its method
    entry: Entry | None
    note: str | None = None  # why it has no entry


class _Made(NamedTuple):
    problem: Problem
    shown: Values
    took: set[str]  # the keywords that made it


def plan_rows(
    problems: Problems, methods: MethodLike, axes: Mapping[str, object], ranges: Ranges, settings: Settings
) -> list[Row]:
    """Return the rows, problem by problem. A pair that cannot run, as Adam on the lasso, has only a note."""
    made, found = list(_problems(problems, axes)), find_methods(methods)
    if not isinstance(ranges, Mapping):
        raise ValueError(f"ranges must be a dict such as {{'gd': {{'step': (0.1, 2)}}}}, not {ranges!r}")
    for name in set(ranges) - {method.name for method in found}:
        raise make_unknown_error("method in ranges=,", name, [method.name for method in found])
    of_problems = {name for each in made for name in (*each.took, *problem_defaults(each.problem))} | {"mu", "L"}
    rows, known = list[Row](), [name for each in made for name in each.took]
    for (problem, shown, took), method in itertools.product(made, found):
        willing = replace(method, proximal=True)  # a pair that cannot run gets rows too, so Signature must accept it
        stated = {*took, *problem.constants, *Signature(problem, willing).names, "mu", "L", "n_rows", "data"}
        signature = Signature(problem, with_schedule_arguments(willing, axes, stated))
        names = [n for n in axes if n in signature.names or (n not in of_problems and signature.takes(n))]
        known += [*signature.names, *names]
        pooled = {name: axes[name] for name in names if name == "seed" or point_of(name)}
        apart = {name: axes[name] for name in names if name not in pooled}
        apart |= {name: label_axis(method, name, it) for name, it in apart.items() if signature.tunes(name)}
        for values, labels in _combinations(apart, signature.static, MOST_ROWS - len(rows)):
            case = shown | {name: label for name, label in labels.items() if not signature.tunes(name)}
            variant = {"method": method.name} | {name: label for name, label in labels.items() if name not in case}
            try:
                entry = Entry(problem, method, values | pooled, ranges.get(method.name, {}), settings)
                rows.append(Row(case, variant, entry))
            except (IncompatibleMethod, Missing) as reason:
                if isinstance(reason, Missing) and reason.name not in ("mu", "L", "L_max"):
                    raise
                rows.append(Row(case, variant, None, str(reason)))
    if not any(row.entry for row in rows):
        raise ValueError(rows[0].note)
    for name in set(axes) - set(known):
        raise make_unknown_error("parameter", name, known)
    return rows


def _problems(problems: Problems, axes: Mapping[str, object]) -> Iterator[_Made]:
    """Make each problem once, since that may read a file and solve for the minimum."""
    listed = problems if isinstance(problems, list | tuple) else [problems]
    labelled = list(problems.items()) if isinstance(problems, Mapping) else [(None, each) for each in listed]
    if not labelled:
        raise ValueError("the list of problems is empty")
    seen = Counter[str]()
    for label, each in labelled:
        rest = dict(axes)
        make = bound_maker(maker := problem_maker(each), rest, {})
        shapes = {name: value for name, value in axes.items() if name in shape_setting(maker)}
        for at, (values, shown) in enumerate(_combinations(shapes, shapes)):
            problem = make(**values)
            name = str(problem.name if label is None else label)
            seen[name] += not at
            name += f"#{seen[name]}" * (seen[name] > 1)
            yield _Made(problem, {"problem": name} | shown, {*shapes, *(set(axes) - set(rest))})


def _combinations(
    axes: Mapping[str, object], static: Collection[str] = (), most: int = MOST_ROWS
) -> Iterator[tuple[Values, Values]]:
    """Yield each combination of values, and what a table shows of it."""
    columns = [column for axis in make_axes(axes, (), static) for column in axis.columns.values()]
    if math.prod(map(len, columns)) > most:
        raise ValueError(f"the benchmark has over {MOST_ROWS:,} rows, each of which is tuned: give fewer values")
    for items in itertools.product(*columns):
        named = dict(zip(axes, items, strict=True))
        values = {name: it.value if isinstance(it, Labelled) else it for name, it in named.items()}
        yield values, {name: _label(it) for name, it in named.items()}


def _label(value: object) -> object:
    return value.label if isinstance(value, Labelled) else describe(value) if callable(value) else value
