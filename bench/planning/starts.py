"""Add the starts, the points before them and the minimiser to a grid."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeGuard

import jax
import numpy as np

from momentumscan.bench.core.columns import COORDINATE, POINTS
from momentumscan.bench.core.grid import Grid, Rule, Table
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.core.validation import BadValue, WrongDimension, check_limit
from momentumscan.bench.dynamics.cache import get_or_create
from momentumscan.bench.dynamics.closures import compute_closure_key
from momentumscan.bench.dynamics.oracle import loss
from momentumscan.bench.dynamics.space import LISTED, Space, find_space, readings
from momentumscan.methods.models import is_model
from momentumscan.problems import Problem


def space_of(problem: Problem, grid: Grid, start: object, settings: Settings) -> Space:
    """Learn the shape of x from the problem, or else from the start and from what the objective accepts."""
    first = problem.start if start is None else start
    if _is_rule(first) and "seed" in get_arguments(first) and "seed" not in grid:
        default = get_arguments(first)["seed"].default
        grid.rules["seed"] = Rule(lambda: default if isinstance(default, int) else 0, ())
    if problem.defaults is not None and problem.dim:
        return Space.of(np.empty(() if problem.dim == 1 else problem.dim))
    found = list(_readings(problem, grid, start))
    fixed = {name: value for name, value in grid.fixed.items() if name != "data"}
    names = [name for name in get_arguments(problem.value, 1) if name in grid and name not in fixed]
    numbers = {name: jax.tree.map(settings.cast, grid.first(name)) for name in names}

    def find(**more: object) -> Space:
        search = partial(find_space, found, lambda x, p: loss(problem, fixed | more | p, x), numbers, settings.dtype)
        shapes = jax.tree.map(np.shape, numbers), [space.describe_structure() for space in found]
        key = compute_closure_key((problem.value, fixed, more, shapes, settings.dtype))
        return found[get_or_create(("space", key), lambda: found.index(search()))] if key else search()

    key = get_arguments(problem.value, 1).get("key")
    if "random_key" not in grid or (key and key.default is not key.empty):
        return find()
    # What is measured must be free of noise: it gets the loss's default, no key, or else always the same one.
    with suppress(Exception):
        grid.fixed["key"] = None
        return find(key=None)
    grid.fixed["key"] = jax.random.key(0)
    return find(key=grid.fixed["key"])


def _readings(problem: Problem, grid: Grid, start: object) -> Iterator[Space]:
    dim = problem.dim
    known = next((point for point in (problem.minimiser, problem.start) if _is_value(point)), None)
    first = start if _is_value(start) else problem.start
    if np.isscalar(first) and _is_value(problem.minimiser) and (size := Space.of(problem.minimiser).dim) > 1:
        raise WrongDimension(f"start must be a point with {size} coordinates, as minimiser has, not just {first!r}")
    if known is not None and (dim := dim or Space.of(known).dim) > 1 and not _is_value(start):
        start = known
    if not dim and _is_rule(rule := problem.start if start is None else start):
        for name in (followed := _followed(rule, grid)):
            grid.follows(name, ("start",))
        given = _with_whole_seed({name: grid.first(name) for name in followed})
        try:
            point = rule(**given)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise BadValue(f"the function for start fails: {type(error).__name__}: {cause}") from error
        yield Space.of(point)
        return
    if not _is_value(start):
        scanned = [int(match[2]) for name in grid.tables if (match := COORDINATE.fullmatch(name))]
        if not dim and not scanned:
            raise BadValue(f"{problem.name} has no default start: pass start=")
        start = np.zeros(dim or max(scanned) + 1)
    yield from readings(start, dim)


def add_points(
    grid: Grid, problem: Problem, space: Space, given: Mapping[str, tuple[int, Any]]
) -> dict[str, list[str]]:
    """Add `start`, `previous` and `minimiser`, and return the columns that stand for the first two.

    `given` holds the axis and the value of each that the user passed.
    """
    scanned: dict[str, dict[int, str]] = {name: {} for name in POINTS}
    for column in (*grid.tables, *grid.rules, *grid.fixed):
        if match := COORDINATE.fullmatch(column):
            if int(match[2]) >= space.dim:
                raise ValueError(f"{column} is out of range: the coordinates are 0 to {space.dim - 1}")
            scanned[match[1]][int(match[2])] = column

    defaults = {"start": problem.start, "previous": None if "start" in given or scanned["start"] else problem.previous}
    columns = {}
    for name in POINTS:
        base, value = f"{name} before its coordinates", given[name][1] if name in given else defaults[name]
        if numbers := grid.tables.get(f"{name}_number"):  # rows of an earlier result choose among its points
            if name not in given or _is_rule(value):
                raise ValueError(f"{name}_number chooses among the points of {name}=: pass those of the earlier scan")
            points = space.rows(name, value)
            check_limit(f"{name}_number", numbers.values, f"whole [0, {len(points) - 1}]")
            grid.tables[base] = Table(numbers.axis, points[numbers.values.astype(int)])
        elif name in given and not _is_rule(value):
            _add_axis(grid, base, given[name][0], space.rows(name, value))
        elif value is not None:
            _add_point(grid, base, name, value, space)
        elif name == "start":
            if len(scanned[name]) < space.dim:
                raise ValueError(f"{problem.name} has no default start: pass start=, or every coordinate")
            grid.fixed[base] = np.zeros(space.shape)
        elif scanned[name]:
            grid.rules[base] = Rule(lambda start: start, ["start"])
        else:
            continue
        grid.rules[name] = Rule(partial(_compose, base, scanned[name], space), [base, *scanned[name].values()])
        columns[name] = _add_columns(grid, name, base, scanned[name], space)
    if problem.minimiser is not None:
        _add_point(grid, "minimiser", "minimiser", problem.minimiser, space)
    return columns


def _is_value(point: object) -> bool:
    return point is not None and not _is_rule(point)


def _is_rule(point: object) -> TypeGuard[Callable[..., Any]]:
    return callable(point) and not is_model(point)


def _followed(rule: Callable[..., Any], grid: Grid) -> list[str]:
    return [
        name for name, argument in get_arguments(rule).items() if name in grid or argument.default is argument.empty
    ]


def _with_whole_seed(given: Mapping[str, Any]) -> dict[str, Any]:
    """A grid holds floats, but generators take one integer."""
    return {name: int(value) if name == "seed" else value for name, value in given.items()}


def _add_axis(grid: Grid, name: str, axis: int, rows: np.ndarray) -> None:
    grid.tables[name] = Table(axis, rows)
    grid.shape = (*grid.shape[:axis], len(rows), *grid.shape[axis + 1 :])


def _add_point(grid: Grid, key: str, name: str, value: object, space: Space) -> None:
    if not _is_rule(value):
        grid.fixed[key] = space.ravel(name, value)
        return
    precise = jax.config.jax_enable_x64

    def flat(**given: object) -> np.ndarray:
        with jax.enable_x64(precise):  # what a key draws depends on it, and this may be called from any thread
            return np.asarray(space.ravel(name, value(**_with_whole_seed(given))))

    def verify(values: np.ndarray) -> None:
        check_limit(name, values, None)
        if values.shape[values.ndim - len(space.shape) :] != space.shape:
            raise ValueError(f"the function for {name} must return a point with {space.dim} coordinates")

    plain = jax.tree_util.treedef_is_leaf(space.tree) and space.shapes[0] == space.shape
    followed = _followed(value, grid)
    grid.rules[key] = Rule(value if plain and "seed" not in followed else flat, followed, verify)


def _compose(base: str, scanned: Mapping[int, str], space: Space, /, **values: np.ndarray) -> np.ndarray:
    if not scanned:
        return values[base]
    if not space.shape:
        return np.asarray(values[scanned[0]] + 0 * values[base])
    lead = np.broadcast_shapes(values[base].shape[:-1], *(np.shape(values[name]) for name in scanned.values()))
    point = np.array(np.broadcast_to(values[base], lead + space.shape))
    for coordinate, name in scanned.items():
        point[..., coordinate] = values[name]
    return point


def _add_columns(grid: Grid, name: str, base: str, scanned: Mapping[int, str], space: Space) -> list[str]:
    if space.dim == 1:
        return [*scanned.values()] or [name]
    if space.dim > LISTED:
        if base not in grid.tables:
            return [*scanned.values()]
        axis, rows = grid.tables[base]
        grid.tables.setdefault(f"{name}_number", Table(axis, np.arange(len(rows))))
        return [f"{name}_number", *scanned.values()]
    for coordinate in set(range(space.dim)) - set(scanned):
        grid.rules[f"{name}_{coordinate}"] = Rule(lambda c=coordinate, **values: values[base][..., c], [base])
    return [f"{name}_{coordinate}" for coordinate in range(space.dim)]
