"""Read the rows of a worksheet."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from momentumscan.bench.core.threads import interruptible
from momentumscan.problems.data.files import get_unpacked_size, report_parse_errors, require_text_size
from momentumscan.problems.data.layout import Row, make_row
from momentumscan.problems.data.sheet import ERROR_VALUE, UNCACHED_FORMULA, format_list, is_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FORMULA_WITHOUT_VALUE = re.compile(rb"f(?:(?<=[/:]f)>|(?<=[<:]f) [^>]*/>)(?!<v>[^<])")  # </f> or <f …/>, and no <v>


def iterate_worksheet_rows(path: Path, sheet_name: object) -> Iterator[Row]:
    """An error cell below a column's name is a missing value. Any other could be mistaken for a title or a margin."""
    named_columns = set[int]()
    for number, values in enumerate(_read_values(path, sheet_name), 1):
        row = make_row(number, list(map(_format_value, values)))
        for index in sorted(set(range(len(row.cells))) - named_columns):
            if ERROR_VALUE.fullmatch(cell := row.cells[index]):
                from openpyxl.utils import get_column_letter  # slow to import

                raise ValueError(f"cell {get_column_letter(index + 1)}{number} holds {cell}: recalculate or clear it")
            if len(row.cells) > 1 and is_text(cell):
                named_columns.add(index)
        if row.cells:
            yield row


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(getattr(value, "value", value))


@interruptible
def _read_values(path: Path, sheet_name: object) -> list[list[Any]]:
    """Return the rows of the sheet with this name, or else of the only sheet that is not empty."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    require_text_size(get_unpacked_size(path), copies=4)
    with report_parse_errors("a workbook"), CalamineWorkbook.from_path(path) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        matches = [name for name in names if sheet_name is None or name.lower() == str(sheet_name).lower()]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in matches]
    if not sheets and sheet_name is not None:
        raise ValueError(f"sheet={sheet_name!r} is not in the workbook, whose sheets are {format_list(names)}")
    if len(sheets := [sheet for sheet in sheets if sheet.height] or sheets[:1]) != 1:
        listed = format_list(sheet.name for sheet in sheets)
        raise ValueError(f"it has the sheets {listed}: keep only one, or for data name it with sheet=")
    rows: list[list[Any]] = list(sheets[0].to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True))
    with report_parse_errors("a workbook"):
        for row_index, column_index in _find_formulas(path, sheets[0].name):
            rows += [[None] * len(row) for row in rows[-1:] or [[]] for _ in range(row_index + 1 - len(rows))]
            (row := rows[row_index]).extend([None] * (column_index + 1 - len(row)))
            row[column_index] = UNCACHED_FORMULA if row[column_index] is None else row[column_index]
    return rows


def _find_formulas(path: Path, sheet_name: str) -> list[tuple[int, int]]:
    """calamine reads a formula with no cached value as blank. openpyxl is slow, so it runs only if there may be one."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return []
    with zipfile.ZipFile(path) as archive:
        if not any(_FORMULA_WITHOUT_VALUE.search(archive.read(name)) for name in archive.namelist() if "sheet" in name):
            return []
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True)) as book:
        (sheet := book[sheet_name]).reset_dimensions()
        return [(cell.row - 1, cell.column - 1) for row in sheet.rows for cell in row if cell.data_type == "f"]
