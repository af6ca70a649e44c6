"""`concat`, and what it shares with `mix`: rows of several datasets with the same columns."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, offsets_of
from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.columns.joining import interleaved
from pipeflow.columns.memory import Array
from pipeflow.columns.nulls import NullColumn
from pipeflow.ops.order.prefetch import Prefetch
from pipeflow.plan.protocol.branches import branches_in, interleave, places_of
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.graph import Rules
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Step
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.keys import combine

_DEEPEST_FILTERS = 10  # past this nesting, the optimiser runs the steps of the inputs before they are joined


def _check_alike(name: str, first: Collection[str], other: Collection[str]) -> None:
    if set(first) != set(other):
        raise ValueError(
            f"{name} needs datasets with the same columns, not {list(first)} and {list(other)}; use project or rename"
        )


class Merge(Step):
    """Ends `interleave`. The inputs must agree on the columns that later steps use, and need not on others."""

    def __init__(self, label: str, known: tuple[str, ...] | None, request: Request) -> None:
        self.label, self.known, self.used, self.kept = label, known, request.columns, request.columns_to_read
        self.names_columns = self.used is None and known is None

    def check(self, inputs: Sequence[Collection[str]]) -> None:
        for names in inputs:
            if self.used is None:
                _check_alike(self.label, self.known or inputs[0], names)
            checks.present(self.used, names)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        (column,) = (own.compact() for own in branches_in(chunk).values())
        parts, rows = [column.parts[number] for number in column.places], list(column.places.values())
        self.check([part.columns for part in parts])
        names = dict.fromkeys(itertools.chain(self.known or (), *(part.columns for part in parts)))
        merged = chunk.holding({n: _merged(n, parts, rows) for n in names if self.kept is None or n in self.kept})
        originals = [part.originals for part in parts if part.originals is not None]
        return merged.with_originals(interleaved(originals, rows)) if originals else merged


def _merged(name: str, parts: list[Chunk], rows: list[Array]) -> Column:
    columns = [part.columns.get(name) or NullColumn(len(part)) for part in parts]
    return columns[0] if len(columns) == 1 else interleaved(columns, rows)


class Joining(Node):
    reads, joins, keeps_rows = NO_COLUMNS, True, True

    def __init__(self, name: str, sources: Sequence[Node], **arguments: Any) -> None:
        super().__init__(name, *sources, **arguments)
        known = [source.columns for source in sources if source.columns]
        for columns in known:
            if set(columns).isdisjoint(known[0]):  # no later project could mend that
                _check_alike(name, known[0], columns)
        self.disagrees = any(set(own) != set(known[0]) for own in known) or any(map(_disagrees, sources))
        self.columns = known[0] if known and not self.disagrees else None

    def ask(self, request: Request) -> Request:
        return super().ask(request) if request.graph.rules.narrows_joined_inputs else request.anew(needs=NO_COLUMNS)

    def steps(self, request: Request) -> Sequence[Step]:
        merge = Merge(self.name, self.columns, request)
        merge.check([source.columns for source in request.graph.inputs[self] if source.columns])
        return [merge]

    def branches(self, context: Context) -> list[Context]:
        """A dataset that stands twice among the inputs gets another order and other draws the second time."""
        return [context.input(number, salt=number) for number in range(len(context.request.graph.inputs[self]))]

    def length(self, context: Context) -> int | None:
        sizes = [branch.length() for branch in self.branches(context)]
        return None if None in sizes else sum(size or 0 for size in sizes)


def _disagrees(node: Node) -> bool:
    return isinstance(node, Joining) and node.disagrees


class Concat(Joining):
    count_follows = True

    class Checkpoint(NamedTuple):
        branch: int = 0
        position: Position = START

    def __init__(self, sources: Sequence[Node]) -> None:
        super().__init__("concat", sources)
        self.nesting = 1 + max(source.nesting - isinstance(source, Concat) for source in sources)
        self.indexed = all(source.indexed for source in sources)
        numbered = all(source.indexed or source.filtered_index for source in sources)
        self.filtered_index = numbered and not self.indexed and self.nesting <= _DEEPEST_FILTERS

    def flat_inputs(self, rules: Rules) -> Sequence[Node]:
        """`a + b + c + ...` is one operator, and not a deep tree; a `prefetch` of some of them goes to each."""
        flat: list[Node] = []
        waiting: list[tuple[Node, int]] = [(self, 0)]
        while waiting:
            node, ahead = inner, inner_ahead = waiting.pop()
            while isinstance(inner, Prefetch) and rules.sees_through_prefetch:
                inner_ahead, inner = inner.size, inner.input
            if isinstance(inner, Concat):
                waiting += [(source, inner_ahead) for source in reversed(inner.inputs)]
            else:
                flat.append(Prefetch(node, ahead) if ahead else node)
        return flat

    def access(self, context: Context) -> RandomAccess:
        parts = [branch.access() for branch in self.branches(context)]
        starts = offsets_of(np.array([part.size for part in parts]))

        def at(numbers: Array, salt: int) -> Chunk:
            which = np.searchsorted(starts, numbers, "right") - 1
            rows, places = numbers - starts[which], places_of(which)
            return interleave({n: parts[n].at(rows[own], combine(salt, n)) for n, own in places.items()}, which, places)

        return RandomAccess(int(starts[-1]), at)

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        for number, branch in list(enumerate(self.branches(context)))[checkpoint.branch :]:
            for chunk in branch.open(checkpoint.position if number == checkpoint.branch else START):
                rows = interleave({number: chunk}, np.full(len(chunk), number))
                yield rows.positioned(self.Checkpoint(number, chunk.position))
