"""The edge of stability: training raises a network's sharpness to heavy ball's stability limit."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from momentumscan.bench.trace import trace
from momentumscan.reports.formatting import format_number, format_percent
from momentumscan.reports.html.page import Section
from momentumscan.reports.palette import SERIES
from momentumscan.reports.plots.legends import add_legend
from momentumscan.reports.studies.analysis import make_table
from momentumscan.reports.studies.drawing import StudySection

WIDTH, STEPS, EVERY = 16, 10_000, 40
INPUTS = np.linspace(-1, 1, 20)
TARGETS = np.cos(4 * np.arccos(INPUTS))
TUNINGS = pd.DataFrame({"step": [0.25, 0.25, 0.25, 0.125], "beta": [0, 0.25, 0.5, 0.5]})


def compute_loss(w: Array) -> Array:
    slopes, biases, heights = w.reshape(3, WIDTH)
    return jnp.mean((jnp.tanh(INPUTS[:, None] * slopes + biases) @ heights - TARGETS) ** 2) / 2


def compute_sharpness(w: Array) -> Array:
    return jnp.linalg.eigvalsh(jax.hessian(compute_loss)(w))[-1]


def initialise_weights(seed: int) -> np.ndarray:
    """Draw each weight uniformly, within 1/√(its layer's inputs)."""
    return np.ravel(np.random.RandomState(seed).uniform(-1, 1, (3, WIDTH)) * [[1], [1], [WIDTH**-0.5]])


def run_study(seed: Annotated[int, "[0, 1000000]"] = 0) -> Section:
    section, metrics = StudySection("The edge of stability"), {"sharpness": compute_sharpness}
    path = trace(
        compute_loss,
        "heavy_ball",
        configs=TUNINGS,
        start=initialise_weights(seed),
        steps=STEPS,
        every=EVERY,
        metrics=metrics,
        iterates=False,
    )
    path["limit"] = 2 * (1 + path.beta) / path.step
    runs = {
        f"η = {format_number(run.step.iloc[0])}, β = {format_number(run.beta.iloc[0])}": run
        for _, run in path.groupby("run")
    }
    table = make_table([_summarise_run(run) for run in runs.values()])
    edge = table[table["reached it"]]
    deviation = abs(edge["late sharpness"] / edge["2(1+β)/η"] - 1).max()
    section.add_paragraph(
        "A network's sharpness is the largest eigenvalue of its loss's Hessian. On a quadratic, heavy ball is stable",
        f"only below a sharpness of 2(1+β)/η. Fit a layer of {WIDTH} tanh units to the Chebyshev polynomial of degree",
        f"4 at {len(INPUTS)} points, with full gradients. The sharpness starts at",
        f"{format_number(path.sharpness[0], 2)}, and reaches the limit in {len(edge)} of the {len(table)} runs.",
        "Those do not diverge: an oscillation grows, and carries the weights to where the loss is flatter again. Over"
        f" the second half of training their median sharpness is within {format_percent(deviation)} of the limit. Cohen"
        " and others (arXiv:2103.00065) named this the edge of stability."
        if len(edge) and np.isfinite(path.value).all()
        else "",
    )
    with section.add_figure("stability-sharpness", "The sharpness in training. Each run's limit is dashed.") as ax:
        for (label, run), colour in zip(runs.items(), SERIES, strict=False):
            ax.plot(run.iteration, run.sharpness, color=colour, linewidth=1.2, label=label)
            ax.axhline(run.limit.iloc[0], color=colour, linestyle="--", linewidth=0.8)
        ax.set(xlabel="iteration", ylabel="sharpness", xlim=(0, STEPS), ylim=(0, None))
        add_legend(ax, ax.lines[::2])
    with section.add_figure("stability-loss", "The loss of the same runs. It bursts where one passes its limit.") as ax:
        for (label, run), colour in zip(runs.items(), SERIES, strict=False):
            ax.semilogy(run.iteration, run.value, color=colour, linewidth=1, label=label)
        ax.set(xlabel="iteration", ylabel="loss", xlim=(0, STEPS))
        add_legend(ax, ax.lines)
    section.add_table("stability", "The late sharpness is the median over the second half of training.", table)
    return section


def _summarise_run(run: pd.DataFrame) -> dict[str, object]:
    late = run[run.iteration > STEPS / 2]
    return {
        "η": run.step.iloc[0],
        "β": run.beta.iloc[0],
        "2(1+β)/η": run.limit.iloc[0],
        "reached it": bool((run.sharpness >= run.limit).any()),
        "late sharpness": late.sharpness.median(),
        "late loss": late.value.median(),
    }
