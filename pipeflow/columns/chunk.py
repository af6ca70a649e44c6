"""Chunks: the runs of rows that pass from operator to operator."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.base import Column, offsets_of, spans
from pipeflow.columns.joining import concat
from pipeflow.columns.memory import Array
from pipeflow.columns.nulls import NullColumn
from pipeflow.randomness.keys import GOLDEN, scramble


class Position(NamedTuple):
    """Where an element is in a pass: restart its operator at `checkpoint`, then pass over `offset` elements."""

    checkpoint: Any = None  # of the operator's own making; None is its start
    offset: int = 0
    types: Mapping[str, Any] | None = None  # what a `TypeHistory` had learned by then


START = Position()

# The columns of `Chunk.ids`.
KEY = 0  # seeds the row's random draws; new in every epoch and for every occurrence
PLACE = 1  # the source's node id in the high half, the fragment of that source in the low half
ROW = 2  # the row's number in that fragment
PART = 3  # tells apart rows that were made from one source row


def new_ids(rows: Array, node_id: int, fragment: int | Array, salt: int | Array) -> Array:
    ids = memory.empty((len(rows), 4), np.uint64)
    ids[:, ROW], ids[:, PLACE], ids[:, PART] = rows, node_id << 32 | fragment, 0
    ids[:, KEY] = ids[:, ROW] * np.uint64(GOLDEN) + np.asarray(salt, np.uint64)
    return ids


def derived_ids(parents: Array, occurrences: Array) -> Array:
    """Ids for rows made from other rows: one parent for each new row, and which of its offspring that row is."""
    ids = parents.copy()
    marks = scramble(occurrences + 1, 0)
    ids[:, KEY], ids[:, PART] = scramble(ids[:, KEY], marks), scramble(ids[:, PART], marks)
    return ids


@dataclasses.dataclass(slots=True, eq=False)
class Chunk:
    """Named columns of equal length, with ids for each row.

    With `bounds`, the rows are grouped into batches that are not yet collated, each with an integer label.
    A chunk's *elements* are those batches, or else its rows: `len`, `take` and `slice` count elements.
    """

    columns: dict[str, Column]
    ids: Array
    position: Position = START
    stride: int = 1  # how far `position` moves for each element; 0 once a filter has dropped some
    bounds: Array | None = None
    labels: Array | None = None
    measures: Array | None = None  # an integer for each row, for the operator that arranges rows by it
    originals: Column | None = None  # the objects that a Python source returned, if a later step is to get those

    def __len__(self) -> int:
        return len(self.ids) if self.bounds is None else len(self.bounds) - 1

    @property
    def rows(self) -> int:
        return len(self.ids)

    @property
    def keys(self) -> Array:
        return self.ids[:, KEY]

    def position_after(self, elements: int) -> Position:
        checkpoint, offset, types = self.position
        return Position(checkpoint, offset + elements * self.stride, types) if elements else self.position

    def at(self, position: Position, stride: int = 1) -> "Chunk":
        return Chunk(self.columns, self.ids, position, stride, self.bounds, self.labels, self.measures, self.originals)

    def positioned(self, checkpoint: Any, offset: int = 0) -> "Chunk":
        """The same rows, which an operator makes again if it restarts at `checkpoint` and drops `offset` elements."""
        return self.at(Position(checkpoint, offset))

    def holding(self, columns: dict[str, Column]) -> "Chunk":
        return Chunk(
            columns, self.ids, self.position, self.stride, self.bounds, self.labels, self.measures, self.originals
        )

    def measured(self, measures: Array | None) -> "Chunk":
        return Chunk(
            self.columns, self.ids, self.position, self.stride, self.bounds, self.labels, measures, self.originals
        )

    def with_originals(self, originals: Column | None) -> "Chunk":
        return Chunk(
            self.columns, self.ids, self.position, self.stride, self.bounds, self.labels, self.measures, originals
        )

    def grouped(self, sizes: Array, labels: Array | None = None) -> "Chunk":
        labels = np.zeros(len(sizes), np.int64) if labels is None else labels
        return Chunk(
            self.columns, self.ids, self.position, self.stride, offsets_of(sizes), labels, None, self.originals
        )

    def ungrouped(self) -> "Chunk":
        return Chunk(self.columns, self.ids, self.position, self.stride, originals=self.originals)

    def collated(self, columns: dict[str, Column]) -> "Chunk":
        """A chunk with one cell for each batch, known by the batch's first row."""
        return Chunk(columns, self.element_ids(), self.position, self.stride)

    def element_ids(self) -> Array:
        return self.ids if self.bounds is None else self.ids[self.bounds[:-1]]

    def take(self, indices: Array) -> "Chunk":
        if self.bounds is not None and self.labels is not None:
            sizes = np.diff(self.bounds)[indices]
            return self.ungrouped().take(spans(self.bounds[indices], sizes)).grouped(sizes, self.labels[indices])
        columns = {name: column.take(indices) for name, column in self.columns.items()}
        measures = None if self.measures is None else self.measures.take(indices)
        originals = None if self.originals is None else self.originals.take(indices)
        return Chunk(columns, self.ids.take(indices, 0), self.position, self.stride, None, None, measures, originals)

    def slice(self, start: int, stop: int) -> "Chunk":
        count = len(self)
        if start == 0 and stop >= count:
            return self
        stop, position, bounds, labels = min(stop, count), self.position_after(start), None, None
        if self.bounds is not None and self.labels is not None:
            bounds, labels = self.bounds[start : stop + 1] - self.bounds[start], self.labels[start:stop]
            start, stop = int(self.bounds[start]), int(self.bounds[stop])
        columns = {name: column.slice(start, stop) for name, column in self.columns.items()}
        measures = None if self.measures is None else self.measures[start:stop]
        originals = None if self.originals is None else self.originals.slice(start, stop)
        return Chunk(columns, self.ids[start:stop], position, self.stride, bounds, labels, measures, originals)

    def elements_within(self, rows: int) -> int:
        """How many elements lie wholly within the first rows."""
        return rows if self.bounds is None else int(np.searchsorted(self.bounds, rows, "right")) - 1

    def nbytes(self) -> int:
        size = sum(column.nbytes() for column in self.columns.values())
        return size if self.originals is None else size + self.originals.nbytes()

    def element_bytes(self) -> Array:
        sizes = np.zeros(self.rows, np.int64)
        for column in self.columns.values() if self.originals is None else [self.originals]:
            sizes += column.row_bytes()
        return sizes if self.bounds is None else np.diff(offsets_of(sizes)[self.bounds])


