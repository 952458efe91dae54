"""The text under a scene: each run's outcome, the legend, the criteria, and the commands that repeat the last run."""

import numpy as np
import pandas as pd
from markupsafe import Markup

from momentumscan.reports.explorer.scene import Scene, Trajectory
from momentumscan.reports.explorer.widgets import darken_colour, format_code, format_note, get_theory_colour
from momentumscan.reports.formatting import format_count, format_number
from momentumscan.reports.palette import BLACK, OUTCOME_COLOURS

ERROR_LABELS = {"distance": "distance to the minimiser", "gradient": "norm of the gradient"}
REASON_LABELS = {
    "worse": "f ended higher than it began",
    "falling": "still falling",
    "resting": "at rest outside the tolerance",
    "level": "no longer falling",
}

_ROW = Markup(
    '<tr><td><span class="key" style="color:{colour}"></span>{name}</td><td><b>{outcome}</b>{detail}</td>'
    '<td class="muted">{theory}</td></tr>'
)
_THEORY_ENTRY = Markup('<span class="key dashed" style="color:{}"></span>{}')
_MARKER_ENTRY = Markup('<span class="entry"><b style="color:{}">{}</b> {}</span>')


def format_caption(scene: Scene, note: str = "") -> Markup:
    rows = Markup().join(_format_row(trajectory, scene.dim) for trajectory in scene.trajectories)
    job = scene.trajectories[-1].run.job
    commands = format_code(job.format_command()) + format_code(job.format_command("trace", steps=scene.steps))
    legend, criteria = _format_legend(scene), _format_criteria(scene)
    return Markup("<table>{}</table>{}{}{}{}").format(rows, legend, note, criteria, commands)


def _format_row(trajectory: Trajectory, dim: int) -> Markup:
    run, outcome, detail = trajectory.run, _format_outcome(trajectory), _format_detail(trajectory, dim)
    theory = trajectory.theory_name and _THEORY_ENTRY.format(get_theory_colour(run.colour), trajectory.theory_name)
    return _ROW.format(colour=run.colour, name=run.name, outcome=outcome, detail=detail, theory=theory)


def _format_outcome(trajectory: Trajectory) -> str:
    label = trajectory.label
    if label.outcome == "converged":
        verb = "met the goal" if trajectory.run.job.settings.measures.goal else "converged"
        return f"{verb} in {format_count(int(label.iterations), 'step')}"
    if label.outcome == "cycle":
        return f"cycle of period {int(label.period)}"
    if label.outcome == "undecided":
        return f"undecided after {format_count(trajectory.run.job.settings.max_iter, 'step')}"
    return str(label.outcome)


def _format_detail(trajectory: Trajectory, dim: int) -> str:
    if pd.notna(reason := trajectory.label.get("reason")):
        return f": {REASON_LABELS.get(reason, reason)}"
    if dim > 1 or not 0 < len(trajectory.cycle) <= 6:
        return ""
    cycle = trajectory.cycle[:, 0]
    return ": " + " → ".join(format_number(x) for x in np.roll(cycle, -cycle.argmax()))


def _format_legend(scene: Scene) -> Markup:
    markers = [(BLACK, "○", "start")] + [(BLACK, "+", "minimiser")] * len(scene.minimiser)
    markers += [(OUTCOME_COLOURS["cycle"], "◯", "point of the cycle")] * any(len(t.cycle) for t in scene.trajectories)
    markers += [(darken_colour(t.run.colour), "▼", "restart") for t in scene.trajectories if t.restarted.any()]
    notes = ["The landscape is a slice along the first two coordinates."] * (scene.dim > 2)
    if scene.steps < scene.required_steps:
        notes.append(f"Only the first {format_count(scene.steps, 'step')} are drawn.")
    return format_note(Markup().join(_MARKER_ENTRY.format(*marker) for marker in markers) + " ".join(notes))


def _format_criteria(scene: Scene) -> Markup:
    settings = scene.trajectories[-1].run.job.settings
    tol = format_number(settings.tol) + " times its first value" * (scene.trajectories[-1].initial_error < 1)
    error = ERROR_LABELS[scene.error_name]
    criterion = f"To converge, the {error} must stay within {tol}, or as near as rounding allows."
    criterion = f"The goal is {goal}." if (goal := settings.measures.goal) else criterion
    return format_note(f"{criterion} The budget is {format_count(settings.max_iter, 'step')}.")
