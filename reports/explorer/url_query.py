"""The state of a page, stored in its URL's query string: `?tab=momentum&momentum.kappa=100`."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar
from urllib.parse import urlencode

from momentumscan.reports.formatting import join_words

T = TypeVar("T")
Start = float | tuple[float, ...]


@dataclass(frozen=True)
class UrlQuery:
    """The query parameters whose names start with `prefix`. A user can edit them, so each read validates."""

    params: dict[str, str]
    on_change: Callable[[str], None]
    show_error: Callable[[str], None]
    prefix: str = ""
    invalid_params: list[str] = field(default_factory=list)

    def with_prefix(self, name: str) -> "UrlQuery":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def read_param(self, name: str, parse: Callable[[str], T], default: T) -> T:
        """Return `default` if the parameter is absent. If `parse` raises ValueError, also report and remove it."""
        if (key := self.prefix + name) in self.params:
            try:
                return parse(self.params[key])
            except ValueError:
                self.invalid_params.append(f"{key}={self.params.pop(key)[:40]}")
                self.show_error(f"this page cannot show {join_words(self.invalid_params)} from its address")
                self.write_params({})
        return default

    def read_params(self, parse: Callable[[str], T]) -> dict[str, T]:
        names = [key.removeprefix(self.prefix) for key in self.params if key.startswith(self.prefix)]
        return {name: value for name in names if (value := self.read_param(name, parse, None)) is not None}

    def write_params(self, values: Mapping[str, object]) -> None:
        """Set these parameters. A value of None removes one."""
        for name, value in values.items():
            if value is None:
                self.params.pop(self.prefix + name, None)
            else:
                self.params[self.prefix + name] = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        self.on_change("?" + urlencode(self.params, safe=","))


def one_of[T](choices: Collection[T]) -> Callable[[str], T]:
    """Return a parser that maps `str(choice)` to the choice, and raises ValueError for any other text."""
    return lambda text: list(choices)[[str(choice) for choice in choices].index(text)]


def parse_number(text: str, low: float = -math.inf, high: float = math.inf) -> float:
    if not (math.isfinite(value := float(text)) and low <= value <= high):
        raise ValueError(f"expected a finite number in [{low}, {high}], got {text!r}")
    return value


def parse_pair(text: str) -> tuple[float, float]:
    first, second = map(parse_number, text.split(","))
    return first, second


def parse_point(text: str) -> Start:
    return parse_pair(text) if "," in text else parse_number(text)
