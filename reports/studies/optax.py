"""The methods and their labels, against optax."""

from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.check.compare import COMPARED_STEP_COUNT
from momentumscan.bench.check.crosscheck import crosscheck
from momentumscan.bench.core.columns import OUTCOMES
from momentumscan.bench.trace import trace
from momentumscan.reports.formatting import format_count, format_method, format_number, join_words
from momentumscan.reports.html.page import Section
from momentumscan.reports.palette import BLACK, SERIES
from momentumscan.reports.plots.legends import add_legend
from momentumscan.reports.studies.analysis import make_table
from momentumscan.reports.studies.drawing import StudySection
from momentumscan.reports.studies.parameters import START_RANGE, Kappa, make_centres
from momentumscan.reports.studies.phrases import format_true_count

TRACE_STEPS = 12  # in the figure that compares the iterates


def run_study(kappa: Kappa = 25) -> Section:
    import optax  # slow to import

    step_axis = {"step_scale": make_centres(3, 64)}
    plane = {"step_scale": make_centres(3, 8), "beta": make_centres(1, 8)}
    checks = {
        name: crosscheck("lrp", name, kappa=kappa, **axes, start=np.linspace(*START_RANGE, 16), max_iter=2000)
        for name, axes in {"heavy_ball": plane, "gd": step_axis, "nesterov": plane, "agd": step_axis}.items()
    }
    all_runs = pd.concat(checks.values(), ignore_index=True)
    rows = [
        {"method": format_method(name), "optax": check.attrs["counterparts"][name], "runs": len(check)}
        | {"agree": int(check.agrees.sum()), "same label": int((check.outcome == check.optax_outcome).sum())}
        | {"sensitive": int(check.sensitive.sum()), "largest deviation": check.deviation.max()}
        for name, check in checks.items()
    ]
    counts = all_runs.outcome.value_counts()

    options: dict[str, Any] = {"steps": TRACE_STEPS, "kappa": kappa, "step_scale": 0.5, "start": 3.3}
    ours = trace("lrp", "nesterov", beta=0.8, **options)
    theirs = trace("lrp", optax.sgd, momentum=0.8, nesterov=True, **options)

    section = StudySection("Agreement with optax")
    section.add_paragraph(
        f"Each of {len(all_runs):,} runs on the function of Lessard, Recht and Packard, at κ = {format_number(kappa)},",
        "is repeated by optax.sgd with automatic differentiation, and labelled by separate code. The runs cover stable",
        f"and unstable tunings: {join_words(f'{counts[name]:,} {name}' for name in OUTCOMES if counts[name])}. In",
        f"their first {COMPARED_STEP_COUNT} iterations, optax's step from any of our points differs from ours by a",
        f"relative {format_number(all_runs.deviation.max(), 2)} at most, and {format_true_count(~all_runs.agrees)} of",
        "the runs disagree.",
        f"Rounding can decide the outcome of {format_count(int(all_runs.sensitive.sum()), 'sensitive run')}, so there "
        "the labels may differ." * bool(all_runs.sensitive.any()),
    )
    section.add_paragraph(
        "The conventions differ. With nesterov=True, optax's parameters are the look-ahead point y, not the iterate x",
        "that the textbook bounds refer to: in the run drawn here they are within",
        f"{format_number(abs(theirs.x - ours.y).max(), 2)} of y, and up to",
        f"{format_number(abs(theirs.x - ours.x).max(), 3)} from x. With a momentum that varies, as AGD's does, optax",
        "is the textbook method only if its trace is rescaled at each iteration, as it is in this check.",
    )
    with section.add_figure("optax-deviation", "The share of runs that deviate from optax by no more than this.") as ax:
        for name, check in checks.items():
            ax.ecdf(check.deviation.fillna(np.inf).clip(upper=1) / np.finfo(float).eps, label=format_method(name))
        ax.set(xlabel="relative deviation, in units of float64's epsilon", ylabel="share of runs", ylim=(0, 1.02))
        add_legend(ax, ax.lines)
    caption = f"Nesterov's method with η = {format_number(ours.step[0] * kappa)}/L "
    caption += f"and β = {format_number(ours.beta[0])}, and optax."
    with section.add_figure("optax-convention", caption) as ax:
        ax.plot(ours.iteration, ours.x, ".-", color=SERIES[0], label="iterate x")
        ax.plot(ours.iteration, ours.y, ".-", color=SERIES[1], label="look-ahead y")
        ax.plot(theirs.iteration, theirs.x, "o", color=BLACK, markerfacecolor="none", label="optax's parameters")
        ax.set(xlabel="iteration k", ylabel="position")
        add_legend(ax, ax.lines)
    caption = "A run agrees if its iterates match and, unless it is sensitive, its label."
    section.add_table("optax", caption, make_table(rows))
    return section
