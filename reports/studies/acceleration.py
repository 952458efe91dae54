"""Heavy ball against gradient descent as κ grows."""

from typing import Any

import numpy as np

from momentumscan.bench.scan import scan
from momentumscan.bench.trace import trace
from momentumscan.methods import theory
from momentumscan.reports.formatting import format_method, format_number
from momentumscan.reports.html.page import Section
from momentumscan.reports.palette import BLACK
from momentumscan.reports.plots.compare import compare
from momentumscan.reports.plots.legends import add_legend
from momentumscan.reports.studies.analysis import find_settling_step, make_table, split_runs
from momentumscan.reports.studies.drawing import StudySection, draw_curves, draw_paths
from momentumscan.reports.studies.parameters import Kappa, make_centres
from momentumscan.reports.studies.phrases import format_iterations, format_point

METHODS = ["heavy_ball", "gd"]
GAP_THRESHOLD, TOL = 1e-6, 1e-8
KAPPAS = np.geomspace(10, 10_000, 16)
PROBLEM_OPTIONS: dict[str, Any] = {"angle": 0, "start": (1, 1)}  # one unit along each eigenvector
DISTANT_START = (-3, 4)  # a start from which the paths are easier to follow


def run_study(kappa: Kappa = 25) -> Section:
    section = StudySection("Momentum turns κ into √κ")
    _add_comparison(section, kappa)
    _add_scaling(section, kappa)
    return section


def _add_comparison(section: Section, kappa: float) -> None:
    kappas = sorted({25.0, 100.0, 1000.0, kappa})
    ball_runs, gd_runs = (
        split_runs(trace("quadratic", name, steps=6000, kappa=kappas, step="polyak", **PROBLEM_OPTIONS), kappas)
        for name in METHODS
    )
    rows = {
        value: {
            "κ": value,
            "gradient descent": find_settling_step(gd_runs[value].gap, GAP_THRESHOLD),
            "heavy ball": find_settling_step(ball_runs[value].gap, GAP_THRESHOLD),
            "its peak f/f₀": ball_runs[value].gap.max(),
            "peak at k": int(ball_runs[value].gap.argmax()),
            "below f₀ from k": find_settling_step(ball_runs[value].gap, np.nextafter(1, 0)),
        }
        for value in kappas
    }
    _, gd_steps, ball_steps, peak, peak_step, recovery_step = rows[kappa].values()
    polyak, best = (theory.tuning(name, 1 / kappa, 1) for name in METHODS)

    section.add_paragraph(
        "Heavy ball adds β times its last move to each gradient step. On a quadratic, Polyak's tuning, η = 4/(√L+√μ)²",
        f"and β = ρ², has the rate ρ = (√κ−1)/(√κ+1). At κ = {format_number(kappa)} that is",
        f"{format_number(polyak['rate'])}, against {format_number(best['rate'])} for gradient descent at its best",
        "step, 2/(L+μ). From one unit along each eigenvector, heavy ball brings f/f₀ under",
        f"{format_number(GAP_THRESHOLD)} in {format_iterations(ball_steps)}, and gradient descent in {gd_steps:,}.",
        f"Heavy ball's step is {format_number(polyak['step'], 3)}/L, and",
        f"it overshoots: f climbs to {format_number(peak, 3)} times f₀ at k = {peak_step}, and is back below f₀ from "
        f"k = {recovery_step}."
        if peak > 1
        else "at so small a κ, f never rises above f₀.",
    )
    step_count = round(3 * kappa**0.5) + 5
    options: dict[str, Any] = {"steps": step_count, "kappa": kappa, "step": "polyak", "start": DISTANT_START}
    traces = {format_method(name): trace("quadratic", name, **options) for name in METHODS}
    caption = f"The first {step_count} iterates at κ = {format_number(kappa)}, "
    caption += f"from {format_point(DISTANT_START)}, far up the tilted valley."
    with section.add_figure("acceleration-paths", caption) as ax:
        draw_paths(ax, traces, "quadratic")
    caption = (
        "Dashed lines fall by the square of the rate. Heavy ball's double roots cost it a factor that grows as k²."
    )
    with section.add_figure("acceleration-gap", caption) as ax:
        curves = dict(zip(traces, (ball_runs[kappa], gd_runs[kappa]), strict=True))
        draw_curves(ax, curves, "gap", 2 * step_count, theory=True)
    caption = f"The iterations until f/f₀ stays under {format_number(GAP_THRESHOLD)}, and heavy ball's overshoot."
    section.add_table("acceleration", caption, make_table([*rows.values()]))


def _add_scaling(section: Section, kappa: float) -> None:
    options: dict[str, Any] = PROBLEM_OPTIONS | {"tol": TOL, "max_iter": 200_000}
    runs = scan("quadratic", METHODS, kappa=KAPPAS, step="polyak", **options)
    slopes = {
        name: np.polyfit(np.log(rows.kappa), np.log(rows.iterations.astype(float)), 1)[0]
        for name, rows in runs.groupby("method", observed=True)
    }
    polyak = float(theory.tuning("heavy_ball", 1 / kappa, 1)["beta"])
    betas = [polyak / 2, polyak, (1 + polyak) / 2]
    sweep = scan("quadratic", "heavy_ball", kappa=kappa, beta=[*betas, *make_centres(0.99, 400)], **options)
    low_steps, polyak_steps, high_steps = sweep.iterations[:3]

    section.add_paragraph(
        f"From κ = {format_number(KAPPAS[0])} to {format_number(KAPPAS[-1])}, a least-squares fit finds that the",
        f"iterations to a distance of {format_number(TOL)} grow as κ to the power {slopes['heavy_ball']:.2f} for heavy",
        f"ball and {slopes['gd']:.2f} for gradient descent. The rates predict 1/2 and 1.",
    )
    section.add_paragraph(
        "Now vary β, with the step 2(1+β)/(L+μ), which is Polyak's at his β. With less momentum the slowest roots are",
        "real, and the run creeps along the valley. With more they are complex, and it swings about the minimiser at",
        f"the rate √β. At κ = {format_number(kappa)}, Polyak's β = {format_number(polyak)} takes",
        f"{format_iterations(polyak_steps)}, β = {format_number(betas[0])} takes {low_steps:,}, and β =",
        f"{format_number(betas[2])} takes {high_steps:,}.",
    )
    caption = f"The iterations until the distance stays within {format_number(TOL)}."
    with section.add_figure("acceleration-growth", caption) as ax:
        labels = {name: f"{format_method(name)}, slope {slope:.2f}" for name, slope in slopes.items()}
        compare(runs.assign(method=runs.method.cat.rename_categories(labels)), x="kappa", ax=ax)
    caption = f"Too little and too much momentum, at κ = {format_number(kappa)}."
    with section.add_figure("acceleration-momentum", caption) as ax:
        compare(sweep[3:], x="beta", ax=ax)
        add_legend(ax, [ax.axvline(polyak, linestyle=":", color=BLACK, linewidth=1, label="Polyak's β")])
