"""`flat_map` and `unbatch`: many rows from one."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.base import Column, Form, counting_within, spans
from pipeflow.columns.build import concat
from pipeflow.columns.chunk import KEY, START, Chunk, Position, derived_ids
from pipeflow.columns.memory import Array
from pipeflow.columns.rows import as_tuples, unlike_names
from pipeflow.columns.stacking import unstack_all
from pipeflow.engine import run as runs
from pipeflow.engine.force import force
from pipeflow.engine.node import Context, Flow, Graph, Node
from pipeflow.engine.run import Run
from pipeflow.engine.step import Failure, Step, Task
from pipeflow.ops.memory import InMemory
from pipeflow.ops.stepwise import Sifting, name_of
from pipeflow.randomness.current import Calls

_FEW_ROWS = 512


class FlatMap(Node):
    """`node_of` turns what the function returns into a node, or raises."""

    def __init__(self, source: Node, function: Callable[..., Any], node_of: Callable[[Any], Node]) -> None:
        super().__init__("flat_map", source, function=name_of(function))
        self.function, self.node_of = function, node_of
        self.columns, self.batched = None, 0

    def identity(self) -> Any:
        return None

    def needs_steady_tasks(self) -> bool:
        return True

    def stream(self, context: Context, anchor: Any) -> Flow:
        position, inner_position, made = anchor or (None, START, 0)
        rows = force(self.input_flow(context, position), context.run)
        return Flow(_gathered(self._parts(context, rows, inner_position, made)))

    def _parts(self, context: Context, rows: Iterator[Chunk], position: Position, made: int) -> Iterator["_Part"]:
        run, names = context.run, None
        for chunk in rows:
            for number, cells in enumerate(as_tuples(chunk.columns, Form.FUNCTION)):
                ids = chunk.ids[number]
                try:
                    with Calls(chunk.keys[number:], context.id_of(self), (), run.frozen):
                        node = self.node_of(self.function(*cells))
                    for columns, count, at in _contents(node, run, ids.item(KEY), position):
                        names = names or dict.fromkeys(columns)
                        if columns.keys() != names.keys():
                            raise unlike_names(list(columns), list(names))
                        anchor = chunk.position_after(number), at, made
                        yield _Part({name: columns[name] for name in names}, count, ids, anchor)
                        made += count
                except Exception as error:
                    label = f"flat_map({name_of(self.function)})"
                    raise run.explain(Failure.of(error, label, ids, context.id_of(self)))  # noqa: B904
                position, made = START, 0


class _Part(NamedTuple):
    columns: Mapping[str, Column]
    rows: int
    parent: Array
    anchor: tuple[Position, Position, int]  # of the parent, within its dataset, and the rows made of it so far


def _contents(
    node: Node, run: Run, seed: int, position: Position
) -> Iterator[tuple[Mapping[str, Column], int, Position]]:
    if isinstance(node, InMemory) and node.size is not None and node.size <= _FEW_ROWS and position == START:
        yield from [(node.make(), node.size, START)] if node.size else []  # a pass would cost more than its rows
        return
    inner = run.nested(Graph(node), seed=seed)
    for chunk in force(node.open(Context.of(inner), position), inner):
        yield chunk.columns, chunk.rows, chunk.position


def _gathered(parts: Iterator[_Part]) -> Iterator[Chunk]:
    """Joins small parts, more of them as the pass goes on."""
    held: list[_Part] = []
    rows, enough = 0, 1
    try:
        for part in parts:
            held.append(part)
            if (rows := rows + part.rows) >= enough:
                chunk, held = _joined(held), []
                rows, enough = (
                    0,
                    min(4 * enough, runs.tuning.caller_rows, runs.tuning.task_bytes * rows // max(1, chunk.nbytes())),
                )
                yield chunk
    except Exception:
        yield from [_joined(held)] if held else []
        raise
    yield from [_joined(held)] if held else []


def _joined(parts: list[_Part]) -> Chunk:
    counts, made = np.array([(part.rows, part.anchor[2]) for part in parts]).T
    ids = derived_ids(np.array([part.parent for part in parts]).repeat(counts, 0), spans(made, counts))
    columns = {name: concat([part.columns[name] for part in parts]).copy() for name in parts[0].columns}
    return Chunk(columns, ids, (parts[0].anchor, 0))


class TakeApart(Step):
    label = "unbatch"

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            columns, sizes = unstack_all(part.columns)
            return Chunk(columns, derived_ids(part.ids.repeat(sizes, 0), counting_within(sizes)))

        return task.on_elements(chunk, work)


def unbatch(source: Node) -> Node:
    if not source.batch_first:
        raise ValueError("unbatch needs the rows along axis 0, which time_major and packed batches do not have")
    node = Sifting("unbatch", source, TakeApart(), None)
    node.batched, node.drops_remainder = max(0, source.batched - 1), False
    return node
