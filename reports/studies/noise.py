"""Momentum under gradient noise: additive noise sets a floor, and relative noise takes stability away."""

from typing import Annotated, Any

import numpy as np
import pandas as pd

from momentumscan.bench.scan import scan
from momentumscan.bench.trace import trace
from momentumscan.reports.formatting import format_method, format_number, format_percent, join_words
from momentumscan.reports.html.page import Section
from momentumscan.reports.palette import BLACK, SERIES
from momentumscan.reports.plots.legends import add_legend
from momentumscan.reports.plots.maps import failure_map
from momentumscan.reports.studies.analysis import make_table
from momentumscan.reports.studies.drawing import StudySection, draw_curves
from momentumscan.reports.studies.parameters import Kappa, Resolution, make_centres
from momentumscan.reports.studies.phrases import format_true_count

METHODS = ["heavy_ball", "nesterov"]
SHOWN_BETAS = [0.0, 0.5, 0.9]
BETAS = np.arange(20) / 20
RELATIVE_SEEDS = 4


def compute_variance(method: str, beta: Any, a: Any, *, lookahead: bool = False) -> Any:
    """Return the stationary variance of xₖ₊₁ = txₖ − dxₖ₋₁ + ξₖ for unit noise ξ, along a curvature λ = a/η.

    With `lookahead`, it is that of the point where the gradient is taken, xₖ + γ(xₖ − xₖ₋₁).
    """
    gamma = beta if method == "nesterov" else 0
    d = beta - a * gamma
    t = 1 - a + d
    variance, correlation = (1 + d) / ((1 - d) * ((1 + d) ** 2 - t**2)), t / (1 + d)
    return variance * (1 + 2 * gamma * (1 + gamma) * (1 - correlation)) if lookahead else variance


def run_study(
    kappa: Kappa = 25,
    noise: Annotated[float, "[1e-6, 1000]"] = 0.001,
    seeds: Annotated[int, "[1, 128]"] = 64,
    resolution: Resolution = 100,
) -> Section:
    section = StudySection("Momentum under gradient noise")
    _add_additive_noise(section, kappa, noise, seeds)
    _add_relative_noise(section, kappa, resolution)
    return section


def _add_additive_noise(section: Section, kappa: float, noise: float, seeds: int) -> None:
    def predict_floor(method: str, beta: Any) -> Any:
        return noise * np.sqrt(compute_variance(method, beta, 1) + compute_variance(method, beta, 1 / kappa))

    def compute_rms(errors: Any) -> Any:
        return np.sqrt(np.mean(errors**2))

    options: dict[str, Any] = {"kappa": kappa, "step": 1, "noise": noise, "seed": range(seeds)}
    runs = scan("quadratic", METHODS, beta=BETAS, **options, tol=1e-30, max_iter=round(8000 + 40 * kappa))
    measured = runs.groupby(["method", "beta"], observed=True).error.agg(compute_rms)
    deviation = max(abs(measured[method] / predict_floor(method, BETAS) - 1).max() for method in METHODS)
    rows = [
        {"method": format_method(method), "β": beta}
        | {"variance along the valley, in η²σ²": compute_variance(method, beta, 1 / kappa)}
        | {"predicted RMS distance": predict_floor(method, beta), "measured": measured[method, beta]}
        for method in METHODS
        for beta in SHOWN_BETAS
    ]
    section.add_paragraph(
        f"Add independent normal noise with σ = {format_number(noise)} to each coordinate of the gradient, on the",
        f"valley with κ = {format_number(kappa)} and η = 1/L. Noise of a fixed size leaves stability on a quadratic as",
        f"it was: of {len(runs):,} runs with β up to {format_number(BETAS[-1])},",
        f"{format_true_count(runs.outcome == 'diverged')} diverged. The error levels off instead, at a floor that",
        "momentum raises. For Nesterov's method the variance along the valley is",
        f"{join_words(format_number(compute_variance('nesterov', beta, 1 / kappa), 3) for beta in SHOWN_BETAS)} times",
        f"η²σ² at β = {join_words(map(format_number, SHOWN_BETAS))}. The measured floors of both methods lie within",
        f"{format_percent(deviation)} of the closed form.",
    )
    traced = trace("quadratic", "nesterov", steps=round(100 + 8 * kappa), beta=SHOWN_BETAS, **options)
    errors = np.sqrt((traced.error**2).groupby([traced.beta, traced.iteration]).mean()).rename("error").reset_index()
    curves = {f"β = {format_number(beta)}": part for beta, part in errors.groupby("beta")}
    over = f"the root mean square over {seeds} seeds" if seeds > 1 else "from one seed"
    with section.add_figure("noise-error", f"The distance of Nesterov's method, {over}. The floors are dashed.") as ax:
        draw_curves(ax, curves, "error")
        for beta, colour in zip(SHOWN_BETAS, SERIES, strict=False):
            ax.axhline(predict_floor("nesterov", beta), linestyle="--", color=colour, linewidth=0.8)
    with section.add_figure("noise-floor", "The floor against β: measured (dots) and in closed form (lines).") as ax:
        fine_betas = np.linspace(0, BETAS[-1], 200)
        for method, colour in zip(METHODS, SERIES[::2], strict=False):
            ax.plot(fine_betas, predict_floor(method, fine_betas), color=colour, linewidth=1)
            ax.plot(measured[method], "o", color=colour, markersize=3.5, label=format_method(method))
        ax.set(xlabel="momentum β", ylabel="RMS distance to the minimiser", ylim=(0, None))
        add_legend(ax, ax.lines[1::2])
    section.add_table("noise", "The floor under additive noise.", make_table(rows))


