"""The function of Lessard, Recht and Packard, on which Polyak's heavy ball cycles."""

from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from momentumscan.bench.core.columns import FAILURES, OUTCOMES
from momentumscan.bench.regions.attractors import attractors
from momentumscan.bench.regions.strip import failure_strip
from momentumscan.bench.scan import scan
from momentumscan.bench.trace import trace
from momentumscan.methods import theory
from momentumscan.reports.formatting import format_count, format_method, format_number, format_percent, join_words
from momentumscan.reports.html.page import Section
from momentumscan.reports.palette import BLACK, OUTCOME_COLOURS, SERIES
from momentumscan.reports.plots.legends import add_legend
from momentumscan.reports.plots.maps import failure_map
from momentumscan.reports.plots.strip import strip
from momentumscan.reports.studies.analysis import make_table
from momentumscan.reports.studies.drawing import StudySection
from momentumscan.reports.studies.parameters import RANGE_LABEL, START_RANGE, Kappa, Resolution, Steps, make_centres
from momentumscan.reports.studies.phrases import describe_outcome

STARTS = np.linspace(*START_RANGE, 10_001)


def run_study(
    kappa: Kappa = 25, start: Annotated[float, "[-1000, 1000]"] = 3.3, steps: Steps = 30, resolution: Resolution = 500
) -> Section:
    section = StudySection("Heavy ball can cycle")
    _add_single_run(section, kappa, start, steps)
    _add_strip(section, kappa)
    _add_maps(section, kappa, resolution)
    return section


def _add_single_run(section: Section, kappa: float, start: float, steps: int) -> None:
    polyak = theory.tuning("heavy_ball", 1, kappa)
    limit = attractors("lrp", "heavy_ball", kappa=kappa, start=start).iloc[0]
    methods = ("heavy_ball", "gd")
    runs = {format_method(name): trace("lrp", name, steps=steps, kappa=kappa, start=start) for name in methods}
    cycle = list(limit.points) if limit.outcome == "cycle" else []
    outcome = describe_outcome(limit) + ", although other starts may not" * (limit.outcome == "converged")
    outcome += f": {' → '.join(map(format_number, cycle))}" * (0 < len(cycle) <= 8)
    section.add_paragraph(
        f"Lessard, Recht and Packard's function has the curvature {format_number(kappa)}, except on [1, 2], where it",
        f"is 1. It is smooth and strongly convex, and Polyak's tuning, η = {format_number(polyak['step'])} and β =",
        f"{format_number(polyak['beta'])}, is the best on quadratics with the same μ and L. From",
        f"{format_number(start)}, heavy ball with that tuning {outcome}.",
    )
    points = cycle or [*runs["heavy ball"].x[:8]]
    shown = "the cycle" if cycle else f"the first {len(points)} iterates"
    caption = f"The function, and {shown} of heavy ball from {format_number(start)}."
    with section.add_figure("lrp-function", caption) as ax:
        _draw_function(ax, kappa, points + cycle[:1], shown, OUTCOME_COLOURS["cycle"] if cycle else SERIES[0])
    caption = f"The iterates from {format_number(start)}. Gradient descent has the step 1/L."
    with section.add_figure("lrp-iterates", caption) as ax:
        for name, run in runs.items():
            ax.plot(run.iteration, run.x, ".-", linewidth=1, label=name)
        ax.set(xlabel="iteration k", ylabel="iterate xₖ")
        add_legend(ax, ax.lines)


def _draw_function(ax: Any, kappa: float, points: list[float], label: str, colour: str) -> None:
    xs = np.linspace(1.15 * min(*points, -2), 1.15 * max(*points, 2.5), 300)
    values = trace("lrp", "gd", steps=0, kappa=kappa, start=[*xs, *points]).value.to_numpy()
    ax.axvspan(1, 2, color="#EEEEEE", label="curvature 1")
    ax.plot(xs, values[: len(xs)], color=BLACK, label="f")
    vertices = list(zip(points, values[len(xs) :], strict=True))
    ax.plot(*zip(*vertices, strict=True), "o", color=colour, label=label)
    for tail, head in pairwise(vertices):
        ax.annotate("", head, tail, arrowprops={"arrowstyle": "-|>", "color": colour, "shrinkA": 5, "shrinkB": 5})
    ax.set(xlabel="x", ylabel="f(x)")
    add_legend(ax, ax.get_legend_handles_labels()[0])


