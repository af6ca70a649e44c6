"""`flat_map`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.arrays import RAGGED, Arrays, Ragged
from pipeflow.columns.base import Column, OutputFormat, spans
from pipeflow.columns.chunk import KEY, START, Chunk, Position, derived_ids
from pipeflow.columns.joining import concat
from pipeflow.columns.rows import as_tuples, check_same_names
from pipeflow.ops.rows.nodes import name_of
from pipeflow.ops.sources.memory import InMemory
from pipeflow.plan.protocol import tuning
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.graph import Graph, inputs_first
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.step import NO_COLUMNS
from pipeflow.plan.protocol.task import Failure
from pipeflow.randomness.current import Calls

_FEW_ROWS = 512

Content = tuple[Mapping[str, Column], int, Position]  # some rows of an inner dataset, their count and their position


class FlatMap(Node):
    """`node_of` turns what the function returns into a node, or raises."""

    class Checkpoint(NamedTuple):
        parent: Position = START
        inner: Position = START  # in the parent row's dataset
        made: int = 0  # the rows of that dataset before it

    def __init__(self, source: Node, function: Callable[..., Any], node_of: Callable[[Any], Node]) -> None:
        super().__init__("flat_map", source, function=name_of(function))
        self.function, self.node_of, self.columns, self.batched, self.flat_map = function, node_of, None, 0, self
        # Only a pass can find these out.
        self.made_batches = self.made_full_batches = self.made_odd_batches = False

    def identity(self) -> Any:
        return None

    def calls_user(self) -> bool:
        return True

    def needs_calling_thread(self, graph: Graph) -> bool:
        return True

    def needs_steady_tasks(self) -> bool:
        return True

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        task, held = context.task(f"flat_map({name_of(self.function)})"), _HeldRows()
        _, position, made = checkpoint
        for parents in context.input().open(checkpoint.parent):
            done: list[None] = []
            calls = Calls(parents.keys, task.node_id, done, task.frozen)
            try:
                for cells in as_tuples(parents.columns, OutputFormat.FUNCTION):
                    with calls:
                        node = self.node_of(self.function(*cells))
                    for columns, count, at in self._contents(node, context, parents.ids.item(len(done), KEY), position):
                        if held.add(columns, count, len(done), at, made):
                            yield held.release(parents)
                        made += count
                    position, made = START, 0
                    done.append(None)
            except Exception as error:
                yield from [held.release(parents)] if held.rows else []
                raise context.explain(Failure.of(error, task.label, parents.ids[len(done)], task.node_id))  # noqa: B904
            yield from [held.release(parents)] if held.rows else []

    def _contents(self, node: Node, context: Context, seed: int, position: Position) -> Iterable[Content]:
        if isinstance(node, InMemory) and node.size is not None and node.size <= _FEW_ROWS and position == START:
            # A pass would cost more than these rows. They are copied now, since the function may reuse their arrays.
            return [({name: rows.copy() for name, rows in node.make().items()}, node.size, START)] if node.size else []
        for check in context.request.checks:
            check(node)
        return self._inner_chunks(node, context.inner_pass(node, seed, position))

    def _inner_chunks(self, node: Node, chunks: Iterator[Chunk]) -> Iterator[Content]:
        for chunk in chunks:
            if node.batched or (node.flat_map and node.flat_map.made_batches):
                self.made_batches = True
                self.made_full_batches |= node.drops_remainder
                self.made_odd_batches |= not has_rows_first(node)
            yield chunk.columns, chunk.rows, chunk.position


def has_rows_first(node: Node) -> bool:
    """Whether its batches surely have their rows on axis 0, which a user's function over batches could change."""
    earlier = inputs_first(node, lambda own: own.inputs if own.batched or own.flat_map not in (None, own) else ())
    return all(map(_keeps_rows_first, earlier))


def _keeps_rows_first(node: Node) -> bool:
    if isinstance(node, FlatMap):
        return not node.made_odd_batches
    changes = node.step is not None and node.step.calls_user and node.step.writes != NO_COLUMNS
    return not (node.batched or node.flat_map) or (node.batch_first and not changes)


class _HeldRows:
    """Small parts that wait to be joined, more of them as the pass goes on."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}
        self._parts: list[Mapping[str, Column]] = []
        self._numbers: list[int] = []  # for each part: its parent, the rows made of that so far, and its own rows
        self._first_position = START
        self.rows, self._bytes, self._enough, self._released = 0, 0, 1, 0

    def add(self, columns: Mapping[str, Column], count: int, parent: int, position: Position, made: int) -> bool:
        """Whether there are enough rows to release."""
        if not self._parts:
            self._first_position, self._names = position, self._names or dict.fromkeys(columns)
        if columns.keys() != self._names.keys():
            check_same_names(columns, self._names)
        self._parts.append(columns)
        self._numbers += parent, made, count
        self.rows += count
        for column in columns.values():
            self._bytes += column.nbytes()
        return self.rows >= self._enough or self._bytes > tuning.current.task_limit_bytes

    def release(self, parents: Chunk) -> Chunk:
        numbers, made, counts = np.array(self._numbers).reshape(-1, 3).T
        checkpoint = FlatMap.Checkpoint(
            parents.position_after(self._numbers[0]), self._first_position, self._numbers[1]
        )
        columns = {name: concat([part[name] for part in self._parts]) for name in self._names}
        for column in columns.values():  # whether one small dataset was ragged says nothing of the others
            if isinstance(column, Ragged | Arrays):
                column.marks &= ~RAGGED
        chunk = Chunk(columns, derived_ids(parents.ids[numbers.repeat(counts)], spans(made, counts)))
        self._parts, self._numbers, self.rows, self._bytes, self._released = [], [], 0, 0, self._released + chunk.rows
        self._enough = min(tuning.rows_to_pull(chunk, self._released), _FEW_ROWS)
        return chunk.positioned(checkpoint)
