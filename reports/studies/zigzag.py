"""Gradient descent in a tilted valley: no step suits both directions."""

from typing import Annotated, Any

import numpy as np

from momentumscan.bench.scan import scan
from momentumscan.bench.trace import trace
from momentumscan.methods import theory
from momentumscan.reports.formatting import format_count, format_number
from momentumscan.reports.html.page import Section
from momentumscan.reports.studies.analysis import count_sign_changes, make_table, split_runs
from momentumscan.reports.studies.drawing import StudySection, draw_curves, draw_paths
from momentumscan.reports.studies.parameters import Kappa, Point, Steps, make_centres
from momentumscan.reports.studies.phrases import format_iterations, format_point

TOL = 1e-8


def run_study(
    kappa: Kappa = 25, angle: Annotated[float, "[-180, 180]"] = 25, start: Point = (-3, 4), steps: Steps = 60
) -> Section:
    best = theory.tuning("gd", 1 / kappa, 1)
    step_sizes = {"η = 2/(L+μ)": float(best["step"]), "η = 1/L": 1.0, "η = 1/(2L)": 0.5}
    options: dict[str, Any] = {"kappa": kappa, "angle": angle, "start": start}
    runs = split_runs(trace("quadratic", "gd", steps=steps, step=[*step_sizes.values()], **options), [*step_sizes])
    all_steps = [*step_sizes.values(), *make_centres(2, 1000)]
    scanned = scan("quadratic", "gd", step=all_steps, **options, tol=TOL, max_iter=100_000)

    steep = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    rows = [
        {
            "step": name,
            "factor across": 1 - step,
            "factor along": 1 - step / kappa,
            "crossings": count_sign_changes(runs[name][["x_0", "x_1"]] @ steep, runs[name].error),
            "measured rate": scanned.rate[index],
            "iterations": scanned.iterations[index],
        }
        for index, (name, step) in enumerate(step_sizes.items())
    ]
    fast, safe, _ = rows
    fastest = scanned.loc[scanned.iterations.idxmin()]

    section = StudySection("Gradient descent zigzags")
    section.add_paragraph(
        f"Take a quadratic valley with κ = {format_number(kappa)}, turned by {format_number(angle)}°. Each iteration",
        "of gradient descent multiplies the distance across it by 1 − ηL and the distance along it by 1 − ημ. Beyond η",
        "= 1/L the first factor is negative, which is the zigzag, and beyond 2/L the run is unstable. So the second",
        "factor never gets below 1 − 2/κ, and from almost every start the number of iterations grows like κ.",
    )
    section.add_paragraph(
        f"The step 2/(L+μ) gives both factors the size (κ−1)/(κ+1) = {format_number(best['rate'])}. From",
        f"{format_point(start)} it crosses the floor {format_count(fast['crossings'], 'time')} in {steps} iterations",
        f"and converges in {format_iterations(fast['iterations'])}. The step 1/L lands on the floor at once, then has",
        f"the rate {format_number(safe['factor along'])}, and converges in {format_iterations(safe['iterations'])}.",
        f"Among {len(scanned):,} steps below 2/L, the quickest from this start is {format_number(fastest.step)}/L,",
        f"with {fastest.iterations:,}.",
    )
    caption = f"The first {steps} iterates at three steps, over the contours of f."
    with section.add_figure("zigzag-paths", caption) as ax:
        draw_paths(ax, runs, "quadratic")
    with section.add_figure("zigzag-error", "Dashed lines fall by the larger factor, and may hide under a run.") as ax:
        draw_curves(ax, runs, "error", theory=True)
    caption = f"Crossings of the floor are counted over {steps} iterations. To converge is to stay within "
    section.add_table("zigzag", f"{caption}{format_number(TOL)} × min(1, the first distance).", make_table(rows))
    return section
