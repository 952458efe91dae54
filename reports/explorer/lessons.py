"""The four lecture experiments: the runs that each one shows for a state of its controls."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd

from momentumscan.bench.core.settings import Settings
from momentumscan.bench.results.provenance import make_provenance
from momentumscan.methods import theory
from momentumscan.reports.explorer import jobs
from momentumscan.reports.explorer.jobs import Job
from momentumscan.reports.explorer.landscape import Window
from momentumscan.reports.explorer.scene import Run, Scene, build_scene
from momentumscan.reports.palette import SERIES

GD, HEAVY_BALL, AGD, RESTARTED = SERIES[3], SERIES[0], SERIES[1], SERIES[5]
LONG_RUN = Settings(max_iter=100_000)  # gradient descent needs about 20κ steps
STRIP_GRID = (-5.0, 5.0, 1001)  # low, high and resolution: two starts per pixel
RULES = {"fixed": "Every N steps", "gradient": "Gradient rule", "function": "Function rule"}
PROBLEMS = {"lrp_2d": "Piecewise quadratic", "logistic": "Logistic regression"}


class LessonState(NamedTuple):
    """The state of a tab's controls."""

    problem: str
    start: Any
    kappa: float = 25
    step_scale: float = 1
    beta: float = 0
    rule: str = "fixed"
    period: int = 30


Tuning = Callable[[LessonState], Mapping[str, Any]]


@dataclass(frozen=True)
class Lesson:
    name: str
    text: str
    initial_state: LessonState
    controls: Sequence[str]  # field names of LessonState
    tunings: Mapping[str, Tuning]  # the first is the default
    make_runs: Callable[[LessonState], list[Run]]  # the controls apply to the last run
    measure: str = "gap"
    radius: float = 6
    max_steps: int = 1000
    max_step_scale: float = 4.2
    marked_interval: tuple[float, float] | None = None  # a range of x to annotate
    make_strip_job: Callable[[LessonState], Job | None] = lambda state: None
    choices: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)  # controls with a program per value

    def build_scene(self, state: LessonState, steps: int | None = None) -> Scene:
        objective = Job(state.problem, "gd").with_axes(kappa=state.kappa if "kappa" in self.controls else None)
        window = Window(0, 0, self.radius)
        return build_scene(self.make_runs(state), self.measure, window, steps, self.max_steps, objective)

    def compute_strip(self, state: LessonState) -> pd.DataFrame | None:
        job = self.make_strip_job(state)
        return None if job is None else jobs.compute_strip(job, *STRIP_GRID)

    def get_tuning(self, state: LessonState, index: int = 0) -> Mapping[str, Any]:
        return list(self.tunings.values())[index](state)

    def get_tuned_state(self) -> LessonState:
        return self.initial_state._replace(**self.get_tuning(self.initial_state))


def iterate_warm_up_tasks() -> Iterator[Callable[[], Any]]:
    """Yield tasks that together compile every program that any state of any lesson needs."""
    for lesson in LESSONS:
        states = [lesson.get_tuned_state()]
        for name, values in lesson.choices.items():
            states = [state._replace(**{name: value}) for state in states for value in values]
        for state in states:
            for run in lesson.make_runs(state):
                yield partial(jobs.scan_job, run.job)
            yield partial(lesson.build_scene, state)
            yield partial(lesson.compute_strip, state)


def _make_theory_tuning(method: str, rule: str | None = None) -> Tuning:
    def get_values(state: LessonState) -> dict[str, float]:
        tuning = theory.tuning(method, 1 / state.kappa, 1, rule)
        return {"step_scale": float(tuning["step"]), "beta": float(tuning["beta"])}

    return get_values


@cache
def _get_curvature(problem: str) -> tuple[float, float]:
    attrs = make_provenance(Job(problem, "gd").make_plan())
    return attrs["mu"] or 0.0, attrs["L"] or 0.0


def _make_period_tuning(factor: float) -> Tuning:
    def get_values(state: LessonState) -> dict[str, float]:
        mu, L = _get_curvature(state.problem)
        return {"period": round(factor * math.sqrt(L / mu))}

    return get_values


def _make_job(state: LessonState, method: str, **axes: Any) -> Job:
    return Job(state.problem, method).with_axes(kappa=state.kappa, **axes, start=state.start)


def _make_heavy_ball_job(state: LessonState) -> Job:
    return _make_job(state, "heavy_ball", step_scale=state.step_scale, beta=state.beta)


def _make_zigzag_runs(state: LessonState) -> list[Run]:
    job = _make_job(state, "gd", step_scale=state.step_scale)
    return [Run("Gradient descent", GD, replace(job, settings=LONG_RUN))]


