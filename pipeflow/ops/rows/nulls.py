"""`fill_null` and `drop_null`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Dense, Ragged, dtype_of
from pipeflow.columns.base import Column, OutputFormat, offsets_of
from pipeflow.columns.build import concat, from_cells, with_nulls
from pipeflow.columns.casting import fitted
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Nullable, Struct, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import Strings
from pipeflow.ops.rows.stepwise import Owing, Sifting
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task


def holes(column: Column) -> Array:
    """The rows that are null, or hold a null or NaN anywhere inside."""
    found: Array = column.nulls()
    if isinstance(column, Nullable | Tensors):
        return found if getattr(column, "viewed_as", None) else found | holes(column.inner)
    if isinstance(column, Struct):
        return np.logical_or.reduce([holes(child) for child in column.children])  # type: ignore[no-any-return]
    if isinstance(column, Ragged):
        return np.diff(offsets_of(holes(column.flat()))[offsets_of(column.lengths)]) > 0
    if (dtype := dtype_of(column)) is not None and dtype.kind in "fcMm":
        if isinstance(column, Dense):
            return np.isnan(column.array).any(tuple(range(1, column.array.ndim)))  # type: ignore[return-value]
        return np.array([np.isnan(cell).any() for cell in column.cells(OutputFormat.NUMPY)], bool)
    return found


def filled(name: str, column: Column, value: Any) -> Column:
    if not holes(column).any():
        return column
    if isinstance(column, Struct):
        fields = zip(column.layout.fields, column.children, strict=True)
        values = value if isinstance(value, Mapping) else dict.fromkeys(column.layout.fields, value)
        return Struct(column.layout, [filled(f"{name}.{f}", c, values[f]) if f in values else c for f, c in fields])
    if isinstance(column, Tensors):
        return Tensors(filled(name, column.inner, value), column.viewed_as)
    scalar = not isinstance(value, list | np.ndarray)
    if isinstance(column, Ragged):
        return type(column).of(filled(name, column.flat(), value), column.lengths) if scalar else column
    if isinstance(column, Nullable) and isinstance(column.inner, Struct):  # the fields of a null are null
        valid, present = column.valid, column.inner.take(np.flatnonzero(column.valid))
        return filled(name, present.with_each(lambda child: with_nulls(child, valid)), value)
    inner = column.inner if isinstance(column, Nullable) else column
    dtype, what = dtype_of(inner), f"the value of fill_null for {name!r}"
    if isinstance(inner, Strings) and not isinstance(value, str | bytes):
        raise TypeError(f"{what} must be a string, not {value!r}")
    value = value if dtype is None else fitted(what, value, dtype)
    if dtype is not None and not isinstance(column, Nullable):
        if isinstance(column, Dense):
            return Dense(np.where(np.isnan(column.array), value, column.array))
        return from_cells([np.where(np.isnan(cell), value, cell) for cell in column.cells(OutputFormat.NUMPY)])
    missing = column.nulls()
    if scalar and not isinstance(inner, NullColumn) and (shapes := inner.shapes()) is not None and shapes.shape[1]:
        if missing.any():
            raise ValueError(f"column {name!r} has whole lists missing, so {what} must be a list, such as []")
        return filled(name, inner, value)
    kept = inner.take(np.flatnonzero(~missing))
    return concat([kept, from_cells([value])]).take(np.where(missing, len(kept), np.cumsum(~missing) - 1))


class Fill(Step):
    label, needs_types = "fill_null", True

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self.writes = self.touches = frozenset(values)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            mended = {name: filled(name, part.columns[name], value) for name, value in self.values.items()}
            return part.holding(part.columns | mended)

        checks.present(self.values, chunk.columns)
        return task.on_rows(chunk, work)


class Drop(Step):
    label = "drop_null"
    writes = frozenset()

    def __init__(self, names: tuple[str, ...] | None) -> None:
        self.names = names

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        checks.present(self.names, chunk.columns)
        found = np.logical_or.reduce([holes(chunk.columns[name]) for name in self.names or chunk.columns])
        return chunk.take(np.flatnonzero(~found)) if found.any() else chunk


def fill_null(source: Node, values: Mapping[str, Any]) -> Node:
    if not isinstance(values, Mapping):
        raise TypeError(f"values must map column names to values, such as {{'age': 0}}, not {values!r}")
    names = checks.names("values", values)
    checks.present(names, source.columns)
    return Owing("fill_null", source, Fill(dict(values)), names, values=dict(values))


def drop_null(source: Node, names: tuple[str, ...] | None) -> Node:
    checks.present(names, source.columns)
    return Sifting("drop_null", source, Drop(names), names, columns=names)
