"""`fill_null` and `drop_null`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Dense, Ragged, dtype_of
from pipeflow.columns.base import Column, OutputFormat, offsets_of
from pipeflow.columns.build import from_cells
from pipeflow.columns.casting import fitted
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.joining import concat, fill_gaps, interleaved, with_nulls
from pipeflow.columns.memory import Array
from pipeflow.columns.mixed import Mixed
from pipeflow.columns.nested import Nullable, Struct, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import Strings
from pipeflow.ops.rows.nodes import FilterNode, MapNode
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.step import NO_COLUMNS, Step, column_set
from pipeflow.plan.protocol.task import Task


def has_nulls(column: Column) -> Array:
    """For each row, whether it is null, or holds a null or NaN anywhere inside."""
    if isinstance(column, Mixed):
        return column.gathered([has_nulls(part) for part in column.parts])
    if isinstance(column, Nullable | Tensors):
        return column.nulls() if getattr(column, "viewed_as", None) else column.nulls() | has_nulls(column.inner)
    if isinstance(column, Struct):
        return np.logical_or.reduce([has_nulls(child) for child in column.children])  # type: ignore[no-any-return]
    if isinstance(column, Ragged):
        return np.diff(offsets_of(has_nulls(column.flat()))[offsets_of(column.lengths)]) > 0
    return _has_nan(column) if (dtype := dtype_of(column)) is not None and dtype.kind in "fcMm" else column.nulls()


def _has_nan(column: Column) -> Array:
    if isinstance(column, Dense):
        return np.isnan(column.array).any(tuple(range(1, column.array.ndim)))  # type: ignore[return-value]
    return np.array([np.isnan(cell).any() for cell in column.cells(OutputFormat.NUMPY)], bool)


def filled(name: str, column: Column, value: Any) -> Column:
    if not has_nulls(column).any():
        return column
    if isinstance(column, Mixed):
        return interleaved([filled(name, part, value) for part in column.parts], column.rows_of_parts())
    if isinstance(column.inner if isinstance(column, Nullable) else column, Struct):
        return _filled_fields(name, column, value)
    if isinstance(column, Tensors):
        return Tensors(filled(name, column.inner, value), column.viewed_as)
    if isinstance(column, Ragged):
        whole_lists = isinstance(value, list | np.ndarray)
        return column if whole_lists else column.of(filled(name, column.flat(), value), column.lengths, column.marks)
    return _filled_cells(name, column, value)


def _filled_fields(name: str, column: Any, value: Any) -> Column:
    if isinstance(column, Nullable):  # the fields of a null are null
        valid, present = column.valid, column.inner.take(np.flatnonzero(column.valid))
        column = present.with_each(lambda child: with_nulls(child, valid))
    fields = zip(column.layout.fields, column.children, strict=True)
    values = value if isinstance(value, Mapping) else dict.fromkeys(column.layout.fields, value)
    return Struct(column.layout, [filled(f"{name}.{f}", c, values[f]) if f in values else c for f, c in fields])


def _filled_cells(name: str, column: Column, value: Any) -> Column:
    inner, missing = column.inner if isinstance(column, Nullable) else column, column.nulls()
    dtype, what = dtype_of(inner), f"the value of fill_null for {name!r}"
    if isinstance(inner, Strings) and not isinstance(value, str | bytes):
        raise TypeError(f"{what} must be a string, not {value!r}")
    if dtype is not None and inner is column:
        return _without_nan(column, fitted(what, value, dtype))
    if not isinstance(value, list | np.ndarray) and _has_axes(inner):
        raise ValueError(f"column {name!r} has whole lists missing, so {what} must be a list, such as []")
    kept, value = inner.take(np.flatnonzero(~missing)), value if dtype is None else fitted(what, value, dtype)
    return fill_gaps(concat([kept, from_cells([value])])).take(np.where(missing, len(kept), np.cumsum(~missing) - 1))


def _has_axes(column: Column) -> bool:
    return not isinstance(column, NullColumn) and (shapes := column.shapes()) is not None and shapes.shape[1] > 0


def _without_nan(column: Column, value: Any) -> Column:
    if isinstance(column, Dense):
        return Dense(np.where(np.isnan(column.array), value, column.array))
    return from_cells([np.where(np.isnan(cell), value, cell) for cell in column.cells(OutputFormat.NUMPY)])


class Fill(Step):
    label, needs_types = "fill_null", True

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self.reads = self.writes = frozenset(values)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            mended = {name: filled(name, part.columns[name], value) for name, value in self.values.items()}
            return part.holding(part.columns | mended)

        checks.present(self.values, chunk.columns)
        return task.on_rows(chunk, work)


class Drop(Step):
    label, writes, resizes = "drop_null", NO_COLUMNS, True

    def __init__(self, names: tuple[str, ...] | None) -> None:
        self.names, self.reads = names, column_set(names)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        checks.present(self.names, chunk.columns)
        found = np.logical_or.reduce([has_nulls(chunk.columns[name]) for name in self.names or chunk.columns])
        return chunk.take(np.flatnonzero(~found)) if found.any() else chunk


def fill_null(source: Node, values: Mapping[str, Any]) -> Node:
    if not isinstance(values, Mapping):
        raise TypeError(f"values must map column names to values, such as {{'age': 0}}, not {values!r}")
    names = checks.names("values", values)
    checks.present(names, source.columns)
    return MapNode("fill_null", source, Fill(dict(values)), values=dict(values))


def drop_null(source: Node, names: tuple[str, ...] | None) -> Node:
    checks.present(names, source.columns)
    return FilterNode("drop_null", source, Drop(names), columns=names)
