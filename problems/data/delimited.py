"""Read CSV and other delimited text."""

__lazy_modules__ = ["pandas"]

import csv
import io
import itertools
import re
import statistics
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from momentumscan.bench.core.threads import interruptible
from momentumscan.problems.data.files import TextFile
from momentumscan.problems.data.layout import SAMPLE_ROW_COUNT, Layout, Row, detect_layout, make_row
from momentumscan.problems.data.libsvm import is_libsvm
from momentumscan.problems.data.sheet import NUMBER, Sheet

SEPARATORS = "\t;,| "
_SEPARATOR = re.compile(r"[\t;,|]")
_HEAD_LINE_COUNT = 32


def detect_text_layout(text: str, header: bool | None, known_names: Collection[str]) -> Layout:
    head = text[: 1 << 20]
    separator = max(SEPARATORS, key=lambda separator: _score_separator(head, separator))
    return detect_layout(_iterate_rows(text, separator), header, known_names, "line", separator)


@interruptible
def read_with_pandas(file: TextFile, header: bool | None, known_names: Collection[str]) -> Sheet:
    """Read a long file whose rows all have the layout and the column types of its first ones. Raise for any other."""
    head, encoding = file.decode(_HEAD_LINE_COUNT)
    if head.count("\n") < _HEAD_LINE_COUNT or "\r" in head or head.lstrip().startswith(("%", "@")) or is_libsvm(head):
        raise ValueError("the file is short, or may have another format")
    layout = detect_text_layout(head, header, known_names)
    separator, rows, first_line = layout.separator, layout.data_rows, layout.data_rows[0].line
    *skipped_lines, body = head.split("\n", first_line - 1)
    if layout.margin or any(line.count('"') % 2 for line in skipped_lines):
        raise ValueError("pandas would not start at the first cell of data")
    has_spaces = separator == " " or f"{separator} " in body
    # pandas would make an index of the first columns if the header had more cells than there are names.
    header_lines = [" ".join(line.split()) if separator == " " else line for line in skipped_lines[-1:]]
    header_width = len(next(csv.reader(header_lines, delimiter=separator, skipinitialspace=has_spaces), []))
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            file.get_source(),
            sep=r"\s+" if separator == " " else separator,
            # With a mark that never occurs, a later 1.200 or 1,200 remains text.
            decimal=layout.read_rows().detect_decimal_mark() or ("\a" if separator == ";" else "."),
            header=first_line - 2 if skipped_lines else None,  # skiprows is slower
            names=range(max(header_width, *(row.field_count for row in rows))),
            encoding=encoding,
            compression=None,
            skipinitialspace=has_spaces,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
        )
    frame.index += first_line
    if frame[last := len(layout.names) - 1].hasnans and frame[0].hasnans:
        frame = frame.dropna(how="all")
    if frame[last].hasnans and (
        separator == " " or _count_separators(file, first_line, separator) != frame.size - len(frame)
    ):
        raise ValueError("pandas may have padded a short row")
    samples = list(itertools.zip_longest(*(row.cells for row in rows), [""] * frame.shape[1], fillvalue=""))
    return layout.create_sheet([_convert_column(frame[index], samples[index]) for index in frame], frame.index)


def _count_separators(file: TextFile, first_line: int, separator: str) -> int | None:
    """Return the count from `first_line` on, or None if any may be inside quotation marks."""
    count = 0
    with file.open() as stream:
        list(itertools.islice(stream, first_line - 1))
        while block := stream.read(1 << 18):
            if b'"' in block:
                return None
            count += np.count_nonzero(np.frombuffer(block, np.uint8) == ord(separator))
    return count


def _convert_column(column: pd.Series, sample: Iterable[str]) -> object:
    if column.dtype.kind in "iuf":
        return column.to_numpy(float)
    if column.dtype == object or all(map(NUMBER.fullmatch, filter(None, sample))):
        raise ValueError("the column's type changes")
    cells = column.astype(str).fillna("")
    if cells.str.contains("\n", regex=False).any() or (column.name == 0 and cells.str.startswith("#").any()):
        raise ValueError("a quotation mark may be unmatched, or a row may be a comment")
    return cells.array


def _iterate_rows(text: str, separator: str) -> Iterator[Row]:
    """Yield the rows that are not blank. A line that starts with "# " is a comment, as NumPy writes them."""
    row_lines: list[str] = []
    comments: list[Row] = []

    def iterate_lines() -> Iterator[str]:
        for number, line in enumerate(io.StringIO(text), 1):
            line = line.strip().replace("\t", " ") + "\n" if separator == " " else line
            if not row_lines and (line.startswith("# ") or line.strip() == "#"):
                comments.append(make_row(number, next(parse([line[1:].strip()]), []))._replace(is_comment=True))
                line = "\n"
            row_lines.append(line)
            yield line

    parse, line_number = partial(csv.reader, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in parse(iterate_lines()):
            if len(row_lines) > 1:  # an unmatched quotation mark would join the next rows into one cell
                next(parse(row_lines, strict=True))
            row = comments.pop() if comments else make_row(line_number, cells, row_lines[0].startswith('"'))
            line_number += len(row_lines)
            row_lines.clear()
            if row.cells:
                yield row
    except csv.Error as error:
        raise ValueError(f"the quotation marks from line {line_number} on are unmatched ({error})") from None


def _score_separator(text: str, separator: str) -> float:
    """Score the second half of the first rows, which is below any title. The score is −1 if most have one cell."""
    try:
        rows = (row for row in _iterate_rows(text, separator) if not row.is_comment)
        sample = list(itertools.islice(rows, SAMPLE_ROW_COUNT if separator in text else 0))
    except ValueError:
        return -0.5  # if no other separator is better, the error is raised again
    sample = sample[len(sample) // 2 :]
    if 2 * sum(row.field_count > 1 for row in sample) < max(1, len(sample)):
        return -1
    cells = (cell for row in sample for cell in row.cells if cell)
    return statistics.fmean(1 if NUMBER.fullmatch(cell) else 0 if _SEPARATOR.search(cell) else 0.75 for cell in cells)
