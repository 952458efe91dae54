"""Assemble a table from its parts, with only one copy in memory."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from momentumscan.bench.core.memory import allocate


class TableBuilder:
    """A table that threads fill a part at a time, in any order."""

    def __init__(self, dtypes: Mapping[str, Any], row_count: int) -> None:
        numpy_dtypes = {
            name: dtype for name, dtype in dtypes.items() if not pd.api.types.is_extension_array_dtype(dtype)
        }
        arrays = allocate(row_count, numpy_dtypes)
        self._columns = {
            name: arrays[name] if name in numpy_dtypes else pd.array([None], dtype).repeat(row_count)
            for name, dtype in dtypes.items()
        }

    def insert_part(self, first_row: int, part: pd.DataFrame | Mapping[str, pd.Series]) -> None:
        for name, column in self._columns.items():
            values = part[name].values
            if isinstance(values, pd.Categorical) and not values.categories.equals(column.categories):
                values = values.set_categories(column.categories)
            column[first_row : first_row + len(values)] = values

    def build_table(self, attrs: Mapping[str, Any]) -> pd.DataFrame:
        table = pd.DataFrame(self._columns, copy=False)
        table.attrs = json.loads(json.dumps(attrs))  # through JSON, so that they equal what `load` returns
        return table
