"""File sources that are loaded into a table on first use."""

import contextlib
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pipeflow.columns.base import Column, offsets_of
from pipeflow.columns.from_arrow import from_table
from pipeflow.io.files import File, naming
from pipeflow.io.format import Block, Fragment, SchemaCaster, Wanted
from pipeflow.ops.sources.files import FileSource, in_groups
from pipeflow.ops.sources.table import Table
from pipeflow.plan.protocol.node import Context

Origin = tuple[File, int, int]  # of some rows: their file, the first one's number in it, and their count


class LoadedFiles(FileSource, Table):
    def table(self, context: Context) -> Mapping[str, Column]:
        """Only the wanted columns are loaded, unless more were loaded before."""
        wanted = context.hints.columns
        loaded = (key[1] for key in list(self.memo.values) if isinstance(key, tuple) and key[0] == "table")
        held = next((names for names in loaded if names is None or (wanted and wanted <= names)), wanted)
        return self.memo.get(("table", held), lambda: self._load(context, held))

    def _load(self, context: Context, wanted: Wanted) -> Mapping[str, Column]:
        fragments = self.all_fragments()
        groups = in_groups(fragments, (fragment.file for fragment in fragments))
        if len(groups) < len(fragments):
            with contextlib.suppress(ValueError):  # it might name the wrong file of a group
                return self._load_groups(context, groups, wanted)
        return self._load_groups(context, [[fragment] for fragment in fragments], wanted)

    def _load_groups(self, context: Context, groups: list[list[Fragment]], wanted: Wanted) -> Mapping[str, Column]:
        pool = self.pool(context)
        read = list(pool.map(functools.partial(self._read, wanted), groups))
        blocks = [block for blocks, _ in read for block in blocks]
        tables = list(pool.map(functools.partial(_typed, self.format.caster(blocks, wanted)), blocks))
        self._origins = [origin for _, origins in read for origin in origins]
        self._starts = offsets_of(np.array([count for _, _, count in self._origins], np.int64))
        return from_table(pa.concat_tables(tables, promote_options="default")) if tables else {}

    def _read(self, wanted: Wanted, group: list[Fragment]) -> tuple[list[Block], list[Origin]]:
        if len(group) > 1 and (joined := self.together(group, wanted)):
            block, counts = joined
            return [block], [
                (fragment.file, fragment.first_row, count) for fragment, count in zip(group, counts, strict=True)
            ]
        blocks = [block for fragment in group for block in self.format.named_blocks(fragment, None, wanted)]
        return blocks, [(block.file, block.first_row, block.table.num_rows) for block in blocks]

    def locate(self, fragment: int, row: int) -> str:
        number = int(np.searchsorted(self._starts, row, "right")) - 1
        file, first_row, _ = self._origins[number]
        return f"row {first_row + row - self._starts[number]} of {file}"


def _typed(caster: SchemaCaster, block: Block) -> pa.Table:
    with naming(block.file):
        return caster(block)
