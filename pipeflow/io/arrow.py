"""Arrow IPC files, and the tables of other libraries."""

import functools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeflow.io.files import File, naming
from pipeflow.io.save import check_version
from pipeflow.io.schemas import common_fields, conform


def read_ipc(files: Sequence[File]) -> pa.Table:
    tables = [_map(file) for file in files]
    fields: list[pa.Field] = functools.reduce(common_fields, [table.schema for table in tables], [])
    return tables[0] if len(tables) == 1 else pa.concat_tables([conform(table, fields) for table in tables])


def _map(file: File) -> pa.Table:
    mappable = not file.filesystem and not file.codec
    with naming(file), pa.memory_map(file.path) if mappable else pa.BufferReader(file.read()) as data:
        opener = pa.ipc.open_file if data.read(6) == b"ARROW1" else pa.ipc.open_stream
        data.seek(0)
        table = opener(data).read_all()
        check_version(table.schema)
        if opener is pa.ipc.open_stream and data.read_at(4, data.size() - 4) != bytes(4):
            raise ValueError("it is cut off: the stream has no end mark")
        return table


def table_of(data: Any) -> pa.Table:
    library = type(data).__module__.partition(".")[0]
    if library == "pandas" and hasattr(data, "columns"):
        return pa.Table.from_pandas(data, preserve_index=any(name is not None for name in data.index.names))
    if hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    raise TypeError(
        "data must be an Arrow table, a pandas or Polars frame, a Hugging Face dataset or Arrow IPC files, "
        f"not {type(data).__name__}"
    )
