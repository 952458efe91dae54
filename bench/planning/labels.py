"""Label the parameter values that a table cannot hold, such as schedules and optimisers."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from momentumscan.bench.core.signatures import get_arguments
from momentumscan.methods import Method
from momentumscan.methods.schedules import Schedule, schedule

STEP_PARAMETERS = ("step", "step_scale", "learning_rate")  # each sets the step size


@dataclass(frozen=True, eq=False)
class LabelledValue:
    """One static value of an axis. If `label` is None, the parameter has no column."""

    label: str | None
    value: object


def label_values(method: Method, name: str, argument: Any) -> object:
    """Return the argument for parameter `name`, as a list of `LabelledValue` if any value needs a label."""
    if isinstance(argument, dict) and _is_labelled_axis(method, name, argument):
        if len(set(map(str, argument))) < max(len(argument), 1):
            raise ValueError(f"the dict for {name} has the keys {list(argument)}: pass one or more distinct labels")
        for label, item in argument.items():
            if isinstance(item, list | range) or getattr(item, "shape", None):
                raise ValueError(f"{name}[{label!r}] must be one value, not a sequence: pass ms.schedule(values)")
        return [LabelledValue(str(label), _convert_value(method, name, item)) for label, item in argument.items()]
    if isinstance(argument, pd.Series | np.ndarray) and argument.dtype.kind not in "iufb":
        items = np.atleast_1d(np.asarray(argument, object)).tolist()
    else:
        is_sequence = isinstance(argument, list | tuple) and not _is_single_value(method, name, argument)
        items = list(argument) if is_sequence else [argument]
    if set(map(type, items)) <= {int, float}:
        return argument
    distinct = {_get_identity(item): item for item in items}
    values = {key: _convert_value(method, name, item) for key, item in distinct.items()}
    optax_schedule_count = sum(map(_is_step_count_function, values.values())) if method.optax else 0
    if optax_schedule_count < 2 and not any(_needs_label(method, value) for value in values.values()):
        return argument
    labelled, seen = {}, list[str]()
    for key, item in distinct.items():
        seen.append(label := _make_label(item, values[key]))
        label += f"#{seen.count(label)}" if seen.count(label) > 1 else ""
        has_column = len(distinct) > 1 or isinstance(values[key], Schedule) or type(item) is tuple
        labelled[key] = LabelledValue(label if has_column else None, values[key])
    return [labelled[_get_identity(item)] for item in items]


def add_schedule_parameters(method: Method, arguments: Mapping[str, object], known_names: Collection[str]) -> Method:
    """Return the method with a new parameter for each argument of its schedules that is not in `known_names`."""
    names = [name for name in arguments if name in (*STEP_PARAMETERS, *(method.defaults or arguments))]
    axes = (label_values(method, name, arguments[name]) for name in names)
    values = [each.value for axis in axes if isinstance(axis, list) for each in axis if isinstance(each, LabelledValue)]
    parameters = [each for value in values if isinstance(value, Schedule) for each in value.arguments.values()]
    if not (new := {each.name: each.annotation for each in parameters if each.name not in known_names}):
        return method
    static = method.static | {name for name in new if new[name] in (int, "int", int | None)}
    defaults = None if method.defaults is None else {**method.defaults, **dict.fromkeys(new, ...)}
    return replace(method, defaults=defaults, static=static)


def _is_labelled_axis(method: Method, name: str, argument: dict[object, object]) -> bool:
    """Return True if a dict maps labels to values, and False if it is one pytree value, such as a mask."""
    is_number = name in STEP_PARAMETERS or name in method.limits or isinstance((method.defaults or {}).get(name), float)
    return is_number or any(isinstance(item, Schedule) or _is_optax_schedule(item) for item in argument.values())


def _is_single_value(method: Method, name: str, items: list[object] | tuple[object, ...]) -> bool:
    """Whether a tuple is one value for optax: an optimiser, or a pair where the default is one, as for `betas`."""
    if not (method.optax and isinstance(items, tuple)):
        return False
    default = getattr(get_arguments(method.optax).get(name), "default", None)
    return hasattr(items, "_fields") or (type(default) is tuple and not all(isinstance(x, tuple) for x in items))


def _convert_value(method: Method, name: str, item: object) -> object:
    """Convert a schedule's name, or an optax schedule that the method would not call, to a `Schedule`."""
    if isinstance(item, str) and item in (named := method.schedules.get(name, {})):
        return schedule(named[item])
    if method.optax and name == "key" and isinstance(item, jax.Array) and (item.dtype, item.shape) == (np.uint32, (2,)):
        return jax.random.wrap_key_data(item)
    if method.optax and (name in ("step", "learning_rate") or not method.optax.__module__.startswith("optax")):
        return item
    return schedule(item) if callable(item) and _is_optax_schedule(item) else item


def _is_optax_schedule(item: object) -> bool:
    return callable(item) and str(getattr(item, "__module__", "")).startswith("optax.schedules")


def _is_step_count_function(item: object) -> bool:
    return _is_optax_schedule(item) or (inspect.isfunction(item) and list(get_arguments(item)) == ["count"])


def _needs_label(method: Method, value: object) -> bool:
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    is_optimiser = hasattr(value, "init") and hasattr(value, "update")
    return isinstance(value, Schedule) or (bool(method.optax) and (isinstance(value, tuple) or is_key or is_optimiser))


def _get_identity(item: object) -> object:
    is_plain = np.isscalar(item) or (type(item) is tuple and all(map(np.isscalar, item)))
    return (type(item), item) if is_plain else id(item)


def _make_label(item: object, value: object) -> str:
    if item is None or np.isscalar(item) or type(item) is tuple:
        return str(item)
    if isinstance(value, Schedule):
        return value.name
    name = getattr(item, "__name__", "optimiser" if hasattr(item, "update") else "value")
    return name if name.isidentifier() else "schedule"
