"""Parse and format the command line's notation for values."""

import ast
import json
import re
import shlex
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import PurePath
from typing import Any

import numpy as np

from momentumscan.bench.core.attrs import Request
from momentumscan.bench.core.columns import POINTS
from momentumscan.bench.core.memory import require_axis

_TEXT_NAMES = ("data", "target", "matrix", "positive", "sheet")  # never parsed: paths and names
_INTEGER_NAMES = ("seed", "restart_every")  # for these, 0,5 is two values and not a decimal comma
_MAX_LIST_LENGTH = 64


def parse_axes(arguments: Iterable[str], *, exact: bool = False) -> dict[str, Any]:
    """Parse `name=value` arguments. With `exact`, single numbers stay fractions."""
    axes: dict[str, Any] = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals or not name.isidentifier():
            raise ValueError(f"expected name=value, such as kappa=2:1000:64:log, not {argument!r}")
        if name in axes:
            raise ValueError(f"{name} is given twice: list its values once, with commas")
        if not text.strip():
            raise ValueError(f"{name} is empty: give it at least one value")
        axes[name] = text if name in _TEXT_NAMES else _parse_value(name, text.strip(), exact)
    return axes


def parse_range(name: str, text: str) -> tuple[float, float]:
    """Read `low:high`."""
    if text.count(":") != 1:
        raise ValueError(f"{name} must be a range low:high, such as 0.1:10, not {text!r}")
    low, high = (_parse_number(name, end) for end in text.split(":"))
    return low, high


def _parse_value(name: str, text: str, exact: bool) -> Any:
    if name == "drop":
        return text.split(",")
    if name in POINTS and re.search(r"[\[{]", text):
        try:
            return _convert_tree(ast.literal_eval(text))
        except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError):
            raise ValueError(f"""{name}={text} is not a point such as (5,5) or {{"w":[1,2],"b":0}}""") from None
    if text.startswith("("):
        if not re.fullmatch(r"\([^()]+\)(\s*,\s*\([^()]+\))*", text):
            raise ValueError(f"{name}={text} is not a point such as (5,5), or a list of them")
        groups = re.findall(r"\(([^()]+)\)", text)
        points = [tuple(_parse_number(name, x) for x in group.split(",")) for group in groups]
        return points[0] if len(points) == 1 else points
    if ":" in text and not isinstance(_parse_scalar(text.partition(":")[0], False), str):
        return _parse_spaced_range(name, text)
    if re.fullmatch(r"[+-]?(0,\d+|\d+,0\d+)", text) and name not in _INTEGER_NAMES:
        raise ValueError(
            f"{name}={text} looks like a decimal comma: write {text.replace(',', '.')}, or for two values "
            f"{text.replace(',', '.0,')}"
        )
    items = [_parse_scalar(item.strip(), exact) for item in text.split(",")]
    if "" in items:
        raise ValueError(f"{name}={text} has an empty entry: remove the extra comma")
    values = [None if name == "batch_size" and str(item).lower() == "none" else item for item in items]
    return values[0] if len(values) == 1 else values


def _convert_tree(tree: Any) -> Any:
    """Turn the lists in a Python literal into arrays, where they are rectangles of numbers."""
    if isinstance(tree, dict):
        return {key: _convert_tree(item) for key, item in tree.items()}
    if not isinstance(tree, list | tuple):
        return float(tree)
    items = [_convert_tree(item) for item in tree]
    if isinstance(tree, tuple):
        return tuple(items)
    is_rectangular = all(isinstance(item, float | np.ndarray) for item in items) and len({*map(np.shape, items)}) == 1
    return np.array(items) if is_rectangular else items


def _parse_scalar(text: str, exact: bool) -> float | Fraction | bool | str:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    text = text.replace("−", "-")
    for read in (int, Fraction if exact else float, lambda text: float(Fraction(text))):
        try:
            return read(text)
        except (ValueError, ZeroDivisionError):
            continue
    return text


def _parse_number(name: str, text: str) -> float:
    value = _parse_scalar(text.strip(), False)
    if isinstance(value, str | bool):
        raise ValueError(f"{name} needs a number in place of {text!r}")
    return float(value)


def _parse_spaced_range(name: str, text: str) -> np.ndarray:
    parts = text.split(":")
    if len(parts) < 3 or parts[3:] not in ([], ["log"]):
        raise ValueError(f"{name}={text} is not low:high:count or low:high:count:log")
    low, high, count = (_parse_number(name, part) for part in parts[:3])
    if not (count >= 1 and count % 1 == 0):
        raise ValueError(f"the count in {name}={text} must be a whole number, 1 or more")
    require_axis(name, int(count))
    if not np.isfinite([low, high]).all() or (parts[3:] and low * high <= 0):
        raise ValueError(f"the ends of {name}={text} must be finite, and on a log scale of one sign and not 0")
    return (np.geomspace if parts[3:] else np.linspace)(low, high, int(count))


