"""Tensors that are kept as objects, since their class, attributes or strides matter."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.base import Column, Concat, OutputFormat
from pipeflow.columns.cells import snapshot, tensor_as_array
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Tensors
from pipeflow.columns.tensor_parts import is_subclassed, without_class

Builder = Callable[[Sequence[Any]], Column]


class TensorObjects(Tensors):
    """Tensors of one class and dtype. Functions and loops get the objects; built-in steps see `inner`, their values."""

    def __init__(self, items: list[Any], build: Builder) -> None:
        """`build` makes a column of arrays."""
        self.items, self._build = items, build

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorObjects, (self.items, self._build)

    @functools.cached_property
    def inner(self) -> Column:  # type: ignore[override]
        return self._build([tensor_as_array(without_class(item))[0] for item in self.items])

    @functools.cached_property
    def viewed_as(self) -> str | None:  # type: ignore[override]
        return tensor_as_array(without_class(self.items[0]))[1] if self.items else None

    @property
    def subclassed(self) -> bool:
        return bool(self.items) and is_subclassed(self.items[0])

    def __len__(self) -> int:
        return len(self.items)

    def cell_type(self) -> Hashable:
        return "tensor objects", *(part for item in self.items[:1] for part in (id(type(item)), item.dtype))

    def take(self, indices: Array) -> "TensorObjects":
        return TensorObjects([snapshot(self.items[index]) for index in indices.tolist()], self._build)

    def slice(self, start: int, stop: int) -> "TensorObjects":
        return TensorObjects(self.items[start:stop], self._build)

    def copy(self) -> "TensorObjects":
        return self.take(np.arange(len(self)))

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return super().each(form) if form in (OutputFormat.PYTHON, OutputFormat.NUMPY) else self.items

    def runs(self, bounds: list[int], form: OutputFormat) -> Iterable[Any]:
        """One stacked tensor could not hold the attributes of each."""
        return Column.runs(self, bounds, form) if self.subclassed else super().runs(bounds, form)

    def row_bytes(self) -> Array:
        return np.array([item.nbytes for item in self.items], np.int64)

    def nbytes(self) -> int:
        return sum(item.nbytes for item in self.items)

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        return TensorObjects([item for part in parts for item in part.items], parts[0]._build)


def holds_subclass(column: Column) -> bool:
    return isinstance(column, TensorObjects) and column.subclassed
