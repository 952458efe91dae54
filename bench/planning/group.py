"""The runs of a scan that one compiled program serves."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from momentumscan.bench.core.columns import (
    COORDINATE,
    POINTS,
    RUN,
    Column,
    Schema,
    column,
    iterate_names,
    names_of,
    point_of,
)
from momentumscan.bench.core.grid import Grid, Missing, Table, Where, volume
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.validation import BadValue, is_integer_limit
from momentumscan.bench.dynamics.dynamics import Dynamics
from momentumscan.bench.dynamics.space import Space
from momentumscan.bench.planning.axes import Axis
from momentumscan.bench.planning.parameters import Signature, curvature_formulas
from momentumscan.bench.planning.program import Program
from momentumscan.bench.planning.starts import add_points, space_of
from momentumscan.methods import Method
from momentumscan.methods.scheduled import apply_schedules
from momentumscan.problems import Problem


class NeedsPlainValue(ValueError):
    """A function may branch on a parameter, or take a shape from it."""


@dataclass(frozen=True, eq=False)
class Group:
    """One method on one problem with one set of static values. The axes that `over` reduces come last."""

    problem: Problem
    method: Method
    settings: Settings
    grid: Grid
    program: Program
    row_axes: int  # how many leading axes make the rows; `over` reduces the others
    schema: Schema  # of its results
    columns: Sequence[str]  # the parameters that describe a run
    whole: Collection[str]  # those that are whole numbers
    tunable: Sequence[str]  # those that are the method's own
    rules: Mapping[str, str]  # how those that follow others do so, in words
    labels: Mapping[str, str]  # what tables show for those whose values are schedules or other objects
    axes: Sequence[Axis]  # as the user gave them, with this group's positions on each

    @classmethod
    def build(
        cls,
        signature: Signature,
        static: Mapping[str, Any],
        axes: Sequence[Axis],
        order: Sequence[str],
        over: Collection[str],
        shapes: Collection[str],
        settings: Settings,
    ) -> "Group":
        """`order` lists the keywords as given, `over` those to reduce, and `shapes` those that made the problem."""
        problem, method = signature.problem, signature.method
        first = Axis({}, np.arange(1))  # the rows need an axis even if `over` reduces all the others
        leading = [first, *(axis for axis in axes if not reduces(axis.names, over))]
        axes = [*leading, *(axis for axis in axes if reduces(axis.names, over))]
        tables = {name: Table(at, column) for at, axis in enumerate(axes) for name, column in axis.columns.items()}
        points = {name: tables.pop(name) for name in POINTS if name in tables}
        grid = Grid(tuple(1 if axis.positions is None else len(axis.positions) for axis in axes), tables, {}, {})
        rules, labels, schedules = signature.fill(grid, static)
        method = apply_schedules(method, schedules) if schedules else method
        if method.optax and any(point_of(name) == "previous" for name in order):
            raise ValueError(f"{method.name} starts from its own initial state, so it cannot take previous=")

        start = points["start"].values if "start" in points else None
        if start is not None and axes[points["start"].axis].positions is not None:
            start = start[0]
        with _blaming(problem.name):
            space = space_of(problem, grid, start, settings)
        spelt = add_points(grid, problem, space, points)
        for name in [*grid.rules]:
            grid.cached(name)

        names = [match[1] if (match := COORDINATE.fullmatch(name)) else name for name in order]
        names += [*signature.defaults, "step", "random_key", "seed", *POINTS]
        if not curvature_formulas(problem):
            names += [name for name in ("mu", "L") if name in grid.rules and grid.follows(name)]
        columns = [c for name in dict.fromkeys(names) for c in spelt.get(name, [name])]
        columns = [name for name in columns if name in labels or _is_column(grid, name)]
        whole = [name for name in columns if is_integer_limit(signature.limits.get(name))]
        whole += [name for name in columns if name in ("start_number", "previous_number")]
        tunable = [name for name in columns if signature.tunes(name) and name not in shapes]

        program = _trace(problem, method, space, grid, settings)
        schema = Schema(_measured(program, {*columns, "problem", "method"}), bool(over))
        return cls(
            problem, method, settings, grid, program, len(leading), schema, columns, whole, tunable, rules, labels, axes
        )

    @property
    def work(self) -> int:
        """Roughly, the operations in a run. Few runs use all of a very large budget."""
        return max(1, self.program.operation_count) * min(self.settings.max_iter, 1 << 14)

    def with_settings(self, settings: Settings) -> "Group":
        with settings.context():
            program = _trace(self.problem, self.method, self.program.dynamics.space, self.grid, settings)
        return replace(self, settings=settings, program=program)

    def sample(self, count: int) -> np.ndarray:
        """Return the flat numbers of `count` runs, or of all if there are fewer: always the same ones."""
        runs = volume(self.grid.whole)
        return np.sort(np.random.default_rng(0).choice(runs, min(count, runs), replace=False))

    def inputs(self, where: Where) -> dict[str, np.ndarray]:
        """Return the numbers that the engine reads, as arrays that broadcast to the shape of `where`."""
        names = [*self.program.used_types, *(name for name in POINTS if name in self.grid)]
        return {name: _input(self.grid, name, where, self.settings) for name in names}

    def batch(self, numbers: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Return the starts, the points before them and all other numbers of the runs with these flat numbers.

        The last run is repeated up to `length`, so that few shapes are compiled.
        """
        where = self.grid.locate(np.pad(numbers, (0, length - len(numbers)), mode="edge"))

        def spread(name: str) -> np.ndarray:
            values = _input(self.grid, name, where, self.settings)
            return np.broadcast_to(values, (length, *values.shape[1:]))

        previous = "previous" if "previous" in self.grid else "start"
        return spread("start"), spread(previous), {name: spread(name) for name in _numbers(self.grid)}

    def rank(self, where: Where) -> np.ndarray:
        """Return the rows' places in the product of the method's axes, as it was before any split."""
        rank = np.zeros((), np.int64)
        for axis, at, size in zip(self.axes[: self.row_axes], where, self.grid.shape, strict=False):
            rank = rank * size + at if axis.positions is None else rank * axis.length + axis.positions[at]
        return rank

    def describe(self, run: Where) -> str:
        return ", ".join(f"{name}={self.labels.get(name) or self.grid.take(name, run)[0]}" for name in self.columns)


