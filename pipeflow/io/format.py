"""What a file format provides."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from pipeflow.io.files import File, naming
from pipeflow.io.schemas import common_fields, conform

Wanted = frozenset[str] | None
_SAMPLED_FILES = 16


class Fragment(NamedTuple):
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


SchemaCaster = Callable[[Block], pa.Table]


class Format:
    columns: tuple[str, ...] | None = None  # if known without reading

    def fragments(self, files: Sequence[File]) -> list[Fragment]:
        return [Fragment(file) for file in files]

    def blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        """From an offset, or from the start for None. Blocks may hold more columns than are wanted."""
        raise NotImplementedError

    def together(self, fragments: Sequence[Fragment], wanted: Wanted) -> tuple[pa.Table, list[int]]:
        """Small fragments as one table, and the rows of each.

        It may raise `ValueError` or `OSError` for any reason, since the fragments are then read one by one.
        """
        tables = [[block.table for block in self.named_blocks(fragment, None, wanted)] for fragment in fragments]
        return pa.concat_tables(itertools.chain.from_iterable(tables)), [sum(map(len, own)) for own in tables]

    def sample(self, fragments: Sequence[Fragment], wanted: Wanted) -> list[Block]:
        """The blocks that decide a stream's types, whatever order it is then read in."""
        firsts = (itertools.islice(self.named_blocks(fragment, None, wanted), 1) for fragment in fragments)
        return list(itertools.islice(itertools.chain.from_iterable(firsts), _SAMPLED_FILES))

    def caster(self, sample: Sequence[Block], wanted: Wanted) -> SchemaCaster:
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

    def named_blocks(self, fragment: Fragment, offset: Any, wanted: Wanted) -> Iterator[Block]:
        with naming(fragment.file):
            yield from self.blocks(fragment, offset, wanted)
