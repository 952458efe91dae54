"""Scan a dense quadratic in its eigenbasis, where a step costs d operations and not d².

Traces and the cross-check stay in the user's coordinates, so the cross-check tests this too.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from momentumscan.bench.core.columns import POINTS
from momentumscan.bench.core.grid import Grid, Rule, get_box_size
from momentumscan.bench.dynamics.dynamics import NOISE
from momentumscan.bench.planning.group import Group

STEPS_PER_DIMENSION = 20  # the cost of the eigendecomposition, in steps of one run


def transform_to_eigenbasis(group: Group) -> Group:
    """Return a group with cheaper steps and, up to rounding, the same results. Return `group` if there is none."""
    problem, grid = group.problem, group.grid
    if not (problem.diagonalise and problem.dim and group.method.isotropic) or any(name in grid for name in NOISE):
        return group
    if group.settings.measures.metrics or group.settings.measures.final:
        return group  # both are defined in the original coordinates
    if get_box_size(grid.box) * min(group.settings.max_iter, 1000) < STEPS_PER_DIMENSION * problem.dim:
        return group
    if any(set(rule.arguments) & set(POINTS) for rule in grid.rules.values()):
        return group  # a rule reads the start in the original coordinates
    diagonal, vectors = problem.diagonalise()
    rules = dict(grid.rules)
    for name in set(POINTS) & set(rules):
        rules[name] = Rule(partial(_rotate_point, rules[name].function, vectors), rules[name].arguments)
    uncached = {name: None for name in rules if grid.get_cached(name) is None}  # they may depend on a mutable axis
    rotated_grid = Grid(grid.shape, grid.scanned, grid.fixed | {"data": diagonal.data}, rules, dict(uncached))
    return replace(group, problem=diagonal, grid=rotated_grid).with_settings(group.settings)


def _rotate_point(point: Callable[..., np.ndarray], vectors: np.ndarray, /, **values: object) -> np.ndarray:
    return np.asarray(point(**values) @ vectors)
