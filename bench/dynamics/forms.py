"""Run a traced function on linear forms, to learn whether it is linear and with which coefficients."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from numpy.typing import NDArray

from momentumscan.methods.formula import evaluate_formula, format_formula

type Forms = NDArray[Any]  # of `Form`s
type Coefficient = float | str  # a number, or the text of a formula in the parameters

LONGEST_FORMULA = 20_000  # characters

_CALLS = ("jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat")
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}
# NumPy's names for the primitives that a coefficient may be made with.
_FUNCTIONS = {name: name for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh", "floor", "ceil")}
_FUNCTIONS |= {"div": "divide", "pow": "power", "abs": "absolute", "max": "maximum", "min": "minimum", "sign": "sign"}
_TESTS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal"}
_TESTS |= {name: f"logical_{name}" for name in ("and", "or", "not")}
# Primitives that only move numbers, and the operands that they move, if not all.
_MOVES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("slice", "concatenate", "stack", "unstack", "split", "rev", "pad", "tile", "transpose")),
    "dynamic_slice": (0,),
    "dynamic_update_slice": (0, 1),
    "gather": (0,),
    "scatter": (0, 2),
}


@dataclass(frozen=True)
class Form:
    """constant + Σ coefficient × variable; or, if it has a `flaw`, a number that is no such thing, and why not."""

    constant: Coefficient = 0.0
    terms: Mapping[Hashable, Coefficient] = field(default_factory=dict)
    flaw: str = ""

    def __add__(self, other: "Form") -> "Form":
        return _termwise("add", [self, other])

    def __mul__(self, other: "Form") -> "Form":
        if self.terms and other.terms:
            return _flawed("mul", [self, other])
        factor, form = (other, self) if self.terms else (self, other)
        return _termwise("mul", [form], factor)


NAN = Form(flaw="it holds a NaN")  # any other flaw takes precedence, since code often has a branch for NaN
_RANDOM = Form(flaw="it draws random numbers")


def constants(array: Any) -> Forms:
    return _each(lambda value: NAN if np.isnan(value) else Form(float(value)), np.asarray(array, float))


def run(traced: ClosedJaxpr, inputs: Sequence[Forms]) -> list[Forms]:
    """Return the outputs of a traced function, given arrays of forms for its inputs."""
    jaxpr = getattr(traced, "jaxpr", traced)
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known |= dict(zip(jaxpr.constvars, map(_literal, getattr(traced, "consts", ())), strict=True))

    def look_up(variables: Sequence[Any]) -> list[Forms]:
        return [_literal(each.val) if isinstance(each, Literal) else known[each] for each in variables]

    for equation in jaxpr.eqns:
        found = _apply(equation, look_up(equation.invars))
        for variable, forms in zip(equation.outvars, found if isinstance(found, list) else [found], strict=True):
            known[variable] = np.broadcast_to(np.asarray(forms, object), getattr(variable.aval, "shape", ()))
    return look_up(jaxpr.outvars)


def _apply(equation: JaxprEqn, operands: list[Forms]) -> Any:
    name, options, result = equation.primitive.name, equation.params, [each.aval for each in equation.outvars]
    if name in _CALLS:
        return run(options.get("jaxpr") or options["call_jaxpr"], operands)
    if name == "cond":
        branches = [run(branch, operands[1:]) for branch in options["branches"]]
        return [_each(_select, operands[0], *cases) for cases in zip(*branches, strict=True)]
    if name in ("add", "add_any", "sub"):
        return operands[0] + (operands[1] * Form(-1.0) if name == "sub" else operands[1])
    if name in ("mul", "neg"):
        return operands[0] * (Form(-1.0) if name == "neg" else operands[1])
    if name == "div" and result[0].dtype.kind == "f":
        return operands[0] * _each(partial(_on_constants, name, Form(1.0)), operands[1])
    if name == "select_n":
        return _each(_select, *operands)
    if name == "integer_pow" and options["y"] == 1:
        return operands[0]
    if name in ("integer_pow", *_POWERS):
        power = Form(float(_POWERS.get(name) or options["y"]))
        return _each(lambda base: _on_constants("pow", base, power, called=name), operands[0])
    if name in ("copy", "stop_gradient") or (name == "convert_element_type" and _keeps_value(equation)):
        return operands[0]
    if name == "broadcast_in_dim":
        new = [axis for axis in range(result[0].ndim) if axis not in options["broadcast_dimensions"]]
        return np.expand_dims(operands[0], new)
    if name in ("reshape", "squeeze") and (name == "squeeze" or options["dimensions"] is None):
        return operands[0].reshape(result[0].shape)
    if name == "reduce_sum":
        return np.add.reduce(operands[0], tuple(options["axes"]), initial=Form())
    if name == "dot_general" and not options["dimension_numbers"][1][0]:
        return np.tensordot(operands[0], operands[1], options["dimension_numbers"][0])
    if (name in _FUNCTIONS and name != "div") or (name in _TESTS and result[0].dtype == bool):
        return _each(partial(_on_constants, name), *operands)
    return _bind(equation, operands)


def _bind(equation: JaxprEqn, operands: list[Forms]) -> list[Any]:
    """Let JAX run a primitive on plain numbers. Forms that it only moves go through it as their places in a list."""
    name, pool, arguments = equation.primitive.name, list[Form](), []
    moved = (_MOVES[name] or range(len(operands))) if name in _MOVES else ()
    failure = [_flawed(name, [form for each in operands for form in each.flat])] * len(equation.outvars)
    for at, (forms, variable) in enumerate(zip(operands, equation.invars, strict=True)):
        if at in moved:
            arguments.append(len(pool) + np.arange(forms.size, dtype=float).reshape(forms.shape))
            pool.extend(forms.flat)
        elif np.isnan(numbers := _each(_number, forms).astype(float)).any():
            return failure
        else:
            arguments.append(numbers.astype(variable.aval.dtype))
    if equation.effects or "callback" in name or name.startswith("random"):
        return failure
    found = equation.primitive.bind(*arguments, **equation.params)
    found = found if equation.primitive.multiple_results else [found]
    return [_each(lambda at: pool[int(at)], np.asarray(each)) if moved else constants(each) for each in found]


def _number(form: Form) -> float:
    """Return the value of a form, or NaN if it follows anything."""
    try:
        return np.nan if form.flaw or form.terms else float(evaluate_formula(format_formula(form.constant), {}, float))
    except KeyError:
        return float("nan")


def _literal(value: Any) -> Forms:
    try:
        return constants(value)
    except TypeError:  # a random key
        return np.full(np.shape(value), _RANDOM)


def _keeps_value(conversion: JaxprEqn) -> bool:
    old, new = conversion.invars[0].aval.dtype, conversion.params["new_dtype"]
    return bool(new == np.float64 or old == new or (old.kind in "biu" and new.kind in "iuf"))


def _each(function: Any, *arrays: Any) -> Forms:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _termwise(operation: str, forms: Sequence[Form], *leading: Form) -> Form:
    """Apply an operation that is linear in `forms`, and whose `leading` operands must be constants."""
    if any(form.flaw for form in (*forms, *leading)) or any(form.terms for form in leading):
        return _flawed(operation, [*leading, *forms])
    build = partial(_formula, operation, *(form.constant for form in leading))
    variables = dict.fromkeys(variable for form in forms for variable in form.terms)
    terms = {variable: build(*(form.terms.get(variable, 0.0) for form in forms)) for variable in variables}
    if any(len(str(each)) > LONGEST_FORMULA for each in terms.values()):
        return Form(flaw="its coefficients are too long to be read as formulas")
    return Form(build(*(form.constant for form in forms)), {key: each for key, each in terms.items() if each != 0})


def _select(which: Form, *cases: Form) -> Form:
    return cases[0] if all(case == cases[0] for case in cases) else _termwise("select_n", cases, which)


def _on_constants(operation: str, *forms: Form, called: str = "") -> Form:
    if any(form.flaw or form.terms for form in forms):
        return _flawed(called or operation, forms)
    return Form(_formula(operation, *(form.constant for form in forms)))


def _formula(operation: str, *operands: Coefficient) -> Coefficient:
    """Only what is exact is simplified, so that a coefficient that is always 0 is the number 0."""
    if operation == "mul" and 0 in operands:
        return 0.0
    if operation in ("add", "mul") and (neutral := float(operation == "mul")) in operands:
        return operands[1 - operands.index(neutral)]
    if operation == "select_n":
        which, *cases = operands
        parts = (_formula("mul", _formula("eq", which, float(at)), case) for at, case in enumerate(cases))
        return cases[0] if len(set(cases)) == 1 else reduce(partial(_formula, "add"), parts)
    name = {"add": "add", "mul": "multiply", **_FUNCTIONS, **_TESTS}[operation]
    text = f"{name}({', '.join(map(format_formula, operands))})"
    return f"multiply(1.0, {text})" if operation in _TESTS else text


def _flawed(operation: str, forms: Sequence[Form]) -> Form:
    if inherited := min((form for form in forms if form.flaw), key=NAN.__eq__, default=None):
        return inherited
    if operation.startswith("random"):
        return _RANDOM
    if any(form.terms for form in forms):
        return Form(flaw=f"it is not linear: its step applies `{operation}` to the state or the gradient")
    return Form(flaw=f"its coefficients come from `{operation}`, which cannot be read as a formula")
