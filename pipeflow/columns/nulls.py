"""Cells that do not show their column's type: `None` and `[]`."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.arrays import Arrays, Dense, Ragged, marks_of
from pipeflow.columns.base import Column, Concat, OutputFormat
from pipeflow.columns.lists import EmptyList
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Nullable, Tensors
from pipeflow.columns.objects import Objects, Strings


class NullColumn(Column):
    """Only `None`, or only `[]`. Such gaps stay untyped until a step needs them in an array."""

    __slots__ = ("count", "lender", "lists")

    def __init__(self, count: int, lists: bool = False, lender: Column | None = None) -> None:
        self.count, self.lists, self.lender = count, lists, lender

    def __len__(self) -> int:
        return self.count

    def cell_type(self) -> Hashable:
        return "[]" if self.lists else None

    def take(self, indices: Array) -> "NullColumn":
        return NullColumn(len(indices), self.lists, self.lender)

    def slice(self, start: int, stop: int) -> "NullColumn":
        return NullColumn(min(stop, self.count) - start, self.lists, self.lender)

    def untyped(self) -> Column:
        return Dense(np.empty((self.count, 0))) if self.lists else Objects.of([None] * self.count)

    def borrowing(self, lender: Column) -> "NullColumn":
        """The same gaps, which are handed out in the type of another column's cells."""
        return NullColumn(self.count, self.lists, lender)

    def each(self, form: OutputFormat) -> Iterable[Any]:
        typed = self if self.lender is None else self.like(self.lender)
        cells = (self.untyped() if typed is self else typed).each(form)
        if self.lists and form is OutputFormat.FUNCTION:
            return (cell.view(EmptyList) if isinstance(cell, np.ndarray) else cell for cell in cells)
        return cells

    def row_bytes(self) -> Array:
        return np.zeros(self.count, np.int64)

    def shapes(self) -> Array | None:
        return self.untyped().shapes()

    def nulls(self) -> Array:
        return np.full(self.count, not self.lists)

    def like(self, example: Column) -> Column:
        """These cells in the type of `example`, which has a row at least; unchanged if that type has no such cells."""
        if isinstance(example, Nullable):
            return self.like(example.inner)
        if self.lists:
            return self._empty_lists_like(example)
        if isinstance(example, Objects | Strings):
            return self.untyped()
        return Nullable(example.take(np.zeros(self.count, np.int64)), np.zeros(self.count, bool))

    def _empty_lists_like(self, example: Column) -> Column:
        if isinstance(example, Tensors):
            inner = self._empty_lists_like(example.inner)
            return self if inner is self else Tensors(inner, example.viewed_as)
        if isinstance(example, Ragged):
            values = example.values.take(np.zeros(0, np.int64))
        elif isinstance(example, Arrays):
            values = Dense(example.arrays[0][:0].copy())
        elif isinstance(example, Dense) and example.array.ndim > 1:
            values = Dense(example.array[0, :0].copy())
        elif isinstance(example, Objects) and list in map(type, example.items):
            return Objects.of([[] for _ in range(self.count)])
        else:
            return self
        return Ragged.of(values, np.zeros(self.count, np.int64), marks_of(example))

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        return NullColumn(sum(map(len, parts)), parts[0].lists)
