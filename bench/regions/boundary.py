"""Where failure begins along one parameter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from momentumscan.bench.core import syntax
from momentumscan.bench.core.columns import POINTS, REASONS, Outcome, Results, point_of
from momentumscan.bench.core.grid import volume
from momentumscan.bench.core.measures import Measures, Metric
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.threads import interruptible
from momentumscan.bench.core.validation import WrongDimension, check_limit, to_float
from momentumscan.bench.planning.configs import Source
from momentumscan.bench.planning.group import Group, reduces
from momentumscan.bench.planning.plan import Plan, make_plan
from momentumscan.bench.planning.resolve import MethodLike, ProblemLike
from momentumscan.bench.regions import edges as line
from momentumscan.bench.regions.edges import Edges
from momentumscan.bench.results.provenance import provenance
from momentumscan.bench.results.table import Layout, join, outcomes

CONVERGED, UNDECIDED = Outcome.converged.value, Outcome.undecided.value
UNMET = len(Outcome)  # the label of an undecided run that had a goal
FAILING = [*line.FAILING, UNMET]
RESOLUTION = 65
PRECISION = 1e-7  # of an edge, as a share of the range or, on a log scale, of its own value
SLACK = 0.01  # the ends of an undecided stretch are narrowed to this share of it
BUDGET = 16  # values spent on the edges, for each of the dense scan
BESIDE = np.append(0, np.geomspace(1e-6, 1, 72))  # where a converging stretch is tried again, as shares of its length
LOOKS = 4  # the most times that it is tried again
MOST_VALUES = 10**8  # in the dense scans of all parameter sets


def boundary(
    problem: ProblemLike,
    method: MethodLike,
    /,
    *,
    along: str,
    within: Sequence[float],
    over: str | Sequence[str] | None = None,
    resolution: int = RESOLUTION,
    edge_error: float | None = None,
    goal: str | None = None,
    metrics: Mapping[str, Metric] | None = None,
    every: int | None = None,
    tol: float = Settings.tol,
    max_iter: int = Settings.max_iter,
    device: str = Settings.device,
    configs: Source | None = None,
    **axes: object,
) -> pd.DataFrame:
    """Return a row for each edge of failure along one parameter, for each set of the others.

    At one of `low` and `high` a run fails, and at the other none does. `fails` says on which side, "above" or "below",
    and `outcome` is the commonest failure there. With a `goal`, a run fails unless it meets it. Otherwise undecided
    runs lie inside the bracket, so a larger `max_iter` narrows it. Where no runs converge nearby, only those that end
    `worse` do.

    Args:
        along: The parameter, or a coordinate of the start.
        within: Its range, (low, high). One of positive numbers that spans a factor of 100 is searched on a log scale.
        over: The axes on which no run may fail. By default the seeds and, unless `along` is a start, the starts.
        resolution: The number of values that are run before the edges are narrowed. A stretch that lies between two
            of them may go unseen, and a converging one between failures is left out.
        edge_error: The width to narrow each edge to. By default 10⁻⁷ of the range, or on a log scale of the value.

    The other arguments are those of `scan`.

    >>> boundary("quadratic", "gd", along="step", within=(0.1, 3))[["low", "high"]].round(2).values.tolist()
    [[2.0, 2.0]]
    """
    low, high = line.require_range("within", within)
    check_limit("resolution", to_float("resolution", resolution), "whole [2, 1e7]")
    if edge_error is not None:
        check_limit("edge_error", to_float("edge_error", edge_error), "[0, inf)")
    settings = Settings(tol, max_iter, device, measures=Measures({} if metrics is None else metrics, goal, every))
    plan = _plan(problem, method, axes, along, (low, high), over, settings, configs)
    sets = [volume(group.grid.whole[: group.row_axes - 1]) for group in plan.groups]
    if sum(sets) * resolution > MOST_VALUES:
        raise ValueError(f"{sum(sets):,} sets of parameters at {int(resolution):,} values are over {MOST_VALUES:,}")
    log = 0 < 100 * low <= high
    values = (np.geomspace if log else np.linspace)(low, high, int(resolution))
    error = (edge_error, 0) if edge_error is not None else (0, PRECISION) if log else (PRECISION * (high - low), 0)

    layout, tables, ranks = Layout(plan), [], []
    for group, count in zip(plan.groups, sets, strict=True):
        found = _find_edges(group, along, count, values, error)
        runs, above = found.cell * volume(group.grid.whole[group.row_axes - 1 :]), found.before == CONVERGED
        columns = {"low": found.low, "high": found.high}
        columns["fails"] = pd.Categorical.from_codes(above.astype(np.int8), ["below", "above"])
        columns["outcome"] = outcomes(np.where(above, found.after, found.before).clip(max=UNDECIDED).astype(np.int8))
        tables.append(pd.DataFrame(line.parameters_beside(layout, group, along, runs) | columns))
        ranks.append(group.rank(group.grid.locate(runs)))
    table = join(plan, tables, ranks)

    options: dict[str, object] = {
        "along": along,
        "within": f"{syntax.format_axis_value('', low)}:{syntax.format_axis_value('', high)}",
    }
    options |= {"resolution": int(resolution)} if resolution != RESOLUTION else {}
    options |= {} if edge_error is None else {"edge_error": edge_error}
    options |= {} if over is None else {"over": ""}  # the command must say over=[] too; `provenance` fills in any other
    asked = {name: text for name, text in plan.request["axes"].items() if name != along}
    attrs = provenance(replace(plan, request={**plan.request, "axes": asked}), "boundary", **options)
    del attrs["runs"]
    attrs["axes"].pop(along, None)
    table.attrs = attrs | {"along": along, "within": [low, high], "sets": sum(sets), "scanned": _scanned(plan, along)}
    return table


def _plan(
    problem: ProblemLike,
    method: MethodLike,
    axes: Mapping[str, object],
    along: str,
    ends: tuple[float, float],
    over: str | Sequence[str] | None,
    settings: Settings,
    configs: Source | None,
) -> Plan:
    if not isinstance(along, str):
        raise ValueError(f"along must be the name of one parameter, not {along!r}")
    for name in {"dtype", "out", along} & set(axes):
        raise ValueError(f"a boundary along {along} takes no {name}" + ": within gives its range" * (name == along))
    if over is None:
        over = [name for name in axes if name == "seed" or (point_of(name) and not point_of(along))]
    if reduces([along], [over] if isinstance(over, str) else over):
        raise ValueError(f"over cannot pool {along}, along which the boundary is sought")
    given = {**axes, along: ends[0] if along in POINTS else ends}  # two numbers could be read as one point
    try:
        plan = make_plan(problem, method, given, settings, over, configs)
    except WrongDimension:
        if along not in POINTS:
            raise
        raise ValueError(f"{along} has several coordinates here: name one, as in along='{along}_0'") from None
    for group in plan.groups:
        if along not in group.grid:
            raise ValueError(f"{group.method.name} has no parameter {along}: seek its boundary apart")
        if along in group.grid.fixed:
            raise ValueError(f"each value of {along} is compiled apart, so no boundary is sought along it: scan it")
    plan.reserve({"low", "high", "fails"} - {along}, "the boundary")
    return plan


@interruptible
def _find_edges(group: Group, along: str, cell_count: int, values: np.ndarray, error: tuple[float, float]) -> Edges:
    """Return the brackets of each cell in order: from converged runs, or else from runs that do not end `worse`."""
    edges, dense = _search(group, along, np.arange(cell_count), values, *error, is_lenient=False)
    value_counts = np.searchsorted(values, edges.high) - np.searchsorted(values, edges.low)
    narrow_cells = edges.cell[value_counts <= max(2, len(values) // 16)]
    failure_cells = dense.cell[np.isin(dense.before, FAILING) != np.isin(dense.after, FAILING)]
    cells = np.flatnonzero(
        np.bincount(failure_cells, minlength=cell_count) > np.bincount(narrow_cells, minlength=cell_count)
    )
    if len(cells) and not group.settings.measures.goal:
        lenient, _ = _search(group, along, cells, values, *error, is_lenient=True)
        edges = line.joined([edges.only(~np.isin(edges.cell, cells)), lenient])
    return edges.only(np.argsort(edges.cell, stable=True))


def _search(
    group: Group, along: str, cells: np.ndarray, values: np.ndarray, absolute: float, relative: float, is_lenient: bool
) -> tuple[Edges, Edges]:
    """Return the brackets of each cell in order, and the changes of label in the dense scan."""
    whole, pooled = along in group.whole, volume(group.grid.whole[group.row_axes :])
    judge = partial(_label_points, has_goal=bool(group.settings.measures.goal), is_lenient=is_lenient)
    judged = line.labeller(group, along, max(len(cells) * len(values), line.ROUND), judge)

    def label(cells: np.ndarray, points: np.ndarray) -> np.ndarray:
        return judged(cells, points.round() if whole else points)

    def wide(edges: Edges) -> np.ndarray:
        begin, end = _neighbours(edges, values)
        undecided = (edges.low - begin) * (edges.before == UNDECIDED) + (end - edges.high) * (edges.after == UNDECIDED)
        error = np.maximum(absolute + relative * edges.low, SLACK * undecided)
        apart = edges.high.round() - edges.low.round() > 1 if whole else edges.high - edges.low > error
        return np.asarray(apart & ~(np.isin(edges.before, FAILING) & np.isin(edges.after, FAILING)))

    def changes(cells: np.ndarray, points: np.ndarray) -> Edges:
        labels = label(cells, points) if len(cells) else points.astype(int)
        return line.gaps(cells, points, labels, labels[:, 1:] != labels[:, :-1])

    batch = min(line.ROUND, (1 << 29) // group.work) // pooled  # costly runs are spent one at a time
    budget = np.full(cells.max() + 1, BUDGET * max(len(values), RESOLUTION))
    dense = changes(cells, np.broadcast_to(values, (len(cells), len(values))))
    found = [line.narrow(label, dense, wide, budget, batch)]
    # A thin basin falls between the starts at some values and not at others, so failure may begin short of an edge.
    while len(found[-1].cell) and len(found) <= LOOKS:
        edges = line.joined(found)
        found.append(changes(*_beside(edges.only(np.isin(edges.cell, found[-1].cell)), values)))
        found[-1] = line.narrow(label, found[-1], wide, budget, batch)
    edges = _brackets(line.joined(found), values)
    return edges._replace(low=edges.low.round(), high=edges.high.round()) if whole else edges, dense


def _label_points(results: Results, has_goal: bool, is_lenient: bool) -> np.ndarray:
    """Return each point's commonest failure, or else whether all its runs count as converged."""
    outcome = results["outcome"]
    if has_goal:
        outcome = np.where(outcome == UNDECIDED, UNMET, outcome)
    elif is_lenient:
        outcome = np.where((outcome == UNDECIDED) & (results["reason"] != REASONS.index("worse")), CONVERGED, outcome)
    failures = np.array([(outcome == code).sum(axis=1) for code in FAILING])
    calm = np.where((outcome == CONVERGED).all(axis=1), CONVERGED, UNDECIDED)
    return np.where(failures.any(axis=0), np.array(FAILING)[failures.argmax(axis=0)], calm)


