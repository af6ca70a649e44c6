"""Columns that wrap other columns: structures, tensors and nulls."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from pipeflow.columns.base import Column, Concat, OutputFormat
from pipeflow.columns.dicts import dicts
from pipeflow.columns.memory import Array


class Layout(NamedTuple):
    """The type and field names of a dict, tuple, named tuple or dataclass."""

    kind: type
    fields: tuple[Any, ...]

    @classmethod
    def of(cls, cell: Any) -> "Layout | None":
        if isinstance(cell, Mapping):
            return cls(type(cell), tuple(cell))
        if isinstance(cell, tuple):
            return cls(tuple if _is_shape(cell) else type(cell), tuple(range(len(cell))))
        if dataclasses.is_dataclass(cell) and not isinstance(cell, type):
            return cls(type(cell), tuple(field.name for field in dataclasses.fields(cell)))
        return None

    def read(self, cells: Sequence[Any], field: Any) -> list[Any]:
        if issubclass(self.kind, Mapping | tuple):
            return [cell[field] for cell in cells]
        return [getattr(cell, field) for cell in cells]

    def values(self, cell: Any) -> list[Any]:
        return [self.read([cell], field)[0] for field in self.fields]

    def build_all(self, fields: Sequence[Iterable[Any]]) -> Iterator[Any]:
        if self.kind is dict:
            return dicts(self.fields, fields)
        return zip(*fields, strict=True) if self.kind is tuple else map(self.build, zip(*fields, strict=True))

    def build(self, values: Sequence[Any]) -> Any:
        if issubclass(self.kind, tuple):
            try:
                return tuple.__new__(self.kind, values)
            except TypeError:  # a class written in C, such as what `torch.max` returns
                return self.kind(values)
        named = dict(zip(self.fields, values, strict=True))
        if self.kind is dict:
            return named
        if issubclass(self.kind, Mapping):
            try:
                return self.kind(named)  # type: ignore[call-arg]
            except TypeError:  # such as a defaultdict
                return named
        cell = object.__new__(self.kind)  # `__post_init__` was written for one row, not for a batch
        for field, value in named.items():
            object.__setattr__(cell, field, value)
        return cell

    def rebuild(self, cell: Any, values: Sequence[Any]) -> Any:
        """Like `build`, but it keeps what else a cell holds, such as the offsets of a tokeniser's `BatchEncoding`."""
        if self.kind is not dict and isinstance(cell, dict | collections.UserDict):
            with contextlib.suppress(Exception):  # it may be frozen
                rebuilt = copy.copy(cell)
                for field, value in zip(self.fields, values, strict=True):
                    rebuilt[field] = value
                return rebuilt
        rebuilt = self.build(values)
        if type(rebuilt) is self.kind and dataclasses.is_dataclass(cell) and hasattr(cell, "__dict__"):
            vars(rebuilt).update(vars(cell) | vars(rebuilt))
        return rebuilt


def _is_shape(cell: Any) -> bool:
    """A `torch.Size` can hold only integers, so it counts as a plain tuple where its entries are batched."""
    return type(cell).__name__ == "Size" and type(cell).__module__ == "torch"


def map_leaves(function: Callable[[Any], Any], cell: Any, is_leaf: Callable[[Any], bool] = _is_shape) -> Any:
    """The same nest of lists and structures, around new leaves."""
    if type(cell) is list:
        return [map_leaves(function, item, is_leaf) for item in cell]
    if (layout := Layout.of(cell)) and not (is_leaf(cell) or _is_shape(cell)):
        return layout.rebuild(cell, [map_leaves(function, value, is_leaf) for value in layout.values(cell)])
    return function(cell)


class Struct(Column):
    """Cells of one layout, held as one column for each field. There is at least one."""

    __slots__ = ("children", "layout")

    def __init__(self, layout: Layout, children: list[Column]) -> None:
        self.layout, self.children = layout, children

    def __len__(self) -> int:
        return len(self.children[0])

    def cell_type(self) -> Hashable:
        return self.layout.kind, frozenset(self.layout.fields)

    def child(self, field: Any) -> Column:
        return self.children[self.layout.fields.index(field)]

    def with_each(self, function: Callable[[Column], Column]) -> "Struct":
        return Struct(self.layout, [function(child) for child in self.children])

    def take(self, indices: Array) -> "Struct":
        return self.with_each(lambda child: child.take(indices))

    def slice(self, start: int, stop: int) -> "Struct":
        return self.with_each(lambda child: child.slice(start, stop))

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return self.layout.build_all([child.each(form) for child in self.children])

    def runs(self, bounds: list[int], form: OutputFormat) -> Iterable[Any]:
        return self.layout.build_all([child.runs(bounds, form) for child in self.children])

    def row_bytes(self) -> Array:
        total: Array = np.sum([child.row_bytes() for child in self.children], axis=0)
        return total

    def nbytes(self) -> int:
        return sum(child.nbytes() for child in self.children)

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        layout = parts[0].layout
        fields = [part.children if part.layout == layout else map(part.child, layout.fields) for part in parts]
        return Struct(layout, [concat(field) for field in zip(*fields, strict=True)])


