"""`Method`: an update rule and its known properties."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

import jax
import jax.numpy as jnp

from momentumscan.methods.formula import Formula, format_formula
from momentumscan.methods.models import filter_trainable
from momentumscan.methods.schedules import Schedule

type Point = Any  # a JAX scalar or vector


class Oracle(Protocol):
    """A method's interface to the objective. Calls within a step share its minibatch and noise."""

    @property
    def rows(self) -> Point:
        """The indices of this step's data rows: all of them without `batch_size`, and None if there are no rows."""

    @property
    def iteration(self) -> Point:
        """With `batch_size`, the step number. Runs share it, so a `lax.cond` on it evaluates only one branch."""

    def draw(self, number: int) -> "Oracle":
        """Return an oracle with a minibatch and noise of its own."""

    def value(self, x: Point) -> Point: ...
    def grad(self, x: Point, rows: Point = None) -> Point: ...
    def full_grad(self, x: Point) -> Point: ...
    def prox(self, x: Point, step: Point) -> Point: ...


class Parameters(dict[str, Any]):
    """One run's parameters, as `p.step` or `p["step"]`. `p.unravel(x)` gives x its pytree shape."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


def ravel_like(tree: Any, like: Point) -> Point:
    """Undo `p.unravel`."""
    leaves = jax.tree.leaves(filter_trainable(tree))
    flat = leaves[0] if len(leaves) == 1 else jnp.concatenate([jnp.ravel(leaf) for leaf in leaves])
    return jnp.asarray(flat, like.dtype).reshape(like.shape)


def get_position(state: Any, p: Parameters) -> Point:
    """Return the state's `x`, or else its first entry, or else the state itself."""
    if isinstance(state, Mapping):
        return state["x"]
    return getattr(state, "x", state[0] if isinstance(state, tuple | list) else state)


FUNCTION_CLASSES = ("quadratic", "strongly convex", "convex")  # of smooth functions; each contains the previous


class Guarantee(NamedTuple):
    """A theorem: the method converges on every function of the class that it `assumes`, at the tunings it `covers`.

    `covers` is a function of the parameters, `mu` and `L`, such as `lambda step, L: (step > 0) & (step * L < 2)`.
    """

    name: str
    assumes: str
    covers: Formula


class Theory(TypedDict):
    """A method's theory with its formulas as text, as a result records it."""

    family: dict[str, str]
    textbook: dict[str, str]
    guarantees: list[dict[str, str]]


@dataclass(frozen=True, eq=False)
class Method:
    """A pure `init(x, previous, p) -> state` and `step(state, oracle, p) -> state`, written for one run.

    Attributes:
        defaults: The parameters. Each default is a value, a function of other parameters whose
            docstring describes it, None if the user must give one, or `...` if it may be left out. Without
            `defaults`, the method takes every axis that the problem does not.
        tunings: For each parameter, such functions by name, as in `step="polyak"`.
        schedules: For each parameter, functions for `ms.schedule` by name, as in `step="silver"`.
        limits: For each parameter an interval, such as "[0, inf)", or a tuple of choices.
        static: Parameters that must be plain Python values, as strings and booleans always are.
        iterate: The point that the method reports.
        lookahead: The point at which it evaluates the next gradient, if that differs from the iterate.
        restarted: Whether the last step was a restart.
        hidden_state: Whether the state can move a converged iterate away again, as Adam's can. With False,
            a run may stop early even if its step depends on a counter or its state is still changing.
        stable: Whether, with these parameters, every minimiser with curvatures in (0, `curvature`] attracts.
        cost: Maps (steps, parameters, number of data rows) to the cost in full gradients. By default the cost
            is counted from the oracle calls in `step`.
        proximal: Whether it may be used on a non-smooth penalty, for which `step` must apply `oracle.prox`.
        isotropic: Whether rotating the problem only rotates the run, which is not so for Adam.
        family: Its `step`, `beta` and `lookahead` as a member of the three-parameter family, which gives its
            stability and rate on quadratics. Each is a number, a parameter's name or a function, and by default 0.
        textbook: The tuning that its theory recommends, as functions of `mu`, `L` and each other.
        guarantees: The theorems about it.
        counterpart: The form of `optax.sgd` that takes the same steps, for the cross-check.
        optax: The optax factory or optimiser that this method wraps, if any.
        scheduled: The schedules that a scan has substituted for its parameters.
    """

    init: Callable[[Point, Point, Parameters], Any]
    step: Callable[[Any, Oracle, Parameters], Any]
    defaults: Mapping[str, Any] | None = None
    _: KW_ONLY
    name: str = ""
    summary: str = ""
    tunings: Mapping[str, Mapping[str, Callable[..., Any]]] = field(default_factory=dict)
    schedules: Mapping[str, Mapping[str, Callable[..., Point]]] = field(default_factory=dict)
    limits: Mapping[str, str | tuple[Any, ...]] = field(default_factory=dict)
    static: frozenset[str] = frozenset()
    iterate: Callable[[Any, Parameters], Point] = get_position
    lookahead: Callable[[Any, Parameters], Point] | None = None
    restarted: Callable[[Any], Point] | None = None
    hidden_state: bool = True
    stable: Callable[[Parameters, Point], Point] | None = None
    cost: Callable[[Point, Parameters, int], Point] | None = None
    proximal: bool = True
    isotropic: bool = False
    family: Mapping[str, Formula] = field(default_factory=dict)
    textbook: Mapping[str, Formula] = field(default_factory=dict)
    guarantees: Sequence[Guarantee] = ()
    counterpart: Literal["sgd", "nesterov", "agd"] | None = None
    optax: Any = None
    scheduled: Mapping[str, Schedule] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _ = self.theory  # validates the formulas

    @cached_property
    def theory(self) -> Theory:
        def to_text(label: str, formula: Formula) -> str:
            try:
                return format_formula(formula)
            except Exception as error:
                raise ValueError(f"{label} must be NumPy arithmetic on parameters, mu and L: {error}") from error

        if self.family and not {"step"} <= set(self.family) <= {"step", "beta", "lookahead"}:
            raise ValueError(f"family needs step, and may have beta and lookahead, not {', '.join(self.family)}")
        for each in self.guarantees:
            if each.assumes not in FUNCTION_CLASSES:
                raise ValueError(f"a guarantee assumes one of {', '.join(FUNCTION_CLASSES)}, not {each.assumes!r}")
        family = {"beta": 0, "lookahead": 0} | dict(self.family) if self.family else {}
        return {
            "family": {name: to_text(f"the family's {name}", formula) for name, formula in family.items()},
            "textbook": {name: to_text(f"the textbook {name}", formula) for name, formula in self.textbook.items()},
            "guarantees": [
                each._asdict() | {"covers": to_text(f"the guarantee {each.name!r}", each.covers)}
                for each in self.guarantees
            ],
        }
