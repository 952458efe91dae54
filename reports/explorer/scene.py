"""The data that the page shows for a few runs, computed without Bokeh."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from momentumscan.methods import Method, theory
from momentumscan.methods.formula import evaluate_formula
from momentumscan.reports.explorer import jobs
from momentumscan.reports.explorer.jobs import Job
from momentumscan.reports.explorer.landscape import ProblemInfo, Window, compute_objective_line, get_problem_info
from momentumscan.reports.formatting import format_number

ROUND_STEP_COUNTS = sorted(first * 10**power for first in (10, 15, 20, 30, 40, 60, 80) for power in range(4))[2:]
SHORT_TRACE_STEPS = 2000  # most failures are visible within this many steps
MAX_TRACE_STEPS, MAX_TRACE_VALUES = 100_000, 1 << 24


class Run(NamedTuple):
    name: str
    colour: str
    job: Job


@dataclass(frozen=True)
class Trajectory:
    """The iterates and the error curve of one run."""

    run: Run
    label: Any  # its row of the scan
    points: Any  # one row per step: the first two coordinates, or in one dimension x and f(x)
    curve: Any
    initial_error: float
    restarted: Any
    cycle: Any  # the points of one period, if the run is a cycle and its trace reaches it
    theory: Any
    theory_name: str


@dataclass(frozen=True)
class Scene:
    trajectories: Sequence[Trajectory]
    steps: int
    required_steps: int  # steps that would show every run's outcome
    dim: int
    window: Window
    objective_line: tuple[Any, Any]
    minimiser: Any  # zero rows or one
    error_name: str  # "distance" or "gradient"
    measure: str  # what the curve plots: `error_name` or "gap"


def build_scene(
    runs: Sequence[Run],
    measure: str = "error",
    window: Window | None = None,
    steps: int | None = None,
    max_steps: int = MAX_TRACE_STEPS,
    objective_job: Job | None = None,
) -> Scene:
    """Trace `runs`. By default, choose the `window` and the `steps`, up to `max_steps`, that show their outcomes.

    `objective_job` has the same objective as the runs but changes less often, so its cached contours are reused.
    """
    objective_job = objective_job or runs[0].job
    info, labels = get_problem_info(objective_job), [jobs.scan_job(run.job).iloc[0] for run in runs]
    max_steps = min(max_steps, max(MAX_TRACE_VALUES // info.dim, ROUND_STEP_COUNTS[0]))
    requirements = [_find_required_steps(run.job, label, max_steps) for run, label in zip(runs, labels, strict=True)]
    required = max(count for count, _ in requirements)
    rounded = next((count for count in ROUND_STEP_COUNTS if count >= required), required)
    steps = steps or min(rounded, max_steps, max(required, runs[-1].job.settings.max_iter))
    paths = [jobs.trace_job(run.job, steps) for run in runs]
    dim, trajectories = info.dim, []
    for run, label, path, (_, cycle) in zip(runs, labels, paths, requirements, strict=True):
        curve, initial_error = path[measure].to_numpy(float), float(path["error"].iloc[0])
        series = _get_points(path), curve, initial_error, path["restarted"].to_numpy()
        prediction = _compute_theory(jobs.load_method(run.job.method), label, path, info, measure)
        trajectories.append(Trajectory(run, label, *series, cycle, *prediction))

    minimiser = np.empty((0, 2))
    if info.minimiser is not None:
        minimiser = np.array([info.minimiser[:2] if dim > 1 else [info.minimiser[0], info.minimum]])
    if window is None:
        window = Window.from_path(trajectories[0].points[:, :dim], minimiser[:, :dim], labels[0].outcome == "diverged")
    error_name = "gradient" if info.minimiser is None else "distance"
    measure = error_name if measure == "error" else measure
    objective_line = compute_objective_line(objective_job, window)
    return Scene(trajectories, steps, required, dim, window, objective_line, minimiser, error_name, measure)


def _get_points(path: pd.DataFrame) -> Any:
    return np.column_stack([path[name].to_numpy(float) for name in (("x", "value") if "x" in path else ("x_0", "x_1"))])


def _find_required_steps(job: Job, label: Any, max_steps: int) -> tuple[int, Any]:
    """Return the steps needed to show a run's outcome, and the points of its cycle if `max_steps` reach it."""
    max_iter, no_cycle = job.settings.max_iter, np.empty((0, 2))
    if label.outcome == "converged":
        return int(label.iterations), no_cycle
    if label.outcome == "chaotic" and max_iter <= max_steps:
        return _find_steady_chaos(jobs.trace_job(job, max_iter)["error"].to_numpy(float)), no_cycle
    if label.outcome in ("cycle", "diverged"):
        for steps in sorted({min(SHORT_TRACE_STEPS, max_steps), min(max(max_iter, SHORT_TRACE_STEPS), max_steps)}):
            path = jobs.trace_job(job, steps)
            if label.outcome == "cycle" and (cycle := _find_cycle(path, int(label.period))):
                return cycle
            error = path["error"].to_numpy(float)
            if label.outcome == "diverged" and not error[-1] < 1e3 * error[0]:
                return int(np.flatnonzero(error < 1e3 * error[0]).max(initial=0)) + 1, no_cycle
    return max_iter, no_cycle


