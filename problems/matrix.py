"""The quadratic xᵀAx/2 of a user's spectrum or symmetric matrix."""

import reprlib
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from momentumscan.bench.core.threads import interruptible
from momentumscan.problems.data.files import is_path, report_file_errors
from momentumscan.problems.data.matrices import (
    MAX_DENSE_ROW_COUNT,
    MAX_SPARSE_ROW_COUNT,
    read_matrix,
    read_spectrum,
    require_matrix_size,
)
from momentumscan.problems.fit import EPSILON
from momentumscan.problems.problem import Function, Point, Problem, get_sharpness_from_L

MAX_DENSE_SOLVER_ROWS = 2000  # up to this size, all eigenvalues of a sparse matrix are computed
SPARSE_COST_RATIO = 32  # roughly, how many entries of a dense product cost as much as one of a sparse product
DIAGONALISED_ROW_COUNTS = range(9, 5001)  # the product with a smaller matrix is unrolled, and as fast


def from_spectrum(spectrum: Any) -> Problem:
    if is_path(spectrum):
        with report_file_errors(spectrum) as path:
            return from_spectrum(read_spectrum(path))
    if (size := len(spectrum) if isinstance(spectrum, range) else getattr(spectrum, "size", 0)) > MAX_SPARSE_ROW_COUNT:
        raise ValueError(f"spectrum has {size:,} eigenvalues; the maximum is {MAX_SPARSE_ROW_COUNT:,}")
    spectrum = np.atleast_1d(_as_real_array("spectrum", spectrum)).astype(float)
    if spectrum.ndim != 1 or not spectrum.size:
        raise ValueError(f"spectrum must be a list of eigenvalues, but has shape {spectrum.shape}")
    for eigenvalue in spectrum[~np.isfinite(spectrum)]:
        raise ValueError(f"spectrum must be finite, not {eigenvalue}")
    return _create_problem(_multiply_diagonal, spectrum, np.sort(spectrum), 0.0, np.ones(len(spectrum)))


def from_matrix(matrix: Any) -> Problem:
    """`data` is the matrix, or (rows, columns, entries) if it is large and sparse."""
    if is_path(matrix):
        with report_file_errors(matrix) as path:
            return from_matrix(read_matrix(path))
    return _from_array(matrix)


@interruptible
def _from_array(matrix: Any) -> Problem:
    matrix = _symmetrise(matrix)
    dim, sparse = matrix.shape[0], not isinstance(matrix, np.ndarray)
    if sparse and SPARSE_COST_RATIO * matrix.nnz >= dim**2 and dim <= MAX_DENSE_ROW_COUNT:
        matrix, sparse = matrix.toarray(), False
    if sparse and dim > MAX_DENSE_SOLVER_ROWS:
        eigenvalues = _compute_extreme_eigenvalues(matrix)
    else:
        eigenvalues = np.linalg.eigvalsh(matrix.toarray() if sparse else matrix)
    tolerance = 2 * dim**0.5 * EPSILON * np.abs(eigenvalues).max()
    # A vector of ones is an eigenvector of too many matrices to be a generic start.
    start = np.random.RandomState(0).standard_normal(dim)
    if sparse:
        entries = matrix.tocoo()
        return _create_problem(
            _multiply_sparse, (entries.row, entries.col, entries.data), eigenvalues, tolerance, start
        )
    problem = _create_problem(_multiply_dense, matrix, eigenvalues, tolerance, start)
    if dim not in DIAGONALISED_ROW_COUNTS:
        return problem
    diagonal = _create_problem(
        _multiply_diagonal, eigenvalues * (eigenvalues > tolerance), eigenvalues, tolerance, start
    )
    return replace(problem, diagonalise=_Eigenbasis(matrix, diagonal))


@dataclass
class _Eigenbasis:
    """Computes the eigenvectors on the first call. Unlike a cached function, it can be pickled."""

    matrix: Any
    diagonal: Problem
    vectors: Any = None

    def __call__(self) -> tuple[Problem, Any]:
        if self.vectors is None:
            self.vectors = interruptible(np.linalg.eigh)(self.matrix)[1]
        return replace(self.diagonal, start=self.diagonal.start @ self.vectors), self.vectors


def _multiply_diagonal(x: Point, data: Any) -> Point:
    return data * x


def _multiply_dense(x: Point, data: Any) -> Point:
    return x.reshape(-1) @ data


def _multiply_sparse(x: Point, data: Any) -> Point:
    rows, columns, entries = data
    return jax.ops.segment_sum(entries * x[columns], rows, len(x), indices_are_sorted=True)


