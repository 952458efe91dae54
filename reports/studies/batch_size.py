"""The critical batch size: a larger batch saves steps in proportion at first, and then no longer."""

from typing import Annotated

import numpy as np
import pandas as pd

from momentumscan.bench.regions.tuning import best_tuning
from momentumscan.bench.scan import scan
from momentumscan.problems import logistic
from momentumscan.reports.formatting import format_method, format_number
from momentumscan.reports.html.page import Section
from momentumscan.reports.plots.compare import compare
from momentumscan.reports.studies.drawing import StudySection

ROW_COUNT, FEATURE_COUNT, GOAL = 400, 4, "gap < 0.03"
BATCH_SIZES = [1, 4, 16, 64, 256, None]


def run_study(beta: Annotated[float, "(0, 0.99]"] = 0.9, seeds: Annotated[int, "[1, 128]"] = 8) -> Section:
    random = np.random.RandomState(0)
    features = random.normal(size=(ROW_COUNT, FEATURE_COUNT)) * np.geomspace(1, 0.1, FEATURE_COUNT)
    labels = features @ np.geomspace(1, 10, FEATURE_COUNT) + random.logistic(size=ROW_COUNT) > 0
    axes = {"batch_size": BATCH_SIZES, "step_scale": np.geomspace(4e-3, 5, 16), "beta": beta, "seed": range(seeds)}
    runs = scan(logistic((features, labels)), ["gd", "heavy_ball"], **axes, goal=GOAL, max_iter=4000)
    best = best_tuning(runs, by="batch_size")

    section = StudySection("The critical batch size")
    section.add_paragraph(
        f"Logistic regression on {ROW_COUNT:,} rows of {FEATURE_COUNT} features is run until {GOAL}, with the step",
        f"tuned for each batch size and β = {format_number(beta)} for heavy ball. While noise limits the step,",
        "doubling the batch halves the steps. Beyond the critical batch size curvature limits it, and momentum then",
        "helps. Here that size is the least that needs at most twice the steps of the full batch.",
        *(_describe_critical_size(str(method), rows) for method, rows in best.groupby("method", observed=True)),
    )
    with section.add_figure("batch-size", "The steps to the goal at each batch size, with the step tuned.") as ax:
        compare(best, "batch_size", reduce="best", ax=ax)
    columns = ["method", "batch_size", "step_scale", "iterations_mean", "ci_low", "ci_high", "tie_count"]
    section.add_table("batch-size", "The best tunings. A missing batch size is the full batch.", best.filter(columns))
    return section


def _describe_critical_size(method: str, rows: pd.DataFrame) -> str:
    steps = rows["iterations_mean"][rows["batch_size"].isna()].item()
    size = rows["batch_size"][rows["iterations_mean"] <= 2 * steps].min()
    critical = f"over {BATCH_SIZES[-2]:,}" if pd.isna(size) else f"{size:,}"
    return f"For {format_method(method)} it is {critical}, and the full batch needs {format_number(steps)} steps."
