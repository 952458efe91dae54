"""Parameters that depend on the step number."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from momentumscan.bench.core.signatures import get_arguments, get_signature


@dataclass(frozen=True, eq=False)
class Schedule:
    """A JAX function of the step number k = 0, 1, …, and of any parameters named by its other arguments."""

    function: Callable[..., Any]
    name: str = "schedule"
    values: np.ndarray = field(default_factory=lambda: np.empty(0))  # if it was given as a list
    period: int | None = None
    last: int | None = None  # the step from which it is constant
    per_L: bool = False  # whether it is in units of 1/L

    @property
    def arguments(self) -> dict[str, inspect.Parameter]:
        return get_arguments(self.function, skip=1)

    def evaluate_at(self, k: Array, p: Mapping[str, Any]) -> Array:
        kwargs = {name: p[name] for name, a in self.arguments.items() if name in p or a.default is a.empty}
        k = (k % self.period if self.period else k).astype(int)  # JAX divides an int32 in float32 only
        value = jnp.asarray(self.function(k, **kwargs), float)
        if value.shape:
            raise ValueError(f"a schedule must give one number a step, not an array of shape {value.shape}")
        return value / p["L"] if self.per_L else value


def schedule(values: ArrayLike | Callable[..., Any], /, cyclic: bool | int = False) -> Schedule:
    """Return a value that depends on the step number k = 0, 1, …, for a numeric parameter of any method.

    Args:
        values: One per step, of which the last repeats indefinitely. Or a JAX function of k, such as one of optax's
            schedules. After k it may name `mu`, `L` and any parameters, which can be axes.
        cyclic: Whether the values repeat instead. For a function, the number of steps after which it does.

    >>> import momentumscan as ms
    >>> ms.trace(lambda x: x**2 / 2, "gd", step=ms.schedule([0.5, 0.25]), start=8.0, steps=3).x.tolist()
    [8.0, 4.0, 3.0, 2.25]
    """
    if isinstance(values, Schedule):
        raise ValueError(f"values is already a schedule ({values.name}): pass it without ms.schedule")
    if callable(values):
        if cyclic is not False and (cyclic is True or not isinstance(cyclic, int | np.integer) or cyclic < 1):
            raise ValueError(f"cyclic must be a number of steps for a function, such as 100, not {cyclic!r}")
        if not get_signature(values).parameters:
            raise ValueError(f"values must take the step number k, but {values!r} takes no argument")
        name = getattr(values, "__name__", "")
        return Schedule(values, name if name.isidentifier() else "schedule", period=int(cyclic) or None)
    if not isinstance(cyclic, bool | np.bool_):
        raise ValueError(f"cyclic must be True or False for a list of values, not {cyclic!r}")
    try:
        table = np.array(values, float)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.ndim != 1 or not table.size or not np.isfinite(table).all():
        raise ValueError(f"values must be a function or a flat list of finite numbers, not {reprlib.repr(values)}")
    period, last = (len(table), None) if cyclic else (None, len(table) - 1)
    return Schedule(lambda k: jnp.asarray(table, float).at[k].get(mode="clip"), values=table, period=period, last=last)
