"""Heavy ball's 2 × 2 iteration matrix, against the rates that a scan measures."""

import numpy as np

from momentumscan.bench.core.columns import FAILURES
from momentumscan.bench.scan import scan
from momentumscan.methods import theory
from momentumscan.reports.formatting import format_number
from momentumscan.reports.html.page import Section
from momentumscan.reports.palette import BLACK
from momentumscan.reports.plots.legends import add_legend
from momentumscan.reports.plots.maps import rate_map
from momentumscan.reports.studies.analysis import make_table
from momentumscan.reports.studies.drawing import StudySection
from momentumscan.reports.studies.parameters import RATE_MARGIN, Kappa, Resolution, make_grid
from momentumscan.reports.studies.phrases import format_true_count

TOL = 1e-30  # long runs, so that the rate outweighs the transient
MAX_ITER = 5000
POLYAK, HALF_STEP, DESCENT = "Polyak's tuning", "half his step", "gradient descent, 2/(L+μ)"


def run_study(kappa: Kappa = 25, resolution: Resolution = 400) -> Section:
    mu = 1 / kappa
    runs = scan("quadratic", "heavy_ball", kappa=kappa, **make_grid(resolution), tol=TOL, max_iter=MAX_ITER)
    radius = theory.rate("heavy_ball", runs.step, runs.beta, mu, 1)
    stable, unstable, failed = radius < 1 - RATE_MARGIN, radius > 1 + RATE_MARGIN, runs.outcome.isin(FAILURES)
    deviation = abs(runs.rate - radius)[stable]
    fastest = runs.loc[runs.iterations.idxmin()]

    polyak = theory.tuning("heavy_ball", mu, 1)
    tunings = {
        POLYAK: (polyak["step"], polyak["beta"]),
        HALF_STEP: (polyak["step"] / 2, polyak["beta"]),
        "quickest in the scan": (fastest.step, fastest.beta),
        DESCENT: (theory.tuning("gd", mu, 1)["step"], 0),
    }
    rows = []
    for name, (step, beta) in tunings.items():
        run = scan("quadratic", "heavy_ball", kappa=kappa, step=step, beta=beta, tol=TOL, max_iter=100_000).iloc[0]
        rows.append(
            {"tuning": name, "ηL": run.step, "β": run.beta}
            | {"spectral radius": float(theory.rate("heavy_ball", step, beta, mu, 1))}
            | {"measured rate": run.rate, "iterations": run.iterations}
        )
    polyak_rate, half_rate, fastest_rate, _ = (row["spectral radius"] for row in rows)

    section = StudySection("Two eigenvalues set the rate")
    section.add_paragraph(
        "Along an eigenvector of the Hessian with curvature λ, heavy ball multiplies (xₖ, xₖ₋₁) by a 2 × 2 matrix",
        "whose eigenvalues solve z² − (1 + β − ηλ)z + β = 0. Their largest modulus over λ in [μ, L], the spectral",
        "radius, is the rate. It is below 1 exactly when 0 < ηL < 2(1+β), and it is √β wherever the roots are complex.",
    )
    section.add_paragraph(
        f"A scan of {len(runs):,} tunings at κ = {format_number(kappa)} puts this to the test. Over the",
        f"{stable.sum():,} stable ones, the measured rate differs from the spectral radius by",
        f"{format_number(deviation.median(), 2)} at the median and {format_number(deviation.max(), 2)} at most, and",
        f"{format_true_count(failed & stable)} failed; of the unstable ones",
        f"{format_true_count(runs.outcome[unstable] == 'converged')} converged. The quickest has ηL =",
        f"{format_number(fastest.step)} and β = {format_number(fastest.beta)}, with the radius",
        f"{format_number(fastest_rate)}. The least possible radius is {format_number(polyak_rate)}, at Polyak's ηL =",
        f"{format_number(polyak['step'])} and β = {format_number(polyak['beta'])}. The roots there are double, which",
        "costs a finite run a few iterations.",
    )
    section.add_paragraph(
        "Polyak's step is 4/(√L+√μ)², and is sometimes misprinted as 2/(√L+√μ)². That half step has the rate",
        f"{format_number(half_rate)} in place of {format_number(polyak_rate)}, so it needs",
        f"{format_number(np.log(polyak_rate) / np.log(half_rate), 2)} times as many iterations for each digit.",
    )
    caption = f"The measured rate of heavy ball at κ = {format_number(kappa)}, under contours of the spectral radius."
    with section.add_figure("eigenvalues-map", caption, size=(5, 4.4)) as ax:
        rate_map(runs, x="step_scale", y="beta", contours=True, tuning=False, ax=ax)
        for name, marker, size in zip(tunings, "*so", (13, 6, 4), strict=False):
            lines = ax.plot(*tunings[name], marker, ms=size, color="white", mec=BLACK, mew=0.7, label=name, zorder=5)
            add_legend(ax, lines)
    caption = "The larger modulus of the two eigenvalues at each curvature. The highest point of a curve is its rate."
    with section.add_figure("eigenvalues-curvature", caption, size=(5, 4.4)) as ax:
        curvatures = np.geomspace(mu, 1, 2000)
        for name, line in ((POLYAK, "-"), (DESCENT, "-"), (HALF_STEP, "--")):
            ax.plot(curvatures, theory.spectral_radius(*tunings[name], curvatures), line, label=name)
        ax.set(xlabel="curvature λ/L", ylabel="modulus", xlim=(0, 1), ylim=(0, 1))
        add_legend(ax, ax.lines)
    caption = f"The iterations are those to a distance of {format_number(TOL)}."
    section.add_table("eigenvalues", caption, make_table(rows))
    return section
