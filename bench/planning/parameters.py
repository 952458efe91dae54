"""The parameters that a problem and a method have between them, and where each gets its value."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from momentumscan.bench.core.columns import COORDINATE, POINTS, RUN, names_of, point_of
from momentumscan.bench.core.grid import Grid, Rule
from momentumscan.bench.core.memory import require_room
from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.core.validation import IncompatibleMethod, Limit, check_limit, make_unknown_error, to_float
from momentumscan.bench.dynamics.dynamics import NOISE
from momentumscan.bench.dynamics.oracle import count_rows
from momentumscan.bench.planning.labels import STEPS as STEPS
from momentumscan.bench.planning.labels import Labelled
from momentumscan.methods import Method
from momentumscan.methods.formula import format_formula
from momentumscan.methods.schedules import Schedule
from momentumscan.problems import Problem

# The names that no parameter of a method may have, and those that none of a problem may.
_MEASURES = {*names_of(RUN), "metrics", "goal", "every", "final", "iterates"}
_RESERVED = {*_MEASURES, *POINTS, *NOISE, "problem", "method", "step_scale", "unravel", "minimiser", "minimum"}
_RESERVED |= {"tol", "max_iter", "device", "dtype", "over", "out", "configs", "steps", "progress", "client"}
_LIMITS: dict[str, Limit] = {
    "noise": "[0, inf)",
    "relative_noise": "[0, inf)",
    "batch_size": "whole [1, 1e7]",
    "random_key": (True, False),
    "seed": "whole [0, 2147483647]",
    "step_scale": "[0, inf)",
    "learning_rate": "[0, inf)",
}


def problem_defaults(problem: Problem) -> dict[str, Any]:
    """Return the problem's parameters, with defaults as in `Method.defaults`."""
    if problem.defaults is not None:
        return dict(problem.defaults)
    stated = {name for name in ("mu", "L", "data") if getattr(problem, name) is not None} | set(problem.constants)
    found = get_arguments(problem.value, 1) | (get_arguments(problem.penalty, 1) if problem.penalty else {})
    plain = int | float | str
    return {
        name: None if a.default is a.empty else a.default if isinstance(a.default, plain) else ...
        for name, a in found.items()
        if name not in stated
    }


def curvature_formulas(problem: Problem) -> dict[str, str]:
    """Return μ and L as formulas, if the problem declares a `kappa` that gives both. They then need no columns."""
    rules = {"mu": problem.mu, "L": problem.L}
    follow = {name for rule in rules.values() if callable(rule) for name in get_arguments(rule)}
    if follow == {"kappa"} and "kappa" in (problem.defaults or ()):
        with suppress(TypeError, ValueError, AttributeError):  # a rule need not be plain arithmetic
            return {name: format_formula(rule) for name, rule in rules.items() if rule is not None}
    return {}


def shape_setting(function: Callable[..., Any]) -> set[str]:
    return {
        name for name, a in get_arguments(function).items() if a.annotation in (int, bool, "int", "bool", int | None)
    }


def describe(rule: Callable[..., Any]) -> str:
    return (inspect.getdoc(rule) or f"a function of {', '.join(get_arguments(rule)) or 'nothing'}").partition("\n")[0]


class Filled(NamedTuple):
    """What a grid cannot say about its parameters."""

    rules: dict[str, str]  # how those that follow others do so, in words
    labels: dict[str, str]  # what tables show in place of a value
    schedules: dict[str, Schedule]


