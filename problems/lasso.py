"""The lasso: f(w) = ‖Xw − y‖²/(2n) + l1·‖w‖₁."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from momentumscan.bench.core.threads import interruptible
from momentumscan.problems.data.samples import load_samples
from momentumscan.problems.data.sheet import Sheet
from momentumscan.problems.fit import RegressionSolver, Solution, get_sharpness
from momentumscan.problems.nonnegative import solve_nnls
from momentumscan.problems.problem import Point, Problem

MAX_GRAM_COLUMNS = 1000  # up to this many, the Gram matrix is a constant of the compiled step


def penalty(w: Point, l1: Point, penalised: Any) -> Point:
    return l1 * jnp.sum(np.asarray(penalised, w.dtype) * jnp.abs(w))


def prox(w: Point, step: Point, l1: Point, penalised: Any) -> Point:
    threshold = step * l1 * np.asarray(penalised, w.dtype)
    return w - jnp.clip(w, -threshold, threshold)


def lasso(
    data: Any = None,
    target: Any = None,
    drop: Any = (),
    standardise: bool = False,
    intercept: bool = False,
    header: bool | None = None,
    sheet: str | None = None,
) -> Problem:
    """‖Xw − y‖²/(2n) + l1·‖w‖₁, on your data or a seeded 100 × 20 set, for ista and fista; μ is that on the support.

    Args:
        data: A CSV, spreadsheet, ARFF, LIBSVM, Parquet or .npy file, a DataFrame, a 2-D array, or a pair (X, y).
        target: The name of the column to predict, by default the last; or its values.
        drop: Names of columns to leave out.
        standardise: Whether to give each feature mean 0 and variance 1, and the target mean 0.
        intercept: Whether to add a last coordinate that is not penalised.
        header: Whether the file's first row names the columns. By default it is detected, if unambiguous.
        sheet: The name of the worksheet, if the workbook has several.
    """
    encode = partial(_encode_target, standardise and not intercept)
    data = _make_default_data() if data is None else data
    X, y, penalised, notes = load_samples(data, target, drop, standardise, intercept, header, sheet, encode)
    (rows, dim), solver = X.shape, _LassoSolver(X, y, penalised)
    l1_max = solver.l1_max
    # For the full batch, ‖Xw − y‖²/n = ‖Rw − c‖², so the cost of a step does not grow with n.
    use_gram = dim < 2 * rows and dim <= MAX_GRAM_COLUMNS
    if use_gram:
        R, c, gram, moment = solver.R, solver.c, solver.R.T @ solver.R, X.T @ y / rows

    def value(w: Point, data: Any, batch_size: Any = None) -> Point:
        if use_gram and batch_size is None:
            return jnp.sum((R.astype(w.dtype) @ w.reshape(-1) - c.astype(w.dtype)) ** 2) / 2
        return jnp.mean((data[0] @ w.reshape(-1) - data[1]) ** 2) / 2

    def grad(w: Point, data: Any, batch_size: Any = None) -> Point:
        if use_gram and batch_size is None:
            return w.reshape(-1) @ np.asarray(gram, w.dtype) - np.asarray(moment, w.dtype)
        return (jnp.dot(w.reshape(-1), data[0].T) - data[1]) @ data[0] / len(data[1])

    def get_default_l1() -> float:
        """a tenth of the least l1 that makes every weight 0"""
        return l1_max / 10

    return Problem(
        value,
        name="lasso",
        function_class="convex",  # its μ holds only at the minimiser
        grad=grad,
        penalty=penalty,
        prox=prox,
        data=(X, y),
        defaults={"l1": get_default_l1},
        limits={"l1": "[0, inf)"},
        constants={
            "penalised": penalised,
            "max_curvature": lambda l1: solver.get_solution(l1).max_curvature,
            "L_max": float(np.einsum("ij,ij->i", X, X).max()),
        },
        mu=lambda l1: solver.get_solution(l1).mu,
        L=float(solver.gram_eigenvalues[0]),
        sharpness=get_sharpness if solver.has_minimiser else None,
        dim=dim,
        minimiser=(lambda l1: solver.get_solution(l1).minimiser.squeeze()) if solver.has_minimiser else None,
        minimum=lambda l1: solver.get_solution(l1).minimum,
        start=np.zeros(dim),
        notes=(*notes, f"every weight is 0 from l1 = {l1_max:.10g}; {solver.format_note()}"),
    )


def _make_default_data() -> tuple[Any, Any]:
    rng = np.random.RandomState(0)  # its stream is frozen, unlike a Generator's
    X = rng.standard_normal((100, 20)) + rng.standard_normal((100, 1))  # any two features correlate by 1/2
    return X, X[:, ::4] @ (3.0, -2.0, 1.5, -1.0, 0.5) + rng.standard_normal(100) / 2


def _encode_target(centre: bool, sheet: Sheet, name: str) -> tuple[Any, list[str]]:
    y = sheet.get_numbers([name])[:, 0]
    return (y - y.mean(), [f"the target is centred, by subtracting {y.mean():.10g}"]) if centre else (y, [])


class _LassoSolver(RegressionSolver):
    @interruptible
    def __init__(self, X: Any, y: Any, penalised: Any) -> None:
        augmented = np.linalg.qr(np.c_[X, y], mode="r") / len(X) ** 0.5
        self.R, self.c, self.penalised = augmented[:, :-1], augmented[:, -1], penalised
        super().__init__(self.R)
        self.null_solution = (1 - penalised) * y.mean()  # the minimiser where every weight is 0
        self.l1_max = float(np.abs(penalised * (X.T @ (y - X @ self.null_solution))).max() / len(X))

    def compute_solution(self, penalty: float) -> Solution:
        if penalty >= self.l1_max:
            w = self.null_solution
        else:
            scale = np.linalg.norm(self.c)
            weights = penalty * self.penalised / (scale * self.column_norms)
            w = _solve_normalised(self.R / self.column_norms, self.c / scale, weights) * scale / self.column_norms
        if penalty and w.any():
            curvatures = np.linalg.svd(self.R[:, w != 0], compute_uv=False) ** 2
        else:
            curvatures = self.gram_eigenvalues[: self.rank]
        minimum = np.sum((self.R @ w - self.c) ** 2) / 2 + penalty * self.penalised @ np.abs(w)
        return Solution(w, float(minimum), float(curvatures[-1]), float(curvatures[0]))


def _solve_normalised(A: Any, c: Any, weights: Any) -> Any:
    """Minimise ‖Aw − c‖²/2 + Σ weightsᵢ|wᵢ| in finitely many steps, where c and the columns have length 1.

    The fit r = Aw is the shortest vector with |Aᵀ(c − r)| ≤ weights, and w holds the multipliers of those bounds.
    Lawson and Hanson turn such a least-distance problem into one of non-negative least squares.
    """
    bounds = np.r_[A.T @ c - weights, -A.T @ c - weights]
    u = solve_nnls(np.vstack([np.c_[A, -A], bounds]), np.r_[np.zeros(len(A)), 1.0], maxiter=100 * len(bounds))
    w = np.subtract(*u.reshape(2, -1)) / (1 - bounds @ u)
    active, inverse = A[:, w != 0], np.linalg.pinv(A[:, w != 0])
    slack = active.T @ (c - A @ w) - (weights * np.sign(w))[w != 0]
    w[w != 0] += inverse @ (inverse.T @ slack)  # a Newton step on the support refines the last digits
    return w
