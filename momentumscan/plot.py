"""Figures. Each takes a DataFrame and an `ax`, returns the axes, and changes no global style."""

from momentumscan.reports.palette import OUTCOME_COLOURS
from momentumscan.reports.plots.basins import basins
from momentumscan.reports.plots.bifurcation import bifurcation
from momentumscan.reports.plots.boundary import boundary
from momentumscan.reports.plots.compare import compare
from momentumscan.reports.plots.convergence import convergence
from momentumscan.reports.plots.maps import failure_map, iteration_map, rate_map
from momentumscan.reports.plots.paths import paths
from momentumscan.reports.plots.profile import profile
from momentumscan.reports.plots.strip import strip
from momentumscan.reports.plots.values import value_map
from momentumscan.reports.plots.verdicts import worst_case

__all__ = [
    "OUTCOME_COLOURS",
    "basins",
    "bifurcation",
    "boundary",
    "compare",
    "convergence",
    "failure_map",
    "iteration_map",
    "paths",
    "profile",
    "rate_map",
    "strip",
    "value_map",
    "worst_case",
]
