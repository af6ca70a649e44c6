"""`repeat`."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeflow.columns.chunk import START, Chunk, Position, join
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS
from pipeflow.randomness.keys import combine


class Repeat(Node):
    """Each repetition has a salt of its own, and so its own order and draws."""

    reads, count_follows, keeps_rows = NO_COLUMNS, True, True

    class Checkpoint(NamedTuple):
        turn: int = 0
        position: Position = START

    def __init__(self, source: Node, count: int | None) -> None:
        super().__init__("repeat", source, count=count)
        self.count = count
        self.endless |= count is None
        if count is not None:
            self.indexed, self.filtered_index = source.indexed, source.filtered_index

    def ask(self, request: Request) -> Request:
        return super().ask(request)._replace(endless=request.endless or self.count is None, rearranged=True)

    def length(self, context: Context) -> int | None:
        size = None if self.count is None else context.input().length()
        return None if size is None or self.count is None else size * self.count

    def surely_endless(self, context: Context) -> bool:
        return (self.count is None and bool(context.input().length())) or super().surely_endless(context)

    def access(self, context: Context) -> RandomAccess:
        size, once = context.input().access()

        def at(numbers: Array, salt: int) -> Chunk:
            order = np.argsort(numbers // size, kind="stable")
            turns, rows = np.divmod(numbers[order], size)
            cuts = [0, *(np.flatnonzero(np.diff(turns)) + 1).tolist(), len(rows)]
            parts = [once(rows[start:stop], combine(salt, turns[start])) for start, stop in itertools.pairwise(cuts)]
            return parts[0] if len(parts) == 1 else join(parts).take(np.argsort(order))

        return RandomAccess(size * (self.count or 0), at)

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        turn, position = checkpoint
        while turn != self.count:
            empty = position == START
            for chunk in context.input(salt=turn).open(position):
                empty = False
                yield chunk.positioned(self.Checkpoint(turn, chunk.position))
            if empty and self.count is None:
                return
            turn, position = turn + 1, START


def is_repeated(node: Node, graph: Graph) -> bool:
    """Whether it starts again in the middle of a pass."""
    return any(isinstance(later, Repeat) for later in graph.after(node))
