"""Equal numbers of batches for ranks whose rows were sharded before batching."""

from collections.abc import Iterator
from typing import Any

from pipeflow.columns.chunk import Chunk, Position
from pipeflow.ops.order.take import Taken, first_elements
from pipeflow.ops.ranks.shard import Shard, shards_in
from pipeflow.ops.ranks.tail import OTHER_CHOICES, split_tail
from pipeflow.plan.protocol.context import Context, Purpose
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node, restored
from pipeflow.plan.protocol.reader import from_own_position
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS


class EqualiseSteps(Node):
    """Follows the batching of rows that were sharded earlier, and gives every rank the same number of batches."""

    reads, count_follows = NO_COLUMNS, True
    Checkpoint = tuple  # `Taken` on a rank that drops batches, else its input's position

    def __init__(self, batches: Node, shards: list[Shard]) -> None:
        super().__init__("even out", batches)
        self.shards = shards

    def ask(self, request: Request) -> Request:
        return request.anew(needs=NO_COLUMNS, rearranged=True, equal_steps=False)

    def _target(self, context: Context) -> int | None:
        """None leaves the batches as they are."""
        if context.request.endless or self.endless or all(shard.size_and_rank()[0] == 1 for shard in self.shards):
            return None
        target = self._common_length(context.input(as_rank=0), context.input(as_rank=-1))
        promised = context.request.equal_steps or any(shard.uneven == "spread" for shard in self.shards)
        if target is None and promised and context.purpose < Purpose.LEN:
            raise ValueError(
                "rows can be spread before batching only if their number is known, the batches have one size, and "
                f"every rank has enough; put shard last, or {OTHER_CHOICES}"
            )
        return target

    def _common_length(self, first: Context, last: Context) -> int | None:
        most, fewest = first.length(), last.length()
        if most is None or fewest is None:
            return None
        return fewest if self.drops_remainder else most if most <= (last.input().length() or 0) else None

    def length(self, context: Context) -> int | None:
        target = self._target(context)
        return context.input().length() if target is None else target

    def stream(self, context: Context, checkpoint: Any) -> Iterator[Chunk]:
        target, own = self._target(context), context.input().length()
        extra = 0 if target is None or own is None else target - own
        if target is not None and extra < 0:
            return first_elements(context, restored(Taken, checkpoint), target)
        chunks = context.input().open(Position(*checkpoint))
        return from_own_position(
            (chunk for chunk, _ in split_tail(chunks, 1, extra, lambda _: extra)) if extra else chunks
        )


def with_equal_steps(batches: Node) -> Node:
    """A node that batches rows, followed by `EqualiseSteps` if it needs one."""
    earlier = shards_in(Graph(batches)) if batches.sharded and batches.batched == 1 else []
    shards = [shard for shard in earlier if shard.spreads]
    return EqualiseSteps(batches, shards) if shards else batches
