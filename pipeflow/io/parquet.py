"""Parquet, a row group at a time. Arrow's dataset scanner would read ahead without bound."""

import base64
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeflow import checks
from pipeflow.io.files import File, naming
from pipeflow.io.format import Block, Format, Fragment, SchemaCaster, Wanted, blocks_from_row, if_present
from pipeflow.io.save import check_version
from pipeflow.io.schemas import conform

_BLOCK_BYTES = 2**22
_FOOTERS_KEPT = 64
_FOOTERS_AT_ONCE = 16  # reading a remote footer waits on the network, so this may exceed the cores


class Parquet(Format):
    _sampled_files = 0  # the footers hold every file's types

    def __init__(self, columns: tuple[str, ...] | None) -> None:
        self.columns = columns
        self._schemas: dict[pa.Schema, File] = {}  # each distinct schema, with the first file that has it
        self._footers: dict[tuple[File, Any], Any] = {}  # by file and stamp
        self._counts: dict[File, list[int]] = {}  # the rows of each group

    def fragments(self, files: Sequence[File]) -> list[Fragment]:
        fragments = []
        with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
            remote = any(file.filesystem for file in files)
            for file, (schema, counts) in zip(files, (pool.map if remote else map)(_read_footer, files), strict=True):
                self._schemas.setdefault(schema, file)
                self._counts[file] = counts
                firsts = [0, *itertools.accumulate(counts)]
                fragments += [Fragment(file, group, firsts[group], rows) for group, rows in enumerate(counts) if rows]
        return fragments

    def _narrowed(self, wanted: Wanted) -> frozenset[str]:
        known = dict.fromkeys(name for schema in self._schemas for name in schema.names)
        checks.present(self.columns, known)
        allowed = frozenset(self.columns or known)
        return if_present(wanted, allowed) or allowed

    def caster(self, sample: Sequence[Block], wanted: Wanted) -> SchemaCaster:
        wanted = self._narrowed(wanted)
        schemas = {file: pa.schema([f for f in schema if f.name in wanted]) for schema, file in self._schemas.items()}
        typed = super().caster([Block(file, None, 0, schema.empty_table()) for file, schema in schemas.items()], wanted)
        order = [name for name in self.columns or () if name in wanted]
        return (lambda block: typed(block).select(order)) if order else typed

    def blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        file, wanted = fragment.file, self._narrowed(wanted)
        key = file, file.stamp()
        with _opened(file, self._footers.get(key)) as reader:
            if key not in self._footers:  # a new dict, since other threads may be reading the old one
                if _group_sizes(reader) != self._counts[file]:
                    raise ValueError("it has other row groups than when it was first read; make the dataset again")
                self._footers = dict([*self._footers.items(), (key, reader.metadata)][-_FOOTERS_KEPT:])
            schema = _schema(reader)
            fields = [field for field in schema if field.name in wanted]
            group = reader.metadata.row_group(fragment.group)
            rows = max(1, min(2**17, _BLOCK_BYTES * group.num_rows // max(1, group.total_byte_size)))
            names = [field.name for field in fields] or schema.names[:1]  # one column is needed to count the rows
            batches = reader.iter_batches(rows, [fragment.group], names, use_threads=False)
            for block in blocks_from_row(fragment, (pa.Table.from_batches([batch]) for batch in batches), offset or 0):
                yield block._replace(table=conform(block.table, fields)) if fields else block


@contextlib.contextmanager
def _opened(file: File, footer: Any = None) -> Iterator[Any]:
    with file.open() as stored:
        wrapped = file.codec and stored.read(4) != b"PAR1"  # a name.gz is often a plain file with gzipped pages
        source = pa.BufferReader(file.read()) if wrapped else stored
        yield pq.ParquetFile(source, metadata=footer, buffer_size=2**20, page_checksum_verification=True)


def _read_footer(file: File) -> tuple[pa.Schema, list[int]]:
    with naming(file), _opened(file) as reader:
        return _schema(reader), _group_sizes(reader)


def _group_sizes(reader: Any) -> list[int]:
    footer = reader.metadata
    return [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]


def _schema(reader: Any) -> pa.Schema:
    schema, stored = reader.schema_arrow, reader.metadata.metadata or {}
    if check_version(schema) and b"ARROW:schema" in stored:  # Parquet itself has no timestamps in seconds
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored[b"ARROW:schema"])))
    return pa.schema([field for field in schema if not field.name.startswith("__index_level_")])  # pandas' row labels
