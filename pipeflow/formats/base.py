"""What a file format provides."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from pipeflow.formats.files import File, naming
from pipeflow.formats.schemas import common_fields, conform

Wanted = frozenset[str] | None
_SAMPLED_FILES = 16


class Piece(NamedTuple):
    """The unit of parallel reading, shuffling and sharding: a file, or a row group of one."""

    file: File
    group: int = 0
    first_row: int = 0
    rows: int | None = None


class Block(NamedTuple):
    file: File
    offset: Any  # JSON, from which `Format.blocks` gives this block again
    first_row: int  # in the file
    table: pa.Table


Typer = Callable[[Block], pa.Table]


class Format:
    columns: tuple[str, ...] | None = None  # if known without reading

    def pieces(self, files: Sequence[File]) -> list[Piece]:
        return [Piece(file) for file in files]

    def blocks(self, piece: Piece, offset: Any, wanted: Wanted) -> Iterator[Block]:
        """From an offset, or from the start for None. Blocks may hold more columns than are wanted."""
        raise NotImplementedError

    def together(self, pieces: Sequence[Piece], wanted: Wanted) -> tuple[pa.Table, list[int]]:
        """Small pieces as one table, and the rows of each.

        It may raise `ValueError` or `OSError` for any reason, since the pieces are then read one by one.
        """
        tables = [[block.table for block in self.named_blocks(piece, None, wanted)] for piece in pieces]
        return pa.concat_tables(itertools.chain.from_iterable(tables)), [sum(map(len, own)) for own in tables]

    def sample(self, pieces: Sequence[Piece], wanted: Wanted) -> list[Block]:
        """The blocks that decide a stream's types, whatever order it is then read in."""
        firsts = (itertools.islice(self.named_blocks(piece, None, wanted), 1) for piece in pieces)
        return list(itertools.islice(itertools.chain.from_iterable(firsts), _SAMPLED_FILES))

    def typer(self, sample: Sequence[Block], wanted: Wanted) -> Typer:
        """Gives blocks the columns and types of the sample, widened where a block needs it."""
        fields: list[pa.Field] = []
        for block in sample:
            with naming(block.file):
                fields = common_fields(fields, block.table.schema)
        if wanted is not None and not wanted <= {field.name for field in fields}:
            wanted = None  # so that the error about the missing one can list them all

        def typed(block: Block) -> pa.Table:
            widened = common_fields(fields, block.table.schema)
            return conform(block.table, [field for field in widened if wanted is None or field.name in wanted])

        return typed

    def named_blocks(self, piece: Piece, offset: Any, wanted: Wanted) -> Iterator[Block]:
        with naming(piece.file):
            yield from self.blocks(piece, offset, wanted)
