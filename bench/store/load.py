"""Read a stored result. It holds only JSON and Parquet, so reading runs no code from it."""

import shlex
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from momentumscan.bench.core.memory import require_room, row_bytes
from momentumscan.bench.core.threads import Progress, count_cores, run_in_threads
from momentumscan.bench.core.validation import make_unknown_error
from momentumscan.bench.store.assembly import TableBuilder
from momentumscan.bench.store.manifest import REPAIR_ADVICE, UNFINISHED, Location, parse_directory_path, read_manifest
from momentumscan.bench.store.parquet import NULLABLE_TYPE_MAPPERS, dtypes_from_json

type Condition = tuple[str, str, object]
type Filters = Sequence[Condition] | Sequence[Sequence[Condition]] | ds.Expression

_MAX_READER_THREADS = 4  # one part each; Arrow also reads a part's columns in parallel
_MEMORY_ADVICE = "pass columns= or filters=, or read it part by part with batches"


def load(path: Location, columns: str | Sequence[str] | None = None, filters: Filters | None = None) -> pd.DataFrame:
    """Return the table that `scan(..., out=path)` stored, with its `attrs`.

    Args:
        path: The scan's output directory. An unfinished or corrupt result is an error.
        columns: The columns to read; by default all.
        filters: The rows to read, as in `pandas.read_parquet`: `[("outcome", "==", "cycle"), ("kappa", "<", 50)]`.
    """
    reader = _Reader(path, columns, filters)
    row_size, rows = row_bytes(reader.dtypes.values()), reader.manifest["rows"]
    if reader.filter is None:
        require_room(row_size * rows, f"the table in {reader.directory}", _MEMORY_ADVICE, copies=1.25)
        return reader.build_table(reader.parts, [part["rows"] for part in reader.parts], reader.read_part)
    tables, rows = [], 0
    for table in map(reader.read_part, reader.parts):
        tables.append(table)
        rows += table.num_rows
        description = f"the first {rows:,} matching rows of {reader.directory}"
        require_room(row_size * rows, description, _MEMORY_ADVICE, copies=1.25)
    return reader.build_table(tables, [table.num_rows for table in tables])


def batches(
    path: Location, columns: str | Sequence[str] | None = None, filters: Filters | None = None
) -> Iterator[pd.DataFrame]:
    """Yield the rows that `load` would return, one part at a time, for results that are larger than memory."""
    reader = _Reader(path, columns, filters)
    return (reader.build_table([table], [table.num_rows]) for table in map(reader.read_part, reader.parts))


def about(path: Location) -> dict[str, Any]:
    """Return a stored result's `attrs`, with its number of `rows` and its `columns`, and read no row."""
    manifest = _read_finished_manifest(parse_directory_path(path))
    return {**manifest["attrs"], "rows": manifest["rows"], "columns": list(manifest["dtypes"])}


def _read_finished_manifest(directory: Path) -> dict[str, Any]:
    manifest = read_manifest(directory)
    if manifest["parts"] is None or (directory / UNFINISHED).exists():
        command = manifest["attrs"].get("command")
        command = command and f"{command} --out {shlex.quote(str(directory))}"
        raise ValueError(
            f"the scan in {directory} is unfinished: unless it is still running, run it again with the same out "
            f"to finish it{f' ({command})' if command else ''}"
        )
    for part in manifest["parts"]:
        file = directory / part["file"]
        if not file.is_file() or file.stat().st_size != part["bytes"]:
            raise ValueError(f"{file} is {'corrupt' if file.exists() else 'missing'}: {REPAIR_ADVICE}")
    return manifest


class _Reader:
    def __init__(self, path: Location, columns: str | Sequence[str] | None, filters: Filters | None) -> None:
        self.directory = parse_directory_path(path).absolute()  # Arrow would parse run:1 as a URI
        self.manifest = _read_finished_manifest(self.directory)
        self.parts = self.manifest["parts"]
        dtypes = dtypes_from_json(self.manifest["dtypes"])
        names = list(dtypes) if columns is None else [columns] if isinstance(columns, str) else list(columns)
        if not names:
            raise ValueError("columns is empty: pass at least one column name, or None for all")
        for name in names:
            if name not in dtypes:
                raise make_unknown_error("column", name, dtypes)
        self.dtypes = {name: dtypes[name] for name in names}
        self.filter = None
        if filters is not None:
            self.filter = _parse_filters(filters, dtypes, self._open_part(self.parts[0]).physical_schema)

    def _open_part(self, part: Mapping[str, Any]) -> ds.Fragment:
        """Check the whole file against the checksum in its name. Parquet's own checksums exclude the footer."""
        file = self.directory / part["file"]
        with _report_corruption(file), pa.OSFile(str(file)) as stream:
            data = stream.read_buffer()
            if not file.stem.endswith(f"{zlib.crc32(data):08x}"):
                raise OSError("its checksum is wrong")
            return ds.ParquetFileFormat().make_fragment(data)

    def read_part(self, part: Mapping[str, Any]) -> pa.Table:
        fragment = self._open_part(part)
        with _report_corruption(self.directory / part["file"]):
            table = fragment.to_table(columns=list(self.dtypes), filter=self.filter, batch_size=part["rows"])
            if self.filter is None and table.num_rows != part["rows"]:
                raise OSError(f"it has {table.num_rows} rows")
        return table

    def build_table(
        self, parts: Sequence[Any], row_counts: Sequence[int], read_part: Callable[[Any], Any] = lambda table: table
    ) -> pd.DataFrame:
        """Copy each part into the result as it is read, so that only a few are in memory at a time."""
        builder = TableBuilder(self.dtypes, sum(row_counts))
        first_rows = list(accumulate(row_counts, initial=0))
        mappers = {name: NULLABLE_TYPE_MAPPERS.get(str(dtype)) for name, dtype in self.dtypes.items()}

        def insert_part(index: int, report: Progress) -> None:
            table = read_part(parts[index])
            columns = {name: table[name].to_pandas(types_mapper=mapper) for name, mapper in mappers.items()}
            builder.insert_part(first_rows[index], columns)

        run_in_threads(insert_part, range(len(parts)), min(count_cores(), _MAX_READER_THREADS), None)
        return builder.build_table(self.manifest["attrs"])


@contextmanager
def _report_corruption(file: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file} is corrupt ({str(error).splitlines()[0]}): {REPAIR_ADVICE}") from None


def _parse_filters(filters: Filters, dtypes: Mapping[str, Any], schema: pa.Schema) -> ds.Expression | None:
    """Test `filters` on an empty table, so that an invalid filter is not reported as a corrupt file."""
    if isinstance(filters, list) and not filters:
        return None
    try:
        expression = pq.filters_to_expression(filters)
        for name, _, value in () if isinstance(filters, ds.Expression) else _flatten_conditions(list(filters)):
            if name not in dtypes:
                raise make_unknown_error("column", name, dtypes)
            for each in [value] if isinstance(value, str) else value if pd.api.types.is_list_like(value) else []:
                if isinstance(dtypes[name], pd.CategoricalDtype) and each not in dtypes[name].categories:
                    raise make_unknown_error(name, each, dtypes[name].categories)
        ds.dataset(schema.empty_table()).to_table(filter=expression)
    except (pa.ArrowException, ValueError, TypeError, LookupError) as error:
        raise ValueError(
            f'filters must be a list such as [("outcome", "==", "cycle")], but {filters!r} fails: '
            f"{str(error).splitlines()[0]}"
        ) from None
    return expression


def _flatten_conditions(filters: Sequence[Any]) -> list[Any]:
    return list(filters if isinstance(filters[0][0], str) else chain.from_iterable(filters))
