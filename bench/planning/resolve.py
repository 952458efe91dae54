"""Find the problem and the methods that the user means."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, Protocol

from momentumscan import methods, problems
from momentumscan.bench.core.measures import REDUCTIONS, Metric, RunningMetric
from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.core.validation import check_limit, make_unknown_error
from momentumscan.bench.planning.user_modules import load_from_file
from momentumscan.methods import Method
from momentumscan.methods.method import FUNCTION_CLASSES
from momentumscan.problems import Problem


class Optimiser(Protocol):
    """An optax optimiser, or a class with `init` and `step`."""

    @property
    def init(self) -> Callable[..., object]: ...


type ProblemLike = str | Problem | Callable[..., object]
type _OneMethod = str | Method | Optimiser | Callable[..., object]
type MethodLike = "_OneMethod | Sequence[MethodLike] | Mapping[str, MethodLike]"


def problem_maker(problem: object) -> Callable[..., Problem]:
    """Return a function that makes the problem. Only a built-in's takes arguments."""
    if isinstance(problem, str):
        if ":" not in problem:
            if problem not in problems.BUILT_IN:
                raise make_unknown_error("problem", problem, [*problems.BUILT_IN, "file.py:function"])
            return problems.BUILT_IN[problem]
        problem = load_from_file(problem)
    if name := next((name for name, maker in problems.BUILT_IN.items() if maker is problem), None):
        return problems.BUILT_IN[name]
    if callable(problem):
        problem = Problem(problem)
    if not isinstance(problem, Problem):
        raise ValueError(f"a problem is a name, a JAX function or an ms.Problem, not {problem!r}")
    check_limit("function_class", problem.function_class, (None, *FUNCTION_CLASSES, "nonconvex"))
    made = replace(problem, name=problem.name or _name(problem.value, "function"))
    return lambda: made


def find_methods(method: Any) -> list[Method]:
    """Return one method or several, each under a name of its own. The keys of a dict are their names."""
    found: list[Method] = []
    for each in _listed(method):
        twins = sum(other.name.split("#")[0] == each.name for other in found)
        found.append(replace(each, name=f"{each.name}#{twins + 1}") if twins else each)
    if not found:
        raise ValueError("the list of methods is empty")
    return found


def find_metric(name: str, metric: Metric) -> Callable[..., object] | RunningMetric:
    """Load a metric that is given as `file.py:function`, or with a reduction as in `min:file.py:function`."""
    if isinstance(metric, str) and metric.count(":") > 1 and (prefix := metric.partition(":")[0]) in REDUCTIONS:
        metric = RunningMetric(metric.partition(":")[2], prefix)
    if isinstance(metric, RunningMetric):
        return metric._replace(function=_find_metric_function(name, metric.function))
    found = load_from_file(metric) if isinstance(metric, str) and ":" in metric else metric
    return found if isinstance(found, RunningMetric) else _find_metric_function(name, found)


def _find_metric_function(name: str, metric: object) -> Callable[..., object]:
    found = load_from_file(metric) if isinstance(metric, str) and ":" in metric else metric
    if not callable(found):
        raise ValueError(
            f"the metric {name} must be a JAX function of the iterate, or file.py:function, not {metric!r}"
        )
    return found


def built_in_name(method: Method) -> str | None:
    """Return the name of the built-in that takes the same steps, whatever this copy of it is called."""
    code = attrgetter("init", "step", "iterate", "proximal", "hidden_state")
    return next((name for name, known in methods.BUILT_IN.items() if code(known) == code(method)), None)


def _listed(method: object) -> list[Method]:
    method = _by_name(method) if isinstance(method, str) else method
    if isinstance(method, Mapping):
        return [replace(_find_method(each), name=str(label)) for label, each in method.items()]
    if isinstance(method, list) or (type(method) is tuple and not _is_pair(method)):
        return [each for item in method for each in _listed(item)]
    return [_find_method(method)]


def _find_method(method: Any) -> Method:
    if isinstance(method, str):
        method = _by_name(method)
    if isinstance(method, Method):
        return method if method.name else replace(method, name=_name(method.step, "method"))
    if hasattr(method, "init") and hasattr(method, "step"):
        owner = method() if isinstance(method, type) else method
        return Method(owner.init, owner.step, getattr(owner, "defaults", None), name=_name(method, "method"))
    if hasattr(method, "init") and hasattr(method, "update") and not isinstance(method, type):

        def optimiser() -> object:
            return method

        return _find_method(optimiser)
    if _is_pair(method):
        return Method(method[0], method[1], name=_name(method[1], "method"))
    if callable(method):
        from momentumscan.methods.from_optax import from_optax  # optax is slow to import

        made = from_optax(method if hasattr(method, "__name__") else _named(method))
        return made if made.name.startswith("optax.") else replace(made, name=_name(method, "optimiser"))
    raise ValueError(f"a method is a name, an optax optimiser or an (init, step) pair, not {method!r}")


def _by_name(name: str) -> object:
    if ":" in name:
        return load_from_file(name)
    if name.startswith("optax."):
        module, _, factory = name.rpartition(".")
        places = _OPTAX[_OPTAX.index(module) :] if module in _OPTAX else ()  # a result names both as optax.NAME
        found = next((it for each in places if (it := getattr(importlib.import_module(each), factory, None))), None)
        if not callable(found):
            raise ValueError(f"optax has no optimiser {name!r}")
        return found
    if name not in methods.BUILT_IN:
        raise make_unknown_error("method", name, [*methods.BUILT_IN, "optax.NAME", "file.py:name"])
    return methods.BUILT_IN[name]


_OPTAX = ("optax", "optax.contrib")


def _is_pair(method: object) -> bool:
    """Tell (init, step) from two optax factories: both of its functions need exactly three arguments."""
    return (
        type(method) is tuple
        and len(method) == 2
        and all(callable(f) and sum(a.default is a.empty for a in get_arguments(f).values()) == 3 for f in method)
    )


def _name(thing: object, otherwise: str) -> str:
    name = getattr(getattr(thing, "func", thing), "__name__", otherwise)
    # A table that has lost its attrs is read by its names, so a function does not keep a built-in's.
    taken = name in methods.BUILT_IN or name in problems.BUILT_IN
    return otherwise if name in ("<lambda>", "step") else f"my_{name}" if taken else name


def _named(partial: Callable[..., object]) -> Callable[..., object]:
    def factory(**given: object) -> object:
        return partial(**given)

    vars(factory)["__wrapped__"], factory.__name__ = partial, _name(partial, "optimiser")
    return factory
