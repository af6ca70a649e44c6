"""`flat_map`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pipeflow.columns.base import Column, OutputFormat, spans
from pipeflow.columns.build import concat
from pipeflow.columns.chunk import KEY, START, Chunk, Position, derived_ids
from pipeflow.columns.rows import as_tuples, unlike_names
from pipeflow.ops.rows.stepwise import name_of
from pipeflow.ops.sources.memory import InMemory
from pipeflow.plan.protocol.node import Context, Flow, Graph, Node
from pipeflow.plan.protocol.task import Failure
from pipeflow.randomness.current import Calls
from pipeflow.runtime.run import Run
from pipeflow.runtime.scheduler import force
from pipeflow.runtime.sizing import rows_to_pull

_FEW_ROWS = 512

Content = tuple[Mapping[str, Column], int, Position]  # some rows of an inner dataset, their count and their position


class FlatMap(Node):
    """`node_of` turns what the function returns into a node, or raises.

    An checkpoint is the position of a parent row, the position in its dataset, and how many rows came before that.
    """

    def __init__(self, source: Node, function: Callable[..., Any], node_of: Callable[[Any], Node]) -> None:
        super().__init__("flat_map", source, function=name_of(function))
        self.function, self.node_of = function, node_of
        self.columns, self.batched = None, 0

    def identity(self) -> Any:
        return None

    def needs_steady_tasks(self) -> bool:
        return True

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        position, inner_position, made = checkpoint or (None, START, 0)
        rows = force(self.input_flow(context, position), context.run)
        return Flow(self._chunks(context, rows, inner_position, made))

    def _chunks(self, context: Context, rows: Iterator[Chunk], position: Position, made: int) -> Iterator[Chunk]:
        run, node_id, held = context.run, context.id_of(self), _Held()
        for parents in rows:
            done: list[None] = []
            calls = Calls(parents.keys, node_id, done, run.frozen)
            try:
                for cells in as_tuples(parents.columns, OutputFormat.FUNCTION):
                    with calls:
                        node = self.node_of(self.function(*cells))
                    for columns, count, at in _contents(node, run, parents.ids.item(len(done), KEY), position):
                        if held.add(columns, count, len(done), at, made):
                            yield held.release(parents)
                        made += count
                    position, made = START, 0
                    done.append(None)
            except Exception as error:
                yield from [held.release(parents)] if held.rows else []
                label = f"flat_map({name_of(self.function)})"
                raise run.explain(Failure.of(error, label, parents.ids[len(done)], node_id))  # noqa: B904
            yield from [held.release(parents)] if held.rows else []


def _contents(node: Node, run: Run, seed: int, position: Position) -> Iterable[Content]:
    if isinstance(node, InMemory) and node.size is not None and node.size <= _FEW_ROWS and position == START:
        return [(node.make(), node.size, START)] if node.size else []  # a pass would cost more than its rows
    inner = run.nested(Graph(node), seed=seed)
    return (
        (chunk.columns, chunk.rows, chunk.position) for chunk in force(node.open(Context.of(inner), position), inner)
    )


class _Held:
    """Small parts that wait to be joined, more of them as the pass goes on."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}
        self._parts: list[Mapping[str, Column]] = []
        self._numbers: list[int] = []  # for each part: its parent, the rows made of that so far, and its own rows
        self._first_position = START
        self.rows, self._enough, self._released = 0, 1, 0

    def add(self, columns: Mapping[str, Column], count: int, parent: int, position: Position, made: int) -> bool:
        """Whether there are enough rows to release."""
        if not self._parts:
            self._first_position, self._names = position, self._names or dict.fromkeys(columns)
        if columns.keys() != self._names.keys():
            raise unlike_names(list(columns), list(self._names))
        self._parts.append(columns)
        self._numbers += parent, made, count
        self.rows += count
        return self.rows >= self._enough

    def release(self, parents: Chunk) -> Chunk:
        numbers, made, counts = np.array(self._numbers).reshape(-1, 3).T
        checkpoint = parents.position_after(self._numbers[0]), self._first_position, self._numbers[1]
        columns = {name: concat([part[name] for part in self._parts]).copy() for name in self._names}
        chunk = Chunk(columns, derived_ids(parents.ids[numbers.repeat(counts)], spans(made, counts)), (checkpoint, 0))
        self._parts, self._numbers, self.rows, self._released = [], [], 0, self._released + chunk.rows
        self._enough = min(rows_to_pull(chunk, self._released), _FEW_ROWS)
        return chunk
