"""Indexed sources whose columns are in memory, or mapped into it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.base import Column, Concat, OutputFormat
from pipeflow.columns.chunk import ROW, Chunk, new_ids
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Context, Node, RandomAccess
from pipeflow.plan.protocol.placement import Place
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.keys import combine


class Unread(Column):
    """Holds the place of a column until its rows are read."""

    def __len__(self) -> int:
        return 0

    def take(self, indices: Array) -> Column:
        return self

    def slice(self, start: int, stop: int) -> Column:
        return self

    def each(self, form: OutputFormat) -> Iterable[Any]:
        raise AssertionError("a column is read before its cells are used")

    def row_bytes(self) -> Array:
        return np.zeros(1, np.int64)

    def nbytes(self) -> int:
        return 0

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        return parts[0]


class Read(Step):
    place = Place.NEAR_DATA

    def __init__(self, label: str, table: Mapping[str, Column], names: frozenset[str]) -> None:
        self.label, self.table = label, table
        self.writes = self.touches = self.names = names
        self._divisions = Memo()

    @functools.cached_property
    def row_bytes(self) -> float:  # type: ignore[override]
        return sum(self.table[name].nbytes() / max(1, len(self.table[name])) for name in self.names)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        rows = chunk.ids[:, ROW].astype(np.int64)
        columns = dict(chunk.columns or dict.fromkeys(self.table, Unread()))
        for name in self.names:
            columns[name] = self.table[name].take(rows)
        return chunk.holding(columns)

    def divide(self, names: frozenset[str]) -> tuple[Step, Step | None]:
        if self.names <= names:
            return self, None
        return self._divisions.get(
            names, lambda: (self._of(self.names & names, False), self._of(self.names - names, self.counted))
        )

    def _of(self, names: frozenset[str], counted: bool) -> "Read":
        part = Read(self.label, self.table, names)
        part.counted = counted
        return part


class IndexedSource(Node):
    """A source that can read any row by number."""

    indexed = True

    def reader(self, context: Context) -> tuple[int, Step]:
        """The number of rows, and the step that reads them."""
        raise NotImplementedError

    def length(self, context: Context) -> int | None:
        return self.reader(context)[0]

    def access(self, context: Context) -> RandomAccess:
        (size, step), node_id = self.reader(context), context.id_of(self)

        def at(rows: Array, salt: int) -> Chunk:
            return Chunk({}, new_ids(rows, node_id, 0, combine(context.run.seed, node_id, salt)))

        return RandomAccess(size, at, (context.owe(self, step),))


class Table(IndexedSource):
    """`load` is called on first use. Only the columns that later steps ask for are gathered."""

    reads_on = Place.NEAR_DATA

    def __init__(self, name: str, *inputs: Node, **arguments: Any) -> None:
        super().__init__(name, *inputs, **arguments)
        self.memo = Memo()

    def at_hand(self) -> bool:
        return bool(self.memo.values)

    def load(self, context: Context) -> Mapping[str, Column]:
        raise NotImplementedError

    def table(self, context: Context) -> Mapping[str, Column]:
        return self.memo.get("table", lambda: self.load(context))

    def reader(self, context: Context) -> tuple[int, Step]:
        wanted, table = context.hints.columns, self.table(context)
        if wanted is None or not wanted <= table.keys():  # a missing name is reported among all the columns
            wanted = frozenset(table)
        kept = {name: column for name, column in table.items() if name in wanted}
        step = self.memo.get(("read", wanted, id(table)), lambda: Read(self.name, kept, frozenset(kept)))
        return len(next(iter(table.values()), ())), step
