"""File sources that are loaded into a table on first use."""

import contextlib
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pipeflow.columns.base import Column, offsets_of
from pipeflow.columns.from_arrow import from_table
from pipeflow.io.files import naming
from pipeflow.io.format import Block, SchemaCaster, Wanted
from pipeflow.ops.sources.files import FileSource, Share
from pipeflow.ops.sources.table import Table
from pipeflow.plan.protocol.context import Context


class LoadedFiles(FileSource, Table):
    loads_by_column = True

    def load(self, context: Context) -> Mapping[str, Column]:
        shares = self.whole_shares()
        if len(groups := self.in_groups(shares)) < len(shares):
            with contextlib.suppress(ValueError):  # it might name the wrong file of a group
                return self._load_groups(context, groups)
        return self._load_groups(context, [[share] for share in shares])

    def _load_groups(self, context: Context, groups: list[list[Share]]) -> Mapping[str, Column]:
        read = context.map(functools.partial(self._read, context.columns), groups, self.workers)
        blocks = [block for own in read for block, _ in own]
        tables = context.map(
            functools.partial(_typed, self.format.caster(blocks, context.columns)), blocks, self.workers
        )
        self._origins = [origin for own in read for _, origins in own for origin in origins]
        self._starts = offsets_of(np.array([origin.rows for origin in self._origins], np.int64))
        return from_table(pa.concat_tables(tables, promote_options="default")) if tables else {}

    def _read(self, wanted: Wanted, group: list[Share]) -> list[tuple[Block, list[Share]]]:
        together = self.read_together(group, wanted)
        return [together] if together else list(self.read_apart(group, None, wanted))

    def locate(self, fragment: int, row: int) -> str:
        number = int(np.searchsorted(self._starts, row, "right")) - 1
        origin = self._origins[number]
        return f"row {origin.start + row - self._starts[number]} of {self.fragments()[origin.fragment].file}"


def _typed(caster: SchemaCaster, block: Block) -> pa.Table:
    with naming(block.file):
        return caster(block)
