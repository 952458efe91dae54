"""The built-in studies. Each is a module with a function `run_study`, whose keywords are its parameters."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

NAMES = (
    "zigzag",
    "acceleration",
    "eigenvalues",
    "lookahead",
    "lrp",
    "restarts",
    "noise",
    "variance",
    "batch_size",
    "stability",
    "trainability",
    "regions",
    "worst_case",
    "optax",
)


def write(out: str | os.PathLike[str], names: Sequence[str] = (), overrides: Mapping[str, Any] | None = None) -> Path:
    """Compute the studies, by default all, write their report in the directory `out`, and return its path.

    Each of the `overrides` goes to every chosen study that has a parameter of that name.
    """
    from momentumscan.reports.html.output_directory import check_output_directory
    from momentumscan.reports.html.page import write_page
    from momentumscan.reports.studies.request import plan_jobs
    from momentumscan.reports.studies.workers import run_jobs

    jobs = plan_jobs([names] if isinstance(names, str) else names or NAMES, overrides or {})
    check_output_directory(out)
    subtitle = (
        "Here η is the step, β the momentum, μ and L the least and greatest curvature, and κ = L/μ. A rate is the "
        "factor by which a step shrinks the distance to the minimiser. Runs start from rest unless the text says "
        "otherwise, and the command under each study repeats it."
    )
    return write_page(out, "Momentum: how fast it is, and where it fails", run_jobs(jobs), subtitle=subtitle)
