"""`prefetch`."""

from collections.abc import Iterator

from pipeflow.columns.chunk import Chunk, Position
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS


class Prefetch(Node):
    """Earlier steps run on its thread. Where they must wait for later operators, they move to a background thread."""

    reads, runs_on = NO_COLUMNS, Place.BACKGROUND
    one_to_one = count_follows = transparent = keeps_rows = True

    def __init__(self, source: Node, size: int) -> None:
        super().__init__("prefetch", source, size=size)
        self.size, self.indexed = size, source.indexed
        self.filtered_index, self.file_stream = source.filtered_index, source.file_stream

    def uses_index(self, request: Request) -> bool:
        return False

    def ask(self, request: Request) -> Request:
        needs = NO_COLUMNS if request.by_index or request.graph.rules.sees_through_prefetch else None
        return request.unbatched().passed_on(needs=needs, eager=True, background=True)

    def access(self, context: Context) -> RandomAccess:
        return context.input().access()

    def open(self, context: Context, position: Position) -> Iterator[Chunk]:
        return context.in_background(context.input().open(position), self.size)
