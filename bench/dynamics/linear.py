"""Read the matrices of a linear method from its own `init` and `step`."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from momentumscan.bench.dynamics.forms import NAN, Form, Forms, run
from momentumscan.methods.formula import format_formula, get_formula_names
from momentumscan.methods.method import Method, Parameters, Point

_UNALIKE = "it does not treat all coordinates alike, each on its own, in every dimension"


class NotLinear(ValueError):
    """A method is not linear with constant parameters. The message says why not."""


class LinearMethod(NamedTuple):
    """In each coordinate the state s steps to As + B∇f(Cs), and the method reports Es. It starts at J(x₀, x₋₁).

    The entries are the texts of formulas in the parameters.
    """

    A: Sequence[Sequence[str]]
    B: Sequence[str]
    C: Sequence[str]
    E: Sequence[str]
    J: Sequence[Sequence[str]] | None = None  # None if `init` is not linear

    @property
    def parameters(self) -> list[str]:
        rows = *self.A, self.B, self.C, self.E, *(self.J or ())
        return sorted({name for row in rows for entry in row for name in get_formula_names(entry)})


def read_linear(method: Method, fixed: Mapping[str, Any], varying: Collection[str]) -> LinearMethod:
    """Return the matrices as formulas in the `varying` parameters, or raise `NotLinear`."""
    try:
        with jax.enable_x64(True):
            first, *others = (each for dim in (2, 3) for each in _coordinates(method, fixed, varying, dim))
    except NotLinear:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: " + str(error).partition("\n")[0]
        raise NotLinear(f"its step fails on plain vectors of 2 or 3 coordinates ({cause})") from error
    if any(each[:4] != first[:4] for each in others):
        raise NotLinear(_UNALIKE)
    return first if all(each == first for each in others) else first._replace(J=None)


class _Oracle:
    """Answers with the same unknowns wherever it is asked, and notes where that is."""

    rows = iteration = None

    def __init__(self, gradient: Point, value: Point) -> None:
        self._gradient, self._value, self.asked = gradient, value, list[Point]()

    def grad(self, x: Point, rows: Any = None) -> Point:
        self.asked.append(x)
        return self._gradient

    def value(self, x: Point) -> Point:
        return self._value

    def prox(self, x: Point, step: Point) -> Point:
        return x

    def draw(self, number: int) -> "_Oracle":
        return self

    full_grad = grad


def _coordinates(method: Method, fixed: Mapping[str, Any], varying: Collection[str], dim: int) -> list[LinearMethod]:
    """Read the method in this dimension, once for each coordinate."""

    def parameters(numbers: Sequence[Any]) -> Parameters:
        return Parameters(fixed, **dict(zip(varying, numbers, strict=True)), unravel=lambda x: x)

    def begin(numbers: Sequence[Any], x: Point, previous: Point) -> Any:
        p = parameters(numbers)
        state = jax.tree.map(jnp.asarray, method.init(x, previous, p))
        later = jax.eval_shape(lambda state: method.step(state, _Oracle(x, x[0]), p), state)
        return jax.tree.map(lambda a, b: jnp.broadcast_to(a.astype(b.dtype), b.shape), state, later)

    def step(numbers: Sequence[Any], gradient: Point, value: Point, state: Any) -> Any:
        p, oracle = parameters(numbers), _Oracle(gradient, value)
        return method.step(state, oracle, p), method.iterate(state, p), oracle.asked

    scalar, vector = np.float64(0), np.zeros(dim)
    first_state, shapes = jax.make_jaxpr(begin, return_shape=True)([scalar] * len(varying), vector, vector)
    next_state = jax.make_jaxpr(step)([scalar] * len(varying), vector, scalar, shapes)

    numbers = [np.asarray(Form(name)) for name in varying]
    first = run(first_state, [*numbers, _unknowns("start", (dim,)), _unknowns("previous", (dim,))])
    answers = _unknowns("gradient", (dim,)), np.asarray(Form(flaw="it uses the function's value"))
    # A part of the state counts as a constant until a step is seen to change it.
    state = [_unknowns(at, leaf.shape) if _varies(leaf) else leaf for at, leaf in enumerate(first)]
    while True:
        found = run(next_state, [*numbers, *answers, *state])
        widened = [_widen(at, leaf, found[at], dim) for at, leaf in enumerate(state)]
        if all(new is old for new, old in zip(widened, state, strict=True)):
            break
        state = widened
    after, (iterate, *asked) = found[: len(state)], found[len(state) :]
    if not asked:
        raise NotLinear("it takes no gradient")
    if any((point != asked[0]).any() for point in asked):
        raise NotLinear("it takes more than one gradient a step")
    return [_matrices(first, after, asked[0][i], iterate[i], (i,)) for i in range(dim)]


def _unknowns(name: Hashable, shape: tuple[int, ...]) -> Forms:
    return np.array([Form(terms={(name, at): 1.0}) for at in np.ndindex(shape)], object).reshape(shape)


def _varies(leaf: Forms) -> bool:
    return any(form.terms or form.flaw for form in leaf.flat)


def _widen(number: int, before: Forms, after: Forms, dim: int) -> Forms:
    """Return what is known of one leaf of the state at every step, given what one step makes of it."""
    if any(form.flaw and form != NAN for form in before.flat) or (before == after).all():
        return before
    if flawed := next((form for form in after.flat if form.flaw), None):
        return before if (before == flawed).all() else np.full(before.shape, flawed)
    if NAN in before.flat:
        return before
    if dim not in before.shape:
        flaw = _UNALIKE if _varies(after) else "its parameters change from step to step"
        return np.full(before.shape, Form(flaw=flaw))
    return before if _varies(before) else _unknowns(number, before.shape)


def _matrices(first: list[Forms], after: list[Forms], asked: Form, iterate: Form, at: tuple[int]) -> LinearMethod:
    """Collect the part of the state that feeds one coordinate of the gradient's point or of the iterate."""
    gradient, forms, live = ("gradient", at), [asked, iterate], list[Any]()
    for form in forms:  # which grows
        if form.flaw:
            raise NotLinear(form.flaw)
        if form.constant != 0:
            raise NotLinear("it is not linear: its step adds a term that follows neither the state nor the gradient")
        for variable in form.terms:
            if variable != gradient and variable not in live:
                live.append(variable)
                leaf, place = live[-1]
                if leaf == "gradient":
                    raise NotLinear(_UNALIKE)
                forms.append(after[leaf][place])
    if not live or not any(gradient in form.terms for form in forms):
        raise NotLinear("its iterate does not follow the gradients")
    C, E, *A = ([_entry(form, variable) for variable in live] for form in forms)
    points, starts = [("start", at), ("previous", at)], [first[leaf][place] for leaf, place in live]
    known = not any(form.flaw or form.constant != 0 or set(form.terms) - set(points) for form in starts)
    J = [[_entry(form, point) for point in points] for form in starts] if known else None
    return LinearMethod(A, [_entry(form, gradient) for form in forms[2:]], C, E, J)


def _entry(form: Form, variable: Hashable) -> str:
    return format_formula(form.terms.get(variable, 0.0))
