"""`shuffle`: a permutation of indexed rows, or of each block of a stream."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from pipeflow.columns.chunk import Chunk
from pipeflow.columns.memory import Array
from pipeflow.ops.order.sample import Picking
from pipeflow.plan.protocol.node import Context, Flow, Node, Pushdown
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.randomness.keys import combine
from pipeflow.randomness.permutation import permute, shuffled

DEFAULT_ROWS, DEFAULT_BYTES = 100_000, 2**28


class Shuffle(Picking):
    def __init__(self, source: Node, buffer_size: int | None, seed: int | None, reshuffle: bool) -> None:
        if source.endless and buffer_size is None:
            raise ValueError("shuffling an endless dataset needs buffer_size; or shuffle before repeat()")
        self.indexed = source.indexed
        buffer_size = None if self.indexed else buffer_size
        super().__init__("shuffle", source, buffer_size=buffer_size, seed=seed, reshuffle=None if reshuffle else False)
        self.buffer_size, self.seed, self.reshuffle = buffer_size, seed, reshuffle
        self.shuffled = True
        self.reshuffled |= reshuffle

    def _seed(self, context: Context, salt: int) -> int:
        if not self.reshuffle:  # the datasets built on it each have a seed of their own, yet must see one order
            return combine(self.seed or 0)
        return context.seed_for(self, salt) if self.seed is None else combine(self.seed, salt)

    def picker(self, context: Context, size: int) -> Callable[[Array, int], Array]:
        return lambda numbers, salt: permute(numbers, size, self._seed(context, salt))

    def demand(self, context: Context) -> Pushdown:
        return Pushdown(context.hints.columns, self._seed(context, context.salt), self.buffer_size or DEFAULT_ROWS)

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        position, first_block = checkpoint or (None, 0)
        flow = self.input_flow(context, position)
        return Flow(
            self._blocks(ChunkReader(flow.chunks, position), self._seed(context, context.salt), first_block), flow.owed
        )

    def _blocks(self, reader: ChunkReader, seed: int, first_block: int) -> Iterator[Chunk]:
        for number in itertools.count(first_block):
            if not reader.ready():
                return
            checkpoint = reader.position, number
            block = (
                reader.take(self.buffer_size) if self.buffer_size else reader.take_block(DEFAULT_ROWS, DEFAULT_BYTES)
            )
            yield from arranged(block, shuffled(len(block), combine(seed, number)), checkpoint)
            del block


def arranged(block: Chunk, order: Array, checkpoint: Any) -> Iterator[Chunk]:
    """`block.take(order)` in parts, so that a large block is not held twice."""
    step = max(1, len(block) * 2**23 // max(1, block.nbytes()))
    for start in range(0, len(order), step):
        yield block.take(order[start : start + step]).positioned(checkpoint, start)