def reduces(names: Collection[str], over: Collection[str]) -> bool:
    """Whether `over` names any of these. `start` stands for its coordinates too."""
    return any(name in over or ((match := COORDINATE.fullmatch(name)) and match[1] in over) for name in names)


def _measured(program: Program, parameters: set[str]) -> tuple[Column, ...]:
    dynamics, measures = program.dynamics, program.dynamics.measures
    wanted = {"first_value": dynamics.problem.minimiser is None, "gradients": measures.goal is not None}
    columns, taken = [each for each in RUN if wanted.get(each.name, True)], parameters | names_of(RUN) | {"gap"}
    for name in (*measures.metrics, *(iterate_names(dynamics.space.dim) if measures.final else ())):
        if clashes := taken & (names := names_of([column(name)]) - {"runs", "failure_fraction"}):
            raise ValueError(f"the column {min(clashes)} would stand twice: rename the metric or the parameter")
        taken |= names
        columns.append(column(name))
    return tuple(columns)


def _trace(problem: Problem, method: Method, space: Space, grid: Grid, settings: Settings) -> Program:
    examples = {name: _input(grid, name, grid.locate([0]), settings) for name in _numbers(grid)}
    kinds = {name: jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for name, array in examples.items()}
    fixed = {name: value for name, value in grid.fixed.items() if name != "data"}
    data = jax.tree.map(settings.cast, problem.data)
    with _blaming(f"{method.name} on {problem.name}"):
        return Program.trace(Dynamics(problem, method, space, fixed, settings.measures), kinds, data, settings.dtype)


def _numbers(grid: Grid) -> list[str]:
    """Return what a run may read that is not compiled in. Starts and their coordinates go to `init` only."""
    return [name for name in (*grid.tables, *grid.rules) if not point_of(name.partition(" ")[0])]


def _is_column(grid: Grid, name: str) -> bool:
    return name in grid and (name not in grid.fixed or np.isscalar(grid.fixed[name]))


def _input(grid: Grid, name: str, where: Where, settings: Settings) -> np.ndarray:
    values = grid.take(name, where)
    return values.astype(np.int32) if name == "seed" else settings.cast(values)


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    """Turn whatever a user's function raises into one line that names it."""
    try:
        yield
    except (Missing, BadValue):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            raise NeedsPlainValue(
                f"{culprit} cannot be traced by JAX: {cause} Use jax.numpy and jnp.where, not NumPy, math or `if`; "
                "annotate a parameter that sets a shape as int"
            ) from error
        if isinstance(error, TypeError):  # JAX raises a plain one for a shape that it cannot know
            hint = "if a parameter sets a shape, annotate it as int"
            raise NeedsPlainValue(f"{culprit} fails: TypeError: {cause} ({hint})") from error
        raise ValueError(f"{culprit} fails: {type(error).__name__}: {cause}") from error
