"""`shard`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.ops.order.prefetch import Prefetch
from pipeflow.ops.ranks import group as ranks
from pipeflow.ops.ranks.tail import OTHER_CHOICES, in_rounds, spread
from pipeflow.plan.protocol.node import Context, Flow, Graph, Node, Pushdown, RandomAccess, drop, grouped
from pipeflow.runtime.scheduler import force

LENIENT = "spread, else keep"  # what a source's num_shards means


class Shard(Node):
    """Deals elements in turn, or has a file source deal its fragments.

    When it deals, its positions are those of its input at the start of a round, which mean the same to any number
    of ranks. The exception is the split tail, whose checkpoint records how many ranks it was split for.
    """

    sharded = count_follows = True

    def __init__(self, source: Node, size: int | None, rank: int | None, uneven: str, implied: bool = False) -> None:
        """An `implied` shard is one that the user did not write, and that changes nothing on a single rank."""
        if (size is None) != (rank is None):
            raise ValueError("give both num_shards and shard_id, or neither")
        self.given = None if size is None else checks.shard_of(size, rank)
        size, rank = self.given or (None, None)
        super().__init__("shard", source, num_shards=size, shard_id=rank, uneven=uneven)
        self.uneven, self.indexed, self.implied = uneven, source.indexed, implied

    def identity(self) -> Any:
        return self.uneven

    def needs_common_seed(self) -> bool:
        return not self.implied or ranks.size_and_rank()[0] > 1

    def size_and_rank(self, context: Context) -> tuple[int, int]:
        size, rank = self.given or context.run.once(ranks.size_and_rank, ranks.size_and_rank)
        return size, rank if context.as_rank is None else context.as_rank % size

    def later_nodes(self, graph: Graph) -> list[Node]:
        later: list[Node] = []
        for node in graph.order:
            if any(earlier is self or earlier in later for earlier in node.inputs):
                later.append(node)
        return later

    def is_last(self, graph: Graph) -> bool:
        return all(node.one_to_one for node in self.later_nodes(graph))

    def deals_fragments(self, context: Context) -> bool:
        size, graph = self.size_and_rank(context)[0], context.run.graph
        if size == 1 or self.batched or self.input.fragments() < size:
            return False
        if self.uneven == "drop":  # dealing rows lets ranks end together without talking
            return ranks.distributed() is not None
        return self.uneven != "spread" or not self.is_last(graph)

    def needs_agreement(self, context: Context) -> bool:
        """Whether ranks can only learn from each other when the shortest ends."""
        graph = context.run.graph
        if self.uneven != "drop" or graph.root.endless or self.size_and_rank(context)[0] == 1:
            return False
        return self.deals_fragments(context) or not all(node.count_follows for node in self.later_nodes(graph))

    def _ending(self) -> str:
        """What becomes of a last round that is short."""
        if self.uneven in ("spread", LENIENT) and self.batched:
            return "drop" if self.drops_remainder else "spread"
        return "drop" if self.uneven == "drop" else "keep"

    def demand(self, context: Context) -> Pushdown:
        if not self.deals_fragments(context):
            return Pushdown(context.hints.columns)
        return context.hints._replace(share=(*self.size_and_rank(context), self.uneven in ("spread", LENIENT)))

    def _count(self, elements: int, context: Context) -> int:
        size, rank = self.size_and_rank(context)
        return (elements + {"drop": 0, "spread": size - 1, "keep": size - 1 - rank}[self._ending()]) // size

    def length(self, context: Context) -> int | None:
        elements = self.input_length(context)
        if elements is None or self.needs_agreement(context):
            return None
        return elements if self.deals_fragments(context) else self._count(elements, context)

    def access(self, context: Context) -> RandomAccess:
        (size, rank), (elements, at, owed) = self.size_and_rank(context), self.input_access(context)
        return RandomAccess(self._count(elements, context), lambda numbers, salt: at(numbers * size + rank, salt), owed)

    def open(self, context: Context, position: Position = START) -> Flow:
        graph, (size, rank) = context.run.graph, self.size_and_rank(context)
        if self.deals_fragments(context):
            return self.input_flow(context, position)
        if self.indexed and not self.is_last(graph):
            return super().open(context, position)
        promises_equal_steps = self.uneven == "spread" and self.batched and size > 1 and not context.endless
        if promises_equal_steps and not all(node.count_follows for node in self.later_nodes(graph)):
            raise ValueError(f"a step after shard drops or adds batches; shard after it, or {OTHER_CHOICES}")
        flow = self._reopen(context, position)
        chunks = _dealt(self._rounds(flow, size), size, rank)
        return Flow(context.run.meter.timed(context.id_of(self), context.run.owning(chunks)), flow.owed)

    def _reopen(self, context: Context, position: Position) -> Flow:
        """The batches that no rank has delivered. Their anchors are tagged, to tell the input's from the tail's."""
        checkpoint: Any = position[0] or ("input", None)
        (kind, *details), skip = checkpoint, position[1]
        if kind == "tail":
            flow = self._reopen(context, details[0])
            return Flow(drop(self._rounds(flow, details[1]), skip), flow.owed)
        flow = self.input_flow(context, (details[0], skip))
        if self._ending() == "spread" and not grouped(flow.owed):
            flow = Flow(force(flow, context.run))
        return Flow(map(_tagged, flow.chunks), flow.owed)

    def _rounds(self, flow: Flow, size: int) -> Iterator[Chunk]:
        rounds, ending = in_rounds(flow.chunks, size), self._ending()
        if ending != "spread" or size == 1 or self.endless:
            return (chunk for chunk in rounds if ending != "drop" or len(chunk) >= size)
        splittable = self.batch_first or grouped(flow.owed)
        evened = spread(rounds, size, size - 1, lambda batches: _missing(batches, size, splittable))
        return (chunk.positioned(("tail", chunk.position, size)) if tail else chunk for chunk, tail in evened)


def _missing(batches: int, size: int, splittable: bool) -> int:
    if batches % size and not splittable:
        raise ValueError(f"these batches are already collated and cannot be split; shard sooner, or {OTHER_CHOICES}")
    return -batches % size


def _tagged(chunk: Chunk) -> Chunk:
    return chunk.positioned(("input", chunk.position[0]), chunk.position[1], chunk.stride)


def _dealt(rounds: Iterator[Chunk], size: int, rank: int) -> Iterator[Chunk]:
    for chunk in rounds:
        if rank < len(chunk):
            own = chunk if size == 1 else chunk.take(np.arange(rank, len(chunk), size))
            yield own.positioned(*own.position, chunk.stride * size)


def shard(source: Node, size: Any, rank: Any, uneven: str, implied: bool = False) -> Node:
    if isinstance(source, Prefetch):  # or else every rank would prepare every batch
        return Prefetch(shard(source.input, size, rank, uneven, implied), source.size)
    return Shard(source, size, rank, uneven, implied)