def _find_cycle(path: pd.DataFrame, period: int) -> tuple[int, Any] | None:
    """Return the step 3 periods and 20 steps after the transient, and the cycle's points. None if not yet periodic."""
    points = _get_points(path)
    if 2 * period > len(points):
        return None
    x = points[:, :1] if "x" in path else points
    change = np.abs(x[period:] - x[:-period]).max(axis=1) / (np.ptp(x[-period:], axis=0).max() or 1)
    if not change[-period:].max() < 1e-6:
        return None
    return int(np.flatnonzero(change > 1e-3).max(initial=0)) + 3 * period + 20, points[-period:]


def _find_steady_chaos(error: Any) -> int:
    """Return the fewest steps after which a chaotic run's error quantiles match those of its second half."""

    def get_quantiles(part: Any) -> Any:
        return np.log10(np.quantile(part, [0.1, 0.9]) + 1e-300)

    final_quantiles, last_step = get_quantiles(error[len(error) // 2 :]), len(error) - 1
    for steps in (count for count in ROUND_STEP_COUNTS if 300 <= count < last_step):
        parts = np.array_split(error[steps // 2 : steps], 2)
        if all(np.allclose(get_quantiles(part), final_quantiles, atol=0.3) for part in parts):
            return int(steps)
    return last_step


def _compute_theory(method: Method, label: Any, path: pd.DataFrame, info: ProblemInfo, measure: str) -> tuple[Any, str]:
    """Return the curve that the method's theory predicts for this run, and its legend text."""
    k, initial, values = path["iteration"].to_numpy(), path["error"].iloc[0], {**label, "mu": info.mu, "L": info.L}
    with np.errstate(all="ignore"):
        if method.family and info.mu is not None and info.L is not None:
            family = {name: evaluate_formula(text, values) for name, text in method.theory["family"].items()}
            rate = float(theory.spectral_radius(curvature=[info.mu, info.L], **family).max())
            rate = 1.0 if abs(rate - 1) < 1e-12 else rate  # on the stability boundary, whichever way it was rounded
            name = f"rate {format_number(rate)} on quadratics{': unstable even there' * (rate > 1)}"
            return rate ** (2.0 * k) if measure == "gap" else initial * rate**k, name
        covered = (evaluate_formula(bound["covers"], values) for bound in method.theory["guarantees"])
        if method.counterpart == "agd" and measure == "gap" and any(covered):
            excess = path["value"].iloc[0] - info.minimum
            return theory.agd_bound(k, 1 / label.step, initial) / excess, "bound 2L‖x₀ − x*‖²/(k+1)²"
    return np.full(len(k), np.nan), ""
