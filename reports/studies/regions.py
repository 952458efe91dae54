"""The theoretical regions in the plane of steps and momenta, and the failures that scans find in them."""

from typing import Annotated, Any

import numpy as np

from momentumscan.bench.core.columns import FAILURES
from momentumscan.bench.scan import scan
from momentumscan.bench.trace import trace
from momentumscan.methods import theory
from momentumscan.problems import roots_of_unity
from momentumscan.reports.formatting import format_number, format_percent
from momentumscan.reports.html.page import Section
from momentumscan.reports.plots.maps import failure_map
from momentumscan.reports.studies.analysis import make_table, split_runs
from momentumscan.reports.studies.drawing import StudySection, draw_paths
from momentumscan.reports.studies.parameters import RANGE_LABEL, RATE_MARGIN, START_RANGE, Kappa, Resolution, make_grid
from momentumscan.reports.studies.phrases import format_true_count

STARTS = np.linspace(*START_RANGE, 64)
MAX_ITER = 4000


def run_study(kappa: Kappa = 25, resolution: Resolution = 240, vertices: Annotated[int, "[3, 16]"] = 7) -> Section:
    options: dict[str, Any] = {"kappa": kappa, **make_grid(resolution), "max_iter": MAX_ITER}
    ball, nesterov = (scan("lrp", name, **options, start=STARTS, over="start") for name in ("heavy_ball", "nesterov"))
    orders = range(3, vertices + 1)
    polygons = scan("roots_of_unity", "heavy_ball", **options, vertices=orders)

    tunings = ball.step, ball.beta, 1, kappa
    stable = theory.rate("heavy_ball", *tunings) < 1 - RATE_MARGIN
    safe, cycling = theory.ghadimi(*tunings), theory.cycles(*tunings) & stable
    on_lrp = ball.failure_fraction.to_numpy() > 0
    on_polygon = polygons.outcome.isin(FAILURES).to_numpy().reshape(len(ball), -1).any(axis=1)
    predicted = theory.cycles(polygons.step, polygons.beta, 1, kappa, polygons.vertices)
    expected, covered = polygons[predicted], predicted.reshape(len(ball), -1).any(axis=1)
    nesterov_stable = theory.rate("nesterov", *tunings) < 1 - RATE_MARGIN
    regions = {
        "stable on quadratics": stable,
        "of these, converges on every function": safe,
        "of these, cycles on some function": cycling,
        "of these, neither is proved": stable & ~safe & ~cycling,
    }
    rows = [
        {"heavy ball's region": name, "tunings": int(inside.sum())}
        | {"fail on lrp": int(on_lrp[inside].sum()), "fail on roots_of_unity": int(on_polygon[inside].sum())}
        for name, inside in regions.items()
    ]
    polyak = theory.tuning("heavy_ball", 1, kappa)
    cycle_orders = [order for order in orders if theory.cycles(polyak["step"], polyak["beta"], 1, kappa, order)]

    section = StudySection("Where heavy ball is safe")
    section.add_paragraph(
        "Two results divide the tunings that are stable on quadratics. In the region of Ghadimi, Feyzmahdavian and",
        "Johansson, heavy ball converges on every L-smooth, μ-strongly convex function. In that of Goujaud, Taylor and",
        "Dieuleveut, some such function makes it go round a regular polygon for ever.",
        f"At κ = {format_number(kappa)} they hold {format_percent(safe.sum() / stable.sum())} and",
        f"{format_percent(cycling.sum() / stable.sum())} of the {stable.sum():,} stable tunings scanned. Polyak's",
        "tuning lies",
        "inside" if theory.cycles(polyak["step"], polyak["beta"], 1, kappa) else "outside",
        "the second. The maps outline the worst case's verdicts instead, whose proofs of convergence reach further.",
    )
    section.add_paragraph(
        f"On the function of Lessard, Recht and Packard (lrp), {format_true_count(on_lrp[stable])} of the stable",
        f"tunings fail from at least one of {len(STARTS)} starts in {RANGE_LABEL}:",
        f"{format_true_count(on_lrp[safe])} in the first region and {format_true_count(on_lrp[cycling])} in the",
        "second. One function cannot expose every tuning, so roots_of_unity is built afresh for each, and starts on",
        f"its polygon. With up to {vertices} vertices, theory predicts {len(expected):,} cycles, and the scan finds",
        f"{(expected.period == expected.vertices).sum():,} of them with the predicted period.",
        "Polygons with more vertices account for the rest of the second region." * bool((cycling & ~covered).any()),
    )
    section.add_paragraph(
        "Nesterov's method is stable on quadratics only for ηL < 2(1+β)/(1+2β), against heavy ball's 2(1+β). Of its",
        f"{nesterov_stable.sum():,} stable tunings,",
        f"{format_true_count(nesterov.failure_fraction[nesterov_stable] > 0)} fail on lrp.",
    )
    maps = {
        "lrp": (ball, f"Heavy ball on lrp at κ = {format_number(kappa)}, from {len(STARTS)} starts."),
        "nesterov": (nesterov, "Nesterov's method on the same function, from the same starts."),
        "polygons": (polygons, f"Heavy ball on roots_of_unity at that κ, with up to {vertices} vertices."),
    }
    for name, (runs, caption) in maps.items():
        with section.add_figure(f"regions-{name}", caption, size=(5, 4.6)) as ax:
            failure_map(runs, x="step_scale", y="beta", regions=runs is not nesterov, ax=ax)

    problem = roots_of_unity(order := min(cycle_orders, default=3))
    starts = {"start": problem.start, "previous": [problem.previous, problem.start]}
    path = trace(problem, "heavy_ball", steps=30, kappa=kappa, **starts)
    traces = split_runs(path, ["arriving along an edge", "from rest"])
    caption = f"Polyak's heavy ball on roots_of_unity with {order} vertices, from one of them."
    with section.add_figure("regions-polygon", caption, size=(5, 4.6)) as ax:
        draw_paths(ax, traces, problem)
    caption = f"A tuning fails if any of its runs does. Undecided runs, at {MAX_ITER:,} iterations, are not failures."
    section.add_table("regions", caption, make_table(rows))
    return section