def join(chunks: Sequence[Chunk]) -> Chunk:
    """The chunks as one, at the position of the first. A column that some lack is null there."""
    parts = [chunk for chunk in chunks if len(chunk)] or [chunks[0]]
    if len(parts) == 1:
        return parts[0]
    first, ids = parts[0], np.concatenate([part.ids for part in parts])
    joined = Chunk(_joined_columns(parts), ids, first.position, first.stride)
    if first.originals is not None:
        joined.originals = concat(list(map(operator.attrgetter("originals"), parts)))
    if first.bounds is not None:
        labels = np.concatenate(list(map(operator.attrgetter("labels"), parts)))
        return joined.grouped(np.concatenate(list(map(sizes_of, parts))), labels)
    return joined if first.measures is None else joined.measured(np.concatenate(list(map(measures_of, parts))))


def _joined_columns(parts: list[Chunk]) -> dict[str, Column]:
    names = dict.fromkeys(name for part in parts for name in part.columns)
    return {name: concat([part.columns.get(name, NullColumn(part.rows)) for part in parts]) for name in names}


def sizes_of(grouped: Chunk) -> Array:
    assert grouped.bounds is not None
    return grouped.bounds[1:] - grouped.bounds[:-1]


def measures_of(measured: Chunk) -> Array:
    assert measured.measures is not None
    return measured.measures
