"""Find the table among the rows of a text file or a worksheet: its titles, its header and its row labels."""

import itertools
import re
import reprlib
import statistics
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from momentumscan.problems.data.header import is_header
from momentumscan.problems.data.sheet import NUMBER, Sheet, is_text, require_distinct, require_size

SAMPLE_ROW_COUNT = 100  # the rows that determine the layout
_INDEX_NAMES = ("", "Unnamed: 0")  # of pandas's index, when it is saved once and twice
_MAX_TITLE_ROW_COUNT = 5


class Row(NamedTuple):
    line: int
    cells: list[str]  # without trailing blank cells
    field_count: int  # with them
    is_quoted: bool = False  # whether the first cell is in quotation marks
    is_comment: bool = False


def make_row(line: int, fields: Sequence[str], is_quoted: bool = False) -> Row:
    cells = list(map(str.strip, fields))
    while cells and not cells[-1]:
        cells.pop()
    return Row(line, cells, len(fields), is_quoted)


@dataclass
class Layout:
    names: list[str]  # "" for a column without one
    data_rows: list[Row]
    margin: int  # the number of blank columns left of the table
    unit: str
    separator: str
    notes: list[str]

    def read_rows(self) -> Sheet:
        width = len(self.names)
        for row in self.data_rows:
            if not (count := len(row.cells)) <= width <= row.field_count:
                hint = "; decimal commas need another separator, such as ;" * (self.separator == "," and count > 1)
                raise ValueError(
                    f"{self.unit} {row.line} has {count} cell{'s' * (count != 1)}, but the table has {width} "
                    f"column{'s' * (width != 1)}{hint}"
                )
        cells = np.array([row.cells + [""] * (width - len(row.cells)) for row in self.data_rows], object)
        columns, texts = list(cells.T), list(map("".join, cells.T))
        if self.separator != ";" and not any("," in text for text in texts):  # otherwise the marks must be compared
            for index, text in enumerate(texts):
                with suppress(ValueError):
                    columns[index] = columns[index] if re.search(r"[^-+0-9.eE]", text) else columns[index].astype(float)
        return self.create_sheet(columns, [row.line for row in self.data_rows])

    def create_sheet(self, columns: Sequence[Any], lines: Sequence[int]) -> Sheet:
        """`columns` has an array for each name, and may have blank ones after them."""
        require_size(len(lines), len(self.names))
        sheet = Sheet({}, lines, self.unit, notes=self.notes, separator=self.separator)
        for index, (name, column) in enumerate(zip(self.names + [""] * len(columns), columns, strict=False)):
            if index == 0 and name in _INDEX_NAMES:
                sheet.require_no_summary_label(column)
                sheet.notes = [*self.notes, "the first column has no name, so it is read as row labels"]
            elif name:
                sheet.columns[name] = column
            elif not (np.isnan(column) if column.dtype == float else column == "").all():
                raise ValueError(f"column {self.margin + index + 1} has no name in the header: name it, or remove it")
        return sheet


def detect_layout(
    all_rows: Iterable[Row], header: bool | None, known_names: Collection[str], unit: str, separator: str = ""
) -> Layout:
    """Columns without a header are numbered from 1. `known_names`, in lower case, help to identify the header."""
    all_rows = list(all_rows)
    if not (rows := [row for row in all_rows if not row.is_comment]):
        raise ValueError("it has no rows of data")
    indents = [next(index for index, cell in enumerate(row.cells) if cell) for row in rows]
    if margin := min((n for n, row in zip(indents, rows, strict=True) if n < len(row.cells) - 1), default=0):
        # A table may start in a later column than its title.
        rows = [
            row._replace(cells=row.cells[margin:] or row.cells, field_count=row.field_count - margin) for row in rows
        ]
    width = statistics.mode(len(row.cells) for row in rows[::-1])
    top = _skip_wide_titles(rows, _find_first_row(rows, width, header), header, known_names)
    first, below, notes = rows[top], rows[top + 1 :], []
    comments = [row.cells for row in itertools.takewhile(lambda row: row.is_comment, all_rows)]
    names = _find_header_comment(comments, width, header, known_names)
    has_data_above = any(len(row.cells) > 1 and not any(map(is_text, row.cells)) for row in rows[:top])

    if rows[0].cells[:2] == [str(len(rows) - 1), str(width - 1)] and _is_text_row(make_row(0, rows[0].cells[2:])):
        notes.append(f"{unit} {rows[0].line} gives the table's size, as in scikit-learn's files")
        names, rows = [], rows[1:]
    elif header is not False and not has_data_above and _is_header_row(first, below, header, names, known_names, unit):
        names, rows = [""] * _has_unnamed_row_labels(first, below) + first.cells, below
    else:
        rows = list(itertools.dropwhile(_is_title, rows))
    if not rows:
        raise ValueError("it has a header but no rows of data")
    require_distinct([name for name in names if name])
    return Layout(names or [str(index + 1) for index in range(width)], rows, margin, unit, separator, notes)


