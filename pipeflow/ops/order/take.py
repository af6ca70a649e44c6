"""`take` and `skip`."""

from collections.abc import Callable, Iterator
from typing import Any

from pipeflow.columns.chunk import Chunk
from pipeflow.columns.memory import Array
from pipeflow.ops.order.sample import Picking
from pipeflow.ops.rows.stepwise import reanchored
from pipeflow.plan.protocol.node import Context, Flow, Node, drop


class Take(Picking):
    def __init__(self, source: Node, count: int) -> None:
        super().__init__("take", source, count=count)
        self.limit, self.indexed, self.endless = count, source.indexed, False

    def count(self, size: int) -> int:
        return min(size, self.limit)

    def length(self, context: Context) -> int | None:
        if self.input.endless:
            return self.limit if self.input.surely_endless(context) else None
        return super().length(context)

    def picker(self, context: Context, size: int) -> Callable[[Array, int], Array]:
        return lambda numbers, salt: numbers

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        position, taken = checkpoint or (None, 0)
        flow = self.input_flow(context, position)
        return Flow(limited(flow.chunks, taken, self.limit), flow.owed)


def limited(chunks: Iterator[Chunk], taken: int, limit: int) -> Iterator[Chunk]:
    """Anchors are (input position, elements taken)."""
    while taken < limit and (chunk := next(chunks, None)) is not None:
        yield chunk.slice(0, limit - taken).positioned((chunk.position, taken))
        taken += len(chunk)


class Skip(Picking):
    def __init__(self, source: Node, count: int) -> None:
        if count and source.reshuffled and not source.batched:
            raise ValueError(
                "skip on reshuffled rows would skip other rows in each epoch, so take and skip would share rows; "
                "use split before shuffle, or shuffle(reshuffle=False)"
            )
        super().__init__("skip", source, count=count)
        self.skipped, self.indexed = count, source.indexed

    def count(self, size: int) -> int:
        return max(0, size - self.skipped)

    def picker(self, context: Context, size: int) -> Callable[[Array, int], Array]:
        return lambda numbers, salt: numbers + self.skipped

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        flow = self.input_flow(context, checkpoint)
        return Flow(reanchored(drop(flow.chunks, 0 if checkpoint else self.skipped)), flow.owed)