@dataclass
class Signature:
    """What can be passed for one method on one problem."""

    problem: Problem
    method: Method

    def __post_init__(self) -> None:
        problem, method = self.problem, self.method
        self._own = problem_defaults(problem)
        for name in self._own:
            is_counted = name == "n_rows" and "batch_size" in (method.defaults or ())
            if name in _RESERVED or name in (method.defaults or ()) or COORDINATE.fullmatch(name) or is_counted:
                owner = method.name if name in (method.defaults or ()) else "scan"
                raise ValueError(f"the parameter {name} of {problem.name} clashes with {owner}'s own: rename it")
        for name in _MEASURES & set(method.defaults or ()):
            raise ValueError(f"the parameter {name} of {method.name} clashes with scan's own: rename it")
        self.defaults = self._own | dict(method.defaults or {})
        self.names = [*self.defaults, *POINTS, *NOISE, "seed"]
        self.names += [name for name in ("mu", "L") if getattr(problem, name) is None]
        if "batch_size" in self.defaults and "L_max" not in problem.constants:
            self.names.append("L_max")
        if "step" in self.defaults or method.defaults is None:
            self.names += ["step_scale", "learning_rate"] if method.optax else ["step_scale"]
        self.static = {*method.static, "batch_size", "random_key"} | shape_setting(problem.value)
        self.limits = _LIMITS | dict(problem.limits) | dict(method.limits)
        self.limits |= {name: limit for name, limit in (("mu", "[0, inf)"), ("L", "(0, inf)")) if name not in self._own}
        self.limits |= {"L_max": "(0, inf)"} if "L_max" in self.names and "L_max" not in self.defaults else {}
        if problem.prox and not method.proximal:
            raise IncompatibleMethod(
                f"{problem.name} is not smooth, which {method.name} cannot handle: use ista or fista"
            )

    def takes(self, name: str) -> bool:
        if name in ("mu", "L") and getattr(self.problem, name) is not None and name not in self._own:
            raise ValueError(f"{self.problem.name} sets its own {name}, so {name}= cannot be passed")
        return name in self.names or bool(point_of(name)) or self.method.defaults is None

    def tunes(self, name: str) -> bool:
        """Whether a parameter is the method's own. One that lists none has all that nothing else has."""
        if name in self._own or name in (*NOISE, "seed", "mu", "L") or point_of(name):
            return False
        return name in STEPS or self.method.defaults is None or name in self.method.defaults

    def fill(self, grid: Grid, given: Mapping[str, Any]) -> Filled:
        """Check what was given, and add all else that has a value.

        `grid` holds the numeric axes, and `given` the values that are to be compiled in or followed.
        """
        for name, table in grid.tables.items():
            limit = self.limits.get(name)
            check_limit(name, table.values[0].item() if isinstance(limit, tuple) else table.values, limit)
        values = {name: it.value if isinstance(it, Labelled) else it for name, it in given.items()}
        labels = {name: it.label for name, it in given.items() if isinstance(it, Labelled) and it.label is not None}
        passed = {*given, *grid.tables}
        steps = [name for name in STEPS if name in passed and name not in self._own]
        if len(steps) > 1:
            raise ValueError(f"{' and '.join(steps)} both set the step: pass only one")
        schedules = self._take_schedules(values)
        if "step" in schedules:
            values["step"] = ...
        elif steps == ["step_scale"]:
            values["step"] = _scaled_step
        elif steps == ["learning_rate"] and self.method.optax:
            rate = values.get("learning_rate")
            values["step"] = values.pop("learning_rate") if self._is_schedule("step", rate, passed) else _learning_rate
        self._choose_key(values, passed)
        if {*passed, *values, *self.defaults}.intersection(NOISE) and "seed" not in {*passed, *self.defaults}:
            values = {"seed": 0} | values
        self._add_rows(grid, passed, values.get("batch_size"))

        texts: dict[str, str] = {}
        passed |= set(values)
        for name, value in (self.defaults | values).items():
            if name not in grid.tables and value is not ...:
                if value is None and name not in passed:
                    raise ValueError(f"{name} has no default for {self._owner(name)}: pass {name}=")
                self._set(grid, name, value, passed, texts)
        for name in ("mu", "L", "minimum", "data"):
            if (value := getattr(self.problem, name)) is not None and name not in grid:
                self._state(grid, name, value if callable(value) or name == "data" else to_float(name, value))
        for name, value in self.problem.constants.items():
            self._state(grid, name, value)
        self._check_followers(grid, schedules, labels)
        grid.fixed |= {name: label for name, label in labels.items() if name not in grid}
        wanted = {name for rule in grid.rules.values() for name in rule.arguments if name not in grid}
        if self.method.optax and "learning_rate" in wanted and "step" in grid:
            grid.rules["learning_rate"] = Rule(lambda step: step, ["step"])
        for name, rule in grid.rules.items():  # an argument with a default is passed only if the scan has it
            found = get_arguments(rule.function)
            needed = [a for a in rule.arguments if a in grid or found[a].default is found[a].empty]
            grid.rules[name] = rule._replace(arguments=needed)
        return Filled(texts, labels, schedules)

    def _take_schedules(self, values: dict[str, Any]) -> dict[str, Schedule]:
        """Return the schedules by the parameter that they set, and mark them in `values` as left out."""
        found = {}
        for name, schedule in [item for item in values.items() if isinstance(item[1], Schedule)]:
            limit = self.limits.get(name)
            if name in self.static or isinstance(limit, tuple) or not self.tunes(name):
                raise ValueError(f"{name} cannot follow a schedule: it is compiled in, or is not the method's own")
            check_limit(name, schedule.values, limit)
            is_step = name == "step_scale" or (name == "learning_rate" and self.method.optax)
            found["step" if is_step else name], values[name] = replace(schedule, per_L=name == "step_scale"), ...
        return found

    def _check_followers(self, grid: Grid, schedules: Mapping[str, Schedule], labels: Mapping[str, str]) -> None:
        changing = {*schedules, *(name for name in labels if name not in grid)}
        followed = {name: rule.arguments for name, rule in grid.rules.items()}
        for name, others in (followed | {name: list(each.arguments) for name, each in schedules.items()}).items():
            for other in changing.intersection(others):
                advice = f"pass {name}=" if self.tunes(name) and name not in schedules else "give it a constant value"
                raise ValueError(f"{name} follows {other}, which is a schedule: {advice}")

    def _choose_key(self, values: dict[str, Any], passed: set[str]) -> None:
        """A loss's `key` is a random key, unless it is given a value as any other parameter is."""
        default = self._own.get("key", 0)
        if "key" in passed or default not in (None, ...):
            if "random_key" in passed:
                raise ValueError(f"random_key needs an argument of {self.problem.name} named key, with no value")
            return
        if default is ... and "random_key" not in passed:
            raise ValueError(
                f"the key of {self.problem.name} is optional: pass random_key=True for a new key at every step, as "
                "dropout needs, or random_key=False to go without"
            )
        values |= {"key": ...} | ({} if "random_key" in passed else {"random_key": True})

    def _set(self, grid: Grid, name: str, value: object, passed: set[str], texts: dict[str, str]) -> None:
        limit = self.limits.get(name)
        if value is None and isinstance(limit, tuple) and "none" in limit:
            value = "none"
        if isinstance(value, str) and name in self.method.tunings:
            if value not in self.method.tunings[name]:
                named = [*self.method.tunings[name], *self.method.schedules.get(name, ())]
                raise make_unknown_error(f"{name} tuning for {self.method.name},", value, named)
            value = self.method.tunings[name][value]
        if self._is_schedule(name, value, passed):
            grid.fixed[name] = value
        elif callable(value):
            grid.rules[name] = Rule(value, list(get_arguments(value)), partial(_check_scalars, name, grid, limit))
            texts[name] = describe(value)
        else:
            if value is None and name != "batch_size" and not (self.method.optax and self.defaults.get(name) is ...):
                raise ValueError(f"{name} must be a value or a sequence, not None")
            if value is not None and (limit or isinstance(value, float) or _is_number(self.defaults.get(name))):
                check_limit(name, value, limit)
            declared = self.problem.defaults is not None if name in self._own else not self.method.optax
            if _is_number(value) and name not in self.static and ((declared and name not in passed) or name == "seed"):
                grid.rules[name] = Rule(lambda: value, ())  # passed as data, so a new value needs no compiling
            else:
                grid.fixed[name] = value

    def _state(self, grid: Grid, name: str, value: object) -> None:
        if callable(value) and name != "data":
            grid.rules[name] = Rule(
                value, list(get_arguments(value)), partial(check_limit, name, limit=self.limits.get(name))
            )
        else:
            if name in ("mu", "L"):
                check_limit(name, value, self.limits.get(name))
            grid.fixed[name] = value

    def _is_schedule(self, name: str, value: object, passed: set[str]) -> bool:
        """Tell a schedule or a mask, which is optax's to call, from a rule, which names other parameters."""
        if not (self.method.optax and callable(value)) or name in self._own:
            return False
        known = {*self.names, *passed, "mu", "L"} - {name}
        needed = [a.name for a in get_arguments(value).values() if a.default is a.empty]
        if needed == ["step"] and "step" in known:
            raise ValueError(
                f"the function for {name} takes `step`, which can mean two things. For a schedule of the step number, "
                "call its argument `count`; for a rule of the learning rate, call it `learning_rate`"
            )
        return isinstance(value, type | tuple) or not known.issuperset(needed) or not needed

    def _add_rows(self, grid: Grid, passed: set[str], size: Any) -> None:
        rows = count_rows(self.problem)
        if not rows and "batch_size" in {*passed, *self.defaults}:
            who = self.method.name if "batch_size" in self.defaults else "batch_size"
            raise IncompatibleMethod(f"{who} needs data with one row for each sample, which {self.problem.name} lacks")
        if rows and "n_rows" not in {*passed, *self.defaults}:
            grid.fixed["n_rows"] = rows
        if size is None and "batch_size" in passed and "batch_size" in self.defaults:
            raise IncompatibleMethod(
                f"{self.method.name} always draws minibatches, so batch_size must be a number, not None"
            )
        if _is_number(size):
            check_limit("batch_size", size, self.limits["batch_size"])
            row = 8 * math.prod(jax.tree.leaves(self.problem.data)[0].shape[1:])  # at least
            require_room(size * row, f"a minibatch of {size:,} rows", "pass a smaller batch_size")

    def _owner(self, name: str) -> str:
        return self.problem.name if name in self._own else self.method.name


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _check_scalars(name: str, grid: Grid, limit: Limit | None, values: np.ndarray) -> None:
    if values.ndim > len(grid.shape):
        raise ValueError(f"the function for {name} must return one number a run")
    check_limit(name, values, limit)


def _scaled_step(step_scale: np.ndarray, L: np.ndarray) -> np.ndarray:
    """step_scale/L"""
    return np.asarray(step_scale / L)


def _learning_rate(learning_rate: np.ndarray) -> np.ndarray:
    """learning_rate"""
    return learning_rate
