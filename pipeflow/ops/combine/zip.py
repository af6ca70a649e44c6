"""`zip`."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from pipeflow import checks
from pipeflow.columns.chunk import START, Chunk
from pipeflow.errors import PipeflowWarning
from pipeflow.plan.protocol.branches import Unite, owed_in_lanes, side_by_side
from pipeflow.plan.protocol.node import Context, Flow, Node, RandomAccess
from pipeflow.plan.protocol.reader import ChunkReader


class Zip(Node):
    """Its inputs share a salt, so two branches of one shuffled dataset stay in step."""

    count_follows = True

    def __init__(self, sources: Sequence[Node]) -> None:
        super().__init__("zip", *sources)
        names = [name for source in sources for name in source.columns or ()]
        checks.distinct(names)
        self.columns = tuple(names) if all(source.columns for source in sources) else None
        self.indexed = all(source.indexed for source in sources)
        self.endless = all(source.endless for source in sources)
        self._unite = Unite("zip")

    def length(self, context: Context) -> int | None:
        context = self.upstream(context)
        sizes = [node.length(context) for node in self.inputs if not (node.endless and node.surely_endless(context))]
        return None if None in sizes or not sizes else min(size or 0 for size in sizes)

    def surely_endless(self, context: Context) -> bool:
        return all(node.surely_endless(context) for node in self.inputs)

    def access(self, context: Context) -> RandomAccess:
        parts = [source.access(self.upstream(context)) for source in self.inputs]
        sizes = [part.size for part in parts]
        if len(set(sizes)) > 1:
            _warn(context, f"its inputs have {sizes} rows")
        owed = owed_in_lanes([part.owed for part in parts], context.owe(self, self._unite))
        return RandomAccess(
            min(sizes), lambda numbers, salt: side_by_side([part.at(numbers, salt) for part in parts]), owed
        )

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        positions = checkpoint or [START] * len(self.inputs)
        flows = [node.open(self.upstream(context), at) for node, at in zip(self.inputs, positions, strict=True)]
        readers = [ChunkReader(flow.chunks, position) for flow, position in zip(flows, positions, strict=True)]
        owed = owed_in_lanes([flow.owed for flow in flows], context.owe(self, self._unite))
        return Flow(self._chunks(context, readers), owed)

    def _chunks(self, context: Context, readers: list[ChunkReader]) -> Iterator[Chunk]:
        while count := min(reader.ready() for reader in readers):
            checkpoint = [reader.position for reader in readers]
            yield side_by_side([reader.take(count) for reader in readers]).positioned(checkpoint)
        for number, (node, reader) in enumerate(zip(self.inputs, readers, strict=True)):
            if not node.endless and reader.ready():
                _warn(context, f"input {number} has rows left")


def _warn(context: Context, why: str) -> None:
    if not context.run.looking:
        warnings.warn(
            f"zip stops at its shortest input, but {why}; use take to even them", PipeflowWarning, stacklevel=2
        )
