"""Writing Parquet and Arrow IPC files, whole or not at all."""

import functools
import itertools
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from pipeflow.io.files import is_url
from pipeflow.io.schemas import common_fields, conform

VERSION = 1
_VERSION_KEY = b"pipeflow.format"


def check_version(schema: pa.Schema) -> bool:
    """Whether `save` wrote the file. Raises if a later release wrote it in a format that this one cannot read."""
    version = (schema.metadata or {}).get(_VERSION_KEY)
    if version is not None and int(version) > VERSION:
        raise ValueError(f"it was saved in format {int(version)}, and this release reads {VERSION}; upgrade pipeflow")
    return version is not None


def target_path(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".parquet", ".arrow") or is_url(os.fspath(path)):
        raise ValueError(f"path must be a local file that ends in .parquet or .arrow, not {os.fspath(path)!r}")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder {str(target.parent)!r} does not exist")
    return target


def write(tables: Iterator[pa.Table], target: Path) -> None:
    """If a later table needs wider types, such as text in a column that was null, the draft is written again."""
    is_parquet = target.suffix.lower() == ".parquet"
    drafts: list[Path] = []
    fields: list[pa.Field] = []
    unfit = next(tables)
    try:
        while unfit is not None:
            fields = common_fields(fields, unfit.schema)
            earlier = _read(drafts[-1], is_parquet) if drafts else []
            drafts.append(target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part"))
            unfit = _write_while_fitting(drafts[-1], is_parquet, fields, itertools.chain(earlier, [unfit], tables))
        with open(drafts[-1], "rb+") as file:
            os.fsync(file.fileno())
        drafts[-1].replace(target)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def _write_while_fitting(
    path: Path, is_parquet: bool, fields: list[pa.Field], tables: Iterator[pa.Table]
) -> pa.Table | None:
    import pyarrow.parquet as pq

    schema = pa.schema(fields, {_VERSION_KEY: str(VERSION)})
    opener = functools.partial(pq.ParquetWriter, write_page_checksum=True) if is_parquet else pa.ipc.new_file
    with opener(str(path), schema) as writer:
        for table in tables:
            if common_fields(fields, table.schema) != fields:
                return table
            writer.write_table(conform(table, fields))
    return None


def _read(path: Path, is_parquet: bool) -> Iterator[pa.Table]:
    import pyarrow.parquet as pq

    with pa.OSFile(str(path)) as file:
        if is_parquet:
            reader = pq.ParquetFile(file)
            yield from map(reader.read_row_group, range(reader.num_row_groups))
        else:
            reader = pa.ipc.open_file(file)
            yield from (pa.Table.from_batches([reader.get_batch(n)]) for n in range(reader.num_record_batches))
