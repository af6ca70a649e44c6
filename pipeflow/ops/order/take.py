"""`take` and `skip`."""

from collections.abc import Iterator
from typing import NamedTuple

from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.ops.order.sample import Picker, Picking
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import drop, from_own_position
from pipeflow.plan.protocol.request import Request


class Taken(NamedTuple):
    position: Position = START
    taken: int = 0


def first_elements(context: Context, checkpoint: Taken, limit: int) -> Iterator[Chunk]:
    chunks, taken = context.input().open(checkpoint.position), checkpoint.taken
    while taken < limit and (chunk := next(chunks, None)) is not None:
        yield chunk.slice(0, limit - taken).positioned(Taken(chunk.position, taken))
        taken += len(chunk)


class Take(Picking):
    Checkpoint = Taken

    def __init__(self, source: Node, count: int) -> None:
        super().__init__("take", source, count=count)
        self.limit, self.endless = count, False

    def count(self, size: int) -> int:
        return min(size, self.limit)

    def length(self, context: Context) -> int | None:
        if self.input.endless:
            return self.limit if context.input().surely_endless() else None
        return super().length(context)

    def picker(self, context: Context, size: int) -> Picker:
        return lambda numbers, salt: numbers

    def stream(self, context: Context, checkpoint: Taken) -> Iterator[Chunk]:
        return first_elements(context, checkpoint, self.limit)


def _refuse_reshuffled(source: Node) -> None:
    if source.reshuffled and not source.batched:
        raise ValueError(
            "skip on reshuffled rows would skip other rows in each epoch, so take and skip would share rows; "
            "use split before shuffle, or shuffle(reshuffle=False)"
        )


class Skip(Picking):
    def __init__(self, source: Node, count: int) -> None:
        if count:
            _refuse_reshuffled(source)
        super().__init__("skip", source, count=count)
        self.skipped = count

    def ask(self, request: Request) -> Request:
        asked = super().ask(request)._replace(rearranged=True)
        return asked.checking(_refuse_reshuffled) if self.skipped and not self.batched else asked

    def count(self, size: int) -> int:
        return max(0, size - self.skipped)

    def picker(self, context: Context, size: int) -> Picker:
        return lambda numbers, salt: numbers + self.skipped

    def stream(self, context: Context, checkpoint: Position) -> Iterator[Chunk]:
        return from_own_position(drop(context.input().open(checkpoint), self.skipped if checkpoint == START else 0))
