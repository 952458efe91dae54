"""The scan that a map shows: its rows, its axes, and the jobs that repeat parts of it."""

import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from momentumscan import problems
from momentumscan.bench.core import syntax
from momentumscan.bench.core.attrs import Attrs
from momentumscan.bench.core.columns import COORDINATE, POINTS, get_coordinate_names, get_point_name
from momentumscan.bench.planning.parameters import ParameterSpec
from momentumscan.bench.regions.scores import BestValues
from momentumscan.bench.results.replay import get_method_arguments, rebuild_settings
from momentumscan.bench.scan import run_plan
from momentumscan.bench.store.load import about, batches
from momentumscan.bench.store.manifest import Location
from momentumscan.reports.explorer.jobs import Job, load_method, load_problem
from momentumscan.reports.explorer.trust import TrustedInputs, is_file_path
from momentumscan.reports.formatting import join_words
from momentumscan.reports.measures import find_best_values
from momentumscan.reports.plots.columns import ColumnStats, DistinctValues, choose_map_axes

Filters = Sequence[tuple[str, str, Any]]  # as in `load`

DEFAULT_JOB = Job("lrp", "heavy_ball", (("kappa", "2:1000:64:log"), ("beta", "0:0.99:64"), ("start", "-5:5:256")))
_OPERATORS = {"==": operator.eq, ">=": operator.ge, "<": operator.lt}