def _create_problem(product: Function, data: Any, eigenvalues: Any, tolerance: float, start: Any) -> Problem:
    """`eigenvalues` are sorted, and may be only the two extremes. Those within `tolerance` of 0 count as 0."""
    least, L = float(eigenvalues[0]), float(eigenvalues[-1])
    if least < -tolerance:
        raise ValueError(f"the eigenvalue {least:.6g} is negative, so the quadratic has no minimum")
    if L <= 0:
        raise ValueError("every eigenvalue is 0, so the quadratic is constant")
    mu, is_singular = float(eigenvalues[eigenvalues > tolerance][0]), least <= tolerance
    notes = [f"{len(start):,} eigenvalues, from {0 if is_singular else least:.11g} to {L:.11g}"]
    is_mu_known = not is_singular or len(eigenvalues) == len(start)
    if is_singular:
        mu_note = f"μ is the least eigenvalue above 0, {mu:.11g}" if is_mu_known else "μ is not computed"
        notes.append(f"the minimiser is not unique, so the error is the norm of the gradient; {mu_note}")
    return Problem(
        lambda x, data: jnp.sum(x * product(x, data)) / 2,
        name="quadratic",
        grad=product,
        data=data,
        rows=False,
        defaults={},
        mu=mu if is_mu_known else None,
        L=L,
        sharpness=get_sharpness_from_L,
        dim=len(start),
        minimiser=None if is_singular else np.zeros(len(start)),
        minimum=0.0,
        start=start,
        notes=notes,
    )


def _as_real_array(name: str, value: Any) -> Any:
    try:
        array = value if hasattr(value, "tocsr") else np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError
        return array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be made of real numbers, not {reprlib.repr(value)}") from None


def _symmetrise(matrix: Any) -> Any:
    """Return the matrix in float64 and exactly symmetric."""
    matrix = matrix if hasattr(matrix, "shape") else _as_real_array("matrix", matrix)
    require_matrix_size(matrix.shape, getattr(matrix, "nnz", None))
    matrix = _as_real_array("matrix", matrix)
    precision, is_dense = float(np.finfo(matrix.dtype).eps), isinstance(matrix, np.ndarray)
    matrix = (matrix if is_dense else matrix.tocsr()).astype(float)

    def locate_maximum(errors: Any) -> tuple[int, int]:
        row, column = divmod(int(errors.argmax()), matrix.shape[0])
        return row, column

    if not np.isfinite(matrix if is_dense else matrix.data).all():
        row, column = locate_maximum(~np.isfinite(matrix) if is_dense else matrix - matrix != 0)
        raise ValueError(f"matrix has {matrix[row, column]} in row {row + 1}, column {column + 1}, counting from 1")
    skew = abs(matrix - matrix.T)
    if skew.max() > max(1e-10, 16 * precision) * abs(matrix).max():
        row, column = locate_maximum(skew)
        raise ValueError(
            f"matrix must be symmetric, but counting from 1, entry ({row + 1}, {column + 1}) is "
            f"{matrix[row, column]:.12g} and ({column + 1}, {row + 1}) is {matrix[column, row]:.12g}"
        )
    return (matrix + matrix.T) / 2


def _compute_extreme_eigenvalues(matrix: Any) -> Any:
    """Return the least and the greatest eigenvalue of a large sparse matrix."""
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, eigsh, splu

    dim, bound = matrix.shape[0], float(abs(matrix).sum(axis=1).max())
    if not bound:
        return np.zeros(2)

    def compute_least_eigenvalue(semidefinite: Any) -> float:
        # Lanczos on the inverse converges quickly even if the eigenvalues are clustered, as a Laplacian's do.
        shift = 1e-12 * bound
        shifted = (semidefinite + shift * sparse.eye_array(dim)).tocsc()
        factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        if (factors.U.diagonal() <= 0).any() or (factors.perm_r != factors.perm_c).any():
            raise ValueError("matrix has a negative eigenvalue, so the quadratic has no minimum")
        inverse = LinearOperator((dim, dim), factors.solve, dtype=float)
        vector = eigsh(inverse, 1, v0=np.random.RandomState(0).standard_normal(dim), tol=1e-10)[1][:, 0]
        return float(vector @ (semidefinite @ vector))

    reflected = bound * sparse.eye_array(dim) - matrix
    return np.array([compute_least_eigenvalue(matrix), bound - compute_least_eigenvalue(reflected)])
