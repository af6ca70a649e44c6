"""The nodes that are only a step, and so keep no position of their own."""

from collections.abc import Iterator
from typing import Any

from pipeflow.columns.chunk import Chunk, Position
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Step


class RowNode(Node):
    step: Step

    def __init__(self, name: str, source: Node, step: Step, **arguments: Any) -> None:
        self.keeps_rows = step.writes == NO_COLUMNS
        self.runs_on_device = step.works_on_device
        super().__init__(name, source, **arguments)
        self.step, self.file_stream = step, source.file_stream
        if source.device is not None:
            step.move_to(source.device)

    def ask(self, request: Request) -> Request:
        if request.columns is None or self.step.reads is None or self.step.writes is None:
            return request._replace(columns=None)
        return request._replace(columns=request.columns - self.step.writes | self.step.reads)

    def identity(self) -> Any:
        return {name: value for name, value in self.arguments.items() if name != "function"}


class MapNode(RowNode):
    """Its step keeps every element, so it can wait until the values are needed."""

    reads, one_to_one, count_follows = NO_COLUMNS, True, True

    def __init__(self, name: str, source: Node, step: Step, **arguments: Any) -> None:
        super().__init__(name, source, step, **arguments)
        self.indexed, self.filtered_index = source.indexed, source.filtered_index


class FilterNode(RowNode):
    """Its step `resizes`, so it runs before a later operator counts the elements."""

    def __init__(self, name: str, source: Node, step: Step, **arguments: Any) -> None:
        super().__init__(name, source, step, **arguments)
        self.filtered_index = source.indexed or source.filtered_index

    def ask(self, request: Request) -> Request:
        return super().ask(request).unbatched()._replace(recounted=request.graph.rules.counts_filters_together)


class _Recount(Node):
    """Resolving puts it after filters. It restarts where their input was, and counts what they left from there."""

    def ask(self, request: Request) -> Request:
        return request.passed_on(recounted=True, rearranged=False)

    def stream(self, context: Context, checkpoint: Position) -> Iterator[Chunk]:
        offset = 0
        for chunk in context.input().open(checkpoint):
            if chunk.position.checkpoint is not checkpoint.checkpoint or chunk.position.offset != checkpoint.offset:
                checkpoint, offset = chunk.position, 0
            yield chunk.positioned(checkpoint, offset)
            offset += len(chunk)


RECOUNT = _Recount("filter")


def row_node(name: str, source: Node, step: Step, **arguments: Any) -> RowNode:
    return (FilterNode if step.resizes else MapNode)(name, source, step, **arguments)


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
