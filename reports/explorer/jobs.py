"""A scan request in command-line syntax, so that the command shown on the page is exactly what was run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core import syntax
from momentumscan.bench.core.columns import COORDINATE
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.dynamics.space import Space
from momentumscan.bench.planning.parameters import get_shape_parameters
from momentumscan.bench.planning.plan import Plan, make_plan
from momentumscan.bench.planning.resolve import find_methods, find_problem_factory
from momentumscan.bench.regions.strip import failure_strip
from momentumscan.bench.scan import run_plan
from momentumscan.bench.trace import trace
from momentumscan.methods import Method
from momentumscan.problems import Problem

AxisTexts = tuple[tuple[str, str], ...]  # (name, text) for each NAME=TEXT argument


@dataclass(frozen=True)
class Job:
    problem: str
    method: str
    axis_texts: AxisTexts = ()
    settings: Settings = Settings()  # noqa: RUF009

    def with_axes(self, **axes: Any) -> "Job":
        """Return a copy with these axes added or replaced. A value of None removes an axis."""
        changes = {name: None if value is None else _format_value(name, value) for name, value in axes.items()}
        texts = dict(self.axis_texts) | changes
        return replace(self, axis_texts=tuple((name, text) for name, text in texts.items() if text is not None))

    def with_start(self, start: Any) -> "Job":
        """Return a copy with this `start`, or the problem's default for None, and with no `previous` point."""
        job = self.with_axes(start=None) if start is None else self.with_point("start", start)
        cleared = ("previous", "start") if start is None or job.has_axis("start") else ("previous",)
        stale = [name for name, _ in job.axis_texts if (match := COORDINATE.fullmatch(name)) and match[1] in cleared]
        return job.with_axes(previous=None, **dict.fromkeys(stale))

    def has_axis(self, name: str) -> bool:
        return name in dict(self.axis_texts)

    def with_point(self, name: str, point: Any) -> "Job":
        """Return a copy with this `start` or `previous`. Flat coordinates are unravelled to the problem's pytree."""
        if not isinstance(point, float | tuple) or (space := self.space) is None:
            return self.with_axes(**{name: point})
        if np.size(point) != space.dim:
            raise ValueError(f"{name} must have {space.dim} coordinates, got {point}")
        tree = space.unravel(np.array(point))
        if isinstance(tree, np.ndarray):  # a bare matrix would be parsed as a list of points
            return self.with_axes(**{name: tree[None] if tree.ndim > 1 else point})
        if text := syntax.format_axis_value(name, tree):
            return self.with_axes(**{name: text})
        return self.with_axes(**{name: None}, **{f"{name}_{i}": x for i, x in enumerate(np.ravel(point))})

    def format_command(self, command: str = "scan", **options: Any) -> str:
        for name in ("tol", "max_iter", "dtype") if command == "scan" else ("dtype",):
            if (value := getattr(self.settings, name)) != getattr(Settings, name):
                options[name] = value
        options |= self.settings.measures.to_record() if command == "scan" else {}
        request = {"problem": self.problem, "method": self.method, "axes": dict(self.axis_texts)}
        return str(syntax.format_command(command, request, options))

    @property
    def problem_arguments(self) -> set[str]:
        """The arguments of the problem's factory: its data and its shape parameters."""
        return set(get_arguments(load_problem(self.problem)))

    @property
    def data_arguments(self) -> set[str]:
        """The factory's arguments that cannot be scanned."""
        return self.problem_arguments - get_shape_parameters(load_problem(self.problem))

    @property
    def data_axes(self) -> AxisTexts:
        names = self.data_arguments
        return tuple(item for item in self.axis_texts if item[0] in names)

    @property
    def space(self) -> Space | None:
        """The pytree structure of a point, or None if there is no start to infer it from."""
        problem = self.load_arguments()[0]
        if not isinstance(problem, Problem) or not (self.has_axis("start") or problem.start is not None):
            return None
        if problem.defaults is not None and problem.dim:  # a flat vector, so no plan is needed
            return Space.from_point(np.empty(() if problem.dim == 1 else problem.dim))
        return _infer_space(self)

    def load_arguments(self) -> tuple[Any, Method, dict[str, Any]]:
        """Return the problem, the method and the parsed axes. Data files and users' code are loaded once and cached."""
        data = self.data_axes
        axes = _parse_axes(tuple(item for item in self.axis_texts if item not in data))
        if axes.keys() & self.problem_arguments:
            return load_problem(self.problem), load_method(self.method), _parse_axes(data) | axes
        return _build_problem(self.problem, data), load_method(self.method), axes

    def on_cpu(self) -> "Job":
        """Return a copy that runs on the CPU, where a few runs finish faster than a GPU launch."""
        return replace(self, settings=replace(self.settings, device="cpu"))

    def make_plan(self, over: Sequence[str] = ()) -> Plan:
        return make_plan(*self.load_arguments(), self.settings, over)


@lru_cache(64)
def _infer_space(job: Job) -> Space:
    return job.make_plan().groups[0].program.dynamics.space


def _format_value(name: str, value: Any) -> str:
    """Like `syntax.format_axis_value`, but with no limit on the length of a list."""
    if isinstance(value, np.ndarray) and len(value) == 1:
        return _format_value(name, value[0])
    return syntax.format_axis_value(name, value) or ",".join(_format_value(name, item) for item in value)


@lru_cache(256)
def scan_job(job: Job) -> pd.DataFrame:
    return run_plan(job.on_cpu().make_plan())


@lru_cache(16)
def trace_job(job: Job, steps: int) -> pd.DataFrame:
    problem, method, axes = job.load_arguments()
    return trace(problem, method, steps=steps, dtype=job.settings.dtype, device="cpu", **axes)


@lru_cache(64)
def compute_strip(job: Job, low: float, high: float, resolution: int) -> pd.DataFrame:
    """Return the intervals of starts by outcome, with edges refined to well below one pixel."""
    problem, method, axes = job.load_arguments()
    options: dict[str, Any] = {"resolution": resolution, "edge_error": (high - low) / 100_000}
    return failure_strip(problem, method, start=(low, high), every=True, device="cpu", **options, **axes)


@lru_cache(64)
def load_method(name: str) -> Method:
    return find_methods(name)[0]


load_problem = lru_cache(16)(find_problem_factory)


@lru_cache(8)
def _build_problem(name: str, data: AxisTexts) -> Problem:
    return load_problem(name)(**_parse_axes(data))


def _parse_axes(axis_texts: AxisTexts) -> dict[str, Any]:
    return syntax.parse_axes(f"{name}={text}" for name, text in axis_texts)