class Results:
    """A stored scan, read part by part. Without a `path`, DEFAULT_JOB, which is run on first use."""

    def __init__(self, path: Location | None = None, trusted: TrustedInputs | None = None) -> None:
        self.path, self.trusted = path, trusted or TrustedInputs()
        self._lock, self._table = threading.RLock(), None
        self._stats: dict[str, ColumnStats] = {}
        if path is None:
            if self.trusted != TrustedInputs():
                raise ValueError(
                    "--problem, --method and NAME=VALUE apply to stored results: pass their directory as RESULTS"
                )
            job = DEFAULT_JOB
            request = {"problem": job.problem, "method": job.method, "axes": dict(job.axis_texts)}
            settings = job.settings.to_record()
            attrs: Any = {"request": request, "methods": [job.method], "over": ["start"], "settings": settings}
        else:
            attrs = about(path)
        try:
            self._read_attrs(attrs)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"the manifest in {path} is damaged ({error!r}): repeat the scan") from None
        self._validate_trusted()

    def _read_attrs(self, attrs: Attrs) -> None:
        request = attrs["request"]
        self.methods, self.over = [str(name) for name in attrs["methods"]], [str(name) for name in attrs["over"]]
        self._problem = request["problem"] and str(request["problem"])
        self._method_arguments = get_method_arguments(attrs)
        self._axis_texts = {name: text and str(text) for name, text in request["axes"].items()}
        self._settings = rebuild_settings(attrs)

    def _validate_trusted(self) -> None:
        if self.trusted.problem:
            load_problem(self.trusted.problem)
        for method in self.trusted.methods:
            load_method(method)
        for name in self.trusted.axis_texts:
            if (text := self._axis_texts.get(name)) and not is_file_path(self._problem, name, text):
                raise ValueError(f"the results already hold {name}={text}: pass only file paths and unrecorded axes")

    def iterate_parts(self, method: str, filters: Filters = ()) -> Iterator[pd.DataFrame]:
        """Yield the rows of one method that pass the filters."""
        filters = [*[("method", "==", method)] * (len(self.methods) > 1), *filters]
        if self.path is not None:
            return (part for part in batches(self.path, filters=filters) if len(part))
        with self._lock:
            if (table := self._table) is None:
                table = self._table = run_plan(DEFAULT_JOB.make_plan(self.over))
        masks = (_OPERATORS[op](table[name].to_numpy(), value) for name, op, value in filters)
        return iter([table[reduce(operator.and_, masks, np.ones(len(table), bool))]])

    @cached_property
    def best_values(self) -> BestValues | None:
        """The lowest objective of any stored run from each start, or None if no stationary point can be poor."""
        return None if self.path is None else find_best_values(batches(self.path))

    def get_stats(self, method: str) -> ColumnStats:
        with self._lock:
            if method not in self._stats:
                self._stats[method] = ColumnStats(self.iterate_parts(method))
            return self._stats[method]

    def get_axes(self, method: str) -> dict[str, DistinctValues]:
        """Return the method's axes, the two best for a map first. Include reduced axes that can be rescanned."""
        stats = self.get_stats(method)
        axes = {name: stats.values[name] for name in choose_map_axes(stats)}
        if not any(values.numeric for values in axes.values()):  # a map of one cell
            axes |= dict([item for item in stats.values.items() if item[1].numeric and len(item[1].distinct)][:1])
        try:
            axis_texts = self.make_job(method).axis_texts
        except (ValueError, OSError):
            return axes
        for name, text in axis_texts:
            if name in self.over or (name not in stats.values and get_point_name(name) in self.over):
                values = np.asarray(syntax.parse_axes([f"{name}={text}"])[name])
                if values.ndim == 1 and values.dtype.kind in "if" and len(values) > 1 and "(" not in text:
                    axes[name] = DistinctValues(pd.Series(values))
                    axes[name].add(pd.Series(values))
        return axes

    def make_job(self, method: str, row: Mapping[str, Any] | None = None) -> Job:
        """Return the job for `row`, or for all of a method's rows. Raise ValueError if it cannot be rebuilt."""
        if self._settings is None:
            raise ValueError("this scan's goal is a metric, which the explorer cannot load: repeat a run with ms.trace")
        reference = self._method_arguments.get(method)
        problem, reference = self.trusted.select_code(self._problem, reference, method, len(self.methods) == 1)
        texts = self._axis_texts | dict(self.trusted.axis_texts)
        recorded = {name: text for name, text in texts.items() if text is not None}
        job = self.trusted.validate_job(Job(problem, reference, tuple(recorded.items()), self._settings))
        accepts = self._make_axis_filter(job)
        job = job.with_axes(**{name: None for name in recorded if not accepts(name)})
        unrecorded = [name for name in texts if name not in recorded and (name == "configs" or accepts(name))]
        if row is None:
            job = job.with_axes(**{name: self._get_column_values(method, name) for name in unrecorded})
        else:
            labelled = [name for name in unrecorded if isinstance(row.get(name), str)]  # only the label is stored
            configured = filter(accepts, self._get_config_columns(method) if "configs" in unrecorded else ())
            from_row = [name for name in (*unrecorded, *configured) if name not in labelled]
            job, unrecorded = narrow_to_row(job, row, from_row), [name for name in unrecorded if name != "configs"]
        self.trusted.validate_job(job)
        missing = [name for name in unrecorded if not (job.has_axis(name) or (row and _has_coordinates(job, name)))]
        if missing:
            raise ValueError(
                f"{join_words(missing)} came from Python and cannot be recovered from the results"
                + (": rescan with ms.scan" if row is None else f": pass {missing[0]}=VALUES to explore")
            )
        if "start" in unrecorded:
            try:
                job.make_plan()
            except ValueError as error:
                raise ValueError(
                    "the results hold the start's coordinates but not its structure. If it is a pytree, pass "
                    f"""explore one point like it, such as 'start={{"w":[0,0],"b":0}}'. As a vector: {error}"""
                ) from None
        return job

    def _get_column_values(self, method: str, name: str) -> Any:
        """Return the values of an axis that the request does not record, from its column, or None if it lacks some."""
        stats = self.get_stats(method)
        values, rules = stats.values.get(name), stats.attrs["rules"].get(method, ())
        if values and values.numeric and not (values.sampled or values.missing or name in rules):
            return values.distinct
        return None

    def _get_config_columns(self, method: str) -> list[str]:
        """Return the columns that may have come from `configs`: all parameters except the derived ones."""
        stats = self.get_stats(method)
        excluded = {"problem", "method", *stats.attrs["rules"].get(method, ())}
        excluded |= {"mu", "L"} if self._problem in problems.BUILT_IN else set()
        return [name for name in stats.values if name not in excluded]

    def _make_axis_filter(self, job: Job) -> Callable[[str], bool]:
        """Return a predicate: whether the job's problem or method accepts an axis. Methods in one scan can differ."""
        if len(self.methods) == 1:
            return lambda name: True
        problem, method, _ = Job(job.problem, job.method, job.data_axes).load_arguments()
        spec, problem_arguments = ParameterSpec(problem, method), job.problem_arguments
        ignored = ("step", "step_scale") if method.optax and "learning_rate" in self._axis_texts else ()
        return lambda name: name not in ignored and (name in problem_arguments or spec.accepts_parameter(name))


