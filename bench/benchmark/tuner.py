"""Tune one method on one problem, which gives one row of a benchmark."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from momentumscan.bench.benchmark import ranges
from momentumscan.bench.benchmark.ranges import MethodRanges
from momentumscan.bench.benchmark.search import search_tunings
from momentumscan.bench.core.columns import Outcome, Results
from momentumscan.bench.core.grid import AxisValues, Grid, MissingParameter
from momentumscan.bench.core.memory import check_available_memory
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.execution.local import GroupRunner
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.parameters import STEP_PARAMETERS, ParameterSpec
from momentumscan.bench.planning.plan import make_plan
from momentumscan.bench.regions.seed_statistics import compare_with_winners
from momentumscan.methods import Method
from momentumscan.problems import Problem

INITIAL_MAX_ITER = 512  # it is multiplied by 8 until a tuning meets the goal
SMALL_RUN_SIZE = 1 << 16  # values in a run, below which several rows are tuned concurrently
CUTOFF_RATIO = 1.5  # a tuning is stopped after this multiple of the best tuning's steps


class Tuner:
    """The constructor validates the request, and compiles nothing."""

    def __init__(
        self, problem: Problem, method: Method, axes: Mapping[str, object], requested: MethodRanges, settings: Settings
    ) -> None:
        spec = ParameterSpec(problem, method)
        self._problem, self._method, self._settings = problem, method, settings
        self._axes = {name: value for name, value in axes.items() if name != "seed"}  # the seed must be the last axis
        explicit = ranges.parse_ranges(spec, requested, axes)
        names = ranges.get_default_tuned_names(spec, [*axes, *explicit])
        while True:  # a method without `defaults` reveals each parameter by raising `MissingParameter`
            self.ranges = {name: ranges.make_default_range(spec, name, 1) for name in names} | explicit
            try:
                group = self._make_group()
                break
            except MissingParameter as missing:
                if missing.name in (*ranges.RATE_NAMES, *ranges.MOMENTUM_NAMES) and missing.name not in names:
                    names.append(missing.name)
                elif missing.name == "seed" and "seed" in axes and "seed" not in self._axes:
                    self._axes["seed"] = axes["seed"]
                else:
                    raise
        if "seed" in axes and "seed" in group.grid:  # a run without noise takes no seed
            self._axes["seed"] = axes["seed"]
            group = self._make_group()
        L = float(group.grid.get_first("L")) if "L" in group.grid else 1
        self.ranges |= {name: ranges.make_default_range(spec, name, L) for name in names}
        self._seed_count = group.grid.shape[-1] if "seed" in self._axes else 1
        # Steps are proportional to gradients only if no tuned parameter changes the cost of a step.
        has_constant_step_cost = set(self.ranges) <= {*ranges.RATE_NAMES, *ranges.MOMENTUM_NAMES, "step_scale"}
        self._budget = INITIAL_MAX_ITER if has_constant_step_cost else math.inf
        self.is_small = group.program.state_size + group.program.analysis.max_array_size < SMALL_RUN_SIZE
        self._untuned = _list_untuned_parameters(group, {*self.ranges, *axes})
        self._group, self._cutoff, self._run_count = group, math.inf, 0
        self._costs: dict[tuple[float, ...], np.ndarray] = {}  # for each seed, of the tunings that met the goal

    def find_best_tuning(self, tuning_count: int) -> dict[str, object]:
        """Return the row of the best tuning, whose counts come from a separate run with the full `max_iter`."""
        best = search_tunings(self.ranges, self._score_tunings, tuning_count)
        steps, gradients, _, value = self._run_tunings(pd.DataFrame([best.tuning]), self._settings.max_iter)[0]
        row: dict[str, object] = {"met": steps < np.inf, "tunings": best.tuning_count, "runs": self._run_count}
        notes = [f"not tuned: {', '.join(self._untuned)} (add them to ranges=)"] * bool(self._untuned)
        if steps == np.inf:
            notes.insert(0, f"no tuning met the goal within {self._settings.max_iter:,} steps")
            return row | {"note": "; ".join(notes)}
        row |= best.tuning | {"iterations": steps, "gradients": gradients, "value": value, "on_edge": best.on_edge}
        row |= self._compute_uncertainty(tuple(best.tuning.values()))
        notes += ["its gradients cannot be counted"] * bool(np.isnan(gradients))
        notes += ["nothing was tuned"] * (not self.ranges)
        return row | {"note": "; ".join(notes) or None}

    def _compute_uncertainty(self, winner: tuple[float, ...]) -> dict[str, object]:
        """Return `tie_count` and, with several seeds, the confidence interval of the winner's mean cost."""
        costs, index = np.array(list(self._costs.values())), list(self._costs).index(winner)
        if self._seed_count == 1:
            return {"tie_count": int((costs == costs[index]).sum()) - 1}
        tuning, seed = np.indices(costs.shape).reshape(2, -1)
        samples = pd.DataFrame({"case": 0, "tuning": tuning, "seed": seed, "score": costs.ravel()})
        return dict(compare_with_winners(samples, [index]).iloc[0])

    def _score_tunings(self, tunings: pd.DataFrame) -> np.ndarray:
        """Return each tuning's cost and shortfall. A tuning is stopped once it cannot be among the best."""
        max_iter, every = self._settings.max_iter, self._settings.measures.every or 1
        while True:
            budget = min(math.ceil(min(self._budget, max_iter) / every) * every, max_iter)
            steps, gradients, shortfall, _ = self._run_tunings(tunings, budget).T
            if self._budget < math.inf:
                # A single seed may account for all the steps in a mean over seeds.
                self._cutoff = min(self._cutoff, max(max(CUTOFF_RATIO, self._seed_count) * steps.min(), 1))
                self._budget = min(self._cutoff, 8 * budget)
            if budget >= min(self._budget, max_iter):
                return np.column_stack([np.where(np.isnan(gradients), steps, gradients), shortfall])

    def _run_tunings(self, tunings: pd.DataFrame, max_iter: int) -> np.ndarray:
        """Return each tuning's steps, gradients, shortfall and value: the mean over seeds, from the worst start."""
        group = self._replace_tunings(tunings, max_iter)
        check_available_memory(160 * group.run_count, f"{group.run_count:,} runs", "use fewer starts, seeds or tunings")
        runs: Results = GroupRunner(group, with_searches=False).label(group.grid.box)
        self._run_count += group.run_count
        goal = self._settings.measures.parsed_goal
        assert goal
        shortfall = goal.sign * runs["value" if goal.name == "gap" else goal.name]
        shortfall = np.where((runs["outcome"] == Outcome.diverged) | np.isnan(shortfall), np.inf, shortfall)
        costs = np.where(runs["outcome"] == Outcome.converged, [runs["iterations"], runs["gradients"]], np.inf)
        ranked = np.where(np.isnan(costs[1]), *costs).reshape(len(tunings), -1, self._seed_count)
        ranked = ranked[np.arange(len(tunings)), ranked.mean(axis=2).argmax(axis=1)]  # from the worst start
        has_met = np.isfinite(ranked).all(axis=1)
        self._costs.update(zip(map(tuple, tunings.to_numpy()[has_met].tolist()), ranked[has_met], strict=True))
        columns = np.vstack([costs, shortfall, runs["value"]]).reshape(4, len(tunings), -1, self._seed_count)
        with np.errstate(over="ignore", invalid="ignore"):
            means = columns.mean(axis=3)
        return np.asarray(means.max(axis=2).T)

    def _make_group(self) -> Group:
        """Plan a group whose first axis holds the endpoints of the ranges."""
        endpoints = pd.DataFrame({name: [each.low, each.high] for name, each in self.ranges.items()})
        configs = None if endpoints.empty else endpoints
        group, *others = make_plan(self._problem, self._method, self._axes, self._settings, configs=configs).groups
        if others:
            names = " or ".join(name for name in endpoints if name in group.grid.fixed)
            raise ValueError(f"{names} is static, so it cannot be tuned: pass it as an axis")
        return group

    def _replace_tunings(self, tunings: pd.DataFrame, max_iter: int) -> Group:
        """Return the group with `tunings` on its first axis. Planning again would retrace the step."""
        grid = self._group.grid
        scanned = {name: AxisValues(grid.scanned[name].axis, tunings[name].to_numpy()) for name in tunings}
        axes = {table.axis for table in scanned.values()}
        shape = tuple(len(tunings) if axis in axes else size for axis, size in enumerate(grid.shape))
        settings = replace(self._group.settings, max_iter=max_iter)
        return replace(self._group, grid=Grid(shape, grid.scanned | scanned, grid.fixed, grid.rules), settings=settings)


def _list_untuned_parameters(group: Group, chosen: set[str]) -> list[str]:
    """Return the method's numeric parameters that keep their defaults."""
    chosen |= set(STEP_PARAMETERS) if chosen & set(STEP_PARAMETERS) else set()
    return [name for name in group.tunable if name not in chosen and name not in group.grid.fixed]
