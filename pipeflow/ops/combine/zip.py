"""`zip`."""

import warnings
from collections.abc import Iterator, Sequence

from pipeflow import checks
from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.errors import PipeflowWarning
from pipeflow.plan.protocol.branches import Unite, side_by_side
from pipeflow.plan.protocol.context import Context, Purpose, RandomAccess
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS


class Zip(Node):
    """Its inputs share a salt, so two branches of one shuffled dataset stay in step."""

    reads, joins, count_follows = NO_COLUMNS, True, True
    Checkpoint = list[Position]

    def __init__(self, sources: Sequence[Node]) -> None:
        super().__init__("zip", *sources)
        names = [name for source in sources for name in source.columns or ()]
        checks.distinct(names)
        self.columns = tuple(names) if all(source.columns for source in sources) else None
        self.indexed = all(source.indexed for source in sources)
        self.endless = all(source.endless for source in sources)
        self.step = Unite("zip")

    def ask(self, request: Request) -> Request:
        return request.anew(needs=NO_COLUMNS)

    def _branches(self, context: Context) -> list[Context]:
        return [context.input(number) for number in range(len(self.inputs))]

    def length(self, context: Context) -> int | None:
        pairs = zip(self.inputs, self._branches(context), strict=True)
        sizes = [branch.length() for node, branch in pairs if not (node.endless and branch.surely_endless())]
        return None if None in sizes or not sizes else min(size or 0 for size in sizes)

    def surely_endless(self, context: Context) -> bool:
        return all(branch.surely_endless() for branch in self._branches(context))

    def access(self, context: Context) -> RandomAccess:
        parts = [branch.access() for branch in self._branches(context)]
        sizes = [part.size for part in parts]
        if len(set(sizes)) > 1:
            _warn(context, f"its inputs have {sizes} rows")
        return RandomAccess(min(sizes), lambda numbers, salt: side_by_side([part.at(numbers, salt) for part in parts]))

    def stream(self, context: Context, checkpoint: list[Position]) -> Iterator[Chunk]:
        positions = checkpoint or [START] * len(self.inputs)
        readers = [ChunkReader(own.open(at), at) for own, at in zip(self._branches(context), positions, strict=True)]
        while count := min(reader.ready() for reader in readers):
            checkpoint = [reader.position for reader in readers]
            yield side_by_side([reader.take(count) for reader in readers]).positioned(checkpoint)
        for number, (node, reader) in enumerate(zip(self.inputs, readers, strict=True)):
            if not node.endless and reader.ready():
                _warn(context, f"input {number} has rows left")


def _warn(context: Context, why: str) -> None:
    if context.purpose is Purpose.PASS:
        message = f"zip stops at its shortest input, but {why}; use take to even them"
        warnings.warn(message, PipeflowWarning, stacklevel=2)
