"""The options of `scan`, defined once for all the public functions that share them."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple

import pandas as pd

from momentumscan.bench.core.measures import Measures, Metric
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.signatures import get_signature
from momentumscan.bench.planning.configs import ConfigsSource
from momentumscan.bench.planning.plan import Plan, make_plan
from momentumscan.bench.planning.resolve import MethodLike, ProblemLike


class ScanArguments(NamedTuple):
    problem: ProblemLike
    method: MethodLike
    axes: Mapping[str, object]
    settings: Settings
    over: str | Sequence[str] | None
    configs: ConfigsSource | None
    out: str | os.PathLike[str] | None = None
    client: object = None
    progress: bool | None = None

    def make_plan(self) -> Plan:
        return make_plan(self.problem, self.method, self.axes, self.settings, self.over, self.configs)


def parse_arguments(
    problem: ProblemLike,
    method: MethodLike,
    /,
    *,
    tol: float = Settings.tol,
    max_iter: int = Settings.max_iter,
    device: str = Settings.device,
    dtype: str = Settings.dtype,
    metrics: Mapping[str, Metric] | None = None,
    goal: str | None = None,
    every: int | None = None,
    final: bool = False,
    over: str | Sequence[str] | None = None,
    configs: ConfigsSource | None = None,
    out: str | os.PathLike[str] | None = None,
    client: object = None,
    progress: bool | None = None,
    **axes: object,
) -> ScanArguments:
    if not (progress is None or isinstance(progress, bool)):
        raise ValueError(f"progress must be True, False or None, not {progress!r}: rename a parameter of that name")
    settings = Settings(tol, max_iter, device, dtype, Measures({} if metrics is None else metrics, goal, every, final))
    return ScanArguments(problem, method, axes, settings, over, configs, out, client, progress)


def use_signature[**P](
    parse: Callable[P, ScanArguments], *options: str
) -> Callable[[Callable[[ScanArguments], pd.DataFrame]], Callable[P, pd.DataFrame]]:
    """Give a function the signature of `parse`. If `options` are named, any other keyword is an axis."""
    parameters = list(get_signature(parse).parameters.values())
    options = options or tuple(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
    parameters = [each for each in parameters if each.kind is not each.KEYWORD_ONLY or each.name in options]
    signature = inspect.Signature(parameters, return_annotation=pd.DataFrame)

    def decorate(function: Callable[[ScanArguments], pd.DataFrame]) -> Callable[P, pd.DataFrame]:
        @wraps(function)
        def call_function(*positional: Any, **axes: Any) -> pd.DataFrame:
            keywords = {name: axes.pop(name) for name in options if name in axes}
            return function(parse(*signature.bind(*positional).args, **keywords)._replace(axes=axes))

        vars(call_function)["__signature__"] = signature
        return call_function

    return decorate
