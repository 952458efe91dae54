"""How far rounding may change iterates and labels."""

import contextlib
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from momentumscan.bench.core.threads import interruptible
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan

SAMPLE_SIZE = 256


def get_max_deviation(dtype: str) -> float:
    """Return the relative distance within which two programs' iterates count as equal."""
    return float(np.finfo(dtype).eps ** (2 / 3))


def count_float64_changes(plan: Plan) -> dict[str, int]:
    """Label a sample of a float32 scan's runs in float64 too, and warn if any outcomes differ."""
    sampled = changed = 0
    for group in plan.groups:
        run_indices = group.sample_runs(-(-SAMPLE_SIZE // len(plan.groups)))
        try:
            changed += int(
                (_label_runs(group, "float32", run_indices) != _label_runs(group, "float64", run_indices)).sum()
            )
            sampled += len(run_indices)
        except Exception as error:  # the scan itself is finished, and must not be lost
            _warn_caller(f"the labels could not be checked in float64: {error}")
    if changed:
        _warn_caller(f'{changed} of {sampled} sampled runs have a different outcome in float64: pass dtype="float64"')
    return {"sampled": sampled, "changed": changed}


@interruptible
def _label_runs(group: Group, dtype: str, run_indices: np.ndarray) -> np.ndarray:
    return GroupRunner(group.with_settings(replace(group.settings, dtype=dtype))).label_runs(run_indices)["outcome"]


def _warn_caller(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]), contextlib.__file__.removesuffix(".py")))