def _add_relative_noise(section: Section, kappa: float, resolution: int) -> None:
    def predict_limit(method: str, beta: Any) -> Any:
        """Return the relative noise at which the feedback gain of the gradient's mean square is 1."""
        return np.sqrt(2 / sum(a**2 * compute_variance(method, beta, a, lookahead=True) for a in (1, 1 / kappa)))

    betas, sizes = make_centres(1, resolution), make_centres(3, resolution)
    options: dict[str, Any] = {
        "kappa": kappa,
        "step": 1,
        "seed": range(RELATIVE_SEEDS),
        "over": "seed",
        "max_iter": 3000,
    }
    cells = {name: scan("quadratic", name, relative_noise=sizes, beta=betas, **options) for name in METHODS}
    stable = pd.concat([part[part.relative_noise < predict_limit(name, part.beta)] for name, part in cells.items()])
    beta = SHOWN_BETAS[-1]
    section.add_paragraph(
        "Noise that grows with the gradient is another matter. Let each coordinate's σ be r times the root mean square",
        "of the gradient's coordinates. There is then no floor, but the mean square error is stable only for r below",
        f"a limit: {format_number(predict_limit('nesterov', 0), 3)} without momentum, and at β =",
        f"{format_number(beta)}, {format_number(predict_limit('nesterov', beta), 3)} for Nesterov's method and",
        f"{format_number(predict_limit('heavy_ball', beta), 3)} for heavy ball. Of the {stable.runs.sum():,} runs",
        f"under the limit, {format_true_count(stable.diverged)} diverged. Runs can converge beyond it too, since a",
        "mean square is ruled by rare bursts.",
    )
    for name, part in cells.items():
        label = format_method(name).replace("Nesterov", "Nesterov's method")
        caption = f"Failures of {label} under relative noise, with η = 1/L and {RELATIVE_SEEDS} seeds a cell."
        with section.add_figure(f"noise-{name}", caption) as ax:
            failure_map(part, x="relative_noise", y="beta", tuning=False, ax=ax)
            limits = predict_limit(name, betas)
            add_legend(ax, ax.plot(limits, betas, "--", color=BLACK, linewidth=1, label="mean-square limit"))
            ax.set(xlabel="relative noise r")
