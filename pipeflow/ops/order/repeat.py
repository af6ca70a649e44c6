"""`repeat`."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeflow.columns.chunk import START, Chunk, join
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.node import Context, Flow, Node, Pushdown, RandomAccess
from pipeflow.randomness.keys import combine


class Repeat(Node):
    """Each repetition has a salt of its own, and so its own order and draws."""

    count_follows = True

    def __init__(self, source: Node, count: int | None) -> None:
        super().__init__("repeat", source, count=count)
        self.count, self.repeat_count = count, -1 if count is None else count
        self.endless |= count is None
        self.indexed = source.indexed and count is not None

    def demand(self, context: Context) -> Pushdown:
        return Pushdown(context.hints.columns)

    def length(self, context: Context) -> int | None:
        size = None if self.count is None else self.input_length(context)
        return None if size is None or self.count is None else size * self.count

    def surely_endless(self, context: Context) -> bool:
        return (self.count is None and bool(self.input_length(context))) or super().surely_endless(context)

    def access(self, context: Context) -> RandomAccess:
        size, once, owed = self.input_access(context)

        def at(numbers: Array, salt: int) -> Chunk:
            order = np.argsort(numbers // size, kind="stable")
            turns, rows = np.divmod(numbers[order], size)
            cuts = [0, *(np.flatnonzero(np.diff(turns)) + 1).tolist(), len(rows)]
            parts = [once(rows[start:stop], combine(salt, turns[start])) for start, stop in itertools.pairwise(cuts)]
            return parts[0] if len(parts) == 1 else join(parts).take(np.argsort(order))

        return RandomAccess(size * (self.count or 0), at, owed)

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        turn, position = checkpoint or (0, None)
        context = dataclasses.replace(context, endless=context.endless or self.count is None)
        flow = self.input_flow(context.salted(turn), position)
        return Flow(self._chunks(context, flow.chunks, turn, resumed=position is not None), flow.owed)

    def _chunks(self, context: Context, chunks: Iterator[Chunk], turn: int, resumed: bool) -> Iterator[Chunk]:
        while True:
            empty = not resumed
            for chunk in chunks:
                empty = False
                yield chunk.positioned((turn, chunk.position))
            turn, resumed = turn + 1, False
            if turn == self.count or (empty and self.count is None):
                return
            chunks = self.input_flow(context.salted(turn), START).chunks