def _neighbours(edges: Edges, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where the stretch before each edge begins, and where the one after it ends."""
    order = np.lexsort((edges.low, edges.cell))
    same = edges.cell[order[1:]] == edges.cell[order[:-1]]
    earlier, later = order[:-1][same], order[1:][same]
    begin, end = np.full(len(order), values[0]), np.full(len(order), values[-1])
    begin[later], end[earlier] = edges.high[earlier], edges.low[later]
    return begin, end


def _holds_a_value(low: np.ndarray, high: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted(values, high, "right") > np.searchsorted(values, low)


def _beside(edges: Edges, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return cells and rows of points that crowd towards each edge, in its half of a converging stretch."""
    above, (begin, end) = edges.before == CONVERGED, _neighbours(edges, values)
    near, far = np.where(above, edges.low, edges.high), np.where(above, begin, end)
    chosen = (above | (edges.after == CONVERGED)) & _holds_a_value(np.fmin(near, far), np.fmax(near, far), values)
    far = np.where(np.isin(far, values[[0, -1]]), far, (near + far) / 2)
    points = np.column_stack([near[:, None] + (far - near)[:, None] * BESIDE[:-1], far])
    return edges.cell[chosen], np.sort(points[chosen])


def _brackets(edges: Edges, values: np.ndarray) -> Edges:
    """Return the edges between convergence and failure, in order, each with any undecided stretch that parts them."""
    edges = edges.only(np.lexsort((edges.low, edges.cell)))
    ends = np.arange(len(edges.cell))
    ends[:-1] += (edges.after[:-1] == UNDECIDED) & (edges.cell[1:] == edges.cell[:-1])
    edges = edges._replace(high=edges.high[ends], after=edges.after[ends])
    rises = (edges.before == CONVERGED) & np.isin(edges.after, FAILING)
    edges = edges.only(rises | (np.isin(edges.before, FAILING) & (edges.after == CONVERGED)))
    # Of a ragged edge only the outermost step is kept: converging islands that are finer than the scan are left out.
    island = (edges.cell[1:] == edges.cell[:-1]) & (edges.after[:-1] == CONVERGED) & (edges.before[1:] == CONVERGED)
    (first,) = np.nonzero(island & ~_holds_a_value(edges.high[:-1], edges.low[1:], values))
    return edges.only(~np.isin(np.arange(len(edges.cell)), [first, first + 1]))


def _scanned(plan: Plan, along: str) -> dict[str, list[float]]:
    """Return the values of the other numeric axes. A set with no edge has no row, and a curve must break there."""
    found: dict[str, set[float]] = {}
    for group in plan.groups:
        for name, (axis, values) in group.grid.tables.items():
            if name in group.columns and name != along and axis < group.row_axes:
                found.setdefault(name, set()).update(values.tolist())
    return {name: sorted(values) for name, values in found.items() if len(values) > 1}