def _add_strip(section: Section, kappa: float) -> None:
    intervals = failure_strip("lrp", "heavy_ball", start=START_RANGE, kappa=kappa, every=True)
    failing, attrs = intervals[intervals.outcome.isin(FAILURES)], intervals.attrs
    runs = scan("lrp", ["heavy_ball", "gd", "nesterov"], kappa=kappa, start=STARTS, over="start").set_index("method")
    section.add_paragraph(
        f"Of the starts in {RANGE_LABEL},",
        f"{format_percent(attrs['failing_length'] / (START_RANGE[1] - START_RANGE[0]))} fail.",
        f"The search finds {format_count(len(failing), 'failing interval')}, of total length "
        f"{format_number(attrs['failing_length'], 7)},"
        if len(failing)
        else "The search finds no failing interval,",
        f"but can miss intervals and gaps narrower than {format_number(attrs['could_miss'])}.",
        f"It leaves a length of {format_number(attrs['undecided_length'])} undecided."
        * (attrs["undecided_length"] > 0),
        f"Of {len(STARTS):,} evenly spaced starts, heavy ball converges from {runs.converged['heavy_ball']:,},",
        f"gradient descent from {runs.converged['gd']:,}, and Nesterov's method with its standard tuning from",
        f"{runs.converged['nesterov']:,}.",
    )
    caption = f"The outcome of each start, at κ = {format_number(kappa)}."
    with section.add_figure("lrp-strip", caption, size=(5.5, 1.4)) as ax:
        strip(intervals, ax=ax)
    if len(failing):
        digits = dict.fromkeys(("low", "high", "length"), lambda x: f"{x:.8f}".replace("-", "−"))
        columns = [*digits, "outcome", "period"]
        section.add_table("lrp-strip", "The failing intervals.", failing[columns], formats=digits, max_rows=12)


def _add_maps(section: Section, kappa: float, resolution: int) -> None:
    starts = START_RANGE[0] + make_centres(START_RANGE[1] - START_RANGE[0], resolution)
    kappas, betas = np.geomspace(10, 1000, resolution), make_centres(1, resolution)
    by_kappa = scan("lrp", "heavy_ball", kappa=kappas, start=starts)
    by_beta = scan("lrp", "heavy_ball", kappa=kappa, beta=betas, start=starts)

    reduced = {
        "kappa": scan("lrp", "heavy_ball", kappa=[10, 25, 100, 1000], start=STARTS, over="start"),
        "beta": scan("lrp", "heavy_ball", kappa=kappa, beta=[0.3, 0.5, 0.7, 0.9], start=STARTS, over="start"),
    }

    def describe_onset(runs: Any, name: str, symbol: str) -> str:
        onset, cells = runs[name][runs.outcome.isin(FAILURES)].min(), reduced[name]
        if np.isnan(onset):
            return "the map shows no failure."
        percents, values = map(format_percent, cells.failure_fraction), map(format_number, cells[name])
        failure = f"the map's first failure is at {symbol} = {format_number(onset, 3)}"
        return f"{failure}; the failing share is {join_words(percents)} at {symbol} = {join_words(values)}."

    section.add_paragraph(
        f"As κ grows under Polyak's tuning, {describe_onset(by_kappa, 'kappa', 'κ')}",
        f"As β grows at κ = {format_number(kappa)}, with the step 2(1+β)/(L+μ), {describe_onset(by_beta, 'beta', 'β')}",
        "Every one of these tunings converges on all quadratics with the same μ and L.",
    )
    with section.add_figure("lrp-kappa", "The strip against κ, under Polyak's tuning.") as ax:
        failure_map(by_kappa, x="start", y="kappa", show="outcome", ax=ax)
    with section.add_figure("lrp-beta", f"The strip against β, at κ = {format_number(kappa)}.") as ax:
        failure_map(by_beta, x="start", y="beta", show="outcome", ax=ax)
    rows = [
        {"κ": cell.kappa, "β": cell.beta, "η": cell.step, "starts": cell.runs}
        | {name: getattr(cell, name) for name in OUTCOMES}
        for cells in reduced.values()
        for cell in cells.itertuples()
    ]
    section.add_table("lrp-growth", f"The outcomes of evenly spaced starts in {RANGE_LABEL}.", make_table(rows))
