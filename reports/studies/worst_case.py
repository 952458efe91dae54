"""Heavy ball's worst case over all smooth, strongly convex functions, beside that of other methods."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from momentumscan.bench.regions.tuning import best_tuning
from momentumscan.bench.regions.worst_case.counterexample import find_counterexample
from momentumscan.bench.regions.worst_case.table import worst_case
from momentumscan.bench.scan import scan
from momentumscan.bench.trace import trace
from momentumscan.methods import theory
from momentumscan.reports.formatting import format_method, format_number, format_percent
from momentumscan.reports.html.page import Section
from momentumscan.reports.palette import BLACK
from momentumscan.reports.plots import canvas, verdicts
from momentumscan.reports.studies.analysis import split_runs
from momentumscan.reports.studies.drawing import StudySection, draw_paths
from momentumscan.reports.studies.parameters import Kappa, Resolution, make_grid
from momentumscan.reports.studies.phrases import format_true_count

KAPPAS = np.geomspace(10, 10_000, 4)
LABELS = {name: format_method(name) for name in ("gd", "heavy_ball", "nesterov", "triple_momentum")}
GRID_SIZE, ROUNDS = 8, 4  # of the search for the best tuning


def run_study(kappa: Kappa = 25, resolution: Resolution = 256) -> Section:
    section = StudySection("The worst case")
    table = worst_case("heavy_ball", kappa=kappa, **make_grid(resolution))
    stable = table.verdict[table.verdict != "unstable"]
    (polyak,) = worst_case("heavy_ball", kappa=kappa).itertuples()
    section.add_paragraph(
        "A scan speaks for one function. Here each tuning is decided for every L-smooth, μ-strongly convex function at",
        f"once, in any dimension. At κ = {format_number(kappa)}, of heavy ball's {len(stable):,} tunings that are",
        f"stable on quadratics, {format_percent((stable == 'converges').mean())} are proved to converge on them all",
        f"and {format_percent((stable == 'cycles').mean())} to cycle on one, which leaves",
        f"{format_true_count(stable == 'open')} open. Polyak's tuning",
        f"{'is open' if polyak.verdict == 'open' else polyak.verdict}.",
    )
    caption = f"Heavy ball's verdicts at κ = {format_number(kappa)}."
    with section.add_figure("worst-case-map", caption, size=(5, 4.6)) as ax:
        verdicts.worst_case(table, "step_scale", "beta", ax=ax)

    cycling = table[table.verdict == "cycles"]
    if polyak.verdict == "cycles":
        _add_counterexample(section, kappa, "Polyak's tuning", {})
    elif len(cycling):
        tuning = cycling[cycling.period == cycling.period.min()][["step", "beta"]].median().to_dict()
        nearest = cycling.loc[(abs(cycling.step / tuning["step"] - 1) + abs(cycling.beta - tuning["beta"])).idxmin()]
        name = f"η = {format_number(nearest.step)} and β = {format_number(nearest.beta)}"
        _add_counterexample(section, kappa, name, {"step": nearest.step, "beta": nearest.beta})
    _add_best_rates(section)
    return section


def _add_counterexample(section: StudySection, kappa: float, name: str, tuning: dict[str, float]) -> None:
    example = find_counterexample("heavy_ball", 1, {"kappa": kappa, **tuning})
    problem = example.to_problem()
    (run,) = scan(problem, "heavy_ball", **example.tuning).itertuples()
    section.add_paragraph(
        f"For heavy ball with {name}, one such function lies on the line: {example.format_summary()[2]}.",
        f"A scan of it finds a cycle of period {run.period}." if run.outcome == "cycle" else "",
    )
    steps = 4 * len(example.function.points)
    with section.add_figure("worst-case-cycle", f"That function, and the cycle of {name} on it.", size=(5, 4.6)) as ax:
        draw_paths(ax, split_runs(trace(problem, "heavy_ball", steps=steps, **example.tuning), ["heavy ball"]), problem)
        ax.set(xlabel="x", ylabel="objective f")
        for low, high in np.array(example.function.arguments["breakpoints"], float).reshape(-1, 2):
            steep = ax.axvspan(low, high, color="#EFEFEF", linewidth=0, zorder=0, label="curvature L, elsewhere μ")
        canvas.add_legend(ax, [steep])


def _add_best_rates(section: StudySection) -> None:
    columns = ["method", "kappa", "step", "beta", "rate_high"]
    fixed = (
        worst_case("gd", kappa=KAPPAS, step="optimal", rates=True),
        worst_case("triple_momentum", kappa=KAPPAS, rates=True),
    )
    # Heavy ball's best tunings lie along a ridge on which ηL/(1 − β) is nearly constant.
    ball = _search_tunings("heavy_ball", lambda beta, L: 10 * (1 - beta) / L)
    nesterov = _search_tunings("nesterov", partial(theory.max_step, "nesterov"))
    best = pd.concat([fixed[0], ball, nesterov, fixed[1]], ignore_index=True)[columns]
    best["iterations"] = -1 / np.log10(best["rate_high"])
    lines = {name: best[best["method"] == name]["iterations"].to_numpy() for name in LABELS}
    powers = {name: np.log(line[-1] / line[-2]) / np.log(KAPPAS[-1] / KAPPAS[-2]) for name, line in lines.items()}
    section.add_paragraph(
        "On quadratics, momentum cuts the iterations from the order of κ to that of √κ. In the worst case, at each",
        f"method's best guaranteed tuning, they grow from κ = {format_number(KAPPAS[-2])} to",
        f"{format_number(KAPPAS[-1])} as κ to the",
        "power " + ", ".join(f"{power:.2f} for {LABELS[name]}" for name, power in powers.items()) + ".",
        f"So heavy ball does not accelerate: at κ = {format_number(KAPPAS[-1])} it is",
        f"{format_number(lines['gd'][-1] / lines['heavy_ball'][-1], 2)} times as fast as gradient descent, and triple",
        f"momentum is {format_number(lines['gd'][-1] / lines['triple_momentum'][-1], 3)} times.",
    )
    caption = "The iterations that gain a digit of the distance, at the best guaranteed rate."
    with section.add_figure("worst-case-rates", caption, size=(5, 4.6)) as ax:
        for name, style in zip(lines, canvas.get_series_styles(ax, [LABELS[name] for name in lines]), strict=True):
            ax.plot(KAPPAS, lines[name], markersize=4, label=LABELS[name], **style)
        on_quadratics = -1 / np.log10(theory.tuning("heavy_ball", 1, KAPPAS)["rate"])
        ax.plot(KAPPAS, on_quadratics, "--", color=BLACK, linewidth=1, label="heavy ball on quadratics")
        ax.set(xscale="log", yscale="log", xlabel=canvas.get_axis_label("kappa"), ylabel="iterations a digit")
        canvas.set_log_scale(ax.xaxis)
        canvas.set_log_scale(ax.yaxis)
        canvas.add_legend(ax, ax.get_lines())
    caption = (
        "The best guaranteed rates, with μ = 1. Heavy ball's and Nesterov's tunings come from grids that close in on "
        "the best, and the others are the textbook's."
    )
    formats = {"rate_high": lambda rate: f"{rate:.6f}", "iterations": lambda count: format_number(count, 3)}
    section.add_table("worst-case-rates", caption, best, formats=formats)


def _search_tunings(method: str, max_step: Callable[..., np.ndarray]) -> pd.DataFrame:
    """Return the best tuning at each κ, by refining grids over log(1 − β) and the step as a fraction of `max_step`."""
    centres, width = np.tile([-2.0, 0.5], (len(KAPPAS), 1)), np.array([2, 0.49])
    offsets = np.stack(np.meshgrid(*[np.linspace(-1, 1, GRID_SIZE + 1)] * 2), axis=-1).reshape(-1, 2)
    for _ in range(ROUNDS):
        points, kappa = (centres[:, None] + width * offsets).reshape(-1, 2), KAPPAS.repeat(len(offsets))
        beta = 1 - 10 ** points[:, 0].clip(max=0)
        step = points[:, 1].clip(1e-3, 1) * max_step(beta, kappa)
        best = best_tuning(
            worst_case(method, configs=pd.DataFrame({"kappa": kappa, "step": step, "beta": beta}), rates=True)
        )
        centres = np.c_[np.log10(1 - best["beta"]), best["step"] / max_step(best["beta"], KAPPAS)]
        width = width * 3 / GRID_SIZE
    return best
