"""Momentum SGD stalls at a noise floor, and the methods that reduce its variance do not."""

from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from momentumscan.bench.trace import trace
from momentumscan.methods import BUILT_IN
from momentumscan.methods.method import Parameters
from momentumscan.problems import Problem, logistic
from momentumscan.reports.formatting import format_method, format_number, join_words
from momentumscan.reports.html.page import Section
from momentumscan.reports.palette import SERIES
from momentumscan.reports.plots.legends import add_legend
from momentumscan.reports.studies.analysis import find_first_step, make_table
from momentumscan.reports.studies.drawing import StudySection

ROW_COUNT, FEATURE_COUNT = 32, 8
KAPPAS = ROW_COUNT * 4.0 ** np.arange(1, 5)
GAP = 1e-8
SEEDS = 8
STEP_RATIOS = (0.1, 0.01)  # SGD's η/(1 − β), times L_max
METHOD_LABELS = {name: format_method(name) for name in ("svrg", "saga", "katyusha")}
MAX_STEPS = {"svrg": 80 * KAPPAS[-1], "saga": 25 * KAPPAS[-1], "katyusha": 25 * (ROW_COUNT * KAPPAS[-1]) ** 0.5}


def run_study(beta: Annotated[float, "(0, 0.99]"] = 0.9) -> Section:
    section, problem = StudySection("Variance reduction"), _make_problem()
    _add_noise_floor(section, problem, beta)
    _add_scaling(section, problem)
    return section


def _make_problem() -> Problem:
    """Return a logistic regression with badly scaled features, so μ ≈ l2, and rows of length 2, so L_max = 1 + l2."""
    random = np.random.RandomState(0)
    X = random.standard_normal((ROW_COUNT, FEATURE_COUNT)) * np.geomspace(1, 1e-3, FEATURE_COUNT)
    X *= 2 / np.linalg.norm(X, axis=1, keepdims=True)
    return logistic((X, np.sign(X[:, 0] + random.logistic(size=ROW_COUNT))))


def _count_gradients(name: str, steps: pd.Series) -> np.ndarray:
    method = BUILT_IN[name]
    assert method.cost and method.defaults
    return np.asarray(method.cost(steps.to_numpy(), Parameters(method.defaults), ROW_COUNT), float)


def _interpolate_cost(gradients: ArrayLike, gaps: ArrayLike) -> float:
    """Return the gradient count at which the gap first reaches GAP, interpolated in log(gap) between two rows."""
    neighbours = [index := find_first_step(gaps, GAP), index - 1]
    return float(np.interp(np.log(GAP), np.log(np.asarray(gaps)[neighbours]), np.asarray(gradients)[neighbours]))


def _add_noise_floor(section: Section, problem: Problem, beta: float) -> None:
    l2, budget = 1 / (KAPPAS[0] - 1), 1000  # in full gradients
    steps = np.array(STEP_RATIOS) * (1 - beta) / (1 + l2)

    def trace_mean_gap(method: str, **options: Any) -> pd.DataFrame:
        length = budget * ROW_COUNT
        path = trace(problem, method, l2=l2, seed=range(SEEDS), steps=length, every=128, iterates=False, **options)
        return path.groupby(["step", "iteration"]).gap.mean().reset_index()

    sgd = [run for _, run in trace_mean_gap("heavy_ball", step=steps, beta=beta, batch_size=1).groupby("step")][::-1]
    floors = [run.gap[run.iteration > 0.75 * budget * ROW_COUNT].mean() for run in sgd]
    curves = {f"SGD, η = {format_number(run.step.iloc[0], 2)}": (run.iteration / ROW_COUNT, run.gap) for run in sgd}
    for name, label in METHOD_LABELS.items():
        curves[label] = _count_gradients(name, (run := trace_mean_gap(name)).iteration), run.gap
    costs = [_interpolate_cost(*curves[label]) for label in METHOD_LABELS.values()]
    section.add_paragraph(
        f"Take regularised logistic regression on n = {ROW_COUNT} rows, and one row a step. Here κ is L_max/μ, where",
        f"L_max is the largest smoothness constant of any row. At κ = {format_number(KAPPAS[0])}, SGD with momentum β",
        f"= {format_number(beta)} stalls, because a row's gradient does not vanish at the minimiser: its gap levels",
        f"off at {format_number(floors[0], 2)}, and with a tenth of the step at {format_number(floors[1], 2)}. SVRG,",
        "SAGA and Katyusha subtract an earlier gradient of the same row, so their noise dies out with the error. With",
        f"their papers' tunings, their mean gap over {SEEDS} seeds reaches {format_number(GAP)} for the cost of",
        f"{join_words(format_number(cost, 2) for cost in costs)} full gradients.",
    )
    with section.add_figure("variance-floor", f"The gap against the cost, as the mean over {SEEDS} seeds.") as ax:
        for (label, curve), colour in zip(curves.items(), (SERIES[7], SERIES[4], *SERIES[:3]), strict=True):
            ax.semilogy(*curve, color=colour, linewidth=1.2, label=label)
        ax.set(xlabel="full gradients", ylabel="gap (f − f*)/(f₀ − f*)", xlim=(0, budget), ylim=(1e-12, 2))
        add_legend(ax, ax.lines)


def _add_scaling(section: Section, problem: Problem) -> None:
    paths = {
        name: trace(problem, name, l2=1 / (KAPPAS - 1), steps=int(steps), every=int(steps) // 500, iterates=False)
        for name, steps in MAX_STEPS.items()
    }
    costs = {
        METHOD_LABELS[name]: [
            _interpolate_cost(_count_gradients(name, run.iteration), run.gap) for _, run in path.groupby("run")
        ]
        for name, path in paths.items()
    }
    powers = {label: np.polyfit(np.log(KAPPAS), np.log(values), 1)[0] for label, values in costs.items()}
    section.add_paragraph(
        "Once κ is well above n, the theory has the cost of SVRG and SAGA grow as κ/n, and that of Katyusha, which",
        f"adds momentum, as √(κ/n). From κ = {format_number(KAPPAS[0])} to {format_number(KAPPAS[-1])} the fitted",
        f"powers of κ are {join_words(f'{power:.2f} for {label}' for label, power in powers.items())}.",
    )
    caption = f"The cost of a gap of {format_number(GAP)}, with the fitted powers of κ."
    with section.add_figure("variance-growth", caption) as ax:
        for (label, values), colour in zip(costs.items(), SERIES, strict=False):
            ax.loglog(KAPPAS, values, "o-", color=colour, markersize=4, label=f"{label}: {powers[label]:.2f}")
        ax.set(xlabel="condition number κ", ylabel="full gradients")
        add_legend(ax, ax.lines)
    rows = [{"κ": int(k)} | {label: round(cost[i]) for label, cost in costs.items()} for i, k in enumerate(KAPPAS)]
    caption = f"Full gradients to a gap of {format_number(GAP)}, in one run each, with seed 0."
    section.add_table("variance", caption, make_table(rows))
