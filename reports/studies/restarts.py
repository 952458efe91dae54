"""Restarted AGD on `lrp_2d` and logistic regression, and FISTA on the lasso."""

from typing import Annotated, Any

import numpy as np
import pandas as pd

from momentumscan.bench.regions.strip import failure_strip
from momentumscan.bench.scan import scan
from momentumscan.bench.trace import trace
from momentumscan.methods import theory
from momentumscan.problems import lasso, logistic, lrp_2d
from momentumscan.reports.formatting import format_number, format_percent
from momentumscan.reports.html.page import Section
from momentumscan.reports.plots.legends import add_legend
from momentumscan.reports.plots.strip import strip
from momentumscan.reports.studies.analysis import find_first_step, find_settling_step, make_table
from momentumscan.reports.studies.drawing import StudySection, draw_curves
from momentumscan.reports.studies.parameters import RANGE_LABEL, START_RANGE, Point
from momentumscan.reports.studies.phrases import describe_outcome, format_iterations, format_point

TOL = 1e-10
FLOOR = 1e-13  # below it, f − f* is mostly rounding
STEPS = 3000
PERIODS = np.arange(2, 201)
ADAPTIVE = "gradient restart"


def run_study(start: Point = (3, 3), restart_every: Annotated[int, "[2, 200]"] = 40) -> Section:
    section, fixed = StudySection("Restarts"), f"restart every {restart_every}"
    problems = {"lrp_2d": lrp_2d(), "logistic": logistic(), "lasso": lasso()}
    runs: dict[str, dict[str, pd.DataFrame]] = {}
    sweeps = []
    for name, problem in problems.items():
        plain, fast = ("ista", "fista") if problem.prox else ("gd", "agd")
        options: dict[str, Any] = {"steps": STEPS} | ({"start": start} if name == "lrp_2d" else {})
        periodic = dict(iter(trace(problem, fast, restart_every=[0, *PERIODS], **options).groupby("restart_every")))
        runs[name] = {
            "no momentum": trace(problem, plain, **options),
            "no restart": periodic[0],
            fixed: periodic[restart_every],
            ADAPTIVE: trace(problem, fast, restart="gradient", **options),
        }
        attrs = runs[name][ADAPTIVE].attrs
        steps = pd.array([find_settling_step(periodic[period].gap, TOL) for period in PERIODS], "Int64")
        sweeps.append(pd.DataFrame({"problem": name, "κ": attrs["L"] / attrs["mu"], "N": PERIODS, "iterations": steps}))
    runs["lrp_2d"]["function restart"] = trace("lrp_2d", "agd", steps=STEPS, start=start, restart="function")
    runs["lrp_2d"]["heavy ball"] = trace("lrp_2d", "heavy_ball", steps=STEPS, start=start)
    counts = {
        name: {label: find_settling_step(run.gap, TOL) for label, run in group.items()} for name, group in runs.items()
    }

    def describe_counts(name: str) -> str:
        plain, never, periodic, adaptive = [*counts[name].values()][:4]
        return (
            f"{format_iterations(never)} without restarts, {format_number(periodic)} with one every {restart_every} "
            f"and {format_number(adaptive)} with the gradient rule, against {format_number(plain)} with no momentum"
        )

    def draw_gaps(name: str, caption: str) -> None:
        with section.add_figure(f"restarts-{name}", f"{caption} Ticks mark restarts.") as ax:
            shown = {label: _clip_to_floor(run) for label, run in runs[name].items() if label != "function restart"}
            steps = 1.5 * max(counts[name][fixed], counts[name][ADAPTIVE], 20)
            draw_curves(ax, shown, "gap", steps, floor=FLOOR)

    section.add_paragraph(
        "AGD's momentum grows without regard to μ, so near a strongly convex minimum it becomes too large and the gap",
        "ripples. A restart sets it back to 0: every N iterations, or when the last move went uphill, as judged by the",
        "gradient or by f. All counts here are iterations until the relative gap, (f − f*)/(f₀ − f*), stays under",
        f"{format_number(TOL)}.",
    )
    ball = scan("lrp_2d", "heavy_ball", start=start).iloc[0]
    section.add_paragraph(
        "The problem lrp_2d is φ(w₁) + w₂²/8, where φ is Lessard, Recht and Packard's function with the curvatures 1",
        f"and 25. From {format_point(start)}, AGD needs {describe_counts('lrp_2d')}. Polyak's heavy ball",
        f"{describe_outcome(ball)}.",
    )
    draw_gaps("lrp_2d", f"AGD, gradient descent and heavy ball on lrp_2d from {format_point(start)}.")
    sweep = pd.concat(sweeps, ignore_index=True)
    with section.add_figure("restarts-period", "The cost of each restart period. Dots mark the best.") as ax:
        for name, group in sweep.groupby("problem", sort=False):
            steps = group.iterations.astype(float)
            ax.plot(group.N, steps, "-o", markevery=[steps.argmin()], markersize=4, label=name)
        ax.set(
            xlabel="restart period N",
            ylabel=f"iterations to a gap of {format_number(TOL)}",
            xlim=(0, PERIODS[-1]),
            ylim=(0, None),
        )
        add_legend(ax, ax.lines)
    _add_strips(section, problems["lrp_2d"])

    best = sweep.loc[sweep.groupby("problem", sort=False).iterations.idxmin()].set_index("problem")
    (rows, dim), (height, width) = (problems[name].data[0].shape for name in ("logistic", "lasso"))
    section.add_paragraph(
        f"On logistic regression with {rows} seeded points in {dim} dimensions, AGD needs",
        f"{describe_counts('logistic')}. FISTA is AGD with a proximal step. On a seeded {height} × {width} lasso it",
        f"needs {describe_counts('lasso')}.",
    )
    draw_gaps("logistic", "AGD and gradient descent on logistic regression.")
    draw_gaps("lasso", "FISTA and ISTA on the lasso.")
    kappa, period, steps = best.loc["lrp_2d"]
    section.add_paragraph(
        f"A fixed period has to be tuned. Of those from {PERIODS[0]} to {PERIODS[-1]}, the best on lrp_2d from this",
        f"start is {period:.0f}, or {format_number(period / kappa**0.5, 2)}√κ, with {format_iterations(steps)}. The",
        f"period e√(8κ) = {np.e * (8 * kappa) ** 0.5:.0f}, which is best for the general bound, needs",
        f"{format_number(sweeps[0].set_index('N').iterations[round(np.e * (8 * kappa) ** 0.5)])}. The adaptive rules",
        "need no κ.",
    )
    table = [
        {"problem": name, "run": label, "first under": find_first_step(run.gap, TOL)}
        | {"stays under": counts[name][label]}
        for name, group in runs.items()
        for label, run in group.items()
    ]
    caption = f"Iterations to a relative gap of {format_number(TOL)}. A dash: not in the {STEPS:,} that were run."
    section.add_table("restarts", caption, make_table(table))
    caption = "The best restart period. For logistic and lasso, κ takes μ from the curvature at the minimiser."
    section.add_table("restarts-period", caption, best.reset_index())
    return section