def format_axis_value(name: str, value: Any) -> str | None:
    """Return the text that parses to exactly `value`, or None if there is none or the list is too long."""
    if isinstance(value, str | PurePath | Fraction) or (value is None and name == "batch_size"):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, int | float | np.number):
        return repr(float(value)).removesuffix(".0")
    if name in _TEXT_NAMES:
        return None
    if name in POINTS and _is_tree(value):
        return _format_tree(value)
    if isinstance(value, range) or (hasattr(value, "shape") and not isinstance(value, type)):
        value = np.asarray(value)
        if value.ndim == 0:
            return None if value.dtype == object else format_axis_value(name, value.item())
    if not isinstance(value, list | tuple | np.ndarray):
        return None
    if len(value) > 3 and (text := _format_range(value)):
        return text
    if len(value) > _MAX_LIST_LENGTH:
        return None
    items = [format_axis_value(name, tuple(x) if np.iterable(x) and not isinstance(x, str) else x) for x in value]
    if None in items:
        return None
    text = ",".join(map(str, items))
    # A tuple of numbers may be one value, as a point is, or optax's `betas`.
    if isinstance(value, tuple) and {type(_parse_scalar(str(item), False)) for item in items} <= {int, float}:
        return f"({text})"
    return text.replace(",", ".0,") if re.fullmatch(r"-?0,\d+", text) and name not in _INTEGER_NAMES else text


def _is_tree(value: Any) -> bool:
    """Whether points have a structure that (5,5),(1,2) would lose."""
    if type(value) not in (list, tuple):
        return isinstance(value, dict | tuple) or getattr(value, "ndim", 0) > 2
    value = value[:_MAX_LIST_LENGTH]  # a longer list is formatted only as a range
    if any(map(_is_tree, value)) or (type(value) is tuple and any(getattr(item, "ndim", 0) for item in value)):
        return True
    try:
        return bool(np.ndim(value) > 2)
    except ValueError:  # it is ragged
        return True


def _format_tree(tree: Any) -> str | None:
    if hasattr(tree, "shape"):
        return _format_tree(np.asarray(tree).tolist()) if np.size(tree) <= _MAX_LIST_LENGTH else None
    if type(tree) is dict and all(isinstance(key, str | int) for key in tree):
        keys, items, ends = [f"{json.dumps(key, ensure_ascii=False)}:" for key in tree], tree.values(), "{}"
    elif type(tree) in (list, tuple):
        keys, items, ends = [""] * len(tree), tree, "[]" if type(tree) is list else "()"
    else:
        return format_axis_value("", tree) if isinstance(tree, int | float) else None
    if len(items) > _MAX_LIST_LENGTH or None in (texts := [_format_tree(item) for item in items]):
        return None
    inner = ",".join(f"{key}{text}" for key, text in zip(keys, texts, strict=True))
    return ends[0] + inner + "," * (type(tree) is tuple and len(tree) == 1) + ends[1]


def _format_range(value: Any) -> str | None:
    if not all(isinstance(end, int | float | np.number) for end in (value[0], value[-1])):
        return None
    low, high = float(value[0]), float(value[-1])
    text = f"{format_axis_value('', low)}:{format_axis_value('', high)}:{len(value)}"
    if np.array_equal(value, np.linspace(low, high, len(value))):
        return text
    return f"{text}:log" if low * high > 0 and np.array_equal(value, np.geomspace(low, high, len(value))) else None


def format_request(problem: object, method: Any, axes: Mapping[str, Any], configs: object) -> Request:
    def get_method_name(each: object) -> str | None:
        if getattr(each, "__module__", "").startswith("optax.") and hasattr(each, "__name__"):
            return f"optax.{'contrib.' if 'contrib' in each.__module__ else ''}{each.__name__}"
        return each if isinstance(each, str) else None

    methods = list(map(get_method_name, method if type(method) in (list, tuple) else [method]))
    request: Request = {
        "problem": problem if isinstance(problem, str) else None,
        "method": None if None in methods else ",".join(map(str, methods)),
        "axes": {name: format_axis_value(name, value) for name, value in axes.items()},
    }
    if configs is not None:
        request["axes"]["configs"] = None  # its values are not recorded
    if isinstance(configs, str | PurePath):
        request["configs"] = str(configs)
    return request


def format_command(verb: str, request: Mapping[str, Any], options: Mapping[str, Any]) -> str | None:
    """Return the shell command that repeats a request, or None if it contains Python objects."""
    axes = {**request["axes"], **request.get("loaded", {})}
    if "configs" in request:
        del axes["configs"]
        options = {"configs": request["configs"], **options}
    if None in (request["problem"], request["method"], *axes.values(), *request.get("metrics", {}).values()):
        return None
    arguments = ["momentumscan", verb, *filter(None, [request["problem"]]), request["method"]]
    arguments += [f"{name}={text}" for name, text in axes.items()]
    for name, value in options.items():
        flag = name.replace("_", "-")
        arguments += [f"--{'no-' * (not value)}{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
    for name, text in request.get("metrics", {}).items():
        arguments += ["--metric", f"{name}={text}"]
    return shlex.join(arguments)
