"""Indexed sources whose columns are in memory, or mapped into it."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.arrays import Dense
from pipeflow.columns.base import Column, Concat
from pipeflow.columns.chunk import ROW, Chunk, new_ids
from pipeflow.columns.memory import Array
from pipeflow.columns.objects import Strings
from pipeflow.io.format import if_present
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Columns, Step, column_set
from pipeflow.plan.protocol.task import Task


class IndexedSource(Node):
    """A source that can read any row by number. Its chunks hold only those numbers, and its step reads the rows."""

    indexed = True

    def size_of(self, context: Context) -> int:
        raise NotImplementedError

    def length(self, context: Context) -> int | None:
        return self.size_of(context)

    def access(self, context: Context) -> RandomAccess:
        def at(rows: Array, salt: int) -> Chunk:
            return Chunk({}, new_ids(rows, context.node_id, 0, context.seed(salt)))

        return RandomAccess(self.size_of(context), at)


class Table(IndexedSource):
    """`load` is called on first use."""

    loads_by_column = False

    def __init__(self, name: str, *inputs: Node, **arguments: Any) -> None:
        super().__init__(name, *inputs, **arguments)
        self.tables, self.row_sizes = Memo(), Memo()  # by the columns that were loaded; by the name of a column

    def load(self, context: Context) -> Mapping[str, Column]:
        raise NotImplementedError

    def at_hand(self) -> bool:
        return bool(self.tables.values)

    def steps(self, request: Request) -> Sequence[Step]:
        return [Read(self, None, column_set(self.columns))]

    def size_of(self, context: Context) -> int:
        table = self.loaded(context.columns)
        if table is None:
            table = self.tables.get(context.columns if self.loads_by_column else None, lambda: self.load(context))
        return len(next(iter(table.values()), ()))

    def loaded(self, wanted: Columns) -> Mapping[str, Column] | None:
        """The wanted columns, or all if one is missing, so that the error about that can list them."""
        for held, table in list(self.tables.values.items()):
            if held is None or (wanted is not None and wanted <= held):  # type: ignore[operator]
                names = if_present(wanted, table)
                return table if names is None else {name: column for name, column in table.items() if name in names}
        return None


class Unread(Column):
    """Holds the place of a column until its rows are read."""

    def __len__(self) -> int:
        return 0

    def take(self, indices: Array) -> Column:
        return self

    def slice(self, start: int, stop: int) -> Column:
        return self

    def row_bytes(self) -> Array:
        return np.zeros(1, np.int64)

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        return parts[0]


class Read(Step):
    """Of the `wanted` columns of a table, gathers those that it `writes` and that are still unread."""

    place, reads = Place.MAIN_PROCESS, NO_COLUMNS

    def __init__(self, source: Table, wanted: Columns, writes: Columns, counted: bool = True) -> None:
        self.label, self.source, self.wanted, self.writes, self.counted = source.name, source, wanted, writes, counted
        self._table: Mapping[str, Column] | None = None
        self._row_bytes: float | None = None

    @property
    def table(self) -> Mapping[str, Column]:
        """The source has loaded it by the time that there are row numbers to read."""
        self._table = self._table or self.source.loaded(self.wanted)
        return self._table or {}

    def of(self, wanted: frozenset[str]) -> "Read":
        return Read(self.source, wanted, wanted if self.writes and wanted <= self.writes else None)

    def split(self, names: frozenset[str]) -> tuple[Step, Step | None]:
        if self.writes is None:
            return Read(self.source, self.wanted, names, False), self
        if self.writes <= names:
            return self, None
        now = Read(self.source, self.wanted, self.writes & names, False)
        return now, Read(self.source, self.wanted, self.writes - names, self.counted)

    def bytes_read_per_row(self) -> float:
        if self._row_bytes is None:
            self._row_bytes = sum(
                self._mean_size(name) for name in self.table if self.writes is None or name in self.writes
            )
        return self._row_bytes

    def _mean_size(self, name: str) -> float:
        return self.source.row_sizes.get(name, lambda: self.table[name].nbytes() / max(1, len(self.table[name])))

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        rows = chunk.ids[:, ROW].astype(np.int64)
        columns = dict(chunk.columns or dict.fromkeys(self.table, Unread()))
        for name, column in columns.items():
            if isinstance(column, Unread) and (self.writes is None or name in self.writes):
                columns[name] = self._gather(name, rows, task)
        return chunk.holding(columns)

    def _gather(self, name: str, rows: Array, task: Task) -> Column:
        """The task was sized for rows of the mean size, and these may be far larger."""
        column = self.table[name]
        if isinstance(column, Strings):  # the one kind that varies in size and is copied by `take`
            largest = self.source.row_sizes.get((name, max), lambda: column.row_bytes().max())
            if largest * len(rows) > (task.limit_bytes or np.inf):
                task.reserve(int((column.offsets()[rows + 1] - column.offsets()[rows]).sum()))
        taken = column.take(rows)
        if not isinstance(taken, Dense | Strings):
            task.reserve(taken.nbytes())
        return taken
