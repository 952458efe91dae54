"""Write a table as one Parquet part, and convert its column types to and from JSON."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from momentumscan.bench.core.columns import RUN
from momentumscan.bench.store.manifest import FORMAT

NULLABLE_TYPE_MAPPERS = {
    "Int32": {pa.int32(): pd.Int32Dtype()}.get,
    "Int64": {pa.int64(): pd.Int64Dtype()}.get,
    "boolean": {pa.bool_(): pd.BooleanDtype()}.get,
}
# Measured floats are nearly incompressible.
_UNCOMPRESSED_COLUMNS = [column.name for column in RUN if column.dtype is float]


def encode_part(table: pd.DataFrame, metadata: Mapping[str, Any]) -> memoryview:
    """Return the bytes of a file with these rows, and with `metadata` in its footer."""
    arrow_table = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
    arrow_table = arrow_table.replace_schema_metadata(arrow_table.schema.metadata | {FORMAT: json.dumps(metadata)})
    categorical_names = [field.name for field in arrow_table.schema if pa.types.is_dictionary(field.type)]
    sink = pa.BufferOutputStream()
    pq.write_table(
        arrow_table,
        sink,
        use_dictionary=categorical_names,  # for a grid's repeated numbers, zstd is faster than a dictionary
        compression={name: "none" if name in _UNCOMPRESSED_COLUMNS else "zstd" for name in table},
        write_statistics=[name for name in table if name not in (*categorical_names, *_UNCOMPRESSED_COLUMNS)],
        write_page_checksum=True,
        write_batch_size=1 << 14,
    )
    return memoryview(sink.getvalue())


def read_part_metadata(data: bytes) -> dict[str, Any]:
    """Return the metadata in a part's footer, which is empty if there is none."""
    try:
        return dict(json.loads(pq.read_schema(pa.BufferReader(data)).metadata[FORMAT.encode()]))
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        return {}


def dtypes_to_json(dtypes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: list(dtype.categories) if isinstance(dtype, pd.CategoricalDtype) else str(dtype)
        for name, dtype in dtypes.items()
    }


def dtypes_from_json(dtypes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: pd.CategoricalDtype(dtype) if isinstance(dtype, list) else dtype for name, dtype in dtypes.items()}
