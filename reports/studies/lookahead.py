"""Nesterov's look-ahead on x² + κy², and AGD against its bound."""

from typing import Annotated, Any

import numpy as np
import pandas as pd

from momentumscan.bench.trace import trace
from momentumscan.methods import theory
from momentumscan.problems import Problem, quadratic, worst_case
from momentumscan.reports.formatting import format_count, format_method, format_number
from momentumscan.reports.html.page import Section
from momentumscan.reports.studies.analysis import count_sign_changes, find_first_step, find_settling_step, make_table
from momentumscan.reports.studies.drawing import StudySection, draw_curves, draw_paths
from momentumscan.reports.studies.parameters import Kappa, Point, Steps
from momentumscan.reports.studies.phrases import format_iterations, format_point

TOL = 1e-4
PLANE_STEPS, WORST_CASE_STEPS = 200, 400  # the iterations compared with AGD's bound on each problem


def run_study(
    kappa: Kappa = 25, beta: Annotated[float, "(0, 0.99]"] = 0.8, start: Point = (5, 5), steps: Steps = 30
) -> Section:
    problem, mu, L = quadratic(spectrum=[2, 2 * kappa]), 2, 2 * kappa
    standard = float(theory.tuning("nesterov", mu, L)["beta"])
    variants = {
        f"heavy ball, β = {format_number(beta)}": ("heavy_ball", beta),
        "gradient descent": ("gd", 0),
        f"Nesterov, β = {format_number(beta)}": ("nesterov", beta),
        "Nesterov, standard β": ("nesterov", standard),
    }
    runs, rows = {}, []
    for name, (method, run_beta) in variants.items():
        rate = float(theory.rate(method, 1 / L, run_beta, mu, L))
        momentum: dict[str, Any] = {"beta": run_beta} if run_beta else {}
        length = steps + round(60 / (1 - rate))
        run = runs[name] = trace(problem, method, steps=length, start=start, step=1 / L, **momentum)
        early = {"x": run.x_0[: steps + 1], "y": run.x_1[: steps + 1]}
        rows.append(
            {"method": name, "rate": rate, f"distance at k = {steps}": run.error[steps]}
            | {f"sign changes of {x}": count_sign_changes(values, values) for x, values in early.items()}
            | {"first within": find_first_step(run.error, TOL), "stays within": find_settling_step(run.error, TOL)}
        )
    ball, descent, nesterov, tuned = rows

    section = StudySection("Nesterov looks ahead")
    section.add_paragraph(
        "Nesterov's method differs from heavy ball only in taking the gradient at the look-ahead point, xₖ + β(xₖ −",
        f"xₖ₋₁). On x² + {format_number(kappa)}y² with η = 1/L = 1/{format_number(L)}, a gradient step sets y to 0",
        "from anywhere, so neither gradient descent nor Nesterov's method swings across the valley. Heavy ball adds",
        f"its momentum afterwards: from {format_point(start)} with β = {format_number(beta)}, its y changes sign",
        f"{format_count(ball['sign changes of y'], 'time')} in {steps} iterations.",
    )
    section.add_paragraph(
        f"To stay within {format_number(TOL)} of the minimiser, Nesterov's method needs",
        f"{format_iterations(nesterov['stays within'])}, heavy ball {ball['stays within']:,} and gradient descent",
        f"{descent['stays within']:,}. The standard β = (√κ−1)/(√κ+1) = {format_number(standard)} gives Nesterov's",
        f"method the rate 1 − 1/√κ = {format_number(tuned['rate'])}, and needs {tuned['stays within']:,}; β =",
        f"{format_number(beta)} has the rate {format_number(nesterov['rate'])}.",
    )
    with section.add_figure("lookahead-paths", f"The first {steps} iterates, all with the step 1/L.") as ax:
        draw_paths(ax, {name: runs[name] for name in [*runs][:3]}, problem, steps)
        ax.set(xlabel="x", ylabel="y")
    caption = f"The distance to the minimiser, on x² + {format_number(kappa)}y²."
    with section.add_figure("lookahead-error", caption) as ax:
        step_count = max(steps, nesterov["stays within"], tuned["stays within"]) * 1.25
        draw_curves(ax, runs, "error", step_count)
    caption = f"Sign changes are counted over {steps} iterations. "
    caption += f"The last two columns are the iterations to {format_number(TOL)}."
    section.add_table("lookahead", caption, make_table(rows))

    worst = worst_case(WORST_CASE_STEPS + 1)
    cases = {"bound": _compare_with_bound(problem, start, PLANE_STEPS)}
    cases["worst-case"] = _compare_with_bound(worst, worst.start, WORST_CASE_STEPS)
    plane_ratio, worst_ratio = (ratio for *_, ratio in cases.values())
    section.add_paragraph(
        "Accelerated gradient descent (AGD) needs no μ: its momentum grows from 0 towards 1, and on any convex,",
        f"L-smooth function f(xₖ) − f* ≤ 2L‖x₀ − x*‖²/(k+1)². In {PLANE_STEPS} iterations its gap reaches at most",
        f"{format_number(plane_ratio, 3)} of that bound on this quadratic. On Nesterov's worst-case quadratic in",
        f"{worst.dim} dimensions, where k gradients can move only k coordinates, it reaches",
        f"{format_number(worst_ratio, 3)} of it in {WORST_CASE_STEPS}.",
    )
    for (name, (traces, bound, _)), label in zip(
        cases.items(), (f"x² + {format_number(kappa)}y²", "the worst case"), strict=True
    ):
        with section.add_figure(f"lookahead-{name}", f"AGD and gradient descent on {label}, with the step 1/L.") as ax:
            draw_curves(ax, traces, "gap", theory={"bound on AGD": bound}, xscale="log")
    return section


def _compare_with_bound(problem: Problem, start: Any, steps: int) -> tuple[dict[str, pd.DataFrame], Any, float]:
    """Return the runs of AGD and gradient descent, AGD's bound on the relative gap, and its largest gap / bound."""
    runs = {format_method(name): trace(problem, name, steps=steps, start=start) for name in ("agd", "gd")}
    agd, distance = runs["AGD"], np.linalg.norm(np.subtract(start, problem.minimiser))

    def bound(iteration: Any) -> Any:
        return theory.agd_bound(iteration, problem.L, distance) / (agd.value[0] - problem.minimum)

    return runs, bound, float((agd.gap / bound(agd.iteration))[1:].max())
