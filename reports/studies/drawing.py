"""The section of a study, and figures of labelled runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.reports.html.page import Section
from momentumscan.reports.plots.convergence import convergence
from momentumscan.reports.plots.paths import paths


class StudySection(Section):
    """A section whose figures have captions but no titles."""

    @contextmanager
    def add_figure(self, name: str, caption: str, **options: Any) -> Iterator[Any]:
        with super().add_figure(name, caption, **options) as ax:
            yield ax
            ax.set_title("")


def _join_runs(runs: Mapping[str, pd.DataFrame], steps: float) -> pd.DataFrame:
    """Join single runs into one trace, whose column `label` names them."""
    parts = [run[run.iteration <= steps].copy() for run in runs.values()]
    for index, (name, part) in enumerate(zip(runs, parts, strict=True)):
        part["run"], part["label"] = index, name
    joined = pd.concat(parts, ignore_index=True)
    joined.attrs = parts[0].attrs
    return joined


def draw_paths(ax: Any, runs: Mapping[str, pd.DataFrame], problem: Any, steps: float = np.inf) -> None:
    paths(_join_runs(runs, steps), problem, hue="label", ax=ax)
    ax.set(xlabel="first coordinate", ylabel="second coordinate")


def draw_curves(ax: Any, runs: Mapping[str, pd.DataFrame], y: str, steps: float = np.inf, **options: Any) -> None:
    options.setdefault("theory", False)
    convergence(_join_runs(runs, steps), y, hue="label", ax=ax, **options)
    if y == "error":
        ax.set_ylabel("distance to the minimiser")
