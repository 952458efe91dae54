"""The named columns of a table, and the conversion of their cells to numbers."""

__lazy_modules__ = ["pandas"]

import re
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from momentumscan.bench.core.memory import check_available_memory
from momentumscan.problems.data.files import MAX_UNCHECKED_BYTES

MAX_COLUMN_COUNT, MAX_CELL_COUNT = 5000, 200_000_000  # the data is stored dense, and solved for its minimum
UNCACHED_FORMULA = "a formula with no cached value"
ERROR_VALUE = re.compile(rf"#N/A|#[A-Z/0_]+[!?]|{UNCACHED_FORMULA}")  # of a spreadsheet
MISSING_VALUES = frozenset(["", "?", "na", "n/a", "<na>", "nan", "nat", "null"])
NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+−]?\d+)?(?<!,)")
INFINITY = re.compile(r"[-+−]?inf(inity)?", re.IGNORECASE)
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # its mark may be a thousands separator
_SUMMARY_LABEL = re.compile(r"((grand |sub)?totals?|sums?|means?|averages?|avg|median)\W*", re.IGNORECASE)
_MAX_SUMMARY_ROW_COUNT = 5


def require_size(row_count: int, column_count: int) -> None:
    shape = f"{row_count:,} rows and {column_count:,} columns"
    if column_count > MAX_COLUMN_COUNT or row_count * column_count > MAX_CELL_COUNT:
        raise ValueError(
            f"the data has {shape}; the maximum is {MAX_COLUMN_COUNT:,} columns and {MAX_CELL_COUNT:,} cells. "
            "For more, write the objective as an ms.Problem"
        )
    if (size := 8 * row_count * column_count) > MAX_UNCHECKED_BYTES:
        check_available_memory(size, f"a table of {shape}", "use fewer rows", copies=6)


def require_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}: give each a unique name")


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    texts = [text if text.isprintable() and len(text) < 60 else reprlib.repr(text) for text in map(str, items)]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count:,} more" if len(texts) > max_count else "")


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_VALUES or bool(ERROR_VALUE.fullmatch(cell))


def is_text(cell: str) -> bool:
    return not (NUMBER.fullmatch(cell) or is_missing(cell))


def parse_number(cell: str) -> float:
    """Convert a cell that `NUMBER` or `INFINITY` matches."""
    return float(cell.replace(",", ".").replace("−", "-"))


@dataclass
class Sheet:
    columns: dict[str, Any]  # each is an array of floats or of strings
    rows: Sequence[Any]  # each row's number or label in error messages
    unit: str = "row"
    target: str | None = None  # if the file format specifies it
    notes: Sequence[str] = ()
    separator: str | None = None  # of a delimited file's cells; "" for a worksheet
    _factorized: dict[str, tuple[list[str], Any]] = field(default_factory=dict)

    def describe_cell(self, name: str, row: int) -> str:
        return f"{self.unit} {self.rows[row]}, column {name if len(name) < 60 else name[:50] + '…'!r},"

    def _factorize(self, name: str) -> tuple[list[str], Any]:
        """Return the distinct cells of a text column, and each row's index into them."""
        if name not in self._factorized:
            indices, cells = pd.factorize(self.columns[name])
            self._factorized[name] = list(map(str.strip, cells.tolist())), indices
        return self._factorized[name]

    def convert_cells[T](self, name: str, convert: Callable[[str], T]) -> tuple[list[T], Any]:
        """Convert each distinct cell of a text column. Return the values, and each row's index into them."""
        (cells, indices), values = self._factorize(name), list[T]()
        try:
            values.extend(map(convert, cells))
        except ValueError as error:
            raise ValueError(f"{self.describe_cell(name, (indices == len(values)).argmax())} {error}") from None
        return values, indices

    def get_numbers(self, names: Sequence[str]) -> Any:
        """Return these columns as a matrix of finite floats."""
        matrix = np.empty((len(self.rows), len(names)), order="F")
        for index, name in enumerate(names):
            if (column := self.columns[name]).dtype != float:
                column = np.take(*self.convert_cells(name, _parse_numeric_cell))
            for row in np.flatnonzero(~np.isfinite(column))[:1]:
                state = "missing" if np.isnan(column[row]) else "infinite"
                raise ValueError(f"{self.describe_cell(name, row)} is {state}: replace it, or remove the {self.unit}")
            matrix[:, index] = column
        return matrix

    def get_labels(self, name: str) -> Any:
        """Return a column as numbers if every cell is one, and otherwise as text."""
        if self.columns[name].dtype != float:
            labels, indices = self.convert_cells(name, _require_value)
            if not all(map(NUMBER.fullmatch, labels)):
                return np.take(labels, indices)
        return self.get_numbers([name])[:, 0]

    def detect_decimal_mark(self) -> str | None:
        """Return the decimal mark that the text cells prove, if any. Raise if a mark may be a thousands separator."""
        examples, proven_marks = dict[str, str](), set[str]()
        for name, column in self.columns.items():
            cells, indices = ([], None) if column.dtype == float else self._factorize(name)
            for index, cell in enumerate(cells):
                if (
                    (mark := "," if "," in cell else ".") not in proven_marks
                    and mark in cell
                    and NUMBER.fullmatch(cell)
                ):
                    if mark not in examples:
                        examples[mark] = f"{self.describe_cell(name, np.argmax(indices == index))} holds {cell}"
                    # Locales that write 1.200 for 1200 separate cells with semicolons.
                    if not _AMBIGUOUS_NUMBER.fullmatch(cell) or (mark == "." and self.separator != ";"):
                        proven_marks.add(mark)
        if len(examples) > 1:
            raise ValueError(f"{examples[',']}, but {examples['.']}: use one decimal mark, and no thousands separators")
        for mark in examples.keys() - proven_marks:
            raise ValueError(
                f"{examples[mark]}, where {mark!r} may separate decimals or thousands: write decimal points and no "
                "thousands separators, with commas between the cells"
            )
        return next(iter(proven_marks), None)

    def require_no_summary_label(self, labels: Any) -> None:
        """Raise if one of the last rows has a label such as Total, which no other row has."""
        for row in range(len(labels))[-_MAX_SUMMARY_ROW_COUNT:]:
            if _SUMMARY_LABEL.fullmatch(label := str(labels[row]).strip()) and (labels == labels[row]).sum() == 1:
                raise ValueError(f"{self.unit} {self.rows[row]} is labelled {label!r}, so it is a summary: remove it")


def _require_value(cell: str) -> str:
    if is_missing(cell):
        raise ValueError(f"is missing{f' ({cell})' if cell else ''}: replace it, or remove the row")
    return cell


def _parse_numeric_cell(cell: str) -> float:
    if NUMBER.fullmatch(cell) or INFINITY.fullmatch(cell):
        return parse_number(cell)
    if _require_value(cell).lower() not in ("true", "false"):
        raise ValueError(
            f"holds {reprlib.repr(cell)}, which is not a plain number: write it with no units or thousands separators, "
            "or omit the column with drop="
        )
    return float(cell.lower() == "true")
