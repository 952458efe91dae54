"""Read any table that a user saves or passes, as named columns."""

__lazy_modules__ = ["pandas", "pyarrow.parquet"]

import reprlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from momentumscan.bench.core.threads import interruptible
from momentumscan.problems.data.arff import is_arff, read_arff
from momentumscan.problems.data.delimited import detect_text_layout, read_with_pandas
from momentumscan.problems.data.files import TextFile, open_array, report_parse_errors
from momentumscan.problems.data.layout import detect_layout
from momentumscan.problems.data.libsvm import is_libsvm, read_libsvm
from momentumscan.problems.data.sheet import Sheet, require_distinct, require_size
from momentumscan.problems.data.workbook import WORKBOOK_SUFFIXES, iterate_worksheet_rows


def read_table(path: Path, header: bool | None, known_names: Collection[str], sheet: object = None) -> Sheet:
    """If `header` is None, it is detected. A row with one of `known_names` is preferred as the header."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return detect_layout(iterate_worksheet_rows(path, sheet), header, known_names, "row").read_rows()
    if sheet is not None:
        raise ValueError(f"sheet={sheet!r} needs a workbook ({', '.join(WORKBOOK_SUFFIXES)}): omit it")
    if suffix in (".npy", ".parquet"):
        return convert_table(open_array(path) if suffix == ".npy" else read_parquet(path))
    file = TextFile(path)
    with suppress(ValueError):  # the csv module reads irregular files, and finds the line of an error
        return read_with_pandas(file, header, known_names)
    text = file.read_text()
    if is_arff(text):
        return read_arff(text)
    return read_libsvm(text) if is_libsvm(text) else detect_text_layout(text, header, known_names).read_rows()


def convert_table(table: Any) -> Sheet:
    """An array's rows and columns are numbered from 0, and a DataFrame's keep their labels."""
    if hasattr(table, "columns"):
        require_size(*table.shape)
        require_distinct([*map(str, table.columns)])
        columns = {str(name): convert_column(table[name]) for name in table.columns}
        return Sheet(columns, getattr(table, "index", range(len(table))))
    if hasattr(table, "toarray"):
        require_size(*table.shape)
        table = table.toarray()
    try:
        array = np.asanyarray(table)
    except ValueError:
        raise ValueError("the rows of data differ in length") from None
    if array.ndim not in (1, 2):
        raise ValueError(f"data must be a file, a DataFrame, a 2-D array or a pair (X, y), not {reprlib.repr(table)}")
    array = array[:, None] if array.ndim == 1 else np.asarray(array) if isinstance(array, np.matrix) else array
    require_size(*array.shape)
    return Sheet({str(index): convert_column(column) for index, column in enumerate(array.T)}, range(len(array)))


def convert_column(values: Any) -> Any:
    array = np.asanyarray(values)
    if array.dtype.kind in "biuf":
        return np.ma.filled(array.astype(float, copy=False), np.nan)
    return np.array(["" if cell is None else str(cell).strip() for cell in array], object)


@interruptible
def read_parquet(path: Path) -> Any:
    with report_parse_errors("Parquet"):
        metadata = pq.read_metadata(path)
    require_size(metadata.num_rows, metadata.num_columns)
    with report_parse_errors("Parquet"):
        return pd.read_parquet(path)
