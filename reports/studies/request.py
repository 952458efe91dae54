"""Validate the requested studies and their parameters."""

import inspect
import reprlib
import shlex
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple, get_args

import numpy as np

from momentumscan.bench.core.syntax import format_axis_value
from momentumscan.bench.core.validation import check_limit, make_unknown_error, to_float, to_float_array
from momentumscan.reports.html.page import Section
from momentumscan.reports.studies import NAMES


class Job(NamedTuple):
    name: str
    parameters: Mapping[str, Any]

    def run(self) -> Section:
        section = _load_study(self.name)(**self.parameters)
        arguments = [f"{name}={format_axis_value(name, value)}" for name, value in self.parameters.items()]
        section.add_code(shlex.join(["momentumscan", "report", "--study", self.name, *arguments]))
        return section


def plan_jobs(names: Sequence[str], overrides: Mapping[str, Any]) -> list[Job]:
    """Return a job for each study, after validating all `overrides` against the type and limits in each annotation."""
    for name in names:
        if name not in NAMES:
            raise make_unknown_error("study", name, NAMES)
    signatures = {name: inspect.signature(_load_study(name)).parameters for name in NAMES if name in names}
    accepted = [parameter for parameters in signatures.values() for parameter in parameters]
    for parameter in overrides:
        if parameter not in accepted:
            kind = f"parameter of the {'chosen studies' if len(signatures) > 1 else 'study'}"
            raise make_unknown_error(kind, parameter, accepted)
    jobs = []
    for name, parameters in signatures.items():
        try:
            values = {
                key: _validate_argument(spec, overrides.get(key, spec.default)) for key, spec in parameters.items()
            }
            jobs.append(Job(name, values))
        except ValueError as error:
            advice = "; choose the studies with --study" if len(signatures) > 1 else ""
            raise ValueError(f"in the {name} study, {error}{advice}") from None
    return jobs


def _load_study(name: str) -> Callable[..., Section]:
    study: Callable[..., Section] = import_module(f"{__package__}.{name}").run_study
    return study


def _validate_argument(parameter: inspect.Parameter, value: Any) -> Any:
    name, (kind, limit) = parameter.name, get_args(parameter.annotation)
    if kind in (int, float):
        check_limit(name, to_float(name, value), f"whole {limit}" if kind is int else limit)
        return kind(value)
    point = to_float_array(name, value)
    if point.shape != (2,):
        raise ValueError(f"{name} must be one point in the plane, such as (5,5), not {reprlib.repr(value)}")
    check_limit(f"the length of {name}", np.hypot(*point), limit)
    return tuple(point.tolist())
