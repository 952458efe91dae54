"""Read matrices and spectra, and check their size before their entries."""

import io
import re
import reprlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from momentumscan.bench.core.memory import check_available_memory
from momentumscan.bench.core.threads import interruptible
from momentumscan.problems.data.files import TextFile, get_unpacked_size, open_array, report_parse_errors

MAX_SPARSE_ROW_COUNT, MAX_DENSE_ROW_COUNT = 10_000_000, 20_000  # a spectrum has the sparse limit
MAX_ENTRY_COUNT = 200_000_000  # of a sparse matrix


def require_matrix_size(shape: tuple[int, ...], entry_count: int | None) -> None:
    """`entry_count` is the number of stored entries of a sparse matrix, and None for a dense one."""
    max_row_count, kind = (MAX_DENSE_ROW_COUNT, "dense") if entry_count is None else (MAX_SPARSE_ROW_COUNT, "sparse")
    if len(shape) != 2 or shape[0] != shape[1] or not 0 < shape[0] <= max_row_count:
        raise ValueError(
            f"matrix must be square, with 1 to {max_row_count:,} rows if it is {kind}, but has shape {shape}"
        )
    if entry_count is not None and entry_count > MAX_ENTRY_COUNT:
        raise ValueError(
            f"matrix has about {entry_count:,} entries; the maximum is {MAX_ENTRY_COUNT:,} if it is sparse"
        )
    check_available_memory(
        8 * shape[0] ** 2 if entry_count is None else 16 * entry_count, "matrix", "pass its spectrum instead", 5
    )


def read_spectrum(path: Path) -> Any:
    if path.suffix.lower() != ".npy":
        raise ValueError("a spectrum is read from .npy files only")
    return open_array(path)


def read_matrix(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        return open_array(path)
    if path.suffix.lower() == ".npz":
        return _read_sparse(path)
    text = TextFile(path, copies=8).read_text()
    if not (banner := re.match(r"\s*%%matrixmarket(.*)", text, re.IGNORECASE)):
        raise ValueError("a matrix file is .npy, .npz, or Matrix Market text, whose first line starts %%MatrixMarket")
    _validate_lines(text, banner[1].lower().split())
    return _read_matrix_market(f"%%MatrixMarket{banner[1].lower()}{text[banner.end() :].rstrip()}\n")


@interruptible
def _read_sparse(path: Path) -> Any:
    import scipy.sparse

    kind = "a sparse matrix from scipy.sparse.save_npz"
    if not zipfile.is_zipfile(path):
        raise ValueError(f"it is not {kind}")
    require_matrix_size((1, 1), get_unpacked_size(path) // 16)
    with report_parse_errors(kind):
        matrix = scipy.sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # SciPy does not check that indices are in bounds
    return matrix


@interruptible
def _read_matrix_market(text: str) -> Any:
    import scipy.io

    with report_parse_errors("Matrix Market"):
        rows, columns, entry_count, storage, _, symmetry = scipy.io.mminfo(io.StringIO(text))
    require_matrix_size((rows, columns), entry_count if storage == "coordinate" else None)
    with report_parse_errors("Matrix Market"):
        matrix = scipy.io.mmread(io.StringIO(text), spmatrix=False)
    # Repeated entries are summed. But a symmetric file that holds both triangles would have them doubled.
    if storage == "coordinate" and symmetry != "general":
        flat_indices, counts = np.unique(matrix.row.astype(np.int64) * columns + matrix.col, return_counts=True)
        for row, column in zip(*np.divmod(flat_indices[counts > 1], columns), strict=True):
            raise ValueError(f"entry ({row + 1}, {column + 1}) is given twice: store only one triangle")
    return matrix


def _validate_lines(text: str, qualifiers: list[str]) -> None:
    """SciPy ignores what follows a number or an entry, so it would read 1,5 and `1 500` as 1."""
    number = r"[-+]?\d+" if "integer" in qualifiers else r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
    indices = ["row", "column"] * ("coordinate" in qualifiers)
    fields = indices + ["value"] * (("pattern" not in qualifiers) + ("complex" in qualifiers))
    entry = r"[ \t]+".join(number if field == "value" else r"\+?\d+" for field in fields)
    preamble = re.match(r"(?:\s*+%.*+)*+\s*+.*", text)  # up to the size line, which SciPy validates
    pattern = re.compile(rf"^(?![ \t]*(?:%.*|{entry}[ \t]*)?$).*", re.MULTILINE | re.ASCII)
    if preamble and (invalid := pattern.search(text, preamble.end())):
        raise ValueError(
            f"line {text.count('\n', 0, invalid.start()) + 1}, {reprlib.repr(invalid[0])}, must be "
            f"'{' '.join(fields)}': numbers of the header's type, with spaces between them and decimal points"
        )