def _clip_to_floor(run: pd.DataFrame) -> pd.DataFrame:
    """Clip the gap to FLOOR, so that rounding is not drawn as zero, and truncate the run once it stays there."""
    return run.assign(gap=run.gap.clip(lower=FLOOR))[: np.flatnonzero(run.gap > FLOOR)[-1] + 2]


def _add_strips(section: Section, problem: Any) -> None:
    """Compare the strips of `lrp` and `lrp_2d`. w₁ moves as on `lrp`, but under the tuning for the smaller μ."""
    tunings = [theory.tuning("heavy_ball", mu, problem.L) for mu in (1, problem.mu)]
    betas = [entry["beta"] for entry in tunings]
    # Whatever μ is, Polyak's step is this function of his β.
    intervals = failure_strip(
        "lrp", "heavy_ball", start=START_RANGE, beta=betas, step=lambda beta, L: (1 + beta**0.5) ** 2 / L
    )
    length = START_RANGE[1] - START_RANGE[0]
    alone, joint = (format_percent(entry["failing_length"] / length) for entry in intervals.attrs["sets"])
    section.add_paragraph(
        "Heavy ball fails on lrp_2d exactly when w₁ starts in a strip, but not in the strip of φ alone. The term in w₂",
        f"lowers μ to {format_number(problem.mu)}, which moves Polyak's tuning to η =",
        f"{format_number(tunings[1]['step'])} and β = {format_number(tunings[1]['beta'])}. Then {joint} of",
        f"{RANGE_LABEL} fails, in place of {alone}.",
    )
    caption = "The outcome of heavy ball from each w₁, under Polyak's tuning for each problem."
    with section.add_figure("restarts-strips", caption, size=(5.5, 1.8)) as ax:
        strip(intervals, y="beta", ax=ax)
        ax.set(yticklabels=["φ alone", "lrp_2d"], xlabel="start w₁")
