"""Cells that do not show their column's type: nulls and empty lists."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.arrays import Arrays, Dense, Ragged
from pipeflow.columns.base import Column, Concat, OutputFormat
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Nullable, Tensors
from pipeflow.columns.objects import Objects, Strings


class NullColumn(Column):
    """Only nulls, or only empty lists. It takes a type from the first typed column that it meets."""

    __slots__ = ("count", "lists")

    def __init__(self, count: int, lists: bool = False) -> None:
        self.count, self.lists = count, lists

    def __len__(self) -> int:
        return self.count

    def take(self, indices: Array) -> "NullColumn":
        return NullColumn(len(indices), self.lists)

    def slice(self, start: int, stop: int) -> "NullColumn":
        return NullColumn(min(stop, self.count) - start, self.lists)

    def untyped(self) -> Column:
        return Dense(np.empty((self.count, 0))) if self.lists else Objects.of([None] * self.count)

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return self.untyped().each(form)

    def row_bytes(self) -> Array:
        return np.zeros(self.count, np.int64)

    def shapes(self) -> Array | None:
        return self.untyped().shapes()

    def nulls(self) -> Array:
        return np.full(self.count, not self.lists)

    def like(self, example: Column) -> Column | None:
        """These cells in the type of `example`, which has a row at least. None if that type has no such cells."""
        if isinstance(example, Nullable):
            return self.like(example.inner)
        return self._empty_lists_like(example) if self.lists else self._nulls_like(example)

    def _empty_lists_like(self, example: Column) -> Column | None:
        if isinstance(example, Tensors):
            inner = self._empty_lists_like(example.inner)
            return None if inner is None else Tensors(inner, example.viewed_as)
        if isinstance(example, Ragged):
            values = example.values.take(np.zeros(0, np.int64))
        elif isinstance(example, Arrays):
            values = Dense(example.arrays[0][:0].copy())
        elif isinstance(example, Dense) and example.array.ndim > 1:
            values = Dense(example.array[0, :0].copy())
        elif isinstance(example, Objects) and type(example.items[0]) is list:
            return Objects.of([[] for _ in range(self.count)])
        else:
            return None
        return Ragged.of(values, np.zeros(self.count, np.int64))

    def _nulls_like(self, example: Column) -> Column:
        if isinstance(example, Objects | Strings):
            return self.untyped()
        if isinstance(example, Dense) and example.array.ndim == 1 and example.array.dtype.kind in "fcMm":
            dtype = example.array.dtype
            return Dense(np.full(self.count, "NaT" if dtype.kind in "Mm" else np.nan, dtype))
        return Nullable(example.take(np.zeros(self.count, np.int64)), np.zeros(self.count, bool))

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        if len({part.lists for part in parts}) == 1:
            return NullColumn(sum(map(len, parts)), parts[0].lists)
        valid = np.repeat([part.lists for part in parts], [len(part) for part in parts])
        return Nullable(NullColumn(len(valid), lists=True), valid)
