"""The built-in objectives.

Each is a function that makes a `Problem`. Its arguments set data and shapes; `scan` and the command line pass
them on by name, and an argument annotated `int` or `bool` may be an axis.
"""

from collections.abc import Callable

from momentumscan.problems.lasso import lasso
from momentumscan.problems.logistic import logistic
from momentumscan.problems.lrp import lrp
from momentumscan.problems.lrp_2d import lrp_2d
from momentumscan.problems.piecewise import piecewise
from momentumscan.problems.polygon import polygon
from momentumscan.problems.problem import Problem
from momentumscan.problems.quadratic import quadratic
from momentumscan.problems.roots_of_unity import roots_of_unity
from momentumscan.problems.rosenbrock import rosenbrock
from momentumscan.problems.worst_case import worst_case

BUILT_IN: dict[str, Callable[..., Problem]] = {
    factory.__name__: factory
    for factory in (quadratic, lrp, lrp_2d, piecewise, roots_of_unity, worst_case, rosenbrock, logistic, lasso)
}

__all__ = [
    "BUILT_IN",
    "Problem",
    "lasso",
    "logistic",
    "lrp",
    "lrp_2d",
    "piecewise",
    "polygon",
    "quadratic",
    "roots_of_unity",
    "rosenbrock",
    "worst_case",
]
