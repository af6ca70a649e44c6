"""`flat_map` and `unbatch`: many rows from one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pipeflow.columns.base import Form, spans
from pipeflow.columns.chunk import KEY, START, Chunk, derived_ids
from pipeflow.columns.rows import as_tuples, unlike_names
from pipeflow.columns.stacking import unstack_all
from pipeflow.engine.force import force
from pipeflow.engine.node import Context, Flow, Graph, Node
from pipeflow.engine.step import Step, Task
from pipeflow.ops.stepwise import Sifting, name_of


class FlatMap(Node):
    """`node_of` turns what the function returns into a node, or raises."""

    def __init__(self, source: Node, function: Callable[..., Any], node_of: Callable[[Any], Node]) -> None:
        super().__init__("flat_map", source, function=name_of(function))
        self.function, self.node_of = function, node_of
        self.columns, self.batched = None, 0

    def identity(self) -> Any:
        return None

    def stream(self, context: Context, anchor: Any) -> Flow:
        position, inner_position, made = anchor or (None, START, 0)
        rows = force(self.input_flow(context, position), context.run)
        return Flow(self._chunks(context, rows, inner_position, made))

    def _chunks(self, context: Context, rows: Iterator[Chunk], inner_position: Any, made: int) -> Iterator[Chunk]:
        names: list[str] = []
        for chunk in rows:
            for number, cells in enumerate(as_tuples(chunk.columns, Form.FUNCTION)):
                row = chunk.slice(number, number + 1)
                for inner in self._expand(context, row, cells, inner_position, names):
                    ids = derived_ids(row.ids.repeat(inner.rows, 0), np.arange(made, made + inner.rows))
                    yield Chunk(
                        {name: inner.columns[name] for name in names}, ids, ((row.position, inner.position, made), 0)
                    )
                    made += inner.rows
                inner_position, made = START, 0

    def _expand(self, context: Context, row: Chunk, cells: Any, position: Any, names: list[str]) -> Iterator[Chunk]:
        run, task = context.run, context.run.task()
        task.node_id, task.label = context.id_of(self), f"flat_map({name_of(self.function)})"
        _, nodes = task.call_each(lambda cells: self.node_of(self.function(*cells)), row, [[cells]])
        try:
            for node in nodes:
                inner_run = run.nested(Graph(node), seed=row.ids.item(0, KEY))
                for inner in force(node.open(Context.of(inner_run), position), inner_run):
                    names[:] = names or inner.columns
                    if inner.columns.keys() != set(names):
                        raise unlike_names(list(inner.columns), names)
                    yield inner
        except Exception as error:
            task.report(error, row.ids[0], skip=False)
        if task.failure:
            raise run.explain(task.failure)


class TakeApart(Step):
    label = "unbatch"

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            columns, sizes = unstack_all(part.columns)
            return Chunk(columns, derived_ids(part.ids.repeat(sizes, 0), spans(np.zeros_like(sizes), sizes)))

        return task.on_elements(chunk, work)


def unbatch(source: Node) -> Node:
    if not source.batch_first:
        raise ValueError("unbatch needs the rows along axis 0, which time_major and packed batches do not have")
    node = Sifting("unbatch", source, TakeApart(), None)
    node.batched, node.drops_remainder = max(0, source.batched - 1), False
    return node
