"""`Problem`: an objective function and its known properties."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, Literal

MAX_DIM = 10_000_000

type Point = Any  # a JAX scalar or vector
type Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Problem:
    """A JAX function `value(x, **parameters)`, and whatever else is known about it.

    `value`, `grad`, `penalty` and `prox` are written for one run. After `x` (for `prox`, after `x` and the
    step) they take, by name, any of: parameters, `constants`, `mu`, `L`, the method's parameters, or `data`.

    `minimiser`, `minimum`, `mu`, `L`, `start`, `previous`, and each entry of `defaults` and `constants`, is a
    value or a *rule*: a function of other parameters, such as `lambda kappa: 1 / kappa`. Rules run on the
    host. A rule that broadcasts over NumPy arrays, with a point's axes last, gets arrays; any other is
    called once for each combination. The first line of its docstring describes it to the user.

    Attributes:
        value: The objective, or its smooth part if there is a `penalty`.
        minimiser: If stated, the error is the distance to it; otherwise the norm of the gradient.
        minimum: f*, for the `gap` of a trace. By default the objective at `minimiser`.
        mu: The strong convexity constant, which the textbook tunings use.
        L: The smoothness constant, which the textbook tunings and `step_scale` use.
        function_class: "quadratic", "strongly convex", "convex" or "nonconvex", for the guarantees. By default a
            problem that states `mu` and `L` is strongly convex.
        sharpness: The largest curvature at the minimiser of a convex function, as a JAX function of parameters.
            With it, converged runs skip the numerical test that their limit attracts.
        is_asymptotically_quadratic: Whether the gradient is affine apart from a term no larger than about L. Sustained
            growth then proves that a method with a `family` diverges, so the run stops before it overflows.
        dim: The length of `x`, or 1 for a scalar. By default that of the start.
        data: Arrays that all runs share.
        rows: Whether `value` is a mean over the rows of `data`, so that minibatches can be drawn from them;
            or a function of `data` and row numbers that draws one.
        start: The default start.
        previous: The default x₋₁, used with the default start only.
        grad: A closed form for the gradient of `value`.
        penalty: A non-smooth term, which only proximal methods can handle.
        prox: The proximal map of step × `penalty`.
        defaults: The parameters and their defaults, where the signature of `value` does not give them.
        constants: Values that are computed once per run and have no column in the result.
        limits: For each parameter an interval, such as "[1, inf)", or a tuple of choices.
        pieces: For a 1-D piecewise quadratic, a rule giving one run's (breakpoints, curvatures).
        diagonalise: For a quadratic, returns the same problem in its eigenbasis, and the eigenvectors as columns.
        with_axes: Maps (problem, a scan's keywords) to a problem that has the keywords it recognises as parameters.
        notes: Facts that the summary prints, such as which class is the positive one.
    """

    value: Function
    _: KW_ONLY
    minimiser: Any = None
    minimum: Any = None
    mu: Any = None
    L: Any = None
    function_class: Literal["quadratic", "strongly convex", "convex", "nonconvex"] | None = None
    sharpness: Function | None = None
    is_asymptotically_quadratic: bool = False
    dim: int | None = None
    data: Any = None
    rows: bool | Function = True
    start: Any = None
    previous: Any = None
    name: str = ""
    grad: Function | None = None
    penalty: Function | None = None
    prox: Function | None = None
    defaults: Mapping[str, Any] | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    limits: Mapping[str, str | tuple[Any, ...]] = field(default_factory=dict)
    pieces: Function | None = None
    diagonalise: Callable[[], tuple["Problem", Any]] | None = None
    with_axes: Callable[["Problem", Mapping[str, object]], "Problem"] | None = None
    notes: Sequence[str] = ()


def check_count(name: str, value: object, low: int, high: int = MAX_DIM) -> int:
    if not isinstance(value, Real) or value < low or not value <= high or float(value) % 1:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(float(value))


def get_sharpness_from_L(L: Point) -> Point:
    """The `sharpness` of a function whose curvature is largest at its minimiser."""
    return L
