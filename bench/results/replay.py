"""Rebuild a plan from a result. The result is untrusted, so no code or file that it names is opened."""

import inspect
from typing import Any

import pandas as pd

from momentumscan import methods, problems
from momentumscan.bench.core import syntax
from momentumscan.bench.core.attrs import Attrs
from momentumscan.bench.core.columns import get_point_name, is_reduced
from momentumscan.bench.core.measures import BUILT_IN_GOALS, Measures, parse_goal
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.signatures import get_arguments, get_signature
from momentumscan.bench.planning.parameters import get_shape_parameters
from momentumscan.bench.planning.plan import Plan, make_plan
from momentumscan.bench.results.theory import get_method_record


def rebuild_plan(runs: pd.DataFrame) -> Plan | None:
    """Return the plan of these rows of one method or, if they are reduced, of their whole scan.

    It is None unless the result holds all that is needed: a built-in problem with no data, methods that are built in
    or optax's, and the value of every parameter.
    """

    def can_run(method: str | None) -> bool:
        return method in methods.BUILT_IN or (is_optax_factory(method) and _has_numeric_axes(runs))

    request, settings, arguments = runs.attrs["request"], rebuild_settings(runs.attrs), get_method_arguments(runs.attrs)
    if not settings or not (factory := problems.BUILT_IN.get(request["problem"])):
        return None
    if set(request["axes"]) & (set(get_arguments(factory)) - get_shape_parameters(factory)):
        return None
    if is_reduced(runs):
        if not arguments or not all(map(can_run, arguments.values())) or None in request["axes"].values():
            return None
        axes = syntax.parse_axes(f"{name}={text}" for name, text in request["axes"].items())
        return make_plan(factory, arguments, axes, settings)
    name = runs["method"].iloc[0]
    method = get_method_record(runs, name)["built_in"] or (is_optax_factory(arguments.get(name)) and arguments[name])
    if not method or not can_run(method) or {"start_number", "previous_number"} & set(runs):
        return None
    scanned = {"method", *request["axes"], *runs.attrs["axes"], *get_method_record(runs, name)["tunable"]}
    added = [each for each in runs.loc[:, "outcome":].columns[1:] if each not in scanned and not get_point_name(each)]
    return make_plan(factory, {name: method}, {}, settings, configs=runs.drop(columns=added))


def rebuild_settings(attrs: Attrs) -> Settings | None:
    """Return a result's settings with the default device, or None if its goal needs a user's metric."""
    recorded: dict[str, Any] = attrs["settings"]
    if (goal := recorded.get("goal")) and parse_goal(goal).name not in BUILT_IN_GOALS:
        return None
    measures = Measures({}, goal, recorded.get("every"))
    return Settings(recorded["tol"], recorded["max_iter"], dtype=recorded["dtype"], measures=measures)


def get_method_arguments(attrs: Attrs) -> dict[str, str]:
    """Return each method's command-line argument by its name, or {} unless all were passed as strings."""
    text, names = attrs["request"]["method"], attrs["methods"]
    return dict(zip(names, text.split(","), strict=True)) if text and text.count(",") + 1 == len(names) else {}


def is_optax_factory(name: str | None) -> bool:
    """Whether `name` is an optax function that only constructs an optimiser."""
    module, _, attribute = (name or "").rpartition(".")
    if module not in ("optax", "optax.contrib"):
        return False
    import optax  # which is slow to import

    function = vars(optax if module == "optax" else optax.contrib).get(attribute)
    function = getattr(function, "func", function)  # nadam is a partial of adam
    if not inspect.isfunction(function):
        return False
    if module == "optax":
        return inspect.getmodule(function) is inspect.getmodule(optax.sgd)
    signature = get_signature(function)
    return "GradientTransformation" in str(signature.return_annotation) or "learning_rate" in signature.parameters


def _has_numeric_axes(runs: pd.DataFrame) -> bool:
    """Whether all arguments were points or numbers. A result keeps at most the label of a schedule or a mask."""
    names = set(runs.attrs["request"]["axes"]) - {"configs", *runs.attrs["over"]}
    return all(
        get_point_name(name) or (name in runs and (runs[name].dtype.kind in "biuf" or runs[name].isna().all()))
        for name in names
    )
