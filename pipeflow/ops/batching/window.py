"""`window`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Dense
from pipeflow.columns.base import Column, OutputFormat, counting_within, offsets_of, spans
from pipeflow.columns.chunk import START, Chunk, Position, join
from pipeflow.columns.joining import concat
from pipeflow.columns.memory import Array
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import object_array
from pipeflow.ops.batching.collate import Stack
from pipeflow.ops.order.keys import key_columns, key_pass
from pipeflow.ops.rows.kernels import Kernels
from pipeflow.ops.sources.table import Table
from pipeflow.plan.protocol.branches import as_rows
from pipeflow.plan.protocol.context import Context, Purpose, RandomAccess
from pipeflow.plan.protocol.graph import inputs_first
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import remainder
from pipeflow.plan.protocol.request import Request

_BYTES_AT_ONCE = 2**22


class Window(Node):
    groups = True

    class Checkpoint(NamedTuple):
        position: Position = START  # of the first row of a window
        delivered: int = 0  # 1 if that window has gone out

    def __init__(self, source: Node, size: int, step: int, by: str | None) -> None:
        checks.present(by and [by], source.columns)
        super().__init__("window", source, size=size, step=step, by=by)
        self.size, self.stride, self.by = size, step, by
        self.indexed, self.count_follows = source.indexed, by is None
        self.rows_each *= size
        self.step, self._memo = Stack("window"), Memo()

    def uses_index(self, request: Request) -> bool:
        """By index, a row is made anew for each window that holds it. That is only cheap if it is merely read."""
        if not self.indexed or self.stride >= self.size or request.numbers_only or self.reshuffled:
            return self.indexed
        earlier = inputs_first(self.input, lambda node: () if isinstance(node, Table) else node.inputs)
        return not any(node.step and (node.step.calls_user or isinstance(node.step, Kernels)) for node in earlier)

    def _windows_in(self, rows: Any) -> Any:
        return np.maximum(0, (rows - self.size) // self.stride + 1)

    def _group_starts(self, context: Context, rows: int) -> Array | None:
        """Of an indexed input, with the end as the last entry. None if `len` would have to call a user's function."""
        if self.by is None:
            return np.array([0, rows])
        if self.input.reshuffled:
            raise ValueError("window(by=...) needs each group's rows together; shuffle after it, not before")
        if rows not in self._memo.values:
            with key_pass(context, self.input, self.by) as side:
                if context.purpose >= Purpose.LEN and side.calls_user():
                    return None
                self._memo.get(rows, lambda: _changes(concat([NullColumn(0), *key_columns(side, self.by or "")])))
        starts: Array = self._memo.values[rows]
        return starts

    def at_hand(self) -> bool:
        return self.by is None or bool(self._memo.values)

    def length(self, context: Context) -> int | None:
        rows = None if self.by and not self.indexed else context.input().length()
        starts = None if rows is None else self._group_starts(context, rows)
        return None if starts is None else int(self._windows_in(np.diff(starts)).sum())

    def _first_rows(self, context: Context, rows: int) -> tuple[int, Callable[[Array], Array]]:
        """The number of windows, and a function from their numbers to their first rows."""
        starts = self._group_starts(context, rows)
        assert starts is not None
        firsts = offsets_of(self._windows_in(np.diff(starts)))

        def first_rows(numbers: Array) -> Array:
            groups = np.searchsorted(firsts, numbers, "right") - 1
            return np.asarray(starts[groups] + (numbers - firsts[groups]) * self.stride)

        return int(firsts[-1]), first_rows

    def access(self, context: Context) -> RandomAccess:
        source = context.input().access()
        count, first_rows = self._first_rows(context, source.size)

        def at(numbers: Array, salt: int) -> Chunk:
            sizes = np.full(len(numbers), self.size)
            return as_rows(source.at(spans(first_rows(numbers), sizes), salt)).grouped(sizes)

        return RandomAccess(count, at)

    def open(self, context: Context, position: Position) -> Iterator[Chunk]:
        if self.indexed and not context.request.by_index and position.checkpoint is None and position.offset:
            first_rows = self._first_rows(context, context.input().length() or 0)[1]
            position = Position(self.Checkpoint(Position(None, int(first_rows(np.array(position.offset))))))
        return super().open(context, position)

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        rest: list[Chunk] = []
        delivered = checkpoint.delivered
        for chunk in context.input().open(checkpoint.position):
            checks.present(self.by and [self.by], chunk.columns)
            rows = join([*rest, chunk])
            groups = _changes(rows.columns[self.by]) if self.by else np.array([0, len(rows)])
            counts = self._windows_in(np.diff(groups))
            starts = np.repeat(groups[:-1], counts) + counting_within(counts) * self.stride
            most = max(1, _BYTES_AT_ONCE * len(rows) // (self.size * (rows.nbytes() + rows.ids.nbytes)))
            for first in range(delivered, len(starts), most):
                sizes = np.full(len(starts[first : first + most]), self.size)
                windows = rows.take(spans(starts[first : first + most], sizes)).grouped(sizes)
                yield windows.positioned(self.Checkpoint(rows.position, delivered), first - delivered)
            rest = [remainder(rows, chunk, int(starts[-1] if counts[-1] else groups[-2]))]
            delivered = 1 if counts[-1] else delivered * (len(counts) == 1)


def _changes(column: Column) -> Array:
    """0, the rows whose value differs from the one before, and the end."""
    values = column.array if isinstance(column, Dense) else object_array(column.cells(OutputFormat.PYTHON))
    differs = (values[1:] != values[:-1]) & ((values[1:] == values[1:]) | (values[:-1] == values[:-1]))
    changed = differs.any(tuple(range(1, differs.ndim)))
    return np.concatenate([[0], np.flatnonzero(changed) + 1, [len(values)]])
