"""`pack`: sequences joined into rows of one length."""

import bisect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import FROM_LISTS, Dense, Ragged, array_views, dtype_of, marks_of, with_marks
from pipeflow.columns.base import NUMERIC, Column, counting_within, offsets_of, spans
from pipeflow.columns.casting import fitted
from pipeflow.columns.chunk import START, Chunk, Position, derived_ids, join, measures_of
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Tensors
from pipeflow.columns.stacking import lengths_along, unify
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import ChunkReader, remainder
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task

ADDED = ("segment_ids", "position_ids")
_ROWS_IN_POOL = 256


def _check_columns(packed: tuple[str, ...], present: Any) -> None:
    checks.present(packed, present)
    if others := [name for name in present or () if name not in packed]:
        raise ValueError(f"pack would lose the columns {others}; pack them too, or use project({list(packed)}) first")


class MeasureSequences(Step):
    label, measures, needs_types = "pack", True, True

    def __init__(self, names: tuple[str, ...], longest: int | None) -> None:
        self.names, self.longest = names, longest

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        _check_columns(self.names, chunk.columns)
        return task.on_elements(chunk, self._measure)

    def _measure(self, chunk: Chunk, _: int) -> Chunk:
        lengths, *others = (lengths_along(name, chunk.columns[name]) for name in self.names)
        for name, other in zip(self.names[1:], others, strict=True):
            if not np.array_equal(lengths, other):
                raise ValueError(f"column {self.names[0]!r} has {lengths[0]} entries where {name!r} has {other[0]}")
        if self.longest and lengths.max() > self.longest:
            raise ValueError(
                f"a sequence of length {lengths.max()} is over length={self.longest}; truncate it, or use split=True"
            )
        return chunk.measured(lengths)


class Pack(Node):
    class Checkpoint(NamedTuple):
        position: Position = START
        used: int = 0  # how much of the sequence there went into earlier rows

    def __init__(self, source: Node, names: tuple[str, ...], length: int, split: bool, pad_value: Any) -> None:
        _check_columns(names, source.columns)
        checks.names("columns, with the two that pack adds,", names + ADDED)
        super().__init__("pack", source, columns=names, length=length, split=split, pad_value=pad_value)
        self.names, self.width, self.split, self.columns = names, length, split, names + ADDED
        self.fills = dict(pad_value) if isinstance(pad_value, Mapping) else dict.fromkeys(names, pad_value)
        checks.present(self.fills, names)
        self.measure, self.flat_map = MeasureSequences(names, None if split else length), None

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        chunks = context.input().open(checkpoint.position)
        return (
            self._in_order(chunks, checkpoint.used)
            if self.split
            else self._best_fit(ChunkReader(chunks, checkpoint.position))
        )

    def _in_order(self, chunks: Iterator[Chunk], used: int) -> Iterator[Chunk]:
        rest: list[Chunk] = []
        for chunk in chunks:
            sequences = join([*rest, chunk])
            ends = np.cumsum(measures_of(sequences))
            stop = used + int(max(0, ends[-1] - used)) // self.width * self.width
            if stop > used:
                yield self._cut(sequences, used, stop).positioned(self.Checkpoint(sequences.position, used))
            first = int(np.searchsorted(ends, stop, "right"))
            rest, used = [remainder(sequences, chunk, first)], stop - int(ends[first - 1] if first else 0)
        if rest and (stop := int(measures_of(rest[0]).sum())) > used:
            yield self._cut(rest[0], used, stop).positioned(self.Checkpoint(rest[0].position, used))

    def _cut(self, sequences: Chunk, start: int, stop: int) -> Chunk:
        """Rows from the tokens between `start` and `stop`, counted over all the sequences."""
        offsets = offsets_of(measures_of(sequences))
        edges = np.union1d(offsets[(start < offsets) & (offsets < stop)], np.arange(start, stop, self.width))
        owners = np.searchsorted(offsets, edges, "right") - 1
        return self._rows(
            sequences, owners, edges - offsets[owners], np.diff(edges, append=stop), (edges - start) // self.width
        )

    def _best_fit(self, reader: ChunkReader) -> Iterator[Chunk]:
        while reader.ready():
            checkpoint, budget = self.Checkpoint(reader.position), _ROWS_IN_POOL * self.width
            sequences = reader.take(budget, budget, measures_of)
            lengths = measures_of(sequences)
            if lengths.any():
                owners, rows = _fit(lengths, self.width)
                yield self._rows(sequences, owners, np.zeros_like(owners), lengths[owners], rows).positioned(checkpoint)

    def _rows(self, sequences: Chunk, owners: Array, skips: Array, lengths: Array, rows: Array) -> Chunk:
        """Segment i is `lengths[i]` tokens of sequence `owners[i]`, from `skips[i]` on, in the row `rows[i]`."""
        counts = np.bincount(rows)
        firsts = offsets_of(counts)[:-1]
        slots = spans(np.arange(len(counts)) * self.width, np.add.reduceat(lengths, firsts))
        positions = counting_within(lengths)

        def laid_out(values: Array, fill: Any) -> Dense:
            if len(values) < len(counts) * self.width:
                tokens, values = values, np.full((len(counts) * self.width, *values.shape[1:]), fill, values.dtype)
                values[slots] = tokens
            return Dense(values.reshape(len(counts), self.width, *values.shape[1:]))

        def packed(name: str, column: Column) -> Column:
            if isinstance(column, Tensors):
                return Tensors(packed(name, column.inner), column.viewed_as)
            starts, values = _tokens(name, column)
            fill = fitted(f"pad_value for {name!r}", self.fills.get(name, 0), values.dtype)
            tokens = values.take(np.repeat(starts[owners] + skips, lengths) + positions, 0)
            return with_marks(laid_out(tokens, fill), marks_of(column) & FROM_LISTS)

        columns = {name: packed(name, unify(name, sequences.columns[name])) for name in self.names}
        columns[ADDED[0]] = laid_out(np.repeat(spans(np.ones_like(counts), counts), lengths), 0)
        columns[ADDED[1]] = laid_out(positions, 0)
        return Chunk(columns, derived_ids(sequences.ids[owners[firsts]], skips[firsts]))


def _tokens(name: str, column: Column) -> tuple[Array, Array]:
    """Where each sequence starts, and the array that holds them all."""
    dtype, views = dtype_of(column), None
    if isinstance(column, Ragged) and isinstance(column.values, Dense):
        return column.starts, column.values.array
    if dtype is None or dtype.kind not in NUMERIC or (views := array_views(column)) is None:
        raise TypeError(
            f"column {name!r} must hold sequences of numbers, without nulls, to be packed; tokenize it first"
        )
    return offsets_of(np.array([len(view) for view in views]))[:-1], np.concatenate(views)


def _fit(lengths: Array, width: int) -> tuple[Array, Array]:
    """Best fit, longest first. Returns sequences in the order of their rows, and the row of each."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    gaps: list[int] = []  # sorted
    openers: list[int] = []  # for each gap, the first sequence of its row, which stands for that row
    rows = []
    for sequence, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        at = bisect.bisect_left(gaps, length)
        gap, row = (gaps.pop(at), openers.pop(at)) if at < len(gaps) else (width, sequence)
        rows.append(row)
        if gap > length:
            at = bisect.bisect_left(gaps, gap - length)
            gaps.insert(at, gap - length)
            openers.insert(at, row)
    numbers = np.unique(rows, return_inverse=True)[1]  # in the openers' order, which is random after a shuffle
    arranged = np.lexsort((order, numbers))
    return order[arranged], numbers[arranged]
