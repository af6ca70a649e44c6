"""`cache`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from pipeflow import progress
from pipeflow.columns.base import Column
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.segmented import Segmented
from pipeflow.io.spill import spilled
from pipeflow.ops.sources.table import Table
from pipeflow.plan.protocol.context import Context, Purpose
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.plan.protocol.request import Request

_SEGMENT_BYTES = 2**27
_FROZEN = "{} before cache() would be frozen, the same in every epoch; put it after cache()"


def _refuse_random(source: Node) -> None:
    if source.reshuffled or source.augmented:
        raise ValueError(_FROZEN.format("a shuffle or random sampler" if source.reshuffled else "a random transform"))


class Cache(Table):
    count_follows = True

    def __init__(self, source: Node, directory: str | os.PathLike[str] | None) -> None:
        _refuse_random(source)
        if source.endless:
            raise ValueError("an endless dataset cannot be cached; put cache() before repeat()")
        super().__init__("cache", source)
        self.directory, self.rows_each = None if directory is None else Path(directory).expanduser().absolute(), 1

    def ask(self, request: Request) -> Request:
        """Its rows serve every dataset that is built on it, so nothing that one of them asks may reach them."""
        return Request(request.graph, checks=(_refuse_random,))

    def length(self, context: Context) -> int | None:
        if context.purpose >= Purpose.LEN and not self.tables.values:
            known = context.input().length()
            if known is not None or context.purpose is Purpose.REPR:
                return known
        return super().length(context)

    def at_hand(self) -> bool:
        return True

    def locate(self, fragment: int, row: int) -> str:
        return f"row {row} of the cache"

    def load(self, context: Context) -> Mapping[str, Column]:
        with context.side_pass(self.input, _FROZEN.format("the draws of pf.rng()")) as side:
            blocks = _segments(progress.watched(side.open(), "cache", side.length()))
            segments = list(blocks) if self.directory is None else spilled(blocks, self.directory, owner=self)
        names = dict.fromkeys(name for segment in segments for name in segment.columns)
        parts = {name: [segment.columns.get(name, NullColumn(segment.rows)) for segment in segments] for name in names}
        return {name: columns[0] if len(columns) == 1 else Segmented(columns) for name, columns in parts.items()}


def _segments(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    reader = ChunkReader(chunks)
    while reader.ready():
        yield reader.take(2**62, _SEGMENT_BYTES)
