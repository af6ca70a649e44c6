"""`Format`, the base class of built-in file formats and of users' own."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from pipeflow.io.files import File, naming
from pipeflow.io.schemas import common_fields, conform

Wanted = frozenset[str] | None  # the columns that later steps use, or None for all


class Fragment(NamedTuple):
    """The unit of parallel reading, shuffling and sharding: a file, or a row group of one."""

    file: File
    group: int = 0
    first_row: int = 0
    rows: int | None = None


class Block(NamedTuple):
    file: File
    offset: Any  # plain JSON that `Format.blocks` takes to start at this block; saved states hold it
    first_row: int  # the number of its first row in the file
    table: pa.Table


SchemaCaster = Callable[[Block], pa.Table]


class Format:
    """A file format for `FileDataset`. Subclass it and define `read`.

    >>> import pyarrow as pa
    >>> class Bytes(pf.Format):
    ...     def read(self, file):
    ...         while data := file.read(2**20):
    ...             yield pa.table({"byte": np.frombuffer(data, np.uint8)})
    >>> _ = Path("data.bin").write_bytes(bytes([7, 8]))
    >>> [int(row["byte"]) for row in pf.FileDataset("data.bin", Bytes())]
    [7, 8]
    """

    columns: tuple[str, ...] | None = None  # their names, if these are known without reading
    _sampled_files = 16

    def read(self, file: BinaryIO) -> Iterable[pa.Table | pa.RecordBatch]:
        """Yields the rows of an open, decompressed file, the same each time. Several threads may call it at once."""
        raise NotImplementedError

    def fragments(self, files: Sequence[File]) -> list[Fragment]:
        return [Fragment(file) for file in files]

    def blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        """The blocks from `offset` on, with at least the wanted columns. Built-ins define this in place of `read`."""
        with fragment.file.stream() as stream:
            tables = self.read(io.BufferedReader(stream))
            copies = map(self._copied, tables if isinstance(tables, Iterable) else [tables])
            yield from blocks_from_row(fragment, copies, offset or 0)

    def _copied(self, table: Any) -> pa.Table:
        """Arrow borrows NumPy's memory, so without a copy a buffer that `read` reuses would change earlier rows."""
        if not isinstance(table, pa.Table | pa.RecordBatch):
            found = type(table).__name__
            raise TypeError(f"{type(self).__name__}.read must yield pyarrow tables or record batches, not {found}")
        batches = table.to_batches() if isinstance(table, pa.Table) else [table]
        return pa.Table.from_batches([pa.concat_batches([batch]) for batch in batches], table.schema)

    def together(self, fragments: Sequence[Fragment], wanted: Wanted) -> tuple[pa.Table, list[int]]:
        """Reads many small fragments as one table, which is faster, and also gives the row count of each.

        It may raise `ValueError` or `OSError` for any reason, since the fragments are then read one by one.
        """
        tables = [[block.table for block in self.named_blocks(fragment, None, wanted)] for fragment in fragments]
        return pa.concat_tables(itertools.chain.from_iterable(tables)), [sum(map(len, own)) for own in tables]

    def sample(self, fragments: Sequence[Fragment], wanted: Wanted) -> list[Block]:
        """The blocks that decide a stream's types. They are fixed, so that shuffling cannot change a type."""
        firsts = (itertools.islice(self.named_blocks(fragment, None, wanted), 1) for fragment in fragments)
        return list(itertools.islice(itertools.chain.from_iterable(firsts), self._sampled_files))

    def caster(self, sample: Sequence[Block], wanted: Wanted) -> SchemaCaster:
        """A function that gives a block the sample's columns and types, widened where the block needs it."""
        fields: list[pa.Field] = []
        for block in sample:
            with naming(block.file):
                fields = common_fields(fields, block.table.schema)
        wanted = if_present(wanted, [field.name for field in fields])

        def typed(block: Block) -> pa.Table:
            widened = common_fields(fields, block.table.schema)
            return conform(block.table, [field for field in widened if wanted is None or field.name in wanted])

        return typed

    def named_blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        """`blocks`, with errors that name the file. Those of a user's `read` keep their type."""
        with naming(fragment.file, in_note=type(self).read is not Format.read):
            yield from self.blocks(fragment, offset, wanted)


def if_present(wanted: Wanted, names: Iterable[str]) -> Wanted:
    """`wanted`, or all columns if one is missing, so that the error about that one can list the others."""
    return wanted if wanted is not None and wanted.issubset(names) else None


def blocks_from_row(fragment: Fragment, tables: Iterable[pa.Table], offset: int) -> Iterator[Block]:
    """Blocks for a format that cannot seek: offsets count rows, and the rows before `offset` are read and dropped."""
    done = 0
    for table in tables:
        if (first := max(done, offset)) < done + len(table) or not offset:
            yield Block(fragment.file, first, fragment.first_row + first, table.slice(first - done))
        done += len(table)
    if fragment.rows not in (None, done):
        raise ValueError(f"row group {fragment.group} has {done} rows where its footer says {fragment.rows}")
