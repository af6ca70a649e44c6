"""`zip`."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from pipeflow import checks
from pipeflow.columns.chunk import START, Chunk
from pipeflow.engine.feed import Feed
from pipeflow.engine.lanes import Unite, owed_in_lanes, side_by_side
from pipeflow.engine.node import Access, Context, Flow, Node
from pipeflow.errors import PipeflowWarning


class Zip(Node):
    """Its inputs share a salt, so two branches of one shuffled dataset stay in step."""

    count_follows = True

    def __init__(self, sources: Sequence[Node]) -> None:
        super().__init__("zip", *sources)
        names = [name for source in sources for name in source.columns or ()]
        checks.distinct(names)
        self.columns = tuple(names) if all(source.columns for source in sources) else None
        self.indexed = all(source.indexed for source in sources)
        self.endless = all(source.endless for source in sources)
        self._unite = Unite("zip")

    def length(self, context: Context) -> int | None:
        context = self.upstream(context)
        sizes = [node.length(context) for node in self.inputs if not (node.endless and node.surely_endless(context))]
        return None if None in sizes or not sizes else min(size or 0 for size in sizes)

    def surely_endless(self, context: Context) -> bool:
        return all(node.surely_endless(context) for node in self.inputs)

    def access(self, context: Context) -> Access:
        parts = [source.access(self.upstream(context)) for source in self.inputs]
        sizes = [part.size for part in parts]
        if len(set(sizes)) > 1:
            _warn(context, f"its inputs have {sizes} rows")
        owed = owed_in_lanes([part.owed for part in parts], context.owe(self, self._unite))
        return Access(min(sizes), lambda numbers, salt: side_by_side([part.at(numbers, salt) for part in parts]), owed)

    def stream(self, context: Context, anchor: Any) -> Flow:
        positions = anchor or [START] * len(self.inputs)
        flows = [node.open(self.upstream(context), at) for node, at in zip(self.inputs, positions, strict=True)]
        feeds = [Feed(flow.chunks, position) for flow, position in zip(flows, positions, strict=True)]
        owed = owed_in_lanes([flow.owed for flow in flows], context.owe(self, self._unite))
        return Flow(self._chunks(context, feeds), owed)

    def _chunks(self, context: Context, feeds: list[Feed]) -> Iterator[Chunk]:
        while count := min(feed.ready() for feed in feeds):
            anchor = [feed.position for feed in feeds]
            yield side_by_side([feed.take(count) for feed in feeds]).anchored(anchor)
        for number, (node, feed) in enumerate(zip(self.inputs, feeds, strict=True)):
            if not node.endless and feed.ready():
                _warn(context, f"input {number} has rows left")


def _warn(context: Context, why: str) -> None:
    if not context.run.looking:
        warnings.warn(
            f"zip stops at its shortest input, but {why}; use take to even them", PipeflowWarning, stacklevel=2
        )
