"""`concat`, and what it shares with `mix`: rows of several datasets with the same columns."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.base import offsets_of
from pipeflow.columns.chunk import START, Chunk
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.branches import Merge, interleave, owed_in_lanes
from pipeflow.plan.protocol.node import Context, Flow, Node, RandomAccess
from pipeflow.plan.protocol.step import Owed, Step
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.keys import combine


def _check_alike(name: str, first: Collection[str], other: Collection[str]) -> None:
    if set(first) != set(other):
        raise ValueError(
            f"{name} needs datasets with the same columns, not {list(first)} and {list(other)}; use project or rename"
        )


class Align(Step):
    """Where some input's columns are not known in advance: checks them, and puts them in one order."""

    names_columns, counted = True, False

    def __init__(self, label: str, names: tuple[str, ...] | None) -> None:
        self.label, self.names = label, names

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        if self.names is None:
            return chunk
        _check_alike(self.label, self.names, chunk.columns)
        return chunk.holding({name: chunk.columns[name] for name in self.names})


class Joining(Node):
    def __init__(self, name: str, sources: Sequence[Node], **arguments: Any) -> None:
        super().__init__(name, *sources, **arguments)
        known = [source.columns for source in sources if source.columns]
        for columns in known:
            _check_alike(name, known[0], columns)
        self.columns = known[0] if known else None
        self._align, self._merge = Align(name, self.columns), Merge(name)

    def branch(self, context: Context, number: int) -> Context:
        """A dataset that stands twice among the inputs gets another order and other draws the second time."""
        return self.upstream(context).salted(number)

    def owed(self, context: Context, branches: Sequence[Sequence[Owed]]) -> tuple[Owed, ...]:
        return *owed_in_lanes(branches, context.owe(self, self._merge)), context.owe(self, self._align)

    def length(self, context: Context) -> int | None:
        sizes = [source.length(self.branch(context, number)) for number, source in enumerate(self.inputs)]
        return None if None in sizes else sum(size or 0 for size in sizes)


class Concat(Joining):
    count_follows = True

    def __init__(self, sources: Sequence[Node]) -> None:
        super().__init__("concat", sources)
        self.indexed = all(source.indexed for source in sources)

    def access(self, context: Context) -> RandomAccess:
        parts = [source.access(self.upstream(context)) for source in self.inputs]
        starts = offsets_of(np.array([part.size for part in parts]))

        def at(numbers: Array, salt: int) -> Chunk:
            which = np.searchsorted(starts, numbers, "right") - 1
            chunks: list[Chunk | None] = [None] * len(parts)
            for lane in np.flatnonzero(np.bincount(which)).tolist():
                chunks[lane] = parts[lane].at(numbers[which == lane] - starts[lane], combine(salt, lane))
            return interleave(chunks, which)

        return RandomAccess(int(starts[-1]), at, self.owed(context, [part.owed for part in parts]))

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        first, position = checkpoint or (0, START)
        flows = [
            source.open(self.branch(context, lane), position if lane == first else START)
            for lane, source in enumerate(self.inputs)
        ]
        return Flow(_one_after_another(flows, first), self.owed(context, [flow.owed for flow in flows]))


def _one_after_another(flows: list[Flow], first: int) -> Iterator[Chunk]:
    for lane in range(first, len(flows)):
        for chunk in flows[lane].chunks:
            parts = [chunk if other == lane else None for other in range(len(flows))]
            yield interleave(parts, np.full(len(chunk), lane)).positioned((lane, chunk.position))


def concat(sources: Sequence[Node]) -> Node:
    """`a + b + c + ...` makes one node, not a deep tree."""
    return Concat([part for node in sources for part in (node.inputs if isinstance(node, Concat) else [node])])