def _find_first_row(rows: Sequence[Row], width: int, header: bool | None) -> int:
    """Return the index of the first row that has the table's width."""
    for index, row in enumerate(rows[:SAMPLE_ROW_COUNT]):
        below = rows[index + 1 : index + SAMPLE_ROW_COUNT]
        if len(row.cells) < width or not all(row.cells[1:width]):
            if below and not _is_text_row(below[0]) and _has_unnamed_row_labels(row, below):
                return index
        # If spaces are the separator, a title has cells too. Prefer a later text row that has the table's width.
        elif not (len(below) > 1 and len(row.cells) > below[-1].field_count and _is_text_row(below[0])):
            # A header that lacks a name must not be taken for a title, and the first data row for the header.
            is_data = header and index and not _is_text_row(row) and not _is_title(rows[index - 1])
            return index - 1 if is_data else index
    return next((index for index, row in enumerate(rows) if not _is_title(row)), 0)


def _skip_wide_titles(rows: Sequence[Row], top: int, header: bool | None, known_names: Collection[str]) -> int:
    """Return the index of a row of names between the data and titles that have a cell for each column, or `top`."""

    def has_known_name(row: Row) -> bool:
        return any(cell.lower() in known_names for cell in row.cells)

    for index in range(top + 1, min(top + _MAX_TITLE_ROW_COUNT, len(rows) - 1)):
        cells, numbers = rows[index].cells, list(map(NUMBER.fullmatch, rows[index + 1].cells))
        is_names = len(cells) == len(numbers) and all(
            re.match(r"[^\W\d]", cell) and is_text(cell) for cell in cells[1:]
        )
        are_titles = all(any(map(is_text, itertools.compress(row.cells, numbers))) for row in rows[top:index])
        # Otherwise the first row is the header, and this one has units or a configuration.
        is_preferred = has_known_name(rows[index]) or not (header or any(map(has_known_name, rows[top:index])))
        if is_names and _is_text_row(rows[index]) and are_titles and is_preferred:
            return index
    return top


def _is_header_row(
    row: Row, below: Sequence[Row], header: bool | None, comment: list[str], known_names: Collection[str], unit: str
) -> bool:
    """`comment` is a comment that could be the header instead."""
    verdict = is_header(row.cells, [other.cells for other in below if len(other.cells) == len(row.cells)], known_names)
    if isinstance(verdict, str) and not header:
        raise ValueError(
            f"{unit} {row.line}, {reprlib.repr(row.cells)}, may be a header or data, since {verdict}: pass "
            "header=true or header=false"
        )
    return bool(verdict or (header and not comment))


def _find_header_comment(
    comments: list[list[str]], width: int, header: bool | None, known_names: Collection[str]
) -> list[str]:
    """Return the comment that names the columns, if any: one with a known name, or else the last."""
    candidates = [cells for cells in comments if len(set(cells)) == len(cells) == width and all(cells)]
    candidates = [cells for cells in candidates if header or any(map(is_text, cells))]
    return max(candidates[::-1], key=lambda cells: any(cell.lower() in known_names for cell in cells), default=[])


def _has_unnamed_row_labels(row: Row, below: Sequence[Row]) -> bool:
    """Whether `row` is a header as R writes it: one cell short, above labels that are quoted or count from 1."""
    width = len(row.cells) + 1
    if not (_is_text_row(row) and max((len(other.cells) for other in below), default=0) == width):
        return False
    labels = [other.cells[0] for other in below]
    is_counting = len(labels) > 2 and labels == [str(index + 1) for index in range(len(labels))]
    is_quoted = row.is_quoted and all(other.is_quoted for other in below) and len(set(labels)) == len(labels)
    return (is_counting or is_quoted) and all(other.field_count >= width for other in below)


def _is_text_row(row: Row) -> bool:
    return any(map(is_text, row.cells)) and not any(map(NUMBER.fullmatch, row.cells))


def _is_title(row: Row) -> bool:
    return len(row.cells) == 1 and is_text(row.cells[0])
