"""Read LIBSVM files: on each line a label, then index:value for each feature that is not 0."""

import io
import re
import reprlib
from typing import Any

import numpy as np

from momentumscan.problems.data.sheet import Sheet, require_size

_LINE_PATTERN = re.compile(r"^[ \t]*[-+]?[\d.]+([eE][-+]?\d+)?([ \t]+(qid|\d+):[^\s:]+)+[ \t]*(#.*)?$", re.MULTILINE)


def is_libsvm(text: str) -> bool:
    return bool(_LINE_PATTERN.search(text[: 1 << 20]))


def read_libsvm(text: str) -> Sheet:
    """Columns are named by their index in the file, and the first entry of a line is `label`."""
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.partition("#")[0].strip()}
    try:
        features, labels = _parse_lines(text)
    except ValueError as error:
        # scikit-learn's error has no line number, so find the line by bisection.
        candidates = list(lines)
        while len(candidates) > 1:
            half = len(candidates) // 2
            try:
                _parse_lines("\n".join(lines[number] for number in candidates[:half]))
                candidates = candidates[half:]
            except ValueError:
                candidates = candidates[:half]
        raise ValueError(
            f"line {candidates[0]}, {reprlib.repr(lines[candidates[0]])}, is not LIBSVM's label index:value …, with "
            f"increasing indices and decimal points ({error})"
        ) from None
    first_index = 0 if (features.indices == 0).any() else 1
    require_size(len(labels), features.shape[1] - first_index)
    columns = {str(index): column for index, column in enumerate(features.toarray().T[first_index:], first_index)}
    return Sheet(columns | {"label": np.asarray(labels)}, list(lines), "line", target="label")


def _parse_lines(text: str) -> Any:
    from sklearn.datasets import load_svmlight_file  # slow to import

    if re.search(r"^[^#\n]*_", text, re.MULTILINE):
        raise ValueError("Python would ignore the underscore")
    return load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
