"""`window`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Dense
from pipeflow.columns.base import Column, OutputFormat, counting_within, offsets_of, spans
from pipeflow.columns.build import concat
from pipeflow.columns.chunk import Chunk, join
from pipeflow.columns.memory import Array
from pipeflow.columns.objects import object_array
from pipeflow.ops.batching.batch import ungrouped
from pipeflow.ops.batching.collate import Stack
from pipeflow.ops.order.scan import scan_column
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Context, Flow, Node, RandomAccess
from pipeflow.plan.protocol.reader import remainder
from pipeflow.plan.rewrites import divide
from pipeflow.runtime.scheduler import force

_BYTES_AT_ONCE = 2**22


class Window(Node):
    step: Stack

    def __init__(self, source: Node, size: int, step: int, by: str | None) -> None:
        checks.present(by and [by], source.columns)
        super().__init__("window", source, size=size, step=step, by=by)
        self.size, self.stride, self.by = size, step, by
        self.indexed, self.count_follows = source.indexed, by is None
        self.rows_each *= size
        self.step, self._memo = Stack("window"), Memo()

    def _windows_in(self, rows: Any) -> Any:
        return np.maximum(0, (rows - self.size) // self.stride + 1)

    def _group_starts(self, context: Context, rows: int) -> Array:
        """Of an indexed input, with the end as the last entry."""
        if self.by is None:
            return np.array([0, rows])

        def scan() -> Array:
            columns = list(scan_column(self.input, context, self.by or ""))
            return _changes(concat(columns)) if columns else np.zeros(2, np.int64)

        if self.input.reshuffled:
            raise ValueError("window(by=...) needs each group's rows together; shuffle after it, not before")
        return self._memo.get(rows, scan)

    def at_hand(self) -> bool:
        return self.by is None or bool(self._memo.values)

    def length(self, context: Context) -> int | None:
        rows = self.input_length(context)
        if rows is None or (self.by and not self.indexed):
            return None
        if self.by and context.run.passive and rows not in self._memo.values and self._needs_user_code(context):
            return None
        return int(self._windows_in(np.diff(self._group_starts(context, rows))).sum())

    def _needs_user_code(self, context: Context) -> bool:
        return any(debt.step.calls_user for debt in divide(self.input_access(context).owed, [self.by or ""])[0])

    def access(self, context: Context) -> RandomAccess:
        source = self.input_access(context)
        wrap, owed = ungrouped(source.owed, context, self)
        starts = self._group_starts(context, source.size)
        firsts = offsets_of(self._windows_in(np.diff(starts)))

        def at(numbers: Array, salt: int) -> Chunk:
            groups = np.searchsorted(firsts, numbers, "right") - 1
            sizes = np.full(len(numbers), self.size)
            rows = spans(starts[groups] + (numbers - firsts[groups]) * self.stride, sizes)
            return wrap(source.at(rows, salt)).grouped(sizes)

        return RandomAccess(int(firsts[-1]), at, (*owed, context.owe(self, self.step)))

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        position, delivered = checkpoint or (None, 0)
        chunks = force(self.input_flow(context, position), context.run)
        return Flow(self._slide(chunks, delivered), (context.owe(self, self.step),))

    def _slide(self, chunks: Iterator[Chunk], delivered: int) -> Iterator[Chunk]:
        """The rows kept back start at a window. `delivered` is 1 if that window has gone out."""
        rest: list[Chunk] = []
        for chunk in chunks:
            checks.present(self.by and [self.by], chunk.columns)
            rows = join([*rest, chunk])
            groups = _changes(rows.columns[self.by]) if self.by else np.array([0, len(rows)])
            counts = self._windows_in(np.diff(groups))
            starts = np.repeat(groups[:-1], counts) + counting_within(counts) * self.stride
            most = max(1, _BYTES_AT_ONCE * len(rows) // (self.size * (rows.nbytes() + rows.ids.nbytes)))
            for first in range(delivered, len(starts), most):
                sizes = np.full(len(starts[first : first + most]), self.size)
                windows = rows.take(spans(starts[first : first + most], sizes)).grouped(sizes)
                yield windows.positioned((rows.position, delivered), first - delivered)
            rest = [remainder(rows, chunk, int(starts[-1] if counts[-1] else groups[-2]))]
            delivered = 1 if counts[-1] else delivered * (len(counts) == 1)


def _changes(column: Column) -> Array:
    """0, the rows whose value differs from the one before, and the end."""
    values = column.array if isinstance(column, Dense) else object_array(column.cells(OutputFormat.PYTHON))
    differs = (values[1:] != values[:-1]) & ((values[1:] == values[1:]) | (values[:-1] == values[:-1]))
    changed = differs.any(tuple(range(1, differs.ndim)))
    return np.concatenate([[0], np.flatnonzero(changed) + 1, [len(values)]])
