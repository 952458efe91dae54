"""Read the signatures of users' functions."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # annotations are evaluated on demand, and may name what only a type checker imports
    from annotationlib import Format

    _OPTIONS["annotation_format"] = Format.FORWARDREF

_signatures: WeakKeyDictionary[object, inspect.Signature] = WeakKeyDictionary()  # they take a tenth of a small scan


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    if type(function) is not FunctionType:
        return inspect.signature(function, **_OPTIONS)
    if function not in _signatures:
        _signatures[function] = inspect.signature(function, **_OPTIONS)
    return _signatures[function]


def get_arguments(function: Callable[..., Any], skip: int = 0) -> dict[str, inspect.Parameter]:
    """Return the arguments that a function takes by name, after the first `skip`."""
    parameters = list(get_signature(function).parameters.values())[skip:]
    return {each.name: each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