class Tensors(Column):
    """Cells that came as torch tensors, and reach functions as tensors again.

    `viewed_as` names a dtype that NumPy lacks, such as bfloat16, whose bits `inner` holds as integers.
    """

    __slots__ = ("inner", "viewed_as")

    def __init__(self, inner: Column, viewed_as: str | None) -> None:
        self.inner, self.viewed_as = inner, viewed_as

    def __len__(self) -> int:
        return len(self.inner)

    def cell_type(self) -> Hashable:
        return "tensor", self.viewed_as

    def with_each(self, function: Callable[[Column], Column]) -> "Tensors":
        return Tensors(function(self.inner), self.viewed_as)

    def take(self, indices: Array) -> "Tensors":
        return Tensors(self.inner.take(indices), self.viewed_as)

    def slice(self, start: int, stop: int) -> "Tensors":
        return Tensors(self.inner.slice(start, stop), self.viewed_as)

    def _export(self, read: Callable[[OutputFormat], Iterable[Any]], form: OutputFormat) -> Iterable[Any]:
        if self.viewed_as is None:
            return read(OutputFormat.TORCH if form is OutputFormat.FUNCTION else form)
        import torch

        dtype = getattr(torch, self.viewed_as)

        def finish(bits: Any) -> Any:
            tensor = bits.view(dtype)
            if form is OutputFormat.NUMPY:
                return tensor.float().numpy()
            return tensor.tolist() if form is OutputFormat.PYTHON else tensor

        return (map_leaves(finish, cell) for cell in read(form if form is OutputFormat.PINNED else OutputFormat.TORCH))

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return self._export(self.inner.each, form)

    def runs(self, bounds: list[int], form: OutputFormat) -> Iterable[Any]:
        return self._export(lambda inner_form: self.inner.runs(bounds, inner_form), form)

    def row_bytes(self) -> Array:
        return self.inner.row_bytes()

    def nbytes(self) -> int:
        return self.inner.nbytes()

    def shapes(self) -> Array | None:
        return self.inner.shapes()

    def nulls(self) -> Array:
        return self.inner.nulls()

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        return Tensors(concat([part.inner for part in parts]), parts[0].viewed_as)


class Nullable(Column):
    """A column with nulls whose type is known. `inner` holds some filler where `valid` is false."""

    __slots__ = ("inner", "valid")

    def __init__(self, inner: Column, valid: Array) -> None:
        self.inner, self.valid = inner, valid

    @staticmethod
    def of(inner: Column, valid: Array) -> Column:
        return inner if valid.all() else Nullable(inner, valid)

    @staticmethod
    def around(column: Column) -> "Nullable":
        return column if isinstance(column, Nullable) else Nullable(column, np.ones(len(column), bool))

    def __len__(self) -> int:
        return len(self.valid)

    def cell_type(self) -> Hashable:
        return self.inner.cell_type()

    def with_each(self, function: Callable[[Column], Column]) -> "Nullable":
        return Nullable(function(self.inner), self.valid)

    def take(self, indices: Array) -> Column:
        return self.of(self.inner.take(indices), self.valid[indices])

    def slice(self, start: int, stop: int) -> Column:
        return self.of(self.inner.slice(start, stop), self.valid[start:stop])

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return [cell if valid else None for cell, valid in zip(self.inner.cells(form), self.valid, strict=True)]

    def runs(self, bounds: list[int], form: OutputFormat) -> Iterable[Any]:
        parts = map(self.slice, bounds, bounds[1:])
        return [part.cells(form) if isinstance(part, Nullable) else part.whole(form) for part in parts]

    def row_bytes(self) -> Array:
        sizes: Array = self.inner.row_bytes() * self.valid
        return sizes

    def nulls(self) -> Array:
        return ~self.valid | self.inner.nulls()

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column:
        return Nullable(concat([part.inner for part in parts]), np.concatenate([part.valid for part in parts]))
