"""What a `ColumnBuilder` collects: sequences of like cells, held in a form that is quick to turn into a column."""

import dataclasses
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.arrays import Dense, Ragged
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.lists import ListArray
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Layout, Tensors


@dataclasses.dataclass(slots=True)
class Fields:
    """Dicts or tuples of one layout, as one sequence for each field."""

    layout: Layout
    fields: dict[Any, Any]

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))

    def __getitem__(self, index: int | slice) -> Any:
        chosen = {name: cells[index] for name, cells in self.fields.items()}
        return Fields(self.layout, chosen) if isinstance(index, slice) else self.layout.build(list(chosen.values()))

    def __iter__(self) -> Iterator[Any]:
        return self.layout.build_all(list(self.fields.values()))


@dataclasses.dataclass(slots=True)
class Packed:
    """Arrays of one dtype, as their bytes. They differ at most in their first axis."""

    items: list[bytes]
    dtype: np.dtype[Any]
    trailing: tuple[int, ...]
    marks: int = 0

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Packed(self.items[index], self.dtype, self.trailing, self.marks)
        values = Packed([self.items[index]], self.dtype, self.trailing).values()
        return values.view(ListArray) if self.marks else values

    def values(self) -> Array:
        return np.frombuffer(bytearray().join(self.items), self.dtype).reshape(-1, *self.trailing)

    def column(self) -> Column:
        values, count = self.values(), len(self.items)
        if operator.countOf(map(len, self.items), len(self.items[0])) == count:
            return Dense(values.reshape(count, len(values) // count, *self.trailing), self.marks)
        lengths = np.fromiter(map(len, self.items), np.int64, count) // values[:1].nbytes
        return Ragged.of(Dense(values), lengths, self.marks)


@dataclasses.dataclass(slots=True)
class PackedTensors:
    """`viewed_as` is that of `Tensors`. Those with no axis are packed as vectors of one value."""

    arrays: Packed
    viewed_as: str | None
    scalars: bool

    def __len__(self) -> int:
        return len(self.arrays)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return PackedTensors(self.arrays[index], self.viewed_as, self.scalars)
        return _cell_at(self, index)

    def column(self) -> Column:
        return Tensors(Dense(self.arrays.values()) if self.scalars else self.arrays.column(), self.viewed_as)


@dataclasses.dataclass(slots=True)
class Stacked:
    """Large arrays or tensors of one shape, copied into the first rows of a block. `rows` has one entry for each."""

    block: Column
    rows: list[None]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Stacked(self.block.slice(*index.indices(len(self))[:2]), self.rows[index])
        return _cell_at(self, index)

    def column(self) -> Column:
        return self.block.slice(0, len(self))


@dataclasses.dataclass(slots=True)
class Lists:
    """Lists, as one list of all their items and the place where each ends."""

    items: list[Any]
    ends: list[int]
    start: int = 0

    @classmethod
    def of(cls, lists: Sequence[list[Any]]) -> "Lists":
        if isinstance(lists, Lists):
            return lists
        return cls(list(itertools.chain.from_iterable(lists)), list(itertools.accumulate(map(len, lists))))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int | slice) -> Any:
        first = (index.start or 0) if isinstance(index, slice) else index
        start = self.ends[first - 1] if first else self.start
        if isinstance(index, slice):
            return Lists(self.items, self.ends[index], start)
        return self.items[start : self.ends[index]]

    def __iter__(self) -> Iterator[list[Any]]:
        return (self.items[start:end] for start, end in itertools.pairwise([self.start, *self.ends]))

    def flat(self) -> list[Any]:
        return self.items[self.start : self.ends[-1]] if self.start or self.ends[-1] < len(self.items) else self.items

    def lengths(self) -> Array:
        return np.diff(np.fromiter(self.ends, np.int64, len(self.ends)), prepend=self.start)


def _cell_at(cells: PackedTensors | Stacked, index: int) -> Any:
    if index >= len(cells):  # which ends a loop over them
        raise IndexError(index)
    return cells[index : index + 1].column().cells(OutputFormat.FUNCTION)[0]


def specimens(cells: Sequence[Any]) -> Sequence[Any]:
    """Enough of the cells to show every type and layout among them."""
    return [cells[0]] if isinstance(cells, Fields | Packed | PackedTensors | Stacked) else cells


def field_of(cells: Sequence[Any], key: Any) -> Sequence[Any]:
    if isinstance(cells, Fields):
        field: Sequence[Any] = cells.fields[key]
        return field
    return [cell[key] for cell in cells]


def transposed(cells: Sequence[Any]) -> list[Sequence[Any]]:
    """`zip(*cells)` would make an iterator for each, and wake the garbage collector."""
    return [field_of(cells, index) for index in range(len(cells[0]))]
