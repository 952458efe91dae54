"""Restrict the code and files that a stored result can make the explorer load.

A result is untrusted input, so of the names in it only built-in problems and methods and optax's optimisers are run.
Other code is loaded, and a file is read, only if the user has passed it on the command line.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from momentumscan import methods, problems
from momentumscan.bench.core import syntax
from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.results.replay import is_optax_factory
from momentumscan.bench.scan import scan
from momentumscan.bench.trace import trace
from momentumscan.reports.explorer.jobs import Job, load_method

_RESERVED_NAMES = {*get_arguments(scan), *get_arguments(trace)}  # out= writes and client= connects
_NON_PATH_ARGUMENTS = ("target", "drop", "positive")


@dataclass(frozen=True)
class TrustedInputs:
    """The code references and NAME=VALUE arguments that the user passed on the command line."""

    problem: str | None = None
    methods: Sequence[str] = ()
    axis_texts: Mapping[str, str] = field(default_factory=dict)

    def select_code(self, problem: str | None, method: str | None, name: str, is_only_method: bool) -> tuple[str, str]:
        """Return the problem and method to load. A stored `problem` or `method` is None if it was a Python object."""
        matches = [arg for arg in self.methods if arg == method] or [
            arg for arg in self.methods if is_only_method or load_method(arg).name == name
        ]
        missing = []
        if not self.problem and problem not in problems.BUILT_IN:
            missing += ["--problem", problem or "FILE.py:FUNCTION"]
        if not matches and not (method in methods.BUILT_IN or is_optax_factory(method)):
            missing += ["--method", method or "FILE.py:NAME"]
        if missing:
            raise _make_trust_error(missing)
        return self.problem or str(problem), matches[0] if matches else str(method)

    def validate_job(self, job: Job) -> Job:
        """Return `job`. Raise ValueError if it has an invalid axis name, or a file path that the user did not pass."""
        for name, _ in job.axis_texts:
            if not name.isidentifier() or name in _RESERVED_NAMES:
                raise ValueError(f"these results name {name!r} as an axis, which is invalid: repeat the scan")
        untrusted = [(name, text) for name, text in job.axis_texts if self.axis_texts.get(name) != text]
        if missing := [f"{name}={text}" for name, text in untrusted if is_file_path(job.problem, name, text)]:
            raise _make_trust_error(missing)
        return job


def _make_trust_error(missing: Sequence[str]) -> ValueError:
    kind = "code" if missing[0].startswith("--") else "a file"
    return ValueError(
        f"these results need {kind}, and opening them loads none, so no cell is run again. If you trust it, "
        f"add this to the explore command: {shlex.join(missing)}"
    )


def is_file_path(problem: str | None, name: str, text: str) -> bool:
    """Whether the problem would read this value as the name of a file."""
    factory = problems.BUILT_IN.get(problem or "")
    if name != "data" and (factory is None or name not in get_arguments(factory) or name in _NON_PATH_ARGUMENTS):
        return False
    value = syntax.parse_axes([f"{name}={text}"])[name]
    return any(isinstance(item, str) for item in (value if isinstance(value, list) else [value]))
