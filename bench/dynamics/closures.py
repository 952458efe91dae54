"""The values that a user's function can reach through its closure, its defaults and its globals."""

import copy
import dis
import hashlib
import operator
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import lru_cache, partial
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from momentumscan.methods import Method
from momentumscan.methods.schedules import Schedule

MAX_CONTAINER_LENGTH = 1000  # longer lists and dicts are not searched
_LIBRARIES = {"momentumscan", "jax", "jaxlib", "optax", *sys.stdlib_module_names}
_PURE_PACKAGES = {"momentumscan", "jax", "optax", "numpy", "math", "functools", "operator"}
_IMPURE_NAMES = {"import", "__import__", "eval", "exec", "getattr", "globals", "vars", "input", "open", "config"}
_IMPURE_NAMES |= {"random", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "lib"}  # NumPy's
_SCALAR_TYPES = {type(None), type(...), bool, int, float, complex, str, bytes}
_JITTED_TYPE = type(jax.jit(abs))


@lru_cache(1024)
def is_user_module(name: str) -> bool:
    """Whether the module is neither installed nor part of Python."""
    path = PurePath(getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or "")
    return name.partition(".")[0] not in _LIBRARIES and not {"site-packages", "dist-packages"} & set(path.parts)


@lru_cache(1024)
def _list_names(code: CodeType) -> tuple[str, ...]:
    """Return the global and attribute names in `code` and its inner functions, and "import" if any imports."""
    nested = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _list_names(constant))
    imports = ["import"] * any(instruction.opname == "IMPORT_NAME" for instruction in dis.get_instructions(code))
    return tuple(dict.fromkeys((*code.co_names, *nested, *imports)))


def get_captured_values(function: FunctionType, with_globals: bool) -> dict[str, Any]:
    """Return the closure's variables, the defaults and, if asked for, the globals that the function refers to."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    names = _list_names(function.__code__) if with_globals else ()
    return {
        "cells": {name: cell.cell_contents for name, cell in cells if cell != CellType()},
        "globals": {name: function.__globals__[name] for name in names if name in function.__globals__},
        "defaults": (function.__defaults__, function.__kwdefaults__),
    }


class _UnknownValueError(Exception):
    """A value may change, or behave differently, without changing its key."""


def compute_closure_key(value: object) -> object:
    """Return a key that is equal for two values only if they trace alike, or None if that cannot be established.

    It covers the code of functions and all that they capture. Only numbers, arrays, plain containers, functions and the
    modules in `_PURE_PACKAGES` qualify: any other object, or a name that can read outside state, gives None.
    """
    try:
        return _describe_value(value, [])
    except _UnknownValueError:
        return None


def _is_pure(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _PURE_PACKAGES


def _describe_value(value: Any, functions: list[FunctionType]) -> object:
    """`functions` lists those that have been described, each of which is later referred to by its index."""
    kind = type(value)
    if kind in _SCALAR_TYPES or isinstance(value, np.generic | np.dtype):
        return kind, repr(value) if isinstance(value, float | complex | np.generic) else value
    if kind in (tuple, list, dict, frozenset) or (isinstance(value, tuple) and _is_pure(kind.__module__)):
        if len(value) > MAX_CONTAINER_LENGTH:
            raise _UnknownValueError
        return kind, *(_describe_value(item, functions) for item in (value.items() if kind is dict else value))
    if kind is FunctionType:
        if value in functions:
            return "function", functions.index(value)
        functions.append(value)
        is_pure = _is_pure(value.__globals__.get("__name__"))
        if _IMPURE_NAMES.intersection([value.__name__] if is_pure else _list_names(value.__code__)):
            raise _UnknownValueError
        return value.__code__, _describe_value(
            (*get_captured_values(value, not is_pure).values(), vars(value)), functions
        )
    if isinstance(value, np.ndarray | jax.Array) and isinstance(value.dtype, np.dtype) and not value.dtype.hasobject:
        return (
            kind,
            value.shape,
            value.dtype,
            getattr(value, "weak_type", None),
            hashlib.sha256(np.ascontiguousarray(value)).digest(),
        )
    if kind is partial:
        return kind, _describe_value((value.func, value.args, value.keywords), functions)
    if kind is _JITTED_TYPE:
        return kind, _describe_value(value.__wrapped__, functions)
    is_named = isinstance(value, type | ModuleType | np.ufunc | BuiltinFunctionType)
    module_name = value.__name__ if kind is ModuleType else getattr(value, "__module__", None)
    if is_named and _is_pure(module_name) and not _IMPURE_NAMES.intersection(str(module_name).split(".")):
        return value
    if kind in (Method, Schedule):
        return kind, _describe_value([getattr(value, field.name) for field in fields(value)], functions)
    raise _UnknownValueError


def replace_arrays_with_views(value: Any, visited: dict[int, tuple[Any, Any]] | None = None) -> Any:
    """Return `value`, or a copy of it in which every NumPy array that it can reach is a new view.

    JAX caches the conversion of an array under the array's identity, whichever precision is enabled. Tracing with the
    user's own arrays would give a float64 scan the float32 constants of the user's `jax.jit`, and the reverse.
    """
    if type(value) is np.ndarray:
        return value.view()
    visited = {} if visited is None else visited
    if id(value) not in visited:
        visited[id(value)] = value, value  # which ends a recursion, and keeps the id in use
        visited[id(value)] = value, _copy_with_views(value, partial(replace_arrays_with_views, visited=visited))
    return visited[id(value)][1]


def _copy_with_views(value: Any, convert: Callable[[Any], Any]) -> Any:
    old: Any  # the parts of `value`; `convert` returns the same object if they hold no array
    if isinstance(value, tuple | list | dict):
        if len(value) > MAX_CONTAINER_LENGTH or not (type(value) in (tuple, list, dict) or hasattr(value, "_make")):
            return value
        old = list(value.values() if isinstance(value, dict) else value)
        if all(map(operator.is_, old, new := list(map(convert, old)))):
            return value
        return (
            dict(zip(value, new, strict=True)) if isinstance(value, dict) else getattr(value, "_make", type(value))(new)
        )
    if isinstance(value, FunctionType):
        if (
            captured := convert(
                old := get_captured_values(value, is_user_module(value.__globals__.get("__name__", "")))
            )
        ) is old:
            return value
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        closure = tuple(
            CellType(captured["cells"][name]) if name in captured["cells"] else cell for name, cell in cells
        )
        namespace = (
            value.__globals__ if captured["globals"] is old["globals"] else value.__globals__ | captured["globals"]
        )
        function = FunctionType(value.__code__, namespace, value.__name__, None, closure)
        function.__defaults__, function.__kwdefaults__ = captured["defaults"]
        function.__dict__.update(value.__dict__)
        return function
    if isinstance(value, partial):
        new = convert(old := (value.func, value.args, value.keywords))
        return value if new is old else partial(new[0], *new[1], **new[2])
    if isinstance(value, MethodType):
        new = convert(old := (value.__func__, value.__self__))
        return value if new is old else MethodType(*new)
    if type(value) is _JITTED_TYPE:
        return value if (new := convert(value.__wrapped__)) is value.__wrapped__ else new
    is_module = isinstance(value, ModuleType)
    if isinstance(value, type) or not is_user_module(value.__name__ if is_module else type(value).__module__):
        return value
    if (attributes := convert(old := dict(getattr(value, "__dict__", {})))) is old:
        return value
    duplicate = ModuleType(value.__name__) if is_module else copy.copy(value)
    vars(duplicate).update(attributes)
    return duplicate
