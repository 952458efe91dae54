"""Shared by logistic regression and the lasso: the SVD of the features, and a cached solution for each penalty."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from momentumscan.bench.core.threads import interruptible

EPSILON = np.finfo(float).eps
MAX_CONDITION = 1e5  # of the normalised columns, up to which a minimiser is accurate to 8 digits


class Solution(NamedTuple):
    minimiser: Any
    minimum: float
    mu: float
    max_curvature: float  # the largest curvature at the minimiser


def get_sharpness(max_curvature: float) -> float:
    return max_curvature


class RegressionSolver(ABC):
    """Solves on the host, in float64. `R` is any matrix with RᵀR = XᵀX/n."""

    def __init__(self, R: Any) -> None:
        norms = np.linalg.norm(R, axis=0)
        self.column_norms = np.where(norms > 0, norms, 1)
        _, singular_values, directions = np.linalg.svd(R / self.column_norms, full_matrices=False)
        self.rank = int(np.sum(singular_values > 1e-13 * singular_values[0]))
        self.whitening = (directions[: self.rank] / self.column_norms).T / singular_values[: self.rank]
        self.is_full_rank = self.rank == R.shape[1]
        self.has_minimiser = self.is_full_rank and singular_values[0] <= MAX_CONDITION * singular_values[-1]
        self.gram_eigenvalues = np.linalg.svd(R, compute_uv=False) ** 2  # decreasing
        self._solutions: dict[float, Solution] = {}

    def get_solution(self, penalty: Any) -> Solution:
        penalty = float(penalty)
        if penalty not in self._solutions:
            self._solutions[penalty] = interruptible(self.compute_solution)(penalty)
        return self._solutions[penalty]

    @abstractmethod
    def compute_solution(self, penalty: float) -> Solution: ...

    def format_note(self) -> str:
        if not self.is_full_rank:
            return f"the columns are dependent (rank {self.rank:,}), so the error is the norm of the gradient"
        condition = f"cond(XᵀX) = {self.gram_eigenvalues[0] / self.gram_eigenvalues[-1]:#.3g}".rstrip(".")
        caveat = "" if self.has_minimiser else "; too high to locate the minimiser, so the error is ‖∇f‖"
        return condition + caveat
