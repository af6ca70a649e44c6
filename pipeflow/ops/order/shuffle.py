"""`shuffle`: a permutation of indexed rows, or of each block of a stream."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.ops.order.sample import Picker, Picking
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS
from pipeflow.randomness.keys import combine
from pipeflow.randomness.permutation import permute, shuffled

DEFAULT_ROWS, DEFAULT_BYTES = 100_000, 2**28
_PART_BYTES = 2**23


class Shuffle(Picking):
    """After filters over indexed rows, it permutes all the rows, and the filters run on that order."""

    class Checkpoint(NamedTuple):
        position: Position = START
        block: int = 0

    def __init__(self, source: Node, buffer_size: int | None, seed: int | None, reshuffle: bool) -> None:
        if source.endless and buffer_size is None:
            raise ValueError("shuffling an endless dataset needs buffer_size; or shuffle before repeat()")
        buffer_size = None if source.indexed else buffer_size
        # A default buffer is limited in bytes, unless all that it holds is row numbers.
        self.reads = NO_COLUMNS if buffer_size or source.indexed or source.numbered else None
        super().__init__("shuffle", source, buffer_size=buffer_size, seed=seed, reshuffle=None if reshuffle else False)
        self.buffer_size, self.seed, self.reshuffle = buffer_size, seed, reshuffle
        self.shuffled, self.reshuffled, self.filtered_index = True, self.reshuffled or reshuffle, source.filtered_index

    def uses_index(self, request: Request) -> bool:
        return self.indexed or (self.filtered_index and request.graph.rules.shuffles_before_filters)

    def ask(self, request: Request) -> Request:
        asked = request.anew(needs=NO_COLUMNS, columns=request.columns, weighed=request.weighed, rearranged=True)
        if request.by_index:
            return asked
        if self.reads is None and request.graph.rules.weighs_whole_rows:
            return asked._replace(shuffle=self, needs=None, weighed=True, keeps_groups=True)
        numbers_only = request.numbers_only or (self.buffer_size is None and self.input.numbered)
        return asked._replace(shuffle=self, numbers_only=numbers_only)

    def seed_for(self, context: Context, salt: int) -> int:
        if not self.reshuffle:  # the datasets built on it each have a seed of their own, yet must see one order
            return combine(self.seed or 0)
        return context.seed(salt, self) if self.seed is None else combine(self.seed, salt)

    def picker(self, context: Context, size: int) -> Picker:
        return lambda numbers, salt: permute(numbers, size, self.seed_for(context, salt))

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        reader = ChunkReader(context.input().open(checkpoint.position), checkpoint.position)
        rules, seed = context.request.graph.rules, self.seed_for(context, context.salt)
        unlimited = self.buffer_size or (self.reads is not None and rules.weighs_whole_rows)
        for number in itertools.count(checkpoint.block):
            if not reader.ready():
                return
            checkpoint = self.Checkpoint(reader.position, number)
            block = reader.take(self.buffer_size or DEFAULT_ROWS, None if unlimited else DEFAULT_BYTES, rules.weigh)
            order, step = shuffled(len(block), combine(seed, number)), len(block) * _PART_BYTES // (block.nbytes() + 1)
            for start in range(0, len(order), step + 1):  # in parts, so that a large block is not held twice
                yield block.take(order[start : start + step + 1]).positioned(checkpoint, start)
            del block
