"""Formulas as text, so that a stored result can include its methods' theory, and loading it executes no code."""

import ast
import re
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from momentumscan.bench.core.signatures import get_signature

# A number, the name of a parameter, or a NumPy function whose arguments are named after parameters.
type Formula = float | str | Callable[..., ArrayLike]

STRICT_RTOL, EQUALITY_RTOL = 1e-9, 1e-12  # tolerances, since rounding can move a tuning across a boundary
_COMPARISONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "less": lambda a, b: a < b - STRICT_RTOL * abs(b),
    "greater": lambda a, b: a > b + STRICT_RTOL * abs(b),
    "less_equal": lambda a, b: a <= b + EQUALITY_RTOL * abs(b),
    "greater_equal": lambda a, b: a >= b - EQUALITY_RTOL * abs(b),
    "equal": lambda a, b: np.isclose(a, b, EQUALITY_RTOL, 0) if a.dtype.kind == b.dtype.kind == "f" else a == b,
}


class _Expression(np.lib.mixins.NDArrayOperatorsMixin):  # type: ignore[misc]
    """A symbolic array, which records the ufuncs that are applied to it."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> "_Expression":
        return _Expression(f"{ufunc.__name__}({', '.join(map(_format_operand, inputs))})")

    def __bool__(self) -> bool:
        raise TypeError("join conditions with & and |, each in brackets")

    def __array__(self, *args: object, **options: object) -> np.ndarray:
        raise TypeError("it passes a parameter to a function that is not elementwise")


def _format_operand(term: object) -> str:
    if isinstance(term, _Expression):
        return term.text
    return repr(term) if isinstance(term, str | bool) else repr(float(np.asarray(term))).replace("inf", "1e999")


def format_formula(formula: Formula) -> str:
    """Return the text of a formula: `lambda L: 1 / L` is "divide(1.0, L)"."""
    if not callable(formula):
        return formula if isinstance(formula, str) else _format_operand(formula)
    return _format_operand(formula(**{name: _Expression(name) for name in get_signature(formula).parameters}))


def get_formula_names(text: str) -> set[str]:
    """Return the names of the parameters in a formula."""
    return set(re.findall(r"(?<![\w.'])[^\W\d]\w*(?![\w('])", text)) - {"True", "False"}


def evaluate_formula(
    text: str, values: Mapping[str, ArrayLike], number: Callable[[float], object] | None = None
) -> np.ndarray:
    """Return the value of a formula's text. A name that `values` lacks is a KeyError.

    If `number` is given, it converts each literal in the text, and comparisons use no tolerance.
    """

    def evaluate_node(node: ast.expr) -> np.ndarray:
        match node:
            case ast.Name(name):
                return np.asarray(values[name])
            case ast.Call(ast.Name(name), inputs, []):
                ufunc = vars(np).get(name)
                if isinstance(ufunc, np.ufunc) and ufunc.nin == len(inputs):
                    return np.asarray((ufunc if number else _COMPARISONS.get(name, ufunc))(*map(evaluate_node, inputs)))
        return np.asarray(number(ast.literal_eval(node)) if number else ast.literal_eval(node))

    try:
        with np.errstate(all="ignore"):
            return evaluate_node(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"the formula {text[:80]!r} cannot be evaluated: {error}") from None
