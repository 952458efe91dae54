"""Logistic regression: f(w) = mean of log(1 + exp(−yᵢxᵢᵀw)) + l2·‖w‖²/2, with yᵢ = ±1.

`data` holds the signed rows yᵢxᵢ, whose products with w are the margins, and their transpose, which XLA would
otherwise recompute at every step.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from momentumscan.bench.core.threads import check_stop, interruptible
from momentumscan.problems.data.samples import load_samples
from momentumscan.problems.data.sheet import NUMBER, Sheet, format_list, parse_number
from momentumscan.problems.fit import EPSILON, RegressionSolver, Solution, get_sharpness
from momentumscan.problems.problem import Point, Problem


def value(w: Point, data: Any, l2: Point, penalised: Any) -> Point:
    w = w.reshape(-1)
    return jnp.mean(jnp.logaddexp(0, -(w @ data[1]))) + l2 * jnp.sum(np.asarray(penalised, w.dtype) * w**2) / 2


def grad(w: Point, data: Any, l2: Point, penalised: Any) -> Point:
    w = w.reshape(-1)
    error_probability = jax.nn.sigmoid(-(w @ data[1]))  # over many runs, faster than data @ w
    return l2 * np.asarray(penalised, w.dtype) * w - error_probability @ data[0] / len(data[0])


def logistic(
    data: Any = None,
    target: Any = None,
    drop: Any = (),
    standardise: bool = False,
    intercept: bool = False,
    positive: Any = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> Problem:
    """The mean logistic loss + l2·‖w‖²/2, on your data or 80 seeded points in the plane; μ is that at the minimiser.

    Args:
        data: A CSV, spreadsheet, ARFF, LIBSVM, Parquet or .npy file, a DataFrame, a 2-D array, or a pair (X, y).
        target: The name of the column of classes, by default the last; or the classes themselves.
        drop: Names of columns to leave out.
        standardise: Whether to give each feature mean 0 and variance 1.
        intercept: Whether to add a last coordinate that is not penalised.
        positive: The class that counts as +1, against all others. By default the greater of two.
        header: Whether the file's first row names the columns. By default it is detected, if unambiguous.
        sheet: The name of the worksheet, if the workbook has several.
    """
    data, encode = _make_default_data() if data is None else data, partial(_encode_labels, positive)
    X, y, penalised, notes = load_samples(data, target, drop, standardise, intercept, header, sheet, encode)
    solver = _LogisticSolver(y[:, None] * X, penalised)
    L, max_row_norm2 = solver.gram_eigenvalues[0] / 4, np.einsum("ij,ij->i", X, X).max()
    return Problem(
        value,
        name="logistic",
        function_class="convex",  # its μ holds only at the minimiser
        grad=grad,
        data=(solver.signed, solver.signed.T.copy()),
        rows=lambda data, rows: (data[0][rows], data[0][rows].T),
        defaults={"l2": 0.0},
        limits={"l2": "[0, inf)"},
        constants={
            "penalised": penalised,
            "max_curvature": lambda l2: solver.get_solution(l2).max_curvature,
            "L_max": lambda l2: max_row_norm2 / 4 + l2,
        },
        mu=lambda l2: solver.get_solution(l2).mu,
        L=lambda l2: L + l2,
        sharpness=get_sharpness if solver.has_minimiser else None,
        dim=X.shape[1],
        minimiser=(lambda l2: solver.get_solution(l2).minimiser.squeeze()) if solver.has_minimiser else None,
        minimum=lambda l2: solver.get_solution(l2).minimum,
        start=np.zeros(X.shape[1]),
        notes=(*notes, f"L = {L:.10g} + l2; {solver.format_note()}"),
    )


def _make_default_data() -> tuple[Any, Any]:
    rng = np.random.RandomState(0)  # its stream is frozen, unlike a Generator's
    X = rng.standard_normal((80, 2)) @ np.array([[2.0, 1.2], [-0.3, 0.5]])
    return X, np.sign(X @ (1.5, -1.0) + rng.logistic(size=80))


def _encode_labels(positive: Any, sheet: Sheet, name: str) -> tuple[Any, list[str]]:
    labels = sheet.get_labels(name)
    classes, first_rows, counts = np.unique(labels, return_index=True, return_counts=True)
    numeric = classes.dtype.kind == "f"
    names = [f"{each:.15g}" if numeric else str(each) for each in classes]
    if len(classes) == 1:
        raise ValueError(f"the target {name!r} is {names[0]} in every row, but logistic regression needs two classes")
    if positive is None:
        if len(classes) > 2:
            rare = counts.argmin()
            raise ValueError(
                f"the target {name!r} has {len(classes):,} classes ({format_list(names)}), the rarest being "
                f"{names[rare]} in {sheet.unit} {sheet.rows[first_rows[rare]]}: name another with target=, or set one "
                "class against the rest with positive="
            )
        index = 1 if numeric else int(names[1].lower() >= names[0].lower())
    else:
        text = str(int(positive) if numeric and isinstance(positive, bool | np.bool_) else positive).strip()
        text = f"{parse_number(text):.15g}" if numeric and NUMBER.fullmatch(text) else text
        matches = [each for each in names if each.lower() == text.lower()]
        if len(matches) > 1 and len(classes) > 2:
            raise ValueError(
                f"the classes {format_list(matches)} of {name!r} differ only in letter case: spell each class one way"
            )
        text = matches[0] if len(matches) == 1 else text
        if text not in names:
            raise ValueError(
                f"positive={positive!r} is not a class of {name!r}, whose classes are {format_list(names)}"
            )
        index = names.index(text)
    rest = format_list(names[:index] + names[index + 1 :])
    note = f"the positive class is {names[index]} ({counts[index]:,} rows), against {rest}"
    return np.where(labels == classes[index], 1.0, -1.0), [note]


class _LogisticSolver(RegressionSolver):
    @interruptible
    def __init__(self, signed: Any, penalised: Any) -> None:
        super().__init__(np.linalg.qr(signed, mode="r") / len(signed) ** 0.5)
        self.signed, self.penalised = signed, penalised

    def compute_solution(self, penalty: float) -> Solution:
        A, ridge = self.signed, penalty * self.penalised
        # With no penalty, whitened coordinates leave out the flat directions and put all others on one scale.
        w = _minimise_newton(A, ridge) if penalty else _minimise_newton(A @ self.whitening, np.zeros(self.rank))
        if w is None:
            raise ValueError(
                f"with l2={penalty:g} the classes are separable, wholly or in part, so the loss "
                f"has no minimiser: pass {'a larger l2' if penalty else 'l2 above 0, such as l2=1e-3'}"
            )
        w = w if penalty else self.whitening @ w
        curvatures = np.linalg.eigvalsh(_compute_derivatives(A, ridge, w)[1])
        mu = max(curvatures[0 if penalty else -self.rank], EPSILON * curvatures[-1])
        return Solution(w, _compute_loss(A, ridge, w), float(mu), float(curvatures[-1]))


def _compute_loss(A: Any, ridge: Any, w: Any) -> float:
    return float(np.logaddexp(0, -(A @ w)).mean() + ridge @ w**2 / 2)


def _compute_derivatives(A: Any, ridge: Any, w: Any) -> tuple[Any, Any]:
    margins = A @ w
    tail = np.exp(-np.abs(margins))
    weighted = A * (np.sqrt(tail) / (1 + tail))[:, None]
    error_probability = np.where(margins > 0, tail, 1) / (1 + tail)
    return ridge * w - error_probability @ A / len(A), weighted.T @ weighted / len(A) + np.diag(ridge)


def _minimise_newton(A: Any, ridge: Any) -> Any:
    """Return the minimiser, or None if the margins diverge."""
    w, last_change = np.zeros(A.shape[1]), np.inf
    for _ in range(200):
        check_stop()
        gradient, hessian = _compute_derivatives(A, ridge, w)
        if not ridge.any() and ((A @ w > 0).all() or np.linalg.eigvalsh(hessian)[0] < 1e-13):
            return None
        try:
            step = np.linalg.solve(hessian, -gradient)
        except np.linalg.LinAlgError:  # dependent columns, and a penalty below the rounding error
            step = np.linalg.lstsq(hessian, -gradient)[0]
        change = np.abs(A @ step).max()
        if change < 1e-9 or last_change / 2 < change < 1e-3:  # the remaining error is O(change²), or rounding
            return w + step
        loss, last_change = _compute_loss(A, ridge, w), change
        # A step that moves no margin by more than 1/2 always decreases the loss.
        while np.abs(A @ step).max() > 0.5 and _compute_loss(A, ridge, w + step) > loss + gradient @ step / 4:
            step /= 2
        w = w + step
    return None
