"""`cache`."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

from pipeflow import progress
from pipeflow.columns.base import Column
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import as_strings
from pipeflow.columns.segmented import Segmented
from pipeflow.io import pickling
from pipeflow.ops.order.scan import side_pass
from pipeflow.ops.sources.table import Table
from pipeflow.plan.protocol.node import Context, Node
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.runtime.scheduler import force
from pipeflow.runtime.workers import shared_memory

_SEGMENT_BYTES = 2**27
_FROZEN = "{} before cache() would be frozen, the same in every epoch; put it after cache()"


class Cache(Table):
    count_follows = True

    def __init__(self, source: Node, directory: str | os.PathLike[str] | None) -> None:
        if source.reshuffled or source.augmented:
            raise ValueError(
                _FROZEN.format("a shuffle or random sampler" if source.reshuffled else "a random transform")
            )
        if source.endless:
            raise ValueError("an endless dataset cannot be cached; put cache() before repeat()")
        super().__init__("cache", source)
        self.directory, self.rows_each = None if directory is None else Path(directory).expanduser().absolute(), 1

    def length(self, context: Context) -> int | None:
        if context.run.passive and not self.memo.values:
            return self.input_length(context)
        return super().length(context)

    def at_hand(self) -> bool:
        return True

    def locate(self, fragment: int, row: int) -> str:
        return f"row {row} of the cache"

    def load(self, context: Context) -> Mapping[str, Column]:
        with side_pass(self.input, context, _FROZEN.format("the draws of pf.rng()")) as side:
            chunks = progress.watched(force(self.input.open(side), side.run), "cache", self.input.length(side))
            segments = list(_segments(chunks)) if self.directory is None else self._on_disk(self.directory, chunks)
        names = dict.fromkeys(name for segment in segments for name in segment.columns)
        parts = {name: [segment.columns.get(name, NullColumn(segment.rows)) for segment in segments] for name in names}
        return {name: columns[0] if len(columns) == 1 else Segmented(columns) for name, columns in parts.items()}

    def _on_disk(self, directory: Path, chunks: Iterator[Chunk]) -> list[Chunk]:
        directory.mkdir(parents=True, exist_ok=True)
        file = tempfile.NamedTemporaryFile(prefix="pipeflow-cache-", dir=directory)  # noqa: SIM115
        remove = weakref.finalize(self, file.close)
        stored = []
        try:
            for segment in _segments(chunks):
                payload, buffers = pickling.dumps(Chunk(_compact(segment.columns), segment.ids), local=True)
                starts = shared_memory.starts_of([len(buffer) for buffer in buffers], file.tell())
                for buffer, end in zip(buffers, starts[1:], strict=True):
                    file.write(buffer)
                    file.write(bytes(end - file.tell()))
                stored.append(
                    (payload, [(start, start + len(buffer)) for start, buffer in zip(starts, buffers, strict=False)])
                )
            file.flush()
        except BaseException:
            remove()
            raise
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b"")
        return [pickling.loads(payload, [mapped[start:stop] for start, stop in spans]) for payload, spans in stored]


def _segments(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    reader = ChunkReader(chunks, None)
    while reader.ready():
        yield reader.take_block(2**62, _SEGMENT_BYTES)


def _compact(columns: dict[str, Column]) -> dict[str, Column]:
    """Python strings as Arrow's, which can be mapped from the file."""
    return {name: as_strings(column) or column for name, column in columns.items()}