def _has_coordinates(job: Job, name: str) -> bool:
    """Whether the job gives every coordinate of this point."""
    return (space := job.space) is not None and all(job.has_axis(f"{name}_{i}") for i in range(space.dim))


def get_listed_point(job: Job, name: str) -> str | None:
    """Return "start" or "previous" if column `name` is a coordinate or the index of a point in the job's list."""
    point = get_point_name(name)
    return point if point and not job.has_axis(name) and job.has_axis(point) else None


def pin_axes(job: Job, values: Mapping[str, Any]) -> Job:
    """Fix axes to single values. For a coordinate or index of listed points, keep the points that match."""
    listed_points = {name: point for name in values if (point := get_listed_point(job, name))}
    for point in dict.fromkeys(listed_points.values()):
        rows = _parse_points(job, point)
        columns = dict(zip(get_coordinate_names(rows.shape[1], point), rows.T, strict=True))
        columns[f"{point}_number"] = np.arange(len(rows))
        # A float32 scan has rounded its starts.
        matches = [
            np.isclose(columns[name], values[name], 1e-7, 0) for name in listed_points if get_point_name(name) == point
        ]
        rows = rows[np.all(matches, axis=0)]
        if len(rows) == 1:
            job = job.with_point(point, tuple(rows[0].tolist()))
        elif space := job.space:
            job = job.with_axes(**{point: [space.unravel(row) for row in rows]})
    return job.with_axes(**{name: value for name, value in values.items() if name not in listed_points})


def _parse_points(job: Job, name: str) -> Any:
    """Return the job's `start` or `previous` as an array with a row for each point."""
    assert job.space is not None
    return job.space.to_rows(name, syntax.parse_axes([f"{name}={dict(job.axis_texts)[name]}"])[name])


def narrow_to_row(job: Job, row: Mapping[str, Any], extra_names: Sequence[str] = ()) -> Job:
    """Fix the job's axes, and `extra_names`, to their values in a row of its table."""
    texts, values = dict(job.axis_texts), {name: value for name, value in row.items() if not pd.isna(value)}
    fixed = {name: values[name] for name in [*texts, *extra_names] if name in values and name not in job.data_arguments}
    points = {name: fixed.pop(name, None) for name in POINTS if name in (*texts, *extra_names)}
    job = job.with_axes(**fixed)
    for name, point in points.items():
        coordinates = [c for c in values if (match := COORDINATE.fullmatch(c)) and match[1] == name]
        ordered = [f"{name}_{i}" for i in range(len(coordinates))]
        if f"{name}_number" in values:
            if name in texts and job.space:
                point = tuple(_parse_points(job, name)[int(values[f"{name}_number"])].tolist())
        elif set(coordinates) - set(texts) and len(coordinates) > 1 and set(ordered) == set(coordinates):
            point = tuple(float(values[coordinate]) for coordinate in ordered)
        if point is not None:
            job = job.with_point(name, point)
    return job
