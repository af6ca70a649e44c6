"""Evening out the batches of ranks whose rows were sharded before batching."""

import dataclasses
from typing import Any

from pipeflow.ops.order.take import limited
from pipeflow.ops.ranks.shard import LENIENT, Shard
from pipeflow.ops.ranks.tail import OTHER_CHOICES, spread
from pipeflow.ops.rows.stepwise import reanchored
from pipeflow.plan.protocol.node import Context, Flow, Graph, Node


class EqualiseSteps(Node):
    """Follows the batching of rows that were spread earlier, and gives every rank the same number of batches."""

    count_follows = True

    def __init__(self, batches: Node, shards: list[Shard]) -> None:
        super().__init__("even out", batches)
        self.shards = shards

    def _target(self, context: Context) -> int | None:
        """None leaves the batches as they are."""
        if context.endless or self.endless or all(shard.size_and_rank(context)[0] == 1 for shard in self.shards):
            return None
        first, last = (dataclasses.replace(context, as_rank=rank) for rank in (0, -1))
        most, fewest = self.input_length(first), self.input_length(last)
        if most is not None and fewest is not None:
            if self.drops_remainder:
                return fewest
            if most <= (self.input.input_length(last) or 0):
                return most
        if any(shard.uneven == "spread" for shard in self.shards) and not context.run.passive:
            raise ValueError(
                "rows can be spread before batching only if their number is known, the batches have one size, and "
                f"every rank has enough; put shard last, or {OTHER_CHOICES}"
            )
        return None

    def length(self, context: Context) -> int | None:
        target = self._target(context)
        return self.input_length(context) if target is None else target

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        target, own = self._target(context), self.input_length(context)
        if target is not None and own is not None and target < own:
            position, taken = checkpoint or (None, 0)
            flow = self.input_flow(context, position)
            return Flow(limited(flow.chunks, taken, target), flow.owed)
        flow, extra = self.input_flow(context, checkpoint), 0 if target is None or own is None else target - own
        chunks = (chunk for chunk, _ in spread(flow.chunks, 1, extra, lambda _: extra)) if extra else flow.chunks
        return Flow(reanchored(chunks), flow.owed)


def with_equal_steps(batches: Node) -> Node:
    """A node that batches rows, followed by `EqualiseSteps` if it needs one."""
    earlier = Graph(batches).nodes if batches.batched == 1 else []
    shards = [node for node in earlier if isinstance(node, Shard) and node.uneven in ("spread", LENIENT)]
    return EqualiseSteps(batches, shards) if shards else batches