def _make_momentum_runs(state: LessonState) -> list[Run]:
    return [
        Run("Gradient descent, η = 2/(L+μ)", GD, replace(_make_job(state, "gd", step="optimal"), settings=LONG_RUN)),
        Run("Heavy ball", HEAVY_BALL, replace(_make_heavy_ball_job(state), settings=LONG_RUN)),
    ]


def _make_failure_runs(state: LessonState) -> list[Run]:
    return [
        Run("Gradient descent, η = 1/L", GD, _make_job(state, "gd")),
        Run("Heavy ball", HEAVY_BALL, _make_heavy_ball_job(state)),
    ]


def _make_restart_runs(state: LessonState) -> list[Run]:
    def make_job(method: str, **axes: Any) -> Job:
        return Job(state.problem, method).with_axes(**axes, start=state.start)

    is_periodic = state.rule == "fixed"
    restarted = make_job("agd", restart_every=state.period) if is_periodic else make_job("agd", restart=state.rule)
    condition = f"every {state.period} steps" if is_periodic else f"by the {state.rule} rule"
    return [
        Run("Gradient descent, η = 1/L", GD, make_job("gd")),
        Run("Heavy ball, Polyak's tuning", HEAVY_BALL, make_job("heavy_ball")),
        Run("AGD", AGD, make_job("agd", restart_every=0)),
        Run(f"AGD, restarted {condition}", RESTARTED, restarted),
    ]


def _make_restart_strip_job(state: LessonState) -> Job | None:
    """lrp_2d is separable and its second coordinate always converges, so its strip is lrp's with lrp_2d's tuning."""
    if state.problem != "lrp_2d":
        return None
    mu, L = _get_curvature("lrp_2d")
    polyak = theory.tuning("heavy_ball", mu, L)
    return Job("lrp", "heavy_ball").with_axes(kappa=L, step=float(polyak["step"]), beta=float(polyak["beta"]))


_STEP_TUNINGS = {"η = 2/(L+μ)": _make_theory_tuning("gd"), "η = 1/L": _make_theory_tuning("gd", "standard")}
_POLYAK_TUNING = {"Polyak": _make_theory_tuning("heavy_ball")}
_MOMENTUM_TUNINGS = _POLYAK_TUNING | {f"β = 0, {name}": tuning for name, tuning in _STEP_TUNINGS.items()}
# Polyak's relation between the step and β.
_COUPLED_TUNING = {"ηL = (1 + √β)²": lambda state: {"step_scale": (1 + math.sqrt(state.beta)) ** 2}}

LESSONS = (
    Lesson(
        "Zigzag",
        "Each step of gradient descent multiplies the steep coordinate by 1−ηL and the flat one by 1−ημ. "
        "Above η = 1/L the first factor is negative, and the path crosses the valley at every step. "
        "No step makes both factors small: raise κ and watch the count.",
        LessonState("quadratic", (-5.0, 2.5)),
        ("kappa", "step_scale"),
        _STEP_TUNINGS,
        _make_zigzag_runs,
        max_step_scale=2.2,
    ),
    Lesson(
        "Momentum",
        "Heavy ball adds β times its last move to each gradient step. With Polyak's tuning it first overshoots, "
        "and then needs a number of steps that grows like √κ, where gradient descent's grows like κ. "
        "With less momentum that long step turns unstable, and with more the path spirals.",
        LessonState("quadratic", (-1.5, 5.0)),
        ("kappa", "step_scale", "beta"),
        _MOMENTUM_TUNINGS,
        _make_momentum_runs,
    ),
    Lesson(
        "Failure strip",
        "This function is smooth and strongly convex: its curvature is κ, except on [1, 2], where it is 1. "
        "Polyak's tuning has the best rate on quadratics with those curvatures, yet here heavy ball fails from each "
        "start in the red strip. Lower β, and the step shortens with it and the strip goes.",
        LessonState("lrp", 3.3),
        ("kappa", "step_scale", "beta"),
        _POLYAK_TUNING | _COUPLED_TUNING | _MOMENTUM_TUNINGS,
        _make_failure_runs,
        measure="error",
        marked_interval=(1, 2),
        radius=5,
        make_strip_job=lambda state: _make_heavy_ball_job(state).with_start(None),
    ),
    Lesson(
        "Restarts",
        "The momentum of accelerated gradient descent (AGD) grows towards 1, so its gap ripples. A restart, marked "
        "by a triangle, drops the momentum, and here that is much faster. Heavy ball can be quicker still, but on the "
        "piecewise quadratic it fails from the red strip.",
        LessonState("lrp_2d", (3.0, 4.0)),
        ("problem", "rule", "period"),
        {"N = 3.3√κ": _make_period_tuning(3.3), "N = e√(8κ)": _make_period_tuning(math.e * math.sqrt(8))},
        _make_restart_runs,
        radius=5,
        max_steps=300,
        make_strip_job=_make_restart_strip_job,
        choices={"problem": PROBLEMS, "rule": RULES},
    ),
)
