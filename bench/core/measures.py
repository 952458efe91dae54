"""What a scan measures besides its labels, and the goal that may replace its tolerance."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from momentumscan.bench.core.validation import check_limit, make_unknown_error, to_float

type Metric = Callable[..., object] | str | RunningMetric  # a JAX function of the iterate, or "file.py:function"

OWN = ("value", "gap", "error")  # what a goal can name besides a metric
REDUCTIONS = ("min", "max", "mean", "sum")


class RunningMetric(NamedTuple):
    function: Callable[..., object] | str
    reduce: str


def running_metric(function: Callable[..., object] | str, reduce: str = "min") -> RunningMetric:
    """Return a value for `metrics=` that is reduced along each run, over the measured steps from 0 to `max_iter`.

    Such a run takes its whole budget, unless it overflows or meets a `goal`. The reduction then ends at the last
    finite iterate, or at the one that met the goal. Steps at which `function` is NaN are left out. `trace`
    gives its value at each step.

    Args:
        function: A JAX function of the iterate, as for any metric. It may also name `iteration`, the step number.
        reduce: "min", "max", "mean" or "sum".

    >>> from momentumscan import scan
    >>> scan("lrp", "gd", step=0.01, start=0.5, max_iter=2, metrics={"total": running_metric(abs, "sum")}).total.item()
    1.15625
    """
    check_limit("reduce", reduce, REDUCTIONS)
    return RunningMetric(function, reduce)


class Goal(NamedTuple):
    name: str
    sign: int  # 1 if it must fall below the threshold, and −1 if it must rise above
    threshold: float


def split_goal(text: str) -> Goal:
    if not (match := re.fullmatch(r"\s*(.*?)\s*([<>])\s*([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*", str(text), re.I)):
        raise ValueError(f'goal must be a name, < or >, and a number, such as "value < 0.1", not {text!r}')
    return Goal(match[1], 1 if match[2] == "<" else -1, float(match[3]))


@dataclass(frozen=True)
class Measures:
    metrics: Mapping[str, Metric] = field(default_factory=dict, hash=False)
    goal: str | None = None
    every: int | None = None
    final: bool = False
    must_stay: bool = False  # whether the goal counts only from a step k after which it holds up to step 2k + 8

    def __post_init__(self) -> None:
        hint = ": if this is a parameter of your own, rename it"
        if not isinstance(self.metrics, Mapping) or not all(isinstance(name, str) and name for name in self.metrics):
            raise ValueError(f'metrics must be a dict such as {{"held_out": function}}, not {self.metrics!r}{hint}')
        if not isinstance(self.final, bool):
            raise ValueError(f"final must be True or False, not {self.final!r}{hint}")
        if self.every is not None:
            check_limit("every", every := to_float("every", self.every), "whole [1, 5e8]")
            object.__setattr__(self, "every", int(every))
        if (goal := self.parsed_goal) and goal.name in self.reductions:
            raise ValueError(f"goal={self.goal!r} names a running metric: add the same function as a plain metric")

    @property
    def reductions(self) -> dict[str, str]:
        """How each running metric is reduced."""
        return {name: each.reduce for name, each in self.metrics.items() if isinstance(each, RunningMetric)}

    @property
    def parsed_goal(self) -> Goal | None:
        goal = None if self.goal is None else split_goal(self.goal)
        if goal and goal.name not in (*OWN, *self.metrics):
            raise make_unknown_error("name in the goal,", goal.name, [*OWN, *self.metrics])
        return goal

    def record(self) -> dict[str, str | int]:
        """Return the options that were given, metrics aside."""
        return {name: value for name in ("goal", "every", "final") if (value := getattr(self, name))}
